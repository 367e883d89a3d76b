// Sends a call that only reads to where the file is stored.
#pragma once

#include <fcntl.h>

#include <cerrno>
#include <type_traits>

#include "run.h"
#include "view.h"

namespace dry_run {

// `call` is given the stored path. `flags` are those of fstatat. `found`, if given, receives the entry.
template <class Call>
auto at_stored_path(int folder, const char* path, int flags, const Call& call, Entry* found = nullptr) {
  using Result = decltype(call(path));
  if (!is_guarding() || !path || !*path) return call(path);
  Result failed{};
  if constexpr (!std::is_pointer_v<Result>) failed = -1;
  const int error_before = errno;
  const LastLink last_link = flags & AT_SYMLINK_NOFOLLOW ? LastLink::kFollowBeforeSlash : LastLink::kFollow;
  // A file may leave the shadow tree between the look and the call, as a finished download does.
  for (bool may_repeat = true;; may_repeat = false) {
    const Entry entry = (Unguarded{}, resolve(folder, path, last_link));
    errno = entry.exists() ? error_before : entry.error ? entry.error : ENOENT;
    if (!entry.exists()) return failed;
    if (found) *found = entry;
    const Result result = call(entry.stored.c_str());
    if (result != failed || errno != ENOENT || entry.source != Source::kShadow || !may_repeat) return result;
  }
}

// The same, for a call that fills in a `stat` or a `statx`. A real folder's time of change includes what the run did
// in it, since Python's importer lists a folder again only when that time has moved.
template <class Status, class Call>
auto stat_stored_path(int folder, const char* path, int flags, Status* status, const Call& call) {
  Entry entry;
  const auto result = at_stored_path(folder, path, flags, call, &entry);
  if (result != 0 || entry.source != Source::kReal || !entry.is_shadowed) return result;
  Unguarded unguarded;
  struct stat shadow;
  const auto advance = [&](auto& time) {
    const timespec& ours = shadow.st_mtim;
    if (ours.tv_sec > time.tv_sec || (ours.tv_sec == time.tv_sec && ours.tv_nsec > long(time.tv_nsec)))
      time.tv_sec = ours.tv_sec, time.tv_nsec = ours.tv_nsec;
  };
  if (lstat(shadow_of(entry.path).c_str(), &shadow) != 0) return result;
  if constexpr (std::is_same_v<Status, struct stat>) advance(status->st_mtim);
  else advance(status->stx_mtime);
  return result;
}

}  // namespace dry_run

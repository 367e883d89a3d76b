// libc's functions that look a path up and change nothing.
#undef _FORTIFY_SOURCE
#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "interpose.h"
#include "lookup.h"

// Calls the original with `path` replaced by where the file is stored.
#define LOOKS_UP(result, name, parameters, arguments, folder, flags)                                    \
  REPLACE(result, name, parameters) {                                                                   \
    return at_stored_path(folder, path, flags, [&](const char* path) { return LIBC(name) arguments; }); \
  }

namespace dry_run {

// The same, for a function that fills in `status`.
#define STATS(name, parameters, arguments, folder, flags)                                                         \
  REPLACE(int, name, parameters) {                                                                                \
    return stat_stored_path(folder, path, flags, status, [&](const char* path) { return LIBC(name) arguments; }); \
  }

// clang-format off
constexpr int kOfLink = AT_SYMLINK_NOFOLLOW;
STATS(stat, (const char* path, struct stat* status), (path, status), AT_FDCWD, 0)
STATS(lstat, (const char* path, struct stat* status), (path, status), AT_FDCWD, kOfLink)
STATS(fstatat, (int at, const char* path, struct stat* status, int flags), (at, path, status, flags), at, flags)
STATS(statx, (int at, const char* path, int flags, unsigned mask, struct statx* status),
      (at, path, flags, mask, status), at, flags)
ALIAS(stat64, stat);
ALIAS(lstat64, lstat);
ALIAS(fstatat64, fstatat);

LOOKS_UP(int, access, (const char* path, int how), (path, how), AT_FDCWD, 0)
LOOKS_UP(int, euidaccess, (const char* path, int how), (path, how), AT_FDCWD, 0)
ALIAS(eaccess, euidaccess);
LOOKS_UP(int, faccessat, (int at, const char* path, int how, int flags), (at, path, how, flags), at, flags)
LOOKS_UP(int, statfs, (const char* path, void* status), (path, status), AT_FDCWD, 0)
LOOKS_UP(int, statvfs, (const char* path, void* status), (path, status), AT_FDCWD, 0)
ALIAS(statfs64, statfs);
ALIAS(statvfs64, statvfs);
LOOKS_UP(long, pathconf, (const char* path, int name), (path, name), AT_FDCWD, 0)
LOOKS_UP(ssize_t, readlink, (const char* path, char* target, size_t size), (path, target, size), AT_FDCWD, kOfLink)
LOOKS_UP(ssize_t, readlinkat, (int at, const char* path, char* target, size_t size), (at, path, target, size), at, kOfLink)
ALIAS(__readlink_chk, readlink);
ALIAS(__readlinkat_chk, readlinkat);
LOOKS_UP(ssize_t, listxattr, (const char* path, char* names, size_t size), (path, names, size), AT_FDCWD, 0)
LOOKS_UP(ssize_t, llistxattr, (const char* path, char* names, size_t size), (path, names, size), AT_FDCWD, kOfLink)
LOOKS_UP(ssize_t, getxattr, (const char* path, const char* name, void* value, size_t size), (path, name, value, size),
         AT_FDCWD, 0)
LOOKS_UP(ssize_t, lgetxattr, (const char* path, const char* name, void* value, size_t size), (path, name, value, size),
         AT_FDCWD, kOfLink)
LOOKS_UP(int, chdir, (const char* path), (path), AT_FDCWD, 0)
LOOKS_UP(int, posix_spawn_file_actions_addchdir_np, (void* actions, const char* path), (actions, path), AT_FDCWD, 0)
LOOKS_UP(int, inotify_add_watch, (int watcher, const char* path, unsigned events), (watcher, path, events), AT_FDCWD, 0)
// clang-format on

// Programs built with glibc before 2.33, as most wheels are, reach `stat` under these names. Later ones hide the
// originals from dlsym, so the system call is made directly.
REPLACE(int, __fxstatat, (int, int at, const char* path, void* status, int flags)) {
  return syscall(SYS_newfstatat, at, path, status, flags);
}
REPLACE(int, __xstat, (int version, const char* path, void* status)) {
  return replace___fxstatat(version, AT_FDCWD, path, status, 0);
}
REPLACE(int, __lxstat, (int version, const char* path, void* status)) {
  return replace___fxstatat(version, AT_FDCWD, path, status, kOfLink);
}
ALIAS(__fxstatat64, __fxstatat);
ALIAS(__xstat64, __xstat);
ALIAS(__lxstat64, __lxstat);

// Where a library that is named by its path is stored. The result lasts until this thread's next call.
[[gnu::noinline]] static const char* library_at(const char* path) {
  if (!is_guarding() || !path || !std::strchr(path, '/')) return path;
  Unguarded unguarded;
  thread_local char stored[PATH_MAX];
  const Entry entry = resolve(AT_FDCWD, path, LastLink::kFollow);
  if (!entry.exists() || entry.stored.size() >= PATH_MAX || entry.source == Source::kKernel) return path;
  const bool is_found_anyway = entry.source == Source::kReal && access(path, F_OK) == 0;
  return is_found_anyway ? path : std::strcpy(stored, entry.stored.c_str());
}

// The loader searches the RUNPATH of whichever library called it. So this has to be a tail call, which leaves the
// program's own library as the caller: launch.py compiles with -foptimize-sibling-calls.
REPLACE(void*, dlopen, (const char* path, int flags)) { return LIBC(dlopen)(library_at(path), flags); }

REPLACE(char*, getcwd, (char* buffer, size_t size)) {
  char stored[PATH_MAX];
  if (!is_guarding() || !LIBC(getcwd)(stored, sizeof stored)) return LIBC(getcwd)(buffer, size);
  const std::string path = as_seen(stored);
  if ((buffer || size) && size <= path.size()) return errno = size ? ERANGE : EINVAL, nullptr;
  if (!buffer) buffer = static_cast<char*>(std::malloc(std::max(size, path.size() + 1)));
  return buffer ? std::strcpy(buffer, path.c_str()) : nullptr;
}
ALIAS(__getcwd_chk, getcwd);

REPLACE(char*, realpath, (const char* path, char* buffer)) {
  if (is_guarding()) {
    Unguarded unguarded;
    const Entry entry = resolve(AT_FDCWD, path, LastLink::kFollow);
    if (!entry.exists()) return errno = entry.error ? entry.error : ENOENT, nullptr;
    if (entry.source != Source::kKernel && !entry.path.empty())
      return buffer ? std::strcpy(buffer, entry.path.c_str()) : strdup(entry.path.c_str());
  }
  // dlsym can find an old version of the original, which needs a buffer.
  char spare[PATH_MAX];
  const char* found = LIBC(realpath)(path, buffer ? buffer : spare);
  return !found ? nullptr : buffer ? buffer : strdup(spare);
}
ALIAS(__realpath_chk, realpath);

REPLACE(char*, canonicalize_file_name, (const char* path)) { return replace_realpath(path, nullptr); }

}  // namespace dry_run

// libc's functions that list a folder. One that the shadow tree has is listed from both trees.
#include <dirent.h>
#include <glob.h>
#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "interpose.h"
#include "lookup.h"

namespace dry_run {
namespace {

struct Listing {
  bool is_merged = false;
  std::vector<dirent> items;
  size_t next = 0;
};

std::mutex lock;

std::map<DIR*, Listing>& listings() {
  static auto* all = [] {
    pthread_atfork([] { lock.lock(); }, [] { lock.unlock(); }, [] { lock.unlock(); });
    return new std::map<DIR*, Listing>;
  }();
  return *all;
}

Listing list(DIR* stream) {
  Unguarded unguarded;
  const Entry folder = resolve(dirfd(stream), ".", LastLink::kFollow);
  if (!folder.is_shadowed) return {};
  Listing listing{.is_merged = true};
  auto children = children_of(folder);
  children["."] = children[".."] = folder;
  for (const auto& [name, child] : children) {
    struct stat status = {};
    lstat(child.stored.c_str(), &status);
    dirent& item = listing.items.emplace_back();
    item.d_ino = status.st_ino;
    item.d_reclen = sizeof item;
    item.d_type = IFTODT(child.mode);
    name.copy(item.d_name, sizeof item.d_name - 1);
  }
  return listing;
}

// Made at the first read, so that a program that deletes as it reads stays with one way of listing.
Listing& listing_of(DIR* stream) {
  auto& all = listings();
  if (std::lock_guard guard(lock); all.contains(stream)) return all[stream];
  const int error = errno;  // callers tell the end of a listing from a failure by errno
  Listing listing = list(stream);
  errno = error;
  std::lock_guard guard(lock);
  return all[stream] = std::move(listing);
}

void forget(DIR* stream) {
  if (!is_guarding()) return;
  auto& all = listings();
  std::lock_guard guard(lock);
  all.erase(stream);
}

}  // namespace

REPLACE(DIR*, opendir, (const char* path)) {
  return at_stored_path(AT_FDCWD, path, 0, [](const char* stored) { return LIBC(opendir)(stored); });
}

REPLACE(dirent*, readdir, (DIR * stream)) {
  if (!is_guarding()) return LIBC(readdir)(stream);
  Listing& listing = listing_of(stream);
  if (!listing.is_merged) return LIBC(readdir)(stream);
  return listing.next < listing.items.size() ? &listing.items[listing.next++] : nullptr;
}
ALIAS(readdir64, readdir);

REPLACE(int, readdir_r, (DIR * stream, dirent* item, dirent** result)) {
  if (!is_guarding() || !listing_of(stream).is_merged) return LIBC(readdir_r)(stream, item, result);
  const dirent* next = replace_readdir(stream);
  if (next) std::memcpy(item, next, offsetof(dirent, d_name) + std::strlen(next->d_name) + 1);
  *result = next ? item : nullptr;
  return 0;
}
ALIAS(readdir64_r, readdir_r);

REPLACE(void, rewinddir, (DIR * stream)) {
  forget(stream);
  LIBC(rewinddir)(stream);
}

REPLACE(int, closedir, (DIR * stream)) {
  forget(stream);
  return LIBC(closedir)(stream);
}

// These two would list folders inside libc, out of reach of the functions above.
REPLACE(int, glob, (const char* pattern, int flags, int (*on_error)(const char*, int), glob_t* found)) {
  if (!is_guarding() || (flags & GLOB_ALTDIRFUNC)) return LIBC(glob)(pattern, flags, on_error, found);
  found->gl_opendir = [](const char* path) -> void* { return replace_opendir(path); };
  found->gl_readdir = [](void* stream) { return replace_readdir(static_cast<DIR*>(stream)); };
  found->gl_closedir = [](void* stream) { replace_closedir(static_cast<DIR*>(stream)); };
  found->gl_stat = stat;
  found->gl_lstat = lstat;
  return LIBC(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
}
ALIAS(glob64, glob);

REPLACE(int, scandir,
        (const char* path, dirent*** result, int (*wants)(const dirent*), int (*compare)(const void*, const void*))) {
  if (!is_guarding()) return LIBC(scandir)(path, result, wants, compare);
  DIR* stream = replace_opendir(path);
  if (!stream) return -1;
  std::vector<dirent*> items;
  while (const dirent* item = replace_readdir(stream))
    if (!wants || wants(item))
      items.push_back(static_cast<dirent*>(std::memcpy(std::malloc(item->d_reclen), item, item->d_reclen)));
  replace_closedir(stream);
  *result = static_cast<dirent**>(std::malloc(items.size() * sizeof(dirent*)));
  std::ranges::copy(items, *result);
  if (compare) std::qsort(*result, items.size(), sizeof(dirent*), compare);
  return items.size();
}
ALIAS(scandir64, scandir);

}  // namespace dry_run

// libc's functions that create, change, move and delete files.
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <sys/random.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <utime.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "changes.h"
#include "interpose.h"
#include "run.h"
#include "system_calls.h"

// Outside a run, and for the guard's own calls, the original function is used.
#define GUARDED(name, parameters, arguments, guarded) \
  REPLACE(int, name, parameters) { return is_guarding() ? guarded : LIBC(name) arguments; }

// Calls the original on the file that may be changed, which it finds in `stored`.
#define ALTERS(name, parameters, arguments, folder, flags, ...) \
  GUARDED(name, parameters, arguments,                          \
          alter(folder, path, flags, [&](const char* stored) { return LIBC(name)(__VA_ARGS__); }))

// A real file is altered by its path, with the function `by_path`.
#define ALTERS_OPEN_FILE(name, by_path, parameters, ...)                                       \
  GUARDED(name, parameters, (descriptor, __VA_ARGS__),                                         \
          (is_real_and_guarded(descriptor) ? by_path(link_of(descriptor).c_str(), __VA_ARGS__) \
                                           : LIBC(name)(descriptor, __VA_ARGS__)))

// `open` has a third argument only for some flags. Reading one that was not passed is harmless on Linux.
#define MODE_AFTER(last)                   \
  ({                                       \
    va_list rest;                          \
    va_start(rest, last);                  \
    const mode_t mode = va_arg(rest, int); \
    va_end(rest);                          \
    mode;                                  \
  })

namespace dry_run {
namespace {

int open_for(const void* caller, int folder, const char* path, int flags, mode_t mode) {
  if (flags & O_EXCL) catch_system_calls_of(caller);
  return open_file(folder, path, flags, mode);
}

int flags_of(const char* mode) {
  const int access = std::strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
  const int creation = *mode == 'w' ? O_CREAT | O_TRUNC : *mode == 'a' ? O_CREAT | O_APPEND : 0;
  return access | creation | (std::strchr(mode, 'x') ? O_EXCL : 0) | (std::strchr(mode, 'e') ? O_CLOEXEC : 0);
}

int make_node(int folder, const char* path, mode_t mode, dev_t device) {
  return make_entry(folder, path, [&](const char* name) { return mknod(name, mode, device); });
}

int truncate_file(const char* path, off_t size) {
  const int descriptor = open_file(AT_FDCWD, path, O_WRONLY | O_NONBLOCK | O_CLOEXEC | (size ? 0 : O_TRUNC), 0);
  if (descriptor < 0) return -1;
  const int result = ftruncate(descriptor, size);
  close(descriptor);
  return result;
}

// Fills in the XXXXXX of a template until `make` finds the name free.
template <class Make>
int make_unique(char* name, int suffix_length, const Make& make) {
  const size_t length = std::strlen(name), end = length - suffix_length;
  if (length < 6 + size_t(suffix_length) || std::strncmp(name + end - 6, "XXXXXX", 6)) return errno = EINVAL, -1;
  for (;;) {
    unsigned char noise[6];
    if (getrandom(noise, sizeof noise, 0) < 0) return -1;
    for (int i = 0; i < 6; ++i) name[end - 6 + i] = "abcdefghijklmnopqrstuvwxyz0123456789"[noise[i] % 36];
    if (const int result = make(); result >= 0 || errno != EEXIST) return result;
  }
}

int open_unique(char* name, int suffix_length, int flags) {
  return make_unique(name, suffix_length,
                     [&] { return open_file(AT_FDCWD, name, flags | O_RDWR | O_CREAT | O_EXCL, 0600); });
}

}  // namespace

REPLACE(int, openat, (int folder, const char* path, int flags, ...)) {
  const mode_t mode = MODE_AFTER(flags);
  return is_guarding() ? open_for(__builtin_return_address(0), folder, path, flags, mode)
                       : LIBC(openat)(folder, path, flags, mode);
}

REPLACE(int, open, (const char* path, int flags, ...)) {
  const mode_t mode = MODE_AFTER(flags);
  return is_guarding() ? open_for(__builtin_return_address(0), AT_FDCWD, path, flags, mode)
                       : LIBC(open)(path, flags, mode);
}

REPLACE(int, creat, (const char* path, mode_t mode)) { return replace_open(path, O_WRONLY | O_CREAT | O_TRUNC, mode); }
ALIAS(open64, open);
ALIAS(__open_2, open);
ALIAS(__open64_2, open);
ALIAS(openat64, openat);
ALIAS(__openat_2, openat);
ALIAS(__openat64_2, openat);
ALIAS(creat64, creat);

REPLACE(FILE*, fopen, (const char* path, const char* mode)) {
  if (!is_guarding()) return LIBC(fopen)(path, mode);
  const int descriptor = open_file(AT_FDCWD, path, flags_of(mode), 0666);
  if (descriptor >= 0 && *mode == 'a' && !std::strchr(mode, '+')) lseek(descriptor, 0, SEEK_END);
  FILE* stream = descriptor < 0 ? nullptr : fdopen(descriptor, mode);
  if (descriptor >= 0 && !stream) close(descriptor);
  return stream;
}
ALIAS(fopen64, fopen);

REPLACE(FILE*, freopen, (const char* path, const char* mode, FILE* stream)) {
  if (!is_guarding() || !path) return LIBC(freopen)(path, mode, stream);
  const int descriptor = open_file(AT_FDCWD, path, flags_of(mode), 0666);
  if (descriptor < 0) return nullptr;
  // The descriptor is closed first, since it may have the number of the stream's own, if the program has closed that.
  std::string stored = (Unguarded{}, path_of_descriptor(descriptor)), plain_mode = mode;
  close(descriptor);
  std::erase(plain_mode, 'x');  // the file has just been made
  return LIBC(freopen)(stored.empty() ? path : stored.c_str(), plain_mode.c_str(), stream);
}
ALIAS(freopen64, freopen);

REPLACE(FILE*, tmpfile, ()) {
  if (!is_guarding()) return LIBC(tmpfile)();
  std::string name = run()->folder + "/nameless-XXXXXX";
  const int descriptor = open_unique(name.data(), 0, 0);
  return descriptor < 0 ? nullptr : (unlink(name.c_str()), fdopen(descriptor, "w+"));
}
ALIAS(tmpfile64, tmpfile);

// A child's files are opened inside libc, so they are found, and made if need be, when the action is added.
REPLACE(int, posix_spawn_file_actions_addopen, (void* actions, int number, const char* path, int flags, mode_t mode)) {
  const int descriptor = is_guarding() ? open_file(AT_FDCWD, path, flags | O_NONBLOCK | O_CLOEXEC, mode) : -1;
  if (descriptor < 0) return LIBC(posix_spawn_file_actions_addopen)(actions, number, path, flags, mode);
  const std::string stored = (Unguarded{}, path_of_descriptor(descriptor));
  close(descriptor);
  return LIBC(posix_spawn_file_actions_addopen)(actions, number, stored.empty() ? path : stored.c_str(),
                                                flags & ~O_EXCL, mode);
}

GUARDED(mkstemp, (char* name), (name), open_unique(name, 0, 0))
GUARDED(mkostemp, (char* name, int flags), (name, flags), open_unique(name, 0, flags))
GUARDED(mkstemps, (char* name, int suffix), (name, suffix), open_unique(name, suffix, 0))
GUARDED(mkostemps, (char* name, int suffix, int flags), (name, suffix, flags), open_unique(name, suffix, flags))
ALIAS(mkstemp64, mkstemp);
ALIAS(mkostemp64, mkostemp);
ALIAS(mkstemps64, mkstemps);
ALIAS(mkostemps64, mkostemps);

REPLACE(char*, mkdtemp, (char* name)) {
  if (!is_guarding()) return LIBC(mkdtemp)(name);
  return make_unique(name, 0, [&] { return make_folder(AT_FDCWD, name, 0700); }) == 0 ? name : nullptr;
}

// clang-format off
GUARDED(mkdir, (const char* path, mode_t mode), (path, mode), make_folder(AT_FDCWD, path, mode))
GUARDED(mkdirat, (int at, const char* path, mode_t mode), (at, path, mode), make_folder(at, path, mode))
GUARDED(mkfifo, (const char* path, mode_t mode), (path, mode), make_node(AT_FDCWD, path, mode | S_IFIFO, 0))
GUARDED(mkfifoat, (int at, const char* path, mode_t mode), (at, path, mode), make_node(at, path, mode | S_IFIFO, 0))
GUARDED(mknod, (const char* path, mode_t mode, dev_t device), (path, mode, device), make_node(AT_FDCWD, path, mode, device))
GUARDED(mknodat, (int at, const char* path, mode_t mode, dev_t device), (at, path, mode, device),
        make_node(at, path, mode, device))
GUARDED(symlink, (const char* target, const char* path), (target, path), make_symbolic_link(target, AT_FDCWD, path))
GUARDED(symlinkat, (const char* target, int at, const char* path), (target, at, path),
        make_symbolic_link(target, at, path))
GUARDED(link, (const char* from, const char* to), (from, to), make_hard_link(AT_FDCWD, from, AT_FDCWD, to, 0))
GUARDED(linkat, (int from_at, const char* from, int to_at, const char* to, int flags), (from_at, from, to_at, to, flags),
        make_hard_link(from_at, from, to_at, to, flags))

GUARDED(unlink, (const char* path), (path), remove_entry(AT_FDCWD, path, 0))
GUARDED(unlinkat, (int at, const char* path, int flags), (at, path, flags), remove_entry(at, path, flags))
GUARDED(rmdir, (const char* path), (path), remove_entry(AT_FDCWD, path, AT_REMOVEDIR))
GUARDED(remove, (const char* path), (path), (replace_unlink(path) == 0 ? 0 : errno == EISDIR ? replace_rmdir(path) : -1))

GUARDED(rename, (const char* from, const char* to), (from, to), move_entry(AT_FDCWD, from, AT_FDCWD, to, 0))
GUARDED(renameat, (int from_at, const char* from, int to_at, const char* to), (from_at, from, to_at, to),
        move_entry(from_at, from, to_at, to, 0))
GUARDED(renameat2, (int from_at, const char* from, int to_at, const char* to, unsigned flags),
        (from_at, from, to_at, to, flags), move_entry(from_at, from, to_at, to, flags))

constexpr int kOfLink = AT_SYMLINK_NOFOLLOW;
GUARDED(truncate, (const char* path, off_t size), (path, size), truncate_file(path, size))
ALIAS(truncate64, truncate);
ALTERS(chmod, (const char* path, mode_t mode), (path, mode), AT_FDCWD, 0, stored, mode)
ALTERS(lchmod, (const char* path, mode_t mode), (path, mode), AT_FDCWD, kOfLink, stored, mode)
ALTERS(fchmodat, (int at, const char* path, mode_t mode, int flags), (at, path, mode, flags), at, flags,
       AT_FDCWD, stored, mode, flags)
ALTERS(chown, (const char* path, uid_t user, gid_t group), (path, user, group), AT_FDCWD, 0, stored, user, group)
ALTERS(lchown, (const char* path, uid_t user, gid_t group), (path, user, group), AT_FDCWD, kOfLink, stored, user, group)
ALTERS(fchownat, (int at, const char* path, uid_t user, gid_t group, int flags), (at, path, user, group, flags), at, flags,
       AT_FDCWD, stored, user, group, flags)
ALTERS(utime, (const char* path, const utimbuf* times), (path, times), AT_FDCWD, 0, stored, times)
ALTERS(utimes, (const char* path, const timeval* times), (path, times), AT_FDCWD, 0, stored, times)
ALTERS(lutimes, (const char* path, const timeval* times), (path, times), AT_FDCWD, kOfLink, stored, times)
ALTERS(utimensat, (int at, const char* path, const timespec* times, int flags), (at, path, times, flags), at, flags,
       AT_FDCWD, stored, times, flags)
ALTERS(setxattr, (const char* path, const char* name, const void* value, size_t size, int how),
       (path, name, value, size, how), AT_FDCWD, 0, stored, name, value, size, how)
ALTERS(lsetxattr, (const char* path, const char* name, const void* value, size_t size, int how),
       (path, name, value, size, how), AT_FDCWD, kOfLink, stored, name, value, size, how)
ALTERS(removexattr, (const char* path, const char* name), (path, name), AT_FDCWD, 0, stored, name)
ALTERS(lremovexattr, (const char* path, const char* name), (path, name), AT_FDCWD, kOfLink, stored, name)

ALTERS(futimesat, (int at, const char* path, const timeval* times), (at, path, times), at, 0, AT_FDCWD, stored, times)

static int set_times(const char* path, const timespec* times) { return replace_utimensat(AT_FDCWD, path, times, 0); }
ALTERS_OPEN_FILE(fchmod, replace_chmod, (int descriptor, mode_t mode), mode)
ALTERS_OPEN_FILE(fchown, replace_chown, (int descriptor, uid_t user, gid_t group), user, group)
ALTERS_OPEN_FILE(futimens, set_times, (int descriptor, const timespec* times), times)
ALTERS_OPEN_FILE(futimes, replace_utimes, (int descriptor, const timeval* times), times)
ALTERS_OPEN_FILE(fremovexattr, replace_removexattr, (int descriptor, const char* name), name)
ALTERS_OPEN_FILE(fsetxattr, replace_setxattr, (int descriptor, const char* name, const void* value, size_t size, int how),
                 name, value, size, how)
// clang-format on

}  // namespace dry_run

// Named shared memory and semaphores are files in /dev/shm, which libc would open out of the guard's reach.
#include <fcntl.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>

#include "changes.h"
#include "interpose.h"
#include "run.h"

namespace dry_run {
namespace {

std::string file_of(const char* name, const char* prefix = "") {
  while (*name == '/') ++name;
  return std::string("/dev/shm/") + prefix + name;
}

// The semaphore gets its value before its name, so that no other process finds it unready.
int make_semaphore(const std::string& file, mode_t mode, unsigned value) {
  sem_t semaphore;
  if (sem_init(&semaphore, /*pshared=*/1, value) != 0) return -1;
  return make_entry(AT_FDCWD, file.c_str(), [&](const char* name) {
    const int descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    const bool is_written = descriptor >= 0 && write(descriptor, &semaphore, sizeof semaphore) == sizeof semaphore;
    if (descriptor >= 0) close(descriptor);
    return is_written ? 0 : -1;
  });
}

}  // namespace

REPLACE(int, shm_open, (const char* name, int flags, mode_t mode)) {
  if (!is_guarding()) return LIBC(shm_open)(name, flags, mode);
  return open_file(AT_FDCWD, file_of(name).c_str(), flags | O_NOFOLLOW | O_CLOEXEC, mode);
}

REPLACE(int, shm_unlink, (const char* name)) {
  return is_guarding() ? remove_entry(AT_FDCWD, file_of(name).c_str(), 0) : LIBC(shm_unlink)(name);
}

REPLACE(sem_t*, sem_open, (const char* name, int flags, ...)) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
  const unsigned value = flags & O_CREAT ? va_arg(rest, unsigned) : 0;
  va_end(rest);
  if (!is_guarding()) return LIBC(sem_open)(name, flags, mode, value);
  const std::string file = file_of(name, "sem.");
  if ((flags & O_CREAT) && make_semaphore(file, mode, value) != 0 && (errno != EEXIST || (flags & O_EXCL)))
    return SEM_FAILED;
  const int descriptor = open_file(AT_FDCWD, file.c_str(), O_RDWR | O_CLOEXEC, 0);
  if (descriptor < 0) return SEM_FAILED;
  void* semaphore = mmap(nullptr, sizeof(sem_t), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  close(descriptor);
  return semaphore == MAP_FAILED ? SEM_FAILED : static_cast<sem_t*>(semaphore);
}

REPLACE(int, sem_close, (sem_t * semaphore)) {
  return is_guarding() ? munmap(semaphore, sizeof(sem_t)) : LIBC(sem_close)(semaphore);
}

REPLACE(int, sem_unlink, (const char* name)) {
  return is_guarding() ? remove_entry(AT_FDCWD, file_of(name, "sem.").c_str(), 0) : LIBC(sem_unlink)(name);
}

}  // namespace dry_run

// Stores the zeros that a program writes to its held-back files as holes.
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "interpose.h"
#include "run.h"
#include "view.h"

namespace dry_run {
namespace {

constexpr size_t kSmallestHole = 1 << 16;

struct KeepErrno {
  int saved = errno;
  ~KeepErrno() { errno = saved; }
};

// A pretend checkpoint is nearly all zeros. As holes they take no room on the disk that real jobs also save to.
bool write_as_hole(int descriptor, const void* data, size_t bytes) {
  const auto* letters = static_cast<const char*>(data);
  if (bytes < kSmallestHole || !is_guarding() || letters[0] || std::memcmp(letters, letters + 1, bytes - 1))
    return false;
  KeepErrno keep;
  Unguarded unguarded;
  struct stat status;
  const off_t begin = lseek(descriptor, 0, SEEK_CUR), end = begin + bytes;
  if (begin < 0 || (fcntl(descriptor, F_GETFL) & O_APPEND) || fstat(descriptor, &status) != 0) return false;
  if (!is_within(path_of_descriptor(descriptor), run()->shadow())) return false;
  if (begin < status.st_size && fallocate(descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, begin, bytes) != 0)
    return false;
  return (end <= status.st_size || ftruncate(descriptor, end) == 0) && lseek(descriptor, end, SEEK_SET) == end;
}

}  // namespace

REPLACE(ssize_t, write, (int descriptor, const void* data, size_t bytes)) {
  return write_as_hole(descriptor, data, bytes) ? bytes : LIBC(write)(descriptor, data, bytes);
}

// C++'s streams write their buffer and a large block in one call.
REPLACE(ssize_t, writev, (int descriptor, const iovec* parts, int count)) {
  if (count != 2 || parts[1].iov_len < kSmallestHole || !is_guarding() || lseek(descriptor, 0, SEEK_CUR) < 0)
    return LIBC(writev)(descriptor, parts, count);
  const ssize_t first = LIBC(write)(descriptor, parts[0].iov_base, parts[0].iov_len);
  if (first != ssize_t(parts[0].iov_len)) return first;
  const ssize_t second = replace_write(descriptor, parts[1].iov_base, parts[1].iov_len);
  return second < 0 ? (first ? first : -1) : first + second;
}

}  // namespace dry_run

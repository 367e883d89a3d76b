// Device memory that processes share. It counts once, for the process that allocated it.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "card.h"
#include "guard/run.h"
#include "memory.h"
#include "regions.h"

namespace dry_run {
namespace {

struct SharedHandle {  // a cudaIpcMemHandle_t, which is passed by value and so must have its size
  pid_t process;
  int file;
  size_t bytes;
  char unused[48];
};

bool map_shared(void* address, size_t bytes, int file) {
  return mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED;
}

}  // namespace

int new_shared_file(size_t bytes) {
  Unguarded unguarded;
  const int file = memfd_create("line_memprof", MFD_CLOEXEC);
  return file < 0 || ftruncate(file, bytes) == 0 ? file : (close(file), -1);
}

// Only the pages that were ever written are copied, so a large tensor still costs the host nothing.
bool move_into_file(void* address, size_t bytes, int file) {
  const size_t page = sysconf(_SC_PAGESIZE);
  std::vector<unsigned char> is_resident((bytes + page - 1) / page);
  if (mincore(address, bytes, is_resident.data()) != 0) return false;
  for (size_t offset = 0; offset < bytes; offset += page)
    if ((is_resident[offset / page] & 1) &&
        pwrite(file, static_cast<char*>(address) + offset, std::min(page, bytes - offset), offset) < 0)
      return false;
  return map_shared(address, bytes, file);
}

// Only the other process knows which of the values were computed.
bool map_from_file(void* address, size_t bytes, int file) {
  line_memprof_mark(address, bytes, Contents::kTouched);
  return map_shared(address, bytes, file);
}

EXPORT int cudaIpcGetMemHandle(SharedHandle* handle, void* address) {
  Region region = region_of(address);
  if (region.type != cudaMemoryTypeDevice || region.is_virtual) return fail(kInvalidValue);
  if (region.shared_file < 0) {
    set_shared(region.begin, region.shared_file = new_shared_file(region.bytes));
    if (!move_into_file(region.begin, region.bytes, region.shared_file)) return fail(kInvalidValue);
  }
  return *handle = {getpid(), region.shared_file, region.bytes}, kOk;
}

EXPORT int cudaIpcOpenMemHandle(void** address, SharedHandle handle) {
  Unguarded unguarded;
  const std::string path = "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file);
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return fail(kInvalidValue);
  // Only a file in memory has seals. An outdated handle may name some other file of that process's.
  const bool is_ours = fcntl(file, F_GET_SEALS) >= 0 && lseek(file, 0, SEEK_END) == off_t(handle.bytes);
  *address = is_ours ? add_region({handle.bytes, cudaMemoryTypeDevice, current_device()}) : nullptr;
  const bool is_open = *address && map_from_file(*address, handle.bytes, file);
  close(file);
  return is_open ? kOk : fail(kInvalidValue);
}

EXPORT int cudaIpcCloseMemHandle(void* address) { return remove_region(address), kOk; }

}  // namespace dry_run

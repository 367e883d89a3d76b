// Device memory is host address space that costs nothing until it is written.
#include "memory.h"

#include <driver_types.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "card.h"
#include "regions.h"
#include "usage.h"

namespace dry_run {
namespace {

constexpr size_t kLargestRealClear = 1 << 16;
constexpr size_t kLargestHostClear = 1 << 28;

struct Pool {
  uint64_t used, highest;
};

std::mutex lock;
auto& regions = *new std::map<const char*, Region>;
Pool pools[kMaxDevices];

}  // namespace

void* add_region(Region region) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* address = mmap(nullptr, std::max<size_t>(region.bytes, 1), PROT_READ | PROT_WRITE, flags, -1, 0);
  if (address == MAP_FAILED) return nullptr;
  madvise(address, region.bytes, MADV_NOHUGEPAGE);  // else one small write would cost 2 MiB
  std::lock_guard guard(lock);
  region.begin = static_cast<char*>(address);
  regions[region.begin] = region;
  return address;
}

Region remove_region(void* address) {
  std::lock_guard guard(lock);
  auto entry = regions.extract(static_cast<char*>(address));
  if (!entry) return {};
  munmap(address, std::max<size_t>(entry.mapped().bytes, 1));
  if (entry.mapped().shared_file >= 0) close(entry.mapped().shared_file);
  return entry.mapped();
}

Region region_of(const void* pointer) {
  const auto* address = static_cast<const char*>(pointer);
  std::lock_guard guard(lock);
  auto entry = regions.upper_bound(address);
  if (entry == regions.begin()) return {};
  --entry;
  return address < entry->first + entry->second.bytes ? entry->second : Region{};
}

void set_shared(const void* begin, int file) {
  std::lock_guard guard(lock);
  regions.at(static_cast<const char*>(begin)).shared_file = file;
}

bool is_device_address(const void* address) { return region_of(address).type == cudaMemoryTypeDevice; }

EXPORT void line_memprof_clear(void* address, size_t bytes) {
  // Giving pages back zeroes only private memory, which the host's may not be. But writing a huge tensor's zeros there
  // could take all that the machine has.
  if (bytes <= kLargestRealClear || (bytes <= kLargestHostClear && !is_device_address(address))) {
    std::memset(address, 0, bytes);
    return;
  }
  static const size_t page = sysconf(_SC_PAGESIZE);
  char* begin = static_cast<char*>(address);
  const size_t head = -reinterpret_cast<uintptr_t>(begin) % page;
  const size_t tail = (bytes - head) % page;
  std::memset(begin, 0, head);
  // Pages that are shared with another process stay in their file unless they are removed from it.
  if (!is_device_address(address) || madvise(begin + head, bytes - head - tail, MADV_REMOVE) != 0)
    madvise(begin + head, bytes - head - tail, MADV_DONTNEED);
  std::memset(begin + bytes - tail, 0, tail);
}

EXPORT int cudaMalloc(void** address, size_t bytes) {
  if (!take_memory(current_device(), bytes)) return fail(kNoMemory);
  if ((*address = add_region({bytes, cudaMemoryTypeDevice, current_device()}))) return kOk;
  return_memory(current_device(), bytes);
  return fail(kNoMemory);
}

EXPORT int cudaFree(void* address) {
  const Region region = remove_region(address);
  if (region.type == cudaMemoryTypeDevice) return_memory(region.device, region.bytes);
  return kOk;
}

EXPORT int cudaHostAlloc(void** address, size_t bytes, unsigned) {
  return (*address = add_region({bytes, cudaMemoryTypeHost, current_device()})) ? kOk : fail(kNoMemory);
}

// Managed memory spills to the host when the card is full, so it takes none of the capacity.
EXPORT int cudaMallocManaged(void** address, size_t bytes) { return cudaHostAlloc(address, bytes, 0); }

EXPORT int cudaMallocHost(void** address, size_t bytes) { return cudaHostAlloc(address, bytes, 0); }
EXPORT int cudaFreeHost(void* address) { return remove_region(address), kOk; }
EXPORT int cudaHostGetDevicePointer(void** device, void* host, unsigned) { return *device = host, kOk; }

EXPORT int cudaMemGetInfo(size_t* free, size_t* total) {
  if (!take_once(current_device(), Overhead::kContext)) return fail(kNoMemory);
  *free = card().capacity - used_on(visible_cards()[current_device()]);
  *total = card().capacity;
  return kOk;
}

EXPORT int cudaPointerGetAttributes(cudaPointerAttributes* attributes, void* address) {
  const Region region = region_of(address);
  attributes->type = region.type;
  attributes->device = region.device;
  attributes->devicePointer = attributes->hostPointer = address;
  return kOk;
}

EXPORT int cuMemGetAddressRange_v2(void** begin, size_t* bytes, void* address) {
  const Region region = region_of(address);
  if (begin) *begin = region.begin;
  if (bytes) *bytes = region.bytes;
  return region.begin ? kOk : kInvalidValue;
}

EXPORT int cuPointerGetAttribute(void* value, int which, void* address) {
  enum { kType = 2, kDevice = 9, kHasLegacyIpc = 10, kRangeStart = 11, kRangeSize = 12, kIsMapped = 13 };
  const Region region = region_of(address);
  if (!region.begin || (region.is_virtual && !is_mapped(address))) return kInvalidValue;
  switch (which) {
    case kType: return *static_cast<int*>(value) = region.type, kOk;
    case kDevice: return *static_cast<int*>(value) = region.device, kOk;
    case kHasLegacyIpc: return *static_cast<bool*>(value) = !region.is_virtual, kOk;
    case kIsMapped: return *static_cast<bool*>(value) = true, kOk;
    case kRangeStart: return *static_cast<void**>(value) = region.begin, kOk;
    case kRangeSize: return *static_cast<size_t*>(value) = region.bytes, kOk;
    default: return *static_cast<void**>(value) = address, kOk;  // the address that the device or the host would use
  }
}

EXPORT int cudaMemcpy(void* to, const void* from, size_t bytes) {
  if (bytes <= kLargestRealCopy) std::memmove(to, from, bytes);
  else line_memprof_clear(to, bytes);
  return kOk;
}

EXPORT int cudaMemset(void* to, int value, size_t bytes) {
  if (bytes <= kLargestRealCopy) std::memset(to, value, bytes);
  else line_memprof_clear(to, bytes);
  return kOk;
}

EXPORT int cudaMemcpyAsync(void* to, const void* from, size_t bytes) { return cudaMemcpy(to, from, bytes); }
EXPORT int cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes) {
  return cudaMemcpy(to, from, bytes);
}
EXPORT int cudaMemsetAsync(void* to, int value, size_t bytes) { return cudaMemset(to, value, bytes); }

// Stream-ordered pools, for backend:cudaMallocAsync.

EXPORT int cudaDeviceGetDefaultMemPool(Pool** pool, int device) { return *pool = &pools[device], kOk; }

EXPORT int cudaMallocAsync(void** address, size_t bytes) {
  if (int status = cudaMalloc(address, bytes)) return status;
  std::lock_guard guard(lock);
  Pool& pool = pools[current_device()];
  pool.highest = std::max(pool.highest, pool.used += bytes);
  return kOk;
}

EXPORT int cudaFreeAsync(void* address) {
  const Region region = remove_region(address);
  return_memory(region.device, region.bytes);
  std::lock_guard guard(lock);
  pools[region.device].used -= region.bytes;
  return kOk;
}

EXPORT int cudaMemPoolGetAttribute(Pool* pool, int which, uint64_t* value) {
  std::lock_guard guard(lock);
  const bool highest = which == cudaMemPoolAttrUsedMemHigh || which == cudaMemPoolAttrReservedMemHigh;
  return *value = highest ? pool->highest : pool->used, kOk;
}

EXPORT int cudaDeviceGetGraphMemAttribute(int, int, uint64_t* value) { return *value = 0, kOk; }

}  // namespace dry_run

// The driver's virtual memory, behind expandable segments, sleep modes and caches that grow in place.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "card.h"
#include "memory.h"
#include "regions.h"
#include "usage.h"

namespace dry_run {
namespace {

constexpr size_t kGranule = 2 << 20;

struct Properties {  // how CUmemAllocationProp begins
  int type, handle_types, location_type, device;
};

// It lasts until it has been both released and unmapped.
struct Allocation {
  size_t bytes;
  Properties properties;
  bool is_borrowed = false;  // so it does not count for this process
  int shared_file = -1, references = 1;
};

std::mutex lock;
auto& mappings = *new std::map<char*, Allocation*>;

void drop_reference(Allocation* allocation) {
  if (--allocation->references > 0) return;
  if (!allocation->is_borrowed) return_memory(allocation->properties.device, allocation->bytes);
  if (allocation->shared_file >= 0) close(allocation->shared_file);
  delete allocation;
}

Allocation* mapped_at(const void* pointer) {
  auto* address = static_cast<char*>(const_cast<void*>(pointer));
  auto entry = mappings.upper_bound(address);
  if (entry == mappings.begin()) return nullptr;
  --entry;
  return address < entry->first + entry->second->bytes ? entry->second : nullptr;
}

}  // namespace

bool is_mapped(const void* address) {
  std::lock_guard guard(lock);
  return mapped_at(address);
}

EXPORT int cuMemGetAllocationGranularity(size_t* bytes) { return *bytes = kGranule, kOk; }

EXPORT int cuMemAddressReserve(void** address, size_t bytes) {
  return (*address = add_region({bytes, cudaMemoryTypeDevice, current_device(), true})) ? kOk : kNoMemory;
}

EXPORT int cuMemAddressFree(void* address) { return remove_region(address), kOk; }

EXPORT int cuMemCreate(Allocation** handle, size_t bytes, const Properties* properties) {
  if (!take_memory(properties->device, bytes)) return kNoMemory;
  return *handle = new Allocation{bytes, *properties}, kOk;
}

struct MulticastProperties {  // how CUmulticastObjectProp begins
  unsigned devices;
  size_t bytes;
};

// Libraries round their buffers up to the recommended size, so a small one takes that much of each card.
EXPORT int cuMulticastGetGranularity(size_t* bytes, void*, int is_recommended) {
  return *bytes = is_recommended ? 512 << 20 : kGranule, kOk;
}

// It only names memory that each card has already.
EXPORT int cuMulticastCreate(Allocation** handle, const MulticastProperties* properties) {
  return *handle = new Allocation{properties->bytes, {1, 1, 1, current_device()}, true}, kOk;
}

EXPORT int cuMemRelease(Allocation* handle) {
  std::lock_guard guard(lock);
  return drop_reference(handle), kOk;
}

EXPORT int cuMemMap(char* address, size_t bytes, size_t, Allocation* handle) {
  std::lock_guard guard(lock);
  if (!mappings.emplace(address, handle).second) return kInvalidValue;
  ++handle->references;
  return handle->shared_file < 0 || map_from_file(address, bytes, handle->shared_file) ? kOk : kInvalidValue;
}

EXPORT int cuMemUnmap(char* address, size_t bytes) {
  std::lock_guard guard(lock);
  const auto first = mappings.lower_bound(address), end = mappings.lower_bound(address + bytes);
  for (auto entry = first; entry != end; ++entry) drop_reference(entry->second);
  mappings.erase(first, end);
  // Fresh pages take the place of those that were there, which another process may still be using.
  mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
  return madvise(address, bytes, MADV_NOHUGEPAGE), kOk;
}

EXPORT int cuMemRetainAllocationHandle(Allocation** handle, void* address) {
  std::lock_guard guard(lock);
  return (*handle = mapped_at(address)) ? (++(*handle)->references, kOk) : kInvalidValue;
}

EXPORT int cuMemGetAllocationPropertiesFromHandle(Properties* properties, Allocation* handle) {
  return *properties = handle->properties, kOk;
}

EXPORT int cuMemExportToShareableHandle(int* file, Allocation* handle, int kind) {
  constexpr int kFileDescriptor = 1, kNotSupported = 801;
  if (kind != kFileDescriptor) return kNotSupported;
  std::lock_guard guard(lock);
  if (handle->shared_file < 0) {
    handle->shared_file = new_shared_file(handle->bytes);
    for (const auto& [address, mapped] : mappings)
      if (mapped == handle && !move_into_file(address, handle->bytes, handle->shared_file)) return kInvalidValue;
  }
  return (*file = dup(handle->shared_file)) >= 0 ? kOk : kInvalidValue;
}

EXPORT int cuMemImportFromShareableHandle(Allocation** handle, intptr_t file) {
  const int own = fcntl(file, F_DUPFD_CLOEXEC, 0);
  if (own < 0) return kInvalidValue;
  return *handle = new Allocation{size_t(lseek(own, 0, SEEK_END)), {1, 1, 1, current_device()}, true, own}, kOk;
}

}  // namespace dry_run

// A pluggable allocator whose memory can be given back to the card while its addresses stay.
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <map>

namespace {

struct Location {
  int type = 1, device;
};

struct Properties {
  int type = 1, handle_types = 0;
  Location location;
  char rest[16] = {};
};

struct Access {
  Location location;
  int flags = 3;
};

struct Segment {
  size_t bytes;
  int device;
  uint64_t handle;
};

std::map<void*, Segment> segments;

template <class... Arguments>
void call(const char* name, Arguments... arguments) {
  if (reinterpret_cast<int (*)(Arguments...)>(dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name))(arguments...)) abort();
}

void map(void* address, Segment& segment) {
  const Properties properties{1, 0, {1, segment.device}};
  const Access access{{1, segment.device}};
  call("cuMemCreate", &segment.handle, segment.bytes, &properties, uint64_t{0});
  call("cuMemMap", address, segment.bytes, size_t{0}, segment.handle, uint64_t{0});
  call("cuMemSetAccess", address, segment.bytes, &access, size_t{1});
}

void unmap(void* address, Segment& segment) {
  if (!segment.handle) return;
  call("cuMemUnmap", address, segment.bytes);
  call("cuMemRelease", segment.handle);
  segment.handle = 0;
}

}  // namespace

extern "C" void* allocate(size_t bytes, int device, void*) {
  void* address;
  call("cuMemAddressReserve", &address, bytes, size_t{0}, uint64_t{0}, uint64_t{0});
  map(address, segments[address] = {bytes, device, 0});
  return address;
}

extern "C" void release(void* address, size_t bytes, int, void*) {
  unmap(address, segments[address]);
  segments.erase(address);
  call("cuMemAddressFree", address, bytes);
}

extern "C" void fall_asleep() {
  for (auto& [address, segment] : segments) unmap(address, segment);
}

extern "C" void wake_up() {
  for (auto& [address, segment] : segments) map(address, segment);
}

// Questions about devices and contexts, answered as the card would.
#include <dlfcn.h>
#include <driver_types.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "card.h"
#include "usage.h"

namespace dry_run {
namespace {

// CUDA starts with a count of devices, and by then torch has registered its kernels.
void load_small_ops() {
  static const bool loaded = [] {
    const char* path = std::getenv("LINE_MEMPROF_SMALL_OPS");
    if (!path || !dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD)) return false;
    if (dlopen(path, RTLD_NOW)) return true;
    std::fprintf(stderr, "line_memprof: the dry run cannot load its operators: %s\n", dlerror());
    std::_Exit(1);
  }();
  (void)loaded;
}

int attribute(int which) {
  constexpr int kHasVirtualMemory = 102, kSharesByDescriptor = 103, kHasMulticast = 132;  // only the driver names these
  const bool is_data_center_chip = card().minor == 0 && card().major <= 10;
  switch (which) {
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: return 1024;
    case cudaDevAttrMaxBlockDimZ: return 64;
    case cudaDevAttrMaxGridDimX: return 0x7fffffff;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return 65535;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 48 << 10;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return card().shared_memory;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return card().shared_memory + 1024;
    case cudaDevAttrWarpSize: return 32;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor: return 65536;
    case cudaDevAttrMultiProcessorCount: return card().multiprocessors;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return is_data_center_chip ? 2048 : card().major == 7 ? 1024 : 1536;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return is_data_center_chip ? 32 : 16;
    case cudaDevAttrComputeCapabilityMajor: return card().major;
    case cudaDevAttrComputeCapabilityMinor: return card().minor;
    case cudaDevAttrL2CacheSize: return 50 << 20;
    case cudaDevAttrClockRate:
    case cudaDevAttrMemoryClockRate: return 1'980'000;
    case cudaDevAttrGlobalMemoryBusWidth: return 5120;
    case kHasMulticast: return has_multicast();
    case kHasVirtualMemory:
    case kSharesByDescriptor:
    case cudaDevAttrUnifiedAddressing:
    case cudaDevAttrMemoryPoolsSupported: return 1;
    default: return 0;
  }
}

}  // namespace

EXPORT int cudaGetDeviceCount(int* count) {
  load_small_ops();
  return (*count = visible_cards().size()) ? kOk : fail(kNoDevice);
}

EXPORT int cudaGetDevice(int* device) { return *device = current_device(), kOk; }

EXPORT int cudaSetDevice(int device) {
  if (!exists(device)) return fail(kInvalidDevice);
  return take_once(current_device() = device, Overhead::kContext) ? kOk : fail(kNoMemory);
}

EXPORT int cudaDeviceGetAttribute(int* value, int which, int device) {
  if (!exists(device)) return fail(kInvalidDevice);
  return *value = attribute(which), kOk;
}

EXPORT int cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!exists(device)) return fail(kInvalidDevice);
  cudaDeviceProp& p = *properties = cudaDeviceProp{};
  std::snprintf(p.name, sizeof p.name, "%s", card().name.c_str());
  p.uuid.bytes[15] = static_cast<char>(visible_cards()[device] + 1);
  p.pciBusID = visible_cards()[device] + 1;
  p.totalGlobalMem = card().capacity;
  p.major = card().major;
  p.minor = card().minor;
  p.multiProcessorCount = card().multiprocessors;
  p.warpSize = attribute(cudaDevAttrWarpSize);
  p.maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
  for (int axis = 0; axis < 3; ++axis) {
    p.maxThreadsDim[axis] = attribute(cudaDevAttrMaxBlockDimX + axis);
    p.maxGridSize[axis] = attribute(cudaDevAttrMaxGridDimX + axis);
  }
  p.sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock);
  p.sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  p.sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  p.regsPerBlock = p.regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerBlock);
  p.maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
  p.maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor);
  p.l2CacheSize = attribute(cudaDevAttrL2CacheSize);
  p.memoryBusWidth = attribute(cudaDevAttrGlobalMemoryBusWidth);
  p.unifiedAddressing = p.memoryPoolsSupported = p.canMapHostMemory = 1;
  return kOk;
}

// CUDA 12's name for the same call.
EXPORT int cudaGetDeviceProperties_v2(cudaDeviceProp* properties, int device) {
  return cudaGetDeviceProperties(properties, device);
}

EXPORT int cudaDeviceGetPCIBusId(char* text, int length, int device) {
  if (!exists(device)) return fail(kInvalidDevice);
  return std::snprintf(text, length, "0000:%02x:00.0", visible_cards()[device] + 1), kOk;
}

EXPORT int cudaDeviceCanAccessPeer(int* can, int, int) { return *can = 1, kOk; }
EXPORT int cudaDriverGetVersion(int* version) { return *version = kDriverVersion, kOk; }

EXPORT const char* cudaGetErrorString(int status) {
  switch (status) {
    case kOk: return "no error";
    case kNoMemory: return "out of memory";
    case kInvalidValue: return "invalid argument";
    case kNoDevice: return "no CUDA-capable device is detected (memprof's --gpu-count sets the number of pretend GPUs)";
    case kInvalidDevice: return "invalid device ordinal (memprof's --gpu-count sets the number of pretend GPUs)";
    default: return "this call is not supported in a line_memprof dry run";
  }
}

}  // namespace dry_run

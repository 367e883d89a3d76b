// The driver's calls, which libraries and programs make beside the runtime's. Most are the runtime's by another name.
#include <dlfcn.h>
#include <driver_types.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "card.h"
#include "memory.h"
#include "usage.h"

extern "C" {
int cudaDeviceGetAttribute(int*, int, int);
int cudaDeviceGetPCIBusId(char*, int, int);
int cudaMemGetInfo(size_t*, size_t*);
int cudaMalloc(void**, size_t);
int cudaFree(void*);
int cudaMemcpy(void*, const void*, size_t);
const char* cudaGetErrorString(int);
}

namespace dry_run {

EXPORT int cuGetErrorString(int status, const char** text) { return *text = cudaGetErrorString(status), kOk; }
EXPORT int cuGetErrorName(int status, const char** text) { return cuGetErrorString(status, text); }
EXPORT int cuDriverGetVersion(int* version) { return *version = kDriverVersion, kOk; }

EXPORT int cuDeviceGetCount(int* count) { return *count = visible_cards().size(), kOk; }
EXPORT int cuDeviceGet(int* device, int index) { return exists(index) ? (*device = index, kOk) : kInvalidDevice; }
EXPORT int cuDeviceGetAttribute(int* value, int which, int device) {
  return cudaDeviceGetAttribute(value, which, device);
}
EXPORT int cuDeviceGetPCIBusId(char* text, int length, int device) {
  return cudaDeviceGetPCIBusId(text, length, device);
}
EXPORT int cuDeviceGetName(char* text, int length) {
  return std::snprintf(text, length, "%s", card().name.c_str()), kOk;
}
EXPORT int cuDeviceComputeCapability(int* major, int* minor) {
  return *major = card().major, *minor = card().minor, kOk;
}
EXPORT int cuDeviceTotalMem_v2(size_t* bytes) { return *bytes = card().capacity, kOk; }
EXPORT int cuDeviceTotalMem(size_t* bytes) { return cuDeviceTotalMem_v2(bytes); }

EXPORT int cuDeviceGetUuid_v2(char* bytes, int device) {
  if (!exists(device)) return kInvalidDevice;
  std::memset(bytes, 0, 16);
  bytes[15] = static_cast<char>(visible_cards()[device] + 1);
  return kOk;
}
EXPORT int cuDeviceGetUuid(char* bytes, int device) { return cuDeviceGetUuid_v2(bytes, device); }

EXPORT int cuMemGetInfo_v2(size_t* free, size_t* total) { return cudaMemGetInfo(free, total); }
EXPORT int cuMemGetInfo(size_t* free, size_t* total) { return cudaMemGetInfo(free, total); }
EXPORT int cuMemAlloc_v2(void** address, size_t bytes) { return cudaMalloc(address, bytes); }
EXPORT int cuMemFree_v2(void* address) { return cudaFree(address); }

EXPORT int cuMemcpyHtoD_v2(void* to, void* from, size_t bytes) { return cudaMemcpy(to, from, bytes); }
EXPORT int cuMemcpyDtoH_v2(void* to, void* from, size_t bytes) { return cudaMemcpy(to, from, bytes); }
EXPORT int cuMemcpyDtoD_v2(void* to, void* from, size_t bytes) { return cudaMemcpy(to, from, bytes); }

template <class Item>
static int fill(Item* to, Item value, size_t count) {
  if (count * sizeof value <= kLargestRealCopy) std::fill_n(to, count, value);
  else line_memprof_clear(to, count * sizeof value);
  return kOk;
}

EXPORT int cuMemsetD8_v2(uint8_t* to, uint8_t value, size_t count) { return fill(to, value, count); }
EXPORT int cuMemsetD16_v2(uint16_t* to, uint16_t value, size_t count) { return fill(to, value, count); }
EXPORT int cuMemsetD32_v2(uint32_t* to, uint32_t value, size_t count) { return fill(to, value, count); }
EXPORT int cuMemsetD32Async(uint32_t* to, uint32_t value, size_t count) { return fill(to, value, count); }

// A context is its device's number, plus one.
EXPORT int cuCtxGetDevice(int* device) { return *device = current_device(), kOk; }
EXPORT int cuCtxGetCurrent(uintptr_t* context) { return *context = current_device() + 1, kOk; }
EXPORT int cuCtxGetLimit(size_t* value, int) { return *value = size_t{1} << 30, kOk; }

EXPORT int cuCtxSetCurrent(uintptr_t context) {
  if (context && exists(context - 1)) current_device() = context - 1;
  return kOk;
}

EXPORT int cuDevicePrimaryCtxRetain(uintptr_t* context, int device) {
  if (!exists(device)) return kInvalidDevice;
  *context = device + 1;
  return take_once(device, Overhead::kContext) ? kOk : kNoMemory;
}

EXPORT int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  *flags = 0;
  *active = has_context(device);
  return kOk;
}

// NVRTC asks for the driver's private tables without checking that this call exists, and does without them.
EXPORT int cuGetExportTable(void** table) { return *table = nullptr, kInvalidValue; }

// Callers ask by a name with no version.
EXPORT int cuGetProcAddress_v2(const char* name, void** function, int, uint64_t, int* found) {
  static void* self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  *function = dlsym(self, name);
  if (!*function) *function = dlsym(self, (std::string(name) + "_v2").c_str());
  if (found) *found = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return kOk;
}

EXPORT int cudaGetDriverEntryPointByVersion(const char* name, void** function, int version, uint64_t flags,
                                            int* found) {
  return cuGetProcAddress_v2(name, function, version, flags, found);
}

EXPORT int cudaGetDriverEntryPoint(const char* name, void** function, uint64_t flags, int* found) {
  return cuGetProcAddress_v2(name, function, kDriverVersion, flags, found);
}

}  // namespace dry_run

// Streams, events and kernels. Work is never queued, so it is always complete.
#include <driver_types.h>

#include <algorithm>

#include "card.h"
#include "graphs.h"
#include "memory.h"
#include "usage.h"

namespace dry_run {
namespace {

int launch(void** arguments) {
  touch_arguments(arguments);
  count_node(Node::kKernel);
  return take_once(current_device(), Overhead::kKernels) ? kOk : fail(kNoMemory);
}

}  // namespace

// The parameters that come before a kernel's own arguments.
#define LAUNCHES(name, ...) \
  EXPORT int name(__VA_ARGS__, void** arguments) { return launch(arguments); }
#define OF_RUNTIME void*, uint3, uint3
#define OF_DRIVER void*, int, int, int, int, int, int, int, void*

// clang-format off
LAUNCHES(__cudaLaunchKernel, OF_RUNTIME) LAUNCHES(__cudaLaunchKernel_ptsz, OF_RUNTIME)
LAUNCHES(cudaLaunchKernel, OF_RUNTIME) LAUNCHES(cudaLaunchCooperativeKernel, OF_RUNTIME)
LAUNCHES(cuLaunchKernel, OF_DRIVER) LAUNCHES(cuLaunchCooperativeKernel, OF_DRIVER)
LAUNCHES(cudaLaunchKernelExC, void*, void*) LAUNCHES(cuLaunchKernelEx, void*, void*)

EXPORT int cudaStreamCreate(void** stream) {
  // clang-format on
  return take_once(current_device(), Overhead::kStreams) ? (*stream = new_handle(), kOk) : fail(kNoMemory);
}

EXPORT int cudaStreamCreateWithFlags(void** stream) { return cudaStreamCreate(stream); }
EXPORT int cudaStreamCreateWithPriority(void** stream) { return cudaStreamCreate(stream); }

EXPORT int cudaStreamGetPriority(void*, int* priority) { return *priority = 0, kOk; }
EXPORT int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return *least = 0, *greatest = -5, kOk; }
EXPORT int cudaEventElapsedTime(float* milliseconds) { return *milliseconds = 1, kOk; }  // callers divide by it
EXPORT int cudaLaunchHostFunc(void*, void (*function)(void*), void* data) { return function(data), kOk; }

EXPORT int cudaStreamAddCallback(void* stream, void (*function)(void*, int, void*), void* data) {
  return function(stream, kOk, data), kOk;
}

EXPORT int cudaFuncGetAttributes(cudaFuncAttributes* attributes) {
  // Field by field: the structure grows between releases.
  attributes->sharedSizeBytes = attributes->constSizeBytes = attributes->localSizeBytes = 0;
  attributes->maxThreadsPerBlock = 1024;
  attributes->numRegs = 32;
  // CUB picks its code by this number, and fails on one that it was not built for. torch's wheels hold no code for
  // capability 8.9 or 10.3, so a real L4 runs that of 8.6 and a B300 that of 10.0. The newer ones hold none for 7.0.
  const int capability = card().major * 10 + card().minor;
  const int compiled_for = capability == 89 ? 86 : capability == 103 ? 100 : std::max(capability, 75);
  attributes->ptxVersion = attributes->binaryVersion = compiled_for;
  attributes->maxDynamicSharedSizeBytes = card().shared_memory;
  return kOk;
}

EXPORT int cuFuncGetAttribute(int* value, int which) {
  constexpr int kMaxThreadsPerBlock = 0, kRegisters = 4;
  return *value = which == kMaxThreadsPerBlock ? 1024 : which == kRegisters ? 32 : 0, kOk;
}

EXPORT int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks) { return *blocks = 2, kOk; }
EXPORT int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks) { return *blocks = 2, kOk; }
EXPORT int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks) { return *blocks = 2, kOk; }

}  // namespace dry_run

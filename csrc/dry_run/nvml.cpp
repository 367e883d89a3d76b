// NVML, behind pynvml and torch.cuda.utilization. Memory is the dry run's own; the rest is that of an idle card.
// lookups.cpp answers for the functions that are not here.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "card.h"
#include "usage.h"

namespace dry_run {
namespace {

constexpr int kInvalidArgument = 2, kNotSupported = 3, kNotFound = 6, kTooSmall = 7;  // nvmlReturn_t

// A card's handle is its number, plus one.
using Handle = uintptr_t;

int write_text(char* to, unsigned length, const std::string& text) {
  return size_t(std::snprintf(to, length, "%s", text.c_str())) < length ? kOk : kTooSmall;
}

unsigned architecture() {  // nvmlDeviceArchitecture_t
  constexpr unsigned kVolta = 5, kTuring = 6, kAmpere = 7, kAda = 8, kHopper = 9, kBlackwell = 10;
  if (card().major == 7) return card().minor < 5 ? kVolta : kTuring;
  if (card().major == 8) return card().minor < 9 ? kAmpere : kAda;
  return card().major == 9 ? kHopper : kBlackwell;
}

struct ProcessV1 {
  unsigned pid;
  unsigned long long bytes;
};

struct ProcessV2 : ProcessV1 {
  unsigned gpu_instance = -1, compute_instance = -1;
};

template <class Process>
int list_processes(Handle handle, unsigned* count, Process* processes) {
  const auto users = users_of(handle - 1);
  const bool fits = users.size() <= *count;
  *count = users.size();
  if (!fits) return kTooSmall;
  for (const auto& [pid, bytes] : users) {
    *processes = Process{};
    processes->pid = pid;
    processes++->bytes = bytes;
  }
  return kOk;
}

}  // namespace

#define NVML_SUCCEEDS(name) \
  EXPORT int name() { return kOk; }
#define NVML_ANSWERS(name, value) \
  EXPORT int name(Handle, unsigned* answer) { return *answer = value, kOk; }
#define NVML_ANSWERS_FOR_ANY_PART(name, value) \
  EXPORT int name(Handle, int, unsigned* answer) { return *answer = value, kOk; }

// clang-format off
NVML_SUCCEEDS(nvmlInit) NVML_SUCCEEDS(nvmlInit_v2) NVML_SUCCEEDS(nvmlInitWithFlags) NVML_SUCCEEDS(nvmlShutdown)
NVML_SUCCEEDS(nvmlDeviceSetCpuAffinity)
NVML_ANSWERS(nvmlDeviceGetPersistenceMode, 1) NVML_ANSWERS(nvmlDeviceGetDisplayActive, 0)
NVML_ANSWERS(nvmlDeviceGetMemoryBusWidth, 5120) NVML_ANSWERS(nvmlDeviceGetNumGpuCores, 128 * card().multiprocessors)
NVML_ANSWERS(nvmlDeviceGetMaxPcieLinkGeneration, 4) NVML_ANSWERS(nvmlDeviceGetCurrPcieLinkGeneration, 4)
NVML_ANSWERS(nvmlDeviceGetMaxPcieLinkWidth, 16) NVML_ANSWERS(nvmlDeviceGetCurrPcieLinkWidth, 16)
NVML_ANSWERS(nvmlDeviceGetBrand, 2) NVML_ANSWERS(nvmlDeviceGetArchitecture, architecture())
NVML_ANSWERS(nvmlDeviceGetNumaNodeId, 0) NVML_ANSWERS(nvmlDeviceGetPowerState, 0)
NVML_ANSWERS(nvmlDeviceGetPowerUsage, 70'000) NVML_ANSWERS(nvmlDeviceGetEnforcedPowerLimit, 300'000)
NVML_ANSWERS(nvmlDeviceGetPowerManagementLimit, 300'000) NVML_ANSWERS(nvmlDeviceGetComputeMode, 0)
NVML_ANSWERS(nvmlDeviceGetPerformanceState, 0) NVML_ANSWERS(nvmlDeviceIsMigDeviceHandle, 0)
NVML_ANSWERS_FOR_ANY_PART(nvmlDeviceGetTemperature, 30) NVML_ANSWERS_FOR_ANY_PART(nvmlDeviceGetClockInfo, 1980)
NVML_ANSWERS_FOR_ANY_PART(nvmlDeviceGetMaxClockInfo, 1980) NVML_ANSWERS_FOR_ANY_PART(nvmlDeviceGetPcieThroughput, 0)

EXPORT const char* nvmlErrorString(int status) {
  // clang-format on
  return status == kOk ? "Success" : status == kNotSupported ? "Not Supported" : "Failed in a line_memprof dry run";
}

EXPORT int nvmlSystemGetDriverVersion(char* text, unsigned length) { return write_text(text, length, "580.65.06"); }
EXPORT int nvmlSystemGetNVMLVersion(char* text, unsigned length) { return write_text(text, length, "13.580.65.06"); }
EXPORT int nvmlSystemGetCudaDriverVersion(int* version) { return *version = kDriverVersion, kOk; }
EXPORT int nvmlSystemGetCudaDriverVersion_v2(int* version) { return *version = kDriverVersion, kOk; }
EXPORT int nvmlDeviceGetCount(unsigned* count) { return *count = card().count, kOk; }
EXPORT int nvmlDeviceGetCount_v2(unsigned* count) { return *count = card().count, kOk; }

EXPORT int nvmlDeviceGetHandleByIndex_v2(unsigned number, Handle* handle) {
  return number < unsigned(card().count) ? (*handle = number + 1, kOk) : kInvalidArgument;
}
EXPORT int nvmlDeviceGetHandleByIndex(unsigned number, Handle* handle) {
  return nvmlDeviceGetHandleByIndex_v2(number, handle);
}

// The address is domain:bus:device.function, and a card's bus is its number, plus one.
EXPORT int nvmlDeviceGetHandleByPciBusId_v2(const char* address, Handle* handle) {
  const char* bus = std::strchr(address, ':');
  return bus ? nvmlDeviceGetHandleByIndex_v2(std::strtoul(bus + 1, nullptr, 16) - 1, handle) : kInvalidArgument;
}

EXPORT int nvmlDeviceGetHandleByUUID(const char* uuid, Handle* handle) {
  for (int number = 0; number < card().count; ++number)
    if (uuid_of(number) == uuid) return *handle = number + 1, kOk;
  return kNotFound;
}

EXPORT int nvmlDeviceGetIndex(Handle handle, unsigned* number) { return *number = handle - 1, kOk; }
EXPORT int nvmlDeviceGetMinorNumber(Handle handle, unsigned* number) { return *number = handle - 1, kOk; }
EXPORT int nvmlDeviceGetName(Handle, char* text, unsigned length) { return write_text(text, length, card().name); }
EXPORT int nvmlDeviceGetUUID(Handle handle, char* text, unsigned length) {
  return write_text(text, length, uuid_of(handle - 1));
}

EXPORT int nvmlDeviceGetCudaComputeCapability(Handle, int* major, int* minor) {
  *major = card().major;
  *minor = card().minor;
  return kOk;
}

struct PciInfo {
  char short_address[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char address[32];
};

EXPORT int nvmlDeviceGetPciInfo_v3(Handle handle, PciInfo* info) {
  *info = {};
  info->bus = handle;
  std::snprintf(info->short_address, sizeof info->short_address, "0000:%02X:00.0", info->bus % 256);
  std::snprintf(info->address, sizeof info->address, "00000000:%02X:00.0", info->bus);
  return kOk;
}

EXPORT int nvmlDeviceGetCpuAffinity(Handle, unsigned words, unsigned long* processors) {
  return std::memset(processors, 0xff, words * sizeof *processors), kOk;
}

EXPORT int nvmlDeviceGetP2PStatus(Handle, Handle, int capability, unsigned* status) {
  constexpr int kNvLink = 2, kIsSupported = 0, kIsNotSupported = 5;
  return *status = capability != kNvLink || has_nvlink() ? kIsSupported : kIsNotSupported, kOk;
}

EXPORT int nvmlDeviceGetMigMode(Handle, unsigned* now, unsigned* pending) { return *now = *pending = 0, kOk; }

struct FabricInfo {  // how every version of nvmlGpuFabricInfoV_t begins
  unsigned version;
  char cluster[16];
  unsigned status, clique;
  unsigned char state;  // 0 says that the card is part of no fabric
};

EXPORT int nvmlDeviceGetGpuFabricInfoV(Handle, FabricInfo* info) { return *info = {info->version}, kOk; }

EXPORT int nvmlDeviceGetUtilizationRates(Handle, unsigned* rates) { return rates[0] = rates[1] = 0, kOk; }

struct Memory {
  unsigned long long total, free, used;
};

EXPORT int nvmlDeviceGetMemoryInfo(Handle handle, Memory* memory) {
  const size_t used = used_on(handle - 1);
  *memory = {card().capacity, card().capacity - used, used};
  return kOk;
}

struct MemoryV2 {
  unsigned version;
  unsigned long long total, reserved, free, used;
};

EXPORT int nvmlDeviceGetMemoryInfo_v2(Handle handle, MemoryV2* memory) {
  const size_t used = used_on(handle - 1);
  *memory = {memory->version, card().capacity, 0, card().capacity - used, used};
  return kOk;
}

EXPORT int nvmlDeviceGetComputeRunningProcesses(Handle handle, unsigned* count, ProcessV1* all) {
  return list_processes(handle, count, all);
}
EXPORT int nvmlDeviceGetComputeRunningProcesses_v2(Handle handle, unsigned* count, ProcessV2* all) {
  return list_processes(handle, count, all);
}
EXPORT int nvmlDeviceGetComputeRunningProcesses_v3(Handle handle, unsigned* count, ProcessV2* all) {
  return list_processes(handle, count, all);
}
EXPORT int nvmlDeviceGetGraphicsRunningProcesses_v3(Handle, unsigned* count) { return *count = 0, kOk; }

}  // namespace dry_run

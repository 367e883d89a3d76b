#include "driver.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>

namespace lmp {
namespace {

constexpr int kSuccess = 0, kListTooShort = 7, kMostDevices = 64;

template <class Function>
void look_up(Function& function, void* library, const char* name) {
  function = library ? reinterpret_cast<Function>(dlsym(library, name)) : nullptr;
}

template <class... Arguments>
bool succeeds(void* library, const char* name, Arguments... arguments) {
  int (*function)(Arguments...);
  look_up(function, library, name);
  return function && function(arguments...) == kSuccess;
}

}  // namespace

// A child that was forked after CUDA started cannot use it. Any other starts afresh.
Driver& Driver::of_this_process() {
  static Driver* driver = nullptr;
  if (!driver || driver->pid_ != getpid()) driver = new Driver(!driver || (driver->cuda_ && !driver->had_context_));
  return *driver;
}

Driver::Driver(bool is_usable) : pid_(getpid()) {
  if (is_usable) cuda_ = dlopen("libcuda.so.1", RTLD_LAZY);  // loading it does not start it
  look_up(context_state_, cuda_, "cuDevicePrimaryCtxGetState");
}

bool Driver::start_monitor() {
  if (cuda_ && !tried_monitor_) {
    tried_monitor_ = true;
    void* library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    if (succeeds(library, "nvmlInit_v2")) monitor_ = library;
    look_up(memory_info_, monitor_, "nvmlDeviceGetMemoryInfo_v2");
    look_up(running_processes_, monitor_, "nvmlDeviceGetComputeRunningProcesses");
  }
  return monitor_;
}

// The call fails past the last device, and for every device until CUDA has started.
std::vector<int> Driver::devices_with_context() {
  std::vector<int> devices;
  unsigned flags;
  for (int device = 0, is_active = 0; context_state_ && device < kMostDevices; ++device) {
    if (context_state_(device, &flags, &is_active) != kSuccess) break;
    if (is_active) devices.push_back(device), had_context_ = true;
  }
  return devices;
}

void Driver::note_earlier_processes() {
  if (!devices_with_context().empty()) return;
  std::lock_guard guard(lock_);
  unsigned count = 0;
  if (!start_monitor() || !succeeds(monitor_, "nvmlDeviceGetCount_v2", &count)) return;
  for (unsigned index = 0; index < count; ++index) {
    Card card;
    std::vector<Process> processes;
    if (!succeeds(monitor_, "nvmlDeviceGetHandleByIndex_v2", index, &card)) continue;
    used_before_[card] = used_on(card);
    if (list_processes(card, processes))
      for (const Process& process : processes) earlier_pids_.insert(process.pid);
  }
}

// CUDA and the monitor number the cards differently, and agree on their addresses.
Driver::Card Driver::card_of(int device) {
  const auto [entry, is_new] = cards_.try_emplace(device, nullptr);
  char address[32];
  if (is_new && start_monitor() && succeeds(cuda_, "cuDeviceGetPCIBusId", &address[0], int{sizeof address}, device))
    succeeds(monitor_, "nvmlDeviceGetHandleByPciBusId_v2", &address[0], &entry->second);
  return entry->second;
}

int64_t Driver::used_on(Card card) const {
  struct Memory {  // nvmlMemory_v2_t, whose `used` leaves out what the driver keeps for itself
    unsigned version;
    unsigned long long total, reserved, free, used;
  } memory{sizeof(Memory) | 2 << 24};
  return memory_info_ && memory_info_(card, &memory) == kSuccess ? memory.used : -1;
}

bool Driver::list_processes(Card card, std::vector<Process>& processes) const {
  if (!running_processes_) return false;
  for (const unsigned room : {32, 4096}) {
    processes.resize(room);
    unsigned count = room;
    const int status = running_processes_(card, &count, processes.data());
    if (status == kSuccess) return processes.resize(std::min(count, room)), true;
    if (status != kListTooShort) break;
  }
  return false;
}

int64_t Driver::own_among(const std::vector<Process>& processes, int64_t reserved) {
  std::vector<Process> candidates;
  for (const Process& process : processes) {
    if (process.pid == unsigned(pid_) && !earlier_pids_.count(process.pid)) listed_pid_ = process.pid;
    if (processes.size() == 1 || !earlier_pids_.count(process.pid)) candidates.push_back(process);
  }
  if (!listed_pid_ && candidates.size() == 1) listed_pid_ = candidates[0].pid;
  int64_t own = -1;
  int matches = 0;
  for (const Process& process : candidates) {
    const auto bytes = static_cast<int64_t>(process.bytes);  // -1 where the driver keeps no count
    if ((!listed_pid_ || process.pid == listed_pid_) && bytes > reserved) own = bytes, ++matches;
  }
  return matches == 1 ? own : -1;
}

CardUse Driver::use_of(int device, int64_t reserved) {
  std::lock_guard guard(lock_);
  CardUse use;
  const Card card = card_of(device);
  if (!card) return use;
  use.used = used_on(card);
  if (const auto before = used_before_.find(card); before != used_before_.end()) use.used_before = before->second;
  if (std::vector<Process> processes; list_processes(card, processes) && !processes.empty()) {
    use.processes = processes.size();
    use.own = own_among(processes, reserved);
  }
  return use;
}

}  // namespace lmp

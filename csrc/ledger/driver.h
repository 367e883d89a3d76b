// What NVIDIA's driver says about the cards. Nothing here starts CUDA, makes a context or waits for a kernel.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <vector>

namespace lmp {

struct CardUse {             // in bytes; -1 for what the driver does not say
  int64_t used = -1;         // by all processes
  int64_t own = -1;          // by this one
  int64_t used_before = -1;  // by all, before this one had a context
  int processes = -1;
};

class Driver {
 public:
  static Driver& of_this_process();  // with the GIL. The rest needs none

  // Inside a container the driver lists processes by numbers that we cannot know. But those that were there before we
  // had a context are not us. Does nothing once there is one.
  void note_earlier_processes();

  std::vector<int> devices_with_context();
  CardUse use_of(int device, int64_t reserved);  // a device with a context, and what torch has reserved there

 private:
  using Card = void*;  // nvmlDevice_t

  struct Process {  // nvmlProcessInfo_v1_t, which every driver still fills in
    unsigned pid;
    unsigned long long bytes;
  };

  explicit Driver(bool is_usable);

  bool start_monitor();
  Card card_of(int device);
  int64_t used_on(Card card) const;
  bool list_processes(Card card, std::vector<Process>& processes) const;
  int64_t own_among(const std::vector<Process>& processes, int64_t reserved);

  const int pid_;
  void *cuda_ = nullptr, *monitor_ = nullptr;  // the libraries. The monitor is NVML
  int (*context_state_)(int, unsigned*, int*) = nullptr;
  int (*memory_info_)(Card, void*) = nullptr;
  int (*running_processes_)(Card, unsigned*, Process*) = nullptr;
  std::atomic<bool> had_context_{false};

  std::mutex lock_;
  bool tried_monitor_ = false;
  std::map<int, Card> cards_;
  std::map<Card, int64_t> used_before_;
  std::set<unsigned> earlier_pids_;
  unsigned listed_pid_ = 0;  // ours, as the driver has it
};

}  // namespace lmp

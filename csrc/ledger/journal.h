// Events are written down as they happen and replayed into the ledgers in batches.
//
// Between two events a model runs enough code to push a ledger out of the processor's caches. In a batch the
// ledger's work is several times cheaper. An entry notes how many steps its thread had taken, which restores the order.
// Everything here needs the recorder's lock.
#pragma once

#include <array>
#include <unordered_map>

#include "ledger.h"

namespace lmp {

struct Entry {
  enum Kind : uint8_t {
    kAllocate,
    kFree,
    kReserve,      // `address` is the segment's, or 0
    kDrift,
    kTensor,       // `value` is an index in the journal's tensors
    kNodes,        // on forward thread `address`: from `value`, `count` of them
    kNodeRunning,  // node `value` of forward thread `address`
  };

  Kind kind;
  uint8_t device;
  uint16_t steps;
  uint32_t count;
  Thread* thread;
  uint64_t backward;
  uint64_t address;
  int64_t value;  // bytes, unless said otherwise above
};

class Journal {
 public:
  void write(Entry::Kind kind, int device, Thread* thread, uint64_t backward, uint64_t address, int64_t value, uint32_t count = 0) {
    const auto steps = static_cast<uint16_t>(thread ? thread->step_count : 0);
    entries_[size_] = {kind, static_cast<uint8_t>(device), steps, count, thread, backward, address, value};
    if (++size_ == entries_.size()) replay();
    __builtin_prefetch(entries_.data() + size_ + 1, 1);
  }

  void write_tensor(int device, Thread& thread, uint64_t backward, uint64_t address, const LmpTensor& tensor) {
    tensors_.push_back(tensor);
    write(Entry::kTensor, device, &thread, backward, address, tensors_.size() - 1);
  }

  void replay() noexcept;
  void catch_up(Thread& thread) noexcept;  // replays, then takes the thread's remaining steps: on that thread, or with the GIL
  void catch_up_all() noexcept;            // with the GIL

  Thread& thread_with(uint64_t id);
  Cause cause(Thread* thread, uint64_t backward) const;

  template <class Visit>
  void for_each_on(const Visit& visit) {
    for (Ledger* ledger : ledgers)
      if (ledger->on) visit(*ledger);
  }

  std::vector<BackwardCall> backward_calls;
  std::vector<Ledger*> ledgers;
  std::unordered_map<uint64_t, std::unique_ptr<Thread>> threads;

 private:
  void apply(const Entry& entry);
  void take_steps(Thread& thread, uint32_t end);

  template <class Work>
  void surviving_lack_of_memory(const Work& work) noexcept;

  size_t size_ = 0;
  std::array<Entry, 2048> entries_;
  std::vector<LmpTensor> tensors_;
};

}  // namespace lmp

// Events are written down as they happen and replayed into the ledgers in batches.
//
// A decoding model fills its core's caches, so a ledger's work there costs it twice. Full batches go to a helper thread
// instead. An entry notes how many steps its thread had taken, which restores the order.
//
// Everything here needs the recorder's lock. The helper does without, so the ledgers, the backward calls and a thread's
// replayed state may be changed only after a replay(), which leaves it nothing to do.
#pragma once

#include <array>
#include <mutex>
#include <unordered_map>

#include "helper_thread.h"
#include "ledger.h"
#include "spin_lock.h"

namespace lmp {

struct Entry {
  enum Kind : uint8_t {
    kAllocate,
    kFree,
    kReserve,      // `address` is the segment's, or 0
    kDrift,
    kSteps,        // nothing happened but its thread's steps
    kTensor,       // `value` is an index in the batch's tensors
    kNodes,        // on forward thread `address`: from `value`, `count` of them
    kNodeRunning,  // node `value` of forward thread `address`
  };

  Kind kind;
  uint8_t device;
  uint16_t steps;  // the low bits of its thread's count
  uint32_t count;
  Thread* thread;
  uint64_t backward;
  uint64_t address;
  int64_t value;  // bytes, unless said otherwise above
};

struct Batch {
  size_t size = 0;
  std::vector<LmpTensor> tensors;
  std::array<Entry, 4096> entries;
};

class Journal {
 public:
  void start_helper() { helper_.start(); }

  void write(Entry::Kind kind, int device, Thread* thread, uint64_t backward, uint64_t address, int64_t value, uint32_t count = 0) {
    const auto steps = static_cast<uint16_t>(thread ? thread->step_count : 0);
    auto& entries = filling_->entries;
    entries[written_++] = {kind, static_cast<uint8_t>(device), steps, count, thread, backward, address, value};
    prefetch_for_writing(&entries[(written_ + 3) % entries.size()]);
    if (written_ == entries.size()) hand_over();
  }

  void write_tensor(int device, Thread& thread, uint64_t backward, uint64_t address, const LmpTensor& tensor) {
    auto& tensors = filling_->tensors;
    tensors.push_back(tensor);
    if (tensors.size() + 2 < tensors.capacity())
      for (const size_t offset : {0, 64}) prefetch_for_writing(reinterpret_cast<char*>(tensors.data() + tensors.size() + 1) + offset);
    write(Entry::kTensor, device, &thread, backward, address, tensors.size() - 1);
  }

  void make_room_for_steps(Thread& thread);  // on that thread

  void replay() noexcept;
  void catch_up(Thread& thread) noexcept;  // replays, then takes the thread's remaining steps: on that thread, or with the GIL
  void catch_up_all() noexcept;            // with the GIL

  // Around a fork, so that the child does not find the helper's lock held.
  void hold_helper() { replaying_.lock(); }
  void release_helper() { replaying_.unlock(); }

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
  void hand_over() noexcept;
  void pass_on_batch() noexcept;
  void replay_full_batch() noexcept;
  void apply(const Entry& entry);
  void take_steps(Thread& thread, uint64_t end);

  template <class Work>
  void surviving_lack_of_memory(const Work& work) noexcept;

  alignas(64) size_t written_ = 0;
  std::unique_ptr<Batch> filling_{new Batch};

  alignas(64) SpinLock replaying_;
  std::unique_ptr<Batch> full_{new Batch};
  HelperThread helper_{[this] {
    std::lock_guard guard(replaying_);
    replay_full_batch();
  }};
};

}  // namespace lmp

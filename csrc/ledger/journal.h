// Events are written down as they happen and replayed into the ledgers in batches.
//
// Keeping the accounts on the program's own core would push its data out of that core's caches, so full batches go to a
// helper thread. docs/performance.md gives what that saves. Each entry notes how many code events its thread had had,
// so that the two kinds of event can be replayed in their true order.
//
// Everything here needs the recorder's lock. The helper does without, so the ledgers, the backward calls and a thread's
// replayed state may be changed only after a replay(), which leaves it nothing to do.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>

#include "../odds.h"
#include "helper_thread.h"
#include "ledger.h"
#include "spin_lock.h"
#include "ticks.h"

namespace lmp {

struct JournalEntry {
  enum Kind : uint8_t {
    kAllocate,  // `count` is 1 for one of cuBLAS's workspaces
    kFree,
    kReserve,  // `count` is an index in the batch's reservations
    kDrift,
    kSleep,        // of a segment; `count` is 1 as it falls asleep, and 0 as it wakes
    kTime,         // `value` is in microseconds
    kPinned,       // `count` is an index in the batch's pinned events
    kCodeEvents,   // nothing happened but its thread's code events
    kCudnn,        // `value` is 1 as one of its operators begins, and 0 as it ends
    kTensor,       // `value` is an index in the batch's tensors
    kOutside,      // the device's memory outside the allocator has changed
    kNodes,        // on forward thread `address`: from `value`, `count` of them
    kNodeRunning,  // node `value` of forward thread `count`; `address` is that of its name
    kRead,         // `value` is 1 for a leaf of autograd's graphs
  };

  Kind kind;
  uint8_t device;
  uint16_t code_events;  // the low bits of its thread's count
  uint32_t count;
  Thread* thread;
  uint64_t backward;
  uint64_t address;
  int64_t value;  // bytes, unless said otherwise above
};

struct Batch {
  size_t size = 0;
  std::vector<LmpTensor> tensors;
  std::vector<LmpEvent> reservations;
  std::vector<LmpPinnedEvent> pinned;
  std::array<JournalEntry, 4096> entries;
};

class Journal {
 public:
  void start_helper() { helper_.start(); }

  void write(JournalEntry::Kind kind, int device, Thread* thread, uint64_t backward, uint64_t address, int64_t value,
             uint32_t count = 0) {
    const auto code_events = static_cast<uint16_t>(thread ? thread->code_event_count : 0);
    auto& entries = filling_->entries;
    entries[written_++] = {kind, static_cast<uint8_t>(device), code_events, count, thread, backward, address, value};
    prefetch_for_writing(&entries[(written_ + 3) % entries.size()]);
    if (RARELY(written_ == entries.size())) hand_over();
  }

  void write_tensor(int device, Thread& thread, uint64_t backward, uint64_t address, const LmpTensor& tensor) {
    auto& tensors = filling_->tensors;
    tensors.push_back(tensor);
    if (tensors.size() + 2 < tensors.capacity())
      for (const size_t offset : {0, 64})
        prefetch_for_writing(reinterpret_cast<char*>(tensors.data() + tensors.size() + 1) + offset);
    write(JournalEntry::kTensor, device, &thread, backward, address, tensors.size() - 1);
  }

  void write_reservation(const LmpEvent& event, Thread& thread, uint64_t backward) {
    filling_->reservations.push_back(event);
    write(JournalEntry::kReserve, event.device, &thread, backward, 0, 0, filling_->reservations.size() - 1);
  }

  void write_pinned(const LmpPinnedEvent& event, Thread& thread, uint64_t backward) {
    filling_->pinned.push_back(event);
    write(JournalEntry::kPinned, 0, &thread, backward, 0, 0, filling_->pinned.size() - 1);
  }

  // The entries that follow happened now, to within a millisecond.
  void note_time() {
    if (const uint64_t now = ticks(); now - time_noted_ >= 1000 * kTicksPerMicrosecond) write_time(now);
  }

  void make_room_for_code_events(Thread& thread);  // on that thread

  void replay() noexcept;
  void catch_up(Thread& thread) noexcept;  // replays the entries, and then the thread's remaining code events: on that
                                           // thread, or with the GIL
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

  std::atomic<uint64_t> entries_replayed_by_helper{0};  // so that a test can tell that the helper really worked
  std::vector<BackwardCall> backward_calls;
  std::vector<Ledger*> ledgers;
  std::unordered_map<uint64_t, std::unique_ptr<Thread>> threads;

 private:
  [[gnu::noinline, gnu::cold]] void write_time(uint64_t now);
  [[gnu::noinline]] void hand_over() noexcept;
  void pass_on_batch() noexcept;
  void replay_full_batch() noexcept;
  void apply(const JournalEntry& entry);
  void replay_code_events(Thread& thread, uint64_t end);
  void replay_activity(Thread& thread, const CodeEvent& event);

  template <class Work>
  void surviving_lack_of_memory(const Work& work) noexcept;

  alignas(64) size_t written_ = 0;
  uint64_t time_noted_ = 0;
  std::unique_ptr<Batch> filling_{new Batch};

  alignas(64) SpinLock replaying_;
  std::unique_ptr<Batch> full_{new Batch};
  HelperThread helper_{[this] {
    std::lock_guard guard(replaying_);
    entries_replayed_by_helper += full_->size;
    replay_full_batch();
  }};
};

}  // namespace lmp

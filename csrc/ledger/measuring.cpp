// Gives each allocator event its exact size. An event carries the request, and a block can be larger than that.
#include "recent_blocks.h"
#include "recorder.h"

namespace lmp {

void Recorder::on_event(const LmpEvent* event) noexcept {
  Recorder& self = existing();
  const Interest interest = self.interest_;
  if (RARELY(interest != kAll) && (interest == kNone || event->kind != LMP_FREE)) return;
  if (USUALLY(!self.devices_[event->device].has_pending.load(std::memory_order_relaxed))) {
    if (event->kind == LMP_FREE_DONE) return;
    if (USUALLY(event->kind <= LMP_FREE && event->bytes > 0) && USUALLY(self.record_quickly(*event))) return;
  }
  self.record_carefully(*event, interest);
}

// Handles the usual event, a block whose size is already known. Cache misses are most of its cost, so it reads little.
inline bool Recorder::record_quickly(const LmpEvent& event) {
  Guard guard(lock_);
  Thread* thread = known_thread();
  if (RARELY(!thread || interest_ != kAll || !trust_sizes_.load(std::memory_order_relaxed))) return false;
  devices_[event.device].count_event();
  record_block(event, event.bytes, *thread);
  return true;
}

[[gnu::always_inline]] inline void Recorder::record_block(const LmpEvent& event, int64_t bytes, Thread& thread) {
  const bool allocates = event.kind == LMP_ALLOCATE;
  if (RARELY(matching_outputs_) && allocates) recent_blocks.remember(event.address);
  devices_[event.device].allocated += allocates ? bytes : -bytes;
  thread.has_used_device |= allocates;
  journal_.note_time();
  journal_.write(allocates ? JournalEntry::kAllocate : JournalEntry::kFree, event.device, &thread, this_backward(),
                 event.address, bytes, event.is_workspace);
}

[[gnu::noinline]] void Recorder::record_carefully(const LmpEvent& event, Interest interest) noexcept {
  const bool has_pending = devices_[event.device].has_pending.load(std::memory_order_relaxed);
  const bool is_sized = event.kind <= LMP_FREE && event.bytes > 0 && trust_sizes_.load(std::memory_order_relaxed);
  const bool wants_totals = interest == kAll && (has_pending || !is_sized);
  LmpTotals totals;
  const bool has_totals = wants_totals && probe_->read_totals(event.device, &totals);
  const double fraction = event.kind == LMP_OUT_OF_MEMORY ? probe_->memory_fraction(event.device) : 1;

  Guard guard(lock_);
  try {
    if (interest == kAll && interest_ == kAll && has_totals == wants_totals) {
      LmpEvent sized = event;
      if (event.kind <= LMP_FREE && !is_sized) sized.bytes = 0;
      record(sized, has_totals ? &totals : nullptr);
      if (event.kind == LMP_OUT_OF_MEMORY) record_failure(event, fraction);
    } else if (event.kind == LMP_FREE) {
      journal_.replay();
      for (Ledger* ledger : journal_.ledgers) ledger->disown(event.address, {});
    }
  } catch (const std::exception&) {
    flag_ledgers(&Ledger::saw_fault);
  }
}

// `totals` is null only for a block of known size, on a device with nothing pending.
void Recorder::record(const LmpEvent& event, const LmpTotals* totals) {
  const int index = event.device;
  Device& device = devices_[index];
  device.count_event();
  int64_t bytes = event.bytes;
  if (totals) {
    settle_pending(index, *totals);
    if (event.kind == LMP_FREE && !bytes) bytes = device.allocated - totals->allocated;
    reconcile(index, totals->allocated + (event.kind == LMP_FREE ? bytes : 0));
  }

  journal_.note_time();
  Thread& thread = this_thread();
  if (event.kind >= LMP_SEGMENT) sleep_.note_reservation(event);
  if (sleep_.is_needed()) look_for_sleep(&thread, event.kind < LMP_SEGMENT);
  switch (event.kind) {
    case LMP_ALLOCATE:
      if (bytes) return record_block(event, bytes, thread);
      recent_blocks.remember(event.address);
      device.pending = {event.address, totals->active, &thread, this_backward(), event.is_workspace};
      device.has_pending.store(true, std::memory_order_relaxed);
      thread.code_event_limit = 0;
      thread.has_used_device = true;
      return;
    case LMP_FREE: return record_block(event, bytes, thread);
    case LMP_SEGMENT:
    case LMP_PAGES: device.reserved += bytes; return journal_.write_reservation(event, thread, this_backward());
  }
}

void Recorder::record_failure(const LmpEvent& event, double memory_fraction) {
  Thread& thread = this_thread();
  journal_.catch_up(thread);
  const Cause who = journal_.cause(&thread, this_backward());
  journal_.for_each_on(
      [&](Ledger& ledger) { ledger.fail(event.device, event.bytes, event.address, memory_fraction, who); });
}

void Recorder::settle_pending(int index, const LmpTotals& totals) {
  Device& device = devices_[index];
  if (!device.has_pending.load(std::memory_order_relaxed)) return;
  const Pending& pending = device.pending;
  const int64_t bytes = totals.active - pending.active_before;
  device.allocated += bytes;
  journal_.write(JournalEntry::kAllocate, index, pending.thread, pending.backward, pending.address, bytes,
                 pending.is_workspace);
  device.has_pending.store(false, std::memory_order_release);  // its thread may now have code events again
}

// Makes our running total the allocator's.
void Recorder::reconcile(int index, int64_t allocated) {
  Device& device = devices_[index];
  if (const int64_t change = allocated - device.allocated; change && device.in_step) {
    journal_.note_time();
    journal_.write(JournalEntry::kDrift, index, polling_ ? &this_thread() : nullptr, polling_ ? this_backward() : 0, 0,
                   change);
    if (!polling_) {
      trust_sizes_ = false;
      flag_ledgers(&Ledger::saw_miscount);
    }
  }
  device.allocated = allocated;
  device.in_step = true;
}

// Brings a device up to date from outside its events.
void Recorder::settle(int index, bool must_read) {
  Device& device = devices_[index];
  for (bool done = false; !done;) {
    const uint64_t events = device.events;
    LmpTotals totals;
    if (!probe_->read_totals(index, &totals)) return;
    Guard guard(lock_);
    if (interest_ != kAll) return;
    done = !must_read;  // an event in between makes these totals stale, but it has settled the block itself
    if (device.events != events) continue;
    settle_pending(index, totals);
    reconcile(index, totals.allocated);
    device.reserved = totals.reserved;
    done = true;
  }
}

void Recorder::settle_own_blocks() {
  for (int index = 0; index < device_count_; ++index)
    if (RARELY(polling_ || devices_[index].has_pending)) settle(index, false);
}

void Recorder::settle_all() {
  for (int index = 0; index < device_count_; ++index) settle(index, rebasing_ > 0);
  Guard guard(lock_);
  look_for_sleep(current_thread, false);
}

}  // namespace lmp

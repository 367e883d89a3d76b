#include "journal.h"

namespace lmp {

template <class Work>
void Journal::surviving_lack_of_memory(const Work& work) noexcept {
  try {
    work();
  } catch (const std::exception&) {
    for_each_on([](Ledger& ledger) { ledger.saw_fault = true; });
  }
}

void Journal::write_time(uint64_t now) {
  time_noted_ = now;
  write(JournalEntry::kTime, 0, nullptr, 0, 0, monotonic_seconds() * 1e6);
}

// If the helper has not got round to the last batch, the writer does the work.
void Journal::pass_on_batch() noexcept {
  replay_full_batch();
  filling_->size = std::exchange(written_, 0);
  std::swap(filling_, full_);
}

void Journal::hand_over() noexcept {
  {
    std::lock_guard guard(replaying_);
    pass_on_batch();
  }
  helper_.ask();
}

void Journal::replay() noexcept {
  std::lock_guard guard(replaying_);
  pass_on_batch();
  replay_full_batch();
}

void Journal::replay_full_batch() noexcept {
  constexpr size_t kLookAhead = 8;  // a table of many blocks is not in the cache
  const size_t size = std::exchange(full_->size, 0);
  for (size_t index = 0; index < size; ++index) {
    if (index + kLookAhead < size)
      for (const Ledger* ledger : ledgers) ledger->expect_block(full_->entries[index + kLookAhead].address);
    surviving_lack_of_memory([&] { apply(full_->entries[index]); });
  }
  full_->tensors.clear();
  full_->reservations.clear();
  full_->pinned.clear();
}

void Journal::make_room_for_code_events(Thread& thread) {
  const uint64_t in_this_half = thread.code_event_count % Thread::kCodeEventsPerBatch;
  if (in_this_half == 0 && thread.code_event_count > 0) {
    write(JournalEntry::kCodeEvents, 0, &thread, 0, 0, 0);
    hand_over();  // which finishes any batch that refers to the other half
  }
  thread.code_event_limit = thread.code_event_count - in_this_half + Thread::kCodeEventsPerBatch;
}

void Journal::catch_up(Thread& thread) noexcept {
  replay();
  replay_code_events(thread, thread.code_event_count);
}

void Journal::catch_up_all() noexcept {
  replay();
  for (auto& [id, thread] : threads) catch_up(*thread);
}

void Journal::replay_code_events(Thread& thread, uint64_t end) {
  surviving_lack_of_memory([&] {
    while (thread.code_events_replayed < end) {
      const CodeEvent& event = thread.code_event(thread.code_events_replayed);
      if (event.function) {
        event.function->ledger.replay_code_events(thread, end);
        continue;
      }
      ++thread.code_events_replayed;
      replay_activity(thread, event);
    }
  });
  thread.code_events_replayed = end;  // even after a fault, since the ring moves on
}

// A call that began before we listened ends with nothing to end.
void Journal::replay_activity(Thread& thread, const CodeEvent& event) {
  auto& [modules, scopes, last_block] = thread.activity;
  const auto origin = static_cast<Origin>(event.line);
  const bool is_outermost = event.line & kOutermost;
  switch (event.kind) {
    case CodeEvent::kEnterModule:
      if (is_outermost) modules.clear();
      if (is_outermost) for_each_on([&](Ledger& ledger) { ledger.enter_model(thread, event.line); });
      modules.push_back({Stack::new_execution(), (event.line >> kCastShift) * kGranule, 0});
      return;
    case CodeEvent::kLeaveModule:
      if (!modules.empty()) modules.pop_back();
      if (is_outermost) for_each_on([&](Ledger& ledger) { ledger.leave_model(thread, event.line); });
      return;
    case CodeEvent::kEnterScope:
      for_each_on([&](Ledger& ledger) { ledger.enter_scope(thread, origin); });
      if (origin < kFirstLandmark) scopes.push_back(origin);
      return;
    case CodeEvent::kLeaveScope:
      if (thread.activity.origin() != origin) return;
      scopes.pop_back();
      if (origin == kOptimizerStep) for_each_on([&](Ledger& ledger) { ledger.leave_optimizer(thread); });
      return;
    case CodeEvent::kCollecting: thread.collecting = event.line; return;
    default: thread.activity.clear(); for_each_on([&](Ledger& ledger) { thread.stack(ledger.slot).suspend(); });
  }
}

void Journal::apply(const JournalEntry& entry) {
  if (Thread* thread = entry.thread)
    replay_code_events(*thread, thread->code_events_replayed +
                                    static_cast<uint16_t>(entry.code_events - thread->code_events_replayed));
  const Cause who = cause(entry.thread, entry.backward);
  if (entry.kind == JournalEntry::kCudnn) {
    entry.thread->in_cudnn = entry.value;
    return;
  }
  for (Ledger* ledger : ledgers) {
    if (entry.kind == JournalEntry::kPinned) ledger->change_pinned(full_->pinned[entry.count], who);
    if (!ledger->on) {
      if (entry.kind == JournalEntry::kFree) ledger->disown(entry.address, {});
      continue;
    }
    if (entry.kind >= JournalEntry::kTensor && !ledger->explains()) continue;
    switch (entry.kind) {
      case JournalEntry::kAllocate: ledger->allocate(entry.device, entry.address, entry.value, entry.count, who); break;
      case JournalEntry::kFree: ledger->release(entry.device, entry.address, entry.value, who); break;
      case JournalEntry::kReserve: ledger->reserve(full_->reservations[entry.count], who); break;
      case JournalEntry::kDrift: ledger->drift(entry.device, entry.value, who); break;
      case JournalEntry::kSleep:
        ledger->change_sleep(entry.device, entry.address, entry.value, entry.count, who);
        break;
      case JournalEntry::kTime: ledger->now = std::max(ledger->now, entry.value * 1e-6); break;
      case JournalEntry::kOutside: ledger->change_outside(entry.device, entry.value, who); break;
      case JournalEntry::kPinned:
      case JournalEntry::kCodeEvents:
      case JournalEntry::kCudnn: break;
      case JournalEntry::kTensor: ledger->describe(entry.address, full_->tensors[entry.value], who); break;
      case JournalEntry::kNodes: ledger->note_nodes(entry.address, entry.value, entry.value + entry.count, who); break;
      case JournalEntry::kNodeRunning:
        ledger->run_node(entry.count, entry.value, reinterpret_cast<const char*>(entry.address), who);
        break;
      case JournalEntry::kRead: ledger->read(entry.address, entry.value); break;
    }
  }
}

Thread& Journal::thread_with(uint64_t id) {
  auto& thread = threads[id];
  if (!thread) thread = std::make_unique<Thread>(id);
  return *thread;
}

Cause Journal::cause(Thread* thread, uint64_t backward) const {
  for (const BackwardCall& call : backward_calls)
    if (call.number == backward) return {thread, &call};
  return {thread, nullptr};
}

}  // namespace lmp

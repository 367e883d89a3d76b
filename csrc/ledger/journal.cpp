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

void Journal::replay() noexcept {
  surviving_lack_of_memory([&] {
    constexpr size_t kLookAhead = 8;  // a table of many blocks is not in the cache
    for (size_t index = 0; index < size_; ++index) {
      if (index + kLookAhead < size_)
        for (const Ledger* ledger : ledgers) ledger->expect_block(entries_[index + kLookAhead].address);
      apply(entries_[index]);
    }
  });
  size_ = 0;
  tensors_.clear();
}

void Journal::catch_up(Thread& thread) noexcept {
  replay();
  surviving_lack_of_memory([&] { take_steps(thread, thread.step_count); });
  thread.step_count = thread.steps_replayed = 0;
}

void Journal::catch_up_all() noexcept {
  replay();
  for (auto& [id, thread] : threads) catch_up(*thread);
}

void Journal::take_steps(Thread& thread, uint32_t end) {
  while (thread.steps_replayed < end) {
    const Step& step = thread.steps[thread.steps_replayed];
    if (step.function) {
      step.function->ledger.take_steps(thread, end);
      continue;
    }
    ++thread.steps_replayed;
    if (step.kind == Step::kCollecting) thread.collecting = step.line;
    else if (step.kind == Step::kOptimizing) thread.optimizing = step.line;
    else for_each_on([&](Ledger& ledger) { ledger.note_model_building(thread); });
  }
}

void Journal::apply(const Entry& entry) {
  if (entry.thread) take_steps(*entry.thread, entry.steps);
  const Cause who = cause(entry.thread, entry.backward);
  for (Ledger* ledger : ledgers) {
    if (!ledger->on) {
      if (entry.kind == Entry::kFree) ledger->disown(entry.address, {});
      continue;
    }
    if (entry.kind >= Entry::kTensor && !ledger->explains()) continue;
    switch (entry.kind) {
      case Entry::kAllocate: ledger->allocate(entry.device, entry.address, entry.value, who); break;
      case Entry::kFree: ledger->release(entry.device, entry.address, entry.value, who); break;
      case Entry::kReserve: ledger->reserve(entry.device, entry.address, entry.value, who); break;
      case Entry::kDrift: ledger->drift(entry.device, entry.value, who); break;
      case Entry::kTensor: ledger->describe(entry.address, tensors_[entry.value], who); break;
      case Entry::kNodes: ledger->note_nodes(entry.address, entry.value, entry.value + entry.count, who); break;
      case Entry::kNodeRunning: ledger->run_node(entry.address, entry.value, who); break;
    }
  }
}

Thread& Journal::thread_with(uint64_t id) {
  auto& thread = threads[id];
  if (!thread) thread = std::make_unique<Thread>();
  thread->id = id;
  return *thread;
}

Cause Journal::cause(Thread* thread, uint64_t backward) const {
  for (const BackwardCall& call : backward_calls)
    if (call.number == backward) return {thread, &call};
  return {thread, nullptr};
}

}  // namespace lmp

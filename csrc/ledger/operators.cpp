// The recorder's side of the operator probe.
#include "recent_blocks.h"
#include "recorder.h"

namespace lmp {

template <class Write>
void Recorder::write_for_operator(const Write& write) noexcept {
  Recorder& self = existing();
  if (RARELY(self.interest_ != kAll)) return;
  self.settle_own_blocks();  // they came first
  Guard guard(self.lock_);
  try {
    if (USUALLY(self.interest_ == kAll)) write(self.journal_, self.this_thread(), self.this_backward());
  } catch (const std::exception&) {
    self.flag_ledgers(&Ledger::saw_fault);
  }
}

const LmpOperatorSink Recorder::operator_sink = {
    []() -> const uint64_t* { return &recent_blocks.count; },

    [](uint64_t address, uint64_t since) { return recent_blocks.claim(address, since); },

    [](int device, uint64_t address, const LmpTensor* tensor) {
      write_for_operator([&](Journal& journal, Thread& thread, uint64_t backward) {
        journal.write_tensor(device, thread, backward, address, *tensor);
      });
    },

    [](uint64_t forward_thread, uint64_t first, uint64_t end) {
      write_for_operator([&](Journal& journal, Thread& thread, uint64_t backward) {
        journal.write(JournalEntry::kNodes, 0, &thread, backward, forward_thread, first, end - first);
      });
    },

    [](uint64_t forward_thread, uint64_t number, const char* name) {
      write_for_operator([&](Journal& journal, Thread& thread, uint64_t backward) {
        journal.write(JournalEntry::kNodeRunning, 0, &thread, backward, reinterpret_cast<uint64_t>(name), number,
                      forward_thread);
      });
    },

    [](uint64_t address, bool is_leaf) {
      write_for_operator([&](Journal& journal, Thread&, uint64_t) {
        journal.write(JournalEntry::kRead, 0, nullptr, 0, address, is_leaf);
      });
    },

    [](bool entering) {
      write_for_operator([&](Journal& journal, Thread& thread, uint64_t) {
        journal.write(JournalEntry::kCudnn, 0, &thread, 0, 0, entering);
      });
    },
};

}  // namespace lmp

// Who caused an event: a thread, and the backward() call that it works for.
#pragma once

#include <memory>
#include <vector>

#include "activity.h"
#include "stack.h"

namespace lmp {

// Something that a thread's Python code did.
struct CodeEvent {
  enum Kind : int {
    kLine,
    kEnter,  // `line` is 0 for a new frame; a resumed one continues its line
    kLeave,
    kCall,         // enters a module's function, and hits its only line
    kEndCall,      // leaves the latest, whichever function is given
    kEnterModule,  // this and those below have no function. `line` is made of ModuleFlags
    kLeaveModule,
    kEnterScope,  // `line` is an Origin
    kLeaveScope,
    kCollecting,  // `line` is 1 as the cycle collector starts, and 0 as it stops
    kSuspend,     // another greenlet takes the thread, so all of its frames stop
  };

  Function* function;
  int line;
  Kind kind;
};

// Starts fetching memory that is about to be written, and that another core read last.
inline void prefetch_for_writing(const void* address) {
#ifdef __x86_64__
  asm("prefetchw (%0)" : : "r"(address));  // unless told the processor, compilers emit a prefetch for reading
#else
  __builtin_prefetch(address, 1);
#endif
}

// Each ledger that is on has a slot: its index in `stacks` and `accounts`.
struct Thread {
  static constexpr uint64_t kCodeEventsPerBatch = 4096, kNoNodesSeen = ~uint64_t{0};

  explicit Thread(uint64_t id) : id(id) {}

  // The thread adds code events with the GIL and no lock. At `code_event_limit` it has to visit the recorder first.
  uint64_t code_event_count = 0, code_event_limit = 0;
  uint64_t stretch_began = 0, stretch_start = 0;  // the time and the place of its last code event: see outside.h
  uint64_t nodes_seen = kNoNodesSeen;             // autograd's count at that event
  bool has_used_device = false;
  int module_depth = 0;
  uint64_t nodes_before_model = 0;  // autograd's count as the outermost module call began
  const uint64_t id;                // as threading.get_ident() gives it

  // As of the last code event that was replayed.
  alignas(64) uint64_t code_events_replayed = 0;
  bool collecting = false, in_cudnn = false;
  Activity activity;
  std::vector<std::unique_ptr<Stack>> stacks;

  alignas(64) CodeEvent ring[2 * kCodeEventsPerBatch];  // one half is filled while the other is replayed

  CodeEvent& code_event(uint64_t number) { return ring[number % std::size(ring)]; }

  void add(const CodeEvent& next) {
    code_event(code_event_count++) = next;
    prefetch_for_writing(&code_event(code_event_count + 8));
  }

  Stack& stack(size_t slot) {
    while (slot >= stacks.size()) stacks.push_back(std::make_unique<Stack>());
    return *stacks[slot];
  }
};

struct BackwardCall {
  uint64_t number;
  Thread* caller;
  bool keeps_graph, creates_graph;
  std::vector<std::shared_ptr<BackwardAccount>> accounts{};
};

struct Cause {
  Thread* thread;  // null if it has exited, or nobody is to blame
  const BackwardCall* backward;
};

}  // namespace lmp

// Who caused an event: a thread, and the backward() call that it works for.
#pragma once

#include <memory>
#include <vector>

#include "stack.h"

namespace lmp {

// Something that a thread's Python code did.
struct Step {
  enum Kind : int {
    kLine,
    kEnter,  // `line` is 0 for a new frame; a resumed one continues its line
    kLeave,
    kCall,        // enters a module's function, and hits its only line
    kEndCall,     // leaves the latest, whichever function is given
    kBuildModel,  // this and those below have no function
    kCollecting,  // `line` is 1 as the cycle collector starts, and 0 as it stops
    kOptimizing,  // the same, for an optimizer's step
  };

  Function* function;
  int line;
  Kind kind;
};

// Each ledger that is on has a slot: its index in `stacks` and `accounts`.
struct Thread {
  static constexpr uint32_t kMostSteps = 4096;

  // The thread adds steps with the GIL and no lock. `room` is 0 while it has to visit the recorder first.
  uint32_t step_count = 0, room = 0;
  std::unique_ptr<Step[]> steps;
  uint64_t id = 0;  // as threading.get_ident() gives it

  // As of the last step that was replayed.
  uint32_t steps_replayed = 0;
  bool collecting = false, optimizing = false;
  std::vector<std::unique_ptr<Stack>> stacks;

  Stack& stack(size_t slot) {
    while (slot >= stacks.size()) stacks.push_back(std::make_unique<Stack>());
    return *stacks[slot];
  }
};

struct BackwardCall {
  uint64_t number;
  Thread* caller;
  std::vector<std::shared_ptr<BackwardAccount>> accounts{};
};

struct Cause {
  Thread* thread;  // null if it has exited, or nobody is to blame
  const BackwardCall* backward;
};

}  // namespace lmp

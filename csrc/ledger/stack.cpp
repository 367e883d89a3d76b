#include "stack.h"

namespace lmp {

void Stack::end_execution() {
  const size_t index = depth_ - 1;
  Frame& frame = frames_[index];
  if (frame.line) Line::add_execution(frame.line->usage, frame.usage, runs_below(*frame.line, index));
  if (index > 0) append(frames_[index - 1].usage, frame.usage);
  frame.usage.clear();
}

// The account has seen every thread's events, this one's included, in the order in which they happened.
void Stack::close_backward(Frame& frame) {
  frame.usage = std::move(frame.backward->usage);
  frame.backward->caller = nullptr;
  if (works_for == frame.backward) works_for = frame.backward->parent;
  frame.backward->made = {};
  frame.backward.reset();
}

bool Stack::runs_below(const Line& line, size_t index) const {
  if (line.callers == 0) return false;
  const auto runs_in = [&](const Stack& stack, size_t depth) {
    while (depth-- > 0)
      if (stack.frames_[depth].line == &line) return true;
    return false;
  };
  if (runs_in(*this, index)) return true;
  for (const BackwardAccount* account = works_for.get(); account && account->caller; account = account->parent.get())
    if (account->caller != this && runs_in(*account->caller, account->depth)) return true;
  return false;
}

bool Stack::return_to(const Function& function) {
  for (size_t depth = depth_; depth > 0 && !frames_[depth - 1].backward; --depth) {
    if (frames_[depth - 1].function != &function) continue;
    pop_to(depth);
    return true;
  }
  return false;
}

Path& Stack::path(CallPaths& paths, Path& base) {
  size_t index = depth_;
  while (index > 0 && !frames_[index - 1].path) --index;
  Path* path = index > 0 ? frames_[index - 1].path : &base;
  for (; index < depth_; ++index) {
    Frame& frame = frames_[index];
    if (frame.line) path = &paths.extend(*path, *frame.line);
    frame.path = path;
  }
  return *path;
}

}  // namespace lmp

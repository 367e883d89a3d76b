// A decode calls one model thousands of times with gradients off, and most of its operators make only tensors that are
// too small to be listed. Observing those is most of what `explain` costs, and says nothing new. So once a thread's
// passes have been alike for a while, such dull operators are hidden from observers for the rest of each pass.
//
// The opening of every pass is observed, and shows whether its shapes are the usual ones. A large block that no
// observed operator is making ends the hiding at once. So does any other thread's work on a GPU, since the flags are
// the process's.
#pragma once

#include <atomic>
#include <unordered_map>

#include "../probe_api.h"
#include "bystanders.h"

namespace repeats {

constexpr int kPassesToLearn = 16, kPassesBetweenChecks = 31, kOperatorsInOpening = 24;

// The flags of all operators that have ever been dull. Any thread may set them again at any time, with no lock.
inline bool* ever_dull[1024];
inline std::atomic<size_t> ever_dull_count{0};
inline std::atomic<bool> is_hiding{false};
inline std::atomic<uint64_t> interruptions{0};
inline std::atomic<const void*> working_thread{nullptr};

inline void show_all() {
  for (size_t at = 0, count = ever_dull_count; at < count; ++at) *ever_dull[at] = true;
  is_hiding = false;
}

// Every thread's loop has to be learnt anew.
inline void interrupt() {
  ++interruptions;
  if (is_hiding) show_all();
}

// With the GIL. Null if the operator cannot be hidden.
inline bool* enrolled_flag(const c10::OperatorName& name) {
  bool* flag = bystanders::flag_of(name);
  const size_t count = ever_dull_count;
  if (!flag || std::count(ever_dull, ever_dull + count, flag)) return flag;
  if (!*flag || count == std::size(ever_dull)) return nullptr;
  ever_dull[count] = flag;
  ever_dull_count = count + 1;
  return flag;
}

struct Operator {
  uint64_t last_pass = 0, last_needed = 0;
  std::optional<bool*> flag;
};

// These belong to the thread's Loop. They stand apart because a thread-local with a destructor is slower to reach.
inline thread_local std::unordered_map<const c10::FunctionSchema*, Operator> operators_seen;
inline thread_local std::vector<bool*> dull;

// One thread's latest run of passes through one model.
class Loop {
 public:
  bool is_learning() const { return state_ == kOpening || state_ == kObserved; }

  void note_work() {
    if (working_thread.load(std::memory_order_relaxed) == this) return;
    working_thread = this;
    interrupt();
  }

  // This and `end_pass` need the GIL. `model` is 0 for a pass that must be observed whole.
  void begin_pass(uint64_t model, const LmpOperatorSink& sink) {
    end_pass();
    note_work();
    if (model != model_ || interruptions != interruptions_seen_) {
      model_ = model, interruptions_seen_ = interruptions, passes_observed_ = 0;
      sink.loop(model ? LMP_LOOP_BEGINS : LMP_NO_LOOP);
    }
    if (model) state_ = kOpening, ++pass_, operators_ = 0, bytes_ = 0;
  }

  void end_pass() {
    if (state_ == kHidden) show_all();
    if (state_ == kObserved) {
      ++passes_observed_;
      // One pass of other shapes, such as a new prompt's, does not change what is usual.
      if (!differs_ || last_differed_) learn();
    }
    if (state_ > kOpening) last_differed_ = differs_;
    state_ = kOutside;
  }

  // False if the block will need no description.
  bool note_allocation(int64_t request, bool is_large, bool in_operator) {
    note_work();
    if (state_ == kOpening) bytes_ += request;
    if (state_ != kHidden || !is_hiding.load(std::memory_order_relaxed)) return true;
    if (is_large && !in_operator) interrupt();
    return is_large;
  }

  // While learning, as each of torch's own operators ends.
  void note_operator(const c10::FunctionSchema& schema, bool is_needed) {
    Operator& known = operators_seen[&schema];
    known.last_pass = pass_;
    if (is_needed) known.last_needed = pass_;
  }

  // While learning, as each outermost operator ends.
  void advance(const LmpOperatorSink& sink) {
    if (state_ != kOpening || ++operators_ < kOperatorsInOpening) return;
    differs_ = std::abs(bytes_ - usual_bytes_) > usual_bytes_ / 8;
    state_ = kObserved;
    if (differs_ || passes_observed_ < kPassesToLearn || passes_until_check_ == 0 || dull.empty()) return;
    --passes_until_check_;
    state_ = kHidden;
    is_hiding = true;
    for (bool* flag : dull) *flag = false;
    if (interruptions != interruptions_seen_) return show_all();  // checked last, since one may come at any moment
    sink.loop(LMP_PASS_REPEATS);
  }

 private:
  void learn() {
    dull.clear();
    for (auto& [schema, known] : operators_seen) {
      if (known.last_pass != pass_ || known.last_needed == pass_) continue;
      if (!known.flag) known.flag = enrolled_flag(schema->operator_name());
      if (*known.flag) dull.push_back(*known.flag);
    }
    usual_bytes_ = bytes_;
    passes_until_check_ = kPassesBetweenChecks;
  }

  enum { kOutside, kOpening, kObserved, kHidden } state_ = kOutside;
  bool differs_ = false, last_differed_ = false;  // from the usual opening
  int operators_ = 0, passes_observed_ = 0, passes_until_check_ = 0;
  int64_t bytes_ = 0, usual_bytes_ = 0;  // that an opening asks for
  uint64_t model_ = 0, pass_ = 0, interruptions_seen_ = 0;
};

}  // namespace repeats

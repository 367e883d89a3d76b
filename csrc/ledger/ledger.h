// One profiler's accounts: what each line did, and who owns each live block.
// The journal calls in, in the order in which things happened, and from one thread at a time.
#pragma once

#include <array>
#include <deque>
#include <set>

#include "census.h"
#include "failures.h"
#include "forward_paths.h"
#include "graphs.h"
#include "pinned.h"
#include "tensors.h"

namespace lmp {

class Ledger {
 public:
  // Needs no lock: nothing else touches the list itself.
  Function* add_function(int first_line, bool is_comprehension, bool is_library = false) {
    return &functions_.emplace_back(*this, static_cast<int>(functions_.size()), first_line, is_comprehension,
                                    is_library);
  }

  Function* add_generated(const Generated& generated) {
    // Like a comprehension, a graph may hold a whole loop.
    Function* function = add_function(0, generated.kind != Generated::kRewritten);
    function->generated = std::make_unique<Generated>(generated);
    return function;
  }

  void explain() {
    explains_ = true;
    census_.explain();
  }
  bool explains() const { return explains_; }

  void replay_code_events(Thread& thread,
                          uint64_t end);  // as many of the thread's next code events as are this ledger's
  void adopt_frame(Thread& thread, Function& function, int line);

  // phases.cpp. A model is the module of an outermost call.
  void enter_model(Thread& thread, int flags);
  void leave_model(Thread& thread, int flags);
  void enter_scope(Thread& thread, Origin origin);
  void leave_optimizer(Thread& thread);
  void enter_backward(BackwardCall& call, const Cause& cause);
  void leave_backward(const BackwardCall& call);

  void begin_span();
  // The allocator's totals, after a time in which its events went unseen.
  void rebase(int device, int64_t allocated, int64_t reserved);

  void allocate(int device, uint64_t address, int64_t bytes, bool is_workspace, const Cause& cause);
  void release(int device, uint64_t address, int64_t bytes, const Cause& cause);
  void reserve(const LmpEvent& event, const Cause& cause);
  void drift(int device, int64_t bytes, const Cause& cause);  // a change that is not known block by block
  void fail(int device, int64_t requested, int64_t free, double memory_fraction, const Cause& cause);

  // sleep.cpp
  void change_sleep(int device, uint64_t segment, int64_t bytes, bool falls_asleep, const Cause& cause);
  int64_t asleep_on(int device) const;

  // The release of a block, which its owner notes even while the ledger is off.
  void disown(uint64_t address, const Cause& cause);
  void expect_block(uint64_t address) const { blocks_.prefetch(address); }
  bool owns_blocks() const { return blocks_.size() > 0 || !sleeping_blocks_.empty() || census_.tracks_blocks(); }

  void label(int device, uint64_t address, int64_t bytes, Kind kind, Origin origin);

  void describe_found(uint64_t address, const LmpTensor& tensor) { census_.describe_found(address, tensor); }

  void change_pinned(const LmpPinnedEvent& event, const Cause& cause);  // also while the ledger is off

  // Only while explaining.
  void change_outside(int device, int64_t bytes, const Cause& cause);
  void describe(uint64_t address, const LmpTensor& tensor, const Cause& cause);
  void note_nodes(uint64_t forward_thread, uint64_t first, uint64_t end, const Cause& cause);
  void run_node(uint64_t forward_thread, uint64_t number, const char* name, const Cause& cause);
  void read(uint64_t address, bool is_leaf) { census_.read(address, is_leaf); }

  Report report(const std::vector<const Stack*>& stacks) const;
  std::vector<BlockReport> live_blocks() const;
  std::vector<GrowthReport> growth() const;
  std::vector<std::pair<int, uint64_t>> hits(const Function& function) const;  // by line number
  Pulse take_pulse();
  double unknown_share() const;  // of a device's peak, the most that is older than the profiler and has no label
  int backward_count() const { return census_.clock.backwards; }  // it changes only with the GIL held
  bool confirm_failure() { return failures_.confirm(); }
  int64_t failure_count() const { return failures_.count(); }

  bool on = false;
  size_t slot = 0;
  double now = 0;             // on the monotonic clock, as of the event that is being replayed
  bool saw_uncached = false;  // the allocator's cache was off for a time
  bool saw_fault = false;     // we ran out of host memory, and events were lost
  bool saw_miscount = false;  // the allocator's total was not what its events added up to

 private:
  struct Device {
    bool known = false, used = false, ran_model = false, has_outside = false;
    int64_t start = 0, level = 0, peak = 0, reserved = 0, peak_reserved = 0, events = 0, peak_event = 0;
    int64_t asleep = 0, reserved_asleep = 0, most_asleep = 0, asleep_at_peak = 0;  // none of it is in those above
    int64_t recent_high = 0;                                                       // since the last pulse
    uint64_t peak_number = 0, failure_serial = 0;
    std::array<int64_t, kPhases> phase_peaks{-1, -1, -1, -1, -1};
    Timeline timeline;
    Segments segments;
  };

  // A cause, as this ledger sees it. Either part may be null.
  struct Actor {
    Stack* stack;
    const std::shared_ptr<BackwardAccount>* account;
  };

  Actor actor_of(const Cause& cause) const;
  Census::Position position_of(const Cause& cause);
  Path& owner(const Actor& actor);
  void replay_code_event(Stack& stack, const CodeEvent& event);
  void replay_generated(Stack& stack, const CodeEvent& event);  // this and the next are in generated.cpp
  Path* forward_path_along(const Route& route, Path* node_path, const Function* compiled);
  Line& line(Function& function, int number) {
    Line* known = function.find(number);
    return known ? *known : add_line(function, number);
  }
  Line& add_line(Function& function, int number);
  Device& device_at(int index);
  void set_level(int index, int64_t level, const Line* line, const Cause& cause);
  void charge(int device, const Usage& usage, const Cause& cause);
  void note_pass(Owned& owned, const Device& device, const Cause& cause);
  void enter_graph(const Thread& thread, const Generated& graph);
  void begin_phase(Phase phase);
  void note_landmark(Origin origin, const Path& path);
  std::vector<ReserveReport> reserve_report(int device) const;
  int64_t put_to_sleep(uint64_t begin, uint64_t end);  // these two give the bytes of the blocks in that range
  int64_t wake(uint64_t begin, uint64_t end);
  void forget_sleeping_block(uint64_t address);

  std::deque<Function> functions_;
  std::deque<Line> lines_;
  CallPaths paths_;
  Blocks blocks_;
  std::map<uint64_t, Block> sleeping_blocks_;
  std::set<uint64_t> sleeping_segments_;
  std::vector<Device> devices_;
  Failures failures_;
  uint64_t failure_serial_ = 0;
  Census census_;
  Graphs graphs_;
  FlatMap<int64_t> landmarks_;  // counts, by path and origin
  Pinned pinned_;

  bool explains_ = false;
  Tensors tensors_;
  ForwardPaths forward_paths_;
  std::map<std::pair<int, int>, int64_t> outside_;  // net bytes, by path and device
};

}  // namespace lmp

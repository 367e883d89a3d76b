// The process's one meeting point of line events, allocator events and ledgers.
//
// Lock order: the GIL, a device's lock, ours. So on_event never takes the GIL, and totals are never read from
// outside an event while we hold our lock. Every public function is called with the GIL held.
#pragma once

#include <atomic>
#include <mutex>
#include <new>

#include "../odds.h"
#include "journal.h"
#include "outside.h"
#include "sleep.h"
#include "spin_lock.h"

namespace lmp {

// Constant-initialised, so that reading it needs no guard.
inline thread_local Thread* current_thread = nullptr;

class alignas(64) Recorder {
 public:
  static Recorder& instance();
  static Recorder& existing();  // quicker, once `instance` has been called
  static const LmpOperatorSink operator_sink;

  int attach(const LmpProbe* probe);  // once CUDA has started; gives an LmpAccess
  bool watch_pinned(const LmpProbe* probe);

  void add(Ledger& ledger);
  void remove(Ledger& ledger);
  void switch_on(Ledger& ledger);
  void switch_off(Ledger& ledger);

  Report report(Ledger& ledger);
  std::vector<BlockReport> live_blocks(Ledger& ledger);
  std::vector<GrowthReport> growth(Ledger& ledger);
  std::vector<std::pair<int, uint64_t>> hits(const Function& function);
  Pulse take_pulse(Ledger& ledger);
  double unknown_share(Ledger& ledger);
  int64_t failure_count(Ledger& ledger);
  bool confirm_failure();  // the latest failure to allocate has reached the program. False if there was none

  struct Label {
    int device;
    uint64_t address;
    int64_t bytes;
    int kind, origin;
  };
  void label(Ledger& ledger, const std::vector<Label>& labels);

  void describe_found(Ledger& ledger, uint64_t address, const LmpTensor& tensor);

  // A frame of any thread that was already running when its ledger came on. Outermost first.
  void adopt_frame(uint64_t thread_id, Function* function, int line);

  [[gnu::always_inline]] void note(Function* function, CodeEvent::Kind kind, int line) {
    Thread& thread = thread_with_gil();
    if (RARELY(thread.code_event_count >= thread.code_event_limit)) make_room(thread);
    thread.add({function, line, kind});
  }

  // While explaining. `is_watching` already, for another ledger.
  void start_watching_outside(bool is_watching);
  int outside_doubts() const { return outside_.doubts; }

  // Before each code event, while explaining. `code` and `line` say which it is.
  void end_stretch(const void* code, int line) {
    Thread& thread = thread_with_gil();
    const uint64_t now = ticks(), taken = now - std::exchange(thread.stretch_began, now);
    const uint64_t place = reinterpret_cast<uintptr_t>(code) << 16 ^ line;
    const uint64_t start = std::exchange(thread.stretch_start, place);
    if (RARELY(taken >= OutsideWatch::kShortestTaking))
      end_slow_stretch(thread, (start * 0x9E3779B97F4A7C15 ^ place) << 1 | 1, taken);
  }

  // Whether autograd may have recorded nodes on this thread since the last time of asking.
  bool has_new_nodes() {
    if (RARELY(!probe_)) return true;
    Thread& thread = thread_with_gil();
    const uint64_t count = probe_->nodes_recorded();
    return count != std::exchange(thread.nodes_seen, count);
  }
  void forget_nodes();  // so that each thread's next answer is yes

  // Gives the call's ModuleFlags as far as torch knows them. The caller adds the rest, and notes the event.
  int enter_module(bool* in_autocast);
  void leave_module();
  void suspend();

  void enter_backward(bool keeps_graph, bool creates_graph);
  void leave_backward();
  std::vector<LmpTotals> totals_by_device();  // without what is asleep
  void check_caching();
  uint64_t entries_replayed_by_helper() const { return journal_.entries_replayed_by_helper; }

 private:
  // An allocation whose size is the rise in the device's active bytes, once the allocator has made it.
  // Its thread has no code event until it is settled, so it can be written down late.
  struct Pending {
    uint64_t address;
    int64_t active_before;
    Thread* thread;
    uint64_t backward;
    bool is_workspace;
  };

  struct alignas(64) Device {
    std::atomic<bool> has_pending{false};
    std::atomic<uint64_t> events{0};
    int64_t allocated = 0, reserved = 0;
    bool in_step = false;  // `allocated` has followed every event since it was read
    Pending pending{};

    void count_event() { events.store(events.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed); }
  };

  enum Interest { kNone, kReleases, kAll };
  using Guard = std::lock_guard<SpinLock>;  // enough to write in the journal

  // For anything else: the ledgers are up to date, and the helper thread is not at work on them.
  struct LedgerGuard : Guard {
    explicit LedgerGuard(Recorder& recorder) : Guard(recorder.lock_) { recorder.journal_.replay(); }
  };

  Recorder();

  // recorder.cpp
  void rebase(Ledger& ledger);
  void update_interest();
  void flag_ledgers(bool Ledger::* flag);
  [[gnu::noinline]] void make_room(Thread& thread);
  [[gnu::noinline]] Thread& change_thread();
  Thread& register_thread();

  // Reading a thread-local variable is a call into the loader. So the thread that had the last code event is kept at
  // hand. It changes only with both the GIL and the lock, so either is enough to read it.
  bool is_latest_thread() const {
    return latest_identity_.load(std::memory_order_relaxed) == __builtin_thread_pointer();
  }
  Thread& thread_with_gil() { return USUALLY(is_latest_thread()) ? *latest_thread_ : change_thread(); }
  Thread* known_thread() const { return USUALLY(is_latest_thread()) ? latest_thread_ : current_thread; }
  Thread& this_thread() { return known_thread() ? *known_thread() : register_thread(); }

  uint64_t this_backward() const { return RARELY(in_backward_) ? probe_->current_backward() : 0; }
  void forget_thread(Thread* thread);
  void before_fork();
  void after_fork();
  void after_fork_in_child();

  // measuring.cpp
  static void on_event(const LmpEvent* event) noexcept;
  bool record_quickly(const LmpEvent& event);
  void record_carefully(const LmpEvent& event, Interest interest) noexcept;
  void record(const LmpEvent& event, const LmpTotals* totals);
  void record_block(const LmpEvent& event, int64_t bytes, Thread& thread);
  void record_failure(const LmpEvent& event, double memory_fraction);
  void settle_pending(int index, const LmpTotals& totals);
  void reconcile(int index, int64_t allocated);
  void settle(int index, bool must_read);
  void settle_own_blocks();
  void settle_all();

  // outside.cpp
  void end_slow_stretch(Thread& thread, uint64_t key, uint64_t taken);
  bool read_outside(Thread* thread);

  // sleep.cpp
  void look_for_sleep(Thread* thread, bool is_quick);  // with the lock
  LmpTotals awake_part(int device, LmpTotals totals);  // without it

  // operators.cpp
  template <class Write>
  static void write_for_operator(const Write& write) noexcept;

  // The program's work between two events pushes our data out of the cache. So the members that an event reads are
  // declared first and together, where they take the fewest cache misses.
  SpinLock lock_;
  std::atomic<Interest> interest_{kNone};
  std::atomic<bool> trust_sizes_{true};  // that the probe works out, until one proves wrong
  bool polling_ = false;                 // the allocator has totals and no events
  bool matching_outputs_ = false;        // a ledger that is on explains
  bool in_backward_ = false;             // on any thread
  int rebasing_ = 0;
  std::atomic<void*> latest_identity_{nullptr};
  Thread* latest_thread_ = nullptr;
  const LmpProbe* probe_ = nullptr;
  std::atomic<int> device_count_{0};
  uint64_t backward_count_ = 0;
  Journal journal_;
  Device devices_[128];  // torch numbers them with a signed byte
  OutsideWatch outside_;
  SleepWatch sleep_;
};

// At a fixed address, and never destroyed: blocks are freed until the process ends.
alignas(Recorder) inline unsigned char recorder_storage[sizeof(Recorder)];

inline Recorder& Recorder::existing() { return *std::launder(reinterpret_cast<Recorder*>(recorder_storage)); }

}  // namespace lmp

// The comings and goings of ledgers, backward() calls and threads.
#include "recorder.h"

#include <pthread.h>

namespace lmp {
namespace {

pthread_key_t thread_exit_key;

template <class Items, class Test>
void remove_where(Items& items, const Test& test) {
  items.erase(std::remove_if(items.begin(), items.end(), test), items.end());
}

}  // namespace

Recorder& Recorder::instance() {
  static Recorder& recorder = *new (recorder_storage) Recorder;
  return recorder;
}

Recorder::Recorder() {
  pthread_key_create(&thread_exit_key, [](void* thread) { existing().forget_thread(static_cast<Thread*>(thread)); });
  pthread_atfork([] { existing().before_fork(); }, [] { existing().after_fork(); },
                 [] { existing().after_fork_in_child(); });
}

int Recorder::attach(const LmpProbe* probe) {
  const int access = probe->attach(on_event);  // its events are ignored until there is a probe_
  if (access == LMP_NOTHING) return access;
  const int count = probe->device_count();
  {
    LedgerGuard guard(*this);
    probe_ = probe;
    polling_ = access == LMP_TOTALS;
    device_count_ = count;
    for (auto& [id, thread] : journal_.threads) thread->code_event_limit = 0;
  }
  journal_.start_helper();  // no sooner: a program without threads may count on that, and CUDA has started its own
  for (Ledger* ledger : journal_.ledgers)
    if (ledger->on) rebase(*ledger);
  return access;
}

// Ledgers

void Recorder::add(Ledger& ledger) {
  LedgerGuard guard(*this);
  journal_.ledgers.push_back(&ledger);
}

void Recorder::remove(Ledger& ledger) {
  if (ledger.on) switch_off(ledger);
  LedgerGuard guard(*this);
  remove_where(journal_.ledgers, [&](const Ledger* other) { return other == &ledger; });
  update_interest();
}

void Recorder::switch_on(Ledger& ledger) {
  {
    LedgerGuard guard(*this);
    const auto& all = journal_.ledgers;
    const auto has_slot = [&](const Ledger* other) { return other->on && other->slot == ledger.slot; };
    for (ledger.slot = 0; std::any_of(all.begin(), all.end(), has_slot);) ++ledger.slot;
  }
  rebase(ledger);
}

// Turns the ledger on, starting from the allocator's totals.
void Recorder::rebase(Ledger& ledger) {
  {
    LedgerGuard guard(*this);
    ++rebasing_;
    update_interest();  // listen first, so that nothing happens between the totals and the events
  }
  settle_all();
  {
    LedgerGuard guard(*this);
    journal_.catch_up_all();
    --rebasing_;
    ledger.on = true;
    ledger.now = monotonic_seconds();
    ledger.begin_span();
    update_interest();
    for (int index = 0; index < device_count_; ++index)
      ledger.rebase(index, devices_[index].allocated, devices_[index].reserved);
    sleep_.for_each(
        [&](const auto& one) { ledger.change_sleep(one.device, one.address, one.bytes, one.is_asleep, {}); });
  }
  check_caching();
}

void Recorder::switch_off(Ledger& ledger) {
  settle_all();
  LedgerGuard guard(*this);
  journal_.catch_up_all();
  // Callers of backward() last: a frame looks at its callers' lines as it ends.
  for (const bool callers : {false, true})
    for (auto& [id, thread] : journal_.threads)
      if (Stack& stack = thread->stack(ledger.slot); callers || stack.works_for_another()) stack.reset();
  ledger.on = false;
  update_interest();
}

Report Recorder::report(Ledger& ledger) {
  settle_all();
  LedgerGuard guard(*this);
  journal_.catch_up_all();
  std::vector<const Stack*> stacks;
  if (ledger.on)
    for (auto& [id, thread] : journal_.threads) stacks.push_back(&thread->stack(ledger.slot));
  return ledger.report(stacks);
}

std::vector<BlockReport> Recorder::live_blocks(Ledger& ledger) {
  settle_all();
  LedgerGuard guard(*this);
  return ledger.live_blocks();
}

std::vector<GrowthReport> Recorder::growth(Ledger& ledger) {
  LedgerGuard guard(*this);
  return ledger.growth();
}

std::vector<std::pair<int, uint64_t>> Recorder::hits(const Function& function) {
  settle_all();
  LedgerGuard guard(*this);
  journal_.catch_up_all();
  return function.ledger.hits(function);
}

void Recorder::describe_found(Ledger& ledger, uint64_t address, const LmpTensor& tensor) {
  LedgerGuard guard(*this);
  ledger.describe_found(address, tensor);
}

Pulse Recorder::take_pulse(Ledger& ledger) {
  settle_all();
  LedgerGuard guard(*this);
  journal_.catch_up_all();
  return ledger.take_pulse();
}

double Recorder::unknown_share(Ledger& ledger) {
  LedgerGuard guard(*this);
  return ledger.unknown_share();
}

int64_t Recorder::failure_count(Ledger& ledger) {
  LedgerGuard guard(*this);
  return ledger.failure_count();
}

bool Recorder::confirm_failure() {
  LedgerGuard guard(*this);
  bool found = false;
  journal_.for_each_on([&](Ledger& ledger) { found |= ledger.confirm_failure(); });
  return found;
}

void Recorder::label(Ledger& ledger, const std::vector<Label>& labels) {
  settle_all();
  LedgerGuard guard(*this);
  for (const Label& one : labels)
    ledger.label(one.device, one.address, one.bytes, static_cast<Kind>(one.kind), static_cast<Origin>(one.origin));
}

void Recorder::adopt_frame(uint64_t thread_id, Function* function, int line) {
  LedgerGuard guard(*this);
  Thread& thread = journal_.thread_with(thread_id);
  journal_.catch_up(thread);
  function->ledger.adopt_frame(thread, *function, line);
}

std::vector<LmpTotals> Recorder::totals_by_device() {
  std::vector<LmpTotals> levels;
  for (int index = 0; index < device_count_; ++index)
    if (LmpTotals totals; probe_->read_totals(index, &totals)) levels.push_back(awake_part(index, totals));
  return levels;
}

void Recorder::check_caching() {
  if (!probe_ || polling_ || probe_->is_caching()) return;
  Guard guard(lock_);
  flag_ledgers(&Ledger::saw_uncached);
}

void Recorder::flag_ledgers(bool Ledger::* flag) {
  journal_.replay();
  journal_.for_each_on([&](Ledger& ledger) { ledger.*flag = true; });
}

void Recorder::update_interest() {
  Interest interest = rebasing_ ? kAll : kNone;
  for (const Ledger* ledger : journal_.ledgers)
    interest = std::max(interest, ledger->on ? kAll : ledger->owns_blocks() ? kReleases : kNone);
  if (!probe_) interest = kNone;
  matching_outputs_ = false;
  journal_.for_each_on([&](const Ledger& ledger) { matching_outputs_ |= ledger.explains(); });
  if (interest != kAll) {
    for (int index = 0; index < device_count_; ++index) devices_[index].has_pending = devices_[index].in_step = false;
  }
  if (std::none_of(journal_.ledgers.begin(), journal_.ledgers.end(), [](const Ledger* one) { return one->on; })) {
    for (auto& [id, thread] : journal_.threads) {  // the calls that are running will end unseen
      thread->collecting = thread->in_cudnn = false;
      thread->module_depth = 0;
      thread->activity.clear();
    }
  }
  interest_ = interest;
}

// Module calls

int Recorder::enter_module(bool* in_autocast) {
  Thread& thread = thread_with_gil();
  *in_autocast = probe_ && probe_->in_autocast();
  if (thread.module_depth++ > 0 || this_backward()) return 0;  // a checkpoint calls modules again in a backward pass
  thread.nodes_before_model = probe_ ? probe_->nodes_recorded() : 0;
  return kOutermost | (!probe_ || probe_->has_gradients() ? kWithGradients : 0);
}

void Recorder::leave_module() {
  Thread& thread = thread_with_gil();
  if (thread.module_depth == 0) return;
  int flags = 0;
  if (--thread.module_depth == 0 && !this_backward())
    flags = kOutermost | (probe_ && probe_->nodes_recorded() != thread.nodes_before_model ? kWithGradients : 0);
  note(nullptr, CodeEvent::kLeaveModule, flags);
}

void Recorder::suspend() {
  note(nullptr, CodeEvent::kSuspend, 0);
  current_thread->module_depth = 0;
}

// Backward passes

void Recorder::enter_backward(bool keeps_graph, bool creates_graph) {
  if (!probe_) return;
  settle_own_blocks();
  LedgerGuard guard(*this);
  Thread& thread = this_thread();
  journal_.catch_up(thread);
  BackwardCall call{++backward_count_, &thread, keeps_graph, creates_graph};
  const Cause who = journal_.cause(&thread, this_backward());
  journal_.for_each_on([&](Ledger& ledger) { ledger.enter_backward(call, who); });
  probe_->enter_backward(call.number);
  journal_.backward_calls.push_back(std::move(call));
  in_backward_ = true;
}

void Recorder::leave_backward() {
  if (!probe_) return;
  settle_all();
  LedgerGuard guard(*this);
  const uint64_t number = this_backward();
  const BackwardCall* call = journal_.cause(nullptr, number).backward;
  if (!call || call->caller != current_thread) return;  // it began before we watched
  journal_.catch_up_all();
  probe_->leave_backward();
  journal_.for_each_on([&](Ledger& ledger) { ledger.leave_backward(*call); });
  remove_where(journal_.backward_calls, [&](const BackwardCall& other) { return other.number == number; });
  in_backward_ = !journal_.backward_calls.empty();
}

// Threads

void Recorder::make_room(Thread& thread) {
  settle_own_blocks();
  Guard guard(lock_);
  journal_.make_room_for_code_events(thread);
  if (polling_) thread.code_event_limit = 0;
}

Thread& Recorder::change_thread() {
  Guard guard(lock_);
  latest_thread_ = &this_thread();
  latest_identity_ = __builtin_thread_pointer();
  return *latest_thread_;
}

void Recorder::forget_nodes() {
  Guard guard(lock_);
  for (auto& [id, thread] : journal_.threads) thread->nodes_seen = Thread::kNoNodesSeen;
}

Thread& Recorder::register_thread() {
  current_thread = &journal_.thread_with(static_cast<uint64_t>(pthread_self()));
  pthread_setspecific(thread_exit_key, current_thread);
  return *current_thread;
}

void Recorder::forget_thread(Thread* thread) {
  LedgerGuard guard(*this);
  current_thread = nullptr;
  if (is_latest_thread()) latest_identity_ = nullptr;  // a later thread may be given the same
  journal_.catch_up(*thread);
  for (int index = 0; index < device_count_; ++index)
    if (devices_[index].pending.thread == thread) devices_[index].pending.thread = nullptr;
  // A daemon thread can be ended inside backward(), whose accounts point at its stacks.
  const auto is_caller = [&](const BackwardCall& call) { return call.caller == thread; };
  if (std::none_of(journal_.backward_calls.begin(), journal_.backward_calls.end(), is_caller))
    journal_.threads.erase(thread->id);
}

// Forks

void Recorder::before_fork() {
  lock_.lock();
  journal_.hold_helper();
}

void Recorder::after_fork() {
  journal_.release_helper();
  lock_.unlock();
}

// CUDA is unusable in a child forked after it started, and a vanished thread may hold a device's lock.
void Recorder::after_fork_in_child() {
  after_fork();
  journal_.catch_up_all();
  latest_identity_ = nullptr;
  probe_ = nullptr;
  polling_ = false;
  device_count_ = 0;
  for (auto& [id, thread] : journal_.threads)  // a new thread may be given a vanished one's id
    if (id != static_cast<uint64_t>(pthread_self()))
      for (auto& stack : thread->stacks) stack->reset();
  journal_.backward_calls.clear();
  in_backward_ = false;
  sleep_ = {};
  update_interest();
}

}  // namespace lmp

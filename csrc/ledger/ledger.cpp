#include "ledger.h"

namespace lmp {

// Code events

[[gnu::noinline]] Line& Ledger::add_line(Function& function, int number) {
  Line& line = lines_.emplace_back(Line{&function, number, static_cast<uint32_t>(lines_.size())});
  function.add(line);
  return line;
}

void Ledger::adopt_frame(Thread& thread, Function& function, int number) {
  replay_code_event(thread.stack(slot), {&function, number, CodeEvent::kEnter});
}

void Ledger::replay_code_events(Thread& thread, uint64_t end) {
  Stack& stack = thread.stack(slot);
  for (uint64_t next = thread.code_events_replayed; next < end;) {
    const CodeEvent& event = thread.code_event(next);
    if (!event.function || &event.function->ledger != this) return;
    thread.code_events_replayed = ++next;
    if (event.kind == CodeEvent::kEnter && event.function->generated) enter_graph(thread, *event.function->generated);
    replay_code_event(stack, event);
  }
}

[[gnu::always_inline]] inline void Ledger::replay_code_event(Stack& stack, const CodeEvent& event) {
  Function& function = *event.function;
  if (function.generated) return replay_generated(stack, event);
  if (event.kind == CodeEvent::kEnter)
    return stack.push(&function, event.line > 0 ? &line(function, event.line) : nullptr);
  if (event.kind == CodeEvent::kEndCall) return stack.pop_to(std::max<size_t>(stack.depth(), 1) - 1);
  if (event.kind == CodeEvent::kCall) stack.push(&function, nullptr);

  const bool has_frame = stack.top() && (stack.top()->function == &function || stack.return_to(function));
  if (event.kind == CodeEvent::kLeave) {
    if (has_frame) stack.pop();
    return;
  }
  Line& next = line(function, event.line);
  ++next.hits;
  if (has_frame) stack.move_to(next);
  else stack.push(&function, &next);
}

// Causes

Ledger::Actor Ledger::actor_of(const Cause& cause) const {
  Actor actor{cause.thread ? &cause.thread->stack(slot) : nullptr, nullptr};
  if (!cause.backward || slot >= cause.backward->accounts.size()) return actor;
  // A call has no open account unless this ledger has been on since it began.
  if (const auto& account = cause.backward->accounts[slot]; account && account->caller) actor.account = &account;
  return actor;
}

Census::Position Ledger::position_of(const Cause& cause) {
  if (!on) return {};
  const Actor actor = actor_of(cause);
  return {&owner(actor), actor.stack, cause.thread ? &cause.thread->activity : nullptr, cause.backward != nullptr};
}

Path& Ledger::owner(const Actor& actor) {
  Path& base = actor.account ? *(*actor.account)->path : paths_.root();
  return actor.stack ? actor.stack->path(paths_, base) : base;
}

void Ledger::charge(int index, const Usage& usage, const Cause& cause) {
  const Actor actor = actor_of(cause);
  Device& device = device_at(index);
  device.used = true;
  Frame* top = actor.stack ? actor.stack->top() : nullptr;
  const Line* running = !top ? nullptr : top->line ? top->line : owner(actor).line;
  if (top) {
    top->usage.on(index).append(usage);
    if (actor.account || actor.stack->works_for) actor.stack->works_for = actor.account ? *actor.account : nullptr;
  }
  if (actor.account) {
    for (BackwardAccount* account = actor.account->get(); account; account = account->parent.get())
      account->usage.on(index).append(usage);
    if (!running) running = (*actor.account)->path->line;
  }
  set_level(index, device.level + usage.allocated - usage.freed, running, cause);
}

// Devices

Ledger::Device& Ledger::device_at(int index) {
  if (static_cast<size_t>(index) >= devices_.size()) devices_.resize(index + 1);
  return devices_[index];
}

void Ledger::set_level(int index, int64_t level, const Line* line, const Cause& cause) {
  Device& device = devices_[index];
  device.level = level;
  device.recent_high = std::max(device.recent_high, level);
  device.phase_peaks[census_.phase] = std::max(device.phase_peaks[census_.phase], level);
  if (level > device.peak) {
    device.peak = level;
    device.peak_event = device.events;
    device.asleep_at_peak = device.asleep;
    ++device.peak_number;
    census_.note_peak(index, level, position_of(cause));
  }
  device.timeline.add({device.events++, level, device.reserved, id_of(line), census_.phase, census_.clock.steps, now});
}

void Ledger::begin_span() {
  census_.begin_span();
  graphs_.doubt_all();
}

void Ledger::rebase(int index, int64_t allocated, int64_t reserved) {
  Device& device = device_at(index);
  allocated -= device.asleep, reserved -= device.reserved_asleep;
  if (!device.known) device.start = allocated;
  if (reserved != device.reserved) device.segments.forget();
  device.known = true;
  device.used |= allocated > 0;
  device.reserved = reserved;
  device.peak_reserved = std::max(device.peak_reserved, reserved);
  set_level(index, allocated, nullptr, {});
}

// Allocator events

// Loops inside a module call, a scope or a backward pass run over layers or parameters, so all of it is one pass.
void Ledger::note_pass(Owned& owned, const Device& device, const Cause& cause) {
  const Actor actor = actor_of(cause);
  uint64_t pass = actor.account ? (*actor.account)->pass : 0;
  if (!pass && actor.stack) pass = cause.thread->activity.is_idle() ? actor.stack->pass() : actor.stack->frozen_pass;
  if (pass > owned.growth.pass)  // threads that share a path take turns, and an earlier pass does not begin again
    owned.growth.begin_pass(pass, owned.holding.live() - owned.workspace_bytes, owned.blocks, device.events,
                            census_.clock);
}

void Ledger::allocate(int index, uint64_t address, int64_t bytes, bool is_workspace, const Cause& cause) {
  const Actor actor = actor_of(cause);
  Device& device = device_at(index);
  Path& path = owner(actor);
  Owned& owned = path.owned.on(index);
  note_pass(owned, device, cause);
  owned.holding.change(bytes, device.peak_number);
  if (is_workspace) owned.workspace_bytes += bytes;
  else ++owned.blocks;
  blocks_.set(address, {&path, bytes, index});

  const Origin known = is_workspace ? kCublas : cause.thread && cause.thread->in_cudnn ? kCudnn : kUnnamed;
  const uint32_t call = actor.stack && !is_workspace ? actor.stack->model_call : 0;
  owned.origin = census_.allocate(index, address, bytes, known, call, position_of(cause));
  owned.in_module = cause.thread && !cause.thread->activity.modules.empty();
  device.ran_model |= owned.in_module || cause.backward;
  if (call) graphs_.allocate(call, index, bytes);
  if (actor.account) (*actor.account)->made.push_back(address);
  if (actor.stack && cause.backward && actor.stack->forward_path &&
      actor.stack->forward_path_call == cause.backward->number)
    actor.stack->forward_path->owned.on(index).backward += bytes;
  charge(index, Usage::of_change(bytes), cause);
}

void Ledger::release(int index, uint64_t address, int64_t bytes, const Cause& cause) {
  disown(address, cause);
  charge(index, {0, bytes, 0, cause.thread && cause.thread->collecting ? bytes : 0, 0}, cause);
}

void Ledger::disown(uint64_t address, const Cause& cause) {
  const Census::Released released = census_.release(address, position_of(cause));
  if (released.call && !on) graphs_.doubt_all();
  if (released.call) graphs_.release(released.call, released.bytes, cause.backward);
  const Block* block = blocks_.find(address);
  if (released.was_recast)
    for (auto& [device, owned] : owner(actor_of(cause)).owned) owned.is_model = true;
  if (!block) return forget_sleeping_block(address);
  Owned& owned = block->owner->owned.on(block->device);
  owned.holding.change(-block->bytes, devices_[block->device].peak_number);
  if (released.origin == kCublas) owned.workspace_bytes -= block->bytes;
  else --owned.blocks;
  if (cause.backward) owned.growth.note_release_in_backward(owned.holding.live() - owned.workspace_bytes);
  if (cause.thread && cause.thread->collecting) owned.collected += block->bytes, ++owned.collected_blocks;
  blocks_.erase(address);
}

void Ledger::drift(int index, int64_t bytes, const Cause& cause) { charge(index, Usage::of_change(bytes), cause); }

void Ledger::reserve(const LmpEvent& event, const Cause& cause) {
  const Actor actor = actor_of(cause);
  Device& device = device_at(event.device);
  if (event.bytes < 0 && sleeping_segments_.erase(event.address)) device.reserved_asleep += event.bytes;
  else device.reserved += event.bytes;
  if (event.bytes > 0) {
    const Segment segment{
        event.address, event.bytes, &owner(actor),      actor.stack ? actor.stack->stream_setter : nullptr,
        event.stream,  event.pool,  census_.clock.tick, event.kind == LMP_PAGES};
    device.segments.add(segment, device.reserved >= device.peak_reserved);
  } else {
    device.segments.remove(event.address, -event.bytes);
  }
  device.peak_reserved = std::max(device.peak_reserved, device.reserved);
  charge(event.device, {0, 0, event.bytes}, cause);
}

void Ledger::fail(int index, int64_t requested, int64_t free, double memory_fraction, const Cause& cause) {
  charge(index, {}, cause);  // so that the failing line, and those that led to it, are in the profile
  Device& device = devices_[index];
  FailureReport failure{index, static_cast<int>(owner(actor_of(cause)).id)};
  failure.requested = requested;
  failure.allocated = device.level;
  failure.reserved = device.reserved;
  failure.free = free;
  failure.memory_fraction = memory_fraction;
  failure.serial = device.failure_serial = ++failure_serial_;
  failures_.record(std::move(failure), blocks_, device.segments);
  graphs_.note_failure();
  census_.note_failure(index, device.level, position_of(cause));
}

void Ledger::label(int device, uint64_t address, int64_t bytes, Kind kind, Origin origin) {
  const Block* block = blocks_.find(address);
  if (block && origin != kCheckpoint && kind != kGradient) block->owner->owned.on(device).is_model = true;
  if (on || block) census_.label(device, address, bytes, kind, origin);  // while off, it may be newer than the peak
}

// Memory that the device's allocator does not hold

void Ledger::change_pinned(const LmpPinnedEvent& event, const Cause& cause) {
  if (event.bytes < 0) pinned_.disown(event.address);
  if (!on) return;
  const Path& path = owner(actor_of(cause));
  if (event.bytes < 0) pinned_.charge_release(-event.bytes, path);
  else pinned_.allocate(event.address, event.bytes, event.requested, path);
}

void Ledger::change_outside(int device, int64_t bytes, const Cause& cause) {
  outside_[{owner(actor_of(cause)).id, device}] += bytes;
  device_at(device).has_outside = true;
}

// Operators

void Ledger::describe(uint64_t address, const LmpTensor& tensor, const Cause& cause) {
  if (!address) return census_.describe_operand(tensor);
  census_.describe(address, tensor);
  // The compiler's trial tensors would crowd out what the line itself makes.
  if (cause.thread && cause.thread->activity.is_within(kAutotuning)) return;
  if (const Block* block = blocks_.find(address); block && block->owner->line)
    tensors_.add(block->owner->line->id, block->device, block->bytes, tensor, cause.backward);
}

void Ledger::note_nodes(uint64_t forward_thread, uint64_t first, uint64_t end, const Cause& cause) {
  if (Path& path = owner(actor_of(cause)); path.line) forward_paths_.add(forward_thread, first, end, path);
}

void Ledger::run_node(uint64_t forward_thread, uint64_t number, const char* name, const Cause& cause) {
  Stack& stack = cause.thread->stack(slot);
  stack.running_node = name;
  stack.forward_path = forward_paths_.find(forward_thread, number);
  stack.forward_path_call = cause.backward ? cause.backward->number : 0;
}

}  // namespace lmp

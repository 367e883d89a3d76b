#include "census.h"

#include <cstring>

namespace lmp {
namespace {

constexpr int64_t kUnsplitRest = 1 << 20;  // the allocator leaves this much on a large block rather than split it

Kind first_kind(Origin origin, bool in_forward) {
  switch (origin) {
    case kUnnamed:
    case kLoss: return in_forward ? kActivation : kOther;
    case kGathered: return kParameter;
    case kCudnn:
    case kAutotuning:
    case kCompiler: return kTemporary;
    default: return kOther;
  }
}

bool may_be_activation(Origin origin) { return origin == kUnnamed || origin == kLoss || origin == kInputs; }

}  // namespace

Census::Device& Census::device_at(int index) {
  if (static_cast<size_t>(index) >= devices_.size()) devices_.resize(index + 1);
  return devices_[index];
}

void Census::note(Moment& moment, int64_t level, const Position& where) {
  moment.clock = clock;
  moment.phase = phase;
  moment.level = level;
  moment.path = where.path;
  moment.origin = where.activity ? where.activity->origin() : kUnnamed;
  moment.operands.clear();
  moment.departed.clear();
  moment.details.clear();
}

void Census::note_peak(int device, int64_t level, const Position& where) { note(device_at(device).peak, level, where); }

void Census::note_failure(int device, int64_t level, const Position& where) {
  note(device_at(device).failure, level, where);
  failed_device_ = device;
}

// Autocast copies a layer's weight before the layer makes its output. So a block of that size is the copy if another
// block follows it in the same call. While explaining, the operator tells instead.
Origin Census::origin_of_new(uint64_t address, int64_t bytes, Activity& activity) {
  activity.last_block = address;
  const Origin origin = activity.origin();
  if (origin == kOptimizerStep) return kUnnamed;  // a closure may run a whole training step in there
  if (origin != kUnnamed || explains_ || activity.modules.empty()) return origin;
  Activity::ModuleCall& call = activity.modules.back();
  if (Tracked* copy = call.cast_address ? blocks_.find(std::exchange(call.cast_address, 0)) : nullptr)
    copy->origin = kAutocastCopy, copy->kind = kOther;
  const int64_t spare = bytes - call.cast_bytes;
  if (call.cast_bytes && spare >= 0 && spare <= (call.cast_bytes > kUnsplitRest ? kUnsplitRest : 0))
    call.cast_bytes = 0, call.cast_address = address;
  return kUnnamed;
}

Origin Census::allocate(int device, uint64_t address, int64_t bytes, Origin known, uint32_t call,
                        const Position& where) {
  device_at(device);
  Tracked block{where.path, bytes, ++clock.tick, 0, 0, call, clock.backwards, clock.steps, static_cast<int8_t>(device)};
  block.origin = known;
  block.in_backward = where.in_backward;
  if (Activity* activity = where.activity) {
    if (known == kUnnamed) block.origin = origin_of_new(address, bytes, *activity);
    block.in_optimizer = phase == kOptimizing && activity->is_within(kOptimizerStep);
    block.in_module = !activity->modules.empty();
    if (block.in_module) block.depth = activity->modules.size(), block.home = activity->modules.back().execution;
    else if ((block.depth = where.lines->home_depth())) block.home = where.lines->at(block.depth).execution;
  }
  block.kind = first_kind(block.origin, block.in_module && !block.in_backward && !block.in_optimizer);
  blocks_.set(address, block);
  if (explains_) {
    const Path* forward_path = where.in_backward && where.lines ? where.lines->forward_path : nullptr;
    details_.set(address, {std::nullopt, forward_path, nullptr, clock, {}, {}});
  }
  return block.origin;
}

void Census::settle_kind(Tracked& block, const Position& where) {
  if (!where.activity || block.kind < kActivation) return;
  if (block.in_backward && block.origin == kUnnamed && where.activity->is_within(kReducing)) {
    block.origin = kReducing, block.kind = kGradient;
    return;
  }
  const auto& modules = where.activity->modules;
  const bool is_home = block.in_module
                           ? block.depth <= modules.size() && modules[block.depth - 1].execution == block.home
                           : where.lines->is_running(block.depth, block.home);
  if (block.in_optimizer && clock.steps > block.steps + 1) {
    block.kind = kOptimizer;
  } else if (block.in_backward || block.in_optimizer || (is_home && block.backwards == clock.backwards)) {
    if (block.origin == kBuckets) block.origin = kUnnamed;  // DDP also broadcasts through blocks that it frees at once
    if (block.origin != kCublas && block.origin != kAutocastCopy) block.kind = kTemporary;
  } else if (where.in_backward && may_be_activation(block.origin)) {
    block.kind = kActivation, block.saved = true;
  }
}

// A weight that is freed just after its line made a block of twice or half its size has been recast.
bool Census::note_recast(Tracked& old, const Position& where) {
  Tracked* next = where.activity ? blocks_.find(std::exchange(where.activity->last_block, 0)) : nullptr;
  if (!next || next == &old || next->owner != where.path || next->born != clock.tick) return false;
  const auto [narrow, wide] = std::minmax(old.bytes, next->bytes);
  const int64_t slack = wide > kUnsplitRest ? std::min(2 * kUnsplitRest, narrow / 2) : kGranule;
  const bool is_double = wide > narrow && std::abs(wide - 2 * narrow) <= slack;
  const bool is_wider = next->bytes == wide;
  if (!is_double || next->device != old.device || old.origin != (is_wider ? kNarrowWeight : kUnnamed)) return false;
  if (!is_wider) old.origin = kNarrowedWeight;
  next->kind = kParameter;
  next->origin = is_wider ? kWidenedWeight : kNarrowWeight;
  return true;
}

Census::Released Census::release(uint64_t address, const Position& where) {
  Tracked* block = blocks_.find(address);
  if (!block) return {};
  settle_kind(*block, where);
  const bool was_recast = block->kind == kParameter && note_recast(*block, where);
  Detail* detail = details_.size() ? details_.find(address) : nullptr;
  if (detail && block->saved && where.lines) detail->saved_by = where.lines->running_node;

  Device& device = devices_[block->device];
  for (Moment* moment : {&device.peak, &device.failure}) {
    if (block->born > moment->clock.tick) continue;
    moment->departed.push_back({address, *block, where.path, clock, detail ? int(moment->details.size()) : -1});
    if (detail) moment->details.push_back(*detail);
  }
  const Released released{block->call, block->bytes, block->origin, was_recast};
  blocks_.erase(address);
  if (detail) details_.erase(address);
  return released;
}

void Census::survived_backward(uint64_t address) {
  Tracked* block = blocks_.find(address);
  const bool may_be = block && (block->origin == kUnnamed || block->origin == kReducing);
  if (may_be && block->in_backward && block->kind == kOther) block->kind = kGradient;
}

void Census::label(int device, uint64_t address, int64_t bytes, Kind kind, Origin origin) {
  Tracked* block = blocks_.find(address);
  if (!block) {
    // It was made before this span began, so it was alive at any peak since.
    device_at(device);
    blocks_.set(address, {nullptr, bytes, span_start_, 0, 0, 0, 0, 0, static_cast<int8_t>(device), kind, origin});
    if (explains_) details_.set(address, {std::nullopt, nullptr, nullptr, clock, {}, {}});
    return;
  }
  if (origin == kCheckpoint) {  // it was given to load_state_dict, as another model's own weights often are
    if (block->kind < kActivation || block->origin == kBuffer) return;
    if (block->origin != kLoaded && block->origin != kCheckpoint) origin = kWeightCopy;
  }
  const Origin before = block->origin;
  const bool is_lasting = before == kBuckets || before == kGathered || before == kWidenedWeight ||
                          before == kMasterWeight || before == kEngineWeights;
  block->kind = kind;
  if (!is_lasting || origin == kMasterWeight) block->origin = origin;
}

void Census::describe(uint64_t address, const LmpTensor& tensor) {
  Tracked* block = blocks_.find(address);
  Detail* detail = details_.find(address);
  if (!block || !detail) return;
  detail->tensor = tensor;
  relate(tensor, block->bytes, *detail);
  if (block->origin == kCudnn) {  // a result of the convolution, and so not its workspace
    block->origin = kUnnamed;
    block->kind = first_kind(kUnnamed, block->in_module && !block->in_backward);
  }
  if (block->origin != kUnnamed || block->in_backward || block->in_optimizer) return;
  const Tracked* input = tensor.input_address ? blocks_.find(tensor.input_address) : nullptr;
  const bool is_of_weight = input && input->kind == kParameter;
  const bool casts = std::strcmp(tensor.op, "aten::_to_copy") == 0, clones = std::strcmp(tensor.op, "aten::clone") == 0;
  if (is_of_weight && casts && tensor.is_autocast) block->origin = kAutocastCopy, block->kind = kOther;
  else if (is_of_weight && clones && !block->in_module) block->origin = kWeightCopy;
  else if (tensor.recorded && block->kind == kOther) block->kind = kActivation;
}

// Notes how a new block compares with those that it was made from.
void Census::relate(const LmpTensor& tensor, int64_t bytes, Detail& detail) {
  constexpr int64_t kMuch = 8;
  detail.is_expanded = tensor.input_address != 0;
  for (const uint64_t address : {tensor.input_address, tensor.other_address}) {
    const Tracked* input = address ? blocks_.find(address) : nullptr;
    Detail* inputs = input ? details_.find(address) : nullptr;
    const bool is_weight = input && (input->kind == kParameter || input->origin == kAutocastCopy);
    if (address) detail.is_expanded &= input && !is_weight && bytes >= kMuch * input->bytes;
    if (!inputs) continue;
    if (!inputs->read_by) inputs->read_by = tensor.op;
    inputs->is_reduced |= input->bytes >= kMuch * bytes;
  }
}

void Census::describe_operand(const LmpTensor& tensor) {
  constexpr size_t kMostOperands = 6;  // those of the innermost few operators
  if (failed_device_ < 0) return;
  Moment& failure = devices_[failed_device_].failure;
  if (failure.clock.tick == clock.tick && failure.operands.size() < kMostOperands) failure.operands.push_back(tensor);
}

void Census::describe_found(uint64_t address, const LmpTensor& tensor) {
  if (!blocks_.find(address)) return;
  if (!details_.find(address)) details_.set(address, {std::nullopt, nullptr, nullptr, clock, {}, {}});
  if (Detail* detail = details_.find(address); !detail->tensor) detail->tensor = tensor;
}

void Census::read(uint64_t address, bool is_leaf) {
  Detail* detail = details_.find(address);
  if (!detail) return;
  const Tracked& block = *blocks_.find(address);
  detail->is_read_in_later_backward |= phase == kBackward && clock.backwards > block.backwards;
  const uint64_t peak = devices_[block.device].peak.clock.tick;
  Clock now = clock;
  ++now.tick;  // after any block that has been made so far
  if (detail->last_read.tick <= peak) detail->before_peak = detail->last_read, detail->after_peak = now;
  detail->last_read = now;
  detail->is_leaf |= is_leaf;
}

}  // namespace lmp

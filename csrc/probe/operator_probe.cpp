// For `explain`: tells the ledger each new tensor's operator, shape and dtype, and autograd's node numbers.
// Only metadata is copied. No tensor is kept.
#include <ATen/SequenceNumber.h>
#include <ATen/core/TensorBase.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>
#include <mutex>
#include <set>
#include <string_view>
#include <utility>

#include "../odds.h"
#include "../probe_api.h"
#include "bystanders.h"

// From ATen/autocast_mode.h, which takes long to compile.
namespace at::autocast {
TORCH_API int increment_nesting();
TORCH_API int decrement_nesting();
}  // namespace at::autocast

namespace {

constexpr int kDeepest = 64;
constexpr std::string_view kAten = "aten::";

struct Operand {
  c10::ScalarType dtype = c10::ScalarType::Undefined;  // which means that there is none
  uint64_t address = 0;
  int dimensions = 0;
  int64_t shape[LMP_MOST_DIMENSIONS];
};

struct Call {
  uint64_t allocations, sequence;
  bool is_operator;  // and not a custom Function, a node's evaluation or a profiler's label
  bool is_cudnn;
  bool is_silent;     // inside another operator, `empty` says nothing: wait for the one that fills the block
  Operand inputs[2];  // the largest two. They are copied now, since they are gone by the time that it fails
};

struct ThreadState {
  int depth;
  uint64_t span, sequence;  // node numbers below `sequence` have been reported
  const uint64_t* allocations;
  Call calls[kDeepest];
};

thread_local ThreadState state;
const LmpOperatorSink* sink;
std::atomic<uint64_t> span{0};
at::CallbackHandle handles[2];

// It measures no string, since that is a call into the C library.
[[gnu::always_inline]] inline bool starts_with(const char* name, std::string_view start) {
  for (const char letter : start)
    if (*name++ != letter) return false;
  return true;
}

// From a table, since torch's function is a jump that the CPU rarely predicts.
const char* name_of(c10::ScalarType dtype) {
  static const auto names = [] {
    std::array<const char*, static_cast<size_t>(c10::ScalarType::NumOptions)> all;
    for (size_t index = 0; index < all.size(); ++index) all[index] = c10::toString(static_cast<c10::ScalarType>(index));
    return all;
  }();
  return names[static_cast<size_t>(dtype)];
}

// Other names, such as a custom Function's, last only as long as their call.
[[gnu::noinline]] const char* lasting(const char* name) {
  constexpr size_t kMostNames = 4096;
  static std::mutex lock;
  static auto& names = *new std::set<std::string, std::less<>>;
  std::lock_guard guard(lock);
  if (const auto known = names.find(name); known != names.end()) return known->c_str();
  return names.size() < kMostNames ? names.emplace(name).first->c_str() : "(another operator)";
}

// Sparse, nested, fake and wrapper tensors have no block of their own, and some throw when asked for a size.
bool is_plain(const c10::TensorImpl& tensor) {
  using Key = c10::DispatchKey;
  constexpr c10::DispatchKeySet wrappers{Key::Python,    Key::Functionalize,    Key::NestedTensor,         Key::Sparse,
                                         Key::SparseCsr, Key::FuncTorchBatched, Key::FuncTorchGradWrapper, Key::Batched,
                                         Key::ZeroTensor};
  return !tensor.key_set().has_any(wrappers) && tensor.unsafe_storage();
}

// Those that have a block on a GPU, directly or in a list.
template <class Visit>
void for_each_tensor(c10::ArrayRef<c10::IValue> values, const Visit& visit) {
  for (const c10::IValue& value : values) {
    for (const c10::IValue& one : value.isList() ? value.toListRef() : c10::ArrayRef(value)) {
      if (!one.isTensor()) continue;
      const c10::TensorImpl& tensor = *one.unsafeToTensorImpl();
      if (tensor.is_cuda() && is_plain(tensor)) visit(tensor, one.toTensor());
    }
  }
}

uint64_t address_of(const c10::TensorImpl& tensor) {
  return reinterpret_cast<uint64_t>(tensor.unsafe_storage().data_ptr().get());
}

template <class Shaped>
void add_dimension(Shaped& shaped, int64_t size) {
  if (USUALLY(shaped.dimensions < LMP_MOST_DIMENSIONS)) shaped.shape[shaped.dimensions++] = size;
  else shaped.shape[LMP_MOST_DIMENSIONS - 1] *= size;
}

template <class Shaped>
void set_shape(Shaped& shaped, c10::IntArrayRef sizes) {
  shaped.dimensions = 0;
  for (const int64_t size : sizes) add_dimension(shaped, size);
}

void copy(const c10::TensorImpl* tensor, Operand& operand) {
  operand.dtype = tensor ? c10::typeMetaToScalarType(tensor->dtype()) : c10::ScalarType::Undefined;
  operand.address = tensor ? address_of(*tensor) : 0;
  set_shape(operand, tensor ? tensor->sizes() : c10::IntArrayRef());
}

// This and `only_allocates` take an operator's name without its "aten::".
bool uses_cudnn(const char* name) {
  if (starts_with(name, "cudnn_") || starts_with(name, "_cudnn_")) return true;
  return starts_with(name, "convolution_") && std::string_view(name) == "convolution_backward";
}

bool only_allocates(const char* name) {
  if (starts_with(name, "empty") || starts_with(name, "new_empty")) return true;
  return starts_with(name, "resize_") && std::string_view(name) == "resize_";
}

// Autocast turns itself off while it casts, so it is known by the depth of its `with` blocks.
bool is_in_autocast() {
  const int depth = at::autocast::increment_nesting() - 1;
  at::autocast::decrement_nesting();
  return depth > 0;
}

// False if the thread has run nothing since we started, so that its earlier nodes are not ours to place.
bool is_following(ThreadState& thread, uint64_t sequence) {
  const uint64_t now = span.load(std::memory_order_relaxed);
  if (USUALLY(thread.span == now)) return true;
  thread.span = now, thread.sequence = sequence;
  return false;
}

void report_nodes(ThreadState& thread, uint64_t end) {
  if (end <= thread.sequence && thread.span == span.load(std::memory_order_relaxed)) return;
  if (is_following(thread, end)) sink->nodes_recorded(at::RecordFunction::currentThreadId(), thread.sequence, end);
  thread.sequence = end;
}

std::unique_ptr<at::ObserverContext> operator_began(const at::RecordFunction& function) {
  ThreadState& thread = state;
  const uint64_t sequence = at::sequence_number::peek();
  is_following(thread, sequence);
  if (RARELY(!thread.allocations)) thread.allocations = sink->allocations();
  if (RARELY(thread.depth++ >= kDeepest)) return nullptr;
  Call& call = thread.calls[thread.depth - 1];
  call.allocations = *thread.allocations, call.sequence = sequence;
  const char* name = function.name();
  const bool is_nested = thread.depth > 1 && thread.calls[thread.depth - 2].is_operator;
  call.is_operator = starts_with(name, kAten);
  call.is_cudnn = call.is_operator && uses_cudnn(name + kAten.size());
  call.is_silent = call.is_operator && is_nested && only_allocates(name + kAten.size());
  if (RARELY(call.is_cudnn)) sink->in_cudnn(true);
  std::pair<int64_t, const c10::TensorImpl*> largest{}, second{};
  for_each_tensor(function.inputs(), [&](const c10::TensorImpl& tensor, const at::Tensor& whole) {
    // On a tie the narrower type wins: it is the one that gets promoted.
    const int64_t rank = tensor.numel() * 32 - static_cast<int64_t>(tensor.itemsize());
    if (rank > largest.first) second = std::exchange(largest, {rank, &tensor});
    else if (rank > second.first) second = {rank, &tensor};
    if (tensor.unsafe_storage().nbytes() >= LMP_LEAST_READ)
      sink->read(address_of(tensor), whole.requires_grad() && whole.is_leaf());
  });
  copy(largest.second, call.inputs[0]);
  copy(second.second, call.inputs[1]);
  // An operator that makes a tensor from nothing is given its shape.
  if (const auto inputs = function.inputs(); !largest.second && !inputs.empty() && inputs[0].isList())
    for (const c10::IValue& size : inputs[0].toListRef())
      if (size.isInt()) add_dimension(call.inputs[0], size.toInt());
  return nullptr;
}

void describe_outputs(const at::RecordFunction& function, const char* name, const Call& call, bool recorded) {
  for_each_tensor(function.outputs(), [&](const c10::TensorImpl& tensor, const at::Tensor&) {
    const uint64_t address = address_of(tensor);
    if (!address || !sink->claim(address, call.allocations)) return;
    const c10::ScalarType dtype = c10::typeMetaToScalarType(tensor.dtype()), input_dtype = call.inputs[0].dtype;
    const bool has_input = input_dtype != c10::ScalarType::Undefined;
    LmpTensor info{name, name_of(dtype), has_input ? name_of(input_dtype) : nullptr, recorded};
    info.input_address = call.inputs[0].address;
    info.other_address = call.inputs[1].address;
    info.is_autocast = has_input && dtype != input_dtype && is_in_autocast();
    set_shape(info, tensor.sizes());
    sink->describe(tensor.get_device(), address, &info);
  });
}

[[gnu::cold]] void describe_failed(const char* name, const Call& call) {
  for (const Operand& input : call.inputs) {
    LmpTensor info{name, input.dtype == c10::ScalarType::Undefined ? "" : c10::toString(input.dtype)};
    set_shape(info, c10::IntArrayRef(input.shape, input.dimensions));
    if (input.dimensions) sink->describe(0, 0, &info);
  }
}

void operator_ended(const at::RecordFunction& function, at::ObserverContext*) {
  ThreadState& thread = state;
  if (RARELY(thread.depth == 0 || thread.depth-- > kDeepest)) return;
  const Call& call = thread.calls[thread.depth];
  const uint64_t sequence = at::sequence_number::peek();
  report_nodes(thread, sequence);
  if (RARELY(call.is_cudnn)) sink->in_cudnn(false);
  if (RARELY(function.outputs().empty()) && call.is_operator && std::uncaught_exceptions())
    return describe_failed(lasting(function.name()), call);
  if (call.is_silent || *thread.allocations == call.allocations) return;
  const char* name = function.name();
  if (!call.is_operator || !function.fn_.index()) name = lasting(name);  // the first kind of `fn_` is a string
  describe_outputs(function, name, call, sequence != call.sequence);
}

// Also at a node's end, since a checkpoint runs other nodes inside it, and its gradients are summed afterwards.
void report_node(const at::RecordFunction& function) {
  sink->node_running(function.forwardThreadId(), function.seqNr(), lasting(function.name()));
}

void place_nodes() { report_nodes(state, at::sequence_number::peek()); }

void observe_all() { bystanders::observe(true); }

void start(const LmpOperatorSink* new_sink, bool alone) {
  sink = new_sink;
  ++span;
  place_nodes();
  bystanders::observe(!alone || at::hasCallbacks());
  handles[0] = at::addGlobalCallback(at::RecordFunctionCallback(operator_began, operator_ended)
                                         .needsInputs(true)
                                         .needsOutputs(true)
                                         .scopes({at::RecordScope::FUNCTION}));
  // No inputs here: another reference to a gradient would make autograd copy it.
  handles[1] =
      at::addGlobalCallback(at::RecordFunctionCallback(
                                [](const at::RecordFunction& function) {
                                  return report_node(function), std::unique_ptr<at::ObserverContext>();
                                },
                                [](const at::RecordFunction& function, at::ObserverContext*) { report_node(function); })
                                .scopes({at::RecordScope::BACKWARD_FUNCTION}));
}

void stop() {
  for (const auto handle : handles) at::removeCallback(handle);
  observe_all();
}

}  // namespace

extern "C" __attribute__((visibility("default")))
const LmpOperatorProbe line_memprof_operator_probe = {start, stop, place_nodes, observe_all};

// For `explain`: tells the ledger each new tensor's operator, shape and dtype, and autograd's node numbers.
// Only metadata is copied. No tensor is kept.
#include <ATen/SequenceNumber.h>
#include <ATen/core/TensorBase.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <string_view>

#include "../probe_api.h"

namespace {

constexpr int kDeepest = 64;

struct Call {
  uint64_t allocations, sequence;
  c10::ScalarType input;
  bool is_operator;  // and not a custom Function, a node's evaluation or a profiler's label
};

struct ThreadState {
  int depth;
  uint64_t span, sequence;  // node numbers below `sequence` have been reported
  Call calls[kDeepest];
};

thread_local ThreadState state;
const LmpOperatorSink* sink;
std::atomic<uint64_t> span{0};
at::CallbackHandle handles[2];

template <class Values, class Visit>
void for_each_tensor(const Values& values, const Visit& visit) {
  for (const c10::IValue& value : values) {
    if (value.isTensor()) {
      if (const c10::TensorImpl* tensor = value.unsafeToTensorImpl(); tensor->is_cuda()) visit(*tensor);
    } else if (value.isTensorList()) {
      for_each_tensor(value.toListRef(), visit);
    }
  }
}

// Sparse, nested, fake and wrapper tensors have no block of their own, and some throw when asked for a size.
bool is_plain(const c10::TensorImpl& tensor) {
  using Key = c10::DispatchKey;
  constexpr c10::DispatchKeySet wrappers{Key::Python, Key::Functionalize, Key::NestedTensor, Key::Sparse, Key::SparseCsr,
                                         Key::FuncTorchBatched, Key::FuncTorchGradWrapper, Key::Batched, Key::ZeroTensor};
  return !tensor.key_set().has_any(wrappers) && tensor.unsafe_storage();
}

void report_nodes(ThreadState& thread, uint64_t end) {
  if (end <= thread.sequence) return;
  sink->nodes_recorded(at::RecordFunction::currentThreadId(), thread.sequence, end);
  thread.sequence = end;
}

std::unique_ptr<at::ObserverContext> operator_began(const at::RecordFunction& function) {
  ThreadState& thread = state;
  const uint64_t sequence = at::sequence_number::peek();
  if (const uint64_t now = span.load(std::memory_order_relaxed); thread.span != now) thread.span = now, thread.sequence = sequence;
  // A custom Function's node belongs to the line that applies it, not to the first line of its forward().
  const bool is_operator = std::strncmp(function.name(), "aten::", 6) == 0;
  const bool is_custom = function.seqNr() >= 0 && !is_operator && !function.operator_name();
  report_nodes(thread, is_custom ? function.seqNr() + 1 : sequence);

  if (thread.depth++ >= kDeepest) return nullptr;
  Call& call = thread.calls[thread.depth - 1] = {sink->allocations(), sequence, c10::ScalarType::Undefined, is_operator};
  int64_t largest = 0;
  for_each_tensor(function.inputs(), [&](const c10::TensorImpl& tensor) {
    if (!is_plain(tensor)) return;
    // On a tie the narrower type wins: it is the one that gets promoted.
    const int64_t rank = tensor.numel() * 32 - static_cast<int64_t>(tensor.itemsize());
    if (rank > largest) largest = rank, call.input = c10::typeMetaToScalarType(tensor.dtype());
  });
  return nullptr;
}

void describe_outputs(const at::RecordFunction& function, const Call& call, bool recorded) {
  for_each_tensor(function.outputs(), [&](const c10::TensorImpl& tensor) {
    if (!is_plain(tensor)) return;
    const auto address = reinterpret_cast<uint64_t>(tensor.unsafe_storage().data_ptr().get());
    if (!address || !sink->claim(address, call.allocations)) return;
    LmpTensor info{{}, c10::toString(c10::typeMetaToScalarType(tensor.dtype())), nullptr, recorded, 0, {}};
    std::strncpy(info.op, function.name(), sizeof info.op - 1);
    if (call.input != c10::ScalarType::Undefined) info.input_dtype = c10::toString(call.input);
    for (const int64_t size : tensor.sizes()) {
      if (info.dimensions < LMP_MOST_DIMENSIONS) info.shape[info.dimensions++] = size;
      else info.shape[LMP_MOST_DIMENSIONS - 1] *= size;
    }
    sink->describe(tensor.get_device(), address, &info);
  });
}

void operator_ended(const at::RecordFunction& function, at::ObserverContext*) {
  ThreadState& thread = state;
  if (thread.depth == 0 || thread.depth-- > kDeepest) return;
  const Call& call = thread.calls[thread.depth];
  const uint64_t sequence = at::sequence_number::peek();
  report_nodes(thread, sequence);
  if (sink->allocations() == call.allocations) return;
  // Inside another operator, `empty` says nothing: wait for the one that fills the block.
  const std::string_view name = function.name();
  const bool only_allocates = name.starts_with("aten::empty") || name.starts_with("aten::new_empty") || name == "aten::resize_";
  if (!only_allocates || thread.depth == 0 || !thread.calls[thread.depth - 1].is_operator)
    describe_outputs(function, call, sequence != call.sequence);
}

// Also at a node's end, since a checkpoint runs other nodes inside it, and its gradients are summed afterwards.
void report_node(const at::RecordFunction& function) { sink->node_running(function.forwardThreadId(), function.seqNr()); }

void start(const LmpOperatorSink* new_sink) {
  sink = new_sink;
  ++span;
  handles[0] = at::addGlobalCallback(at::RecordFunctionCallback(operator_began, operator_ended)
                                         .needsInputs(true).needsOutputs(true).scopes({at::RecordScope::FUNCTION}));
  // No inputs here: another reference to a gradient would make autograd copy it.
  handles[1] = at::addGlobalCallback(
      at::RecordFunctionCallback([](const at::RecordFunction& function) { return report_node(function), std::unique_ptr<at::ObserverContext>(); },
                                 [](const at::RecordFunction& function, at::ObserverContext*) { report_node(function); })
          .scopes({at::RecordScope::BACKWARD_FUNCTION}));
}

void stop() {
  for (const auto handle : handles) at::removeCallback(handle);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const LmpOperatorProbe line_memprof_operator_probe = {start, stop};

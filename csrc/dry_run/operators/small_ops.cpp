// Gives small tensors their real values, so that a program's branches and shapes are those of a real run.
//
// Each CUDA kernel in torch's dispatch table is wrapped. The wrapper runs the CUDA kernel's host code for its
// allocations, computes the result on the CPU when all tensors are small, and writes it into the outputs.
// Any other output is zeroed, because stale bytes would be read as sizes and indices, and marked as uncomputed.
// The mark spreads to whatever is derived from it, and Python is told when marked values reach a shape or the host.
//
// Wrapping the table, unlike a thread-local dispatch key, reaches every thread. It needs -fno-access-control.
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "../doubts.h"
#include "convolutions.h"
#include "host.h"
#include "other_values.h"
#include "sizes.h"
#include "work.h"

namespace dry_run {
namespace {

enum class Treatment {
  kOrdinary,
  kAllocates,
  kCopies,
  kFills,
  kReads,
  kShapeFromValues,  // its CUDA kernel would read the output's size back from a launch that never ran
  kSizeFromValues,   // the same, unless its last argument gives the size; but it reads a value that we can supply
  kCompares,
  kFindsNan,
  kExpectsNone,  // of uncomputed values, none is a stop token and none has overflowed
  kExpectsAll,   // and all of them pass torch's own checks
  kConvolves,
  kSums,
  kDrawsMask,
  kOrders,              // a comparison other than for equality
  kMultipliesMatrices,  // slow on the CPU, even for integers
  kNeedsWorkspace,
};

const std::unordered_map<std::string, Treatment> kTreatments{
    {"aten::empty", Treatment::kAllocates},
    {"aten::empty_strided", Treatment::kAllocates},
    {"aten::copy_", Treatment::kCopies},
    {"aten::fill_", Treatment::kFills},
    {"aten::zero_", Treatment::kFills},
    {"aten::_local_scalar_dense", Treatment::kReads},
    {"aten::nonzero", Treatment::kShapeFromValues},
    {"aten::_unique", Treatment::kShapeFromValues},
    {"aten::_unique2", Treatment::kShapeFromValues},
    {"aten::unique_dim", Treatment::kShapeFromValues},
    {"aten::unique_consecutive", Treatment::kShapeFromValues},
    {"aten::unique_dim_consecutive", Treatment::kShapeFromValues},
    {"aten::bincount", Treatment::kSizeFromValues},
    {"aten::repeat_interleave", Treatment::kSizeFromValues},
    {"aten::eq", Treatment::kCompares},
    {"aten::ne", Treatment::kCompares},
    {"aten::lt", Treatment::kOrders},
    {"aten::le", Treatment::kOrders},
    {"aten::gt", Treatment::kOrders},
    {"aten::ge", Treatment::kOrders},
    {"aten::uniform_", Treatment::kDrawsMask},
    {"aten::_int_mm", Treatment::kMultipliesMatrices},
    {"aten::isnan", Treatment::kFindsNan},
    {"aten::isin", Treatment::kExpectsNone},
    {"aten::_amp_foreach_non_finite_check_and_unscale_", Treatment::kExpectsNone},
    {"aten::_is_all_true", Treatment::kExpectsAll},
    {"aten::sum", Treatment::kSums},
    {"aten::count_nonzero", Treatment::kSums},
    {"aten::convolution", Treatment::kConvolves},
    {"aten::convolution_backward", Treatment::kConvolves},
    {"aten::_cudnn_rnn", Treatment::kNeedsWorkspace},
    {"aten::_cudnn_ctc_loss", Treatment::kNeedsWorkspace},
};

struct Operator {
  c10::KernelFunction cuda_kernel;
  Treatment treatment;
};

auto& operators = *new std::unordered_map<const void*, Operator>;

// A kernel that calls other operators reads values for its own checks, which are not the program's doing.
thread_local int depth = 0;
thread_local std::optional<int64_t> count_to_supply;  // the answer to the next such read

void run_cuda_kernel(const Operator& wrapped, const c10::OperatorHandle& op, c10::DispatchKeySet keys, Values* stack) {
  struct Inside {
    Inside() { ++depth, line_memprof_enter_operator(true); }
    ~Inside() { --depth, line_memprof_enter_operator(false); }
  } inside;
  wrapped.cuda_kernel.callBoxed(op, keys, stack);
}

// `large_floats` allows floats of a table's size too.
bool is_computable(c10::ArrayRef<IValue> values, Treatment treatment, bool known, bool large_floats = false) {
  return all_tensors(values, [&](const Tensor& tensor) {
    if (!is_plain(tensor)) return false;
    if (tensor.numel() <= kSmall) return true;
    if (treatment == Treatment::kCopies && (tensor.numel() <= kLargestCopy || tensor.nbytes() <= kLargestRealCopy))
      return true;
    if (!known || treatment == Treatment::kMultipliesMatrices) return false;
    return (large_floats || is_table(tensor)) && tensor.numel() <= kLargestTable && host_has_room_for(tensor);
  });
}

// `torch.rand(n) < p` is how a random mask is made: a vector is drawn, and then compared.
bool draws_vector(const Values& arguments, Treatment treatment) {
  return treatment == Treatment::kDrawsMask && arguments[0].toTensor().dim() == 1;
}

// Those whose values the operator uses.
template <class Visit>
void for_each_input(const c10::FunctionSchema& schema, const Values& arguments, Treatment treatment,
                    const Visit& visit) {
  static const std::unordered_set<std::string> kDraws{"aten::uniform_", "aten::normal_", "aten::random_",
                                                      "aten::bernoulli_", "aten::exponential_"};
  const bool overwrites =
      treatment == Treatment::kCopies || treatment == Treatment::kFills || kDraws.count(schema.name());
  for (size_t i = overwrites; i < arguments.size(); ++i)
    if (!schema.arguments()[i].is_out()) for_each_tensor(arguments[i], visit);
}

// What a result will be, if it is computed from these inputs.
Contents trust_in_inputs(const c10::FunctionSchema& schema, const Values& arguments, Treatment treatment) {
  if (uses_other_values() && depth == 0 && is_computable(arguments, treatment, false))
    for_each_input(schema, arguments, treatment, vary);
  Contents least = Contents::kKnown;
  for_each_input(schema, arguments, treatment,
                 [&](const Tensor& input) { least = std::max(least, contents_of(input)); });
  return std::min(least, Contents::kUncomputed);
}

bool is_zero(const IValue& value) { return value.isScalar() && value.toScalar().toComplexDouble() == 0.0; }

// How isnan, isinf and isfinite are spelled. A healthy run's values are finite, so the answer counts as known.
bool tests_finiteness(const Values& arguments, Treatment treatment) {
  if (treatment != Treatment::kCompares) return treatment == Treatment::kFindsNan;
  const IValue& other = arguments[1];
  return other.isTensor() ? other.toTensor().is_same(arguments[0].toTensor())
                          : other.isDouble() && other.toDouble() == INFINITY;
}

void assume_finite(const c10::FunctionSchema& schema, const Values& arguments, const Tensor& answer) {
  // `x == x` and `x != inf` hold; `x != x` and `x == inf` do not.
  const bool holds = arguments.size() > 1 && (schema.name() == "aten::eq") == arguments[1].isTensor();
  const bool can_say = !holds || answer.numel() <= kLargestCheapTable;
  clear(answer, can_say ? Contents::kKnown : Contents::kUncomputed);
  if (holds && can_say) host_alias(answer).fill_(true);
}

// The reply says whether the reader is to get another value than the stand-in: see `as_replied`.
Reply report_read(const Tensor& tensor) {
  if (depth > 0 || contents_of(tensor) == Contents::kKnown) return Reply::kGoOn;
  const Doubt doubt = tensor.numel() == 1 && !is_table(tensor) ? Doubt::kReadNumber : Doubt::kReadValues;
  const Reply reply = line_memprof_doubt(doubt, "");
  return uses_other_values() && reply != Reply::kInterrupted ? reply : Reply::kGoOn;
}

// Stands in for the CUDA kernel altogether: allocates outputs like those given, and nothing else.
void return_like(const c10::FunctionSchema& schema, const Values& arguments, const Values& computed, Contents contents,
                 Values* stack) {
  const auto device = tensors_in(arguments[0]).at(0).device();
  const Values written = outputs_of(schema, arguments, {});
  Values outputs;
  for (size_t i = 0; i < computed.size(); ++i) {
    outputs.push_back(map_tensors(computed[i], [&](const Tensor& value) {
      return i < written.size() ? written[i].toTensor().resize_(value.sizes())
                                : at::empty_strided(value.sizes(), value.strides(), value.options().device(device));
    }));
  }
  store(outputs, computed, contents);
  stack->insert(stack->end(), outputs.end() - schema.returns().size(), outputs.end());
}

// The kernels of `unique` read the number of results back once. Told that number, they make their real allocations.
bool reads_only_its_count(const c10::FunctionSchema& schema, const Values& arguments) {
  const bool is_flat = schema.name() == "aten::_unique" || schema.name() == "aten::_unique2" ||
                       (schema.name() == "aten::unique_consecutive" && arguments[3].isNone());
  return is_flat && schema.overload_name().empty() && arguments[0].toTensor().scalar_type() != at::kBool;
}

void run_by_shape(const Operator& wrapped, const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  const Values& arguments, Contents contents, Values* stack) {
  const auto& schema = op.schema();
  const Tensor& input = arguments[0].toTensor();
  const bool selects = schema.name() == "aten::nonzero", is_doubted = contents != Contents::kKnown;
  const bool can_select_all = selects && input.numel() <= kLargestCheapTable;
  if (is_doubted) line_memprof_doubt(can_select_all ? Doubt::kMask : Doubt::kShape, schema.name().c_str());
  std::optional<Values> computed;
  if (Unobserved unobserved; selects || input.numel() <= kLargestTable) {
    Values on_host = host_arguments(schema, arguments);
    // The other stand-in for a mask is its worst case, in which everything is selected.
    if (is_doubted && can_select_all && uses_other_values())
      on_host[0] = at::empty(input.sizes(), at::kBool).fill_(true);
    computed = compute_on_host(op, on_host);
  }
  TORCH_CHECK(computed, schema.name(),
              " takes its shape from values that a line_memprof dry run cannot compute. "
              "Profile this program on a real GPU.");
  if (!reads_only_its_count(schema, arguments)) {
    Unobserved unobserved;
    torch::jit::drop(*stack, arguments.size());
    return return_like(schema, arguments, *computed, contents, stack);
  }
  count_to_supply = computed->front().toTensor().numel();
  const auto forget_count = c10::make_scope_exit([] { count_to_supply.reset(); });
  run_cuda_kernel(wrapped, op, keys, stack);
  Unobserved unobserved;
  const auto outputs = torch::jit::last(*stack, schema.returns().size());
  store(outputs.vec(), computed, contents);
}

// These libraries cannot start without a driver.
bool is_library_failure(std::string message) {
  std::transform(message.begin(), message.end(), message.begin(),
                 [](unsigned char letter) { return std::tolower(letter); });
  return message.find("cusolver") != message.npos || message.find("cufft") != message.npos;
}

void run_without_library(const c10::OperatorHandle& op, const Values& arguments, Contents contents, Values* stack) {
  const auto& schema = op.schema();
  line_memprof_doubt(Doubt::kWorkspace, schema.name().c_str());
  Unobserved unobserved;
  auto computed = is_computable(arguments, Treatment::kOrdinary, contents <= Contents::kTouched)
                      ? compute_on_host(op, host_arguments(schema, arguments))
                      : std::nullopt;
  if (!computed) computed = compute_shapes(op, arguments);
  TORCH_CHECK(computed, schema.name(),
              " is not supported in a line_memprof dry run. Profile this program on a real GPU.");
  return_like(schema, arguments, *computed, contents, stack);
}

// For an operator whose result was not computed. Most results stay zeros until they are used.
void vary_outputs(const Values& arguments, const Values& outputs, Treatment treatment) {
  if (treatment == Treatment::kSums) vary_sum(arguments[0].toTensor(), outputs[0].toTensor());
  if (treatment == Treatment::kCopies && outputs[0].toTensor().is_cpu()) vary_start(outputs[0].toTensor());
  // GradScaler's flag has to stay zero, or it would skip every step.
  if (treatment == Treatment::kExpectsNone && outputs.size() > 1) mark(outputs.back().toTensor(), Contents::kVaried);
}

void run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Values* stack) {
  const Operator& wrapped = operators.at(op.operatorDef_);
  const Treatment treatment = wrapped.treatment;
  const auto& schema = op.schema();
  const size_t base = stack->size() - schema.arguments().size();
  const Values arguments(stack->begin() + base, stack->end());
  const Contents contents = trust_in_inputs(schema, arguments, treatment);
  const bool known = contents <= Contents::kTouched;  // well enough to be worth computing with

  if (treatment == Treatment::kSizeFromValues && contents != Contents::kKnown &&
      (arguments.back().isNone() || is_zero(arguments.back())))
    line_memprof_doubt(Doubt::kShape, schema.name().c_str());
  if (treatment == Treatment::kShapeFromValues) return run_by_shape(wrapped, op, keys, arguments, contents, stack);
  if (treatment ==
      Treatment::kNeedsWorkspace) {  // its outputs are left blank, since one of them is the weights that it was given
    line_memprof_doubt(Doubt::kWorkspace, schema.name().c_str());
    return run_cuda_kernel(wrapped, op, keys, stack);
  }
  if (treatment == Treatment::kReads && count_to_supply) {
    stack->back() = *count_to_supply;
    return;
  }
  if (treatment == Treatment::kReads) {
    const Reply reply = report_read(arguments[0].toTensor());
    run_cuda_kernel(wrapped, op, keys, stack);
    if (reply != Reply::kGoOn) stack->back() = as_replied(reply, stack->back());
    return;
  }
  const bool copies_to_host = treatment == Treatment::kCopies && arguments[0].toTensor().is_cpu();
  const bool overturns = copies_to_host && report_read(arguments[1].toTensor()) != Reply::kGoOn;

  const bool zeroes = treatment == Treatment::kFills && (arguments.size() == 1 || is_zero(arguments[1]));
  const bool large_floats = treatment == Treatment::kOrders || draws_vector(arguments, treatment);
  std::optional<Values> host;
  if (treatment != Treatment::kAllocates && !zeroes && (known || treatment != Treatment::kExpectsNone) &&
      is_computable(arguments, treatment, known, large_floats)) {
    Unobserved unobserved;
    host = host_arguments(schema, arguments);
  }
  std::optional<Convolution> convolution;
  if (treatment == Treatment::kConvolves) convolution.emplace(schema, arguments);
  try {
    run_cuda_kernel(wrapped, op, keys, stack);
  } catch (const c10::Error& error) {
    const bool tries_again = convolution && convolution->give_up_workspace();
    if (!tries_again && !is_library_failure(error.msg())) throw;
    stack->resize(base);
    if (!tries_again) return run_without_library(op, arguments, contents, stack);
    stack->insert(stack->end(), arguments.begin(), arguments.end());
    run_cuda_kernel(wrapped, op, keys, stack);
  }

  Unobserved unobserved;
  const Values outputs = outputs_of(schema, arguments, torch::jit::last(*stack, schema.returns().size()));
  if (convolution) convolution->report();
  if (treatment == Treatment::kAllocates) return clear(outputs[0].toTensor(), Contents::kBlank);
  if (depth == 0) count_work(schema, arguments, outputs);
  if (treatment == Treatment::kExpectsAll && !known) {
    host_alias(outputs[0].toTensor()).fill_(true);
    return mark(outputs[0].toTensor(), Contents::kKnown);
  }
  if (zeroes) {
    const Tensor& target = outputs[0].toTensor();
    const bool dense = is_plain(target) && target.is_non_overlapping_and_dense();
    if (dense || !is_computable(outputs, treatment, known))
      return clear(target, dense ? Contents::kKnown : Contents::kUncomputed);
    host = host_arguments(schema, arguments);
  }
  const auto computed =
      host && is_computable(outputs, treatment, known, large_floats) ? compute_on_host(op, *host) : std::nullopt;
  const bool tests_finite = tests_finiteness(arguments, treatment);
  if (tests_finite && !computed) return assume_finite(schema, arguments, outputs[0].toTensor());
  store(outputs, computed, tests_finite ? Contents::kKnown : contents);
  if (!computed && uses_other_values()) vary_outputs(arguments, outputs, treatment);
  if (overturns) outputs[0].toTensor().zero_();
}

bool is_view(const c10::FunctionSchema& schema) {
  return std::any_of(schema.returns().begin(), schema.returns().end(),
                     [](const c10::Argument& result) { return result.alias_info() && !is_written(result); });
}

const bool installed = [] {
  using Names = std::unordered_set<std::string>;
  const Names untouched{"aten::resize_",
                        "aten::set_",
                        "aten::record_stream",
                        "aten::is_set_to",
                        "aten::_efficientzerotensor",
                        "aten::_assert_async",
                        "aten::equal",
                        "aten::_cudnn_rnn_flatten_weight"};
  const Names composites{"aten::copy_", "aten::convolution", "aten::convolution_backward", "aten::_is_all_true"};
  const int slot = c10::getDispatchTableIndexForDispatchKey(DispatchKey::CUDA);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten" || untouched.count(name.name) || is_view(op->schema())) continue;
    if (!op->hasKernelForDispatchKey(DispatchKey::CUDA) && !composites.count(name.name)) continue;
    auto& kernel = op->operatorDef_->op.dispatchTable_[slot];
    const auto treatment = kTreatments.find(name.name);
    operators[op->operatorDef_] = {kernel, treatment == kTreatments.end() ? Treatment::kOrdinary : treatment->second};
    kernel = c10::KernelFunction::makeFromBoxedFunction<&run>();
  }
  return true;
}();

}  // namespace
}  // namespace dry_run

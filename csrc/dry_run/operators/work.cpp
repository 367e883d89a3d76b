#include "work.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <unordered_map>

#include "../export.h"
#include "sizes.h"

namespace dry_run {
namespace {

// What a recent data-center card achieves. Costs are only compared with each other, so it is the ratios that matter.
constexpr double kHalfPrecisionRate = 600e12, kFullPrecisionRate = 50e12, kTensorFloatRate = 250e12;
constexpr double kDeviceBytesPerSecond = 2.5e12, kPageableBytesPerSecond = 5e9, kPinnedBytesPerSecond = 40e9;
constexpr double kSecondsToLaunch = 12e-6;

// The layout is that of `_Totals` in line_memprof/dry_run/work.py.
struct Totals {
  double products, operations, seconds, to_host, to_device, host_memory;
};

std::mutex lock;
Totals totals;
auto& names_run = *new std::set<std::string>;
auto& writes = *new std::unordered_map<const void*, uint64_t>;  // by the address of a storage
auto& host_copies = *new std::vector<std::pair<c10::weak_intrusive_ptr<c10::StorageImpl>, size_t>>;

// For each matrix product, the place of its left factor among the arguments.
const std::unordered_map<std::string, int> kLeftFactors{
    {"aten::mm", 0},      {"aten::bmm", 0},        {"aten::mv", 0},          {"aten::dot", 0},
    {"aten::_int_mm", 0}, {"aten::_scaled_mm", 0}, {"aten::_grouped_mm", 0}, {"aten::addmm", 1},
    {"aten::addmm_", 1},  {"aten::baddbmm", 1},    {"aten::addmv", 1},       {"aten::_addmm_activation", 1},
};

bool has(const std::string& name, const char* part) { return name.find(part) != name.npos; }

double sum_over(const Values& values, double (*measure)(const Tensor&)) {
  double sum = 0;
  for (const IValue& value : values)
    for_each_tensor(value, [&](const Tensor& tensor) { sum += is_plain(tensor) ? measure(tensor) : 0; });
  return sum;
}

double elements_of(const Tensor& tensor) { return tensor.numel(); }
// A broadcast tensor is read only once.
double bytes_of(const Tensor& tensor) { return std::min(tensor.nbytes(), tensor.storage().nbytes()); }

double attention_operations(const c10::FunctionSchema& schema, const Values& arguments) {
  const auto argument = [&](const char* name) { return arguments[schema.argumentIndexWithName(name).value()]; };
  const double forward = 4.0 * argument("query").toTensor().numel() * argument("key").toTensor().size(-2);
  return forward * (argument("is_causal").toBool() ? 0.5 : 1) * (has(schema.name(), "backward") ? 2.5 : 1);
}

double convolution_operations(const Tensor& input, const Tensor& weight, const Tensor& output, bool is_transposed) {
  return 2.0 * (is_transposed ? input : output).numel() * weight.numel() / std::max<int64_t>(weight.size(0), 1);
}

// Those that run on tensor cores. Zero for any other operator.
double product_operations(const c10::FunctionSchema& schema, const Values& arguments, const Values& outputs) {
  const std::string& name = schema.name();
  const auto tensor = [&](int place) { return arguments[place].toTensor(); };
  if (const auto left = kLeftFactors.find(name); left != kLeftFactors.end())
    return 2 * sum_over(outputs, elements_of) * tensor(left->second).size(-1);
  if (name == "aten::convolution")
    return convolution_operations(tensor(0), tensor(1), outputs[0].toTensor(), arguments[6].toBool());
  if (name == "aten::convolution_backward") {
    const auto wanted = arguments.back().toBoolList();  // the gradients of the input, the weight and the bias
    return (wanted.get(0) + wanted.get(1)) *
           convolution_operations(tensor(1), tensor(2), tensor(0), arguments[7].toBool());
  }
  return has(name, "::_scaled_dot_product_") ? attention_operations(schema, arguments) : 0;
}

double rate_of(const c10::FunctionSchema& schema, const Values& arguments) {
  if (arguments[1].toTensor().itemsize() < sizeof(float)) return kHalfPrecisionRate;
  return kLeftFactors.count(schema.name()) || has(schema.name(), "attention") ? kFullPrecisionRate : kTensorFloatRate;
}

// The host memory of an offload is the most that is held at one time in tensors that are moved to or from a card.
void note_host_copy(const c10::Storage& storage) {
  std::erase_if(host_copies, [&](const auto& copy) {
    return copy.first.expired() || copy.first._unsafe_get_target() == storage.unsafeGetStorageImpl();
  });
  host_copies.emplace_back(storage.getWeakStorageImpl(), storage.nbytes());
  double held = 0;
  for (const auto& copy : host_copies) held += copy.second;
  totals.host_memory = std::max(totals.host_memory, held);
}

void count_transfer(const Tensor& target, const Tensor& source, bool is_asynchronous) {
  const double bytes = (target.is_cpu() ? source : target).nbytes();
  (target.is_cpu() ? totals.to_host : totals.to_device) += bytes;
  totals.seconds += kSecondsToLaunch + bytes / (is_asynchronous ? kPinnedBytesPerSecond : kPageableBytesPerSecond);
  if (target.numel() > kSmall) note_host_copy((target.is_cpu() ? target : source).storage());
}

}  // namespace

void count_work(const c10::FunctionSchema& schema, const Values& arguments, const Values& outputs) {
  const std::string& name = schema.name();
  std::lock_guard guard(lock);
  if (!all_tensors(arguments, is_plain)) return void(names_run.insert(name));
  for (const IValue& output : outputs)
    for_each_tensor(output, [](const Tensor& tensor) {
      if (is_device_memory(tensor)) ++writes[tensor.storage().data()];
    });
  const bool is_copy = name == "aten::copy_";
  if (is_copy && arguments[0].toTensor().is_cpu() != arguments[1].toTensor().is_cpu())
    return count_transfer(arguments[0].toTensor(), arguments[1].toTensor(), arguments[2].toBool());
  // torch chooses among the matrix products, and copies their inputs, by whether it has to record gradients.
  if (!is_copy) names_run.insert(kLeftFactors.count(name) ? "aten::mm" : name);

  const double products = product_operations(schema, arguments, outputs), written = sum_over(outputs, bytes_of);
  const bool picks_rows = has(name, "index") || has(name, "gather");
  const double read = picks_rows || is_copy ? written : sum_over(arguments, bytes_of);
  const double computing = products ? products / rate_of(schema, arguments) : 0;
  totals.products += products;
  totals.operations += products ? products : is_copy ? 0 : sum_over(outputs, elements_of);
  totals.seconds += std::max({kSecondsToLaunch, computing, (read + written) / kDeviceBytesPerSecond});
}

// Unlike a tensor's version, this also counts writes that go through `.data`.
EXPORT uint64_t line_memprof_writes_to(const void* storage) {
  std::lock_guard guard(lock);
  const auto found = writes.find(storage);
  return found == writes.end() ? 0 : found->second;
}

// Gives the names of the operators that have run, separated by spaces. They last until this thread's next call.
EXPORT const char* line_memprof_work(Totals* so_far) {
  thread_local std::string names;
  std::lock_guard guard(lock);
  *so_far = totals;
  names.clear();
  for (const std::string& name : names_run) names += name + " ";
  return names.c_str();
}

}  // namespace dry_run

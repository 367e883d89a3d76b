// Keeps weights that were not downloaded from costing host memory.
//
// Their zeros are free for as long as nothing reads or writes them. Loading converts, transposes and joins weights on
// the CPU, so those operators are wrapped: they leave their result's pages untouched, and it is then hollow too.
#include "hollow.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <fstream>
#include <mutex>
#include <unordered_map>

#include "sizes.h"

namespace dry_run {
namespace {

struct Verdict {
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // while this is held, no other storage gets its address
  bool is_hollow;
};

std::mutex lock;
auto& verdicts = *new std::unordered_map<const c10::StorageImpl*, Verdict>;
std::atomic<bool> has_verdicts;

std::optional<bool> recall(const c10::Storage& storage) {
  if (!has_verdicts) return std::nullopt;
  std::lock_guard guard(lock);
  const auto found = verdicts.find(storage.unsafeGetStorageImpl());
  return found == verdicts.end() ? std::nullopt : std::optional(found->second.is_hollow);
}

void remember(const c10::Storage& storage, bool is_hollow) {
  static size_t next_sweep = 0;
  std::vector<Verdict> dead;  // dropping one may take the GIL, so they outlive the lock
  std::lock_guard guard(lock);
  if (verdicts.size() >= next_sweep) {
    for (auto entry = verdicts.begin(); entry != verdicts.end();) {
      if (!entry->second.storage.expired()) ++entry;
      else dead.push_back(std::move(entry->second)), entry = verdicts.erase(entry);
    }
    next_sweep = 2 * verdicts.size() + 64;
  }
  verdicts.insert_or_assign(storage.unsafeGetStorageImpl(), Verdict{storage.getWeakStorageImpl(), is_hollow});
  has_verdicts = true;
}

bool run_has_hollow_files() {
  const char* scratch = std::getenv("LINE_MEMPROF_DRY_RUN_SCRATCH");
  return scratch && access((std::string(scratch) + "/hollow").c_str(), F_OK) == 0;
}

// A tensor's ends share their blocks with its neighbours, so it is the middle that tells.
bool is_hole_of_hollow_file(const char* path, off_t offset, off_t bytes) {
  struct stat status;
  if (offset == 0 || stat(path, &status) != 0 || !S_ISREG(status.st_mode) || !(status.st_mode & S_ISVTX)) return false;
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  const off_t data = lseek(descriptor, offset + bytes / 4, SEEK_DATA);
  const bool is_hole = data < 0 ? errno == ENXIO : data >= offset + bytes - bytes / 4;
  close(descriptor);
  return is_hole;
}

bool maps_a_hole(const c10::Storage& storage) {
  const auto address = reinterpret_cast<size_t>(storage.data());
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; std::getline(mappings, line);) {
    size_t begin, end, offset;
    if (std::sscanf(line.c_str(), "%zx-%zx %*s %zx", &begin, &end, &offset) != 3 || address >= end) continue;
    const size_t path = line.find('/');
    return path != line.npos && is_hole_of_hollow_file(&line[path], offset + address - begin, storage.nbytes());
  }
  return false;
}

// Zeroes a large tensor by giving its pages back. It declines memory that may be a file's or another process's.
bool release_pages(const Tensor& tensor) {
  if (!is_plain(tensor) || tensor.numel() <= kSmall || !tensor.is_non_overlapping_and_dense()) return false;
  const c10::Storage& storage = tensor.storage();
  const bool is_from_malloc = storage.resizable() && storage.data_ptr().get_context() == storage.data();
  if (!is_from_malloc && !tensor.is_pinned()) return false;
  static const size_t page = sysconf(_SC_PAGESIZE);
  char* begin = static_cast<char*>(tensor.mutable_data_ptr());
  const size_t bytes = tensor.nbytes(), head = -reinterpret_cast<uintptr_t>(begin) % page, tail = (bytes - head) % page;
  // malloc gives a block of this size a mapping of its own. Unless that is unreserved, a process whose mappings
  // exceed the machine's memory cannot fork a DataLoader's workers.
  constexpr size_t kOwnMapping = 32 << 20;
  constexpr int kUnreserved = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  if (bytes >= kOwnMapping
          ? mmap(begin + head, bytes - head - tail, PROT_READ | PROT_WRITE, kUnreserved, -1, 0) == MAP_FAILED
          : madvise(begin + head, bytes - head - tail, MADV_DONTNEED) != 0)
    return false;
  std::memset(begin, 0, head);
  std::memset(begin + bytes - tail, 0, tail);
  return true;
}

// Each of these gives an operator's result, or nothing if the CPU's kernel is to run.
using Shortcut = std::optional<Tensor> (*)(c10::ArrayRef<IValue> arguments);

std::optional<Tensor> copy(c10::ArrayRef<IValue> arguments) {
  const Tensor &to = arguments[0].toTensor(), &from = arguments[1].toTensor();
  if (!is_plain(to)) return std::nullopt;
  const bool fills_storage = to.nbytes() == to.storage().nbytes();
  if (!is_hollow(from)) {
    if (fills_storage && is_hollow(to)) remember(to.storage(), false);
    return std::nullopt;
  }
  if (to.sizes() != from.sizes()) return std::nullopt;
  if (to.numel() > kSmall && is_hollow(to)) return to;
  if (fills_storage) remember(to.storage(), true);
  return release_pages(to) ? std::optional(to) : std::nullopt;
}

std::optional<Tensor> join(c10::ArrayRef<IValue> arguments) {
  if (all_tensors(arguments[0], [](const Tensor& part) { return !is_hollow(part); })) return std::nullopt;
  const auto parts = tensors_in(arguments[0]);
  const int64_t axis = c10::maybe_wrap_dim(arguments[1].toInt(), parts[0].dim());
  auto sizes = parts[0].sizes().vec();
  int64_t length = 0;
  for (const Tensor& part : parts) {
    if (part.dim() == 0 || part.dim() != parts[0].dim() || part.dtype() != parts[0].dtype()) return std::nullopt;
    length += sizes[axis] = part.size(axis);
    if (part.sizes() != sizes) return std::nullopt;
  }
  sizes[axis] = length;
  const Tensor whole = at::empty(sizes, parts[0].options());
  if (!release_pages(whole)) return std::nullopt;
  remember(whole.storage(), true);
  return whole;
}

// Under FSDP, transformers gives each rank but the first a whole model of zeros.
std::optional<Tensor> zero(c10::ArrayRef<IValue> arguments) {
  const Tensor& tensor = arguments[0].toTensor();
  return tensor.numel() > kSmall && run_has_hollow_files() && release_pages(tensor) ? std::optional(tensor)
                                                                                    : std::nullopt;
}

template <Shortcut shortcut>
const c10::KernelFunction* cpu_kernel;

template <Shortcut shortcut>
void run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Values* stack) {
  const size_t count = op.schema().arguments().size();
  auto result = shortcut(torch::jit::last(*stack, count));
  if (!result) return cpu_kernel<shortcut>->callBoxed(op, keys, stack);
  torch::jit::drop(*stack, count);
  stack->emplace_back(std::move(*result));
}

template <Shortcut shortcut>
bool wrap(const char* name) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
  auto& kernel = op.operatorDef_->op.dispatchTable_[c10::getDispatchTableIndexForDispatchKey(DispatchKey::CPU)];
  cpu_kernel<shortcut> = new c10::KernelFunction(kernel);
  kernel = c10::KernelFunction::makeFromBoxedFunction<&run<shortcut>>();
  return true;
}

const bool installed = wrap<copy>("aten::copy_") && wrap<join>("aten::cat") && wrap<zero>("aten::zero_");

}  // namespace

bool is_hollow(const Tensor& tensor) {
  if (!tensor.is_cpu() || !is_plain(tensor)) return false;
  const c10::Storage& storage = tensor.storage();
  if (const auto verdict = recall(storage)) return *verdict;
  // safetensors gives each tensor a storage of fixed size, which keeps the file's mapping alive.
  const bool may_be_mapped = !storage.resizable() && storage.data_ptr().get_context();
  if (!may_be_mapped || storage.nbytes() <= kSmall || !run_has_hollow_files()) return false;
  const bool verdict = maps_a_hole(storage);
  remember(storage, verdict);
  return verdict;
}

}  // namespace dry_run

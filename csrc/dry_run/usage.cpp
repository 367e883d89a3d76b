// Each process publishes its use of the cards in a file of its own, which it keeps locked for as long as it lives.
#include "usage.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <optional>

#include "card.h"
#include "guard/run.h"
#include "guard/view.h"

namespace dry_run {
namespace {

constexpr size_t kMiB = 1 << 20;

struct Cost {
  size_t bytes;
  const char* what;
};

// Measured on an H100 by benchmarks/dry_run/outside.py. Only the context and the kernels are scaled to other cards.
Cost cost_of(Overhead overhead) {
  constexpr size_t kContextOfH100 = 527 * kMiB;
  switch (overhead) {
    case Overhead::kContext: return {card().context_bytes, "a CUDA context"};
    case Overhead::kKernels: return {96 * card().context_bytes / kContextOfH100 * kMiB + kMiB, "loading kernels"};
    case Overhead::kStreams: return {70 * kMiB, "torch's pool of streams"};
    case Overhead::kBlasHandle: return {65 * kMiB, "a cuBLAS handle"};
    case Overhead::kDnnHandle: return {10 * kMiB, "a cuDNN handle"};
    case Overhead::kSolver: return {96 * kMiB, "cuSOLVER"};
    case Overhead::kNccl: return {104 * kMiB, "NCCL's kernels"};
    default: return {390 * kMiB, "an NCCL communicator"};
  }
}

std::recursive_mutex lock;
size_t used[kMaxDevices];  // by card
size_t overheads[kMaxDevices];
std::atomic<bool> is_taken[kMaxDevices][size_t(Overhead::kCount)];

// A dry run inside another may have other cards, and then shares none with it.
std::string users_folder() {
  const std::string cards = card().name + std::to_string(card().limit) + " " + std::to_string(card().count);
  return run()->folder + "/cards-" + std::to_string(std::hash<std::string>()(cards));
}

// Excludes other threads and, in a run, other processes.
class Accounts {
 public:
  Accounts() {
    if (run()) between_processes_.emplace("cards-lock");
  }

 private:
  std::lock_guard<std::recursive_mutex> between_threads_{lock};
  Unguarded unguarded_;
  std::optional<RunLock> between_processes_;
};

void publish(int card_number) {
  static size_t* published;
  static pid_t publisher;
  if (!run()) return;
  if (publisher != getpid()) {
    publisher = getpid();
    mkdir(users_folder().c_str(), 0700);
    const std::string file = users_folder() + "/" + std::to_string(publisher);
    unlink(file.c_str());  // left by an earlier process with this number
    published = static_cast<size_t*>(hold_while_alive(file, true));
    if (published) madvise(published, sizeof used, MADV_DONTFORK);  // a data loader's worker may outlive this process
  }
  if (published) published[card_number] = used[card_number];
}

std::map<pid_t, size_t> read_users(int card_number) {
  std::map<pid_t, size_t> users;
  if (used[card_number]) users[getpid()] = used[card_number];
  if (!run()) return users;
  const std::string folder = users_folder();
  for (const auto& [name, type] : names_in(folder)) {
    const pid_t process = std::atoi(name.c_str());
    if (process == getpid()) continue;
    const std::string file = folder + "/" + name;
    const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
    size_t bytes = 0;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) unlink(file.c_str());
    else if (pread(descriptor, &bytes, sizeof bytes, card_number * sizeof bytes) > 0 && bytes) users[process] = bytes;
    close(descriptor);
  }
  return users;
}

size_t total(const std::map<pid_t, size_t>& users) {
  size_t sum = 0;
  for (const auto& [process, bytes] : users) sum += bytes;
  return sum;
}

// A real driver is never quicker, and the profiler looks for memory outside the allocator on slow lines only.
void take_the_drivers_time() {
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  while (std::chrono::steady_clock::now() < end) continue;
}

bool take(int device, size_t bytes) {
  if (!exists(device)) return false;
  const int card_number = visible_cards()[device];
  Accounts accounts;
  const size_t in_use = total(read_users(card_number));
  if (bytes > card().limit - in_use) return false;
  if (in_use + bytes > card().capacity) note_in_trial("past-capacity");
  used[card_number] += bytes;
  publish(card_number);
  take_the_drivers_time();
  return true;
}

}  // namespace

bool take_memory(int device, size_t bytes) { return take_once(device, Overhead::kContext) && take(device, bytes); }

bool take_for_library(int device, size_t bytes, const char* what) {
  if (take(device, bytes)) return true;
  std::fprintf(stderr, "line_memprof: dry run: cuda:%d has no room for %s (about %zu MB, outside torch's allocator).\n",
               device, what, bytes / 1000000);
  note_in_trial("no-room");
  return false;
}

bool take_overhead(int device, Overhead overhead, size_t* taken) {
  if (overhead != Overhead::kContext && !take_once(device, Overhead::kContext)) return false;
  std::lock_guard guard(lock);
  // So that a card made tiny with --gpu-memory is still of use, a process's overheads take half of it at most.
  const Cost cost = cost_of(overhead);
  const size_t bytes = std::min(cost.bytes, card().limit / 2 - overheads[device]);
  if (!take_for_library(device, bytes, cost.what)) return false;
  overheads[device] += bytes;
  if (taken) *taken = bytes;
  return true;
}

bool take_once(int device, Overhead overhead) {
  if (device < 0 || device >= kMaxDevices) return false;
  auto& flag = is_taken[device][size_t(overhead)];
  if (flag) return true;
  std::lock_guard guard(lock);
  return flag || (flag = take_overhead(device, overhead));
}

void return_memory(int device, size_t bytes) {
  Accounts accounts;
  used[visible_cards()[device]] -= bytes;
  publish(visible_cards()[device]);
  take_the_drivers_time();
}

void return_overhead(int device, size_t bytes) {
  std::lock_guard guard(lock);
  overheads[device] -= bytes;
  return_memory(device, bytes);
}

bool has_context(int device) {
  return device >= 0 && device < kMaxDevices && is_taken[device][size_t(Overhead::kContext)];
}

std::map<pid_t, size_t> users_of(int card_number) {
  Accounts accounts;
  return read_users(card_number);
}

size_t used_on(int card_number) { return std::min(total(users_of(card_number)), card().capacity); }

}  // namespace dry_run

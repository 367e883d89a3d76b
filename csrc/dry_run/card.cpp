#include "card.h"

#include <atomic>
#include <cstdlib>
#include <sstream>
#include <utility>

namespace dry_run {
namespace {

thread_local int last_error = kOk;
std::atomic<size_t> used[kMaxDevices];
std::atomic<bool> has_context[kMaxDevices];

// The format is that of Card.to_environment in line_memprof/dry_run/cards.py.
Card* read_card() {
  auto* result = new Card{};
  const char* description = std::getenv("LINE_MEMPROF_DRY_RUN");
  std::istringstream fields(description ? description : "");
  fields >> result->count >> result->capacity >> result->context_bytes >> result->major >> result->minor >>
      result->multiprocessors >> result->shared_memory >> std::ws;
  std::getline(fields, result->name);
  return result;
}

}  // namespace

const Card& card() {
  static const Card* instance = read_card();  // never destroyed: torch calls in during exit
  return *instance;
}

int& current_device() {
  thread_local int device = 0;
  return device;
}

int fail(int status) { return last_error = status; }

void open_context(int device) { has_context[device] = true; }

bool take_memory(int device, size_t bytes) {
  open_context(device);
  const size_t usable = card().capacity - card().context_bytes;
  size_t before = used[device];
  do {
    if (bytes > usable - before) return false;
  } while (!used[device].compare_exchange_weak(before, before + bytes));
  return true;
}

void return_memory(int device, size_t bytes) { used[device] -= bytes; }

size_t free_memory(int device) { return card().capacity - card().context_bytes - used[device]; }

void* new_handle() {
  static std::atomic<uintptr_t> next{1 << 20};
  return reinterpret_cast<void*>(next += 256);  // torch keeps flags in a stream's low bits
}

EXPORT int cudaGetLastError() { return std::exchange(last_error, kOk); }
EXPORT int cudaPeekAtLastError() { return last_error; }

EXPORT int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  *flags = 0;
  *active = has_context[device];
  return kOk;
}

}  // namespace dry_run

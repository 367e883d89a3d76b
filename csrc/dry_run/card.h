// The pretend GPUs: what the launcher asked for, and how much of each is in use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace dry_run {

// The runtime, the driver, cuBLAS, cuDNN, NCCL and NVML share the first three codes.
enum Status : int { kOk = 0, kInvalidValue = 1, kNoMemory = 2, kNoDevice = 100, kInvalidDevice = 101 };

constexpr int kMaxDevices = 64;

struct Card {
  std::string name;
  int major, minor, multiprocessors, shared_memory;
  size_t capacity, context_bytes;
  int count;
};

const Card& card();
int& current_device();

// Keeps a failure for cudaGetLastError, as the runtime does.
int fail(int status);

void open_context(int device);
bool take_memory(int device, size_t bytes);
void return_memory(int device, size_t bytes);
size_t free_memory(int device);

// A non-null value that no other stream, event or descriptor has.
void* new_handle();

}  // namespace dry_run

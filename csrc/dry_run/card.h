// The pretend GPUs that the launcher asked for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "export.h"

namespace dry_run {

// The runtime, the driver, cuBLAS, cuDNN, NCCL and NVML share the first code, and the first two of them the rest.
enum Status : int { kOk = 0, kInvalidValue = 1, kNoMemory = 2, kNoDevice = 100, kInvalidDevice = 101 };

constexpr int kMaxDevices = 64;
constexpr int kDriverVersion = 13000;

struct Card {
  std::string name;
  int major, minor, multiprocessors, shared_memory;
  size_t capacity, context_bytes;
  int count;
  size_t limit;  // past which requests fail. It is the capacity, unless a trial has lifted it
};

const Card& card();
bool has_nvlink();
bool has_multicast();

// A card's number is the machine's, and a device's is the process's. This gives the card of each device.
const std::vector<int>& visible_cards();
bool exists(int device);
std::string uuid_of(int card_number);
int& current_device();

// Keeps a failure for cudaGetLastError, as the runtime does.
int fail(int status);

// A non-null value that no other stream, event or descriptor has.
void* new_handle();

}  // namespace dry_run

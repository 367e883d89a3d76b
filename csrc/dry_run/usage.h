// How much of each pretend GPU is in use. The processes of one run share the cards, as on a real machine.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <map>

namespace dry_run {

// What a process takes from a card outside torch's allocator.
enum class Overhead { kContext, kKernels, kStreams, kBlasHandle, kDnnHandle, kSolver, kNccl, kCommunicator, kCount };

// Each gives false if the card has no room. The first use of a device also takes a context.
bool take_memory(int device, size_t bytes);
bool take_for_library(int device, size_t bytes, const char* what);  // a failure is named on stderr
bool take_overhead(int device, Overhead overhead, size_t* taken = nullptr);
bool take_once(int device, Overhead overhead);

void return_memory(int device, size_t bytes);
void return_overhead(int device, size_t bytes);

bool has_context(int device);
std::map<pid_t, size_t> users_of(int card_number);
size_t used_on(int card_number);

}  // namespace dry_run

// Device memory's contents, for the rest of the runtime and for the operators.
#pragma once

#include <cstddef>

// Larger copies and collectives only clear their destination.
constexpr size_t kLargestRealCopy = 1 << 20;

enum class Contents : int {
  kKnown,       // what a real GPU would hold
  kUncomputed,  // a stand-in, or derived from one
  kBlank,       // allocated, and written by no operator. A custom kernel may have been meant to
};

extern "C" {

// Zeroes device memory, handing whole pages back to the system when there are many.
void line_memprof_clear(void* address, size_t bytes);
// Clears it in place of a result, and marks it as uncomputed.
void line_memprof_forget(void* address, size_t bytes);

void line_memprof_mark(const void* address, size_t bytes, Contents contents);
bool line_memprof_holds(const void* address, size_t bytes, Contents contents);
bool line_memprof_is_known(const void* address, size_t bytes);

// The workspace that cuDNN asks for in the plans that this thread makes from now on.
void line_memprof_plan_workspace(size_t bytes);
}

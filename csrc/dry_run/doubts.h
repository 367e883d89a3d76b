// Tells Python what the dry run could not know, so that the profile can name the line.
#pragma once

#include <cstddef>

// The same numbers as Event in line_memprof/dry_run/doubts.py.
enum class Doubt : int {
  kReadNumber,       // an uncomputed floating-point value reached the host
  kReadCount,        // an integer or a truth value did
  kShape,            // a result took its shape from uncomputed values
  kWorkspace,        // a library would have asked for a workspace, of unknown size
  kBoundedWorkspace  // the same, of about `bytes` at most
};

// May take the GIL, so never call it under one of the allocator's locks.
extern "C" void line_memprof_doubt(Doubt doubt, const char* what, int device = 0, size_t bytes = 0);

// The results of collectives when every other rank is taken to be a copy of this one: see dry_run/peers.py.
#pragma once

#include <cmath>
#include <cstdlib>
#include <cstring>

#include "memory.h"
#include "nccl_values.h"

namespace dry_run::copies {

inline bool are_peers() {
  static const bool is_set = std::getenv("LINE_MEMPROF_DRY_RUN_PEERS");
  return is_set;
}

// A peer sends what this rank has in the same role.
inline void echo(const char* from, char* to, size_t bytes) {
  if (bytes > kLargestRealCopy) return line_memprof_forget(to, bytes);
  const bool is_known = line_memprof_is_known(from, bytes);
  std::memmove(to, from, bytes);
  line_memprof_mark(to, bytes, is_known ? Contents::kKnown : Contents::kUncomputed);
}

inline void gather(const char* from, char* to, size_t bytes, int ranks) {
  constexpr size_t kLargestRealResult = 8 * kLargestRealCopy;  // of tensors: it would take the host's memory
  if (bytes > kLargestRealCopy || (bytes > (1 << 16) && bytes * ranks > kLargestRealResult))
    return line_memprof_forget(to, bytes * ranks);
  for (int peer = 0; peer < ranks; ++peer) echo(from, to + peer * bytes, bytes);
}

inline void reduce(const char* from, char* to, size_t count, int type, int reduction, int ranks) {
  const size_t bytes = bytes_of(count, type);
  echo(from, to, bytes);
  if (reduction == kScaledSum) line_memprof_mark(to, bytes, Contents::kUncomputed);
  if (bytes > kLargestRealCopy || (reduction != kSum && reduction != kProduct)) return;
  with_type(type, [&]<class T>(T) {
    auto* items = reinterpret_cast<T*>(to);
    for (size_t i = 0; i < count; ++i)
      items[i] = reduction == kSum ? T(items[i] * T(ranks)) : T(std::pow(double(items[i]), ranks));
  });
}

}  // namespace dry_run::copies

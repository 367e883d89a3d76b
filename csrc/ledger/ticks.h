// Two clocks: one that is cheap enough for every event, and one that Python shares.
#pragma once

#include <time.h>

#include <cstdint>

namespace lmp {

inline double monotonic_seconds() {  // time.monotonic()
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

// For telling roughly how long something took.
#ifdef __x86_64__
constexpr uint64_t kTicksPerMicrosecond = 2500;
inline uint64_t ticks() { return __builtin_ia32_rdtsc(); }
#else
constexpr uint64_t kTicksPerMicrosecond = 1000;
inline uint64_t ticks() { return monotonic_seconds() * 1e9; }
#endif

}  // namespace lmp

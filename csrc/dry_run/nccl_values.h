// NCCL's types of values, and its ways to combine them.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <cstddef>
#include <cstdint>

namespace dry_run {

enum Reduction : int { kSum, kProduct, kMax, kMin, kAverage, kScaledSum };  // ncclRedOp_t, then one of ours

template <class Visit>
auto with_type(int type, const Visit& visit) {
  switch (type) {  // ncclDataType_t
    case 0: return visit(int8_t{});
    case 2: return visit(int32_t{});
    case 3: return visit(uint32_t{});
    case 4: return visit(int64_t{});
    case 5: return visit(uint64_t{});
    case 6: return visit(c10::Half{});
    case 7: return visit(float{});
    case 8: return visit(double{});
    case 9: return visit(c10::BFloat16{});
    default: return visit(uint8_t{});
  }
}

inline size_t bytes_of(size_t count, int type) {
  return count * with_type(type, [](auto item) { return sizeof item; });
}

template <class T>
T combine(T a, T b, int reduction) {
  if (reduction == kMax) return a < b ? b : a;
  if (reduction == kMin) return a < b ? a : b;
  return reduction == kProduct ? T(a * b) : T(a + b);
}

}  // namespace dry_run

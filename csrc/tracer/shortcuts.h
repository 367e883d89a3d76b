// Most events are from code that one ledger watches and that has no role. This finds its Function in a single look.
// Two code objects may want the same slot. The one that loses it takes the long way once, and then has it again.
#pragma once

#include <array>
#include <cstdint>

#include "../odds.h"

namespace lmp {

class Function;

class Shortcuts {
 public:
  Function* find(const void* code) const {
    const Slot& slot = slots_[position(code)];
    return USUALLY(slot.code == code) ? slot.function : nullptr;
  }

  void open(const void* code, Function* function) { slots_[position(code)] = {code, function}; }

  void close(const void* code) {
    if (find(code)) slots_[position(code)] = {};
  }

 private:
  static constexpr int kBits = 10;

  struct Slot {
    const void* code = nullptr;
    Function* function = nullptr;
  };

  static uint64_t position(const void* code) {
    return reinterpret_cast<uintptr_t>(code) * 0x9E3779B97F4A7C15 >> (64 - kBits);
  }

  std::array<Slot, 1 << kBits> slots_;
};

}  // namespace lmp

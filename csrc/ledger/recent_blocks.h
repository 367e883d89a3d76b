// A thread's latest blocks, for matching with operators' outputs.
#pragma once

#include <array>
#include <cstdint>

namespace lmp {

struct RecentBlocks {
  uint64_t count = 0;
  std::array<uint64_t, 64> addresses{};

  void remember(uint64_t address) { addresses[count++ % addresses.size()] = address; }

  // True once for a block that was made after the count stood at `since`.
  bool claim(uint64_t address, uint64_t since) {
    for (uint64_t at = count; at > since && count - at < addresses.size(); --at)
      if (uint64_t& block = addresses[(at - 1) % addresses.size()]; block == address) return block = 0, true;
    return false;
  }
};

inline thread_local RecentBlocks recent_blocks;

}  // namespace lmp

// Which call paths made and released pinned host memory.
#pragma once

#include <map>

#include "call_paths.h"
#include "report.h"

namespace lmp {

class Pinned {
 public:
  void allocate(uint64_t address, int64_t bytes, int64_t requested, const Path& path) {
    is_unknown_ |= bytes == 0;
    if (bytes == 0) return;
    Share& share = shares_[path.id];
    share.net += bytes;
    const Block block{&share, bytes, requested};
    blocks_.set(address, block);
    hold(block, 1);
    if (level_ > peak_) peak_ = level_, ++peak_number_;
  }

  void charge_release(int64_t bytes, const Path& path) { shares_[path.id].net -= bytes; }

  void disown(uint64_t address) {
    const Block* block = blocks_.find(address);
    if (!block) return;
    hold(*block, -1);
    blocks_.erase(address);
  }

  bool is_unknown() const { return is_unknown_; }

  std::vector<PinnedReport> report() const {
    std::vector<PinnedReport> result;
    for (const auto& [path, share] : shares_)
      if (const int64_t at_peak = share.bytes.at_peak(peak_number_); at_peak || share.net)
        result.push_back({static_cast<int>(path), share.net, at_peak, share.requested.at_peak(peak_number_)});
    return result;
  }

 private:
  struct Share {
    int64_t net = 0;  // a release counts against the path that runs, and not against the block's owner
    Holding bytes, requested;
  };

  struct Block {
    Share* owner;
    int64_t bytes, requested;
  };

  void hold(const Block& block, int sign) {
    block.owner->bytes.change(sign * block.bytes, peak_number_);
    block.owner->requested.change(sign * block.requested, peak_number_);
    level_ += sign * block.bytes;
  }

  std::map<uint32_t, Share> shares_;  // by path
  FlatMap<Block> blocks_;
  int64_t level_ = 0, peak_ = 0;
  uint64_t peak_number_ = 0;
  bool is_unknown_ = false;
};

}  // namespace lmp

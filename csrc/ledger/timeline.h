// A device's level over a run of any length, in bounded memory.
// Each bucket of events keeps its highest and its lowest point, so thinning never loses the peak.
#pragma once

#include <cstdint>
#include <vector>

namespace lmp {

struct Point {
  int64_t event, allocated, reserved;
  int line;  // its id, or -1
  int phase;
  int64_t steps;
  double seconds;
};

class Timeline {
 public:
  void add(const Point& point) {
    last_ = point;
    if (room_-- > 0) return buckets_.back().absorb({point, point});
    if (buckets_.size() == kMostBuckets) thin();
    buckets_.push_back({point, point});
    room_ = width_ - 1;
  }

  int64_t events_per_bucket() const { return width_; }

  std::vector<Point> points() const {
    std::vector<Point> result;
    const auto put = [&](const Point& point) {
      if (result.empty() || result.back().event < point.event) result.push_back(point);
    };
    for (const auto& [high, low] : buckets_) {
      if (low.event < high.event) put(low);
      put(high);
      put(low);
    }
    if (!buckets_.empty()) put(last_);
    return result;
  }

 private:
  static constexpr size_t kMostBuckets = 512;

  struct Bucket {
    Point high, low;

    void absorb(const Bucket& later) {
      if (later.high.allocated > high.allocated) high = later.high;
      if (later.low.allocated < low.allocated) low = later.low;
    }
  };

  void thin() {
    for (size_t index = 0; index < kMostBuckets / 2; ++index) {
      buckets_[2 * index].absorb(buckets_[2 * index + 1]);
      buckets_[index] = buckets_[2 * index];
    }
    buckets_.resize(kMostBuckets / 2);
    width_ *= 2;
  }

  std::vector<Bucket> buckets_;
  Point last_{};
  int64_t width_ = 1, room_ = 0;
};

}  // namespace lmp

// Finds the lines that take device memory outside torch's allocator, by asking the driver as they end.
//
// Asking takes as long as thousands of line events, so it is rare. Taking memory from the driver is slow too, so a line
// that ended quickly took none. A slow one is asked about until it has proved harmless, and then when it is slower than
// usual. Everything here needs the GIL.
#pragma once

#include <map>

#include "flat_map.h"
#include "ticks.h"

namespace lmp {

enum OutsideDoubt : int {
  kNoDoubt = 0,
  kFromCardTotals = 1,  // the driver did not tell processes apart
  kDriverSilent = 2,
};

struct OutsideWatch {
  static constexpr uint64_t kShortestTaking = 20 * kTicksPerMicrosecond;
  static constexpr int kQuietReadings = 3;
  // In readings, so each of these two kinds costs 0.2% or 0.5% of the time at most.
  static constexpr int kTicksPerSpareReading = 500, kTicksOfOutlier = 200;

  struct Stretch {  // of code, between two events
    int quiet_readings = 0;
    uint64_t usual_ticks = ~uint64_t{0} >> 2;
  };

  struct Level {
    int64_t bytes;
    bool is_own;  // else it comes from the card's total
  };

  bool is_worth_reading(const Stretch& stretch, uint64_t taken, uint64_t now) const {
    if (stretch.quiet_readings < kQuietReadings) return taken >= reading_ticks / 4;
    if (taken > stretch.usual_ticks + kTicksOfOutlier * reading_ticks) return true;
    return taken >= 2 * stretch.usual_ticks + kShortestTaking && now >= next_spare_reading;
  }

  void note_reading(uint64_t began, uint64_t taken) {
    // The quickest of late, since a first reading loads libraries and any other may be interrupted.
    reading_ticks = std::min(taken, std::max(2 * reading_ticks, kShortestTaking));
    // A lone reading finds the CPU's caches cold, and takes several times as long as the quickest.
    next_spare_reading = began + kTicksPerSpareReading * std::min(taken, 8 * reading_ticks);
  }

  FlatMap<Stretch> stretches;
  std::map<int, Level> levels;  // by device
  uint64_t reading_ticks = 0, next_spare_reading = 0;
  int doubts = kNoDoubt;
};

}  // namespace lmp

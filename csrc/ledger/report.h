// A copy of a ledger's figures, for Python to read at leisure. Lines and paths are named by index; -1 is none.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "figures.h"
#include "growth.h"
#include "timeline.h"

namespace lmp {

// Whether operators read a block around the peak.
enum Idleness : int {
  kInUse,
  kUnreadSoFar,     // not since an earlier turn, and it is still alive
  kNeverReadAgain,  // not from an earlier turn until it was freed
  kLongUnread,      // not for many steps
};

struct GroupReport {  // blocks that are alike
  int path, kind, origin;
  int64_t count, bytes;
  int64_t block_bytes;  // 0 for small blocks of any size
  bool saved, in_module, in_optimizer, in_backward;
  int freed_by;  // a path, if they were left from an earlier step and went before any backward pass could use them
  // The rest is known only while explaining.
  bool is_upcast, is_unread, is_recorded, is_expanded, is_reduced, is_read_in_later_backward;
  int idleness, forward_path;
  int released_by;  // a path, if they were never read again
  std::string op, dtype, input_dtype, saved_by, read_by;
  std::vector<int64_t> shape;
};

struct OperandReport {
  std::string op, dtype;
  std::vector<int64_t> shape;
};

struct MomentReport {
  int64_t level;
  int phase;
  int64_t steps;
  int path;
  std::vector<GroupReport> groups;
  int origin;                           // of the known code that was running
  std::vector<OperandReport> operands;  // of the operators whose request failed, innermost first
};

struct ReserveReport {  // segments that are alike, at the highest reserve
  int path, stream_setter;
  uint64_t stream, pool;
  bool is_expandable;
  int64_t count, bytes, used;  // `used` by the blocks of the peak
};

struct GraphReport {  // the outermost module calls that one path made and autograd recorded
  int path, device;
  int64_t used, dropped, waiting;  // numbers of calls. The last two's graphs were not used, and are gone or not
  int64_t bytes, saved;            // the most that one of those kept; and that, less its largest block
  bool evaluating;
};

struct LandmarkReport {
  int origin, path;
  int64_t count;
};

struct DeviceReport {
  int device;
  int64_t start, peak, end, peak_reserved, events, peak_event;
  std::vector<Point> timeline;
  int64_t events_per_stretch;  // of which the timeline keeps the highest and the lowest
  MomentReport at_peak, at_failure;
  std::vector<int64_t> phase_peaks;  // by Phase; -1 for one that did not occur
  std::vector<ReserveReport> reserve;
  bool ran_model;
  uint64_t failure_serial;  // of `at_failure`
  int64_t asleep_at_peak, asleep_at_end, most_asleep;
};

struct UsageReport {
  int device;
  Usage usage;
};

struct LineReport {
  int function, number;
  uint64_t hits;
  std::vector<UsageReport> usage;
};

struct OwnedReport {
  int device;
  int64_t live, at_peak, backward, collected, collected_blocks;
  bool is_model;
};

struct PathReport {  // parents come first
  int parent, line;
  std::vector<OwnedReport> owned;
};

struct GrowthReport {
  int path, device;
  Growth growth;
  int origin;
  bool in_module, is_model;
};

struct HolderReport {
  int path;  // of those that end in this line, the one that holds most
  int64_t bytes;
};

struct PinReport {  // blocks of one path that keep mostly empty segments from being released
  int path, segment_path;
  int64_t bytes, wasted;
};

struct FailureReport {
  int device, path;
  int64_t number, count, requested, allocated, reserved, free, unowned;
  double memory_fraction;
  uint64_t serial;  // counts all of a ledger's failures, raised or not
  std::vector<HolderReport> holders;
  std::vector<PinReport> pins;
};

struct TensorReport {
  int line, device;
  int64_t bytes;
  std::string op, dtype, input_dtype;
  std::vector<int64_t> shape;
  bool is_upcast;
};

struct BlockReport {
  uint64_t address;
  int64_t bytes;
  int path, device;
};

struct Pulse {          // summed over devices
  int64_t level, high;  // `high` is since the last pulse was taken
  int64_t turns, backwards, steps;
};

struct PinnedReport {
  int path;
  int64_t net, at_peak, requested;  // the last two are of its own blocks, when most was pinned
};

struct OutsideReport {
  int path, device;
  int64_t net;
};

struct Report {
  std::vector<DeviceReport> devices;
  std::vector<LineReport> lines;
  std::vector<PathReport> paths;
  std::vector<GrowthReport> growth;
  std::vector<FailureReport> failures;
  std::vector<TensorReport> tensors;
  std::vector<GraphReport> graphs;
  std::vector<LandmarkReport> landmarks;
  int64_t turns, backwards;
  bool saw_uncached, saw_fault, saw_miscount, saw_unknown_pinned;
  std::vector<PinnedReport> pinned;
  std::vector<OutsideReport> outside;
};

// Cuts a large report down to its largest owners, and counts the rest as outside profiled lines. False if it is small.
bool abridge(Report& report, size_t most_owners);

}  // namespace lmp

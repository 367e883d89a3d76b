#include <algorithm>
#include <numeric>

#include "census.h"

namespace lmp {
namespace {

int64_t importance(const PathReport& path) {
  int64_t most = 0;
  for (const OwnedReport& owned : path.owned) most = std::max({most, owned.at_peak, owned.live});
  return most;
}

// The largest owners, those that a failure names, and all the paths that lead to them.
std::vector<bool> paths_to_keep(const Report& report, size_t most) {
  std::vector<int> by_size(report.paths.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  most = std::min(most, by_size.size());
  std::partial_sort(by_size.begin(), by_size.begin() + most, by_size.end(),
                    [&](int a, int b) { return importance(report.paths[a]) > importance(report.paths[b]); });
  std::vector<bool> kept(report.paths.size());
  const auto keep = [&](int path) {
    for (; path >= 0 && !kept[path]; path = report.paths[path].parent) kept[path] = true;
  };
  keep(0);
  for (const DeviceReport& device : report.devices) keep(device.at_peak.path), keep(device.at_failure.path);
  std::for_each(by_size.begin(), by_size.begin() + most, keep);
  for (const FailureReport& failure : report.failures) {
    keep(failure.path);
    for (const HolderReport& holder : failure.holders) keep(holder.path);
    for (const PinReport& pin : failure.pins) keep(pin.path), keep(pin.segment_path);
  }
  return kept;
}

void add_to_root(PathReport& root, const OwnedReport& owned) {
  auto total =
      std::find_if(root.owned.begin(), root.owned.end(), [&](auto& one) { return one.device == owned.device; });
  if (total == root.owned.end()) total = root.owned.insert(total, {owned.device, 0, 0, 0, 0, 0});
  total->live += owned.live;
  total->at_peak += owned.at_peak;
}

template <class Items, class Test>
void keep_where(Items& items, const Test& test) {
  items.erase(std::remove_if(items.begin(), items.end(), [&](const auto& item) { return !test(item); }), items.end());
}

}  // namespace

bool abridge(Report& report, size_t most_owners) {
  const auto has_usage = [](const LineReport& line) { return !line.usage.empty(); };
  if (size_t(std::count_if(report.lines.begin(), report.lines.end(), has_usage)) <= most_owners) return false;

  const std::vector<bool> kept = paths_to_keep(report, most_owners);
  std::vector<int> renumbered(report.paths.size(), -1);
  std::vector<bool> kept_lines(report.lines.size());
  std::vector<PathReport> paths;
  for (size_t index = 0; index < report.paths.size(); ++index) {
    PathReport& path = report.paths[index];
    if (!kept[index]) {
      for (const OwnedReport& owned : path.owned) add_to_root(paths.front(), owned);
      continue;
    }
    if (index > 0) {
      path.parent = renumbered[path.parent];
      kept_lines[path.line] = true;
    }
    renumbered[index] = paths.size();
    paths.push_back(std::move(path));
  }
  report.paths = std::move(paths);

  for (size_t line = 0; line < report.lines.size(); ++line)
    if (!kept_lines[line]) report.lines[line].usage.clear(), report.lines[line].hits = 0;
  const auto renumber = [&](int& path) { path = path < 0 ? -1 : std::max(renumbered[path], 0); };
  for (DeviceReport& device : report.devices) {
    for (Point& point : device.timeline)
      if (point.line >= 0 && !kept_lines[point.line]) point.line = -1;
    for (MomentReport* moment : {&device.at_peak, &device.at_failure}) {
      renumber(moment->path);
      for (GroupReport& group : moment->groups)
        for (int* path : {&group.path, &group.freed_by, &group.forward_path}) renumber(*path);
      // There may be very many, and they can be counted as `other`.
      keep_where(moment->groups, [](const GroupReport& group) { return group.path != 0 || group.kind < kTemporary; });
    }
    device.reserve.clear();
  }
  for (GraphReport& graph : report.graphs) renumber(graph.path);
  for (PinnedReport& pinned : report.pinned) renumber(pinned.path);
  for (OutsideReport& outside : report.outside) renumber(outside.path);
  for (LandmarkReport& landmark : report.landmarks) renumber(landmark.path);
  keep_where(report.tensors, [&](const TensorReport& tensor) { return kept_lines[tensor.line]; });
  keep_where(report.growth, [&](const GrowthReport& growth) { return kept[growth.path]; });
  for (GrowthReport& growth : report.growth) growth.path = renumbered[growth.path];
  for (FailureReport& failure : report.failures) {
    failure.path = renumbered[failure.path];
    for (HolderReport& holder : failure.holders) holder.path = renumbered[holder.path];
    for (PinReport& pin : failure.pins)
      pin.path = renumbered[pin.path], pin.segment_path = renumbered[pin.segment_path];
  }
  return true;
}

}  // namespace lmp

#include "ledger.h"

namespace lmp {

std::vector<ReserveReport> Ledger::reserve_report(int index) const {
  std::vector<Segment> segments = devices_[index].segments.at_high();
  std::sort(segments.begin(), segments.end(), [](const Segment& a, const Segment& b) { return a.address < b.address; });
  std::vector<int64_t> used(segments.size());
  census_.for_each_at_peak(index, [&](uint64_t address, int64_t bytes) {
    const auto ends_before = [&](const Segment& one) { return one.address + one.bytes <= address; };
    // A block can span several stretches of an expandable segment's pages.
    for (auto one = std::partition_point(segments.begin(), segments.end(), ends_before);
         one != segments.end() && one->address < address + bytes; ++one)
      if (one->born < census_.peak_tick(index))
        used[one - segments.begin()] +=
            std::min(address + bytes, one->address + one->bytes) - std::max(address, one->address);
  });
  std::map<std::tuple<int, uint64_t, uint64_t>, ReserveReport> alike;
  for (size_t at = 0; at < segments.size(); ++at) {
    const Segment& one = segments[at];
    const ReserveReport first{id_of(one.maker), id_of(one.stream_setter), one.stream, one.pool, one.is_expandable};
    ReserveReport& total = alike.try_emplace({first.path, one.stream, one.pool}, first).first->second;
    total.count += 1;
    total.bytes += one.bytes;
    total.used += used[at];
  }
  std::vector<ReserveReport> result;
  for (const auto& [key, total] : alike) result.push_back(total);
  return result;
}

std::vector<GrowthReport> Ledger::growth() const {
  std::vector<GrowthReport> result;
  for (const Path& path : paths_.all())
    for (const auto& [device, owned] : path.owned)
      if (path.line && (owned.growth.rises > 1 || owned.growth.earlier_turn_rises > 1))
        result.push_back({id_of(&path), device, owned.growth, owned.origin, owned.in_module, owned.is_model});
  return result;
}

std::vector<std::pair<int, uint64_t>> Ledger::hits(const Function& function) const {
  std::vector<std::pair<int, uint64_t>> result;
  for (const Line* line : function.lines())
    if (line) result.emplace_back(line->number, line->hits);
  return result;
}

Pulse Ledger::take_pulse() {
  Pulse pulse{0, 0, census_.clock.turns, census_.clock.backwards, census_.clock.steps};
  for (Device& device : devices_) {
    pulse.level += device.level;
    pulse.high += std::exchange(device.recent_high, device.level);
  }
  return pulse;
}

double Ledger::unknown_share() const {
  double most = 0;
  for (int index = 0; index < static_cast<int>(devices_.size()); ++index)
    if (const int64_t peak = devices_[index].peak) most = std::max(most, 1.0 * census_.unknown_at_peak(index) / peak);
  return most;
}

Report Ledger::report(const std::vector<const Stack*>& stacks) const {
  Report result{{},
                {},
                {},
                growth(),
                failures_.all(),
                tensors_.report(),
                graphs_.report(),
                {},
                census_.clock.turns,
                census_.clock.backwards,
                saw_uncached,
                saw_fault,
                saw_miscount,
                pinned_.is_unknown(),
                pinned_.report()};
  for (const auto& [key, net] : outside_)
    if (net && devices_[key.second].known) result.outside.push_back({key.first, key.second, net});
  landmarks_.for_each([&](uint64_t key, int64_t count) {
    result.landmarks.push_back({static_cast<int>(key & 0xFF), static_cast<int>(key >> 8), count});
  });
  for (int index = 0; index < static_cast<int>(devices_.size()); ++index)
    if (const Device& device = devices_[index]; device.used || (device.known && device.has_outside))
      result.devices.push_back({index,
                                device.start,
                                device.peak,
                                device.level,
                                device.peak_reserved,
                                device.events,
                                device.peak_event,
                                device.timeline.points(),
                                device.timeline.events_per_bucket(),
                                census_.at_peak(index),
                                census_.at_failure(index),
                                {device.phase_peaks.begin(), device.phase_peaks.end()},
                                reserve_report(index),
                                device.ran_model,
                                device.failure_serial,
                                device.asleep_at_peak,
                                device.asleep,
                                device.most_asleep});

  std::vector<PerDevice<Usage>> usage;
  for (const Line& line : lines_) usage.push_back(line.usage);
  for (const Stack* stack : stacks)
    stack->for_each_execution([&](const Line& line, const PerDevice<Usage>& execution, bool counted_elsewhere) {
      Line::add_execution(usage[line.id], execution, counted_elsewhere);
    });
  for (const Line& line : lines_) {
    result.lines.push_back({line.function->index, line.number, line.hits, {}});
    for (const auto& [device, total] : usage[line.id]) result.lines.back().usage.push_back({device, total});
  }

  for (const Path& path : paths_.all()) {
    result.paths.push_back({path.parent ? static_cast<int>(path.parent->id) : -1, id_of(path.line), {}});
    for (const auto& [device, owned] : path.owned) {
      result.paths.back().owned.push_back({device, owned.holding.live(),
                                           owned.holding.at_peak(devices_[device].peak_number), owned.backward,
                                           owned.collected, owned.collected_blocks, owned.is_model});
    }
  }
  return result;
}

std::vector<BlockReport> Ledger::live_blocks() const {
  std::vector<BlockReport> result;
  blocks_.for_each([&](uint64_t address, const Block& block) {
    result.push_back({address, block.bytes, static_cast<int>(block.owner->id), static_cast<int>(block.device)});
  });
  return result;
}

}  // namespace lmp

// Memory that is asleep is not held: it counts in no level, peak or reserve. A line's own figures stay torch's.
#include "recorder.h"

namespace lmp {

void Recorder::look_for_sleep(Thread* thread, bool is_quick) {
  sleep_.for_each_change(is_quick, [&](const SleepWatch::Segment& one) {
    journal_.write(JournalEntry::kSleep, one.device, thread, 0, one.address, one.bytes, one.is_asleep);
  });
}

LmpTotals Recorder::awake_part(int device, LmpTotals totals) {
  if (!sleep_.is_needed()) return totals;
  LedgerGuard guard(*this);
  look_for_sleep(current_thread, false);
  journal_.replay();
  int64_t allocated_asleep = 0;
  for (const Ledger* ledger : journal_.ledgers)
    allocated_asleep = std::max(allocated_asleep, ledger->asleep_on(device));
  totals.allocated -= allocated_asleep;
  totals.reserved -= sleep_.asleep_on(device);
  return totals;
}

int64_t Ledger::asleep_on(int device) const {
  return static_cast<size_t>(device) < devices_.size() ? devices_[device].asleep : 0;
}

void Ledger::change_sleep(int index, uint64_t begin, int64_t bytes, bool falls_asleep, const Cause& cause) {
  Device& device = device_at(index);
  if (falls_asleep ? !sleeping_segments_.insert(begin).second : !sleeping_segments_.erase(begin)) return;
  const int64_t moved = falls_asleep ? put_to_sleep(begin, begin + bytes) : -wake(begin, begin + bytes);
  device.asleep += moved;
  device.reserved += falls_asleep ? -bytes : bytes;
  device.reserved_asleep += falls_asleep ? bytes : -bytes;
  device.peak_reserved = std::max(device.peak_reserved, device.reserved);
  device.most_asleep = std::max(device.most_asleep, device.asleep);
  set_level(index, device.level - moved, owner(actor_of(cause)).line, cause);
}

int64_t Ledger::put_to_sleep(uint64_t begin, uint64_t end) {
  blocks_.for_each([&](uint64_t address, const Block& block) {
    if (begin <= address && address < end) sleeping_blocks_[address] = block;
  });
  int64_t bytes = 0;
  for (auto one = sleeping_blocks_.lower_bound(begin); one != sleeping_blocks_.lower_bound(end); ++one) {
    census_.put_to_sleep(one->first);
    disown(one->first, {});
    bytes += one->second.bytes;
  }
  return bytes;
}

// The blocks go back to the lines that made them.
int64_t Ledger::wake(uint64_t begin, uint64_t end) {
  int64_t bytes = 0;
  const auto first = sleeping_blocks_.lower_bound(begin), last = sleeping_blocks_.lower_bound(end);
  for (auto one = first; one != last; ++one) {
    const auto& [address, block] = *one;
    Owned& owned = block.owner->owned.on(block.device);
    owned.holding.change(block.bytes, devices_[block.device].peak_number);
    ++owned.blocks;
    blocks_.set(address, block);
    census_.wake(address);
    bytes += block.bytes;
  }
  sleeping_blocks_.erase(first, last);
  return bytes;
}

// Its release is about to lower the level, which has not counted it.
void Ledger::forget_sleeping_block(uint64_t address) {
  const auto entry = sleeping_blocks_.extract(address);
  if (!entry) return;
  Device& device = devices_[entry.mapped().device];
  device.asleep -= entry.mapped().bytes;
  if (on) device.level += entry.mapped().bytes;
}

void Census::put_to_sleep(uint64_t address) {
  if (const Tracked* block = blocks_.find(address)) sleeping_[address] = *block;
}

void Census::wake(uint64_t address) {
  auto entry = sleeping_.extract(address);
  if (!entry) return;
  entry.mapped().born = ++clock.tick;
  blocks_.set(address, entry.mapped());
}

}  // namespace lmp

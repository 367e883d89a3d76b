// The recorder's side of memory that torch's device allocator does not hold: the driver's, and pinned host memory.
#include <sys/syscall.h>
#include <unistd.h>

#include "driver.h"
#include "recorder.h"

namespace lmp {

void Recorder::start_watching_outside(bool is_watching) {
  Driver::of_this_process().note_earlier_processes();
  read_outside(is_watching ? current_thread : nullptr);
}

void Recorder::end_slow_stretch(Thread& thread, uint64_t key, uint64_t taken) {
  // A thread that only logs or waits must not be blamed for what another takes meanwhile.
  if (!thread.has_used_device && syscall(SYS_gettid) != getpid()) return;
  OutsideWatch::Stretch* known = outside_.stretches.find(key);
  if (!known) outside_.stretches.set(key, {});
  OutsideWatch::Stretch& stretch = known ? *known : *outside_.stretches.find(key);
  if (outside_.is_worth_reading(stretch, taken, thread.stretch_began)) {
    // On a card's totals a busy neighbour would keep every line under suspicion.
    if (read_outside(&thread) && !outside_.doubts) return void(stretch.quiet_readings = 0);
    stretch.quiet_readings = std::min(stretch.quiet_readings + 1, OutsideWatch::kQuietReadings);
  }
  stretch.usual_ticks = std::min(stretch.usual_ticks, taken);
}

// Charges the thread's running line with what has changed. True if anything has.
bool Recorder::read_outside(Thread* thread) {
  const uint64_t began = ticks();
  Driver& driver = Driver::of_this_process();
  const std::vector<int> devices = driver.devices_with_context();
  bool has_changed = false;
  for (const int device : devices) {
    LmpTotals before{}, after{};
    const bool has_totals = device < device_count_ && probe_->read_totals(device, &before);
    const int64_t reserved = awake_part(device, before).reserved;
    const CardUse use = driver.use_of(device, reserved);
    if (has_totals && probe_->read_totals(device, &after) && after.reserved != before.reserved) continue;
    const bool is_own = use.own >= 0;
    if (!is_own) outside_.doubts |= use.used >= 0 ? kFromCardTotals : kDriverSilent;
    if (!is_own && use.used < 0) continue;

    const OutsideWatch::Level now{(is_own ? use.own : use.used) - reserved, is_own};
    const int64_t at_first = is_own ? 0 : use.used_before >= 0 ? use.used_before : now.bytes;
    OutsideWatch::Level& known =
        outside_.levels.try_emplace(device, OutsideWatch::Level{at_first, is_own}).first->second;
    const int64_t change = known.is_own == is_own ? now.bytes - known.bytes : 0;
    known = now;
    if (!change || !thread) continue;
    has_changed = true;
    Guard guard(lock_);
    journal_.write(JournalEntry::kOutside, device, thread, this_backward(), 0, change);
  }
  if (!devices.empty()) outside_.note_reading(began, ticks() - began);
  if (thread) thread->stretch_began = ticks();
  return has_changed;
}

bool Recorder::watch_pinned(const LmpProbe* probe) {
  return probe->watch_pinned([](const LmpPinnedEvent* event) noexcept {
    Recorder& self = existing();
    Guard guard(self.lock_);
    if (self.journal_.ledgers.empty()) return;
    try {
      self.journal_.write_pinned(*event, self.this_thread(), self.this_backward());
    } catch (const std::exception&) {
      self.flag_ledgers(&Ledger::saw_fault);
    }
  });
}

}  // namespace lmp

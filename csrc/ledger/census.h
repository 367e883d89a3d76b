// What each block is for, and which blocks were alive at a device's peak and at its latest failure.
//
// What a block is for often shows only later: a saved activation is known by the backward pass that frees it. So
// nothing is added up until a report. A block that was alive at one of those moments is kept when it is freed, until a
// new moment replaces the old.
#pragma once

#include <map>
#include <optional>

#include "../probe_api.h"
#include "report.h"
#include "threads.h"

namespace lmp {

enum Kind : uint8_t { kParameter, kGradient, kOptimizer, kActivation, kTemporary, kOther };
enum Phase : uint8_t { kSetUp, kForward, kBackward, kOptimizing, kInference, kPhases };

class Census {
 public:
  // Who is making or freeing a block. The pointers are null if nobody is to blame.
  struct Position {
    const Path* path;
    Stack* lines;
    Activity* activity;
    bool in_backward;
  };

  Clock clock;
  Phase phase = kSetUp;

  void begin_span() { span_start_ = ++clock.tick; }
  void note_peak(int device, int64_t level, const Position& where);
  void note_failure(int device, int64_t level, const Position& where);

  // Gives what the block is known to be. `call` is the outermost module call's number, or 0.
  Origin allocate(int device, uint64_t address, int64_t bytes, Origin known, uint32_t call, const Position& where);
  struct Released {
    uint32_t call;
    int64_t bytes;
    Origin origin;
    bool was_recast;  // the freeing line has made its replacement
  };
  Released release(uint64_t address, const Position& where);
  void survived_backward(uint64_t address);

  // sleep.cpp. A block is released while it sleeps, and then comes back as what it was.
  void put_to_sleep(uint64_t address);
  void wake(uint64_t address);

  // From Python. A block that is older than the profiler is taken in, at the given size.
  void label(int device, uint64_t address, int64_t bytes, Kind kind, Origin origin);

  // Only while explaining.
  void explain() { explains_ = true; }
  void describe(uint64_t address, const LmpTensor& tensor);
  void describe_operand(const LmpTensor& tensor);  // of the operator whose request has just failed
  void read(uint64_t address, bool is_leaf);

  // From Python, for a block that no operator was seen to make.
  void describe_found(uint64_t address, const LmpTensor& tensor);

  bool tracks_blocks() const { return blocks_.size() > 0; }
  int64_t unknown_at_peak(int device) const;
  MomentReport at_peak(int device) const { return report(device, &Device::peak); }
  MomentReport at_failure(int device) const { return report(device, &Device::failure); }

  // Calls visit(address, bytes) for each block that was alive at the peak.
  template <class Visit>
  void for_each_at_peak(int device, const Visit& visit) const {
    if (static_cast<size_t>(device) >= devices_.size()) return;  // it never had a block
    for_each_alive(device, devices_[device].peak,
                   [&](uint64_t address, const Tracked& block, const Departed*) { visit(address, block.bytes); });
  }
  uint64_t peak_tick(int device) const { return devices_[device].peak.clock.tick; }

 private:
  struct Tracked {
    const Path* owner;
    int64_t bytes;
    uint64_t born, home;  // `home` is the execution of the module call, or else of the line, that made it
    uint32_t depth, call, backwards, steps;
    int8_t device;
    Kind kind;
    Origin origin;
    bool in_module : 1, in_backward : 1, in_optimizer : 1, saved : 1;
  };

  struct Detail {
    std::optional<LmpTensor> tensor;
    const Path* forward_path;  // for a block of a backward pass
    const char* saved_by;
    Clock last_read;
    Clock before_peak, after_peak;  // the reads on either side of the peak, as of the later one
    bool is_leaf = false;
    const char* read_by = nullptr;  // the first operator to make another block from it
    bool is_expanded = false;       // it is much larger than what it was made from, and no weight was among that
    bool is_reduced = false;        // a much smaller block was made from it
    bool is_read_in_later_backward = false;
  };

  struct Departed {
    uint64_t address;
    Tracked block;
    const Path* freed_by;
    Clock when;
    int detail;  // an index, or -1
  };

  struct Moment {
    Clock clock;
    Phase phase = kSetUp;
    int64_t level = 0;
    const Path* path = nullptr;
    Origin origin = kUnnamed;
    std::vector<LmpTensor> operands;
    std::vector<Departed> departed;
    std::vector<Detail> details;
  };

  struct Device {
    Moment peak, failure;
  };

  Device& device_at(int index);
  void note(Moment& moment, int64_t level, const Position& where);
  Origin origin_of_new(uint64_t address, int64_t bytes, Activity& activity);
  void settle_kind(Tracked& block, const Position& where);
  void relate(const LmpTensor& tensor, int64_t bytes, Detail& detail);
  bool note_recast(Tracked& old, const Position& where);

  // census_report.cpp
  MomentReport report(int device, Moment Device::* which) const;
  Idleness idleness(const Detail& detail, const Moment& moment, const Departed* departed) const;

  template <class Visit>
  void for_each_alive(int device, const Moment& moment, const Visit& visit) const {
    blocks_.for_each([&](uint64_t address, const Tracked& block) {
      if (block.device == device && block.born <= moment.clock.tick) visit(address, block, nullptr);
    });
    for (const Departed& one : moment.departed) visit(one.address, one.block, &one);
  }

  FlatMap<Tracked> blocks_;
  FlatMap<Detail> details_;
  std::map<uint64_t, Tracked> sleeping_;
  std::vector<Device> devices_;
  uint64_t span_start_ = 0;
  int failed_device_ = -1;
  bool explains_ = false;
};

}  // namespace lmp

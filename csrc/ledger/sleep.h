// Finds the segments that are asleep: the program has unmapped their pages, and torch still counts them as its own.
//
// No event tells of that, so the driver is asked. Only a pool with an allocator of its own has segments that can be
// unmapped, and a program with no such pool is never asked about. Everything here needs the recorder's lock.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <vector>

#include "../probe_api.h"

namespace lmp {

class SleepWatch {
 public:
  struct Segment {
    int device;
    uint64_t address;
    int64_t bytes;
    bool is_asleep;
  };

  bool is_needed() const { return !pools_.empty(); }

  void note_reservation(const LmpEvent& event) {
    if (event.kind != LMP_SEGMENT || !event.pool) return;
    if (event.bytes < 0) return forget(event.address);
    if (!is_mapped(event.address) || ask(kIsFromCudaMalloc, event.address)) return;
    auto& segments = pools_[event.pool];
    segments.push_back({event.device, event.address, event.bytes, false});
    if (segments.back().bytes > segments.front().bytes) std::swap(segments.front(), segments.back());
  }

  // Calls `visit` for each segment that has fallen asleep or woken. A pool's segments mostly do so together, so a
  // quick look goes no further unless its largest has.
  template <class Visit>
  void for_each_change(bool is_quick, const Visit& visit) {
    for (auto& [pool, segments] : pools_) {
      if (is_quick && is_mapped(segments.front().address) != segments.front().is_asleep) continue;
      for (Segment& one : segments)
        if (is_mapped(one.address) == one.is_asleep) one.is_asleep = !one.is_asleep, visit(one);
    }
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const auto& [pool, segments] : pools_) std::for_each(segments.begin(), segments.end(), visit);
  }

  int64_t asleep_on(int device) const {
    int64_t bytes = 0;
    for_each([&](const Segment& one) { bytes += one.device == device && one.is_asleep ? one.bytes : 0; });
    return bytes;
  }

 private:
  static constexpr int kIsFromCudaMalloc = 10, kIsMapped = 13;  // CUpointer_attribute

  static bool ask(int attribute, uint64_t address) {
    static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    static const auto get =
        reinterpret_cast<int (*)(void*, int, uint64_t)>(driver ? dlsym(driver, "cuPointerGetAttribute") : nullptr);
    uint64_t answer = 0;
    return get && get(&answer, attribute, address) == 0 && answer;
  }

  static bool is_mapped(uint64_t address) { return ask(kIsMapped, address); }

  void forget(uint64_t address) {
    for (auto pool = pools_.begin(); pool != pools_.end();) {
      auto& segments = pool->second;
      const auto is_gone = [&](const Segment& one) { return one.address == address; };
      segments.erase(std::remove_if(segments.begin(), segments.end(), is_gone), segments.end());
      pool = segments.empty() ? pools_.erase(pool) : std::next(pool);
    }
  }

  std::map<uint64_t, std::vector<Segment>> pools_;  // in each, the largest segment is first
};

}  // namespace lmp

// Passes the events of torch's CUDA caching allocator to the ledger.
#include <ATen/SequenceNumber.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include <algorithm>
#include <atomic>
#include <string_view>
#include <type_traits>

#include "../odds.h"
#include "../probe_api.h"
#include "pinned.h"
#include "workspaces.h"

namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

bool read_totals(int device, LmpTotals* totals) noexcept try {
  const auto stats = allocator::getDeviceStats(static_cast<c10::DeviceIndex>(device));
  *totals = {stats.allocated_bytes[0].current, stats.active_bytes[0].current, stats.reserved_bytes[0].current};
  return true;
} catch (...) {
  return false;
}

// Reading the totals is most of an event's cost, and most blocks are small. The default small pool always cuts a
// block to the request, rounded up to 512. The ledger checks this against the totals whenever it does read them.
template <class Entry, class Config = allocator::CUDAAllocatorConfig>
int64_t fixed_block_size(const Entry& entry) {
  constexpr size_t kLargestSmall = 1 << 20, kGranule = 512;
  if constexpr (requires { entry.mempool_; })
    if (entry.mempool_.first || entry.mempool_.second) return 0;
  if constexpr (requires { Config::roundup_power2_divisions(entry.size_); }) {
    // Once any block has been rounded otherwise, any that is freed may be that one. So may a block that is older than
    // this probe, which is why the first event checks the settings for every small size.
    static std::atomic<bool> other_rounding = [] {
      for (size_t size = kGranule + 1; size <= 2 * kLargestSmall; size *= 2)
        if (Config::roundup_power2_divisions(std::min(size, size_t{kLargestSmall})) > 1) return true;
      return false;
    }();
    if (entry.size_ > kLargestSmall || other_rounding.load(std::memory_order_relaxed)) return 0;
    const bool may_be_rounded = entry.action_ == Entry::ALLOC && entry.size_ > kGranule;
    if (may_be_rounded && Config::roundup_power2_divisions(entry.size_) > 1) return other_rounding = true, 0;
    return (entry.size_ + kGranule - 1) / kGranule * kGranule;
  }
  return 0;
}

template <class Entry>
[[gnu::noinline]] void forward_rarer(const Entry& entry, void (*on_event)(const LmpEvent*)) {
  LmpEvent event{0, entry.device_, static_cast<uint64_t>(entry.addr_), static_cast<int64_t>(entry.size_)};
  switch (entry.action_) {
    case Entry::SEGMENT_ALLOC: event.kind = LMP_SEGMENT; break;
    case Entry::SEGMENT_FREE: event.kind = LMP_SEGMENT, event.bytes = -event.bytes; break;
    case Entry::SEGMENT_MAP: event.kind = LMP_PAGES; break;
    case Entry::SEGMENT_UNMAP: event.kind = LMP_PAGES, event.bytes = -event.bytes; break;
    case Entry::OOM: event.kind = LMP_OUT_OF_MEMORY; break;
    default: return;  // snapshots and annotations name a device whose lock is not held
  }
  event.stream = reinterpret_cast<uint64_t>(entry.stream_);
  if constexpr (requires { entry.mempool_; }) event.pool = entry.mempool_.first << 32 | entry.mempool_.second;
  else event.pool = LMP_UNKNOWN_POOL;
  on_event(&event);
}

template <class Entry>
void forward(const Entry& entry, void (*on_event)(const LmpEvent*)) {
  LmpEvent event{LMP_FREE_DONE, entry.device_, static_cast<uint64_t>(entry.addr_), static_cast<int64_t>(entry.size_)};
  if (entry.action_ != Entry::FREE_COMPLETED) {
    const bool allocates = entry.action_ == Entry::ALLOC;
    if (RARELY(!allocates && entry.action_ != Entry::FREE_REQUESTED)) return forward_rarer(entry, on_event);
    event.kind = allocates ? LMP_ALLOCATE : LMP_FREE;
    event.bytes = fixed_block_size(entry);
    event.is_workspace = allocates && workspaces::is_being_made(entry.size_);
  }
  on_event(&event);
}

int attach(void (*on_event)(const LmpEvent*)) noexcept try {
  allocator::attachAllocatorTraceTracker([on_event](const auto& entry) { forward(entry, on_event); });
  return LMP_EVENTS;
} catch (...) {
  LmpTotals totals;
  return read_totals(0, &totals) ? LMP_TOTALS : LMP_NOTHING;
}

int device_count() noexcept { return c10::cuda::device_count(); }

bool is_caching() noexcept try { return allocator::isEnabled(); } catch (...) {
  return true;
}

double memory_fraction(int device) noexcept try {
  return allocator::getMemoryFraction(static_cast<c10::DeviceIndex>(device));
} catch (...) {
  return 1;
}

struct Backward : c10::DebugInfoBase {
  explicit Backward(uint64_t number) : number(number) {}
  uint64_t number;
};

// A kind that torch does not use. The type is an enum in older releases and a class in newer ones.
template <class Kind = c10::DebugInfoKind>
Kind backward_kind() {
  static constexpr std::string_view name = "line_memprof";
  if constexpr (std::is_enum_v<Kind>) return static_cast<Kind>(0xB7);
  else return Kind(&name);
}

void enter_backward(uint64_t number) noexcept {
  c10::ThreadLocalDebugInfo::_push(backward_kind(), std::make_shared<Backward>(number));
}

void leave_backward() noexcept try { c10::ThreadLocalDebugInfo::_pop(backward_kind()); } catch (...) {
  // A hook started torch's profiler above our entry. The number is retired, so leaving it there is harmless.
}

uint64_t current_backward() noexcept {
  const auto* info = static_cast<Backward*>(c10::ThreadLocalDebugInfo::get(backward_kind()));
  return info ? info->number : 0;
}

bool in_autocast() noexcept { return !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCUDA); }

}  // namespace

extern "C" __attribute__((visibility("default"))) const LmpProbe line_memprof_probe = {attach,
                                                                                       device_count,
                                                                                       read_totals,
                                                                                       is_caching,
                                                                                       memory_fraction,
                                                                                       enter_backward,
                                                                                       leave_backward,
                                                                                       current_backward,
                                                                                       c10::GradMode::is_enabled,
                                                                                       in_autocast,
                                                                                       at::sequence_number::peek,
                                                                                       pinned::watch,
                                                                                       workspaces::find_makers};

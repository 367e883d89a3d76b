// Reports the blocks of torch's allocator of pinned host memory, which has no callback of its own.
//
// So that one object gets a copy of its table of virtual functions, in which `allocate` is ours. Ours calls torch's,
// and wraps the deleter of what comes back. Addresses, sizes and contexts stay as torch made them.
#pragma once

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/Allocator.h>

#include <atomic>
#include <cstring>
#include <mutex>

#include "../probe_api.h"

namespace pinned {

struct Block {  // how at::HostBlock begins. A pinned pointer's context is one of those
  std::mutex lock;
  size_t bytes;
  void* address;
};

inline c10::DataPtr (*torchs_allocate)(c10::Allocator*, size_t);
inline std::atomic<c10::DeleterFnPtr> torchs_deleter;
inline void (*listener)(const LmpPinnedEvent*);

inline void release(void* context) {
  const Block& block = *static_cast<Block*>(context);
  const LmpPinnedEvent event{reinterpret_cast<uint64_t>(block.address), -static_cast<int64_t>(block.bytes), 0};
  listener(&event);  // first, since another thread may then be given the same block
  torchs_deleter.load(std::memory_order_relaxed)(context);
}

inline c10::DataPtr allocate(c10::Allocator* allocator, size_t request) {
  c10::DataPtr pointer = torchs_allocate(allocator, request);
  if (!pointer.get()) return pointer;
  const auto* block = static_cast<Block*>(pointer.get_context());
  c10::DeleterFnPtr deleter = nullptr;
  if (torchs_deleter.compare_exchange_strong(deleter, pointer.get_deleter())) deleter = pointer.get_deleter();
  const bool is_as_expected = block && block != pointer.get() && block->address == pointer.get() &&
                              block->bytes >= request && pointer.compare_exchange_deleter(deleter, release);
  const LmpPinnedEvent event{reinterpret_cast<uint64_t>(pointer.get()),
                             is_as_expected ? static_cast<int64_t>(block->bytes) : 0, static_cast<int64_t>(request)};
  listener(&event);
  return pointer;
}

// It starts no CUDA.
inline bool watch(void (*on_event)(const LmpPinnedEvent*)) noexcept try {
  c10::Allocator* allocator = at::detail::getCUDAHooks().getPinnedMemoryAllocator();
  if (!allocator || listener) return listener;
  // In the C++ ABI of Linux, a table begins two words before where an object points, and a pointer to a virtual
  // function begins with its offset there. torch's table has under half of kWords.
  constexpr size_t kHeader = 2, kWords = 64;
  static void* table[kWords];
  const auto member = &c10::Allocator::allocate;
  size_t offset;
  std::memcpy(&offset, &member, sizeof offset);
  void*** objects_table = reinterpret_cast<void***>(allocator);
  std::memcpy(table, *objects_table - kHeader, sizeof table);
  void*& slot = table[kHeader + offset / sizeof(void*)];
  torchs_allocate = reinterpret_cast<decltype(torchs_allocate)>(slot);
  slot = reinterpret_cast<void*>(allocate);
  listener = on_event;
  __atomic_store_n(objects_table, table + kHeader, __ATOMIC_RELEASE);
  return true;
} catch (...) {
  return false;
}

}  // namespace pinned

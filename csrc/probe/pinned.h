// Reports the blocks of torch's allocator of pinned host memory, which has no callback of its own.
//
// So `allocate` is replaced in its table of virtual functions. Ours calls torch's, and wraps the deleter of what comes
// back. Addresses, sizes and contexts stay as torch made them. Each assumption is checked before it is relied on, and
// if one fails, pinned memory goes unmeasured and the profile says so.
#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/Allocator.h>
#include <c10/cuda/CUDAStream.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "../probe_api.h"

namespace pinned {

using Block = at::HostBlock<c10::cuda::CUDAStream>;  // a pinned pointer's context should be one of these

inline void* page_of(const void* address) {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) & -sysconf(_SC_PAGESIZE));
}

// Whether the context is a Block that describes this pointer. Until one has been, it may not even be an address.
inline bool has_block(const c10::DataPtr& pointer, size_t request) {
  static std::atomic<bool> has_been_block{false};
  const auto* block = static_cast<const Block*>(pointer.get_context());
  if (!block || block == pointer.get()) return false;
  const auto is_mapped = [](const void* address) { return msync(page_of(address), 1, MS_ASYNC) == 0; };
  if (!has_been_block && !(is_mapped(&block->size_) && is_mapped(&block->ptr_))) return false;
  return block->ptr_ == pointer.get() && block->size_ >= request && (has_been_block = true);
}

inline c10::DataPtr (*torchs_allocate)(c10::Allocator*, size_t);
inline std::atomic<c10::DeleterFnPtr> torchs_deleter;
inline void (*listener)(const LmpPinnedEvent*);

inline void release(void* context) {
  const Block& block = *static_cast<Block*>(context);
  const LmpPinnedEvent event{reinterpret_cast<uint64_t>(block.ptr_), -static_cast<int64_t>(block.size_), 0};
  listener(&event);  // first, since another thread may then be given the same block
  torchs_deleter.load(std::memory_order_relaxed)(context);
}

inline c10::DataPtr allocate(c10::Allocator* allocator, size_t request) {
  c10::DataPtr pointer = torchs_allocate(allocator, request);
  if (!pointer.get()) return pointer;
  const auto* block = static_cast<Block*>(pointer.get_context());
  c10::DeleterFnPtr deleter = nullptr;
  if (torchs_deleter.compare_exchange_strong(deleter, pointer.get_deleter())) deleter = pointer.get_deleter();
  const bool is_as_expected = has_block(pointer, request) && pointer.compare_exchange_deleter(deleter, release);
  const LmpPinnedEvent event{reinterpret_cast<uint64_t>(pointer.get()),
                             is_as_expected ? static_cast<int64_t>(block->size_) : 0, static_cast<int64_t>(request)};
  listener(&event);
  return pointer;
}

// Whether an address is in a loaded library's segment of this type, with these permissions.
inline bool is_in_segment(const void* address, uint32_t type, uint32_t permissions) {
  struct Search {
    uintptr_t address;
    uint32_t type, permissions;
  } search{reinterpret_cast<uintptr_t>(address), type, permissions};
  const auto has_it = [](dl_phdr_info* library, size_t, void* data) -> int {
    const Search& search = *static_cast<Search*>(data);
    for (int index = 0; index < library->dlpi_phnum; ++index) {
      const auto& segment = library->dlpi_phdr[index];
      const bool is_inside = search.address - (library->dlpi_addr + segment.p_vaddr) < segment.p_memsz;
      if (is_inside && segment.p_type == search.type && (segment.p_flags & search.permissions)) return 1;
    }
    return 0;
  };
  return dl_iterate_phdr(has_it, &search);
}

// The loader makes most tables read-only once it has filled them in.
inline bool overwrite(void** slot, void* function) {
  const bool is_protected = is_in_segment(slot, PT_GNU_RELRO, PF_R);
  if (!is_in_segment(slot, PT_LOAD, PF_W)) return false;
  if (is_protected && mprotect(page_of(slot), 1, PROT_READ | PROT_WRITE) != 0) return false;
  __atomic_store_n(slot, function, __ATOMIC_RELEASE);
  // The loader protects whole pages only, so the last part of that segment shares its page with ordinary variables.
  const char* last_byte = static_cast<char*>(page_of(slot)) + sysconf(_SC_PAGESIZE) - 1;
  if (is_protected && is_in_segment(last_byte, PT_GNU_RELRO, PF_R)) mprotect(page_of(slot), 1, PROT_READ);
  return true;
}

// It starts no CUDA.
inline bool watch(void (*on_event)(const LmpPinnedEvent*)) noexcept try {
  c10::Allocator* allocator = at::detail::getCUDAHooks().getPinnedMemoryAllocator();
  if (!allocator || listener) return listener;
  // In the C++ ABI of Linux, a pointer to a virtual function begins with its offset in the table, plus one on x86.
  const auto member = &c10::Allocator::allocate;
  size_t offset;
  std::memcpy(&offset, &member, sizeof offset);
  void** slot = *reinterpret_cast<void***>(allocator) + offset / sizeof(void*);
  if (!is_in_segment(slot, PT_LOAD, PF_R) || !is_in_segment(*slot, PT_LOAD, PF_X)) return false;
  torchs_allocate = reinterpret_cast<decltype(torchs_allocate)>(*slot);
  listener = on_event;
  if (!overwrite(slot, reinterpret_cast<void*>(allocate))) listener = nullptr;
  return listener;
} catch (...) {
  return false;
}

}  // namespace pinned

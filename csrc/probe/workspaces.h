// Tells cuBLAS's workspaces from tensors. The allocator does not say who is asking, so we look at the native stack, and
// only for requests of the few sizes that torch gives a workspace.
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <unwind.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace workspaces {

struct CodeRange {
  uintptr_t begin, end;
};

inline auto& makers = *new std::vector<CodeRange>;

// CUBLAS_WORKSPACE_CONFIG is a list of :KiB:count, whose sum takes the place of the usual size.
inline size_t configured_size() {
  const char* setting = std::getenv("CUBLAS_WORKSPACE_CONFIG");
  size_t total = 0, kibibytes, count;
  for (int length; setting && std::sscanf(setting, ":%zu:%zu%n", &kibibytes, &count, &length) == 2; setting += length)
    total += 1024 * kibibytes * count;
  return total;
}

// Releases differ in which of these functions they have. False if this one has none.
inline bool find_makers() noexcept {
  void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return false;
  for (const char* name : {"_ZN2at4cuda24getCurrentCUDABlasHandleEv", "_ZN2at4cuda24getCurrentCUDABlasHandleEb",
                           "_ZN2at4cuda22getCUDABlasLtWorkspaceEv", "_ZN2at4cuda22getCUDABlasLtWorkspaceEm",
                           "_ZN2at4cuda25allocateCUDABlasWorkspaceEm"}) {
    void* function = dlsym(library, name);
    Dl_info info;
    ElfW(Sym)* symbol = nullptr;
    if (function && dladdr1(function, &info, reinterpret_cast<void**>(&symbol), RTLD_DL_SYMENT) && symbol) {
      const auto begin = reinterpret_cast<uintptr_t>(function);
      makers.push_back({begin, begin + symbol->st_size});
    }
  }
  return !makers.empty();
}

[[gnu::noinline, gnu::cold]] inline bool is_on_stack() {
  // A search takes microseconds, and a program may keep making tensors of a workspace's size. So each search in vain
  // runs up a millisecond of debt, and a thread that owes several seconds is not searched until time has paid that off.
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kDebtPerSearch{1}, kMostDebt{8192};
  constexpr int kMostFrames = 16;
  static thread_local Clock::time_point paid_off;
  const Clock::time_point now = Clock::now();
  if (paid_off > now + kMostDebt) return false;
  struct Search {
    int frames = 0;
    bool found = false;
  } search;
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* state) {
        Search& search = *static_cast<Search*>(state);
        const uintptr_t address = _Unwind_GetIP(context);
        for (const CodeRange& maker : makers) search.found |= maker.begin < address && address <= maker.end;
        return search.found || ++search.frames >= kMostFrames ? _URC_END_OF_STACK : _URC_NO_REASON;
      },
      &search);
  if (!search.found) paid_off = std::max(paid_off, now) + kDebtPerSearch;
  return search.found;
}

inline bool is_being_made(size_t request) {
  constexpr size_t kOfLt = 1 << 20, kBeforeHopper = (8 << 20) + (128 << 10), kSinceHopper = 32 << 20;
  static const size_t configured = configured_size();
  const bool has_the_size = request == kOfLt || request == kBeforeHopper || request == kSinceHopper;
  return (has_the_size || request == configured) && is_on_stack();
}

}  // namespace workspaces

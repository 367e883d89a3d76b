#include "system_calls.h"

#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdarg>
#include <cstddef>

#include "changes.h"
#include "confinement.h"
#include "interpose.h"
#include "lookup.h"

namespace dry_run {

extern "C" [[gnu::visibility("default")]] long replace_syscall(long number, ...) __asm__("syscall");

namespace {

using Arguments = std::array<long, 6>;
using Handler = long (*)(const Arguments&);

const char* text(long argument) { return reinterpret_cast<const char*>(argument); }

template <long kNumber, class Status, int kStatusAt, int kFlagsAt>
long look_up(const Arguments& a) {
  return stat_stored_path(a[0], text(a[1]), a[kFlagsAt], reinterpret_cast<Status*>(a[kStatusAt]),
                          [&](const char* stored) { return LIBC(syscall)(kNumber, a[0], stored, a[2], a[3], a[4]); });
}

// For a call that would go round the guard. Programs have another way for kernels that lack it.
long not_implemented(const Arguments&) { return errno = ENOSYS, -1; }

// clang-format off
constexpr std::pair<long, Handler> kFileCalls[] = {
    {SYS_openat, [](const Arguments& a) -> long { return open_file(a[0], text(a[1]), a[2], a[3]); }},
    {SYS_mkdirat, [](const Arguments& a) -> long { return make_folder(a[0], text(a[1]), a[2]); }},
    {SYS_unlinkat, [](const Arguments& a) -> long { return remove_entry(a[0], text(a[1]), a[2]); }},
    {SYS_symlinkat, [](const Arguments& a) -> long { return make_symbolic_link(text(a[0]), a[1], text(a[2])); }},
    {SYS_linkat, [](const Arguments& a) -> long { return make_hard_link(a[0], text(a[1]), a[2], text(a[3]), a[4]); }},
    {SYS_renameat, [](const Arguments& a) -> long { return move_entry(a[0], text(a[1]), a[2], text(a[3]), 0); }},
    {SYS_renameat2, [](const Arguments& a) -> long { return move_entry(a[0], text(a[1]), a[2], text(a[3]), a[4]); }},
    {SYS_newfstatat, look_up<SYS_newfstatat, struct stat, 2, 3>},
    {SYS_statx, look_up<SYS_statx, struct statx, 4, 2>},
    {kOpenat2, not_implemented},
    {kIoUringSetup, not_implemented},
#ifdef SYS_open  // newer architectures have only the calls above
    {SYS_open, [](const Arguments& a) -> long { return open_file(AT_FDCWD, text(a[0]), a[1], a[2]); }},
    {SYS_mkdir, [](const Arguments& a) -> long { return make_folder(AT_FDCWD, text(a[0]), a[1]); }},
    {SYS_unlink, [](const Arguments& a) -> long { return remove_entry(AT_FDCWD, text(a[0]), 0); }},
    {SYS_rmdir, [](const Arguments& a) -> long { return remove_entry(AT_FDCWD, text(a[0]), AT_REMOVEDIR); }},
    {SYS_symlink, [](const Arguments& a) -> long { return make_symbolic_link(text(a[0]), AT_FDCWD, text(a[1])); }},
    {SYS_link, [](const Arguments& a) -> long { return make_hard_link(AT_FDCWD, text(a[0]), AT_FDCWD, text(a[1]), 0); }},
    {SYS_rename, [](const Arguments& a) -> long { return move_entry(AT_FDCWD, text(a[0]), AT_FDCWD, text(a[1]), 0); }},
#endif
};
// clang-format on

long make_call(long number, const Arguments& a) {
  for (const auto& [known, handle] : kFileCalls)
    if (number == known && is_guarding()) return handle(a);
  return LIBC(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

void on_caught_call(int, siginfo_t* details, void* context) {
  constexpr int kFromSeccomp = 1;  // SYS_SECCOMP
  if (details->si_code != kFromSeccomp) {
    signal(SIGSYS, SIG_DFL);
    raise(SIGSYS);
    return;
  }
  auto& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
#ifdef __x86_64__
  auto* registers = machine.gregs;
  constexpr int kArguments[] = {REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9}, kResult = REG_RAX;
#else
  auto* registers = machine.regs;
  constexpr int kArguments[] = {0, 1, 2, 3, 4, 5}, kResult = 0;
#endif
  Arguments arguments;
  for (int i = 0; i < 6; ++i) arguments[i] = registers[kArguments[i]];
  const int error_before = errno;
  const long result = make_call(details->si_syscall, arguments);
  registers[kResult] = result == -1 ? -errno : result;
  errno = error_before;
}

struct Code {
  uintptr_t begin, end;
  bool holds(uintptr_t address) const { return begin <= address && address < end; }
};

// The code of the shared library that holds an address. Empty for the main program.
Code library_code_at(uintptr_t address) {
  Code code{address, address};
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) -> int {
        auto& found = *static_cast<Code*>(data);
        for (int i = 0; *library->dlpi_name && i < library->dlpi_phnum; ++i) {
          const auto& segment = library->dlpi_phdr[i];
          const Code one{library->dlpi_addr + segment.p_vaddr, library->dlpi_addr + segment.p_vaddr + segment.p_memsz};
          if (segment.p_type == PT_LOAD && one.holds(found.begin)) return found = one, 1;
        }
        return 0;
      },
      &code);
  return code;
}

// Has the kernel raise SIGSYS for file calls made from `first` to `last`, which differ in their low 32 bits only.
// Children inherit a filter and cannot drop it, which is why it is kept to one library's addresses.
void add_filter(uintptr_t first, uintptr_t last) {
  constexpr uint32_t kLowHalf = offsetof(seccomp_data, instruction_pointer), kHighHalf = kLowHalf + 4;
  const sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  std::vector<sock_filter> program = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kHighHalf),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, uint32_t(first >> 32), 1, 0),
      allow,
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kLowHalf),
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, uint32_t(first), 1, 0),
      allow,
      BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, uint32_t(last), 0, 1),
      allow,
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
  };
  for (const auto& [number, handle] : kFileCalls) {
    program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, uint32_t(number), 0, 1));
    program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP));
  }
  program.push_back(allow);
  const sock_fprog filter{static_cast<unsigned short>(program.size()), program.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

}  // namespace

void catch_system_calls_of(const void* caller) {
  constexpr int kMostLibraries = 16;
  thread_local Code caught[kMostLibraries];
  thread_local int count = 0;
  const auto address = reinterpret_cast<uintptr_t>(caller);
  if (count == kMostLibraries || std::any_of(caught, caught + count, [&](Code one) { return one.holds(address); }))
    return;
  const Code code = library_code_at(address);
  if (code.begin == code.end) return;
  caught[count++] = code;
  if (code.holds(reinterpret_cast<uintptr_t>(dlsym(RTLD_DEFAULT, "Py_Main")))) return;  // Python always uses libc

  struct sigaction action = {};
  action.sa_sigaction = on_caught_call;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSYS, &action, nullptr);
  sigaddset(&action.sa_mask, SIGSYS);
  pthread_sigmask(SIG_UNBLOCK, &action.sa_mask, nullptr);
  for (uintptr_t first = code.begin; first <= code.end; first = (first | UINT32_MAX) + 1)
    add_filter(first, std::min<uintptr_t>(code.end, first | UINT32_MAX));
}

long replace_syscall(long number, ...) {
  Arguments arguments;
  va_list rest;
  va_start(rest, number);
  for (long& argument : arguments) argument = va_arg(rest, long);
  va_end(rest);
  return make_call(number, arguments);
}

}  // namespace dry_run

#include "confinement.h"

#include <dirent.h>
#include <elf.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <string_view>

#include "../export.h"
#include "run.h"
#include "view.h"

namespace dry_run {
namespace {

// Landlock's interface, from <linux/landlock.h>, which came with Linux 5.13.
constexpr long kCreateRuleset = 444, kAddRule = 445, kRestrictSelf = 446;
constexpr uint64_t kWriteFile = 1 << 1, kRemoveAndMake = 0x1ff << 4, kMoveBetweenFolders = 1 << 13, kTruncate = 1 << 14;
struct [[gnu::packed]] PathRule {
  uint64_t rights;
  int32_t descriptor;
};

long landlock_version() { return syscall(kCreateRuleset, nullptr, 0, /*LANDLOCK_CREATE_RULESET_VERSION*/ 1); }

// What a process may write whatever is kept: the scratch folder, devices, and the files that it was given open.
std::vector<std::string> always_writable(const Run& run) {
  std::vector<std::string> paths{run.folder, "/proc"};
  for (const auto& [name, type] : names_in("/dev"))
    if (name != "shm" && type != IFTODT(S_IFLNK)) paths.push_back("/dev/" + name);
  for (const auto& [number, type] : names_in("/proc/self/fd"))
    if (const int flags = fcntl(std::stoi(number), F_GETFL); flags >= 0 && (flags & O_ACCMODE) != O_RDONLY)
      paths.push_back("/proc/self/fd/" + number);
  return paths;
}

bool allow_writes_only_to(const std::vector<std::string>& paths) {
  const long version = landlock_version();
  const uint64_t on_files = kWriteFile | (version >= 3 ? kTruncate : 0);
  const uint64_t on_folders = on_files | kRemoveAndMake | (version >= 2 ? kMoveBetweenFolders : 0);
  const int rules = syscall(kCreateRuleset, &on_folders, sizeof on_folders, 0);
  if (rules < 0) return false;
  for (const std::string& path : paths) {
    struct stat status;
    const int descriptor = open(path.empty() ? "/" : path.c_str(), O_PATH | O_CLOEXEC);
    if (descriptor < 0) continue;
    const PathRule rule{fstat(descriptor, &status) == 0 && S_ISDIR(status.st_mode) ? on_folders : on_files, descriptor};
    syscall(kAddRule, rules, /*LANDLOCK_RULE_PATH_BENEATH*/ 1, &rule, 0);  // it declines pipes, which need no rule
    close(descriptor);
  }
  const bool is_confined = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && syscall(kRestrictSelf, rules, 0) == 0;
  close(rules);
  return is_confined;
}

// A seccomp program under which some system calls fail.
class Refusals {
 public:
  void add(std::initializer_list<long> calls, int error) {
    for (const long call : calls) append({load(offsetof(seccomp_data, nr)), unless_equal(call, 1), fail(error)});
  }

  // Only where the low half of an argument has one of these bits.
  void add_if_any_bit(long call, int argument, uint32_t bits, int error) {
    append({load(offsetof(seccomp_data, nr)), unless_equal(call, 3), load_argument(argument),
            BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, 0, 1), fail(error)});
  }

  void add_unless_equal(long call, int argument, uint32_t value, int error) {
    append({load(offsetof(seccomp_data, nr)), unless_equal(call, 3), load_argument(argument),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0), fail(error)});
  }

  bool enforce() {
    append({BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)});
    const sock_fprog filter{static_cast<unsigned short>(program_.size()), program_.data()};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
  }

 private:
  static sock_filter load(uint32_t offset) { return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset); }
  static sock_filter load_argument(int number) { return load(offsetof(seccomp_data, args) + 8 * number); }
  static sock_filter fail(uint32_t error) { return BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error); }
  static sock_filter unless_equal(uint32_t value, uint8_t skip) {
    return BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skip);
  }
  void append(std::initializer_list<sock_filter> steps) { program_.insert(program_.end(), steps); }

  std::vector<sock_filter> program_;
};

// Landlock does not cover a file's mode, owner, times or attributes, nor in its first versions truncation.
void refuse_alterations(Refusals* refusals) {
  constexpr long kFchmodat2 = 452, kSetxattrat = 463, kRemovexattrat = 466;
  refusals->add(
      {SYS_fchmod, SYS_fchmodat, kFchmodat2, SYS_fchown, SYS_fchownat, SYS_utimensat, SYS_truncate, SYS_setxattr,
       SYS_lsetxattr, SYS_fsetxattr, kSetxattrat, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr, kRemovexattrat},
      EROFS);
#ifdef SYS_open  // newer architectures have only the calls above
  refusals->add({SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat}, EROFS);
#endif
}

// For a kernel with no Landlock. seccomp cannot read paths, so kept files are refused too.
void refuse_all_writes(Refusals* refusals) {
  constexpr uint32_t kWrites = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;
  refusals->add_if_any_bit(SYS_openat, 2, kWrites, EROFS);
  refusals->add({SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_symlinkat, SYS_linkat, SYS_renameat, SYS_renameat2},
                EROFS);
#ifdef SYS_open
  refusals->add_if_any_bit(SYS_open, 1, kWrites, EROFS);
  refusals->add({SYS_creat, SYS_mkdir, SYS_mknod, SYS_unlink, SYS_rmdir, SYS_symlink, SYS_link, SYS_rename}, EROFS);
#endif
}

std::string head_of(const char* stored) {
  std::string head(4096, '\0');
  const int descriptor = open(stored, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  head.resize(descriptor < 0 ? 0 : std::max<ssize_t>(read(descriptor, head.data(), head.size()), 0));
  if (descriptor >= 0) close(descriptor);
  return head;
}

}  // namespace

bool makes_own_system_calls(const char* stored) {
  std::string head = head_of(stored);
  if (head.starts_with("#!")) {
    const size_t begin = std::min(head.find_first_not_of(" \t", 2), head.size());
    head = head_of(head.substr(begin, head.find_first_of(" \t\n", begin) - begin).c_str());
  }
  Elf64_Ehdr header;
  if (!head.starts_with(ELFMAG) || head.size() < sizeof header) return false;
  std::memcpy(&header, head.data(), sizeof header);
  // Go's runtime goes round libc even where it is linked to it. This is the note that holds its build's id.
  if (head.find(std::string_view("\4\0\0\0Go\0\0", 8)) != head.npos) return true;
  Elf64_Phdr segment;
  for (size_t i = 0, at = header.e_phoff; i < header.e_phnum && at <= head.size() - sizeof segment; ++i) {
    std::memcpy(&segment, head.data() + at, sizeof segment);
    if (segment.p_type == PT_INTERP) return false;  // the loader, which preloads the guard
    at += sizeof segment;
  }
  return true;
}

bool confine_strictly() {
  std::vector<std::string> writable = always_writable(*run());
  writable.insert(writable.end(), run()->kept.begin(), run()->kept.end());
  Refusals refusals;
  refusals.add({kIoUringSetup, kOpenat2}, ENOSYS);
  refuse_alterations(&refusals);
  if (!allow_writes_only_to(writable)) refuse_all_writes(&refusals);
  if (!run()->allows_network) {
    refusals.add_unless_equal(SYS_connect, 5, kAllowedByGuard, ECONNREFUSED);
    refusals.add_if_any_bit(SYS_socket, 1, SOCK_DGRAM, EACCES);  // these send with no connection
  }
  return refusals.enforce();
}

// Called by each of a run's first processes, just before it starts the program. Its descendants inherit the limits.
EXPORT void line_memprof_confine(const char* folder) {
  if (landlock_version() < 2) return;  // the first version refuses every move between folders, even in the shadow tree
  const Run& run = *read_run(folder);
  std::vector<std::string> writable = always_writable(run);
  writable.insert(writable.end(), run.writable.begin(), run.writable.end());
  allow_writes_only_to(writable);
}

}  // namespace dry_run

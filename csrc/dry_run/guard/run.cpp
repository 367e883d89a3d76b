#include "run.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "../export.h"

namespace dry_run {
namespace {

const Run* current_run = nullptr;
thread_local int unguarded_depth = 0;

void lock_file(int descriptor, int how) {
  while (flock(descriptor, how) != 0 && errno == EINTR) {
  }
}

}  // namespace

// A trial that was forked calls it again, to leave the run of the process that it was forked from.
EXPORT [[gnu::constructor(101)]] void line_memprof_join_run() {
  const char* folder = std::getenv("LINE_MEMPROF_DRY_RUN_SCRATCH");
  if (!folder) return;
  Unguarded unguarded;
  hold_while_alive(std::string(folder) + "/alive", false);
  current_run = read_run(folder);
}

const Run* run() { return current_run; }

// Each setting is a letter that names it, its value, and a NUL. A process that starts after its run has been cleared
// away finds none, and so may change nothing.
const Run* read_run(const std::string& folder) {
  auto* found = new Run{folder};  // never destroyed: files are written during exit
  FILE* settings = std::fopen((folder + "/settings").c_str(), "re");
  if (!settings) return found;
  char* setting = nullptr;
  for (size_t room = 0; getdelim(&setting, &room, '\0', settings) > 0;) {
    if (*setting == 'K') found->kept.push_back(setting + 1);
    if (*setting == 'W') found->writable.push_back(setting + 1);
    if (*setting == 'V') found->variables.push_back(setting + 1);
    if (*setting == 'S') found->searches.push_back(setting + 1);
    if (*setting == 'L') found->launchers.push_back(setting + 1);
    if (*setting == 'N') found->allows_network = true;
  }
  std::free(setting);
  std::fclose(settings);
  return found;
}

bool is_guarding() { return current_run && unguarded_depth == 0; }

Unguarded::Unguarded() { ++unguarded_depth; }
Unguarded::~Unguarded() { --unguarded_depth; }

RunLock::RunLock(const char* name)
    : descriptor_(open((run()->folder + "/" + name).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
  // A program that has closed its stdin or stdout counts on getting that number for the next file that it opens.
  if (descriptor_ >= 0 && descriptor_ <= STDERR_FILENO)
    close(std::exchange(descriptor_, fcntl(descriptor_, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
  lock_file(descriptor_, LOCK_EX);
}

RunLock::~RunLock() {
  const int error = errno;
  flock(descriptor_, LOCK_UN);  // closing is not enough if another thread has forked meanwhile
  close(descriptor_);
  errno = error;
}

void* hold_while_alive(const std::string& path, bool writable) {
  constexpr size_t kPage = 4096;
  const int descriptor = open(path.c_str(), O_CLOEXEC | (writable ? O_RDWR | O_CREAT : O_RDONLY), 0600);
  if (descriptor < 0) return nullptr;
  lock_file(descriptor, LOCK_SH);
  const bool is_sized = !writable || posix_fallocate(descriptor, 0, kPage) == 0;
  const int access = writable ? PROT_READ | PROT_WRITE : PROT_READ;
  void* page = is_sized ? mmap(nullptr, kPage, access, MAP_SHARED, descriptor, 0) : MAP_FAILED;
  close(descriptor);
  return page == MAP_FAILED ? nullptr : page;
}

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
}

bool is_kept(const std::string& path) {
  return is_within(path, run()->folder) ||
         std::ranges::any_of(run()->kept, [&](const std::string& kept) { return is_within(path, kept); });
}

bool holds_kept(const std::string& path) {
  return is_kept(path) ||
         std::ranges::any_of(run()->kept, [&](const std::string& kept) { return is_within(kept, path); });
}

void note_in_trial(const char* name, std::string_view entry) {
  const char* folder = std::getenv("LINE_MEMPROF_DRY_RUN_TRIAL");
  if (!folder) return;
  const int error = errno;
  const int note = open((std::string(folder) + "/" + name).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  if (!entry.empty()) dprintf(note, "%.*s%c", int(entry.size()), entry.data(), '\0');
  close(note);
  errno = error;
}

void say(std::string message) {
  std::ranges::replace_if(message, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, '?');
  dprintf(STDERR_FILENO, "line_memprof: dry run: %s\n", message.c_str());
}

}  // namespace dry_run

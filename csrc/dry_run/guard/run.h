// The scratch folder that all the processes of one dry run share. line_memprof/dry_run/scratch.py makes it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace dry_run {

struct Run {
  std::string folder;
  std::vector<std::string> kept;       // paths at and below which changes are real, as they are in `folder`
  std::vector<std::string> writable;   // those at and below which the kernel lets the guard itself write
  std::vector<std::string> variables;  // NAME=value: a child that lacks one is given it again
  std::vector<std::string> searches;   // NAME=value, where the value has to come first in a list of paths
  std::vector<std::string> launchers;  // the addresses at which a launcher outside the run listens
  bool allows_network = false;

  std::string shadow() const { return folder + "/files"; }
};

// Null in a process that belongs to no run.
const Run* run();
const Run* read_run(const std::string& folder);

// Whether this thread's calls are the program's, and so have to be guarded.
bool is_guarding();

// While one exists, this thread's calls reach the real files and the real network.
class Unguarded {
 public:
  Unguarded();
  ~Unguarded();
};

// Excludes the run's other threads and processes. Make an Unguarded first.
class RunLock {
 public:
  explicit RunLock(const char* name = "lock");
  ~RunLock();

 private:
  int descriptor_;
};

// Keeps a shared lock on a file until this process ends or calls exec, and gives the file's first page, or null.
// The mapping holds the lock, so a program that closes every descriptor does not release it.
void* hold_while_alive(const std::string& path, bool writable);

bool is_within(std::string_view path, std::string_view folder);
// Whether changes to this path are real.
bool is_kept(const std::string& path);
// Whether that is so for this path or for anything below it.
bool holds_kept(const std::string& path);

// In a trial of `fit` or `advise`, makes a file of this name for line_memprof/dry_run/mishaps.py, and adds any entry.
void note_in_trial(const char* name, std::string_view entry = {});

// Writes one line on stderr. Control characters, which the program's file names may hold, are replaced.
void say(std::string message);

}  // namespace dry_run

// The run's last line, which says how many changes to files were held back.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "../export.h"
#include "run.h"
#include "view.h"

namespace dry_run {
namespace {

struct HeldBack {
  std::vector<std::string> written;
  size_t moved_or_deleted = 0;
};

size_t real_files_at(const std::string& path) {
  struct stat status;
  if (lstat(path.c_str(), &status) != 0) return 0;
  size_t count = !S_ISDIR(status.st_mode);
  if (S_ISDIR(status.st_mode))
    for (const auto& [name, type] : names_in(path)) count += real_files_at(path + "/" + name);
  return count;
}

// A file is copied as soon as it is opened for writing, which programs also do to lock it or only to read it.
bool is_unchanged_copy(const Entry& file) {
  struct stat ours, real;
  if (lstat(file.stored.c_str(), &ours) != 0 || lstat(file.path.c_str(), &real) != 0) return false;
  const bool has_same_time = ours.st_mtim.tv_sec == real.st_mtim.tv_sec && ours.st_mtim.tv_nsec == real.st_mtim.tv_nsec;
  return ours.st_size == real.st_size && ours.st_mode == real.st_mode && (has_same_time || ours.st_size == 0);
}

// Weights that were not downloaded: see line_memprof/dry_run/hollow.py.
bool is_hollow(const Entry& file) {
  struct stat status;
  return stat(file.stored.c_str(), &status) == 0 && S_ISREG(status.st_mode) && (status.st_mode & S_ISVTX);
}

void count(const Entry& folder, HeldBack* held_back) {
  for (const auto& [name, type] : names_in(shadow_of(folder.path))) {
    if (name == "__pycache__") continue;  // Python's own doing, and no result of the program's
    const Entry entry = child_of(folder, name);
    const bool is_file = entry.source == Source::kShadow && (S_ISREG(entry.mode) || S_ISLNK(entry.mode));
    if (entry.is_folder()) count(entry, held_back);
    else if (!entry.exists() || entry.source == Source::kBorrowed)
      held_back->moved_or_deleted += real_files_at(entry.path);
    // Shared memory that is still open is no result of the program's.
    else if (is_file && !is_unchanged_copy(entry) && !is_hollow(entry) && parent_of(entry.path) != "/dev/shm")
      held_back->written.push_back(entry.path);
  }
}

std::string folder_of_all(const std::vector<std::string>& paths) {
  std::string folder = parent_of(paths.front());
  for (const std::string& path : paths)
    while (!is_within(path, folder)) folder = parent_of(folder);
  return folder;
}

std::string sentence_about(const HeldBack& held_back) {
  const size_t written = held_back.written.size(), gone = held_back.moved_or_deleted, total = written + gone;
  std::string sentence = std::to_string(total) + (total == 1 ? " file was" : " files were") + " held back";
  if (gone) sentence += " (" + std::to_string(gone) + " that the program moved or deleted)";
  if (written) sentence += ", and what the run wrote can be read in " + shadow_of(folder_of_all(held_back.written));
  return sentence + " (use --keep PATH for real changes).";
}

}  // namespace

// Called as a process ends. It acts in the last of those that the user started, and not in their children.
EXPORT [[gnu::destructor]] void line_memprof_report_held_back() {
  if (!is_guarding()) return;
  Unguarded unguarded;
  if (unlink((run()->folder + "/leaders/" + std::to_string(getpid())).c_str()) != 0) return;
  RunLock lock;
  if (!names_in(run()->folder + "/leaders").empty()) return;
  HeldBack held_back;
  count(resolve(AT_FDCWD, "/", LastLink::kFollow), &held_back);
  if (held_back.moved_or_deleted || !held_back.written.empty()) say(sentence_about(held_back));
}

}  // namespace dry_run

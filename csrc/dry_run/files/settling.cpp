// The end of a run: what turned out to be part of a pretend checkpoint leaves the real tree, and the rest enters it.
// The program's view stays the same, so this may be done more than once, and while some of its children still run.
#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "../export.h"
#include "changes.h"
#include "formats.h"
#include "rules.h"
#include "run.h"

namespace dry_run {
namespace {

constexpr size_t kNamesShown = 3;

struct Outcome {
  std::vector<std::string> left_alone, discarded, set_aside;
};

// Every entry of the shadow tree in this folder, those that mark something as gone included.
std::vector<Entry> shadow_entries(const Entry& folder) {
  std::vector<Entry> entries;
  for (const auto& [name, type] : names_in(shadow_of(folder.path))) entries.push_back(child_of(folder, name));
  return entries;
}

bool is_pretend_weights(const Entry& entry) {
  return entry.source != Source::kReal && S_ISREG(entry.mode) && is_weights(entry.stored, entry.path);
}

bool has_pretend_checkpoint(const Entry& entry, bool companions_count) {
  if (!entry.is_folder()) {
    const bool is_companion = entry.exists() && kind_by_name(entry.path) == FileKind::kCompanion;
    return is_pretend_weights(entry) || (companions_count && is_companion);
  }
  return std::ranges::any_of(shadow_entries(entry),
                             [&](auto& one) { return has_pretend_checkpoint(one, companions_count); });
}

// line_memprof/dry_run/hollow.py marks the weights that it did not download with the sticky bit.
bool has_hollow_file(const Entry& entry) {
  if (!entry.is_folder()) return entry.source == Source::kShadow && S_ISREG(entry.mode) && (entry.mode & S_ISVTX);
  return std::ranges::any_of(shadow_entries(entry), has_hollow_file);
}

// A new `local_dir` of huggingface_hub's. Its licence and its locks are no logs, and a program may take the folder
// for a finished download.
bool is_hollow_download(const Entry& folder) {
  if (is_common_folder(folder.path) || (folder.has_real && !was_made_by_run(folder.path))) return false;
  return resolve(AT_FDCWD, (folder.path + "/.cache/huggingface").c_str(), LastLink::kKeep).is_folder() &&
         has_hollow_file(folder);
}

// Whether the run made all of a real folder, and put no log in it.
bool is_disposable(const Entry& folder) {
  if (!was_made_by_run(folder.path)) return false;
  for (const auto& [name, type] : names_in(folder.path)) {
    const Entry child = child_of(folder, name);
    if (child.source != Source::kReal) return false;
    if (child.is_folder() ? !is_disposable(child)
                          : !was_made_by_run(child.path) || kind_by_name(name) == FileKind::kLog ||
                                !may_change(child, Change::kRemove))
      return false;
  }
  return true;
}

void withdraw_folder(const Entry& folder) {
  make_shadow_parents(folder.path + "/");
  for (const auto& [name, type] : names_in(folder.path)) {
    const Entry child = child_of(folder, name);
    if (child.is_folder()) withdraw_folder(child);
    else if (was_made_by_run(child.path)) withdraw(child);
  }
  rmdir(folder.path.c_str());  // fails if a real job has just saved here
}

// A real run would take a folder with no weights, or a config.json with none, for a checkpoint to resume from.
void withdraw_remains(const Entry& folder) {
  if (folder.source != Source::kReal || !folder.is_folder()) return;
  if (is_hollow_download(folder)) return withdraw_folder(folder);
  const bool is_common = is_common_folder(folder.path);
  if (!is_common && has_pretend_checkpoint(folder, false) && is_disposable(folder)) return withdraw_folder(folder);
  const auto entries = shadow_entries(folder);
  for (const Entry& entry : entries) withdraw_remains(entry);
  if (is_common || std::ranges::none_of(entries, is_pretend_weights)) return;
  for (const auto& [name, child] : children_of(folder))
    if (child.source == Source::kReal && !child.is_folder() && kind_by_name(name) == FileKind::kCompanion &&
        was_made_by_run(child.path) && may_change(child, Change::kRemove))
      withdraw(child);
}

// Makes the real folders that lead to `path`, unless something else is in the way.
bool make_real_parents(const std::string& path) {
  const std::string folder = parent_of(path);
  struct stat status;
  if (folder.empty()) return true;
  if (!make_real_parents(folder)) return false;
  if (lstat(folder.c_str(), &status) == 0) return S_ISDIR(status.st_mode);
  return mkdir(folder.c_str(), 0777) == 0;
}

bool may_publish(const Entry& entry, bool is_beside_weights) {
  struct stat real;
  const FileKind kind = kind_by_name(entry.path);
  const bool covers_real = lstat(entry.path.c_str(), &real) == 0;
  if (S_ISLNK(entry.mode)) {
    const Entry aim = resolve(AT_FDCWD, entry.path.c_str(), LastLink::kFollow);
    if (covers_real || kind == FileKind::kWeights || aim.source != Source::kReal || !entry.is_in_real_folder)
      return false;
    if (is_within(aim.path, run()->folder)) return false;  // it is about to be deleted
    return aim.is_folder() ? !holds_weights(aim.path, 2) && !has_pretend_checkpoint(aim, true)
                           : may_change(aim, Change::kWrite);
  }
  if (!S_ISREG(entry.mode) || is_pretend_weights(entry)) return false;
  const bool is_rotated_log = kind == FileKind::kLog && parent_of(entry.stored) == parent_of(entry.path);
  if (entry.source == Source::kBorrowed && !is_rotated_log) return false;
  if (kind != FileKind::kLog) {
    if (is_beside_weights) return false;
    if (kind == FileKind::kCompanion && holds_weights(parent_of(entry.path), 0)) return false;
  }
  if (!covers_real) return true;
  if (kind == FileKind::kLog) return S_ISREG(real.st_mode) && !is_weights(entry.path, entry.path);
  const Entry covered{.path = entry.path, .stored = entry.path, .source = Source::kReal, .mode = real.st_mode};
  return S_ISREG(real.st_mode) && may_change(covered, Change::kWrite);
}

void find_publishable(const Entry& folder, std::vector<Entry>* found) {
  if (is_hollow_download(folder)) return;
  if (numbered_folder_of(folder.path) == folder.path && !folder.path.empty() &&
      (has_pretend_checkpoint(folder, true) || holds_weights(folder.path, 2)))
    return;
  const bool is_checkpoint = !is_common_folder(folder.path) && has_pretend_checkpoint(folder, false);
  for (const Entry& entry : shadow_entries(folder)) {
    // The folders inside a pretend checkpoint are parts of it, unless logs are kept there.
    if (entry.is_folder()) {
      std::vector<Entry> inside;
      find_publishable(entry, &inside);
      for (const Entry& one : inside)
        if (!is_checkpoint || kind_by_name(one.path) == FileKind::kLog) found->push_back(one);
    } else if (may_publish(entry, is_checkpoint)) {
      found->push_back(entry);
    }
  }
}

// All are copied before any is put in place, since a rotated log is still stored under its old name.
void publish(const std::vector<Entry>& entries) {
  std::vector<std::pair<std::string, std::string>> copies;
  for (const Entry& entry : entries) {
    const std::string copy = parent_of(entry.path) + "/.memprof-" + name_of(staging_name());
    if (!make_real_parents(entry.path)) continue;
    if ((S_ISLNK(entry.mode) ? symlink(link_target(entry.stored).c_str(), copy.c_str())
                             : copy_file(entry.stored, copy, true)) == 0)
      copies.emplace_back(copy, entry.path);
  }
  for (const auto& [copy, path] : copies) {
    if (rename(copy.c_str(), path.c_str()) != 0) unlink(copy.c_str());
    else note_made(path);
  }
}

bool is_published(const Entry& entry) { return entry.has_real && was_made_by_run(entry.path); }

void describe(const Entry& folder, Outcome* outcome) {
  for (const Entry& entry : shadow_entries(folder)) {
    if (entry.is_folder()) describe(entry, outcome);
    else if (is_published(entry)) continue;
    else if (entry.has_real) outcome->left_alone.push_back(entry.path);
    else if (is_pretend_weights(entry)) outcome->discarded.push_back(entry.path);
    else if (entry.source == Source::kShadow && S_ISREG(entry.mode)) outcome->set_aside.push_back(entry.path);
  }
}

void say(const std::string& what, const std::vector<std::string>& paths) {
  if (paths.empty()) return;
  const std::string start = run()->common_folders.front() + "/";
  std::string line = "line_memprof: dry run: " + what + ": ";
  for (size_t i = 0; i < std::min(paths.size(), kNamesShown); ++i)
    line += (i ? ", " : "") + paths[i].substr(paths[i].starts_with(start) ? start.size() : 0);
  if (paths.size() > kNamesShown) line += " and " + std::to_string(paths.size() - kNamesShown) + " more";
  std::ranges::replace_if(line, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, '?');
  std::fprintf(stderr, "%s\n", line.c_str());
}

// Leaves only what a user might want back: the small files that were set aside.
void prune(const Entry& folder) {
  for (const Entry& entry : shadow_entries(folder)) {
    if (entry.is_folder()) prune(entry);
    else if (entry.source != Source::kShadow || !S_ISREG(entry.mode) || is_pretend_weights(entry) ||
             is_published(entry))
      unlink(shadow_of(entry.path).c_str());
  }
  rmdir(shadow_of(folder.path).c_str());
}

Entry root() { return resolve(AT_FDCWD, "/", LastLink::kFollow); }

void settle() {
  if (run()->is_strict || !has_shadow()) return;
  std::vector<Entry> publishable;
  find_publishable(root(), &publishable);
  std::erase_if(publishable, [](const Entry& entry) {
    // One that an earlier settling wrote is written again only if the run has changed it since.
    struct stat ours, real;
    return lstat(entry.stored.c_str(), &ours) == 0 && lstat(entry.path.c_str(), &real) == 0 && is_published(entry) &&
           (entry.source == Source::kBorrowed || std::pair(ours.st_mtim.tv_sec, ours.st_mtim.tv_nsec) <=
                                                     std::pair(real.st_mtim.tv_sec, real.st_mtim.tv_nsec));
  });
  publish(publishable);
  withdraw_remains(root());
}

}  // namespace

// Called as a process ends. It acts in those that the user started, and not in their children.
EXPORT [[gnu::destructor]] void line_memprof_settle_files() {
  if (!is_guarding()) return;
  Unguarded unguarded;
  if (unlink((run()->folder + "/leaders/" + std::to_string(getpid())).c_str()) != 0 || run()->is_strict) return;
  RunLock lock;
  if (!names_in(run()->folder + "/leaders", 1).empty()) return;  // the last rank to end does it
  settle();
  Outcome outcome;
  describe(root(), &outcome);
  say("large tensors are not real, so these were saved for this run only", outcome.discarded);
  say("the program changed or deleted these for this run only, and the real ones are as they were", outcome.left_alone);
  say("set aside in " + run()->shadow() + ", as parts of pretend checkpoints", outcome.set_aside);
}

// For a run whose processes have all ended, from a process outside any run.
EXPORT void line_memprof_clear_run(const char* folder) {
  Unguarded unguarded;
  if (run() || !join_run(folder)) return;
  settle();
  if (run()->is_strict) remove_tree(run()->shadow());
  else prune(root());
  leave_run();
}

}  // namespace dry_run

#include "changes.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <utility>

#include "../export.h"
#include "lookup.h"
#include "run.h"

namespace dry_run {
namespace {

// One change at a time, so that what was found about an entry still holds when it is acted on.
struct Changing {
  Unguarded unguarded;
  RunLock lock;
};

// The paths that this thread has made, each ending in a NUL, for the innermost of the downloads that it is in.
struct Notes {
  std::string paths;
  Notes* outer;
};
thread_local Notes* notes;

void note_written(const std::string& path) {
  if (notes) notes->paths.append(path.c_str(), path.size() + 1);
}

int refuse(int error) { return errno = error, -1; }

// Like `resolve`, and also follows /proc/self/fd/5 to a real file that is open for reading. One that is open for
// writing has passed the guard, or is the user's own choice, as stdout is. ESTALE if the run has since moved or
// replaced it.
Entry resolve_to_change(int folder, const char* path, LastLink last_link) {
  const Entry entry = resolve(folder, path, last_link);
  struct stat link, file;
  if (entry.source != Source::kKernel || last_link != LastLink::kFollow) return entry;
  const char* name = entry.path == "/dev/stdin" ? "/proc/self/fd/0" : entry.path.c_str();
  if (lstat(name, &link) != 0 || (link.st_mode & S_IWUSR) || stat(name, &file) != 0) return entry;
  const std::string target = link_target(name);
  if (!S_ISREG(file.st_mode) || file.st_nlink == 0 || !target.starts_with('/') || is_kept(target)) return entry;
  const Entry found = resolve(AT_FDCWD, target.c_str(), LastLink::kKeep);
  return found.stored == target ? found : Entry{.error = ESTALE};
}

// The shadow tree would allow what the real folder's permissions do not.
bool parent_is_writable(const Entry& entry) {
  return !entry.is_in_real_folder || faccessat(AT_FDCWD, (parent_of(entry.path) + "/").c_str(), W_OK, AT_EACCESS) == 0;
}

// Puts a new entry at `path`, in place of any that is there. `make` creates it at the name that it is given.
template <class Make>
int put(const std::string& path, const Make& make) {
  if (!is_kept(path)) {
    const std::string staged = staging_name();
    note_written(path);
    return make(staged.c_str()) == 0 ? put_in_shadow(staged, path) : -1;
  }
  if (make_parents(path) != 0) return -1;  // so far they may be in the shadow tree alone
  if (make(path.c_str()) == 0) return 0;
  if (errno != EEXIST) return -1;
  const std::string beside = parent_of(path) + "/.memprof-" + name_of(staging_name());
  return make(beside.c_str()) == 0 ? rename(beside.c_str(), path.c_str()) : -1;
}

template <class Make>
int create(const Entry& entry, const Make& make) {
  if (entry.error) return refuse(entry.error);
  if (entry.source == Source::kKernel) return make(entry.stored.c_str());
  if (entry.exists()) return refuse(EEXIST);
  if (is_kept(entry.path)) return make_parents(entry.path) == 0 ? make(entry.path.c_str()) : -1;
  return parent_is_writable(entry) ? put(entry.path, make) : -1;
}

int put_copy(const Entry& from, const std::string& path, bool with_content = true) {
  return put(path, [&](const char* name) {
    if (S_ISLNK(from.mode)) return symlink(link_target(from.stored).c_str(), name);
    return S_ISREG(from.mode) ? copy_file(from.stored, name, with_content) : mknod(name, from.mode, 0);
  });
}

// Whether the run has to get a copy of its own before it changes this.
bool needs_copy(const Entry& file) {
  return file.source == Source::kBorrowed || (file.source == Source::kReal && !is_kept(file.path));
}

// A new folder is empty, so it hides whatever a real folder of that name holds.
int stage_folder(const char* staged, const Entry& entry, mode_t mode) {
  if (mkdir(staged, mode | S_IRWXU) != 0) return -1;
  struct stat real;
  if (!entry.has_real || lstat(entry.path.c_str(), &real) != 0 || !S_ISDIR(real.st_mode)) return 0;
  for (const auto& [name, type] : names_in(entry.path))
    if (stage_gone_mark(staged + ("/" + name)) != 0) return -1;
  return 0;
}

int remove_found(const Entry& entry) {
  if (!parent_is_writable(entry)) return -1;
  if (is_kept(entry.path)) return std::remove(entry.path.c_str());
  if (entry.has_real) return mark_as_gone(entry.path);
  remove_tree(shadow_of(entry.path));
  return 0;
}

// Gives a file a second name. A real file that cannot change needs no copy: the shadow tree points to it.
int duplicate(const Entry& file, const std::string& path) {
  const bool can_borrow = S_ISREG(file.mode) && needs_copy(file) && !is_kept(path);
  return can_borrow ? borrow(file.stored, path) : put_copy(file, path);
}

int move_file(const Entry& from, const Entry& to) {
  const bool stays_in_shadow = from.source != Source::kReal && !is_kept(to.path);
  if (stays_in_shadow) note_written(to.path);
  const int status = stays_in_shadow ? put_in_shadow(shadow_of(from.path), to.path) : duplicate(from, to.path);
  return status == 0 ? remove_found(from) : -1;
}

Entry found_again(const Entry& entry) { return resolve(AT_FDCWD, entry.path.c_str(), LastLink::kKeep); }

int create_folder(const Entry& entry, mode_t mode) {
  const bool is_real = entry.source == Source::kKernel || is_kept(entry.path);
  return create(entry, [&](const char* name) { return is_real ? mkdir(name, mode) : stage_folder(name, entry, mode); });
}

// `to` is missing.
int move_folder(const Entry& from, const Entry& to) {
  if (from.source == Source::kShadow && !to.has_real && !holds_kept(to.path))
    return put_in_shadow(from.stored, to.path) == 0 ? remove_found(from) : -1;
  if (create_folder(to, from.mode) != 0) return -1;
  for (const auto& [name, child] : children_of(from))
    if ((child.is_folder() ? move_folder : move_file)(child, child_of(found_again(to), name)) != 0) return -1;
  return remove_found(found_again(from));
}

bool is_same_file(const Entry& one, const Entry& other) {
  struct stat first, second;
  return lstat(one.stored.c_str(), &first) == 0 && lstat(other.stored.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

int move_found(const Entry& from, const Entry& to) {
  if (to.exists() && is_same_file(from, to)) return 0;
  if (is_within(to.path, from.path)) return refuse(EINVAL);
  if (is_within(from.path, to.path)) return refuse(ENOTEMPTY);
  if (!from.is_folder() && (to.is_folder() || to.must_be_folder)) return refuse(to.must_be_folder ? ENOTDIR : EISDIR);
  if (from.is_folder() && to.exists() && !to.is_folder()) return refuse(ENOTDIR);
  if (!parent_is_writable(from) || !parent_is_writable(to)) return -1;
  if (!from.is_folder()) return move_file(from, to);
  if (to.exists() && !children_of(to).empty()) return refuse(ENOTEMPTY);
  if (to.exists() && remove_found(to) != 0) return -1;
  return move_folder(from, found_again(to));
}

int exchange(const Entry& one, const Entry& other) {
  if (!other.exists()) return refuse(ENOENT);
  if (one.path == other.path) return 0;
  if (is_within(one.path, other.path) || is_within(other.path, one.path)) return refuse(EINVAL);
  const Entry aside{.path = one.path + ".exchanging-" + std::to_string(getpid())};
  if (move_found(one, found_again(aside)) != 0 || move_found(found_again(other), found_again(one)) != 0) return -1;
  return move_found(found_again(aside), found_again(other));
}

// Where `open` is to find the file. Empty if it has been made and opened here, or with errno set if that failed.
std::string prepare_to_write(int folder, const char* path, int flags, mode_t mode, int* descriptor) {
  Changing changing;
  const bool is_exclusive = (flags & O_CREAT) && (flags & O_EXCL);
  const Entry entry =
      resolve_to_change(folder, path, is_exclusive || (flags & O_NOFOLLOW) ? LastLink::kKeep : LastLink::kFollow);
  if (entry.error) return refuse(entry.error), "";
  if (entry.source == Source::kKernel) return entry.stored;
  if (is_kept(entry.path)) return (flags & O_CREAT) && make_parents(entry.path) != 0 ? "" : entry.path;
  if ((flags & O_TMPFILE) == O_TMPFILE && entry.is_folder()) return run()->folder;
  if (entry.exists() && !is_exclusive) {
    if (!S_ISREG(entry.mode) || !needs_copy(entry)) return entry.stored;
    if (faccessat(AT_FDCWD, entry.stored.c_str(), W_OK, AT_EACCESS) != 0) return "";
    return put_copy(entry, entry.path, !(flags & O_TRUNC)) == 0 ? shadow_of(entry.path) : "";
  }
  if (!(flags & O_CREAT) || entry.must_be_folder) return refuse(flags & O_CREAT ? EISDIR : ENOENT), "";
  // A new file is opened only once, since its mode may forbid writing to it later.
  const auto make = [&](const char* name) { return (*descriptor = open(name, flags | O_EXCL, mode)) < 0 ? -1 : 0; };
  if (create(entry, make) != 0 && *descriptor >= 0) {
    const int error = errno;
    close(std::exchange(*descriptor, -1));
    errno = error;
  }
  return "";
}

// `advise` and `fit --vary` look for a job's options in these files.
void note_if_config(std::string_view path, int descriptor) {
  for (const char* suffix : {".yaml", ".yml", ".json", ".toml"})
    if (path.ends_with(suffix)) note_in_trial("configs", path_of_descriptor(descriptor));
}

}  // namespace

int open_file(int folder, const char* path, int flags, mode_t mode) {
  const bool writes = ((flags & O_ACCMODE) != O_RDONLY || (flags & (O_CREAT | O_TRUNC))) && !(flags & O_PATH);
  const auto open_stored = [&](const char* stored) {
    Unguarded unguarded;
    const int descriptor = open(stored, flags, mode);  // with no lock held: a pipe can wait here
    if (!writes && descriptor >= 0) note_if_config(path, descriptor);
    return descriptor;
  };
  if (!writes) return at_stored_path(folder, path, flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0, open_stored);
  int descriptor = -1;
  const std::string stored = prepare_to_write(folder, path, flags, mode, &descriptor);
  return stored.empty() ? descriptor : open_stored(stored.c_str());
}

int make_folder(int folder, const char* path, mode_t mode) {
  Changing changing;
  return create_folder(resolve(folder, path, LastLink::kKeep), mode);
}

int make_entry(int folder, const char* path, const std::function<int(const char*)>& make) {
  Changing changing;
  return create(resolve(folder, path, LastLink::kKeep), make);
}

int make_symbolic_link(const char* target, int folder, const char* path) {
  return make_entry(folder, path, [&](const char* name) { return symlink(target, name); });
}

int make_hard_link(int from_folder, const char* from_path, int to_folder, const char* to_path, int flags) {
  Changing changing;
  const std::string by_number = link_of(from_folder);
  if ((flags & AT_EMPTY_PATH) && !*from_path) from_path = by_number.c_str(), flags = AT_SYMLINK_FOLLOW;
  const Entry from =
      resolve_to_change(from_folder, from_path, flags & AT_SYMLINK_FOLLOW ? LastLink::kFollow : LastLink::kKeep);
  const Entry to = resolve(to_folder, to_path, LastLink::kKeep);
  if (!from.exists()) return refuse(from.error ? from.error : ENOENT);
  if (to.error || to.exists()) return refuse(to.error ? to.error : EEXIST);
  if (from.is_folder()) return refuse(EPERM);
  const auto link_to = [&](const char* name) { return linkat(AT_FDCWD, from.stored.c_str(), AT_FDCWD, name, flags); };

  if (from.source == Source::kKernel)  // a file from O_TMPFILE is getting its first name
    return create(to, [&](const char* name) { return link_to(name) == 0 ? 0 : copy_file(from.stored, name, true); });
  // Through a hard link between a kept file and a held-back one, a change to the second would reach the first.
  if (!needs_copy(from) && is_kept(from.path) == is_kept(to.path)) return create(to, link_to);
  return parent_is_writable(to) ? duplicate(from, to.path) : -1;
}

int remove_entry(int folder, const char* path, int flags) {
  Changing changing;
  const Entry entry = resolve(folder, path, LastLink::kKeep);
  if (!entry.exists()) return refuse(entry.error ? entry.error : ENOENT);
  if (entry.source == Source::kKernel) return unlinkat(folder, path, flags);
  if (entry.is_folder() != bool(flags & AT_REMOVEDIR)) return refuse(entry.is_folder() ? EISDIR : ENOTDIR);
  if (entry.is_folder() && name_of(path) == ".") return refuse(EINVAL);
  if (entry.is_folder() && !children_of(entry).empty()) return refuse(ENOTEMPTY);
  return remove_found(entry);
}

int move_entry(int from_folder, const char* from_path, int to_folder, const char* to_path, unsigned flags) {
  Changing changing;
  const Entry from = resolve(from_folder, from_path, LastLink::kKeep),
              to = resolve(to_folder, to_path, LastLink::kKeep);
  if (from.error || to.error) return refuse(from.error ? from.error : to.error);
  if (!from.exists()) return refuse(ENOENT);
  if (from.source == Source::kKernel || to.source == Source::kKernel) return refuse(EXDEV);
  if ((flags & RENAME_NOREPLACE) && to.exists()) return refuse(EEXIST);
  if (is_kept(from.path) && is_kept(to.path))
    return make_parents(to.path) == 0 ? renameat2(AT_FDCWD, from.path.c_str(), AT_FDCWD, to.path.c_str(), flags) : -1;
  return flags & RENAME_EXCHANGE ? exchange(from, to) : move_found(from, to);
}

int alter(int folder, const char* path, int flags, const std::function<int(const char*)>& apply) {
  Changing changing;
  const Entry entry =
      resolve_to_change(folder, path, flags & AT_SYMLINK_NOFOLLOW ? LastLink::kFollowBeforeSlash : LastLink::kFollow);
  if (entry.error == ESTALE) return 0;  // the run has no name for that file, so nothing would show the change
  if (!entry.exists()) return refuse(entry.error ? entry.error : ENOENT);
  if (!needs_copy(entry)) return apply(entry.stored.c_str());
  if (entry.is_folder()) return 0;  // the shadow tree has no attributes for a real folder
  return put_copy(entry, entry.path) == 0 ? apply(shadow_of(entry.path).c_str()) : -1;
}

bool is_real_and_guarded(int descriptor) {
  Unguarded unguarded;
  const std::string stored = path_of_descriptor(descriptor);
  return !stored.empty() && !is_kept(stored);
}

// line_memprof/dry_run/caches.py learns from these two which files a download has written.
EXPORT void line_memprof_begin_noting_writes() { notes = new Notes{"", notes}; }

EXPORT void line_memprof_end_noting_writes(void (*receive)(const char* paths, size_t size)) {
  const std::unique_ptr<Notes> ended(std::exchange(notes, notes->outer));
  receive(ended->paths.data(), ended->paths.size());
}

}  // namespace dry_run

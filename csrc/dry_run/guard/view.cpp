#include "view.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <vector>

#include "run.h"

namespace dry_run {
namespace {

// Marks and pointers are links with these targets, which no program's link has.
constexpr std::string_view kGone = "\1gone", kBorrowed = "\1real:";
constexpr int kMostLinks = 40;  // as in Linux

bool is_kernel_path(const std::string& path) {
  return is_within(path, "/proc") || is_within(path, "/sys") ||
         (path.starts_with("/dev/") && !is_within(path, "/dev/shm"));
}

Entry root() {
  return {.stored = "/", .source = Source::kReal, .mode = S_IFDIR, .is_shadowed = true, .has_real = true};
}

Entry failure(int error) { return {.error = error}; }

// Links such as /proc/self/cwd and /proc/self/fd/5 can lead from the kernel's area back to an ordinary folder. Gives
// the path with such a link replaced by its target, or nothing.
std::string through_process_link(const std::string& path, bool follows_last) {
  size_t end = std::string::npos;
  if (const size_t at = path.find("/fd/"); at != path.npos) end = std::min(path.find('/', at + 4), path.size());
  for (const std::string_view name : {"/cwd", "/root"})
    if (const size_t at = path.find(name); at != path.npos) end = std::min(end, at + name.size());
  if (end == path.npos || (end == path.size() && !follows_last)) return "";
  const std::string link = path.substr(0, end), target = link_target(link);
  struct stat status;
  const bool is_folder = target.starts_with('/') && stat(link.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
  return is_folder ? as_seen(target) + path.substr(end) : "";
}

// Holes stay holes: a database's file may be a terabyte long, and safetensors gives a file its size before any data.
bool copy_data(int from, int to, off_t size) {
  for (off_t begin = 0; begin < size;) {
    if (begin = lseek(from, begin, SEEK_DATA); begin < 0) return errno == ENXIO;
    const off_t end = lseek(from, begin, SEEK_HOLE);
    if (end < 0 || lseek(to, begin, SEEK_SET) < 0) return false;
    while (begin < end)
      if (sendfile(to, from, &begin, end - begin) <= 0) return false;
  }
  return true;
}

// A program mostly looks at files near the last one. So each thread remembers the last real folder that it went
// through, and does not ask again about that or about the folders above it. Kept ones are left out, since the run can
// replace them.
thread_local char last_real_folder[PATH_MAX];

Entry folder_on_the_way(const Entry& parent, const std::string& name) {
  std::string path = parent.path + "/" + name;
  if (parent.source == Source::kReal && is_within(last_real_folder, path)) {
    struct stat shadow;
    const bool is_shadowed = parent.is_shadowed && lstat(shadow_of(path).c_str(), &shadow) == 0;
    if (!is_shadowed || S_ISDIR(shadow.st_mode)) return {path, path, Source::kReal, S_IFDIR, true, is_shadowed, true};
  }
  Entry entry = child_of(parent, name);
  if (entry.source == Source::kReal && entry.is_folder() && path.size() < PATH_MAX && !is_kept(path))
    std::strcpy(last_real_folder, path.c_str());
  return entry;
}

Entry walk(std::string rest, LastLink last_link) {
  std::vector<Entry> trail{root()};
  trail.reserve(16);
  for (int links = 0;;) {
    const size_t begin = rest.find_first_not_of('/');
    if (begin == rest.npos) break;
    const size_t end = std::min(rest.find('/', begin), rest.size());
    const std::string name = rest.substr(begin, end - begin);
    rest.erase(0, end);
    if (!trail.back().is_folder()) return failure(trail.back().exists() ? ENOTDIR : ENOENT);
    if (name == ".." && trail.size() > 1) trail.pop_back();
    if (name == "." || name == "..") continue;

    if (const std::string path = trail.back().path + "/" + name + rest;
        is_kernel_path(trail.back().path + "/" + name)) {
      rest = through_process_link(path, last_link == LastLink::kFollow);
      if (rest.empty()) return {.path = path, .stored = path, .source = Source::kKernel};
      if (++links > kMostLinks) return failure(ELOOP);
      trail.resize(1);
      continue;
    }
    const bool is_last = rest.find_first_not_of('/') == rest.npos;
    const bool is_on_the_way =
        !is_last && !rest.ends_with("/.") && rest.find("/..") == rest.npos;  // else it may be the answer
    Entry entry = (is_on_the_way ? folder_on_the_way : child_of)(trail.back(), name);
    if (entry.error) return entry;
    const bool follows =
        !is_last || last_link == LastLink::kFollow || (last_link == LastLink::kFollowBeforeSlash && !rest.empty());
    if (S_ISLNK(entry.mode) && follows) {
      if (++links > kMostLinks) return failure(ELOOP);
      rest.insert(0, link_target(entry.stored));
      if (rest.starts_with('/')) trail.resize(1);
    } else {
      trail.push_back(std::move(entry));
    }
  }
  Entry& found = trail.back();
  found.must_be_folder = !rest.empty();
  return found.must_be_folder && found.exists() && !found.is_folder() ? failure(ENOTDIR) : found;
}

}  // namespace

Entry resolve(int folder_descriptor, const char* path, LastLink last_link) {
  if (!path) return failure(EFAULT);
  if (!*path) return failure(ENOENT);
  if (*path == '/') return walk(as_seen(path), last_link);
  char current[PATH_MAX];
  const std::string base = folder_descriptor != AT_FDCWD     ? path_of_descriptor(folder_descriptor)
                           : getcwd(current, sizeof current) ? current
                                                             : "";
  if (base.empty()) return failure(folder_descriptor == AT_FDCWD ? ENOENT : EBADF);
  return walk(as_seen(base) + "/" + path, last_link);
}

Entry child_of(const Entry& folder, const std::string& name) {
  Entry entry{.path = folder.path + "/" + name, .is_in_real_folder = folder.source == Source::kReal};
  struct stat real = {}, shadow = {};
  // The shadow tree is read first, since a file that is being made real leaves it only after it has entered the other.
  const std::string in_shadow = shadow_of(entry.path);
  entry.is_shadowed = folder.is_shadowed && lstat(in_shadow.c_str(), &shadow) == 0;
  if (entry.is_in_real_folder) {
    entry.has_real = lstat(entry.path.c_str(), &real) == 0;
    if (!entry.has_real && errno != ENOENT) return failure(errno);
  }
  const auto found = [&](Source source, const std::string& stored, mode_t mode) {
    entry.source = source;
    entry.stored = stored;
    entry.mode = mode;
    return entry;
  };

  if (!entry.is_shadowed || (S_ISDIR(shadow.st_mode) && S_ISDIR(real.st_mode)))
    return entry.has_real ? found(Source::kReal, entry.path, real.st_mode) : entry;
  const std::string target = S_ISLNK(shadow.st_mode) ? link_target(in_shadow) : "";
  if (target == kGone) return entry;
  if (target.starts_with(kBorrowed)) return found(Source::kBorrowed, target.substr(kBorrowed.size()), S_IFREG);
  return found(Source::kShadow, in_shadow, shadow.st_mode);
}

std::map<std::string, Entry> children_of(const Entry& folder) {
  auto names = names_in(folder.stored);
  if (folder.source == Source::kReal && folder.is_shadowed) names.merge(names_in(shadow_of(folder.path)));
  std::map<std::string, Entry> children;
  for (const auto& [name, type] : names)
    if (Entry child = child_of(folder, name); child.exists()) children[name] = std::move(child);
  return children;
}

std::string shadow_of(const std::string& path) { return run()->shadow() + path; }

std::string as_seen(const std::string& stored) {
  const std::string shadow = run()->shadow();
  if (!is_within(stored, shadow)) return stored;
  return stored == shadow ? "/" : stored.substr(shadow.size());
}

std::string link_of(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

std::string path_of_descriptor(int descriptor) {
  const std::string path = link_target(link_of(descriptor));
  return path.starts_with('/') ? path : "";
}

std::string parent_of(const std::string& path) { return path.substr(0, path.empty() ? 0 : path.rfind('/')); }
std::string name_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

std::string link_target(const std::string& stored) {
  char target[PATH_MAX];
  const ssize_t length = readlink(stored.c_str(), target, sizeof target);
  return std::string(target, std::max<ssize_t>(length, 0));
}

std::map<std::string, unsigned char> names_in(const std::string& stored) {
  std::map<std::string, unsigned char> names;
  DIR* listing = opendir(stored.empty() ? "/" : stored.c_str());
  if (!listing) return names;
  while (const dirent* item = readdir(listing)) {
    const std::string name = item->d_name;
    if (name == "." || name == "..") continue;
    struct stat status = {};
    if (item->d_type == DT_UNKNOWN) fstatat(dirfd(listing), item->d_name, &status, AT_SYMLINK_NOFOLLOW);
    names[name] = item->d_type == DT_UNKNOWN ? IFTODT(status.st_mode) : item->d_type;
  }
  closedir(listing);
  return names;
}

std::string staging_name() {
  static std::atomic<unsigned> count;
  const std::string name =
      run()->folder + "/staged-" + std::to_string(syscall(SYS_gettid)) + "-" + std::to_string(count++);
  remove_tree(name);  // left by a killed thread with the same number
  return name;
}

int make_parents(const std::string& stored) {
  const std::string folder = parent_of(stored);
  if (folder.empty() || access(folder.c_str(), F_OK) == 0) return 0;
  return make_parents(folder) == 0 && (mkdir(folder.c_str(), 0777) == 0 || errno == EEXIST) ? 0 : -1;
}

int put_in_shadow(const std::string& staged, const std::string& path) {
  const std::string target = shadow_of(path);
  if (make_parents(target) != 0) return -1;
  if (rename(staged.c_str(), target.c_str()) == 0) return 0;
  if (errno != EISDIR && errno != ENOTDIR && errno != ENOTEMPTY && errno != EEXIST) return -1;
  remove_tree(target);
  return rename(staged.c_str(), target.c_str());
}

int stage_gone_mark(const std::string& staged) { return symlink(kGone.data(), staged.c_str()); }

int mark_as_gone(const std::string& path) {
  const std::string staged = staging_name();
  return stage_gone_mark(staged) == 0 ? put_in_shadow(staged, path) : -1;
}

int borrow(const std::string& real_file, const std::string& path) {
  const std::string staged = staging_name(), pointer = std::string(kBorrowed) + real_file;
  return symlink(pointer.c_str(), staged.c_str()) == 0 ? put_in_shadow(staged, path) : -1;
}

void remove_tree(const std::string& stored) {
  if (unlink(stored.c_str()) == 0 || errno == ENOENT) return;
  for (const auto& [name, type] : names_in(stored)) remove_tree(stored + "/" + name);
  rmdir(stored.c_str());
}

int copy_file(const std::string& from, const std::string& to, bool with_content) {
  struct stat status;
  if (stat(from.c_str(), &status) != 0) return -1;
  const int copy = open(to.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, status.st_mode);
  if (copy < 0) return -1;
  bool is_copied = true;
  if (with_content) {
    const int source = open(from.c_str(), O_RDONLY | O_CLOEXEC);
    is_copied = source >= 0 && ftruncate(copy, status.st_size) == 0 && copy_data(source, copy, status.st_size);
    if (source >= 0) close(source);
  }
  const int error = errno;
  const timespec times[] = {status.st_atim, status.st_mtim};
  fchmod(copy, status.st_mode);  // `open` applied the umask
  futimens(copy, times);
  close(copy);
  if (!is_copied) unlink(to.c_str());
  errno = error;
  return is_copied ? 0 : -1;
}

}  // namespace dry_run

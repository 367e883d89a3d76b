// The files as the program sees them: the real ones, overlaid by the run's shadow tree.
//
// The shadow tree repeats absolute paths under the scratch folder. An entry in it is a file, link or folder that only
// this run has, a mark that the real entry is gone, or a pointer to a real file that was moved or linked here.
// A folder that is in both trees shows the entries of both. Call all of this under an Unguarded.
#pragma once

#include <sys/stat.h>

#include <map>
#include <string>

namespace dry_run {

enum class Source {
  kMissing,
  kReal,
  kShadow,
  kBorrowed,  // a real file under a name that only this run has
  kKernel,    // in /proc, /sys or /dev, where there is nothing to guard. /dev/shm is guarded
};

struct Entry {
  std::string path;    // absolute and free of links. The root is the empty string
  std::string stored;  // where the content really is
  Source source = Source::kMissing;
  mode_t mode = 0;
  bool is_in_real_folder = false;
  bool is_shadowed = false;  // the shadow tree has something at this path
  bool has_real = false;     // so has the real tree, even if it is hidden
  bool must_be_folder = false;
  int error = 0;  // why the path leads nowhere. A missing last part is no error

  bool exists() const { return source != Source::kMissing; }
  bool is_folder() const { return S_ISDIR(mode); }
};

// What to do with a link at the end of a path.
enum class LastLink { kFollow, kFollowBeforeSlash, kKeep };

Entry resolve(int folder_descriptor, const char* path, LastLink last_link);
Entry child_of(const Entry& folder, const std::string& name);
std::map<std::string, Entry> children_of(const Entry& folder);

std::string shadow_of(const std::string& path);
std::string as_seen(const std::string& stored);
std::string link_of(int descriptor);             // in /proc
std::string path_of_descriptor(int descriptor);  // as stored; empty if it has none
std::string parent_of(const std::string& path);
std::string name_of(const std::string& path);
std::string link_target(const std::string& stored);
// The names in one folder of one tree, each with its d_type.
std::map<std::string, unsigned char> names_in(const std::string& stored);

// A name in the scratch folder, at which to prepare an entry before it is put in place.
std::string staging_name();
// Replaces what the shadow tree has at `path` with a staged entry. These return 0, or -1 and set errno.
int put_in_shadow(const std::string& staged, const std::string& path);
int make_parents(const std::string& stored);
int mark_as_gone(const std::string& path);
int stage_gone_mark(const std::string& staged);
int borrow(const std::string& real_file, const std::string& path);
void remove_tree(const std::string& stored);
int copy_file(const std::string& from, const std::string& to, bool with_content);

}  // namespace dry_run

// libc's functions that start programs. Each child gets the guard again, whatever environment it was given.
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "confinement.h"
#include "interpose.h"
#include "run.h"
#include "view.h"

namespace dry_run {
namespace {

using Words = char* const*;

// A list of strings in the form that exec takes.
class WordList {
 public:
  std::vector<std::string> words;

  void assign(Words list) {
    for (words.clear(); list && *list; ++list) words.emplace_back(*list);
  }

  Words pointers() {
    pointers_.clear();
    for (std::string& word : words) pointers_.push_back(word.data());
    pointers_.push_back(nullptr);
    return pointers_.data();
  }

 private:
  std::vector<char*> pointers_;
};

// After vfork, a child shares its parent's memory, and a successful exec would leak whatever it had allocated. So what
// has to last until the exec is kept here, and used again for the thread's next child.
struct Child {
  std::string found, program;
  WordList arguments, environment;
  bool is_beyond_the_guard;
};
thread_local Child child;

std::string name_in(const std::string& variable) { return variable.substr(0, variable.find('=') + 1); }

void restore_variables(std::vector<std::string>* variables) {
  const auto place_of = [&](const std::string& wanted) {
    return std::ranges::find_if(*variables, [&](const auto& given) { return given.starts_with(name_in(wanted)); });
  };
  for (const std::string& wanted : run()->variables)
    if (place_of(wanted) == variables->end()) variables->push_back(wanted);
  for (const std::string& wanted : run()->searches) {
    const auto given = place_of(wanted);
    if (given == variables->end()) variables->push_back(wanted);
    else if (*given == name_in(wanted)) *given = wanted;
    else if (!(*given + ":").starts_with(wanted + ":")) *given = wanted + ":" + given->substr(name_in(wanted).size());
  }
}

// Fills in `child`. False if the program does not exist as this run sees the files.
bool prepare(const char* path, Words environment) {
  Unguarded unguarded;
  const Entry entry = resolve(AT_FDCWD, path, LastLink::kFollow);
  // A program is run by the name that it was given unless only the shadow tree has it: it may look at that name.
  const bool is_found_anyway = !entry.exists() || (entry.source == Source::kReal && access(path, F_OK) == 0);
  child.program = is_found_anyway ? path : entry.stored;
  child.is_beyond_the_guard =
      entry.exists() && access(entry.stored.c_str(), X_OK) == 0 && makes_own_system_calls(entry.stored.c_str());
  child.environment.assign(environment);
  restore_variables(&child.environment.words);
  errno = entry.error ? entry.error : ENOENT;
  return entry.exists();
}

// Searches PATH as libc would, but among the files that this run sees. Null if it is not there.
const char* find_program(const char* name) {
  if (std::string_view(name).find('/') != std::string_view::npos) return name;
  const std::string folders = std::getenv("PATH") ? std::getenv("PATH") : "/bin:/usr/bin";
  for (size_t begin = 0, end; begin <= folders.size(); begin = end + 1) {
    end = std::min(folders.find(':', begin), folders.size());
    child.found = (begin == end ? "." : folders.substr(begin, end - begin)) + "/" + name;
    struct stat status;
    if (stat(child.found.c_str(), &status) == 0 && S_ISREG(status.st_mode) && access(child.found.c_str(), X_OK) == 0)
      return child.found.c_str();
  }
  return errno = ENOENT, nullptr;
}

// `arguments`, with the first one replaced by these words.
Words with_start(std::initializer_list<std::string> start, Words arguments) {
  child.arguments.assign(arguments && *arguments ? arguments + 1 : nullptr);
  child.arguments.words.insert(child.arguments.words.begin(), start);
  return child.arguments.pointers();
}

// `system` and `popen` start their shell inside libc, with the process's own environment.
void restore_own_variables() {
  if (!is_guarding()) return;
  WordList own;
  own.assign(environ);
  const std::vector<std::string> before = own.words;
  restore_variables(&own.words);
  for (size_t i = 0; i < own.words.size(); ++i)
    if (i >= before.size() || own.words[i] != before[i]) putenv((new std::string(own.words[i]))->data());
}

// Calls `execute` with the arguments of execl or its like, and with the environment if one follows them.
template <class Execute>
int with_listed(const char* first, va_list rest, bool has_environment, const Execute& execute) {
  constexpr size_t kMostArguments = 1024;
  char* arguments[kMostArguments] = {const_cast<char*>(first)};
  for (size_t i = 0; arguments[i]; arguments[++i] = va_arg(rest, char*))
    if (i + 1 == kMostArguments) return errno = E2BIG, -1;
  return execute(arguments, has_environment ? va_arg(rest, Words) : environ);
}

}  // namespace

REPLACE(int, execve, (const char* path, Words arguments, Words environment)) {
  if (!is_guarding()) return LIBC(execve)(path, arguments, environment);
  if (!prepare(path, environment)) return -1;
  if (child.is_beyond_the_guard && !(Unguarded{}, confine_strictly())) {
    say(std::string(path) + " was not started, since this kernel cannot keep a static program from the real files.");
    return errno = EACCES, -1;
  }
  return LIBC(execve)(child.program.c_str(), arguments, child.environment.pointers());
}

REPLACE(int, execvpe, (const char* name, Words arguments, Words environment)) {
  if (!is_guarding()) return LIBC(execvpe)(name, arguments, environment);
  const char* path = find_program(name);
  if (!path) return -1;
  replace_execve(path, arguments, environment);
  if (errno != ENOEXEC) return -1;
  const Words as_script = with_start({"/bin/sh", path}, arguments);
  return replace_execve("/bin/sh", as_script, environment);
}

REPLACE(int, execv, (const char* path, Words arguments)) { return replace_execve(path, arguments, environ); }
REPLACE(int, execvp, (const char* name, Words arguments)) { return replace_execvpe(name, arguments, environ); }

REPLACE(int, fexecve, (int descriptor, Words arguments, Words environment)) {
  if (!is_guarding()) return LIBC(fexecve)(descriptor, arguments, environment);
  child.found = link_of(descriptor);
  return replace_execve(child.found.c_str(), arguments, environment);
}

#define EXECUTES_LIST(name, has_environment, execute)                                                       \
  REPLACE(int, name, (const char* path, const char* first, ...)) {                                          \
    va_list rest;                                                                                           \
    va_start(rest, first);                                                                                  \
    with_listed(first, rest, has_environment,                                                               \
                [&](Words arguments, Words environment) { return execute(path, arguments, environment); }); \
    va_end(rest);                                                                                           \
    return -1;                                                                                              \
  }
EXECUTES_LIST(execl, false, replace_execve)
EXECUTES_LIST(execle, true, replace_execve)
EXECUTES_LIST(execlp, false, replace_execvpe)

REPLACE(int, posix_spawn,
        (pid_t * process, const char* path, void* actions, void* options, Words arguments, Words environment)) {
  if (!is_guarding()) return LIBC(posix_spawn)(process, path, actions, options, arguments, environment);
  // A relative path may be meant for a folder that one of the actions enters.
  if (!prepare(path, environment) && *path == '/') return errno;
  if (child.is_beyond_the_guard) {
    // No code of ours runs in this child before its exec. So a shell comes between, whose own exec is the one above.
    arguments =
        with_start({"/bin/sh", "-c", "exec \"$0\" \"$@\"", std::string(*path == '/' ? "" : "./") + path}, arguments);
    child.program = "/bin/sh";
  }
  return LIBC(posix_spawn)(process, child.program.c_str(), actions, options, arguments, child.environment.pointers());
}

REPLACE(int, posix_spawnp,
        (pid_t * process, const char* name, void* actions, void* options, Words arguments, Words environment)) {
  if (!is_guarding()) return LIBC(posix_spawnp)(process, name, actions, options, arguments, environment);
  const char* path = find_program(name);
  return path ? replace_posix_spawn(process, path, actions, options, arguments, environment) : ENOENT;
}

REPLACE(int, system, (const char* command)) { return restore_own_variables(), LIBC(system)(command); }

REPLACE(FILE*, popen, (const char* command, const char* mode)) {
  return restore_own_variables(), LIBC(popen)(command, mode);
}

}  // namespace dry_run

#include "download_tools.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>

#include "run.h"
#include "view.h"

namespace dry_run {
namespace {

// The options that give a request a body or another method, or that name a file of further options.
struct Tool {
  std::string_view name, short_options;
  std::initializer_list<std::string_view> long_options;
};

int argument_count;
char** arguments;

[[gnu::constructor]] void remember_arguments(int count, char** given) { argument_count = count, arguments = given; }

bool sends(const Tool& tool, std::string_view word) {
  if (!word.starts_with("--")) return word.starts_with('-') && word.find_first_of(tool.short_options) != word.npos;
  const std::string_view name = word.substr(2, word.find('=') - 2);
  // Both tools take any unambiguous beginning of an option.
  return !name.empty() && std::ranges::any_of(tool.long_options, [&](std::string_view option) {
    return name.starts_with(option) || option.starts_with(name);
  });
}

}  // namespace

bool is_download_tool() {
  const Tool tools[] = {
      {"curl", "dFTXKQ", {"data", "form", "json", "upload", "request", "config", "quote", "expand"}},
      {"wget", "e", {"post", "body", "method", "execute", "config"}},
  };
  const std::string program = name_of(link_target("/proc/self/exe"));
  return std::ranges::any_of(tools, [&](const Tool& tool) {
    return tool.name == program &&
           std::none_of(arguments + 1, arguments + argument_count, [&](char* word) { return sends(tool, word); });
  });
}

}  // namespace dry_run

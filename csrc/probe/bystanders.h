// Most calls through torch's dispatcher are views and thin wrappers. They allocate nothing themselves, and observing
// one costs more than running it. torch keeps such a list of its own, as a flag that has no setter: this sets it,
// which needs -fno-access-control.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <string_view>
#include <vector>

namespace bystanders {

inline bool is_bystander(const c10::FunctionSchema& schema) {
  constexpr std::string_view wrappers[] = {"aten::_unsafe_view", "aten::dropout", "aten::empty_like",
                                           "aten::linear",       "aten::matmul",  "aten::result_type",
                                           "aten::softmax"};
  const auto is_view = [](const c10::Argument& result) {
    return result.alias_info() && !result.alias_info()->isWrite();
  };
  return std::ranges::any_of(schema.returns(), is_view) || std::ranges::count(wrappers, schema.name());
}

inline std::vector<bool*> find_flags() {
  std::vector<bool*> flags;
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    const auto op = name.getNamespace() == "aten" ? dispatcher.findSchema(name) : std::nullopt;
    if (op && op->operatorDef_->op.isObserved() && is_bystander(op->schema()))
      flags.push_back(const_cast<bool*>(&op->operatorDef_->op.is_observed_));
  }
  return flags;
}

// The flags are the whole process's, so they have to be set again before any other observer starts.
inline void observe(bool observed) {
  static const auto& flags = *new std::vector<bool*>(find_flags());
  for (bool* flag : flags) *flag = observed;
}

}  // namespace bystanders

#pragma once

#include <fmt/core.h>

#include <span>
#include <string>

#include "camshaft/error.h"

namespace camshaft {

/// Out of line, so that fmt's machinery is compiled once.
std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

/// An object, so that argument-dependent lookup cannot find std::format beside it.
inline constexpr auto format = []<class... Args>(fmt::format_string<Args...> pattern, Args&&... args) {
  return format_arguments(pattern, fmt::make_format_args(args...));
};

template <class... Args>
[[noreturn]] void fail(Code code, fmt::format_string<Args...> pattern, Args&&... args) {
  throw Error(code, format_arguments(pattern, fmt::make_format_args(args...)));
}

/// Fails with Code::kInvalidArgument.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> pattern, Args&&... args) {
  throw Error(Code::kInvalidArgument, format_arguments(pattern, fmt::make_format_args(args...)));
}

template <class Range, class Print>
std::string join(const Range& items, std::string_view separator, Print print) {
  std::string text;
  bool is_first = true;
  for (const auto& item : items) {
    if (!is_first) text += separator;
    text += print(item);
    is_first = false;
  }
  return text;
}

/// "[1, 3, 224]".
std::string to_string(std::span<const int64_t> sizes);
/// "'a', 'b'", cut short when there are many, or "none".
std::string quote_names(std::span<const std::string> names);

}  // namespace camshaft

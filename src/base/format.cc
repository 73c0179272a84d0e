#include "base/format.h"

// fmt's definitions are compiled into this file alone.
#include <fmt/format-inl.h>

#include <array>

#if FMT_VERSION >= 90000
template fmt::detail::dragonbox::decimal_fp<float> fmt::detail::dragonbox::to_decimal(float) noexcept;
template fmt::detail::dragonbox::decimal_fp<double> fmt::detail::dragonbox::to_decimal(double) noexcept;
#endif
template fmt::detail::thousands_sep_result<char> fmt::detail::thousands_sep_impl<char>(fmt::detail::locale_ref);
template char fmt::detail::decimal_point_impl<char>(fmt::detail::locale_ref);

namespace camshaft {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string to_string(std::span<const int64_t> sizes) {
  return "[" + join(sizes, ", ", [](int64_t size) { return std::to_string(size); }) + "]";
}

std::string quote_names(std::span<const std::string> names) {
  constexpr size_t kShown = 12;
  if (names.empty()) return "none";
  const std::string text =
      join(names.first(std::min(kShown, names.size())), ", ", [](const std::string& name) { return "'" + name + "'"; });
  return names.size() > kShown ? camshaft::format("{} and {} more", text, names.size() - kShown) : text;
}

std::string to_string(Code code) {
  static constexpr std::array kNames = {
      "Ok",       "Cancelled",      "Unknown",          "InvalidArgument",   "DeadlineExceeded",
      "NotFound", "AlreadyExists",  "PermissionDenied", "ResourceExhausted", "FailedPrecondition",
      "Aborted",  "OutOfRange",     "Unimplemented",    "Internal",          "Unavailable",
      "DataLoss", "Unauthenticated"};
  const auto number = static_cast<size_t>(code);
  return number < kNames.size() ? kNames[number] : camshaft::format("UnrecognizedEnumValue({})", number);
}

std::string_view version() { return CAMSHAFT_VERSION; }

}  // namespace camshaft

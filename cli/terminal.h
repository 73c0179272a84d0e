// Text for people. Names from a model pass through here, so control characters are shown, not obeyed.
#pragma once

#include <string>
#include <vector>

#include "base/format.h"
#include "camshaft/engine.h"

namespace camshaft::cli {

/// Keeps a step that fuses many functions from widening a whole table.
inline constexpr size_t kLongestStepName = 48;

/// Spells control characters, and bytes that are not UTF-8, as `\x1b`.
std::string printable(std::string_view text, bool keep_newlines);

void write_line(std::string_view text);

template <class... Args>
void print_line(fmt::format_string<Args...> pattern, Args&&... args) {
  write_line(format_arguments(pattern, fmt::make_format_args(args...)));
}

using Table = std::vector<std::vector<std::string>>;

/// `alignment` holds '<' or '>' for each column.
void print_table(std::string_view alignment, const Table& rows);
/// For text that is already escaped, such as JSON.
void print_verbatim(const std::string& text);
void print_error(std::string_view message);
/// Throws if anything printed was lost, as on a full disk.
void flush_output();

/// At most `length` bytes of `text`, and "..." if there were more.
std::string shorten(const std::string& text, size_t length);
/// "1.52 ms".
std::string format_seconds(double seconds);
/// "97.5 MB".
std::string format_bytes(double bytes);
/// "conv1, bn1, relu1 and 2 more".
std::string format_sources(const StepInfo& step, size_t limit);

}  // namespace camshaft::cli

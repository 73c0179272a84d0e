#include "terminal.h"

#include <array>
#include <cstdio>
#include <cstring>

#include "base/progress.h"
#include "utf8.h"

namespace camshaft::cli {
namespace {

/// Three significant digits, in the largest of `units` (1,000 apart) that leaves at least 1.
std::string with_unit(double amount, std::span<const char* const> units) {
  for (; amount >= 999.5 && units.size() > 1; amount /= 1000) units = units.subspan(1);
  return format("{:.{}f} {}", amount, amount >= 99.95 ? 0 : amount >= 9.995 ? 1 : 2, units.front());
}

}  // namespace

std::string printable(std::string_view text, bool keep_newlines) {
  const bool is_utf8 = decode_utf8(text).has_value();
  std::string shown;
  for (const char character : text) {
    const auto code = static_cast<uint8_t>(character);
    const bool is_control = (code < ' ' || code == 0x7f) && !(keep_newlines && character == '\n');
    shown += is_control || (code > 0x7f && !is_utf8) ? format("\\x{:02x}", code) : std::string(1, character);
  }
  return shown;
}

void write_line(std::string_view text) { print_verbatim(printable(text, /*keep_newlines=*/false)); }

void print_table(std::string_view alignment, const Table& rows) {
  std::vector<size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += "  " + (alignment[i] == '>' ? padding + row[i] : row[i] + padding);
    }
    write_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

void print_verbatim(const std::string& text) {
  clear_progress();
  std::puts(text.c_str());
}

void print_error(std::string_view message) {
  clear_progress();
  std::fflush(stdout);
  std::fprintf(stderr, "camshaft: error: %s\n", printable(message, /*keep_newlines=*/true).c_str());
}

void flush_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    fail(Code::kUnavailable, "cannot write to standard output: {}", std::strerror(errno));
  }
}

std::string shorten(const std::string& text, size_t length) {
  if (text.size() <= length) return text;
  const auto continues_character = [](char byte) { return (byte & 0xc0) == 0x80; };
  while (length > 0 && continues_character(text[length])) --length;
  return text.substr(0, length) + "...";
}

std::string format_seconds(double seconds) { return with_unit(seconds * 1e6, std::array{"us", "ms", "s"}); }

std::string format_bytes(double bytes) {
  return bytes < 1000 ? format("{:.0f} B", bytes) : with_unit(bytes / 1000, std::array{"kB", "MB", "GB", "TB"});
}

std::string format_sources(const StepInfo& step, size_t limit) {
  const std::span shown(step.sources.data(), std::min(limit, step.sources.size()));
  std::string text = join(
      shown, ", ", [](const StepInfo::Source& source) { return source.name.empty() ? source.op_type : source.name; });
  if (shown.size() < step.sources.size()) text += format(" and {} more", step.sources.size() - shown.size());
  return text;
}

}  // namespace camshaft::cli

// The profile as one HTML file with no scripts and nothing to fetch.
#include <cmath>

#include "reports.h"
#include "terminal.h"

namespace camshaft::cli {
namespace {

constexpr size_t kSourcesShown = 12;
constexpr size_t kKindsShown = 12;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --mark: #3b82c4; --faint: #8884 }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 1200px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.4em; overflow-wrap: anywhere } h2 { font-size: 1.1em; margin-top: 2em }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: 3px 8px; border-bottom: 1px solid var(--faint); text-align: left; vertical-align: top }
.steps :is(th, td):nth-child(-n+7), .number { text-align: right; white-space: nowrap }
.steps td:last-child { overflow-wrap: anywhere } .steps td:nth-child(9) { white-space: nowrap }
.bar { background: var(--mark); height: 1.1em; border-radius: 2px } td:has(.bar) { width: 50% }
svg { width: 100%; max-width: 900px } svg text { fill: currentColor; font-size: 12px }
svg line { stroke: var(--faint) } polyline { fill: none; stroke: currentColor; stroke-width: 2 }
circle, rect { fill: var(--mark); fill-opacity: .6 } rect:nth-child(even) { fill-opacity: .9 }
circle:hover, rect:hover { fill: #e8833a; fill-opacity: 1 }
</style>
)";

std::string escape(std::string_view text) {
  std::string safe;
  for (const char character : printable(text, /*keep_newlines=*/false)) {
    const bool is_markup = std::string_view("<>&\"'").find(character) != std::string_view::npos;
    safe += is_markup ? format("&#{};", static_cast<int>(character)) : std::string(1, character);
  }
  return safe;
}

std::string tooltip(const StepProfile& step) {
  return format("<title>{}: {}\n{}</title>", escape(step.info.name), format_seconds(step.seconds),
                escape(format_sources(step.info, kSourcesShown)));
}

std::string time_by_kind(const ProfileReport& report) {
  std::map<std::string, double> totals;
  for (const StepProfile& step : report.steps) totals[step.info.name] += step.seconds;
  std::vector<std::pair<double, std::string>> kinds;
  for (const auto& [name, seconds] : totals) kinds.emplace_back(seconds, name);
  std::ranges::sort(kinds, std::greater());
  kinds.resize(std::min(kinds.size(), kKindsShown));
  std::string html = "<h2>Time by kind of step</h2><table>";
  for (const auto& [seconds, name] : kinds) {
    html += format(R"(<tr><td>{}<td class="number">{}<td><div class="bar" style="width:{:.1f}%"></div>)", escape(name),
                   format_seconds(seconds), 100 * seconds / kinds.front().first);
  }
  return html + "</table>\n";
}

std::string timeline(const ProfileReport& report) {
  std::string html = R"(<h2>Steps in order</h2><svg viewBox="0 0 1200 40" style="max-width:none">)";
  double left = 0;
  for (const StepProfile& step : report.steps) {
    const double width = 1200 * step.seconds / report.step_seconds;
    html += format(R"(<rect x="{:.2f}" width="{:.2f}" height="40">{}</rect>)", left, width, tooltip(step));
    left += width;
  }
  return html + "</svg>\n";
}

/// Maps whole decades onto a span of pixels.
struct LogAxis {
  int lowest_decade;
  int highest_decade;
  double start;
  double end;

  double operator()(double value) const {
    const double decade = std::clamp<double>(std::log10(value), lowest_decade, highest_decade);
    return start + (end - start) * (decade - lowest_decade) / (highest_decade - lowest_decade);
  }
};

std::string grid(const LogAxis& x, const LogAxis& y) {
  std::string svg;
  for (int decade = x.lowest_decade; decade <= x.highest_decade; ++decade) {
    const double value = std::pow(10, decade);
    svg +=
        format(R"(<line x1="{0}" x2="{0}" y1="{1}" y2="{2}"/><text x="{0}" y="{3}" text-anchor="middle">{4:g}</text>)",
               x(value), y.start, y.end, y.start + 16, value);
  }
  for (int decade = y.lowest_decade; decade <= y.highest_decade; ++decade) {
    const double value = std::pow(10, decade);
    svg += format(R"(<line y1="{0}" y2="{0}" x1="{1}" x2="{2}"/><text y="{0}" x="{3}" text-anchor="end">{4:g}</text>)",
                  y(value), x.start, x.end, x.start - 6, value / 1e9);
  }
  return svg + format(R"(<text x="{}" y="{}" text-anchor="end">operations per byte</text><text y="12">GFLOP/s</text>)",
                      x.end, y.start + 36);
}

std::string roofline_chart(const ProfileReport& report) {
  const Roofline& roof = report.roofline;
  const int top = static_cast<int>(std::ceil(std::log10(roof.operations * 1.2)));
  const LogAxis x = {-2, 4, 70, 880};
  const LogAxis y = {top - 5, top, 380, 30};
  const double least = std::max(std::pow(10, x.lowest_decade), std::pow(10, y.lowest_decade) / roof.bytes);
  std::string html =
      R"(<h2>Roofline</h2><p>A step's area is its time. Data that stays in cache, or saved multiplications, )"
      R"(can lift one above the line.</p><svg viewBox="0 0 900 420">)" +
      grid(x, y);
  html += format(R"(<polyline points="{},{} {},{} {},{}"/>)", x(least), y(least * roof.bytes),
                 x(roof.operations / roof.bytes), y(roof.operations), x.end, y(roof.operations));
  for (const StepProfile& step : report.steps) {
    if (step.operations <= 0 || step.bytes <= 0 || step.seconds <= 0) continue;
    html += format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{:.1f}">{}</circle>)", x(step.operations / step.bytes),
                   y(step.operations / step.seconds), 2 + 28 * std::sqrt(step.seconds / report.step_seconds),
                   tooltip(step));
  }
  return html + "</svg>\n";
}

std::string step_table(const ProfileReport& report) {
  std::string html = R"(<h2>Steps, slowest first</h2><table class="steps">)";
  std::string_view cell = "<th>";
  for (const std::vector<std::string>& row : profile_table(report, kSourcesShown)) {
    html += "<tr>";
    for (const std::string& text : row) html.append(cell).append(escape(text));
    html += '\n';
    cell = "<td>";
  }
  return html + "</table>\n";
}

}  // namespace

std::string to_html(const ProfileReport& report) {
  std::string html = format("{0}<title>Profile of {1}</title><h1>Profile of {1}</h1><p>{2}</p>\n", kHead,
                            escape(report.model), escape(profile_summary(report)));
  if (report.step_seconds > 0) html += time_by_kind(report) + timeline(report) + roofline_chart(report);
  return html + step_table(report) + "</html>\n";
}

}  // namespace camshaft::cli

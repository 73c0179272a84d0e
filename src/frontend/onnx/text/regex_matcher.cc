#include <algorithm>
#include <cctype>
#include <utility>

#include "frontend/onnx/text/regex.h"
#include "frontend/onnx/text/unicode.h"

namespace camshaft::onnx {
namespace {

bool is_word_letter(char32_t letter) {
  return letter == '_' || (letter < 0x80 && std::isalnum(static_cast<int>(letter)) != 0);
}

bool is_at(RegexStep::Place place, std::u32string_view text, size_t at) {
  using enum RegexStep::Place;
  if (place == kTextStart || place == kLineStart) return at == 0 || (place == kLineStart && text[at - 1] == '\n');
  if (place == kTextEnd || place == kLineEnd) return at == text.size() || (place == kLineEnd && text[at] == '\n');
  const bool is_edge = (at > 0 && is_word_letter(text[at - 1])) != (at < text.size() && is_word_letter(text[at]));
  return is_edge == (place == kWordEdge);
}

}  // namespace

bool LetterSet::contains(char32_t letter) const {
  const auto lists = [&](char32_t form) {
    return std::ranges::any_of(ranges,
                               [&](const auto& range) { return form >= range.first && form <= range.second; }) ||
           std::ranges::any_of(classes, [&](const char* name) { return is_in_class(form, name); }) ||
           std::ranges::any_of(complements, [&](const LetterSet& set) { return !set.contains(form); });
  };
  return is_negated != (lists(letter) || (ignores_case && (lists(to_lower(letter)) || lists(to_upper(letter)))));
}

RegexMatcher::RegexMatcher(std::string_view pattern, Choice choice)
    : program_(compile_regex(pattern)), choice_(choice), visits_(program_.steps.size() + 1) {}

bool RegexMatcher::advance(Thread thread, std::u32string_view text, size_t at, std::optional<Match>& best) {
  using enum RegexStep::Kind;
  for (pending_.assign(1, thread.step); !pending_.empty();) {
    const int position = pending_.back();
    pending_.pop_back();
    // Threads come in the order in which they began, so the first to reach a step is the one to keep.
    if (std::exchange(visits_[position], round_) == round_) continue;
    if (position == std::ssize(program_.steps)) {
      if (!best || thread.begin <= best->begin) best = {thread.begin, at};
      if (choice_ == Choice::kPreferred) return false;
      continue;
    }
    const RegexStep& step = program_.steps[position];
    if (step.kind == kLetter) waiting_.push_back({position, thread.begin});
    if (step.kind == kFork || step.kind == kJump) pending_.push_back(position + step.operand);
    if (step.kind == kFork || (step.kind == kAssert && is_at(step.place, text, at))) pending_.push_back(position + 1);
    if (step.prefers_target) std::swap(pending_.back(), pending_.end()[-2]);
  }
  return true;
}

std::optional<RegexMatcher::Match> RegexMatcher::find(std::u32string_view text, size_t from) {
  std::optional<Match> best;
  waiting_.clear();
  for (size_t at = from; at <= text.size() && !(best && waiting_.empty()); ++at) {
    ++round_;
    running_.swap(waiting_);
    waiting_.clear();
    for (const auto [step, begin] : running_) {
      const bool can_win = !best || begin <= best->begin;
      if (!can_win || !program_.sets[program_.steps[step].operand].contains(text[at - 1])) continue;
      if (!advance({step + 1, begin}, text, at, best)) break;
    }
    if (!best) advance({0, at}, text, at, best);
  }
  return best;
}

bool RegexMatcher::matches_whole(std::u32string_view text) {
  const std::optional<Match> match = find(text, 0);
  return match && match->begin == 0 && match->end == text.size();
}

}  // namespace camshaft::onnx

// Regular expressions in RE2's syntax. std::regex can overflow the stack or take exponential time on a long string;
// this runs all ways through the pattern at once, in time linear in the text.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace camshaft::onnx {

/// A set of code points.
struct LetterSet {
  std::vector<std::pair<char32_t, char32_t>> ranges;
  /// POSIX classes over all of Unicode.
  std::vector<const char*> classes;
  /// Those that lie outside any of these are members too.
  std::vector<LetterSet> complements;
  bool is_negated = false;
  bool ignores_case = false;

  bool contains(char32_t letter) const;
};

struct RegexStep {
  enum class Kind : uint8_t { kLetter, kFork, kJump, kAssert };
  enum class Place : uint8_t { kTextStart, kTextEnd, kLineStart, kLineEnd, kWordEdge, kNoWordEdge };

  Kind kind = Kind::kLetter;
  /// For a letter, the position of its set. For a fork or jump, how far away its target is.
  int operand = 0;
  Place place = Place::kTextStart;
  /// A fork tries its target before the next step.
  bool prefers_target = false;
};

/// Running off the end of `steps` is a match.
struct RegexProgram {
  std::vector<RegexStep> steps;
  std::vector<LetterSet> sets;
};

/// Throws if the pattern is malformed, or uses what RE2 lacks too, such as a back reference.
RegexProgram compile_regex(std::string_view pattern);

/// For one thread.
class RegexMatcher {
 public:
  struct Match {
    size_t begin = 0;
    size_t end = 0;
  };

  /// Which of the matches that begin at one place counts.
  enum class Choice : uint8_t {
    kLongest,
    kPreferred,  ///< As in Perl and RE2: earlier alternatives first, and each repetition greedy or lazy.
  };

  explicit RegexMatcher(std::string_view pattern, Choice choice = Choice::kLongest);

  /// The match that begins first, at `from` or later.
  std::optional<Match> find(std::u32string_view text, size_t from);
  bool matches_whole(std::u32string_view text);

 private:
  struct Thread {
    int step = 0;
    size_t begin = 0;
  };

  /// Follows forks, jumps and assertions, and keeps the threads that then wait for a letter. False if it reached a
  /// match that no later thread can beat.
  bool advance(Thread thread, std::u32string_view text, size_t at, std::optional<Match>& best);

  RegexProgram program_;
  Choice choice_;
  std::vector<Thread> running_;
  std::vector<Thread> waiting_;
  std::vector<int> pending_;
  /// By step, the last round in which a thread came by.
  std::vector<size_t> visits_;
  size_t round_ = 0;
};

}  // namespace camshaft::onnx

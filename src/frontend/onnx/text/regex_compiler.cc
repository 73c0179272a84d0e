#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "base/format.h"
#include "frontend/onnx/text/regex.h"
#include "frontend/onnx/text/unicode.h"

namespace camshaft::onnx {
namespace {

using Steps = std::vector<RegexStep>;
using enum RegexStep::Kind;
using enum RegexStep::Place;

constexpr int kMaxDepth = 200;
constexpr int kMaxRepeats = 1000;
constexpr size_t kMaxSteps = 200'000;
constexpr int kUnbounded = -1;

struct NamedSet {
  std::u32string_view name;
  /// The first and last letter of each range.
  std::u32string_view ranges;
  const char* unicode_class = nullptr;
};

// clang-format off
constexpr std::array<NamedSet, 20> kNamedSets = {{
    {U"d", U"09"}, {U"w", U"09AZaz__"}, {U"s", U"\t\n\f\r  "},
    {U":digit", U"09"}, {U":word", U"09AZaz__"}, {U":space", U"\t\r  "}, {U":alpha", U"AZaz"}, {U":alnum", U"09AZaz"},
    {U":lower", U"az"}, {U":upper", U"AZ"}, {U":xdigit", U"09AFaf"}, {U":punct", U"!/:@[`{~"}, {U":blank", U"\t\t  "},
    {U":graph", U"!~"}, {U":print", U" ~"},
    {U"pL", U"", "alpha"}, {U"pLl", U"", "lower"}, {U"pLu", U"", "upper"}, {U"pN", U"09"}, {U"pNd", U"09"},
}};
// clang-format on

class Compiler {
 public:
  explicit Compiler(std::string_view pattern) : source_(pattern), letters_(decode_utf8(pattern)), rest_(letters_) {}

  RegexProgram run() {
    Steps steps = alternatives(0);
    if (!rest_.empty()) refuse("a ')' has no '('");
    return {std::move(steps), std::move(sets_)};
  }

 private:
  struct Flags {
    bool ignores_case = false;
    bool dot_takes_newline = false;
    bool has_lines = false;
    bool swaps_greed = false;
  };

  [[noreturn]] void refuse(std::string_view reason) const { reject("regular expression '{}': {}", source_, reason); }

  bool accept(std::u32string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  char32_t next() {
    if (rest_.empty()) refuse("it ends too early");
    const char32_t letter = rest_[0];
    rest_.remove_prefix(1);
    return letter;
  }

  std::u32string up_to(char32_t last) {
    std::u32string text;
    for (char32_t letter = next(); letter != last; letter = next()) text.push_back(letter);
    return text;
  }

  void append(Steps& steps, const Steps& more) const {
    if (steps.size() + more.size() > kMaxSteps) refuse("it is too large");
    steps.insert(steps.end(), more.begin(), more.end());
  }

  Steps alternatives(int depth) {
    if (depth > kMaxDepth) refuse("groups nest too deeply");
    Steps steps;
    std::vector<int> exits;
    while (true) {
      Steps branch;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') append(branch, repeated(atom(depth)));
      const bool has_more = accept(U"|");
      if (has_more) steps.push_back({kFork, static_cast<int>(branch.size()) + 2});
      append(steps, branch);
      if (!has_more) break;
      exits.push_back(static_cast<int>(steps.size()));
      steps.push_back({kJump});
    }
    for (const int exit : exits) steps[exit].operand = static_cast<int>(steps.size()) - exit;
    return steps;
  }

  std::optional<int> count() {
    std::optional<int> value;
    while (!rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9') {
      value = value.value_or(0) * 10 + static_cast<int>(next() - '0');
      if (*value > kMaxRepeats) refuse("a count is too large");
    }
    return value;
  }

  std::optional<std::pair<int, int>> bounds() {
    if (accept(U"*")) return {{0, kUnbounded}};
    if (accept(U"+")) return {{1, kUnbounded}};
    if (accept(U"?")) return {{0, 1}};
    const std::u32string_view before = rest_;
    if (const std::optional<int> least = accept(U"{") ? count() : std::nullopt) {
      const int most = accept(U",") ? count().value_or(kUnbounded) : *least;
      if (most != kUnbounded && most < *least) refuse("a count's bounds are reversed");
      if (accept(U"}")) return {{*least, most}};
    }
    rest_ = before;
    return std::nullopt;
  }

  Steps repeated(const Steps& body) {
    const auto range = bounds();
    if (!range) return body;
    const bool is_lazy = accept(U"?") != flags_.swaps_greed;
    const auto [least, most] = *range;
    const int length = static_cast<int>(body.size());
    Steps steps;
    for (int i = 0; i < std::max({least, most, 1}) && most != 0; ++i) {
      if (i >= least) steps.push_back({.kind = kFork, .operand = length + 1, .prefers_target = is_lazy});
      append(steps, body);
    }
    if (most == kUnbounded) steps.push_back({.kind = kFork, .operand = -length, .prefers_target = !is_lazy});
    return steps;
  }

  Steps atom(int depth) {
    if (accept(U"(")) return group(depth);
    if (accept(U"^")) return {{kAssert, 0, flags_.has_lines ? kLineStart : kTextStart}};
    if (accept(U"$")) return {{kAssert, 0, flags_.has_lines ? kLineEnd : kTextEnd}};
    if (accept(U"\\A")) return {{kAssert, 0, kTextStart}};
    if (accept(U"\\z")) return {{kAssert, 0, kTextEnd}};
    if (accept(U"\\b")) return {{kAssert, 0, kWordEdge}};
    if (accept(U"\\B")) return {{kAssert, 0, kNoWordEdge}};
    if (bounds()) refuse("a repetition follows nothing");
    LetterSet set = {.ignores_case = flags_.ignores_case};
    if (accept(U".")) {
      set.is_negated = true;
      if (!flags_.dot_takes_newline) set.ranges.emplace_back('\n', '\n');
    } else if (accept(U"[")) {
      read_bracket(set);
    } else if (!read_named_set(set)) {
      const char32_t letter = literal();
      set.ranges.emplace_back(letter, letter);
    }
    sets_.push_back(std::move(set));
    return {{kLetter, static_cast<int>(sets_.size()) - 1}};
  }

  Steps group(int depth) {
    const Flags outer = flags_;
    if (rest_.starts_with(U"?<=") || rest_.starts_with(U"?<!")) refuse("looking behind is not supported");
    if (accept(U"?P<") || accept(U"?<")) {
      up_to('>');
    } else if (accept(U"?") && read_flags() == ')') {
      return {};
    }
    Steps steps = alternatives(depth + 1);
    if (!accept(U")")) refuse("a '(' has no ')'");
    flags_ = outer;
    return steps;
  }

  /// Gives the letter that ends them.
  char32_t read_flags() {
    for (bool is_on = true;;) {
      // clang-format off
      switch (const char32_t letter = next()) {
        case ':': case ')': return letter;
        case '-': is_on = false; break;
        case 'i': flags_.ignores_case = is_on; break;
        case 's': flags_.dot_takes_newline = is_on; break;
        case 'm': flags_.has_lines = is_on; break;
        case 'U': flags_.swaps_greed = is_on; break;
        default: refuse("after '(?' expected ':', a name or the flags i, s, m and U");
      }
      // clang-format on
    }
  }

  void read_bracket(LetterSet& set) {
    set.is_negated = accept(U"^");
    do {
      if (accept(U"[:")) {
        const bool is_complement = accept(U"^");
        add_named_set(set, U":" + up_to(':'), is_complement);
        if (!accept(U"]")) refuse("a class name has no ':]'");
      } else if (!read_named_set(set)) {
        const char32_t first = literal();
        const char32_t last = !rest_.starts_with(U"-]") && accept(U"-") ? literal() : first;
        if (last < first) refuse("a range is reversed");
        set.ranges.emplace_back(first, last);
      }
    } while (!accept(U"]"));
  }

  /// An escape such as \d, \W or \p{Lu}, if one comes next.
  bool read_named_set(LetterSet& set) {
    if (rest_.size() < 2 || rest_[0] != '\\' || std::u32string_view(U"dwspDWSP").find(rest_[1]) == std::string::npos)
      return false;
    next();
    const char32_t letter = next();
    std::u32string name(1, letter | 0x20);
    if (name == U"p") name += accept(U"{") ? up_to('}') : std::u32string(1, next());
    add_named_set(set, name, letter < 'a');
    return true;
  }

  void add_named_set(LetterSet& outer, std::u32string_view name, bool is_complement) const {
    const auto* named = std::ranges::find(kNamedSets, name, &NamedSet::name);
    if (named == kNamedSets.end()) refuse(format("the class '{}' is not supported", encode_utf8(name.substr(1))));
    LetterSet& set = is_complement ? outer.complements.emplace_back() : outer;
    for (size_t i = 0; i < named->ranges.size(); i += 2)
      set.ranges.emplace_back(named->ranges[i], named->ranges[i + 1]);
    if (named->unicode_class != nullptr) set.classes.push_back(named->unicode_class);
  }

  char32_t literal() {
    if (!accept(U"\\")) return next();
    const char32_t letter = next();
    if (letter == 'x') return hexadecimal(accept(U"{") ? up_to('}') : std::u32string{next(), next()});
    if (const size_t control = std::u32string_view(U"afnrtv").find(letter); control != std::string::npos)
      return U"\a\f\n\r\t\v"[control];
    if (letter < 0x80 && std::isalnum(static_cast<int>(letter)) != 0) {
      refuse(format("the escape '\\{}' is not supported", static_cast<char>(letter)));
    }
    return letter;
  }

  char32_t hexadecimal(const std::u32string& digits) const {
    const std::string text = encode_utf8(digits);
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, 16);
    if (error != std::errc() || end != text.data() + text.size()) refuse("'\\x' needs hexadecimal digits");
    return value;
  }

  std::string_view source_;
  std::u32string letters_;
  std::u32string_view rest_;
  Flags flags_;
  std::vector<LetterSet> sets_;
};

}  // namespace

RegexProgram compile_regex(std::string_view pattern) { return Compiler(pattern).run(); }

}  // namespace camshaft::onnx

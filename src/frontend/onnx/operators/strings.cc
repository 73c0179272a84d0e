#include <algorithm>
#include <functional>

#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "frontend/onnx/operators/lookup.h"
#include "frontend/onnx/text/regex.h"
#include "frontend/onnx/text/unicode.h"
#include "ir/host_operation.h"
#include "ops/nonzero.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

using Strings = std::vector<std::string>;

std::span<const std::string> strings_of(const HostCall& call, size_t input = 0) {
  return call.tensor(input).values<const std::string>();
}

/// A tensor shaped like input 0, with `compute(position)` as each element.
template <class Compute>
std::vector<Datum> for_each_string(const HostCall& call, Compute compute) {
  using Element = decltype(compute(size_t{0}));
  const Tensor result = Tensor::uninitialized(dtype_of<Element>(), call.tensor(0).shape());
  const std::span<Element> elements = result.values<Element>();
  for (size_t i = 0; i < elements.size(); ++i) elements[i] = compute(i);
  return {result};
}

std::vector<Datum> run_concatenate(const HostCall& call) {
  return for_each_string(call, [&](size_t i) { return strings_of(call, 0)[i] + strings_of(call, 1)[i]; });
}

std::vector<Datum> run_change_case(const HostCall& call) {
  const auto change = call.attributes().flag("upper") ? to_upper : to_lower;
  return for_each_string(call, [&](size_t i) {
    std::u32string letters = decode_utf8(strings_of(call)[i]);
    std::ranges::transform(letters, letters.begin(), change);
    return encode_utf8(letters);
  });
}

std::vector<Datum> run_full_match(const HostCall& call) {
  RegexMatcher matcher(call.attributes().text("pattern"));
  return for_each_string(call, [&](size_t i) { return matcher.matches_whole(decode_utf8(strings_of(call)[i])); });
}

/// The pieces of each string along a new last axis, padded to the most that any has; then how many each has.
std::vector<Datum> split_each(const HostCall& call, const std::string& padding,
                              const std::function<Strings(const std::string&)>& split) {
  std::vector<Strings> rows;
  Sizes counts;
  for (const std::string& text : strings_of(call)) counts.push_back(std::ssize(rows.emplace_back(split(text))));
  Sizes shape = call.tensor(0).shape();
  shape.push_back(counts.empty() ? 0 : std::ranges::max(counts));
  const Tensor pieces(DType::kString, shape);
  auto next = pieces.values<std::string>().begin();
  for (Strings& row : rows)
    next = std::fill_n(std::move(row.begin(), row.end(), next), shape.back() - std::ssize(row), padding);
  return {pieces, Tensor::of(call.tensor(0).shape(), counts)};
}

/// As Python's str.split.
Strings split_text(std::string_view text, std::string_view delimiter, int64_t most_cuts) {
  constexpr std::string_view kSpaces = " \t\n\v\f\r";
  Strings pieces;
  while (true) {
    if (delimiter.empty()) {
      text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
      if (text.empty()) return pieces;
    }
    size_t cut = delimiter.empty() ? text.find_first_of(kSpaces) : text.find(delimiter);
    if (std::ssize(pieces) == most_cuts) cut = std::string_view::npos;
    pieces.emplace_back(text.substr(0, cut));
    if (cut == std::string_view::npos) return pieces;
    text.remove_prefix(cut + delimiter.size());
  }
}

std::vector<Datum> run_split(const HostCall& call) {
  const std::string& delimiter = call.attributes().text("delimiter");
  const int64_t most_cuts = call.attributes().integer("most_cuts");
  return split_each(call, "", [&](const std::string& text) { return split_text(text, delimiter, most_cuts); });
}

using Tokens = std::vector<std::u32string_view>;

/// Appends the matches in `text` or, with `separates`, what lies between them.
void find_tokens(RegexMatcher& matcher, std::u32string_view text, bool separates, size_t shortest, Tokens& tokens) {
  const auto add = [&](size_t begin, size_t end) {
    if (end - begin >= shortest) tokens.push_back(text.substr(begin, end - begin));
  };
  size_t done = 0;
  for (size_t from = 0; const auto match = matcher.find(text, from);) {
    separates ? add(done, match->begin) : add(match->begin, match->end);
    done = match->end;
    from = std::max(match->end, match->begin + 1);
  }
  if (separates) add(done, text.size());
}

std::vector<Datum> run_tokenize(const HostCall& call) {
  const Attributes& attributes = call.attributes();
  std::vector<RegexMatcher> matchers;
  for (const std::string& pattern : attributes.tensor("patterns").values<const std::string>())
    matchers.emplace_back(pattern);
  return split_each(call, attributes.text("padding"), [&](const std::string& text) {
    const std::u32string letters = decode_utf8(text);
    Tokens tokens = {letters};
    for (RegexMatcher& matcher : matchers) {
      Tokens finer;
      for (const auto token : tokens)
        find_tokens(matcher, token, attributes.flag("separates"), attributes.integer("shortest"), finer);
      tokens = std::move(finer);
    }
    if (attributes.flag("marks")) {
      tokens.insert(tokens.begin(), U"\x02");
      tokens.emplace_back(U"\x03");
    }
    Strings pieces;
    for (const auto token : tokens) pieces.push_back(encode_utf8(token));
    return pieces;
  });
}

const HostOperationRegistration kConcatenate("concatenate_strings", {.run = run_concatenate});
const HostOperationRegistration kChangeCase("change_case", {.run = run_change_case});
const HostOperationRegistration kFullMatch("match_whole_strings", {.run = run_full_match});
const HostOperationRegistration kSplit("split_strings", {.run = run_split});
const HostOperationRegistration kTokenize("tokenize", {.run = run_tokenize});

Value string_input(const Call& call, size_t position = 0) {
  const Value x = call.input(position);
  if (x.dtype() != DType::kString)
    reject("type of {}: expected string, got {}", call.describe_input(position), to_string(x.dtype()));
  return x;
}

Value concatenate(const Call& call) {
  const Shape shape = broadcast_shapes(call.input(0).shape(), call.input(1).shape());
  const Values operands = {broadcast_to(string_input(call, 0), shape), broadcast_to(string_input(call, 1), shape)};
  return host_call(call.module(), "concatenate_strings", operands, {operands[0].type()})[0];
}

Value change_case(Value x, bool upper) {
  return host_call(x.module(), "change_case", {x}, {x.type()}, {{"upper", int64_t{upper}}})[0];
}

/// What is left of a single row, or one empty string if that is nothing.
Value without_stop_words(const Call& call, Value x, const Tensor& stop_words) {
  const Value row = reshape(x, {x.dim(-1)});
  const auto folded = [&](Value words) { return call.flag("is_case_sensitive") ? words : change_case(words, false); };
  const Value found =
      find_keys(folded(row), static_value(folded(constant(call.module(), stop_words)), "its stop words"));
  const Value kept = gather(row, take(nonzero(equal(found, from_dim(call.module(), stop_words.size()))), 0, 0), 0);
  const Value padded = concat({kept, constant(call.module(), Tensor(DType::kString, {1}))}, 0);
  return raise_rank(slice(padded, 0, 0, max(kept.dim(0), 1)), x.rank());
}

Value normalize_strings(const Call& call) {
  Value x = string_input(call);
  if (const Tensor stop_words = first_list(call, {"stopwords"})) x = without_stop_words(call, x, stop_words);
  const auto upper = call.choice<std::optional<bool>>("case_change_action",
                                                      {{"NONE", std::nullopt}, {"LOWER", false}, {"UPPER", true}});
  return upper ? change_case(x, *upper) : x;
}

Value match_whole(const Call& call) {
  const Value x = string_input(call);
  compile_regex(call.text("pattern"));
  return host_call(call.module(), "match_whole_strings", {x}, {{.dtype = DType::kBool, .shape = x.shape()}},
                   {{"pattern", call.text("pattern")}})[0];
}

Values call_splitter(const Call& call, const std::string& name, const Attributes& attributes) {
  const Value x = string_input(call);
  Type pieces = x.type();
  pieces.shape.push_back(call.module().new_symbol());
  return host_call(call.module(), name, {x}, {pieces, {.dtype = DType::kI64, .shape = x.shape()}}, attributes);
}

Values split_strings(const Call& call) {
  return call_splitter(call, "split_strings",
                       {{"delimiter", call.text("delimiter", "")}, {"most_cuts", call.integer("maxsplit", -1)}});
}

Value tokenize(const Call& call) {
  Strings patterns = call.texts("separators");
  const bool takes_letters = patterns == Strings{""};
  const bool separates = !patterns.empty() && !takes_letters;
  if (!separates) patterns = {takes_letters ? "(?s)." : call.text("tokenexp")};
  for (const std::string& pattern : patterns) compile_regex(pattern);
  return call_splitter(call, "tokenize",
                       {{"patterns", Tensor::of(patterns)},
                        {"separates", int64_t{separates}},
                        {"shortest", call.count("mincharnum")},
                        {"marks", call.integer("mark")},
                        {"padding", call.text("pad_value")}})[0];
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"RegexFullMatch", "pattern", match_whole},
    {"StringConcat", "", concatenate},
    {"StringNormalizer", "case_change_action is_case_sensitive locale stopwords", normalize_strings},
    {"StringSplit", "delimiter maxsplit", split_strings},
});
const OperatorTable kMicrosoftOperators(kMicrosoftDomain, {
    {"Tokenizer", "mark mincharnum pad_value separators tokenexp", tokenize},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx

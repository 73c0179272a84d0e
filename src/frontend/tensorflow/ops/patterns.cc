#include "frontend/onnx/text/regex.h"
#include "frontend/onnx/text/unicode.h"
#include "frontend/tensorflow/call.h"
#include "ir/host_operation.h"

namespace camshaft::tf {
namespace {

using onnx::RegexMatcher;

const std::string& text_of(const HostCall& call, size_t input) { return call.tensor(input).values<std::string>()[0]; }

std::vector<Datum> run_full_match(const HostCall& call) {
  RegexMatcher matcher(text_of(call, 1));
  std::vector<bool> matches;
  for (const std::string& text : call.tensor(0).values<std::string>())
    matches.push_back(matcher.matches_whole(onnx::decode_utf8(text)));
  return {Tensor::of(call.tensor(0).shape(), matches)};
}

void append_rewrite(std::u32string_view rewrite, std::u32string_view match, std::u32string& text) {
  for (size_t at = 0; at < rewrite.size(); ++at) {
    if (rewrite[at] != '\\' || (++at < rewrite.size() && rewrite[at] == '\\')) text += rewrite[at];
    else if (at < rewrite.size() && rewrite[at] == '0') text += match;
    else fail(Code::kUnimplemented, R"(a rewrite may hold \0 and \\, but cannot refer to groups)");
  }
}

std::string replace(RegexMatcher& matcher, std::u32string_view text, std::u32string_view rewrite, bool replaces_all) {
  std::u32string result;
  size_t copied = 0;
  bool has_replaced = false;
  for (size_t from = 0; const auto match = replaces_all || !has_replaced ? matcher.find(text, from) : std::nullopt;) {
    from = std::max(match->end, match->begin + 1);
    // An empty match right after another does not count.
    if (has_replaced && match->end == copied) continue;
    result += text.substr(copied, match->begin - copied);
    append_rewrite(rewrite, text.substr(match->begin, match->end - match->begin), result);
    copied = match->end;
    has_replaced = true;
  }
  return onnx::encode_utf8(result.append(text.substr(copied)));
}

std::vector<Datum> run_replace(const HostCall& call) {
  RegexMatcher matcher(text_of(call, 1), RegexMatcher::Choice::kPreferred);
  const std::u32string rewrite = onnx::decode_utf8(text_of(call, 2));
  std::vector<std::string> results;
  for (const std::string& text : call.tensor(0).values<std::string>()) {
    results.push_back(replace(matcher, onnx::decode_utf8(text), rewrite, call.attributes().flag("all")));
  }
  return {Tensor::of(call.tensor(0).shape(), results)};
}

const HostOperationRegistration kFullMatch("match_pattern", {.run = run_full_match});
const HostOperationRegistration kReplace("replace_pattern", {.run = run_replace});

/// An attribute of the static operations, and an input of the others.
Value text_operand(const Call& call, size_t index, std::string_view name) {
  return call.has_input(index) ? call.scalar(index) : ops::constant(call.module(), Tensor::scalar(call.text(name)));
}

Value full_match(const Call& call) {
  return ops::host_call(call.module(), "match_pattern", {call[0], text_operand(call, 1, "pattern")},
                        {{DType::kBool, call[0].shape()}})[0];
}

Value replace_matches(const Call& call) {
  return ops::host_call(call.module(), "replace_pattern",
                        {call[0], text_operand(call, 1, "pattern"), text_operand(call, 2, "rewrite")}, {call[0].type()},
                        {{"all", int64_t{call.flag("replace_global")}}})[0];
}

constexpr Definition kDefinitions[] = {
    {"RegexFullMatch", "input:String pattern:String -> output:Bool", full_match},
    {"StaticRegexFullMatch", "input:String -> output:Bool; pattern:string", full_match},
    {"RegexReplace", "input:String pattern:String rewrite:String -> output:String; replace_global=true",
     replace_matches},
    {"StaticRegexReplace", "input:String -> output:String; pattern:string rewrite:string replace_global=true",
     replace_matches},
};
const Registration kRegistration("Strings", kDefinitions);

}  // namespace
}  // namespace camshaft::tf

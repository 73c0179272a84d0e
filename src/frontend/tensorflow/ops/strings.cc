#include <utility>

#include "base/convert.h"
#include "frontend/onnx/text/unicode.h"
#include "frontend/tensorflow/call.h"
#include "frontend/tensorflow/fingerprint.h"
#include "frontend/tensorflow/ops/shared.h"
#include "ir/host_operation.h"
#include "ops/reinterpret.h"

namespace camshaft::tf {
namespace {

using namespace ops;
using Strings = std::vector<std::string>;
using Results = std::vector<Datum>;

constexpr std::string_view kSpaces = " \t\n\v\f\r";
constexpr std::string_view kBase64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
/// Bounds the widths and counts in attributes, which would otherwise set the size of the results.
constexpr int64_t kMaxWidth = 1 << 16;

std::span<std::string> strings_of(const HostCall& call, size_t input = 0) {
  return call.tensor(input).values<std::string>();
}

template <auto function>
Results map_strings(const HostCall& call) {
  std::vector<decltype(function("", call.attributes()))> results;
  for (const std::string& text : strings_of(call)) results.push_back(function(text, call.attributes()));
  return {Tensor::of(call.tensor(0).shape(), results)};
}

/// Where each character starts, and the end.
std::vector<size_t> character_starts(std::string_view text, const Attributes& attributes) {
  std::vector<size_t> starts;
  const bool is_utf8 = attributes.text("unit") == "UTF8_CHAR";
  for (size_t at = 0; at <= text.size(); ++at) {
    if (at == text.size() || !is_utf8 || (text[at] & 0xc0) != 0x80) starts.push_back(at);
  }
  return starts;
}

int32_t length_of(std::string_view text, const Attributes& attributes) {
  return static_cast<int32_t>(character_starts(text, attributes).size()) - 1;
}

std::string change_case(std::string_view text, const Attributes& attributes) {
  if (attributes.flag("utf8")) {
    std::u32string letters = onnx::decode_utf8(text);
    std::ranges::transform(letters, letters.begin(), attributes.flag("upper") ? onnx::to_upper : onnx::to_lower);
    return onnx::encode_utf8(letters);
  }
  const char first = attributes.flag("upper") ? 'a' : 'A';
  std::string changed(text);
  for (char& c : changed) {
    if (c >= first && c < first + 26) c ^= 'a' ^ 'A';
  }
  return changed;
}

std::string strip(std::string_view text, const Attributes& /*attributes*/) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kSpaces) + 1));
}

int64_t hash_bucket(std::string_view text, const Attributes& attributes) {
  const bool has_key = attributes.has("key");
  if (has_key && attributes.integers("key").size() != 2) reject("the key must be two numbers");
  const uint64_t hash =
      has_key ? sip_hash(text, attributes.integers("key")[0], attributes.integers("key")[1]) : farm_fingerprint(text);
  return static_cast<int64_t>(hash % std::max<int64_t>(attributes.integer("num_buckets"), 1));
}

std::string encode_base64(std::string_view text, const Attributes& attributes) {
  std::string encoded;
  uint32_t bits = 0;
  int count = 0;
  for (const char c : text) {
    bits = bits << 8 | static_cast<uint8_t>(c);
    for (count += 8; count >= 6; count -= 6) encoded += kBase64[bits >> (count - 6) & 63];
  }
  if (count > 0) encoded += kBase64[bits << (6 - count) & 63];
  if (attributes.flag("pad")) encoded.append(-encoded.size() % 4, '=');
  return encoded;
}

std::string decode_base64(std::string_view text, const Attributes& /*attributes*/) {
  for (int i = 0; i < 2 && text.ends_with('='); ++i) text.remove_suffix(1);
  if (text.size() % 4 == 1 || text.find_first_not_of(kBase64) != text.npos)
    reject("expected URL-safe Base64, got '{:.60}'", text);
  std::string decoded;
  uint32_t bits = 0;
  for (int count = 0; const char c : text) {
    bits = bits << 6 | kBase64.find(c);
    if ((count += 6) >= 8) decoded += static_cast<char>(bits >> (count -= 8));
  }
  return decoded;
}

Results run_substr(const HostCall& call) {
  const Sizes positions = to_integers(call.tensor(1)), lengths = to_integers(call.tensor(2));
  Strings pieces;
  for (const std::string& text : strings_of(call)) {
    const std::vector<size_t> starts = character_starts(text, call.attributes());
    const int64_t size = std::ssize(starts) - 1, position = positions.at(pieces.size()),
                  length = lengths.at(pieces.size());
    if (position < -size || position > size) reject("position {} is outside '{}'", position, text);
    const int64_t first = position < 0 ? position + size : position;
    const int64_t end = length < 0 ? size : first + std::min(length, size - first);
    pieces.push_back(text.substr(starts[first], starts[end] - starts[first]));
  }
  return {Tensor::of(call.tensor(0).shape(), pieces)};
}

/// Joins each row of a matrix.
Results run_join(const HostCall& call) {
  const int64_t width = call.tensor(0).shape().at(1);
  Strings rows(call.tensor(0).shape()[0]);
  for (size_t row = 0; row < rows.size(); ++row) {
    rows[row] =
        join(strings_of(call).subspan(row * width, width), call.attributes().text("separator"), std::identity());
  }
  return {Tensor::of(rows)};
}

std::string print_number(double value, const Attributes& attributes) {
  const int64_t precision = attributes.integer("precision") < 0 ? 6 : attributes.integer("precision");
  if (attributes.flag("scientific")) return format("{:.{}e}", value, precision);
  return attributes.flag("shortest") ? format("{:.{}g}", value, precision) : format("{:.{}f}", value, precision);
}

/// Pads as printf does, where `fill` is one of its flags.
std::string pad_number(std::string text, const std::string& fill, int64_t width) {
  if ((fill == "+" || fill == " ") && !text.starts_with('-')) text.insert(0, fill);
  const size_t missing = std::max<int64_t>(width - std::ssize(text), 0);
  if (fill == "-") return text.append(missing, ' ');
  const bool pads_with_zeros = fill == "0" && text.find_first_of("nN") == text.npos;
  return text.insert(pads_with_zeros && text.starts_with('-') ? 1 : 0, missing, pads_with_zeros ? '0' : ' ');
}

Results run_as_string(const HostCall& call) {
  const Tensor& x = call.tensor(0);
  const Attributes& attributes = call.attributes();
  if (std::max(attributes.integer("width"), attributes.integer("precision")) > kMaxWidth)
    reject("width and precision must not exceed {}", kMaxWidth);
  Strings texts;
  if (x.dtype() == DType::kString) {
    texts.assign(strings_of(call).begin(), strings_of(call).end());
  } else if (x.dtype() == DType::kBool) {
    for (const bool value : x.values<bool>()) texts.emplace_back(value ? "true" : "false");
  } else {
    for (const double value : to_doubles(x)) texts.push_back(print_number(value, attributes));
  }
  for (std::string& text : texts)
    text = pad_number(std::move(text), attributes.text("fill"), attributes.integer("width"));
  return {Tensor::of(x.shape(), texts)};
}

/// At each of the `delimiters`, or into bytes if there is none.
Strings split_at_any(std::string_view text, std::string_view delimiters, bool skips_empty, int64_t limit = -1) {
  Strings tokens;
  for (size_t start = 0; start < text.size() + !delimiters.empty() && !text.empty();) {
    if (skips_empty && (start = text.find_first_not_of(delimiters, start)) == text.npos) break;
    size_t end = delimiters.empty() ? start + 1 : std::min(text.find_first_of(delimiters, start), text.size());
    if (std::ssize(tokens) == limit) end = text.size();

    tokens.emplace_back(text.substr(start, end - start));
    start = end + !delimiters.empty();
  }
  return tokens;
}

/// As Python's str.split.
Strings split_at_separator(std::string_view text, std::string_view separator, int64_t limit) {
  Strings tokens;
  if (separator.empty()) {
    tokens = split_at_any(text, kSpaces, /*skips_empty=*/true, limit);
    // Unlike Python, TensorFlow keeps what follows the last split even if that is nothing.
    if (std::ssize(tokens) == limit) tokens.emplace_back();
    return tokens;
  }
  for (size_t end = 0; std::ssize(tokens) != limit && (end = text.find(separator)) != text.npos;) {
    tokens.emplace_back(text.substr(0, end));
    text.remove_prefix(end + separator.size());
  }
  tokens.emplace_back(text);
  return tokens;
}

Results run_split(const HostCall& call) {
  const Attributes& attributes = call.attributes();
  const std::string& separator = strings_of(call, 1)[0];
  Sizes indices, shape{0, 0};
  Strings all;
  for (const std::string& text : strings_of(call)) {
    const Strings tokens =
        attributes.has("maxsplit")
            ? split_at_separator(text, separator,
                                 attributes.integer("maxsplit") > 0 ? attributes.integer("maxsplit") : -1)
            : split_at_any(text, separator, attributes.flag("skip_empty"));
    for (int64_t column = 0; column < std::ssize(tokens); ++column) indices.insert(indices.end(), {shape[0], column});
    all.insert(all.end(), tokens.begin(), tokens.end());
    shape = {shape[0] + 1, std::max(shape[1], std::ssize(tokens))};
  }
  return {Tensor::of({std::ssize(all), 2}, indices), Tensor::of(all), Tensor::of(shape)};
}

/// The n-grams of the tokens once `padding` fillers are added on each side. A width of 0 takes all as one.
void add_ngrams(std::span<const std::string> tokens, int64_t width, int64_t padding, const Attributes& attributes,
                Strings& ngrams) {
  if (std::max(width, padding) > kMaxWidth || width < 0)
    reject("n-gram widths and padding must lie within 0 to {}", kMaxWidth);
  std::vector<std::string_view> padded(padding, attributes.text("left_pad"));
  padded.insert(padded.end(), tokens.begin(), tokens.end());
  padded.insert(padded.end(), padding, attributes.text("right_pad"));
  if (width == 0) width = std::ssize(padded);
  for (int64_t start = 0; start + width <= std::ssize(padded); ++start) {
    ngrams.push_back(join(std::span(padded).subspan(start, width), attributes.text("separator"), std::identity()));
  }
}

Results run_ngrams(const HostCall& call) {
  const Attributes& attributes = call.attributes();
  const int64_t padding = attributes.integer("pad_width");
  Sizes splits = row_splits(call.tensor(1), call.tensor(0).size());
  Strings ngrams;
  for (int64_t start = 0; int64_t& split : std::span(splits).subspan(1)) {
    const std::span<const std::string> tokens = strings_of(call).subspan(start, split - start);
    const size_t before = ngrams.size();
    for (const int64_t width : attributes.integers("ngram_widths")) {
      add_ngrams(tokens, width, std::max<int64_t>(padding < 0 ? width - 1 : std::min(padding, width - 1), 0),
                 attributes, ngrams);
    }
    if (ngrams.size() == before && !tokens.empty() && attributes.flag("preserve_short_sequences")) {
      add_ngrams(tokens, 0, std::max<int64_t>(padding, 0), attributes, ngrams);
    }
    start = std::exchange(split, std::ssize(ngrams));
  }
  return {Tensor::of(ngrams), convert(Tensor::of(splits), call.tensor(1).dtype())};
}

Results run_bytes(const HostCall& call) {
  const size_t width = call.tensor(0).size() == 0 ? 0 : strings_of(call)[0].size();
  std::vector<uint8_t> bytes;
  for (const std::string& text : strings_of(call)) {
    if (text.size() != width) reject("the strings must have one length, but have {} and {}", width, text.size());
    bytes.insert(bytes.end(), text.begin(), text.end());
  }
  Sizes shape = call.tensor(0).shape();
  shape.push_back(static_cast<int64_t>(width));
  return {Tensor::of(shape, bytes)};
}

const HostOperationRegistration kRegistrations[] = {
    {"string_length", {.run = map_strings<length_of>}},
    {"string_case", {.run = map_strings<change_case>}},
    {"string_strip", {.run = map_strings<strip>}},
    {"string_hash_bucket", {.run = map_strings<hash_bucket>}},
    {"encode_base64", {.run = map_strings<encode_base64>}},
    {"decode_base64", {.run = map_strings<decode_base64>}},
    {"substring", {.run = run_substr}},
    {"join_string_rows", {.run = run_join}},
    {"print_numbers", {.run = run_as_string}},
    {"split_to_sparse", {.run = run_split}},
    {"string_ngrams", {.run = run_ngrams}},
    {"string_bytes", {.run = run_bytes}},
};

/// The attributes that the signature declares, apart from types.
Attributes attributes_of(const Call& call) {
  Attributes attributes;
  for (const auto& [name, kind, fallback] : call.signature().attrs) {
    if (kind == "int") attributes.set(name, call.integer(name));
    if (kind == "bool") attributes.set(name, int64_t{call.flag(name)});
    if (kind == "string") attributes.set(name, call.text(name));
    if (kind == "list(int)") attributes.set(name, call.integers(name));
  }
  return attributes;
}

Value map_elements(const Call& call, const std::string& name, Value x) {
  return host_call(call.module(), name, {x}, {{to_dtype(call.output_type(0).value()), x.shape()}},
                   attributes_of(call))[0];
}

Value to_bucket(const Call& call) { return map_elements(call, "string_hash_bucket", call[0]); }

Value to_case(const Call& call) {
  const Attributes attributes{{"upper", int64_t{call.op() == "StringUpper"}},
                              {"utf8", int64_t{call.choice("encoding", {"", "utf-8"})}}};
  return host_call(call.module(), "string_case", {call[0]}, {{DType::kString, call[0].shape()}}, attributes)[0];
}

Value substring(const Call& call) {
  const Shape shape = broadcast_shapes(call[0].shape(), call[1].shape());
  return host_call(call.module(), "substring",
                   {broadcast_to(call[0], shape), broadcast_to(call[1], shape), broadcast_to(call[2], shape)},
                   {{DType::kString, shape}}, attributes_of(call))[0];
}

/// Joins along the axes from `kept` on.
Value join_trailing(Value x, int kept, const std::string& separator) {
  const Value rows = flatten_to_matrix(x, kept);
  const Value joined = host_call(x.module(), "join_string_rows", {rows}, {{DType::kString, {rows.dim(0)}}},
                                 {{"separator", separator}})[0];
  return reshape(joined, sub_shape(x.shape(), 0, kept));
}

Value join_inputs(const Call& call) {
  Shape shape;
  for (const Value part : call.inputs()) shape = broadcast_shapes(shape, part.shape());
  Values parts;
  for (const Value part : call.inputs()) parts.push_back(broadcast_to(part, shape));
  return join_strings(parts, call.text("separator"));
}

/// The first axis that is named varies fastest.
Value join_axes(const Call& call) {
  const Sizes axes = call.static_integers(1), sorted = normalize_axes(axes, call[0].rank());
  Sizes order;
  std::ranges::set_difference(all_axes(call[0].rank()), sorted, std::back_inserter(order));
  const int kept = static_cast<int>(order.size());
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) order.push_back(normalize_axis(*axis, call[0].rank()));
  const Value texts = join_trailing(transpose(call[0], order), kept, call.text("separator"));
  return call.flag("keep_dims") ? unsqueeze(texts, sorted) : texts;
}

Values split_strings(const Call& call) {
  const Dim count = call.module().new_symbol();
  return host_call(call.module(), "split_to_sparse", {call.ranked(0, 1), call.scalar(1)},
                   {{DType::kI64, {count, 2}}, {DType::kString, {count}}, {DType::kI64, {2}}}, attributes_of(call));
}

Values ngrams(const Call& call) {
  return host_call(call.module(), "string_ngrams", {call.ranked(0, 1), call.ranked(1, 1)},
                   {{DType::kString, {call.module().new_symbol()}}, call[1].type()}, attributes_of(call));
}

Value decode_raw(const Call& call) {
  const DType dtype = call.dtype("out_type");
  const auto width = static_cast<int64_t>(element_size(dtype));
  const Value bytes = host_call(call.module(), "string_bytes", {call[0]},
                                {{DType::kU8, joined(call[0].shape(), {call.module().new_symbol()})}})[0];
  if (width == 1) return bitcast(bytes, dtype);
  const Value elements = reshape(bytes, joined(call[0].shape(), {floor_div(bytes.dim(-1), width), width}));
  return bitcast(call.flag("little_endian") ? elements : reverse(elements, -1), dtype);
}

constexpr Definition kDefinitions[] = {
    {"StringLength", "input:String -> output:Int32; unit='BYTE'",
     [](const Call& call) { return map_elements(call, "string_length", call[0]); }},
    {"StringLower StringUpper", "input:String -> output:String; encoding=''", to_case},
    {"StringStrip", "input:String -> output:String",
     [](const Call& call) { return map_elements(call, "string_strip", call[0]); }},
    {"StringToHashBucketFast", "input:String -> output:Int64; num_buckets:int", to_bucket},
    {"StringToHashBucketStrong", "input:String -> output:Int64; num_buckets:int key:list(int)", to_bucket},
    {"EncodeBase64", "input:String -> output:String; pad=false",
     [](const Call& call) { return map_elements(call, "encode_base64", call[0]); }},
    {"DecodeBase64", "input:String -> output:String",
     [](const Call& call) { return map_elements(call, "decode_base64", call[0]); }},
    {"AsString", "input:T -> output:String; precision=-1 scientific=false shortest=false width=-1 fill=''",
     [](const Call& call) {
       return map_elements(call, "print_numbers", is_integer(call[0].dtype()) ? format_numbers(call[0]) : call[0]);
     }},
    {"StringToNumber", "string_tensor:String -> output:out_type; out_type=Float",
     [](const Call& call) { return parse_numbers(call[0], call.dtype("out_type")); }},
    {"DecodeRaw", "bytes:String -> output:out_type; little_endian=true", decode_raw},
    {"Substr", "input:String pos:T len:T -> output:String; unit='BYTE'", substring},
    {"StringJoin", "inputs:N*String -> output:String; separator=''", join_inputs},
    {"ReduceJoin", "inputs:String reduction_indices:Int32 -> output:String; keep_dims=false separator=''", join_axes},
    {"StringSplit", "input:String delimiter:String -> indices:Int64 values:String shape:Int64; skip_empty=true",
     split_strings},
    {"StringSplitV2", "input:String sep:String -> indices:Int64 values:String shape:Int64; maxsplit=-1", split_strings},
    {"StringNGrams",
     "data:String data_splits:Tsplits -> ngrams:String ngrams_splits:Tsplits; separator:string ngram_widths:list(int) "
     "left_pad:string right_pad:string pad_width:int preserve_short_sequences:bool Tsplits=Int64",
     ngrams},
};
const Registration kRegistration("Strings", kDefinitions);

}  // namespace

Sizes row_splits(const Tensor& splits, int64_t count) {
  Sizes values = to_integers(splits);
  if (values.empty() || values[0] != 0 || !std::ranges::is_sorted(values) || values.back() != count) {
    reject("the splits must rise from 0 to {}, but are {}", count, camshaft::to_string(values));
  }
  return values;
}

Value join_strings(const Values& parts, const std::string& separator) {
  const Value stacked = stack(parts, -1);
  return join_trailing(stacked, stacked.rank() - 1, separator);
}

}  // namespace camshaft::tf

// Strings to and from code points, and tensors as text.
#include "base/convert.h"
#include "frontend/onnx/text/unicode.h"
#include "frontend/tensorflow/call.h"
#include "frontend/tensorflow/ops/shared.h"
#include "ir/host_operation.h"

namespace camshaft::tf {
namespace {

using namespace ops;

std::vector<Datum> run_decode(const HostCall& call) {
  Sizes splits{0}, offsets;
  std::vector<int32_t> letters;
  for (const std::string& text : call.tensor(0).values<std::string>()) {
    for (const char32_t letter : onnx::decode_utf8(text)) letters.push_back(static_cast<int32_t>(letter));
    for (int64_t at = 0; at < std::ssize(text); ++at) {
      if ((text[at] & 0xc0) != 0x80) offsets.push_back(at);
    }
    splits.push_back(std::ssize(letters));
  }
  return {Tensor::of(splits), Tensor::of(letters), Tensor::of(offsets)};
}

std::vector<Datum> run_encode(const HostCall& call) {
  std::u32string letters;
  for (const int32_t letter : call.tensor(0).values<int32_t>()) {
    if (letter < 0 || letter > 0x10ffff || (letter >= 0xd800 && letter < 0xe000))
      reject("{} is not a code point", letter);
    letters.push_back(letter);
  }
  const Sizes splits = row_splits(call.tensor(1), std::ssize(letters));
  std::vector<std::string> texts;
  for (size_t row = 1; row < splits.size(); ++row)
    texts.push_back(onnx::encode_utf8(letters.substr(splits[row - 1], splits[row] - splits[row - 1])));
  return {Tensor::of(texts)};
}

/// Few digits if those read back exactly, and else all that the type can need.
std::string print_float(double value, DType dtype) {
  const bool is_double = dtype == DType::kF64;
  const std::string brief = format("{:.{}g}", value, is_double ? 15 : 6);
  const double read = is_double ? std::strtod(brief.c_str(), nullptr) : std::strtof(brief.c_str(), nullptr);
  return read == value ? brief : format("{:.{}g}", value, is_double ? 17 : 9);
}

std::string element_text(const Tensor& x, int64_t position) {
  if (x.dtype() == DType::kString) return x.rank() == 0 ? to_string(x) : '"' + x.values<std::string>()[position] + '"';
  const Tensor element = gather_strided(x, {}, {}, position);
  if (x.dtype() == DType::kBool) return element.values<bool>()[0] ? "1" : "0";
  return is_float(x.dtype()) ? print_float(to_doubles(element)[0], x.dtype()) : to_string(element);
}

/// As NumPy prints, with only `edge` entries at each end of an axis.
std::string summarize(const Tensor& x, int axis, int64_t start, int64_t edge) {
  if (axis == x.rank()) return element_text(x, start);
  const int64_t size = x.shape()[axis], stride = dense_strides(x.shape())[axis];
  std::vector<std::string> entries;
  for (int64_t i = 0; i < size; ++i) {
    const bool is_skipped = edge >= 0 && i >= edge && i < size - edge;
    entries.push_back(is_skipped ? "..." : summarize(x, axis + 1, start + i * stride, edge));
    if (is_skipped) i = size - edge - 1;
  }
  const int inner = x.rank() - axis - 1;
  return '[' + join(entries, std::string(inner, '\n') + std::string(inner == 0 ? 1 : axis + 1, ' '), std::identity()) +
         ']';
}

std::vector<Datum> run_format(const HostCall& call) {
  const std::string& mark = call.attributes().text("placeholder");
  std::string text = call.attributes().text("template");
  for (size_t input = 0, at = 0; input < call.inputs.size(); ++input) {
    if ((at = text.find(mark, at)) == text.npos)
      reject("the template has fewer than {} placeholders", call.inputs.size());
    const std::string value = summarize(call.tensor(input), 0, 0, call.attributes().integer("edge"));
    text.replace(at, mark.size(), value);
    at += value.size();
  }
  return {Tensor::scalar(text)};
}

const HostOperationRegistration kRegistrations[] = {
    {"decode_utf8", {.run = run_decode}},
    {"encode_utf8", {.run = run_encode}},
    {"format_tensors", {.run = run_format}},
};

void require_plain_utf8(const Call& call, std::string_view attr) {
  if (is_among(call.text(attr), "UTF-8 utf-8 UTF8 utf8") && !call.flag("replace_control_characters")) return;
  fail(Code::kUnimplemented, "only UTF-8 is supported, with no replacement of control characters");
}

Values decode(const Call& call) {
  require_plain_utf8(call, "input_encoding");
  const Shape letters{call.module().new_symbol()};
  Values results =
      host_call(call.module(), "decode_utf8", {call[0]},
                {{DType::kI64, {product(call[0].shape()) + 1}}, {DType::kI32, letters}, {DType::kI64, letters}});
  results[0] = cast(results[0], call.dtype("Tsplits"));
  return results;
}

Value encode(const Call& call) {
  require_plain_utf8(call, "output_encoding");
  return host_call(call.module(), "encode_utf8", {call[0], call.ranked(1, 1)},
                   {{DType::kString, {max(call[1].dim(0) - 1, 0)}}})[0];
}

Value format_tensors(const Call& call) {
  return host_call(call.module(), "format_tensors", call.inputs(), {{DType::kString, {}}},
                   {{"template", call.text("template")},
                    {"placeholder", call.text("placeholder")},
                    {"edge", call.integer("summarize")}})[0];
}

constexpr Definition kDefinitions[] = {
    {"UnicodeDecode",
     "input:String -> row_splits:Tsplits char_values:Int32; input_encoding:string errors='replace' "
     "replacement_char=65533 replace_control_characters=false Tsplits=Int64",
     decode},
    {"UnicodeDecodeWithOffsets",
     "input:String -> row_splits:Tsplits char_values:Int32 char_to_byte_starts:Int64; input_encoding:string "
     "errors='replace' replacement_char=65533 replace_control_characters=false Tsplits=Int64",
     decode},
    {"UnicodeEncode",
     "input_values:Int32 input_splits:Tsplits -> output:String; errors='replace' output_encoding:string "
     "replacement_char=65533 Tsplits=Int64",
     encode},
    {"StringFormat", "inputs:*T -> output:String; template='%s' placeholder='%s' summarize=3", format_tensors},
};
const Registration kRegistration("Strings", kDefinitions);

}  // namespace
}  // namespace camshaft::tf

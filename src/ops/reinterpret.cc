#include "ops/reinterpret.h"

#include <charconv>
#include <cmath>
#include <cstring>

#include "base/convert.h"
#include "ir/host_operation.h"
#include "ops/emit.h"

namespace camshaft::ops {
namespace {

std::vector<Datum> run_bitcast(const HostCall& call) {
  const Tensor& x = call.tensor(0);
  const Type& type = call.node.types[0];
  Sizes shape = x.shape();
  shape.resize(type.shape.size(), static_cast<int64_t>(element_size(x.dtype()) / element_size(type.dtype)));
  const Tensor result = Tensor::uninitialized(type.dtype, shape);
  if (result.bytes() != x.bytes() || x.dtype() == DType::kString || type.dtype == DType::kString) {
    reject("{} cannot be read as {}", describe_type(x), describe_type(result));
  }
  if (x.size() > 0) std::memcpy(result.data(), x.data(), x.bytes());
  if (type.dtype == DType::kBool) return {convert(Tensor::borrow(DType::kU8, shape, result.data()), DType::kBool)};
  return {result};
}

std::string format_float(double value, DType dtype) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "INF" : "-INF";
  return dtype == DType::kF64 ? format("{}", value) : format("{}", static_cast<float>(value));
}

std::vector<Datum> run_format(const HostCall& call) {
  const Tensor& x = call.tensor(0);
  std::vector<std::string> texts;
  if (is_float(x.dtype())) {
    for (const double value : to_doubles(x)) texts.push_back(format_float(value, x.dtype()));
  } else {
    for (const int64_t value : to_integers(x)) {
      texts.push_back(x.dtype() == DType::kU64 ? format("{}", static_cast<uint64_t>(value)) : format("{}", value));
    }
  }
  return {Tensor::of(x.shape(), texts)};
}

/// `text` without the spaces and the plus sign that std::from_chars refuses.
std::string_view bare_number(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
  return text.starts_with('+') && !text.starts_with("+-") ? text.substr(1) : text;
}

template <class T>
bool read_number(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

std::vector<Datum> run_parse(const HostCall& call) {
  const Tensor& strings = call.tensor(0);
  const DType dtype = call.node.types[0].dtype;
  const Tensor result = Tensor::uninitialized(dtype, strings.shape());
  auto* target = static_cast<std::byte*>(result.data());
  for (const std::string& whole : strings.values<std::string>()) {
    const std::string_view text = bare_number(whole);
    // Integers are not read through a double, which would round the large ones.
    if (int64_t value = 0; is_integer(dtype) && read_number(text, value)) {
      convert(&value, DType::kI64, target, dtype, 1);
    } else if (uint64_t large = 0; is_integer(dtype) && read_number(text, large)) {
      convert(&large, DType::kU64, target, dtype, 1);
    } else if (double real = 0; read_number(text, real)) {
      convert(&real, DType::kF64, target, dtype, 1);
    } else {
      reject("expected a number to read as {}, got '{}'", to_string(dtype), whole);
    }
    target += element_size(dtype);
  }
  return {result};
}

const HostOperationRegistration kBitcast("bitcast", {.run = run_bitcast});
const HostOperationRegistration kFormat("format_numbers", {.run = run_format});
const HostOperationRegistration kParse("parse_numbers", {.run = run_parse});

}  // namespace

Value bitcast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const int from = x.dtype() == DType::kBool ? 8 : bit_width(x.dtype());
  const int to = dtype == DType::kBool ? 8 : bit_width(dtype);
  if (x.dtype() == DType::kString || dtype == DType::kString || (from != to && std::min(from, to) < 8)) {
    reject("{} cannot be read as {}", to_string(x.dtype()), to_string(dtype));
  }
  if (x.is(Op::kHost) && x.node().name == "bitcast" && x.input(0).dtype() == dtype && x.dtype() != DType::kBool) {
    return x.input(0);
  }
  Shape shape = x.shape();
  if (from > to) shape.emplace_back(from / to);
  if (from < to) {
    require(x.module(), x.dim(-1), Relation::kEqual, to / from, "size of the last axis");
    shape.pop_back();
  }
  return host_call(x.module(), "bitcast", {x}, {{dtype, shape}})[0];
}

Value format_numbers(Value x) { return host_call(x.module(), "format_numbers", {x}, {{DType::kString, x.shape()}})[0]; }

Value parse_numbers(Value strings, DType dtype) {
  if (strings.dtype() != DType::kString) reject("expected strings, got {}", to_string(strings.dtype()));
  return host_call(strings.module(), "parse_numbers", {strings}, {{dtype, strings.shape()}})[0];
}

}  // namespace camshaft::ops

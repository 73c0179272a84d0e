#include "backend/cuda/scalar_code.h"

#include <array>
#include <bit>

#include "backend/cuda/kernel_source.h"
#include "base/convert.h"
#include "base/format.h"
#include "reference/evaluator.h"

namespace camshaft::cuda {
namespace {

constexpr std::array kFunctionNames = {
#define CAMSHAFT_NAME(enumerator, function, operands, domain) #function,
    CAMSHAFT_SCALAR_FUNCTIONS(CAMSHAFT_NAME)
#undef CAMSHAFT_NAME
};

bool is_minifloat(DType dtype) { return is_float(dtype) && element_size(dtype) == 1; }
bool is_sub_byte_integer(DType dtype) { return is_integer(dtype) && bit_width(dtype) < 8; }

std::string minifloat(DType dtype) {
  const scalar::Minifloat layout = minifloat_format(dtype);
  return format("scalar::Minifloat{{{}, {}, {}, scalar::Minifloat::Specials({})}}", layout.exponent_bits,
                layout.mantissa_bits, layout.bias, int{layout.specials});
}

/// An integer of any width, as a value of `dtype`.
std::string wrapped(const std::string& integer, DType dtype) {
  if (dtype == DType::kBool) return format("u8({} != 0)", integer);
  if (!is_sub_byte_integer(dtype)) return format("{}({})", value_type(dtype), integer);
  return format("{}(scalar::wrap_integer({}, {}, {}))", value_type(dtype), integer, bit_width(dtype),
                is_signed_integer(dtype));
}

std::string_view namespace_of(const Target& target, Fn fn, DType dtype) {
  if (is_float(dtype) && fn == Fn::kMul) return "exact";
  if (computed_as(dtype) != DType::kF32) return "scalar";
  if (fn == Fn::kMin || fn == Fn::kMax) return "exact";
  const bool has_quick_form = fn == Fn::kSigmoid || fn == Fn::kGelu || fn == Fn::kGeluTanh;
  return has_quick_form && target.narrow_type() ? "quick" : "scalar";
}

}  // namespace

DType computed_as(DType dtype) { return is_float(dtype) && dtype != DType::kF64 ? DType::kF32 : dtype; }

std::string value_type(DType dtype) { return storage_type(computed_as(dtype)); }

std::string decoded(const std::string& element, DType stored) {
  if (is_half(stored)) return format("to_float({})", element);
  if (stored == DType::kF8E4M3) return format("to_float(e4m3{{{}}})", element);
  if (is_minifloat(stored)) return format("float(scalar::decode({}, {}))", element, minifloat(stored));
  return stored == DType::kBool || is_sub_byte_integer(stored) ? wrapped(element, stored) : element;
}

std::string encoded(const std::string& value, DType from, DType stored) {
  // By way of float, anything wider would be rounded twice.
  const bool fits_float = computed_as(from) == DType::kF32 || bit_width(from) <= 16;
  if (is_half(stored) && fits_float) return format("from_float<{}>({})", storage_type(stored), value);
  if (is_half(stored))
    return format("{}{{u16(scalar::encode({}, {}))}}", storage_type(stored), value, minifloat(stored));
  if (stored == DType::kF8E4M3 && fits_float) return format("from_float<e4m3>({}).bits", value);
  if (is_minifloat(stored)) return format("u8(scalar::encode({}, {}))", value, minifloat(stored));
  if (is_sub_byte_integer(stored))
    return format("{}({} & {})", storage_type(stored), value, (1 << bit_width(stored)) - 1);
  return from == stored ? value : format("{}({})", storage_type(stored), value);
}

std::string cast(const std::string& value, DType from, DType to) {
  if (is_float(to)) return decoded(encoded(value, from, to), to);
  if (from == to) return value;
  if (!is_float(from) || to == DType::kBool) return wrapped(value, to);
  // The instruction differs for NaN alone, and only in its highest bit.
  if (computed_as(from) == DType::kF32 && bit_width(to) < 64) return wrapped(format("__float2ll_rz({})", value), to);
  return wrapped(format("scalar::float_to_integer({}, {})", value, to == DType::kU64), to);
}

std::string literal(DType dtype, double real, int64_t integer) {
  if (dtype == DType::kF64) return format("__longlong_as_double({:#x}ull)", std::bit_cast<uint64_t>(real));
  if (is_float(dtype)) return format("__uint_as_float({:#x}u)", std::bit_cast<uint32_t>(static_cast<float>(real)));
  if (is_complex(dtype)) return storage_type(dtype) + "{}";
  return format("{}({:#x}ull)", value_type(dtype), static_cast<uint64_t>(integer));
}

std::string identity_literal(Fn fn, DType dtype) {
  const Tensor identity = reference::identity_of(fn, computed_as(dtype));
  return literal(dtype, to_doubles(identity)[0], to_integers(identity)[0]);
}

std::string applied(const Target& target, Fn fn, DType dtype, std::span<const std::string> operands) {
  const std::string call = format("{}::{}({})", namespace_of(target, fn, dtype),
                                  kFunctionNames[static_cast<size_t>(fn)], join(operands, ", ", std::identity()));
  const bool must_wrap = !is_predicate(fn) && (dtype == DType::kBool || is_sub_byte_integer(dtype));
  return must_wrap ? wrapped(call, dtype) : call;
}

std::string fold_function(const Target& target, Fn fn, DType dtype) {
  const std::array<std::string, 2> operands = {"x", "y"};
  return format("[]({0} x, {0} y) {{ return {1}; }}", value_type(dtype), applied(target, fn, dtype, operands));
}

}  // namespace camshaft::cuda

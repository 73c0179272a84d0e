#include <algorithm>
#include <complex>
#include <cstring>
#include <type_traits>

#include "backend/cpu/tile_primitives.h"
#include "base/convert.h"
#include "base/format.h"
#include "base/scalar_math.h"

namespace camshaft::cpu {
namespace {

template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, int32_t, T>;

template <auto kFunction, class Result, class... Operands, size_t... kIndex>
void map_elements(const MapCall call, std::index_sequence<kIndex...>) {
  for (int64_t row = 0; row < call.rows; ++row) {
    auto* result = call.result.row<Stored<Result>>(row);
    for (int64_t column = 0; column < call.columns; ++column) {
      result[column] = kFunction(call.operands[kIndex].at<Stored<Operands>>(row, column)...);
    }
  }
}

template <auto kFunction, class Result, class... Operands>
MapFunction map_with_signature(Result (*)(Operands...)) {
  return [](const MapCall& call) {
    map_elements<kFunction, Result, Operands...>(call, std::index_sequence_for<Operands...>());
  };
}

template <auto kFunction>
MapFunction map_of() {
  return map_with_signature<kFunction>(kFunction);
}

template <class T>
constexpr bool is_in(Domain domain) {
  return domain != (std::is_floating_point_v<T> ? Domain::kIntegers : Domain::kFloats);
}

template <class T>
MapFunction map_for(Fn fn) {
  switch (fn) {
#define CAMSHAFT_CASE(enumerator, function, operands, domain)                     \
  case Fn::enumerator:                                                            \
    if constexpr (is_in<T>(Domain::domain)) return map_of<scalar::function<T>>(); \
    break;
    CAMSHAFT_SCALAR_FUNCTIONS(CAMSHAFT_CASE)
#undef CAMSHAFT_CASE
  }
  fail(Code::kInternal, "no CPU function {} for {}", to_string(fn), to_string(dtype_of<T>()));
}

template <class Visit>
auto with_computing_type(DType type, Visit visit) {
  if (type == DType::kF32) return visit(float{});
  if (type == DType::kF64) return visit(double{});
  if (type == DType::kI32) return visit(int32_t{});
  if (type == DType::kI64) return visit(int64_t{});
  if (type == DType::kU64) return visit(uint64_t{});
  fail(Code::kUnimplemented, "the CPU cannot compute with {}", to_string(type));
}

template <class From, class To>
To cast(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    return static_cast<To>(scalar::float_to_integer(value, std::is_same_v<To, uint64_t>));
  } else {
    return static_cast<To>(value);
  }
}

/// A repeated operand comes only in a single column, so its rows are dense too.
void convert_rows(const MapCall& call) {
  for (int64_t row = 0; row < call.rows; ++row) {
    convert(call.operands[0].row<void>(row), call.from, call.result.row<void>(row), call.to, call.columns);
  }
}

template <class T, auto kFunction, FoldAxis kAxis>
void fold(const Block& source, int64_t rows, int64_t columns, void* result) {
  const Block lines = kAxis == FoldAxis::kColumns ? source : source.transposed();
  if (kAxis == FoldAxis::kRows) std::swap(rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    decltype(kFunction(0, 0)) total = lines.at<T>(row, 0);
    for (int64_t column = 1; column < columns; ++column) total = kFunction(total, lines.at<T>(row, column));
    static_cast<T*>(result)[row] = static_cast<T>(total);
  }
}

template <class T, FoldAxis kAxis>
FoldFunction fold_for(Fn fn) {
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  if (fn == Fn::kAdd) return fold<T, scalar::add<Wide>, kAxis>;
  if (fn == Fn::kMul) return fold<T, scalar::mul<Wide>, kAxis>;
  return fn == Fn::kMin ? fold<T, scalar::min<T>, kAxis> : fold<T, scalar::max<T>, kAxis>;
}

template <size_t kBytes>
void copy_block(const Block& source, const Block& target, int64_t rows, int64_t columns) {
  const bool are_rows_dense = source.column_stride == kBytes && target.column_stride == kBytes && columns > 4;
  const bool swaps = !are_rows_dense && rows > columns;
  const Block from = swaps ? source.transposed() : source;
  const Block to = swaps ? target.transposed() : target;
  if (swaps) std::swap(rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    if (are_rows_dense) {
      std::memcpy(to.row<void>(row), from.row<void>(row), columns * kBytes);
      continue;
    }
#pragma GCC unroll 4
    for (int64_t column = 0; column < columns; ++column) {
      std::memcpy(&to.at<std::byte>(row, column), &from.at<std::byte>(row, column), kBytes);
    }
  }
}

}  // namespace

DType computing_type(DType dtype) {
  if (is_float(dtype)) return dtype == DType::kF64 ? dtype : DType::kF32;
  if (dtype == DType::kU32) return DType::kI64;
  return (is_integer(dtype) || dtype == DType::kBool) && bit_width(dtype) <= 32 ? DType::kI32 : dtype;
}

MapFunction find_scalar_map(Fn fn, DType type) {
  if (fn == Fn::kSelect && type == DType::kC64) return map_of<scalar::select<std::complex<float>>>();
  if (fn == Fn::kSelect && type == DType::kC128) return map_of<scalar::select<std::complex<double>>>();
  return with_computing_type(type, [&]<class T>(T) { return map_for<T>(fn); });
}

MapFunction find_scalar_conversion(DType from, DType to) {
  const auto is_plain = [](DType dtype) { return !is_complex(dtype) && computing_type(dtype) == dtype; };
  if (!is_plain(from) || !is_plain(to)) return convert_rows;
  return with_computing_type(from, [&]<class From>(From) {
    return with_computing_type(to, []<class To>(To) { return map_of<cast<From, To>>(); });
  });
}

FoldFunction find_scalar_fold(Fn fn, DType type, FoldAxis axis) {
  return with_computing_type(type, [&]<class T>(T) {
    return axis == FoldAxis::kRows ? fold_for<T, FoldAxis::kRows>(fn) : fold_for<T, FoldAxis::kColumns>(fn);
  });
}

CopyFunction find_scalar_copy(size_t element_bytes) {
  if (element_bytes == 1) return copy_block<1>;
  if (element_bytes == 2) return copy_block<2>;
  if (element_bytes == 4) return copy_block<4>;
  return element_bytes == 8 ? copy_block<8> : copy_block<16>;
}

}  // namespace camshaft::cpu

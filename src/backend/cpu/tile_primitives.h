// The precompiled pieces that fused loops are put together from. Each does one operation on a small matrix.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ir/scalar_function.h"

namespace camshaft::cpu {

/// A matrix whose size is known from elsewhere. Strides are in bytes, and 0 along an axis on which it is constant.
struct Block {
  std::byte* data;
  int64_t row_stride;
  int64_t column_stride;

  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(data + index * row_stride);
  }
  template <class T>
  T& at(int64_t row, int64_t column) const {
    return *reinterpret_cast<T*>(data + row * row_stride + column * column_stride);
  }
  Block transposed() const { return {data, column_stride, row_stride}; }
};

/// The type that values of `dtype` are computed in: float32, float64, int32, int64 or uint64. A bool is an int32, so
/// that it lines up with the floats that it selects.
DType computing_type(DType dtype);

/// Each row of `result` is dense. Each row of an operand is dense or one repeated element.
struct MapCall {
  int64_t rows;
  int64_t columns;
  Block result;
  std::array<Block, 3> operands;
  /// For conversions.
  DType from;
  DType to;
};
using MapFunction = void (*)(const MapCall& call);

/// Folds a matrix along one axis, neither of which is empty, into the dense `result`. Rows are as a map's operands',
/// but a fold along the rows takes a repeated element only as a single column.
using FoldFunction = void (*)(const Block& source, int64_t rows, int64_t columns, void* result);
enum class FoldAxis : uint8_t { kRows, kColumns };

/// Copies between any two layouts.
using CopyFunction = void (*)(const Block& source, const Block& target, int64_t rows, int64_t columns);

// The fastest function for each job on this CPU. `type` is a computing type.
MapFunction find_map(Fn fn, DType type);
MapFunction find_conversion(DType from, DType to);
FoldFunction find_fold(Fn fn, DType type, FoldAxis axis);
/// For float32.
FoldFunction find_sum_of_squares(FoldAxis axis);
CopyFunction find_copy(size_t element_bytes);

// The plain versions, which cover every case.
MapFunction find_scalar_map(Fn fn, DType type);
MapFunction find_scalar_conversion(DType from, DType to);
FoldFunction find_scalar_fold(Fn fn, DType type, FoldAxis axis);
CopyFunction find_scalar_copy(size_t element_bytes);

}  // namespace camshaft::cpu

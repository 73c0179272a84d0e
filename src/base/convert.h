// Reading and writing the elements of any numeric tensor on the host.
#pragma once

#include <span>
#include <vector>

#include "base/scalar_math.h"
#include "camshaft/tensor.h"

namespace camshaft {

/// The layout of a float type of at most 16 bits.
scalar::Minifloat minifloat_format(DType dtype);

/// The lowest and highest finite values of a float or integer type.
double lowest_finite(DType dtype);
double highest_finite(DType dtype);

/// Converts `count` elements by the rules of a cast. Neither pointer needs to be aligned.
void convert(const void* source, DType from, void* target, DType to, size_t count);
/// `tensor` itself if it already has that type.
Tensor convert(const Tensor& tensor, DType dtype);

std::vector<double> to_doubles(const Tensor& tensor);
/// uint64 values keep their bits.
std::vector<int64_t> to_integers(const Tensor& tensor);
Tensor from_doubles(DType dtype, Sizes shape, std::span<const double> values);
Tensor from_integers(DType dtype, Sizes shape, std::span<const int64_t> values);

/// Spreads elements that are packed `bit_width(dtype)` bits apart, lowest bits first, to one per byte; and back.
Tensor unpack_bits(DType dtype, Sizes shape, std::span<const std::byte> packed);
std::vector<std::byte> pack_bits(const Tensor& tensor);

/// Row-major strides, in elements.
Sizes dense_strides(const Sizes& shape);
/// The dense tensor whose element at index i is `source`'s at `offset` + i·`strides`.
Tensor gather_strided(const Tensor& source, const Sizes& shape, const Sizes& strides, int64_t offset);
/// Copies `count` consecutive elements, strings too, between host tensors of one type.
void copy_elements(const Tensor& source, int64_t from, const Tensor& target, int64_t to, int64_t count);

/// Calls `visit(offset)` for each index of `shape` in row-major order, with offset = `start` + index·`strides`.
template <class Visit>
void for_each_offset(const Sizes& shape, const Sizes& strides, int64_t start, Visit visit) {
  Sizes index(shape.size(), 0);
  int64_t offset = start;
  for (int64_t left = element_count(shape); left > 0; --left) {
    visit(offset);
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace camshaft

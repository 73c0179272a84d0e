// Copies between layouts.
#include <algorithm>

#include "backend/cpu/dispatch.h"
#include "backend/cpu/tile_primitives.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/vector_copies.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

/// Each 128-bit part comes from `stride` floats further on.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D d, const float* x, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, x);
  } else {
    const hn::Half<D> half;
    constexpr int64_t kQuads = hn::MaxLanes(hn::Half<D>()) / 4;
    return hn::Combine(d, load_quads(half, x + kQuads * stride, stride), load_quads(half, x, stride));
  }
}

/// Fills four rows of `target` with one vector each, from the columns of `source`.
HWY_INLINE void transpose_four_rows(const float* source, int64_t source_stride, float* target, int64_t target_stride) {
  const F a = load_quads(kF, source, 4 * source_stride);
  const F b = load_quads(kF, source + source_stride, 4 * source_stride);
  const F c = load_quads(kF, source + 2 * source_stride, 4 * source_stride);
  const F d = load_quads(kF, source + 3 * source_stride, 4 * source_stride);
  const F ac_low = hn::InterleaveLower(kF, a, c);
  const F bd_low = hn::InterleaveLower(kF, b, d);
  const F ac_high = hn::InterleaveUpper(kF, a, c);
  const F bd_high = hn::InterleaveUpper(kF, b, d);
  hn::StoreU(hn::InterleaveLower(kF, ac_low, bd_low), kF, target);
  hn::StoreU(hn::InterleaveUpper(kF, ac_low, bd_low), kF, target + target_stride);
  hn::StoreU(hn::InterleaveLower(kF, ac_high, bd_high), kF, target + 2 * target_stride);
  hn::StoreU(hn::InterleaveUpper(kF, ac_high, bd_high), kF, target + 3 * target_stride);
}

/// The last block on each axis overlaps the one before it, so there are no remainders.
void transpose(const Block source, const Block target, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < columns; i += kLanes) {
    const int64_t column = std::min(i, columns - kLanes);
    for (int64_t j = 0; j < rows; j += 4) {
      const int64_t row = std::min(j, rows - 4);
      transpose_four_rows(&source.at<float>(row, column), source.column_stride / 4, &target.at<float>(row, column),
                          target.row_stride / 4);
    }
  }
}

/// A few dense rows of `source` become the columns of a dense `target`.
template <int kRows>
void interleave(const Block source, float* target, int64_t columns) {
  for (int64_t i = 0; i < columns; i += kLanes) {
    const int64_t column = std::min(i, columns - kLanes);
    const auto row = [&](int index) HWY_ATTR { return hn::LoadU(kF, source.row<float>(index) + column); };
    if constexpr (kRows == 2) hn::StoreInterleaved2(row(0), row(1), kF, target + 2 * column);
    else hn::StoreInterleaved3(row(0), row(1), row(2), kF, target + 3 * column);
  }
}

/// Fills rows of `target` from a source whose elements lie `kStride` apart, where the rows are neighbours.
template <int kStride>
void deinterleave(const float* source, const Block target, int64_t rows, int64_t columns) {
  // With fewer rows than that, the last vector would read past the source's end.
  const int64_t end = rows == kStride ? columns : columns - 1;
  for (int64_t i = 0; i < end; i += kLanes) {
    const int64_t column = std::min(i, end - kLanes);
    F parts[kStride];
    if constexpr (kStride == 2) hn::LoadInterleaved2(kF, source + 2 * column, parts[0], parts[1]);
    else hn::LoadInterleaved3(kF, source + 3 * column, parts[0], parts[1], parts[2]);
#pragma GCC unroll 3
    for (int row = 0; row < kStride; ++row) {
      if (row < rows) hn::StoreU(parts[row], kF, target.row<float>(row) + column);
    }
  }
  for (int64_t row = 0; row < rows; ++row) target.at<float>(row, columns - 1) = source[(columns - 1) * kStride + row];
}

void copy_rows(const Block source, const Block target, int64_t rows, int64_t columns) {
  const int64_t whole = columns / kLanes * kLanes;
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = source.row<float>(row);
    float* to = target.row<float>(row);
    if (source.column_stride == 0) {
      const F value = hn::Set(kF, *from);
      for (int64_t i = 0; i < columns; i += kLanes) store_first(value, kF, to + i, columns - i);
      continue;
    }
#pragma GCC unroll 2
    for (int64_t i = 0; i < whole; i += kLanes) hn::StoreU(hn::LoadU(kF, from + i), kF, to + i);
    if (whole < columns) store_first(load_first(kF, from + whole, columns - whole), kF, to + whole, columns - whole);
  }
}

/// For a `target` with dense rows. False if no vector code fits.
bool try_copy(const Block& source, const Block& target, int64_t rows, int64_t columns) {
  const int64_t stride = source.column_stride / 4;
  const bool are_rows_neighbours = source.row_stride == 4;
  if (stride == 0 || stride == 1) {
    copy_rows(source, target, rows, columns);
  } else if (are_rows_neighbours && rows >= 4 && columns >= kLanes) {
    transpose(source, target, rows, columns);
  } else if (are_rows_neighbours && (columns == 2 || columns == 3) && target.row_stride == 4 * columns &&
             rows >= kLanes) {
    (columns == 2 ? interleave<2> : interleave<3>)(source.transposed(), target.row<float>(0), rows);
  } else if ((stride == 2 || stride == 3) && columns > kLanes) {
    const int64_t together = are_rows_neighbours && rows <= stride ? rows : 1;
    for (int64_t row = 0; row < rows; row += together) {
      (stride == 2 ? deinterleave<2> : deinterleave<3>)(source.row<float>(row),
                                                        {target.row<std::byte>(row), target.row_stride, 4}, together,
                                                        columns);
    }
  } else {
    return false;
  }
  return true;
}

}  // namespace

void copy_words(const Block& source, const Block& target, int64_t rows, int64_t columns) {
  if (target.column_stride == 4 && try_copy(source, target, rows, columns)) return;
  if (target.row_stride == 4 && try_copy(source.transposed(), target.transposed(), columns, rows)) return;
  find_scalar_copy(4)(source, target, rows, columns);
}

/// Quick for the four planes of a quantized picture that become its pixels.
void copy_bytes(const Block& source, const Block& target, int64_t rows, int64_t columns) {
  if (rows == 4 && columns > 4) return copy_bytes(source.transposed(), target.transposed(), columns, rows);
  if (rows == 1 && source.column_stride == 0 && target.column_stride == 1) {
    std::memset(target.data, source.at<uint8_t>(0, 0), columns);
    return;
  }
  const hn::ScalableTag<uint8_t> bytes;
  const auto lanes = static_cast<int64_t>(hn::Lanes(bytes));
  if (columns != 4 || rows < lanes || source.row_stride != 1 || target.row_stride != 4 || target.column_stride != 1)
    return find_scalar_copy(1)(source, target, rows, columns);
  for (int64_t i = 0; i < rows; i += lanes) {
    const int64_t row = std::min(i, rows - lanes);
    const auto plane = [&](int column) HWY_ATTR { return hn::LoadU(bytes, &source.at<uint8_t>(row, column)); };
    hn::StoreInterleaved4(plane(0), plane(1), plane(2), plane(3), bytes, target.row<uint8_t>(row));
  }
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {

CopyFunction find_copy(size_t element_bytes) {
  if (element_bytes == 1) return CAMSHAFT_DISPATCH(copy_bytes);
  return element_bytes == 4 ? CAMSHAFT_DISPATCH(copy_words) : find_scalar_copy(element_bytes);
}

}  // namespace camshaft::cpu
#endif

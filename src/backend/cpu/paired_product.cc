#include "backend/cpu/paired_product.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "backend/cpu/dispatch.h"
#include "base/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/paired_product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

// With fewer registers, the loads would take as long as the multiplications that are saved.
#if HWY_TARGET == HWY_AVX3
namespace {

// In each group of six, steps 0 and 1 are a pair, 2 and 3 stand alone, and 4 and 5 are a pair of the opposite sign. The
// opposite signs keep the terms small when operands are mostly positive, as they are after a ReLU.
constexpr int64_t kSignPeriod = 3 * kLanes;
alignas(kAlignment) constexpr auto kPairSigns = [] {
  std::array<float, kSignPeriod> signs = {};
  for (int64_t k = 0; k < kSignPeriod; k += kPairedGroup) {
    signs[k] = 1;
    signs[k + 4] = -1;
  }
  return signs;
}();

// Within these bounds on a sum of squares, nothing that follows overflows or underflows.
constexpr float kLeastSquares = 0x1p-56F;
constexpr float kMostSquares = 0x1p56F;
// Errors grow with the ratio of the operands' sizes.
constexpr float kLeastColumnSize = 1.0F / 8;
constexpr float kLeastUsualWeight = 1.0F / 32;

constexpr int kLeastTileRows = 4;
constexpr int64_t kRowsPerFinish = 24;
constexpr int kPrefetchesPerStep = 2;

float sum_of(F x) { return hn::GetLane(hn::SumOfLanes(kF, x)); }

/// Whether most weights in each row of a panel are above `least`. Else a huge input that they should silence, or that a
/// sparse matrix keeps to a few columns, would leave its rounding errors in all.
bool has_dense_rows(const float* panel, int64_t depth, int64_t columns, int64_t width, float least) {
  for (int64_t k = 0; k < depth; ++k, panel += width) {
    int64_t count = 0;
    for (int64_t n = 0; n < width; n += kLanes)
      count += hn::CountTrue(kF, hn::Gt(hn::Abs(hn::Load(kF, panel + n)), hn::Set(kF, least)));
    if (2 * count <= columns) return false;
  }
  return true;
}

float survey(const float* panel, int64_t depth, int64_t columns, int64_t width, float* column_terms) {
  float total = 0;
  float least = kMostSquares;
  for (int64_t n = 0; n < width; n += kLanes) {
    F squares[2] = {hn::Zero(kF), hn::Zero(kF)};
    F terms = hn::Zero(kF);
    int64_t k = 0;
    for (; k + kPairedGroup <= depth; k += kPairedGroup) {
      F b[kPairedGroup];
      CAMSHAFT_UNROLL for (int i = 0; i < kPairedGroup; ++i) {
        b[i] = hn::Load(kF, panel + (k + i) * width + n);
        squares[i % 2] = hn::MulAdd(b[i], b[i], squares[i % 2]);
      }
      terms = hn::Add(terms, hn::MulSub(b[4], b[5], hn::Mul(b[0], b[1])));
    }
    F all = hn::Add(squares[0], squares[1]);
    for (; k < depth; ++k)
      all = hn::MulAdd(hn::Load(kF, panel + k * width + n), hn::Load(kF, panel + k * width + n), all);
    hn::StoreU(terms, kF, column_terms + n);
    total += sum_of(all);
    least = hn::GetLane(hn::MinOfLanes(
        kF, hn::Min(hn::IfThenElse(hn::FirstN(kF, std::min(columns - n, kLanes)), all, hn::Set(kF, least)),
                    hn::Set(kF, least))));
  }
  const float mean = total / static_cast<float>(columns);
  const float size = std::sqrt(mean / static_cast<float>(depth));
  const bool is_even =
      mean > kLeastSquares && mean < kMostSquares && least >= mean * kLeastColumnSize * kLeastColumnSize;
  return is_even && has_dense_rows(panel, depth, columns, width, size * kLeastUsualWeight) ? size : 0;
}

HWY_INLINE float sum_of_squares(const float* x, int64_t count) {
  F sums[4] = {hn::Zero(kF), hn::Zero(kF), hn::Zero(kF), hn::Zero(kF)};
  for (; count >= 4 * kLanes; count -= 4 * kLanes, x += 4 * kLanes) {
    CAMSHAFT_UNROLL for (int i = 0; i < 4; ++i) {
      const F values = hn::LoadU(kF, x + i * kLanes);
      sums[i] = hn::MulAdd(values, values, sums[i]);
    }
  }
  for_each_vector(count, [&](int64_t k, int64_t lanes) HWY_ATTR {
    const F values = load_first(kF, x + k, lanes);
    sums[0] = hn::MulAdd(values, values, sums[0]);
  });
  return sum_of(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

/// Returns the row's term.
HWY_INLINE float scale_row(const float* source, int64_t count, float scale, float* target) {
  const int64_t paired = count / kPairedGroup * kPairedGroup;
  F sums[3] = {hn::Zero(kF), hn::Zero(kF), hn::Zero(kF)};
  const auto take = [&](int i, int64_t k, int64_t lanes, int64_t paired_lanes) HWY_ATTR {
    const F values = hn::Mul(load_first(kF, source + k, lanes), hn::Set(kF, scale));
    hn::Store(values, kF, target + k);
    sums[i] = hn::MulAdd(hn::IfThenElseZero(hn::FirstN(kF, paired_lanes), values), hn::Shuffle2301(values), sums[i]);
  };
  int64_t k = 0;
  for (; k + kSignPeriod <= count; k += kSignPeriod) {
    CAMSHAFT_UNROLL for (int i = 0; i < 3; ++i) take(i, k + i * kLanes, kLanes, kLanes);
  }
  F total = hn::Zero(kF);
  CAMSHAFT_UNROLL for (int i = 0; i < 3; ++i, k += kLanes) {
    if (k < count) take(i, k, count - k, std::clamp<int64_t>(paired - k, 0, kLanes));
    total = hn::NegMulAdd(sums[i], hn::Load(kF, kPairSigns.data() + i * kLanes), total);
  }
  return sum_of(total);
}

/// The row in one piece: where it lies, or else copied to `room`.
HWY_INLINE const float* joined_row(const LeftRows& source, int64_t row, int64_t depth, float* room) {
  if (source.table == nullptr) return source.data + row * source.stride + source.offset;
  for (int64_t run = 0; run < source.runs; ++run) {
    const float* from = source.table[run * source.stride + row] + source.offset;
    for_each_vector(depth, [&](int64_t k, int64_t lanes) HWY_ATTR {
      store_first(load_first(kF, from + k, lanes), kF, room + run * depth + k, lanes);
    });
  }
  return room;
}

bool prepare(const LeftRows& source, int64_t rows, int64_t depth, float size, float* target) {
  const int64_t count = source.runs * depth;
  const int64_t stride = paired_row_stride(count);
  const float wanted_squares = size * size * static_cast<float>(count);
  for (int64_t row = 0; row < rows; ++row, target += stride) {
    const float* values = joined_row(source, row, depth, target);
    const float squares = sum_of_squares(values, count);
    float scale = 0;
    if (squares > kLeastSquares && squares < kMostSquares) {
      // The nearest power of two, which scales without rounding.
      constexpr uint32_t kExponent = 0x7f800000;
      scale = std::bit_cast<float>(std::bit_cast<uint32_t>(std::sqrt(2 * wanted_squares / squares)) & kExponent);
    } else if (std::count(values, values + count, 0.0F) < count) {
      return false;
    }
    target[stride - 2] = scale_row(values, count, scale, target);
    target[stride - 1] = scale > 0 ? 1 / scale : 0;
  }
  return true;
}

/// What the tiles of one product share.
struct Pass {
  const PanelProduct& product;
  Finishing finishing;
  /// The bias or the earlier parts' sums.
  Rows<const float> start;
  const char* upcoming = nullptr;
  int64_t upcoming_step = 0;
};

/// Three steps along the depth, as two additions and two multiply-adds. Given intrinsics, the compiler would reorder
/// them over the whole tile and run out of registers.
template <bool kIsSecondHalf>
HWY_INLINE void take_three(const F (&a)[3], F b0, F b1, F b2, F& sum) {
  F x, y;
  if constexpr (kIsSecondHalf) {
    asm volatile("vsubps %8, %4, %1; vfmadd231ps %6, %3, %0; vsubps %7, %5, %2; vfnmadd231ps %1, %2, %0"
                 : "+v"(sum.raw), "=&v"(x.raw), "=&v"(y.raw)
                 : "v"(a[0].raw), "v"(a[1].raw), "v"(a[2].raw), "v"(b0.raw), "v"(b1.raw), "v"(b2.raw));
  } else {
    asm volatile("vaddps %7, %3, %1; vfmadd231ps %8, %5, %0; vaddps %6, %4, %2; vfmadd231ps %1, %2, %0"
                 : "+v"(sum.raw), "=&v"(x.raw), "=&v"(y.raw)
                 : "v"(a[0].raw), "v"(a[1].raw), "v"(a[2].raw), "v"(b0.raw), "v"(b1.raw), "v"(b2.raw));
  }
}

template <int kRows, int kVectors>
class PairedTile {
 public:
  static void run(Pass& pass, int64_t row) {
    const PanelProduct& product = pass.product;
    const int64_t stride = product.left.stride;
    const float* ends = product.left.data + (row + 1) * stride;
    const Finishing& finishing = pass.finishing;
    const int64_t tail = product.columns - (kVectors - 1) * kLanes;
    RegisterTile<kRows, kVectors> tile;
    tile.start({product.is_first ? product.column_terms : nullptr, 0}, kLanes);
    if (product.is_first) {
      combine_rows(tile.sums, ends - 2, stride, [](F sum, F term) HWY_ATTR { return hn::Add(sum, term); });
    }
    accumulate(pass, row, tile.sums);
    combine_rows(tile.sums, ends - 1, stride, [](F sum, F factor) HWY_ATTR { return hn::Mul(sum, factor); });
    if (pass.start) tile.template read<true>(pass.start.at(row, 0), tail);
    if (finishing.residual) tile.template read<true>(finishing.residual.at(row, 0), tail);
    if (finishing.clamps) tile.clamp(finishing.rest.activation);
    tile.write(finishing.rest.output.at(row, 0), tail);
  }

 private:
  using Sums = F[kRows][kVectors];

  template <class Combine>
  static HWY_INLINE void combine_rows(Sums& sums, const float* numbers, int64_t stride, Combine combine) {
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i, advance(numbers, stride)) {
      CAMSHAFT_UNROLL for (F& sum : sums[i]) sum = combine(sum, hn::Set(kF, *numbers));
    }
  }

  template <bool kIsSecondHalf>
  static HWY_INLINE void take_half_group(const float* (&rows)[kRows], int64_t& k, const float*& right, Sums& sums) {
    F b[3][kVectors];
    CAMSHAFT_UNROLL for (int step = 0; step < 3; ++step, right += kVectors * kLanes) {
      CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) b[step][j] = hn::LoadU(kF, right + j * kLanes);
    }
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) {
      const F a[3] = {hn::Set(kF, rows[i][k]), hn::Set(kF, rows[i][k + 1]), hn::Set(kF, rows[i][k + 2])};
      CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j)
          take_three<kIsSecondHalf>(a, b[0][j], b[1][j], b[2][j], sums[i][j]);
    }
    // One index for all rows, rather than a pointer to step for each.
    asm("" : "+r"(k += 3));
  }

  static HWY_INLINE void accumulate(Pass& pass, int64_t row, Sums& sums) {
    const PanelProduct& product = pass.product;
    const float* rows[kRows];
    const float* start = product.left.data + row * product.left.stride + product.left.offset;
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i, advance(start, product.left.stride)) rows[i] = start;
    const float* right = product.right.data;
    const char* upcoming = pass.upcoming;
    const auto prefetch = [&upcoming, step = pass.upcoming_step] {
      CAMSHAFT_UNROLL for (int i = 0; i < kPrefetchesPerStep; ++i) prefetch_to_l2(upcoming + i * kAlignment);
      advance(upcoming, step);
    };
    int64_t k = 0;
    for (const int64_t last = product.depth - kPairedGroup; k <= last;) {
      prefetch();
      take_half_group<false>(rows, k, right, sums);
      prefetch();
      take_half_group<true>(rows, k, right, sums);
    }
    for (; k < product.depth; ++k, right += kVectors * kLanes) {
      CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) {
        CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) {
          sums[i][j] = hn::MulAdd(hn::Set(kF, rows[i][k]), hn::LoadU(kF, right + j * kLanes), sums[i][j]);
        }
      }
    }
    pass.upcoming = upcoming;
  }
};

using TileFunction = void (*)(Pass& pass, int64_t row);
/// By rows, from the least on.
constexpr std::array kTwoVectorTiles = {PairedTile<4, 2>::run, PairedTile<5, 2>::run, PairedTile<6, 2>::run,
                                        PairedTile<7, 2>::run, PairedTile<8, 2>::run};
constexpr std::array kThreeVectorTiles = {PairedTile<4, 3>::run, PairedTile<5, 3>::run, PairedTile<6, 3>::run};

void multiply(const PanelProduct& product, const Destination& destination) {
  Pass pass{product, Finishing(destination)};
  pass.start =
      product.is_first ? pass.finishing.bias : Rows<const float>{destination.output.data, destination.output.stride};
  if (!product.is_last) pass.finishing = Finishing({.output = destination.output});

  const auto functions =
      product.columns > 2 * kLanes ? std::span<const TileFunction>(kThreeVectorTiles) : kTwoVectorTiles;
  const int64_t tiles = divide_up(product.rows, kLeastTileRows + std::ssize(functions) - 1);
  const int64_t steps = std::max<int64_t>(tiles * (product.depth / 3), 1);
  pass.upcoming = static_cast<const char*>(product.upcoming_bytes > 0 ? product.upcoming : &pass);
  pass.upcoming_step = std::min<int64_t>(divide_up(product.upcoming_bytes, steps), kPrefetchesPerStep * kAlignment);
  const int64_t least_height = product.rows / tiles;
  const int64_t taller_rows = product.rows % tiles * (least_height + 1);
  for (int64_t row = 0, finished = 0; row < product.rows;) {
    const int64_t height = least_height + (row < taller_rows);
    functions[height - kLeastTileRows](pass, row);
    row += height;
    if (pass.finishing.has_rest && (row - finished >= kRowsPerFinish || row == product.rows)) {
      finish(pass.finishing.rest, finished, row - finished, product.columns);
      finished = row;
    }
  }
}

}  // namespace

std::optional<PairedGemm> paired_gemm() { return PairedGemm{survey, prepare, multiply}; }
#else
std::optional<PairedGemm> paired_gemm() { return std::nullopt; }
#endif

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {

std::optional<PairedGemm> choose_paired_gemm(const Gemm& gemm) {
  return gemm.format == GemmFormat::kFloat && has_separate_adders() ? CAMSHAFT_DISPATCH(paired_gemm)() : std::nullopt;
}

}  // namespace camshaft::cpu
#endif

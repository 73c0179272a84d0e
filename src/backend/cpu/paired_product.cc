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

#include "backend/cpu/pass-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

// With fewer registers, the loads would take as long as the multiplications that are saved.
#if HWY_TARGET == HWY_AVX3
namespace {

// In each group of six, steps 0 and 1 are a pair, 4 and 5 are a pair of the opposite sign, and 2 and 3 stand alone. The
// opposite signs keep the terms small when operands are mostly positive, as they are after a ReLU.
constexpr int64_t kSignPeriod = 3 * kLanes;
alignas(kAlignment) constexpr auto kPairSigns = [] {
  std::array<float, kSignPeriod> signs = {};
  for (int64_t k = 0; k < kSignPeriod; k += kPairedGroup) {
    signs[k] = -1;
    signs[k + 4] = 1;
  }
  return signs;
}();

// Within these bounds on a sum of squares, nothing that follows overflows or underflows.
constexpr float kLeastSquares = 0x1p-56F;
constexpr float kMostSquares = 0x1p56F;
// Errors grow with the ratio of the operands' sizes.
constexpr float kLeastUsualWeight = 1.0F / 32;

// Tiles are two or three vectors wide. Wider ones would wait for their weights to come from the second-level cache.
constexpr int kPanelVectors = 3;
/// The most rows whose sums fit the registers, beside two steps of each operand and their two sums.
constexpr int most_tile_rows(int64_t vectors) { return vectors == 2 ? 8 : 7; }
// kLeastPairedRows or more are never cut into lower tiles.
constexpr int kLeastTileRows = 5;
// Rows are prepared in groups, whose sums are folded together.
constexpr int kGroupRows = 4;
constexpr int kMostLinesPerGroup = 4;

template <class D>
HWY_INLINE auto is_usual(D d, hn::Vec<D> squares) {
  return hn::And(hn::Gt(squares, hn::Set(d, kLeastSquares)), hn::Lt(squares, hn::Set(d, kMostSquares)));
}

/// Whether most weights in each row of a panel are of their column's size, and none is zero unless its whole column is.
/// Else an input that they should silence, or keep to a few columns, would leave its rounding errors in all.
bool has_dense_rows(const float* panel, int64_t depth, int64_t width, const float* sizes) {
  const int64_t columns = width - std::count(sizes, sizes + width, 0.0F);
  for (int64_t k = 0; k < depth && columns > 0; ++k, panel += width) {
    int64_t usual = 0;
    int64_t nonzero = 0;
    for (int64_t n = 0; n < width; n += kLanes) {
      const F size = hn::Abs(hn::Load(kF, panel + n));
      usual += hn::CountTrue(kF, hn::Gt(size, hn::Mul(hn::LoadU(kF, sizes + n), hn::Set(kF, kLeastUsualWeight))));
      nonzero += hn::CountTrue(kF, hn::Gt(size, hn::Zero(kF)));
    }
    if (2 * usual <= columns || nonzero < columns) return false;
  }
  return true;
}

/// Graphs that count or look up by a product rely on its being exact.
bool has_only_whole_numbers(const float* x, int64_t count) {
  return std::all_of(x, x + count, [](float weight) { return weight == std::trunc(weight); });
}

bool survey(const float* panel, int64_t depth, int64_t width, float* column_terms, float* column_sizes) {
  for (int64_t n = 0; n < width; n += kLanes) {
    F squares = hn::Zero(kF);
    F terms = hn::Zero(kF);
    F bits = hn::Zero(kF);
    for (int64_t k = 0; k < depth; k += kPairedGroup) {
      F b[kPairedGroup];
      F group_squares = hn::Zero(kF);
      CAMSHAFT_UNROLL for (int i = 0; i < kPairedGroup; ++i) {
        b[i] = k + i < depth ? hn::Load(kF, panel + (k + i) * width + n) : hn::Zero(kF);
        group_squares = hn::MulAdd(b[i], b[i], group_squares);
        bits = hn::Or(bits, b[i]);
      }
      squares = hn::Add(squares, group_squares);
      if (k + kPairedGroup <= depth) terms = hn::Add(terms, hn::MulSub(b[4], b[5], hn::Mul(b[0], b[1])));
    }
    if (!hn::AllTrue(kF, hn::Or(is_usual(kF, squares), hn::Eq(bits, hn::Zero(kF))))) return false;
    hn::StoreU(terms, kF, column_terms + n);
    hn::StoreU(hn::Sqrt(hn::Div(squares, hn::Set(kF, static_cast<float>(depth)))), kF, column_sizes + n);
  }
  return !has_only_whole_numbers(panel, depth * width) && has_dense_rows(panel, depth, width, column_sizes);
}

void scale_columns(float* panel, int64_t depth, int64_t width, const float* factors) {
  combine_each<true>({panel, width}, depth, width, {factors, 0});
}

/// The row in one piece: where it lies, or else copied to `room`.
HWY_INLINE const float* joined_row(const LeftRows& source, int64_t row, int64_t depth, float* room) {
  if (source.table == nullptr) return source.data + row * source.stride + source.offset;
  if (source.runs == 1) return source.table[row] + source.offset;
  for (int64_t run = 0; run < source.runs; ++run) {
    const float* from = source.table[run * source.stride + row] + source.offset;
    for_each_vector(depth, [&](int64_t k, int64_t lanes) HWY_ATTR {
      store_first(load_first(kF, from + k, lanes), kF, room + run * depth + k, lanes);
    });
  }
  return room;
}

using RowGroup = std::array<const float*, kGroupRows>;
constexpr hn::Full128<float> kPerRow;
using PerRow = hn::Vec<decltype(kPerRow)>;

HWY_INLINE void sum_squares_and_terms(const RowGroup& rows, int64_t count, PerRow& row_squares, PerRow& row_terms) {
  F squares[kGroupRows];
  F terms[kGroupRows];
  CAMSHAFT_UNROLL for (int i = 0; i < kGroupRows; ++i) squares[i] = terms[i] = hn::Zero(kF);
  const int64_t paired = count / kPairedGroup * kPairedGroup;
  int64_t phase = 0;
  for_each_vector(count, [&](int64_t k, int64_t lanes) HWY_ATTR {
    F signs = hn::Load(kF, kPairSigns.data() + phase);
    if (k + kLanes > paired) signs = hn::IfThenElseZero(hn::FirstN(kF, std::max<int64_t>(paired - k, 0)), signs);
    phase = phase + kLanes == kSignPeriod ? 0 : phase + kLanes;
    CAMSHAFT_UNROLL for (int i = 0; i < kGroupRows; ++i) {
      const F values = in_register(load_first(kF, rows[i] + k, lanes));
      squares[i] = hn::MulAdd(values, values, squares[i]);
      terms[i] = hn::MulAdd(hn::Mul(values, signs), hn::Shuffle2301(values), terms[i]);
    }
  });
  row_squares = fold_each<Sum>(kF, squares);
  row_terms = fold_each<Sum>(kF, terms);
}

/// Copies the rows, each times a power of two that brings its sum of squares near `wanted_squares`.
HWY_INLINE bool prepare_group(const RowGroup& rows, int64_t count, float wanted_squares,
                              const std::array<float*, kGroupRows>& targets) {
  PerRow squares, terms;
  sum_squares_and_terms(rows, count, squares, terms);
  const auto scales_well = is_usual(kPerRow, squares);
  const PerRow scale = hn::And(hn::Sqrt(hn::Div(hn::Set(kPerRow, 2 * wanted_squares), squares)), hn::Inf(kPerRow));
  HWY_ALIGN float scales[kGroupRows], inverses[kGroupRows], scaled_terms[kGroupRows];
  hn::Store(hn::IfThenElseZero(scales_well, scale), kPerRow, scales);
  hn::Store(hn::IfThenElseZero(scales_well, hn::Div(hn::Set(kPerRow, 1), scale)), kPerRow, inverses);
  hn::Store(hn::IfThenElseZero(scales_well, hn::Mul(hn::Mul(terms, scale), scale)), kPerRow, scaled_terms);
  for (int i = 0; i < kGroupRows && !hn::AllTrue(kPerRow, scales_well); ++i) {
    if (scales[i] == 0 && std::count(rows[i], rows[i] + count, 0.0F) < count) return false;
  }
  F factors[kGroupRows];
  CAMSHAFT_UNROLL for (int i = 0; i < kGroupRows; ++i) factors[i] = hn::Set(kF, scales[i]);
  for_each_vector(count, [&](int64_t k, int64_t lanes) HWY_ATTR {
    // A row may be repeated and be its own target, so all are read before any is written.
    F values[kGroupRows];
    CAMSHAFT_UNROLL for (int i = 0; i < kGroupRows; ++i) values[i] = load_first(kF, rows[i] + k, lanes);
    CAMSHAFT_UNROLL for (int i = 0; i < kGroupRows; ++i) hn::Store(hn::Mul(values[i], factors[i]), kF, targets[i] + k);
  });
  const int64_t stride = paired_row_stride(count);
  CAMSHAFT_UNROLL for (int i = 0; i < kGroupRows; ++i) {
    targets[i][stride - 2] = scaled_terms[i];
    targets[i][stride - 1] = inverses[i];
  }
  return true;
}

HWY_FLATTEN bool prepare(const LeftRows& source, int64_t rows, int64_t depth, float size, float* target) {
  const int64_t count = source.runs * depth;
  const int64_t stride = paired_row_stride(count);
  for (int64_t first = 0; first < rows; first += kGroupRows) {
    RowGroup group;
    std::array<float*, kGroupRows> targets;
    for (int i = 0; i < kGroupRows; ++i) {
      const int64_t row = std::min(first + i, rows - 1);
      targets[i] = target + row * stride;
      group[i] = joined_row(source, row, depth, targets[i]);
    }
    if (!prepare_group(group, count, size * size * static_cast<float>(count), targets)) return false;
  }
  return true;
}

/// Two steps along the depth. Given intrinsics, the compiler would reorder them over the whole tile and run out of
/// registers.
template <bool kIsOpposite>
HWY_INLINE void take_pair(F a0, F a1, F b0, F b1, F& sum) {
  F x, y;
  if constexpr (kIsOpposite) {
    asm volatile("vsubps %6, %3, %1; vsubps %5, %4, %2; vfnmadd231ps %1, %2, %0"
                 : "+v"(sum.raw), "=&v"(x.raw), "=&v"(y.raw)
                 : "v"(a0.raw), "v"(a1.raw), "v"(b0.raw), "v"(b1.raw));
  } else {
    asm volatile("vaddps %6, %3, %1; vaddps %5, %4, %2; vfmadd231ps %1, %2, %0"
                 : "+v"(sum.raw), "=&v"(x.raw), "=&v"(y.raw)
                 : "v"(a0.raw), "v"(a1.raw), "v"(b0.raw), "v"(b1.raw));
  }
}

template <int kRows, int kVectors>
class PairedTile {
 public:
  HWY_FLATTEN static void run(Pass& pass, int64_t first_row, int64_t end_row) {
    for (int64_t row = first_row; row < end_row; row += kRows) {
      run_one(pass, row);
      pass.finish_up_to(row + kRows);
    }
  }

 private:
  using Sums = F[kRows][kVectors];
  static constexpr int64_t kWidth = kVectors * kLanes;

  static HWY_INLINE void run_one(Pass& pass, int64_t row) {
    const PanelProduct& product = pass.product;
    const int64_t stride = product.left.stride;
    const float* ends = product.left.data + (row + 1) * stride;
    const Finishing& finishing = pass.finishing;
    const int64_t tail = product.columns - (kVectors - 1) * kLanes;
    const Rows<float> output = finishing.rest.output.at(row, 0);
    const Rows<const float> residual = finishing.residual.at(row, 0);
    if (residual) prefetch_tile<kRows, kVectors>(residual.data, residual.stride);
    prefetch_tile<kRows, kVectors>(output.data, output.stride);
    RegisterTile<kRows, kVectors> tile;
    tile.start({product.is_first ? product.column_terms : nullptr, 0}, kLanes);
    if (product.is_first) {
      combine_rows(tile.sums, ends - 2, stride, [](F sum, F term) HWY_ATTR { return hn::Add(sum, term); });
    }
    accumulate(pass, row, tile.sums);
    combine_rows(tile.sums, ends - 1, stride, [](F sum, F factor) HWY_ATTR { return hn::Mul(sum, factor); });
    if (product.column_scales != nullptr) tile.scale_columns(product.column_scales);
    if (pass.start) tile.template read<true>(pass.start.at(row, 0), tail);
    if (residual) tile.template read<true>(residual, tail);
    if (finishing.clamps) tile.clamp(finishing.rest.activation);
    tile.write(output, tail);
  }

  template <class Combine>
  static HWY_INLINE void combine_rows(Sums& sums, const float* numbers, int64_t stride, Combine combine) {
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i, advance(numbers, stride)) {
      CAMSHAFT_UNROLL for (F& sum : sums[i]) sum = combine(sum, hn::Set(kF, *numbers));
    }
  }

  static HWY_INLINE void load_step(const float* right, F (&b)[kVectors]) {
    CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j, right += kLanes) b[j] = in_order(hn::LoadU(kF, right));
  }

  template <bool kIsOpposite>
  static HWY_INLINE void take_two(const float* (&rows)[kRows], int64_t k, const float* right, Sums& sums) {
    F b0[kVectors];
    F b1[kVectors];
    load_step(right, b0);
    load_step(right + kWidth, b1);
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) {
      const F a0 = hn::Set(kF, rows[i][k]);
      const F a1 = hn::Set(kF, rows[i][k + 1]);
      CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) take_pair<kIsOpposite>(a0, a1, b0[j], b1[j], sums[i][j]);
    }
  }

  static HWY_INLINE void take_one(const float* (&rows)[kRows], int64_t k, const float* right, Sums& sums) {
    F b[kVectors];
    load_step(right, b);
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) {
      const F a = hn::Set(kF, rows[i][k]);
      CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) {
        asm volatile("vfmadd231ps %1, %2, %0" : "+v"(sums[i][j].raw) : "v"(a.raw), "v"(b[j].raw));
      }
    }
  }

  static HWY_INLINE void accumulate(Pass& pass, int64_t row, Sums& sums) {
    const PanelProduct& product = pass.product;
    const float* rows[kRows];
    const float* start = product.left.data + row * product.left.stride + product.left.offset;
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i, advance(start, product.left.stride)) rows[i] = start;
    const float* right = product.right.data;
    const char* upcoming = pass.upcoming;
    const char* due = upcoming;
    const int64_t step = pass.upcoming_step;
    int64_t k = 0;
    for (const int64_t last = product.depth - kPairedGroup; k <= last;) {
      // Pairs alternate with single steps, so that the adders never rest for long.
      for (due += step; upcoming < due; upcoming += kAlignment) prefetch_to_l2(upcoming);
      take_two<false>(rows, k, right, sums);
      take_one(rows, k + 2, right + 2 * kWidth, sums);
      take_two<true>(rows, k + 4, right + 4 * kWidth, sums);
      take_one(rows, k + 3, right + 3 * kWidth, sums);
      right += kPairedGroup * kWidth;
      // One index for all rows, rather than a pointer to step for each.
      asm("" : "+r"(k += kPairedGroup));
    }
    for (; k < product.depth; ++k, right += kWidth) take_one(rows, k, right, sums);
    pass.upcoming = due;
  }
};

using TileFunction = void (*)(Pass& pass, int64_t first_row, int64_t end_row);

template <int kVectors, int... kExtraRows>
TileFunction find_tile(int64_t rows, std::integer_sequence<int, kExtraRows...>) {
  static constexpr std::array kTiles = {PairedTile<kLeastTileRows + kExtraRows, kVectors>::run...};
  return kTiles[rows - kLeastTileRows];
}

template <int kVectors>
TileFunction find_tile(int64_t rows) {
  return find_tile<kVectors>(rows, std::make_integer_sequence<int, most_tile_rows(kVectors) - kLeastTileRows + 1>());
}

void multiply(const PanelProduct& product, const Destination& destination) {
  // This panel's bias, and the next one's terms.
  destination.bias.prefetch(1, product.columns);
  Rows<const float>{product.column_terms + product.columns}.prefetch(1, kPanelVectors * kLanes);
  Pass pass(product, destination);

  const int64_t vectors = divide_up(product.columns, kLanes);
  const int64_t tiles = divide_up<int64_t>(product.rows, most_tile_rows(vectors));
  pass.upcoming = static_cast<const char*>(product.upcoming);
  const int64_t groups = std::max<int64_t>(tiles * (product.depth / kPairedGroup), 1);
  // Whole quarters of a line repeat in a pattern that is short enough to be predicted.
  pass.upcoming_step = std::min<int64_t>(round_up<int64_t>(divide_up(product.upcoming_bytes, groups), kAlignment / 4),
                                         kMostLinesPerGroup * kAlignment);
  const int64_t height = product.rows / tiles;
  const int64_t taller_rows = product.rows % tiles * (height + 1);
  const auto tile_of = [&](int64_t rows) { return vectors == 2 ? find_tile<2>(rows) : find_tile<kPanelVectors>(rows); };
  if (taller_rows > 0) tile_of(height + 1)(pass, 0, taller_rows);
  tile_of(height)(pass, taller_rows, product.rows);
}

}  // namespace

std::optional<PairedGemm> paired_gemm() {
  return PairedGemm{kPanelVectors * kLanes, survey, scale_columns, prepare, multiply};
}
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

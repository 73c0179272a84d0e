// Copies a matrix of any strides into the panel that the matrix product reads. Compiled once per instruction set.
#if defined(CAMSHAFT_PACKING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef CAMSHAFT_PACKING_INL_H_
#undef CAMSHAFT_PACKING_INL_H_
#else
#define CAMSHAFT_PACKING_INL_H_
#endif

#include "backend/cpu/finish-inl.h"
#include "backend/cpu/gemm.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

inline constexpr hn::Rebind<hwy::float16_t, Floats> kHalves;

/// Turns four rows of `kLanes` elements into `kLanes` rows of four.
HWY_INLINE void transpose_strip(const float* source, int64_t source_stride, float* target, int64_t target_stride) {
  const hn::Repartition<double, decltype(kF)> pairs;
  F rows[4];
  CAMSHAFT_UNROLL for (int i = 0; i < 4; ++i) rows[i] = hn::LoadU(kF, source + i * source_stride);
  const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(kF, rows[0], rows[1]));
  const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(kF, rows[2], rows[3]));
  const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(kF, rows[0], rows[1]));
  const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(kF, rows[2], rows[3]));
  HWY_ALIGN float quads[4][kLanes];
  hn::Store(hn::BitCast(kF, hn::InterleaveLower(pairs, low01, low23)), kF, quads[0]);
  hn::Store(hn::BitCast(kF, hn::InterleaveUpper(pairs, low01, low23)), kF, quads[1]);
  hn::Store(hn::BitCast(kF, hn::InterleaveLower(pairs, high01, high23)), kF, quads[2]);
  hn::Store(hn::BitCast(kF, hn::InterleaveUpper(pairs, high01, high23)), kF, quads[3]);
  CAMSHAFT_UNROLL for (int k = 0; k < kLanes; ++k) {
    std::memcpy(target + k * target_stride, quads[k % 4] + k / 4 * 4, 4 * sizeof(float));
  }
}

inline void pack_panel(const RightMatrix& matrix, int64_t depth, int64_t columns, float* panel) {
  // A copy is not read again after each store.
  const RightMatrix source = matrix;
  const int64_t width = round_up(columns, kLanes);
  if (source.column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      const float* row = source.data + k * source.depth_stride;
      for_each_vector(columns, [=](int64_t n, int64_t count)
                                   HWY_ATTR { hn::StoreU(load_first(kF, row + n, count), kF, panel + k * width + n); });
    }
    return;
  }
  for (int64_t first = 0; first < depth; first += kLanes) {
    const int64_t end = std::min(first + kLanes, depth);
    const bool has_strips = source.depth_stride == 1 && end - first == kLanes;
    if (columns < width) {
      for (int64_t k = first; k < end; ++k) hn::StoreU(hn::Zero(kF), kF, panel + (k + 1) * width - kLanes);
    }
    int64_t n = 0;
    for (; has_strips && n + 4 <= columns; n += 4) {
      transpose_strip(source.data + n * source.column_stride + first, source.column_stride, panel + first * width + n,
                      width);
    }
    for (; n < columns; ++n) {
      for (int64_t k = first; k < end; ++k) {
        const void* unaligned = source.data + k * source.depth_stride + n * source.column_stride;
        std::memcpy(panel + k * width + n, unaligned, sizeof(float));
      }
    }
  }
}

#if HWY_TARGET == HWY_AVX3
inline constexpr hn::Rebind<uint16_t, Floats> kShorts;

/// The nearest bfloat16 values. Only if has_bf16_dot_product().
HWY_INLINE hn::Vec<decltype(kShorts)> round_to_bf16(F values) {
  hn::Vec<decltype(kShorts)> rounded;
  asm("vcvtneps2bf16 %1, %0" : "=v"(rounded.raw) : "v"(values.raw));
  return rounded;
}

/// The lower half of each lane comes from `even`.
HWY_INLINE F pair_as_bf16(F even, F odd) {
  const hn::ScalableTag<uint32_t> words;
  const auto upper = hn::ShiftLeft<16>(hn::PromoteTo(words, round_to_bf16(odd)));
  return hn::BitCast(kF, hn::Or(hn::PromoteTo(words, round_to_bf16(even)), upper));
}
#endif

/// Stores `values` as elements `index` and following of a row in the left operand's format.
template <GemmFormat kFormat>
HWY_INLINE void store_left(F values, float* row, int64_t index) {
#if HWY_TARGET == HWY_AVX3
  if (kFormat == GemmFormat::kBf16)
    return hn::StoreU(round_to_bf16(values), kShorts, reinterpret_cast<uint16_t*>(row) + index);
#endif
  hn::StoreU(values, kF, row + index);
}

/// Narrows whole numbers, and puts each `kGroup` rows' side by side.
template <int kGroup>
HWY_INLINE void pack_bytes(const float* rows, int64_t count, int64_t width, std::byte* target) {
  const hn::RebindToUnsigned<Integers> words;
  const hn::Rebind<uint16_t, Integers> pairs;
  for (int64_t k = 0; k < count; k += kGroup) {
    for (int64_t n = 0; n < width; n += kLanes, target += kGroup * kLanes) {
      auto group = hn::Zero(words);
      for (int i = kGroup; i-- > 0;) {
        const auto code = hn::BitCast(words, hn::ConvertTo(kI, hn::Load(kF, rows + (k + i) * width + n)));
        group = hn::Or(hn::ShiftLeft<8>(group), hn::And(code, hn::Set(words, 0xff)));
      }
      if constexpr (kGroup == 4) hn::StoreU(group, words, reinterpret_cast<uint32_t*>(target));
      else hn::StoreU(hn::TruncateTo(pairs, group), pairs, reinterpret_cast<uint16_t*>(target));
    }
  }
}

/// Packs a few rows at a time as float32, and narrows those.
template <GemmFormat kFormat>
void pack_narrow_panel(const RightMatrix& source, int64_t depth, int64_t columns, float* panel) {
  const int64_t width = round_up(columns, kLanes);
  HWY_ALIGN float rows[kLanes * 4 * kLanes];
  for (int64_t first = 0; first < depth; first += kLanes) {
    const int64_t count = std::min(depth - first, kLanes);
    pack_panel({source.data + first * source.depth_stride, source.depth_stride, source.column_stride}, count, columns,
               rows);
    if constexpr (is_integer(kFormat))
      pack_bytes<depth_per_float(kFormat)>(rows, count, width, reinterpret_cast<std::byte*>(panel) + first * width);
    float* target = panel + first * width / 2;
    if constexpr (kFormat == GemmFormat::kHalfWeights) {
      for (int64_t i = 0; i < count * width; i += kLanes) {
        hn::StoreU(hn::DemoteTo(kHalves, hn::Load(kF, rows + i)), kHalves,
                   reinterpret_cast<hwy::float16_t*>(target) + i);
      }
    }
#if HWY_TARGET == HWY_AVX3
    for (int64_t k = 0; kFormat == GemmFormat::kBf16 && k < count; k += 2) {
      for (int64_t n = 0; n < width; n += kLanes) {
        const float* even = rows + k * width + n;
        hn::StoreU(pair_as_bf16(hn::Load(kF, even), hn::Load(kF, even + width)), kF, target + k / 2 * width + n);
      }
    }
#endif
  }
}

template <GemmFormat kFormat>
HWY_FLATTEN void prepare_rows(Rows<const float> source, int64_t rows, int64_t depth, const Destination& destination) {
  const Destination to = destination;
  const bool clamps = to.activation.kind == Activation::Kind::kClamp;
  const F low = hn::Set(kF, to.activation.low);
  const F high = hn::Set(kF, to.activation.high);
  for (int64_t row = 0; row < rows; ++row) {
    const float* input = source.data + row * source.stride;
    float* output = to.output.data + row * to.output.stride;
    for_each_vector(depth, [&](int64_t k, int64_t count) HWY_ATTR {
      F x = load_first(kF, input + k, count);
      if (to.scale) x = hn::Mul(x, load_first(kF, to.scale.data + k, count));
      if (to.bias) x = hn::Add(x, load_first(kF, to.bias.data + k, count));
      if (clamps) x = at_most(at_least(x, low), high);
      store_left<kFormat>(x, output, k);
    });
  }
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

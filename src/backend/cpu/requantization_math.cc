#include <algorithm>

#include "backend/cpu/destination.h"
#include "backend/cpu/dispatch.h"
#include "backend/cpu/requantization.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/requantization_math.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {
namespace {

/// So many vectors of codes make one of bytes.
constexpr int kStripVectors = 4;
constexpr hn::ScalableTag<uint8_t> kU8;
constexpr hn::Rebind<uint8_t, Integers> kLaneBytes;
using Bytes = hn::Vec<decltype(kU8)>;

/// NaN becomes `low`, as it does in x86's maximum with that as the second operand.
HWY_INLINE F within(F x, const Rounding& rounding) {
  const F low = hn::Set(kF, rounding.low);
  return hn::Min(HWY_ARCH_X86 ? hn::Max(x, low) : hn::IfThenElse(hn::Gt(x, low), x, low), hn::Set(kF, rounding.high));
}

/// Four vectors, rounded, in one.
HWY_INLINE Bytes to_codes(F a, F b, F c, F d, const Rounding& rounding) {
#if HWY_TARGET == HWY_AVX3
  // What is too low or NaN stays the lowest number through each step, so that bound can wait for the bytes.
  const auto whole = [&](F x) HWY_ATTR {
    return _mm512_maskz_cvtps_epi32(0xffff, at_most(x, hn::Set(kF, rounding.high)).raw);
  };
  const auto halve = [&](F low, F high) HWY_ATTR {
    return _mm512_adds_epi16(_mm512_packs_epi32(whole(low), whole(high)),
                             _mm512_set1_epi16(static_cast<int16_t>(rounding.zero)));
  };
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  const Bytes unbounded{_mm512_maskz_permutexvar_epi32(0xffff, order, _mm512_packus_epi16(halve(a, b), halve(c, d)))};
  if (rounding.lowest == 0 && rounding.wrap == 0) return unbounded;
  return hn::Add(hn::Max(unbounded, hn::Set(kU8, rounding.lowest)), hn::Set(kU8, rounding.wrap));
#else
  const hn::ScalableTag<uint16_t> pairs;
  const auto whole = [&](F x) HWY_ATTR { return hn::BitCast(pairs, hn::NearestInt(within(x, rounding))); };
  const auto halve = [&](F low, F high)
                         HWY_ATTR { return hn::BitCast(kU8, hn::ConcatEven(pairs, whole(high), whole(low))); };
  return hn::Add(hn::ConcatEven(kU8, halve(c, d), halve(a, b)),
                 hn::Set(kU8, static_cast<uint8_t>(rounding.zero + rounding.wrap)));
#endif
}

void look_up(const std::array<uint8_t, 256>& table, Rows<uint8_t> codes, int64_t rows, int64_t columns) {
#if HWY_TARGET == HWY_AVX3
  static const bool kHasTables = has_byte_tables();
  for (; kHasTables && rows > 0; --rows, codes.data += codes.stride) {
    const Bytes indices = load_first(kU8, codes.data, columns);
    const auto half = [&](int first) HWY_ATTR {
      auto found = hn::LoadU(kU8, &table[first]).raw;
      asm("vpermt2b %2, %1, %0" : "+v"(found) : "v"(indices.raw), "v"(hn::LoadU(kU8, &table[first + 64]).raw));
      return Bytes{found};
    };
    store_first(hn::IfThenElse(hn::TestBit(indices, hn::Set(kU8, 128)), half(128), half(0)), kU8, codes.data, columns);
  }
#endif
  for (; rows > 0; --rows, codes.data += codes.stride) {
    for (uint8_t& code : std::span(codes.data, columns)) code = table[code];
  }
}

template <class T>
Rows<T> rows_of(const MatrixRef& matrix, const Frame& frame, const ResultTile& tile) {
  if (!matrix) return {};
  const Rows<T> whole{static_cast<T*>(frame.addresses[matrix.buffer]) + frame[matrix.offset], frame[matrix.row_stride]};
  return whole.at(tile.first_row, tile.first_column);
}

const int32_t* values_of(const Coefficient& coefficient, const Frame& frame, int64_t first) {
  if (coefficient.buffer < 0) return &coefficient.bits;
  return static_cast<const int32_t*>(frame.addresses[coefficient.buffer]) + frame[coefficient.offset] +
         (coefficient.varies ? first : 0);
}

bool has_row_terms(const Requantization& form) {
  return std::ranges::any_of(form.terms, [](const Requantization::Term& term) { return term.row.has_value(); });
}

/// One row of a strip of columns: `kVectors` vectors, of which the last has only `tail` lanes in memory.
template <int kVectors>
struct Strip {
  HWY_INLINE Strip() {}

  /// Sets each vector to `make(its position, its lanes)`.
  template <class Make>
  HWY_INLINE void set(int64_t tail, Make make) {
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) values[v] = make(v, v + 1 < kVectors ? kLanes : tail);
  }
  template <class Change>
  HWY_INLINE void change(Change change) {
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) values[v] = change(values[v], v);
  }
  HWY_INLINE void fill(float value) {
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) values[v] = hn::Set(kF, value);
  }
  HWY_INLINE void load(const float* source, int64_t tail) {
    set(tail, [&](int v, int64_t lanes) HWY_ATTR { return load_first(kF, source + v * kLanes, lanes); });
  }
  HWY_INLINE void load(const Coefficient& coefficient, const Frame& frame, int64_t first, int64_t tail) {
    const auto* source = reinterpret_cast<const float*>(values_of(coefficient, frame, first));
    if (coefficient.varies) {
      // The weights have pushed these out of the cache since the last run, so the next strip's are sent for.
      CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) __builtin_prefetch(source + (kVectors + v) * kLanes);
      return load(source, tail);
    }
    change([&](F, int) HWY_ATTR { return hn::BitCast(kF, hn::Set(kI, *reinterpret_cast<const int32_t*>(source))); });
  }
  HWY_INLINE void multiply(const Strip& factor) {
    change([&](F x, int v) HWY_ATTR { return hn::Mul(x, factor.values[v]); });
  }
  HWY_INLINE void add(const Strip& term) {
    change([&](F x, int v) HWY_ATTR { return hn::Add(x, term.values[v]); });
  }
  HWY_INLINE void multiply_add(const Strip& factor, const Strip& term) {
    change([&](F x, int v) HWY_ATTR { return hn::MulAdd(x, factor.values[v], term.values[v]); });
  }
  HWY_INLINE void divide(float divisor) {
    if (divisor != 1) change([&](F x, int) HWY_ATTR { return hn::Div(x, hn::Set(kF, divisor)); });
  }
  HWY_INLINE void store(float* target, int64_t tail) const {
    CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
      store_first(values[v], kF, target + v * kLanes, v + 1 < kVectors ? kLanes : tail);
    }
  }
  /// The last vector repeats.
  HWY_INLINE F at(int v) const { return values[std::min(v, kVectors - 1)]; }
  HWY_INLINE I bits(int v) const { return hn::BitCast(kI, values[v]); }
  /// Adds `factor` times `other`, all as int32.
  HWY_INLINE void add_integers(const Strip& other, int32_t factor) {
    change([&](F, int v) HWY_ATTR {
      return hn::BitCast(kF,
                         hn::Add(bits(v), factor == 1 ? other.bits(v) : hn::Mul(other.bits(v), hn::Set(kI, factor))));
    });
  }

  F values[kVectors];
};

/// A form's coefficients for one strip of columns, joined so that each of its lines takes one multiply-add.
template <int kVectors>
struct Factors {
  HWY_INLINE Factors(const Requantization& form, const Frame& frame, int64_t first_column, int64_t tail) {
    const auto read = [&](const std::optional<Coefficient>& coefficient, float otherwise) HWY_ATTR {
      Strip<kVectors> strip;
      strip.fill(otherwise);
      if (coefficient) strip.load(*coefficient, frame, first_column, tail);
      return strip;
    };
    scale.fill(1);
    bias.fill(0);
    for (const Coefficient& coefficient : form.scales) scale.multiply(read(coefficient, 1));
    for (const Coefficient& coefficient : form.biases) bias.add(read(coefficient, 0));
    step.fill(form.first ? form.first->step : 1);
    step_bias = read(form.first ? form.first->bias : std::nullopt, 0);
    if (form.first) {
      scale.divide(form.first->divisor);
      bias.divide(form.first->divisor);
    }
    Strip<kVectors> last_scale = form.first ? step : scale;
    Strip<kVectors> last_bias = form.first ? step_bias : bias;
    residual_step.fill(1);
    if (const std::optional<Decoding>& decoding = form.residual_decoding) {
      residual_step = read(decoding->step, 1);
      Strip<kVectors> origin;
      origin.fill(-decoding->zero);
      origin.multiply_add(residual_step, read(decoding->origin, 0));
      last_bias.add(origin);
    }
    factor = read(form.factor, 1);
    shift = read(form.shift, 0);
    if (is_linear(form)) {
      const auto quantize = [&](Strip<kVectors>& strip) HWY_ATTR {
        strip.divide(form.divisor);
        strip.multiply(factor);
      };
      quantize(last_scale);
      quantize(last_bias);
      last_bias.add(shift);
      if (form.residual) quantize(residual_step);
    } else {
      factor.divide(form.divisor);
    }
    if (form.first) step = last_scale, step_bias = last_bias;
    else scale = last_scale, bias = last_bias;
  }

  /// Then `factor` and `shift` are part of the others.
  static bool is_linear(const Requantization& form) {
    return !form.reals && form.activation.kind == Activation::Kind::kNone;
  }

  Strip<kVectors> scale;
  Strip<kVectors> bias;
  Strip<kVectors> step;
  Strip<kVectors> step_bias;
  Strip<kVectors> residual_step;
  Strip<kVectors> factor;
  Strip<kVectors> shift;
};

/// Holds copies of all that a row needs, since a store of bytes might change anything else. With `kIsPlain`, which is
/// the case of most layers, integer sums become codes with at most a first rounding and a residual of bytes between.
template <int kVectors, bool kIsPlain>
class StripWriter {
 public:
  static HWY_FLATTEN void run(const Requantization& form, const Frame& frame, const ResultTile& tile) {
    const StripWriter writer(form, frame, tile);
    Rows<const float> sums{static_cast<const float*>(tile.data), tile.row_stride};
    for (int64_t row = 0, rows = tile.rows; row < rows; ++row, sums.data += sums.stride) {
      Strip<kVectors> x;
      x.load(sums.data, writer.tail_);
      if (!kIsPlain && writer.has_row_terms_) add_terms(form, frame, tile, tile.first_row + row, x);
      writer.write(x, row);
    }
    if (form.table) look_up(*form.table, writer.codes_, tile.rows, tile.columns);
  }

 private:
  HWY_INLINE StripWriter(const Requantization& form, const Frame& frame, const ResultTile& tile)
      : columns_(tile.columns),
        tail_(tail_of(tile)),
        is_integer_(form.has_integer_result),
        is_linear_(Factors<kVectors>::is_linear(form)),
        has_row_terms_(has_row_terms(form)),
        has_offset_(!has_row_terms_ && !form.terms.empty()),
        first_(form.first),
        real_residual_(form.residual_decoding ? Rows<float>() : rows_of<float>(form.residual, frame, tile)),
        coded_residual_(form.residual_decoding ? rows_of<uint8_t>(form.residual, frame, tile) : Rows<uint8_t>()),
        activation_(form.activation),
        reals_(rows_of<float>(form.reals, frame, tile)),
        rounding_(form.rounding),
        codes_(rows_of<uint8_t>(form.codes, frame, tile)),
        factors_(form, frame, tile.first_column, tail_) {
    offset_.fill(0);
    if (has_offset_) add_terms(form, frame, tile, 0, offset_);
  }

  static int64_t tail_of(const ResultTile& tile) { return tile.columns - (kVectors - 1) * kLanes; }

  static HWY_INLINE void add_terms(const Requantization& form, const Frame& frame, const ResultTile& tile, int64_t row,
                                   Strip<kVectors>& sums) {
    for (const Requantization::Term& term : form.terms) {
      Strip<kVectors> columns;
      columns.load(term.column, frame, tile.first_column, tail_of(tile));
      const int64_t factor = term.row ? *values_of(*term.row, frame, row) : 1;
      sums.add_integers(columns, static_cast<int32_t>(term.sign * factor));
    }
  }

  HWY_INLINE void add_residual(Strip<kVectors>& x, int64_t row) const {
    Strip<kVectors> residual;
    if (!kIsPlain && real_residual_) {
      residual.load(real_residual_.data + row * real_residual_.stride, tail_);
    } else {
      const uint8_t* codes = coded_residual_.data + row * coded_residual_.stride;
      prefetch_to_l2(codes + 2 * kVectors * kLanes);
      residual.set(tail_, [&](int v, int64_t lanes) HWY_ATTR {
        return hn::ConvertTo(kF, hn::PromoteTo(kI, load_first(kLaneBytes, codes + v * kLanes, lanes)));
      });
    }
    residual.multiply_add(factors_.residual_step, x);
    x = residual;
  }

  HWY_INLINE void store_codes(const Strip<kVectors>& x, int64_t row) const {
    const Bytes codes = to_codes(x.at(0), x.at(1), x.at(2), x.at(3), rounding_);
    store_first(codes, kU8, codes_.data + row * codes_.stride, columns_);
  }

  HWY_INLINE void write(Strip<kVectors>& x, int64_t row) const {
    if (has_offset_) x.add_integers(offset_, 1);
    if (kIsPlain || is_integer_) x.change([&](F, int v) HWY_ATTR { return hn::ConvertTo(kF, x.bits(v)); });
    x.multiply_add(factors_.scale, factors_.bias);
    if (first_) {
      x.change([&](F value, int) HWY_ATTR { return hn::Round(within(value, first_->rounding)); });
      x.multiply_add(factors_.step, factors_.step_bias);
    }
    if (coded_residual_ || (!kIsPlain && real_residual_)) add_residual(x, row);
    if (!kIsPlain && !is_linear_) {
      x.change([&](F value, int) HWY_ATTR { return activate(kF, value, activation_); });
      if (reals_) x.store(reals_.data + row * reals_.stride, tail_);
      if (!codes_) return;
      x.multiply_add(factors_.factor, factors_.shift);
    }
    store_codes(x, row);
  }

  int64_t columns_;
  int64_t tail_;
  bool is_integer_;
  bool is_linear_;
  bool has_row_terms_;
  bool has_offset_;
  std::optional<Requantization::FirstRounding> first_;
  Rows<float> real_residual_;
  Rows<uint8_t> coded_residual_;
  Activation activation_;
  Rows<float> reals_;
  Rounding rounding_;
  Rows<uint8_t> codes_;
  Factors<kVectors> factors_;
  Strip<kVectors> offset_;
};

template <bool kIsPlain>
void requantize(const Requantization& form, const Frame& frame, const ResultTile& tile) {
  constexpr std::array kWriters = {StripWriter<1, kIsPlain>::run, StripWriter<2, kIsPlain>::run,
                                   StripWriter<3, kIsPlain>::run, StripWriter<4, kIsPlain>::run};
  ResultTile strip = tile;
  for (int64_t done = 0; done < tile.columns; done += strip.columns) {
    strip.data = static_cast<const float*>(tile.data) + done;
    strip.first_column = tile.first_column + done;
    strip.columns = std::min(tile.columns - done, kStripVectors * kLanes);
    kWriters[(strip.columns - 1) / kLanes](form, frame, strip);
  }
}

}  // namespace

Requantization::Routine routine_for(const Requantization& form) {
  const bool is_plain = form.has_integer_result && Factors<1>::is_linear(form) && !has_row_terms(form) &&
                        (!form.residual || form.residual_decoding);
  return is_plain ? requantize<true> : requantize<false>;
}

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace camshaft::cpu {
Requantization::Routine find_routine(const Requantization& form) { return CAMSHAFT_DISPATCH(routine_for)(form); }
}  // namespace camshaft::cpu
#endif

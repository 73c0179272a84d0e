// The end of every product and convolution: a Destination applied to sums. It is read once for each instruction set.
#if defined(CAMSHAFT_FINISH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef CAMSHAFT_FINISH_INL_H_
#undef CAMSHAFT_FINISH_INL_H_
#else
#define CAMSHAFT_FINISH_INL_H_
#endif

#include <utility>

#include "backend/cpu/destination.h"
#include "backend/cpu/vector_math-inl.h"
#include "base/memory.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::cpu::HWY_NAMESPACE {

HWY_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

/// For a vector that is used several times, which GCC would otherwise load again for each use.
HWY_INLINE F in_register(F values) {
#if HWY_ARCH_X86
  asm("" : "+v"(values.raw));
#endif
  return values;
}

/// Pins a value's place among others that are pinned, in a loop that has no register to spare for reordering.
HWY_INLINE F in_order(F values) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(values.raw));
#endif
  return values;
}

/// Watches for NaN, infinity and numbers whose squares overflow.
class Extremes {
 public:
  HWY_INLINE Extremes() : squares_(hn::Zero(kF)) {}

  HWY_INLINE void note(F x) { squares_ = hn::Add(squares_, in_register(hn::Mul(x, x))); }
  HWY_INLINE bool found() const { return !hn::AllTrue(kF, hn::Lt(squares_, hn::Inf(kF))); }

 private:
  F squares_;
};

/// Steps a pointer. Left to itself, the compiler would hold each multiple of the stride, and run out of registers.
template <class T>
HWY_INLINE void advance(T*& pointer, int64_t stride) {
  pointer += stride;
  asm("" : "+r"(pointer));
}

template <int kRows, int kVectors>
HWY_INLINE void prefetch_tile(const float* data, int64_t stride) {
  CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i, advance(data, stride)) {
    CAMSHAFT_UNROLL for (int64_t j = 0; j < kVectors * kLanes; j += kAlignment / sizeof(float)) {
      __builtin_prefetch(data + j);
    }
  }
}

/// Calls `visit(first, count)` on each vector of a row. Only the last may be short.
template <class Visit>
HWY_INLINE void for_each_vector(int64_t size, Visit visit) {
  int64_t first = 0;
  for (; first + kLanes <= size; first += kLanes) visit(first, kLanes);
  if (first < size) visit(first, size - first);
}

/// Calls `update(values, row, column, count)` on each vector of `matrix`, and stores what it returns.
template <class Update>
HWY_INLINE void update_each(Rows<float> matrix, int64_t rows, int64_t columns, Update update) {
  for (int64_t row = 0; row < rows; ++row) {
    float* data = matrix.data + row * matrix.stride;
    for_each_vector(columns, [&](int64_t column, int64_t count) HWY_ATTR {
      store_first(update(load_first(kF, data + column, count), row, column, count), kF, data + column, count);
    });
  }
}

template <Activation::Kind kKind>
HWY_INLINE void activate_each(Rows<float> matrix, int64_t rows, int64_t columns, Activation activation) {
  activation.kind = kKind;
  // One long row has just one short vector.
  if (matrix.stride == columns) columns *= std::exchange(rows, 1);
  update_each(matrix, rows, columns,
              [=](F x, int64_t, int64_t, int64_t) HWY_ATTR { return activate(kF, x, activation); });
}

template <bool kMultiplies>
HWY_INLINE void combine_each(Rows<float> matrix, int64_t rows, int64_t columns, Rows<const float> other) {
  if (!other) return;
  update_each(matrix, rows, columns, [=](F x, int64_t row, int64_t column, int64_t count) HWY_ATTR {
    const F y = load_first(kF, other.data + row * other.stride + column, count);
    return kMultiplies ? hn::Mul(x, y) : hn::Add(x, y);
  });
}

/// Applies a Finishing's `rest` to sums that lie in its output, and should still be in the nearest cache.
HWY_NOINLINE HWY_FLATTEN inline void finish(const Destination& to, int64_t first_row, int64_t rows, int64_t columns) {
  using enum Activation::Kind;
  const Rows<float> sums = to.output.at(first_row, 0);
  if (to.scale) {
    combine_each<true>(sums, rows, columns, to.scale);
    combine_each<false>(sums, rows, columns, to.bias);
    combine_each<false>(sums, rows, columns, to.residual.at(first_row, 0));
  }
  switch (to.activation.kind) {
    case kNone:
      break;
    case kClamp:
      activate_each<kClamp>(sums, rows, columns, to.activation);
      break;
    case kSilu:
      activate_each<kSilu>(sums, rows, columns, to.activation);
      break;
    case kGelu:
      activate_each<kGelu>(sums, rows, columns, to.activation);
      break;
    case kGeluTanh:
      activate_each<kGeluTanh>(sums, rows, columns, to.activation);
      break;
    case kHardSwish:
      activate_each<kHardSwish>(sums, rows, columns, to.activation);
      break;
    case kLeaky:
      activate_each<kLeaky>(sums, rows, columns, to.activation);
      break;
  }
  combine_each<false>(sums, rows, columns, to.late_residual.at(first_row, 0));
}

/// A Destination in two parts: what a kernel does to sums in registers, and what it then leaves to `finish`.
struct Finishing {
  explicit Finishing(const Destination& to) : rest(to) {
    if (to.scale) return;
    bias = std::exchange(rest.bias, {});
    residual = std::exchange(rest.residual, {});
    clamps = to.activation.kind == Activation::Kind::kClamp;
    if (clamps) rest.activation.kind = Activation::Kind::kNone;
    has_rest = rest.activation.kind != Activation::Kind::kNone || rest.late_residual;
  }

  Rows<const float> bias;
  Rows<const float> residual;
  bool clamps = false;
  bool has_rest = true;
  Destination rest;
};

/// Finishes and stores single vectors. Being a local copy, it is not read again after every store.
class VectorWriter {
 public:
  explicit VectorWriter(const Finishing& finishing)
      : output_(finishing.rest.output),
        residual_(finishing.residual),
        bias_(finishing.bias.data),
        clamps_(finishing.clamps),
        low_(hn::Set(kF, finishing.rest.activation.low)),
        high_(hn::Set(kF, finishing.rest.activation.high)) {}

  HWY_INLINE F bias(int64_t column, int64_t count) const {
    return bias_ != nullptr ? load_first(kF, bias_ + column, count) : hn::Zero(kF);
  }

  /// Writes the first `rows` of `sums`, which include the bias, from `row` on.
  template <int kRows>
  HWY_INLINE void write(F (&sums)[kRows], int64_t rows, int64_t row, int64_t column, int64_t count) const {
    if (residual_) {
      const float* residual = residual_.data + row * residual_.stride + column;
      CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) {
        if (i < rows) sums[i] = hn::Add(sums[i], load_first(kF, residual, count));
        advance(residual, residual_.stride);
      }
    }
    if (clamps_) {
      CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) sums[i] = at_most(at_least(sums[i], low_), high_);
    }
    float* output = output_.data + row * output_.stride + column;
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) {
      if (i < rows) store_first(sums[i], kF, output, count);
      advance(output, output_.stride);
    }
  }

 private:
  Rows<float> output_;
  Rows<const float> residual_;
  const float* bias_;
  bool clamps_;
  F low_;
  F high_;
};

/// Sums of `kRows` by `kVectors` vectors, of which the last in each row has only `tail` lanes in memory.
template <int kRows, int kVectors>
struct RegisterTile {
  // An implicit constructor would not be compiled for this instruction set.
  HWY_INLINE RegisterTile() {}

  F sums[kRows][kVectors];

  /// With `source` or, if there is none, with zeros.
  HWY_INLINE void start(Rows<const float> source, int64_t tail) {
    if (source) return read<false>(source, tail);
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) {
      CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(kF);
    }
  }

  template <bool kAdds>
  HWY_INLINE void read(Rows<const float> source, int64_t tail) {
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i, advance(source.data, source.stride)) {
      CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) {
        const F value = load_first(kF, source.data + j * kLanes, j + 1 < kVectors ? kLanes : tail);
        sums[i][j] = kAdds ? hn::Add(sums[i][j], value) : value;
      }
    }
  }

  HWY_INLINE void scale_columns(const float* scales) {
    CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) {
      const F scale = hn::LoadU(kF, scales + j * kLanes);
      CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) sums[i][j] = hn::Mul(sums[i][j], scale);
    }
  }

  HWY_INLINE void clamp(const Activation& bounds) {
    const F low = hn::Set(kF, bounds.low);
    const F high = hn::Set(kF, bounds.high);
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i) {
      CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] = at_most(at_least(sums[i][j], low), high);
    }
  }

  HWY_INLINE void write(Rows<float> target, int64_t tail) const {
    CAMSHAFT_UNROLL for (int i = 0; i < kRows; ++i, advance(target.data, target.stride)) {
      CAMSHAFT_UNROLL for (int j = 0; j < kVectors; ++j) {
        store_first(sums[i][j], kF, target.data + j * kLanes, j + 1 < kVectors ? kLanes : tail);
      }
    }
  }
};

}  // namespace camshaft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

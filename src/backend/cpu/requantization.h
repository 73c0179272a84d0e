// The epilogues of quantized networks, each done in one pass over a tile with its values in registers.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "backend/cpu/epilogue.h"

namespace camshaft::cpu {

/// An int32 or float32 that varies along just one axis of the result, if any.
struct Coefficient {
  /// With no buffer it is the literal `bits`.
  BufferId buffer = -1;
  SizeRef offset;
  bool varies = false;
  int32_t bits = 0;
};

/// round(clamp(x, low, high)) + zero lies within 0 to 255, and NaN counts as `low`. The byte is that plus `wrap`.
struct Rounding {
  float low = 0;
  float high = 0;
  int32_t zero = 0;
  uint8_t wrap = 0;
  /// round(low) + zero.
  uint8_t lowest = 0;
};

/// The value of a code: (code - zero) * step + origin.
struct Decoding {
  float zero = 0;
  std::optional<Coefficient> step;
  std::optional<Coefficient> origin;
};

/// Every line is optional, but for one of the outputs. Factors in a row are joined, so a number within the last bits of
/// halfway between two codes may take the other one.
///
///   x = float(result + offsets + row terms) * scales + biases
///   x = round(clamp(x / divisor)) * step + bias                  quantized and back
///   x = activation(x + residual)                                 stored to `reals`
///   byte = table[rounding(x / divisor * factor + shift)]         stored to `codes`
struct Requantization {
  /// Null if the loop has another form.
  static std::shared_ptr<const Requantization> of(const Loop& loop, const CompileContext& context);

  void run(const Frame& frame, const ResultTile& tile) const { routine(*this, frame, tile); }

  /// `sign` times a number for each row, if there is one, times a number for each column.
  struct Term {
    std::optional<Coefficient> row;
    Coefficient column;
    int32_t sign = 1;
  };
  struct FirstRounding {
    float divisor = 1;
    Rounding rounding;
    float step = 1;
    std::optional<Coefficient> bias;
  };

  bool has_integer_result = false;
  std::vector<Term> terms;
  std::vector<Coefficient> scales;
  std::vector<Coefficient> biases;
  std::optional<FirstRounding> first;
  /// A matrix of bytes if it has a decoding.
  MatrixRef residual;
  std::optional<Decoding> residual_decoding;
  Activation activation;
  MatrixRef reals;
  std::optional<Coefficient> factor;
  float divisor = 1;
  std::optional<Coefficient> shift;
  Rounding rounding;
  std::optional<std::array<uint8_t, 256>> table;
  MatrixRef codes;

  using Routine = void (*)(const Requantization& form, const Frame& frame, const ResultTile& tile);
  Routine routine = nullptr;
};

Requantization::Routine find_routine(const Requantization& form);

}  // namespace camshaft::cpu

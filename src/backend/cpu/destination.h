#pragma once

#include <cstdint>

#include "backend/cpu/epilogue.h"

namespace camshaft::cpu {

/// A matrix with stride 1 along its rows, or nothing.
template <class T>
struct Rows {
  T* data = nullptr;
  int64_t stride = 0;

  explicit operator bool() const { return data != nullptr; }
  Rows at(int64_t row, int64_t column) const { return {data ? data + row * stride + column : nullptr, stride}; }

  /// Asks for a block that will soon be read. It may reach past the matrix.
  void prefetch(int64_t rows, int64_t columns) const {
    constexpr int64_t kLine = 64 / sizeof(T);
    for (int64_t row = 0; row < rows && data != nullptr; ++row) {
      for (int64_t column = 0; column < columns; column += kLine)
        __builtin_prefetch(data + row * stride + column, 0, 2);
    }
    // GCC drops calls of a function that does nothing but prefetch.
    asm volatile("");
  }
};

/// Where sums go, and what is done to them on the way: a SimpleEpilogue with its addresses known.
struct Destination {
  Rows<float> output;
  Rows<const float> scale;
  Rows<const float> bias;
  Rows<const float> residual;
  Rows<const float> late_residual;
  Activation activation;

  static Destination of(const SimpleEpilogue& form, const Frame& frame) {
    const auto input = [&](const MatrixRef& matrix) -> Rows<const float> {
      return {matrix.data(frame), matrix ? frame[matrix.row_stride] : 0};
    };
    return {.output = {form.output.data(frame), form.output ? frame[form.output.row_stride] : 0},
            .scale = {form.scale.data(frame), 0},
            .bias = {form.bias.data(frame), 0},
            .residual = input(form.residual),
            .late_residual = input(form.late_residual),
            .activation = form.activation};
  }

  Destination at(int64_t row, int64_t column) const {
    return {output.at(row, column),   scale.at(0, column),           bias.at(0, column),
            residual.at(row, column), late_residual.at(row, column), activation};
  }

  /// With only every `step`-th row.
  Destination thinned(int64_t step) const {
    Destination result = *this;
    result.output.stride *= step;
    result.residual.stride *= step;
    result.late_residual.stride *= step;
    return result;
  }
};

/// A step's epilogue, for a kernel that computes its result tile by tile.
class ResultWriter {
 public:
  ResultWriter(const Step& step, const CompileContext& context) : epilogue_(step, context) {}

  /// If not, the kernel puts plain sums into scratch memory and hands them to `store`.
  bool is_direct() const { return epilogue_.simple().has_value(); }

  /// For the whole result, if `is_direct`.
  Destination destination(const Frame& frame) const {
    return is_direct() ? Destination::of(*epilogue_.simple(), frame) : Destination();
  }

  void store(const Frame& frame, const ResultTile& tile) const { epilogue_.run(frame, tile); }

 private:
  Epilogue epilogue_;
};

}  // namespace camshaft::cpu

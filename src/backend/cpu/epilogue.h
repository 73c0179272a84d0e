// The elementwise work that follows a product, convolution or pooling, done on tiles of its float32 result.
#pragma once

#include <memory>
#include <optional>

#include "backend/backend.h"

namespace camshaft::cpu {

class TileProgram;
struct Requantization;

/// vector_math-inl.h applies these.
struct Activation {
  enum class Kind : uint8_t { kNone, kClamp, kSilu, kGelu, kGeluTanh, kHardSwish, kLeaky };
  Kind kind = Kind::kNone;
  /// The bounds of kClamp, which keeps NaN. Either may be infinite.
  float low = 0;
  float high = 0;
  /// What kLeaky multiplies negative numbers by.
  float slope = 0;
};

/// A float32 matrix in a buffer, with stride 1 along its rows.
struct MatrixRef {
  BufferId buffer = -1;
  SizeRef offset;
  SizeRef row_stride;

  explicit operator bool() const { return buffer >= 0; }
  /// Element (0, 0), or null if there is no such matrix.
  float* data(const Frame& frame) const {
    return buffer < 0 ? nullptr : static_cast<float*>(frame.addresses[buffer]) + frame[offset];
  }
};

/// The usual epilogue, which a kernel can apply in registers. Only `output` is always there.
///
///   output = activation(result * scale + bias + residual) + late_residual
struct SimpleEpilogue {
  /// One row each.
  MatrixRef scale;
  MatrixRef bias;
  MatrixRef residual;
  Activation activation;
  MatrixRef late_residual;
  MatrixRef output;
};

/// The epilogue `loop` in that form, if it has it.
std::optional<SimpleEpilogue> simple_form(const Loop& loop, const CompileContext& context);

/// Part of a step's result, in its computing type: float32, float64 or, for an integer product, int32. Rows count
/// through all axes of `result_shape` but the last.
struct ResultTile {
  /// Element (`first_row`, `first_column`). It lies in no buffer that the epilogue stores to.
  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
};

class Epilogue {
 public:
  Epilogue(const Step& step, const CompileContext& context);

  /// The same work as `run`, if it has that form.
  const std::optional<SimpleEpilogue>& simple() const { return simple_; }

  /// Computes and stores a tile of any size, on the calling thread. A call costs some tens of nanoseconds, so tiles of
  /// a thousand elements or more are best.
  void run(const Frame& frame, const ResultTile& tile) const;

 private:
  std::shared_ptr<const TileProgram> program_;
  std::shared_ptr<const Requantization> requantization_;
  std::optional<SimpleEpilogue> simple_;
  int64_t result_bytes_;
};

}  // namespace camshaft::cpu

// Exact products of 8-bit integers, summed in 32 bits.
#pragma once

#include <cstdint>

namespace camshaft::cpu {

/// Some rows times one panel of columns. A step takes `IntegerRoutines::group` elements along the depth.
struct IntegerProduct {
  int64_t rows = 0;
  int64_t steps = 0;
  /// [rows, steps], as `prepare_row` leaves them.
  const int32_t* left = nullptr;
  /// [steps, width, group]. The next panel follows it, and is fetched meanwhile.
  const int8_t* right = nullptr;
  /// Each sum starts from its row's and its column's.
  const int32_t* row_starts = nullptr;
  const int32_t* column_starts = nullptr;
  /// Dense [rows, width].
  int32_t* result = nullptr;
};

struct IntegerRoutines {
  int64_t width;
  /// 4 with VNNI, whose left elements are unsigned bytes; else 2, and they are widened to 16 bits.
  int64_t group;
  /// Copies a row as unsigned numbers, for which signed ones are raised by 128, and pads its last step with zeros.
  /// Returns their sum.
  int32_t (*prepare_row)(const uint8_t* source, int64_t depth, bool is_signed, int32_t* steps);
  void (*multiply)(const IntegerProduct& product);
};

IntegerRoutines find_integer_routines();

}  // namespace camshaft::cpu

#include "backend/cuda/row_statistics.h"

#include <algorithm>

#include "backend/cuda/scalar_code.h"
#include "passes/loop_algebra.h"
#include "passes/view.h"

namespace camshaft::cuda {
namespace {

using Kind = Instruction::Kind;

/// With fewer elements, scattering them costs less than a second launch.
constexpr int64_t kFewestElements = 8192;

bool stores_elements(const Instruction& op) { return op.kind == Kind::kStore && !op.is_per_row; }

bool stores_across(const Instruction& op) {
  const Shape& strides = op.access.strides;
  return stores_elements(op) && strides.back() != Dim(1) && std::ranges::count(strides, Dim(1)) > 0;
}

/// Marks the values that come from a reduction, are the same along a row, and meet its elements.
std::vector<bool> find_statistics(const Loop& loop) {
  std::vector<bool> is_reduced(loop.code.size());
  std::vector<bool> is_statistic(loop.code.size());
  for (size_t i = 0; i < loop.code.size(); ++i) {
    const Instruction& op = loop.code[i];
    is_reduced[i] = op.kind == Kind::kReduce;
    for (const int operand : op.operands) {
      if (operand < 0 || !is_reduced[operand] || op.kind == Kind::kReduce) continue;
      if (op.is_per_row) is_reduced[i] = true;
      else is_statistic[operand] = true;
    }
  }
  return is_statistic;
}

}  // namespace

std::optional<RowStatistics> separate_statistics(Schedule& schedule, const Loop& loop) {
  const std::vector<bool> is_statistic = find_statistics(loop);
  if (std::ranges::none_of(loop.code, stores_across) || product(loop.sizes).hint() < kFewestElements ||
      std::ranges::count(is_statistic, true) == 0) {
    return std::nullopt;
  }
  const Shape rows(loop.sizes.begin(), loop.sizes.end() - loop.inner_axes);
  Shape strides = dense_strides(rows);
  strides.resize(loop.sizes.size(), 0);

  // Operands are positions, so what a loop drops makes way for something unused, which normalizing then prunes.
  const Instruction unused = {.kind = Kind::kLiteral};
  RowStatistics parts = {loop, {.sizes = loop.sizes, .code = loop.code}};
  for (int i = 0; i < std::ssize(loop.code); ++i) {
    const Instruction& op = loop.code[i];
    Instruction& applied = parts.applying.code[i];
    applied.is_per_row = false;
    if (stores_elements(op)) {
      parts.gathering.code[i] = unused;
    } else if (is_statistic[i]) {
      const Access place = {schedule.add_temporary(computed_as(op.dtype), product(rows)), strides};
      parts.gathering.code.push_back(
          {.kind = Kind::kStore, .dtype = op.dtype, .operands = {i, -1, -1}, .access = place, .is_per_row = true});
      applied = {.kind = Kind::kLoad, .dtype = op.dtype, .access = place};
    } else if (op.kind == Kind::kReduce || op.kind == Kind::kStore) {
      applied = unused;
    }
  }
  normalize(parts.gathering);
  normalize(parts.applying);
  return parts;
}

}  // namespace camshaft::cuda

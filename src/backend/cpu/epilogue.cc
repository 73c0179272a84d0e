#include "backend/cpu/epilogue.h"

#include <algorithm>

#include "backend/cpu/epilogue_reader.h"
#include "backend/cpu/requantization.h"
#include "backend/cpu/tile_program.h"

namespace camshaft::cpu {
namespace {

/// Reads a SimpleEpilogue off a loop, from its store back to the step's result.
class SimpleMatcher : EpilogueReader {
 public:
  using EpilogueReader::EpilogueReader;

  std::optional<SimpleEpilogue> match() {
    const std::vector<int> stores = LoopPart::whole(loop_).goals;
    if (loop_.sizes.size() != 2 || stores.size() != 1 || !is_matrix(at(stores[0]))) return std::nullopt;
    for (const bool has_late_residual : {false, true}) {
      SimpleEpilogue simple{.output = refer_to(at(stores[0]))};
      position_ = at(stores[0]).operands[0];
      if (has_late_residual) simple.late_residual = take_matrix(Fn::kAdd, false);
      simple.activation = take_activation();
      take_addends(simple);
      simple.scale = take_matrix(Fn::kMul, true);
      if (at(position_).kind == Instruction::Kind::kResult) return simple;
    }
    return std::nullopt;
  }

 private:
  void take_addends(SimpleEpilogue& simple) {
    simple.bias = take_matrix(Fn::kAdd, true);
    simple.residual = take_matrix(Fn::kAdd, false);
    if (!simple.bias) simple.bias = take_matrix(Fn::kAdd, true);
  }
};

/// Sets the axes in [first, end) of `index` to the `position`-th index over them.
void unravel(const Frame& frame, const std::vector<SizeRef>& sizes, int first, int end, int64_t position,
             LoopIndex& index) {
  for (int axis = end - 1; axis > first; --axis) {
    index[axis] = position % frame[sizes[axis]];
    position /= frame[sizes[axis]];
  }
  index[first] = position;
}

}  // namespace

std::optional<SimpleEpilogue> simple_form(const Loop& loop, const CompileContext& context) {
  return SimpleMatcher(loop, context).match();
}

Epilogue::Epilogue(const Step& step, const CompileContext& context) : simple_(simple_form(step.loop, context)) {
  const Loop& loop = step.loop;
  result_bytes_ = step.node->types[0].dtype == DType::kF64 ? sizeof(double) : sizeof(float);
  if (!simple_) requantization_ = Requantization::of(loop, context);
  if (requantization_) return;
  const int last = static_cast<int>(loop.sizes.size()) - 1;
  program_ =
      std::make_shared<TileProgram>(loop, TileAxes{last - loop.inner_axes, last}, LoopPart::whole(loop), context);
}

void Epilogue::run(const Frame& frame, const ResultTile& result) const {
  if (requantization_) return requantization_->run(frame, result);
  const std::vector<SizeRef>& sizes = program_->sizes();
  const auto [row_axis, column_axis] = program_->axes();
  const int64_t elements = std::min(program_->capacity(), TileProgram::kPreferredElements);
  const Block all{static_cast<std::byte*>(const_cast<void*>(result.data)), result.row_stride * result_bytes_,
                  result_bytes_};
  LoopIndex index;
  Tile tile{.index = index.data(), .result = all};
  for (int64_t column = 0; column < result.columns; column += tile.columns) {
    unravel(frame, sizes, row_axis + 1, column_axis + 1, result.first_column + column, index);
    tile.columns = std::min({result.columns - column, frame[sizes[column_axis]] - index[column_axis], elements});
    const int64_t width = TileProgram::padded(tile.columns);
    const int64_t max_rows = result.rows * width <= elements ? result.rows : elements / width;
    for (int64_t row = 0; row < result.rows; row += tile.rows) {
      unravel(frame, sizes, 0, row_axis + 1, result.first_row + row, index);
      tile.rows = std::min({result.rows - row, frame[sizes[row_axis]] - index[row_axis], max_rows});
      tile.result.data = &all.at<std::byte>(row, column);
      program_->run(frame, tile);
    }
  }
}

}  // namespace camshaft::cpu

// Cuts a fused loop into tiles and shares them among threads.
#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cpu/queue.h"
#include "backend/cpu/tile_program.h"
#include "backend/cpu/view_ref.h"
#include "backend/cpu/work_sharing.h"
#include "base/convert.h"
#include "reference/evaluator.h"

namespace camshaft::cpu {
namespace {

/// Rows this short waste most of a vector.
constexpr int64_t kShortRow = 8;
/// A transposing tile this wide reads and writes whole cache lines, and few enough of them.
constexpr int64_t kTransposedColumns = 64;

struct TileSize {
  int64_t rows = 1;
  int64_t columns = 1;
};

/// The largest piece, of at most `limit`, that cuts `size` about evenly into whole vectors.
int64_t even_piece(int64_t size, int64_t limit) {
  return size <= limit ? std::max<int64_t>(size, 1) : round_up<int64_t>(divide_up(size, divide_up(size, limit)), 16);
}

/// Steps through the tiles of a loop at run time, on any run of its axes.
class TileCursor {
 public:
  TileCursor(const TileProgram& program, const Frame& frame, TileSize size)
      : sizes_(program.sizes()), axes_(program.axes()), frame_(frame), size_(size) {
    std::fill_n(index_.begin(), sizes_.size(), 0);
  }

  int64_t count(int first_axis, int end_axis) const {
    int64_t tiles = 1;
    for (int axis = first_axis; axis < end_axis; ++axis) tiles *= count(axis);
    return tiles;
  }

  void seek(int first_axis, int end_axis, int64_t tile) {
    for (int axis = end_axis; axis-- > first_axis;) {
      index_[axis] = tile == 0 ? 0 : tile % count(axis) * step(axis);
      if (tile != 0) tile /= count(axis);
    }
  }

  void advance(int first_axis, int end_axis) {
    for (int axis = end_axis; axis-- > first_axis;) {
      if ((index_[axis] += step(axis)) < frame_[sizes_[axis]]) return;
      index_[axis] = 0;
    }
  }

  /// Moves on along an axis that tiles do not span, unless that is at its end.
  bool try_step(int axis) {
    if (index_[axis] + 1 == frame_[sizes_[axis]]) return false;
    ++index_[axis];
    return true;
  }

  Tile tile() const {
    return {.index = index_.data(), .rows = axes_.row < 0 ? 1 : length(axes_.row), .columns = length(axes_.column)};
  }

 private:
  int64_t step(int axis) const { return axis == axes_.column ? size_.columns : axis == axes_.row ? size_.rows : 1; }
  int64_t length(int axis) const { return std::min(step(axis), frame_[sizes_[axis]] - index_[axis]); }
  int64_t count(int axis) const {
    const int64_t size = frame_[sizes_[axis]];
    return size <= step(axis) ? int64_t{size > 0} : divide_up(size, step(axis));
  }

  const std::vector<SizeRef>& sizes_;
  TileAxes axes_;
  const Frame& frame_;
  TileSize size_;
  LoopIndex index_;
};

int64_t element_count(const TileProgram& program, const Frame& frame) {
  int64_t count = 1;
  for (const SizeRef size : program.sizes()) count *= frame[size];
  return count;
}

/// The sizes of the two axes that tiles span.
TileSize plane_of(const TileProgram& program, const Frame& frame) {
  const TileAxes axes = program.axes();
  return {axes.row < 0 ? 1 : frame[program.sizes()[axes.row]], frame[program.sizes()[axes.column]]};
}

TileSize fit_tile(TileSize plane, int64_t elements, int64_t max_columns) {
  const int64_t columns = even_piece(plane.columns, std::min(elements, max_columns));
  if (plane.rows * TileProgram::padded(columns) <= elements) return {std::max<int64_t>(plane.rows, 1), columns};
  return {elements / TileProgram::padded(columns), columns};
}

/// How many accesses are dense along `axis` and scattered along `other`.
int count_dense_along(const Loop& loop, int axis, int other) {
  return static_cast<int>(std::ranges::count_if(loop.code, [&](const Instruction& instruction) {
    if (!instruction.reads_memory() && instruction.kind != Instruction::Kind::kStore) return false;
    const Shape& strides = instruction.access.strides;
    const bool moves = strides[other] != Dim(0) || instruction.kind == Instruction::Kind::kGather;
    return strides[axis] == Dim(1) && moves && strides[other] != Dim(1);
  }));
}

/// The axis among the first `end` to batch rows along: the last, unless that leaves tiles nearly empty.
int choose_row_axis(const Loop& loop, int first, int end, int64_t columns) {
  constexpr int64_t kEnoughElements = 512;
  int best = end > first ? end - 1 : -1;
  for (int axis = end - 2; axis >= first && loop.sizes[best].hint() < kEnoughElements / std::max<int64_t>(columns, 1);
       --axis) {
    if (loop.sizes[axis].hint() > loop.sizes[best].hint()) best = axis;
  }
  return best;
}

class ElementwiseKernel final : public Kernel {
 public:
  ElementwiseKernel(const Loop& loop, const CompileContext& context)
      : program_(loop, choose_axes(loop), LoopPart::whole(loop), context) {
    const auto [row, column] = program_.axes();
    transposes_ = row >= 0 && count_dense_along(loop, row, column) > 0;
    if (loop.code.size() != 2 || loop.code[0].kind != Instruction::Kind::kLoad) return;
    source_ = {View{loop.code[0].access}, context};
    target_ = {View{loop.code[1].access}, context};
    if (source_.dtype == target_.dtype) copy_ = find_copy(source_.element_bytes);
  }

  void run(const Frame& frame) const override {
    const TileSize plane = plane_of(program_, frame);
    const int64_t elements = std::min(program_.capacity(), TileProgram::kPreferredElements);
    const bool is_thin = plane.rows < kShortRow;
    const TileSize size = fit_tile(plane, elements,
                                   !transposes_ ? elements
                                   : is_thin    ? std::max<int64_t>(elements / 128, 1) * 16
                                                : kTransposedColumns);
    const auto rank = static_cast<int>(program_.sizes().size());
    const int64_t tiles = TileCursor(program_, frame, size).count(0, rank);
    share_work(frame, tiles, element_count(program_, frame) * program_.cost(), [&](int64_t begin, int64_t end, int) {
      TileCursor cursor(program_, frame, size);
      cursor.seek(0, rank, begin);
      if (copy_ != nullptr)
        return copy_tiles(frame, cursor, end - begin, size.rows >= plane.rows && size.columns >= plane.columns);
      for (; begin < end; ++begin, cursor.advance(0, rank)) program_.run(frame, cursor.tile());
    });
  }

 private:
  /// Tiles that each hold a whole plane follow one another along the axis before it, at even steps.
  void copy_tiles(const Frame& frame, TileCursor& cursor, int64_t count, bool are_planes) const {
    const auto rank = static_cast<int>(program_.sizes().size());
    const int axis = are_planes && std::min(program_.axes().row, program_.axes().column) == rank - 2 ? rank - 3 : -1;
    for (; count > 0; cursor.advance(0, rank)) {
      const Tile tile = cursor.tile();
      Block source = locate(frame, source_, tile);
      Block target = locate(frame, target_, tile);
      copy_(source, target, tile.rows, tile.columns);
      for (--count; count > 0 && axis >= 0 && cursor.try_step(axis); --count) {
        source.data += source_.stride(frame, axis) * source_.element_bytes;
        target.data += target_.stride(frame, axis) * target_.element_bytes;
        copy_(source, target, tile.rows, tile.columns);
      }
    }
  }

  Block locate(const Frame& frame, const ViewRef& view, const Tile& tile) const {
    const auto [row, column] = program_.axes();
    int64_t position = 0;
    for (int axis = 0; axis < view.strides.size(); ++axis) position += tile.index[axis] * view.stride(frame, axis);
    return {view.element(frame, position), row < 0 ? 0 : view.stride(frame, row) * view.element_bytes,
            view.stride(frame, column) * view.element_bytes};
  }

  static TileAxes choose_axes(const Loop& loop) {
    const int last = static_cast<int>(loop.sizes.size()) - 1;
    TileAxes axes{choose_row_axis(loop, 0, last, loop.sizes[last].hint()), last};
    for (int axis = 0; axis < last; ++axis) {
      if (count_dense_along(loop, axis, last) > 0 && loop.sizes[axis].hint() >= 2) axes.row = axis;
    }
    const bool swaps = axes.row >= 0 && loop.sizes[last].hint() < kShortRow &&
                       loop.sizes[axes.row].hint() > loop.sizes[last].hint() &&
                       count_dense_along(loop, axes.row, last) > 0;
    return swaps ? TileAxes{axes.column, axes.row} : axes;
  }

  TileProgram program_;
  bool transposes_ = false;
  /// A plain copy skips the program, whose cost per tile would outweigh that of the small tiles in a channel shuffle.
  CopyFunction copy_ = nullptr;
  ViewRef source_;
  ViewRef target_;
};

/// Rows that fit one tile are done in one go. Longer ones take a pass for each reduction that depends on another, and
/// recompute what they need in each.
class ReducingKernel final : public Kernel {
 public:
  ReducingKernel(const Loop& loop, const CompileContext& context)
      : rank_(static_cast<int>(loop.sizes.size())),
        outer_axes_(rank_ - loop.inner_axes),
        whole_(loop, choose_axes(loop), LoopPart::whole(loop), context),
        pass_capacity_(whole_.capacity()) {
    plan_passes(loop, context);
  }

  void run(const Frame& frame) const override {
    const TileSize size = choose_size(plane_of(whole_, frame));
    const TileCursor start(whole_, frame, size);
    const int64_t groups = start.count(0, outer_axes_);
    const int64_t tiles_per_group = start.count(outer_axes_, rank_);
    const int64_t work = element_count(whole_, frame) * whole_.cost();
    const Scratch scratch =
        tiles_per_group == 1 ? Scratch() : queue_of(frame).scratch(sizeof(Totals) * reductions_.size());
    const auto run_groups = [&](int64_t begin, int64_t end, int thread, int parts) {
      TileCursor cursor(whole_, frame, size);
      for (cursor.seek(0, outer_axes_, begin); begin < end; ++begin, cursor.advance(0, outer_axes_)) {
        if (tiles_per_group == 1) whole_.run(frame, cursor.tile());
        else run_passes(frame, cursor, {scratch, thread, parts});
      }
    };
    const int threads = pool_of(frame).size();
    if (groups > 0 && groups < 2 * threads && tiles_per_group >= 2 * threads && is_worth_sharing(work / groups)) {
      return run_groups(0, groups, 0, threads);
    }
    share_work(frame, groups, work, [&](int64_t begin, int64_t end, int thread) { run_groups(begin, end, thread, 1); });
  }

 private:
  struct Reduction {
    /// The pass that computes it.
    int pass = 0;
    int64_t total_bytes = 0;
    uint64_t identity = 0;
    MapFunction merge = nullptr;
  };

  /// Each pass is cut into `parts`, whose totals lie in the scratch areas from `first` on.
  struct Split {
    Scratch scratch;
    int first;
    int parts;

    Totals* totals(int64_t part) const { return scratch.of<Totals>(first + static_cast<int>(part)); }
  };

  TileAxes choose_axes(const Loop& loop) const {
    const int last = rank_ - 1;
    const int64_t length = loop.sizes[last].hint();
    for (int axis = outer_axes_; axis-- > 0;) {
      if (count_dense_along(loop, axis, last) > count_dense_along(loop, last, axis) &&
          loop.sizes[axis].hint() >= std::min(kShortRow, length)) {
        return {choose_row_axis(loop, outer_axes_, rank_, loop.sizes[axis].hint()), axis};
      }
    }
    if (outer_axes_ < last) return {choose_row_axis(loop, outer_axes_, last, length), last};
    return {choose_row_axis(loop, 0, outer_axes_, length), last};
  }

  void plan_passes(const Loop& loop, const CompileContext& context) {
    std::vector<int> depths(loop.code.size());
    std::vector<std::vector<int>> goals;
    std::vector<int> element_stores;
    std::vector<int> row_stores;
    for (int i = 0; i < loop.code.size(); ++i) {
      const Instruction& instruction = loop.code[i];
      for (const int operand : instruction.operands) depths[i] = std::max(depths[i], operand < 0 ? 0 : depths[operand]);
      if (instruction.kind == Instruction::Kind::kStore)
        (instruction.is_per_row ? row_stores : element_stores).push_back(i);
      if (instruction.kind != Instruction::Kind::kReduce) continue;
      const int pass = depths[i]++;
      goals.resize(std::max<size_t>(goals.size(), pass + 1));
      goals[pass].push_back(i);
      const DType dtype = total_type(instruction);
      Reduction reduction{pass, static_cast<int64_t>(element_size(dtype)), 0, find_map(instruction.fn, dtype)};
      convert(reference::identity_of(instruction.fn, instruction.dtype).data(), instruction.dtype, &reduction.identity,
              dtype, 1);
      reductions_.push_back(reduction);
    }
    if (!element_stores.empty()) goals.push_back(element_stores);
    goals.push_back(row_stores);
    for (const std::vector<int>& pass : goals) {
      passes_.emplace_back(loop, whole_.axes(), LoopPart{pass, false}, context);
      pass_capacity_ = std::min(pass_capacity_, passes_.back().capacity());
    }
  }

  TileSize choose_size(TileSize plane) const {
    const int64_t capacity = pass_capacity_;
    const int64_t usual = std::min(capacity, TileProgram::kPreferredElements);
    const auto [row, column] = whole_.axes();
    if (column < outer_axes_) {
      const int64_t fitting = capacity / std::max<int64_t>(plane.rows, 1) / 16 * 16;
      return fit_tile(plane, capacity, fitting >= 32 ? std::min(fitting, kMaxTotals) : kMaxTotals);
    }
    if (row >= outer_axes_) return fit_tile(plane, capacity, capacity);
    if (plane.columns > usual) return {1, even_piece(plane.columns, capacity)};
    // Several rows at once share the cost of what is done once per row.
    TileSize size = fit_tile(plane, std::min(capacity, 2 * usual), usual);
    size.rows = std::min(size.rows, kMaxTotals);
    return size;
  }

  void run_passes(const Frame& frame, const TileCursor& group, const Split& split) const {
    const int64_t tiles = group.count(outer_axes_, rank_);
    const auto [row, column] = whole_.axes();
    Tile ends = group.tile();
    if (row >= outer_axes_) ends.rows = 1;
    if (column >= outer_axes_) ends.columns = 1;
    ends.finished = split.totals(0);
    for (int pass = 0; pass + 1 < passes_.size(); ++pass) {
      pool_of(frame).parallel_for(split.parts, [&](int64_t part, int) {
        clear_totals(pass, split.totals(part), ends.rows * ends.columns);
        TileCursor cursor = group;
        int64_t begin = tiles * part / split.parts;
        cursor.seek(outer_axes_, rank_, begin);
        for (; begin < tiles * (part + 1) / split.parts; ++begin, cursor.advance(outer_axes_, rank_)) {
          Tile tile = cursor.tile();
          tile.finished = ends.finished;
          tile.running = split.totals(part);
          passes_[pass].run(frame, tile);
        }
      });
      merge_totals(pass, split, ends.rows * ends.columns);
    }
    passes_.back().run(frame, ends);
  }

  void clear_totals(int pass, Totals* totals, int64_t count) const {
    for (size_t i = 0; i < reductions_.size(); ++i) {
      const Reduction& reduction = reductions_[i];
      if (reduction.pass != pass) continue;
      // An identity of four bytes is in the low half, and is repeated in the high one.
      const uint64_t bits = reduction.total_bytes == 8 ? reduction.identity : reduction.identity * 0x100000001;
      std::fill_n(totals[i].begin(), count, bits);
    }
  }

  /// Always in the same order, so that runs repeat bit for bit.
  void merge_totals(int pass, const Split& split, int64_t count) const {
    for (size_t i = 0; i < reductions_.size(); ++i) {
      const Reduction& reduction = reductions_[i];
      const auto row = [&](int part) {
        return Block{reinterpret_cast<std::byte*>(split.totals(part)[i].data()), 0, reduction.total_bytes};
      };
      for (int part = 1; part < split.parts && reduction.pass == pass; ++part) {
        reduction.merge({1, count, row(0), {row(0), row(part)}});
      }
    }
  }

  int rank_;
  int outer_axes_;
  TileProgram whole_;
  /// The last makes the stores that are per row, and runs once for each group of rows.
  std::vector<TileProgram> passes_;
  int64_t pass_capacity_;
  std::vector<Reduction> reductions_;
};

}  // namespace

std::unique_ptr<Kernel> make_loop_kernel(const Step& step, const CompileContext& context) {
  if (step.loop.reduces()) return std::make_unique<ReducingKernel>(step.loop, context);
  return std::make_unique<ElementwiseKernel>(step.loop, context);
}

}  // namespace camshaft::cpu

// A fused loop as a list of primitive calls, which runs on one two-axis tile of the loop's indices at a time. Values
// between the calls lie in slots that fit the first-level cache.
#pragma once

#include <array>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/chain.h"
#include "backend/cpu/tile_primitives.h"

namespace camshaft::cpu {

/// Which two axes of a loop a tile spans. With no row axis it has one row.
struct TileAxes {
  int row = -1;
  int column = 0;
};

/// A loop has at most this many axes.
inline constexpr int kMaxLoopRank = 64;
using LoopIndex = std::array<int64_t, kMaxLoopRank>;

/// The most rows of a reducing loop that one tile may span when they take several tiles each.
inline constexpr int64_t kMaxTotals = 256;
/// One reduction's running totals for those rows.
using Totals = std::array<uint64_t, kMaxTotals>;

struct Tile {
  /// Its first index in the loop.
  const int64_t* index = nullptr;
  int64_t rows = 1;
  int64_t columns = 1;
  /// For an epilogue.
  Block result = {};
  /// For a pass of a reducing loop, by reduction: what earlier passes found, and what this one adds to.
  Totals* finished = nullptr;
  Totals* running = nullptr;
};

/// Which part of a loop a program does.
struct LoopPart {
  /// The positions of stores to make and of reductions to add this tile to.
  std::vector<int> goals;
  /// Each tile holds whole rows, so a reduction is done at once and needs no totals.
  bool has_whole_rows = true;

  /// All the stores.
  static LoopPart whole(const Loop& loop);
};

/// The type in which a reduction's totals are kept.
DType total_type(const Instruction& reduction);

class TileProgram {
 public:
  /// The usual number of elements in a tile.
  static constexpr int64_t kPreferredElements = 2048;

  TileProgram(const Loop& loop, TileAxes axes, const LoopPart& part, const CompileContext& context);

  TileAxes axes() const { return axes_; }
  const std::vector<SizeRef>& sizes() const { return sizes_; }
  /// The limit on a tile's rows times its `padded` columns. It is a multiple of 16.
  int64_t capacity() const { return capacity_; }
  /// Roughly how many vector operations an element takes.
  int64_t cost() const { return cost_; }
  /// Long rows of a slot start on a cache line.
  static int64_t padded(int64_t columns) { return columns < 16 ? columns : (columns + 15) & ~int64_t{15}; }

  void run(const Frame& frame, const Tile& tile) const;

 private:
  static constexpr size_t kSlotSpace = size_t{128} << 10;
  static constexpr int kMaxSlots = 512;
  static constexpr int kMaxOperands = 24;

  struct Place {
    BufferId buffer = -1;
    SizeRef offset;
    /// The axes on which it moves, with their strides.
    std::vector<std::pair<int, SizeRef>> strides;
    SizeRef row_stride;
    SizeRef column_stride;
  };

  struct Operation {
    enum class Kind : uint8_t {
      kLoad,
      kGather,
      kIndex,
      kLiteral,
      kResult,
      kMap,
      kFoldRows,
      kFoldColumns,
      kAccumulate,
      kTotal,
      kStore
    };
    Kind kind = Kind::kLoad;
    DType from = DType::kF32;
    /// The type of its value, or of what it stores or accumulates.
    DType dtype = DType::kF32;
    uint8_t element_bytes = 4;
    uint8_t operand_count = 0;
    /// Positions of operations while the program is built, and then slots.
    std::array<int, kMaxOperands> operands = {};
    std::array<uint8_t, kMaxOperands> operand_bytes = {};
    /// A map that a chain can do has one link. With no `map` function, it is a chain.
    uint8_t link_count = 0;
    std::array<Link, kMaxOperands> links = {};
    /// Whether its value may differ between rows (bit 0) and between columns (bit 1).
    uint8_t variation = 0;
    int slot = 0;
    int place = -1;
    /// Where a later store will put this value, so that it can be made there.
    int destination = -1;
    /// Which gather or reduction.
    int ordinal = 0;
    MapFunction map = nullptr;
    FoldFunction fold = nullptr;
    CopyFunction copy = nullptr;
    alignas(8) std::array<std::byte, 16> literal = {};
  };

  struct Gather {
    SizeRef size;
    SizeRef stride;
    bool ignores_bad_indices = false;
    bool wraps = true;
    const Origin* origin = nullptr;
  };

  class Builder;
  class Machine;

  TileAxes axes_;
  std::vector<SizeRef> sizes_;
  std::vector<Operation> operations_;
  std::vector<Place> places_;
  std::vector<Gather> gathers_;
  ChainFunction chain_ = find_chain();
  /// Which axes of a tile lead from one row of a reducing loop to the next.
  bool keeps_rows_ = false;
  bool keeps_columns_ = false;
  int64_t slot_bytes_ = 0;
  int64_t capacity_ = 0;
  int64_t cost_ = 0;
};

}  // namespace camshaft::cpu

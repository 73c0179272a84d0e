// Runs a TileProgram. Every value is a Block, and one that is constant along an axis is computed once along it.
#include <cstring>

#include "backend/cpu/index_position.h"
#include "backend/cpu/tile_program.h"
#include "backend/cpu/vector_gather.h"
#include "base/memory.h"
#include "reference/evaluator.h"

namespace camshaft::cpu {

namespace {

/// Copies field by field. A processor stalls on one wide load of what several narrow stores have just written.
[[gnu::always_inline]] inline void assign(Block& target, const Block& source) {
  const volatile Block& fields = source;
  target.data = fields.data;
  target.row_stride = fields.row_stride;
  target.column_stride = fields.column_stride;
}

}  // namespace

class TileProgram::Machine {
 public:
  Machine(const TileProgram& program, const Frame& frame, const Tile& tile)
      : program_(program), frame_(frame), tile_(tile) {}

  [[gnu::always_inline]] void execute(const Operation& operation) {
    using enum Operation::Kind;
    Block& value = values_[operation.slot];
    switch (operation.kind) {
      case kLoad:
        return read(operation, locate(operation.place, operation.element_bytes), value);
      case kGather:
        return gather(operation, value);
      case kIndex:
        return count(operation, value);
      case kLiteral:
        value = {const_cast<std::byte*>(operation.literal.data()), 0, 0};
        return;
      case kResult:
        value = fitted(tile_.result);
        return;
      case kMap:
        return map(operation, value);
      case kFoldRows:
      case kFoldColumns:
        return fold(operation, value);
      case kAccumulate:
        return accumulate(operation);
      case kTotal:
        value = totals(tile_.finished, operation);
        return;
      case kStore:
        return store(operation);
    }
  }

 private:
  /// How many distinct rows and columns a value has.
  struct Extent {
    int64_t rows;
    int64_t columns;
  };

  Extent extent_of(int64_t row_stride, int64_t column_stride) const {
    return {row_stride != 0 ? tile_.rows : 1, column_stride != 0 ? tile_.columns : 1};
  }
  Extent extent_of(const Block& block) const { return extent_of(block.row_stride, block.column_stride); }

  /// Everything is constant along an axis of size 1.
  Block fitted(const Block& block) const {
    return {block.data, tile_.rows > 1 ? block.row_stride : 0, tile_.columns > 1 ? block.column_stride : 0};
  }

  int64_t start_of(const Place& place) const {
    int64_t start = frame_[place.offset];
    for (const auto& [axis, stride] : place.strides) start += tile_.index[axis] * frame_[stride];
    return start;
  }

  [[gnu::always_inline]] Block locate(int place_index, int64_t bytes) const {
    const Place& place = program_.places_[place_index];
    return fitted({static_cast<std::byte*>(frame_.addresses[place.buffer]) + start_of(place) * bytes,
                   frame_[place.row_stride] * bytes, frame_[place.column_stride] * bytes});
  }

  std::byte* slot_of(const Operation& operation) { return slots_ + operation.slot * program_.slot_bytes_; }

  /// Room with dense rows for an operation's value: where it will be stored if that will do, else its slot.
  [[gnu::always_inline]] Block room_for(const Operation& operation, Extent extent) {
    const int64_t bytes = operation.element_bytes;
    if (operation.destination >= 0) {
      const Block target = locate(operation.destination, bytes);
      const Extent needed = extent_of(target);
      const bool is_dense = target.column_stride == bytes || target.column_stride == 0;
      if (is_dense && needed.rows == extent.rows && needed.columns == extent.columns) return target;
    }
    return {slot_of(operation), extent.rows > 1 ? padded(extent.columns) * bytes : 0, extent.columns > 1 ? bytes : 0};
  }

  /// Memory is used where it lies if its rows are dense.
  [[gnu::always_inline]] void read(const Operation& operation, const Block& source, Block& value) {
    if (source.column_stride == 0 || source.column_stride == operation.element_bytes) {
      value = source;
      return;
    }
    const Extent extent = extent_of(source);
    value = room_for(operation, extent);
    operation.copy(source, value, extent.rows, extent.columns);
  }

  void store(const Operation& operation) {
    const Block& source = values_[operation.operands[0]];
    const Block target = locate(operation.place, operation.element_bytes);
    if (source.data == target.data) return;
    const Extent extent = extent_of(target);
    operation.copy(source, target, extent.rows, extent.columns);
  }

  void count(const Operation& operation, Block& value) {
    const Place& place = program_.places_[operation.place];
    const int64_t start = start_of(place);
    const int64_t row_step = frame_[place.row_stride];
    const int64_t column_step = frame_[place.column_stride];
    const Extent extent = extent_of(row_step, column_step);
    value = room_for(operation, extent);
    for (int64_t row = 0; row < extent.rows; ++row) {
      auto* positions = value.row<int64_t>(row);
      for (int64_t i = 0; i < extent.columns; ++i) positions[i] = start + row * row_step + i * column_step;
    }
  }

  void map(const Operation& operation, Block& value) {
    MapCall call;
    std::array<Block, kMaxOperands> chained;
    Block* operands = operation.map == nullptr ? chained.data() : call.operands.data();
    int64_t row_strides = 0;
    int64_t column_strides = 0;
    for (int i = 0; i < operation.operand_count; ++i) {
      const Block& operand = values_[operation.operands[i]];
      row_strides |= operand.row_stride;
      column_strides |= operand.column_stride;
      assign(operands[i], operand);
    }
    Extent extent = extent_of(row_strides, column_strides);
    const Block result = room_for(operation, extent);
    value = result;
    if (extent.rows > 1 && result.row_stride == extent.columns * operation.element_bytes)
      join_rows(operation, operands, extent);
    if (operation.map == nullptr) {
      return program_.chain_(
          {extent.rows, extent.columns, result, operands, {operation.links.data(), operation.link_count}});
    }
    call.rows = extent.rows;
    call.columns = extent.columns;
    call.result = result;
    call.from = operation.from;
    call.to = operation.dtype;
    operation.map(call);
  }

  /// Makes one long row of many, if they lie end to end in every operand.
  static void join_rows(const Operation& operation, Block* operands, Extent& extent) {
    for (int i = 0; i < operation.operand_count; ++i) {
      const Block& operand = operands[i];
      const int64_t step = extent.columns > 1 ? operand.column_stride : operation.operand_bytes[i];
      if (operand.row_stride != extent.columns * step && (operand.row_stride | operand.column_stride) != 0) return;
    }
    for (int i = 0; i < operation.operand_count && extent.columns == 1; ++i)
      operands[i].column_stride = operands[i].row_stride;
    extent = {1, extent.rows * extent.columns};
  }

  void fold(const Operation& operation, Block& value) {
    const Block& source = values_[operation.operands[0]];
    const int64_t bytes = operation.element_bytes;
    if (operation.kind == Operation::Kind::kFoldRows) {
      value = {slot_of(operation), 0, source.column_stride != 0 ? bytes : 0};
      operation.fold(source, tile_.rows, extent_of(source).columns, value.data);
    } else {
      value = {slot_of(operation), source.row_stride != 0 ? bytes : 0, 0};
      operation.fold(source, extent_of(source).rows, tile_.columns, value.data);
    }
  }

  Block totals(Totals* all, const Operation& operation) const {
    const int64_t bytes = operation.element_bytes;
    return fitted({reinterpret_cast<std::byte*>(all[operation.ordinal].data()), program_.keeps_rows_ ? bytes : 0,
                   program_.keeps_columns_ ? bytes : 0});
  }

  void accumulate(const Operation& operation) {
    const auto as_row = [](const Block& line) { return Block{line.data, 0, line.row_stride | line.column_stride}; };
    const Block running = totals(tile_.running, operation);
    const Extent extent = extent_of(running);
    operation.map(
        {1, extent.rows * extent.columns, running, {as_row(running), as_row(values_[operation.operands[0]])}});
  }

  /// Indices along one gather's axis, turned into distances in bytes.
  struct Indexer {
    const Gather& gather;
    int64_t size;
    int64_t stride;

    /// Null if the element is to be zero.
    std::byte* find(std::byte* origin, int64_t index) const {
      const int64_t position = index_position(index, size, gather.wraps);
      if (position >= 0) return origin + position * stride;
      if (!gather.ignores_bad_indices) reference::fail_index(gather.origin, index, size);
      return nullptr;
    }
  };

  template <size_t kBytes>
  static void gather_elements(const Indexer indexer, const Block source, const Block indices, const Block target,
                              Extent extent) {
    for (int64_t row = 0; row < extent.rows; ++row) {
      for (int64_t column = 0; column < extent.columns; ++column) {
        const std::byte* element = indexer.find(&source.at<std::byte>(row, column), indices.at<int64_t>(row, column));
        std::memcpy(&target.at<std::byte>(row, column), element != nullptr ? element : zero_, kBytes);
      }
    }
  }

  void gather(const Operation& operation, Block& value) {
    const int64_t bytes = operation.element_bytes;
    const Gather& gather = program_.gathers_[operation.ordinal];
    const Indexer indexer{gather, frame_[gather.size], frame_[gather.stride] * bytes};
    const Block source = locate(operation.place, bytes);
    const Block& indices = values_[operation.operands[0]];
    const Extent extent =
        extent_of(source.row_stride | indices.row_stride, source.column_stride | indices.column_stride);
    if (indices.row_stride == 0 && indices.column_stride == 0) {
      std::byte* found = indexer.find(source.data, indices.at<int64_t>(0, 0));
      return read(operation,
                  found != nullptr ? Block{found, source.row_stride, source.column_stride} : Block{zero_, 0, 0}, value);
    }
    value = room_for(operation, extent);
    if (bytes == 4 && indices.column_stride != 0 &&
        try_gather({source, indices, value, extent.rows, extent.columns, indexer.size, frame_[gather.stride],
                    gather.wraps, gather.ignores_bad_indices})) {
      return;
    }
    if (indices.column_stride != 0 || extent.columns < 8) {
      const auto function = bytes == 4   ? gather_elements<4>
                            : bytes == 8 ? gather_elements<8>
                            : bytes == 1 ? gather_elements<1>
                            : bytes == 2 ? gather_elements<2>
                                         : gather_elements<16>;
      return function(indexer, source, indices, value, extent);
    }
    for (int64_t row = 0; row < extent.rows; ++row) {
      std::byte* found = indexer.find(source.row<std::byte>(row), indices.at<int64_t>(row, 0));
      auto* target = value.row<std::byte>(row);
      if (found == nullptr) std::memset(target, 0, extent.columns * bytes);
      else if (source.column_stride == bytes) std::memcpy(target, found, extent.columns * bytes);
      else operation.copy({found, 0, source.column_stride}, {target, 0, bytes}, 1, extent.columns);
    }
  }

  /// What a gather gives for an index that it ignores.
  alignas(8) static inline std::byte zero_[16] = {};

  const TileProgram& program_;
  const Frame& frame_;
  const Tile& tile_;
  Block values_[kMaxSlots];
  alignas(kAlignment) std::byte slots_[kSlotSpace];
};

void TileProgram::run(const Frame& frame, const Tile& tile) const {
  Machine machine(*this, frame, tile);
  for (const Operation& operation : operations_) machine.execute(operation);
}

}  // namespace camshaft::cpu

// What a back end compiles: steps over strided views of buffers. Views have replaced reshape, transpose, slice and
// broadcast; concat and pad are stores into parts of a buffer; everything elementwise is in a fused loop.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace camshaft {

using BufferId = int;

struct Buffer {
  enum class Kind : uint8_t {
    kTemporary,  ///< In the arena, aligned, and only from its first writer to its last reader.
    kInput,      ///< Aligned only to its element size, like an output.
    kOutput,
    kConstant,
  };
  Kind kind = Kind::kTemporary;
  /// How elements are stored. Under a lower precision that is float16 or bfloat16 where the graph says float32.
  DType dtype = DType::kF32;
  Dim elements;
  /// A constant's elements, on the host and in their original type. They may be unaligned.
  Tensor constant;
};

/// Index i of some shape lies at element `offset` + i·`strides` of `buffer`. Strides may be 0 or negative.
struct Access {
  BufferId buffer = -1;
  Shape strides;
  Dim offset;
  bool operator==(const Access&) const = default;
};

struct View : Access {
  Shape shape;
};

/// One scalar operation, done at every index of a loop. Floats of up to 32 bits are computed in float32 and rounded
/// only by kCast and kStore. An integer result wraps to its `dtype`. A bool is 0 or 1.
struct Instruction {
  enum class Kind : uint8_t {
    kLoad,     ///< The element at `access`.
    kGather,   ///< The element `index` * `gather.stride` further on, where `index` is operand 0.
    kLiteral,  ///< `real` for a float type, else `integer`.
    kIndex,    ///< `access`'s position itself, as an int64. With zero strides, that is just a size.
    kResult,   ///< In an epilogue, the step's own result at this index.
    kApply,    ///< `fn` of the operands.
    kCast,
    kReduce,  ///< `fn` of operand 0 folded over the inner axes.
    kStore,   ///< Writes operand 0 to `access`. It has no value.
  };
  struct Gather {
    Dim size;
    Dim stride;
    IndexPolicy out_of_range = IndexPolicy::kError;
    bool wraps = true;
    const Origin* origin = nullptr;
  };

  Kind kind = Kind::kLoad;
  DType dtype = DType::kF32;
  Fn fn = Fn::kAdd;
  /// Positions of earlier instructions; -1 where unused.
  std::array<int, 3> operands = {-1, -1, -1};
  Access access;
  Gather gather;
  double real = 0;
  int64_t integer = 0;
  /// Its value is the same all along the inner axes of a reducing loop. Such a store is made once per row, even if
  /// the row is empty. Always false in a loop with no kReduce.
  bool is_per_row = false;

  bool reads_memory() const { return kind == Kind::kLoad || kind == Kind::kGather; }
  bool has_access() const {
    return reads_memory() || kind == Kind::kStore || kind == Kind::kIndex || kind == Kind::kResult;
  }
};

/// A fused loop. No element that it stores is loaded by it, so indices can run in any order.
struct Loop {
  /// At least one axis, and any size may be 0 at run time. Axes that every access can cross as one are merged.
  Shape sizes;
  /// How many trailing axes are inner: the ones reduced over or, in an epilogue, the ones that make up the last axis
  /// of the step's result. Otherwise 0. Each of the two groups is in the memory order of the loop's main access.
  int inner_axes = 0;
  std::vector<Instruction> code;

  bool reduces() const;
};

struct Step {
  enum class Kind : uint8_t {
    /// Just `loop`.
    kLoop,
    /// Inputs a [batch..., M, K] with stride 1 along K, and b [batch..., K, N] with stride 1 along K or N unless it is
    /// constant. Batch strides may be 0. A b shared by all rows comes with no batch axes.
    kMatMul,
    /// Inputs x [N, H, W, C], with stride 1 along C and evenly spaced pixels, and w [M, KH, KW, C / groups], dense
    /// unless it is constant. `node` has the attributes.
    kConv,
    /// Input x as for kConv.
    kWindow,
    /// Input and output are dense [outer, n, inner].
    kScan,
    /// Dense input [rows, n] and output [rows, k].
    kSort,
    /// Inputs indices and updates, of one shape and any strides. The dense output already holds the data.
    kScatter,
    /// The node's inputs as views with any strides, or with stride 1 on the last axis if the back end asked for that.
    /// Outputs are dense.
    kComposite,
  };

  Kind kind = Kind::kLoop;
  const Node* node = nullptr;
  std::vector<View> inputs;
  /// Empty where there is an epilogue.
  std::vector<View> outputs;
  /// For kMatMul, kConv, kWindow and composites that asked for one, the epilogue: it alone stores the result, and
  /// never reduces. Its axes are a row-major refinement of `result_shape` with at least one outer and one inner axis,
  /// so result element (row, column) is index `row` of the outer axes and index `column` of the inner ones.
  Loop loop;
  Shape result_shape;
  /// A plain copy from an input to an output that the runtime skips when the caller bound both to one buffer. Its
  /// kernel must do nothing else.
  bool is_alias_copy = false;
  std::vector<const Origin*> origins;

  bool has_epilogue() const { return kind != Kind::kLoop && !loop.code.empty(); }
  /// Without repeats. A scatter reads its output too.
  std::vector<BufferId> reads() const;
  std::vector<BufferId> writes() const;
};

/// One segment of a program. Steps are in an order in which they can run. Several may write parts of one buffer.
struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;

  BufferId add_temporary(DType dtype, const Dim& elements);
};

/// "conv 3x3 + add + max".
std::string step_name(const Step& step);
/// Arithmetic operations in a step, a multiply-add counting as two.
Dim operation_count(const Step& step);
/// A listing for people.
std::string to_string(const Schedule& schedule);

/// How a back end takes a matmul, conv, window or composite node.
struct Support {
  /// If not, a composite is decomposed, and the others become fused loops.
  bool has_kernel = false;
  /// For a composite with one result: the kernel runs an epilogue.
  bool takes_epilogue = false;
  /// For a composite: bit i asks that input i have stride 1 on its last axis.
  uint32_t unit_stride_inputs = 0;
  /// Bit i lets input i be stored in the target's narrow type. The kernel must then take each of them in either type.
  uint32_t narrow_inputs = 0;
};

}  // namespace camshaft

// The operations of the IR. Engine files store them by these names and attributes, so both are a promise.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace camshaft {

struct Node;
struct Type;

enum class Op : uint8_t {
  kParameter,
  /// `value`. With `refit_name`, rules may not look at the value.
  kConstant,
  /// A small integer or bool tensor whose elements are the sizes `values`.
  kSizes,
  /// 0, 1, 2... in a tensor of rank 1.
  kIota,
  /// `fn` of operands with one shape and, select's condition apart, one type.
  kElementwise,
  /// To the result's type: floats round to nearest, floats to integers truncate, integers wrap.
  kCast,
  /// Folds `fn` (add, mul, min or max) over the ascending `axes`, which stay with size 1.
  kReduce,
  /// The running `fn` (add or mul) along `axis`, each element included.
  kScan,
  /// a [batch..., M, K] times b [batch..., K, N] or b [K, N].
  kMatMul,
  /// x [N, H, W, C] correlated with w [M, KH, KW, C / `groups`], giving [N, `output`..., M]. Output (i, j) starts at
  /// input (i, j) * `strides` - `padding`, taps lie `dilations` apart, and cells outside the input are zero.
  kConv,
  /// Folds `fn` (add or max) over each `kernel` window of x [N, H, W, C]. Windows lie as kConv's do, and cells
  /// outside the input do not count.
  kWindow,
  /// The same elements in row-major order, under the result's shape.
  kReshape,
  /// Result axis i is input axis `order`[i].
  kTranspose,
  /// result[i] = x[`starts` + i * `steps`] on every axis.
  kSlice,
  /// Same rank; each input size is the result's or, possibly only at run time, 1.
  kBroadcast,
  /// x with `before` and `after` copies of the scalar input 1 on every axis.
  kPad,
  /// Along `axis`.
  kConcat,
  /// result[..., i, ...] = data[..., indices[..., i, ...], ...] along `axis`. The two have one rank, and on the other
  /// axes equal sizes or a constant 1. `out_of_range` is an IndexPolicy; with `wraps`, -n..-1 count from the end.
  kGather,
  /// data with updates[..., i, ...] put at [..., indices[..., i, ...], ...] along `axis`, in row-major order. Indices
  /// and updates have one shape, which is data's off the axis. With `combines`, `fn` merges the old value with the
  /// new. `out_of_range` and `wraps` as in kGather.
  kScatter,
  /// The int64 positions of the first k elements in a stable sort of the last axis (`descending` or not), where k is
  /// the result's last size. NaN sorts above every number.
  kSort,
  /// No inputs or results. Fails the run, naming `subject`, unless `sizes` = {got, expected} are in `relation`.
  kCheck,
  /// No results. Gives the symbols `symbols` the values of an integer tensor's elements.
  kReadSizes,
  /// Input 0, a bool scalar, picks region 0 (true) or 1, whose results are the node's.
  kIf,
  /// Inputs: an int64 limit, a bool to begin, then the state. Region 0 takes the iteration number and the state, and
  /// gives a bool to go on, the next state, then values to collect. Results: the last state, then each collected
  /// value stacked along a new axis 0.
  kLoop,
  /// An operation with a decomposition into the others (ops/composite.h), which a back end may have a kernel for.
  kComposite,
  /// An operation with one implementation for all back ends (ir/host_operation.h).
  kHost,
};

enum class IndexPolicy : uint8_t {
  kError,
  /// A gather gives zero, and a scatter writes nothing.
  kIgnore,
};

enum class Relation : uint8_t { kEqual, kAtMost, kAtLeast, kEqualOrOne };

bool holds(Relation relation, int64_t got, int64_t expected);
/// Throws the error of a kCheck node that saw these sizes.
[[noreturn]] void fail_check(const Node& check, int64_t got, int64_t expected);

std::string_view to_string(Op op);
std::optional<Op> op_from_name(std::string_view name);

/// It only renames positions, so it costs nothing at run time.
constexpr bool is_view(Op op) { return op >= Op::kReshape && op <= Op::kBroadcast; }

/// Checks a node's operands and attributes, and gives its result types. What cannot be derived (the shape of a
/// reshape, the type of a cast, the results of a host operation) is read from `node.types`.
std::vector<Type> infer_types(const Node& node);

}  // namespace camshaft

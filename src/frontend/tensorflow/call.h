// What the lowering of one operation sees. Every file in ops/ includes this.
#pragma once

#include "frontend/tensorflow/lowering.h"
#include "frontend/tensorflow/registry.h"
#include "ops/emit.h"
#include "ops/inputs.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::tf {

class Call : public NodeView {
 public:
  Call(const NodeView& view, Lowering& lowering, Values inputs, const std::set<int>& used_outputs)
      : NodeView(view), lowering_(lowering), inputs_(std::move(inputs)), used_outputs_(used_outputs) {}

  Lowering& lowering() const { return lowering_; }
  Module& module() const { return lowering_.module(); }
  /// Results that are not used may be absent, or missing from the end.
  const std::set<int>& used_outputs() const { return used_outputs_; }
  bool uses(int output) const { return used_outputs_.contains(output); }

  const Values& inputs() const { return inputs_; }
  /// The tensors of the input of that name.
  Values inputs(std::string_view argument) const;
  bool has_input(size_t index) const { return index < inputs_.size(); }
  Value operator[](size_t index) const;
  /// Throws unless the input has that rank.
  Value ranked(size_t index, int rank) const;
  /// An input with one element, at rank 0.
  Value scalar(size_t index) const { return ops::reshape((*this)[index], {}); }

  // The elements of an integer input: as sizes, which may be read at run time, or as numbers, which may not.
  Shape dims(size_t index) const;
  Dim dim(size_t index) const;
  Sizes static_integers(size_t index) const;
  int64_t static_integer(size_t index) const;
  /// Throws unless the input is a resource whose handle has that many variables.
  const Handle& handle(size_t index, size_t variables = 1) const;

  /// "input 'axis'".
  std::string describe_input(size_t index) const;

 private:
  Lowering& lowering_;
  Values inputs_;
  const std::set<int>& used_outputs_;
};

/// TensorFlow's indices do not count from the end.
inline constexpr ops::Indexing kNoWrap{.wraps = false};

/// `values` as a tensor of that type and shape.
Value sizes_tensor(Module& module, const Shape& values, DType dtype);
Value size_scalar(Module& module, const Dim& value, DType dtype);
/// Zeros, or empty strings.
Value zeros(Module& module, DType dtype, const Shape& shape);
/// x without `axis`, at that position on it.
Value element_at(Value x, int64_t axis, const Dim& position);
/// The sizes from `first` on, or of `count` axes from there.
Shape sub_shape(const Shape& shape, int first, std::optional<int> count = std::nullopt);
Shape joined(Shape a, const Shape& b);
Value round_half_away(Value x);

/// Lowers the node as the operation `op` would, which has the same attributes, on other inputs.
Values lower_as(std::string_view op, const Call& call, Values inputs);
/// Lowers an operation with complex operands, where that differs from its usual lowering.
std::optional<Values> lower_complex(const Call& call);

}  // namespace camshaft::tf

// What lowering one layer has to hand, and the checks that several kinds share.
#pragma once

#include "frontend/network/layer_type.h"

namespace camshaft::network {

inline constexpr int64_t kMaxRanks = 1 << 16;

/// Gives the name under which a layer's weights in some role ("kernel") can be refitted, if they can.
using RefitNamer = std::function<std::optional<std::string>(const LayerRecord&, std::string_view role, const Tensor&)>;

class LayerCall {
 public:
  LayerCall(Module& module, const LayerRecord& layer, Values inputs, const RefitNamer& refit_name)
      : module_(module), layer_(layer), inputs_(std::move(inputs)), refit_name_(refit_name) {}

  Module& module() const { return module_; }
  const LayerRecord& layer() const { return layer_; }
  const Values& inputs() const { return inputs_; }
  /// Throws if it is not set.
  Value input(size_t index) const;
  Value optional_input(size_t index) const { return index < inputs_.size() ? inputs_[index] : Value(); }
  /// Each throws unless the input is of such a type. An index is int32 or int64.
  Value float_input(size_t index) const;
  Value index_input(size_t index) const;
  Value bool_input(size_t index) const;

  /// The elements of an input, if it is set, and else those of the option that it replaces.
  std::optional<Shape> sizes(size_t index, const std::optional<Sizes>& option) const;
  /// A constant of that shape, which must have as many elements. Absent if `weights` are.
  Value weights(std::string_view role, const Tensor& weights, const Sizes& shape) const;

 private:
  Module& module_;
  const LayerRecord& layer_;
  Values inputs_;
  const RefitNamer& refit_name_;
};

/// Lowers a layer whose inputs have been lowered, under its own name.
Values lower_layer(Module& module, const Definition& network, const LayerRecord& layer, Values inputs,
                   const RefitNamer& refit_name = nullptr);
Origin origin_of(const Definition& network, const LayerRecord& layer);

void require_rank(Value x, int rank, std::string_view subject);
void require_type(Value x, DType dtype, std::string_view subject);
void require_type_among(DType dtype, std::initializer_list<DType> allowed, std::string_view subject);
void require_within(double value, double lowest, double highest, std::string_view subject);
/// Nothing is promoted: operands have one rank and one type.
void require_alike(const Values& operands);
/// The one element of an integer tensor.
Dim to_dim(Value x, std::string_view subject);

Value reduce_by(layers::ReduceOperation op, Value x, const Sizes& axes, bool keep_dims);
Sizes axes_in(layers::AxesMask mask, int rank);
void require_single_axis(layers::AxesMask mask);
/// That of C in [..., C, H, W].
inline int default_channel_axis(int rank) { return std::max(0, rank - 3); }

}  // namespace camshaft::network

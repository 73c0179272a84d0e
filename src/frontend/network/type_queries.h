#pragma once

#include <memory>
#include <unordered_map>

#include "frontend/network/definition.h"
#include "ops/inputs.h"

namespace camshaft::network {

/// Tells the types of a network's tensors by lowering it into a scratch module. Each layer is lowered once until
/// something before it changes, so asking after every new layer costs no more than asking once at the end.
class TypeQueries {
 public:
  explicit TypeQueries(const Definition& network) : network_(network) {}

  /// Throws, naming the tensor, if it cannot be inferred: Code::kFailedPrecondition if it would be, were some inputs
  /// fixed.
  Type type_of(int tensor);
  /// Call it when the tensor, or the layer that gives it, has changed.
  void forget(int tensor);

 private:
  Value value_of(int tensor);
  Value declare(const TensorRecord& input);
  Values lower(const LayerRecord& layer);
  std::optional<bool> known_condition(const RegionRecord& conditional);

  const Definition& network_;
  std::unique_ptr<Module> module_ = std::make_unique<Module>();
  std::unordered_map<int, Value> values_;
  std::map<std::string, Dim> named_sizes_;
};

/// What a layer needs to know, and which inputs keep it from that.
std::string explain(const MissingFacts& missing);

/// With TensorInfo::kDynamic for what is not constant.
Sizes declared_sizes(const Shape& shape);

}  // namespace camshaft::network

#pragma once

#include "camshaft/layers.h"
#include "camshaft/plugin.h"

namespace camshaft::layers {

/// The inputs of a registered operator. The layer has as many outputs as that has.
struct Plugin {
  /// TensorRT's number for its own plugin layers.
  static constexpr LayerKind kKind{46};
  std::string operator_name;
  OperatorAttributes attributes;

  /// Throws Code::kNotFound if no such operator is registered.
  std::shared_ptr<const Operator> definition() const;
};

}  // namespace camshaft::layers

#include "frontend/network/tensor_roles.h"

#include <algorithm>

#include "frontend/network/layer_type.h"
#include "frontend/network/onnx_node.h"
#include "frontend/network/traversal.h"

namespace camshaft::network {
namespace {

constexpr int64_t kMaxShapeTensorElements = 64;

bool is_onnx(const LayerRecord& layer) { return layer.kind() == LayerKind::kOnnxNode; }

const std::vector<int>& shape_inputs_of(const LayerRecord& layer) {
  return is_onnx(layer) ? layer.options.as<OnnxNode>().shape_inputs : type_of(layer.kind()).shape_inputs;
}

bool reads_only_shapes(const LayerRecord& layer) {
  return is_onnx(layer) ? network::reads_only_shapes(layer.options.as<OnnxNode>().op_type)
                        : layer.kind() == LayerKind::kShape;
}

class RoleFinder {
 public:
  RoleFinder(const Definition& network, TypeQueries& types) : network_(network), types_(types) {
    roles_.is_shape.resize(network.tensors.size());
    roles_.is_execution.resize(network.tensors.size());
  }

  TensorRoles find() {
    for (const LayerRecord& layer : network_.layers) {
      for (const int input : shape_inputs_of(layer)) pending_.push_back({layer.input(input), true});
    }
    for (int tensor = 0; tensor < std::ssize(network_.tensors); ++tensor) {
      const TensorRecord& record = network_.tensors[tensor];
      if (record.is_output || record.is_debug) pending_.push_back({tensor, record.is_shape_output});
    }
    while (!pending_.empty()) {
      const Need need = pending_.back();
      pending_.pop_back();
      if (need.tensor != kNone) mark(need.tensor, need.is_for_shape && can_decide_shape(need.tensor));
    }
    return roles_;
  }

 private:
  struct Need {
    int tensor;
    bool is_for_shape;
  };

  void mark(int tensor, bool is_for_shape) {
    std::vector<bool>& marks = is_for_shape ? roles_.is_shape : roles_.is_execution;
    if (marks[tensor]) return;
    marks[tensor] = true;
    const int producer = network_.tensors[tensor].producer;
    if (producer == kNone || reads_only_shapes(network_.layers[producer])) return;
    const LayerRecord& layer = network_.layers[producer];
    if (layer.region != kNone) {
      for (const int input : prerequisites(network_, producer, RegionEdges::kWholeRegion))
        pending_.push_back({input, false});
      return;
    }
    for (int input = 0; input < std::ssize(layer.inputs); ++input) {
      if (std::ranges::count(shape_inputs_of(layer), input) > 0) continue;
      pending_.push_back({layer.inputs[input], is_for_shape && layer.kind() != LayerKind::kNms});
    }
  }

  bool can_decide_shape(int tensor) {
    try {
      const Type type = types_.type_of(tensor);
      const Dim count = product(type.shape);
      const bool has_fitting_type = type.dtype == DType::kI32 || type.dtype == DType::kI64 ||
                                    type.dtype == DType::kBool || type.dtype == DType::kF32;
      return has_fitting_type && constant_sizes(type.shape) && count.value() <= kMaxShapeTensorElements;
    } catch (const Error&) {
      // The network is unfinished or wrong, which a build reports.
      return false;
    }
  }

  const Definition& network_;
  TypeQueries& types_;
  TensorRoles roles_;
  std::vector<Need> pending_;
};

}  // namespace

TensorRoles find_roles(const Definition& network, TypeQueries& types) { return RoleFinder(network, types).find(); }

}  // namespace camshaft::network

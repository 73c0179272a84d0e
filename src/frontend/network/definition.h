// A network as its user edits it: plain records that refer to each other by position, cycles allowed.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "camshaft/network.h"

namespace camshaft::network {

/// In place of a position.
inline constexpr int kNone = -1;

struct TensorRecord {
  std::string name;
  /// kNone for an input.
  int producer = kNone;
  /// The layers that read it, once for each use.
  std::vector<int> readers;
  /// What an input was declared as.
  DType dtype = DType::kF32;
  Sizes shape;
  std::vector<std::string> axis_names;
  uint32_t allowed_formats = (1u << (static_cast<int>(TensorFormat::kDhwc) + 1)) - 1;
  bool is_output = false;
  bool is_shape_output = false;
  bool is_debug = false;
  bool is_removed = false;

  bool is_input() const { return producer == kNone && !is_removed; }
};

struct LayerRecord {
  LayerOptions options;
  std::string name;
  std::string metadata;
  /// kNone in the gaps.
  std::vector<int> inputs;
  std::vector<int> outputs;
  /// The loop or conditional that it is a boundary of.
  int region = kNone;

  LayerKind kind() const { return options.kind(); }
  int input(size_t index) const { return index < inputs.size() ? inputs[index] : kNone; }
  bool enters_region() const {
    return kind() == LayerKind::kRecurrence || kind() == LayerKind::kIterator || kind() == LayerKind::kConditionalInput;
  }
  bool leaves_region() const { return kind() == LayerKind::kLoopOutput || kind() == LayerKind::kConditionalOutput; }
};

struct RegionRecord {
  std::string name;
  bool is_loop = false;
  std::vector<int> boundary;
};

struct NamedWeights {
  std::string name;
  Tensor weights;
};

struct Definition {
  std::string name;
  std::vector<TensorRecord> tensors;
  std::vector<LayerRecord> layers;
  std::vector<RegionRecord> regions;
  std::vector<int> inputs;
  std::vector<int> outputs;
  /// By the address of their elements.
  std::map<const void*, NamedWeights> named_weights;
  /// Every name in `named_weights`, and whether it is marked for refitting.
  std::map<std::string, bool> refit_marks;
};

}  // namespace camshaft::network

// What an engine remembers of its network beyond the program. It travels as text in the engine's metadata.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "camshaft/builder.h"
#include "frontend/network/formats.h"

namespace camshaft::network {

struct BindingNote {
  Layout layout;
  /// It lives on the host, and takes part in shape inference.
  bool is_shape_tensor = false;
  /// The cache that an output updates in place.
  std::string aliased_input;
};

/// One use of refittable weights.
struct WeightsUse {
  std::string name;
  std::string layer;
  std::string role;
  DType dtype = DType::kF32;
  int64_t count = 0;
};

struct LayerNote {
  std::string parameters;
  std::string metadata;
};

struct Manifest {
  std::string name;
  Verbosity verbosity = Verbosity::kLayerNames;
  bool is_refittable = false;
  /// The refittable weights are placeholders until a refit supplies them.
  bool is_stripped = false;
  bool synchronizes_steps = false;
  /// In logical shapes.
  std::vector<OptimizationProfile> profiles;
  std::map<std::string, BindingNote> bindings;
  std::vector<std::string> debug_tensors;
  std::vector<WeightsUse> weights;
  /// By layer name, under Verbosity::kDetailed.
  std::map<std::string, LayerNote> layers;
  /// As in BuilderConfig, with -1 for no limit.
  int64_t max_aux_streams = -1;
  bool streams_weights = false;
  bool shows_unfused_tensors = false;

  void save(std::map<std::string, std::string>& metadata) const;
  /// Nothing for an engine that was not built from a network.
  static std::optional<Manifest> load(const std::map<std::string, std::string>& metadata);
};

}  // namespace camshaft::network

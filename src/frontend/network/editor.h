#pragma once

#include <optional>

#include "frontend/network/layer_type.h"
#include "frontend/network/tensor_roles.h"

namespace camshaft::network {

/// The one place where a network changes: each edit is checked first, and drops what queries had worked out.
class Editor {
 public:
  Editor(Definition definition, Logger logger) : network_(std::move(definition)), logger_(std::move(logger)) {}
  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;

  const Definition& network() const { return network_; }
  const Logger& logger() const { return logger_; }
  /// Throws if the tensor is another network's, or was removed.
  int own(const NetworkTensor& tensor) const;

  Type type_of(int tensor) { return types_.type_of(tensor); }
  const TensorRoles& roles();
  /// With the defaults filled in.
  LayerOptions completed_options(int layer);

  int add_input(const std::string& name, DType dtype, const Sizes& shape);
  /// `outputs` is for kinds whose number of them varies.
  int add_layer(const LayerOptions& options, const LayerInputs& inputs, int region = kNone,
                std::optional<int> outputs = std::nullopt);
  int add_region(bool is_loop);

  void set_input(int layer, int index, const std::optional<NetworkTensor>& tensor);
  void set_options(int layer, const LayerOptions& options);
  /// `change` alters a copy of the record, which is then checked.
  void edit_tensor(int tensor, const std::function<void(TensorRecord&)>& change);
  void mark_output(int tensor, bool is_shape_output);
  void unmark_output(int tensor);
  void remove_tensor(int tensor);

  void rename_network(const std::string& name);
  void rename_layer(int layer, const std::string& name);
  void rename_region(int region, const std::string& name);
  void set_metadata(int layer, const std::string& metadata);
  void name_weights(const Tensor& weights, const std::string& name);
  void set_refittable(const std::string& name, bool is_refittable);

 private:
  void require_distinct_name(const std::string& name, int tensor) const;
  void check_new_layer(const LayerRecord& layer) const;
  void connect(int layer, int index, int tensor);
  void forget_outputs(int layer);

  Definition network_;
  Logger logger_;
  TypeQueries types_{network_};
  std::optional<TensorRoles> roles_;
};

}  // namespace camshaft::network

// A TensorFlow graph as a model that a session can open.
#pragma once

#include "frontend/model_source.h"
#include "frontend/tensorflow/lowering.h"

namespace camshaft::tf {

/// An input or output, and the graph's tensor behind it.
struct Port {
  TensorInfo info;
  std::string tensor;
};

struct Interface {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Nodes that run for their effects.
  std::vector<std::string> targets;
  /// Ports are named as their tensors, and a run may name any other tensor too.
  bool is_open = false;
  std::map<std::string, std::string> metadata;
};

/// The type and shape that a tensor's node declares, as far as it does. Throws if there is no such tensor.
Port port_of(const GraphDef& graph, const std::string& tensor);
/// A frozen graph names neither inputs nor outputs. The likely outputs are the results that nothing reads, and the
/// inputs are the placeholders that those need.
Interface guess_interface(const GraphDef& graph);

class GraphSource : public ModelSource {
 public:
  GraphSource(Environment environment, Interface interface);

  const std::vector<TensorInfo>& inputs() const override { return inputs_; }
  const std::vector<TensorInfo>& outputs() const override { return outputs_; }
  std::string canonical_name(const std::string& name) const override;
  bool exposes_inner_tensors() const override { return interface_.is_open; }
  std::map<std::string, std::string> metadata() const override;
  std::map<std::string, int64_t> operator_counts() const override;
  std::vector<std::string> unsupported_operators() const override;
  std::unique_ptr<Module> lower(const LoweringRequest& request) const override;

  /// Whether a variable that one of its modules holds as a constant has been assigned since.
  bool is_stale() const;

 private:
  struct Cut {
    std::vector<TensorInfo> inputs;
    /// Fed after the inputs.
    std::vector<Tensor> constants;
    Plan plan;
  };

  Port find_port(const std::vector<Port>& ports, const std::string& name) const;
  Cut cut(const LoweringRequest& request) const;

  Environment environment_;
  Interface interface_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  mutable std::mutex frozen_mutex_;
  mutable FrozenVariables frozen_;
};

/// Whether the bytes begin as a binary GraphDef does.
bool looks_like_graph_def(Bytes bytes);
std::shared_ptr<const ModelSource> open_graph_def(const std::shared_ptr<const Blob>& blob);

}  // namespace camshaft::tf

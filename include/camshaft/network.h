// Defining a network layer by layer:
//
//   Network network;
//   const NetworkTensor x = network.add_input("x", DType::kF32, {-1, 3});
//   network.mark_output(network.add(layers::Activation{layers::ActivationType::kRelu}, {x}).output());
//
// Handles are cheap to copy and keep their network alive. One thread at a time may use a network and its handles.
// A call that throws changes nothing.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "camshaft/error.h"
#include "camshaft/layers.h"
#include "camshaft/logger.h"

namespace camshaft {

namespace network {
class Editor;
}

/// How an input or output lies in memory, numbered as in TensorRT. kChwV is [N][C / V][H][W][V], and kHwcV is
/// [N][H][W][C], with C rounded up to a multiple of V in both.
enum class TensorFormat : uint8_t {
  // clang-format off
  kLinear, kChw2, kHwc8, kChw4, kChw16, kChw32, kDhwc8, kCdhw32, kHwc, kDlaLinear, kDlaHwc4, kHwc16, kDhwc,
  // clang-format on
};

/// Weights that are `count` elements packed into `bytes`. Types narrower than a byte are copied, lowest bits first;
/// others are borrowed, and must last until the engine is built. Any other Tensor serves as weights too.
Tensor borrow_weights(DType dtype, int64_t count, std::span<const std::byte> bytes);

/// The options of a layer of any kind.
class LayerOptions {
 public:
  template <class Options, LayerKind Kind = Options::kKind>
  LayerOptions(Options options)  // NOLINT(google-explicit-constructor)
      : kind_(Kind), data_(std::make_shared<Options>(std::move(options))) {}

  LayerKind kind() const { return kind_; }
  const void* data() const { return data_.get(); }
  /// Throws if they are of another kind.
  template <class Options>
  const Options& as() const {
    require_kind(Options::kKind);
    return *static_cast<const Options*>(data());
  }
  void require_kind(LayerKind wanted) const;

 private:
  LayerKind kind_;
  std::shared_ptr<const void> data_;
};

/// "Convolution".
std::string_view to_string(LayerKind kind);

/// Something that belongs to a network.
class NetworkHandle {
 public:
  NetworkHandle(std::shared_ptr<network::Editor> editor, int index) : editor_(std::move(editor)), index_(index) {}
  NetworkHandle(const NetworkHandle&) = default;
  NetworkHandle& operator=(const NetworkHandle&) = default;

  /// Its position among those of its kind, in order of creation.
  int index() const { return index_; }
  network::Editor& editor() const { return *editor_; }
  bool operator==(const NetworkHandle&) const = default;

 protected:
  std::shared_ptr<network::Editor> editor_;
  int index_;
};

class NetworkTensor : public NetworkHandle {
 public:
  using NetworkHandle::NetworkHandle;

  std::string name() const;
  void set_name(const std::string& name) const;

  /// These follow from the layers before it, and throw if they cannot. -1 is a size that only a run can tell.
  DType dtype() const;
  Sizes shape() const;
  /// For an input.
  void set_dtype(DType dtype) const;
  void set_shape(const Sizes& shape) const;
  /// Axes of inputs with equal names must have equal sizes. An empty name is none.
  std::string axis_name(int axis) const;
  void set_axis_name(int axis, const std::string& name) const;

  /// For an input or output: bit i allows TensorFormat i. The lowest that suits the tensor's rank is taken.
  uint32_t allowed_formats() const;
  void set_allowed_formats(uint32_t mask) const;

  bool is_network_input() const;
  bool is_network_output() const;
  /// Its values decide a shape. As an input, it is read from the host.
  bool is_shape_tensor() const;
  /// Its values are needed to compute an output.
  bool is_execution_tensor() const;

  /// A context's debug listener can watch a debug tensor.
  bool is_debug() const;
  void set_debug(bool is_debug) const;
};

/// A layer's inputs, where an optional one may be left out.
using LayerInputs = std::vector<std::optional<NetworkTensor>>;

template <class Options>
class TypedLayer;

class Layer : public NetworkHandle {
 public:
  using NetworkHandle::NetworkHandle;

  LayerKind kind() const;
  std::string name() const;
  void set_name(const std::string& name) const;
  /// Text for the detailed inspector.
  std::string metadata() const;
  void set_metadata(const std::string& metadata) const;

  /// Up to the last one that is set.
  LayerInputs inputs() const;
  /// Nothing clears an optional input.
  void set_input(int index, const std::optional<NetworkTensor>& tensor) const;
  std::vector<NetworkTensor> outputs() const;
  NetworkTensor output(int index = 0) const;

  LayerOptions options() const;
  void set_options(const LayerOptions& options) const;

  /// Throws if the layer is of another kind.
  template <class Options>
  TypedLayer<Options> as() const {
    return TypedLayer<Options>(*this);
  }
};

template <class Options>
class TypedLayer : public Layer {
 public:
  explicit TypedLayer(const Layer& layer) : Layer(layer) { layer.options().require_kind(Options::kKind); }

  Options options() const { return Layer::options().template as<Options>(); }
  /// As in `layer.set(&layers::Convolution::stride, {2, 2})`.
  template <class Value>
  const TypedLayer& set(Value Options::* option, std::type_identity_t<Value> value) const {
    Options changed = options();
    changed.*option = std::move(value);
    set_options(std::move(changed));
    return *this;
  }
};

/// A loop or a conditional. Its body is whatever depends on the tensors that it lets in.
class NetworkRegion : public NetworkHandle {
 public:
  using NetworkHandle::NetworkHandle;

  std::string name() const;
  void set_name(const std::string& name) const;

 protected:
  Layer add(const LayerOptions& options, const LayerInputs& inputs) const;
};

class NetworkLoop : public NetworkRegion {
 public:
  using NetworkRegion::NetworkRegion;

  /// A loop needs a count, a condition that is tested before each iteration, or both.
  TypedLayer<layers::TripLimit> add_trip_limit(const NetworkTensor& limit, layers::TripLimitKind kind) const;
  /// Set its input 1 to the value for the next iteration.
  TypedLayer<layers::Recurrence> add_recurrence(const NetworkTensor& initial) const;
  TypedLayer<layers::Iterator> add_iterator(const NetworkTensor& x, const layers::Iterator& options = {}) const;
  TypedLayer<layers::LoopOutput> add_output(const NetworkTensor& x, const layers::LoopOutput& options = {}) const;
};

class Conditional : public NetworkRegion {
 public:
  using NetworkRegion::NetworkRegion;

  TypedLayer<layers::Condition> set_condition(const NetworkTensor& condition) const;
  TypedLayer<layers::ConditionalInput> add_input(const NetworkTensor& x) const;
  TypedLayer<layers::ConditionalOutput> add_output(const NetworkTensor& if_true, const NetworkTensor& if_false) const;
};

/// Copies share one network; `clone` does not.
class Network {
 public:
  explicit Network(Logger logger = nullptr);
  Network(const Network&) = default;
  Network& operator=(const Network&) = default;
  Network clone() const;

  std::string name() const;
  void set_name(const std::string& name) const;

  /// -1 is a size that is given at run time.
  NetworkTensor add_input(const std::string& name, DType dtype, const Sizes& shape) const;
  template <class Options>
  TypedLayer<Options> add(Options options, const LayerInputs& inputs = {}) const {
    return TypedLayer<Options>(add_layer(std::move(options), inputs));
  }
  Layer add_layer(const LayerOptions& options, const LayerInputs& inputs) const;
  /// A Constant layer's output, in the shape of `weights`.
  NetworkTensor add_constant(const Tensor& weights) const;
  NetworkLoop add_loop() const;
  Conditional add_conditional() const;

  void mark_output(const NetworkTensor& tensor) const;
  /// An output that follows from shapes alone, and is written to the host.
  void mark_shape_output(const NetworkTensor& tensor) const;
  void unmark_output(const NetworkTensor& tensor) const;
  /// Removes a tensor that no layer reads or gives.
  void remove_tensor(const NetworkTensor& tensor) const;

  /// The name covers every use of the same memory, type and count.
  void set_weights_name(const Tensor& weights, const std::string& name) const;
  /// For BuilderConfig::Refit::kMarked.
  void set_refittable(const std::string& weights_name, bool is_refittable) const;
  bool is_refittable(const std::string& weights_name) const;

  int input_count() const;
  int output_count() const;
  int layer_count() const;
  NetworkTensor input(int index) const;
  NetworkTensor output(int index) const;
  Layer layer(int index) const;
  std::vector<NetworkTensor> inputs() const;
  std::vector<NetworkTensor> outputs() const;
  std::vector<Layer> layers() const;

  network::Editor& editor() const { return *editor_; }

 private:
  std::shared_ptr<network::Editor> editor_;
};

}  // namespace camshaft

// The handles of camshaft/network.h, which pass everything on to the editor.
#include <cstdio>

#include "base/convert.h"
#include "base/memory.h"
#include "camshaft/network.h"
#include "frontend/network/editor.h"

namespace camshaft {
namespace {

using network::kNone;
using network::TensorRecord;

const TensorRecord& record_of(const NetworkTensor& tensor) {
  return tensor.editor().network().tensors.at(tensor.index());
}

const network::LayerRecord& record_of(const Layer& layer) { return layer.editor().network().layers.at(layer.index()); }

int checked_index(int index, size_t count, std::string_view what) {
  if (index < 0 || index >= count) fail(Code::kOutOfRange, "there is no {} {}: there are {}", what, index, count);
  return index;
}

void edit_input(const NetworkTensor& tensor, std::string_view property,
                const std::function<void(TensorRecord&)>& change) {
  if (!tensor.is_network_input()) reject("only an input's {} can be set, and '{}' is none", property, tensor.name());
  tensor.editor().edit_tensor(tensor.index(), change);
}

std::vector<NetworkTensor> handles(const std::shared_ptr<network::Editor>& editor, const std::vector<int>& tensors) {
  std::vector<NetworkTensor> list;
  for (const int tensor : tensors) list.emplace_back(editor, tensor);
  return list;
}

}  // namespace

Logger standard_error_logger(Severity least) {
  return [least](Severity severity, const std::string& message) {
    constexpr const char* kNames[] = {"internal error", "error", "warning", "info", "verbose"};
    if (severity <= least)
      std::fprintf(stderr, "camshaft %s: %s\n", kNames[static_cast<int>(severity)], message.c_str());
  };
}

Tensor borrow_weights(DType dtype, int64_t count, std::span<const std::byte> bytes) {
  if (dtype > DType::kF64 || count < 0 || count > Module::kMaxSize)
    reject("weights need a type of real numbers and a count");
  const int64_t bits = dtype == DType::kBool ? 8 : bit_width(dtype);
  const int64_t needed = divide_up<int64_t>(count * bits, 8);
  if (std::ssize(bytes) != needed) {
    reject("bytes of {} {} weights: expected {}, got {}", count, to_string(dtype), needed, bytes.size());
  }
  return bits < 8 ? unpack_bits(dtype, {count}, bytes) : Tensor::borrow(dtype, {count}, bytes.data());
}

std::string NetworkTensor::name() const { return record_of(*this).name; }

void NetworkTensor::set_name(const std::string& name) const {
  editor_->edit_tensor(index_, [&](TensorRecord& record) { record.name = name; });
}

DType NetworkTensor::dtype() const { return editor_->type_of(index_).dtype; }
Sizes NetworkTensor::shape() const { return network::declared_sizes(editor_->type_of(index_).shape); }

void NetworkTensor::set_dtype(DType dtype) const {
  edit_input(*this, "type", [&](TensorRecord& record) { record.dtype = dtype; });
}

void NetworkTensor::set_shape(const Sizes& shape) const {
  edit_input(*this, "shape", [&](TensorRecord& record) {
    record.shape = shape;
    record.axis_names.resize(shape.size());
  });
}

std::string NetworkTensor::axis_name(int axis) const {
  const std::vector<std::string>& names = record_of(*this).axis_names;
  return is_network_input() ? names[checked_index(axis, names.size(), "axis")] : "";
}

void NetworkTensor::set_axis_name(int axis, const std::string& name) const {
  edit_input(*this, "axis names", [&](TensorRecord& record) {
    record.axis_names[checked_index(axis, record.axis_names.size(), "axis")] = name;
  });
}

uint32_t NetworkTensor::allowed_formats() const { return record_of(*this).allowed_formats; }

void NetworkTensor::set_allowed_formats(uint32_t mask) const {
  if ((mask & TensorRecord().allowed_formats) == 0) reject("allowed formats of '{}': the mask holds none", name());
  editor_->edit_tensor(index_, [&](TensorRecord& record) { record.allowed_formats = mask; });
}

bool NetworkTensor::is_network_input() const { return record_of(*this).is_input(); }
bool NetworkTensor::is_network_output() const { return record_of(*this).is_output; }
bool NetworkTensor::is_shape_tensor() const { return editor_->roles().is_shape[index_]; }
bool NetworkTensor::is_execution_tensor() const { return editor_->roles().is_execution[index_]; }
bool NetworkTensor::is_debug() const { return record_of(*this).is_debug; }

void NetworkTensor::set_debug(bool is_debug) const {
  editor_->edit_tensor(editor_->own(*this), [&](TensorRecord& record) { record.is_debug = is_debug; });
}

LayerKind Layer::kind() const { return record_of(*this).kind(); }
std::string Layer::name() const { return record_of(*this).name; }
void Layer::set_name(const std::string& name) const { editor_->rename_layer(index_, name); }
std::string Layer::metadata() const { return record_of(*this).metadata; }
void Layer::set_metadata(const std::string& metadata) const { editor_->set_metadata(index_, metadata); }

LayerInputs Layer::inputs() const {
  LayerInputs list;
  for (const int tensor : record_of(*this).inputs) {
    list.push_back(tensor == kNone ? std::nullopt : std::optional(NetworkTensor(editor_, tensor)));
  }
  return list;
}

void Layer::set_input(int index, const std::optional<NetworkTensor>& tensor) const {
  editor_->set_input(index_, index, tensor);
}

std::vector<NetworkTensor> Layer::outputs() const { return handles(editor_, record_of(*this).outputs); }

NetworkTensor Layer::output(int index) const {
  const std::vector<int>& tensors = record_of(*this).outputs;
  return {editor_, tensors[checked_index(index, tensors.size(), "output")]};
}

LayerOptions Layer::options() const { return record_of(*this).options; }
void Layer::set_options(const LayerOptions& options) const { editor_->set_options(index_, options); }

std::string NetworkRegion::name() const { return editor_->network().regions.at(index_).name; }
void NetworkRegion::set_name(const std::string& name) const { editor_->rename_region(index_, name); }

Layer NetworkRegion::add(const LayerOptions& options, const LayerInputs& inputs) const {
  return {editor_, editor_->add_layer(options, inputs, index_)};
}

TypedLayer<layers::TripLimit> NetworkLoop::add_trip_limit(const NetworkTensor& limit,
                                                          layers::TripLimitKind kind) const {
  return add(layers::TripLimit{kind}, {limit}).as<layers::TripLimit>();
}

TypedLayer<layers::Recurrence> NetworkLoop::add_recurrence(const NetworkTensor& initial) const {
  return add(layers::Recurrence(), {initial}).as<layers::Recurrence>();
}

TypedLayer<layers::Iterator> NetworkLoop::add_iterator(const NetworkTensor& x, const layers::Iterator& options) const {
  return add(options, {x}).as<layers::Iterator>();
}

TypedLayer<layers::LoopOutput> NetworkLoop::add_output(const NetworkTensor& x,
                                                       const layers::LoopOutput& options) const {
  return add(options, {x}).as<layers::LoopOutput>();
}

TypedLayer<layers::Condition> Conditional::set_condition(const NetworkTensor& condition) const {
  for (const int boundary : editor_->network().regions.at(index_).boundary) {
    const Layer layer(editor_, boundary);
    if (layer.kind() != LayerKind::kCondition) continue;
    layer.set_input(0, condition);
    return layer.as<layers::Condition>();
  }
  return add(layers::Condition(), {condition}).as<layers::Condition>();
}

TypedLayer<layers::ConditionalInput> Conditional::add_input(const NetworkTensor& x) const {
  return add(layers::ConditionalInput(), {x}).as<layers::ConditionalInput>();
}

TypedLayer<layers::ConditionalOutput> Conditional::add_output(const NetworkTensor& if_true,
                                                              const NetworkTensor& if_false) const {
  return add(layers::ConditionalOutput(), {if_true, if_false}).as<layers::ConditionalOutput>();
}

Network::Network(Logger logger)
    : editor_(std::make_shared<network::Editor>(network::Definition{.name = "Network"}, std::move(logger))) {}

Network Network::clone() const {
  Network copy = *this;
  copy.editor_ = std::make_shared<network::Editor>(editor_->network(), editor_->logger());
  return copy;
}

std::string Network::name() const { return editor_->network().name; }
void Network::set_name(const std::string& name) const { editor_->rename_network(name); }

NetworkTensor Network::add_input(const std::string& name, DType dtype, const Sizes& shape) const {
  return {editor_, editor_->add_input(name, dtype, shape)};
}

Layer Network::add_layer(const LayerOptions& options, const LayerInputs& inputs) const {
  if (options.kind() == LayerKind::kAttentionOutput || options.kind() == LayerKind::kOnnxNode) {
    reject("a {} layer cannot be added on its own", to_string(options.kind()));
  }
  return {editor_, editor_->add_layer(options, inputs)};
}

NetworkTensor Network::add_constant(const Tensor& weights) const {
  return add(layers::Constant{weights.shape(), weights}).output();
}

NetworkLoop Network::add_loop() const { return {editor_, editor_->add_region(/*is_loop=*/true)}; }
Conditional Network::add_conditional() const { return {editor_, editor_->add_region(/*is_loop=*/false)}; }

void Network::mark_output(const NetworkTensor& tensor) const { editor_->mark_output(editor_->own(tensor), false); }
void Network::mark_shape_output(const NetworkTensor& tensor) const { editor_->mark_output(editor_->own(tensor), true); }
void Network::unmark_output(const NetworkTensor& tensor) const { editor_->unmark_output(editor_->own(tensor)); }
void Network::remove_tensor(const NetworkTensor& tensor) const { editor_->remove_tensor(editor_->own(tensor)); }

void Network::set_weights_name(const Tensor& weights, const std::string& name) const {
  editor_->name_weights(weights, name);
}

void Network::set_refittable(const std::string& weights_name, bool is_refittable) const {
  editor_->set_refittable(weights_name, is_refittable);
}

bool Network::is_refittable(const std::string& weights_name) const {
  const std::map<std::string, bool>& marks = editor_->network().refit_marks;
  return marks.contains(weights_name) && marks.at(weights_name);
}

int Network::input_count() const { return static_cast<int>(editor_->network().inputs.size()); }
int Network::output_count() const { return static_cast<int>(editor_->network().outputs.size()); }
int Network::layer_count() const { return static_cast<int>(editor_->network().layers.size()); }

NetworkTensor Network::input(int index) const {
  return {editor_, editor_->network().inputs[checked_index(index, input_count(), "input")]};
}

NetworkTensor Network::output(int index) const {
  return {editor_, editor_->network().outputs[checked_index(index, output_count(), "output")]};
}

Layer Network::layer(int index) const { return {editor_, checked_index(index, layer_count(), "layer")}; }
std::vector<NetworkTensor> Network::inputs() const { return handles(editor_, editor_->network().inputs); }
std::vector<NetworkTensor> Network::outputs() const { return handles(editor_, editor_->network().outputs); }

std::vector<Layer> Network::layers() const {
  std::vector<Layer> list;
  for (int index = 0; index < layer_count(); ++index) list.emplace_back(editor_, index);
  return list;
}

}  // namespace camshaft

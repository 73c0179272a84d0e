#include "frontend/network/editor.h"

#include <algorithm>

#include "camshaft/plugin_layer.h"
#include "frontend/network/traversal.h"

namespace camshaft::network {
namespace {

constexpr size_t kMaxNameBytes = 4095;

void check_text(const std::string& text, std::string_view subject) {
  if (text.size() > kMaxNameBytes) reject("{}: expected at most {} bytes, got {}", subject, kMaxNameBytes, text.size());
  if (text.find('\0') != std::string::npos) reject("{} cannot hold a NUL character", subject);
}

void check_tensor(const TensorRecord& tensor) {
  check_text(tensor.name, "a tensor's name");
  if (tensor.name.empty()) reject("a tensor's name cannot be empty");
  if (tensor.dtype > DType::kF64) reject("input '{}': expected a type of real numbers", tensor.name);
  const auto is_size = [](int64_t size) { return size >= TensorInfo::kDynamic && size <= Module::kMaxSize; };
  if (tensor.shape.size() > kMaxRank || !std::ranges::all_of(tensor.shape, is_size)) {
    reject("input '{}': expected up to {} sizes or -1, got {}", tensor.name, kMaxRank, to_string(tensor.shape));
  }
  for (const std::string& name : tensor.axis_names) check_text(name, "an axis name");
}

/// Puts `context` in front of the message of whatever `edit` throws.
template <class Edit>
auto reporting(const std::string& context, Edit edit) {
  try {
    return edit();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", context, error.what());
  }
}

std::string describe(const LayerRecord& layer) {
  return format("layer '{}' ({})", layer.name, to_string(layer.kind()));
}

/// Without the options that input `index` replaces.
LayerOptions without_options_for(LayerOptions options, int index) {
  for (const Field& field : type_of(options.kind()).fields) {
    if (field.input == index) options = with_field(options, field, clear);
  }
  return options;
}

bool belongs_to_region(LayerKind kind) {
  return (kind >= LayerKind::kTripLimit && kind <= LayerKind::kLoopOutput) ||
         (kind >= LayerKind::kCondition && kind <= LayerKind::kConditionalOutput);
}

}  // namespace

int Editor::own(const NetworkTensor& tensor) const {
  if (&tensor.editor() != this) reject("tensor '{}' belongs to another network", tensor.name());
  if (network_.tensors.at(tensor.index()).is_removed) reject("tensor '{}' was removed", tensor.name());
  return tensor.index();
}

const TensorRoles& Editor::roles() {
  if (!roles_) roles_ = find_roles(network_, types_);
  return *roles_;
}

LayerOptions Editor::completed_options(int layer) {
  const LayerRecord& record = network_.layers[layer];
  const auto rank = [&] { return static_cast<int>(type_of(record.inputs[0]).shape.size()); };
  return network::type_of(record.kind()).completed(record.options, rank);
}

void Editor::require_distinct_name(const std::string& name, int tensor) const {
  for (const std::vector<int>* list : {&network_.inputs, &network_.outputs}) {
    if (std::ranges::any_of(*list,
                            [&](int other) { return other != tensor && network_.tensors[other].name == name; })) {
      fail(Code::kAlreadyExists, "the network already has an input or output named '{}'", name);
    }
  }
}

int Editor::add_input(const std::string& name, DType dtype, const Sizes& shape) {
  TensorRecord input{
      .name = name, .dtype = dtype, .shape = shape, .axis_names = std::vector<std::string>(shape.size())};
  check_tensor(input);
  require_distinct_name(name, kNone);
  network_.inputs.push_back(static_cast<int>(network_.tensors.size()));
  network_.tensors.push_back(std::move(input));
  roles_.reset();
  return network_.inputs.back();
}

void Editor::check_new_layer(const LayerRecord& layer) const {
  const LayerType& type = network::type_of(layer.kind());
  if (belongs_to_region(layer.kind()) != (layer.region != kNone)) reject("only a loop or conditional can add one");
  if (std::ssize(layer.inputs) > type.inputs)
    reject("inputs: expected at most {}, got {}", type.inputs, layer.inputs.size());
  for (int index = 0; index < type.required_inputs; ++index) {
    if (layer.input(index) == kNone) reject("input {} is missing", index);
  }
  validate(layer.options);
  for (const Field& field : type.fields) {
    if (field.input != kNone && layer.input(field.input) != kNone && is_set(field.in(layer.options))) {
      reject("{} and input {} cannot both be set", field.name, field.input);
    }
  }
}

int Editor::add_layer(const LayerOptions& options, const LayerInputs& inputs, int region, std::optional<int> outputs) {
  const int index = static_cast<int>(network_.layers.size());
  const LayerType& type = network::type_of(options.kind());
  LayerRecord layer{.options = options, .name = format("{}_{}", type.name, index), .region = region};
  reporting(format("cannot add a {} layer", type.name), [&] {
    for (const std::optional<NetworkTensor>& input : inputs) layer.inputs.push_back(input ? own(*input) : kNone);
    while (!layer.inputs.empty() && layer.inputs.back() == kNone) layer.inputs.pop_back();
    check_new_layer(layer);
  });
  if (options.kind() == layers::Plugin::kKind) outputs = options.as<layers::Plugin>().definition()->outputs.size();
  if (logger_) {
    const auto name_of = [&](int tensor) {
      return tensor == kNone ? "none" : "'" + network_.tensors[tensor].name + "'";
    };
    logger_(Severity::kVerbose, format("adding {} of [{}] {}", describe(layer), join(layer.inputs, ", ", name_of),
                                       network::describe(options)));
    if (std::ssize(network_.layers) != index) fail(Code::kFailedPrecondition, "the logger changed the network");
  }
  for (const int tensor : layer.inputs) {
    if (tensor != kNone) network_.tensors[tensor].readers.push_back(index);
  }
  for (int output = 0; output < outputs.value_or(type.outputs); ++output) {
    layer.outputs.push_back(static_cast<int>(network_.tensors.size()));
    network_.tensors.push_back({.name = format("{}_output_{}", layer.name, output), .producer = index});
  }
  network_.layers.push_back(std::move(layer));
  if (region != kNone) network_.regions[region].boundary.push_back(index);
  forget_outputs(index);
  if (options.kind() == LayerKind::kAttentionInput) {
    network_.layers.push_back({.options = layers::AttentionOutput(),
                               .name = format("AttentionOutput_{}", index + 1),
                               .outputs = network_.layers[index].outputs});
  }
  return index;
}

int Editor::add_region(bool is_loop) {
  const int index = static_cast<int>(network_.regions.size());
  network_.regions.push_back({.name = format("{}_{}", is_loop ? "Loop" : "Conditional", index), .is_loop = is_loop});
  return index;
}

void Editor::connect(int layer, int index, int tensor) {
  LayerRecord& record = network_.layers[layer];
  if (const int old = record.input(index); old != kNone) {
    std::vector<int>& readers = network_.tensors[old].readers;
    readers.erase(std::ranges::find(readers, layer));
  }
  if (tensor != kNone) network_.tensors[tensor].readers.push_back(layer);
  if (index >= std::ssize(record.inputs)) record.inputs.resize(index + 1, kNone);
  record.inputs[index] = tensor;
  while (!record.inputs.empty() && record.inputs.back() == kNone) record.inputs.pop_back();
}

void Editor::forget_outputs(int layer) {
  const LayerRecord& record = network_.layers[layer];
  const bool decides_region = record.kind() == LayerKind::kCondition;
  for (const int affected : decides_region ? network_.regions[record.region].boundary : std::vector{layer}) {
    for (const int tensor : network_.layers[affected].outputs) types_.forget(tensor);
  }
  roles_.reset();
}

void Editor::set_input(int layer, int index, const std::optional<NetworkTensor>& tensor) {
  LayerRecord& record = network_.layers[layer];
  reporting(format("cannot set input {} of {}", index, describe(record)), [&] {
    const LayerType& type = network::type_of(record.kind());
    const int64_t count = type.inputs == kAnyNumber ? std::ssize(record.inputs) + 1 : type.inputs;
    if (index < 0 || index >= count) fail(Code::kOutOfRange, "it has room for {} inputs", count);
    if (!tensor && index < type.required_inputs) reject("that input is not optional");
    connect(layer, index, tensor ? own(*tensor) : kNone);
  });
  if (tensor) record.options = without_options_for(record.options, index);
  forget_outputs(layer);
}

void Editor::set_options(int layer, const LayerOptions& options) {
  LayerRecord& record = network_.layers[layer];
  std::vector<int> replaced;
  reporting(describe(record), [&] {
    options.require_kind(record.kind());
    validate(options);
    if (record.kind() == layers::Plugin::kKind &&
        options.as<layers::Plugin>().operator_name != record.options.as<layers::Plugin>().operator_name) {
      reject("the operator cannot be changed");
    }
    for (const Field& field : network::type_of(record.kind()).fields) {
      if (field.input == kNone || record.input(field.input) == kNone || !is_set(field.in(options))) continue;
      if (record.kind() == LayerKind::kResize) reject("{} cannot be set while input 1 gives the shape", field.name);
      replaced.push_back(field.input);
    }
  });
  for (const int index : replaced) connect(layer, index, kNone);
  record.options = options;
  forget_outputs(layer);
}

void Editor::edit_tensor(int tensor, const std::function<void(TensorRecord&)>& change) {
  TensorRecord& record = network_.tensors[tensor];
  TensorRecord changed = record;
  change(changed);
  check_tensor(changed);
  if (record.is_input() || record.is_output) require_distinct_name(changed.name, tensor);
  if (record.is_input()) types_.forget(tensor);
  record = std::move(changed);
  roles_.reset();
}

void Editor::mark_output(int tensor, bool is_shape_output) {
  TensorRecord& record = network_.tensors[tensor];
  if (record.is_input())
    reject("'{}' is an input: pass it through an Identity layer to make it an output", record.name);
  require_distinct_name(record.name, tensor);
  if (Nesting nesting(network_); !nesting.regions_around(record.producer).empty()) {
    reject("'{}' lies inside '{}', and can only leave through one of its outputs", record.name,
           network_.regions[*nesting.regions_around(record.producer).begin()].name);
  }
  if (!record.is_output) network_.outputs.push_back(tensor);
  record.is_output = true;
  record.is_shape_output = is_shape_output;
  roles_.reset();
}

void Editor::unmark_output(int tensor) {
  std::erase(network_.outputs, tensor);
  network_.tensors[tensor].is_output = network_.tensors[tensor].is_shape_output = false;
  roles_.reset();
}

void Editor::remove_tensor(int tensor) {
  TensorRecord& record = network_.tensors[tensor];
  if (const int user = record.readers.empty() ? record.producer : record.readers[0]; user != kNone) {
    fail(Code::kFailedPrecondition, "tensor '{}' is used by {}", record.name, describe(network_.layers[user]));
  }
  std::erase(network_.inputs, tensor);
  record.is_removed = true;
  record.is_debug = false;
  roles_.reset();
}

void Editor::rename_network(const std::string& name) {
  check_text(name, "a network's name");
  network_.name = name;
}

void Editor::rename_layer(int layer, const std::string& name) {
  check_text(name, "a layer's name");
  network_.layers[layer].name = name;
}

void Editor::rename_region(int region, const std::string& name) {
  check_text(name, "the name of a loop or conditional");
  network_.regions[region].name = name;
}

void Editor::set_metadata(int layer, const std::string& metadata) {
  check_text(metadata, "a layer's metadata");
  network_.layers[layer].metadata = metadata;
}

void Editor::name_weights(const Tensor& weights, const std::string& name) {
  check_text(name, "the name of weights");
  if (name.empty() || weights.size() <= 0) reject("neither weights nor their name '{}' may be empty", name);
  const auto known = network_.named_weights.find(weights.data());
  const bool is_named = known != network_.named_weights.end();
  if (is_named &&
      (known->second.weights.dtype() != weights.dtype() || known->second.weights.size() != weights.size())) {
    reject("weights '{}' are {}, but the same memory is named '{}' as {}", name, describe_type(weights),
           known->second.name, describe_type(known->second.weights));
  }
  if (is_named && known->second.name == name) return;
  if (network_.refit_marks.contains(name)) fail(Code::kAlreadyExists, "other weights are already named '{}'", name);
  const bool is_marked = is_named && network_.refit_marks.extract(known->second.name).mapped();
  network_.refit_marks[name] = is_marked;
  network_.named_weights[weights.data()] = {name, weights};
}

void Editor::set_refittable(const std::string& name, bool is_refittable) {
  const auto mark = network_.refit_marks.find(name);
  if (mark == network_.refit_marks.end()) fail(Code::kNotFound, "no weights are named '{}'", name);
  mark->second = is_refittable;
}

}  // namespace camshaft::network

#include "frontend/network/translation.h"

#include <algorithm>

#include "frontend/network/editor.h"
#include "frontend/network/lowering.h"
#include "frontend/network/manifest.h"
#include "frontend/network/type_queries.h"
#include "ops/emit.h"
#include "ops/inputs.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::network {
namespace {

bool is_ordered(const ShapeRange& range, size_t length) {
  return range.min.size() == length && std::ranges::equal(range.min, range.opt, std::less_equal()) &&
         std::ranges::equal(range.opt, range.max, std::less_equal());
}

std::string describe(const ShapeRange& range) {
  return format("{}, {} and {}", to_string(range.min), to_string(range.opt), to_string(range.max));
}

class Translator {
 public:
  Translator(Editor& editor, const BuilderConfig& config)
      : network_(editor.network()), roles_(editor.roles()), config_(config) {}

  std::unique_ptr<Module> translate() {
    if (network_.outputs.empty()) fail(Code::kFailedPrecondition, "the network has no outputs");
    if (config_.max_aux_streams.value_or(0) < 0)
      reject("the most auxiliary streams: expected 0 or more, got {}", *config_.max_aux_streams);
    manifest_ = {.name = network_.name,
                 .verbosity = config_.verbosity,
                 .is_refittable = config_.refit != BuilderConfig::Refit::kNone || config_.strips_weights,
                 .synchronizes_steps = config_.synchronizes_steps,
                 .profiles = config_.profiles,
                 .max_aux_streams = config_.max_aux_streams.value_or(-1),
                 .streams_weights = config_.streams_weights,
                 .shows_unfused_tensors = config_.shows_unfused_tensors};
    const Values inputs = declare_inputs();
    const Values outputs = lower_network(*module_, network_, inputs, std::bind_front(&Translator::refit_name, this));
    for (size_t i = 0; i < outputs.size(); ++i) add_output(network_.outputs[i], outputs[i]);
    note_tensors_and_layers();
    manifest_.save(module_->metadata);
    return std::move(module_);
  }

 private:
  BindingNote& note_binding(int tensor, const Shape& shape) {
    const TensorRecord& record = network_.tensors[tensor];
    const bool is_on_host = record.is_input() ? roles_.is_shape[tensor] : record.is_shape_output;
    return manifest_.bindings[record.name] = {is_on_host ? Layout() : Layout::choose(record, shape), is_on_host};
  }

  void check_ranges(const TensorRecord& input, const OptimizationProfile& profile, size_t index) const {
    if (const auto range = profile.shapes.find(input.name); range != profile.shapes.end()) {
      const auto fits = [&](const Sizes& sizes) {
        return std::ranges::equal(input.shape, sizes, [](int64_t declared, int64_t size) {
          return size >= 0 && (declared == TensorInfo::kDynamic || declared == size);
        });
      };
      if (!is_ordered(range->second, input.shape.size()) || !fits(range->second.min) || !fits(range->second.max)) {
        reject("profile {}, input '{}': expected rising shapes that fit {}, got {}", index, input.name,
               to_string(input.shape), describe(range->second));
      }
    } else if (std::ranges::count(input.shape, TensorInfo::kDynamic) > 0) {
      reject("input '{}' has the dynamic shape {}, but optimization profile {} gives no range for it", input.name,
             to_string(input.shape), index);
    }
    const auto values = profile.values.find(input.name);
    if (values != profile.values.end() && !is_ordered(values->second, element_count(input.shape))) {
      reject("profile {}, input '{}': expected rising lists of {} values, got {}", index, input.name,
             element_count(input.shape), describe(values->second));
    }
  }

  void add_profile(const OptimizationProfile& profile, size_t index) {
    for (const int input : network_.inputs) check_ranges(network_.tensors[input], profile, index);
    const auto layout_of = [&](const std::string& name) {
      const auto note = manifest_.bindings.find(name);
      if (note == manifest_.bindings.end()) reject("profile {} names '{}', which is no input", index, name);
      return note->second.layout;
    };
    for (const auto& [name, range] : profile.values) layout_of(name);
    Profile& stored = module_->profiles.emplace_back();
    for (const auto& [name, range] : profile.shapes) {
      const Layout layout = layout_of(name);
      stored[name] = {layout.stored_shape(range.min), layout.stored_shape(range.opt), layout.stored_shape(range.max)};
    }
  }

  Values declare_inputs() {
    std::vector<TensorInfo> declared;
    for (const int input : network_.inputs) {
      const TensorRecord& record = network_.tensors[input];
      Shape shape = to_shape(record.shape);
      std::ranges::replace(shape, Dim(TensorInfo::kDynamic), Dim::symbol(0, 0, Module::kMaxSize, 1));
      const Layout layout = note_binding(input, shape).layout;
      declared.push_back(
          {record.name, record.dtype, layout.stored_shape(record.shape), layout.stored_axis_names(record.axis_names)});
      if (config_.profiles.empty()) check_ranges(record, {}, 0);
    }
    for (size_t index = 0; index < config_.profiles.size(); ++index) add_profile(config_.profiles[index], index);
    Values inputs = ops::declare_inputs(*module_, declared, {});
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = manifest_.bindings.at(declared[i].name).layout.load(inputs[i]);
      if (is_only_for_shapes(network_.inputs[i]) && is_integer(inputs[i].dtype())) inputs[i] = as_sizes(inputs[i]);
    }
    return inputs;
  }

  bool is_only_for_shapes(int tensor) const { return roles_.is_shape[tensor] && !roles_.is_execution[tensor]; }

  /// Reading the elements as sizes at once lets all arithmetic on them fold, so that none of it reaches a device.
  static Value as_sizes(Value x) {
    return ops::reshape(ops::cast(ops::from_dims(x.module(), ops::to_dims(x)), x.dtype()), x.shape());
  }

  void add_output(int tensor, Value value) {
    const TensorRecord& record = network_.tensors[tensor];
    if (record.is_shape_output && !roles_.is_shape[tensor]) {
      reject("shape output '{}': expected a small tensor of a fixed shape, got {}", record.name,
             module_->describe(value.type()));
    }
    BindingNote& note = note_binding(tensor, value.shape());
    if (const LayerRecord& layer = network_.layers[record.producer]; layer.kind() == LayerKind::kKvCacheUpdate) {
      const TensorRecord& cache = network_.tensors[layer.inputs[0]];
      const bool is_plain = note.layout.format == TensorFormat::kLinear && cache.is_input() &&
                            manifest_.bindings.at(cache.name).layout.format == TensorFormat::kLinear;
      if (is_plain) note.aliased_input = cache.name;
    }
    module_->add_output(record.name, note.layout.store(value));
  }

  void note_tensors_and_layers() {
    for (const TensorRecord& tensor : network_.tensors) {
      if (tensor.is_debug) manifest_.debug_tensors.push_back(tensor.name);
    }
    if (config_.verbosity != Verbosity::kDetailed) return;
    for (const LayerRecord& layer : network_.layers)
      manifest_.layers[layer.name] = {network::describe(layer.options), layer.metadata};
  }

  std::optional<std::string> refit_name(const LayerRecord& layer, std::string_view role, const Tensor& weights) {
    const auto named = network_.named_weights.find(weights.data());
    const bool is_named = named != network_.named_weights.end();
    if (is_named &&
        (named->second.weights.dtype() != weights.dtype() || named->second.weights.size() != weights.size())) {
      reject("weights '{}' were named as {}, but are used as {}", named->second.name,
             describe_type(named->second.weights), describe_type(weights));
    }
    const std::string name = is_named ? named->second.name : format("{} {}", layer.name, role);
    const bool is_marked = is_named && network_.refit_marks.at(name);
    if (!manifest_.is_refittable || (config_.refit == BuilderConfig::Refit::kMarked && !is_marked)) return std::nullopt;
    // New values must not change a shape.
    if (layer.kind() == LayerKind::kConstant && roles_.is_shape[layer.outputs[0]]) return std::nullopt;

    if (memory_by_name_.emplace(name, weights.data()).first->second != weights.data()) {
      reject("other weights are also called '{}', so a refit could not tell them apart", name);
    }
    if (noted_uses_.emplace(&layer, role).second) {
      manifest_.weights.push_back({name, layer.name, std::string(role), weights.dtype(), weights.size()});
    }
    return name;
  }

  const Definition& network_;
  const TensorRoles& roles_;
  const BuilderConfig& config_;
  std::unique_ptr<Module> module_ = std::make_unique<Module>();
  Manifest manifest_;
  std::map<std::string, const void*> memory_by_name_;
  std::set<std::pair<const LayerRecord*, std::string_view>> noted_uses_;
};

}  // namespace

std::unique_ptr<Module> translate(const Network& network, const BuilderConfig& config) {
  try {
    return Translator(network.editor(), config).translate();
  } catch (const MissingFacts& missing) {
    reject("{}", explain(missing));
  }
}

}  // namespace camshaft::network

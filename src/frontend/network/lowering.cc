#include "frontend/network/lowering.h"

#include <algorithm>
#include <utility>

#include "frontend/network/traversal.h"
#include "ops/control_flow.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::network {
namespace {

using namespace layers;
using Layers = std::vector<const LayerRecord*>;

/// Each layer is lowered in the outermost place where its inputs exist, so what a loop does not change stays outside.
class NetworkLowering {
 public:
  NetworkLowering(Module& module, const Definition& network, const RefitNamer& refit_name)
      : module_(module),
        network_(network),
        refit_name_(refit_name),
        nesting_(network),
        values_(network.tensors.size()) {
    for (int index = 0; index < std::ssize(network.layers); ++index) {
      const LayerRecord& layer = network.layers[index];
      const auto is_watched = [&](int tensor) {
        return network.tensors[tensor].is_debug && network.tensors[tensor].producer == index;
      };
      if (layer.kind() == LayerKind::kAssertion || std::ranges::any_of(layer.outputs, is_watched))
        never_pruned_.push_back(index);
    }
  }

  Values lower(const Values& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) define(network_.inputs[i], inputs[i]);
    const Values outputs = values_of(network_.outputs);
    lower_unpruned(kNone);
    return outputs;
  }

 private:
  /// While it lives, the layers of a region can be lowered. What was defined meanwhile is then forgotten.
  class Inside {
   public:
    Inside(NetworkLowering& lowering, int region)
        : lowering_(lowering), region_(region), defined_(lowering.defined_.size()) {
      if (std::ssize(lowering.entered_) >= Module::kMaxNesting)
        reject("regions nest more than {} deep", Module::kMaxNesting);
      lowering.entered_.insert(region);
    }
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;
    ~Inside() {
      lowering_.entered_.erase(region_);
      for (const int tensor : std::span(lowering_.defined_).subspan(defined_)) lowering_.values_[tensor] = {};
      lowering_.defined_.resize(defined_);
    }

   private:
    NetworkLowering& lowering_;
    int region_;
    size_t defined_;
  };

  struct LoopParts {
    int region;
    Layers recurrences;
    Layers iterators;
    Layers stacked_outputs;
    Value count;
    int condition = kNone;
  };

  void define(int tensor, Value value) {
    values_[tensor] = value;
    defined_.push_back(tensor);
    if (network_.tensors[tensor].is_debug && is_observing_) ops::observe(value, network_.tensors[tensor].name);
  }

  bool can_lower(int layer) { return std::ranges::includes(entered_, nesting_.regions_around(layer)); }

  void lower_up_to(const std::vector<int>& roots) {
    const auto is_known = [&](int tensor) { return static_cast<bool>(values_[tensor]); };
    for (const int index : layers_before(network_, roots, RegionEdges::kWholeRegion, is_known)) {
      const LayerRecord& layer = network_.layers[index];
      if (!can_lower(index) || (!layer.outputs.empty() && is_known(layer.outputs[0]))) continue;
      if (layer.leaves_region()) {
        lower_region(layer.region);
      } else if (layer.kind() == LayerKind::kIterator) {
        reject("a loop's condition cannot depend on the iterator '{}'", layer.name);
      } else {
        Values inputs;
        for (const int tensor : layer.inputs) inputs.push_back(tensor == kNone ? Value() : lowered(tensor));
        const Values results = lower_layer(module_, network_, layer, std::move(inputs), refit_name_);
        for (size_t i = 0; i < layer.outputs.size(); ++i) define(layer.outputs[i], results[i]);
      }
    }
  }

  Value lowered(int tensor) {
    if (values_[tensor]) return values_[tensor];
    const TensorRecord& record = network_.tensors[tensor];
    std::set<int> regions = nesting_.regions_around(record.producer);
    std::erase_if(regions, [&](int region) { return entered_.contains(region); });
    reject("tensor '{}' lies inside '{}', but is used outside it", record.name,
           regions.empty() ? "a loop or conditional" : network_.regions[*regions.begin()].name);
  }

  Values values_of(const std::vector<int>& tensors) {
    std::vector<int> roots;
    for (const int tensor : tensors) {
      if (!values_[tensor]) roots.push_back(network_.tensors[tensor].producer);
    }
    lower_up_to(roots);
    Values values;
    for (const int tensor : tensors) values.push_back(lowered(tensor));
    return values;
  }

  Values inputs_of(const Layers& layers, size_t index) {
    std::vector<int> tensors;
    for (const LayerRecord* layer : layers) {
      if (layer->input(index) == kNone) reject("input {} of layer '{}' is not set", index, layer->name);
      tensors.push_back(layer->inputs[index]);
    }
    return values_of(tensors);
  }

  /// The assertions and debug tensors that lie directly in a region, or in none. A branch shows only what it computes.
  void lower_unpruned(int region) {
    std::vector<int> roots;
    for (const int layer : never_pruned_) {
      const bool is_wanted =
          region == kNone || network_.regions[region].is_loop || network_.layers[layer].outputs.empty();
      if (is_wanted && can_lower(layer) && (region == kNone || nesting_.regions_around(layer).contains(region)))
        roots.push_back(layer);
    }
    lower_up_to(roots);
  }

  Layers boundary(int region, LayerKind kind) const {
    Layers layers;
    for (const int index : network_.regions[region].boundary) {
      if (network_.layers[index].kind() == kind) layers.push_back(&network_.layers[index]);
    }
    return layers;
  }

  static Value as_condition(Value x) {
    require_type(x, DType::kBool, "the condition");
    ops::require(x.module(), product(x.shape()), Relation::kEqual, 1, "number of elements of the condition");
    return ops::reshape(x, {});
  }

  void lower_region(int region) {
    const RegionRecord& record = network_.regions[region];
    with_origin(module_, {.name = record.name, .op_type = record.is_loop ? "Loop" : "Conditional"},
                [&] { record.is_loop ? lower_loop(region) : lower_conditional(region); });
  }

  void lower_conditional(int region) {
    const Values conditions = inputs_of(boundary(region, LayerKind::kCondition), 0);
    if (conditions.empty()) reject("it has no condition");
    const Layers outputs = boundary(region, LayerKind::kConditionalOutput);
    const auto branch = [&](size_t side) {
      const Inside inside(*this, region);
      const Values results = inputs_of(outputs, side);
      lower_unpruned(region);
      return results;
    };
    const Values results =
        ops::conditional(as_condition(conditions[0]), [&] { return branch(0); }, [&] { return branch(1); });
    for (size_t i = 0; i < outputs.size(); ++i) define(outputs[i]->outputs[0], results[i]);
  }

  LoopParts parts_of_loop(int region) {
    LoopParts loop{region, boundary(region, LayerKind::kRecurrence), boundary(region, LayerKind::kIterator),
                   boundary(region, LayerKind::kLoopOutput)};
    std::erase_if(loop.stacked_outputs, gives_last_value);
    for (const LayerRecord* limit : boundary(region, LayerKind::kTripLimit)) {
      const bool is_count = limit->options.as<TripLimit>().kind == TripLimitKind::kCount;
      if (is_count ? static_cast<bool>(loop.count) : loop.condition != kNone)
        reject("it has two trip limits of one kind");
      if (!is_count) {
        loop.condition = limit->inputs[0];
        continue;
      }
      const Value count = values_of(limit->inputs)[0];
      require_type_among(count.dtype(), {DType::kI32, DType::kI64}, "type of the trip count");
      loop.count = ops::cast(ops::reshape(count, {}), DType::kI64);
    }
    if (!loop.count && loop.condition == kNone) reject("it has no trip limit");
    return loop;
  }

  static bool gives_last_value(const LayerRecord* output) {
    return output->options.as<LoopOutput>().kind == LoopOutputKind::kLastValue;
  }

  void define_state(const LoopParts& loop, const Values& state) {
    for (size_t i = 0; i < state.size(); ++i) define(loop.recurrences[i]->outputs[0], state[i]);
  }

  /// Whether an iteration runs on `state`. The body reports the debug tensors.
  Value test_condition(const LoopParts& loop, const Values& state) {
    if (loop.condition == kNone) return {};
    const Inside inside(*this, loop.region);
    const bool was_observing = std::exchange(is_observing_, false);
    define_state(loop, state);
    const Value condition = as_condition(values_of({loop.condition})[0]);
    is_observing_ = was_observing;
    return condition;
  }

  ops::LoopStep lower_body(const LoopParts& loop, const Values& iterated, Value iteration, const Values& state) {
    const Inside inside(*this, loop.region);
    define_state(loop, state);
    for (size_t i = 0; i < iterated.size(); ++i) {
      const LayerRecord& layer = *loop.iterators[i];
      define(layer.outputs[0], with_origin(module_, origin_of(network_, layer), [&] {
               const Iterator& options = layer.options.as<Iterator>();
               const Value count = loop.count ? loop.count : ops::from_dim(module_, iterated[i].dim(options.axis));
               const Value index = options.reverse ? count - 1.0 - iteration : iteration;
               return ops::gather(iterated[i], index, options.axis, {.wraps = false});
             }));
    }
    ops::LoopStep step{.state = inputs_of(loop.recurrences, 1), .collected = inputs_of(loop.stacked_outputs, 0)};
    for (size_t i = 0; i < state.size(); ++i) {
      const std::string subject = format("the next value of '{}'", loop.recurrences[i]->name);
      require_type(step.state[i], state[i].dtype(), subject);
      step.state[i] = ops::require_shape(step.state[i], state[i].shape(), subject);
    }
    lower_unpruned(loop.region);
    return step;
  }

  void lower_loop(int region) {
    const LoopParts loop = parts_of_loop(region);
    const Values initial = inputs_of(loop.recurrences, 0);
    const Values iterated = inputs_of(loop.iterators, 0);
    const ops::LoopResults results = ops::loop(module_, loop.count, test_condition(loop, initial), initial,
                                               [&](Value iteration, const Values& state) {
                                                 ops::LoopStep step = lower_body(loop, iterated, iteration, state);
                                                 step.go_on = test_condition(loop, step.state);
                                                 return step;
                                               });
    size_t stacked = 0;
    for (const LayerRecord* output : boundary(region, LayerKind::kLoopOutput)) {
      define(output->outputs[0], with_origin(module_, origin_of(network_, *output), [&] {
               return gives_last_value(output) ? results.state[position_of_recurrence(loop, *output)]
                                               : arrange(*output, results.collected[stacked++]);
             }));
    }
  }

  static size_t position_of_recurrence(const LoopParts& loop, const LayerRecord& output) {
    const auto found = std::ranges::find(loop.recurrences, output.inputs[0],
                                         [](const LayerRecord* layer) { return layer->outputs[0]; });
    if (found == loop.recurrences.end()) reject("the last value must be that of one of this loop's recurrences");
    return found - loop.recurrences.begin();
  }

  Value arrange(const LayerRecord& output, Value stacked) {
    const LoopOutput& options = output.options.as<LoopOutput>();
    if (options.kind == LoopOutputKind::kReverse) stacked = ops::reverse(stacked, 0);
    if (output.input(1) != kNone) {
      const Dim length = to_dim(values_of({output.inputs[1]})[0], "the length");
      ops::require(module_, length, Relation::kAtLeast, stacked.dim(0), "the length, against the iterations");
      Shape surplus(stacked.rank(), 0);
      surplus[0] = length - stacked.dim(0);
      stacked = ops::pad(stacked, Shape(stacked.rank(), 0), surplus);
      stacked = ops::require_dim(stacked, 0, length, "the length");
    }
    return ops::move_axis(stacked, 0, options.axis);
  }

  Module& module_;
  const Definition& network_;
  const RefitNamer& refit_name_;
  Nesting nesting_;
  std::vector<int> never_pruned_;
  /// By tensor, and the order in which they were defined.
  Values values_;
  std::vector<int> defined_;
  std::set<int> entered_;
  bool is_observing_ = true;
};

}  // namespace

Values lower_network(Module& module, const Definition& network, const Values& inputs, const RefitNamer& refit_name) {
  return NetworkLowering(module, network, refit_name).lower(inputs);
}

}  // namespace camshaft::network

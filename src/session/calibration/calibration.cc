// Chooses each layer's precision: by how much error it adds alone for the time that it saves, then by measuring.
#include "camshaft/calibration.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "base/progress.h"
#include "compiler/compiler.h"
#include "ops/composite.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "passes/int8_layers.h"
#include "passes/precision.h"
#include "passes/rewrite.h"
#include "session/calibration/samples.h"

namespace camshaft {
namespace {

// The held-out samples are only a few of the inputs to come, of which some are a third worse than the worst of them.
constexpr double kMargin = 2.0 / 3;
constexpr size_t kRankingSamples = 2;
constexpr int64_t kLeastChannels = 32;

/// Each takes about half the time of the one before.
enum class Format : uint8_t { kFull, kHalf, kInt8 };

struct Choices {
  std::vector<Format> layers;
  /// A skip connection carries the codes of a feature map that has some, so that its floats are never stored.
  bool has_coded_skips = false;
};

bool is_layer(const Node& node) {
  return (node.op == Op::kMatMul || node.op == Op::kConv || ops::is_composite(node, "attention")) &&
         node.types[0].dtype == DType::kF32;
}

std::vector<Node*> layers_of(const Module& module) {
  std::vector<Node*> layers;
  for_each_node(module.main, [&](Node& node) {
    if (is_layer(node)) layers.push_back(&node);
  });
  return layers;
}

double work_of(const Node& layer) {
  const Value weights = layer.inputs[1];
  const Dim depth = layer.op == Op::kConv ? product(std::span(weights.shape()).subspan(1)) : weights.dim(-2);
  return static_cast<double>(product(layer.types[0].shape).hint()) * static_cast<double>(depth.hint());
}

/// A smaller or shallower layer takes a GPU about as long to quantize for as to multiply in fp16.
bool gains_from_int8_on_gpu(const Node& layer) {
  constexpr double kLeastWork = 0x1p32;
  constexpr double kLeastDepth = 768;
  const auto results = static_cast<double>(product(layer.types[0].shape).hint());
  return work_of(layer) >= std::max(kLeastWork, kLeastDepth * results);
}

/// By the id of a value, what its codes stand for.
using DecodedValues = std::unordered_map<int, Value>;

/// A transformer's residual stream is small and has outliers, so only images count.
void note_feature_map(Value x, Value decoded, DecodedValues& values) {
  if (x.rank() != 4) return;
  values[x.id()] = decoded;
  if (!x.is(Op::kTranspose)) return;
  Sizes inverse(4);
  for (int axis = 0; axis < 4; ++axis) inverse[x.node().attributes.integers("order")[axis]] = axis;
  values[x.input(0).id()] = ops::transpose(decoded, inverse);
}

std::optional<Values> with_decoded_operands(const Node& node, const DecodedValues& values) {
  if (node.op != Op::kElementwise || node.fn != Fn::kAdd) return std::nullopt;
  Values operands = node.inputs;
  for (Value& operand : operands) {
    if (const auto found = values.find(operand.id()); found != values.end()) operand = found->second;
  }
  return operands == node.inputs ? std::nullopt : std::optional(Values{operands[0] + operands[1]});
}

class Calibrator {
 public:
  Calibrator(const Engine& engine, const Calibration& calibration)
      : engine_(engine), module_(portable_module(engine)), layers_(layers_of(*module_)), int8_(layers_.size()) {
    const std::vector<Sample> all = split_samples(engine, calibration.samples);
    for (size_t i = 0; i < all.size(); ++i) (i % 2 == 0 ? fitting_ : held_out_).push_back(all[i]);
    expected_ = run_samples(build(uniform(Format::kFull)), held_out_);
    prepare_int8(calibration.tolerance && !engine.options().device.is_cpu());
  }

  /// As near to `format` as each layer can come.
  Choices uniform(Format format) const {
    Choices choices;
    for (size_t layer = 0; layer < layers_.size(); ++layer)
      choices.layers.push_back(suits_int8(layer) ? format : std::min(format, Format::kHalf));
    return choices;
  }

  Choices fastest_within(double limit) const {
    // With the picture itself and the skip connections rounded too, the error varies twice as much between inputs.
    Choices boldest{.has_coded_skips = true};
    for (const std::optional<Int8Layer>& layer : int8_) boldest.layers.push_back(layer ? Format::kInt8 : Format::kHalf);
    if (error_of(boldest) <= limit / 2) return boldest;
    if (error_of(uniform(Format::kInt8)) <= limit) return uniform(Format::kInt8);
    const Choices base = uniform(error_of(uniform(Format::kHalf)) <= limit / 2 ? Format::kHalf : Format::kFull);
    const std::vector<Move> moves = rank_moves(base);
    const auto after = [&](size_t count) {
      Choices choices = base;
      for (const Move& move : std::span(moves).first(count))
        choices.layers[move.layer] = std::max(choices.layers[move.layer], move.format);
      return choices;
    };
    size_t good = 0;
    for (size_t bad = moves.size(); bad - good > 1;) {
      const size_t middle = (good + bad) / 2;
      (error_of(after(middle)) <= limit ? good : bad) = middle;
    }
    return after(good);
  }

  CalibratedEngine finish(const Choices& choices) const {
    CalibratedEngine result{.engine = build(choices)};
    result.error = worst_error(run_samples(result.engine, held_out_), expected_);
    const std::array<std::string_view, 3> names = {"fp32", to_string(half_precision()), "int8"};
    for (size_t i = 0; i < layers_.size(); ++i) {
      result.layers.push_back({layers_[i]->origin != nullptr ? layers_[i]->origin->name : "",
                               std::string(names[static_cast<size_t>(choices.layers[i])])});
    }
    return result;
  }

 private:
  struct Int8Layer {
    std::shared_ptr<const InputCoding> coding;
    QuantizedWeights weights;
  };

  struct Move {
    size_t layer = 0;
    Format format = Format::kFull;
    double cost = 0;
  };

  bool suits_int8(size_t layer) const {
    return int8_[layer] && layers_[layer]->inputs[0].dim(-1).lower() >= kLeastChannels;
  }

  Precision half_precision() const { return engine_.options().device.is_cpu() ? Precision::kBf16 : Precision::kFp16; }

  Engine compile_as(std::unique_ptr<Module> module, Precision precision) const {
    Options options = engine_.options();
    options.precision = precision;
    options.optimization = OptimizationLevel::kAll;
    return compile(std::move(module), options);
  }

  /// Inputs are measured at the top level alone, since a region's values cannot be outputs.
  void prepare_int8(bool takes_large_layers_only) {
    std::unique_ptr<Module> probe = portable_module(engine_);
    const std::vector<Node*> twins = layers_of(*probe);
    const std::vector<Node*> top_level = probe->main.nodes;
    std::map<int, std::vector<size_t>> readers;
    for (size_t i = 0; i < twins.size(); ++i) {
      if (takes_large_layers_only && !gains_from_int8_on_gpu(*twins[i])) continue;
      if (can_quantize(*twins[i]) && std::ranges::count(top_level, twins[i]) > 0)
        readers[twins[i]->inputs[0].id()].push_back(i);
    }
    if (readers.empty()) return;
    probe->main.results.clear();
    probe->output_names.clear();
    for (const auto& [id, layers] : readers)
      probe->add_output(std::to_string(id), ChannelStatistics::measure(twins[layers[0]]->inputs[0]));
    const std::vector<Sample> measured = run_samples(compile_as(std::move(probe), Precision::kFp32), fitting_);

    size_t output = 0;
    for (const auto& [id, layers] : readers) {
      const EnclosingProgress progress({"quantizing weights", output, readers.size()});
      ChannelStatistics statistics;
      for (const Sample& sample : measured) statistics.add(sample[output].tensor);
      ++output;
      std::vector<const Node*> nodes;
      for (const size_t layer : layers) nodes.push_back(layers_[layer]);
      const std::optional<InputCoding> chosen = choose_coding(statistics, nodes);
      if (!chosen) continue;
      const auto coding = std::make_shared<const InputCoding>(*chosen);
      for (const size_t layer : layers) int8_[layer] = {coding, quantize_weights(*layers_[layer], statistics, *coding)};
    }
  }

  Engine build(const Choices& choices) const {
    std::unique_ptr<Module> module = portable_module(engine_);
    const std::vector<Node*> layers = layers_of(*module);
    std::unordered_map<const Node*, const Int8Layer*> quantized;
    for (size_t i = 0; i < layers.size(); ++i) {
      if (choices.layers[i] == Format::kInt8) quantized[layers[i]] = &*int8_[i];
      if (choices.layers[i] == Format::kFull) layers[i]->attributes.set(kKeepsFloat32, int64_t{1});
    }
    std::unordered_map<const InputCoding*, Value> inputs;
    DecodedValues skips;
    rewrite(*module, [&](const Node& node) -> std::optional<Values> {
      const auto found = quantized.find(&node);
      if (found == quantized.end()) return with_decoded_operands(node, skips);
      const InputCoding& coding = *found->second->coding;
      Value& codes = inputs[&coding];
      if (!codes) {
        codes = encode_input(node.inputs[0], coding, engine_.options().device.is_cpu());
        if (choices.has_coded_skips) note_feature_map(node.inputs[0], decode_input(codes, coding), skips);
      }
      return Values{quantized_layer(node, codes, coding, found->second->weights)};
    });
    return compile_as(std::move(module),
                      std::ranges::count(choices.layers, Format::kHalf) > 0 ? half_precision() : Precision::kFp32);
  }

  double error_of(const Choices& choices, size_t samples = SIZE_MAX) const {
    return worst_error(run_samples(build(choices), std::span(held_out_).first(std::min(samples, held_out_.size()))),
                       expected_);
  }

  /// Errors from separate layers add in squares, so the best moves have the least squared error for the work saved.
  std::vector<Move> rank_moves(const Choices& base) const {
    std::vector<Move> moves;
    for (size_t layer = 0; layer < layers_.size(); ++layer) {
      const EnclosingProgress progress({"measuring layers", layer, layers_.size()});
      for (const Format format : {Format::kHalf, Format::kInt8}) {
        if (format <= base.layers[layer] || (format == Format::kInt8 && !suits_int8(layer))) continue;
        Choices alone = uniform(Format::kFull);
        alone.layers[layer] = format;
        const double saving = (1 + work_of(*layers_[layer])) * (format == Format::kHalf ? 0.5 : 0.25);
        moves.push_back({layer, format, std::pow(error_of(alone, kRankingSamples), 2) / saving});
      }
    }
    std::ranges::stable_sort(moves, {}, &Move::cost);
    return moves;
  }

  Engine engine_;
  std::unique_ptr<Module> module_;
  std::vector<Node*> layers_;
  std::vector<std::optional<Int8Layer>> int8_;
  std::vector<Sample> fitting_;
  std::vector<Sample> held_out_;
  std::vector<Sample> expected_;
};

}  // namespace

CalibratedEngine calibrate(const Engine& engine, const Calibration& calibration) {
  const std::optional<double>& tolerance = calibration.tolerance;
  if (tolerance && (!std::isfinite(*tolerance) || *tolerance < 0))
    reject("tolerance: expected 0 or more, got {}", *tolerance);
  const EnclosingProgress progress({"calibrating"});
  const Calibrator calibrator(engine, calibration);
  return calibrator.finish(tolerance ? calibrator.fastest_within(kMargin * *tolerance)
                                     : calibrator.uniform(Format::kInt8));
}

}  // namespace camshaft

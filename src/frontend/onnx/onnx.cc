#include "frontend/onnx/onnx.h"

#include <set>

#include "frontend/onnx/parser.h"
#include "frontend/onnx/scope.h"

namespace camshaft::onnx {
namespace {

using Names = std::set<std::string>;

// An exporter that lists its weights as inputs lists them all, and a real network has at least this many.
constexpr size_t kFewestListedWeights = 4;

class OnnxSource final : public ModelSource {
 public:
  explicit OnnxSource(Model model) : checked_(std::move(model)), inputs_(graph().inputs) {
    for (TensorInfo& input : inputs_) {
      const auto weight = graph().weights.find(input.name);
      input.has_default = weight != graph().weights.end();
      if (!input.has_default) continue;
      if (!input.dtype) input.dtype = weight->second.dtype();
      if (!input.shape) input.shape = Sizes(weight->second.rank(), TensorInfo::kDynamic);
    }
  }

  const std::vector<TensorInfo>& inputs() const override { return inputs_; }
  const std::vector<TensorInfo>& outputs() const override { return graph().outputs; }

  std::map<std::string, std::string> metadata() const override {
    std::map<std::string, std::string> pairs = checked_.model().metadata;
    pairs["graph_name"] = graph().name;
    pairs["opsets"] = join(checked_.model().opsets, ", ", [](const auto& opset) {
      return format("{} {}", opset.first.empty() ? "ai.onnx" : opset.first, opset.second);
    });
    return pairs;
  }

  std::map<std::string, int64_t> operator_counts() const override {
    std::map<std::string, int64_t> counts;
    checked_.for_each_node(checked_.dependencies().order(graph()),
                           [&](const Node& node) { ++counts[qualified_name(node)]; });
    return counts;
  }

  std::vector<std::string> unsupported_operators() const override {
    std::vector<std::string> names;
    for (const auto& [name, user] : unsupported_among(checked_.dependencies().needed(graph()))) names.push_back(name);
    return names;
  }

  std::unique_ptr<Module> lower(const LoweringRequest& request) const override {
    const std::vector<const Node*> nodes = checked_.dependencies().needed_for(graph(), request.outputs);
    require_supported(nodes);
    Names open_defaults = request.feeds ? Names(request.feeds->begin(), request.feeds->end()) : replaceable_defaults();
    while (true) {
      try {
        return lower(request, nodes, open_defaults);
      } catch (const MissingFacts& missing) {
        // With nobody to ask for the value, a default that decides the program's form is fixed.
        const auto is_needed = [&](const std::string& name) { return missing.facts.contains(name); };
        if (request.feeds || std::erase_if(open_defaults, is_needed) == 0) throw;
      }
    }
  }

 private:
  const Graph& graph() const { return checked_.model().graph; }

  /// Each with the first node that uses it.
  std::map<std::string, const Node*> unsupported_among(std::span<const Node* const> nodes) const {
    std::map<std::string, const Node*> unsupported;
    checked_.for_each_node(nodes, [&](const Node& node) {
      if (!is_supported(checked_, node)) unsupported.emplace(qualified_name(node), &node);
    });
    return unsupported;
  }

  void require_supported(std::span<const Node* const> nodes) const {
    const auto unsupported = unsupported_among(nodes);
    if (unsupported.empty()) return;
    fail(Code::kUnimplemented, "unsupported operators: {}", join(unsupported, ", ", [](const auto& entry) {
           return format("{} (node '{}')", entry.first, display_name(*entry.second));
         }));
  }

  /// The inputs with defaults that an engine built ahead of any run keeps as inputs.
  Names replaceable_defaults() const {
    Names names;
    for (const TensorInfo& input : inputs_) {
      if (input.has_default) names.insert(input.name);
    }
    const bool lists_every_weight = names.size() == graph().weights.size() && names.size() >= kFewestListedWeights;
    return lists_every_weight ? Names() : names;
  }

  /// An input that only one branch of an If reads gets a stand-in while the other is taken, as a merged decoder's cache
  /// does on the first step. Past the batch axis, its sizes then need not agree with those of the other inputs.
  void loosen_branch_inputs(std::vector<TensorInfo>& inputs) const {
    std::map<std::string_view, bool> is_always_read;
    for (const Node* node : checked_.dependencies().needed(graph())) {
      if (node->op_type != "If") continue;
      std::map<std::string_view, int> branches;
      for_each_subgraph(node->attributes, [&](const Graph& branch) {
        for (const std::string_view name : checked_.dependencies().captures(branch)) ++branches[name];
      });
      for (const auto& [name, count] : branches) is_always_read[name] |= count > 1;
    }
    for (const Node& node : graph().nodes) {
      for (const std::string& name : node.inputs) is_always_read.erase(name);
    }
    for (TensorInfo& input : inputs) {
      const auto entry = is_always_read.find(input.name);
      for (size_t axis = 1; entry != is_always_read.end() && !entry->second && axis < input.axis_names.size(); ++axis) {
        input.axis_names[axis].clear();
      }
    }
  }

  std::unique_ptr<Module> lower(const LoweringRequest& request, std::span<const Node* const> nodes,
                                const Names& open_defaults) const {
    auto module = std::make_unique<Module>();
    module->profiles = request.profiles;
    module->metadata = metadata();
    std::vector<TensorInfo> declared = inputs_;
    std::erase_if(declared, [&](const TensorInfo& in) { return in.has_default && !open_defaults.contains(in.name); });
    loosen_branch_inputs(declared);
    const Values parameters = ops::declare_inputs(*module, declared, request.assumptions);
    Scope scope(checked_, *module);
    for (size_t i = 0; i < declared.size(); ++i) {
      scope.define(declared[i].name, parameters[i]);
      if (declared[i].has_default) module->inputs[i].default_value = graph().weights.at(declared[i].name).clone();
    }
    scope.lower(nodes);
    for (const std::string& name : request.outputs) {
      if (name.empty()) reject("an output of the graph has no name");
      module->add_output(name, scope.find(name));
    }
    return module;
  }

  CheckedModel checked_;
  std::vector<TensorInfo> inputs_;
};

}  // namespace

bool looks_like_model(Bytes bytes) {
  // Field 1 is the IR version, a small integer, where a GraphDef has its nodes.
  constexpr std::byte kIrVersionKey{0x08};
  return !bytes.empty() && bytes[0] == kIrVersionKey;
}

std::shared_ptr<const ModelSource> open(std::shared_ptr<const Blob> file) {
  const auto folder = file->path().empty() ? std::nullopt : std::optional(file->path().parent_path());
  return make_source(parse_model(std::move(file), folder));
}

std::shared_ptr<const ModelSource> make_source(Model model) { return std::make_shared<OnnxSource>(std::move(model)); }

}  // namespace camshaft::onnx

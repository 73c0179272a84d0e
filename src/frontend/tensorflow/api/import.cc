#include <set>

#include "frontend/tensorflow/api/queries.h"
#include "frontend/tensorflow/registry.h"

namespace camshaft::tf {
namespace {

void require_addable(const GraphDef& graph, const FunctionDef& function) {
  const std::string& name = function.signature.name;
  const auto existing = graph.functions.find(name);
  const bool clashes = existing != graph.functions.end()
                           ? !std::ranges::equal(existing->second->serialized, function.serialized)
                           : find_signature(graph, name) != nullptr;
  if (clashes) fail(Code::kAlreadyExists, "the graph already has another function or operation type named '{}'", name);
}

bool is_enter(const NodeDef& node) { return is_among(node.op, "Enter RefEnter") && node.attrs.contains("frame_name"); }

class Importer {
 public:
  Importer(Graph& graph, const GraphDef& source, const ImportOptions& options)
      : graph_(graph), target_(*graph.definition()), source_(source), options_(options) {
    for (const NodeDef& node : target_.nodes) {
      if (is_enter(node)) frames_.insert(node.attrs.at("frame_name").as<std::string>());
    }
  }

  ImportResults run() {
    for (const auto& [name, function] : source_.functions) require_addable(target_, *function);
    for (const Operation& operation : options_.control_dependencies) require_member(target_, operation);
    choose_names(choose_prefix());
    ImportResults results{.unmatched_mappings = read_mappings()};
    for (const NodeDef& node : source_.nodes) target_.nodes.add(translated(node));
    for (const std::string& name : options_.return_outputs) results.outputs.push_back(graph_.output(input_for(name)));
    for (const std::string& name : options_.return_operations) results.operations.push_back(graph_.at(name_for(name)));
    return results;
  }

 private:
  bool is_scope_taken(const std::string& scope) const {
    return std::ranges::any_of(
        target_.nodes, [&](const NodeDef& node) { return node.name == scope || node.name.starts_with(scope + '/'); });
  }

  std::string choose_prefix() const {
    if (options_.prefix.empty()) return "";
    require_node_name(options_.prefix);
    const std::string wanted = options_.prefix.substr(0, options_.prefix.find_last_not_of('/') + 1);
    std::string prefix = wanted;
    for (int number = 1; options_.uniquify_prefix && is_scope_taken(prefix); ++number)
      prefix = format("{}_{}", wanted, number);
    return prefix + '/';
  }

  void choose_names(const std::string& prefix) {
    for (const NodeDef& node : source_.nodes) {
      std::string name = node.name;
      for (int number = 1;
           options_.uniquify_names && (target_.nodes.find(prefix + name) || (number > 1 && source_.nodes.find(name)));
           ++number) {
        name = format("{}_{}", node.name, number);
      }
      names_[node.name] = prefix + name;
    }
  }

  std::vector<std::string> read_mappings() {
    std::vector<std::string> unmatched;
    for (const auto& [name, replacement] : options_.input_map) {
      require_member(target_, replacement.operation);
      const TensorName tensor = TensorName::parse(name);
      const NodeDef* node = source_.nodes.find(tensor.node);
      if (node == nullptr) unmatched.push_back(name);
      const std::optional<DataType> type =
          node != nullptr ? NodeView(source_, *node).output_type(tensor.output) : std::nullopt;
      if (type && *type != replacement.type())
        reject("the mapping of '{}': expected {}, got {}", name, to_string(*type), to_string(replacement.type()));
      mapped_[tensor.text()] = input_name(replacement);
    }
    for (const auto& [name, replacement] : options_.control_map) {
      require_member(target_, replacement);
      if (source_.nodes.find(name) == nullptr) unmatched.push_back(name);
    }
    return unmatched;
  }

  const std::string& name_for(const std::string& node) const { return names_.at(source_.nodes.at(node).name); }

  std::string input_for(const std::string& input) const {
    const TensorName tensor = TensorName::parse(input);
    const auto mapped = mapped_.find(tensor.text());
    return mapped != mapped_.end() ? mapped->second : name_for(tensor.node) + input.substr(tensor.node.size());
  }

  /// Loops are told apart by the names of their frames, and colocation names other nodes.
  void translate_attrs(NodeDef& node) const {
    if (is_enter(node)) {
      auto frame = node.attrs["frame_name"].as<std::string>();
      if (frames_.contains(frame)) node.attrs["frame_name"] = format("{}_{}", frame, first_node_);
    }
    if (!node.attrs.contains("_class")) return;
    constexpr std::string_view kMark = "loc:@";
    std::vector<std::string> groups = node.attrs["_class"].as_list<std::string>();
    for (std::string& group : groups) {
      const auto renamed = group.starts_with(kMark) ? names_.find(group.substr(kMark.size())) : names_.end();
      if (renamed != names_.end()) group = std::string(kMark) + renamed->second;
    }
    node.attrs["_class"] = groups;
  }

  NodeDef translated(NodeDef node) const {
    node.name = names_.at(node.name);
    if (node.device.empty()) node.device = options_.default_device;
    bool inherits_controls = false;
    for (std::string& input : node.inputs) {
      inherits_controls |= !mapped_.contains(TensorName::parse(input).text());
      input = input_for(input);
    }
    for (std::string& control : node.controls) {
      const auto mapped = options_.control_map.find(control);
      inherits_controls |= mapped == options_.control_map.end();
      control = mapped != options_.control_map.end() ? mapped->second.name() : name_for(control);
    }
    for (const Operation& operation : options_.control_dependencies) {
      if (!inherits_controls) node.controls.push_back(operation.name());
    }
    translate_attrs(node);
    return node;
  }

  Graph& graph_;
  GraphDef& target_;
  const GraphDef& source_;
  const ImportOptions& options_;
  size_t first_node_ = target_.nodes.size();
  std::set<std::string> frames_;
  std::unordered_map<std::string, std::string> names_;
  std::unordered_map<std::string, std::string> mapped_;
};

}  // namespace

ImportResults Graph::import_graph_def(Bytes bytes, const ImportOptions& options) {
  const std::shared_ptr<const Blob> blob = Blob::copy(bytes);
  GraphDef& graph = *definition_;
  const std::scoped_lock lock(graph.mutex);
  const size_t old_size = graph.nodes.size();
  try {
    const std::shared_ptr<const GraphDef> source = GraphDef::parse(blob->bytes(), blob);
    ImportResults results = Importer(*this, *source, options).run();
    graph.functions.insert(source->functions.begin(), source->functions.end());
    graph.gradients.insert(source->gradients.begin(), source->gradients.end());
    graph.min_consumer = std::max(graph.min_consumer, source->min_consumer);
    // Parsing brought older placeholders up to date, and their version would undo that on export.
    if (source->producer > GraphDef::kLastAmbiguousProducer)
      graph.producer = std::min(graph.producer, source->producer);
    return results;
  } catch (const Error& error) {
    graph.nodes.truncate(old_size);
    reject("cannot import the GraphDef: {}", error.what());
  }
}

void Graph::add_function(const Function& function, const std::optional<Function>& gradient) {
  const std::scoped_lock lock(definition_->mutex);
  require_addable(*definition_, *function.definition());
  if (gradient) {
    add_function(*gradient);
    definition_->gradients[function.name()] = gradient->name();
  }
  definition_->functions.emplace(function.name(), function.definition());
}

}  // namespace camshaft::tf

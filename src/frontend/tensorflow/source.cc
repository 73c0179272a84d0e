#include "frontend/tensorflow/source.h"

#include "frontend/tensorflow/inlined_size.h"
#include "frontend/tensorflow/registry.h"
#include "ir/host_operation.h"
#include "ops/math.h"

namespace camshaft::tf {
namespace {

/// Results that training, saving and control flow leave unread.
constexpr std::string_view kNoOutputs =
    "Assign AssignAdd AssignSub IsVariableInitialized VarIsInitializedOp Switch Exit Enter Shape Rank Size";

bool is_likely_output(const GraphDef& graph, const NodeDef& node) {
  if (is_among(node.op, kNoOutputs) || node.op.starts_with("Apply") || node.op.ends_with("Summary")) return false;
  if (node.name.starts_with("save/") || node.name.starts_with("gradients/") || node.inputs.empty()) return false;
  const NodeDef* source = graph.nodes.find(TensorName::parse(node.inputs[0]).node);
  if (node.op == "Identity" && source != nullptr && is_among(source->op, "Switch Const Variable VariableV2"))
    return false;
  const NodeView view(graph, node);
  return !view.is_known() || !view.signature().outputs.empty();
}

/// The names of the nodes whose results hang on a placeholder.
std::set<std::string_view> reached_from_placeholders(const GraphDef& graph) {
  std::unordered_map<std::string, std::vector<const NodeDef*>> readers;
  std::vector<const NodeDef*> pending;
  for (const NodeDef& node : graph.nodes) {
    for (const std::string& input : node.inputs) readers[TensorName::parse(input).node].push_back(&node);
    if (is_placeholder(node)) pending.push_back(&node);
  }
  std::set<std::string_view> reached;
  while (!pending.empty()) {
    const NodeDef& node = *pending.back();
    pending.pop_back();
    if (reached.insert(node.name).second) std::ranges::copy(readers[node.name], std::back_inserter(pending));
  }
  return reached;
}

std::vector<std::string> likely_outputs(const GraphDef& graph) {
  std::set<std::string> read;
  for (const NodeDef& node : graph.nodes) {
    for (const std::string& input : node.inputs) read.insert(TensorName::parse(input).node);
    read.insert(node.controls.begin(), node.controls.end());
  }
  const std::set<std::string_view> reached = reached_from_placeholders(graph);
  std::vector<std::string> outputs;
  for (const NodeDef& node : graph.nodes) {
    if (read.contains(node.name) || (!reached.empty() && !reached.contains(node.name)) ||
        !is_likely_output(graph, node))
      continue;
    outputs.push_back(node.name + ":0");
  }
  return outputs;
}

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.info.name);
  return names;
}

}  // namespace

Port port_of(const GraphDef& graph, const std::string& tensor) {
  const TensorName name = TensorName::parse(tensor);
  const NodeView view(graph, graph.nodes.at(name.node));
  Port port{.info = {.name = name.text()}, .tensor = name.text()};
  if (const std::optional<DataType> type = view.output_type(name.output)) port.info.dtype = find_dtype(*type);
  if (is_placeholder(view.node()) && view.find("shape") != nullptr)
    port.info.shape = view.get<PartialShape>("shape").sizes();
  port.info.has_default = view.op() == "PlaceholderWithDefault";
  return port;
}

Interface guess_interface(const GraphDef& graph) {
  Interface interface{.is_open = true};
  const std::vector<std::string> outputs = likely_outputs(graph);
  for (const std::string& output : outputs) interface.outputs.push_back(port_of(graph, output));
  std::set<const NodeDef*> needed;
  for (const Step& step : prune_graph(graph, {}, outputs, {}).steps) needed.insert(step.node);
  for (const NodeDef& node : graph.nodes) {
    if (is_placeholder(node) && needed.contains(&node)) interface.inputs.push_back(port_of(graph, node.name));
  }
  interface.metadata["format"] = "TensorFlow GraphDef";
  return interface;
}

GraphSource::GraphSource(Environment environment, Interface interface)
    : environment_(std::move(environment)), interface_(std::move(interface)) {
  for (const Port& port : interface_.inputs) inputs_.push_back(port.info);
  for (const Port& port : interface_.outputs) outputs_.push_back(port.info);
}

std::string GraphSource::canonical_name(const std::string& name) const {
  return interface_.is_open ? TensorName::parse(name).text() : name;
}

std::map<std::string, std::string> GraphSource::metadata() const {
  std::map<std::string, std::string> metadata = interface_.metadata;
  metadata["producer_version"] = std::to_string(environment_.graph->producer);
  return metadata;
}

std::map<std::string, int64_t> GraphSource::operator_counts() const {
  const GraphDef& graph = *environment_.graph;
  const std::scoped_lock lock(graph.mutex);
  std::map<std::string, int64_t> counts;
  for_each_reached_node(graph, cut({.outputs = names_of(interface_.outputs)}).plan,
                        [&](const NodeView& node) { ++counts[node.op()]; });
  return counts;
}

std::vector<std::string> GraphSource::unsupported_operators() const {
  const std::scoped_lock lock(environment_.graph->mutex);
  return unknown_operations(*environment_.graph, cut({.outputs = names_of(interface_.outputs)}).plan);
}

Port GraphSource::find_port(const std::vector<Port>& ports, const std::string& name) const {
  for (const Port& port : ports) {
    if (port.info.name == name) return port;
  }
  if (interface_.is_open) return port_of(*environment_.graph, name);
  fail(Code::kNotFound, "the signature has no {} '{}'; it has {}", &ports == &interface_.inputs ? "input" : "output",
       name, quote_names(names_of(ports)));
}

GraphSource::Cut GraphSource::cut(const LoweringRequest& request) const {
  Cut cut;
  std::vector<std::string> fed, fetched;
  for (const std::string& name : request.feeds.value_or(names_of(interface_.inputs))) {
    Port port = find_port(interface_.inputs, name);
    // Ahead of any run, a frozen graph's defaults become constants unless they were given a shape.
    const bool has_shape =
        std::ranges::any_of(request.profiles, [&](const Profile& profile) { return profile.contains(name); });
    if (std::exchange(port.info.has_default, false) && !request.feeds && interface_.is_open && !has_shape) continue;
    fed.push_back(TensorName::parse(port.tensor).text());
    cut.inputs.push_back(std::move(port.info));
  }
  for (const auto& [tensor, value] : environment_.bound) {
    if (std::ranges::count(fed, tensor) > 0) continue;
    fed.push_back(tensor);
    cut.constants.push_back(value);
  }
  for (const std::string& name : request.outputs) fetched.push_back(find_port(interface_.outputs, name).tensor);
  cut.plan = prune_graph(*environment_.graph, fed, fetched, interface_.targets);
  return cut;
}

std::unique_ptr<Module> GraphSource::lower(const LoweringRequest& given) const {
  LoweringRequest request = given;
  for (Profile& profile : request.profiles) {
    for (const auto& [name, range] : std::exchange(profile, {})) profile[canonical_name(name)] = range;
  }
  const GraphDef& graph = *environment_.graph;
  const std::scoped_lock lock(graph.mutex);
  Cut part = cut(request);
  require_few_inlined_nodes(graph, part.plan);
  find_control_flow(graph, part.plan);
  while (true) {
    auto module = std::make_unique<Module>();
    module->profiles = request.profiles;
    module->metadata = metadata();
    module->sources = graph.blobs;
    module->resources = environment_.resources;
    Values feeds = ops::declare_inputs(*module, part.inputs, request.assumptions);
    for (const Tensor& value : part.constants) feeds.push_back(ops::constant(*module, value));

    Lowering lowering(*module, environment_, part.plan);
    const Values results = PlanLowering(lowering, part.plan, feeds).run(part.plan.results);
    if (lowering.variables().is_stale()) continue;
    for (size_t i = 0; i < results.size(); ++i) {
      if (lowering.find_handle(results[i]) != nullptr)
        reject("'{}' is a resource's handle, which cannot be fetched", request.outputs[i]);
      module->add_output(request.outputs[i], results[i]);
    }
    const std::scoped_lock frozen_lock(frozen_mutex_);
    frozen_.insert(lowering.variables().frozen().begin(), lowering.variables().frozen().end());
    return module;
  }
}

bool GraphSource::is_stale() const {
  const std::scoped_lock lock(frozen_mutex_);
  return thaw_changed(*environment_.resources, frozen_);
}

bool looks_like_graph_def(Bytes bytes) {
  try {
    for (WireReader field(bytes); field.next();) {
      if (field.tag() != 1) continue;
      const Bytes node = field.bytes();
      return !bytes_field(node, 1).empty() && !bytes_field(node, 2).empty();
    }
  } catch (const Error&) {
    // Any other kind of file.
  }
  return false;
}

std::shared_ptr<const ModelSource> open_graph_def(const std::shared_ptr<const Blob>& blob) {
  const std::shared_ptr<const GraphDef> graph = GraphDef::parse(blob->bytes(), blob);
  return std::make_shared<GraphSource>(
      Environment{.graph = graph, .resources = std::make_shared<ResourceStore>(), .folder = std::filesystem::path()},
      guess_interface(*graph));
}

}  // namespace camshaft::tf

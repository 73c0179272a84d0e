#include "frontend/tensorflow/graph_def.h"

#include <charconv>
#include <protozero/pbf_writer.hpp>

#include "base/format.h"
#include "frontend/node_limit.h"

namespace camshaft::tf {
namespace {

NodeDef parse_node(Bytes message, const std::shared_ptr<const Blob>& blob) {
  NodeDef node{.attrs = parse_attrs(message, 5, blob)};
  for (WireReader field(message); field.next();) {
    if (field.tag() == 1) node.name = field.text();
    if (field.tag() == 2) node.op = field.text();
    if (field.tag() == 4) node.device = field.text();
    if (field.tag() != 3) continue;
    std::string input = field.text();
    require_text(input, "the name of an input");
    input.starts_with('^') ? node.controls.push_back(input.substr(1)) : node.inputs.push_back(std::move(input));
  }
  require_text(node.name, "the name of a node");
  require_text(node.op, "the type of a node");
  return node;
}

void forget_empty_shape(NodeDef& node) {
  const auto shape = node.attrs.find("shape");
  if (shape != node.attrs.end() && shape->second.as<PartialShape>().rank() == 0) shape->second = PartialShape();
}

void parse_library(Bytes message, const std::shared_ptr<const Blob>& blob, GraphDef& graph) {
  for (const Bytes entry : repeated_field(message, 1)) {
    const std::shared_ptr<const FunctionDef> function = FunctionDef::parse(entry, blob);
    graph.functions[function->signature.name] = function;
  }
  for (const Bytes entry : repeated_field(message, 2)) graph.gradients[text_field(entry, 1)] = text_field(entry, 2);
}

}  // namespace

std::string NodeDef::serialize() const {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  writer.add_string(1, name);
  writer.add_string(2, op);
  for (const std::string& input : inputs) writer.add_string(3, input);
  for (const std::string& control : controls) writer.add_string(3, '^' + control);
  if (!device.empty()) writer.add_string(4, device);
  return bytes + serialize_attrs(5, attrs);
}

const NodeDef& NodeTable::add(NodeDef node) {
  if (by_name_.contains(node.name)) reject("the graph already has a node named '{}'", node.name);
  const NodeDef& added = nodes_.emplace_back(std::move(node));
  by_name_[added.name] = &added;
  return added;
}

const NodeDef* NodeTable::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

const NodeDef& NodeTable::at(std::string_view name) const {
  if (const NodeDef* node = find(name)) return *node;
  std::vector<std::string> similar;
  for (const NodeDef& node : nodes_) {
    if (node.name.find(name.substr(name.rfind('/') + 1)) != node.name.npos) similar.push_back(node.name);
  }
  fail(Code::kNotFound, "the graph has no node named '{}'{}", name,
       similar.empty() ? "" : "; it has " + quote_names(similar));
}

void NodeTable::truncate(size_t count) {
  for (; nodes_.size() > count; nodes_.pop_back()) by_name_.erase(nodes_.back().name);
}

std::shared_ptr<const FunctionDef> FunctionDef::parse(Bytes message, std::shared_ptr<const Blob> blob) {
  const auto function = std::make_shared<FunctionDef>();
  function->signature = Signature::parse(bytes_field(message, 1));
  require_text(function->signature.name, "the name of a function");
  require_node_limit(message, 3);
  for (const Bytes node : repeated_field(message, 3)) function->nodes.add(parse_node(node, blob));
  std::map<std::string, std::string> results;
  for (const Bytes entry : repeated_field(message, 4)) results[text_field(entry, 1)] = text_field(entry, 2);
  for (const Argument& output : function->signature.outputs) function->results.push_back(results[output.name]);
  for (const Bytes entry : repeated_field(message, 6)) function->targets.push_back(text_field(entry, 2));
  function->attrs = parse_attrs(message, 5, blob);
  function->serialized = message;
  function->blob = std::move(blob);
  return function;
}

std::shared_ptr<GraphDef> GraphDef::parse(Bytes message, const std::shared_ptr<const Blob>& blob) {
  const auto graph = std::make_shared<GraphDef>();
  const Bytes versions = bytes_field(message, 4);
  graph->producer = static_cast<int>(integer_field(versions, 1));
  graph->min_consumer = static_cast<int>(integer_field(versions, 2));
  graph->blobs = {blob};
  require_node_limit(message, 1);
  for (const Bytes entry : repeated_field(message, 1)) {
    NodeDef node = parse_node(entry, blob);
    if (graph->producer <= kLastAmbiguousProducer && node.op == "Placeholder") forget_empty_shape(node);
    graph->nodes.add(std::move(node));
  }
  for (const Bytes library : repeated_field(message, 2)) parse_library(library, blob, *graph);
  return graph;
}

std::string GraphDef::serialize() const {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const NodeDef& node : nodes) writer.add_message(1, node.serialize());
  {
    protozero::pbf_writer library(writer, 2);
    for (const auto& [name, function] : functions) library.add_message(1, std::string(as_text(function->serialized)));
    for (const auto& [name, gradient] : gradients) {
      protozero::pbf_writer entry(library, 2);
      entry.add_string(1, name);
      entry.add_string(2, gradient);
    }
  }
  protozero::pbf_writer versions(writer, 4);
  versions.add_int32(1, producer);
  versions.add_int32(2, min_consumer);
  versions.commit();
  return bytes;
}

TensorName TensorName::parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  TensorName name{.node = std::string(text.substr(0, colon))};
  if (colon == text.npos) return name;
  const auto [end, error] = std::from_chars(text.data() + colon + 1, text.data() + text.size(), name.output);
  if (error != std::errc() || end != text.data() + text.size() || name.output < 0) {
    reject("expected a tensor's name such as 'node' or 'node:0', got '{}'", text);
  }
  return name;
}

Attrs parse_attrs(Bytes message, uint32_t tag, const std::shared_ptr<const void>& owner) {
  Attrs attrs;
  for (const Bytes entry : repeated_field(message, tag))
    attrs[text_field(entry, 1)] = AttrValue::parse(bytes_field(entry, 2), owner);
  return attrs;
}

std::string serialize_attrs(uint32_t tag, const Attrs& attrs) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const auto& [name, value] : attrs) {
    protozero::pbf_writer entry(writer, tag);
    entry.add_string(1, name);
    entry.add_message(2, as_text(value.serialized()).data(), value.serialized().size());
  }
  return bytes;
}

}  // namespace camshaft::tf

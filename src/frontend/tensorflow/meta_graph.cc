#include "frontend/tensorflow/meta_graph.h"

#include "base/naming_file.h"

namespace camshaft::tf {
namespace {

constexpr std::string_view kDefaultSignature = "serving_default";

/// A map field, whose order in a file is arbitrary.
std::map<std::string, Bytes> map_field(Bytes message, uint32_t tag) {
  std::map<std::string, Bytes> entries;
  for (const Bytes entry : repeated_field(message, tag)) entries[text_field(entry, 1)] = bytes_field(entry, 2);
  return entries;
}

std::vector<std::string> texts_of(Bytes message, uint32_t tag) {
  std::vector<std::string> texts;
  for (const Bytes text : repeated_field(message, tag)) texts.emplace_back(as_text(text));
  return texts;
}

std::vector<std::string> tags_of(Bytes meta_graph) {
  std::vector<std::string> tags = texts_of(bytes_field(meta_graph, 1), 4);
  std::ranges::sort(tags);
  return tags;
}

Bytes choose_meta_graph(const std::vector<Bytes>& all, std::vector<std::string> tags) {
  if (tags.empty() && all.size() == 1) return all[0];
  if (tags.empty()) tags = {"serve"};
  std::ranges::sort(tags);
  for (const Bytes meta_graph : all) {
    if (tags_of(meta_graph) == tags) return meta_graph;
  }
  fail(Code::kNotFound, "no graph is tagged {}; the tag sets are {}", quote_names(tags),
       join(all, ", ", [](Bytes meta_graph) { return '{' + quote_names(tags_of(meta_graph)) + '}'; }));
}

/// A sparse or ragged tensor becomes one port for each of its parts: "ids/0", "ids/1" and so on.
void add_ports(const std::string& name, Bytes info, std::vector<Port>& ports) {
  const auto add = [&](std::string port_name, Bytes plain) {
    const std::vector<Bytes> shape = repeated_field(plain, 3);
    ports.push_back({{.name = std::move(port_name),
                      .dtype = find_dtype(static_cast<DataType>(integer_field(plain, 2))),
                      .shape = shape.empty() ? std::nullopt : PartialShape::parse(shape.back()).sizes()},
                     text_field(plain, 1)});
  };
  if (!bytes_field(info, 1).empty()) return add(name, info);
  for (int part = 0; const Bytes component : repeated_field(bytes_field(info, 5), 2))
    add(format("{}/{}", name, part++), component);
  if (const Bytes sparse = bytes_field(info, 4); !sparse.empty()) {
    for (int part = 0; const uint32_t tag : {2, 1, 3})
      ports.push_back({{.name = format("{}/{}", name, part++)}, text_field(sparse, tag)});
  }
}

Interface parse_signature(Bytes message, const GraphDef& graph) {
  Interface interface;
  for (const auto& [name, info] : map_field(message, 1)) add_ports(name, info, interface.inputs);
  for (const auto& [name, info] : map_field(message, 2)) add_ports(name, info, interface.outputs);
  for (Port& input : interface.inputs) {
    const NodeDef* node = graph.nodes.find(TensorName::parse(input.tensor).node);
    input.info.has_default = node != nullptr && node->op == "PlaceholderWithDefault";
  }
  interface.metadata["method"] = text_field(message, 3);
  return interface;
}

std::string describe_ports(const std::vector<Port>& ports) {
  return join(ports, ", ", [](const Port& port) { return port.info.name + ": " + describe_type(port.info); });
}

void read_entry_points(Bytes message, MetaGraph& meta) {
  std::map<std::string, Bytes> collections = map_field(message, 4);
  for (const auto& [name, signature] : map_field(message, 5)) {
    Interface interface = parse_signature(signature, *meta.graph);
    if (name == "__saved_model_init_op") {
      for (const Port& port : interface.outputs) meta.initializers.push_back(port.tensor);
    }
    if (!name.starts_with("__saved_model_")) meta.signatures[name] = std::move(interface);
  }
  for (const char* key : {"saved_model_main_op", "legacy_init_op", "table_initializer"}) {
    if (meta.initializers.empty()) meta.initializers = texts_of(bytes_field(collections[key], 1), 1);
  }
  std::vector<Bytes> assets = repeated_field(message, 6);
  if (assets.empty()) {
    for (const Bytes any : repeated_field(bytes_field(collections["saved_model_assets"], 5), 1))
      assets.push_back(bytes_field(any, 2));
  }
  for (const Bytes asset : assets) {
    meta.assets[TensorName::parse(text_field(bytes_field(asset, 1), 1)).text()] =
        Tensor::scalar((meta.folder / "assets" / text_field(asset, 2)).string());
  }
}

}  // namespace

MetaGraph MetaGraph::read(const std::filesystem::path& folder, std::vector<std::string> tags) {
  const std::filesystem::path file = folder / "saved_model.pb";
  if (!std::filesystem::exists(file)) {
    if (std::filesystem::exists(folder / "saved_model.pbtxt")) {
      fail(Code::kUnimplemented, "'{}' is a SavedModel in text format; save it with as_text=False", folder.string());
    }
    fail(Code::kNotFound, "'{}' is not a SavedModel folder, since it holds no saved_model.pb", folder.string());
  }
  const std::shared_ptr<const Blob> blob = Blob::map(file);
  MetaGraph meta{.folder = std::filesystem::canonical(folder)};
  naming_file(file, [&] {
    meta.serialized = choose_meta_graph(repeated_field(blob->bytes(), 2), std::move(tags));
    meta.tags = tags_of(meta.serialized);
    meta.graph = GraphDef::parse(bytes_field(meta.serialized, 2), blob);
    meta.restorer_input = text_field(bytes_field(meta.serialized, 3), 1);
    meta.restorer = text_field(bytes_field(meta.serialized, 3), 3);
    read_entry_points(meta.serialized, meta);
  });
  return meta;
}

Interface MetaGraph::interface(const std::string& signature) const {
  std::string name = signature;
  if (name.empty()) name = signatures.size() == 1 ? signatures.begin()->first : kDefaultSignature;
  std::vector<std::string> names;
  for (const auto& entry : signatures) names.push_back(entry.first);
  if (!signatures.contains(name) && !(signatures.empty() && signature.empty())) {
    fail(Code::kNotFound, "'{}' has no signature '{}'; choose one of {}", folder.string(), name, quote_names(names));
  }
  Interface chosen = signatures.empty() ? guess_interface(*graph) : signatures.at(name);
  chosen.metadata["format"] = "TensorFlow SavedModel";
  chosen.metadata["tags"] = join(tags, ", ", std::identity());
  if (!signatures.empty()) chosen.metadata["signature"] = name;
  for (const auto& [other, ports] : signatures) {
    chosen.metadata["signature " + other] =
        format("({}) -> ({})", describe_ports(ports.inputs), describe_ports(ports.outputs));
  }
  return chosen;
}

}  // namespace camshaft::tf

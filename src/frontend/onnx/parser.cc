// Field numbers are those of onnx.proto.
#include "frontend/onnx/parser.h"

#include "base/format.h"
#include "base/wire.h"
#include "frontend/node_limit.h"
#include "frontend/onnx/tensor_reader.h"

namespace camshaft::onnx {
namespace {

// Before this version every initializer had to be listed as an input too.
constexpr int64_t kFirstIrVersionWithDefaults = 4;

void require_shallow(int depth) {
  if (depth > Module::kMaxNesting) reject("graphs or types nest more than {} deep", Module::kMaxNesting);
}

std::string read_domain(WireReader& field) {
  std::string domain = field.text();
  return domain == "ai.onnx" ? "" : domain;
}

void read_opset(Bytes message, Opsets& opsets) {
  std::string domain;
  int64_t version = 0;
  for (WireReader field(message); field.next();) {
    if (field.tag() == 1) domain = read_domain(field);
    if (field.tag() == 2) version = field.integer();
  }
  opsets[domain] = std::max(opsets[domain], version);
}

void read_dimension(Bytes message, TensorInfo& info) {
  int64_t size = TensorInfo::kDynamic;
  std::string name;
  for (WireReader field(message); field.next();) {
    if (field.tag() == 1) size = std::max(field.integer(), TensorInfo::kDynamic);
    if (field.tag() == 2) name = field.text();
  }
  info.shape->push_back(size);
  info.axis_names.push_back(name);
}

void read_tensor_type(Bytes message, TensorInfo& info) {
  for (WireReader field(message); field.next();) {
    if (field.tag() == 1) {
      if (const int64_t code = field.integer(); code != 0) info.dtype = dtype_from_code(code);
    } else if (field.tag() == 2) {
      info.shape.emplace();
      info.axis_names.clear();
      for (WireReader axis(field.bytes()); axis.next();) {
        if (axis.tag() == 1) read_dimension(axis.bytes(), info);
      }
    }
  }
}

/// The outermost container decides the kind, and the innermost tensor the element type and shape.
void read_type(Bytes message, TensorInfo& info, int depth) {
  require_shallow(depth);
  const auto read_member = [&](Bytes container, uint32_t tag, Datum::Kind kind) {
    if (info.kind == Datum::Kind::kTensor) info.kind = kind;
    for (WireReader field(container); field.next();) {
      if (field.tag() == tag) read_type(field.bytes(), info, depth + 1);
    }
  };
  for (WireReader field(message); field.next();) {
    if (field.tag() == 1 || field.tag() == 8) read_tensor_type(field.bytes(), info);
    if (field.tag() == 4) read_member(field.bytes(), 1, Datum::Kind::kSequence);
    if (field.tag() == 5) {
      read_member(field.bytes(), 2, Datum::Kind::kMap);
      info.shape.reset();
      info.axis_names.clear();
    }
    if (field.tag() == 9) {
      info.is_optional = true;
      read_member(field.bytes(), 1, Datum::Kind::kTensor);
    }
  }
}

TensorInfo read_value_info(Bytes message) {
  TensorInfo info;
  for (WireReader field(message); field.next();) {
    if (field.tag() == 1) info.name = field.text();
    if (field.tag() == 2) read_type(field.bytes(), info, 0);
  }
  return info;
}

template <class T>
std::vector<T>& list_in(std::optional<Attribute>& attribute) {
  if (!attribute || !std::holds_alternative<std::vector<T>>(*attribute)) attribute = std::vector<T>();
  return std::get<std::vector<T>>(*attribute);
}

/// Writers may leave out a value that is zero or empty.
std::optional<Attribute> empty_attribute(int64_t type) {
  // clang-format off
  switch (type) {
    case 1: return 0.0;
    case 2: return int64_t{0};
    case 3: return std::string();
    case 6: return std::vector<double>();
    case 7: return std::vector<int64_t>();
    case 8: return std::vector<std::string>();
    default: return std::nullopt;
  }
  // clang-format on
}

class Parser {
 public:
  explicit Parser(TensorReader tensors) : tensors_(std::move(tensors)) {}

  Model read_model(Bytes message) {
    Model model;
    std::optional<Bytes> graph;
    std::vector<Bytes> functions;
    int64_t ir_version = 0;
    for (WireReader field(message); field.next();) {
      // clang-format off
      switch (field.tag()) {
        case 1: ir_version = field.integer(); break;
        case 2: model.metadata["producer_name"] = field.text(); break;
        case 3: model.metadata["producer_version"] = field.text(); break;
        case 4: model.metadata["domain"] = field.text(); break;
        case 5: model.metadata["model_version"] = std::to_string(field.integer()); break;
        case 6: model.metadata["doc_string"] = field.text(); break;
        case 7: graph = field.bytes(); break;
        case 8: read_opset(field.bytes(), model.opsets); break;
        case 14: model.metadata.insert(read_string_pair(field.bytes())); break;
        case 25: functions.push_back(field.bytes()); break;
        default: break;
      }
      // clang-format on
    }
    if (!graph) fail(Code::kDataLoss, "the model holds no graph; the file may be truncated");
    if (model.opsets.empty()) {
      // Opsets follow the graph in the file, and were first required in IR version 3.
      if (ir_version >= 3) fail(Code::kDataLoss, "the model names no operator set; the file may be truncated");
      model.opsets[""] = 1;
    }
    lists_weights_as_inputs_ = ir_version < kFirstIrVersionWithDefaults;
    model.metadata["ir_version"] = std::to_string(ir_version);
    model.graph = read_graph(*graph, 0);
    for (const Bytes function : functions) model.functions.push_back(read_function(function));
    return model;
  }

 private:
  Graph read_graph(Bytes message, int depth) {
    require_shallow(depth);
    require_node_limit(message, 1);
    Graph graph;
    const auto add_weight = [&](NamedTensor weight) { graph.weights[weight.name] = std::move(weight.value); };
    for (WireReader field(message); field.next();) {
      // clang-format off
      switch (field.tag()) {
        case 1: graph.nodes.push_back(read_node(field.bytes(), depth)); break;
        case 2: graph.name = field.text(); break;
        case 5: add_weight(tensors_.read(field.bytes())); break;
        case 11: graph.inputs.push_back(read_value_info(field.bytes())); break;
        case 12: graph.outputs.push_back(read_value_info(field.bytes())); break;
        case 15: add_weight(tensors_.read_sparse(field.bytes())); break;
        default: break;
      }
      // clang-format on
    }
    if (lists_weights_as_inputs_) {
      std::erase_if(graph.inputs, [&](const TensorInfo& input) { return graph.weights.contains(input.name); });
    }
    return graph;
  }

  Node read_node(Bytes message, int depth) {
    Node node;
    for (WireReader field(message); field.next();) {
      // clang-format off
      switch (field.tag()) {
        case 1: node.inputs.push_back(field.text()); break;
        case 2: node.outputs.push_back(field.text()); break;
        case 3: node.name = field.text(); break;
        case 4: node.op_type = field.text(); break;
        case 5: read_attribute(field.bytes(), node.attributes, depth); break;
        case 7: node.domain = read_domain(field); break;
        case 8: node.overload = field.text(); break;
        default: break;
      }
      // clang-format on
    }
    return node;
  }

  void read_attribute(Bytes message, AttributeMap& attributes, int depth) {
    std::string name;
    std::string reference;
    std::optional<Attribute> value;
    std::vector<float> floats;
    int64_t type = 0;
    for (WireReader field(message); field.next();) {
      // clang-format off
      switch (field.tag()) {
        case 1: name = field.text(); break;
        case 2: value = double{field.real32()}; break;
        case 3: value = field.integer(); break;
        case 4: value = field.text(); break;
        case 5: value = tensors_.read(field.bytes()).value; break;
        case 6: value = std::make_shared<const Graph>(read_graph(field.bytes(), depth + 1)); break;
        case 7: field.append_to(floats); break;
        case 8: field.append_to(list_in<int64_t>(value)); break;
        case 9: list_in<std::string>(value).push_back(field.text()); break;
        case 14: read_type(field.bytes(), std::get<TensorInfo>(value.emplace(TensorInfo())), 0); break;
        case 20: type = field.integer(); break;
        case 21: reference = field.text(); break;
        case 22: value = tensors_.read_sparse(field.bytes()).value; break;
        default: break;
      }
      // clang-format on
    }
    if (!floats.empty()) value = std::vector<double>(floats.begin(), floats.end());
    if (!reference.empty()) value = AttributeReference{reference};
    if (!value) value = empty_attribute(type);
    if (value) attributes[name] = *std::move(value);
  }

  Function read_function(Bytes message) {
    require_node_limit(message, 7);
    Function function;
    for (WireReader field(message); field.next();) {
      // clang-format off
      switch (field.tag()) {
        case 1: function.name = field.text(); break;
        case 4: function.body.inputs.push_back({.name = field.text()}); break;
        case 5: function.body.outputs.push_back({.name = field.text()}); break;
        case 7: function.body.nodes.push_back(read_node(field.bytes(), 0)); break;
        case 9: read_opset(field.bytes(), function.opsets); break;
        case 10: function.domain = read_domain(field); break;
        case 11: read_attribute(field.bytes(), function.defaults, 0); break;
        case 13: function.overload = field.text(); break;
        default: break;
      }
      // clang-format on
    }
    return function;
  }

  TensorReader tensors_;
  bool lists_weights_as_inputs_ = false;
};

}  // namespace

Model parse_model(std::shared_ptr<const Blob> file, std::optional<std::filesystem::path> data_folder) {
  const Bytes bytes = file->bytes();
  return Parser(TensorReader(std::move(file), std::move(data_folder))).read_model(bytes);
}

}  // namespace camshaft::onnx

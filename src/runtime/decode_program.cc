#include <algorithm>

#include "base/wire.h"
#include "ir/host_operation.h"
#include "runtime/portable_program.h"
#include "runtime/program_fields.h"

namespace camshaft {
namespace {

void expect(bool holds, std::string_view what) {
  if (!holds) fail(Code::kDataLoss, "the engine is damaged: its program has {}", what);
}

template <class T>
const T& entry_of(const std::vector<T>& table, int64_t number) {
  expect(number >= 0 && number < std::ssize(table), "a reference to nothing");
  return table[number];
}

template <class T>
T known(std::optional<T> found, std::string_view kind, const std::string& name) {
  if (!found) fail(Code::kUnimplemented, "the engine uses the {} '{}', which needs a later Camshaft", kind, name);
  return *found;
}

template <class Enum, size_t kCount>
Enum by_name(const std::array<std::string_view, kCount>& names, std::string_view kind, const std::string& name) {
  const auto* found = std::ranges::find(names, name);
  return known(found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin())), kind,
               name);
}

Sizes integers(WireReader& field) {
  Sizes values;
  field.append_to(values);
  return values;
}

DType read_dtype(WireReader& field) {
  const std::string name = field.text();
  return known(dtype_from_name(name), "type", name);
}

class Decoder {
 public:
  explicit Decoder(const PortableProgram& program) : program_(program) {}

  std::unique_ptr<Module> run() && {
    for (WireReader field(as_bytes(program_.encoded)); field.next();) {
      switch (field.tag()) {
        case stored::program::kSymbol:
          module_->new_symbol(field.text());
          break;
        case stored::program::kSize:
          sizes_.push_back(read_size(field.bytes()));
          break;
        case stored::program::kOrigin:
          origins_.push_back(read_origin(field.bytes()));
          break;
        case stored::program::kInput:
          module_->inputs.push_back(read_input(field.bytes()));
          break;
        case stored::program::kMain:
          read_graph(field.bytes(), module_->main);
          break;
        case stored::program::kOutputName:
          module_->output_names.push_back(field.text());
          break;
        case stored::program::kProfile:
          module_->profiles.push_back(read_profile(field.bytes()));
          break;
        case stored::program::kMetadata:
          module_->metadata.insert(read_pair(field.bytes()));
          break;
        default:
          break;
      }
    }
    expect(module_->inputs.size() == module_->main.parameters.size(), "inputs that do not match its graph");
    expect(module_->output_names.size() == module_->main.results.size(), "outputs that do not match its graph");
    for (size_t i = 0; i < module_->inputs.size(); ++i)
      describe_input(module_->inputs[i], module_->main.parameters[i].type());
    module_->sources = program_.sources;
    module_->resources = program_.resources;
    return std::move(module_);
  }

 private:
  static void describe_input(ModuleInput& input, const Type& type) {
    input.type = type;
    input.info.dtype = type.dtype;
    input.info.kind = type.kind;
    input.info.is_optional = type.is_optional;
    if (type.is_ranked) input.info.shape.emplace();
    for (const Dim& dim : type.shape) {
      expect(type.is_ranked && (dim.is_constant() || dim.as_symbol()), "an input with a computed size");
      input.info.shape->push_back(dim.is_constant() ? dim.value() : TensorInfo::kDynamic);
    }
  }

  Shape sizes(WireReader& field) const {
    Shape dims;
    for (const int64_t number : integers(field)) dims.push_back(entry_of(sizes_, number));
    return dims;
  }

  Values values(WireReader& field) const {
    Values found;
    for (const int64_t number : integers(field)) found.push_back(entry_of(values_, number));
    expect(std::ranges::count(found, Value()) == 0, "a value that is read outside its region");
    return found;
  }

  Dim read_size(Bytes message) const {
    std::string operation;
    Sizes numbers;
    Shape operands;
    for (WireReader field(message); field.next();) {
      if (field.tag() == stored::size::kOperation) operation = field.text();
      else if (field.tag() == stored::size::kNumbers) numbers = integers(field);
      else if (field.tag() == stored::size::kOperands) operands = sizes(field);
    }
    if (operation == "polynomial") {
      Dim sum = 0;
      int64_t factor = 0;
      for (size_t i = 0; i + 1 < numbers.size(); i += 2) {
        Dim term = numbers[i];
        for (int64_t left = numbers[i + 1]; left > 0; --left) term = term * entry_of(operands, factor++);
        sum = sum + term;
      }
      return sum;
    }
    const auto kind = by_name<Atom::Kind>(stored::kAtomNames, "size operation", operation);
    if (kind != Atom::Kind::kSymbol) return apply(kind, entry_of(operands, 0), entry_of(operands, 1));
    expect(numbers.size() == 4 && numbers[1] <= numbers[2], "a malformed symbol");
    entry_of(module_->symbols(), numbers[0]);
    return Dim::symbol(static_cast<int>(numbers[0]), numbers[1], numbers[2], numbers[3]);
  }

  const Origin* read_origin(Bytes message) {
    Origin origin;
    for (WireReader field(message); field.next();) {
      if (field.tag() == stored::origin::kName) origin.name = field.text();
      else if (field.tag() == stored::origin::kOpType) origin.op_type = field.text();
      else if (field.tag() == stored::origin::kInput) origin.inputs.push_back(field.text());
    }
    return module_->add_origin(std::move(origin));
  }

  Tensor read_tensor(Bytes message) const {
    DType dtype = DType::kF32;
    Sizes shape;
    Bytes bytes;
    std::vector<std::string> strings;
    const Tensor* weight = nullptr;
    for (WireReader field(message); field.next();) {
      if (field.tag() == stored::tensor::kDType) dtype = read_dtype(field);
      else if (field.tag() == stored::tensor::kShape) shape = integers(field);
      else if (field.tag() == stored::tensor::kBytes) bytes = field.bytes();
      else if (field.tag() == stored::tensor::kString) strings.push_back(field.text());
      else if (field.tag() == stored::tensor::kWeight) weight = &entry_of(program_.weights, field.integer());
    }
    const auto count = static_cast<size_t>(element_count(shape));
    if (dtype == DType::kString) expect(count == strings.size(), "a constant with too few or too many strings");
    if (dtype == DType::kString) return Tensor::of(shape, strings);
    expect(count * element_size(dtype) == (weight != nullptr ? weight->bytes() : bytes.size()),
           "a constant of the wrong length");
    if (weight != nullptr) return Tensor::borrow(dtype, shape, weight->data(), {}, weight->owner());
    return Tensor::borrow(dtype, shape, bytes.data()).clone();
  }

  Type read_type(Bytes message) const {
    Type type;
    for (WireReader field(message); field.next();) {
      if (field.tag() == stored::type::kDType) type.dtype = read_dtype(field);
      else if (field.tag() == stored::type::kShape) type.shape = sizes(field);
      else if (field.tag() == stored::type::kKind)
        type.kind = by_name<Datum::Kind>(stored::kKindNames, "kind of value", field.text());
      else if (field.tag() == stored::type::kIsOptional) type.is_optional = field.integer() != 0;
      else if (field.tag() == stored::type::kIsUnranked) type.is_ranked = field.integer() == 0;
    }
    return type;
  }

  Attributes::Entry read_attribute(Bytes message) const {
    Attributes::Entry entry;
    for (WireReader field(message); field.next();) {
      if (field.tag() == stored::attribute::kName) entry.first = field.text();
      else if (field.tag() == stored::attribute::kInteger) entry.second = field.integer();
      else if (field.tag() == stored::attribute::kReal) entry.second = field.real64();
      else if (field.tag() == stored::attribute::kText) entry.second = field.text();
      else if (field.tag() == stored::attribute::kIntegers) entry.second = integers(field);
      else if (field.tag() == stored::attribute::kSizes) entry.second = sizes(field);
      else if (field.tag() == stored::attribute::kTensor) entry.second = read_tensor(field.bytes());
    }
    return entry;
  }

  void read_node(Bytes message) {
    Node node{.module = module_.get()};
    std::string op;
    std::string fn = "add";
    for (WireReader field(message); field.next();) {
      switch (field.tag()) {
        case stored::node::kOp:
          op = field.text();
          break;
        case stored::node::kFn:
          fn = field.text();
          break;
        case stored::node::kName:
          node.name = field.text();
          break;
        case stored::node::kInputs:
          node.inputs = values(field);
          break;
        case stored::node::kAttribute:
          node.attributes.entries().push_back(read_attribute(field.bytes()));
          break;
        case stored::node::kRegion:
          read_region(field.bytes(), node.regions.emplace_back());
          break;
        case stored::node::kType:
          node.types.push_back(read_type(field.bytes()));
          break;
        case stored::node::kHasEffects:
          node.has_effects = field.integer() != 0;
          break;
        case stored::node::kOrigin:
          node.origin = entry_of(origins_, field.integer());
          break;
        default:
          break;
      }
    }
    node.op = known(op_from_name(op), "operation", op);
    node.fn = known(fn_from_name(fn), "function", fn);
    if (node.op == Op::kHost) {
      const auto own = program_.host_operations.find(node.name);
      node.host = own != program_.host_operations.end() ? own->second : find_host_operation(node.name);
    }
    verify(node);
    const OriginScope scope(*module_, node.origin);
    for (const Value result : module_->add(std::move(node)).results()) values_.push_back(result);
  }

  static void verify(const Node& node) {
    const size_t regions = node.op == Op::kIf ? 2 : node.op == Op::kLoop ? 1 : 0;
    expect(node.op != Op::kParameter && node.regions.size() == regions, "a malformed node");
    expect(infer_types(node) == node.types, "a node whose types do not follow from its operands");
    if (node.op == Op::kConstant) {
      const Tensor& value = node.attributes.tensor("value");
      expect(node.types == std::vector<Type>{{value.dtype(), to_shape(value.shape())}}, "a constant of the wrong type");
    }
    if (node.op == Op::kIf || node.op == Op::kReadSizes) expect(node.inputs.size() == 1, "a node without its operand");
    for (const Graph& region : node.regions) {
      const size_t extra = node.op == Op::kLoop ? 1 : 0;
      expect(region.results.size() == node.types.size() + extra && region.parameters.size() + 1 == node.inputs.size() &&
                 region.parameters.size() >= extra && region.parameters.size() <= region.results.size(),
             "a region that does not match its node");
    }
  }

  void read_region(Bytes message, Graph& region) {
    const auto first = std::ssize(values_);
    read_graph(message, region);
    std::replace_if(
        values_.begin() + first, values_.end(), [](Value value) { return value && !value.is(Op::kConstant); }, Value());
  }

  void read_graph(Bytes message, Graph& graph) {
    const GraphScope scope(*module_, graph);
    for (WireReader field(message); field.next();) {
      if (field.tag() == stored::graph::kParameter)
        values_.push_back(module_->add_parameter(graph, read_type(field.bytes())));
      else if (field.tag() == stored::graph::kNode) read_node(field.bytes());
      else if (field.tag() == stored::graph::kResults) graph.results = values(field);
    }
  }

  ModuleInput read_input(Bytes message) const {
    ModuleInput input;
    for (WireReader field(message); field.next();) {
      if (field.tag() == stored::input::kName) input.info.name = field.text();
      else if (field.tag() == stored::input::kAxisName) input.info.axis_names.push_back(field.text());
      else if (field.tag() == stored::input::kHasDefault) input.info.has_default = field.integer() != 0;
      else if (field.tag() == stored::input::kDefault) input.default_value = read_tensor(field.bytes());
      else if (field.tag() == stored::input::kAssumed) input.assumed_value = read_tensor(field.bytes());
    }
    return input;
  }

  static Profile read_profile(Bytes message) {
    Profile profile;
    for (WireReader entry(message); entry.next();) {
      std::string input;
      ShapeRange range;
      for (WireReader field(entry.bytes()); field.next();) {
        if (field.tag() == stored::range::kInput) input = field.text();
        else if (field.tag() == stored::range::kMin) range.min = integers(field);
        else if (field.tag() == stored::range::kOpt) range.opt = integers(field);
        else if (field.tag() == stored::range::kMax) range.max = integers(field);
      }
      profile[input] = std::move(range);
    }
    return profile;
  }

  static std::pair<std::string, std::string> read_pair(Bytes message) {
    std::pair<std::string, std::string> pair;
    for (WireReader field(message); field.next();)
      (field.tag() == stored::pair::kKey ? pair.first : pair.second) = field.text();
    return pair;
  }

  const PortableProgram& program_;
  std::unique_ptr<Module> module_ = std::make_unique<Module>();
  Shape sizes_;
  std::vector<const Origin*> origins_;
  Values values_;
};

}  // namespace

std::unique_ptr<Module> decode_program(const PortableProgram& program) { return Decoder(program).run(); }

}  // namespace camshaft

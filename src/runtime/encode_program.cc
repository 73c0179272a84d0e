#include <map>

#include "base/wire_writer.h"
#include "ir/node_walk.h"
#include "runtime/portable_program.h"
#include "runtime/program_fields.h"

namespace camshaft {
namespace {

constexpr size_t kMaxInlineBytes = 1024;

class Encoder {
 public:
  explicit Encoder(const Module& module) : module_(module), numbers_(module.value_count(), -1) {}

  PortableProgram run() && {
    for (const Symbol& symbol : module_.symbols()) program_.text(stored::program::kSymbol, symbol.name);
    for (const ModuleInput& input : module_.inputs) program_.message(stored::program::kInput, encode(input));
    // Sizes and origins are written as they are met, so they come before the graph that refers to them.
    const WireWriter main = encode(module_.main);
    program_.message(stored::program::kMain, main);
    for (const std::string& name : module_.output_names) program_.text(stored::program::kOutputName, name);
    for (const Profile& profile : module_.profiles) program_.message(stored::program::kProfile, encode(profile));
    for (const auto& [key, value] : module_.metadata) {
      program_.message(stored::program::kMetadata,
                       WireWriter().text(stored::pair::kKey, key).text(stored::pair::kValue, value));
    }
    result_.encoded = program_.bytes();
    result_.sources = module_.sources;
    result_.resources = module_.resources;
    return std::move(result_);
  }

 private:
  int64_t add_size(const Fingerprint& identity, std::string_view operation, const Sizes& numbers,
                   const Sizes& operands) {
    program_.message(stored::program::kSize, WireWriter()
                                                 .text(stored::size::kOperation, operation)
                                                 .integers(stored::size::kNumbers, numbers)
                                                 .integers(stored::size::kOperands, operands));
    return sizes_[identity] = size_count_++;
  }

  int64_t number_of(const Atom& atom) {
    if (const auto found = sizes_.find(atom.identity); found != sizes_.end()) return found->second;
    const std::string_view name = stored::kAtomNames[static_cast<size_t>(atom.kind)];
    if (atom.kind == Atom::Kind::kSymbol)
      return add_size(atom.identity, name, {atom.symbol, atom.lower, atom.upper, atom.hint}, {});
    return add_size(atom.identity, name, {}, {number_of(atom.left), number_of(atom.right)});
  }

  /// A polynomial's numbers are a coefficient and a count of factors for each term; its operands are the factors.
  int64_t number_of(const Dim& dim) {
    if (const auto found = sizes_.find(dim.identity()); found != sizes_.end()) return found->second;
    if (dim.is_constant()) return add_size(dim.identity(), "polynomial", {dim.value(), 0}, {});
    Sizes numbers;
    Sizes factors;
    for (const Term& term : dim.polynomial()->terms) {
      numbers.insert(numbers.end(), {term.coefficient, std::ssize(term.factors)});
      for (const auto& atom : term.factors) factors.push_back(number_of(*atom));
    }
    return add_size(dim.identity(), "polynomial", numbers, factors);
  }

  Sizes numbers_of(const Shape& dims) {
    Sizes numbers;
    for (const Dim& dim : dims) numbers.push_back(number_of(dim));
    return numbers;
  }

  int64_t number_of(const Origin& origin) {
    const auto [entry, is_new] = origins_.try_emplace(&origin, origins_.size());
    if (!is_new) return entry->second;
    WireWriter message;
    message.text(stored::origin::kName, origin.name).text(stored::origin::kOpType, origin.op_type);
    for (const std::string& input : origin.inputs) message.text(stored::origin::kInput, input);
    program_.message(stored::program::kOrigin, message);
    return entry->second;
  }

  /// A constant is written into the graph that first reads it.
  Sizes numbers_of(const Values& values, WireWriter& graph) {
    Sizes numbers;
    for (const Value value : values) {
      if (numbers_[value.id()] < 0 && value.is(Op::kConstant)) append(value.node(), graph);
      numbers.push_back(numbers_[value.id()]);
    }
    return numbers;
  }

  WireWriter encode(const Tensor& tensor) {
    WireWriter message;
    message.text(stored::tensor::kDType, to_string(tensor.dtype())).integers(stored::tensor::kShape, tensor.shape());
    if (tensor.dtype() == DType::kString) {
      for (const std::string& text : tensor.values<std::string>()) message.text(stored::tensor::kString, text);
    } else if (tensor.bytes() <= kMaxInlineBytes) {
      message.text(stored::tensor::kBytes, {static_cast<const char*>(tensor.data()), tensor.bytes()});
    } else {
      const auto [entry, is_new] = weights_.try_emplace({tensor.data(), tensor.bytes()}, result_.weights.size());
      if (is_new) result_.weights.push_back(tensor);
      message.integer(stored::tensor::kWeight, entry->second);
    }
    return message;
  }

  WireWriter encode(const Type& type) {
    WireWriter message;
    message.text(stored::type::kDType, to_string(type.dtype)).integers(stored::type::kShape, numbers_of(type.shape));
    if (type.kind != Datum::Kind::kTensor)
      message.text(stored::type::kKind, stored::kKindNames[static_cast<size_t>(type.kind)]);
    if (type.is_optional) message.integer(stored::type::kIsOptional, 1);
    if (!type.is_ranked) message.integer(stored::type::kIsUnranked, 1);
    return message;
  }

  WireWriter encode(const Attributes::Entry& entry) {
    namespace field = stored::attribute;
    const Attribute& value = entry.second;
    WireWriter message;
    message.text(field::kName, entry.first);
    if (const auto* integer = std::get_if<int64_t>(&value)) message.integer(field::kInteger, *integer);
    if (const auto* real = std::get_if<double>(&value)) message.real64(field::kReal, *real);
    if (const auto* text = std::get_if<std::string>(&value)) message.text(field::kText, *text);
    if (const auto* integers = std::get_if<Sizes>(&value)) message.integers(field::kIntegers, *integers);
    if (const auto* dims = std::get_if<Shape>(&value)) message.integers(field::kSizes, numbers_of(*dims));
    if (const auto* tensor = std::get_if<Tensor>(&value)) message.message(field::kTensor, encode(*tensor));
    return message;
  }

  void append(const Node& node, WireWriter& graph) {
    namespace field = stored::node;
    WireWriter message;
    message.text(field::kOp, to_string(node.op));
    if (node.fn != Fn::kAdd) message.text(field::kFn, to_string(node.fn));
    if (!node.name.empty()) message.text(field::kName, node.name);
    message.integers(field::kInputs, numbers_of(node.inputs, graph));
    for (const Attributes::Entry& entry : node.attributes.entries()) message.message(field::kAttribute, encode(entry));
    for (const Graph& region : node.regions) message.message(field::kRegion, encode(region));
    for (const Type& type : node.types) message.message(field::kType, encode(type));
    if (node.has_effects) message.integer(field::kHasEffects, 1);
    if (node.origin != nullptr && node.op != Op::kConstant) message.integer(field::kOrigin, number_of(*node.origin));
    if (node.host) result_.host_operations[node.name] = node.host;
    graph.message(stored::graph::kNode, message);
    for (const Value result : node.results()) numbers_[result.id()] = value_count_++;
  }

  WireWriter encode(const Graph& graph) {
    WireWriter message;
    for (const Value parameter : graph.parameters) {
      message.message(stored::graph::kParameter, encode(parameter.type()));
      numbers_[parameter.id()] = value_count_++;
    }
    for (const Node* node : NodeWalk::forwards(graph.nodes)) append(*node, message);
    message.integers(stored::graph::kResults, numbers_of(graph.results, message));
    return message;
  }

  WireWriter encode(const ModuleInput& input) {
    WireWriter message;
    message.text(stored::input::kName, input.info.name);
    for (const std::string& name : input.info.axis_names) message.text(stored::input::kAxisName, name);
    if (input.info.has_default) message.integer(stored::input::kHasDefault, 1);
    if (input.default_value) message.message(stored::input::kDefault, encode(input.default_value));
    if (input.assumed_value) message.message(stored::input::kAssumed, encode(input.assumed_value));
    return message;
  }

  static WireWriter encode(const Profile& profile) {
    WireWriter message;
    for (const auto& [name, range] : profile) {
      message.message(stored::profile::kRange, WireWriter()
                                                   .text(stored::range::kInput, name)
                                                   .integers(stored::range::kMin, range.min)
                                                   .integers(stored::range::kOpt, range.opt)
                                                   .integers(stored::range::kMax, range.max));
    }
    return message;
  }

  const Module& module_;
  PortableProgram result_;
  WireWriter program_;
  /// By value id, in the order of writing.
  std::vector<int64_t> numbers_;
  int64_t value_count_ = 0;
  std::map<Fingerprint, int64_t> sizes_;
  int64_t size_count_ = 0;
  std::map<const Origin*, int64_t> origins_;
  std::map<std::pair<const void*, size_t>, int64_t> weights_;
};

}  // namespace

PortableProgram encode_program(const Module& module) { return Encoder(module).run(); }

}  // namespace camshaft

#include "frontend/onnx/call.h"

#include <array>

#include "frontend/onnx/scope.h"
#include "frontend/onnx/tensor_reader.h"

namespace camshaft::onnx {
namespace {

OperatorRegistry& registry() {
  static OperatorRegistry operators;
  return operators;
}

std::string_view kind_of(const Attribute& attribute) {
  static constexpr std::array<std::string_view, std::variant_size_v<Attribute>> kKinds = {
      "an integer",       "a float",           "a string", "a tensor", "a list of integers",
      "a list of floats", "a list of strings", "a graph",  "a type",   "a reference"};
  return kKinds[attribute.index()];
}

/// An empty list has no element type when it comes from Python.
bool is_missing_or_empty(const Attribute* attribute) {
  const auto* integers = std::get_if<Sizes>(attribute);
  return attribute == nullptr || (integers != nullptr && integers->empty());
}

std::vector<std::string> split_words(std::string_view text) {
  std::vector<std::string> words;
  while (!text.empty())
    text.remove_prefix(std::min(words.emplace_back(text.substr(0, text.find(' '))).size() + 1, text.size()));
  return words;
}

/// Notes that exporters leave for themselves, and a memory hint of the first opsets.
bool is_annotation(std::string_view attribute) { return attribute.starts_with('_') || attribute == "consumed_inputs"; }

}  // namespace

Module& Call::module() const { return scope_.module(); }

int64_t Call::opset() const { return scope_.opset(node_.domain); }

std::string Call::describe_input(size_t position) const {
  return has_input(position) ? format("input {} ('{}')", position, node_.inputs[position])
                             : format("input {}", position);
}

Value Call::any_input(size_t position) const {
  if (!has_input(position)) reject("{} is missing", describe_input(position));
  return inputs_[position];
}

Value Call::input(size_t position) const {
  const Value value = any_input(position);
  if (!value.type().is_tensor()) {
    reject("{}: expected a tensor, got {}", describe_input(position), module().describe(value.type()));
  }
  return value;
}

Value Call::optional_input(size_t position) const { return has_input(position) ? input(position) : Value(); }

Values Call::inputs(size_t first) const {
  Values values = {input(first)};
  for (size_t position = first + 1; position < input_count(); ++position) values.push_back(input(position));
  return values;
}

Value Call::input_of_rank(size_t position, int rank) const {
  const Value value = input(position);
  if (value.rank() != rank) reject("rank of {}: expected {}, got {}", describe_input(position), rank, value.rank());
  return value;
}

const Attribute* Call::find(std::string_view name) const {
  const auto entry = node_.attributes.find(name);
  if (entry == node_.attributes.end()) return nullptr;
  const auto* reference = std::get_if<AttributeReference>(&entry->second);
  return reference != nullptr ? scope_.function_attribute(reference->name) : &entry->second;
}

template <class T>
const T& Call::get(std::string_view name, std::string_view kind) const {
  const Attribute* attribute = find(name);
  if (attribute == nullptr) reject("the attribute '{}' is missing", name);
  if (const T* value = std::get_if<T>(attribute)) return *value;
  reject("attribute '{}': expected {}, got {}", name, kind, kind_of(*attribute));
}

int64_t Call::integer(std::string_view name) const { return get<int64_t>(name, "an integer"); }

int64_t Call::count(std::string_view name) const {
  const int64_t value = integer(name);
  if (value < 1 || value > Module::kMaxSize) reject("attribute '{}': expected a positive size, got {}", name, value);
  return value;
}

double Call::real(std::string_view name) const {
  const auto* whole = std::get_if<int64_t>(find(name));
  return whole != nullptr ? static_cast<double>(*whole) : get<double>(name, "a float");
}

const std::string& Call::text(std::string_view name) const { return get<std::string>(name, "a string"); }

std::string Call::text(std::string_view name, std::string_view fallback) const {
  return has(name) ? text(name) : std::string(fallback);
}

const Sizes& Call::integers(std::string_view name) const {
  static const Sizes kEmpty;
  return has(name) ? get<Sizes>(name, "a list of integers") : kEmpty;
}

std::vector<double> Call::reals(std::string_view name) const {
  if (const auto* whole = std::get_if<Sizes>(find(name))) return {whole->begin(), whole->end()};
  return has(name) ? get<std::vector<double>>(name, "a list of floats") : std::vector<double>();
}

const std::vector<std::string>& Call::texts(std::string_view name) const {
  static const std::vector<std::string> kEmpty;
  return is_missing_or_empty(find(name)) ? kEmpty : get<std::vector<std::string>>(name, "a list of strings");
}

const Tensor& Call::tensor(std::string_view name) const {
  const auto& value = get<Tensor>(name, "a tensor");
  if (!value) reject("attribute '{}': expected a tensor, got an empty handle", name);
  return value;
}

const Graph& Call::graph(std::string_view name) const {
  const auto& value = get<std::shared_ptr<const Graph>>(name, "a graph");
  if (!value) reject("attribute '{}': expected a graph, got a null pointer", name);
  return *value;
}

const TensorInfo& Call::type(std::string_view name) const { return get<TensorInfo>(name, "a type"); }

DType Call::dtype(std::string_view name) const { return dtype_from_code(integer(name)); }

size_t Call::option(std::string_view name, std::span<const std::string_view> options) const {
  const std::string given = text(name, options[0]);
  const auto match = std::ranges::find(options, given);
  if (match != options.end()) return match - options.begin();
  reject("attribute '{}': expected one of {}, got '{}'", name, join(options, ", ", std::identity()), given);
}

std::optional<Sizes> Call::static_list(std::string_view name, size_t position) const {
  if (has_input(position)) return ops::static_integers(input(position), format("its {}", name));
  return has(name) ? std::optional(integers(name)) : std::nullopt;
}

std::optional<Shape> Call::size_list(std::string_view name, size_t position) const {
  if (!has_input(position)) return has(name) ? std::optional(to_shape(integers(name))) : std::nullopt;
  const Value list = input(position);
  return ops::to_dims(ops::reshape(list, to_shape(ops::static_shape(list, format("the length of its {}", name)))));
}

Dim Call::size_input(size_t position) const {
  return ops::to_dims(ops::cast(ops::reshape(input(position), {1}), DType::kI64))[0];
}

Values Call::lower(const Graph& graph, const Values& arguments) const {
  return scope_.lower_subgraph(graph, arguments);
}

BuiltIn::BuiltIn(std::string_view name, std::string_view attributes, Single lower)
    : name_(name), attributes_(split_words(attributes)), single_(lower) {}

BuiltIn::BuiltIn(std::string_view name, std::string_view attributes, Multiple lower)
    : name_(name), attributes_(split_words(attributes)), multiple_(lower) {}

Values BuiltIn::lower(const Call& call) const {
  for (const auto& [name, value] : call.node().attributes) {
    if (std::ranges::find(attributes_, name) != attributes_.end() || is_annotation(name)) continue;
    reject("unknown attribute '{}'; this operator takes {}", name, quote_names(attributes_));
  }
  return single_ != nullptr ? Values{single_(call)} : multiple_(call);
}

OperatorTable::OperatorTable(std::string_view domain, std::initializer_list<BuiltIn> operators) {
  for (const BuiltIn& entry : operators) registry().emplace(std::pair(domain, entry.name()), entry);
}

const OperatorRegistry& built_in_operators() { return registry(); }

std::vector<OperatorInfo> supported_operators() {
  std::vector<OperatorInfo> infos;
  for (const auto& [key, entry] : registry())
    infos.push_back({std::string(key.first), std::string(key.second), entry.attributes()});
  return infos;
}

}  // namespace camshaft::onnx

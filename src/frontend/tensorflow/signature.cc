#include "frontend/tensorflow/signature.h"

#include <charconv>
#include <protozero/pbf_writer.hpp>

#include "base/format.h"
#include "frontend/tensorflow/encoding.h"

namespace camshaft::tf {
namespace {

/// Takes what precedes `separator` off the front of `text`, and drops the separator. One inside quotes does not count.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  size_t end = 0;
  for (bool is_quoted = false; end < text.size() && (is_quoted || !text.substr(end).starts_with(separator)); ++end) {
    is_quoted ^= text[end] == '\'';
  }
  const std::string_view head = text.substr(0, end);
  text.remove_prefix(std::min(text.size(), end + separator.size()));
  return head;
}

std::optional<DataType> type_named(std::string_view name) {
  for (int number = 1; number <= static_cast<int>(DataType::kUInt64); ++number) {
    if (to_string(static_cast<DataType>(number)) == name) return static_cast<DataType>(number);
  }
  return std::nullopt;
}

template <class T>
T read_number(std::string_view text) {
  T value{};
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

AttrValue read_default(std::string_view text) {
  if (text == "true" || text == "false") return text == "true";
  if (text == "?") return PartialShape();
  if (text.starts_with('\'')) return std::string(text.substr(1, text.size() - 2));
  if (const std::optional<DataType> type = type_named(text)) return *type;
  if (!text.starts_with('[')) {
    return text.find_first_of(".ei") == text.npos ? AttrValue(read_number<int64_t>(text)) : read_number<double>(text);
  }
  Sizes list;
  for (text = text.substr(1, text.size() - 2); !text.empty();)
    list.push_back(read_number<int64_t>(take_until(text, ",")));
  return list;
}

std::vector<Argument> read_arguments(std::string_view text, Signature& signature) {
  const auto declare = [&](std::string_view name, const char* kind) {
    if (signature.find_attr(name) == nullptr) signature.attrs.push_back({std::string(name), kind});
    return std::string(name);
  };
  std::vector<Argument> arguments;
  while (!text.empty()) {
    std::string_view type = take_until(text, " ");
    if (type.empty()) continue;
    Argument& argument = arguments.emplace_back(Argument{.name = std::string(take_until(type, ":"))});
    argument.is_ref = type.starts_with('&');
    type.remove_prefix(argument.is_ref);
    if (type.starts_with('*')) {
      argument.type_list_attr = declare(type.substr(1), "list(type)");
      continue;
    }
    if (type.find('*') != type.npos) argument.number_attr = declare(take_until(type, "*"), "int");
    argument.type = type_named(type);
    if (!argument.type) argument.type_attr = declare(type, "type");
  }
  return arguments;
}

Argument parse_argument(Bytes message) {
  const auto type = static_cast<DataType>(integer_field(message, 3));
  return {.name = text_field(message, 1),
          .type = type == DataType{} ? std::nullopt : std::optional(type),
          .type_attr = text_field(message, 4),
          .type_list_attr = text_field(message, 6),
          .number_attr = text_field(message, 5),
          .is_ref = integer_field(message, 16) != 0};
}

void write_argument(protozero::pbf_writer writer, const Argument& argument) {
  writer.add_string(1, argument.name);
  if (argument.type) writer.add_enum(3, static_cast<int>(*argument.type));
  if (!argument.type_attr.empty()) writer.add_string(4, argument.type_attr);
  if (!argument.number_attr.empty()) writer.add_string(5, argument.number_attr);
  if (!argument.type_list_attr.empty()) writer.add_string(6, argument.type_list_attr);
  if (argument.is_ref) writer.add_bool(16, true);
}

}  // namespace

Signature Signature::from_notation(std::string name, std::string_view text) {
  Signature signature{.name = std::move(name)};
  std::string_view outputs = take_until(text, "; ");
  while (!text.empty()) {
    std::string_view fallback = take_until(text, " ");
    std::string_view kind = take_until(fallback, "=");
    AttrDef& attr = signature.attrs.emplace_back(AttrDef{.name = std::string(take_until(kind, ":"))});
    if (!fallback.empty()) attr.fallback = read_default(fallback);
    attr.kind = kind.empty() ? kind_of(attr.fallback.value()) : kind;
  }
  signature.inputs = read_arguments(take_until(outputs, "->"), signature);
  signature.outputs = read_arguments(outputs, signature);
  return signature;
}

Signature Signature::parse(Bytes message) {
  Signature signature{.name = text_field(message, 1)};
  for (const Bytes input : repeated_field(message, 2)) signature.inputs.push_back(parse_argument(input));
  for (const Bytes output : repeated_field(message, 3)) signature.outputs.push_back(parse_argument(output));
  for (const Bytes attr : repeated_field(message, 4)) {
    signature.attrs.push_back({text_field(attr, 1), text_field(attr, 2)});
    if (const Bytes fallback = bytes_field(attr, 3); !fallback.empty())
      signature.attrs.back().fallback = AttrValue::parse(fallback);
  }
  return signature;
}

std::string Signature::serialize() const {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  writer.add_string(1, name);
  for (const Argument& input : inputs) write_argument({writer, 2}, input);
  for (const Argument& output : outputs) write_argument({writer, 3}, output);
  for (const AttrDef& attr : attrs) {
    protozero::pbf_writer entry(writer, 4);
    entry.add_string(1, attr.name);
    entry.add_string(2, attr.kind);
    if (attr.fallback) entry.add_message(3, std::string(as_text(attr.fallback->serialized())));
  }
  return bytes;
}

const AttrDef* Signature::find_attr(std::string_view attr) const {
  const auto found = std::ranges::find(attrs, attr, &AttrDef::name);
  return found == attrs.end() ? nullptr : &*found;
}

std::string kind_of(const AttrValue& value) {
  const AttrValue::Metadata metadata = value.metadata();
  return metadata.list_size ? format("list({})", to_string(metadata.kind)) : std::string(to_string(metadata.kind));
}

}  // namespace camshaft::tf

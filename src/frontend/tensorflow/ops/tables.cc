// A table is two variables: its keys in ascending order, and their values. Lookups bisect the keys.
#include "base/convert.h"
#include "frontend/tensorflow/call.h"
#include "frontend/tensorflow/ops/shared.h"
#include "ir/host_operation.h"
#include "ops/reinterpret.h"
#include "ops/unique.h"

namespace camshaft::tf {
namespace {

using namespace ops;

template <class T>
Tensor search(const Tensor& sorted, const Tensor& wanted) {
  const std::span<T> keys = sorted.values<T>();
  Sizes positions;
  for (const T& key : wanted.values<T>()) {
    const auto found = std::lower_bound(keys.begin(), keys.end(), key);
    positions.push_back(found != keys.end() && *found == key ? found - keys.begin() : -1);
  }
  return Tensor::of(wanted.shape(), positions);
}

std::vector<Datum> run_search(const HostCall& call) {
  const Tensor &sorted = call.tensor(0), &wanted = call.tensor(1);
  if (sorted.dtype() == DType::kString) return {search<std::string>(sorted, wanted)};
  return {sorted.dtype() == DType::kI32 ? search<int32_t>(sorted, wanted) : search<int64_t>(sorted, wanted)};
}

const HostOperationRegistration kSearch("search_keys", {.run = run_search});

/// The position of each wanted key among the sorted ones, or -1.
Value find_keys(Value sorted, Value wanted) {
  if (wanted.dtype() != sorted.dtype())
    reject("type of the keys: expected {}, got {}", to_string(sorted.dtype()), to_string(wanted.dtype()));
  return host_call(sorted.module(), "search_keys", {sorted, wanted}, {{DType::kI64, wanted.shape()}})[0];
}

Value declare(const Call& call) {
  Sizes shape{0};
  if (call.find("value_shape") != nullptr) {
    std::ranges::copy(call.get<PartialShape>("value_shape").sizes().value_or(Sizes()), std::back_inserter(shape));
  }
  const auto column = [&](const char* suffix, DType dtype, Sizes sizes) {
    const Tensor empty(dtype, sizes);
    sizes[0] = PartialShape::kUnknown;
    return VariableInfo{resource_name(call) + suffix, dtype, PartialShape::of(sizes),
                        call.op().starts_with("Mutable") ? empty : Tensor()};
  };
  return call.lowering().add_handle({.variables = {column("/keys", call.dtype("key_dtype"), {0}),
                                                   column("/values", call.dtype("value_dtype"), shape)}});
}

Values contents(const Call& call) {
  Values columns;
  for (const VariableInfo& column : call.handle(0, 2).variables)
    columns.push_back(call.lowering().variables().read(column));
  return columns;
}

/// Of equal keys, the last counts.
Values replace_contents(const Call& call, Value keys, Value values) {
  values = require_dim(values, 0, keys.dim(0), "number of values");
  const Unique distinct = unique(reverse(keys, 0), 0, /*sorted=*/true);
  const Handle& table = call.handle(0, 2);
  call.lowering().variables().write(table.variables[0], distinct.values);
  call.lowering().variables().write(table.variables[1], gather(reverse(values, 0), distinct.first_indices, 0));
  return {};
}

Values insert(const Call& call) {
  const Values old = contents(call);
  const Shape count{product(call[1].shape())};
  return replace_contents(call, concat({old[0], reshape(call[1], count)}, 0),
                          concat({old[1], reshape(call[2], joined(count, sub_shape(old[1].shape(), 1)))}, 0));
}

Values remove(const Call& call) {
  const Values old = contents(call);
  const Value positions =
      find_keys(unique(reshape(call[1], {product(call[1].shape())}), 0, /*sorted=*/true).values, old[0]);
  const Value kept = positions_of(less(positions, scalar_like(positions, 0.0)));
  return replace_contents(call, gather(old[0], kept, 0), gather(old[1], kept, 0));
}

Value find(const Call& call) {
  const Values table = contents(call);
  const Value positions = find_keys(table[0], call[1]);
  const Value values = gather(table[1], positions, 0, {IndexPolicy::kIgnore, false});
  Shape flags = positions.shape();
  flags.resize(values.rank(), 1);
  return where(reshape(less(positions, scalar_like(positions, 0.0)), flags), call[2], values);
}

std::vector<std::string_view> split_at(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    pieces.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(text.size(), pieces.back().size() + 1));
  }
  return pieces;
}

/// `field` is a column, -1 for the line's number or -2 for the whole line.
Value column_of(const Call& call, const std::vector<std::string_view>& lines, int64_t field, DType dtype) {
  Module& module = call.module();
  if (field == -1) return cast(iota(module, std::ssize(lines)) + from_dim(module, call.integer("offset")), dtype);
  std::vector<std::string> texts;
  const char delimiter = call.text("delimiter")[0];
  for (std::string_view line : lines) {
    line.remove_suffix(line.ends_with('\r') ? 1 : 0);
    const std::vector<std::string_view> fields = field == -2 ? std::vector{line} : split_at(line, delimiter);
    const size_t index = field == -2 ? 0 : field;
    if (index >= fields.size()) reject("line {} of the file has no column {}", texts.size() + 1, field);
    texts.emplace_back(fields[index]);
  }
  const Value column = constant(module, Tensor::of(texts));
  return dtype == DType::kString ? column : parse_numbers(column, dtype);
}

Values fill_from_file(const Call& call) {
  const std::shared_ptr<const Blob> file = Blob::map(call.lowering().file_named(call[1]));
  std::vector<std::string_view> lines = split_at(as_text(file->bytes()), '\n');
  const int64_t count = call.integer("vocab_size");
  if (count > std::ssize(lines))
    reject("lines in '{}': expected {}, got {}", file->path().string(), count, lines.size());
  if (count >= 0) lines.resize(count);
  const Handle& table = call.handle(0, 2);
  return replace_contents(call, column_of(call, lines, call.integer("key_index"), table.variables[0].dtype),
                          column_of(call, lines, call.integer("value_index"), table.variables[1].dtype));
}

Values fill(const Call& call) { return replace_contents(call, call.ranked(1, 1), call[2]); }
Value size_of(const Call& call) { return from_dim(call.module(), contents(call)[0].dim(0)); }

constexpr Definition kDefinitions[] = {
    {"HashTable MutableHashTable",
     "-> table_handle:&String; container='' shared_name='' key_dtype:type value_dtype:type", declare},
    {"HashTableV2 MutableHashTableV2",
     "-> table_handle:Resource; container='' shared_name='' key_dtype:type value_dtype:type", declare},
    {"MutableHashTableOfTensorsV2",
     "-> table_handle:Resource; container='' shared_name='' key_dtype:type value_dtype:type value_shape=?", declare},
    {"InitializeTable", "table_handle:&String keys:Tkey values:Tval ->", fill},
    {"InitializeTableV2", "table_handle:Resource keys:Tkey values:Tval ->", fill},
    {"LookupTableImport", "table_handle:&String keys:Tin values:Tout ->", fill},
    {"LookupTableImportV2", "table_handle:Resource keys:Tin values:Tout ->", fill},
    {"InitializeTableFromTextFile",
     "table_handle:&String filename:String ->; key_index:int value_index:int vocab_size=-1 delimiter='\t' offset=0",
     fill_from_file},
    {"InitializeTableFromTextFileV2",
     "table_handle:Resource filename:String ->; key_index:int value_index:int vocab_size=-1 delimiter='\t' offset=0",
     fill_from_file},
    {"LookupTableInsert", "table_handle:&String keys:Tin values:Tout ->", insert},
    {"LookupTableInsertV2", "table_handle:Resource keys:Tin values:Tout ->", insert},
    {"LookupTableRemoveV2", "table_handle:Resource keys:Tin ->", remove},
    {"LookupTableFind", "table_handle:&String keys:Tin default_value:Tout -> values:Tout", find},
    {"LookupTableFindV2", "table_handle:Resource keys:Tin default_value:Tout -> values:Tout", find},
    {"LookupTableSize", "table_handle:&String -> size:Int64", size_of},
    {"LookupTableSizeV2", "table_handle:Resource -> size:Int64", size_of},
    {"LookupTableExport", "table_handle:&String -> keys:Tkeys values:Tvalues", contents},
    {"LookupTableExportV2", "table_handle:Resource -> keys:Tkeys values:Tvalues", contents},
};
const Registration kRegistration("Lookup tables", kDefinitions);

}  // namespace
}  // namespace camshaft::tf

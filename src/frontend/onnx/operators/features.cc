// The operators of ai.onnx.ml that prepare features and present results.
#include "base/convert.h"
#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "frontend/onnx/operators/lookup.h"
#include "frontend/onnx/operators/scores.h"
#include "ir/host_operation.h"
#include "ops/control_flow.h"
#include "ops/one_hot.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

Value as_floats(Value x) { return cast(x, x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32); }

Value extract_features(const Call& call) {
  return gather(raise_rank(call.input(0), std::max(call.input(0).rank(), 2)), flatten(call.input(1)), -1,
                {.wraps = false});
}

Value binarize(const Call& call) {
  const Value x = as_floats(call.input(0));
  return cast(greater(x, scalar_like(x, call.real("threshold", 0))), call.input(0).dtype());
}

Value scale_features(const Call& call) {
  const Value x = as_floats(call.input(0));
  const Value centered = x - float_list(call, {"offset"}, x);
  return cast(call.has("scale") ? centered * float_list(call, {"scale"}, x) : centered, DType::kF32);
}

Value normalize_features(const Call& call) {
  using Norm = Value (*)(Value);
  const Norm norm_of =
      call.choice<Norm>("norm", {{"MAX", [](Value x) { return reduce_max(x, {-1}, kKeepDims); }},
                                 {"L1", [](Value x) { return reduce_sum(abs(x), {-1}, kKeepDims); }},
                                 {"L2", [](Value x) { return sqrt(reduce_sum(x * x, {-1}, kKeepDims)); }}});
  const Value x = as_floats(call.input(0));
  const Value norm = norm_of(x);
  return cast(x / keep_where(~equal(norm, scalar_like(x, 0.0)), norm, 1), DType::kF32);
}

Value impute(const Call& call) {
  const Value x = call.input(0);
  const Value substitutes =
      cast(constant(call.module(), required_list(call, {"imputed_value_floats", "imputed_value_int64s"})), x.dtype());
  const Value missing = is_float(x.dtype())
                            ? scalar_like(x, call.real("replaced_value_float", 0))
                            : integer_scalar(call.module(), x.dtype(), call.integer("replaced_value_int64", 0));
  return where(equal(x, missing) | ~(equal(x, x) | equal(missing, missing)), substitutes, x);
}

Value join_features(const Call& call) {
  const Sizes& widths = call.integers("inputdimensions");
  if (widths.size() != call.input_count())
    reject("length of 'inputdimensions': expected {}, got {}", call.input_count(), widths.size());
  Values parts;
  for (const Value x : call.inputs()) {
    const Value rows = cast(flatten_to_matrix(x, x.rank() > 1 ? 1 : 0), DType::kF32);
    parts.push_back(pad(rows, {0, 0}, {0, widths[parts.size()] - rows.dim(1)}));
  }
  return concat(parts, 1);
}

Value encode_one_hot(const Call& call) {
  const Tensor categories = required_list(call, {"cats_strings", "cats_int64s"});
  const Value positions = find_keys(call.input(0), categories);
  if (!call.flag("zeros", true)) {
    assert_that(less(positions, from_dim(call.module(), categories.size())), "a value is none of the known categories");
  }
  const Value on = ops::scalar(call.module(), DType::kF32, 1);
  return one_hot(positions, categories.size(), -1, on, scalar_like(on, 0.0), /*wraps=*/false);
}

Tensor default_of(const Call& call, DType dtype) {
  if (call.has("default_tensor")) return call.tensor("default_tensor");
  if (dtype == DType::kString) return Tensor::scalar(call.text("default_string", "_Unused"));
  return convert(is_float(dtype) ? Tensor::scalar(call.real("default_float", -0.0))
                                 : Tensor::scalar(call.integer("default_int64", -1)),
                 dtype);
}

/// From strings to integers or the other way, by the input's type.
Value map_either_way(const Call& call, Tensor strings, Tensor integers) {
  if (call.input(0).dtype() != DType::kString) std::swap(strings, integers);
  return translate(call.input(0), strings, integers, default_of(call, integers.dtype()));
}

Value map_categories(const Call& call) {
  return map_either_way(call, required_list(call, {"cats_strings"}), required_list(call, {"cats_int64s"}));
}

Value encode_labels(const Call& call) {
  if (const Tensor classes = first_list(call, {"classes_strings"})) {
    return map_either_way(call, classes, Tensor::of(all_axes(static_cast<int>(classes.size()))));
  }
  const Tensor keys = required_list(call, {"keys_strings", "keys_int64s", "keys_floats", "keys_tensor"});
  const Tensor values = required_list(call, {"values_strings", "values_int64s", "values_floats", "values_tensor"});
  return translate(call.input(0), keys, values, default_of(call, values.dtype()));
}

std::vector<Datum> run_map_entries(const HostCall& call) {
  const Datum& map = call.inputs[0];
  if (map.kind != Datum::Kind::kMap) reject("expected a map, got {}", to_string(map.kind));
  std::vector<Datum> entries;
  for (const Type& type : call.node.types) {
    const Tensor& given = map.items[entries.size()].as_tensor();
    if (given.size() > 0 && (given.dtype() == DType::kString) != (type.dtype == DType::kString)) {
      reject("{} of the map: expected {}, got {}", entries.empty() ? "keys" : "values", to_string(type.dtype),
             to_string(given.dtype()));
    }
    entries.emplace_back(given.size() == 0 ? Tensor(type.dtype, {0}) : convert(given, type.dtype).clone());
  }
  return entries;
}

std::vector<Datum> run_rows_to_maps(const HostCall& call) {
  const Tensor& rows = call.tensor(0);
  const Tensor keys = call.attributes().tensor("keys").clone();
  std::vector<Datum> maps;
  for (int64_t row = 0; row < rows.shape()[0]; ++row) {
    const Tensor values = Tensor::uninitialized(rows.dtype(), keys.shape());
    copy_elements(rows, row * keys.size(), values, 0, keys.size());
    maps.push_back(Datum::map(keys, values));
  }
  return {Datum::sequence(std::move(maps))};
}

const HostOperationRegistration kMapEntries("map_entries", {.run = run_map_entries});
const HostOperationRegistration kRowsToMaps("rows_to_maps", {.run = run_rows_to_maps});

/// The keys and values of input 0.
Values map_entries(const Call& call, DType key_type) {
  const Value map = call.any_input(0);
  const Shape length = {call.module().new_symbol()};
  return host_call(call.module(), "map_entries", {map},
                   {{.dtype = key_type, .shape = length}, {.dtype = map.dtype(), .shape = length}});
}

/// One row of `width`, with zeros where no position points. Positions outside it are dropped.
Value spread_row(Value positions, Value values, int64_t width) {
  const Value blank = broadcast_to(constant(values.module(), Tensor(values.dtype(), {})), {width});
  return raise_rank(scatter_along(blank, positions, values, 0, {}, {IndexPolicy::kIgnore, false}), 2);
}

Value vectorize_map(const Call& call) {
  const Tensor vocabulary = required_list(call, {"string_vocabulary", "int64_vocabulary"});
  const Values entries = map_entries(call, vocabulary.dtype());
  return spread_row(find_keys(entries[0], vocabulary), entries[1], vocabulary.size());
}

Value cast_map(const Call& call) {
  const auto target = call.choice<DType>(
      "cast_to", {{"TO_FLOAT", DType::kF32}, {"TO_INT64", DType::kI64}, {"TO_STRING", DType::kString}});
  const Values entries = map_entries(call, DType::kI64);
  const Value values = cast_with_text(entries[1], target);
  if (call.choice<bool>("map_form", {{"DENSE", false}, {"SPARSE", true}}))
    return spread_row(entries[0], values, call.count("max_map", 1));
  return raise_rank(gather(values, top_k(entries[0], values.dim(0), 0, /*largest=*/false).indices, 0), 2);
}

Value zip_map(const Call& call) {
  const Tensor keys = class_labels(call);
  const Value rows = require_dim(feature_rows(call), 1, keys.size(), "scores to a row");
  const Type maps = {.dtype = rows.dtype(), .kind = Datum::Kind::kSequence, .is_ranked = false};
  return host_call(call.module(), "rows_to_maps", {rows}, {maps}, {{"keys", keys}})[0];
}

// clang-format off
const OperatorTable kOperators(kMlDomain, {
    {"ArrayFeatureExtractor", "", extract_features},
    {"Binarizer", "threshold", binarize},
    {"CastMap", "cast_to map_form max_map", cast_map},
    {"CategoryMapper", "cats_int64s cats_strings default_int64 default_string", map_categories},
    {"DictVectorizer", "int64_vocabulary string_vocabulary", vectorize_map},
    {"FeatureVectorizer", "inputdimensions", join_features},
    {"Imputer", "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64", impute},
    {"LabelEncoder",
     "classes_strings default_float default_int64 default_string default_tensor keys_floats keys_int64s keys_strings "
     "keys_tensor values_floats values_int64s values_strings values_tensor",
     encode_labels},
    {"Normalizer", "norm", normalize_features},
    {"OneHotEncoder", "cats_int64s cats_strings zeros", encode_one_hot},
    {"Scaler", "offset scale", scale_features},
    {"ZipMap", "classlabels_int64s classlabels_strings", zip_map},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx

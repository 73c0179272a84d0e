// Parsing tf.train.Example messages, which is how the signatures of estimators take their inputs.
#include "frontend/tensorflow/call.h"
#include "frontend/tensorflow/ops/shared.h"
#include "ir/host_operation.h"
#include "ops/control_flow.h"
#include "ops/nonzero.h"

namespace camshaft::tf {
namespace {

using namespace ops;

/// The field of a Feature that lists values of that type.
uint32_t list_tag(DType dtype) { return dtype == DType::kString ? 1 : (dtype == DType::kF32 ? 2 : 3); }

Bytes find_feature(std::string_view example, std::string_view key) {
  Bytes feature;
  for (const Bytes features : repeated_field(as_bytes(example), 1)) {
    for (const Bytes entry : repeated_field(features, 1)) {
      if (as_text(bytes_field(entry, 1)) == key) feature = bytes_field(entry, 2);
    }
  }
  return feature;
}

template <class T>
std::vector<Datum> read_feature(const HostCall& call) {
  const std::string& key = call.tensor(1).values<std::string>()[0];
  std::vector<T> values;
  Sizes counts;
  for (const std::string& example : call.tensor(0).values<std::string>()) {
    const size_t before = values.size();
    for (WireReader list(find_feature(example, key)); list.next();) {
      if (list.tag() != list_tag(dtype_of<T>()))
        reject("feature '{}' does not hold {} values", key, to_string(dtype_of<T>()));
      for (WireReader field(list.bytes()); field.next();) {
        if constexpr (std::is_same_v<T, std::string>) values.push_back(field.text());
        else field.append_to(values);
      }
    }
    counts.push_back(static_cast<int64_t>(values.size() - before));
  }
  return {Tensor::of(values), Tensor::of(counts)};
}

std::vector<Datum> run_read_feature(const HostCall& call) {
  const DType dtype = call.node.types[0].dtype;
  if (dtype == DType::kString) return read_feature<std::string>(call);
  return dtype == DType::kF32 ? read_feature<float>(call) : read_feature<int64_t>(call);
}

const HostOperationRegistration kReadFeature("read_example_feature", {.run = run_read_feature});

/// The values of one feature in all examples.
struct Feature {
  Value values;
  /// [examples].
  Value counts;

  static Feature read(Value examples, Value key, DataType type) {
    Module& module = examples.module();
    if (type != DataType::kFloat && type != DataType::kInt64 && type != DataType::kString)
      reject("a feature cannot have the type {}", to_string(type));
    const Value list = reshape(examples, {product(examples.shape())});
    const Values results = host_call(module, "read_example_feature", {list, reshape(key, {})},
                                     {{to_dtype(type), {module.new_symbol()}}, {DType::kI64, list.shape()}});
    return {results[0], results[1]};
  }

  Value starts() const { return cumulative(Fn::kAdd, counts, 0, /*exclusive=*/true); }
  Dim longest() const { return max(count_segments(counts) - 1, 0); }
  /// [examples, width]: whether each example has a value there.
  Value presence(const Dim& width) const { return less(iota(counts.module(), width), unsqueeze(counts, {1})); }
  Value padded(const Dim& width, Value fill) const {
    const Value positions = unsqueeze(starts(), {1}) + iota(counts.module(), width);
    return where(presence(width), gather(values, positions, 0, {IndexPolicy::kIgnore, false}), fill);
  }
};

/// A first size that is unknown grows to fit the longest example, and the default then pads the others.
Value dense_feature(Value examples, Value key, Value fallback, const PartialShape& declared) {
  const Feature feature = Feature::read(examples, key, to_data_type(fallback.dtype()));
  const std::string name = to_string(static_value(key, "the feature's key"));
  Shape shape = to_shape(declared.sizes().value_or(Sizes()));
  const Value zero = scalar_like(feature.counts, 0.0);
  if (!declared.is_fully_known()) {
    const Dim unit = product(sub_shape(shape, 1));
    const Value excess = elementwise(Fn::kRem, {feature.counts, scalar_like(zero, unit)});
    assert_that(equal(excess, zero), format("feature '{}' needs a multiple of {} values", name, to_string(unit)));
    shape[0] = floor_div(feature.longest(), unit);
    return reshape(feature.padded(product(shape), reshape(fallback, {})), joined(examples.shape(), shape));
  }
  const Dim size = product(shape);
  const bool is_required = product(fallback.shape()) == 0;
  const Value is_whole = equal(feature.counts, scalar_like(zero, size));
  assert_that(is_required ? is_whole : is_whole | equal(feature.counts, zero),
              format("feature '{}' needs {} values in each example", name, to_string(size)));
  const Value fill = is_required ? zeros(key.module(), fallback.dtype(), {}) : reshape(fallback, {size});
  return reshape(feature.padded(size, fill), joined(examples.shape(), shape));
}

/// The first version takes a scalar for each key, and the second one vector.
Values keys_of(const Call& call, std::string_view argument, size_t count) {
  Values keys = call.inputs(argument);
  if (call.op() == "ParseExampleV2" && count > 0) keys = split_evenly(keys[0], 0, static_cast<int64_t>(count));
  if (keys.size() < count) reject("number of '{}': expected {}, got {}", argument, count, keys.size());
  return keys;
}

Values parse_examples(const Call& call) {
  const Value examples = call[0];
  const std::vector<DataType> sparse_types = call.list<DataType>("sparse_types");
  const Values sparse_keys = keys_of(call, "sparse_keys", sparse_types.size());
  const size_t count = sparse_types.size();
  Values results(3 * count);
  for (size_t i = 0; i < count; ++i) {
    const Feature feature = Feature::read(examples, sparse_keys[i], sparse_types[i]);
    const Shape shape = joined(examples.shape(), {feature.longest()});
    const Value indices = transpose(nonzero(reshape(feature.presence(shape.back()), shape)), {1, 0});
    results[i] = require_dim(indices, 0, feature.values.dim(0), "number of values");
    results[count + i] = feature.values;
    results[2 * count + i] = from_dims(call.module(), shape);
  }
  const std::vector<PartialShape> shapes = call.list<PartialShape>("dense_shapes");
  const Values defaults = call.inputs("dense_defaults"), dense_keys = keys_of(call, "dense_keys", shapes.size());
  if (defaults.size() != shapes.size())
    reject("number of defaults: expected {}, got {}", shapes.size(), defaults.size());
  for (size_t i = 0; i < shapes.size(); ++i)
    results.push_back(dense_feature(examples, dense_keys[i], defaults[i], shapes[i]));
  if (call.op() == "ParseExampleV2" && !call.list<DataType>("ragged_value_types").empty())
    fail(Code::kUnimplemented, "ragged features are not supported");
  return results;
}

constexpr Definition kDefinitions[] = {
    {"ParseExample",
     "serialized:String names:String sparse_keys:Nsparse*String dense_keys:Ndense*String dense_defaults:*Tdense -> "
     "sparse_indices:Nsparse*Int64 sparse_values:*sparse_types sparse_shapes:Nsparse*Int64 dense_values:*Tdense; "
     "dense_shapes:list(shape)",
     parse_examples},
    {"ParseExampleV2",
     "serialized:String names:String sparse_keys:String dense_keys:String ragged_keys:String dense_defaults:*Tdense -> "
     "sparse_indices:num_sparse*Int64 sparse_values:*sparse_types sparse_shapes:num_sparse*Int64 dense_values:*Tdense "
     "ragged_values:*ragged_value_types ragged_row_splits:*ragged_split_types; dense_shapes:list(shape)",
     parse_examples},
};
const Registration kRegistration("Strings", kDefinitions);

}  // namespace
}  // namespace camshaft::tf

#include "frontend/onnx/operators/lookup.h"

#include <algorithm>
#include <numeric>

#include "base/convert.h"
#include "ir/host_operation.h"

namespace camshaft::onnx {
namespace {

/// An order in which NaN comes last.
template <class T>
bool precedes(const T& a, const T& b) {
  if constexpr (std::is_floating_point_v<T>) return a < b || (a == a && b != b);  // NOLINT(misc-redundant-expression)
  return a < b;
}

DType key_type(DType dtype) { return dtype == DType::kString ? dtype : (is_float(dtype) ? DType::kF64 : DType::kI64); }

/// Calls `use` with the elements of a tensor whose type is a key_type.
template <class Use>
auto with_keys(const Tensor& keys, Use use) {
  if (keys.dtype() == DType::kString) return use(keys.values<const std::string>());
  return keys.dtype() == DType::kF64 ? use(keys.values<const double>()) : use(keys.values<const int64_t>());
}

/// `order` lists the positions of `keys` from the lowest key up.
std::vector<Datum> run_find_keys(const HostCall& call) {
  const Tensor& x = call.tensor(0);
  const Sizes& order = call.attributes().integers("order");
  const Tensor found = Tensor::uninitialized(DType::kI64, x.shape());
  with_keys(call.attributes().tensor("keys"), [&]<class T>(std::span<const T> keys) {
    std::ranges::transform(x.values<const T>(), found.values<int64_t>().begin(), [&](const T& wanted) {
      const auto after =
          std::partition_point(order.begin(), order.end(), [&](int64_t at) { return !precedes(wanted, keys[at]); });
      return after == order.begin() || precedes(keys[after[-1]], wanted) ? std::ssize(keys) : after[-1];
    });
  });
  return {found};
}

const HostOperationRegistration kFindKeys("find_keys", {.run = run_find_keys});

Tensor as_list(const Attribute& attribute) {
  if (const auto* tensor = std::get_if<Tensor>(&attribute)) return tensor->reshaped({tensor->size()});
  if (const auto* integers = std::get_if<Sizes>(&attribute)) return Tensor::of(*integers);
  if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute)) return Tensor::of(*texts);
  if (const auto* reals = std::get_if<std::vector<double>>(&attribute)) return convert(Tensor::of(*reals), DType::kF32);
  return {};
}

}  // namespace

Tensor first_list(const Call& call, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (!call.has(name)) continue;
    Tensor list = as_list(*call.find(name));
    if (!list) reject("attribute '{}': expected a list", name);
    if (list.size() > 0) return list;
  }
  return {};
}

Tensor required_list(const Call& call, std::initializer_list<std::string_view> names) {
  Tensor list = first_list(call, names);
  if (!list) reject("the attribute '{}' is missing or empty", join(names, "' or '", std::identity()));
  return list;
}

Value find_keys(Value x, const Tensor& keys) {
  const DType dtype = key_type(keys.dtype());
  if ((dtype == DType::kString) != (x.dtype() == DType::kString)) {
    reject("type of the input: expected {}, got {}", to_string(keys.dtype()), to_string(x.dtype()));
  }
  const Tensor plain = convert(keys, dtype).clone();
  Sizes order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  with_keys(plain, [&](auto list) {
    std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
      return precedes(list[a], list[b]) || (!precedes(list[b], list[a]) && a < b);
    });
  });
  return ops::host_call(x.module(), "find_keys", {ops::cast(x, dtype)}, {{.dtype = DType::kI64, .shape = x.shape()}},
                        {{"keys", plain}, {"order", order}})[0];
}

Value translate(Value x, const Tensor& keys, const Tensor& values, const Tensor& fallback) {
  if (values.size() != keys.size()) reject("number of values: expected {}, got {}", keys.size(), values.size());
  const Value table =
      ops::concat({ops::constant(x.module(), values), ops::constant(x.module(), fallback.reshaped({1}))}, 0);
  return ops::gather(table, find_keys(x, keys), 0);
}

}  // namespace camshaft::onnx

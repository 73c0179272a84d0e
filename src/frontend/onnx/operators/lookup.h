// Tables of keys, which the text and machine-learning operators keep in attributes.
#pragma once

#include "frontend/onnx/call.h"

namespace camshaft::onnx {

/// The first of these attributes that the node has with any entries, as a vector: int64, float32, strings, or a
/// tensor's own type. An empty handle if there is none.
Tensor first_list(const Call& call, std::initializer_list<std::string_view> names);
/// Likewise, but there must be one.
Tensor required_list(const Call& call, std::initializer_list<std::string_view> names);

/// For each element of x, its int64 position in the vector `keys`, or their number if it is none of them. Of equal
/// keys the last counts, and NaN equals NaN.
Value find_keys(Value x, const Tensor& keys);

/// For each element of x, the entry of `values` at the position of its key, or else `fallback`, which has one element.
Value translate(Value x, const Tensor& keys, const Tensor& values, const Tensor& fallback);

}  // namespace camshaft::onnx

#include <algorithm>
#include <numeric>

#include "base/convert.h"
#include "reference/primitives.h"

namespace camshaft::reference {
namespace {

template <class T>
using Numbers = std::vector<T>;

template <class T>
Numbers<T> load(const Tensor& tensor) {
  Numbers<T> numbers(tensor.size());
  convert(tensor.data(), tensor.dtype(), numbers.data(), dtype_of<T>(), numbers.size());
  return numbers;
}

template <class T>
Tensor store(const Numbers<T>& numbers, DType dtype, const Sizes& shape) {
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  convert(numbers.data(), dtype_of<T>(), tensor.data(), dtype, numbers.size());
  return tensor;
}

/// Runs `compute` in the widest type of the last operand's kind, and rounds what it gives.
template <class Compute>
Tensor widened(const Call& call, Compute compute) {
  const DType dtype = call.inputs.back().dtype();
  if (is_float(dtype)) return store(compute(double{}), call.dtype, call.shape);
  if (dtype == DType::kU64) return store(compute(uint64_t{}), call.dtype, call.shape);
  return store(compute(int64_t{}), call.dtype, call.shape);
}

template <class T, Domain kDomain, int kOperands, class Function>
T invoke(Function function, T a, T b, T c) {
  if constexpr (kDomain == (scalar::kIsFloat<T> ? Domain::kIntegers : Domain::kFloats)) return T(0);
  else if constexpr (kOperands == 1) return T(function(a));
  else if constexpr (kOperands == 2) return T(function(a, b));
  else return T(function(a != T(0), b, c));
}

template <class T>
T apply(Fn fn, T a, T b = 0, T c = 0) {
  switch (fn) {
#define CAMSHAFT_CASE(enumerator, function, operands, domain) \
  case Fn::enumerator:                                        \
    return invoke<T, Domain::domain, operands>([](auto... x) { return scalar::function(x...); }, a, b, c);
    CAMSHAFT_SCALAR_FUNCTIONS(CAMSHAFT_CASE)
#undef CAMSHAFT_CASE
  }
  return T(0);
}

Tensor string_elementwise(const Call& call) {
  Tensor result = Tensor::uninitialized(call.dtype, call.shape);
  for (int64_t i = 0; i < result.size(); ++i) {
    if (call.node.fn == Fn::kSelect)
      copy_elements(call.inputs[call.inputs[0].values<bool>()[i] ? 1 : 2], i, result, i, 1);
    else result.values<bool>()[i] = call.inputs[0].values<std::string>()[i] == call.inputs[1].values<std::string>()[i];
  }
  return result;
}

/// Calls `visit(output pixel, input pixel, tap)` for each tap of each window. Outside, the input pixel is -1.
template <class Visit>
void for_each_tap(const Call& call, int64_t kernel_height, int64_t kernel_width, Visit visit) {
  const Sizes& in = call.inputs[0].shape();
  const Sizes& out = call.shape;
  const Sizes& strides = call.node.attributes.integers("strides");
  const Sizes& dilations = call.node.attributes.integers("dilations");
  const Sizes padding = call.sizes("padding");
  for (int64_t pixel = 0; pixel < out[0] * out[1] * out[2]; ++pixel) {
    for (int64_t tap = 0; tap < kernel_height * kernel_width; ++tap) {
      const int64_t y = pixel / out[2] % out[1] * strides[0] - padding[0] + tap / kernel_width * dilations[0];
      const int64_t x = pixel % out[2] * strides[1] - padding[1] + tap % kernel_width * dilations[1];
      const bool is_inside = y >= 0 && y < in[1] && x >= 0 && x < in[2];
      visit(pixel, is_inside ? (pixel / out[2] / out[1] * in[1] + y) * in[2] + x : -1, tap);
    }
  }
}

}  // namespace

Tensor identity_of(Fn fn, DType dtype) {
  if (fn == Fn::kAdd || fn == Fn::kMul) return from_doubles(dtype, {}, std::array{fn == Fn::kAdd ? 0.0 : 1.0});
  const bool is_max = fn == Fn::kMax;
  if (is_float(dtype)) {
    const Tensor infinity = from_doubles(dtype, {}, std::array{(is_max ? -1 : 1) * scalar::infinity<double>()});
    if (!std::isnan(to_doubles(infinity).front())) return infinity;
  }
  return from_doubles(dtype, {}, std::array{is_max ? lowest_finite(dtype) : highest_finite(dtype)});
}

Tensor elementwise(const Call& call) {
  if (call.inputs.back().dtype() == DType::kString) return string_elementwise(call);
  return widened(call, [&]<class T>(T) {
    std::array<Numbers<T>, 3> operands;
    for (size_t i = 0; i < call.inputs.size(); ++i) operands[i] = load<T>(call.inputs[i]);
    const auto at = [&](size_t operand, size_t i) {
      return operand < call.inputs.size() ? operands[operand][i] : T(0);
    };
    for (size_t i = 0; i < operands[0].size(); ++i) operands[0][i] = apply(call.node.fn, at(0, i), at(1, i), at(2, i));
    return operands[0];
  });
}

Tensor reduce(const Call& call) {
  return widened(call, [&]<class T>(T) {
    const Numbers<T> x = load<T>(call.inputs[0]);
    Numbers<T> result(element_count(call.shape), load<T>(identity_of(call.node.fn, call.dtype)).front());
    Sizes strides = dense_strides(call.shape);
    for (const int64_t axis : call.node.attributes.integers("axes")) strides[axis] = 0;
    size_t i = 0;
    for_each_offset(call.inputs[0].shape(), strides, 0,
                    [&](int64_t at) { result[at] = apply(call.node.fn, result[at], x[i++]); });
    return result;
  });
}

Tensor scan(const Call& call) {
  return widened(call, [&]<class T>(T) {
    Numbers<T> x = load<T>(call.inputs[0]);
    const int64_t axis = call.node.attributes.integer("axis");
    const int64_t stride = dense_strides(call.shape)[axis];
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      if (i / stride % call.shape[axis] != 0) x[i] = apply(call.node.fn, x[i - stride], x[i]);
    }
    return x;
  });
}

Tensor matmul(const Call& call) {
  return widened(call, [&]<class T>(T) {
    const Numbers<T> a = load<T>(call.inputs[0]);
    const Numbers<T> b = load<T>(call.inputs[1]);
    const int64_t depth = call.inputs[0].shape().back();
    const int64_t columns = call.shape.back();
    const int64_t rows = call.shape[call.shape.size() - 2];
    Numbers<T> result(element_count(call.shape));
    for (int64_t row = 0; row * columns < std::ssize(result); ++row) {
      const T* matrix = b.data() + (call.inputs[1].rank() == 2 ? 0 : row / rows * depth * columns);
      T* sums = result.data() + row * columns;
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t n = 0; n < columns; ++n)
          sums[n] = scalar::add(sums[n], scalar::mul(a[row * depth + k], matrix[k * columns + n]));
      }
    }
    return result;
  });
}

Tensor conv(const Call& call) {
  return widened(call, [&]<class T>(T) {
    const Numbers<T> x = load<T>(call.inputs[0]);
    const Numbers<T> weights = load<T>(call.inputs[1]);
    const Sizes& kernel = call.inputs[1].shape();
    const int64_t maps = kernel[0];
    const int64_t depth = kernel[3];
    const int64_t groups = call.node.attributes.integer("groups");
    const Numbers<T> zeros(depth * groups);
    Numbers<T> result(element_count(call.shape));
    for_each_tap(call, kernel[1], kernel[2], [&](int64_t pixel, int64_t source, int64_t tap) {
      const T* cell = source < 0 ? zeros.data() : x.data() + source * depth * groups;
      for (int64_t map = 0; map < maps; ++map) {
        const T* group = cell + map / (maps / groups) * depth;
        const T* filter = weights.data() + (map * kernel[1] * kernel[2] + tap) * depth;
        T sum = result[pixel * maps + map];
        for (int64_t c = 0; c < depth; ++c) sum = scalar::add(sum, scalar::mul(group[c], filter[c]));
        result[pixel * maps + map] = sum;
      }
    });
    return result;
  });
}

Tensor window(const Call& call) {
  return widened(call, [&]<class T>(T) {
    const Numbers<T> x = load<T>(call.inputs[0]);
    const Sizes& kernel = call.node.attributes.integers("kernel");
    const int64_t channels = call.shape[3];
    Numbers<T> result(element_count(call.shape), load<T>(identity_of(call.node.fn, call.dtype)).front());
    for_each_tap(call, kernel[0], kernel[1], [&](int64_t pixel, int64_t source, int64_t) {
      for (int64_t c = 0; c < channels && source >= 0; ++c) {
        result[pixel * channels + c] = apply(call.node.fn, result[pixel * channels + c], x[source * channels + c]);
      }
    });
    return result;
  });
}

Tensor sort(const Call& call) {
  return widened(call, [&]<class T>(T) {
    const Numbers<T> x = load<T>(call.inputs[0]);
    const int64_t length = call.inputs[0].shape().back();
    const bool is_descending = call.node.attributes.flag("descending");
    const auto is_below = [](T a, T b) { return a < b || (scalar::is_nan(b) && !scalar::is_nan(a)); };
    Numbers<int64_t> result;
    Numbers<int64_t> order(length);
    for (const T* row = x.data(); row != x.data() + x.size(); row += length) {
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(), [&](int64_t i, int64_t j) {
        return is_descending ? is_below(row[j], row[i]) : is_below(row[i], row[j]);
      });
      result.insert(result.end(), order.begin(), order.begin() + call.shape.back());
    }
    return result;
  });
}

void combine_element(Fn fn, const Tensor& data, int64_t to, const Tensor& updates, int64_t from) {
  void* target = static_cast<std::byte*>(data.data()) + to * element_size(data.dtype());
  const void* source = static_cast<std::byte*>(updates.data()) + from * element_size(data.dtype());
  const auto combine = [&]<class T>(T old) {
    T update = 0;
    convert(target, data.dtype(), &old, dtype_of<T>(), 1);
    convert(source, data.dtype(), &update, dtype_of<T>(), 1);
    const T merged = apply(fn, old, update);
    convert(&merged, dtype_of<T>(), target, data.dtype(), 1);
  };
  if (is_float(data.dtype())) combine(double{});
  else if (data.dtype() == DType::kU64) combine(uint64_t{});
  else combine(int64_t{});
}

}  // namespace camshaft::reference

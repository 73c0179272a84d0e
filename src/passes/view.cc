#include "passes/view.h"

#include <algorithm>
#include <numeric>

namespace camshaft {

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

View dense_view(BufferId buffer, const Shape& shape) { return {{buffer, dense_strides(shape), 0}, shape}; }

View dense_view(BufferId buffer, const Shape& shape, const Sizes& order) {
  View view{{buffer, Shape(shape.size()), 0}, shape};
  Dim stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    view.strides[*axis] = stride;
    stride = stride * shape[*axis];
  }
  return view;
}

bool is_dense(const View& view) {
  const Shape dense = dense_strides(view.shape);
  for (size_t axis = 0; axis < dense.size(); ++axis) {
    if (view.shape[axis] != 1 && view.strides[axis] != dense[axis]) return false;
  }
  return true;
}

std::optional<View> reshape(const View& view, const Shape& shape) {
  // Runs of axes that strides cross as one, innermost last.
  struct Run {
    Dim size;
    Dim stride;
  };
  std::vector<Run> runs;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    const Run run{view.shape[axis], view.strides[axis]};
    if (run.size == 0) return View{{view.buffer, dense_strides(shape), view.offset}, shape};
    if (run.size == 1) continue;
    if (!runs.empty() && runs.back().stride == run.size * run.stride)
      runs.back() = {runs.back().size * run.size, run.stride};
    else runs.push_back(run);
  }
  if (runs.empty()) runs.push_back({1, 1});
  View result{{view.buffer, Shape(shape.size()), view.offset}, shape};
  for (size_t axis = shape.size(); axis-- > 0;) {
    Run& run = runs.back();
    result.strides[axis] = run.stride;
    run.stride = run.stride * shape[axis];
    // The outermost run takes whatever is left, since the element counts are equal.
    if (runs.size() == 1) continue;
    const std::optional<Dim> rest = exact_div(run.size, shape[axis]);
    if (!rest) return std::nullopt;
    run.size = *rest;
    if (run.size == 1) runs.pop_back();
  }
  return runs.size() == 1 ? std::optional(result) : std::nullopt;
}

View transpose(const View& view, const Sizes& order) {
  View result{{view.buffer, {}, view.offset}, {}};
  for (const int64_t axis : order) {
    result.strides.push_back(view.strides[axis]);
    result.shape.push_back(view.shape[axis]);
  }
  return result;
}

Sizes memory_order(const View& view) {
  Sizes order(view.shape.size());
  std::iota(order.begin(), order.end(), 0);
  // Axes that say nothing about the layout stay where they are.
  Sizes places = order;
  std::erase_if(places, [&](int64_t axis) { return view.shape[axis] == 1 || view.strides[axis] == 0; });
  Sizes sorted = places;
  std::stable_sort(sorted.begin(), sorted.end(), [&](int64_t a, int64_t b) {
    const auto reach = [&](int64_t axis) {
      return std::pair(std::abs(static_cast<double>(view.strides[axis].hint())), view.strides[axis].symbols().size());
    };
    return reach(a) > reach(b);
  });
  for (size_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return order;
}

std::optional<Shape> common_refinement(const Shape& a, const Shape& b) {
  Shape longer = a;
  Shape other = b;
  if (std::ranges::count(a, Dim(0)) > 0) return std::nullopt;
  std::erase(longer, Dim(1));
  std::erase(other, Dim(1));
  Shape refined;
  while (!longer.empty() && !other.empty()) {
    std::optional<Dim> rest = exact_div(longer.back(), other.back());
    if (!rest) {
      std::swap(longer, other);
      rest = exact_div(longer.back(), other.back());
    }
    if (!rest) return std::nullopt;
    refined.push_back(other.back());
    other.pop_back();
    longer.back() = *rest;
    if (*rest == 1) longer.pop_back();
  }
  if (!longer.empty() || !other.empty()) return std::nullopt;
  std::ranges::reverse(refined);
  return refined;
}

}  // namespace camshaft

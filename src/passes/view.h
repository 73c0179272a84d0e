// Arithmetic on strided views with symbolic sizes.
#pragma once

#include <optional>

#include "passes/schedule.h"

namespace camshaft {

Shape dense_strides(const Shape& shape);
/// Row-major from the start of `buffer`.
View dense_view(BufferId buffer, const Shape& shape);
/// Dense with the axes in `order` from outermost to innermost.
View dense_view(BufferId buffer, const Shape& shape, const Sizes& order);
/// Row-major with no gaps, at any offset.
bool is_dense(const View& view);
/// The same elements in the same order under another shape, if strides can express that.
std::optional<View> reshape(const View& view, const Shape& shape);
View transpose(const View& view, const Sizes& order);
/// The axes from the largest stride to the smallest, judged by hints.
Sizes memory_order(const View& view);
/// The coarsest shape that both can be reshaped to by splitting axes, if there is one. It has no size 1.
std::optional<Shape> common_refinement(const Shape& a, const Shape& b);

}  // namespace camshaft

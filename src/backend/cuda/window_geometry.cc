#include "backend/cuda/window_geometry.h"

#include "backend/cuda/loop_printer.h"
#include "base/format.h"

namespace camshaft::cuda {
namespace {

template <class T>
std::array<T, 2> pair_of(const std::vector<T>& values, size_t first = 0) {
  return {values.at(first), values.at(first + 1)};
}

}  // namespace

WindowGeometry::WindowGeometry(const Step& step) : input(step.inputs[0]) {
  const Attributes& attributes = step.node->attributes;
  const Shape& result = step.node->types[0].shape;
  strides = pair_of(attributes.integers("strides"));
  dilations = pair_of(attributes.integers("dilations"));
  padding = pair_of(attributes.dims("padding"));
  output = pair_of(result, 1);
  filters = result[3];
  if (step.kind == Step::Kind::kWindow) {
    kernel = pair_of(attributes.integers("kernel"));
    return;
  }
  const Shape& weights = step.inputs[1].shape;
  kernel = {weights[1].value(), weights[2].value()};
  if (step.kind == Step::Kind::kConv) groups = attributes.integer("groups");
}

bool WindowGeometry::is_pointwise() const {
  return taps() == 1 && strides == std::array<int64_t, 2>{1, 1} && padding == std::array<Dim, 2>{} &&
         output == pair_of(input.shape, 1);
}

std::string define_window(KernelSource& source, const WindowGeometry& geometry) {
  const View& input = geometry.input;
  const std::string name = source.fresh_name("Window");
  const auto sizes = [&](const auto& dims) {
    std::vector<std::string> texts;
    for (const Dim& dim : dims) texts.push_back(source.size(dim));
    return texts;
  };
  const auto shape = sizes(std::span(input.shape).subspan(1, 2));
  const auto strides = sizes(std::span(input.strides).first(3));
  const auto output = sizes(geometry.output);
  const auto padding = sizes(geometry.padding);
  const bool is_small = (input.shape[1] * input.strides[1] + input.shape[2] * input.strides[2]).upper() <= kSmallSize &&
                        input.strides[1].lower() >= 0 && input.strides[2].lower() >= 0;
  const std::string pixel_type = position_type(geometry.pixels());
  source.define(format(R"(struct {name} {{
static constexpr int kRows = {kernel_rows}, kColumns = {kernel_columns};
using Element = {element};
const Element* image;
{offset} top, left;
INLINE void place(const Args& a, i64 index, {offset} output_y, {offset} output_x) {{
image = {input} + index * {image_pitch};
top = output_y * {row_stride} - {top_padding};
left = output_x * {column_stride} - {left_padding};
}}
INLINE void place(const Args& a, {pixel} pixel) {{
const {pixel} line = pixel / {pixel}({output_width});
place(a, line / {pixel}({output_height}), line % {pixel}({output_height}), pixel % {pixel}({output_width}));
}}
INLINE {offset} y(int row) const {{ return top + row * {offset}({row_dilation}); }}
INLINE {offset} x(int column) const {{ return left + column * {offset}({column_dilation}); }}
INLINE bool has(const Args& a, int row, int column) const {{
return y(row) >= 0 && y(row) < {height} && x(column) >= 0 && x(column) < {width};
}}
INLINE const {element}* at(const Args& a, int row, int column) const {{
return image + (y(row) * {row_pitch} + x(column) * {pixel_pitch});
}}
}};
)",
                       fmt::arg("name", name), fmt::arg("kernel_rows", geometry.kernel[0]),
                       fmt::arg("kernel_columns", geometry.kernel[1]),
                       fmt::arg("element", storage_type(source.compilation().buffer(input.buffer).dtype)),
                       fmt::arg("offset", is_small ? "int" : "i64"), fmt::arg("pixel", pixel_type),
                       fmt::arg("input", source.read(input)), fmt::arg("height", shape[0]), fmt::arg("width", shape[1]),
                       fmt::arg("output_height", output[0]), fmt::arg("output_width", output[1]),
                       fmt::arg("top_padding", padding[0]), fmt::arg("left_padding", padding[1]),
                       fmt::arg("row_stride", geometry.strides[0]), fmt::arg("column_stride", geometry.strides[1]),
                       fmt::arg("row_dilation", geometry.dilations[0]),
                       fmt::arg("column_dilation", geometry.dilations[1]), fmt::arg("image_pitch", strides[0]),
                       fmt::arg("row_pitch", strides[1]), fmt::arg("pixel_pitch", strides[2])));
  return name;
}

}  // namespace camshaft::cuda

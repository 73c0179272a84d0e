#include "ops/einsum.h"

#include <algorithm>
#include <map>
#include <string>

#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

constexpr std::string_view kEllipsis = "...";

/// A value with one character per axis. The axes of an ellipsis count down to 1, which no letter can clash with.
struct Labelled {
  Value value;
  std::string labels;

  int64_t axis(char label) const { return static_cast<int64_t>(labels.find(label)); }
};

bool contains(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// Those of `labels` that are among `others`, or with `wanted` false, those that are not.
std::string filter(std::string labels, std::string_view others, bool wanted) {
  std::erase_if(labels, [&](char label) { return contains(others, label) != wanted; });
  return labels;
}

std::string ellipsis_labels(int count) {
  std::string labels;
  for (int label = count; label > 0; --label) labels += static_cast<char>(label);
  return labels;
}

std::string expand_term(std::string_view term, int ellipsis_rank) {
  std::string labels(term);
  const size_t dots = labels.find(kEllipsis);
  if (dots != std::string::npos) labels.erase(dots, kEllipsis.size());
  if (!std::ranges::all_of(labels, is_letter)) reject("einsum term '{}' may hold only letters and one '...'", term);
  if (dots != std::string::npos) labels.insert(dots, ellipsis_labels(ellipsis_rank));
  return labels;
}

struct Equation {
  std::vector<std::string> terms = {""};
  std::optional<std::string> output;
};

Equation parse(std::string_view text) {
  std::string compact(text);
  std::erase(compact, ' ');
  const size_t arrow = compact.find("->");
  Equation equation;
  for (const char c : compact.substr(0, arrow)) {
    if (c == ',') equation.terms.emplace_back();
    else equation.terms.back() += c;
  }
  if (arrow != std::string::npos) equation.output = compact.substr(arrow + 2);
  return equation;
}

std::vector<Labelled> label_operands(const std::vector<std::string>& terms, const Values& operands) {
  if (terms.size() != operands.size()) reject("einsum operands: expected {}, got {}", terms.size(), operands.size());
  std::vector<Labelled> labelled;
  for (const Value operand : operands) {
    const std::string& term = terms[labelled.size()];
    std::string labels = expand_term(term, operand.rank() - static_cast<int>(std::ranges::count_if(term, is_letter)));
    if (labels.size() != operand.shape().size()) {
      reject("einsum term '{}' does not fit an operand of rank {}", term, operand.rank());
    }
    labelled.push_back({operand, std::move(labels)});
  }
  return labelled;
}

std::string output_labels(const std::optional<std::string>& term, const std::vector<Labelled>& operands) {
  std::map<char, int> uses;
  for (const Labelled& operand : operands) {
    for (const char label : operand.labels) ++uses[label];
  }
  const auto ellipsis_rank = std::ranges::count_if(uses, [](const auto& use) { return !is_letter(use.first); });
  std::string labels = expand_term(term ? *term : kEllipsis, static_cast<int>(ellipsis_rank));
  for (const char label : labels) {
    if (!uses.contains(label)) reject("einsum output label '{}' is in no operand", label);
    if (std::ranges::count(labels, label) > 1) reject("einsum output label '{}' is repeated", label);
  }
  for (const auto& [label, count] : uses) {
    if (!term && is_letter(label) && count == 1) labels += label;
  }
  return labels;
}

Labelled take_diagonals(Labelled x) {
  for (int64_t axis = x.value.rank() - 1; axis > 0; --axis) {
    const int64_t first = x.axis(x.labels[axis]);
    if (first == axis) continue;
    const Dim size = x.value.dim(first);
    const Value square = require_dim(x.value, axis, size, format("size of repeated label '{}'", x.labels[axis]));
    const Value positions = iota_along(square.module(), size, first, square.rank());
    x.value = squeeze(gather_along(square, positions, axis), {axis});
    x.labels.erase(axis, 1);
  }
  return x;
}

Sizes axes_of(const Labelled& x, std::string_view labels) {
  Sizes axes;
  for (const char label : labels) axes.push_back(x.axis(label));
  return axes;
}

Shape sizes_of(const Labelled& x, std::string_view labels) {
  Shape sizes;
  for (const char label : labels) sizes.push_back(x.value.dim(x.axis(label)));
  return sizes;
}

Labelled sum_all_but(const Labelled& x, std::string_view kept) {
  const Sizes axes = axes_of(x, filter(x.labels, kept, false));
  return {axes.empty() ? x.value : reduce_sum(x.value, axes, kDropDims), filter(x.labels, kept, true)};
}

/// [batch..., rows, columns].
Value as_matrices(const Labelled& x, const std::string& batch, const std::string& rows, const std::string& columns) {
  Shape shape = sizes_of(x, batch);
  shape.insert(shape.end(), {product(sizes_of(x, rows)), product(sizes_of(x, columns))});
  return reshape(transpose(x.value, axes_of(x, batch + rows + columns)), shape);
}

void broadcast_labels(Labelled& a, Labelled& b, std::string_view labels) {
  const Shape sizes = broadcast_shapes(sizes_of(a, labels), sizes_of(b, labels));
  for (Labelled* x : {&a, &b}) {
    Shape shape = x->value.shape();
    for (size_t i = 0; i < labels.size(); ++i) shape[x->axis(labels[i])] = sizes[i];
    x->value = broadcast_to(x->value, shape);
  }
}

/// Multiplies the two and sums the labels that are not `needed` later.
Labelled contract(Labelled a, Labelled b, const std::string& needed) {
  a = sum_all_but(a, needed + b.labels);
  b = sum_all_but(b, needed + a.labels);
  const std::string shared = filter(a.labels, b.labels, true);
  const std::string batch = filter(shared, needed, true);
  const std::string summed = filter(shared, needed, false);
  const std::string rows = filter(a.labels, shared, false);
  const std::string columns = filter(b.labels, shared, false);
  broadcast_labels(a, b, summed);

  const Value left = as_matrices(a, batch, rows, summed);
  const Value right = as_matrices(b, batch, summed, columns);
  const Value matrices = summed.empty() ? left * right : matmul(left, right);
  Shape shape(matrices.shape().begin(), matrices.shape().end() - 2);
  for (const Shape& part : {sizes_of(a, rows), sizes_of(b, columns)})
    shape.insert(shape.end(), part.begin(), part.end());
  return {reshape(matrices, shape), batch + rows + columns};
}

/// Taking the operand that shares most labels first avoids outer products.
Labelled take_closest(std::vector<Labelled>& operands, const std::string& labels) {
  const auto closest =
      std::ranges::max_element(operands, {}, [&](const Labelled& x) { return filter(x.labels, labels, true).size(); });
  Labelled taken = std::move(*closest);
  operands.erase(closest);
  return take_diagonals(std::move(taken));
}

}  // namespace

void check_einsum_syntax(std::string_view text) {
  const Equation equation = parse(text);
  std::vector<Labelled> operands;
  for (const std::string& term : equation.terms) operands.push_back({.labels = expand_term(term, 0)});
  output_labels(equation.output, operands);
}

Value einsum(std::string_view text, const Values& operands) {
  const Equation equation = parse(text);
  std::vector<Labelled> rest = label_operands(equation.terms, operands);
  const std::string output = output_labels(equation.output, rest);

  Labelled result = take_closest(rest, "");
  while (!rest.empty()) {
    const Labelled next = take_closest(rest, result.labels);
    std::string needed = output;
    for (const Labelled& later : rest) needed += later.labels;
    result = contract(result, next, needed);
  }
  result = sum_all_but(result, output);
  return transpose(result.value, axes_of(result, output));
}

}  // namespace camshaft::ops

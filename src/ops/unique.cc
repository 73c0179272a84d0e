#include "ops/unique.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/convert.h"
#include "ir/host_operation.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

/// Integers that order as the elements do.
std::vector<int64_t> sort_keys(const Tensor& x) {
  std::vector<int64_t> keys;
  if (x.dtype() == DType::kString) {
    std::map<std::string_view, int64_t> ranks;
    for (const std::string& text : x.values<std::string>()) ranks[text];
    for (int64_t next = 0; auto& [text, rank] : ranks) rank = next++;
    for (const std::string& text : x.values<std::string>()) keys.push_back(ranks[text]);
  } else if (is_float(x.dtype())) {
    for (const double value : to_doubles(x)) {
      const auto magnitude = std::bit_cast<int64_t>(std::abs(value));
      keys.push_back(std::isnan(value) ? Dim::kHighest : value < 0 ? -magnitude : magnitude);
    }
  } else {
    keys = to_integers(x);
    for (int64_t& key : keys) key ^= x.dtype() == DType::kU64 ? Dim::kLowest : 0;
  }
  return keys;
}

std::vector<Datum> run_unique_rows(const HostCall& call) {
  const Tensor& matrix = call.tensor(0);
  const std::vector<int64_t> keys = sort_keys(matrix);
  const int64_t width = matrix.shape().at(1);
  const auto is_before = [&](int64_t a, int64_t b) {
    return std::lexicographical_compare(keys.begin() + a * width, keys.begin() + (a + 1) * width,
                                        keys.begin() + b * width, keys.begin() + (b + 1) * width);
  };
  // From the first row with some contents to its place in the result.
  std::map<int64_t, int64_t, decltype(is_before)> places(is_before);
  std::vector<int64_t> first_rows, inverse(matrix.shape()[0]);
  for (int64_t row = 0; row < std::ssize(inverse); ++row) {
    const auto [entry, is_new] = places.emplace(row, first_rows.size());
    if (is_new) first_rows.push_back(row);
    inverse[row] = entry->first;
  }
  if (call.attributes().flag("sorted")) {
    for (int64_t next = 0; auto& [row, place] : places) first_rows[place = next++] = row;
  }
  std::vector<int64_t> counts(first_rows.size());
  for (int64_t& row : inverse) ++counts[row = places[row]];
  return {Tensor::of(first_rows), Tensor::of(inverse), Tensor::of(counts)};
}

const HostOperationRegistration kUniqueRows("unique_rows", {.run = run_unique_rows});

}  // namespace

Unique unique(Value x, int64_t axis, bool sorted) {
  Module& module = x.module();
  const Value rows = flatten_to_matrix(move_axis(x, axis, 0), 1);
  const Type per_value{DType::kI64, {module.new_symbol("", 0, std::min(rows.dim(0).upper(), Module::kMaxSize))}};
  const Values found = host_call(module, "unique_rows", {rows}, {per_value, {DType::kI64, {rows.dim(0)}}, per_value},
                                 {{"sorted", int64_t{sorted}}});
  return {gather(x, found[0], axis), found[0], found[1], found[2]};
}

}  // namespace camshaft::ops

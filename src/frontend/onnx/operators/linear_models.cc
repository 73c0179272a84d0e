// Linear models and support vector machines.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/convert.h"
#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "frontend/onnx/operators/lookup.h"
#include "frontend/onnx/operators/scores.h"
#include "ir/host_operation.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

/// x times the transpose of a list that holds `rows` rows.
Value times_rows(const Call& call, Value x, std::string_view name, int64_t rows) {
  return matmul(x, swap_axes(reshape_inferring(float_list(call, {name}, x), {rows, -1}, false), 0, 1));
}

Value linear_scores(const Call& call, int64_t columns, std::string_view intercepts) {
  const Value x = feature_rows(call);
  return times_rows(call, x, "coefficients", columns) + float_list(call, {intercepts}, x);
}

Values linear_classifier(const Call& call) {
  const Tensor intercepts = first_list(call, {"intercepts"});
  return classify(call, linear_scores(call, intercepts ? intercepts.size() : class_labels(call).size(), "intercepts"));
}

Value linear_regressor(const Call& call) {
  return cast(transform_scores(call, linear_scores(call, call.count("targets", 1), "intercepts")), DType::kF32);
}

/// [rows, count]: the kernel function of each row and each support vector.
Value kernel_values(const Call& call, int64_t count) {
  enum class Kernel : uint8_t { kLinear, kPolynomial, kRadial, kSigmoid };
  const auto kernel = call.choice<Kernel>("kernel_type", {{"LINEAR", Kernel::kLinear},
                                                          {"POLY", Kernel::kPolynomial},
                                                          {"RBF", Kernel::kRadial},
                                                          {"SIGMOID", Kernel::kSigmoid}});
  std::vector<double> parameters = call.reals("kernel_params");
  parameters.resize(3);
  const double gamma = parameters[0];
  const Value x = feature_rows(call);
  if (kernel == Kernel::kRadial) {
    const Value vectors = reshape_inferring(float_list(call, {"support_vectors"}, x), {count, -1}, false);
    const Value differences = unsqueeze(require_dim(x, 1, vectors.dim(1), "features to a row"), {1}) - vectors;
    return exp(reduce_sum(differences * differences, {2}, kDropDims) * -gamma);
  }
  const Value products = times_rows(call, x, "support_vectors", count);
  if (kernel == Kernel::kLinear) return products;
  const Value shifted = products * gamma + parameters[1];
  return kernel == Kernel::kSigmoid ? tanh(shifted) : pow(shifted, scalar_like(x, parameters[2]));
}

Value support_vector_regressor(const Call& call) {
  Value scores = call.flag("n_supports")
                     ? times_rows(call, kernel_values(call, call.count("n_supports")), "coefficients", 1) +
                           float_list(call, {"rho"}, feature_rows(call))
                     : linear_scores(call, 1, "rho");
  if (call.flag("one_class"))
    scores = keep_where(greater(scores, scalar_like(scores, 0.0)), scalar_like(scores, 1.0), -1);
  return cast(transform_scores(call, scores), DType::kF32);
}

/// Calls `visit(pair, first, second)` for each pair of classes, in the order of the decision values.
template <class Visit>
void for_each_pair(int64_t classes, Visit visit) {
  int64_t pair = 0;
  for (int64_t first = 0; first < classes; ++first) {
    for (int64_t second = first + 1; second < classes; ++second) visit(pair++, first, second);
  }
}

/// The chances that best agree with each pair's `wins`, by Wu, Lin and Weng's second method, stopped where LIBSVM does.
void couple(std::span<const double> wins, std::span<double> chances) {
  const int64_t count = std::ssize(chances);
  std::vector<double> costs(count * count);
  for_each_pair(count, [&](int64_t pair, int64_t i, int64_t j) {
    const double win = std::clamp(wins[pair], 1e-7, 1 - 1e-7);
    costs[i * count + i] += (1 - win) * (1 - win);
    costs[j * count + j] += win * win;
    costs[i * count + j] = costs[j * count + i] = -win * (1 - win);
  });
  std::ranges::fill(chances, 1.0 / static_cast<double>(count));
  const auto slope = [&](int64_t i) {
    return std::inner_product(chances.begin(), chances.end(), &costs[i * count], 0.0);
  };
  const auto imbalance = [&](int64_t i) {
    double level = 0;
    for (int64_t j = 0; j < count; ++j) level += chances[j] * slope(j);
    return level - slope(i);
  };
  for (int round = 0; round < 100; ++round) {
    double worst = 0;
    for (int64_t i = 0; i < count; ++i) worst = std::max(worst, std::abs(imbalance(i)));
    if (worst < 0.005 / static_cast<double>(count)) return;
    for (int64_t i = 0; i < count; ++i) {
      const double change = imbalance(i) / costs[i * count + i];
      chances[i] += change;
      for (double& chance : chances) chance /= 1 + change;
    }
  }
}

std::vector<Datum> run_coupling(const HostCall& call) {
  const Sizes& shape = call.tensor(0).shape();
  const int64_t classes = call.node.types[0].shape[1].value();
  const std::vector<double> wins = to_doubles(call.tensor(0));
  std::vector<double> chances(shape[0] * classes);
  for (int64_t row = 0; row < shape[0]; ++row) {
    couple(std::span(wins).subspan(row * shape[1], shape[1]), std::span(chances).subspan(row * classes, classes));
  }
  return {from_doubles(DType::kF32, {shape[0], classes}, chances)};
}

const HostOperationRegistration kCoupling("pairwise_coupling", {.run = run_coupling});

struct Duels {
  /// [rows, pairs], positive where the first class of a pair wins.
  Value decisions;
  /// [rows, classes].
  Value wins;
};

Duels one_against_one(const Call& call, const Sizes& vectors_per_class) {
  const int64_t classes = std::ssize(vectors_per_class);
  Dim total = 0;
  for (const int64_t count : vectors_per_class) total = total + count;
  const Value kernels = kernel_values(call, total.value());
  const Value coefficients = reshape(float_list(call, {"coefficients"}, kernels), {classes - 1, total});
  const Values own_kernels = split(kernels, 1, to_shape(vectors_per_class));
  const Values own_coefficients = split(coefficients, 1, to_shape(vectors_per_class));
  // Column c * (classes - 1) + k holds what the vectors of class c say in its duel with the k-th of the others.
  Values opinions;
  for (int64_t c = 0; c < classes; ++c)
    opinions.push_back(matmul(own_kernels[c], swap_axes(own_coefficients[c], 0, 1)));
  Sizes sides;
  Sizes duels(classes * (classes - 1));
  std::vector<bool> is_first(duels.size());
  for_each_pair(classes, [&](int64_t pair, int64_t first, int64_t second) {
    sides.insert(sides.end(), {first * (classes - 1) + second - 1, second * (classes - 1) + first});
    duels[sides[2 * pair]] = duels[sides[2 * pair + 1]] = pair;
    is_first[sides[2 * pair]] = true;
  });
  const Value both =
      gather(concat(opinions, 1), constant(call.module(), Tensor::of({std::ssize(sides) / 2, 2}, sides)), 1);
  const Value decisions = reduce_sum(both, {2}, kDropDims) + float_list(call, {"rho"}, kernels);
  const Value own = gather(decisions, constant(call.module(), Tensor::of({classes, classes - 1}, duels)), 1);
  const Value has_won =
      equal(greater(own, scalar_like(own, 0.0)), constant(call.module(), Tensor::of({classes, classes - 1}, is_first)));
  return {decisions, reduce_sum(cast(has_won, DType::kI32), {2}, kDropDims)};
}

Values support_vector_classifier(const Call& call) {
  const int64_t classes = class_labels(call).size();
  const Sizes& vectors_per_class = call.integers("vectors_per_class");
  if (vectors_per_class.empty()) return classify(call, linear_scores(call, classes, "rho"));
  if (std::ssize(vectors_per_class) != classes)
    reject("length of 'vectors_per_class': expected {}, got {}", classes, vectors_per_class.size());
  auto [scores, wins] = one_against_one(call, vectors_per_class);
  if (first_list(call, {"prob_a"})) {
    const Value chances =
        sigmoid(-(scores * float_list(call, {"prob_a"}, scores) + float_list(call, {"prob_b"}, scores)));
    scores = host_call(call.module(), "pairwise_coupling",
                       {require_shape(chances, scores.shape(), "the pairs' chances")}, {{.shape = wins.shape()}})[0];
  } else if (classes == 2) {
    scores = concat({-scores, scores}, 1);
  }
  return {best_labels(call, wins), cast(transform_scores(call, scores), DType::kF32)};
}

// clang-format off
const OperatorTable kOperators(kMlDomain, {
    {"LinearClassifier", "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform",
     linear_classifier},
    {"LinearRegressor", "coefficients intercepts post_transform targets", linear_regressor},
    {"SVMClassifier",
     "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform prob_a prob_b rho "
     "support_vectors vectors_per_class",
     support_vector_classifier},
    {"SVMRegressor", "coefficients kernel_params kernel_type n_supports one_class post_transform rho support_vectors",
     support_vector_regressor},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx

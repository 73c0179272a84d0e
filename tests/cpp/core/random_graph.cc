#include "core/random_graph.h"

#include <algorithm>
#include <array>
#include <random>

#include "ops/attention.h"
#include "ops/control_flow.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/window.h"

namespace camshaft::test {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

constexpr std::array kAxisNames = {"a", "b", "c"};
constexpr int64_t kLargestSize = 7;
constexpr int64_t kMaxElements = 6000;

class Dice {
 public:
  explicit Dice(uint64_t seed) : generator_(seed) {}
  int below(int64_t limit) { return static_cast<int>(generator_() % static_cast<uint64_t>(limit)); }
  bool one_in(int count) { return below(count) == 0; }
  template <class Range>
  auto pick(const Range& items) {
    return items[below(std::ssize(items))];
  }
  uint64_t seed() { return generator_(); }

 private:
  std::mt19937_64 generator_;
};

/// Floats stay of the order of 1 and pass through no step function, so rounding cannot grow into a mismatch. Choices
/// are made on integers, which are exact.
class Generator {
 public:
  Generator(uint64_t seed, Values floats, Value integers)
      : dice_(seed), floats_(std::move(floats)), integers_(integers) {}

  Values grow(int steps, int depth) {
    depth_ = depth;
    using Make = Value (Generator::*)(Value);
    static constexpr std::array<Make, 24> kMakers = {
        &Generator::unary,      &Generator::unary,      &Generator::binary,     &Generator::binary,
        &Generator::binary,     &Generator::transposed, &Generator::transposed, &Generator::reshaped,
        &Generator::reshaped,   &Generator::sliced,     &Generator::stretched,  &Generator::reduced,
        &Generator::normalized, &Generator::joined,     &Generator::padded,     &Generator::gathered,
        &Generator::scattered,  &Generator::multiplied, &Generator::convolved,  &Generator::pooled,
        &Generator::selected,   &Generator::ordered,    &Generator::attended,   &Generator::controlled};
    for (int step = 0; step < steps; ++step) {
      const Value x = dice_.one_in(3) ? dice_.pick(floats_) : floats_.back();
      const Value made = (this->*dice_.pick(kMakers))(x.rank() == 0 ? unsqueeze(x, {0}) : x);
      if (made && made.rank() <= 5 && largest(product(made.shape())) <= kMaxElements) floats_.push_back(made);
    }
    Values outputs = {floats_.back()};
    while (dice_.one_in(2)) outputs.push_back(dice_.pick(floats_));
    return outputs;
  }

 private:
  Module& module() const { return integers_.module(); }
  int64_t largest(const Dim& dim) const { return evaluate(dim, Sizes(module().symbols().size(), kLargestSize)); }
  int axis_of(Value x) { return dice_.below(x.rank()); }
  Value weights(const Sizes& shape, int64_t fan_in = 1) {
    return random_weights(floats_[0], shape, dice_.seed(),
                          1 / std::sqrt(static_cast<double>(std::max<int64_t>(fan_in, 1))));
  }

  /// Small integers of that shape, which hang on an input and may repeat along some axes.
  Value integers(const Shape& shape) {
    Value sum = reduce_sum(integers_, {0}, kDropDims);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (!dice_.one_in(3))
        sum = sum + iota_along(module(), shape[axis], axis, static_cast<int>(shape.size())) * (1.0 + dice_.below(4));
    }
    return broadcast_to(sum, shape);
  }
  Value positions(const Shape& shape, const Dim& size) {
    return elementwise(Fn::kMod, {integers(shape), from_dim(module(), size)});
  }

  /// Something that broadcasts with x.
  Value partner(Value x) {
    for (int tries = 0; tries < 6; ++tries) {
      const Value other = dice_.pick(floats_);
      const bool fits =
          other.rank() <= x.rank() && std::equal(other.shape().rbegin(), other.shape().rend(), x.shape().rbegin(),
                                                 [](const Dim& a, const Dim& b) { return a == b || a == 1 || b == 1; });
      if (fits && (other != x || dice_.one_in(4))) return other;
    }
    Sizes shape;
    for (const Dim& dim : x.shape()) shape.push_back(dim.is_constant() && dice_.one_in(2) ? dim.value() : 1);
    return dice_.one_in(2) ? weights(shape) : tanh(reduce_sum(x, {axis_of(x)}, kKeepDims) * 0.25);
  }

  Value unary(Value x) {
    if (dice_.one_in(6)) return x * 0.5 * (1.0 + elementwise(Fn::kErf, {x / std::sqrt(2.0)}));
    if (dice_.one_in(5)) return dice_.one_in(2) ? relu(x) : cast(cast(x, DType::kF64) * 0.5, DType::kF32);
    return elementwise(dice_.pick(std::array{Fn::kNeg, Fn::kAbs, Fn::kTanh, Fn::kSigmoid, Fn::kSin, Fn::kGeluTanh}),
                       {x});
  }
  Value binary(Value x) {
    const Fn fn = dice_.pick(std::array{Fn::kAdd, Fn::kAdd, Fn::kSub, Fn::kMul, Fn::kMin, Fn::kMax, Fn::kDiv});
    const Value other = partner(x);
    if (fn == Fn::kDiv) return x / sqrt(other * other + 1.0);
    return dice_.one_in(2) ? elementwise(fn, {x, other}) : elementwise(fn, {other, x});
  }
  Value selected(Value x) {
    return where(equal(positions(x.shape(), 3), integer_scalar(module(), DType::kI64, 0)), partner(x), x);
  }
  Value transposed(Value x) { return move_axis(x, axis_of(x), axis_of(x)); }
  Value reshaped(Value x) {
    Shape shape = x.shape();
    const int axis = axis_of(x);
    const std::optional<Dim> half = exact_div(shape[axis], 2);
    if (half && dice_.one_in(2)) {
      shape[axis] = *half;
      shape.insert(shape.begin() + axis + dice_.below(2), 2);
    } else if (axis > 0 && dice_.one_in(4)) {
      std::swap(shape[axis - 1], shape[axis]);
    } else if (axis > 0) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis);
    } else {
      shape.insert(shape.begin() + dice_.below(x.rank() + 1), 1);
    }
    return reshape(x, shape);
  }
  Value sliced(Value x) {
    static constexpr std::array<std::array<int64_t, 3>, 6> kRanges = {{{1, Dim::kHighest, 1},
                                                                       {0, -1, 1},
                                                                       {0, Dim::kHighest, 2},
                                                                       {-1, Dim::kLowest, -1},
                                                                       {-2, Dim::kHighest, 1},
                                                                       {3, 0, -2}}};
    const auto [start, end, step] = dice_.pick(kRanges);
    return slice_range(x, axis_of(x), start, end, step);
  }
  Value stretched(Value x) {
    Shape repeats(x.rank(), 1);
    repeats[axis_of(x)] = dice_.one_in(2) ? Dim(2) : integers_.dim(0);
    return tile(x, repeats);
  }
  Value reduced(Value x) {
    Sizes axes = {axis_of(x), axis_of(x)};
    axes.resize(axes[0] == axes[1] || dice_.one_in(2) ? 1 : 2);
    const bool keeps = !dice_.one_in(3);
    if (dice_.one_in(3)) return tanh(reduce_max(x, axes, keeps));
    return tanh(reduce_sum(x * 0.125, axes, keeps));
  }
  Value normalized(Value x) {
    if (dice_.one_in(3)) return softmax(x, axis_of(x));
    return dice_.one_in(2) ? layer_norm(x, {axis_of(x)}, {}, {}, 0.5) : rms_norm(x, {axis_of(x)}, {}, 0.5);
  }
  Value joined(Value x) {
    const int axis = axis_of(x);
    const Value other = dice_.one_in(3) ? slice_range(x, axis, 1, Dim::kHighest) : dice_.one_in(4) ? x : unary(x);
    return dice_.one_in(2) ? concat({x, other}, axis) : concat({other, x, -x}, axis);
  }
  Value padded(Value x) {
    Shape before(x.rank(), 0);
    Shape after(x.rank(), 0);
    before[axis_of(x)] = dice_.below(3);
    after[axis_of(x)] = 1 + dice_.below(2);
    return pad(x, before, after, PadMode::kConstant, scalar_like(x, dice_.one_in(2) ? 0 : 0.5));
  }
  Value gathered(Value x) {
    const int axis = axis_of(x);
    const Indexing indexing{.out_of_range = IndexPolicy::kIgnore};
    if (dice_.one_in(2)) return gather_along(x, positions(x.shape(), x.dim(axis) + 1), axis, indexing);
    return gather(x, positions(dice_.one_in(2) ? Shape{3} : Shape{2, integers_.dim(0)}, x.dim(axis) + 2) - 1.0, axis,
                  indexing);
  }
  Value scattered(Value x) {
    const int axis = axis_of(x);
    const Value updates = slice_range(unary(x), axis, 0, 2);
    return scatter_along(x, positions(updates.shape(), x.dim(axis) + 1), updates, axis,
                         dice_.pick(std::array{Fn::kAdd, Fn::kMax}), {.out_of_range = IndexPolicy::kIgnore});
  }
  Value multiplied(Value x) {
    if (x.dim(-1).is_constant() && !dice_.one_in(3)) {
      const int64_t depth = x.dim(-1).value();
      const int64_t columns = dice_.pick(std::array{1, 4, 6, 17, 32});
      return matmul(
          x, dice_.one_in(2) ? weights({depth, columns}, depth) : swap_axes(weights({columns, depth}, depth), 0, 1));
    }
    if (x.rank() < 2 || largest(product(x.shape()) * x.dim(-2)) > 40 * kMaxElements) return {};
    return tanh(matmul(x, swap_axes(unary(x), -1, -2)) * (1.0 / static_cast<double>(1 + largest(x.dim(-1)))));
  }
  Window window(size_t axes) {
    return {.strides = Sizes(axes, 1 + dice_.below(2)),
            .padding = dice_.one_in(2) ? Window::Padding::kSameUpper : Window::Padding::kSameLower};
  }
  Value convolved(Value x) {
    if (x.rank() < 3 || x.rank() > 4 || !x.dim(-1).is_constant() || x.dim(-1) == 0) return {};
    const int64_t channels = x.dim(-1).value();
    const int64_t groups = dice_.one_in(3) ? channels : channels % 2 == 0 && dice_.one_in(3) ? 2 : 1;
    Sizes shape(x.rank(), dice_.pick(std::array{1, 2, 3, 3}));
    shape.front() = groups == channels ? channels : groups * dice_.pick(std::array{2, 8});
    shape.back() = channels / groups;
    return conv(x, weights(shape, element_count(shape) / shape[0]), weights({shape[0]}), window(x.rank() - 2), groups);
  }
  Value pooled(Value x) {
    if (x.rank() < 3) return {};
    const Sizes kernel(x.rank() - 2, 2 + dice_.below(2));
    return dice_.one_in(2) ? pool(Fn::kMax, x, kernel, window(kernel.size()))
                           : average_pool(x, kernel, window(kernel.size()), false);
  }
  Value ordered(Value x) {
    const int axis = axis_of(x);
    if (dice_.one_in(2)) return top_k(x, min(x.dim(axis), 3), axis, dice_.one_in(2)).values;
    return tanh(cumulative(Fn::kAdd, x * 0.125, axis, dice_.one_in(2), dice_.one_in(2)));
  }
  Value attended(Value x) {
    if (x.rank() < 2 || largest(product(x.shape()) * x.dim(-2)) > 40 * kMaxElements) return {};
    Value scores = matmul(tanh(x), swap_axes(sigmoid(x), -1, -2)) * (1.0 / static_cast<double>(1 + largest(x.dim(-1))));
    if (dice_.one_in(2))
      scores = where(less(positions(scores.shape(), 3), integer_scalar(module(), DType::kI64, 2)), scores,
                     scalar_like(x, -4.0));
    if (dice_.one_in(2)) scores = scores + cast(positions(scores.shape(), 2), DType::kF32);
    return matmul(softmax(scores, -1), x);
  }

  /// A region's result of x's shape.
  Value inner(uint64_t seed, Value x) const {
    Values visible = floats_;
    visible.push_back(x);
    const Value made = Generator(seed, visible, integers_).grow(3, depth_ + 1)[0];
    return tanh(x + reduce_sum(made, all_axes(made.rank()), kDropDims) *
                        (1.0 / static_cast<double>(1 + largest(product(made.shape())))));
  }
  Value controlled(Value x) {
    if (depth_ == 2) return {};
    const uint64_t seed = dice_.seed();
    const Value choice = positions({}, 3);
    if (dice_.one_in(2)) {
      const bool shrinks = dice_.one_in(3);
      return conditional(
          cast(choice, DType::kBool), [&] { return Values{inner(seed, x)}; },
          [&] { return Values{shrinks ? slice_range(x, 0, 1, Dim::kHighest) : x}; })[0];
    }
    const bool grows = dice_.one_in(4);
    const LoopResults results = loop(module(), choice, {}, {x}, [&](Value /*iteration*/, const Values& state) {
      const Value next = inner(seed, state[0]);
      return grows ? LoopStep{.state = {concat({next, x}, 0)}} : LoopStep{.state = {next}, .collected = {state[0]}};
    });
    return grows || dice_.one_in(2) ? results.state[0] : results.collected[0];
  }

  Dice dice_;
  Values floats_;
  Value integers_;
  int depth_ = 0;
};

}  // namespace

RandomGraph random_graph(uint64_t seed) {
  Dice dice(seed);
  std::vector<Input> inputs = {{DType::kI64, {"a"}}};
  for (int count = 1 + dice.below(2); count > 0; --count) {
    Input& input = inputs.emplace_back(Input{DType::kF32, {}});
    for (int rank = 1 + dice.below(4); rank > 0; --rank) {
      if (dice.one_in(rank == 1 ? 5 : 2)) input.axes.emplace_back(dice.pick(kAxisNames));
      else input.axes.emplace_back(dice.pick(rank == 1 ? std::array{2, 4, 8, 16, 19} : std::array{1, 2, 3, 4, 6}));
    }
  }
  const uint64_t graph_seed = dice.seed();
  const int steps = 4 + dice.below(16);
  RandomGraph graph{.model = trace(inputs, [=](const Values& x) {
                      return Generator(graph_seed, {x.begin() + 1, x.end()}, x[0]).grow(steps, 0);
                    })};
  for (int set = 0; set < 3; ++set) {
    std::array<int64_t, kAxisNames.size()> sizes = {};
    for (int64_t& size : sizes) size = 1 + dice.below(kLargestSize);
    if (set == 1) sizes[dice.below(sizes.size())] = 0;
    std::vector<Tensor>& tensors = graph.input_sets.emplace_back();
    for (const Input& input : inputs) {
      Sizes shape;
      for (const auto& axis : input.axes)
        shape.push_back(axis.index() == 0 ? std::get<0>(axis) : sizes[*std::get<1>(axis) - 'a']);
      tensors.push_back(random_tensor(shape, dice.seed(), input.dtype == DType::kI64 ? 5 : 1, input.dtype));
    }
  }
  return graph;
}

}  // namespace camshaft::test

#include "passes/loop_algebra.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

#include "passes/view.h"

namespace camshaft {
namespace {

using Kind = Instruction::Kind;

/// A loop whose inner axes may lie anywhere, and which has no axis of size 1.
class Nest {
 public:
  explicit Nest(Loop loop) : sizes(std::move(loop.sizes)), is_inner(sizes.size()), code(std::move(loop.code)) {
    std::fill(is_inner.end() - loop.inner_axes, is_inner.end(), true);
    Sizes kept(sizes.size());
    std::iota(kept.begin(), kept.end(), 0);
    std::erase_if(kept, [&](int64_t axis) { return sizes[axis] == 1; });
    select(kept);
  }

  size_t rank() const { return sizes.size(); }
  bool has(Kind kind) const { return std::ranges::count(code, kind, &Instruction::kind) > 0; }

  /// Keeps these axes, in this order.
  void select(const Sizes& axes) {
    if (std::ranges::equal(axes, std::views::iota(int64_t{0}, std::ssize(sizes)))) return;
    const auto pick = [&]<class T>(std::vector<T>& values) {
      std::vector<T> picked;
      picked.reserve(axes.size());
      for (const int64_t axis : axes) picked.push_back(values[axis]);
      values = std::move(picked);
    };
    pick(sizes);
    pick(is_inner);
    for_each_strides(pick);
  }

  /// An axis along which nothing changes.
  void insert_axis(size_t position, const Dim& size, bool inner) {
    sizes.insert(sizes.begin() + position, size);
    is_inner.insert(is_inner.begin() + position, inner);
    for_each_strides([&](Shape& strides) { strides.insert(strides.begin() + position, 0); });
  }

  void merge_axes() {
    Sizes kept;
    for (size_t axis = 0; axis < rank(); ++axis) {
      bool can_merge = axis + 1 < rank() && is_inner[axis] == is_inner[axis + 1];
      for_each_strides(
          [&](const Shape& strides) { can_merge = can_merge && strides[axis] == strides[axis + 1] * sizes[axis + 1]; });
      kept.push_back(can_merge ? -1 : static_cast<int64_t>(axis));
    }
    for (size_t axis = 0; axis < rank(); ++axis) {
      if (kept[axis] < 0) sizes[axis + 1] = sizes[axis] * sizes[axis + 1];
    }
    std::erase(kept, -1);
    select(kept);
  }

  /// `refined` comes from splitting axes.
  void split_axes(const Shape& refined) {
    Sizes sources(refined.size());
    Shape factors(refined.size());
    Dim covered = 1;
    for (size_t axis = refined.size(), source = rank(); axis-- > 0;) {
      sources[axis] = static_cast<int64_t>(source) - 1;
      factors[axis] = covered;
      covered = covered * refined[axis];
      if (covered != sizes[source - 1]) continue;
      covered = 1;
      --source;
    }
    select(sources);
    sizes = refined;
    for_each_strides([&](Shape& strides) {
      for (size_t axis = 0; axis < rank(); ++axis) strides[axis] = strides[axis] * factors[axis];
    });
  }

  /// Puts first, from the outermost on, the axes along which an access moves. False if it has gaps or goes backwards.
  bool order_by_dense(size_t instruction) {
    const Shape& strides = code[instruction].access.strides;
    Sizes order;
    for (Dim step = 1; std::ssize(order) + std::ranges::count(strides, Dim(0)) < std::ssize(strides);) {
      const auto found = std::ranges::find(strides, step);
      if (found == strides.end() || step == 0) return false;
      order.insert(order.begin(), found - strides.begin());
      step = step * sizes[order.front()];
    }
    for (size_t axis = 0; axis < rank(); ++axis) {
      if (strides[axis] == 0) order.push_back(static_cast<int64_t>(axis));
    }
    select(order);
    return true;
  }

  size_t moving_axes(size_t instruction) const {
    return rank() - std::ranges::count(code[instruction].access.strides, Dim(0));
  }

  Shape sizes;
  std::vector<bool> is_inner;
  std::vector<Instruction> code;

 private:
  template <class Visit>
  void for_each_strides(Visit visit) {
    for (Instruction& instruction : code) {
      if (instruction.has_access()) visit(instruction.access.strides);
    }
  }
};

bool is_same(const Instruction& a, const Instruction& b) {
  return a.operands[0] == b.operands[0] && a.kind == b.kind && a.kind != Kind::kGather && a.dtype == b.dtype &&
         a.fn == b.fn && a.access.buffer == b.access.buffer && a.operands == b.operands && a.integer == b.integer &&
         std::bit_cast<uint64_t>(a.real) == std::bit_cast<uint64_t>(b.real) && a.access == b.access;
}

void renumber(Instruction& instruction, const std::vector<int>& positions) {
  for (int& operand : instruction.operands) operand = operand < 0 ? -1 : positions[operand];
}

void prune(std::vector<Instruction>& code) {
  std::vector<bool> is_needed(code.size());
  for (size_t i = code.size(); i-- > 0;) {
    if (code[i].kind == Kind::kStore || code[i].kind == Kind::kResult) is_needed[i] = true;
    for (const int operand : code[i].operands) {
      if (is_needed[i] && operand >= 0) is_needed[operand] = true;
    }
  }
  auto kept_end = code.begin();
  std::vector<int> positions(code.size());
  for (size_t i = 0; i < code.size(); ++i) {
    if (!is_needed[i]) continue;
    renumber(code[i], positions);
    const auto twin =
        std::find_if(code.begin(), kept_end, [&](const Instruction& other) { return is_same(other, code[i]); });
    positions[i] = static_cast<int>(twin - code.begin());
    if (twin == kept_end) std::swap(*kept_end++, code[i]);
  }
  code.erase(kept_end, code.end());
}

/// The access that the order of axes should suit: the one that moves most, a reduction's input or else a store.
size_t main_access(const Nest& nest) {
  const Kind preferred = nest.has(Kind::kReduce) ? Kind::kLoad : Kind::kStore;
  size_t best = nest.code.size() - 1;
  const auto merit = [&](size_t i) {
    const Instruction& instruction = nest.code[i];
    const bool touches_memory = instruction.reads_memory() || instruction.kind == Kind::kStore;
    return std::tuple(instruction.kind == Kind::kResult, touches_memory, touches_memory ? nest.moving_axes(i) : 0,
                      instruction.kind == preferred);
  };
  for (size_t i = best; i-- > 0;) {
    if (merit(i) >= merit(best)) best = i;
  }
  return best;
}

void mark_per_row(Loop& loop) {
  const bool reduces = loop.reduces();
  for (Instruction& instruction : loop.code) {
    bool is_per_row = reduces;
    if (instruction.has_access()) {
      const Shape& strides = instruction.access.strides;
      is_per_row = is_per_row && std::count(strides.end() - loop.inner_axes, strides.end(), Dim(0)) == loop.inner_axes;
    }
    for (const int operand : instruction.operands)
      is_per_row = is_per_row && (operand < 0 || loop.code[operand].is_per_row);
    instruction.is_per_row = is_per_row || instruction.kind == Kind::kReduce;
  }
}

Loop to_loop(Nest nest) {
  prune(nest.code);
  if (nest.code.empty()) return {};
  const bool is_epilogue = nest.has(Kind::kResult);
  const bool has_inner = is_epilogue || nest.has(Kind::kReduce);
  if (!has_inner) nest.is_inner.assign(nest.rank(), false);
  const size_t main = main_access(nest);
  if (is_epilogue) nest.order_by_dense(main);
  else nest.select(memory_order({nest.code[main].access, nest.sizes}));
  Sizes order(nest.rank());
  std::iota(order.begin(), order.end(), 0);
  std::stable_partition(order.begin(), order.end(), [&](int64_t axis) { return !nest.is_inner[axis]; });
  nest.select(order);
  nest.merge_axes();
  if (has_inner && (nest.rank() == 0 || !nest.is_inner.back())) nest.insert_axis(nest.rank(), 1, true);
  if (nest.rank() == 0 || (is_epilogue && nest.is_inner.front())) nest.insert_axis(0, 1, false);
  Loop loop{.sizes = std::move(nest.sizes),
            .inner_axes = static_cast<int>(std::ranges::count(nest.is_inner, true)),
            .code = std::move(nest.code)};
  mark_per_row(loop);
  return loop;
}

/// The position of the store that `instruction` reads from, or -1.
int store_behind(const Instruction& instruction, const std::vector<Instruction>& code) {
  if (!instruction.reads_memory()) return -1;
  const auto found = std::ranges::find_if(code, [&](const Instruction& store) {
    return store.kind == Kind::kStore && store.access.buffer == instruction.access.buffer;
  });
  return found == code.end() ? -1 : static_cast<int>(found - code.begin());
}

/// Gives both nests the same axes, such that a store of the one and a load of the other walk a buffer alike.
bool align(Nest& producer, size_t store, Nest& consumer, size_t load) {
  if (!producer.order_by_dense(store) || !consumer.order_by_dense(load)) return false;
  producer.merge_axes();
  consumer.merge_axes();
  const size_t stored = producer.moving_axes(store);
  if (consumer.moving_axes(load) == consumer.rank() && !consumer.has(Kind::kReduce)) {
    // Arithmetic on the results of a reduction is done once for each row.
    for (size_t axis = stored; axis < producer.rank(); ++axis)
      consumer.insert_axis(consumer.rank(), producer.sizes[axis], false);
  }
  const std::optional<Shape> refined = common_refinement(producer.sizes, consumer.sizes);
  if (!refined) return false;
  producer.split_axes(*refined);
  consumer.split_axes(*refined);
  if (!consumer.has(Kind::kReduce)) return true;
  if (producer.has(Kind::kResult) || (producer.has(Kind::kReduce) && producer.is_inner != consumer.is_inner))
    return false;
  producer.is_inner = consumer.is_inner;
  return true;
}

}  // namespace

void normalize(Loop& loop) { loop = to_loop(Nest(std::move(loop))); }

std::optional<Loop> fuse(const Loop& producer, const Loop& consumer) {
  Loop joint;
  joint.code.reserve(producer.code.size() + consumer.code.size());
  joint = producer;
  Nest first(std::move(joint));
  Nest second(consumer);
  std::optional<size_t> widest;
  for (size_t i = 0; i < second.code.size(); ++i) {
    if (store_behind(second.code[i], first.code) < 0) continue;
    if (second.code[i].kind == Kind::kGather) return std::nullopt;
    if (!widest || second.moving_axes(i) > second.moving_axes(*widest)) widest = i;
  }
  if (!widest || !align(first, store_behind(second.code[*widest], first.code), second, *widest)) return std::nullopt;
  std::vector<int> positions;
  for (Instruction& instruction : second.code) {
    const int store = store_behind(instruction, first.code);
    if (store >= 0 && first.code[store].access != instruction.access) return std::nullopt;
    positions.push_back(store >= 0 ? first.code[store].operands[0] : static_cast<int>(first.code.size()));
    if (store >= 0) continue;
    renumber(instruction, positions);
    first.code.push_back(std::move(instruction));
  }
  return to_loop(std::move(first));
}

}  // namespace camshaft

#include <random>

#include "backend/size_table.h"
#include "base/scalar_math.h"
#include "passes/memory_plan.h"
#include "support/testing.h"

namespace camshaft::test {
namespace {

const Dim kA = Dim::symbol(0, 0, 1000, 1);
const Dim kB = Dim::symbol(1, -1000, 1000, 1);

TEST(Dim, EqualSizesHaveOneForm) {
  EXPECT_EQ((kA + 1) * (kA - 1), kA * kA - 1);
  EXPECT_EQ(floor_div(floor_div(kA + 1, 2) + 1, 2), floor_div(kA + 3, 4));
  EXPECT_EQ(floor_div(6 * kA + 4, 2), 3 * kA + 2);
  EXPECT_EQ(exact_div(12 * kA * kB + 12 * kA * kA, kA + kB), 12 * kA);
  EXPECT_EQ(exact_div(kA + 1, kA), std::nullopt);
  EXPECT_EQ(broadcast(kA, min(kA, 512)), kA);
  EXPECT_EQ(max(max(kA - 1, 0) - 2, 0), max(kA - 3, 0));
  EXPECT_EQ(is_equal(kA, -1), Dim(0));
}

TEST(Dim, SimplifyingKeepsValuesAndBounds) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const Sizes symbols = {static_cast<int64_t>(random() % 20), static_cast<int64_t>(random() % 41) - 20};
    std::vector<std::pair<Dim, int64_t>> made = {{kA, symbols[0]}, {kB, symbols[1]}, {2, 2}, {3, 3}, {-4, -4}, {1, 1}};
    SizeTable table;
    for (int step = 0; step < 6; ++step) {
      const auto [x, a] = made[random() % made.size()];
      const auto [y, b] = made[random() % (step < 2 ? made.size() : 6)];
      const std::vector<std::pair<Dim, int64_t>> options = {{x + y, a + b},
                                                            {x - y, a - b},
                                                            {x * y, a * b},
                                                            {floor_div(x, y), scalar::floor_div(a, b)},
                                                            {min(x, y), std::min(a, b)},
                                                            {max(x, y), std::max(a, b)},
                                                            {select(is_less(x, y), y, 7), a < b ? b : 7},
                                                            {is_equal(x, y), a == b}};
      const auto [dim, value] = made.emplace_back(options[random() % options.size()]);
      const SizeRef ref = table.add(dim);
      Sizes values;
      table.update(symbols, values);
      ASSERT_EQ(evaluate(dim, symbols), value) << to_string(dim) << " at " << to_string(symbols);
      ASSERT_EQ(values[ref.index], value);
      ASSERT_TRUE(dim.lower() <= value && value <= dim.upper()) << to_string(dim);
    }
  }
}

TEST(MemoryPlan, LiveBuffersNeverOverlapAtAnySizes) {
  std::mt19937 random(2);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  std::vector<MemoryPlan::Lifetime> lifetimes;
  for (int buffer = 0; buffer < 200; ++buffer) {
    const int first = below(100);
    lifetimes.push_back({.buffer = buffer, .first = first, .last = first + below(12), .typical_bytes = below(9000)});
  }
  const MemoryPlan plan(lifetimes);
  Sizes bytes(lifetimes.size());
  Sizes offsets(lifetimes.size());
  for (int64_t& size : bytes) size = below(90000);
  const int64_t total = plan.place(bytes, offsets);
  for (const MemoryPlan::Lifetime& a : lifetimes) {
    ASSERT_LE(offsets[a.buffer] + bytes[a.buffer], total);
    for (const MemoryPlan::Lifetime& b : std::span(lifetimes).first(a.buffer)) {
      ASSERT_TRUE(a.last < b.first || b.last < a.first || offsets[a.buffer] + bytes[a.buffer] <= offsets[b.buffer] ||
                  offsets[b.buffer] + bytes[b.buffer] <= offsets[a.buffer]);
    }
  }
}

}  // namespace
}  // namespace camshaft::test

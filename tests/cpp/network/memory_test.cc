// Where the memory of engines and contexts comes from, and what they share.
#include <cstring>
#include <latch>
#include <mutex>
#include <thread>

#include "base/hash.h"
#include "fixtures.h"

namespace camshaft::test {
namespace {

using testing::HasSubstr;

constexpr size_t kMiB = 1 << 20;

/// An allocator that knows what it has lent.
class Ledger {
 public:
  explicit Ledger(Device device) : device_(device) {}

  DeviceAllocator allocator() {
    return {[this](size_t bytes, size_t /*alignment*/) -> void* {
              if (refuses) return nullptr;
              const Tensor block = allocate_buffer(device_, bytes);
              const std::scoped_lock lock(mutex_);
              return (lent_[block.data()] = block).data();
            },
            [this](void* memory) {
              const std::scoped_lock lock(mutex_);
              EXPECT_EQ(lent_.erase(memory), 1);
            }};
  }

  size_t bytes() {
    const std::scoped_lock lock(mutex_);
    size_t total = 0;
    for (const auto& [address, block] : lent_) total += block.bytes();
    return total;
  }

  bool refuses = false;

 private:
  Device device_;
  std::mutex mutex_;
  std::map<void*, Tensor> lent_;
};

TEST_P(EveryBackend, EightThreadsWithAContextEachShareOneEnginesWeights) {
  constexpr int kThreads = 8;
  const std::vector<std::byte> plan = Builder(nullptr).build(towers(2, 2), config_for(GetParam().device));
  Ledger ledger(GetParam().device);
  const LoadedEngine engine = Runtime(nullptr, GetParam(), ledger.allocator()).deserialize(plan);
  const size_t without_contexts = ledger.bytes();
  std::vector<Tensor> expected;
  for (int thread = 0; thread < kThreads; ++thread) expected.push_back(expected_from(plan, 1 + 9 * thread));

  std::latch have_contexts(kThreads);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      BoundContext bound(engine, 1 + 9 * thread);
      have_contexts.arrive_and_wait();
      EXPECT_LT(ledger.bytes() - without_contexts, kThreads * (engine.scratch_bytes() + 65536));
      const Tensor first = bound.run();
      EXPECT_TRUE(is_close(first, expected[thread]));
      for (int run = 0; run < 4; ++run) EXPECT_TRUE(bound.run().identical_to(first));
    });
  }
  threads.clear();
  EXPECT_EQ(ledger.bytes(), without_contexts);
}

TEST_P(EveryBackend, AFailedAllocationLeavesTheEngineAndTheContextUsable) {
  BuilderConfig config = config_for(GetParam().device);
  // No device has the memory for so many rows.
  config.profiles.push_back({.shapes = {{"x", {{1, kWidth}, {8, kWidth}, {int64_t{1} << 30, kWidth}}}}});
  const std::vector<std::byte> plan = Builder(nullptr).build(towers(1, 2), config);
  const LoadedEngine engine = Runtime(nullptr, GetParam()).deserialize(plan);
  const std::string bytes = std::to_string(engine.scratch_bytes()) + " bytes";
  EXPECT_THAT(error_of([&] { engine.create_context(Allocation::kStatic); }), HasSubstr(bytes));
  BoundContext bound(engine, 3, {.allocation = Allocation::kOnProfileChange});
  const Tensor before = bound.run();
  EXPECT_THAT(error_of([&] { bound.context.select_profile(1); }), HasSubstr(bytes));
  EXPECT_EQ(bound.context.profile(), 0);
  EXPECT_TRUE(bound.run().identical_to(before));
  EXPECT_TRUE(is_close(before, expected_from(plan, 3)));
}

TEST_P(EveryBackend, ARunWhoseAllocatorRefusesCanBeTriedAgain) {
  const Network network(nullptr);
  const NetworkTensor x = network.add_input("x", DType::kF32, {100});
  const NetworkTensor squares = network.add(layers::Elementwise{layers::ElementwiseOperation::kProd}, {x, x}).output();
  network.mark_output(network.add(layers::NonZero(), {squares}).output());
  Ledger ledger(GetParam().device);
  ExecutionContext context = Runtime(nullptr, GetParam())
                                 .deserialize(Builder(nullptr).build(network, {.device = GetParam().device}))
                                 .create_context();
  context.set_temporary_allocator(ledger.allocator());
  float values[100] = {1, 0, 2};
  int32_t positions[100] = {};
  void* const addresses[] = {values, positions};
  ledger.refuses = true;
  EXPECT_THAT(error_of([&] { context.execute(addresses); }), HasSubstr("the allocator gave no memory"));
  ledger.refuses = false;
  context.execute(addresses);
  EXPECT_THAT(std::vector(positions, positions + 3), testing::ElementsAre(0, 2, 0));
}

TEST_F(NetworkOnGpu, WeightsAndTuningTakeTheirMemoryFromTheAllocator) {
  Ledger ledger(Device::cuda());
  BuilderConfig config = config_for(Device::cuda());
  config.tune = true;
  config.allocator = ledger.allocator();
  const std::vector<std::byte> plan = Builder(nullptr).build(towers(1, 2), config);
  EXPECT_EQ(ledger.bytes(), 0);
  const Runtime runtime(nullptr, {.device = Device::cuda()}, ledger.allocator());
  {
    const LoadedEngine engine = runtime.deserialize(plan);
    EXPECT_GE(ledger.bytes(), 2 * kMiB);
    EXPECT_TRUE(is_close(BoundContext(engine, 5).run(), expected_from(plan, 5)));
  }
  EXPECT_EQ(ledger.bytes(), 0);
  ledger.refuses = true;
  EXPECT_THAT(error_of([&] { Builder(nullptr).build(towers(1, 2), config); }), HasSubstr("gave no memory"));
  Ledger on_host(Device::cpu());
  EXPECT_THAT(error_of([&] { Runtime(nullptr, {.device = Device::cuda()}, on_host.allocator()).deserialize(plan); }),
              HasSubstr("the allocator's memory"));
  EXPECT_EQ(on_host.bytes(), 0);
}

TEST_F(NetworkOnGpu, StreamedWeightsStayWithinTheBudgetAndGiveTheSameBits) {
  for (const Precision precision : {Precision::kFp32, Precision::kFp16}) {
    BuilderConfig config = config_for(Device::cuda());
    config.precision = precision;
    config.streams_weights = true;
    config.refit = BuilderConfig::Refit::kAll;
    const std::vector<std::byte> plan = Builder(nullptr).build(towers(1, 8), config);
    Ledger ledger(Device::cuda());
    const LoadedEngine engine = Runtime(nullptr, {.device = Device::cuda()}, ledger.allocator()).deserialize(plan);
    const size_t all = engine.streamable_weight_bytes();
    EXPECT_GE(all, 4 * kMiB);
    EXPECT_EQ(engine.automatic_weight_budget(), all);
    EXPECT_EQ(ledger.bytes(), 0);
    const auto results = [&] {
      return std::array{BoundContext(engine, 1).run(), BoundContext(engine, kMostRows).run()};
    };
    const auto resident = results();
    EXPECT_EQ(ledger.bytes(), all);
    EXPECT_TRUE(is_close(resident[1], expected_from(plan, kMostRows), precision == Precision::kFp16 ? 1e-2 : 0));
    for (const size_t budget : {all / 2, size_t{0}}) {
      engine.set_weight_budget(budget);
      Refitter(engine).refit();
      EXPECT_LE(ledger.bytes(), budget);
      EXPECT_GE(ledger.bytes() + kMiB, budget);
      EXPECT_TRUE(std::ranges::equal(results(), resident, &Tensor::identical_to));
    }
  }
}

TEST(KernelCache, RefusesTheBytesOfAnotherRelease) {
  KernelCache cache;
  cache.add({{"key", "value"}});
  std::vector<std::byte> bytes = cache.serialize();
  cache.clear();
  const std::span<std::byte> body = std::span(bytes).first(bytes.size() - sizeof(uint64_t));
  const std::vector<std::byte> own = bytes;
  body[as_text(body).find(version())] = std::byte{'x'};
  const uint64_t sum = checksum(body);
  std::memcpy(body.data() + body.size(), &sum, sizeof sum);
  EXPECT_THAT(error_of([&] { cache.load(bytes); }), HasSubstr("the kernel cache is stale"));
  EXPECT_TRUE(cache.entries().empty());
  cache.load(own);
  EXPECT_EQ(cache.entries().at("key"), "value");
}

TEST_F(NetworkOnGpu, AFirstContextTakesItsKernelsFromTheCache) {
  const std::vector<std::byte> plan = Builder(nullptr).build(towers(1, 1), config_for(Device::cpu()));
  const Runtime runtime(nullptr, {.device = Device::cuda()});
  const auto filled = std::make_shared<KernelCache>();
  const Tensor first = BoundContext(runtime.deserialize(plan), 2, {.kernel_cache = filled}).run();
  const auto loaded = std::make_shared<KernelCache>();
  loaded->load(filled->serialize());
  // The driver reads no further than a binary's own length, and the marks would not survive a compilation.
  KernelCache::Entries marked = loaded->entries();
  ASSERT_FALSE(marked.empty());
  for (auto& [key, binary] : marked) binary += "mark";
  loaded->add(marked);
  EXPECT_TRUE(BoundContext(runtime.deserialize(plan), 2, {.kernel_cache = loaded}).run().identical_to(first));
  EXPECT_EQ(loaded->entries(), marked);
}

TEST_F(NetworkOnGpu, ABuildTakesItsTuningFromTheCache) {
  BuilderConfig config = config_for(Device::cuda());
  config.precision = Precision::kFp16;
  config.kernel_cache = std::make_shared<KernelCache>();
  config.tune = true;
  const std::vector<std::byte> tuned = Builder(nullptr).build(towers(1, 2), config);
  config.tune = false;
  EXPECT_TRUE(Builder(nullptr).build(towers(1, 2), config) == tuned);
}

}  // namespace
}  // namespace camshaft::test

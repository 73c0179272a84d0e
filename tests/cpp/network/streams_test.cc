// How a context uses its caller's CUDA streams. The driver is loaded at run time, so that this builds anywhere.
#include <dlfcn.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "fixtures.h"

namespace camshaft::test {
namespace {

/// Calls a function of the CUDA driver, and gives its status.
template <class... Arguments>
int driver(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

class CallersStream {
 public:
  CallersStream() { EXPECT_EQ(driver("cuStreamCreate", &handle, /*non-blocking*/ 1), 0); }
  CallersStream(const CallersStream&) = delete;
  CallersStream& operator=(const CallersStream&) = delete;
  ~CallersStream() {
    release();
    driver("cuStreamSynchronize", handle);
    driver("cuStreamDestroy_v2", handle);
  }

  /// Later work waits for `release`.
  void hold() {
    is_held_ = true;
    const auto wait = [](void* is_held) { static_cast<std::atomic<bool>*>(is_held)->wait(true); };
    EXPECT_EQ(driver("cuLaunchHostFunc", handle, +wait, &is_held_), 0);
  }
  void release() {
    is_held_ = false;
    is_held_.notify_all();
  }
  bool is_idle() const { return driver("cuStreamQuery", handle) == 0; }

  Stream handle = nullptr;

 private:
  std::atomic<bool> is_held_ = false;
};

/// One run, as its caller records it.
class CapturedRun {
 public:
  CapturedRun(ExecutionContext& context, Stream stream) : stream_(stream) {
    EXPECT_EQ(driver("cuStreamBeginCapture_v2", stream, /*globally*/ 0), 0);
    context.enqueue(stream);
    EXPECT_EQ(driver("cuStreamEndCapture", stream, &graph_), 0);
  }
  CapturedRun(const CapturedRun&) = delete;
  CapturedRun& operator=(const CapturedRun&) = delete;
  ~CapturedRun() { driver("cuGraphDestroy", graph_); }

  /// The kernels that wait for no other.
  std::vector<void*> first_kernels() const {
    std::vector<void*> nodes(16);
    size_t count = nodes.size();
    EXPECT_EQ(driver("cuGraphGetRootNodes", graph_, nodes.data(), &count), 0);
    nodes.resize(count);
    return nodes;
  }

  void replay() const {
    void* executable = nullptr;
    EXPECT_EQ(driver("cuGraphInstantiateWithFlags", &executable, graph_, uint64_t{0}), 0);
    EXPECT_EQ(driver("cuGraphLaunch", executable, stream_), 0);
    driver("cuGraphExecDestroy", executable);
  }

 private:
  Stream stream_;
  void* graph_ = nullptr;
};

constexpr int64_t kRows = 8;

struct Branches {
  explicit Branches(std::optional<int> max_aux_streams) : plan(build(max_aux_streams)) {}

  static std::vector<std::byte> build(std::optional<int> max_aux_streams) {
    BuilderConfig config = config_for(Device::cuda());
    config.max_aux_streams = max_aux_streams;
    return Builder(nullptr).build(towers(3, 3), config);
  }

  std::vector<std::byte> plan;
  LoadedEngine engine = Runtime(nullptr, {.device = Device::cuda()}).deserialize(plan);
  BoundContext bound{engine, kRows};
  Tensor result = bound.run();
};

TEST_F(NetworkOnGpu, BranchesRunOnTheStreamsThatOneRunIsLent) {
  Branches branches(std::nullopt);
  EXPECT_TRUE(is_close(branches.result, expected_from(branches.plan, kRows)));
  ASSERT_EQ(branches.engine.aux_stream_count(), 2);
  const CallersStream main;
  std::array<CallersStream, 3> lent;
  ExecutionContext& context = branches.bound.context;
  for (CallersStream& slow : std::span(lent).first(2)) {
    context.set_aux_streams(std::array{lent[0].handle, lent[1].handle, lent[2].handle});
    slow.hold();
    context.enqueue(main.handle);
    // Ample time for a run that did not wait for that stream.
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    EXPECT_FALSE(main.is_idle());
    EXPECT_TRUE(lent[2].is_idle());
    slow.release();
    EXPECT_TRUE(branches.bound.result().identical_to(branches.result));
  }
  EXPECT_EQ(CapturedRun(context, main.handle).first_kernels().size(), 3);
}

TEST_F(NetworkOnGpu, BranchesKeepToTheMostStreamsAndCanBeCaptured) {
  for (const int most : {0, 1, 8}) {
    Branches branches(most);
    EXPECT_EQ(branches.engine.aux_stream_count(), std::min(most, 2));
    const CallersStream main;
    const CallersStream lent;
    for (int run = 0; run < 3; ++run) EXPECT_TRUE(branches.bound.run(main.handle).identical_to(branches.result));
    branches.bound.context.set_aux_streams(std::array{lent.handle});
    ASSERT_TRUE(branches.bound.context.is_capturable());
    const CapturedRun captured(branches.bound.context, main.handle);
    EXPECT_EQ(captured.first_kernels().size(), 1 + branches.engine.aux_stream_count());
    captured.replay();
    EXPECT_TRUE(branches.bound.result().identical_to(branches.result));
  }
}

TEST_F(NetworkOnGpu, KernelsAskToKeepScratchMemoryInTheCache) {
  // The driver's CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, and the start of its value.
  constexpr int kAccessPolicy = 1;
  struct Window {
    void* start;
    size_t bytes;
    std::array<std::byte, 48> rest;
  };
  Branches branches(0);
  const CallersStream main;
  for (const size_t limit : {size_t{4096}, size_t{1} << 40, size_t{0}}) {
    branches.bound.context.set_persistent_cache_limit(limit);
    for (int run = 0; run < 3; ++run) EXPECT_TRUE(branches.bound.run(main.handle).identical_to(branches.result));
    const CapturedRun captured(branches.bound.context, main.handle);
    Window window = {};
    EXPECT_EQ(driver("cuGraphKernelNodeGetAttribute", captured.first_kernels().at(0), kAccessPolicy, &window), 0);
    EXPECT_EQ(window.bytes, std::min(limit, branches.engine.scratch_bytes()));
  }
}

TEST_F(NetworkOnGpu, MemoryGoesBackToAnAllocatorOnlyAfterTheRunsThatUseIt) {
  BuilderConfig config = config_for(Device::cuda());
  config.profiles.push_back({.shapes = {{"x", {{1, kWidth}, {kRows, kWidth}, {kRows, kWidth}}}}});
  std::vector<Tensor> blocks;
  std::function<void()> on_release;
  const DeviceAllocator allocator{[&](size_t bytes, size_t /*alignment*/) {
                                    return blocks.emplace_back(allocate_buffer(Device::cuda(), bytes)).data();
                                  },
                                  [&](void* /*memory*/) {
                                    if (on_release) std::exchange(on_release, nullptr)();
                                  }};
  const LoadedEngine engine =
      Runtime(nullptr, {.device = Device::cuda()}, allocator).deserialize(Builder(nullptr).build(towers(1, 3), config));
  BoundContext bound(engine, kRows, {.allocation = Allocation::kOnProfileChange, .replays_graphs = false});
  const Tensor first = bound.run();
  CallersStream main;
  main.hold();
  const std::jthread timer([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    main.release();
  });
  bound.context.enqueue(main.handle);
  on_release = [&] { EXPECT_TRUE(main.is_idle()); };
  bound.context.select_profile(1);
  EXPECT_FALSE(on_release);
  EXPECT_TRUE(bound.result().identical_to(first));
}

TEST_F(NetworkOnGpu, RunsGiveTheSameBitsWithoutGraphs) {
  const Branches branches(std::nullopt);
  BoundContext plain(branches.engine, kRows, {.replays_graphs = false});
  for (int run = 0; run < 3; ++run) EXPECT_TRUE(plain.run().identical_to(branches.result));
}

}  // namespace
}  // namespace camshaft::test

// One GPU can hold only one rank of NCCL, so that rank also plays its peer here.
#include <dlfcn.h>

#include "camshaft/communicator.h"
#include "compiler/compiler.h"
#include "cuda/gpu.h"
#include "ops/collective.h"
#include "ops/math.h"

namespace camshaft::test {
namespace {

using namespace ops;

/// Rank 0 of two. What it sends to a rank comes back from there.
class Mirror final : public GpuCommunicator {
 public:
  explicit Mirror(std::shared_ptr<GpuCommunicator> nccl = nullptr) : nccl_(std::move(nccl)) {}

  int rank() const override { return 0; }
  int size() const override { return 2; }
  Device device() const override { return Device::cuda(); }
  void enqueue(std::span<const int64_t> peers, std::span<const Tensor> outgoing, std::span<const Tensor> incoming,
               Stream stream) override {
    for (const Tensor& tensor : outgoing) EXPECT_TRUE(!tensor || tensor.device() == device());
    if (incoming[0]) nccl_->enqueue(Sizes(peers.size(), 0), outgoing, incoming, stream);
  }

 private:
  std::shared_ptr<GpuCommunicator> nccl_;
};

Model exchanges() {
  return trace({f32("rows", 33)}, [](const Values& x) {
    const RankGroup both = {.size = 2};
    const Value sum = reduce_sum(exchange(x[0] * 3.0, both, {}), {0}, kDropDims);
    return Values{sum, exchange(sum + 1.0, both, {.splits = true}), exchange(sum, both, {.receiver = 1})};
  });
}

void expect_exchanges_to_work(const std::shared_ptr<GpuCommunicator>& nccl) {
  EXPECT_EQ(std::tuple(nccl->rank(), nccl->size(), nccl->device()), std::tuple(0, 1, Device::cuda()));

  Context context = compile(exchanges()(), gpu_options()).create_context();
  context.set_communicator(std::make_shared<Mirror>(nccl));
  for (const int64_t rows : {2, 0, 6000, 6000, 6000, 4}) {
    const Tensor x = random_tensor({rows, 33}, rows);
    const Model alone = trace({f32("rows", 33)}, [](const Values& x) { return Values{x[0] * 6.0, x[0] * 6.0 + 1.0}; });
    const std::vector<Tensor> expected = run_reference(alone, {x});
    const std::vector<Tensor> got = run(context, {x});
    EXPECT_TRUE(is_close(got[0], expected[0]));
    EXPECT_TRUE(is_close(got[1], expected[1].reshaped({2, rows / 2, 33})));
    EXPECT_TRUE(got[2].identical_to(Tensor(DType::kF32, {2, rows, 33})));
  }
}

TEST(Nccl, ExchangesStayOnTheGpuAndInOrder) {
  if (!has_gpu()) GTEST_SKIP() << "needs CAMSHAFT_TEST_CUDA";
  expect_exchanges_to_work(create_nccl_communicator(*create_thread_communicators(1)[0], Device::cuda()));
}

TEST(Nccl, ACallersOwnCommunicatorServes) {
  if (!has_gpu()) GTEST_SKIP() << "needs CAMSHAFT_TEST_CUDA";
  void* library = dlopen("libnccl.so.2", RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  void* handle = nullptr;
  ASSERT_EQ(reinterpret_cast<int (*)(void**, int, int*)>(dlsym(library, "ncclCommInitAll"))(&handle, 1, nullptr), 0);
  expect_exchanges_to_work(wrap_nccl_communicator(handle));
  EXPECT_EQ(reinterpret_cast<int (*)(void*)>(dlsym(library, "ncclCommDestroy"))(handle), 0);
}

TEST(Nccl, AnEngineOnAnotherDeviceIsRefused) {
  Context context = compile(exchanges()(), {}).create_context();
  context.set_communicator(std::make_shared<Mirror>());
  EXPECT_THAT(error_of([&] { run(context, {random_tensor({2, 33}, 1)}); }),
              testing::HasSubstr("expected the engine's, cpu, got cuda:0"));
}

}  // namespace
}  // namespace camshaft::test

// What threads do with one session. `make test-tsan` runs this under ThreadSanitizer.
#include "camshaft/session.h"

#include "support/testing.h"

namespace camshaft::test {
namespace {

constexpr const char* kDigits = "examples/demo/digits.onnx";

NamedData images(int64_t count) { return {{"image", random_tensor({count, 1, 8, 8}, count)}}; }

TEST_P(EveryBackend, ThreadsShareASession) {
  const Session session(kDigits, GetParam());
  session.set_profiling(true);
  std::vector<std::future<NamedData>> futures;
  for (int count = 0; count < 32; ++count) futures.push_back(session.run_async(images(count)));
  for (int count = 0; count < 32; ++count) {
    const Tensor alone = session.run(images(count)).at("probabilities").tensor;
    EXPECT_TRUE(futures[count].get().at("probabilities").tensor.identical_to(alone));
  }
  const std::vector<ProfileRecord> records = *session.profile();
  EXPECT_EQ(std::ranges::count(records, "ArgMax", &ProfileRecord::op_type), 64);
  EXPECT_EQ(session.compilations(), 1);
  EXPECT_GT(session.memory_statistics().reuses, 0);
}

TEST_P(EveryBackend, EitherTokenStopsARun) {
  const Session session(kDigits, GetParam());
  const CancellationToken own;
  for (const CancellationToken& token : {own, session.cancellation()}) {
    token.cancel();
    EXPECT_THAT(error_of([&] { session.run_async(images(1), {.cancellation = own}).get(); }),
                testing::HasSubstr("cancelled"));
    token.reset();
    EXPECT_EQ(session.run(images(1), {.cancellation = own}).size(), 2);
  }
}

TEST_P(EveryBackend, ABoundOutputKeepsItsAddressOnEitherSide) {
  const Session session(kDigits, GetParam());
  const Tensor expected = session.run(images(3)).at("digit").tensor;
  for (const Device device : {Device::cpu(), GetParam().device}) {
    const Tensor buffer = copy_to(Tensor::of<int64_t>({-1, -1, -1}), device);
    IoBinding binding;
    binding.bind_input("image", images(3).at("image"));
    binding.bind_output("digit", buffer);
    session.run(binding);
    EXPECT_EQ(binding.take_output("digit")->tensor.data(), buffer.data());
    EXPECT_FALSE(binding.take_output("digit"));
    EXPECT_TRUE(copy_to(buffer, Device::cpu()).identical_to(expected));
  }
}

}  // namespace
}  // namespace camshaft::test

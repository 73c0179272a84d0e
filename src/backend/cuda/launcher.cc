#include "backend/cuda/launcher.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>

namespace camshaft::cuda {
namespace {

/// Bounds the search for conflicts.
constexpr size_t kLongestWave = 8;

/// Shows in NVIDIA's profilers, unless it has no name.
class TracedRange {
 public:
  explicit TracedRange(const char* name) : is_open_(name != nullptr) {
    if (is_open_) nvtxRangePushA(name);
  }
  TracedRange(const TracedRange&) = delete;
  TracedRange& operator=(const TracedRange&) = delete;
  ~TracedRange() {
    if (is_open_) nvtxRangePop();
  }

 private:
  bool is_open_;
};

bool overlap(const Launch& launch, BufferId a, BufferId b) {
  const auto start = [&](BufferId id) { return reinterpret_cast<intptr_t>(launch.addresses[id]); };
  const auto end = [&](BufferId id) { return start(id) + launch.sizes[launch.buffer_bytes[id].index]; };
  return start(a) < end(b) && start(b) < end(a);
}

/// Judged by addresses, since buffers take turns in the arena and a cache is both an input and an output. Kernels that
/// only write one buffer write separate parts of it.
bool disturbs(const Launch& launch, const Kernel& writer, const Kernel& other) {
  return std::ranges::any_of(writer.writes, [&](BufferId written) {
    return std::ranges::any_of(other.reads, [&](BufferId id) { return overlap(launch, written, id); }) ||
           std::ranges::any_of(other.writes,
                               [&](BufferId id) { return id != written && overlap(launch, written, id); });
  });
}

std::span<const Kernel* const> wave_at(const Launch& launch, std::span<const Kernel* const> rest) {
  const size_t most = std::min(rest.size(), kLongestWave);
  size_t length = 1;
  const auto conflicts = [&](const Kernel* member) {
    return disturbs(launch, *member, *rest[length]) || disturbs(launch, *rest[length], *member);
  };
  while (length < most && std::ranges::none_of(rest.first(length), conflicts)) ++length;
  return rest.first(length);
}

}  // namespace

void Launcher::use_auxiliary_streams(int count, std::span<const Stream> given) {
  lanes_.resize(std::clamp<int>(count, 0, kLongestWave - 1));
  has_given_streams_ = !lanes_.empty() && !given.empty();
  if (!forked_) forked_ = create_event();
  for (size_t i = 0; i < lanes_.size(); ++i) {
    Lane& lane = lanes_[i];
    if (!lane.done) lane.done = create_event();
    if (i >= given.size() && !lane.own_stream) lane.own_stream = create_stream(cudaStreamNonBlocking);
    lane.stream = i < given.size() ? static_cast<cudaStream_t>(given[i]) : lane.own_stream.get();
  }
}

void Launcher::run(const Launch& launch, const Frame& frame, cudaStream_t main) {
  const auto finish = [](Launcher* launcher) { launcher->current_.reset(); };
  const std::unique_ptr<Launcher, decltype(finish)> scope(this);
  for (std::span<const Kernel* const> rest = launch.kernels; !rest.empty();) {
    const std::span<const Kernel* const> wave = lanes_.empty() ? rest : wave_at(launch, rest);
    run_wave(wave, frame, main);
    rest = rest.subspan(wave.size());
  }
}

void Launcher::run_wave(std::span<const Kernel* const> wave, const Frame& frame, cudaStream_t main) {
  const std::span<const Lane> used = std::span(lanes_).first(std::min(lanes_.size(), wave.size() - 1));
  if (!used.empty()) check(cudaEventRecord(forked_.get(), main), "fork a stream");
  run_on(main, wave, 0, frame);
  for (size_t i = 0; i < used.size(); ++i) {
    check(cudaStreamWaitEvent(used[i].stream, forked_.get()), "fork a stream");
    run_on(used[i].stream, wave, i + 1, frame);
    check(cudaEventRecord(used[i].done.get(), used[i].stream), "join a stream");
    check(cudaStreamWaitEvent(main, used[i].done.get()), "join a stream");
  }
}

void Launcher::run_on(cudaStream_t stream, std::span<const Kernel* const> wave, size_t first, const Frame& frame) {
  current_ = stream;
  for (size_t i = first; i < wave.size(); i += lanes_.size() + 1) {
    const TracedRange range(name_of_ ? name_of_(*wave[i]) : nullptr);
    wave[i]->run(frame);
  }
}

}  // namespace camshaft::cuda

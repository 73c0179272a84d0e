#include "compiler/waves.h"

#include <algorithm>
#include <numeric>

namespace camshaft {
namespace {

constexpr int kMostKernelsInWave = 4;
/// A kernel moves forward by this many waves at most, which bounds how much longer its results take up memory.
constexpr int kReach = 6;
/// Streams pay for their forks and joins where at least one kernel in this many can run beside another.
constexpr int kWorthForking = 10;

/// The earliest wave with room for each kernel. Kernels that only write one buffer write separate parts of it.
std::vector<int> earliest_waves(const Kernels& kernels, size_t buffer_count) {
  std::vector<int> written_before(buffer_count);
  std::vector<int> read_before(buffer_count);
  std::vector<int> room;
  std::vector<int> waves;
  for (const std::unique_ptr<Kernel>& kernel : kernels) {
    const int count = static_cast<int>(room.size());
    // Runs mostly skip such a copy, so it is no company for others.
    int wave = kernel->is_alias_copy ? count : std::max(0, count - kReach);
    for (const BufferId id : kernel->reads) wave = std::max(wave, written_before[id]);
    for (const BufferId id : kernel->writes) wave = std::max(wave, read_before[id]);
    while (wave < count && room[wave] == 0) ++wave;
    if (wave == count) room.push_back(kernel->is_alias_copy ? 1 : kMostKernelsInWave);
    --room[wave];
    for (const BufferId id : kernel->reads) read_before[id] = std::max(read_before[id], wave + 1);
    for (const BufferId id : kernel->writes) written_before[id] = std::max(written_before[id], wave + 1);
    waves.push_back(wave);
  }
  return waves;
}

}  // namespace

std::vector<int> arrange_in_waves(Kernels& kernels, size_t buffer_count) {
  std::vector<int> waves = earliest_waves(kernels, buffer_count);
  const int count = waves.empty() ? 0 : std::ranges::max(waves) + 1;
  if ((std::ssize(kernels) - count) * kWorthForking < std::ssize(kernels)) {
    std::iota(waves.begin(), waves.end(), 0);
    return waves;
  }
  std::vector<size_t> order(kernels.size());
  std::iota(order.begin(), order.end(), 0);
  // The longest kernel of a wave starts first.
  std::ranges::stable_sort(order, {}, [&](size_t i) { return std::pair(waves[i], -kernels[i]->operations.hint()); });
  Kernels arranged;
  for (const size_t i : order) arranged.push_back(std::move(kernels[i]));
  kernels = std::move(arranged);
  std::ranges::sort(waves);
  return waves;
}

int widest_wave(std::span<const int> waves) {
  int widest = 0;
  for (int i = 0, width = 0; i < std::ssize(waves); ++i) {
    width = i > 0 && waves[i] == waves[i - 1] ? width + 1 : 1;
    widest = std::max(widest, width);
  }
  return widest;
}

}  // namespace camshaft

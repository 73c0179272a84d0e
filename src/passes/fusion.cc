#include "passes/fusion.h"

#include <algorithm>
#include <numeric>

#include "passes/loop_algebra.h"

namespace camshaft {
namespace {

// These keep a loop's tiles within L1 and a GPU kernel's values within registers, and fusion linear.
constexpr size_t kMaxInstructions = 80;
constexpr int64_t kMaxMemoryAccesses = 20;
constexpr size_t kMaxRepeatedInstructions = 8;

bool is_store(const Instruction& instruction) { return instruction.kind == Instruction::Kind::kStore; }

template <class IsDead>
void drop_stores(Loop& loop, IsDead is_dead) {
  const auto is_dropped = [&](const Instruction& instruction) {
    return is_store(instruction) && is_dead(instruction.access.buffer);
  };
  if (std::ranges::none_of(loop.code, is_dropped)) return;
  // Operands are positions, so a store makes way for something unused, which normalizing then prunes.
  std::ranges::replace_if(loop.code, is_dropped, Instruction{.kind = Instruction::Kind::kLiteral});
  normalize(loop);
}

class Fuser {
 public:
  explicit Fuser(Schedule& schedule)
      : schedule_(schedule),
        steps_(schedule.steps),
        homes_(steps_.size()),
        depths_(steps_.size()),
        writers_(schedule.buffers.size()),
        readers_(schedule.buffers.size()),
        reader_counts_(schedule.buffers.size()) {
    std::iota(homes_.begin(), homes_.end(), 0);
    std::vector<int> buffer_depths(schedule.buffers.size());
    for (int i = 0; i < std::ssize(steps_); ++i) {
      for (const BufferId buffer : steps_[i].reads()) depths_[i] = std::max(depths_[i], buffer_depths[buffer]);
      if (steps_[i].kind != Step::Kind::kLoop) ++depths_[i];
      for (const BufferId buffer : steps_[i].writes()) {
        writers_[buffer].push_back(i);
        buffer_depths[buffer] = std::max(buffer_depths[buffer], depths_[i]);
      }
      for (const BufferId buffer : steps_[i].reads()) readers_[buffer].push_back(i);
      count_reads(steps_[i], 1);
    }
  }

  void run() {
    for (const Round round : {Round::kSideBranches, Round::kAll}) {
      for (int i = 0; i < std::ssize(steps_); ++i) {
        while (absorb_a_producer(home_of(i), round)) continue;
      }
    }
    std::vector<Step> kept;
    for (int i = 0; i < std::ssize(steps_); ++i) {
      if (homes_[i] == i) kept.push_back(std::move(steps_[i]));
    }
    steps_ = std::move(kept);
  }

 private:
  /// A loop that reads a shared value for one reader's sake, as the square in a norm does, joins that reader first. In
  /// the epilogue of the shared value it would cost a second store. So does a loop that widens bytes, which are the
  /// cheapest to store.
  enum class Round : uint8_t { kSideBranches, kAll };

  bool holds_bytes(BufferId buffer) const {
    return schedule_.buffers[buffer].dtype == DType::kU8 || schedule_.buffers[buffer].dtype == DType::kI8;
  }

  bool is_side_branch(const Step& step) const {
    const auto is_kept = [&](BufferId buffer) {
      return (reader_counts_[buffer] > 1 || holds_bytes(buffer)) && !writers_[buffer].empty();
    };
    return step.kind == Step::Kind::kLoop && !step.loop.reduces() && std::ranges::any_of(step.reads(), is_kept) &&
           std::ranges::all_of(step.writes(),
                               [&](BufferId buffer) { return reader_counts_[buffer] == 1 && !holds_bytes(buffer); });
  }

  /// The position of the step that now does the work of step i.
  int home_of(int i) {
    while (homes_[i] != i) i = homes_[i] = homes_[homes_[i]];
    return i;
  }

  void count_reads(const Step& step, int change) {
    for (const BufferId buffer : step.reads()) reader_counts_[buffer] += change;
  }

  bool is_read_between(int producer, int consumer) {
    for (const BufferId buffer : steps_[producer].writes()) {
      if (std::ranges::any_of(readers_[buffer],
                              [&](int reader) { return home_of(reader) > producer && home_of(reader) < consumer; })) {
        return true;
      }
    }
    return false;
  }

  bool absorb_a_producer(int consumer, Round round) {
    if (steps_[consumer].kind != Step::Kind::kLoop || steps_[consumer].is_alias_copy) return false;
    std::vector<int> producers;
    std::vector<int> partial_writers;
    for (const BufferId buffer : steps_[consumer].reads()) {
      for (const int writer : writers_[buffer])
        (writers_[buffer].size() == 1 ? producers : partial_writers).push_back(home_of(writer));
    }
    // Joining the end of the longest branch leaves the others free to run beside it.
    std::ranges::sort(producers, std::greater(), [&](int producer) { return std::pair(depths_[producer], producer); });
    producers.erase(std::ranges::unique(producers).begin(), producers.end());
    for (const int producer : producers) {
      if (steps_[producer].loop.code.empty() || steps_[producer].is_alias_copy ||
          std::ranges::count(partial_writers, producer) > 0) {
        continue;
      }
      if (round == Round::kSideBranches && !is_side_branch(steps_[producer])) {
        if (is_shared_widening(steps_[producer]) && repeat_in(consumer, steps_[producer])) return true;
        continue;
      }
      // The joint step runs where the producer did if all else that it reads is ready by then, else where the consumer
      // did.
      const bool can_hoist = producer == std::ranges::max(producers) &&
                             std::ranges::all_of(partial_writers, [&](int writer) { return writer < producer; });
      if (!can_hoist && is_read_between(producer, consumer)) continue;
      if (join(producer, consumer, can_hoist ? producer : consumer)) return true;
    }
    return false;
  }

  /// Dequantizing costs less than storing its result and reading that again, so each reader does it for itself.
  bool is_shared_widening(const Step& step) const {
    if (step.kind != Step::Kind::kLoop || step.loop.reduces() || step.loop.code.size() > kMaxRepeatedInstructions)
      return false;
    const std::vector<BufferId> reads = step.reads();
    const std::vector<BufferId> writes = step.writes();
    return reads.size() == 1 && holds_bytes(reads[0]) && !writers_[reads[0]].empty() && writes.size() == 1 &&
           !holds_bytes(writes[0]) && reader_counts_[writes[0]] > 1;
  }

  bool repeat_in(int consumer, const Step& producer) {
    std::optional<Loop> loop = fuse(producer.loop, steps_[consumer].loop);
    if (!loop || loop->code.size() > kMaxInstructions) return false;
    drop_stores(*loop, [widened = producer.writes()[0]](BufferId buffer) { return buffer == widened; });
    count_reads(steps_[consumer], -1);
    steps_[consumer].loop = *std::move(loop);
    count_reads(steps_[consumer], 1);
    readers_[producer.reads()[0]].push_back(consumer);
    return true;
  }

  bool join(int producer, int consumer, int home) {
    std::optional<Loop> loop = fuse(steps_[producer].loop, steps_[consumer].loop);
    if (!loop) return false;
    const std::vector<BufferId> consumed = steps_[consumer].reads();
    drop_stores(*loop, [&](BufferId buffer) {
      return schedule_.buffers[buffer].kind == Buffer::Kind::kTemporary &&
             reader_counts_[buffer] == std::ranges::count(consumed, buffer);
    });
    const auto accesses = std::ranges::count_if(
        loop->code, [](const Instruction& instruction) { return instruction.reads_memory() || is_store(instruction); });
    if (loop->code.size() > kMaxInstructions || accesses > kMaxMemoryAccesses) return false;

    count_reads(steps_[producer], -1);
    count_reads(steps_[consumer], -1);
    Step joint = std::move(steps_[producer]);
    joint.loop = *std::move(loop);
    if (joint.kind == Step::Kind::kLoop) joint.result_shape = steps_[consumer].result_shape;
    for (const Origin* origin : steps_[consumer].origins) {
      if (std::ranges::count(joint.origins, origin) == 0) joint.origins.push_back(origin);
    }
    count_reads(joint, 1);
    steps_[producer] = steps_[consumer] = {};
    steps_[home] = std::move(joint);
    homes_[producer] = homes_[consumer] = home;
    depths_[home] = std::max(depths_[producer], depths_[consumer]);
    return true;
  }

  Schedule& schedule_;
  std::vector<Step>& steps_;
  std::vector<int> homes_;
  /// By step, how many products and composites lie on the longest path up to it.
  std::vector<int> depths_;
  /// By buffer, the steps' original positions.
  std::vector<std::vector<int>> writers_;
  std::vector<std::vector<int>> readers_;
  std::vector<int> reader_counts_;
};

}  // namespace

void fuse_steps(Schedule& schedule) { Fuser(schedule).run(); }

void remove_dead_steps(Schedule& schedule) {
  std::vector<bool> is_needed;
  for (const Buffer& buffer : schedule.buffers) is_needed.push_back(buffer.kind == Buffer::Kind::kOutput);
  std::vector<Step> kept;
  for (auto step = schedule.steps.rbegin(); step != schedule.steps.rend(); ++step) {
    if (std::ranges::none_of(step->writes(), [&](BufferId buffer) -> bool { return is_needed[buffer]; })) continue;
    drop_stores(step->loop, [&](BufferId buffer) { return !is_needed[buffer]; });
    for (const BufferId buffer : step->reads()) is_needed[buffer] = true;
    kept.push_back(std::move(*step));
  }
  schedule.steps.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

}  // namespace camshaft

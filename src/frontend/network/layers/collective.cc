#include "ops/collective.h"

#include <set>

#include "frontend/network/layer_call.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::network {
namespace {

using namespace layers;

struct Pattern {
  bool is_from_root = false;
  bool is_to_root = false;
  bool splits = false;
  bool reduces = false;
};

Pattern pattern_of(CollectiveOperation operation) {
  constexpr Pattern kPatterns[] = {{.reduces = true},
                                   {},
                                   {.is_from_root = true},
                                   {.is_to_root = true, .reduces = true},
                                   {.splits = true, .reduces = true},
                                   {.splits = true},
                                   {.is_to_root = true},
                                   {.is_from_root = true, .splits = true}};
  return kPatterns[static_cast<int>(operation)];
}

void check_collective(const DistCollective& options) {
  const bool reduces = pattern_of(options.operation).reduces;
  if (reduces != (options.reduce_operation != ReduceOperation::kNone)) {
    reject("reduce_operation: this collective needs {}", reduces ? "one" : "none");
  }
  require_within(options.num_ranks, 1, kMaxRanks, "num_ranks");
  for (const int64_t rank : options.group) require_within(rank, 0, kMaxRanks - 1, "a rank of the group");
  if (std::set(options.group.begin(), options.group.end()).size() != options.group.size()) {
    reject("group: a rank repeats in {}", to_string(options.group));
  }
}

/// Each rank reduces a share and then sends it round, so the traffic does not grow with the number of ranks.
Value all_reduce_in_shares(Value x, const ops::RankGroup& group, ReduceOperation operation) {
  const Dim count = product(x.shape());
  const Value padded = ops::pad(ops::reshape(x, {count}), {0}, {ceil_div(count, group.size) * group.size - count});
  const Value share = reduce_by(operation, ops::exchange(padded, group, {.splits = true}), {0}, ops::kDropDims);
  return ops::reshape(ops::slice(ops::reshape(ops::exchange(share, group, {}), padded.shape()), 0, 0, count),
                      x.shape());
}

/// Otherwise a second exchange costs more than it saves. All ranks must agree, so typical sizes have no say.
bool gains_from_shares(Value x, const ops::RankGroup& group) {
  constexpr int64_t kFewElements = 1 << 14;
  const Dim count = product(x.shape());
  return group.size > 2 && (!count.is_constant() || count.value() > kFewElements);
}

Values lower_collective(const DistCollective& options, const LayerCall& call) {
  const Pattern pattern = pattern_of(options.operation);
  const ops::RankGroup group{options.group, options.group.empty() ? options.num_ranks : std::ssize(options.group)};
  if (pattern.is_from_root || pattern.is_to_root) require_within(options.root, 0, group.size - 1, "root");
  if (group.size == 1) return call.inputs();
  if (options.operation == CollectiveOperation::kAllReduce && gains_from_shares(call.input(0), group)) {
    return {all_reduce_in_shares(call.input(0), group, options.reduce_operation)};
  }
  const Value received = ops::exchange(call.input(0), group,
                                       {.sender = pattern.is_from_root ? options.root : ops::kEveryRank,
                                        .receiver = pattern.is_to_root ? options.root : ops::kEveryRank,
                                        .splits = pattern.splits});
  if (pattern.reduces) return {reduce_by(options.reduce_operation, received, {0}, ops::kDropDims)};
  if (pattern.is_from_root) return {ops::squeeze(received, {0})};
  Shape joined(received.shape().begin() + 1, received.shape().end());
  if (joined.empty()) return {received};
  joined[0] = joined[0] * group.size;
  return {ops::reshape(received, joined)};
}

const Registration<DistCollective> kDistCollective({
    .name = "DistCollective",
    .fields = {choice<&DistCollective::operation, CollectiveOperation::kScatter>("operation"),
               choice<&DistCollective::reduce_operation, ReduceOperation::kNone>("reduce_operation"),
               field<&DistCollective::root>("root"), field<&DistCollective::group>("group"),
               field<&DistCollective::num_ranks>("num_ranks")},
    .check = check_collective,
    .lower = lower_collective,
});

}  // namespace
}  // namespace camshaft::network

// Operations across the ranks that a context's communicator joins. Tensors are split and joined on axis 0.
#pragma once

#include "ir/graph.h"

namespace camshaft {
class Communicator;
}  // namespace camshaft

namespace camshaft::ops {

struct RankGroup {
  /// In order. Empty means all, of which there must be `size`.
  Sizes ranks;
  int64_t size = 1;
};

/// In place of a position in the group.
inline constexpr int64_t kEveryRank = -1;

struct Exchange {
  int64_t sender = kEveryRank;
  int64_t receiver = kEveryRank;
  /// Each receiver gets its own piece of x, rather than all of it.
  bool splits = false;
};

/// [senders, ...]: what each sender sent to this rank. A rank that is no receiver gets zeros.
Value exchange(Value x, const RankGroup& group, const Exchange& pattern);
/// This rank's position in the group, as an int64 scalar.
Value position_in(Module& module, const RankGroup& group);

bool is_exchange(const Node& node);

/// What a communicator is asked to do in one run of an exchange, as parts of its input and result.
struct Routes {
  Routes(const Node& node, const Communicator* communicator, const Tensor& pieces, const Tensor& result);

  Sizes peers;
  std::vector<Tensor> outgoing;
  std::vector<Tensor> incoming;
  /// If not, nothing comes in.
  bool fills_result = false;
};

}  // namespace camshaft::ops

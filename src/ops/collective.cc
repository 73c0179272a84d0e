#include "ops/collective.h"

#include <algorithm>

#include "camshaft/communicator.h"
#include "ir/host_operation.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

/// The group as one run sees it.
struct Members {
  explicit Members(const HostCall& call)
      : communicator(call.environment.communicator()), ranks(call.attributes().integers("ranks")) {
    if (communicator == nullptr) fail(Code::kFailedPrecondition, "the context has no communicator");
    const int size = communicator->size();
    const bool fits =
        call.attributes().flag("is_everyone") ? std::ssize(ranks) == size : std::ranges::max(ranks) < size;
    if (!fits) reject("the ranks {} do not fit a communicator of {}", to_string(ranks), size);
    position = std::ranges::find(ranks, communicator->rank()) - ranks.begin();
    if (position == std::ssize(ranks)) reject("rank {} is not in the group {}", communicator->rank(), to_string(ranks));
  }

  Communicator* communicator;
  const Sizes& ranks;
  int64_t position = 0;
};

Tensor piece(const Tensor& pieces, int64_t index) {
  const size_t bytes = pieces.bytes() / pieces.shape()[0];
  return Tensor::borrow(pieces.dtype(), Sizes(pieces.shape().begin() + 1, pieces.shape().end()),
                        static_cast<std::byte*>(pieces.data()) + index * bytes, Device::cpu(), pieces.owner());
}

std::vector<Datum> run_exchange(const HostCall& call) {
  const Members members(call);
  const int64_t count = std::ssize(members.ranks);
  const int64_t sender = call.attributes().integer("sender");
  const int64_t receiver = call.attributes().integer("receiver");
  const auto is_route = [&](int64_t from, int64_t to) {
    return (sender == kEveryRank || sender == from) && (receiver == kEveryRank || receiver == to);
  };
  const Tensor& pieces = call.tensor(0);
  Sizes shape = pieces.shape();
  shape[0] = sender == kEveryRank ? count : 1;
  const Tensor result(pieces.dtype(), shape);
  std::vector<Tensor> outgoing(count);
  std::vector<Tensor> incoming(count);
  for (int64_t peer = 0; peer < count; ++peer) {
    if (is_route(members.position, peer)) outgoing[peer] = piece(pieces, peer % pieces.shape()[0]);
    if (is_route(peer, members.position)) incoming[peer] = piece(result, peer % shape[0]);
  }
  members.communicator->exchange(members.ranks, outgoing, incoming);
  return {result};
}

std::vector<Datum> run_position(const HostCall& call) { return {Tensor::scalar(Members(call).position)}; }

const HostOperationRegistration kExchange("exchange", {.run = run_exchange, .has_effects = true});
const HostOperationRegistration kPosition("rank_position", {.run = run_position, .has_effects = true});

Attributes attributes_of(const RankGroup& group) {
  Sizes ranks = group.ranks;
  while (std::ssize(ranks) < group.size) ranks.push_back(std::ssize(ranks));
  return {{"ranks", ranks}, {"is_everyone", int64_t{group.ranks.empty()}}};
}

}  // namespace

Value exchange(Value x, const RankGroup& group, const Exchange& pattern) {
  Shape shape = x.shape();
  if (pattern.splits) {
    require(x.module(), mod(x.dim(0), group.size), Relation::kEqual, 0, "rows left over after splitting among ranks");
    shape[0] = floor_div(shape[0], group.size);
  }
  shape.insert(shape.begin(), pattern.splits ? group.size : 1);
  const Value pieces = reshape(x, shape);
  if (group.size == 1) return pieces;

  shape[0] = pattern.sender == kEveryRank ? group.size : 1;
  Attributes attributes = attributes_of(group);
  attributes.set("sender", pattern.sender);
  attributes.set("receiver", pattern.receiver);
  return host_call(x.module(), "exchange", {pieces}, {Type{.dtype = x.dtype(), .shape = shape}}, attributes)[0];
}

Value position_in(Module& module, const RankGroup& group) {
  return host_call(module, "rank_position", {}, {Type{.dtype = DType::kI64}}, attributes_of(group))[0];
}

}  // namespace camshaft::ops

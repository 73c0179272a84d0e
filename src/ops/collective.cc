#include "ops/collective.h"

#include <algorithm>

#include "camshaft/communicator.h"
#include "ir/host_operation.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

/// Of the communicator's rank, in the node's group.
int64_t position_of(const Communicator* communicator, const Node& node) {
  if (communicator == nullptr) fail(Code::kFailedPrecondition, "the context has no communicator");
  const Sizes& ranks = node.attributes.integers("ranks");
  const int size = communicator->size();
  const bool fits = node.attributes.flag("is_everyone") ? std::ssize(ranks) == size : std::ranges::max(ranks) < size;
  if (!fits) reject("the ranks {} do not fit a communicator of {}", to_string(ranks), size);
  const auto found = std::ranges::find(ranks, communicator->rank());
  if (found == ranks.end()) reject("rank {} is not in the group {}", communicator->rank(), to_string(ranks));
  return found - ranks.begin();
}

Tensor piece(const Tensor& pieces, int64_t index) {
  const size_t bytes = pieces.bytes() / pieces.shape()[0];
  return Tensor::borrow(pieces.dtype(), Sizes(pieces.shape().begin() + 1, pieces.shape().end()),
                        static_cast<std::byte*>(pieces.data()) + index * bytes, pieces.device(), pieces.owner());
}

std::vector<Datum> run_exchange(const HostCall& call) {
  Communicator* const communicator = call.environment.communicator();
  Sizes shape = call.tensor(0).shape();
  shape[0] = call.attributes().integer("sender") == kEveryRank ? std::ssize(call.attributes().integers("ranks")) : 1;
  const Tensor result(call.tensor(0).dtype(), shape);
  const Routes routes(call.node, communicator, call.tensor(0), result);
  communicator->exchange(routes.peers, routes.outgoing, routes.incoming);
  return {result};
}

std::vector<Datum> run_position(const HostCall& call) {
  return {Tensor::scalar(position_of(call.environment.communicator(), call.node))};
}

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

bool is_exchange(const Node& node) { return node.op == Op::kHost && node.name == "exchange"; }

Routes::Routes(const Node& node, const Communicator* communicator, const Tensor& pieces, const Tensor& result)
    : peers(node.attributes.integers("ranks")), outgoing(peers.size()), incoming(peers.size()) {
  const int64_t position = position_of(communicator, node);
  const int64_t sender = node.attributes.integer("sender");
  const int64_t receiver = node.attributes.integer("receiver");
  const auto is_route = [&](int64_t from, int64_t to) {
    return (sender == kEveryRank || sender == from) && (receiver == kEveryRank || receiver == to);
  };
  for (int64_t peer = 0; peer < std::ssize(peers); ++peer) {
    if (is_route(position, peer)) outgoing[peer] = piece(pieces, peer % pieces.shape()[0]);
    if (is_route(peer, position)) incoming[peer] = piece(result, peer % result.shape()[0]);
  }
  fills_result = receiver == kEveryRank || receiver == position;
}

}  // namespace camshaft::ops

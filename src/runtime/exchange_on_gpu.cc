#include "backend/gpu.h"
#include "camshaft/communicator.h"
#include "ops/collective.h"
#include "runtime/execution.h"

namespace camshaft {

bool Execution::exchange_on_gpu(const Node& node) {
  auto* const communicator = ops::is_exchange(node) ? dynamic_cast<GpuCommunicator*>(ranks.get()) : nullptr;
  if (communicator == nullptr) return false;
  if (communicator->device() != device_) {
    reject("device of the communicator: expected the engine's, {}, got {}", to_string(device_),
           to_string(communicator->device()));
  }
  const Tensor result = pool_.allocate(node.types[0].dtype, evaluate(node.types[0].shape, symbols_));
  const ops::Routes routes(node, communicator, on_side(slot_of(node.inputs[0]), device_), result);
  GpuQueue& gpu = *as_gpu(*queue);
  if (!routes.fills_result) gpu.clear(result.data(), result.bytes());
  gpu.lend_stream(
      [&](Stream stream) { communicator->enqueue(routes.peers, routes.outgoing, routes.incoming, stream); });
  set(node.result(), result);
  return true;
}

}  // namespace camshaft

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "camshaft/tensor.h"

namespace camshaft {

/// One rank's link to the others. Every collective is made of calls to `exchange`, which all ranks make in one order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Sends outgoing[i] to rank peers[i], and fills incoming[i] with what that rank sends here. This rank is among the
  /// peers. The tensors are on the host, and an empty handle stands for nothing to send or to receive.
  virtual void exchange(std::span<const int64_t> peers, std::span<const Tensor> outgoing,
                        std::span<const Tensor> incoming) = 0;
};

/// Communicators for `size` threads of this process, by rank. A rank that waits `timeout_seconds` for another fails.
std::vector<std::shared_ptr<Communicator>> create_thread_communicators(int size, double timeout_seconds = 60);

}  // namespace camshaft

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

/// One that moves data between GPUs. It serves engines on its own `device` alone.
class GpuCommunicator : public Communicator {
 public:
  virtual Device device() const = 0;
  /// As `exchange`, for tensors on the device. It adds the work to `stream` and does not wait.
  virtual void enqueue(std::span<const int64_t> peers, std::span<const Tensor> outgoing,
                       std::span<const Tensor> incoming, Stream stream) = 0;
  /// Throws.
  void exchange(std::span<const int64_t> peers, std::span<const Tensor> outgoing,
                std::span<const Tensor> incoming) final;
};

/// Communicators for `size` threads of this process, by rank. A rank that waits `timeout_seconds` for another fails.
std::vector<std::shared_ptr<Communicator>> create_thread_communicators(int size, double timeout_seconds = 60);

/// Joins the processes that `mpirun` started, which must all call it. It initializes MPI unless the program has, and
/// then also finalizes it when the program exits with status 0.
std::shared_ptr<Communicator> create_mpi_communicator(double timeout_seconds = 600);

/// Joins the GPUs of all the ranks of `host` through NCCL. They must all call it, each with its own device.
std::shared_ptr<GpuCommunicator> create_nccl_communicator(Communicator& host, Device device);
/// For an initialized, blocking `ncclComm_t`, which must outlive the result.
std::shared_ptr<GpuCommunicator> wrap_nccl_communicator(void* handle);

}  // namespace camshaft

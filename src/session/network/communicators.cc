#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

#include "base/communicator_factories.h"
#include "base/format.h"
#include "base/optional_library.h"

namespace camshaft {
namespace {

/// A queue of tensors from each rank to each other. Sending never waits, so no order of ranks can deadlock.
class Mailboxes {
 public:
  explicit Mailboxes(double timeout_seconds) : timeout_(timeout_seconds) {}

  void send(int64_t from, int64_t to, Tensor message) {
    const std::scoped_lock lock(mutex_);
    queues_[{from, to}].push_back(std::move(message));
    has_news_.notify_all();
  }

  Tensor receive(int64_t from, int64_t to) {
    std::unique_lock lock(mutex_);
    std::deque<Tensor>& queue = queues_[{from, to}];
    if (!has_news_.wait_for(lock, timeout_, [&] { return !queue.empty(); })) {
      fail(Code::kDeadlineExceeded, "rank {} heard nothing from rank {} for {} s", to, from, timeout_.count());
    }
    Tensor message = std::move(queue.front());
    queue.pop_front();
    return message;
  }

 private:
  std::chrono::duration<double> timeout_;
  std::mutex mutex_;
  std::condition_variable has_news_;
  std::map<std::pair<int64_t, int64_t>, std::deque<Tensor>> queues_;
};

class ThreadCommunicator final : public Communicator {
 public:
  ThreadCommunicator(std::shared_ptr<Mailboxes> mailboxes, int rank, int size)
      : mailboxes_(std::move(mailboxes)), rank_(rank), size_(size) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void exchange(std::span<const int64_t> peers, std::span<const Tensor> outgoing,
                std::span<const Tensor> incoming) override {
    for (size_t i = 0; i < peers.size(); ++i) {
      if (outgoing[i]) mailboxes_->send(rank_, peers[i], outgoing[i].clone());
    }
    for (size_t i = 0; i < peers.size(); ++i) {
      if (!incoming[i]) continue;
      const Tensor message = mailboxes_->receive(peers[i], rank_);
      if (message.dtype() != incoming[i].dtype() || message.shape() != incoming[i].shape()) {
        reject("from rank {}: expected {}, got {}", peers[i], describe_type(incoming[i]), describe_type(message));
      }
      if (message.size() > 0) std::memcpy(incoming[i].data(), message.data(), message.bytes());
    }
  }

 private:
  std::shared_ptr<Mailboxes> mailboxes_;
  int rank_;
  int size_;
};

double checked_timeout(double seconds) {
  constexpr double kLongest = 1e9;
  if (!(seconds > 0)) reject("timeout: expected a positive number of seconds, got {}", seconds);
  return std::min(seconds, kLongest);
}

}  // namespace

void GpuCommunicator::exchange(std::span<const int64_t> /*peers*/, std::span<const Tensor> /*outgoing*/,
                               std::span<const Tensor> /*incoming*/) {
  reject("communicator: expected one for host memory, got one for {}", to_string(device()));
}

std::vector<std::shared_ptr<Communicator>> create_thread_communicators(int size, double timeout_seconds) {
  constexpr int kMostThreads = 1 << 16;
  if (size < 1 || size > kMostThreads) reject("number of ranks: expected 1 to {}, got {}", kMostThreads, size);
  const auto mailboxes = std::make_shared<Mailboxes>(checked_timeout(timeout_seconds));
  std::vector<std::shared_ptr<Communicator>> communicators;
  for (int rank = 0; rank < size; ++rank)
    communicators.push_back(std::make_shared<ThreadCommunicator>(mailboxes, rank, size));
  return communicators;
}

std::shared_ptr<Communicator> create_mpi_communicator(double timeout_seconds) {
  const auto create =
      kMpiLibrary.function<decltype(camshaft_create_mpi_communicator)>("camshaft_create_mpi_communicator");
  return std::shared_ptr<Communicator>(create(checked_timeout(timeout_seconds)));
}

std::shared_ptr<GpuCommunicator> create_nccl_communicator(Communicator& host, Device device) {
  if (device.is_cpu()) reject("device for NCCL: expected a GPU, got cpu");
  const auto create =
      kCudaLibrary.function<decltype(camshaft_create_nccl_communicator)>("camshaft_create_nccl_communicator");
  return std::shared_ptr<GpuCommunicator>(create(host, device.index));
}

std::shared_ptr<GpuCommunicator> wrap_nccl_communicator(void* handle) {
  if (handle == nullptr) reject("NCCL communicator: expected a handle, got null");
  const auto wrap = kCudaLibrary.function<decltype(camshaft_wrap_nccl_communicator)>("camshaft_wrap_nccl_communicator");
  return std::shared_ptr<GpuCommunicator>(wrap(handle));
}

}  // namespace camshaft

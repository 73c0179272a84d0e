// A communicator between processes. It is a library of its own, so that nothing else needs MPI.
#include <mpi.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>

#include "base/communicator_factories.h"
#include "base/format.h"
#include "base/hash.h"

namespace camshaft {
namespace {

using Clock = std::chrono::steady_clock;

/// MPI counts in `int`.
constexpr size_t kLongestMessage = size_t{1} << 30;
/// Every implementation has tags below this.
constexpr uint64_t kTags = 1 << 15;

/// Some exchange of this process has failed halfway, so the other ranks may never reach the end of MPI.
std::atomic<bool> has_failed = false;

void check(int status, std::string_view action) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text = {};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail(Code::kUnavailable, "MPI cannot {}: {}", action, text.data());
}

bool is_finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

/// Finalizing waits for all ranks. One that fails must leave without it, so that `mpirun` ends the others.
void finalize_after_success(int status, void* /*unused*/) {
  if (status == 0 && !has_failed && !is_finalized()) MPI_Finalize();
}

void initialize() {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (is_finalized()) fail(Code::kFailedPrecondition, "MPI has been finalized");
  int is_initialized = 0;
  MPI_Initialized(&is_initialized);
  if (is_initialized != 0) return;
  int threading = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threading), "start");
  on_exit(finalize_after_success, nullptr);
}

/// Lets the receiver notice a tensor of another type or shape.
int tag_of(const Tensor& tensor) { return static_cast<int>(checksum(as_bytes(describe_type(tensor))) % kTags); }

/// Calls `visit(address, bytes)` at least once.
template <class Visit>
void for_each_message(const Tensor& tensor, Visit visit) {
  for (size_t done = 0; done == 0 || done < tensor.bytes(); done += kLongestMessage) {
    visit(static_cast<std::byte*>(tensor.data()) + done,
          static_cast<int>(std::min(kLongestMessage, tensor.bytes() - done)));
  }
}

class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(double timeout_seconds) : timeout_(timeout_seconds) {
    initialize();
    check(MPI_Comm_dup(MPI_COMM_WORLD, &handle_), "join the ranks");
    MPI_Comm_set_errhandler(handle_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(handle_, &rank_);
    MPI_Comm_size(handle_, &size_);
  }
  MpiCommunicator(const MpiCommunicator&) = delete;
  MpiCommunicator& operator=(const MpiCommunicator&) = delete;
  ~MpiCommunicator() override {
    if (!transfers_.empty()) {
      // MPI may yet touch the tensors of an exchange that failed.
      static auto* const abandoned = new std::vector<Transfer>;
      static std::mutex mutex;
      const std::scoped_lock lock(mutex);
      abandoned->insert(abandoned->end(), transfers_.begin(), transfers_.end());
    } else if (!is_finalized()) {
      MPI_Comm_free(&handle_);
    }
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void exchange(std::span<const int64_t> peers, std::span<const Tensor> outgoing,
                std::span<const Tensor> incoming) override {
    if (is_broken_) fail(Code::kFailedPrecondition, "an earlier exchange failed, so the ranks are out of step");
    if (is_finalized()) fail(Code::kFailedPrecondition, "MPI has been finalized");
    start_ = Clock::now();
    try {
      for (size_t i = 0; i < peers.size(); ++i) {
        if (outgoing[i]) start_sending(outgoing[i], static_cast<int>(peers[i]));
      }
      for (size_t i = 0; i < peers.size(); ++i) {
        if (incoming[i]) start_receiving(incoming[i], static_cast<int>(peers[i]));
      }
      for (Transfer& transfer : transfers_) {
        poll(transfer.peer, [&](int* is_done) { return MPI_Test(&transfer.request, is_done, MPI_STATUS_IGNORE); });
      }
    } catch (const Error&) {
      has_failed = is_broken_ = true;
      throw;
    }
    transfers_.clear();
  }

 private:
  struct Transfer {
    Tensor tensor;
    int peer = 0;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  MPI_Request* add_transfer(const Tensor& tensor, int peer) {
    return &transfers_.emplace_back(Transfer{tensor, peer}).request;
  }

  template <class Test>
  void poll(int peer, Test test) const {
    for (int is_done = 0;;) {
      check(test(&is_done), "exchange data");
      if (is_done != 0) return;
      if (Clock::now() - start_ > timeout_) {
        fail(Code::kDeadlineExceeded, "rank {} heard nothing from rank {} for {} s", rank_, peer, timeout_.count());
      }
    }
  }

  void start_sending(const Tensor& tensor, int peer) {
    for_each_message(tensor, [&](const void* address, int bytes) {
      check(MPI_Isend(address, bytes, MPI_BYTE, peer, tag_of(tensor), handle_, add_transfer(tensor, peer)), "send");
    });
  }

  void start_receiving(const Tensor& tensor, int peer) {
    for_each_message(tensor, [&](void* address, int bytes) {
      MPI_Message message = MPI_MESSAGE_NULL;
      MPI_Status status = {};
      poll(peer, [&](int* is_there) { return MPI_Improbe(peer, MPI_ANY_TAG, handle_, is_there, &message, &status); });
      int sent = 0;
      MPI_Get_count(&status, MPI_BYTE, &sent);
      if (sent != bytes || status.MPI_TAG != tag_of(tensor)) {
        reject("from rank {}: expected {}, got {} bytes of another type or shape", peer, describe_type(tensor), sent);
      }
      check(MPI_Imrecv(address, bytes, MPI_BYTE, &message, add_transfer(tensor, peer)), "receive");
    });
  }

  std::chrono::duration<double> timeout_;
  MPI_Comm handle_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  /// Of the exchange at hand.
  Clock::time_point start_;
  std::vector<Transfer> transfers_;
  bool is_broken_ = false;
};

}  // namespace
}  // namespace camshaft

camshaft::Communicator* camshaft_create_mpi_communicator(double timeout_seconds) {
  return new camshaft::MpiCommunicator(timeout_seconds);
}

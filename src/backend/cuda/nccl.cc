// A communicator between GPUs. NCCL is loaded when one is first made, and building needs none of its files.
#include <dlfcn.h>

#include <array>
#include <cstring>
#include <numeric>

#include "backend/cuda/runtime.h"
#include "backend/cuda/target.h"
#include "base/communicator_factories.h"
#include "base/format.h"

namespace camshaft::cuda {
namespace {

/// What is used of NCCL 2's interface.
class Nccl {
  void* library_ = dlopen("libnccl.so.2", RTLD_NOW);

  template <class Function>
  Function* find(const char* name) const {
    void* function = library_ == nullptr ? nullptr : dlsym(library_, name);
    if (function == nullptr) fail(Code::kUnavailable, "cannot load NCCL (nvidia-nccl-cu13 on PyPI): {}", dlerror());
    return reinterpret_cast<Function*>(function);
  }

 public:
  using Id = std::array<uint8_t, 128>;
  using Query = int(void* handle, int* answer);
  using Transfer = int(void* data, size_t count, int type, int peer, void* handle, Stream stream);
  static constexpr int kBytes = 0;

  static const Nccl& get() {
    static const Nccl nccl;
    return nccl;
  }

  void check(int status, std::string_view action) const {
    if (status != 0) fail(Code::kUnavailable, "NCCL cannot {}: {}. {}", action, describe(status), last_error(nullptr));
  }
  int ask(Query* query, void* handle) const {
    int answer = 0;
    check(query(handle, &answer), "describe the communicator");
    return answer;
  }

  const char* (*describe)(int) = find<const char*(int)>("ncclGetErrorString");
  const char* (*last_error)(void*) = find<const char*(void*)>("ncclGetLastError");
  int (*create_id)(Id*) = find<int(Id*)>("ncclGetUniqueId");
  int (*join)(void**, int, Id, int) = find<int(void**, int, Id, int)>("ncclCommInitRank");
  int (*destroy)(void*) = find<int(void*)>("ncclCommDestroy");
  int (*start_group)() = find<int()>("ncclGroupStart");
  int (*end_group)() = find<int()>("ncclGroupEnd");
  Transfer* send = find<Transfer>("ncclSend");
  Transfer* receive = find<Transfer>("ncclRecv");
  Query* rank = find<Query>("ncclCommUserRank");
  Query* size = find<Query>("ncclCommCount");
  Query* device = find<Query>("ncclCommCuDevice");
  Query* earlier_status = find<Query>("ncclCommGetAsyncError");
};

class NcclCommunicator final : public GpuCommunicator {
 public:
  explicit NcclCommunicator(std::shared_ptr<void> handle)
      : handle_(std::move(handle)),
        rank_(nccl_.ask(nccl_.rank, handle_.get())),
        size_(nccl_.ask(nccl_.size, handle_.get())),
        device_(nccl_.ask(nccl_.device, handle_.get())) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  Device device() const override { return Device::cuda(device_); }

  void enqueue(std::span<const int64_t> peers, std::span<const Tensor> outgoing, std::span<const Tensor> incoming,
               Stream stream) override {
    nccl_.check(nccl_.ask(nccl_.earlier_status, handle_.get()), "finish an earlier exchange");
    nccl_.check(nccl_.start_group(), "start an exchange");
    // The group must end even if one of its calls fails.
    int status = 0;
    const auto add = [&](Nccl::Transfer* transfer, const Tensor& tensor, int64_t peer) {
      if (status != 0 || tensor.size() <= 0) return;
      status = transfer(tensor.data(), tensor.bytes(), Nccl::kBytes, static_cast<int>(peer), handle_.get(), stream);
    };
    for (size_t i = 0; i < peers.size(); ++i) {
      add(nccl_.send, outgoing[i], peers[i]);
      add(nccl_.receive, incoming[i], peers[i]);
    }
    const int launched = nccl_.end_group();
    nccl_.check(status != 0 ? status : launched, "exchange data");
  }

 private:
  const Nccl& nccl_ = Nccl::get();
  std::shared_ptr<void> handle_;
  int rank_;
  int size_;
  int device_;
};

/// Rank 0 makes it, and sends it to all.
Nccl::Id shared_id(const Nccl& nccl, Communicator& host) {
  Nccl::Id id = {};
  Sizes ranks(host.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  std::vector<Tensor> outgoing(ranks.size());
  std::vector<Tensor> incoming(ranks.size());
  if (host.rank() == 0) {
    nccl.check(nccl.create_id(&id), "start");
    std::ranges::fill(outgoing, Tensor::of(std::vector(id.begin(), id.end())));
  }
  incoming.at(0) = Tensor(DType::kU8, {std::ssize(id)});
  host.exchange(ranks, outgoing, incoming);
  std::memcpy(id.data(), incoming[0].data(), id.size());
  return id;
}

}  // namespace
}  // namespace camshaft::cuda

camshaft::GpuCommunicator* camshaft_create_nccl_communicator(camshaft::Communicator& host, int device) {
  using namespace camshaft::cuda;
  require_device({.device = camshaft::Device::cuda(device)});
  const Nccl& nccl = Nccl::get();
  const DeviceScope scope(device);
  void* handle = nullptr;
  nccl.check(nccl.join(&handle, host.size(), shared_id(nccl, host), host.rank()), "join the ranks");
  return new NcclCommunicator({handle, nccl.destroy});
}

camshaft::GpuCommunicator* camshaft_wrap_nccl_communicator(void* handle) {
  return new camshaft::cuda::NcclCommunicator({handle, [](void*) {}});
}

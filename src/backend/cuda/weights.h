#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "backend/allocate.h"
#include "backend/cuda/target.h"
#include "base/thread_pool.h"

namespace camshaft::cuda {

/// A strided view of a host constant.
struct ConstantView {
  Tensor tensor;
  Sizes shape;
  Sizes strides;
  int64_t offset = 0;

  /// Result axis i is axis `order`[i].
  ConstantView transposed(const Sizes& order) const;
  /// Equal for views of the same elements in the same order.
  std::string key() const;
};

/// Writes the view's elements row-major as `dtype`, on all of `threads`. Rows are the runs along the last axis: they
/// start `pitch` elements apart, with zeros between them.
void lay_out(const ConstantView& view, DType dtype, int64_t pitch, void* target, ThreadPool& threads);

/// An engine's constants in device memory, aligned to 256 bytes. Without a device nothing is read, and addresses are
/// null.
class Weights {
 public:
  explicit Weights(const Target& target);

  /// As GpuBackend has them.
  void use_memory(Allocate allocator, std::optional<size_t> budget);
  size_t bytes() const { return device_bytes_ + host_bytes_; }
  /// For all of the engine's device memory.
  const Allocate& allocator() const { return allocator_; }

  /// See lay_out; a `pitch` of 0 leaves no gaps. Equal requests share one copy.
  const void* dense(const ConstantView& view, DType dtype, int64_t pitch = 0);
  /// For any other layout: `fill` writes `bytes` bytes of host memory, unless `key` was seen before.
  const void* packed(const std::string& key, size_t bytes, const std::function<void(void*)>& fill);
  /// The same for a layout of one view, which `layout` names.
  const void* packed(const ConstantView& view, const std::string& layout, size_t bytes,
                     const std::function<void(void*)>& fill);
  /// A copy that nothing shares, and that may outlive this object.
  std::shared_ptr<void> upload(size_t bytes, const std::function<void(void*)>& fill);

  ThreadPool& threads() { return threads_; }
  /// Frees the host memory that uploads needed.
  void release_staging();

 private:
  std::shared_ptr<void> allocate(size_t bytes);
  std::shared_ptr<void> allocate_block(size_t bytes);

  std::optional<int> device_;
  Allocate allocator_;
  std::optional<size_t> budget_;
  size_t device_bytes_ = 0;
  size_t host_bytes_ = 0;
  ThreadPool threads_{0};
  std::map<std::string, std::shared_ptr<void>> copies_;
  std::vector<Tensor> sources_;
  /// Small constants share an allocation.
  std::shared_ptr<void> slab_;
  size_t slab_used_ = 0;
  std::shared_ptr<void> staging_;
  size_t staging_bytes_ = 0;
};

}  // namespace camshaft::cuda

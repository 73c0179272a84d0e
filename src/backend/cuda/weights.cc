#include "backend/cuda/weights.h"

#include <array>
#include <bit>
#include <cstring>

#include "backend/cuda/runtime.h"
#include "base/convert.h"
#include "base/format.h"
#include "base/memory.h"

namespace camshaft::cuda {
namespace {

constexpr size_t kDeviceAlignment = 256;
constexpr size_t kSlabBytes = size_t{16} << 20;
/// A budget is filled a slab at a time.
constexpr size_t kBudgetedSlabBytes = size_t{1} << 20;
/// A tile of a transposed matrix stays in the first-level cache while its rows are written.
constexpr int64_t kTileRows = 32;
constexpr int64_t kStridedColumns = 128;
constexpr int64_t kDenseColumns = 1 << 14;
constexpr int64_t kTaskElements = 1 << 16;

int64_t row_offset(const ConstantView& view, int64_t row) {
  int64_t offset = view.offset;
  for (size_t axis = view.shape.size() - 1; axis-- > 0; row /= view.shape[axis]) {
    offset += row % view.shape[axis] * view.strides[axis];
  }
  return offset;
}

template <size_t kSize>
void gather(const std::byte* source, int64_t stride, int64_t count, std::byte* target) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(target + i * kSize, source + i * stride * int64_t{kSize}, kSize);
}

void convert_run(const Tensor& tensor, int64_t offset, int64_t stride, int64_t count, DType dtype, std::byte* target) {
  const auto size = static_cast<int64_t>(element_size(tensor.dtype()));
  const std::byte* source = static_cast<const std::byte*>(tensor.data()) + offset * size;
  if (stride == 1) return convert(source, tensor.dtype(), target, dtype, count);
  constexpr std::array kGatherByLogSize = {gather<1>, gather<2>, gather<4>, gather<8>, gather<16>};
  std::array<std::byte, kStridedColumns * 16> gathered;
  kGatherByLogSize.at(std::countr_zero(static_cast<size_t>(size)))(source, stride, count, gathered.data());
  convert(gathered.data(), tensor.dtype(), target, dtype, count);
}

}  // namespace

ConstantView ConstantView::transposed(const Sizes& order) const {
  ConstantView result = {.tensor = tensor, .offset = offset};
  for (const int64_t axis : order) {
    result.shape.push_back(shape[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

std::string ConstantView::key() const {
  return format("{} {} {}{}+{}", tensor.data(), to_string(tensor.dtype()), to_string(shape), to_string(strides),
                offset);
}

void lay_out(const ConstantView& view, DType dtype, int64_t pitch, void* target, ThreadPool& threads) {
  const int64_t columns = view.shape.back();
  const int64_t rows = element_count(std::span(view.shape).first(view.shape.size() - 1));
  const int64_t stride = view.strides.back();
  const auto size = static_cast<int64_t>(element_size(dtype));
  const auto at = [&](int64_t row, int64_t column) {
    return static_cast<std::byte*>(target) + (row * pitch + column) * size;
  };
  if (rows == 0 || pitch == 0) return;

  const int64_t task_rows = std::max(kTileRows, kTaskElements / pitch);
  const int64_t run = stride == 1 ? kDenseColumns : kStridedColumns;
  const int64_t runs = std::max<int64_t>(1, divide_up(columns, run));
  threads.parallel_for(divide_up(rows, task_rows) * runs, [&](int64_t task, int) {
    const int64_t first_row = task / runs * task_rows;
    const int64_t column = task % runs * run;
    const int64_t count = std::min(run, columns - column);
    for (int64_t row = first_row; row < std::min(rows, first_row + task_rows); ++row) {
      convert_run(view.tensor, row_offset(view, row) + column * stride, stride, count, dtype, at(row, column));
      if (column == 0) std::memset(at(row, columns), 0, (pitch - columns) * size);
    }
  });
}

Weights::Weights(const Target& target)
    : device_(target.device),
      allocator_([device = device_](size_t bytes) { return allocate_device(*device, bytes); }) {}

void Weights::use_memory(Allocate allocator, std::optional<size_t> budget) {
  if (allocator) allocator_ = std::move(allocator);
  budget_ = budget;
}

const void* Weights::dense(const ConstantView& view, DType dtype, int64_t pitch) {
  pitch = std::max(pitch, view.shape.back());
  const int64_t rows = element_count(std::span(view.shape).first(view.shape.size() - 1));
  return packed(view, format("dense {} {}", to_string(dtype), pitch), rows * pitch * element_size(dtype),
                [&](void* target) { lay_out(view, dtype, pitch, target, threads_); });
}

const void* Weights::packed(const ConstantView& view, const std::string& layout, size_t bytes,
                            const std::function<void(void*)>& fill) {
  // Keys hold addresses, which must not be reused for other constants while this object lives.
  sources_.push_back(view.tensor);
  return packed(format("{} {}", layout, view.key()), bytes, fill);
}

const void* Weights::packed(const std::string& key, size_t bytes, const std::function<void(void*)>& fill) {
  std::shared_ptr<void>& copy = copies_[key];
  if (!copy) copy = upload(bytes, fill);
  return copy.get();
}

std::shared_ptr<void> Weights::upload(size_t bytes, const std::function<void(void*)>& fill) {
  if (!device_) return nullptr;
  const DeviceScope scope(*device_);
  std::shared_ptr<void> copy = allocate(bytes);
  if (bytes == 0) return copy;
  if (bytes > staging_bytes_) {
    staging_ = allocate_host(bytes);
    staging_bytes_ = bytes;
  }
  fill(staging_.get());
  check(cudaMemcpy(copy.get(), staging_.get(), bytes, cudaMemcpyDefault), "copy weights to the GPU");
  // A copy from pageable memory may return before it has arrived.
  check(cudaStreamSynchronize(nullptr), "copy weights to the GPU");
  return copy;
}

void Weights::release_staging() {
  staging_.reset();
  staging_bytes_ = 0;
  sources_.clear();
}

std::shared_ptr<void> Weights::allocate(size_t bytes) {
  bytes = round_up(std::max<size_t>(bytes, 1), kDeviceAlignment);
  const size_t slab_bytes = budget_ ? kBudgetedSlabBytes : kSlabBytes;
  if (bytes > slab_bytes / 4) return allocate_block(bytes);
  if (!slab_ || slab_used_ + bytes > slab_bytes) {
    slab_ = allocate_block(slab_bytes);
    slab_used_ = 0;
  }
  slab_used_ += bytes;
  return {slab_, static_cast<std::byte*>(slab_.get()) + slab_used_ - bytes};
}

std::shared_ptr<void> Weights::allocate_block(size_t bytes) {
  const bool fits = !budget_ || device_bytes_ + bytes <= *budget_;
  (fits ? device_bytes_ : host_bytes_) += bytes;
  return fits ? allocator_(bytes) : allocate_pinned(bytes);
}

}  // namespace camshaft::cuda

#include "backend/cpu/packed_operands.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/queue.h"
#include "base/convert.h"

namespace camshaft::cpu {
namespace {

void fill_pieces(const Packing& packing, const Frame& frame, std::span<const ViewRef> operands, ThreadPool& pool,
                 void* target) {
  pool.parallel_for(packing.pieces, [&](int64_t piece, int) {
    std::byte* bytes = static_cast<std::byte*>(target) + piece * packing.piece_bytes;
    std::memset(bytes, 0, packing.piece_bytes);
    packing.fill(frame, operands, piece, bytes);
  });
}

class PackingKernel final : public Kernel {
 public:
  PackingKernel(const Step& step, std::span<const View> operands, Packing packing, BufferId target,
                const CompileContext& context)
      : packing_(std::move(packing)) {
    name = "pack for " + step_name(step);
    origins = step.origins;
    writes = {target};
    for (const View& operand : operands) {
      operands_.emplace_back(operand, context);
      reads.push_back(operand.buffer);
    }
  }

  void run(const Frame& frame) const override {
    fill_pieces(packing_, frame, operands_, pool_of(frame), frame.addresses[writes[0]]);
  }

 private:
  Packing packing_;
  std::vector<ViewRef> operands_;
};

/// Reads the constants through a frame of their own.
const void* pack_constants(std::span<const View> operands, const Packing& packing, Compilation& compilation) {
  const CompileContext& context = compilation.context();
  SizeTable table;
  Sizes key = packing.key;
  std::vector<ViewRef> views;
  for (const View& operand : operands) {
    views.emplace_back(operand, CompileContext{context.schedule, table});
    views.back().buffer = static_cast<BufferId>(views.size()) - 1;
    key.push_back(reinterpret_cast<intptr_t>(context.schedule.buffers[operand.buffer].constant.data()));
  }
  Sizes sizes;
  table.update({}, sizes);
  for (const ViewRef& view : views) {
    key.push_back(sizes[view.offset.index]);
    for (int axis = 0; axis < view.rank(); ++axis) {
      key.insert(key.end(), {sizes[view.shape[axis].index], sizes[view.strides[axis].index]});
    }
  }
  return compilation.store().pack_bytes(key, packing.pieces * packing.piece_bytes, [&](void* target, ThreadPool& pool) {
    std::vector<Tensor> tensors;
    std::vector<void*> addresses;
    for (const View& operand : operands) {
      const Buffer& buffer = context.schedule.buffers[operand.buffer];
      addresses.push_back(tensors.emplace_back(convert(buffer.constant, buffer.dtype)).data());
    }
    fill_pieces(packing, {addresses.data(), sizes.data()}, views, pool, target);
    for (const View& operand : operands) context.release_constant(context.schedule.buffers[operand.buffer].constant);
  });
}

}  // namespace

PackedOperands::PackedOperands(const Step& step, std::span<const View> operands, Packing packing,
                               Compilation& compilation)
    : piece_bytes_(packing.piece_bytes) {
  const CompileContext& context = compilation.context();
  if (std::ranges::all_of(operands, [&](const View& view) { return compilation.constant_filters(view).has_value(); })) {
    constant_ = pack_constants(operands, packing, compilation);
    return;
  }
  temporary_ = context.schedule.add_temporary(DType::kU8, packing.pieces * packing.piece_bytes);
  compilation.add(std::make_unique<PackingKernel>(step, operands, std::move(packing), temporary_, context));
}

std::vector<View> PackedOperands::reads_beside(std::vector<View> other) const {
  if (temporary_ >= 0) other.push_back({{temporary_}});
  return other;
}

}  // namespace camshaft::cpu

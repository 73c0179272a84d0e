#include "backend/cuda/tensor_core/product.h"

#include <algorithm>
#include <cstring>

#include "backend/cuda/kernels.h"
#include "backend/cuda/loop_function.h"
#include "base/file.h"
#include "base/format.h"
#include "passes/precision.h"

namespace camshaft::cuda {
namespace {

void merge_into(std::vector<BufferId>& list, const std::vector<BufferId>& more) {
  list.insert(list.end(), more.begin(), more.end());
  std::ranges::sort(list);
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

class Choice final : public Kernel {
 public:
  Choice(SizeRef rows, std::vector<Kernels> options, std::function<size_t(int64_t)> pick)
      : rows_(rows), options_(std::move(options)), pick_(std::move(pick)) {
    for (const Kernels& option : options_) {
      for (const KernelPtr& kernel : option) {
        merge_into(reads, kernel->reads);
        merge_into(writes, kernel->writes);
      }
    }
  }

  void run(const Frame& frame) const override {
    const int64_t rows = frame[rows_];
    if (rows > kSmallSize) {
      fail(Code::kResourceExhausted, "{}: expected at most {} rows on a GPU, got {}", name, kSmallSize, rows);
    }
    if (rows == 0) return;
    for (const KernelPtr& kernel : options_[pick_(rows)]) kernel->run(frame);
  }

 private:
  SizeRef rows_;
  std::vector<Kernels> options_;
  std::function<size_t(int64_t)> pick_;
};

PackedWeights pack_experts(Weights& store, const Product& product) {
  std::vector<const void*> addresses;
  PackedWeights packed;
  for (ConstantView view = product.weights; std::ssize(addresses) < product.experts->count;
       view.offset += product.experts->stride) {
    packed = pack_weights(store, view, product.channels(), product.operand);
    addresses.push_back(packed.address);
  }
  const Bytes table = std::as_bytes(std::span(addresses));
  const auto fill = [&](void* target) { std::memcpy(target, table.data(), table.size()); };
  return {store.packed(format("experts {}", as_text(table)), table.size(), fill), packed.padded_columns};
}

}  // namespace

std::optional<DType> operand_type(const Target& target, const Node& node) {
  const DType dtype = node.inputs[0].dtype();
  if (dtype == DType::kF16 || dtype == DType::kBF16) return dtype;
  if (dtype != DType::kF32 || keeps_float32(node)) return std::nullopt;
  return target.precision == Precision::kTf32 ? dtype : target.narrow_type();
}

bool has_small_windows(const Node& conv) {
  constexpr int64_t kLimit = 1 << 15;
  const auto fits = [&](int axis) {
    return conv.attributes.integers("strides")[axis] < kLimit &&
           conv.attributes.integers("dilations")[axis] * conv.inputs[1].dim(axis + 1).value() < kLimit;
  };
  return fits(0) && fits(1);
}

std::optional<Product> Product::of(const Compilation& compilation, StepId id) {
  const Step& step = compilation.step(id);
  if (step.kind != Step::Kind::kMatMul && step.kind != Step::Kind::kConv) return std::nullopt;
  const std::optional<DType> operand = operand_type(compilation.target, *step.node);
  const std::optional<ConstantView> weights = compilation.constant_view(step.inputs[1]);
  if (!operand || !weights || element_count(weights->shape) == 0) return std::nullopt;

  const View& input = step.inputs[0];
  if (step.kind == Step::Kind::kMatMul) {
    if (input.shape.size() != 2 || weights->shape.size() != 2) return std::nullopt;
    return with(compilation, id, *operand, input, weights->transposed({1, 0}));
  }
  if (step.node->attributes.integer("groups") != 1 || !has_small_windows(*step.node)) return std::nullopt;
  return with(compilation, id, *operand, input, *weights);
}

Product Product::with(const Compilation& compilation, StepId id, DType operand, const View& left,
                      ConstantView weights) {
  const Step& step = compilation.step(id);
  Product product = {
      .id = id, .operand = operand, .weights = std::move(weights), .epilogue = epilogue_of(compilation, step)};
  if (left.shape.size() == 2) {
    product.matrix = left;
    product.rows = left.shape[0];
    return product;
  }
  const WindowGeometry windows(step);
  product.rows = windows.pixels();
  if (windows.is_pointwise()) {
    const auto axis =
        std::find_if(left.shape.rbegin() + 1, left.shape.rend() - 1, [](const Dim& size) { return size != Dim(1); });
    const Dim& pitch = left.strides[left.shape.rend() - 1 - axis];
    product.matrix = {{left.buffer, {pitch, 1}, left.offset}, {product.rows, windows.channels()}};
  } else {
    product.windows = windows;
  }
  return product;
}

PackedWeights Product::pack(Weights& store, int64_t tap_depth) const {
  if (blocks) return blocks->pack(store);
  if (experts) return pack_experts(store, *this);
  return pack_weights(store, weights, tap_depth, is_integer(operand) ? weights.tensor.dtype() : operand);
}

std::string Product::weights_code(KernelSource& source, const PackedWeights& packed) const {
  if (!experts) return source.weights(packed.address, operand);
  const std::string table = source.weights(packed.address, DType::kU64);
  return format("reinterpret_cast<const void*>({}[{}])", table,
                chosen_expert(source, experts->choices, "blockIdx.y", experts->count));
}

std::string Product::left_code(KernelSource& source) const {
  std::string start = source.read(left());
  return experts ? format("{} + i64(blockIdx.y) * {}", start, source.size(rows * matrix.strides[0])) : start;
}

std::string Product::first_row_code(KernelSource& source) const {
  return experts ? format("u64(blockIdx.y) * {}", source.size(rows)) : "";
}

std::string Product::type_declarations() const {
  std::string type = operand == DType::kF8E4M3 ? "e4m3" : storage_type(operand);
  if (is_integer(operand)) type = format("Bytes<{}, {}>", type, storage_type(weights.tensor.dtype()));
  return format("using Operand = {};\nusing Format = {};", type,
                blocks ? blocks->format().type_name("Operand") : "PlainWeights<Operand>");
}

bool Product::is_sibling_of(const Product& other) const {
  return rows == other.rows && row_blocks() == other.row_blocks() && !windows && !other.windows &&
         type_declarations() == other.type_declarations() && matrix == other.matrix &&
         matrix.shape == other.matrix.shape;
}

KernelPtr make_choice(SizeRef rows, std::vector<Kernels> options, std::function<size_t(int64_t)> pick) {
  return std::make_unique<Choice>(rows, std::move(options), std::move(pick));
}

}  // namespace camshaft::cuda

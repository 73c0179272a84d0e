#include "backend/cuda/tensor_core/product.h"

#include <algorithm>

#include "backend/cuda/loop_function.h"
#include "base/format.h"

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

bool is_small(const WindowGeometry& windows) {
  const auto fits = [&](int axis) {
    return windows.strides[axis] < (1 << 15) && windows.dilations[axis] * windows.kernel[axis] < (1 << 15);
  };
  return fits(0) && fits(1);
}

}  // namespace

std::optional<DType> operand_type(const Target& target, const Node& node) {
  const DType dtype = node.inputs[0].dtype();
  if (dtype == DType::kF16 || dtype == DType::kBF16) return dtype;
  if (dtype != DType::kF32) return std::nullopt;
  return target.precision == Precision::kTf32 ? dtype : target.narrow_type();
}

std::optional<Product> Product::of(const Compilation& compilation, StepId id) {
  const Step& step = compilation.step(id);
  if (step.kind != Step::Kind::kMatMul && step.kind != Step::Kind::kConv) return std::nullopt;
  const std::optional<DType> operand = operand_type(compilation.target, *step.node);
  const std::optional<ConstantView> weights = compilation.constant_view(step.inputs[1]);
  if (!operand || !weights || element_count(weights->shape) == 0) return std::nullopt;

  const View& input = step.inputs[0];
  Product product;
  product.id = id;
  product.operand = *operand;
  product.weights = *weights;
  product.epilogue = epilogue_of(compilation, step);
  if (step.kind == Step::Kind::kMatMul) {
    if (input.shape.size() != 2 || weights->shape.size() != 2) return std::nullopt;
    product.matrix = input;
    product.weights = weights->transposed({1, 0});
    product.rows = input.shape[0];
    return product;
  }
  const WindowGeometry windows(step);
  if (windows.groups != 1 || !is_small(windows)) return std::nullopt;
  product.rows = windows.pixels();
  if (windows.is_pointwise()) {
    const auto axis =
        std::find_if(input.shape.rbegin() + 1, input.shape.rend() - 1, [](const Dim& size) { return size != Dim(1); });
    const Dim& pitch = input.strides[input.shape.rend() - 1 - axis];
    product.matrix = {{input.buffer, {pitch, 1}, input.offset}, {product.rows, windows.channels()}};
  } else {
    product.windows = windows;
  }
  return product;
}

bool Product::is_sibling_of(const Product& other) const {
  return !windows && !other.windows && operand == other.operand && matrix == other.matrix &&
         matrix.shape == other.matrix.shape;
}

KernelPtr make_choice(SizeRef rows, std::vector<Kernels> options, std::function<size_t(int64_t)> pick) {
  return std::make_unique<Choice>(rows, std::move(options), std::move(pick));
}

}  // namespace camshaft::cuda

// Large float32 and TF32 matrix products go to cuBLASLt. The library is loaded only by an engine that has one.
#include <cublasLt.h>
#include <dlfcn.h>

#include <algorithm>
#include <mutex>

#include "backend/cuda/kernels.h"
#include "backend/cuda/loop_function.h"
#include "backend/cuda/queue.h"
#include "base/format.h"
#include "passes/view.h"

namespace camshaft::cuda {
namespace {

/// Operands start on, and their rows lie apart by, multiples of this many floats.
constexpr int kQuad = 4;

void* find_function(const char* name) {
  static void* const library = [] {
    void* handle = dlopen(format("libcublasLt.so.{}", CUBLAS_VER_MAJOR).c_str(), RTLD_NOW);
    if (handle == nullptr) fail(Code::kUnavailable, "cannot load cuBLASLt: {}", dlerror());
    return handle;
  }();
  void* function = dlsym(library, name);
  if (function == nullptr) fail(Code::kUnavailable, "cuBLASLt has no function {}", name);
  return function;
}

#define CAMSHAFT_BLAS(function, ...)                                                                      \
  do {                                                                                                    \
    static const auto call = reinterpret_cast<decltype(&function)>(find_function(#function));             \
    if (const int status = call(__VA_ARGS__)) fail(Code::kInternal, #function " gave status {}", status); \
  } while (false)

/// One for each GPU, for as long as the process lives.
cublasLtHandle_t handle_for(int device) {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  const std::scoped_lock lock(mutex);
  const DeviceScope scope(device);
  if (handles[device] == nullptr) CAMSHAFT_BLAS(cublasLtCreate, &handles[device]);
  return handles[device];
}

/// Row-major [lines, length], which cuBLASLt sees transposed.
cublasLtMatrixLayoutOpaque_t layout_of(int64_t lines, int64_t length, int64_t pitch) {
  cublasLtMatrixLayoutOpaque_t layout;
  CAMSHAFT_BLAS(cublasLtMatrixLayoutInit_internal, &layout, sizeof layout, CUDA_R_32F, length, lines, pitch);
  return layout;
}

/// Without a workspace, and with no sums split between blocks, every algorithm gives the same bits in each run.
cublasLtMatmulPreferenceOpaque_t repeatable_algorithms() {
  cublasLtMatmulPreferenceOpaque_t preference;
  CAMSHAFT_BLAS(cublasLtMatmulPreferenceInit_internal, &preference, sizeof preference);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, uint32_t value) {
    CAMSHAFT_BLAS(cublasLtMatmulPreferenceSetAttribute, &preference, attribute, &value, sizeof value);
  };
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_NONE);
  for (const auto operand : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                             CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(operand, kQuad * sizeof(float));
  }
  return preference;
}

/// The step's epilogue as a loop of its own over the products in `buffer`.
Loop detached_epilogue(const Compilation& compilation, const Step& step, BufferId buffer) {
  Loop loop = epilogue_of(compilation, step);
  loop.inner_axes = 0;
  for (Instruction& op : loop.code) {
    if (op.kind == Instruction::Kind::kResult) op = {.dtype = op.dtype, .access = dense_view(buffer, loop.sizes)};
  }
  return loop;
}

class BlasProduct final : public Kernel {
 public:
  BlasProduct(Compilation& compilation, const Step& step, const ConstantView& weights)
      : input_(step.inputs[0].buffer),
        products_(compilation.schedule.add_temporary(DType::kF32, step.inputs[0].shape[0] * weights.shape[0])),
        rows_(compilation.sizes.add(step.inputs[0].shape[0])),
        offset_(compilation.sizes.add(step.inputs[0].offset)),
        pitch_(compilation.sizes.add(step.inputs[0].strides[0])),
        columns_(weights.shape[0]),
        depth_(weights.shape[1]),
        weights_(compilation.weights.dense(weights, DType::kF32)),
        arithmetic_(compilation.target.precision == Precision::kFp32 ? CUBLAS_COMPUTE_32F
                                                                     : CUBLAS_COMPUTE_32F_FAST_TF32),
        handle_(compilation.target.device ? handle_for(*compilation.target.device) : nullptr),
        epilogue_(make_kernel(loop_calls(compilation, detached_epilogue(compilation, step, products_)))) {
    reads = epilogue_->reads;
    writes = epilogue_->writes;
    std::erase(reads, products_);
    if (std::ranges::count(reads, input_) == 0) reads.push_back(input_);
    writes.push_back(products_);
  }

  void run(const Frame& frame) const override {
    if (frame[rows_] == 0) return;
    cublasLtMatmulDescOpaque_t operation;
    const cublasOperation_t transposed = CUBLAS_OP_T;
    CAMSHAFT_BLAS(cublasLtMatmulDescInit_internal, &operation, sizeof operation, arithmetic_, CUDA_R_32F);
    CAMSHAFT_BLAS(cublasLtMatmulDescSetAttribute, &operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                  sizeof transposed);
    auto weights = layout_of(columns_, depth_, depth_);
    auto input = layout_of(frame[rows_], depth_, frame[pitch_]);
    auto products = layout_of(frame[rows_], columns_, columns_);
    auto preference = repeatable_algorithms();
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    CAMSHAFT_BLAS(cublasLtMatmulAlgoGetHeuristic, handle_, &operation, &weights, &input, &products, &products,
                  &preference, 1, &best, &found);
    if (found == 0) fail(Code::kInternal, "cuBLASLt has no algorithm for {} x {} x {}", frame[rows_], columns_, depth_);
    const float one = 1;
    const float zero = 0;
    void* const target = frame.addresses[products_];
    CAMSHAFT_BLAS(cublasLtMatmul, handle_, &operation, &one, weights_, &weights,
                  static_cast<const float*>(frame.addresses[input_]) + frame[offset_], &input, &zero, target, &products,
                  target, &products, &best.algo, nullptr, 0, queue_of(frame).launch_stream());
    epilogue_->run(frame);
  }

 private:
  BufferId input_;
  BufferId products_;
  SizeRef rows_;
  SizeRef offset_;
  SizeRef pitch_;
  int64_t columns_;
  int64_t depth_;
  const void* weights_;
  cublasComputeType_t arithmetic_;
  cublasLtHandle_t handle_;
  KernelPtr epilogue_;
};

}  // namespace

bool suits_blas(const Compilation& compilation, const Step& step) {
  const View& input = step.inputs[0];
  if (step.kind != Step::Kind::kMatMul || input.shape.size() != 2) return false;
  const std::optional<ConstantView> weights = compilation.constant_view(step.inputs[1]);
  return weights && compilation.buffer(input.buffer).dtype == DType::kF32 && compilation.is_aligned(input, kQuad) &&
         (input.strides[0] - input.shape[1]).lower() >= 0 &&
         std::ranges::all_of(weights->shape, [](int64_t size) { return size > 0 && size % kQuad == 0; });
}

KernelPtr make_blas_product(Compilation& compilation, const Step& step) {
  return std::make_unique<BlasProduct>(compilation, step,
                                       compilation.constant_view(step.inputs[1])->transposed({1, 0}));
}

}  // namespace camshaft::cuda

// The kernels that take any step of their kind, whatever its sizes, strides and types.
#pragma once

#include "backend/cuda/kernel_source.h"

namespace camshaft::cuda {

/// The calls that run one step by itself, in order. With `is_wanted` (0 or 1 at run time) they can stand in for a
/// faster kernel at the sizes that it does not serve.
std::vector<Call> plain_calls(Compilation& compilation, const Step& step, const Dim& is_wanted = 1);

std::vector<Call> loop_calls(Compilation& compilation, const Loop& loop);
std::vector<Call> reduction_calls(Compilation& compilation, const Loop& loop);
/// For a matmul or a convolution of floats up to 32 bits.
Call product_call(Compilation& compilation, const Step& step);
/// An expression for element `block` of `choices`, held below `count`. It waits for the kernel's inputs.
std::string chosen_expert(KernelSource& source, const View& choices, std::string_view block, int64_t count);
/// A float32 matmul with constant weights and aligned rows.
bool suits_blas(const Compilation& compilation, const Step& step);
KernelPtr make_blas_product(Compilation& compilation, const Step& step);
/// Convolution with few channels per group, and pooling.
bool suits_stencil(const Compilation& compilation, const Step& step);
std::vector<Call> stencil_calls(Compilation& compilation, const Step& step);
Call scan_call(Compilation& compilation, const Step& step);
std::vector<Call> sort_calls(Compilation& compilation, const Step& step);
std::vector<Call> scatter_calls(Compilation& compilation, const Step& step);

Support recurrence_support(const Target& target, const Node& node);
Selector select_recurrence;

/// Covers a loop, and with it later small ones that do not depend on it.
Selector select_loops;
/// Covers a matmul, that of experts, or a convolution with one of product_call's tiles, or with cuBLASLt.
Selector select_plain_product;

}  // namespace camshaft::cuda

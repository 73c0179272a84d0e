// The kernels for steps other than products and convolutions.
#pragma once

#include <memory>

#include "backend/backend.h"

namespace camshaft::cpu {

class Compilation;

std::unique_ptr<Kernel> make_loop_kernel(const Step& step, const CompileContext& context);
std::unique_ptr<Kernel> make_double_matmul_kernel(const Step& step, const CompileContext& context);
std::unique_ptr<Kernel> make_scan_kernel(const Step& step, const CompileContext& context);
std::unique_ptr<Kernel> make_sort_kernel(const Step& step, const CompileContext& context);
std::unique_ptr<Kernel> make_scatter_kernel(const Step& step, const CompileContext& context);

Support window_support(const Node& node);
std::unique_ptr<Kernel> make_window_kernel(const Step& step, const CompileContext& context);
std::unique_ptr<Kernel> make_byte_pool_kernel(const Step& step, const CompileContext& context);

Support attention_support(const Node& node);
void add_attention(const Step& step, Compilation& compilation);

Support recurrence_support(const Node& node);
void add_recurrence(const Step& step, Compilation& compilation);

Support expert_matmul_support(const Node& node);
void add_expert_matmul(const Step& step, Compilation& compilation);

Support integer_product_support(const Node& node);
void add_integer_matmul(const Step& step, Compilation& compilation);
void add_integer_conv(const Step& step, Compilation& compilation);

}  // namespace camshaft::cpu

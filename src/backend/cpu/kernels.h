// The kernels for steps other than products and convolutions. The caller has each one `cover` its step.
#pragma once

#include <memory>

#include "backend/backend.h"

namespace camshaft::cpu {

std::unique_ptr<Kernel> make_loop_kernel(const Step& step, const CompileContext& context);
std::unique_ptr<Kernel> make_scan_kernel(const Step& step, const CompileContext& context);
std::unique_ptr<Kernel> make_sort_kernel(const Step& step, const CompileContext& context);
std::unique_ptr<Kernel> make_scatter_kernel(const Step& step, const CompileContext& context);

}  // namespace camshaft::cpu

#pragma once

#include <string_view>

#include "camshaft/tensor.h"

namespace camshaft::network {

void require_block_shape(const Sizes& block, std::string_view subject);
void require_scale_type(DType dtype, std::string_view subject);

}  // namespace camshaft::network

#pragma once

#include <string_view>

namespace camshaft::onnx {

inline constexpr std::string_view kTensorRtDomain = "trt";

/// TensorRT ignores domains, so exporters put its own operators in whichever they like.
inline bool is_tensorrt_operator(std::string_view op_type) {
  return op_type.starts_with("TRT_") || op_type.ends_with("_TRT");
}

}  // namespace camshaft::onnx

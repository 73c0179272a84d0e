#pragma once

#include <memory>

#include "base/file.h"
#include "camshaft/graph.h"
#include "frontend/model_source.h"

namespace camshaft::onnx {

/// Whether the bytes begin as a ModelProto does. They may still be cut short or damaged.
bool looks_like_model(Bytes bytes);

/// External data is looked for beside `file->path()`. camshaft/graph.h has `make_source`, for a parsed model.
std::shared_ptr<const ModelSource> open(std::shared_ptr<const Blob> file);

}  // namespace camshaft::onnx

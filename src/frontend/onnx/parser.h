#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "base/file.h"
#include "camshaft/graph.h"

namespace camshaft::onnx {

/// Reads a ModelProto. Large weights point into `file`, or into files within `data_folder`, and keep them mapped.
Model parse_model(std::shared_ptr<const Blob> file, std::optional<std::filesystem::path> data_folder);

}  // namespace camshaft::onnx

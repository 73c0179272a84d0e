#pragma once

#include <filesystem>
#include <memory>
#include <variant>

#include "camshaft/engine.h"
#include "frontend/model_source.h"

namespace camshaft {

/// A model that is yet to be compiled, or the bytes of an engine file.
using OpenedModel = std::variant<std::shared_ptr<const ModelSource>, std::shared_ptr<const Blob>>;

/// Tells the format by content. For a file that is no model, the error says what it seems to be.
OpenedModel open_model(const std::filesystem::path& path);
OpenedModel open_model(const std::shared_ptr<const Blob>& blob);

}  // namespace camshaft

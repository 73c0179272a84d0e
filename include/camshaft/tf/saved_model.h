#pragma once

#include "camshaft/session.h"

namespace camshaft::tf {

/// One signature of a SavedModel, for camshaft::Session. Its variables are restored and its initializer has run.
/// Empty arguments choose the graph tagged "serve" and the signature "serving_default", or the only one of either.
std::shared_ptr<const ModelSource> open_saved_model(const std::filesystem::path& folder,
                                                    const std::string& signature = "",
                                                    const std::vector<std::string>& tags = {});

}  // namespace camshaft::tf

#pragma once

#include "ir/graph.h"

namespace camshaft {

/// The attribute of a matmul, conv or attention node that exempts it from the engine's lower precision.
inline constexpr std::string_view kKeepsFloat32 = "keeps_float32";

inline bool keeps_float32(const Node& node) { return node.attributes.has(kKeepsFloat32); }

}  // namespace camshaft

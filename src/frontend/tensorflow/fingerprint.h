#pragma once

#include <cstdint>
#include <string_view>

namespace camshaft::tf {

/// FarmHash's Fingerprint64. Trained models depend on its exact values, since they choose rows of embeddings.
uint64_t farm_fingerprint(std::string_view text);

}  // namespace camshaft::tf

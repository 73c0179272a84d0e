#pragma once

#include <cstdint>
#include <string_view>

namespace camshaft::tf {

/// FarmHash's Fingerprint64. Trained models depend on its exact values, since they choose rows of embeddings.
uint64_t farm_fingerprint(std::string_view text);
/// SipHash-2-4, which serves the same end with a key.
uint64_t sip_hash(std::string_view text, uint64_t first_key, uint64_t second_key);

}  // namespace camshaft::tf

#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace camshaft {

Fingerprint fingerprint(Bytes bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {.low = hash.low64, .high = hash.high64};
}

uint64_t checksum(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace camshaft

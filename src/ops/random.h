// Random numbers are a hash of a key and each element's position, so they are made on the device and fuse.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace camshaft::ops {

/// A uint64 scalar that is new each time the node runs. With a seed, every session sees the same series of keys.
Value next_random_key(Module& module, std::optional<int64_t> seed);
/// The key that the elements of an integer tensor stand for.
Value random_key_from(Value seed);

/// uint64.
Value random_bits(Value key, const Shape& shape);
/// Floats from 0 up to, and without, 1.
Value random_uniform(Value key, DType dtype, const Shape& shape);
/// With mean 0 and deviation 1.
Value random_normal(Value key, DType dtype, const Shape& shape);
/// int64 [batch, count]: classes drawn by the unnormalized log-probabilities `logits` [batch, classes].
Value random_classes(Value key, Value logits, const Dim& count);

}  // namespace camshaft::ops

#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

/// Sequences of different lengths that lie end to end along axis 0.
class PackedSequences {
 public:
  /// `totals` is [batch + 1]: where each sequence starts, and where the last one ends. They are held within `tokens`.
  PackedSequences(Value totals, const Dim& tokens);

  /// int64 [batch].
  Value starts() const { return starts_; }
  Value lengths() const { return lengths_; }
  /// With more than one sequence, finding this makes a run wait for the device.
  Dim longest() const;

  /// [tokens, ...] as [batch, `width`, ...], with each sequence beginning at its `offsets` [batch] among zeros.
  Value pad(Value packed, const Dim& width, Value offsets) const;
  /// The inverse. Tokens past the last sequence are zeros.
  Value pack(Value padded, Value offsets) const;

 private:
  Dim tokens_;
  Value starts_;
  Value lengths_;
};

}  // namespace camshaft::ops

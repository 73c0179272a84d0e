// Inputs whose type, rank, sizes or values are needed before they have arrived. Lowering throws MissingFacts, and a
// session lowers again once it has the data, then keeps that engine for all inputs with the same facts.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace camshaft {

/// Each includes those before it.
enum class Fact : uint8_t { kTypeAndRank, kShape, kValue };

struct Assumption {
  Fact fact = Fact::kTypeAndRank;
  /// The fact is that of this host value. It needs elements only for Fact::kValue.
  Datum example;
};

using Assumptions = std::map<std::string, Assumption>;

/// Not an Error, so that it passes through handlers that add context to those.
struct MissingFacts : std::exception {
  std::map<std::string, Fact> facts;
  /// Such as "node 'sum' (ReduceSum) needs its axes".
  std::string reason;
  const char* what() const noexcept override { return reason.c_str(); }
};

namespace ops {

/// Adds the module's inputs. Set `module.profiles` first: they bound and hint the sizes. An input with an assumed
/// value comes back as a constant.
Values declare_inputs(Module& module, const std::vector<TensorInfo>& declared, const Assumptions& assumptions);

// Each gives what is known at build time, or throws MissingFacts for the inputs that it hangs on. If it hangs on more
// than inputs (a loop's state, a variable), that is an Error which names `what`.
Tensor static_value(Value x, std::string_view what);
Sizes static_integers(Value x, std::string_view what);
double static_scalar(Value x, std::string_view what);
int64_t static_size(Module& module, const Dim& dim, std::string_view what);
Sizes static_shape(Value x, std::string_view what);

}  // namespace ops
}  // namespace camshaft

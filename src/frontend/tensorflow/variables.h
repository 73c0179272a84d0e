// Variables live in the ResourceStore. One that is not seen to change is compiled in as a constant, so that it is
// packed, fused and saved like any weight.
#pragma once

#include <set>

#include "camshaft/tf/types.h"
#include "ir/graph.h"

namespace camshaft::tf {

struct VariableInfo {
  std::string name;
  DType dtype = DType::kF32;
  PartialShape shape;
  /// What it holds before any assignment. Without this, a read then fails.
  Tensor initial;
};

/// The versions of the variables that a module holds as constants, by name.
using FrozenVariables = std::map<std::string, uint64_t>;

/// Whether one was assigned since. Those are read from the store by every later module.
bool thaw_changed(ResourceStore& store, const FrozenVariables& frozen);

/// The reads and writes of one module.
class Variables {
 public:
  Variables(Module& module, bool freezes) : module_(module), freezes_(freezes) {}

  Value read(const VariableInfo& variable);
  void write(const VariableInfo& variable, Value value);
  Value is_initialized(const VariableInfo& variable);

  const FrozenVariables& frozen() const { return frozen_; }
  /// The module writes a variable that it froze, and must be lowered again.
  bool is_stale() const { return is_stale_; }

 private:
  Module& module_;
  bool freezes_;
  FrozenVariables frozen_;
  std::map<std::string, int> written_ranks_;
  bool is_stale_ = false;
};

}  // namespace camshaft::tf

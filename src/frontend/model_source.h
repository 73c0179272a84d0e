#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ops/inputs.h"

namespace camshaft {

struct LoweringRequest {
  /// The names that the caller supplies values for, or nothing when lowering ahead of any run. It decides whether an
  /// input with a default is an input or a constant, and where a TensorFlow graph is cut.
  std::optional<std::vector<std::string>> feeds;
  /// The module's outputs, in order.
  std::vector<std::string> outputs;
  Assumptions assumptions;
  /// Become Module::profiles.
  std::vector<Profile> profiles;
};

/// A parsed model that can be lowered any number of times.
class ModelSource {
 public:
  virtual ~ModelSource() = default;

  virtual const std::vector<TensorInfo>& inputs() const = 0;
  virtual const std::vector<TensorInfo>& outputs() const = 0;
  /// The name that the module uses for one that a caller wrote.
  virtual std::string canonical_name(const std::string& name) const { return name; }
  /// Whether a run may name tensors other than `inputs` and `outputs`, so that each choice is lowered on its own.
  virtual bool exposes_inner_tensors() const { return false; }
  /// Producer, versions, signatures and the model's own key-value pairs.
  virtual std::map<std::string, std::string> metadata() const = 0;
  /// How often each operator occurs.
  virtual std::map<std::string, int64_t> operator_counts() const = 0;
  /// Those that the outputs need and Camshaft lacks.
  virtual std::vector<std::string> unsupported_operators() const = 0;

  /// Throws Error, or MissingFacts.
  virtual std::unique_ptr<Module> lower(const LoweringRequest& request) const = 0;
};

}  // namespace camshaft

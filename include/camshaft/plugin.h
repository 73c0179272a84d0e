// Operators from outside the library. One registration serves ONNX models, TensorFlow graphs and the network API.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "camshaft/error.h"
#include "camshaft/tensor.h"

namespace camshaft {

/// Booleans are integers. Lists of floats or strings are tensors of rank 1.
using OperatorAttribute = std::variant<int64_t, double, std::string, Sizes, Tensor>;
using OperatorAttributes = std::map<std::string, OperatorAttribute>;

struct OperandType {
  /// In a result's shape, a size that only a run can tell.
  static constexpr int64_t kUnknown = -1;

  DType dtype = DType::kF32;
  /// An operand's size that is not fixed is a number below -1. A result that repeats that number has that size.
  Sizes shape;
};

/// An operator that runs on the host, whichever device the model is on.
struct Operator {
  /// The operator type that models use. ONNX models may also put it in a domain: "com.example.Scale" or "Scale".
  std::string name;
  /// TensorFlow graphs address operands by these names. Their number is checked everywhere.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// Attributes that a node may leave out.
  OperatorAttributes defaults;
  /// One type per output. Either function reports a fault by throwing.
  std::function<std::vector<OperandType>(std::span<const OperandType>, const OperatorAttributes&)> infer;
  /// One tensor per output, of the inferred type. It must not change its inputs, and threads may call it at once.
  std::function<std::vector<Tensor>(std::span<const Tensor>, const OperatorAttributes&)> run;
  /// Equal inputs may give different results, or a run changes something, so no call is merged or done ahead of time.
  bool has_effects = false;
};

/// Adds an operator for the life of the process. Throws Code::kAlreadyExists if the name is taken.
void register_operator(Operator definition);
/// Null if there is none.
std::shared_ptr<const Operator> find_operator(const std::string& name);
/// Ascending.
std::vector<std::string> registered_operators();

/// Loads a shared library, calls its `camshaft_register_operators`, and gives the names that it added. A library is
/// never unloaded, and loading it again gives the same names.
std::vector<std::string> load_plugin(const std::filesystem::path& path);

}  // namespace camshaft

/// A plugin library defines this function, which calls camshaft::register_operator.
extern "C" __attribute__((visibility("default"))) void camshaft_register_operators();

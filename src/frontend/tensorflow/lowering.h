// Turns plans into IR. Functions are inlined, and resources are known while building.
#pragma once

#include <filesystem>

#include "frontend/tensorflow/plan.h"
#include "frontend/tensorflow/variables.h"

namespace camshaft::tf {

/// What the modules of one session share.
struct Environment {
  std::shared_ptr<const GraphDef> graph;
  std::shared_ptr<ResourceStore> resources;
  /// Tensors that are fed constants unless a caller feeds them, such as the paths of assets.
  std::map<std::string, Tensor> bound;
  /// Variables that have a value may become constants.
  bool freezes_variables = false;
  /// Files that operations name must lie in this folder; an empty path allows none. If absent, any may be read.
  std::optional<std::filesystem::path> folder;
};

/// What the value that stands for a variable, table or tensor array refers to.
struct Handle {
  /// A table has two, for its sorted keys and its values. Of a tensor array, only type and shape count.
  std::vector<VariableInfo> variables;
  /// It is read wherever an operation wants a value.
  bool is_ref = false;
  /// Of a tensor array that cannot grow.
  std::optional<Dim> length;
};

/// Says that a value is SpaceToBatchND of `whole`. TensorFlow spells a dilated convolution as a plain one between that
/// and BatchToSpaceND. Keeping track of the whole through the convolution leaves those two unused.
struct Blocked {
  Value whole;
  /// One size for each axis, and 1 on the batch and channel axes.
  Sizes block;
};

/// The state of lowering one module.
class Lowering {
 public:
  Lowering(Module& module, const Environment& environment, const Plan& main)
      : module_(module), environment_(environment), main_(main), variables_(module, environment.freezes_variables) {}

  Module& module() const { return module_; }
  const GraphDef& graph() const { return *environment_.graph; }
  Variables& variables() { return variables_; }

  Value add_handle(Handle handle);
  /// Null for any other value.
  const Handle* find_handle(Value value) const;
  /// The value of a variable that `value` is a reference to, or else `value`.
  Value dereference(Value value);
  /// The file that a string tensor names, which must be one that the model may read.
  std::filesystem::path file_named(Value name) const;

  void note_blocks(Value value, Blocked blocked) { blocked_.emplace(value.id(), std::move(blocked)); }
  const Blocked* find_blocks(Value value) const {
    return blocked_.contains(value.id()) ? &blocked_.at(value.id()) : nullptr;
  }

  /// Its results are the function's `outputs`, ascending.
  const Plan& plan_of(const FunctionName& function, const std::set<int>& outputs);
  /// Inlines a function. Results other than `outputs` are absent.
  Values call(const FunctionName& function, const Values& arguments, const std::set<int>& outputs);

 private:
  friend class PlanLowering;

  Module& module_;
  const Environment& environment_;
  const Plan& main_;
  Variables variables_;
  std::map<const Node*, Handle> handles_;
  std::map<int, Blocked> blocked_;
  std::map<std::pair<std::string, std::set<int>>, Plan> function_plans_;
  int depth_ = 0;
  size_t lowered_steps_ = 0;
};

/// One pass through a plan, in which each step is lowered at most once.
class PlanLowering {
 public:
  PlanLowering(Lowering& lowering, const Plan& plan, const Values& feeds, const Attrs* bindings = nullptr);
  PlanLowering(const PlanLowering&) = delete;
  PlanLowering& operator=(const PlanLowering&) = delete;
  ~PlanLowering() { --lowering_.depth_; }

  /// Lowers the plan's targets, and gives the values of `edges`.
  Values run(const std::vector<Edge>& edges);

 private:
  class Region;

  Values evaluate(const std::vector<Edge>& edges);
  void require(std::vector<int> steps);
  std::vector<int> dependencies_of(int step) const;
  Value value_of(Edge edge) const;
  void bind(int step, Values values);
  void lower_step(int step);
  Values lower_operation(const Step& step);
  void lower_conditional(const SwitchedBranches& conditional);
  void lower_frame(const Frame& frame);

  Lowering& lowering_;
  const Plan& plan_;
  const Attrs* bindings_;
  std::vector<std::optional<Values>> values_;
  std::vector<bool> is_open_;
  /// The steps that have values, in the order in which they got them.
  std::vector<int> bound_;
};

}  // namespace camshaft::tf

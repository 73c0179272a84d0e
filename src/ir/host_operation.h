// Operations that run outside the back ends' kernels: strings, trees, tables, sequences, data-dependent sizes.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "ir/graph.h"

namespace camshaft {

class Communicator;

/// Named state that outlives a run, such as variables, tables and random streams.
class ResourceStore {
 public:
  /// Calls `use(T&)` with the resource of that name, which starts as T(), while no other thread does.
  template <class T, class Use>
  auto with(const std::string& name, Use use) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<void>& resource = resources_[std::string(typeid(T).name()) + '/' + name];
    if (!resource) resource = std::make_shared<T>();
    return use(*static_cast<T*>(resource.get()));
  }

 private:
  std::recursive_mutex mutex_;
  std::map<std::string, std::shared_ptr<void>> resources_;
};

/// What a run offers to host operations.
class HostEnvironment {
 public:
  virtual ~HostEnvironment() = default;
  virtual ResourceStore& resources() = 0;
  /// The value of a size in this run.
  virtual int64_t size(const Dim& dim) const = 0;
  /// Reports a tensor marked for debugging.
  virtual void observe(const std::string& name, const Tensor& value) = 0;
  /// The link to the other ranks, or null.
  virtual Communicator* communicator() { return nullptr; }
  /// What to ask ThreadPool::shared for, where work is worth sharing.
  virtual int threads() const { return 1; }
};

struct HostCall {
  const Node& node;
  /// The operation may move from these, but must not change the elements of their tensors.
  std::span<Datum> inputs;
  HostEnvironment& environment;

  const Tensor& tensor(size_t input) const { return inputs[input].as_tensor(); }
  const Attributes& attributes() const { return node.attributes; }
};

struct HostOperation {
  /// Gives one Datum per result, of the node's types. Sizes that are new symbols there are read off the results.
  std::function<std::vector<Datum>(const HostCall&)> run;
  /// Results do not follow from inputs alone, or it changes something.
  bool has_effects = false;
  /// It never reads or writes elements (as most sequence operations), so tensors may stay on a GPU.
  bool ignores_elements = false;
};

/// At namespace scope: `const HostOperationRegistration kUnique("unique", {.run = run_unique});`
struct HostOperationRegistration {
  HostOperationRegistration(std::string name, HostOperation operation);
};

/// Throws Code::kUnimplemented if there is none.
std::shared_ptr<const HostOperation> find_host_operation(const std::string& name);

}  // namespace camshaft

#include "ir/host_operation.h"

#include "ir/registry.h"

namespace camshaft {
namespace {

auto& registry() {
  static Registry<std::shared_ptr<const HostOperation>> operations;
  return operations;
}

}  // namespace

HostOperationRegistration::HostOperationRegistration(std::string name, HostOperation operation) {
  registry().add(std::move(name), std::make_shared<const HostOperation>(std::move(operation)));
}

std::shared_ptr<const HostOperation> find_host_operation(const std::string& name) { return registry().find(name); }

std::vector<std::string> host_operation_names() { return registry().names(); }

}  // namespace camshaft

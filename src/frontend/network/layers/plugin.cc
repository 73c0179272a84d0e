#include "ops/plugin.h"

#include "camshaft/plugin_layer.h"
#include "frontend/network/layer_call.h"

namespace camshaft {

std::shared_ptr<const Operator> layers::Plugin::definition() const {
  if (std::shared_ptr<const Operator> found = find_operator(operator_name)) return found;
  fail(Code::kNotFound, "no operator '{}' is registered, only {}: load its plugin library first", operator_name,
       quote_names(registered_operators()));
}

namespace network {
namespace {

using layers::Plugin;

Values lower_plugin(const Plugin& options, const LayerCall& call) {
  return ops::call_operator(call.module(), *options.definition(), call.inputs(), options.attributes);
}

const Registration<Plugin> kPlugin({
    .name = "Plugin",
    .required_inputs = 0,
    .inputs = kAnyNumber,
    .fields = {field<&Plugin::operator_name>("operator_name")},
    .check = [](const Plugin& options) { options.definition(); },
    .lower = lower_plugin,
});

}  // namespace
}  // namespace network
}  // namespace camshaft

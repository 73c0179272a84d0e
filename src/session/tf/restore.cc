#include "session/tf/restore.h"

#include "camshaft/tf/saved_model.h"
#include "compiler/compiler.h"
#include "ir/host_operation.h"

namespace camshaft::tf {
namespace {

/// These run once and mostly move constants, so compiling them would not pay.
void run_once(const Environment& environment, const std::vector<std::string>& nodes) {
  Interface interface;
  for (const std::string& node : nodes) interface.targets.push_back(TensorName::parse(node).node);
  run_reference(*GraphSource(environment, interface).lower({}), {});
}

bool has_variables(const GraphDef& graph) {
  return std::ranges::any_of(
      graph.nodes, [](const NodeDef& node) { return node.op.starts_with("Var") || node.op.starts_with("Mutable"); });
}

}  // namespace

Environment restore(const MetaGraph& meta) {
  Environment environment{
      .graph = meta.graph, .resources = std::make_shared<ResourceStore>(), .bound = meta.assets, .folder = meta.folder};
  if (!meta.restorer.empty() && has_variables(*meta.graph)) {
    Environment restoring = environment;
    restoring.bound[TensorName::parse(meta.restorer_input).text()] =
        Tensor::scalar((meta.folder / "variables" / "variables").string());
    run_once(restoring, {meta.restorer});
  }
  run_once(environment, meta.initializers);
  environment.freezes_variables = true;
  return environment;
}

std::shared_ptr<const ModelSource> open_saved_model(const std::filesystem::path& folder, const std::string& signature,
                                                    const std::vector<std::string>& tags) {
  const MetaGraph meta = MetaGraph::read(folder, tags);
  Interface interface = meta.interface(signature);
  return std::make_shared<GraphSource>(restore(meta), std::move(interface));
}

}  // namespace camshaft::tf

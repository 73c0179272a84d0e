#include "ops/sources.h"

#include <algorithm>

namespace camshaft::ops {
namespace {

/// Strings: a name and an operator for each.
constexpr std::string_view kAttribute = "merged_sources";

}  // namespace

void set_merged_sources(Node& node, const Values& merged) {
  std::vector<const Origin*> seen = {nullptr, node.origin};
  std::vector<std::string> texts;
  for (const Value value : merged) {
    const Origin* origin = value.node().origin;
    if (std::ranges::count(seen, origin) > 0) continue;
    seen.push_back(origin);
    texts.insert(texts.end(), {origin->name, origin->op_type});
  }
  if (!texts.empty()) node.attributes.set(kAttribute, Tensor::of({std::ssize(texts) / 2, 2}, texts));
}

std::vector<const Origin*> merged_sources(const Node& node) {
  if (!node.attributes.has(kAttribute)) return {};
  const auto texts = node.attributes.tensor(kAttribute).values<std::string>();
  std::vector<const Origin*> origins;
  for (size_t i = 0; i + 1 < texts.size(); i += 2) origins.push_back(node.module->add_origin({texts[i], texts[i + 1]}));
  return origins;
}

}  // namespace camshaft::ops

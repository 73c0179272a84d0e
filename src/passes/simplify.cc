#include "passes/simplify.h"

#include <array>

#include "base/progress.h"
#include "passes/rewrite.h"
#include "passes/rules/rules.h"
#include "passes/size_equalities.h"

namespace camshaft {
namespace {

// A rule sees what another has made only in the next pass.
constexpr int kMaxPasses = 4;

/// They tidy what exporters write, so that the patterns below have few forms to know.
constexpr std::array kCanonicalRules = {
    rules::drop_neutral_operand, rules::expand_small_power,      rules::merge_casts,
    rules::decide_comparison,    rules::slice_instead_of_gather, rules::transpose_before_broadcast,
    rules::repeat_by_broadcast,  rules::recognize_softmax,       rules::recognize_log_softmax};

constexpr std::array kPatternRules = {rules::recognize_gelu,
                                      rules::merge_axes_last,
                                      rules::recognize_attention,
                                      rules::swap_halves_by_view,
                                      rules::fold_pad_into_window,
                                      rules::multiply_by_inverse_root,
                                      rules::merge_channel_factors,
                                      rules::fold_scale_into_weights,
                                      rules::swap_neighbours_by_gather,
                                      rules::normalize_groups_by_channel};

std::optional<Values> drop_true_check(const Node& check) {
  const Shape& sizes = check.attributes.dims("sizes");
  const bool is_static = sizes[0].is_constant() && sizes[1].is_constant();
  const auto relation = static_cast<Relation>(check.attributes.integer("relation"));
  const bool is_true = sizes[0] == sizes[1] || (is_static && holds(relation, sizes[0].value(), sizes[1].value()));
  return is_true ? std::optional(Values()) : std::nullopt;
}

void apply_rules(Module& module, std::span<rules::Rule* const> table) {
  for (int pass = 0; pass < kMaxPasses; ++pass) {
    const rules::Uses uses(count_uses(module));
    const auto apply_first = [&](const Node& node) -> std::optional<Values> {
      report_progress({"simplifying"});
      if (node.op == Op::kCheck) return drop_true_check(node);
      for (size_t i = 0; i < table.size() && node.op <= Op::kSort; ++i) {
        if (const Value replacement = table[i](node.result(), uses)) return Values{replacement};
      }
      return std::nullopt;
    };
    const bool has_changed = rewrite(module, apply_first, Twins::kMerge);
    remove_dead_nodes(module);
    if (!has_changed) return;
  }
}

}  // namespace

void simplify(Module& module, OptimizationLevel level) {
  remove_dead_nodes(module);
  if (level == OptimizationLevel::kNone) return;
  rewrite(module, nullptr, Twins::kMerge);
  remove_dead_nodes(module);
  if (level == OptimizationLevel::kBasic) return;
  apply_size_equalities(module);
  apply_rules(module, kCanonicalRules);
  apply_rules(module, kPatternRules);
}

}  // namespace camshaft

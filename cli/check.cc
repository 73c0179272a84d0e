#include <cmath>
#include <unordered_set>

#include "base/convert.h"
#include "compiler/compiler.h"
#include "inputs.h"
#include "passes/rewrite.h"
#include "reference/evaluator.h"
#include "session/session_state.h"
#include "terminal.h"

namespace camshaft::cli {
namespace {

constexpr double kFullPrecisionTolerance = 1e-4;
constexpr double kLowPrecisionTolerance = 1e-2;

/// How a result differs from the reference's.
struct Difference {
  /// Relative L2.
  double error = 0;
  /// What is wrong at any tolerance.
  std::string fault;

  bool passes(double tolerance) const { return fault.empty() && error <= tolerance; }
  std::string describe() const { return fault.empty() ? format("relative error {:.2g}", error) : fault; }
};

/// Complex numbers count as two.
std::vector<double> components(const Tensor& tensor) {
  if (!is_complex(tensor.dtype())) return to_doubles(tensor);
  const DType part = tensor.dtype() == DType::kC64 ? DType::kF32 : DType::kF64;
  return to_doubles(Tensor::borrow(part, {2 * tensor.size()}, tensor.data()));
}

Difference compare_floats(const std::vector<double>& got, const std::vector<double>& expected) {
  long double distance = 0;
  long double length = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isnan(got[i]) && std::isnan(expected[i])) {
      return {.fault = format("element {} is NaN, as it is in the reference", i)};
    }
    if (!std::isfinite(got[i]) || !std::isfinite(expected[i])) {
      if (got[i] == expected[i]) continue;
      const auto show = [](double value) { return std::isnan(value) ? "NaN" : format("{:g}", value); };
      return {.fault = format("element {}: expected {}, got {}", i, show(expected[i]), show(got[i]))};
    }
    const long double gap = static_cast<long double>(got[i]) - expected[i];
    distance += gap * gap;
    length += static_cast<long double>(expected[i]) * expected[i];
  }
  // Against all zeros, the error is absolute.
  return {.error = static_cast<double>(std::sqrt(length > 0 ? distance / length : distance))};
}

Difference compare_tensors(const Tensor& got, const Tensor& expected) {
  const bool is_unrounded = is_float(got.dtype()) && expected.dtype() == DType::kF64;
  if ((got.dtype() != expected.dtype() && !is_unrounded) || got.shape() != expected.shape()) {
    return {.fault = format("expected {}, got {}", describe_type(expected), describe_type(got))};
  }
  if (is_float(got.dtype()) || is_complex(got.dtype())) return compare_floats(components(got), components(expected));
  return {.fault = got.identical_to(expected) ? "" : format("its {} values differ", to_string(got.dtype()))};
}

Difference compare(const Datum& got, const Datum& expected) {
  if (got.kind != expected.kind || got.items.size() != expected.items.size()) {
    return {.fault = format("expected {} of {} items, got {} of {}", to_string(expected.kind), expected.items.size(),
                            to_string(got.kind), got.items.size())};
  }
  if (got.kind == Datum::Kind::kTensor) return compare_tensors(got.tensor, expected.tensor);
  Difference worst;
  for (size_t i = 0; i < got.items.size() && worst.fault.empty(); ++i) {
    const Difference member = compare(got.items[i], expected.items[i]);
    if (!member.passes(worst.error)) worst = member;
  }
  return worst;
}

double default_tolerance(const Module& module, const Options& options) {
  bool is_low = options.precision.value_or(Precision::kFp32) != Precision::kFp32;
  for_each_node(module.main, [&](const Node& node) {
    for (const Type& type : node.types) is_low |= type.dtype == DType::kF16 || type.dtype == DType::kBF16;
  });
  return is_low ? kLowPrecisionTolerance : kFullPrecisionTolerance;
}

std::vector<Datum> reference_results(Module& module, const NamedData& inputs) {
  std::vector<Datum> ordered;
  for (const ModuleInput& input : module.inputs) {
    const auto given = inputs.find(input.info.name);
    ordered.push_back(given != inputs.end() ? given->second : input.default_value ? input.default_value : Datum());
  }
  inline_composites(module);
  return reference::evaluate(module, ordered, reference::Rounding::kDeferred);
}

/// Makes the module's outputs those values that leave one of the user's nodes, in order, and describes the nodes.
std::vector<std::string> expose_every_node(Module& module) {
  std::unordered_set<int> leaving;
  for (const Value result : module.main.results) leaving.insert(result.id());
  for (const Node* node : module.main.nodes) {
    for_each_use(*node, [&](Value used) {
      if (used.node().origin != node->origin) leaving.insert(used.id());
    });
  }
  module.main.results.clear();
  module.output_names.clear();
  std::vector<std::string> nodes;
  for (const Node* node : module.main.nodes) {
    for (const Value value : node->results()) {
      if (!leaving.contains(value.id())) continue;
      module.add_output(std::to_string(nodes.size()), value);
      nodes.push_back(describe(node->origin));
    }
  }
  return nodes;
}

std::string find_first_departure(const Session& session, const NamedData& inputs, double tolerance) {
  const std::unique_ptr<Module> written = session.state().lower(inputs);
  const std::vector<std::string> nodes = expose_every_node(*written);
  const std::vector<Datum> expected = reference_results(*written, inputs);
  std::unique_ptr<Module> module = session.state().lower(inputs);
  expose_every_node(*module);
  const NamedData got = Session(compile(std::move(module), session.options())).run(inputs);

  double largest = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Difference difference = compare(got.at(std::to_string(i)), expected[i]);
    if (!difference.passes(tolerance)) {
      return format("the first to depart is {}: {} (at most {:.2g} before it)", nodes[i], difference.describe(),
                    largest);
    }
    largest = std::max(largest, difference.error);
  }
  return "no node departs when every result is kept, so the cause lies in how nodes were fused or rewritten";
}

}  // namespace

void check_command(const Arguments& arguments) {
  const Session session = open_session(arguments);
  const NamedData given = read_or_make_inputs(arguments, session);
  NamedData renamed;
  const NamedData& inputs = session.state().with_canonical_names(given, renamed);
  const NamedData got = session.run(inputs);
  const std::unique_ptr<Module> module = session.state().lower(inputs);
  const double tolerance = arguments.tolerance.value_or(default_tolerance(*module, session.options()));
  const std::vector<Datum> expected = reference_results(*module, inputs);

  Table rows;
  bool passes = true;
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string& name = session.outputs()[i].name;
    const Difference difference = compare(got.at(name), expected[i]);
    rows.push_back({name, difference.passes(tolerance) ? "ok" : "FAILED", difference.describe()});
    passes &= difference.passes(tolerance);
  }
  print_table("<<<", rows);
  if (passes) return print_line("Every output matches the reference to within {:g}.", tolerance);
  fail(Code::kFailedPrecondition, "the check failed at a tolerance of {:g}; {}", tolerance,
       find_first_departure(session, inputs, tolerance));
}

}  // namespace camshaft::cli

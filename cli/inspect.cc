#include "camshaft/tf/saved_model.h"
#include "inputs.h"
#include "reports.h"
#include "session/open_model.h"
#include "terminal.h"

namespace camshaft::cli {
namespace {

constexpr size_t kSourcesShown = 4;
constexpr size_t kLongestValue = 200;

/// Nothing if an input's type or sizes are still open.
std::optional<size_t> scratch_bytes(const Engine& engine, const Profile& shapes) {
  Context context = engine.create_context();
  for (const TensorInfo& input : engine.inputs()) {
    if (input.has_default) continue;
    if (input.kind != Datum::Kind::kTensor || !input.dtype || !input.shape) return std::nullopt;
    const Sizes& shape = shapes.contains(input.name) ? shapes.at(input.name).opt : *input.shape;
    if (std::ranges::count(shape, TensorInfo::kDynamic) > 0) return std::nullopt;
    context.set_input(input.name, Tensor::uninitialized(*input.dtype, shape));
  }
  return context.scratch_bytes();
}

void describe_engine(const Session& session, const Arguments& arguments, InspectReport& report) {
  std::optional<Engine> engine;
  try {
    engine = session.engine();
  } catch (const Error& error) {
    // With this code the model is sound, but can only be compiled once its inputs have come.
    if (error.code() != Code::kFailedPrecondition) throw;
    report.not_compiled = error.what();
    return;
  }
  report.steps = engine->steps();
  report.weight_bytes = engine->weight_bytes();
  // An engine for a named architecture may have no device to plan memory on.
  if (arguments.options.arch.empty()) report.scratch_bytes = scratch_bytes(*engine, arguments.shapes);
}

InspectReport inspect(const Arguments& arguments) {
  const OpenedModel opened = arguments.signature.empty() ? open_model(std::filesystem::path(arguments.model))
                                                         : tf::open_saved_model(arguments.model, arguments.signature);
  const auto* source = std::get_if<std::shared_ptr<const ModelSource>>(&opened);
  InspectReport report;
  const auto describe_interface = [&](const auto& model) {
    report.metadata = model.metadata();
    report.inputs = model.inputs();
    report.outputs = model.outputs();
  };
  if (source != nullptr) {
    report.operators = (*source)->operator_counts();
    report.unsupported_operators = (*source)->unsupported_operators();
  }
  if (!report.unsupported_operators.empty()) {
    describe_interface(**source);
    report.not_compiled = "it has unsupported operators";
    return report;
  }
  const Options options = build_options(arguments);
  const Session session =
      calibrated(source != nullptr ? Session(*source, options) : Session(arguments.model, options), arguments);
  describe_interface(session);
  describe_engine(session, arguments, report);
  return report;
}

void print_section(std::string_view title, std::string_view alignment, const Table& rows) {
  if (rows.empty()) return;
  write_line(title);
  print_table(alignment, rows);
  write_line("");
}

Table interface_table(const std::vector<TensorInfo>& tensors) {
  Table rows;
  for (const TensorInfo& info : tensors) {
    rows.push_back({info.name, describe_type(info), info.has_default ? "has a default" : ""});
  }
  return rows;
}

Table step_table(const std::vector<StepInfo>& steps) {
  Table rows;
  for (const StepInfo& step : steps) {
    rows.push_back({std::to_string(rows.size()),
                    std::string(2 * step.depth, ' ') + shorten(step.name, kLongestStepName), step.on_host ? "host" : "",
                    format_sources(step, kSourcesShown)});
  }
  return rows;
}

void print_report(const InspectReport& report) {
  Table metadata;
  for (const auto& [key, value] : report.metadata) {
    if (!key.starts_with("camshaft.")) metadata.push_back({key, shorten(value, kLongestValue)});
  }
  Table operators;
  for (const auto& [name, count] : report.operators) operators.push_back({name, std::to_string(count)});
  Table unsupported;
  for (const std::string& name : report.unsupported_operators) unsupported.push_back({name});

  print_section("Model", "<<", metadata);
  print_section("Inputs", "<<<", interface_table(report.inputs));
  print_section("Outputs", "<<<", interface_table(report.outputs));
  print_section("Operators", "<>", operators);
  print_section("Unsupported operators", "<", unsupported);
  if (report.not_compiled) return print_line("Not compiled: {}", *report.not_compiled);
  print_section("Steps", "><<<", step_table(report.steps));
  write_line("Memory");
  print_table("<<", {{"weights", format_bytes(report.weight_bytes)},
                     {"working", report.scratch_bytes ? format_bytes(*report.scratch_bytes)
                                                      : "known once the inputs' sizes (--shape) and the device are"}});
}

}  // namespace

void inspect_command(const Arguments& arguments) {
  const InspectReport report = inspect(arguments);
  if (arguments.json) return print_verbatim(to_json(report));
  print_report(report);
}

}  // namespace camshaft::cli

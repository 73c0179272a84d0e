// The command line's grammar. Only this file uses CLI11.
#include <CLI/CLI.hpp>

#include "base/option_names.h"
#include "base/progress.h"
#include "camshaft/plugin.h"
#include "commands.h"
#include "inputs.h"
#include "interrupt.h"
#include "terminal.h"

namespace camshaft::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

class CommandLine {
 public:
  CommandLine() {
    app_.require_subcommand(1);
    app_.set_version_flag("--version", "camshaft " + std::string(version()));

    CLI::App& run = add_command("run", "Run a model on arrays from .npy or .npz files", run_command);
    add_input_flags(run);
    run.add_option("-o,--output", arguments_.output_file, "Write every output here")->type_name("FILE.npz");
    add_list(run, "--fetch", arguments_.outputs, "NAME", "Compute only this output (repeatable)");

    CLI::App& build = add_command("build", "Compile a model into an engine file", build_command);
    build.add_option("-o,--output", arguments_.output_file, "The engine file")->type_name("FILE.engine")->required();
    build.add_option("--arch", arguments_.options.arch, "Compile for a GPU that need not be here, such as sm_90");
    build.add_flag("--tune", arguments_.options.tune, "Choose GPU kernels by timing them");

    CLI::App& bench = add_command("bench", "Measure latency, throughput and memory", bench_command);
    add_timing_flags(bench);
    add_json_flag(bench);

    CLI::App& inspect = add_command("inspect", "Show a model's inputs, outputs, operators and steps", inspect_command);
    inspect.add_option("--arch", arguments_.options.arch, "Compile for a GPU that need not be here, such as sm_90");
    add_json_flag(inspect);

    CLI::App& profile = add_command("profile", "Time each step against the device's roofline", profile_command);
    add_timing_flags(profile);
    profile.add_option("-o,--output", arguments_.output_file, "Write a Chrome trace (.json) or a report (.html)")
        ->type_name("FILE")
        ->check([](const std::string& path) {
          return path.ends_with(".json") || path.ends_with(".html") ? "" : "expected a name ending in .json or .html";
        });

    CLI::App& check = add_command("check", "Compare with the reference evaluator, node by node", check_command);
    add_input_flags(check);
  }

  int execute(int count, char** words) {
    try {
      app_.parse(count, words);
      require_one_way_to_lower_precision();
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kWrongUsage;
    }
    for (const std::string& plugin : arguments_.plugins) load_plugin(plugin);
    const ProgressScope progress(stop_if_interrupted);
    command_(arguments_);
    flush_output();
    return 0;
  }

 private:
  using Command = void (*)(const Arguments&);

  void require_one_way_to_lower_precision() const {
    const bool has_samples = !arguments_.calibration_file.empty();
    const bool calibrates =
        arguments_.wants_int8 || (arguments_.tolerance && (has_samples || command_ != check_command));
    if (calibrates && !has_samples) throw CLI::ValidationError("--precision int8 and --tolerance need --calibration");
    if (has_samples && (!calibrates || arguments_.options.precision)) {
      throw CLI::ValidationError(
          "--calibration goes with --precision int8 or --tolerance, and with no other precision");
    }
  }

  CLI::App& add_command(const char* name, const char* summary, Command command) {
    CLI::App& app = *app_.add_subcommand(name, summary);
    app.callback([this, command] { command_ = command; });
    app.add_option("MODEL", arguments_.model, "An ONNX file, a GraphDef, a SavedModel folder or an engine")->required();
    add_parsed(app, "--device", "cpu|cuda[:N]", "Where to run (default: cpu)",
               [this](const std::string& text) { arguments_.options.device = Device::parse(text); });
    app.add_option("--threads", arguments_.options.threads, "CPU threads (default: one per available core)")
        ->check(CLI::Range(1, 1024));
    add_parsed(app, "--precision", "fp32|tf32|fp16|bf16|int8",
               "What products may round to (default: the model's types)", [this](const std::string& text) {
                 arguments_.wants_int8 = text == "int8";
                 if (!arguments_.wants_int8) arguments_.options.precision = parse_precision(text);
               });
    app.add_option("--calibration", arguments_.calibration_file, "Typical inputs, for int8 or a tolerance")
        ->type_name("FILE.npz");
    app.add_option("--tolerance", arguments_.tolerance,
                   "Relative L2 error to choose each layer's precision for, or for `check` to allow (default there: "
                   "1e-4, or 1e-2 "
                   "at low precision)")
        ->check(CLI::NonNegativeNumber);
    add_parsed(app, "--shape", "NAME=SIZES", "An input's sizes: NAME=1x3x224x224 or NAME=MIN:OPT:MAX (repeatable)",
               [this](const std::string& text) { add_shape(text, arguments_.shapes); })
        ->take_all();
    add_parsed(app, "--optimization", "none|basic|extended|all", "How much to optimize (default: all)",
               [this](const std::string& text) { arguments_.options.optimization = parse_optimization_level(text); });
    app.add_option("--signature", arguments_.signature, "Of a SavedModel (default: serving_default)")
        ->type_name("NAME");
    add_list(app, "--plugin", arguments_.plugins, "LIBRARY", "Load custom operators (repeatable)");
    return app;
  }

  /// A value that `parse` refuses is wrong usage.
  static CLI::Option* add_parsed(CLI::App& app, const char* flag, const char* type, const char* help,
                                 const std::function<void(const std::string&)>& parse) {
    return app.add_option(flag)->description(help)->type_name(type)->each([flag, parse](const std::string& text) {
      try {
        parse(text);
      } catch (const Error& error) {
        throw CLI::ValidationError(error.what());
      }
    });
  }

  static void add_list(CLI::App& app, const char* flag, std::vector<std::string>& values, const char* type,
                       const char* help) {
    add_parsed(app, flag, type, help, [&values](const std::string& text) { values.push_back(text); })->take_all();
  }

  void add_input_flags(CLI::App& app) {
    add_list(app, "--input", arguments_.input_files, "NAME=FILE.npy", "One input (repeatable)");
    app.add_option("--inputs", arguments_.input_archive, "Inputs by name")->type_name("FILE.npz");
  }

  void add_timing_flags(CLI::App& app) {
    add_input_flags(app);
    app.add_flag("--tune", arguments_.options.tune, "Choose GPU kernels by timing them");
    CLI::Option* seconds = app.add_option("--seconds", arguments_.seconds, "How long to measure (default: 1)")
                               ->check(CLI::Range(0.0, 86400.0));
    app.add_option("--runs", arguments_.runs, "Measure this many runs instead")
        ->check(CLI::Range(1, 100'000'000))
        ->excludes(seconds);
    app.add_flag("--in-place", arguments_.in_place, "Let a decoder append to its caches rather than copy them");
  }

  void add_json_flag(CLI::App& app) { app.add_flag("--json", arguments_.json, "Print JSON"); }

  CLI::App app_{"Camshaft compiles a neural network and runs it on a CPU or an NVIDIA GPU.", "camshaft"};
  Arguments arguments_;
  Command command_ = nullptr;
};

}  // namespace
}  // namespace camshaft::cli

int main(int count, char** words) {
  using namespace camshaft::cli;
  try {
    return CommandLine().execute(count, words);
  } catch (const std::bad_alloc&) {
    print_error("out of memory");
  } catch (const std::exception& error) {
    print_error(error.what());
  }
  return kFailed;
}

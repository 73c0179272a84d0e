#pragma once

#include <optional>
#include <string>
#include <vector>

#include "camshaft/options.h"

namespace camshaft::cli {

/// What the command line asked for. Each command reads the fields that it has flags for.
struct Arguments {
  std::string model;
  /// Of a SavedModel. Empty means its default.
  std::string signature;
  std::vector<std::string> plugins;
  Options options;
  /// Sizes from --shape, by input name.
  Profile shapes;
  /// Each is NAME=FILE.npy.
  std::vector<std::string> input_files;
  std::string input_archive;
  /// The outputs to compute. Empty means all.
  std::vector<std::string> outputs;
  std::string output_file;
  bool json = false;
  /// How long `bench` and `profile` keep running, unless `runs` is given.
  double seconds = 1;
  std::optional<int> runs;
  bool in_place = false;
  std::optional<double> tolerance;
  std::string calibration_file;
  bool wants_int8 = false;
};

// Each throws Error when it fails.
void run_command(const Arguments& arguments);
void build_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);
void inspect_command(const Arguments& arguments);
void profile_command(const Arguments& arguments);
void check_command(const Arguments& arguments);

}  // namespace camshaft::cli

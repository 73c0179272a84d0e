#include "inputs.h"
#include "interrupt.h"
#include "terminal.h"
#include "timing.h"

namespace camshaft::cli {

void build_command(const Arguments& arguments) {
  const Stopwatch stopwatch;
  const Engine engine = open_session(arguments).engine();
  write_interruptibly([&] { engine.save(arguments.output_file); });
  print_line("Wrote {} ({}, {} steps) in {}", arguments.output_file,
             format_bytes(std::filesystem::file_size(arguments.output_file)), engine.steps().size(),
             format_seconds(stopwatch.seconds()));
}

}  // namespace camshaft::cli

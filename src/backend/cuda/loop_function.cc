#include "backend/cuda/loop_function.h"

#include <algorithm>

#include "backend/cuda/loop_printer.h"
#include "backend/cuda/scalar_code.h"
#include "base/format.h"

namespace camshaft::cuda {
namespace {

using Kind = Instruction::Kind;

std::string result_type(const Loop& loop) {
  const auto result = std::ranges::find(loop.code, Kind::kResult, &Instruction::kind);
  return result == loop.code.end() ? "float" : value_type(result->dtype);
}

struct Phases {
  std::string members;
  std::string load_constants;
  std::string load;
  std::string finish;
};

std::string define_struct(KernelSource& source, const Loop& loop, const LoopFunctionOptions& options,
                          const Phases& phases) {
  const std::string name = source.fresh_name("Loop");
  source.define(format(R"(struct {0} {{
static constexpr int kWidth = {1};
float given[{2}][kWidth], out[kWidth];
{4}INLINE void load_constants(const Args& a, u64 row, u64 column) {{
{5}}}
INLINE void load(const Args& a, u64 row, u64 column) {{
{6}}}
INLINE void finish(const Args& a, u64 row, u64 column, const {3}* result = nullptr) {{
{7}}}
static INLINE void run(const Args& a, u64 row, u64 column, const {3}* result = nullptr) {{
{0} loop;
loop.load_constants(a, row, column);
loop.load(a, row, column);
loop.finish(a, row, column, result);
}}
}};
)",
                       name, options.width, std::max<size_t>(1, options.given.size()), result_type(loop),
                       phases.members, phases.load_constants, phases.load, phases.finish));
  return name;
}

/// `width` lanes lie on the last axis.
Phases print_lanes(KernelSource& source, const Loop& loop, const LoopFunctionOptions& options, int width) {
  const int axes = static_cast<int>(loop.sizes.size());
  const auto given_position = [&](const Instruction& op) {
    const auto found = std::ranges::find(options.given, op.access.buffer);
    return op.kind == Kind::kLoad && found != options.given.end() ? found - options.given.begin() : -1;
  };
  LoopPrinter printer(source, loop, axes - 1, width);
  if (options.is_paired) printer.store_in_pairs();
  for (int i = 0; i < std::ssize(loop.code); ++i) {
    if (given_position(loop.code[i]) >= 0) printer.spread(i);
  }
  const int outer_axes = axes - loop.inner_axes;
  std::string coordinates = options.first_row.empty() ? "" : format("row += {};\n", options.first_row);
  coordinates += printer.coordinates(0, outer_axes, "row", options.rows_fit_32_bits && options.first_row.empty());
  coordinates += printer.coordinates(outer_axes, axes, format("column / {}", width));

  Phases phases = {"", coordinates, coordinates, coordinates};
  for (int i = 0; i < std::ssize(loop.code); ++i) {
    const Instruction& op = loop.code[i];
    if (const ptrdiff_t given = given_position(op); given >= 0) {
      phases.finish += printer.declaration(i) + printer.assignment(i, format("given[{}][l]", given));
    } else if (op.kind == Kind::kLoad) {
      phases.members += printer.fetched_declaration(i);
      phases.finish += printer.declaration(i) + printer.decode(i);
      (printer.loads_constant(i) ? phases.load_constants : phases.load) += printer.fetch(i);
    } else if (op.kind != Kind::kStore || std::ranges::count(options.unstored, op.access.buffer) == 0) {
      phases.finish += printer.declaration(i) + printer.statement(i);
    }
    if (op.kind == Kind::kStore && op.access.buffer == options.returned) {
      const DType range =
          options.saturates_returned ? source.compilation().buffer(options.returned).dtype : DType::kF32;
      phases.finish += printer.for_lanes(format("out[l] = {};", printer.within_range(op.operands[0], range)));
    }
  }
  return phases;
}

/// For columns that cross from one index of an inner axis to the next within a call: several narrower loops.
Phases print_parts(KernelSource& source, const Loop& loop, const LoopFunctionOptions& options, int width) {
  const std::string part = define_struct(source, loop, options, print_lanes(source, loop, options, width));
  const std::string columns = source.size(product(std::span(loop.sizes).last(loop.inner_axes)));
  const auto for_parts = [&](const std::string& body) {
    return format(
        "UNROLL for (int first = 0; first < kWidth; first += {0}) if (column + first < {1}) {{\n"
        "auto& part = parts[first / {0}];\n{2}}}\n",
        width, columns, body);
  };
  const std::string finish = format(R"(UNROLL for (int l = 0; l < {0}; ++l) {{
UNROLL for (int k = 0; k < {1}; ++k) part.given[k][l] = given[k][first + l];
}}
part.finish(a, row, column + first, result + first);
UNROLL for (int l = 0; l < {0}; ++l) out[first + l] = part.out[l];
)",
                                    width, options.given.size());
  return {format("{} parts[kWidth / {}];\n", part, width), for_parts("part.load_constants(a, row, column + first);\n"),
          for_parts("part.load(a, row, column + first);\n"), for_parts(finish)};
}

}  // namespace

std::string define_loop_function(KernelSource& source, const Loop& loop, const LoopFunctionOptions& options) {
  const int width = loop.inner_axes == 1 ? options.width : dividing_width(loop.sizes.back(), options.width);
  const auto print = width == options.width ? print_lanes : print_parts;
  return define_struct(source, loop, options, print(source, loop, options, width));
}

Loop epilogue_of(const Compilation& compilation, const Step& step) {
  if (step.has_epilogue()) return step.loop;
  View output = step.outputs.at(0);
  if (output.shape.size() == 1) {
    output.shape.insert(output.shape.begin(), 1);
    output.strides.insert(output.strides.begin(), 0);
  }
  const DType dtype = computed_as(compilation.buffer(output.buffer).dtype);
  const Instruction result = {.kind = Kind::kResult, .dtype = dtype, .access = {.strides = Shape(output.shape.size())}};
  const Instruction store = {.kind = Kind::kStore, .dtype = dtype, .operands = {0, -1, -1}, .access = output};
  return {.sizes = output.shape, .inner_axes = 1, .code = {result, store}};
}

}  // namespace camshaft::cuda

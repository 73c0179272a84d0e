// Loops that reduce. A group of threads shares each row, and passes over it once for every round of reductions.
#include <algorithm>
#include <bit>
#include <ranges>

#include "backend/cuda/kernels.h"
#include "backend/cuda/loop_function.h"
#include "backend/cuda/loop_printer.h"
#include "backend/cuda/row_statistics.h"
#include "backend/cuda/scalar_code.h"
#include "base/format.h"
#include "base/memory.h"

namespace camshaft::cuda {
namespace {

using Kind = Instruction::Kind;

/// A row stays in registers between passes if each thread has at most this many elements of it.
constexpr int kMaxKeptElements = 32;
/// Loads that a thread should have in flight.
constexpr int kChunksPerThread = 4;
/// With more than this many chunks for each thread and idle multiprocessors, several blocks share a row.
constexpr int kChunksWorthSplitting = 16;

constexpr int kPartsPerThread = 8;
constexpr int kChunksPerCarry = 16;

struct Layout {
  int vector_axis = 0;
  int width = 1;
  /// Threads that share a row, how far apart they lie in the block, and the block's size.
  int group = 32;
  int step = 1;
  int threads = 32;
};

/// When blocks share rows, each round is a kernel that leaves its partial results here, one buffer per kReduce.
struct Split {
  Dim count = 1;
  std::map<int, BufferId> partials;
};

/// How many rounds of reductions come before each instruction's value.
std::vector<int> rounds_before(const Loop& loop) {
  std::vector<int> rounds;
  for (const Instruction& op : loop.code) {
    int round = 0;
    for (const int operand : op.operands) round = std::max(round, operand < 0 ? 0 : rounds[operand]);
    rounds.push_back(round + int{op.kind == Kind::kReduce});
  }
  return rounds;
}

/// Prints the work on one row. It uses the variables `row`, `member` and `stores`.
class RowPrinter {
 public:
  RowPrinter(KernelSource& source, const Loop& loop, const Layout& layout, const RowFunctionOptions& options)
      : source_(source),
        loop_(loop),
        layout_(layout),
        options_(options),
        axes_(static_cast<int>(loop.sizes.size())),
        outer_axes_(axes_ - loop.inner_axes),
        printer_(source, loop, layout.vector_axis, layout.width),
        rounds_(rounds_before(loop)),
        last_round_(std::ranges::max(rounds_)),
        is_known_(loop.code.size()) {}

  Dim rows() const { return printer_.extent(0, outer_axes_); }
  Dim chunks() const { return printer_.extent(outer_axes_, axes_); }
  int last_round() const { return last_round_; }

  std::string whole_row() {
    std::string text = printer_.coordinates(0, outer_axes_, "row");
    if (chunks().upper() <= int64_t{layout_.group} * (kMaxKeptElements / layout_.width)) {
      text += keep_in_registers();
    } else if (options_.awaits_inputs) {
      text += "take_turn();\n";
    }
    for (int round = 0; round <= last_round_; ++round) {
      text += row_values(round, "stores");
      text += pass(round) + combine(round);
    }
    return text;
  }

  /// Pass `round` over the part of the row that block row `blockIdx.y` takes.
  std::string part_of_row(int round, const Split& split) {
    std::string text = printer_.coordinates(0, outer_axes_, "row") + "take_turn();\n";
    for (int earlier = 0; earlier < round; ++earlier) {
      text += row_values(earlier, "");
      for (const int i : reductions(earlier)) {
        text += start(i) + format("#pragma unroll 4\nfor (u32 part = member; part < {}; part += {}) ",
                                  source_.size(split.count), layout_.group);
        text += accumulate(i, partial(source_.read(split.partials.at(i)), i, split, "part"), printer_.has_lanes(i));
      }
      text += combine(earlier);
    }
    text += row_values(round, "stores && blockIdx.y == 0");
    text += pass(round, "blockIdx.y", "gridDim.y") + combine(round);
    for (const int i : reductions(round)) {
      const std::string put =
          format("{} = {};", partial(source_.write(split.partials.at(i)), i, split, "blockIdx.y"), printer_.value(i));
      text += "if (stores && member == 0) " + (printer_.has_lanes(i) ? printer_.for_lanes(put) : put + "\n");
    }
    return text;
  }

  bool has_pass(int round) const {
    return std::ranges::any_of(instructions(), [&](int i) { return ends_pass(i, round); });
  }

 private:
  std::ranges::iota_view<int, int> instructions() const {
    return std::views::iota(0, static_cast<int>(loop_.code.size()));
  }
  bool is_per_row(int i) const { return loop_.code[i].is_per_row || loop_.code[i].kind == Kind::kReduce; }
  bool is_store(int i) const { return loop_.code[i].kind == Kind::kStore; }
  bool reduces_in(int i, int round) const { return loop_.code[i].kind == Kind::kReduce && rounds_[i] == round + 1; }
  bool ends_pass(int i, int round) const {
    return reduces_in(i, round) || (is_store(i) && !is_per_row(i) && rounds_[i] == round);
  }

  std::vector<int> reductions(int round) const {
    std::vector<int> found;
    std::ranges::copy_if(instructions(), std::back_inserter(found), [&](int i) { return reduces_in(i, round); });
    return found;
  }

  std::string partial(const std::string& buffer, int i, const Split& split, std::string_view part) const {
    // Neighbouring threads get neighbouring results.
    const std::string place = layout_.step > 1 ? format("i64({}) * {} + row", part, source_.size(rows()))
                                               : format("i64(row) * {} + {}", source_.size(split.count), part);
    return format("{}[({}) * {} + {}]", buffer, place, layout_.width, printer_.has_lanes(i) ? "l" : "0");
  }

  std::string for_chunks(const std::string& body, std::string_view part = "0", std::string_view parts = "1") const {
    if (body.empty()) return "";
    const std::string coordinates = printer_.coordinates(outer_axes_, axes_, "chunk");
    const std::string count = source_.size(chunks());
    if (kept_chunks_ > 0) {
      return format(
          "UNROLL for (int c = 0; c < {}; ++c) if (const u32 chunk = c * {} + member; chunk < {}) {{\n{}{}}}\n",
          kept_chunks_, layout_.group, count, coordinates, body);
    }
    return format(
        "#pragma unroll {0}\nfor ({1} chunk = {2} * {3} + member; chunk < {4}; chunk += {5} * {3}) {{\n{6}{7}}}\n",
        kChunksPerThread, position_type(chunks()), part, layout_.group, count, parts, coordinates, body);
  }

  /// Declares every element's value for the whole row, and does all loads at once.
  std::string keep_in_registers() {
    kept_chunks_ = static_cast<int>(std::max<int64_t>(1, divide_up<int64_t>(chunks().upper(), layout_.group)));
    std::string declarations;
    std::string constants;
    std::string others;
    for (const int i : instructions()) {
      if (is_per_row(i)) continue;
      printer_.keep_per_chunk(i, kept_chunks_);
      declarations += printer_.declaration(i);
      if (loop_.code[i].kind != Kind::kLoad) continue;
      declarations += printer_.fetched_declaration(i);
      (printer_.loads_constant(i) ? constants : others) += printer_.fetch(i);
    }
    return declarations + for_chunks(constants) + (options_.awaits_inputs ? "take_turn();\n" : "") + for_chunks(others);
  }

  /// An empty `condition` leaves the stores out.
  std::string row_values(int round, std::string_view condition) const {
    std::string text;
    for (const int i : instructions()) {
      if (!loop_.code[i].is_per_row || loop_.code[i].kind == Kind::kReduce || rounds_[i] != round) continue;
      if (!is_store(i)) {
        text += printer_.declaration(i) + printer_.statement(i);
      } else if (!condition.empty()) {
        text += format("if ({} && member == 0) {{\n{}}}\n", condition, printer_.statement(i));
      }
    }
    return text;
  }

  std::string start(int i) const {
    return printer_.declaration(i) + printer_.assignment(i, identity_literal(loop_.code[i].fn, loop_.code[i].dtype));
  }

  std::string accumulate(int i, const std::string& operand, bool is_per_lane, std::string_view guard = "") const {
    const std::array operands = {printer_.value(i), operand};
    const std::string fold =
        format("{}{} = {};", guard, operands[0],
               applied(source_.compilation().target, loop_.code[i].fn, loop_.code[i].dtype, operands));
    return is_per_lane ? printer_.for_lanes(fold) : fold + "\n";
  }

  std::string store(int i) const {
    const Instruction& op = loop_.code[i];
    if (op.access.buffer != options_.redirected) return format("if (stores) {{\n{}}}\n", printer_.statement(i));
    return printer_.store_lanes(op.operands[0], format("target + chunk * {}", layout_.width), options_.target_type,
                                true);
  }

  std::string pass(int round, std::string_view part = "0", std::string_view parts = "1") {
    std::vector<bool> is_needed(loop_.code.size());
    for (int i = static_cast<int>(loop_.code.size()) - 1; i >= 0; --i) {
      is_needed[i] = ends_pass(i, round) || (is_needed[i] && !is_per_row(i) && !is_known_[i]);
      for (const int operand : loop_.code[i].operands) {
        if (is_needed[i] && operand >= 0) is_needed[operand] = true;
      }
    }
    std::string starts;
    std::string body;
    for (const int i : instructions()) {
      if (!is_needed[i]) continue;
      if (reduces_in(i, round)) {
        const bool lanes_are_columns = layout_.vector_axis >= outer_axes_;
        starts += start(i);
        body += accumulate(i, printer_.value(loop_.code[i].operands[0]), lanes_are_columns || printer_.has_lanes(i),
                           lanes_are_columns ? "if (l < count) " : "");
      } else if (is_store(i)) {
        body += store(i);
      } else if (kept_chunks_ > 0) {
        body += loop_.code[i].kind == Kind::kLoad ? printer_.decode(i) : printer_.statement(i);
        is_known_[i] = true;
      } else {
        body += printer_.declaration(i) + printer_.statement(i);
      }
    }
    const Carries carries = carry_long_sums(round);
    return starts + carries.before + for_chunks(body + carries.within, part, parts) + carries.after;
  }

  struct Carries {
    std::string before;
    std::string within;
    std::string after;
  };

  /// A float sum that grows long would round each new term away, so it is carried over to a double now and then.
  Carries carry_long_sums(int round) const {
    Carries text;
    if (chunks().upper() <= int64_t{layout_.group} * kChunksPerCarry) return text;
    for (const int i : reductions(round)) {
      if (loop_.code[i].fn != Fn::kAdd || computed_as(loop_.code[i].dtype) != DType::kF32) continue;
      const std::string sum = printer_.value(i);
      const std::string carry = format("carry{}[{}]", i, printer_.has_lanes(i) ? "l" : "0");
      text.before += format("double carry{0}[{1}] = {{}};\nu32 terms{0} = 0;\n", i, layout_.width);
      text.within += format("if (++terms{} % {} == 0) {}", i, kChunksPerCarry,
                            printer_.assignment(i, format("({} += {}, 0)", carry, sum)));
      text.after += printer_.assignment(i, format("{} + {}", carry, sum));
    }
    return text;
  }

  std::string combine(int round) const {
    std::string text;
    for (const int i : reductions(round)) {
      const bool is_array = printer_.has_lanes(i);
      text += format("all_reduce<{}, {}, {}, {}>({}v{}, {});\n", layout_.group, layout_.step, layout_.threads,
                     is_array ? layout_.width : 1, is_array ? "" : "&", i,
                     fold_function(source_.compilation().target, loop_.code[i].fn, loop_.code[i].dtype));
    }
    return text;
  }

  KernelSource& source_;
  const Loop& loop_;
  Layout layout_;
  RowFunctionOptions options_;
  int axes_;
  int outer_axes_;
  LoopPrinter printer_;
  std::vector<int> rounds_;
  int last_round_;
  int kept_chunks_ = 0;
  std::vector<bool> is_known_;
};

int power_of_two(int64_t wanted, int lowest, int highest) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(wanted, lowest, highest))));
}

/// Whether the first load that crosses the whole loop is contiguous from row to row, and not within a row.
bool runs_across_rows(const Loop& loop) {
  const int last_outer = static_cast<int>(loop.sizes.size()) - loop.inner_axes - 1;
  if (last_outer < 0 || loop.inner_axes == 0) return last_outer >= 0;
  for (const Instruction& op : loop.code) {
    if (!op.reads_memory() || op.access.strides.back() == Dim(0) || op.access.strides[last_outer] == Dim(0)) continue;
    return op.access.strides[last_outer] == Dim(1) && op.access.strides.back() != Dim(1) &&
           loop.sizes[last_outer].hint() >= 8;
  }
  return false;
}

Layout choose_layout(const Compilation& compilation, const Loop& loop) {
  const auto sizes = std::span(loop.sizes);
  const Dim rows = product(sizes.first(sizes.size() - loop.inner_axes));
  const Dim columns = product(sizes.last(loop.inner_axes));
  const bool is_across = runs_across_rows(loop);
  Layout layout = {.vector_axis = static_cast<int>(sizes.size()) - 1 - (is_across ? loop.inner_axes : 0)};
  layout.width = natural_width(compilation, loop, layout.vector_axis);
  if (is_across) {
    const int64_t row_vectors = rows.hint() / layout.width;
    const bool has_many_rows = row_vectors >= 32 * compilation.target.multiprocessors;
    layout.threads = 256;
    layout.group = power_of_two(columns.hint() / kChunksPerThread, 1, has_many_rows ? 8 : 64);
    layout.step = layout.threads / layout.group;
    return layout;
  }
  // A length that is not known costs little in idle threads while the rows are few.
  const int64_t chunks =
      divide_up<int64_t>(rows.upper() <= 32 ? columns.upper() / 2 + 1 : columns.hint(), layout.width);
  layout.group = power_of_two(std::max(chunks / kChunksPerThread, std::min<int64_t>(chunks, 8)), 1, 512);
  layout.threads = std::max(layout.group, 128);
  return layout;
}

std::string place_thread(KernelSource& source, const Layout& layout, const Dim& rows) {
  return format(R"(const int member = threadIdx.x / {0} % {1};
{3} row = {3}(blockIdx.x) * {2} + threadIdx.x / {5} % {2};
const bool stores = row < {4};
if (!stores) row = 0;
)",
                layout.step, layout.group, layout.threads / layout.group, position_type(rows), source.size(rows),
                layout.step == 1 ? layout.group : 1);
}

std::vector<Call> split_calls(Compilation& compilation, const Loop& loop, const Layout& layout, const RowPrinter& whole,
                              const Dim& blocks) {
  Dim to_fill = ceil_div(4 * compilation.target.multiprocessors, max(blocks, 1));
  // In a later pass, every block starts by adding up the results of all parts.
  if (whole.has_pass(1)) to_fill = min(to_fill, layout.group * kPartsPerThread);
  Split split = {.count = clamp(ceil_div(whole.chunks(), layout.group * kChunksPerThread), 1, to_fill)};
  for (int i = 0; i < std::ssize(loop.code); ++i) {
    if (loop.code[i].kind != Kind::kReduce) continue;
    split.partials[i] =
        compilation.schedule.add_temporary(computed_as(loop.code[i].dtype), whole.rows() * split.count * layout.width);
  }
  std::vector<Call> calls;
  for (int round = 0; round <= whole.last_round(); ++round) {
    KernelSource source(compilation);
    RowPrinter printer(source, loop, layout, {});
    std::string body = place_thread(source, layout, whole.rows());
    body += printer.part_of_row(round, split);
    const Dim parts = printer.has_pass(round) ? split.count : 1;
    calls.push_back(source.finish("reduce_parts", body, {.grid = {blocks, parts, 1}, .threads = layout.threads}));
  }
  return calls;
}

}  // namespace

std::vector<Call> reduction_calls(Compilation& compilation, const Loop& loop) {
  if (const auto parts = runs_across_rows(loop) ? std::nullopt : separate_statistics(compilation.schedule, loop)) {
    std::vector<Call> calls = loop_calls(compilation, parts->gathering);
    std::ranges::move(loop_calls(compilation, parts->applying), std::back_inserter(calls));
    return calls;
  }
  const Layout layout = choose_layout(compilation, loop);
  KernelSource source(compilation);
  RowPrinter printer(source, loop, layout, {.awaits_inputs = true});
  const Dim blocks = ceil_div(printer.rows(), layout.threads / layout.group);
  const Dim wants_split = is_less(layout.group * kChunksWorthSplitting, printer.chunks()) *
                          is_less(blocks, compilation.target.multiprocessors);
  if (wants_split.hint() == 1) return split_calls(compilation, loop, layout, printer, blocks);
  std::string body = place_thread(source, layout, printer.rows());
  body += printer.whole_row();
  std::vector<Call> calls = {source.finish("reduce", body, {.grid = {blocks, 1, 1}, .threads = layout.threads})};
  if (wants_split.upper() == 0) return calls;
  // A row may turn out far longer than its hint.
  calls[0].require(compilation.sizes.add(1 - wants_split));
  for (Call& call : split_calls(compilation, loop, layout, printer, blocks)) {
    call.require(compilation.sizes.add(wants_split));
    calls.push_back(std::move(call));
  }
  return calls;
}

std::string define_row_function(KernelSource& source, const Loop& loop, const RowFunctionOptions& options) {
  const int last = static_cast<int>(loop.sizes.size()) - 1;
  const int width = dividing_width(loop.sizes[last], natural_width(source.compilation(), loop, last));
  const Layout layout = {
      .vector_axis = last, .width = width, .group = options.threads, .threads = options.block_threads};
  const std::string name = source.fresh_name("row_loop");
  const std::string body = RowPrinter(source, loop, layout, options).whole_row();
  source.define(
      format("INLINE void {}(const Args& a, u64 row, int member, bool stores, {}* target = nullptr) {{\n{}}}\n", name,
             storage_type(options.target_type), body));
  return name;
}

}  // namespace camshaft::cuda

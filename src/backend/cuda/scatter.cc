// Updates that hit one element must land in their order, and only those on one line along the axis can. A thread
// applies a short line in turn; a long one is sorted by target first, and a thread applies each target's updates.
#include "backend/cuda/kernels.h"
#include "backend/cuda/scalar_code.h"
#include "backend/cuda/sort.h"
#include "base/format.h"

namespace camshaft::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kLongestUnsortedLine = 32;

class Scatter {
 public:
  Scatter(Compilation& compilation, const Step& step)
      : compilation_(compilation),
        node_(*step.node),
        indices_(step.inputs[0]),
        updates_(step.inputs[1]),
        output_(step.outputs[0]),
        axis_(static_cast<size_t>(node_.attributes.integer("axis"))),
        length_(indices_.shape[axis_]) {
    for (size_t axis = 0; axis < indices_.shape.size(); ++axis) {
      if (axis != axis_) lines_ = lines_ * indices_.shape[axis];
    }
  }

  std::vector<Call> calls() {
    if (length_.upper() <= kLongestUnsortedLine) return {apply_in_turn()};
    const BufferId order = compilation_.schedule.add_temporary(DType::kI64, lines_ * length_);
    const auto key = [&](KernelSource& source) {
      define_line(source);
      return "[&](i64 line, i64 i) { return u64(Line(a, line).target(a, i)); }";
    };
    std::vector<Call> calls = sort_by_key(compilation_, {lines_, length_, length_, {.buffer = order}, key});
    calls.push_back(apply_sorted(order));
    return calls;
  }

 private:
  DType stored(const View& view) const { return compilation_.buffer(view.buffer).dtype; }

  std::string combined(KernelSource& source) const {
    const DType dtype = node_.types[0].dtype;
    const std::string update = format("updates[i * {}]", source.size(updates_.strides[axis_]));
    const std::array operands = {decoded("element", stored(output_)), decoded(update, stored(updates_))};
    const bool combines = node_.attributes.flag("combines");
    return encoded(combines ? applied(compilation_.target, node_.fn, dtype, operands) : operands[1], dtype,
                   stored(output_));
  }

  void define_line(KernelSource& source) const {
    source.include("loop.cuh");
    std::string place;
    for (size_t axis = indices_.shape.size(); axis-- > 0;) {
      if (axis == axis_) continue;
      const std::string size = source.size(indices_.shape[axis]);
      for (const auto& [name, view] : {std::pair("indices", &indices_), {"updates", &updates_}, {"output", &output_}}) {
        place += format("{} += line % {} * {};\n", name, size, source.size(view->strides[axis]));
      }
      place += format("line /= {};\n", size);
    }
    const std::string size = source.size(output_.shape[axis_]);
    const bool reports = static_cast<IndexPolicy>(node_.attributes.integer("out_of_range")) == IndexPolicy::kError;
    source.read(output_);
    source.define(format(R"(struct Line {{
const {}* indices;
const {}* updates;
{}* output;
INLINE Line(const Args& a, i64 line) : indices({}), updates({}), output({}) {{
{}}}
INLINE i64 target(const Args& a, i64 i) const {{
i64 index = {};
if (resolve_index(index, {}, {})) return index;
{}return -1;
}}
INLINE void apply(const Args& a, i64 i, i64 target) const {{
auto& element = output[target * {}];
element = {};
}}
}};
)",
                         storage_type(stored(indices_)), storage_type(stored(updates_)), storage_type(stored(output_)),
                         source.read(indices_), source.read(updates_), source.write(output_), place,
                         decoded(format("indices[i * {}]", source.size(indices_.strides[axis_])), stored(indices_)),
                         size, node_.attributes.flag("wraps"),
                         reports ? format("{}.report(index, {});\n", source.faults(node_.origin), size) : "",
                         source.size(output_.strides[axis_]), combined(source)));
  }

  Call finish(KernelSource& source, const Dim& threads, const std::string& work) const {
    source.read(output_);  // It must follow the kernels that put the data there.
    const std::string body = format(R"(take_turn();
const i64 thread = i64(blockIdx.x) * {} + threadIdx.x, lines = {}, length = {};
if (thread >= {}) return;
const Line line(a, thread % lines);
{})",
                                    kThreads, source.size(lines_), source.size(length_), source.size(threads), work);
    return source.finish("scatter", body, {.grid = {ceil_div(threads, kThreads), 1, 1}, .threads = kThreads});
  }

  Call apply_in_turn() const {
    KernelSource source(compilation_);
    define_line(source);
    return finish(source, lines_, R"(for (i64 i = 0; i < length; ++i) {
if (const i64 target = line.target(a, i); target >= 0) line.apply(a, i, target);
}
)");
  }

  Call apply_sorted(BufferId order) const {
    KernelSource source(compilation_);
    define_line(source);
    return finish(source, lines_ * length_,
                  format(R"(const i64* order = {} + thread % lines * length;
i64 rank = thread / lines;
const i64 target = line.target(a, order[rank]);
if (target < 0 || (rank > 0 && line.target(a, order[rank - 1]) == target)) return;
do line.apply(a, order[rank], target);
while (++rank < length && line.target(a, order[rank]) == target);
)",
                         source.read(order)));
  }

  Compilation& compilation_;
  const Node& node_;
  const View& indices_;
  const View& updates_;
  const View& output_;
  size_t axis_;
  Dim length_;
  Dim lines_ = 1;
};

}  // namespace

std::vector<Call> scatter_calls(Compilation& compilation, const Step& step) {
  return Scatter(compilation, step).calls();
}

}  // namespace camshaft::cuda

#include "backend/cuda/tensor_core/norm_folding.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "backend/cuda/scalar_code.h"
#include "backend/cuda/tensor_core/loop_layout.h"
#include "backend/cuda/tensor_core/matvec.h"
#include "base/convert.h"
#include "passes/loop_algebra.h"
#include "passes/view.h"

namespace camshaft::cuda {
namespace {

using Kind = Instruction::Kind;
using Code = std::vector<Instruction>;

/// Longer rows have too many sums for an epilogue to add up.
constexpr int64_t kMostColumns = 2048;
constexpr double kMostScale = 128;

int append(Code& code, Instruction op) {
  code.push_back(std::move(op));
  return static_cast<int>(code.size()) - 1;
}

int append(Code& code, Fn fn, int a, int b) {
  return append(code, {.kind = Kind::kApply, .fn = fn, .operands = {a, b, -1}});
}

/// A loop that stores (x - mean) / sqrt(variance + epsilon) * scale + shift, with x and the result in dense rows.
struct LayerNorm {
  Shape sizes;
  Access input;
  Access output;
  std::optional<Access> scale;
  std::optional<Access> shift;
  double epsilon = 0;

  int64_t columns() const { return sizes.back().value(); }
  Dim rows() const { return product(std::span(sizes).first(sizes.size() - 1)); }
  bool keeps_order() const { return input.strides == output.strides; }
};

/// Values are positions in the loop, seen through casts. Asking about -1, which means no match, gives -1.
class NormMatcher {
 public:
  NormMatcher(const Compilation& compilation, const Loop& loop) : compilation_(compilation), loop_(loop) {}

  std::optional<LayerNorm> match() const {
    if (!has_shape()) return std::nullopt;
    LayerNorm norm = {.sizes = loop_.sizes, .output = loop_.code.back().access};
    int value = operand(static_cast<int>(loop_.code.size()) - 1, 0);
    norm.shift = peel_parameter(value, Fn::kAdd);
    norm.scale = peel_parameter(value, Fn::kMul);

    auto [centred, deviation] = operands(value, Fn::kDiv);
    if (centred < 0) {
      const auto [row, factor] = operands(value, Fn::kMul);
      const auto [one, divisor] = operands(factor, Fn::kDiv);
      if (number(one) != 1) return std::nullopt;
      centred = row;
      deviation = divisor;
    }
    const auto [variance, epsilon] = operands(operands(deviation, Fn::kSqrt)[0], Fn::kAdd);
    const auto [x, mean] = operands(centred, Fn::kSub);
    if (x < 0 || loop_.code[x].kind != Kind::kLoad || averaged(mean) != x || !number(epsilon) ||
        operands(averaged(variance), Fn::kMul) != std::array{centred, centred}) {
      return std::nullopt;
    }
    norm.input = loop_.code[x].access;
    norm.epsilon = *number(epsilon);
    return has_dense_rows(norm.input) && has_dense_rows(norm.output) ? std::optional(norm) : std::nullopt;
  }

 private:
  int64_t columns() const { return loop_.sizes.back().value(); }

  bool has_shape() const {
    const auto is_float32 = [](const Instruction& op) { return is_computed_in_float(op.dtype); };
    return loop_.reduces() && loop_.inner_axes == 1 && loop_.sizes.back().is_constant() &&
           columns() % kColumnGroup == 0 && columns() <= kMostColumns &&
           std::ranges::count(loop_.code, Kind::kStore, &Instruction::kind) == 1 &&
           std::ranges::all_of(loop_.code, is_float32);
  }

  bool has_dense_rows(const Access& access) const {
    const View view = {access, loop_.sizes};
    return access.offset == Dim(0) && access.strides.back() == Dim(1) &&
           is_dense(transpose(view, memory_order(view))) &&
           compilation_.buffer(access.buffer).elements == product(loop_.sizes);
  }

  int operand(int value, int which) const {
    int found = loop_.code[value].operands[which];
    while (found >= 0 && loop_.code[found].kind == Kind::kCast) found = loop_.code[found].operands[0];
    return found;
  }

  /// Where the order is free, the operand that varies less comes second.
  std::array<int, 2> operands(int value, Fn fn) const {
    if (value < 0 || loop_.code[value].kind != Kind::kApply || loop_.code[value].fn != fn) return {-1, -1};
    std::array found = {operand(value, 0), operand(value, 1)};
    const auto steadiness = [&](int i) { return std::pair(number(i) || is_parameter(i), loop_.code[i].is_per_row); };
    if (is_commutative(fn) && steadiness(found[0]) > steadiness(found[1])) std::swap(found[0], found[1]);
    return found;
  }

  std::optional<double> number(int value) const {
    return value >= 0 && loop_.code[value].kind == Kind::kLiteral ? std::optional(loop_.code[value].real)
                                                                  : std::nullopt;
  }

  /// What `value` is the row's mean of.
  int averaged(int value) const {
    for (const Fn fn : {Fn::kMul, Fn::kDiv}) {
      const auto [sum, count] = operands(value, fn);
      if (!number(count) || loop_.code[sum].kind != Kind::kReduce || loop_.code[sum].fn != Fn::kAdd) continue;
      const double ratio = fn == Fn::kMul ? *number(count) * columns() : *number(count) / columns();
      if (std::abs(ratio - 1) < 1e-6) return operand(sum, 0);
    }
    return -1;
  }

  bool is_parameter(int value) const {
    const Access& access = loop_.code[value].access;
    const Shape& strides = access.strides;
    return loop_.code[value].kind == Kind::kLoad && compilation_.is_constant(access) && access.offset.is_constant() &&
           strides.back().is_constant() &&
           std::count(strides.begin(), strides.end() - 1, Dim(0)) + 1 == std::ssize(strides);
  }

  /// If `value` is `fn` of something and a parameter, moves on to the former and gives the latter.
  std::optional<Access> peel_parameter(int& value, Fn fn) const {
    const auto [rest, parameter] = operands(value, fn);
    if (parameter < 0 || !is_parameter(parameter)) return std::nullopt;
    value = rest;
    return loop_.code[parameter].access;
  }

  const Compilation& compilation_;
  const Loop& loop_;
};

/// Walks a vector of the result's columns that has these strides and offset.
Access along_columns(const Loop& epilogue, BufferId buffer, const Dim& stride = 1, const Dim& offset = 0) {
  Shape strides = row_major_strides(std::span(epilogue.sizes).last(epilogue.inner_axes), stride);
  strides.insert(strides.begin(), epilogue.sizes.size() - epilogue.inner_axes, 0);
  return {buffer, strides, offset};
}

int result_position(const Loop& epilogue) {
  return static_cast<int>(std::ranges::find(epilogue.code, Kind::kResult, &Instruction::kind) - epilogue.code.begin());
}

/// The first two standardize a measured value, and the last the product of measured rows.
enum Statistic { kSlope = 1, kIntercept, kResultScale };

int append_statistic(Code& code, const Loop& epilogue, const LayerNorm& norm, Statistic which) {
  const Access& access = epilogue.code[result_position(epilogue)].access;
  return append(code, {.kind = Kind::kResult, .access = access, .real = norm.epsilon, .integer = which});
}

/// The norm's result, in an epilogue that has its rows and columns.
int append_norm(Code& code, const Loop& epilogue, const LayerNorm& norm, BufferId measured) {
  int value = append(code, {.kind = Kind::kLoad, .access = {measured, row_major_strides(epilogue.sizes)}});
  value = append(code, Fn::kMul, value, append_statistic(code, epilogue, norm, kSlope));
  value = append(code, Fn::kAdd, value, append_statistic(code, epilogue, norm, kIntercept));
  for (const auto& [fn, parameter] : {std::pair(Fn::kMul, norm.scale), std::pair(Fn::kAdd, norm.shift)}) {
    if (!parameter) continue;
    const Access access = along_columns(epilogue, parameter->buffer, parameter->strides.back(), parameter->offset);
    value = append(code, fn, value, append(code, {.kind = Kind::kLoad, .access = access}));
  }
  return value;
}

/// Those who read instruction `position` get the value that `emit(code)` appends after it.
template <class Emit>
void replace_value(Loop& loop, int position, Emit emit) {
  Code code(loop.code.begin(), loop.code.begin() + position + 1);
  const int value = emit(code);
  const int added = static_cast<int>(code.size()) - position - 1;
  for (Instruction op : std::span(loop.code).subspan(position + 1)) {
    for (int& operand : op.operands) operand = operand == position ? value : operand + (operand > position ? added : 0);
    code.push_back(std::move(op));
  }
  loop.code = std::move(code);
}

class Folder {
 public:
  Folder(Compilation& compilation, const LayerNorm& norm)
      : compilation_(compilation), schedule_(compilation.schedule), norm_(norm), output_(norm.output.buffer) {}

  bool is_possible() const {
    const std::span<const StepId> writers = compilation_.writers(norm_.input.buffer);
    const auto multiplies = [&](StepId id) { return is_operand_of(id); };
    return writers.size() == 1 && has_moderate_scale() && copying_epilogue(writers[0]) &&
           compilation_.writers(output_).size() == 1 && compilation_.buffer(output_).kind == Buffer::Kind::kTemporary &&
           std::ranges::any_of(compilation_.readers(output_), multiplies) &&
           std::ranges::all_of(compilation_.readers(output_), [&](StepId id) { return can_rewrite(id); });
  }

  void fold(const Step& norm_step) {
    const BufferId measured = measure(compilation_.writers(norm_.input.buffer)[0]);
    for (const StepId id : compilation_.readers(output_)) {
      Step& step = schedule_.steps[id];
      const std::vector<int> loads = accesses_to(step.loop, Kind::kLoad, output_);
      for (auto load = loads.rbegin(); load != loads.rend(); ++load) {
        replace_value(step.loop, *load, [&](Code& code) { return append_norm(code, step.loop, norm_, measured); });
      }
      if (!loads.empty()) normalize(step.loop);
      if (is_operand_of(id)) {
        fold_into_weights(step, *Product::of(compilation_, id));
        step.inputs[0].buffer = measured;
        step.origins.insert(step.origins.end(), norm_step.origins.begin(), norm_step.origins.end());
      }
      step.inputs.push_back(moments_);
    }
  }

 private:
  bool is_operand_of(StepId id) const {
    const Step& step = compilation_.step(id);
    return step.kind == Step::Kind::kMatMul && step.inputs[0].buffer == output_;
  }

  /// Another would take the weights out of the range of float16.
  bool has_moderate_scale() const {
    double largest = 0;
    for (const double scale : values_of(norm_.scale, norm_.columns(), 1)) largest = std::max(largest, std::abs(scale));
    return largest >= 1 / kMostScale && largest <= kMostScale;
  }

  /// A matmul whose results are numbered like the norm's rows.
  std::optional<Product> product_at(StepId id) const {
    std::optional<Product> found = Product::of(compilation_, id);
    const bool fits = found && compilation_.step(id).kind == Step::Kind::kMatMul && found->rows == norm_.rows() &&
                      found->operand == compilation_.buffer(output_).dtype;
    return fits ? found : std::nullopt;
  }

  /// The epilogue's loads of the norm's result are at its own row and column.
  bool reads_in_place(const Product& product) const {
    return std::ranges::all_of(accesses_to(product.epilogue, Kind::kLoad, output_), [&](int i) {
      return norm_.keeps_order() && product.columns() == norm_.columns() &&
             is_row_major(product.epilogue, product.epilogue.code[i].access);
    });
  }

  /// The producer's epilogue, with a last instruction that stores the norm's input where its result would go.
  std::optional<Loop> copying_epilogue(StepId producer) const {
    const std::optional<Product> product = product_at(producer);
    if (!product || product->columns() != norm_.columns() || RowMoments::of(compilation_.step(producer)).wanted)
      return std::nullopt;
    std::optional<Loop> loop = fuse(product->epilogue, copy_loop({norm_.input, norm_.sizes}, norm_.output));
    if (!loop) return std::nullopt;
    const Access& store = loop->code.back().access;
    const Shape dense = along_columns(*loop, output_).strides;
    const bool keeps_columns =
        std::equal(dense.end() - loop->inner_axes, dense.end(), store.strides.end() - loop->inner_axes);
    return store.buffer == output_ && keeps_columns ? loop : std::nullopt;
  }

  bool can_rewrite(StepId id) const {
    const std::optional<Product> product = product_at(id);
    if (!product || RowMoments::of(compilation_.step(id)).known) return false;
    const Loop& epilogue = product->epilogue;
    const bool reads_whole_rows =
        product->matrix == Access{output_, {norm_.columns(), 1}} && product->channels() == norm_.columns();
    return (!is_operand_of(id) || reads_whole_rows) && reads_in_place(*product) &&
           accesses_to(epilogue, Kind::kGather, output_).empty() &&
           (epilogue.inner_axes == 1 || is_multiple(epilogue.sizes.back(), 8));
  }

  /// Has the step store the norm's sums, and its input in the operands' type. Gives the buffer of the latter.
  BufferId measure(StepId id) {
    const int64_t groups = norm_.columns() / kColumnGroup;
    const Shape shape = {norm_.rows(), groups, 2};
    moments_ = dense_view(schedule_.add_temporary(DType::kF32, product(shape)), shape);

    // The sums lie in the order of the result's rows, which need not be the producer's.
    Loop copying = *copying_epilogue(id);
    View sums = {{moments_.buffer, {2, 1}}, {groups, 2}};
    for (size_t axis = copying.sizes.size() - copying.inner_axes; axis-- > 0;) {
      const Dim row_stride = exact_div(copying.code.back().access.strides[axis], norm_.columns()).value();
      sums.shape.insert(sums.shape.begin(), copying.sizes[axis]);
      sums.strides.insert(sums.strides.begin(), row_stride * groups * 2);
    }

    Buffer& input = schedule_.buffers[norm_.input.buffer];
    const DType operand = compilation_.buffer(output_).dtype;
    const bool can_serve = input.kind == Buffer::Kind::kTemporary && norm_.keeps_order() &&
                           compilation_.readers(norm_.input.buffer).size() == 1;
    Step& producer = schedule_.steps[id];
    if (can_serve) {
      input.dtype = operand;
    } else {
      producer.loop = std::move(copying);
    }
    const BufferId measured = can_serve ? norm_.input.buffer : output_;
    producer.outputs = {sums, dense_view(measured, {norm_.rows(), norm_.columns()})};
    return measured;
  }

  std::vector<double> values_of(const std::optional<Access>& vector, int64_t count, double absent) const {
    if (!vector) return std::vector<double>(count, absent);
    return to_doubles(gather_strided(compilation_.buffer(vector->buffer).constant, {count},
                                     {vector->strides.back().value()}, vector->offset.value()));
  }

  BufferId add_constant(const Tensor& tensor) {
    schedule_.buffers.push_back({Buffer::Kind::kConstant, tensor.dtype(), tensor.size(), tensor});
    return static_cast<BufferId>(schedule_.buffers.size()) - 1;
  }

  /// Gives the new weights, and adds the product of the norm's shift with the old ones to `offsets`.
  Tensor centred_weights(const Product& product, std::vector<double>& offsets) const {
    const int64_t terms = norm_.columns();
    const std::vector<double> scale = values_of(norm_.scale, terms, 1);
    const std::vector<double> shift = values_of(norm_.shift, terms, 0);
    std::vector<float> wide(product.columns() * terms);
    lay_out(product.weights, DType::kF32, terms, wide.data(), compilation_.weights.threads());
    const Tensor result = Tensor::uninitialized(product.operand, {product.columns(), terms});
    compilation_.weights.threads().parallel_for(product.columns(), [&](int64_t column, int) {
      const std::span<float> weights(&wide[column * terms], terms);
      offsets[column] += std::inner_product(weights.begin(), weights.end(), shift.begin(), 0.0);
      const double mean = std::inner_product(weights.begin(), weights.end(), scale.begin(), 0.0) / terms;
      for (int64_t k = 0; k < terms; ++k) weights[k] = static_cast<float>(weights[k] * scale[k] - mean);
      convert(weights.data(), DType::kF32,
              static_cast<std::byte*>(result.data()) + column * terms * element_size(product.operand), product.operand,
              terms);
    });
    return result;
  }

  /// If the result only has a constant vector added to it, gives that vector and adds zero in its place.
  std::vector<double> take_bias(Loop& epilogue, int64_t columns) const {
    const int result = result_position(epilogue);
    const auto reads_result = [&](const Instruction& op) { return std::ranges::count(op.operands, result) > 0; };
    const auto sum = std::ranges::find_if(epilogue.code, reads_result);
    if (std::ranges::count_if(epilogue.code, reads_result) == 1 && sum->kind == Kind::kApply && sum->fn == Fn::kAdd) {
      const Instruction bias = epilogue.code[sum->operands[sum->operands[0] == result ? 1 : 0]];
      const Access& access = bias.access;
      if (bias.kind == Kind::kLoad && compilation_.is_constant(access) && access.offset.is_constant() &&
          access == along_columns(epilogue, access.buffer, 1, access.offset)) {
        replace_value(epilogue, static_cast<int>(sum - epilogue.code.begin()), [&](Code&) { return result; });
        return to_doubles(
            gather_strided(compilation_.buffer(access.buffer).constant, {columns}, {1}, access.offset.value()));
      }
    }
    return std::vector<double>(columns);
  }

  void fold_into_weights(Step& step, const Product& product) {
    Loop& epilogue = step.loop;
    std::vector<double> offsets = take_bias(epilogue, product.columns());
    step.inputs[1] = {{add_constant(centred_weights(product, offsets)), {1, norm_.columns()}}, step.inputs[1].shape};
    const BufferId bias = add_constant(from_doubles(DType::kF32, {product.columns()}, offsets));
    const int result = result_position(epilogue);
    replace_value(epilogue, result, [&](Code& code) {
      const int scaled = append(code, Fn::kMul, result, append_statistic(code, epilogue, norm_, kResultScale));
      return append(code, Fn::kAdd, scaled,
                    append(code, {.kind = Kind::kLoad, .access = along_columns(epilogue, bias)}));
    });
    normalize(epilogue);
  }

  Compilation& compilation_;
  Schedule& schedule_;
  const LayerNorm& norm_;
  BufferId output_;
  View moments_;
};

}  // namespace

RowMoments RowMoments::of(const Step& step) {
  if (step.kind != Step::Kind::kMatMul) return {};
  const bool is_measured = step.outputs.size() == 2;
  const auto is_statistic = [](const Instruction& op) { return op.kind == Kind::kResult && op.integer >= kSlope; };
  const auto scales_result = [&](const Instruction& op) { return is_statistic(op) && op.integer == kResultScale; };
  const auto statistic = std::ranges::find_if(step.loop.code, is_statistic);
  const bool is_known = statistic != step.loop.code.end();
  return {.known = is_known ? &step.inputs.back() : nullptr,
          .epsilon = is_known ? statistic->real : 0,
          .is_operand = std::ranges::any_of(step.loop.code, scales_result),
          .wanted = is_measured ? step.outputs.data() : nullptr,
          .measured = is_measured ? step.outputs[1].buffer : -1};
}

void fold_layer_norms(Compilation compilation) {
  std::vector<Step>& steps = compilation.schedule.steps;
  // A model with a cache mostly runs on few rows, whose kernels take a norm as it is.
  if (std::ranges::any_of(steps, &Step::is_alias_copy)) return;
  for (Step& step : steps) {
    const std::optional<LayerNorm> norm =
        step.kind == Step::Kind::kLoop ? NormMatcher(compilation, step.loop).match() : std::nullopt;
    if (!norm || norm->rows().hint() <= most_matvec_rows({})) continue;
    if (Folder folder(compilation, *norm); folder.is_possible()) {
      folder.fold(step);
      step = {};
    }
  }
  std::erase_if(steps, [](const Step& step) { return step.kind == Step::Kind::kLoop && step.loop.code.empty(); });
}

}  // namespace camshaft::cuda

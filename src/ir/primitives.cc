#include "ir/primitives.h"

#include <algorithm>
#include <array>

#include "ir/graph.h"

namespace camshaft {
namespace {

constexpr std::array<std::string_view, static_cast<size_t>(Op::kHost) + 1> kNames = {
    "parameter", "constant", "sizes",   "iota",       "elementwise", "cast",      "reduce",    "scan",   "matmul",
    "conv",      "window",   "reshape", "transpose",  "slice",       "broadcast", "pad",       "concat", "gather",
    "scatter",   "sort",     "check",   "read_sizes", "if",          "loop",      "composite", "host"};

/// The shape rule of one node. The op library has already made sizes agree, so most failures here mean a damaged file.
class Rule {
 public:
  explicit Rule(const Node& node) : node_(node), attributes_(node.attributes) {}

  Type infer() const {
    for (const Value input : node_.inputs) {
      if (!input) reject("{} lacks an operand", operation_name(node_));
      if (!input.type().is_tensor()) reject("expected a tensor, got {}", describe(input));
    }
    switch (node_.op) {
      case Op::kSizes:
        expect(product(given().shape) == std::ssize(attributes_.dims("values")), "one size per element");
        return given();
      case Op::kIota:
        expect(given().shape.size() == 1, "rank 1");
        return given();
      case Op::kElementwise:
        return elementwise();
      case Op::kCast:
        return cast();
      case Op::kReduce:
        return reduce();
      case Op::kScan:
        axis();
        require_function(operand(0));
        return operand(0).type();
      case Op::kMatMul:
        return matmul();
      case Op::kConv:
        return conv();
      case Op::kWindow:
        expect(attributes_.integers("kernel").size() == 2, "two kernel sizes");
        return windowed(operand(0).dim(3));
      case Op::kReshape:
        return like_input(given().shape);
      case Op::kTranspose:
        return transpose();
      case Op::kSlice:
        per_axis("starts");
        per_axis("steps");
        return same_rank_as_given();
      case Op::kBroadcast:
        return same_rank_as_given();
      case Op::kPad:
        return pad();
      case Op::kConcat:
        return concat();
      case Op::kGather:
        return gather();
      case Op::kScatter:
        return scatter();
      case Op::kSort:
        return sort();
      default:
        return given();
    }
  }

 private:
  static std::string describe(Value value) { return value.module().describe(value.type()); }

  void expect(bool holds, std::string_view what) const {
    if (!holds) reject("{}: expected {}, got {}", operation_name(node_), what, join(node_.inputs, " and ", describe));
  }
  Value operand(size_t i) const {
    expect(i < node_.inputs.size(), "more operands");
    return node_.inputs[i];
  }
  const Type& given() const {
    expect(node_.types.size() == 1, "one result");
    return node_.types.front();
  }
  Type like_input(Shape shape) const { return {.dtype = operand(0).dtype(), .shape = std::move(shape)}; }
  Type same_rank_as_given() const {
    expect(std::ssize(given().shape) == operand(0).rank(), "the result's rank");
    return like_input(given().shape);
  }
  int64_t axis() const {
    const int64_t axis = attributes_.integer("axis");
    expect(axis >= 0 && axis < operand(0).rank(), "an axis within the rank");
    return axis;
  }
  const Shape& per_axis(std::string_view name) const {
    expect(std::ssize(attributes_.dims(name)) == operand(0).rank(), "one amount per axis");
    return attributes_.dims(name);
  }
  void require_function(Value x) const {
    if (!accepts(node_.fn, x.dtype())) reject("{} is not defined for {}", to_string(node_.fn), to_string(x.dtype()));
  }
  void require_one_number_type() const {
    expect(operand(0).dtype() == operand(1).dtype() && accepts(Fn::kMul, operand(0).dtype()), "numbers of one type");
  }
  bool agree_off_axis(Value a, Value b, bool allows_one) const {
    if (a.rank() != b.rank()) return false;
    for (int i = 0; i < a.rank(); ++i) {
      if (i != axis() && a.dim(i) != b.dim(i) && !(allows_one && (a.dim(i) == 1 || b.dim(i) == 1))) return false;
    }
    return true;
  }

  Type elementwise() const {
    expect(std::ssize(node_.inputs) == operand_count(node_.fn), "another number of operands");
    const Value last = node_.inputs.back();
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      const bool is_condition = node_.fn == Fn::kSelect && i == 0;
      expect(operand(i).dtype() == (is_condition ? DType::kBool : last.dtype()),
             is_condition ? "a bool condition" : "operands of one type");
      expect(operand(i).shape() == last.shape(), "operands of one shape");
    }
    require_function(last);
    return {.dtype = is_predicate(node_.fn) ? DType::kBool : last.dtype(), .shape = last.shape()};
  }

  Type cast() const {
    if (operand(0).dtype() > DType::kF64 || given().dtype > DType::kF64) {
      reject("cannot cast {} to {}", to_string(operand(0).dtype()), to_string(given().dtype));
    }
    return {.dtype = given().dtype, .shape = operand(0).shape()};
  }

  Type reduce() const {
    require_function(operand(0));
    Type type = operand(0).type();
    for (const int64_t axis : attributes_.integers("axes")) {
      expect(axis >= 0 && axis < operand(0).rank(), "axes within the rank");
      type.shape[axis] = 1;
    }
    return type;
  }

  Type matmul() const {
    require_one_number_type();
    const Value a = operand(0);
    const Value b = operand(1);
    expect(a.rank() >= 2 && (b.rank() == 2 || b.rank() == a.rank()) && a.dim(-1) == b.dim(-2) &&
               std::equal(b.shape().begin(), b.shape().end() - 2, a.shape().begin()),
           "matrices that fit");
    Type type = a.type();
    type.shape.back() = b.dim(-1);
    return type;
  }

  Type windowed(const Dim& channels) const {
    const Shape& output = attributes_.dims("output");
    expect(operand(0).rank() == 4 && output.size() == 2 && attributes_.dims("padding").size() == 2 &&
               attributes_.integers("strides").size() == 2 && attributes_.integers("dilations").size() == 2,
           "two spatial axes");
    return like_input({operand(0).dim(0), output[0], output[1], channels});
  }

  Type conv() const {
    require_one_number_type();
    const Value weights = operand(1);
    const int64_t groups = attributes_.integer("groups");
    expect(weights.rank() == 4 && constant_sizes(weights.shape()) && groups > 0 &&
               weights.dim(3) * groups == operand(0).dim(3) && weights.dim(0).value() % groups == 0,
           "channels that fit the weights and groups");
    return windowed(weights.dim(0));
  }

  Type transpose() const {
    const Sizes& order = attributes_.integers("order");
    Shape shape;
    for (int axis = 0; axis < operand(0).rank(); ++axis) {
      if (std::ssize(order) != operand(0).rank() || std::ranges::count(order, axis) != 1) {
        reject("expected an order of the {} axes of {}, got {}", operand(0).rank(), describe(operand(0)),
               to_string(order));
      }
      shape.push_back(operand(0).dim(order[axis]));
    }
    return like_input(std::move(shape));
  }

  Type pad() const {
    expect(operand(1).rank() == 0 && operand(1).dtype() == operand(0).dtype(), "a scalar of the same type to pad with");
    Type type = operand(0).type();
    for (size_t i = 0; i < type.shape.size(); ++i)
      type.shape[i] = per_axis("before")[i] + type.shape[i] + per_axis("after")[i];
    return type;
  }

  Type concat() const {
    Type type = operand(0).type();
    Dim total = 0;
    for (const Value part : node_.inputs) {
      expect(part.dtype() == type.dtype && agree_off_axis(part, operand(0), false),
             "one type, and one shape off the axis");
      total = total + part.dim(axis());
    }
    type.shape[axis()] = total;
    return type;
  }

  void require_indices(bool allows_one) const {
    expect(is_integer(operand(1).dtype()), "integer indices");
    expect(agree_off_axis(operand(0), operand(1), allows_one), "indices that fit the data");
  }

  Type gather() const {
    require_indices(true);
    Shape shape = operand(1).shape();
    for (size_t i = 0; i < shape.size(); ++i) {
      if (i != axis() && shape[i] == 1) shape[i] = operand(0).shape()[i];
    }
    return like_input(std::move(shape));
  }

  Type scatter() const {
    require_indices(false);
    expect(operand(2).dtype() == operand(0).dtype() && operand(2).shape() == operand(1).shape(),
           "updates of the data's type and the indices' shape");
    if (attributes_.flag("combines")) require_function(operand(0));
    return operand(0).type();
  }

  Type sort() const {
    expect(accepts(Fn::kLess, operand(0).dtype()) && !given().shape.empty() && operand(0).rank() > 0,
           "rows of numbers");
    Type type{.dtype = DType::kI64, .shape = operand(0).shape()};
    type.shape.back() = given().shape.back();
    return type;
  }

  const Node& node_;
  const Attributes& attributes_;
};

}  // namespace

bool holds(Relation relation, int64_t got, int64_t expected) {
  if (relation == Relation::kAtMost) return got <= expected;
  if (relation == Relation::kAtLeast) return got >= expected;
  return got == expected || (relation == Relation::kEqualOrOne && got == 1);
}

void fail_check(const Node& check, int64_t got, int64_t expected) {
  static constexpr std::array kWords = {"", "at most ", "at least ", "1 or "};
  const auto relation = static_cast<Relation>(check.attributes.integer("relation"));
  const bool is_plain = relation == Relation::kEqualOrOne && expected == 1;
  rethrow_at(check.origin, Error(Code::kInvalidArgument,
                                 format("{}: expected {}{}, got {}", check.attributes.text("subject"),
                                        is_plain ? "" : kWords.at(static_cast<size_t>(relation)), expected, got)));
}

std::string_view to_string(Op op) { return kNames[static_cast<size_t>(op)]; }

std::optional<Op> op_from_name(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<Op>(found - kNames.begin());
}

std::vector<Type> infer_types(const Node& node) {
  if (node.op < Op::kSizes || node.op > Op::kSort) return node.types;
  Type type = Rule(node).infer();
  if (type.shape.size() > kMaxRank) reject("rank: expected at most {}, got {}", kMaxRank, type.shape.size());
  if (const std::optional<Sizes> sizes = constant_sizes(type.shape)) element_count(*sizes);
  return {std::move(type)};
}

}  // namespace camshaft

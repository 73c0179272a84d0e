#include "camshaft/tf/expression.h"

#include "base/convert.h"
#include "base/format.h"

namespace camshaft::tf {
namespace {

using Precedence = Expression::Precedence;
using Outputs = std::vector<Output>;
using Derivative = std::function<Expression(const std::string&)>;

/// Printing, compiling and destroying a tree all recurse.
constexpr int kMaxDepth = 4000;

std::string bracketed(const Expression& operand, bool needs_brackets) {
  return needs_brackets ? '(' + to_string(operand) + ')' : to_string(operand);
}

Expression binary(const Expression& a, const char* symbol, const Expression& b, const char* op, Precedence precedence,
                  Derivative derivative) {
  if (a.type() != b.type())
    reject("the operands of '{}' must have one type, but are {} and {}", symbol, to_string(a.type()),
           to_string(b.type()));
  const auto text = [=] {
    const Expression::Node& right = *b.node();
    const bool regroups = symbol[0] == '+' || symbol[0] == '=' || (symbol[0] == '*' && right.symbol == "*");
    return format("{} {} {}", bracketed(a, a.node()->precedence < precedence), symbol,
                  bracketed(b, right.precedence < precedence || (right.precedence == precedence && !regroups)));
  };
  return Expression({.type = a.type(),
                     .precedence = precedence,
                     .children = {a, b},
                     .text = text,
                     .add_to = [op](Graph& graph, const Outputs& operands) { return graph.add(op, operands); },
                     .derivative = std::move(derivative),
                     .symbol = symbol});
}

Expression named(const std::string& op, DataType type, const PartialShape& shape, const std::string& name) {
  return Expression(
      {.type = type,
       .text = [name] { return name; },
       .add_to =
           [=](Graph& graph, const Outputs& /*operands*/) {
             return graph.add(op, {}, {{"dtype", type}, {"shape", shape}}, name);
           },
       .derivative = [=](const std::string& variable) { return Expression::scalar(type, variable == name ? 1 : 0); },
       .shape = shape,
       .symbol = op});
}

}  // namespace

Expression::Expression(Node node) : node_(std::make_shared<const Node>(std::move(node))) {
  if (!node_->text || !node_->add_to) reject("a node of an expression needs its text and add_to functions");
  for (const Expression& child : node_->children) depth_ = std::max(depth_, child.depth_ + 1);
  if (depth_ > kMaxDepth) fail(Code::kResourceExhausted, "an expression may be at most {} deep", kMaxDepth);
}

Expression Expression::scalar(DataType type, double value) {
  const DType dtype = to_dtype(type);
  if (is_complex(dtype)) {
    return constant(dtype == DType::kC64 ? Tensor::scalar(std::complex<float>(value))
                                         : Tensor::scalar(std::complex<double>(value)));
  }
  const Tensor tensor = from_doubles(dtype, {}, {&value, 1});
  if (!is_float(dtype) && to_doubles(tensor)[0] != value)
    reject("{} is not a value of type {}", value, to_string(type));
  return constant(tensor);
}

Expression Expression::constant(const Tensor& value) {
  const DataType type = to_data_type(value.dtype());
  const AttrValue attr(value);
  const auto text = [attr] { return to_string(attr.as<Tensor>()); };
  return Expression(
      {.type = type,
       .precedence = value.rank() == 0 && text().starts_with('-') ? Precedence::kUnary : Precedence::kAtom,
       .text = text,
       .add_to = [attr](Graph& graph, const Outputs& /*operands*/) { return graph.constant(attr); },
       .derivative = [type](const std::string& /*variable*/) { return scalar(type, 0); }});
}

Expression Expression::placeholder(DataType type, const PartialShape& shape, const std::string& name) {
  return named("Placeholder", type, shape, name);
}

Expression Expression::variable(DataType type, const PartialShape& shape, const std::string& name) {
  return named("Variable", type, shape, name);
}

Expression Expression::assign(const Expression& value) const {
  if (node_->symbol != "Variable") reject("only a variable can be assigned to, not '{}'", to_string(*this));
  return binary(*this, "=", value, "Assign", Precedence::kAssignment,
                [=](const std::string& by) { return value.derivative(by); });
}

Expression Expression::assign_values(const Tensor& values) const {
  if (!node_->shape.is_fully_known())
    reject("the shape of '{}' must be known, but is {}", to_string(*this), to_string(node_->shape));
  return assign(constant(values.reshaped(*node_->shape.sizes())));
}

Expression Expression::derivative(const std::string& variable) const {
  if (!node_->derivative) fail(Code::kUnimplemented, "'{}' has no derivative", to_string(*this));
  return node_->derivative(variable);
}

std::string to_string(const Expression& expression) { return expression.node()->text(); }

Expression operator-(const Expression& a) {
  return Expression({.type = a.type(),
                     .precedence = Precedence::kUnary,
                     .children = {a},
                     .text = [a] { return '-' + bracketed(a, a.node()->precedence <= Precedence::kUnary); },
                     .add_to = [](Graph& graph, const Outputs& operands) { return graph.add("Neg", operands); },
                     .derivative = [a](const std::string& by) { return -a.derivative(by); }});
}

Expression operator+(const Expression& a, const Expression& b) {
  return binary(a, "+", b, "Add", Precedence::kSum,
                [=](const std::string& by) { return a.derivative(by) + b.derivative(by); });
}

Expression operator-(const Expression& a, const Expression& b) {
  return binary(a, "-", b, "Sub", Precedence::kSum,
                [=](const std::string& by) { return a.derivative(by) - b.derivative(by); });
}

Expression operator*(const Expression& a, const Expression& b) {
  return binary(a, "*", b, "Mul", Precedence::kProduct,
                [=](const std::string& by) { return a.derivative(by) * b + a * b.derivative(by); });
}

Expression operator/(const Expression& a, const Expression& b) {
  return binary(a, "/", b, "Div", Precedence::kProduct,
                [=](const std::string& by) { return (a.derivative(by) * b - a * b.derivative(by)) / (b * b); });
}

Expression operator%(const Expression& a, const Expression& b) {
  return binary(a, "%", b, "Mod", Precedence::kProduct,
                [=](const std::string& by) { return a.derivative(by) - truncate_div(a, b) * b.derivative(by); });
}

Expression truncate_div(const Expression& a, const Expression& b) {
  return binary(a, "//", b, "TruncateDiv", Precedence::kProduct,
                [type = a.type()](const std::string& /*by*/) { return Expression::scalar(type, 0); });
}

Output ExpressionCompiler::compile(const Expression& expression) {
  const std::shared_ptr<const Expression::Node>& node = expression.node();
  if (const auto found = compiled_.find(node); found != compiled_.end()) return found->second;
  Outputs children;
  for (const Expression& child : node->children) children.push_back(compile(child));
  return compiled_.emplace(node, node->add_to(graph_, children)).first->second;
}

}  // namespace camshaft::tf

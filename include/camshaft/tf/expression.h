// Formulas that print, differentiate and compile into a graph.
#pragma once

#include "camshaft/tf/graph.h"

namespace camshaft::tf {

/// An immutable tree with an element type. Operands must have one type, which a plain number takes on.
class Expression {
 public:
  /// From the loosest.
  enum class Precedence : uint8_t { kAssignment, kSum, kProduct, kUnary, kAtom };

  /// A kind of node is a way to fill this in.
  struct Node {
    DataType type = DataType::kFloat;
    Precedence precedence = Precedence::kAtom;
    std::vector<Expression> children;
    std::function<std::string()> text;
    /// Adds it to a graph that holds its children already.
    std::function<Output(Graph&, const std::vector<Output>& children)> add_to;
    /// By the variable of that name. May be empty if there is none.
    std::function<Expression(const std::string& variable)> derivative;
    /// Of a variable.
    PartialShape shape;
    /// Of a built-in operator.
    std::string symbol;
  };

  explicit Expression(Node node);
  static Expression scalar(DataType type, double value);
  static Expression constant(const Tensor& value);
  static Expression placeholder(DataType type, const PartialShape& shape, const std::string& name);
  static Expression variable(DataType type, const PartialShape& shape, const std::string& name);

  /// For a variable. The result stores the value, and gives it.
  Expression assign(const Expression& value) const;
  /// The values fill the variable's shape in row-major order.
  Expression assign_values(const Tensor& values) const;
  /// Not simplified.
  Expression derivative(const std::string& variable) const;

  DataType type() const { return node_->type; }
  const std::shared_ptr<const Node>& node() const { return node_; }

 private:
  std::shared_ptr<const Node> node_;
  int depth_ = 1;
};

/// With only the brackets that it needs.
std::string to_string(const Expression& expression);

Expression operator-(const Expression& a);
Expression operator+(const Expression& a, const Expression& b);
Expression operator-(const Expression& a, const Expression& b);
Expression operator*(const Expression& a, const Expression& b);
Expression operator/(const Expression& a, const Expression& b);
/// Takes the sign of `a`.
Expression operator%(const Expression& a, const Expression& b);
Expression truncate_div(const Expression& a, const Expression& b);

// clang-format off
inline Expression operator+(const Expression& a, double b) { return a + Expression::scalar(a.type(), b); }
inline Expression operator-(const Expression& a, double b) { return a - Expression::scalar(a.type(), b); }
inline Expression operator*(const Expression& a, double b) { return a * Expression::scalar(a.type(), b); }
inline Expression operator/(const Expression& a, double b) { return a / Expression::scalar(a.type(), b); }
inline Expression operator%(const Expression& a, double b) { return a % Expression::scalar(a.type(), b); }
inline Expression operator+(double a, const Expression& b) { return Expression::scalar(b.type(), a) + b; }
inline Expression operator-(double a, const Expression& b) { return Expression::scalar(b.type(), a) - b; }
inline Expression operator*(double a, const Expression& b) { return Expression::scalar(b.type(), a) * b; }
inline Expression operator/(double a, const Expression& b) { return Expression::scalar(b.type(), a) / b; }
inline Expression operator%(double a, const Expression& b) { return Expression::scalar(b.type(), a) % b; }
// clang-format on

/// Adds expressions to a graph. A subtree that they share is added once.
class ExpressionCompiler {
 public:
  explicit ExpressionCompiler(Graph graph) : graph_(std::move(graph)) {}
  Output compile(const Expression& expression);

 private:
  Graph graph_;
  std::map<std::shared_ptr<const Expression::Node>, Output> compiled_;
};

}  // namespace camshaft::tf

#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/hash.h"
#include "camshaft/tensor.h"

namespace camshaft {

struct Atom;
struct Polynomial;

/// An integer known at run time: a polynomial over symbols, quotients, minima, maxima and broadcasts. It is kept in a
/// normal form, so `==` means "provably equal" and `!=` only "not provably equal".
class Dim {
 public:
  static constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  static constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

  Dim(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor)
  /// Module::new_symbol hands these out.
  static Dim symbol(int id, int64_t lower, int64_t upper, int64_t hint);

  bool is_constant() const { return polynomial_ == nullptr; }
  /// Only for a constant.
  int64_t value() const;
  std::optional<int> as_symbol() const;
  /// The atom, if this is exactly one.
  const Atom* as_atom() const;

  /// Bounds that hold in every run.
  int64_t lower() const;
  int64_t upper() const;
  /// A typical value, for choices that affect speed alone.
  int64_t hint() const;

  Fingerprint identity() const;
  bool operator==(const Dim& other) const;

  /// Null for a constant.
  const Polynomial* polynomial() const { return polynomial_.get(); }
  /// The ids of the symbols in it, ascending.
  std::span<const int> symbols() const;

 private:
  friend class DimAlgebra;
  int64_t constant_ = 0;
  std::shared_ptr<const Polynomial> polynomial_;
};

/// A factor that polynomial arithmetic cannot look into.
struct Atom {
  enum class Kind : uint8_t { kSymbol, kFloorDiv, kMin, kMax, kBroadcast };
  Kind kind = Kind::kSymbol;
  int symbol = -1;
  Dim left;
  Dim right;
  int64_t lower = 0;
  int64_t upper = 0;
  int64_t hint = 0;
  int depth = 0;
  Fingerprint identity;
};

struct Term {
  int64_t coefficient = 0;
  /// None in the constant term.
  std::vector<std::shared_ptr<const Atom>> factors;
};

struct Polynomial {
  std::vector<Term> terms;
  std::vector<int> symbols;
  int64_t lower = 0;
  int64_t upper = 0;
  int64_t hint = 0;
  int depth = 0;
  Fingerprint identity;
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
/// Division by zero gives 0.
Dim floor_div(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
Dim mod(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
Dim clamp(const Dim& a, const Dim& low, const Dim& high);
/// b if a is 1, else a. Checking that the two fit is the caller's job.
Dim broadcast(const Dim& a, const Dim& b);
/// 1 or 0.
Dim is_less(const Dim& a, const Dim& b);
Dim is_equal(const Dim& a, const Dim& b);
/// `condition` is 1 or 0.
Dim select(const Dim& condition, const Dim& if_one, const Dim& if_zero);
/// a / b, if b provably divides a.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);

/// What an atom of this kind computes, on sizes and on numbers.
Dim apply(Atom::Kind kind, const Dim& a, const Dim& b);
int64_t apply(Atom::Kind kind, int64_t a, int64_t b);
int64_t saturating_add(int64_t a, int64_t b);
int64_t saturating_mul(int64_t a, int64_t b);

/// Rebuilds `dim` with each atom that `replace` answers for replaced.
Dim substitute(const Dim& dim, const std::function<std::optional<Dim>(const Atom&)>& replace);
/// `symbols` holds values by id. SizeTable is the fast way to do this often.
int64_t evaluate(const Dim& dim, std::span<const int64_t> symbols);

using SymbolNamer = std::function<std::string(int)>;
std::string to_string(const Dim& dim, const SymbolNamer& name = nullptr);

using Shape = std::vector<Dim>;

Dim product(std::span<const Dim> dims);
Shape to_shape(std::span<const int64_t> sizes);
/// The sizes, if all are constant.
std::optional<Sizes> constant_sizes(std::span<const Dim> dims);
Sizes evaluate(std::span<const Dim> dims, std::span<const int64_t> symbols);
std::string to_string(std::span<const Dim> dims, const SymbolNamer& name = nullptr);

}  // namespace camshaft

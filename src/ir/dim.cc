// Polynomials in normal form. The atoms that are not symbols are made in dim_atoms.cc.
#include "ir/dim.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/format.h"
#include "ir/dim_algebra.h"

namespace camshaft {
namespace {

constexpr size_t kMaxTerms = 4096;

int64_t exact(bool overflowed, int64_t result) {
  if (overflowed) reject("a size overflows 64 bits");
  return result;
}

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  const bool overflowed = __builtin_add_overflow(a, b, &sum);
  return exact(overflowed, sum);
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  const bool overflowed = __builtin_mul_overflow(a, b, &result);
  return exact(overflowed, result);
}

bool factor_precedes(const std::shared_ptr<const Atom>& a, const std::shared_ptr<const Atom>& b) {
  return a->identity < b->identity;
}

/// Graded lexicographic order, which multiplication preserves: division relies on that.
bool term_precedes(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, factor_precedes);
}

/// A bound at either end of the range means "unbounded", and stays so.
int64_t add_bounds(int64_t a, int64_t b, int64_t unbounded) {
  return a == unbounded || b == unbounded ? unbounded : saturating_add(a, b);
}

void summarize(Polynomial& polynomial) {
  std::vector<uint64_t> words;
  for (const Term& term : polynomial.terms) {
    int64_t lower = term.coefficient;
    int64_t upper = term.coefficient;
    int64_t hint = term.coefficient;
    words.insert(words.end(), {static_cast<uint64_t>(term.coefficient), term.factors.size()});
    for (const auto& atom : term.factors) {
      std::tie(lower, upper) = std::minmax({saturating_mul(lower, atom->lower), saturating_mul(lower, atom->upper),
                                            saturating_mul(upper, atom->lower), saturating_mul(upper, atom->upper)});
      hint = saturating_mul(hint, atom->hint);
      words.insert(words.end(), {atom->identity.low, atom->identity.high});
      polynomial.depth = std::max(polynomial.depth, atom->depth);
      if (atom->kind == Atom::Kind::kSymbol) polynomial.symbols.push_back(atom->symbol);
      for (const Dim* operand : {&atom->left, &atom->right}) {
        polynomial.symbols.insert(polynomial.symbols.end(), operand->symbols().begin(), operand->symbols().end());
      }
    }
    polynomial.lower = add_bounds(polynomial.lower, lower, Dim::kLowest);
    polynomial.upper = add_bounds(polynomial.upper, upper, Dim::kHighest);
    polynomial.hint = saturating_add(polynomial.hint, hint);
  }
  std::ranges::sort(polynomial.symbols);
  polynomial.symbols.erase(std::ranges::unique(polynomial.symbols).begin(), polynomial.symbols.end());
  polynomial.identity = fingerprint(std::as_bytes(std::span(words)));
}

std::optional<Term> divide_term(const Term& a, const Term& b) {
  if (a.coefficient == Dim::kLowest || a.coefficient % b.coefficient != 0) return std::nullopt;
  if (!std::ranges::includes(a.factors, b.factors, factor_precedes)) return std::nullopt;
  Term quotient{.coefficient = a.coefficient / b.coefficient};
  std::ranges::set_difference(a.factors, b.factors, std::back_inserter(quotient.factors), factor_precedes);
  return quotient;
}

/// Computes a polynomial in another algebra, visiting each distinct atom once.
template <class T, class OnAtom>
T interpret(const Dim& dim, std::map<Fingerprint, T>& seen, const OnAtom& on_atom) {
  if (dim.is_constant()) return T(dim.value());
  T sum = 0;
  for (const Term& term : dim.polynomial()->terms) {
    T value = term.coefficient;
    for (const auto& atom : term.factors) {
      if (!seen.contains(atom->identity)) {
        const std::optional<T> direct = on_atom(atom);
        T result = direct
                       ? *direct
                       : apply(atom->kind, interpret(atom->left, seen, on_atom), interpret(atom->right, seen, on_atom));
        seen.emplace(atom->identity, std::move(result));
      }
      if constexpr (std::is_same_v<T, Dim>) value = value * seen.at(atom->identity);
      else value = saturating_mul(value, seen.at(atom->identity));
    }
    if constexpr (std::is_same_v<T, Dim>) sum = sum + value;
    else sum = saturating_add(sum, value);
  }
  return sum;
}

std::string print(const Dim& dim, const SymbolNamer& name, int levels);

std::string print(const Atom& atom, const SymbolNamer& name, int levels) {
  static constexpr std::array kNames = {"", "div", "min", "max", "broadcast"};
  if (atom.kind == Atom::Kind::kSymbol) return name ? name(atom.symbol) : format("s{}", atom.symbol);
  if (levels == 0) return "...";
  return format("{}({}, {})", kNames[static_cast<size_t>(atom.kind)], print(atom.left, name, levels - 1),
                print(atom.right, name, levels - 1));
}

std::string print(const Dim& dim, const SymbolNamer& name, int levels) {
  if (dim.is_constant()) return std::to_string(dim.value());
  return join(dim.polynomial()->terms, " + ", [&](const Term& term) {
    const std::string factors = join(term.factors, "*", [&](const auto& atom) { return print(*atom, name, levels); });
    if (factors.empty()) return std::to_string(term.coefficient);
    return term.coefficient == 1 ? factors : format("{}*{}", term.coefficient, factors);
  });
}

Dim add_polynomials(const Dim& a, const Dim& b) {
  std::vector<Term> terms = DimAlgebra::terms(a);
  std::ranges::move(DimAlgebra::terms(b), std::back_inserter(terms));
  return DimAlgebra::sum(std::move(terms));
}

Dim multiply_polynomials(const Dim& a, const Dim& b) {
  std::vector<Term> terms;
  const std::vector<Term> right_terms = DimAlgebra::terms(b);
  for (const Term& left : DimAlgebra::terms(a)) {
    for (const Term& right : right_terms) {
      Term& term = terms.emplace_back(Term{.coefficient = checked_mul(left.coefficient, right.coefficient)});
      std::ranges::merge(left.factors, right.factors, std::back_inserter(term.factors), factor_precedes);
    }
  }
  return DimAlgebra::sum(std::move(terms));
}

/// A model's layers ask for the same few sizes again and again, and so come to share them. Operands are matched by
/// address, because equal symbols of two modules may differ in their bounds.
template <Dim (*kCompute)(const Dim&, const Dim&)>
Dim recall_or_compute(const Dim& a, const Dim& b) {
  struct Entry {
    Dim a;
    Dim b;
    Dim result;
  };
  constexpr int kIndexBits = 8;
  thread_local std::array<Entry, 1 << kIndexBits> recent;
  Entry& entry = recent[hash_combine(hash_combine(0, a.identity().low), b.identity().low) >> (64 - kIndexBits)];
  const auto is_same = [](const Dim& x, const Dim& y) { return x.polynomial() == y.polynomial() && x == y; };
  if (!is_same(entry.a, a) || !is_same(entry.b, b)) entry = {a, b, kCompute(a, b)};
  return entry.result;
}

}  // namespace

std::vector<Term> DimAlgebra::terms(const Dim& dim) {
  if (!dim.is_constant()) return dim.polynomial()->terms;
  if (dim.value() == 0) return {};
  return {Term{.coefficient = dim.value()}};
}

Dim DimAlgebra::sum(std::vector<Term> terms) {
  std::ranges::sort(terms, term_precedes);
  auto polynomial = std::make_shared<Polynomial>();
  std::vector<Term>& merged = polynomial->terms;
  for (Term& term : terms) {
    if (merged.empty() || term_precedes(merged.back(), term)) merged.push_back(std::move(term));
    else merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.empty()) return 0;
  if (merged.front().factors.empty()) return merged.front().coefficient;
  if (merged.size() > kMaxTerms) fail(Code::kResourceExhausted, "a size has more than {} terms", kMaxTerms);
  summarize(*polynomial);
  Dim dim;
  dim.polynomial_ = std::move(polynomial);
  return dim;
}

int64_t saturating_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (!__builtin_add_overflow(a, b, &sum)) return sum;
  return a < 0 ? Dim::kLowest : Dim::kHighest;
}

int64_t saturating_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  if (!__builtin_mul_overflow(a, b, &result)) return result;
  return (a < 0) != (b < 0) ? Dim::kLowest : Dim::kHighest;
}

int64_t Dim::value() const {
  if (polynomial_) fail(Code::kInternal, "the size {} is not a constant", to_string(*this));
  return constant_;
}

const Atom* Dim::as_atom() const {
  if (!polynomial_ || polynomial_->terms.size() != 1) return nullptr;
  const Term& term = polynomial_->terms.front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

std::optional<int> Dim::as_symbol() const {
  const Atom* atom = as_atom();
  if (atom == nullptr || atom->kind != Atom::Kind::kSymbol) return std::nullopt;
  return atom->symbol;
}

int64_t Dim::lower() const { return polynomial_ ? polynomial_->lower : constant_; }
int64_t Dim::upper() const { return polynomial_ ? polynomial_->upper : constant_; }
int64_t Dim::hint() const { return polynomial_ ? polynomial_->hint : constant_; }

Fingerprint Dim::identity() const {
  return polynomial_ ? polynomial_->identity : Fingerprint{.low = static_cast<uint64_t>(constant_)};
}

bool Dim::operator==(const Dim& other) const { return identity() == other.identity(); }

std::span<const int> Dim::symbols() const { return polynomial_ ? polynomial_->symbols : std::span<const int>(); }

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_add(a.value(), b.value());
  if (a == 0) return b;
  if (b == 0) return a;
  return recall_or_compute<add_polynomials>(a, b);
}

Dim operator-(const Dim& a) { return a * -1; }

Dim operator-(const Dim& a, const Dim& b) { return a == b ? 0 : a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.value(), b.value());
  if (a == 1) return b;
  if (b == 1) return a;
  return recall_or_compute<multiply_polynomials>(a, b);
}

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  if (a == b) return 1;
  if (b == 1) return a;
  const Term leading = DimAlgebra::terms(b).front();
  Dim quotient = 0;
  for (Dim rest = a; rest != 0;) {
    const std::optional<Term> term = divide_term(DimAlgebra::terms(rest).front(), leading);
    if (!term) return std::nullopt;
    const Dim part = DimAlgebra::sum({*term});
    quotient = quotient + part;
    rest = rest - part * b;
  }
  return quotient;
}

Dim substitute(const Dim& dim, const std::function<std::optional<Dim>(const Atom&)>& replace) {
  std::map<Fingerprint, Dim> seen;
  return interpret(dim, seen, [&](const std::shared_ptr<const Atom>& atom) {
    std::optional<Dim> replaced = replace(*atom);
    if (!replaced && atom->kind == Atom::Kind::kSymbol) replaced = DimAlgebra::sum({Term{1, {atom}}});
    return replaced;
  });
}

int64_t evaluate(const Dim& dim, std::span<const int64_t> symbols) {
  if (dim.is_constant()) return dim.value();
  if (const std::optional<int> symbol = dim.as_symbol()) return symbols[*symbol];
  std::map<Fingerprint, int64_t> seen;
  return interpret(dim, seen, [&](const std::shared_ptr<const Atom>& atom) {
    return atom->kind == Atom::Kind::kSymbol ? std::optional(symbols[atom->symbol]) : std::nullopt;
  });
}

std::string to_string(const Dim& dim, const SymbolNamer& name) { return print(dim, name, /*levels=*/4); }

Dim product(std::span<const Dim> dims) {
  if (std::ranges::count(dims, Dim(0)) > 0) return 0;
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Shape to_shape(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

std::optional<Sizes> constant_sizes(std::span<const Dim> dims) {
  if (!std::ranges::all_of(dims, &Dim::is_constant)) return std::nullopt;
  return evaluate(dims, {});
}

Sizes evaluate(std::span<const Dim> dims, std::span<const int64_t> symbols) {
  Sizes sizes;
  sizes.reserve(dims.size());
  for (const Dim& dim : dims) sizes.push_back(evaluate(dim, symbols));
  return sizes;
}

std::string to_string(std::span<const Dim> dims, const SymbolNamer& name) {
  return "[" + join(dims, ", ", [&](const Dim& dim) { return to_string(dim, name); }) + "]";
}

}  // namespace camshaft

// Symbols, quotients, minima, maxima and broadcasts, each simplified as far as bounds allow.
#include <algorithm>
#include <array>
#include <numeric>

#include "base/format.h"
#include "base/scalar_math.h"
#include "ir/dim_algebra.h"

namespace camshaft {
namespace {

constexpr int kMaxDepth = 512;
// Sizes whose coefficients lie within this can be subtracted without overflow.
constexpr int64_t kModerate = int64_t{1} << 60;

int depth_of(const Dim& dim) { return dim.is_constant() ? 0 : dim.polynomial()->depth; }

Dim make(Atom atom) {
  if (atom.lower == atom.upper && atom.kind != Atom::Kind::kSymbol) return atom.lower;
  atom.depth = 1 + std::max(depth_of(atom.left), depth_of(atom.right));
  if (atom.depth > kMaxDepth) fail(Code::kResourceExhausted, "a size is nested more than {} deep", kMaxDepth);
  const std::array<Fingerprint, 3> parts = {
      Fingerprint{static_cast<uint64_t>(atom.kind), static_cast<uint64_t>(atom.symbol)}, atom.left.identity(),
      atom.right.identity()};
  atom.identity = fingerprint(std::as_bytes(std::span(parts)));
  return DimAlgebra::sum({Term{1, {std::make_shared<const Atom>(std::move(atom))}}});
}

Dim make(Atom::Kind kind, const Dim& a, const Dim& b, int64_t lower, int64_t upper) {
  return make(
      {.kind = kind, .left = a, .right = b, .lower = lower, .upper = upper, .hint = apply(kind, a.hint(), b.hint())});
}

bool is_moderate(const Dim& dim) {
  return std::ranges::all_of(DimAlgebra::terms(dim), [](const Term& term) {
    return term.coefficient > -kModerate && term.coefficient < kModerate;
  });
}

const Atom* as_atom(const Dim& dim, Atom::Kind kind) {
  const Atom* atom = dim.as_atom();
  return atom != nullptr && atom->kind == kind ? atom : nullptr;
}

bool is_at_most(const Dim& a, const Dim& b, int effort = 2) {
  if (a.upper() <= b.lower() || a == b) return true;
  if (is_moderate(a) && is_moderate(b) && (a - b).upper() <= 0) return true;
  if (effort-- == 0) return false;
  if (const Atom* least = as_atom(a, Atom::Kind::kMin)) {
    if (is_at_most(least->left, b, effort) || is_at_most(least->right, b, effort)) return true;
  }
  if (const Atom* most = as_atom(a, Atom::Kind::kMax)) {
    if (is_at_most(most->left, b, effort) && is_at_most(most->right, b, effort)) return true;
  }
  if (const Atom* quotient = as_atom(a, Atom::Kind::kFloorDiv)) {
    if (quotient->left.lower() >= 0 && quotient->right.lower() >= 0 && is_at_most(quotient->left, b, effort))
      return true;
  }
  const Atom* most = as_atom(b, Atom::Kind::kMax);
  return most != nullptr && (is_at_most(a, most->left, effort) || is_at_most(a, most->right, effort));
}

Dim extremum(Atom::Kind kind, const Dim& a, const Dim& b);

/// Repeated cropping stays one atom: max(max(x, c) + k, d) is max(x + k, max(c + k, d)), and likewise for min.
std::optional<Dim> merge_limits(Atom::Kind kind, const Dim& size, const Dim& limit) {
  if (size.is_constant() || !limit.is_constant() || !is_moderate(size)) return std::nullopt;
  const Dim first = DimAlgebra::sum({size.polynomial()->terms.front()});
  const Dim shift = size - first;
  const Atom* inner = as_atom(first, kind);
  if (inner == nullptr || !shift.is_constant() || !is_moderate(inner->left) || !is_moderate(inner->right))
    return std::nullopt;
  const bool is_left_limit = inner->left.is_constant();
  if (!is_left_limit && !inner->right.is_constant()) return std::nullopt;
  return extremum(kind, (is_left_limit ? inner->right : inner->left) + shift,
                  extremum(kind, (is_left_limit ? inner->left : inner->right) + shift, limit));
}

Dim extremum(Atom::Kind kind, const Dim& a, const Dim& b) {
  if (is_at_most(a, b)) return kind == Atom::Kind::kMin ? a : b;
  if (is_at_most(b, a)) return kind == Atom::Kind::kMin ? b : a;
  if (const std::optional<Dim> merged = a.is_constant() ? merge_limits(kind, b, a) : merge_limits(kind, a, b))
    return *merged;
  const bool is_ordered = a.identity() < b.identity();
  return make(kind, is_ordered ? a : b, is_ordered ? b : a, apply(kind, a.lower(), b.lower()),
              apply(kind, a.upper(), b.upper()));
}

int64_t divide_bound(int64_t bound, int64_t divisor) {
  return bound == Dim::kLowest || bound == Dim::kHighest ? bound : scalar::floor_div(bound, divisor);
}

Dim divide_by_positive(const Dim& a, int64_t divisor) {
  // Whole multiples of the divisor come out of the quotient.
  std::vector<Term> whole;
  std::vector<Term> rest;
  int64_t common = divisor;
  for (Term& term : DimAlgebra::terms(a)) {
    if (term.factors.empty() || term.coefficient % divisor == 0) {
      whole.push_back({scalar::floor_div(term.coefficient, divisor), term.factors});
      term.coefficient = scalar::mod(term.coefficient, divisor);
    } else {
      common = std::gcd(common, term.coefficient % divisor);
    }
    rest.push_back(std::move(term));
  }
  for (Term& term : rest) term.coefficient = scalar::floor_div(term.coefficient, common);
  divisor /= common;
  const Dim outside = DimAlgebra::sum(std::move(whole));
  const Dim inside = DimAlgebra::sum(std::move(rest));
  if (inside.is_constant()) return outside + scalar::floor_div(inside.value(), divisor);

  // Repeated striding stays one quotient: (x / c + k) / d is (x + k c) / (c d).
  const std::vector<Term>& terms = inside.polynomial()->terms;
  const Dim first = DimAlgebra::sum({terms.front()});
  const Atom* inner = as_atom(first, Atom::Kind::kFloorDiv);
  if (inner != nullptr && inner->right.is_constant() && saturating_mul(inner->right.value(), divisor) < kModerate &&
      (inside - first).is_constant()) {
    return outside + floor_div(inner->left + (inside - first) * inner->right, inner->right * divisor);
  }
  return outside + make(Atom::Kind::kFloorDiv, inside, divisor, divide_bound(inside.lower(), divisor),
                        divide_bound(inside.upper(), divisor));
}

/// `a` is `b` wherever the two broadcast together.
bool is_absorbed(const Dim& a, const Dim& b) {
  if (a == b || a == 1) return true;
  if (a.upper() > 1 && as_atom(a, Atom::Kind::kMin) != nullptr && min(b, a.upper()) == a) return true;
  const Atom* pair = as_atom(b, Atom::Kind::kBroadcast);
  return pair != nullptr && (is_absorbed(a, pair->left) || is_absorbed(a, pair->right));
}

}  // namespace

Dim Dim::symbol(int id, int64_t lower, int64_t upper, int64_t hint) {
  return make({.symbol = id, .lower = lower, .upper = upper, .hint = std::clamp(hint, lower, upper)});
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (b.is_constant()) {
    if (b == 0) return 0;
    return b.value() > 0 ? divide_by_positive(a, b.value()) : divide_by_positive(-a, (-b).value());
  }
  if (const std::optional<Dim> quotient = exact_div(a, b); quotient && (b.lower() > 0 || a == 0)) return *quotient;
  if (a.lower() >= 0 && b.lower() >= 0) return make(Atom::Kind::kFloorDiv, a, b, 0, a.upper());
  return make(Atom::Kind::kFloorDiv, a, b, Dim::kLowest, Dim::kHighest);
}

Dim ceil_div(const Dim& a, const Dim& b) { return b.lower() > 0 ? floor_div(a + b - 1, b) : -floor_div(-a, b); }

Dim mod(const Dim& a, const Dim& b) { return a - floor_div(a, b) * b; }

Dim min(const Dim& a, const Dim& b) { return extremum(Atom::Kind::kMin, a, b); }

Dim max(const Dim& a, const Dim& b) { return extremum(Atom::Kind::kMax, a, b); }

Dim clamp(const Dim& a, const Dim& low, const Dim& high) { return min(max(a, low), high); }

Dim broadcast(const Dim& a, const Dim& b) {
  if (a.lower() > 1 || (a.is_constant() && a != 1) || is_absorbed(b, a)) return a;
  if (b.lower() > 1 || (b.is_constant() && b != 1) || is_absorbed(a, b)) return b;
  const bool is_ordered = a.identity() < b.identity();
  return make(Atom::Kind::kBroadcast, is_ordered ? a : b, is_ordered ? b : a, std::min(a.lower(), b.lower()),
              std::max(a.upper(), b.upper()));
}

Dim is_less(const Dim& a, const Dim& b) {
  if (a.upper() < b.lower()) return 1;
  if (is_at_most(b, a)) return 0;
  return clamp(b - a, 0, 1);
}

Dim is_equal(const Dim& a, const Dim& b) { return 1 - is_less(a, b) - is_less(b, a); }

Dim select(const Dim& condition, const Dim& if_one, const Dim& if_zero) {
  if (condition.is_constant() || if_one == if_zero) return condition == 0 ? if_zero : if_one;
  // Arithmetic alone would forget that the result is one of the two, and so lies within their bounds.
  const Dim flag = clamp(condition, 0, 1);
  return clamp(flag * if_one + (1 - flag) * if_zero, std::min(if_one.lower(), if_zero.lower()),
               std::max(if_one.upper(), if_zero.upper()));
}

Dim apply(Atom::Kind kind, const Dim& a, const Dim& b) {
  if (kind == Atom::Kind::kFloorDiv) return floor_div(a, b);
  return kind == Atom::Kind::kBroadcast ? broadcast(a, b) : extremum(kind, a, b);
}

int64_t apply(Atom::Kind kind, int64_t a, int64_t b) {
  if (kind == Atom::Kind::kFloorDiv) return scalar::floor_div(a, b);
  if (kind == Atom::Kind::kBroadcast) return a == 1 ? b : a;
  return kind == Atom::Kind::kMin ? std::min(a, b) : std::max(a, b);
}

}  // namespace camshaft

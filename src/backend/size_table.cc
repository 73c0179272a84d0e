#include "backend/size_table.h"

#include <algorithm>

namespace camshaft {

int SizeTable::append(const Entry& entry) {
  entries_.push_back(entry);
  return static_cast<int>(entries_.size()) - 1;
}

int SizeTable::add_atom(const Atom& atom) {
  if (const auto found = positions_.find(atom.identity); found != positions_.end()) return found->second;
  if (atom.kind == Atom::Kind::kSymbol) {
    return positions_[atom.identity] =
               symbol_entries_.emplace_back(append({.kind = Entry::Kind::kSymbol, .left = atom.symbol}));
  }
  return positions_[atom.identity] = append({.kind = Entry::Kind::kAtom,
                                             .atom = atom.kind,
                                             .left = add(atom.left).index,
                                             .right = add(atom.right).index});
}

SizeRef SizeTable::add(const Dim& dim) {
  if (const auto found = positions_.find(dim.identity()); found != positions_.end()) return {found->second};
  if (dim.is_constant()) return {positions_[dim.identity()] = append({.left = dim.value()})};
  int sum = -1;
  for (const Term& term : dim.polynomial()->terms) {
    int value = term.coefficient == 1 && !term.factors.empty() ? -1 : add(term.coefficient).index;
    for (const auto& factor : term.factors) {
      const int atom = add_atom(*factor);
      value = value < 0 ? atom : append({.kind = Entry::Kind::kMul, .left = value, .right = atom});
    }
    sum = sum < 0 ? value : append({.kind = Entry::Kind::kAdd, .left = sum, .right = value});
  }
  return {positions_[dim.identity()] = sum};
}

std::vector<SizeRef> SizeTable::add(std::span<const Dim> dims) {
  std::vector<SizeRef> refs;
  for (const Dim& dim : dims) refs.push_back(add(dim));
  return refs;
}

bool SizeTable::update(std::span<const int64_t> symbols, std::vector<int64_t>& values) const {
  const auto is_current = [&](int entry) { return values[entry] == symbols[entries_[entry].left]; };
  if (!values.empty() && std::ranges::all_of(symbol_entries_, is_current)) return false;
  values.resize(entries_.size());
  for (size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    switch (entry.kind) {
      case Entry::Kind::kConstant:
        values[i] = entry.left;
        break;
      case Entry::Kind::kSymbol:
        values[i] = symbols[entry.left];
        break;
      case Entry::Kind::kAdd:
        values[i] = saturating_add(values[entry.left], values[entry.right]);
        break;
      case Entry::Kind::kMul:
        values[i] = saturating_mul(values[entry.left], values[entry.right]);
        break;
      case Entry::Kind::kAtom:
        values[i] = apply(entry.atom, values[entry.left], values[entry.right]);
        break;
    }
  }
  return true;
}

}  // namespace camshaft

#pragma once

#include <map>
#include <span>
#include <vector>

#include "ir/dim.h"

namespace camshaft {

/// A position in a SizeTable.
struct SizeRef {
  int index = 0;
};

/// The sizes that one segment needs, as a flat program that computes them all from the symbols.
class SizeTable {
 public:
  SizeRef add(const Dim& dim);
  std::vector<SizeRef> add(std::span<const Dim> dims);

  size_t size() const { return entries_.size(); }
  /// Brings `values` up to date with `symbols`, and tells whether any changed. It starts out empty.
  bool update(std::span<const int64_t> symbols, std::vector<int64_t>& values) const;

 private:
  struct Entry {
    enum class Kind : uint8_t { kConstant, kSymbol, kAdd, kMul, kAtom };
    Kind kind = Kind::kConstant;
    Atom::Kind atom = Atom::Kind::kSymbol;
    /// A constant, a symbol's id, or the positions of two operands.
    int64_t left = 0;
    int64_t right = 0;
  };

  int add_atom(const Atom& atom);
  int append(const Entry& entry);

  std::vector<Entry> entries_;
  std::vector<int> symbol_entries_;
  std::map<Fingerprint, int> positions_;
};

}  // namespace camshaft

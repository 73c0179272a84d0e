#pragma once

#include "ir/dim.h"

namespace camshaft {

/// Takes sizes apart and puts them together, for the files that implement them.
class DimAlgebra {
 public:
  /// The highest term comes first.
  static std::vector<Term> terms(const Dim& dim);
  /// Brings any terms into normal form.
  static Dim sum(std::vector<Term> terms);
};

}  // namespace camshaft

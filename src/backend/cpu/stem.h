// A network's first convolution, which has too few channels for a matrix product's rows.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backend/cpu/compilation.h"

namespace camshaft::cpu {

struct StemSteps {
  /// Perhaps a change of layout, and then the convolution.
  std::vector<const Step*> steps;
  /// [N, H, W, C] with dense rows, of single channels or else of whole pixels.
  View input;
  Filters filters;
};

/// The stem at the front of `steps`, if there is one.
std::optional<StemSteps> find_stem(std::span<const Step> steps, const Compilation& compilation);

/// Computes rows of a stem's result on the calling thread.
class Stem {
 public:
  /// Neighbouring rows share some of their input, so it pays to ask for this many.
  static constexpr int64_t kBandRows = 4;

  virtual ~Stem() = default;

  virtual int64_t scratch_floats(const Frame& frame, int64_t rows) const = 0;
  /// `line` counts the rows of all images. The first row of `destination` is that line's first pixel.
  virtual void convolve(const Frame& frame, int64_t line, int64_t rows, const Destination& destination,
                        float* scratch) const = 0;
};

std::unique_ptr<Stem> make_stem(const StemSteps& stem, Compilation& compilation);

/// A kernel for the stem alone.
void add_stem(const StemSteps& stem, Compilation& compilation);

}  // namespace camshaft::cpu

#pragma once

#include "camshaft/session.h"

namespace camshaft {

/// One value for each of an engine's inputs or outputs. A none leaves an input to its default.
using Sample = std::vector<Datum>;

std::vector<Sample> split_samples(const Engine& engine, const NamedData& stacked);

/// The outputs for each sample, on the host.
std::vector<Sample> run_samples(const Engine& engine, std::span<const Sample> samples);

/// The largest relative L2 error of any float output in any sample. A changed shape or a new NaN counts as infinite.
double worst_error(std::span<const Sample> got, std::span<const Sample> expected);

}  // namespace camshaft

#include "npy.h"

#include <cstdlib>

#include "fuzz.h"

void camshaft::fuzz(Bytes input) {
  const Tensor tensor = cli::read_npy(input, DType::kBF16);
  if (!cli::read_npy(as_bytes(cli::write_npy(tensor)), DType::kBF16).identical_to(tensor)) std::abort();
}

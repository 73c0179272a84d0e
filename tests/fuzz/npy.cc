#include "npy.h"

#include <cstdlib>

#include "fuzz.h"

// The input is an .npy file or an .npz archive. What is read must survive being written.
void camshaft::fuzz(Bytes input) {
  const auto expected = [](const std::string&) { return DType::kBF16; };
  const cli::Arrays arrays = as_text(input).starts_with("PK") ? cli::read_npz(input, expected)
                                                              : cli::Arrays{{"", cli::read_npy(input, DType::kBF16)}};
  for (const auto& [name, tensor] : arrays) {
    if (!cli::read_npy(as_bytes(cli::write_npy(tensor)), DType::kBF16).identical_to(tensor)) std::abort();
  }
}

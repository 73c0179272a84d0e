#include "fuzz.h"
#include "npy.h"

void camshaft::fuzz(Bytes input) {
  cli::read_npz(input, [](const std::string&) { return std::nullopt; });
}

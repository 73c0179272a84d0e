#include "base/hash.h"
#include "fuzz.h"
#include "runtime/engine_file.h"

// The input is an engine file without its closing checksum, which no mutation would get right.
void camshaft::fuzz(Bytes input) {
  const uint64_t piece = checksum(input);
  const uint64_t total = checksum(std::as_bytes(std::span(&piece, 1)));
  const std::string file = std::string(as_text(input)).append(as_text(std::as_bytes(std::span(&total, 1))));
  decode_program(read_engine_file(Blob::copy(as_bytes(file)), *ThreadPool::shared(1)).program);
}

#include "runtime/engine_file.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/memory.h"
#include "base/progress.h"
#include "base/wire.h"
#include "base/wire_writer.h"

namespace camshaft {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "CAMSHAFT";
// Checksums are taken over pieces of this size, so that threads can share the work.
constexpr size_t kPieceBytes = size_t{1} << 20;
constexpr size_t kPageBytes = 4096;

struct Header {
  std::array<char, 8> magic = {};
  uint32_t version = 0;
  uint32_t reserved = 0;
  uint64_t contents_bytes = 0;
  uint64_t file_bytes = 0;
};

enum ContentsField : uint8_t { kProgram = 1, kWeightSizes, kPrecision, kOptimization, kCacheKey, kCacheValue };

/// Where each weight starts, and last where the checksum does.
std::vector<size_t> place_weights(size_t contents_bytes, const Sizes& sizes) {
  std::vector<size_t> offsets = {round_up(sizeof(Header) + contents_bytes, sizes.empty() ? kAlignment : kPageBytes)};
  for (const int64_t size : sizes) offsets.push_back(round_up(offsets.back() + static_cast<size_t>(size), kAlignment));
  return offsets;
}

uint64_t checksum_of_pieces(std::span<const uint64_t> pieces) { return checksum(std::as_bytes(pieces)); }

/// Passes bytes on in whole pieces, and ends them with their checksum.
class ChecksummedSink {
 public:
  explicit ChecksummedSink(const ByteSink& sink) : sink_(sink) {}

  void write(Bytes bytes) {
    while (!bytes.empty()) {
      const Bytes part = bytes.first(std::min(bytes.size(), kPieceBytes - piece_.size()));
      piece_.insert(piece_.end(), part.begin(), part.end());
      bytes = bytes.subspan(part.size());
      if (piece_.size() == kPieceBytes) flush();
    }
  }
  void pad_to(size_t offset) {
    write(std::vector<std::byte>(offset - checksums_.size() * kPieceBytes - piece_.size()));
  }
  void finish() {
    if (!piece_.empty()) flush();
    const uint64_t total = checksum_of_pieces(checksums_);
    sink_(std::as_bytes(std::span(&total, 1)));
  }

 private:
  void flush() {
    checksums_.push_back(checksum(piece_));
    sink_(piece_);
    piece_.clear();
  }

  const ByteSink& sink_;
  std::vector<std::byte> piece_;
  std::vector<uint64_t> checksums_;
};

Header verified_header(const Blob& blob, ThreadPool& pool) {
  const Bytes bytes = blob.bytes();
  if (!is_engine_file(bytes)) reject("expected an engine, which starts with '{}', got other bytes", kMagic);
  Header header;
  uint64_t expected = 0;
  if (bytes.size() < sizeof(header) + sizeof(expected))
    fail(Code::kDataLoss, "the engine is truncated: it has {} bytes", bytes.size());
  std::memcpy(&header, bytes.data(), sizeof(header));
  if (header.version == 0 || header.version > kEngineFormatVersion) {
    fail(Code::kUnimplemented,
         "engine format version: expected at most {}, got {}; it is damaged or needs a later Camshaft",
         kEngineFormatVersion, header.version);
  }
  if (header.file_bytes != bytes.size()) {
    fail(Code::kDataLoss, "the engine is {}: expected {} bytes, got {}",
         header.file_bytes > bytes.size() ? "truncated" : "damaged", header.file_bytes, bytes.size());
  }
  const Bytes body = bytes.first(bytes.size() - sizeof(expected));
  std::vector<uint64_t> checksums(divide_up(body.size(), kPieceBytes));
  pool.parallel_for(std::ssize(checksums), [&](int64_t i, int /*thread*/) {
    const Bytes piece = body.subspan(i * kPieceBytes, std::min(kPieceBytes, body.size() - i * kPieceBytes));
    checksums[i] = checksum(piece);
    if (i % 2 == 1) blob.release_pages(piece);
  });
  std::memcpy(&expected, body.data() + body.size(), sizeof(expected));
  if (checksum_of_pieces(checksums) != expected || header.contents_bytes > body.size() - sizeof(header)) {
    fail(Code::kDataLoss, "the engine is damaged: its checksum does not match");
  }
  return header;
}

}  // namespace

bool is_engine_file(Bytes bytes) { return as_text(bytes).starts_with(kMagic); }

uint32_t engine_format_version(Bytes bytes) {
  if (!is_engine_file(bytes)) return 0;
  Header header;
  std::memcpy(&header, bytes.data(), std::min(sizeof(header), bytes.size()));
  return header.version;
}

EngineFile read_engine_file(const std::shared_ptr<const Blob>& blob, ThreadPool& pool) {
  const Header header = verified_header(*blob, pool);
  EngineFile file;
  Sizes sizes;
  std::string key;
  for (WireReader field(blob->bytes().subspan(sizeof(header), header.contents_bytes)); field.next();) {
    switch (field.tag()) {
      case kProgram:
        file.program.encoded = field.text();
        break;
      case kWeightSizes:
        field.append_to(sizes);
        break;
      case kPrecision:
        file.precision = parse_precision(field.text());
        break;
      case kOptimization:
        file.optimization = static_cast<OptimizationLevel>(std::clamp<int64_t>(field.integer(), 0, 3));
        break;
      case kCacheKey:
        key = field.text();
        break;
      case kCacheValue:
        file.target_cache[key] = field.text();
        break;
      default:
        break;
    }
  }
  const std::vector<size_t> offsets = place_weights(header.contents_bytes, sizes);
  const bool are_sizes_sane =
      std::ranges::all_of(sizes, [&](int64_t size) { return static_cast<uint64_t>(size) < header.file_bytes; });
  if (!are_sizes_sane || offsets.back() + sizeof(uint64_t) != header.file_bytes) {
    fail(Code::kDataLoss, "the engine is damaged: its weights do not fill it");
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    file.program.weights.push_back(Tensor::borrow(DType::kU8, {sizes[i]}, blob->bytes().data() + offsets[i], {}, blob));
  }
  file.program.sources = {blob};
  return file;
}

void write_engine_file(const Program& program, const ByteSink& sink) {
  const PortableProgram& portable = program.portable;
  for (const auto& source : portable.sources) source->require_unchanged();
  Sizes sizes;
  for (const Tensor& weight : portable.weights) sizes.push_back(static_cast<int64_t>(weight.bytes()));
  WireWriter contents;
  contents.text(kProgram, portable.encoded).integers(kWeightSizes, sizes);
  if (program.options.precision) contents.text(kPrecision, to_string(*program.options.precision));
  contents.integer(kOptimization, static_cast<int64_t>(program.options.optimization));
  for (const auto& [key, value] : program.target_cache) contents.text(kCacheKey, key).text(kCacheValue, value);

  const std::vector<size_t> offsets = place_weights(contents.bytes().size(), sizes);
  Header header{.version = kEngineFormatVersion,
                .contents_bytes = contents.bytes().size(),
                .file_bytes = offsets.back() + sizeof(uint64_t)};
  std::ranges::copy(kMagic, header.magic.begin());
  ChecksummedSink out(sink);
  out.write(std::as_bytes(std::span(&header, 1)));
  out.write(as_bytes(contents.bytes()));
  for (size_t i = 0; i < sizes.size(); ++i) {
    report_progress({"writing weights", i, sizes.size()});
    const Bytes weight(static_cast<const std::byte*>(portable.weights[i].data()), portable.weights[i].bytes());
    out.pad_to(offsets[i]);
    out.write(weight);
    for (const auto& source : portable.sources) source->release_pages(weight);
  }
  out.pad_to(offsets.back());
  out.finish();
}

}  // namespace camshaft

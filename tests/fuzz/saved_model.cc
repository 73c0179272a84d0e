#include "camshaft/tf/saved_model.h"

#include "frontend/tensorflow/encoding.h"
#include "fuzz.h"
#include "lower_model.h"
#include "scratch_file.h"

namespace camshaft {
namespace {

/// Puts right the checksum that follows a block and its byte for the kind of compression.
void seal_block(std::string& table, uint64_t offset, uint64_t size) {
  tf::ByteCursor cursor(as_bytes(table));
  cursor.take(offset);
  const uint32_t checksum = tf::mask_crc(tf::crc32c(cursor.take(size + 1)));
  cursor.take(sizeof(checksum));
  std::memcpy(&table[offset + size + 1], &checksum, sizeof(checksum));
}

/// No mutation would get past the checksums. A small index has one block of entries, which ends where the footer's
/// first block starts.
void seal_index(std::string& table) {
  constexpr size_t kFooterSize = 48;
  constexpr size_t kTrailerSize = 5;
  tf::ByteCursor footer(as_bytes(table).last(std::min(table.size(), kFooterSize)));
  seal_block(table, 0, footer.varint() - kTrailerSize);
  footer.varint();
  const uint64_t offset = footer.varint();
  seal_block(table, offset, footer.varint());
}

}  // namespace
}  // namespace camshaft

// The input is a SavedModel's three files, with a separator between them.
void camshaft::fuzz(Bytes input) {
  constexpr std::string_view kSeparator = "<next file>";
  std::string_view rest = as_text(input);
  const auto next_file = [&] {
    const std::string_view contents = rest.substr(0, rest.find(kSeparator));
    rest.remove_prefix(std::min(rest.size(), contents.size() + kSeparator.size()));
    return std::string(contents);
  };
  std::string index = next_file();
  ignoring_errors([&] { seal_index(index); });
  scratch_file("variables/variables.index", index);
  scratch_file("variables/variables.data-00000-of-00001", next_file());
  lower_model(*tf::open_saved_model(scratch_file("saved_model.pb", next_file()).parent_path()));
}

// Between UTF-8 and code points of four bytes each, as NumPy stores them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace camshaft::cli {

std::string encode_utf8(std::string_view code_points);
/// Nothing if `text` is not UTF-8.
std::optional<std::string> decode_utf8(std::string_view text);

}  // namespace camshaft::cli

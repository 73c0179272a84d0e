#include "utf8.h"

#include <algorithm>
#include <locale>

#include "base/format.h"

namespace camshaft::cli {

using Utf8Codec = std::codecvt<char32_t, char8_t, std::mbstate_t>;

std::string encode_utf8(std::string_view code_points) {
  std::u32string wide(code_points.size() / 4, 0);
  std::ranges::copy(code_points, reinterpret_cast<char*>(wide.data()));
  std::u8string narrow(code_points.size(), 0);
  std::mbstate_t state = {};
  const char32_t* read = nullptr;
  char8_t* written = nullptr;
  const auto result = std::use_facet<Utf8Codec>(std::locale::classic())
                          .out(state, wide.data(), wide.data() + wide.size(), read, narrow.data(),
                               narrow.data() + narrow.size(), written);
  if (result == Utf8Codec::error) reject("a string holds a character outside Unicode");
  return {narrow.data(), written};
}

std::optional<std::string> decode_utf8(std::string_view text) {
  const std::u8string narrow(text.begin(), text.end());
  std::u32string wide(text.size(), 0);
  std::mbstate_t state = {};
  const char8_t* read = nullptr;
  char32_t* written = nullptr;
  std::use_facet<Utf8Codec>(std::locale::classic())
      .in(state, narrow.data(), narrow.data() + narrow.size(), read, wide.data(), wide.data() + wide.size(), written);
  if (read != narrow.data() + narrow.size()) return std::nullopt;
  return std::string(reinterpret_cast<char*>(wide.data()), reinterpret_cast<char*>(written));
}

}  // namespace camshaft::cli

#include "frontend/onnx/text/unicode.h"

#include <bit>
#include <clocale>
#include <cwctype>

#include "base/format.h"

namespace camshaft::onnx {
namespace {

locale_t unicode_locale() {
  static const locale_t kLocale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (kLocale == nullptr) fail(Code::kUnavailable, "text operators need the locale C.UTF-8, which this system lacks");
  return kLocale;
}

}  // namespace

std::u32string decode_utf8(std::string_view text) {
  std::u32string letters;
  letters.reserve(text.size());
  for (size_t at = 0; at < text.size();) {
    const auto lead = static_cast<unsigned char>(text[at]);
    const int ones = std::countl_one(lead);
    const size_t length = ones == 0 ? 1 : ones;
    bool is_valid = ones != 1 && ones <= 4 && length <= text.size() - at;
    char32_t letter = lead & (0x7F >> ones);
    for (size_t i = 1; is_valid && i < length; ++i) {
      is_valid = (text[at + i] & 0xC0) == 0x80;
      letter = letter << 6 | (text[at + i] & 0x3F);
    }
    if (!is_valid) reject("a string is not valid UTF-8 at byte {}", at);
    letters.push_back(letter);
    at += length;
  }
  return letters;
}

std::string encode_utf8(std::u32string_view text) {
  std::string bytes;
  for (const char32_t letter : text) {
    const int tail = (letter >= 0x80) + (letter >= 0x800) + (letter >= 0x10000);
    bytes.push_back(static_cast<char>((tail == 0 ? 0 : 0xFF80 >> tail) | letter >> 6 * tail));
    for (int i = tail - 1; i >= 0; --i) bytes.push_back(static_cast<char>(0x80 | (letter >> 6 * i & 0x3F)));
  }
  return bytes;
}

char32_t to_lower(char32_t letter) { return towlower_l(letter, unicode_locale()); }

char32_t to_upper(char32_t letter) { return towupper_l(letter, unicode_locale()); }

bool is_in_class(char32_t letter, const char* name) {
  return iswctype_l(letter, wctype_l(name, unicode_locale()), unicode_locale()) != 0;
}

}  // namespace camshaft::onnx

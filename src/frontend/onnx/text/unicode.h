// Text as code points. Nothing here depends on the process's locale.
#pragma once

#include <string>
#include <string_view>

namespace camshaft::onnx {

/// Throws unless `text` is UTF-8.
std::u32string decode_utf8(std::string_view text);
std::string encode_utf8(std::u32string_view text);

char32_t to_lower(char32_t letter);
char32_t to_upper(char32_t letter);
/// `name` is a POSIX class, such as "alpha" or "punct".
bool is_in_class(char32_t letter, const char* name);

}  // namespace camshaft::onnx

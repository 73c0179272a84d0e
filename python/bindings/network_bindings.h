// What the bindings of the network API share.
#pragma once

#include <functional>
#include <span>

#include "bindings.h"
#include "camshaft/logger.h"

namespace camshaft::python {

inline std::span<const std::byte> bytes_of(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

/// Lets any thread call `callable`: `call` gets it and the arguments, with the GIL held. None gives an empty function.
template <class Function, class Call>
Function to_callback(nb::handle callable, Call call) {
  if (callable.is_none()) return nullptr;
  return [held = keep_alive(callable), call](const auto&... arguments) {
    const nb::gil_scoped_acquire gil;
    return call(nb::handle(held.get()), arguments...);
  };
}

/// Names may come from files, and so need not be UTF-8.
inline nb::object to_str(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

inline Logger to_logger(nb::handle callable) {
  return to_callback<Logger>(callable, [](nb::handle log, Severity severity, const std::string& message) {
    log(static_cast<int>(severity), to_str(message));
  });
}

}  // namespace camshaft::python

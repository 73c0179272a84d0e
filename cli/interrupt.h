// Ctrl-C.
#pragma once

#include <functional>
#include <string>

namespace camshaft::cli {

/// Throws if a signal came during `write_interruptibly`.
void stop_if_interrupted();

/// Ctrl-C ends the process at once, except within `write`, which first gets to remove its temporary file.
void write_interruptibly(const std::function<void()>& write);
void write_file(const std::string& path, const std::string& contents);

}  // namespace camshaft::cli

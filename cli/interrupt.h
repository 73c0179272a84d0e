// Progress on a terminal, and Ctrl-C.
#pragma once

#include <functional>
#include <string>

#include "base/progress.h"

namespace camshaft::cli {

/// A listener that keeps one line up to date on standard error, if that is a terminal.
void show_progress(const Progress& progress);
/// Removes that line. Whatever prints calls this first.
void clear_progress();

/// Ctrl-C ends the process at once, except within `write`, which first gets to remove its temporary file.
void write_interruptibly(const std::function<void()>& write);
void write_file(const std::string& path, const std::string& contents);

}  // namespace camshaft::cli

#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace camshaft {

enum class Severity : uint8_t { kInternalError, kError, kWarning, kInfo, kVerbose };

/// Any thread may call it. An empty one drops every message. Errors are thrown, not logged.
using Logger = std::function<void(Severity severity, const std::string& message)>;

/// Writes the messages that are at least as severe as `least` to standard error.
Logger standard_error_logger(Severity least = Severity::kWarning);

}  // namespace camshaft

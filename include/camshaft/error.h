#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace camshaft {

/// Why an operation failed. The numbers are those of TensorFlow's and gRPC's status codes.
enum class Code : uint8_t {
  kOk,
  kCancelled,
  kUnknown,
  kInvalidArgument,
  kDeadlineExceeded,
  kNotFound,
  kAlreadyExists,
  kPermissionDenied,
  kResourceExhausted,
  kFailedPrecondition,
  kAborted,
  kOutOfRange,
  kUnimplemented,
  kInternal,
  kUnavailable,
  kDataLoss,
  kUnauthenticated,
};

/// "InvalidArgument" for Code::kInvalidArgument, and so on.
std::string to_string(Code code);

/// The one exception type that Camshaft throws.
class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}
  Code code() const { return code_; }

 private:
  Code code_;
};

/// The library's semantic version.
std::string_view version();

}  // namespace camshaft

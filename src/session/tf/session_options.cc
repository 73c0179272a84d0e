#include <charconv>

#include "base/format.h"
#include "camshaft/tf/session.h"
#include "frontend/tensorflow/encoding.h"

namespace camshaft::tf {
namespace {

void read_optimizer_options(Bytes message, Options& engine) {
  constexpr int64_t kLevel0 = -1;
  if (static_cast<int32_t>(integer_field(message, 3)) != kLevel0) return;
  // Level 0 turns off all but what the flags ask for.
  engine.optimization = OptimizationLevel::kNone;
  if (integer_field(message, 1) != 0) engine.optimization = OptimizationLevel::kBasic;
  if (integer_field(message, 2) != 0) engine.optimization = OptimizationLevel::kAll;
}

void read_gpu_options(Bytes message, Device& device) {
  const std::string visible = text_field(message, 5);
  if (visible.empty() || device.is_cpu()) return;
  if (std::from_chars(visible.data(), visible.data() + visible.size(), device.index).ec != std::errc()) {
    reject("visible_device_list: expected numbers, got '{}'", visible);
  }
}

void read_config(Bytes config, SessionOptions& options) {
  for (WireReader field(config); field.next();) {
    if (field.tag() == 1) {
      const Bytes entry = field.bytes();
      if (text_field(entry, 1) == "GPU" && integer_field(entry, 2) == 0) options.engine.device = Device::cpu();
    }
    if (field.tag() == 2) options.engine.threads = std::max(static_cast<int32_t>(field.integer()), 0);
    if (field.tag() == 6) read_gpu_options(field.bytes(), options.engine.device);
    if (field.tag() == 7) options.allow_soft_placement = field.integer() != 0;
    if (field.tag() == 8) options.log_device_placement = field.integer() != 0;
    if (field.tag() == 10) read_optimizer_options(bytes_field(field.bytes(), 3), options.engine);
    if (field.tag() == 11)
      options.timeout = std::chrono::milliseconds(std::clamp<int64_t>(field.integer(), 0, INT32_MAX));
  }
}

}  // namespace

void SessionOptions::set_config(Bytes config) {
  SessionOptions changed = *this;
  try {
    read_config(config, changed);
  } catch (const Error& error) {
    reject("the ConfigProto cannot be read: {}", error.what());
  }
  *this = std::move(changed);
}

}  // namespace camshaft::tf

#include "camshaft/kernel_cache.h"

#include <cstring>

#include "base/format.h"
#include "base/hash.h"
#include "base/wire.h"
#include "base/wire_writer.h"

namespace camshaft {
namespace {

// The bytes are the magic, a message with these fields, and the checksum of both.
constexpr std::string_view kMagic = "CAMKERNS";
enum Field : uint8_t { kRelease = 1, kKey, kValue };

Bytes verified_message(Bytes bytes) {
  uint64_t sum = 0;
  if (!as_text(bytes).starts_with(kMagic) || bytes.size() < kMagic.size() + sizeof sum)
    fail(Code::kDataLoss, "expected a kernel cache, which starts with '{}', got other bytes", kMagic);
  const Bytes body = bytes.first(bytes.size() - sizeof sum);
  std::memcpy(&sum, body.data() + body.size(), sizeof sum);
  if (sum != checksum(body)) fail(Code::kDataLoss, "the kernel cache is damaged: its checksum does not match");
  return body.subspan(kMagic.size());
}

}  // namespace

KernelCache::Entries KernelCache::entries() const {
  const std::scoped_lock lock(mutex_);
  return entries_;
}

void KernelCache::add(const Entries& more) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, value] : more) entries_.insert_or_assign(key, value);
}

void KernelCache::clear() {
  const std::scoped_lock lock(mutex_);
  entries_.clear();
}

std::vector<std::byte> KernelCache::serialize() const {
  WireWriter message;
  message.text(kRelease, version());
  for (const auto& [key, value] : entries()) message.text(kKey, key).text(kValue, value);
  std::string text = std::string(kMagic) + message.bytes();
  const uint64_t sum = checksum(as_bytes(text));
  text += as_text(std::as_bytes(std::span(&sum, 1)));
  return {as_bytes(text).begin(), as_bytes(text).end()};
}

void KernelCache::load(std::span<const std::byte> bytes) {
  Entries loaded;
  std::string release;
  std::string key;
  for (WireReader field(verified_message(bytes)); field.next();) {
    if (field.tag() == kRelease) release = field.text();
    if (field.tag() == kKey) key = field.text();
    if (field.tag() == kValue) loaded[key] = field.text();
  }
  if (release != version())
    fail(Code::kFailedPrecondition, "the kernel cache is stale: expected release {}, got {}", version(), release);
  add(loaded);
}

}  // namespace camshaft

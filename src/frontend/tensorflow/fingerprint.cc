#include "frontend/tensorflow/fingerprint.h"

#include <bit>
#include <cstring>
#include <utility>

namespace camshaft::tf {
namespace {

using std::rotr;

constexpr uint64_t kPrime0 = 0xc3a5c85c97cb3127;
constexpr uint64_t kPrime1 = 0xb492b66fbe98f273;
constexpr uint64_t kPrime2 = 0x9ae16a3b2f90404f;

template <class T = uint64_t>
uint64_t load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

uint64_t fold(uint64_t x) { return x ^ x >> 47; }

uint64_t mix(uint64_t first, uint64_t second, uint64_t multiplier) {
  return fold((second ^ fold((first ^ second) * multiplier)) * multiplier) * multiplier;
}

uint64_t hash_short(const char* begin, uint64_t size) {
  const uint64_t multiplier = kPrime2 + size * 2;
  const char* end = begin + size;
  if (size == 0) return kPrime2;
  if (size < 4) {
    const uint64_t front = load<uint8_t>(begin) + (load<uint8_t>(begin + size / 2) << 8);
    return fold(front * kPrime2 ^ (size + (load<uint8_t>(end - 1) << 2)) * kPrime0) * kPrime2;
  }
  if (size < 8) return mix(size + (load<uint32_t>(begin) << 3), load<uint32_t>(end - 4), multiplier);
  if (size <= 16) {
    const uint64_t front = load(begin) + kPrime2, back = load(end - 8);
    return mix(rotr(back, 37) * multiplier + front, (rotr(front, 25) + back) * multiplier, multiplier);
  }
  const uint64_t a = load(begin) * (size <= 32 ? kPrime1 : kPrime2), b = load(begin + 8),
                 c = load(end - 8) * multiplier;
  const uint64_t spread = rotr(a + b, 43) + rotr(c, 30) + load(end - 16) * kPrime2;
  const uint64_t outer = mix(spread, a + rotr(b + kPrime2, 18) + c, multiplier);
  if (size <= 32) return outer;
  const uint64_t d = load(begin + 16) * multiplier, e = load(begin + 24), f = (spread + load(end - 32)) * multiplier;
  return mix(rotr(d + e, 43) + rotr(f, 30) + (outer + load(end - 24)) * multiplier, d + rotr(e + a, 18) + f,
             multiplier);
}

struct Lane {
  uint64_t first = 0;
  uint64_t second = 0;
};

/// Takes in 32 bytes.
Lane absorb(const char* bytes, uint64_t first, uint64_t second) {
  const uint64_t start = first + load(bytes), last = load(bytes + 24);
  const uint64_t sum = start + load(bytes + 8) + load(bytes + 16);
  return {sum + last, rotr(second + start + last, 21) + rotr(sum, 44) + start};
}

struct State {
  static constexpr uint64_t kSeed = 81;

  uint64_t x = kSeed * kPrime2;
  uint64_t y = kSeed * kPrime1 + 113;
  uint64_t z = fold(y * kPrime2 + 113) * kPrime2;
  Lane low;
  Lane high;

  /// Takes in 64 bytes.
  void round(const char* bytes, uint64_t multiplier, uint64_t weight) {
    x = rotr(x + y + low.first + load(bytes + 8), 37) * multiplier ^ high.second * weight;
    y = rotr(y + low.second + load(bytes + 48), 42) * multiplier + low.first * weight + load(bytes + 40);
    z = rotr(z + high.first, 33) * multiplier;
    low = absorb(bytes, low.second * multiplier, x + high.first);
    high = absorb(bytes + 32, z + high.second, y + load(bytes + 16));
    std::swap(z, x);
  }
};

}  // namespace

uint64_t farm_fingerprint(std::string_view text) {
  if (text.size() <= 64) return hash_short(text.data(), text.size());
  State state;
  state.x += load(text.data());
  for (size_t start = 0; start + 64 < text.size(); start += 64) state.round(text.data() + start, kPrime1, 1);
  const uint64_t multiplier = kPrime1 + ((state.z & 0xff) << 1);
  state.high.first += (text.size() - 1) % 64;
  state.low.first += state.high.first;
  state.high.first += state.low.first;
  state.round(text.data() + text.size() - 64, multiplier, 9);
  return mix(mix(state.low.first, state.high.first, multiplier) + fold(state.y) * kPrime0 + state.z,
             mix(state.low.second, state.high.second, multiplier) + state.x, multiplier);
}

uint64_t sip_hash(std::string_view text, uint64_t first_key, uint64_t second_key) {
  uint64_t a = first_key ^ 0x736f6d6570736575, b = second_key ^ 0x646f72616e646f6d;
  uint64_t c = first_key ^ 0x6c7967656e657261, d = second_key ^ 0x7465646279746573;
  const auto stir = [&](int rounds) {
    // A round is two halves that differ in their rotations, with a and c trading places.
    for (int half = 0; half < 2 * rounds; ++half) {
      a += b;
      c += d;
      b = std::rotl(b, half % 2 == 0 ? 13 : 17) ^ a;
      d = std::rotl(d, half % 2 == 0 ? 16 : 21) ^ c;
      a = std::exchange(c, std::rotl(a, 32));
    }
  };
  for (size_t start = 0; start <= text.size(); start += 8) {
    uint64_t word = start + 8 > text.size() ? uint64_t{text.size()} << 56 : 0;
    text.copy(reinterpret_cast<char*>(&word), 8, start);
    d ^= word;
    stir(2);
    a ^= word;
  }
  c ^= 0xff;
  stir(4);
  return a ^ b ^ c ^ d;
}

}  // namespace camshaft::tf

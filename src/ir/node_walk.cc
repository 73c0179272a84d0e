#include "ir/node_walk.h"

namespace camshaft {

NodeWalk& NodeWalk::operator++() {
  constexpr size_t kCacheLine = 64;
  constexpr ptrdiff_t kStage = 6;
  position_ += direction_;
  // Each stage follows the pointers that the one before it has fetched.
  if (const Node* far = ahead(3 * kStage)) {
    for (size_t offset = 0; offset < sizeof(Node) + kCacheLine; offset += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const char*>(far) + offset);
  }
  if (const Node* middle = ahead(2 * kStage)) {
    __builtin_prefetch(middle->inputs.data());
    __builtin_prefetch(middle->types.data());
    __builtin_prefetch(middle->attributes.entries().data());
    __builtin_prefetch(middle->origin);
  }
  if (const Node* near = ahead(kStage)) {
    for (const Type& type : near->types) __builtin_prefetch(type.shape.data());
    for (const Value input : near->inputs) __builtin_prefetch(&input.node());
  }
  return *this;
}

}  // namespace camshaft

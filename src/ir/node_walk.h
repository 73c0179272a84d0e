// A large graph outgrows the caches, and a pass over it would wait for memory several times at each node.
#pragma once

#include "ir/graph.h"

namespace camshaft {

/// The nodes of a graph for a range-based `for`, fetched ahead of their use.
class NodeWalk {
 public:
  static NodeWalk forwards(std::span<Node* const> nodes) { return {nodes, 0, 1}; }
  static NodeWalk backwards(std::span<Node* const> nodes) { return {nodes, std::ssize(nodes) - 1, -1}; }

  NodeWalk begin() const { return *this; }
  static std::default_sentinel_t end() { return {}; }
  Node* operator*() const { return ahead(0); }
  NodeWalk& operator++();
  bool operator==(std::default_sentinel_t /*end*/) const { return ahead(0) == nullptr; }

 private:
  NodeWalk(std::span<Node* const> nodes, ptrdiff_t position, ptrdiff_t direction)
      : nodes_(nodes), position_(position), direction_(direction) {}

  /// Null past the end.
  Node* ahead(ptrdiff_t distance) const {
    const ptrdiff_t position = position_ + distance * direction_;
    return position >= 0 && position < std::ssize(nodes_) ? nodes_[position] : nullptr;
  }

  std::span<Node* const> nodes_;
  ptrdiff_t position_;
  ptrdiff_t direction_;
};

}  // namespace camshaft

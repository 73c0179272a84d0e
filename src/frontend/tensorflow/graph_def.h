// A GraphDef in memory. Names are resolved, and attributes read, only where a run needs them.
#pragma once

#include <deque>
#include <mutex>
#include <unordered_map>

#include "frontend/tensorflow/encoding.h"
#include "frontend/tensorflow/signature.h"

namespace camshaft::tf {

struct NodeDef {
  std::string name;
  std::string op;
  /// "node" or "node:1"; inside a function, "argument" or "node:output_name:0".
  std::vector<std::string> inputs;
  /// Names of nodes.
  std::vector<std::string> controls;
  std::string device;
  Attrs attrs;

  std::string serialize() const;
};

/// Nodes stay where they are as more are added.
class NodeTable {
 public:
  NodeTable() = default;
  NodeTable(NodeTable&&) = default;
  NodeTable& operator=(NodeTable&&) = default;

  /// Throws if the name is taken.
  const NodeDef& add(NodeDef node);
  const NodeDef* find(std::string_view name) const;
  /// Throws Code::kNotFound, with similar names.
  const NodeDef& at(std::string_view name) const;
  /// Removes all but the first `count`.
  void truncate(size_t count);

  size_t size() const { return nodes_.size(); }
  auto begin() const { return nodes_.begin(); }
  auto end() const { return nodes_.end(); }

 private:
  std::deque<NodeDef> nodes_;
  std::unordered_map<std::string_view, const NodeDef*> by_name_;
};

struct FunctionDef {
  Signature signature;
  NodeTable nodes;
  /// The tensor behind each output of the signature.
  std::vector<std::string> results;
  /// Nodes that run whether or not a result needs them.
  std::vector<std::string> targets;
  Attrs attrs;
  /// The whole message, which has fields beyond these.
  Bytes serialized;
  std::shared_ptr<const Blob> blob;

  static std::shared_ptr<const FunctionDef> parse(Bytes message, std::shared_ptr<const Blob> blob);
};

struct GraphDef {
  /// That of TensorFlow 2.19.
  static constexpr int kCurrentProducer = 2129;
  /// Up to this version, a placeholder's empty shape meant an unknown one.
  static constexpr int kLastAmbiguousProducer = 21;

  NodeTable nodes;
  std::map<std::string, std::shared_ptr<const FunctionDef>, std::less<>> functions;
  /// From the name of a function to that of its gradient.
  std::map<std::string, std::string> gradients;
  int producer = kCurrentProducer;
  int min_consumer = 0;
  /// By stem, a number below which all generated names are taken.
  std::map<std::string, int> first_free_numbers;
  /// What attributes point into.
  std::vector<std::shared_ptr<const Blob>> blobs;
  /// Held while a graph that may grow is read or changed.
  mutable std::recursive_mutex mutex;

  /// `message` lies within `blob`.
  static std::shared_ptr<GraphDef> parse(Bytes message, const std::shared_ptr<const Blob>& blob);
  std::string serialize() const;
};

struct TensorName {
  std::string node;
  int output = 0;

  /// Reads "node" or "node:1".
  static TensorName parse(std::string_view text);
  std::string text() const { return node + ':' + std::to_string(output); }
};

/// To and from the map of attributes in field `tag` of a message.
Attrs parse_attrs(Bytes message, uint32_t tag, const std::shared_ptr<const void>& owner);
std::string serialize_attrs(uint32_t tag, const Attrs& attrs);

inline bool is_placeholder(const NodeDef& node) { return node.op.starts_with("Placeholder"); }

}  // namespace camshaft::tf

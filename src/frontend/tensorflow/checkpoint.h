// The variables of a SavedModel: an index, which is a sorted table, and the data files that it points into.
#pragma once

#include <map>

#include "base/file.h"
#include "camshaft/tensor.h"

namespace camshaft::tf {

class Checkpoint {
 public:
  /// `prefix` is the index's path without ".index".
  explicit Checkpoint(const std::filesystem::path& prefix);

  /// The result points into a mapped file, and has passed its checksum. `slice` is empty for the whole tensor, or
  /// gives the whole shape and then a start and length, or "-", for each axis: "10 4 5,5:-".
  Tensor read(const std::string& name, const std::string& slice) const;

 private:
  Bytes entry_of(const std::string& key, const std::string& name) const;
  Tensor read_entry(Bytes entry, const std::string& name) const;
  Tensor assemble(Bytes entry, const std::string& name) const;
  const std::shared_ptr<const Blob>& shard(int64_t index) const;

  std::string prefix_;

  std::map<std::string, std::string> entries_;
  mutable std::map<int64_t, std::shared_ptr<const Blob>> shards_;
};

}  // namespace camshaft::tf

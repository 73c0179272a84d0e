#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace camshaft {

/// A module as engine files store it: before layout and fusion, with operations and attributes by name.
/// docs/engine-format.md specifies the encoding.
struct PortableProgram {
  std::string encoded;
  /// The large constants, which `encoded` refers to by position. Only their bytes count.
  std::vector<Tensor> weights;
  std::vector<std::shared_ptr<const Blob>> sources;
  /// Not stored: what the module had for as long as the process lives.
  std::shared_ptr<ResourceStore> resources;
  std::map<std::string, std::shared_ptr<const HostOperation>> host_operations;
};

PortableProgram encode_program(const Module& module);
/// A fresh module that shares the program's weights.
std::unique_ptr<Module> decode_program(const PortableProgram& program);

}  // namespace camshaft

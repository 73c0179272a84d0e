#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "camshaft/engine.h"

namespace camshaft {

class ModelSource;

using NamedData = std::map<std::string, Datum>;

struct RunOptions {
  /// Empty means every output.
  std::vector<std::string> outputs;
  /// Leave results on the session's device, rather than bring them to the host.
  bool keep_on_device = false;
  std::optional<CancellationToken> cancellation;
};

/// Opens any model, compiles it when it can, and runs it. Copies share one session, and threads may run it at once.
class Session {
 public:
  /// An ONNX file, a binary GraphDef, a SavedModel folder or an engine file.
  explicit Session(const std::filesystem::path& path, const Options& options = {});
  /// The same from memory. The bytes are copied.
  explicit Session(std::span<const std::byte> bytes, const Options& options = {});
  explicit Session(const Engine& engine);
  Session(std::shared_ptr<const ModelSource> source, const Options& options);

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  std::map<std::string, std::string> metadata() const;
  const Options& options() const;

  /// Results share memory with neither the inputs nor each other.
  NamedData run(const NamedData& inputs, const RunOptions& options = {}) const;

  /// The engine that serves every run. Throws, saying why, if the model can only be compiled for given inputs.
  Engine engine() const;
  /// The engine that serves these inputs and outputs.
  Engine engine(const NamedData& inputs, const std::vector<std::string>& outputs = {}) const;
  void save(const std::filesystem::path& path) const { engine().save(path); }
  /// How many times the model was compiled. New sizes do not add to it.
  int compilations() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace camshaft

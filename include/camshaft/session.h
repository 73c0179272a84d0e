#pragma once

#include <cstddef>
#include <filesystem>
#include <future>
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
  /// On a GPU, run after the work that is queued on this stream. The run still waits for its results.
  std::optional<Stream> stream;
};

/// Inputs and output buffers by name, for any session and one thread at a time. Nothing in it copies elements.
class IoBinding {
 public:
  void bind_input(const std::string& name, Datum value) { inputs_.insert_or_assign(name, std::move(value)); }
  void bind_output(const std::string& name, Datum buffer) { outputs_.insert_or_assign(name, std::move(buffer)); }
  std::optional<Datum> output(const std::string& name) const;
  /// Removes the output and hands it over.
  std::optional<Datum> take_output(const std::string& name);

  const NamedData& inputs() const { return inputs_; }
  const NamedData& outputs() const { return outputs_; }
  void clear_inputs() { inputs_.clear(); }
  void clear() { *this = {}; }

 private:
  NamedData inputs_;
  NamedData outputs_;
};

/// One node in one run. Nodes that were fused share their step's time equally, and have its output shapes.
struct ProfileRecord {
  std::string node_name;
  std::string op_type;
  double seconds = 0;
  std::vector<Sizes> output_shapes;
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
  /// Fills in place each bound output that has the right type and shape, replaces the others, and adds the rest.
  void run(IoBinding& binding, const RunOptions& options = {}) const;
  /// Runs on a thread of its own. The inputs' elements must stay as they are until it ends.
  std::future<NamedData> run_async(NamedData inputs, RunOptions options = {}) const;
  /// Stops every run of this session, until it is reset.
  const CancellationToken& cancellation() const;

  void set_profiling(bool is_on) const;
  /// The records of all runs since the last `clear_profile`, or nothing while profiling is off.
  std::optional<std::vector<ProfileRecord>> profile() const;
  void clear_profile() const;
  /// Working memory, summed over the contexts that are not running.
  MemoryStatistics memory_statistics() const;

  /// The engine that serves every run. Throws, saying why, if the model can only be compiled for given inputs.
  Engine engine() const;
  /// The engine that serves these inputs and outputs.
  Engine engine(const NamedData& inputs, const std::vector<std::string>& outputs = {}) const;
  void save(const std::filesystem::path& path) const { engine().save(path); }
  /// How many times the model was compiled. New sizes do not add to it.
  int compilations() const;

  class State;
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

}  // namespace camshaft

#pragma once

#include <chrono>
#include <filesystem>

#include "camshaft/options.h"
#include "camshaft/tf/graph.h"

namespace camshaft::tf {

struct Environment;

struct SessionOptions {
  /// Empty or "local". A session refuses any other target.
  std::string target;
  /// The device, threads, precision and optimization level.
  Options engine;
  /// Operations that a graph pins to a GPU may run on the CPU.
  bool allow_soft_placement = false;
  /// Each compilation prints its steps, and where they run, to standard error.
  bool log_device_placement = false;
  /// A longer run fails with Code::kDeadlineExceeded. Zero means no limit.
  std::chrono::milliseconds timeout{0};

  /// Changes the fields above as a serialized ConfigProto says.
  void set_config(std::span<const std::byte> config);
};

struct DeviceInfo {
  /// Such as "/job:localhost/replica:0/task:0/device:CPU:0".
  std::string name;
  /// "CPU" or "GPU".
  std::string type;
  int64_t memory_bytes = 0;
  /// Differs between sessions.
  uint64_t incarnation = 0;
};

/// What a run takes and gives. It can be used for any number of runs.
class RunArguments {
 public:
  struct FetchToken {
    const RunArguments* owner = nullptr;
    size_t index = 0;
  };

  /// Replaces an earlier value for the same output. The value is not copied.
  void add_feed(const Output& output, Tensor value);
  void add_target(Operation operation) { targets_.push_back(std::move(operation)); }
  FetchToken request_fetch(Output output);

  DataType type_of(FetchToken token) const;
  /// Hands over a result of the last run, once.
  Tensor fetch(FetchToken token);
  template <class T>
  TensorOf<T> fetch(FetchToken token) {
    require_fetch_type(token, data_type_of<T>());
    return TensorOf<T>(fetch(token));
  }

 private:
  friend class Session;
  void require_fetch_type(FetchToken token, DataType type) const;

  std::vector<std::pair<Output, Tensor>> feeds_;
  std::vector<Output> fetches_;
  std::vector<Operation> targets_;
  std::vector<Tensor> results_;
};

/// Runs parts of a graph, which may keep growing, and holds its variables. Each choice of feeds, fetches and targets is
/// compiled at its first run. Copies share one session, and threads may run it at once.
class Session {
 public:
  using Feeds = std::vector<std::pair<Output, Tensor>>;

  explicit Session(const Graph& graph, const SessionOptions& options = {});
  Session(const Graph& graph, const SessionOptions& options, Environment environment);

  /// Computes only what `fetches` and `targets` need. A feed's shape may differ from the one that its node declares.
  std::vector<Tensor> run(const Feeds& feeds, const std::vector<Output>& fetches,
                          const std::vector<Operation>& targets = {}) const;
  void run(RunArguments& arguments) const;

  Graph graph() const;
  std::vector<DeviceInfo> devices() const;
  /// Frees the variables and engines. Later runs fail with Code::kCancelled.
  void close();

 private:
  class State;
  std::shared_ptr<State> state_;
};

/// A SavedModel with its variables restored and its initializer run.
struct SavedModelBundle {
  struct SignatureDef {
    std::string method_name;
    /// From the signature's names to the graph's tensors.
    std::map<std::string, Output> inputs;
    std::map<std::string, Output> outputs;
  };

  Graph graph;
  Session session;
  std::map<std::string, SignatureDef> signatures;
  /// Serialized.
  std::string meta_graph_def;

  /// With no tags it takes the graph tagged "serve", or the only one.
  static SavedModelBundle load(const std::filesystem::path& folder, const std::vector<std::string>& tags = {},
                               const SessionOptions& options = {});
};

}  // namespace camshaft::tf

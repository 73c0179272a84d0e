#pragma once

#include <atomic>
#include <mutex>

#include "session/engine_cache.h"
#include "session/open_model.h"

namespace camshaft {

/// What the copies of one Session share.
class Session::State {
 public:
  State(const OpenedModel& model, const Options& given);
  explicit State(const Engine& engine);

  std::string canonical(const std::string& name) const { return source ? source->canonical_name(name) : name; }
  /// `inputs` itself, or `renamed` filled with its values.
  const NamedData& with_canonical_names(const NamedData& inputs, NamedData& renamed) const;
  /// The engine for these inputs, which have canonical names.
  std::shared_ptr<ContextPool> find(const NamedData& inputs, const std::vector<std::string>& outputs) const;
  /// A fresh copy of the module behind that engine: as the model has it, or as an engine file does.
  std::unique_ptr<Module> lower(const NamedData& inputs) const;

  /// An output that fills its entry of `buffers` comes back as that very buffer.
  NamedData run(const NamedData& inputs, const NamedData& buffers, const RunOptions& run_options);

  Options options;
  /// Both are null for an engine.
  std::shared_ptr<const ModelSource> source;
  std::unique_ptr<EngineCache> cache;
  /// Serves every run that leaves inputs with defaults alone, if one engine can.
  std::shared_ptr<ContextPool> general;

  const CancellationToken cancellation;
  std::atomic<bool> is_profiling = false;
  std::mutex profile_mutex;
  std::vector<ProfileRecord> profile;

 private:
  bool is_general(const NamedData& inputs) const;
  LoweringRequest request_for(const NamedData& inputs, const std::vector<std::string>& outputs) const;
  void set_inputs(Context& context, const NamedData& inputs) const;
  void run_profiled(Context& context, std::optional<Stream> stream);
};

std::vector<std::string> names_of(const std::vector<TensorInfo>& infos);

}  // namespace camshaft

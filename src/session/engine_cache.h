#pragma once

#include <list>
#include <map>
#include <mutex>

#include "camshaft/session.h"
#include "frontend/model_source.h"

namespace camshaft {

/// An engine, and the contexts that no run is using.
class ContextPool {
 public:
  explicit ContextPool(Engine engine) : engine_(std::move(engine)) {}

  const Engine& engine() const { return engine_; }
  Context take();
  void put_back(Context context);
  void add_statistics(MemoryStatistics& total);

 private:
  Engine engine_;
  std::mutex mutex_;
  std::vector<Context> idle_;
};

/// Compiles a model for what each run needs, keyed on exactly the facts that lowering had to assume.
class EngineCache {
 public:
  EngineCache(std::shared_ptr<const ModelSource> source, Options options)
      : source_(std::move(source)), options_(std::move(options)) {}

  /// `request` has the feeds and outputs. Without `inputs`, MissingFacts passes through.
  std::shared_ptr<ContextPool> find(LoweringRequest request, const NamedData* inputs);
  /// The module that `find` compiled for these inputs.
  std::unique_ptr<Module> lower(LoweringRequest request, const NamedData& inputs);
  std::vector<std::shared_ptr<ContextPool>> pools();
  int compilations() const { return compilations_; }

 private:
  using Facts = std::map<std::string, Fact>;

  std::shared_ptr<const ModelSource> source_;
  Options options_;
  std::mutex mutex_;
  std::map<std::string, Facts> facts_by_request_;
  /// The most recently used comes first.
  std::list<std::pair<std::string, std::shared_ptr<ContextPool>>> engines_;
  std::atomic<int> compilations_ = 0;
};

}  // namespace camshaft

// What an Engine holds: a tree of tasks, some of which are compiled segments.
#pragma once

#include <memory>

#include "backend/backend.h"
#include "camshaft/engine.h"
#include "passes/memory_plan.h"
#include "runtime/portable_program.h"

namespace camshaft {

/// A run of kernels with no decision or data-dependent size among them.
struct Segment {
  struct Input {
    int slot = 0;
    BufferId buffer = 0;
  };
  struct Output {
    int slot = 0;
    BufferId buffer = 0;
    DType dtype = DType::kF32;
    std::vector<SizeRef> shape;
    /// Which of the engine's outputs this is, if any.
    std::optional<int> engine_output;
  };

  /// A result of one of the model's nodes that fusion has left in memory.
  struct StoredValue {
    std::string name;
    DType dtype = DType::kF32;
    View view;
  };

  /// Its position among the program's segments.
  int index = 0;
  Kernels kernels;
  std::vector<const Kernel*> all_kernels;
  std::vector<StepInfo> steps;
  /// The bytes that each kernel must move.
  Shape traffic;
  SizeTable sizes;
  std::vector<SizeRef> buffer_bytes;
  /// By buffer: the addresses of constants, and null for the rest.
  std::vector<void*> constant_addresses;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  MemoryPlan plan;
  /// By the kernel that completes each. Only under Program::notes_stored_values.
  std::multimap<size_t, StoredValue> stored_values;
};

struct Block;

/// A segment, or a node that the runtime runs itself.
struct Task {
  std::unique_ptr<Segment> segment;
  const Node* node = nullptr;
  std::vector<Block> regions;
  StepInfo step;
  /// The slots that nothing after this task reads.
  std::vector<int> releases;
  /// For each input of `node`: this is its very last use, so it may be moved.
  std::vector<bool> is_last_use;
};

struct Block {
  const Graph* graph = nullptr;
  std::vector<Task> tasks;
  /// For each result: the block made it and gives it just once, so it may be moved out.
  std::vector<bool> owns_result;
};

/// In program order, each before the tasks in its regions.
void for_each_task(const Block& block, const std::function<void(const Task&)>& visit);

/// It only shows a tensor to a debug listener.
inline bool is_observation(const Node& node) { return node.op == Op::kHost && node.name == "observe"; }

struct Program {
  Options options;
  PortableProgram portable;
  /// As the back end saw it: composites without a kernel are inlined. Its constants have been let go.
  std::unique_ptr<Module> module;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  size_t weight_bytes = 0;
  std::vector<CacheAlias> aliases;
  /// For each growing alias, the symbols that hold the room in its input and output buffers.
  std::vector<std::pair<int, int>> capacity_symbols;
  /// The checks that the inputs' shapes alone decide. They run when those change.
  std::vector<const Node*> entry_checks;

  /// Set it before kernels are chosen, for a debugger.
  bool notes_stored_values = false;

  std::unique_ptr<Backend> backend;
  TargetCache target_cache;
  std::vector<std::shared_ptr<void>> uploaded_constants;
  /// The engine file, if large tables are read straight from it. Each run first makes sure that it is unchanged.
  std::shared_ptr<const Blob> mapped_file;
  Block main;
  int segment_count = 0;
  /// How many streams beside the main one its independent kernels can keep busy.
  int auxiliary_streams = 0;

  /// By value id, where a run keeps the values that pass between tasks, or -1. The engine's inputs come first.
  std::vector<int> slots;
  int slot_count = 0;
  /// The slots that always hold the same value.
  std::vector<std::pair<int, Tensor>> constant_slots;
};

}  // namespace camshaft

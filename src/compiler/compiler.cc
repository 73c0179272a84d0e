#include "compiler/compiler.h"

#include "base/naming_file.h"
#include "compiler/program_builder.h"
#include "compiler/stages.h"
#include "ir/host_operation.h"
#include "ir/node_walk.h"
#include "passes/constant_folding.h"
#include "passes/integer_operands.h"
#include "passes/partition.h"
#include "passes/quantized_products.h"
#include "passes/rewrite.h"
#include "passes/simplify.h"
#include "reference/evaluator.h"
#include "runtime/engine_file.h"

namespace camshaft {
namespace {

void choose_kernels(Program& program, bool folds);

bool folds_constants(const Options& options) { return options.optimization == OptimizationLevel::kAll; }

/// Constants are computed on the fast CPU kernels, in full precision.
ConstantEvaluator constant_evaluator(const Options& options) {
  return [threads = options.threads](std::unique_ptr<Module> module) {
    auto program = std::make_shared<Program>();
    program->options = {.threads = threads};
    program->module = std::move(module);
    program->backend = create_backend(program->options);
    choose_kernels(*program, /*folds=*/false);
    finish_program(*program);
    Context context = Engine(std::move(program)).create_context();
    context.set_output_allocator(
        [](int /*output*/, DType dtype, const Sizes& shape) { return Tensor::uninitialized(dtype, shape); });
    context.run();
    return context.take_output(0, /*to_host=*/true).tensor;
  };
}

size_t count_weight_bytes(const Module& module) {
  std::map<const void*, size_t> sizes;
  for (const Node* node : NodeWalk::forwards(module.main.nodes)) {
    for_each_use(*node, [&](Value used) {
      if (!used.is(Op::kConstant)) return;
      const Tensor& tensor = used.node().attributes.tensor("value");
      sizes[tensor.data()] = tensor.bytes();
    });
  }
  size_t total = 0;
  for (const auto& [address, bytes] : sizes) total += bytes;
  return total;
}

void choose_kernels(Program& program, bool folds) {
  Module& module = *program.module;
  if (!module.resources) module.resources = std::make_shared<ResourceStore>();
  program.weight_bytes = count_weight_bytes(module);
  const SupportQuery support = [&](const Node& node) { return program.backend->support(node); };
  if (folds) use_quantized_products(module, support);
  adapt_integer_operands(module, support);
  inline_composites(module, [&](const Node& node) { return support(node).has_kernel; });
  if (program.options.optimization >= OptimizationLevel::kBasic) rewrite(module, nullptr, Twins::kMerge);
  remove_dead_nodes(module);
  if (folds) fold_constants(module, FoldingStage::kTarget, constant_evaluator(program.options));
  build_tasks(program);
  // Kernels have their own copies by now. Small constants may yet be needed to work out shapes.
  for (const Node* node : NodeWalk::forwards(module.main.nodes)) {
    for_each_use(*node, [](Value used) {
      if (used.is(Op::kConstant) && !is_small(used)) used.node().attributes = {};
    });
  }
}

Engine compile_for_target(std::shared_ptr<Program> program) {
  camshaft::choose_kernels(*program);
  finish_program(*program);
  return Engine(std::move(program));
}

std::shared_ptr<Program> start_from(PortableProgram portable, const Options& options, TargetCache cache) {
  auto program = std::make_shared<Program>();
  program->portable = std::move(portable);
  program->module = decode_program(program->portable);
  program->options = options;
  program->options.profiles = program->module->profiles;
  program->backend = create_backend(program->options, cache);
  program->target_cache = std::move(cache);
  return program;
}

const PortableProgram& unchanged(const PortableProgram& portable) {
  for (const auto& source : portable.sources) source->require_unchanged();
  return portable;
}

}  // namespace

std::shared_ptr<Program> start_program(std::unique_ptr<Module> module, const Options& options) {
  auto program = std::make_shared<Program>();
  // First, so that an absent device is reported at once.
  program->backend = create_backend(options);
  simplify(*module, options.optimization);
  if (folds_constants(options)) fold_constants(*module, FoldingStage::kPortable, constant_evaluator(options));
  program->options = options;
  program->options.profiles = module->profiles;
  program->portable = encode_program(*module);
  program->module = std::move(module);
  return program;
}

std::shared_ptr<Program> read_program(const std::shared_ptr<const Blob>& blob, const Options& options) {
  const std::shared_ptr<ThreadPool> pool = ThreadPool::shared(options.threads);
  EngineFile file = read_engine_file(blob, *pool);
  Options merged = options;
  merged.optimization = std::min(options.optimization, file.optimization);
  if (!options.precision) merged.precision = file.precision;
  return start_from(std::move(file.program), merged, std::move(file.target_cache));
}

std::shared_ptr<Program> restart_program(const Program& original, const Options& options, TargetCache cache) {
  return start_from(unchanged(original.portable), options, std::move(cache));
}

void choose_kernels(Program& program) { choose_kernels(program, folds_constants(program.options)); }

void finish_program(Program& program) {
  for (auto& [key, value] : program.backend->finish()) program.target_cache.insert_or_assign(key, std::move(value));
}

Engine compile(std::unique_ptr<Module> module, const Options& options) {
  return compile_for_target(start_program(std::move(module), options));
}

Engine open_engine(const std::shared_ptr<const Blob>& blob, const Options& options) {
  return compile_for_target(read_program(blob, options));
}

Engine Engine::load(const std::filesystem::path& path, const Options& options) {
  const std::shared_ptr<const Blob> blob = Blob::map(path);
  return naming_file(path, [&] { return open_engine(blob, options); });
}

Engine Engine::deserialize(std::span<const std::byte> bytes, const Options& options) {
  return open_engine(Blob::copy(bytes), options);
}

std::unique_ptr<Module> portable_module(const Engine& engine) {
  return decode_program(unchanged(engine.program().portable));
}

std::vector<Datum> run_reference(Module& module, std::span<const Datum> inputs) {
  inline_composites(module);
  return reference::evaluate(module, inputs);
}

}  // namespace camshaft

#include "runtime/engine_file.h"
#include "runtime/find_tensor.h"

namespace camshaft {
namespace {

int index_of(const std::vector<TensorInfo>& infos, std::string_view role, std::string_view name) {
  if (const TensorInfo* found = find_tensor(infos, name)) return static_cast<int>(found - infos.data());
  std::vector<std::string> names;
  for (const TensorInfo& info : infos) names.push_back(info.name);
  reject("{} name: expected {}{}, got '{}'", role, names.size() > 1 ? "one of " : "", quote_names(names), name);
}

}  // namespace

void for_each_task(const Block& block, const std::function<void(const Task&)>& visit) {
  for (const Task& task : block.tasks) {
    visit(task);
    for (const Block& region : task.regions) for_each_task(region, visit);
  }
}

void Engine::save(const std::filesystem::path& path) const {
  write_file_atomically(path, [&](const ByteSink& sink) { write_engine_file(*program_, sink); });
}

std::vector<std::byte> Engine::serialize() const {
  std::vector<std::byte> bytes;
  bytes.reserve(weight_bytes() + program_->portable.encoded.size() + (1 << 16));
  write_engine_file(*program_, [&](Bytes piece) { bytes.insert(bytes.end(), piece.begin(), piece.end()); });
  return bytes;
}

const std::vector<TensorInfo>& Engine::inputs() const { return program_->inputs; }
const std::vector<TensorInfo>& Engine::outputs() const { return program_->outputs; }
int Engine::input_index(std::string_view name) const { return index_of(inputs(), "input", name); }
int Engine::output_index(std::string_view name) const { return index_of(outputs(), "output", name); }
const std::vector<CacheAlias>& Engine::aliases() const { return program_->aliases; }
const Options& Engine::options() const { return program_->options; }
const std::map<std::string, std::string>& Engine::metadata() const { return program_->module->metadata; }
size_t Engine::weight_bytes() const { return program_->weight_bytes; }
Context Engine::create_context() const { return Context(*this); }

std::vector<StepInfo> Engine::steps() const {
  std::vector<StepInfo> steps;
  for_each_task(program_->main, [&](const Task& task) {
    if (task.segment) steps.insert(steps.end(), task.segment->steps.begin(), task.segment->steps.end());
    else if (task.node->op != Op::kCheck) steps.push_back(task.step);
  });
  return steps;
}

}  // namespace camshaft

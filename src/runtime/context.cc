#include "base/memory.h"
#include "runtime/execution.h"

namespace camshaft {

Context::Context(const Engine& engine) : execution_(std::make_unique<Execution>(engine)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

const Engine& Context::engine() const { return execution_->engine; }

void Context::set_input(int input, Datum value) { execution_->set_input(input, std::move(value)); }
void Context::bind_output(int output, Tensor buffer) { execution_->bind_output(output, std::move(buffer)); }
void Context::bind_cache(const CacheAlias& alias, const Tensor& buffer, int64_t length) {
  execution_->bind_cache(alias, buffer, length);
}
void Context::set_output_allocator(OutputAllocator allocator) {
  execution_->set_output_allocator(std::move(allocator));
}
void Context::clear_bindings() { execution_->clear_bindings(); }
void Context::select_profile(int profile) { execution_->select_profile(profile); }

Sizes Context::output_shape(int output) const { return execution_->output_shape(output); }
size_t Context::scratch_bytes() const { return execution_->scratch_bytes(); }
MemoryStatistics Context::memory_statistics() const { return execution_->memory_statistics(); }

void Context::set_scratch(Tensor memory, Shortfall shortfall) {
  if (reinterpret_cast<uintptr_t>(memory.data()) % kAlignment != 0)
    reject("scratch memory must be aligned to {} bytes", kAlignment);
  execution_->scratch = std::move(memory);
  execution_->shortfall = shortfall;
}

Device Context::locate(const void* address) const { return execution_->queue->locate(address); }

void Context::set_profiler(Profiler profiler, Timing timing) {
  execution_->profiler = std::move(profiler);
  execution_->timing = timing;
}

void Context::report_deferred_times() { execution_->report_deferred_times(); }
void Context::set_communicator(std::shared_ptr<Communicator> communicator) {
  execution_->ranks = std::move(communicator);
}
void Context::set_debug_listener(DebugListener listener) { execution_->debug_listener = std::move(listener); }
void Context::set_cancellation(std::optional<CancellationToken> token) { execution_->cancellation = std::move(token); }

void Context::run(std::optional<Stream> stream) {
  execution_->queue->use_stream(stream);
  try {
    execution_->enqueue();
  } catch (...) {
    // Kernels may still be reading the caller's memory, and one of them may have the first cause to report.
    synchronize();
    throw;
  }
  synchronize();
}

void Context::enqueue(Stream stream) {
  execution_->queue->use_stream(stream);
  execution_->enqueue();
}

void Context::synchronize() { execution_->synchronize(); }
void Context::signal(Event event) { execution_->queue->signal(event); }

std::vector<double> Context::time_runs(int repeats) {
  execution_->queue->use_stream(std::nullopt);
  return execution_->queue->time(repeats, [&](int /*run*/) { execution_->enqueue(); });
}

const Datum& Context::output(int output) const { return execution_->output(output); }
Datum Context::take_output(int output, bool to_host) { return execution_->take_output(output, to_host); }

}  // namespace camshaft

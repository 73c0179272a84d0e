// Building, loading and running engines, on which camshaft.network builds TensorRT's spelling. Addresses are integers.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "camshaft/onnx_parser.h"
#include "camshaft/runtime.h"
#include "communicators.h"
#include "network_bindings.h"

namespace camshaft::python {
namespace {

using namespace nb::literals;
using Address = uintptr_t;
using Released = nb::call_guard<WithoutGil>;

void* pointer(Address address) { return reinterpret_cast<void*>(address); }
Address address_of(const void* memory) { return reinterpret_cast<Address>(memory); }
std::string type_name(DType dtype) { return std::string(to_string(dtype)); }
std::vector<Sizes> as_list(const ShapeRange& range) { return {range.min, range.opt, range.max}; }

template <class Make>
nb::bytes bytes_from(Make make) {
  std::vector<std::byte> bytes;
  {
    const WithoutGil released;
    bytes = make();
  }
  return nb::bytes(bytes.data(), bytes.size());
}

Profile to_profile(nb::handle ranges) {
  Profile profile;
  for (const auto& [name, range] : nb::cast<std::map<std::string, std::vector<Sizes>>>(ranges)) {
    profile[name] = {range.at(0), range.at(1), range.at(2)};
  }
  return profile;
}

ProgressMonitor to_monitor(nb::handle monitor) {
  if (monitor.is_none()) return {};
  return {to_callback<decltype(ProgressMonitor::phase_start)>(
              monitor,
              [](nb::handle self, const std::string& phase, const std::string& parent, int steps) {
                self.attr("phase_start")(phase, parent.empty() ? nb::none() : to_str(parent), steps);
              }),
          to_callback<decltype(ProgressMonitor::step_complete)>(
              monitor, [](nb::handle self, const std::string& phase,
                          int step) { return !self.attr("step_complete")(phase, step).is(nb::bool_(false)); }),
          to_callback<decltype(ProgressMonitor::phase_finish)>(
              monitor, [](nb::handle self, const std::string& phase) { self.attr("phase_finish")(phase); })};
}

/// Takes None, or a pair of functions over integer addresses.
DeviceAllocator to_allocator(nb::handle functions) {
  if (functions.is_none()) return {};
  return {to_callback<decltype(DeviceAllocator::allocate)>(functions[0],
                                                           [](nb::handle call, size_t bytes, size_t alignment) {
                                                             return pointer(nb::cast<Address>(call(bytes, alignment)));
                                                           }),
          to_callback<decltype(DeviceAllocator::release)>(functions[1], [](nb::handle call, void* memory) {
            // Memory may be let go while an exception is on its way.
            const nb::error_scope pending;
            try {
              call(address_of(memory));
            } catch (nb::python_error& error) {
              error.discard_as_unraisable(call);
            }
          })};
}

BuilderConfig to_config(const nb::dict& settings) {
  const auto number = [&](const char* name) { return nb::cast<int>(settings[name]); };
  const auto flag = [&](const char* name) { return nb::cast<bool>(settings[name]); };
  const auto text = [&](const char* name) { return to_text(settings[name], name); };
  BuilderConfig config{.device = Device::parse(text("device")),
                       .threads = number("threads"),
                       .optimization = static_cast<OptimizationLevel>(number("optimization")),
                       .arch = text("arch"),
                       .tune = flag("tune"),
                       .workspace_limit = nb::cast<std::optional<size_t>>(settings["workspace_limit"]),
                       .refit = static_cast<BuilderConfig::Refit>(number("refit")),
                       .strips_weights = flag("strips_weights"),
                       .forbids_run_time_allocation = flag("forbids_run_time_allocation"),
                       .synchronizes_steps = flag("synchronizes_steps"),
                       .verbosity = static_cast<Verbosity>(number("verbosity")),
                       .progress = to_monitor(settings["progress"]),
                       .max_aux_streams = nb::cast<std::optional<int>>(settings["max_aux_streams"]),
                       .streams_weights = flag("streams_weights"),
                       .shows_unfused_tensors = flag("shows_unfused_tensors"),
                       .kernel_cache = nb::cast<std::shared_ptr<KernelCache>>(settings["kernel_cache"]),
                       .allocator = to_allocator(settings["allocator"]),
                       .more_archs = nb::cast<std::vector<std::string>>(settings["more_archs"])};
  if (!text("precision").empty()) config.precision = parse_precision(text("precision"));
  for (const nb::handle profile : settings["profiles"])
    config.profiles.push_back({to_profile(profile[0]), to_profile(profile[1])});
  return config;
}

nb::bytes build(const Network& network, const nb::dict& settings, nb::handle logger) {
  const Builder builder(to_logger(logger));
  const BuilderConfig config = to_config(settings);
  // Other threads may go on editing the network once the GIL is released.
  const Network snapshot = network.clone();
  return bytes_from([&] { return builder.build(snapshot, config); });
}

LoadedEngine deserialize(const nb::bytes& bytes, const std::string& device, int threads, nb::handle logger,
                         nb::handle allocator) {
  const Runtime runtime(to_logger(logger), {.device = Device::parse(device), .threads = threads},
                        to_allocator(allocator));
  const WithoutGil released;
  return runtime.deserialize(bytes_of(bytes));
}

nb::list describe_bindings(const LoadedEngine& engine) {
  nb::list list;
  for (const BindingInfo& info : engine.bindings()) {
    list.append(nb::make_tuple(info.name, info.is_input, type_name(info.dtype), info.shape, info.is_shape_tensor,
                               static_cast<int>(info.format), info.format_description, info.vectorized_axis,
                               info.vector_size, info.aliased_input));
  }
  return list;
}

nb::list describe_layers(const std::vector<EngineLayer>& layers) {
  nb::list list;
  for (const EngineLayer& layer : layers) {
    nb::list sources;
    for (const EngineLayer::Source& source : layer.sources) {
      sources.append(nb::make_tuple(to_str(source.name), source.kind, source.parameters, source.metadata));
    }
    list.append(nb::make_tuple(to_str(layer.name), layer.operation, sources, layer.output_shapes));
  }
  return list;
}

void bind_kernel_cache(nb::module_& module) {
  nb::class_<KernelCache>(module, "KernelCache")
      .def(nb::init<>())
      .def("add", [](KernelCache& self, const KernelCache& other) { self.add(other.entries()); })
      .def("clear", &KernelCache::clear)
      .def("serialize", [](const KernelCache& self) { return bytes_from([&] { return self.serialize(); }); })
      .def("load", [](KernelCache& self, const nb::bytes& bytes) { self.load(bytes_of(bytes)); });
}

ExecutionContext create_context(const LoadedEngine& engine, uint8_t allocation, bool replays_graphs,
                                std::shared_ptr<KernelCache> cache) {
  const RuntimeConfig config{static_cast<Allocation>(allocation), replays_graphs, std::move(cache)};
  const WithoutGil released;
  return engine.create_context(config);
}

void bind_engine(nb::module_& module) {
  nb::class_<LoadedEngine>(module, "Engine")
      .def_prop_ro("name", &LoadedEngine::name)
      .def_prop_ro("verbosity", [](const LoadedEngine& engine) { return static_cast<int>(engine.verbosity()); })
      .def_prop_ro("is_refittable", &LoadedEngine::is_refittable)
      .def_prop_ro("debug_tensors", &LoadedEngine::debug_tensors)
      .def_prop_ro("profile_count", &LoadedEngine::profile_count)
      .def_prop_ro("aux_stream_count", &LoadedEngine::aux_stream_count)
      .def_prop_ro("weight_bytes", &LoadedEngine::weight_bytes)
      .def_prop_ro("stripped_weight_bytes", &LoadedEngine::stripped_weight_bytes)
      .def_prop_ro("streamable_weight_bytes", &LoadedEngine::streamable_weight_bytes)
      .def_prop_ro("weight_budget", &LoadedEngine::weight_budget)
      .def("automatic_weight_budget", &LoadedEngine::automatic_weight_budget)
      .def("set_weight_budget", &LoadedEngine::set_weight_budget, Released())
      .def("bindings", describe_bindings)
      .def("layers", [](const LoadedEngine& engine) { return describe_layers(engine.layers()); })
      .def("profile_range",
           [](const LoadedEngine& engine, const std::string& name, int profile, bool of_values) {
             return as_list(of_values ? engine.profile_values(name, profile) : engine.profile_shapes(name, profile));
           })
      .def("scratch_bytes", &LoadedEngine::scratch_bytes, "profile"_a.none())
      .def("serialize",
           [](const LoadedEngine& engine, bool strips) { return bytes_from([&] { return engine.serialize(strips); }); })
      .def("create_context", create_context, "allocation"_a, "replays_graphs"_a, "cache"_a.none());

  module.def("build", build, "network"_a, "settings"_a, "logger"_a.none());
  module.def("check",
             [](const Network& network, const nb::dict& settings) { Builder().check(network, to_config(settings)); });
  module.def("deserialize", deserialize, "plan"_a, "device"_a, "threads"_a, "logger"_a.none(), "allocator"_a.none());
  module.def("check_header",
             [](const nb::bytes& bytes) { return static_cast<int>(Runtime::check_header(bytes_of(bytes))); });
  module.def("preferred_device", [] { return to_string(preferred_device()); });
  module.attr("HEADER_BYTES") = Runtime::kHeaderBytes;
}

void set_output_allocator(ExecutionContext& context, const std::string& name, nb::handle allocate, nb::handle notify) {
  if (allocate.is_none()) return context.set_output_allocator(name, std::nullopt);
  context.set_output_allocator(
      name,
      OutputAllocator{
          to_callback<decltype(OutputAllocator::allocate)>(
              allocate,
              [](nb::handle call, const std::string& output, void* current, size_t bytes, size_t alignment,
                 Stream stream) {
                return pointer(
                    nb::cast<Address>(call(output, address_of(current), bytes, alignment, address_of(stream))));
              }),
          to_callback<decltype(OutputAllocator::notify_shape)>(
              notify, [](nb::handle call, const std::string& output, const Sizes& shape) { call(output, shape); })});
}

void set_profiler(ExecutionContext& context, nb::handle report) {
  context.set_profiler(to_callback<ExecutionContext::Profiler>(
      report,
      [](nb::handle call, const std::string& layer, double milliseconds) { call(to_str(layer), milliseconds); }));
}

void set_debug_listener(ExecutionContext& context, nb::handle listen) {
  context.set_debug_listener(to_callback<ExecutionContext::DebugListener>(
      listen, [](nb::handle call, const std::string& name, const Tensor& value, Stream stream) {
        call(address_of(value.data()), type_name(value.dtype()), value.shape(), name, address_of(stream),
             value.device().is_cpu());
      }));
}

void set_communicator(ExecutionContext& context, nb::handle object) {
  context.set_communicator(object.is_none() ? nullptr : to_communicator(object));
}

void set_address(ExecutionContext& context, const std::string& name, Address address, bool is_input) {
  if (is_input) context.set_input_address(name, pointer(address));
  else context.set_output_address(name, pointer(address));
}

void set_aux_streams(ExecutionContext& context, const std::vector<Address>& addresses) {
  std::vector<Stream> streams;
  for (const Address address : addresses) streams.push_back(pointer(address));
  context.set_aux_streams(streams);
}

void bind_context(nb::module_& module) {
  using Self = ExecutionContext;
  nb::class_<Self>(module, "Context")
      .def_prop_rw("profile", &Self::profile, &Self::select_profile)
      .def_prop_rw("debug_sync", &Self::debug_sync, &Self::set_debug_sync)
      .def_prop_rw("unfused_debug_state", &Self::unfused_debug_state, &Self::set_unfused_debug_state)
      .def_prop_rw("persistent_cache_limit", &Self::persistent_cache_limit, &Self::set_persistent_cache_limit)
      .def_prop_rw(
          "trace_verbosity", [](const Self& self) { return static_cast<int>(self.trace_verbosity()); },
          [](Self& self, uint8_t verbosity) { self.set_trace_verbosity(static_cast<Verbosity>(verbosity)); })
      .def("set_aux_streams", set_aux_streams)
      .def("set_input_shape", &Self::set_input_shape)
      .def("missing_shapes", &Self::missing_shapes)
      .def("missing_shape_values", &Self::missing_shape_values)
      .def("infer_shapes", &Self::infer_shapes)
      .def("shape", &Self::shape)
      .def("strides", &Self::strides)
      .def("max_output_bytes", &Self::max_output_bytes)
      .def("set_address", set_address)
      .def("address", [](const Self& self, const std::string& name) { return address_of(self.address(name)); })
      .def("set_output_allocator", set_output_allocator, "name"_a, "allocate"_a.none(), "notify"_a.none())
      .def(
          "set_temporary_allocator",
          [](Self& self, nb::handle functions) { self.set_temporary_allocator(to_allocator(functions)); },
          "functions"_a.none())
      .def("scratch_bytes", &Self::scratch_bytes)
      .def(
          "set_scratch",
          [](Self& self, Address memory, std::optional<size_t> bytes) { self.set_scratch(pointer(memory), bytes); },
          "memory"_a, "size"_a.none())
      .def(
          "enqueue", [](Self& self, Address stream) { self.enqueue(pointer(stream)); }, Released())
      .def("synchronize", &Self::synchronize, Released())
      .def("is_capturable", &Self::is_capturable)
      .def("set_input_consumed_event", [](Self& self, Address event) { self.set_input_consumed_event(pointer(event)); })
      .def("set_communicator", set_communicator, "communicator"_a.none())
      .def("set_profiler", set_profiler, "report"_a.none())
      .def("set_enqueue_emits_profile", &Self::set_enqueue_emits_profile)
      .def("report_to_profiler", &Self::report_to_profiler, Released())
      .def("layers", [](const Self& self) { return describe_layers(self.layers()); })
      .def("set_debug_listener", set_debug_listener, "listen"_a.none())
      .def("set_debug_state", &Self::set_debug_state)
      .def("debug_state", &Self::debug_state);
}

nb::list describe_weights(const Refitter& refitter) {
  nb::list list;
  for (const Refitter::Weights& use : refitter.weights()) {
    list.append(nb::make_tuple(use.name, use.layer, use.role, type_name(use.dtype), use.count));
  }
  return list;
}

void bind_refitter(nb::module_& module) {
  nb::class_<Refitter>(module, "Refitter")
      .def(nb::init<const LoadedEngine&>())
      .def("weights", describe_weights)
      .def("missing", &Refitter::missing)
      .def("set", [](Refitter& self, const std::string& name, nb::handle values) { self.set(name, to_tensor(values)); })
      .def("unset", &Refitter::unset)
      .def("set_from",
           [](Refitter& self, const OnnxParser& parser) { self.set_matching(parser.model().graph.weights); })
      .def("refit", &Refitter::refit, Released());
}

void copy_bytes(Address target, const std::string& target_device, Address source, const std::string& source_device,
                int64_t bytes, Address stream) {
  copy_buffer(Tensor::borrow(DType::kU8, {bytes}, pointer(target), Device::parse(target_device)),
              Tensor::borrow(DType::kU8, {bytes}, pointer(source), Device::parse(source_device)), pointer(stream));
}

struct Memory {
  Tensor bytes;
};

void bind_devices(nb::module_& module) {
  nb::class_<Memory>(module, "Memory")
      .def("__init__", [](Memory* self, const std::string& device,
                          size_t bytes) { new (self) Memory{allocate_buffer(Device::parse(device), bytes)}; })
      .def_prop_ro("address", [](const Memory& self) { return address_of(self.bytes.data()); });
  module.def("copy", copy_bytes, Released());
  module.def(
      "synchronize",
      [](const std::string& device, Address stream) { synchronize(Device::parse(device), pointer(stream)); },
      Released());

  bind_communicators(module);
}

const Bindings kBindings([](nb::module_& core) {
  nb::module_ module = core.def_submodule("execution");
  bind_devices(module);
  bind_context(module);
  bind_kernel_cache(module);
  bind_engine(module);
  bind_refitter(module);
});

}  // namespace
}  // namespace camshaft::python

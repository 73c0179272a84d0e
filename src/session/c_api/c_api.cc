#include "camshaft/c_api.h"

#include <algorithm>

#include "base/format.h"
#include "camshaft/runtime.h"
#include "camshaft/session.h"

struct camshaft_model {
  camshaft::Session session;
};

struct camshaft_context {
  camshaft::Session session;
  camshaft::NamedData inputs;
  std::map<std::string, camshaft::Tensor> bound_outputs;
  camshaft::NamedData results;
  std::string device_name;
};

namespace camshaft {
namespace {

thread_local std::string last_error;

camshaft_status failed(Code code, const char* message) {
  last_error = message;
  return static_cast<camshaft_status>(code);
}

/// No exception may reach a C caller.
template <class Call>
camshaft_status guarded(Call call) {
  try {
    call();
    return 0;
  } catch (const Error& error) {
    return failed(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    return failed(Code::kResourceExhausted, "out of memory");
  } catch (const std::exception& error) {
    return failed(Code::kInternal, error.what());
  }
}

template <class T>
T* given(T* pointer, std::string_view name) {
  if (pointer == nullptr) reject("{} is NULL", name);
  return pointer;
}

Options to_options(const camshaft_options* given_options) {
  Options options;
  if (given_options == nullptr) return options;
  if (given_options->threads < 0) reject("threads: expected 0 or more, got {}", given_options->threads);
  options.threads = given_options->threads;
  if (given_options->device != nullptr) options.device = Device::parse(given_options->device);
  if (given_options->precision != nullptr) options.precision = parse_precision(given_options->precision);
  return options;
}

Tensor to_tensor(const camshaft_tensor& tensor) {
  const std::optional<DType> dtype = dtype_from_name(given(tensor.dtype, "dtype"));
  if (!dtype || dtype == DType::kString) reject("dtype: expected a type of numbers, got '{}'", tensor.dtype);
  if (tensor.rank < 0 || tensor.rank > kMaxRank) reject("rank: expected 0 to {}, got {}", kMaxRank, tensor.rank);
  if (tensor.rank > 0) given(tensor.shape, "shape");
  const Sizes shape(tensor.shape, tensor.shape + tensor.rank);
  if (element_count(shape) > 0) given(tensor.data, "data");
  if (reinterpret_cast<uintptr_t>(tensor.data) % std::min<size_t>(element_size(*dtype), 8) != 0) {
    reject("data is not aligned for {}", tensor.dtype);
  }
  return Tensor::borrow(*dtype, shape, tensor.data, tensor.device ? Device::parse(tensor.device) : Device::cpu());
}

camshaft_tensor_info describe(const std::vector<TensorInfo>& list, size_t index) {
  if (index >= list.size()) fail(Code::kOutOfRange, "index: expected less than {}, got {}", list.size(), index);
  const TensorInfo& info = list[index];
  return {info.name.c_str(), info.dtype ? to_string(*info.dtype).data() : nullptr,
          info.shape ? static_cast<int32_t>(info.shape->size()) : -1, info.shape ? info.shape->data() : nullptr};
}

template <class Bindings>
void bind(Bindings& bindings, const char* name, const camshaft_tensor* tensor) {
  if (tensor == nullptr) bindings.erase(given(name, "name"));
  else bindings.insert_or_assign(given(name, "name"), to_tensor(*tensor));
}

const Datum& result_named(const NamedData& results, const std::string& name) {
  const auto found = results.find(name);
  if (found == results.end()) fail(Code::kNotFound, "the last run gave no output '{}'", name);
  return found->second;
}

void run(camshaft_context& context) {
  context.results.clear();
  const bool stays_on_device =
      std::ranges::any_of(context.bound_outputs, [](const auto& bound) { return !bound.second.device().is_cpu(); });
  NamedData results = context.session.run(context.inputs, {.keep_on_device = stays_on_device});
  for (const auto& [name, target] : context.bound_outputs) {
    const Datum& result = result_named(results, name);
    if (result.as_tensor().dtype() != target.dtype() || result.tensor.shape() != target.shape()) {
      reject("output '{}' is {}, but was bound as {}", name, describe_type(result.tensor), describe_type(target));
    }
    copy_buffer(target, result.tensor);
    results[name] = target;
  }
  for (auto& [name, result] : results) {
    if (!result.tensor.device().is_cpu() && !context.bound_outputs.contains(name))
      result = copy_to(result.tensor, Device::cpu());
  }
  context.results = std::move(results);
}

}  // namespace
}  // namespace camshaft

using camshaft::given;
using camshaft::guarded;

const char* camshaft_version() { return camshaft::version().data(); }
const char* camshaft_last_error() { return camshaft::last_error.c_str(); }

camshaft_status camshaft_model_open(const char* path, const camshaft_options* options, camshaft_model** model) {
  return guarded([&] {
    *given(model, "model") = nullptr;
    *model = new camshaft_model{
        camshaft::Session(std::filesystem::path(given(path, "path")), camshaft::to_options(options))};
  });
}

camshaft_status camshaft_model_from_bytes(const void* bytes, size_t size, const camshaft_options* options,
                                          camshaft_model** model) {
  return guarded([&] {
    *given(model, "model") = nullptr;
    const std::span span(static_cast<const std::byte*>(given(bytes, "bytes")), size);
    *model = new camshaft_model{camshaft::Session(span, camshaft::to_options(options))};
  });
}

camshaft_status camshaft_model_save(const camshaft_model* model, const char* engine_path) {
  return guarded([&] { given(model, "model")->session.save(given(engine_path, "engine_path")); });
}

void camshaft_model_free(camshaft_model* model) { delete model; }

size_t camshaft_model_input_count(const camshaft_model* model) { return model ? model->session.inputs().size() : 0; }
size_t camshaft_model_output_count(const camshaft_model* model) { return model ? model->session.outputs().size() : 0; }

camshaft_status camshaft_model_input(const camshaft_model* model, size_t index, camshaft_tensor_info* info) {
  return guarded([&] { *given(info, "info") = camshaft::describe(given(model, "model")->session.inputs(), index); });
}

camshaft_status camshaft_model_output(const camshaft_model* model, size_t index, camshaft_tensor_info* info) {
  return guarded([&] { *given(info, "info") = camshaft::describe(given(model, "model")->session.outputs(), index); });
}

camshaft_status camshaft_context_create(const camshaft_model* model, camshaft_context** context) {
  return guarded([&] {
    *given(context, "context") = nullptr;
    const camshaft::Session& session = given(model, "model")->session;
    *context = new camshaft_context{.session = session, .device_name = to_string(session.options().device)};
  });
}

void camshaft_context_free(camshaft_context* context) { delete context; }

camshaft_status camshaft_context_bind_input(camshaft_context* context, const char* name,
                                            const camshaft_tensor* tensor) {
  return guarded([&] { camshaft::bind(given(context, "context")->inputs, name, tensor); });
}

camshaft_status camshaft_context_bind_output(camshaft_context* context, const char* name,
                                             const camshaft_tensor* tensor) {
  return guarded([&] { camshaft::bind(given(context, "context")->bound_outputs, name, tensor); });
}

camshaft_status camshaft_context_run(camshaft_context* context) {
  return guarded([&] { camshaft::run(*given(context, "context")); });
}

camshaft_status camshaft_context_output(const camshaft_context* context, const char* name, camshaft_tensor* tensor) {
  return guarded([&] {
    const camshaft::Tensor& result =
        camshaft::result_named(given(context, "context")->results, given(name, "name")).as_tensor();
    if (result.dtype() == camshaft::DType::kString)
      camshaft::fail(camshaft::Code::kUnimplemented, "output '{}' holds strings", name);
    *given(tensor, "tensor") = {to_string(result.dtype()).data(), result.rank(), result.shape().data(), result.data(),
                                result.device().is_cpu() ? nullptr : context->device_name.c_str()};
  });
}

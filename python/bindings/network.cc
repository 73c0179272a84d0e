// The network's handles, on which camshaft.network builds TensorRT's spelling. Options travel by name.
#include "camshaft/network.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "camshaft/onnx_parser.h"
#include "camshaft/plugin_layer.h"
#include "frontend/network/editor.h"
#include "network_bindings.h"

namespace camshaft::python {
namespace {

using namespace nb::literals;

struct FieldReader {
  nb::object operator()(network::Choice choice) const { return nb::int_(*choice.value); }
  nb::object operator()(const DType* dtype) const { return nb::cast(std::string(to_string(*dtype))); }
  nb::object operator()(const Tensor* weights) const { return to_python(*weights); }
  template <class T>
  nb::object operator()(const T* value) const {
    return nb::cast(*value);
  }
};

struct FieldWriter {
  std::string_view name;
  nb::handle value;

  void operator()(network::Choice choice) const { (*this)(choice.value); }
  void operator()(DType* dtype) const { *dtype = to_dtype(value); }
  void operator()(Tensor* weights) const { *weights = value.is_none() ? Tensor() : to_tensor(value); }
  template <class T>
  void operator()(T* target) const {
    if (!nb::try_cast(value, *target)) reject("{}: cannot be {}", name, nb::repr(value).c_str());
  }
};

LayerOptions with_values(LayerOptions options, const nb::dict& values) {
  for (const auto item : values) {
    const network::Field& field = network::type_of(options.kind()).field_named(to_text(item.first, "option"));
    options = with_field(options, field, [&](network::FieldPointer target) {
      std::visit(FieldWriter{field.name, item.second}, target);
    });
  }
  return options;
}

Layer add_layer(const Network& network, uint8_t kind, const LayerInputs& inputs, const nb::dict& values,
                const NetworkRegion* region) {
  const LayerOptions options = with_values(network::type_of(static_cast<LayerKind>(kind)).copy(nullptr), values);
  return region ? network.layer(network.editor().add_layer(options, inputs, region->index()))
                : network.add_layer(options, inputs);
}

Layer add_plugin(const Network& network, const std::string& name, const LayerInputs& inputs,
                 const nb::dict& attributes) {
  layers::Plugin options{.operator_name = name};
  for (const auto [key, value] : attributes) {
    OperatorAttribute& attribute = options.attributes[to_text(key, "attribute")];
    if (nb::isinstance<nb::int_>(value)) attribute = nb::cast<int64_t>(value);
    else if (nb::isinstance<nb::float_>(value)) attribute = nb::cast<double>(value);
    else if (nb::isinstance<nb::str>(value)) attribute = nb::cast<std::string>(value);
    else if (Sizes integers; nb::isinstance<nb::list>(value) && nb::try_cast(value, integers, false))
      attribute = integers;
    else attribute = to_tensor(value).clone();
  }
  return network.add_layer(options, inputs);
}

nb::object get_option(const Layer& layer, const std::string& name) {
  const LayerOptions options = layer.editor().completed_options(layer.index());
  return std::visit(FieldReader(), network::type_of(layer.kind()).field_named(name).in(options));
}

void bind_tensor(nb::module_& module) {
  nb::class_<NetworkTensor>(module, "Tensor")
      .def_prop_ro("index", &NetworkTensor::index)
      .def_prop_rw("name", &NetworkTensor::name, &NetworkTensor::set_name)
      .def_prop_rw(
          "dtype", [](const NetworkTensor& tensor) { return std::string(to_string(tensor.dtype())); },
          [](const NetworkTensor& tensor, nb::handle dtype) { tensor.set_dtype(to_dtype(dtype)); })
      .def_prop_rw("shape", &NetworkTensor::shape, &NetworkTensor::set_shape)
      .def_prop_rw("allowed_formats", &NetworkTensor::allowed_formats, &NetworkTensor::set_allowed_formats)
      .def_prop_rw("is_debug", &NetworkTensor::is_debug, &NetworkTensor::set_debug)
      .def_prop_ro("is_network_input", &NetworkTensor::is_network_input)
      .def_prop_ro("is_network_output", &NetworkTensor::is_network_output)
      .def_prop_ro("is_shape_tensor", &NetworkTensor::is_shape_tensor)
      .def_prop_ro("is_execution_tensor", &NetworkTensor::is_execution_tensor)
      .def("axis_name", &NetworkTensor::axis_name)
      .def("set_axis_name", &NetworkTensor::set_axis_name);
}

void bind_layer(nb::module_& module) {
  nb::class_<Layer>(module, "Layer")
      .def_prop_ro("index", &Layer::index)
      .def_prop_ro("kind", [](const Layer& layer) { return static_cast<int>(layer.kind()); })
      .def_prop_ro("region", [](const Layer& layer) { return layer.editor().network().layers[layer.index()].region; })
      .def_prop_rw("name", &Layer::name, &Layer::set_name)
      .def_prop_rw("metadata", &Layer::metadata, &Layer::set_metadata)
      .def("inputs", &Layer::inputs)
      .def("outputs", &Layer::outputs)
      .def("set_input", &Layer::set_input, "index"_a, "tensor"_a.none())
      .def("get", get_option, nb::sig("def get(self, name: str, /) -> typing.Any"))
      .def("set",
           [](const Layer& layer, const nb::dict& values) { layer.set_options(with_values(layer.options(), values)); });

  nb::class_<NetworkRegion>(module, "Region").def_prop_rw("name", &NetworkRegion::name, &NetworkRegion::set_name);
}

void bind_network(nb::module_& module) {
  nb::class_<Network>(module, "Network")
      .def(
          "__init__", [](Network* self, nb::handle logger) { new (self) Network(to_logger(logger)); },
          "logger"_a.none())
      .def_prop_rw("name", &Network::name, &Network::set_name)
      .def("add_input", [](const Network& network, const std::string& name, nb::handle dtype,
                           const Sizes& shape) { return network.add_input(name, to_dtype(dtype), shape); })
      .def("add_layer", add_layer, "kind"_a, "inputs"_a, "options"_a, "region"_a.none())
      .def("add_plugin", add_plugin)
      .def("add_region",
           [](const Network& network, bool is_loop) {
             return is_loop ? NetworkRegion(network.add_loop()) : NetworkRegion(network.add_conditional());
           })
      .def("require_own", [](const Network& network, const NetworkTensor& tensor) { network.editor().own(tensor); })
      .def("mark_output", &Network::mark_output)
      .def("mark_shape_output", &Network::mark_shape_output)
      .def("unmark_output", &Network::unmark_output)
      .def("remove_tensor", &Network::remove_tensor)
      .def("set_weights_name", [](const Network& network, nb::handle weights,
                                  const std::string& name) { network.set_weights_name(to_tensor(weights), name); })
      .def("set_refittable", &Network::set_refittable)
      .def("is_refittable", &Network::is_refittable)
      .def_prop_ro("input_count", &Network::input_count)
      .def_prop_ro("output_count", &Network::output_count)
      .def_prop_ro("layer_count", &Network::layer_count)
      .def("input", &Network::input)
      .def("output", &Network::output)
      .def("layer", &Network::layer);

  module.def(
      "unpack_weights",
      [](nb::handle dtype, int64_t count, const nb::bytes& packed) {
        return to_python(borrow_weights(to_dtype(dtype), count, bytes_of(packed)).clone());
      },
      nb::sig("def unpack_weights(dtype: str, count: int, packed: bytes, /) -> typing.Any"));
}

void replace_weights(OnnxParser& parser, const std::string& name, const nb::bytes& packed) {
  const auto found = parser.model().graph.weights.find(name);
  if (found == parser.model().graph.weights.end()) fail(Code::kNotFound, "the model has no initializer '{}'", name);
  Tensor& weights = found->second;
  weights = borrow_weights(weights.dtype(), weights.size(), bytes_of(packed)).reshaped(weights.shape()).clone();
}

void bind_parser(nb::module_& module) {
  nb::class_<ParserError>(module, "ParserError")
      .def_prop_ro("code", [](const ParserError& error) { return static_cast<int>(error.code); })
      .def_ro("message", &ParserError::message)
      .def_ro("node", &ParserError::node)
      .def_ro("node_name", &ParserError::node_name)
      .def_ro("op_type", &ParserError::op_type);
  nb::class_<OnnxParser>(module, "OnnxModel")
      .def("__init__",
           [](OnnxParser* self, const std::string& path) { new (self) OnnxParser(std::filesystem::path(path)); })
      .def("__init__", [](OnnxParser* self, const nb::bytes& bytes,
                          const std::string& path) { new (self) OnnxParser(bytes_of(bytes), path); })
      .def_static("supports_operator", &OnnxParser::supports_operator)
      .def("replace_weights", replace_weights)
      .def("add_to", &OnnxParser::add_to);
}

const Bindings kBindings([](nb::module_& core) {
  nb::module_ module = core.def_submodule("network");
  bind_tensor(module);
  bind_layer(module);
  bind_network(module);
  bind_parser(module);
});

}  // namespace
}  // namespace camshaft::python

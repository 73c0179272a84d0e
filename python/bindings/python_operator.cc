#include "python_operator.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace camshaft::python {
namespace {

nb::object call(const std::shared_ptr<PyObject>& function, const nb::list& arguments,
                const OperatorAttributes& attributes) {
  nb::dict keywords;
  for (const auto& [name, attribute] : attributes) {
    const auto convert = []<class T>(const T& value) {
      if constexpr (std::is_same_v<T, Tensor>) return to_python(value.clone());
      else return nb::cast(value);
    };
    keywords[name.c_str()] = std::visit(convert, attribute);
  }
  return nb::handle(function.get())(*arguments, **keywords);
}

auto wrap_run(nb::handle function) {
  return [held = keep_alive(function)](std::span<const Tensor> inputs, const OperatorAttributes& attributes) {
    const nb::gil_scoped_acquire acquired;
    // Both ways are copies, since the function may keep an array or change it later.
    nb::list arrays;
    for (const Tensor& input : inputs) arrays.append(to_python(input.clone()));
    const nb::object returned = call(held, arrays, attributes);
    std::vector<Tensor> results;
    for (const nb::handle result : PyTuple_Check(returned.ptr()) ? returned : nb::make_tuple(returned)) {
      results.push_back(to_tensor(result).clone());
    }
    return results;
  };
}

auto wrap_infer(nb::handle function) {
  return [held = keep_alive(function)](std::span<const OperandType> inputs, const OperatorAttributes& attributes) {
    const nb::gil_scoped_acquire acquired;
    nb::list types;
    for (const OperandType& input : inputs) types.append(nb::make_tuple(to_numpy_dtype(input.dtype), input.shape));
    std::vector<OperandType> results;
    for (const nb::handle type : call(held, types, attributes))
      results.push_back({to_dtype(type[0]), nb::cast<Sizes>(type[1])});
    return results;
  };
}

}  // namespace

std::shared_ptr<const Operator> to_operator(nb::handle definition) {
  const auto outputs = nb::cast<uint16_t>(definition.attr("outputs"));
  Operator wrapped = {.name = to_text(definition.attr("name"), "name"),
                      .inputs = std::vector<std::string>(nb::cast<uint16_t>(definition.attr("inputs"))),
                      .outputs = std::vector<std::string>(outputs),
                      .run = wrap_run(definition.attr("run")),
                      .has_effects = nb::cast<bool>(definition.attr("has_effects"))};
  if (!definition.attr("infer").is_none()) {
    wrapped.infer = wrap_infer(definition.attr("infer"));
  } else if (!wrapped.inputs.empty()) {
    wrapped.infer = [outputs](std::span<const OperandType> inputs, const OperatorAttributes&) {
      return std::vector(outputs, inputs[0]);
    };
  }
  return std::make_shared<const Operator>(std::move(wrapped));
}

}  // namespace camshaft::python

#include "base/convert.h"
#include "inputs.h"
#include "interrupt.h"
#include "npy.h"
#include "terminal.h"

namespace camshaft::cli {
namespace {

constexpr int64_t kValuesShown = 10;

/// Members of a sequence become NAME.0, NAME.1..., and a map NAME.keys and NAME.values.
void flatten(const std::string& name, const Datum& datum, Arrays& arrays) {
  if (datum.kind == Datum::Kind::kTensor && !arrays.emplace(name, datum.tensor).second) {
    reject("two results would both be stored as '{}'; pick one with --fetch", name);
  }
  for (size_t i = 0; i < datum.items.size(); ++i) {
    const std::string part = datum.kind == Datum::Kind::kMap ? (i == 0 ? "keys" : "values") : std::to_string(i);
    flatten(name + "." + part, datum.items[i], arrays);
  }
}

std::string format_values(const Tensor& tensor) {
  const Tensor head = Tensor::borrow(tensor.dtype(), {std::min(tensor.size(), kValuesShown)}, tensor.data());
  std::string text;
  if (head.dtype() == DType::kString) {
    text = join(head.values<std::string>(), " ", [](const std::string& value) { return "'" + value + "'"; });
  } else if (is_complex(head.dtype())) {
    const auto show = [](auto value) { return format("{:.6g}{:+.6g}j", value.real(), value.imag()); };
    text = head.dtype() == DType::kC64 ? join(head.values<std::complex<float>>(), " ", show)
                                       : join(head.values<std::complex<double>>(), " ", show);
  } else if (is_float(head.dtype())) {
    text = join(to_doubles(head), " ", [](double value) { return format("{:.6g}", value); });
  } else {
    text = join(to_integers(head), " ", [&](int64_t value) {
      return head.dtype() == DType::kU64 ? std::to_string(static_cast<uint64_t>(value)) : std::to_string(value);
    });
  }
  return head.size() < tensor.size() ? text + " ..." : text;
}

}  // namespace

void run_command(const Arguments& arguments) {
  const Session session = open_session(arguments);
  Arrays arrays;
  for (const auto& [name, result] : session.run(read_inputs(arguments, session), {.outputs = arguments.outputs})) {
    flatten(name, result, arrays);
  }
  if (!arguments.output_file.empty()) write_file(arguments.output_file, write_npz(arrays));
  Table rows;
  for (const auto& [name, tensor] : arrays) rows.push_back({name, describe_type(tensor), format_values(tensor)});
  print_table("<<<", rows);
}

}  // namespace camshaft::cli

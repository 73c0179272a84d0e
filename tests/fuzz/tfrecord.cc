#include <cstdlib>

#include "camshaft/tf/record.h"
#include "fuzz.h"
#include "ops/emit.h"
#include "reference/evaluator.h"
#include "scratch_file.h"

namespace camshaft {
namespace {

void parse_example(const std::string& record, DType dtype) {
  Module module;
  const Values inputs = {module.add_constant(Tensor::of(std::vector{record})),
                         module.add_constant(Tensor::scalar(std::string("x")))};
  const std::vector<Type> types = {{dtype, {module.new_symbol()}}, {DType::kI64, {1}}};
  module.add_output("values", ops::host_call(module, "read_example_feature", inputs, types)[0]);
  reference::evaluate(module, {});
}

}  // namespace
}  // namespace camshaft

// The input is read as a tf.train.Example in a sound record, which is followed by the input itself as more records.
void camshaft::fuzz(Bytes input) {
  tf::RecordReader reader(scratch_file("records", tf::encode_record(input).append(as_text(input))));
  const std::optional<std::string> record = reader.next();
  if (record != as_text(input)) std::abort();
  for (const DType dtype : {DType::kString, DType::kF32, DType::kI64})
    ignoring_errors([&] { parse_example(*record, dtype); });
  for (std::vector<std::byte> buffer(256); reader.next(buffer) && reader.next();) {
  }
}

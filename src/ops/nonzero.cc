#include "ops/nonzero.h"

#include <algorithm>

#include "ir/host_operation.h"
#include "ops/emit.h"
#include "ops/math.h"

namespace camshaft::ops {
namespace {

std::vector<Datum> run_nonzero(const HostCall& call) {
  const Tensor& mask = call.tensor(0);
  const std::span<const bool> flags = mask.values<const bool>();
  const int64_t count = std::ranges::count(flags, true);
  const Tensor result = Tensor::uninitialized(DType::kI64, {mask.rank(), count});
  const std::span<int64_t> positions = result.values<int64_t>();
  int64_t found = 0;
  for (int64_t offset = 0; found < count; ++offset) {
    if (!flags[offset]) continue;
    int64_t rest = offset;
    for (int axis = mask.rank() - 1; axis >= 0; --axis) {
      positions[axis * count + found] = rest % mask.shape()[axis];
      rest /= mask.shape()[axis];
    }
    ++found;
  }
  return {result};
}

const HostOperationRegistration kNonzero("nonzero", {.run = run_nonzero});

}  // namespace

Value nonzero(Value x) {
  Module& module = x.module();
  const Value mask =
      x.dtype() == DType::kString ? ~equal(x, constant(module, Tensor(DType::kString, {}))) : cast(x, DType::kBool);
  const Dim size = product(x.shape());
  const Dim count = module.new_symbol("", 0, std::min(size.upper(), Module::kMaxSize), size.hint());
  return host_call(module, "nonzero", {mask}, {Type{.dtype = DType::kI64, .shape = {x.rank(), count}}})[0];
}

}  // namespace camshaft::ops

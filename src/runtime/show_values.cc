// Shows a listener the values that kernels leave in memory.
#include "base/convert.h"
#include "runtime/execution.h"

namespace camshaft {

void Execution::show_values(const Segment& segment, size_t kernel, const Frame& frame) {
  const auto [first, last] = segment.stored_values.equal_range(kernel);
  for (auto entry = first; entry != last; ++entry) {
    const Segment::StoredValue& value = entry->second;
    const View& view = value.view;
    const int64_t elements = frame[segment.buffer_bytes[view.buffer]] / static_cast<int64_t>(element_size(value.dtype));
    const Tensor buffer = Tensor::borrow(value.dtype, {elements}, frame.addresses[view.buffer], device_);
    const Tensor on_host = device_.is_cpu() ? buffer : transferred(buffer, Device::cpu());
    value_listener(value.name, gather_strided(on_host, evaluate(view.shape, symbols_), evaluate(view.strides, symbols_),
                                              size(view.offset)));
  }
}

}  // namespace camshaft

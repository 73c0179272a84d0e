#include "frontend/network/formats.h"

#include <algorithm>

#include "base/convert.h"
#include "base/memory.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::network {
namespace {

enum class Order : uint8_t { kRowMajor, kBlocked, kChannelsLast, kOnlyForDla };

struct FormatTraits {
  Order order;
  int vector_size = 1;
  int spatial_rank = 2;
};

constexpr FormatTraits kFormats[] = {
    {Order::kRowMajor},           {Order::kBlocked, 2},  {Order::kChannelsLast, 8},    {Order::kBlocked, 4},
    {Order::kOnlyForDla},         {Order::kBlocked, 32}, {Order::kChannelsLast, 8, 3}, {Order::kBlocked, 32, 3},
    {Order::kChannelsLast},       {Order::kOnlyForDla},  {Order::kOnlyForDla},         {Order::kChannelsLast, 16},
    {Order::kChannelsLast, 1, 3},
};

const FormatTraits& traits_of(const Layout& layout) { return kFormats[static_cast<int>(layout.format)]; }
bool is_blocked(const Layout& layout) { return traits_of(layout).order == Order::kBlocked; }
int64_t padded_channels(const Layout& layout) { return round_up<int64_t>(layout.channels, layout.vector_size()); }

/// Replaces the channel entry of a list with one per axis.
template <class T>
std::vector<T> in_stored_order(const Layout& layout, std::vector<T> list, T blocks, T last) {
  if (layout.format == TensorFormat::kLinear) return list;
  const auto channel = list.begin() + layout.channel_axis(list.size());
  if (is_blocked(layout)) *channel = std::move(blocks);
  else list.erase(channel);
  list.push_back(std::move(last));
  return list;
}

}  // namespace

Layout Layout::choose(const TensorRecord& tensor, const Shape& shape) {
  for (size_t index = 0; index < std::size(kFormats); ++index) {
    if ((tensor.allowed_formats >> index & 1) == 0 || kFormats[index].order == Order::kOnlyForDla) continue;
    const Layout layout{static_cast<TensorFormat>(index)};
    if (layout.format == TensorFormat::kLinear) return layout;
    const int axis = layout.channel_axis(shape.size());
    if (axis >= 0 && shape[axis].is_constant()) return {layout.format, shape[axis].value()};
  }
  reject(
      "no allowed format suits tensor '{}': those for DLA are not supported, and the others need spatial axes and a "
      "fixed number of channels",
      tensor.name);
}

int Layout::vector_size() const { return traits_of(*this).vector_size; }
int Layout::channel_axis(size_t rank) const { return static_cast<int>(rank) - traits_of(*this).spatial_rank - 1; }

std::string Layout::description() const {
  if (format == TensorFormat::kLinear) return "row-major";
  return (is_blocked(*this) ? "channels in blocks of " : "channels last, padded to a multiple of ") +
         std::to_string(vector_size());
}

Sizes Layout::stored_shape(Sizes logical) const {
  const int64_t padded = padded_channels(*this);
  return in_stored_order(*this, std::move(logical), padded / vector_size(), is_blocked(*this) ? vector_size() : padded);
}

std::vector<std::string> Layout::stored_axis_names(std::vector<std::string> logical) const {
  return in_stored_order<std::string>(*this, std::move(logical), "", "");
}

Sizes Layout::logical_shape(Sizes stored) const {
  if (format == TensorFormat::kLinear) return stored;
  const int axis = channel_axis(stored.size() - (is_blocked(*this) ? 1 : 0));
  if (axis < 0) fail(Code::kDataLoss, "the shape {} does not fit its format", to_string(stored));
  stored.pop_back();
  if (is_blocked(*this)) stored[axis] = channels;
  else stored.insert(stored.begin() + axis, channels);
  return stored;
}

Sizes Layout::strides(const Sizes& logical) const {
  Sizes strides = dense_strides(stored_shape(logical));
  if (format == TensorFormat::kLinear) return strides;
  strides.pop_back();
  for (int64_t& stride : strides) stride /= vector_size();
  if (!is_blocked(*this)) strides.insert(strides.begin() + channel_axis(logical.size()), 1);
  return strides;
}

Value Layout::load(Value stored) const {
  if (format == TensorFormat::kLinear) return stored;
  const int axis = channel_axis(stored.rank() - (is_blocked(*this) ? 1 : 0));
  Value x = ops::move_axis(stored, -1, is_blocked(*this) ? axis + 1 : axis);
  if (is_blocked(*this)) {
    Shape merged = x.shape();
    *merged.erase(merged.begin() + axis) = padded_channels(*this);
    x = ops::reshape(x, merged);
  }
  return ops::slice(x, axis, 0, channels);
}

Value Layout::store(Value logical) const {
  if (format == TensorFormat::kLinear) return logical;
  const int axis = channel_axis(logical.rank());
  Shape padding(logical.rank(), 0);
  padding[axis] = padded_channels(*this) - channels;
  const Value x = ops::pad(logical, Shape(logical.rank(), 0), padding);
  if (!is_blocked(*this)) return ops::move_axis(x, axis, -1);
  Shape split = x.shape();
  split[axis] = vector_size();
  split.insert(split.begin() + axis, padded_channels(*this) / vector_size());
  return ops::move_axis(ops::reshape(x, split), axis + 1, -1);
}

}  // namespace camshaft::network

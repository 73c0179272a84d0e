#include "frontend/network/manifest.h"

#include <charconv>
#include <limits>

namespace camshaft::network {
namespace {

constexpr const char* kKey = "camshaft.network";

/// Reads or writes the same description: a number and a space for each value, and after a text's length its bytes.
class Archive {
 public:
  Archive() = default;
  explicit Archive(std::string_view text) : is_reading_(true), unread_(text) {}
  const std::string& written() const { return written_; }

  template <class... Ts>
  void operator()(Ts&... values) {
    (transfer(values), ...);
  }

 private:
  int64_t number(int64_t value, int64_t lowest, int64_t highest) {
    if (!is_reading_) {
      written_ += std::to_string(value) + ' ';
      return value;
    }
    const auto [end, error] = std::from_chars(unread_.begin(), unread_.end(), value);
    if (error != std::errc() || end == unread_.end() || value < lowest || value > highest) damaged();
    unread_.remove_prefix(end + 1 - unread_.begin());
    return value;
  }

  size_t count(size_t size) { return number(static_cast<int64_t>(size), 0, std::ssize(unread_)); }
  [[noreturn]] static void damaged() { fail(Code::kDataLoss, "the engine's description of its network is damaged"); }

  template <class Enum>
  void choice(Enum& value, Enum last) {
    value = static_cast<Enum>(number(static_cast<int64_t>(value), 0, static_cast<int64_t>(last)));
  }

  void transfer(int64_t& value) { value = number(value, Dim::kLowest, Dim::kHighest); }
  void transfer(bool& value) { choice(value, true); }
  void transfer(DType& value) { choice(value, DType::kString); }
  void transfer(Verbosity& value) { choice(value, Verbosity::kDetailed); }

  void transfer(std::string& text) {
    const size_t size = count(text.size());
    if (!is_reading_) {
      written_ += text;
      return;
    }
    if (size > unread_.size()) damaged();
    text = unread_.substr(0, size);
    unread_.remove_prefix(size);
  }

  template <class T>
  void transfer(std::vector<T>& list) {
    list.resize(count(list.size()));
    for (T& item : list) transfer(item);
  }

  template <class T>
  void transfer(std::map<std::string, T>& map) {
    std::vector<std::string> keys;
    for (const auto& entry : map) keys.push_back(entry.first);
    transfer(keys);
    for (const std::string& key : keys) transfer(map[key]);
  }

  void transfer(Layout& layout) {
    choice(layout.format, TensorFormat::kDhwc);
    layout.channels = number(layout.channels, 0, Module::kMaxSize);
  }

  void transfer(ShapeRange& range) { (*this)(range.min, range.opt, range.max); }
  void transfer(OptimizationProfile& profile) { (*this)(profile.shapes, profile.values); }
  void transfer(BindingNote& note) { (*this)(note.layout, note.is_shape_tensor, note.aliased_input); }
  void transfer(WeightsUse& use) { (*this)(use.name, use.layer, use.role, use.dtype, use.count); }
  void transfer(LayerNote& note) { (*this)(note.parameters, note.metadata); }
  void transfer(Manifest& m) {
    (*this)(m.name, m.verbosity, m.is_refittable, m.is_stripped, m.synchronizes_steps, m.profiles, m.bindings,
            m.debug_tensors, m.weights, m.layers);
    // Version 0.1.0 wrote no more.
    if (is_reading_ && unread_.empty()) return;
    m.max_aux_streams = number(m.max_aux_streams, -1, std::numeric_limits<int>::max());
    (*this)(m.streams_weights, m.shows_unfused_tensors);
  }

  bool is_reading_ = false;
  std::string_view unread_;
  std::string written_;
};

}  // namespace

void Manifest::save(std::map<std::string, std::string>& metadata) const {
  Manifest copy = *this;
  Archive archive;
  archive(copy);
  metadata[kKey] = archive.written();
}

std::optional<Manifest> Manifest::load(const std::map<std::string, std::string>& metadata) {
  const auto text = metadata.find(kKey);
  if (text == metadata.end()) return std::nullopt;
  Manifest manifest;
  Archive archive(text->second);
  archive(manifest);
  return manifest;
}

}  // namespace camshaft::network

#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "camshaft/tf/types.h"

namespace camshaft::tf {

class AttrValue;
using Attrs = std::map<std::string, AttrValue, std::less<>>;
struct FunctionName;

/// The value of an operation's attribute. It is kept in its serialized form, so large tensors are not copied.
///
/// The types of values, and of the members of lists, are std::string, int64_t, float, bool, DataType, PartialShape,
/// Tensor and FunctionName.
class AttrValue {
 public:
  /// The numbers are those of the message's fields.
  enum class Kind : uint8_t {
    kNone,
    kString = 2,
    kInt,
    kFloat,
    kBool,
    kType,
    kShape,
    kTensor,
    kPlaceholder,
    kFunction
  };

  struct Metadata {
    /// For a list, that of its members: kNone if it is empty.
    Kind kind = Kind::kNone;
    /// Absent unless it is a list.
    std::optional<size_t> list_size;
    /// The bytes of all strings or the sizes in all shapes. Absent for other kinds, and for one unknown rank.
    std::optional<size_t> total_size;
  };

  AttrValue() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  AttrValue(const std::string& value);
  AttrValue(const char* value) : AttrValue(std::string(value)) {}
  AttrValue(int64_t value);
  AttrValue(int value) : AttrValue(int64_t{value}) {}
  AttrValue(double value);
  AttrValue(bool value);
  AttrValue(DataType value);
  AttrValue(const PartialShape& value);
  AttrValue(const Tensor& value);
  AttrValue(const FunctionName& value);
  template <class T>
  AttrValue(const TensorOf<T>& value) : AttrValue(value, data_type_of<T>()) {}
  template <class T>
  AttrValue(const std::vector<T>& values);
  // NOLINTEND(google-explicit-constructor)
  /// A tensor of a quantized type.
  AttrValue(const Tensor& value, DataType type);

  /// From a serialized AttrValue. The bytes are copied unless `owner` keeps them alive.
  static AttrValue parse(std::span<const std::byte> bytes, std::shared_ptr<const void> owner = nullptr);
  std::span<const std::byte> serialized() const { return bytes_; }

  Metadata metadata() const;
  /// Each throws if the value is of another kind.
  template <class T>
  T as() const;
  template <class T>
  std::vector<T> as_list() const;
  /// Inside a function, the name of the function's attribute that this value stands for.
  std::optional<std::string> placeholder() const;

 private:
  static AttrValue owning(std::string bytes);

  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
};

struct FunctionName {
  std::string name;
  Attrs attrs;
};

/// As an OpDef spells it: "int", "shape", "func".
std::string_view to_string(AttrValue::Kind kind);

}  // namespace camshaft::tf

// What an operation or function takes and gives: TensorFlow's OpDef.
#pragma once

#include "base/file.h"
#include "camshaft/tf/attr_value.h"

namespace camshaft::tf {

struct Argument {
  std::string name;
  /// At most one of these three gives the type.
  std::optional<DataType> type;
  std::string type_attr;
  std::string type_list_attr;
  /// Names the length of a list of one type.
  std::string number_attr;
  /// A variable itself, rather than its value.
  bool is_ref = false;
};

struct AttrDef {
  std::string name;
  /// Such as "int" or "list(type)".
  std::string kind;
  std::optional<AttrValue> fallback;
};

struct Signature {
  std::string name;
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  std::vector<AttrDef> attrs;

  /// Reads the notation of the operation tables:
  ///
  ///   values:N*T axis:Tidx ref:&T args:*Tin -> output:T index:Int64; Tidx=Int32 padding:string mode='SAME' pad=false
  ///
  /// An argument has a DataType's name or an attribute's, a count before `*`, or after a bare `*` a list of types.
  /// Attributes that arguments mention need no entry unless they have a default, and a default implies its kind.
  static Signature from_notation(std::string name, std::string_view text);
  /// From and to a serialized OpDef.
  static Signature parse(Bytes message);
  std::string serialize() const;

  const AttrDef* find_attr(std::string_view attr) const;
};

/// As in AttrDef::kind.
std::string kind_of(const AttrValue& value);

}  // namespace camshaft::tf

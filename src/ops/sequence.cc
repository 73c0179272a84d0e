#include "ops/sequence.h"

#include <algorithm>
#include <utility>

#include "base/convert.h"
#include "ir/host_operation.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

/// Longer sequences are built at run time, so that a chain of edits stays linear in size.
constexpr int64_t kMaxKnownMembers = 256;
constexpr int64_t kMaxSlots = int64_t{1} << 24;

using Members = std::vector<Datum>;

Members one(Datum result) {
  Members results;
  results.push_back(std::move(result));
  return results;
}

/// `last` is the highest legal position.
int64_t resolve_position(int64_t position, int64_t length, int64_t last) {
  if (position < -length || position > last) {
    fail(Code::kOutOfRange, "position {} is outside a sequence of {}", position, length);
  }
  return position < 0 ? position + length : position;
}

int64_t size_attribute(const HostCall& call, std::string_view name) {
  return call.environment.size(call.attributes().dims(name).front());
}

void resize_slots(Members& members, int64_t count, const Datum& fill = {}) {
  if (count < 0 || count > kMaxSlots) reject("length of a sequence: expected 0 to {}, got {}", kMaxSlots, count);
  members.resize(count, fill);
}

Members run_of(const HostCall& call) {
  return one(
      Datum::sequence({std::make_move_iterator(call.inputs.begin()), std::make_move_iterator(call.inputs.end())}));
}

Members run_reserve(const HostCall& call) {
  Members members;
  resize_slots(members, size_attribute(call, "length"), call.inputs.empty() ? Datum() : call.inputs[0]);
  return one(Datum::sequence(std::move(members)));
}

/// The answer is a size of an empty tensor, which needs no memory on any device.
Members run_length(const HostCall& call) {
  const Datum& input = call.inputs[0];
  const int64_t length = call.node.inputs[0].type().is_optional ? input.kind != Datum::Kind::kNone : input.items.size();
  return one(Tensor(DType::kBool, {0, length}));
}

Members run_at(const HostCall& call) {
  const Members& members = call.inputs[0].items;
  const int64_t position = resolve_position(size_attribute(call, "position"), members.size(), std::ssize(members) - 1);
  if (members[position].kind == Datum::Kind::kNone) reject("member {} of the sequence was never written", position);
  return one(members[position]);
}

Members run_insert(const HostCall& call) {
  Members& members = call.inputs[0].items;
  int64_t position = std::ssize(members);
  if (call.attributes().has("position"))
    position = resolve_position(size_attribute(call, "position"), position, position);
  members.insert(members.begin() + position, std::move(call.inputs[1]));
  return one(std::move(call.inputs[0]));
}

Members run_erase(const HostCall& call) {
  Members& members = call.inputs[0].items;
  const int64_t length = std::ssize(members);
  members.erase(members.begin() + resolve_position(size_attribute(call, "position"), length, length - 1));
  return one(std::move(call.inputs[0]));
}

Members run_replace(const HostCall& call) {
  Members& members = call.inputs[0].items;
  const int64_t position = size_attribute(call, "position");
  if (call.attributes().flag("grows") && position >= std::ssize(members)) {
    resize_slots(members, saturating_add(position, 1));
  }
  members[resolve_position(position, members.size(), std::ssize(members) - 1)] = std::move(call.inputs[1]);
  return one(std::move(call.inputs[0]));
}

Members run_resize(const HostCall& call) {
  resize_slots(call.inputs[0].items, size_attribute(call, "length"));
  return one(std::move(call.inputs[0]));
}

Members run_pass(const HostCall& call) { return one(call.inputs.empty() ? Datum() : std::move(call.inputs[0])); }

Members run_optional_value(const HostCall& call) {
  if (call.inputs[0].kind == Datum::Kind::kNone) reject("the optional holds no value");
  return run_pass(call);
}

/// The shape of an unwritten slot: that of the first written one, or else what the type tells.
Sizes slot_shape(const HostCall& call) {
  for (const Datum& member : call.inputs[0].items) {
    if (member.kind == Datum::Kind::kTensor) return member.tensor.shape();
  }
  Sizes shape;
  for (const Dim& dim : call.attributes().dims("member"))
    shape.push_back(std::max<int64_t>(call.environment.size(dim), 0));
  return shape;
}

Members run_join(const HostCall& call) {
  const Members& members = call.inputs[0].items;
  const int64_t axis = call.attributes().integer("axis");
  const bool stacks = call.attributes().flag("stacks");
  const Sizes first = slot_shape(call);
  const auto shape_of = [&](const Datum& member) -> const Sizes& {
    return member.tensor ? member.tensor.shape() : first;
  };
  Sizes shape = first;
  if (stacks) shape.insert(shape.begin() + axis, 0);
  shape.at(axis) = 0;
  for (const Datum& member : members) {
    Sizes sizes = shape_of(member);
    const bool fits = sizes.size() == first.size();
    shape[axis] += stacks || !fits ? 1 : std::exchange(sizes[axis], first[axis]);
    if (sizes != first)
      reject("shapes of the members to join: {} and {}", to_string(first), to_string(shape_of(member)));
  }
  Tensor result(call.node.types[0].dtype, shape);
  if (result.size() == 0) return one(std::move(result));
  const int64_t rows = element_count(std::span(shape).first(axis));
  int64_t column = 0;
  for (const Datum& member : members) {
    const int64_t width = element_count(shape_of(member)) / rows;
    for (int64_t row = 0; member.tensor && row < rows; ++row) {
      copy_elements(member.tensor, row * width, result, row * (result.size() / rows) + column, width);
    }
    column += width;
  }
  return one(std::move(result));
}

/// The lengths of the pieces that `sizes` asks for.
Sizes piece_lengths(const Tensor& sizes, int64_t total) {
  Sizes lengths = to_integers(sizes);
  if (sizes.rank() == 0) {
    const int64_t length = lengths[0];
    if (length <= 0) reject("the length of a piece must be positive, but is {}", length);
    if (total / length > kMaxSlots) reject("a sequence cannot hold {} pieces", total / length);
    lengths.assign(total / length, length);
    if (total % length != 0) lengths.push_back(total % length);
  }
  int64_t sum = 0;
  for (const int64_t length : lengths) sum = length < 0 ? Dim::kHighest : saturating_add(sum, length);
  if (sum != total) reject("pieces of {} do not make up an axis of {}", to_string(lengths), total);
  return lengths;
}

Members run_split(const HostCall& call) {
  const Tensor& x = call.tensor(0);
  const Sizes strides = dense_strides(x.shape());
  const bool unstacks = call.inputs.size() == 1;
  const int64_t axis = unstacks ? 0 : call.attributes().integer("axis");
  Members members;
  int64_t start = 0;
  for (const int64_t length :
       piece_lengths(unstacks ? Tensor::scalar<int64_t>(1) : call.tensor(1), x.shape().at(axis))) {
    Sizes shape = x.shape();
    shape[axis] = length;
    const Tensor piece = gather_strided(x, shape, strides, start * strides[axis]);
    members.emplace_back(unstacks ? piece.reshaped({shape.begin() + 1, shape.end()}) : piece);
    start += length;
  }
  return one(Datum::sequence(std::move(members)));
}

const HostOperationRegistration kRegistrations[] = {
    {"sequence_of", {.run = run_of, .ignores_elements = true}},
    {"sequence_reserve", {.run = run_reserve, .ignores_elements = true}},
    {"sequence_length", {.run = run_length, .ignores_elements = true}},
    {"sequence_at", {.run = run_at, .ignores_elements = true}},
    {"sequence_insert", {.run = run_insert, .ignores_elements = true}},
    {"sequence_erase", {.run = run_erase, .ignores_elements = true}},
    {"sequence_replace", {.run = run_replace, .ignores_elements = true}},
    {"sequence_resize", {.run = run_resize, .ignores_elements = true}},
    {"sequence_join", {.run = run_join}},
    {"sequence_split", {.run = run_split}},
    {"sequence_unstack", {.run = run_split}},
    {"optional_of", {.run = run_pass, .ignores_elements = true}},
    {"optional_value", {.run = run_optional_value, .ignores_elements = true}},
};

Value call(Module& module, const std::string& name, Values inputs, Type type, Attributes attributes = {}) {
  return host_call(module, name, std::move(inputs), {std::move(type)}, std::move(attributes))[0];
}

bool is_host(Value x, std::string_view name) { return x.is(Op::kHost) && x.node().name == name; }

const Type& sequence_type(Value x) {
  if (x.type().kind != Datum::Kind::kSequence || x.type().is_optional) {
    reject("expected a sequence, got {}", x.module().describe(x.type()));
  }
  return x.type();
}

Type unranked_sequence(DType dtype) { return {.dtype = dtype, .kind = Datum::Kind::kSequence, .is_ranked = false}; }

/// Whether the size is the same throughout a run. Any other may differ between members made in different iterations.
bool is_fixed_by_inputs(const Module& module, const Dim& dim) {
  return std::ranges::all_of(dim.symbols(), [&](int symbol) {
    const Node* definer = module.symbols()[symbol].definer;
    return std::ranges::any_of(module.main.parameters, [&](Value input) { return &input.node() == definer; });
  });
}

Shape member_shape(Value member) {
  Shape shape = member.shape();
  for (Dim& dim : shape) {
    if (!is_fixed_by_inputs(member.module(), dim)) dim = Type::kVaries;
  }
  return shape;
}

/// The type of a sequence that also holds `member`.
Type admitting(Type type, Value member) {
  if (!member.type().is_tensor() || member.dtype() != type.dtype) {
    reject("{} cannot hold {}", member.module().describe(type), member.module().describe(member.type()));
  }
  if (has_mixed_ranks(type) || (type.is_ranked && member.rank() != type.shape.size())) return with_mixed_ranks(type);
  if (!std::exchange(type.is_ranked, true)) {
    type.shape = member_shape(member);
    return type;
  }
  for (int axis = 0; axis < member.rank(); ++axis) {
    if (type.shape[axis] != member.dim(axis)) type.shape[axis] = Type::kVaries;
  }
  return type;
}

/// The type of one member, with a new symbol for each size that varies.
Type member_type(Value sequence) {
  if (has_mixed_ranks(sequence.type()))
    reject("the members may differ in rank, so only those at known positions can be read");
  if (!sequence.type().is_ranked) reject("the rank of the members is not known, since none was ever added");
  Type type{.dtype = sequence.dtype(), .shape = sequence.shape()};
  for (Dim& dim : type.shape) {
    if (dim == Type::kVaries) dim = sequence.module().new_symbol();
  }
  return type;
}

Shape position_of(Value position) { return to_dims(reshape(position, {1})); }

Value rebuilt(Value sequence, const Values& members) {
  return call(sequence.module(), "sequence_of", members, sequence.type());
}

bool is_known_at(Value sequence, const Shape& position) {
  return is_host(sequence, "sequence_of") && position[0].is_constant() &&
         sequence.node().inputs.size() < kMaxKnownMembers;
}

Dim read_length(Value x, int64_t upper) {
  Module& module = x.module();
  return call(module, "sequence_length", {x}, {DType::kBool, {0, module.new_symbol("", 0, upper)}}).dim(1);
}

Value join_members(Value sequence, int64_t axis, bool stacks) {
  Module& module = sequence.module();
  const Shape member = sequence_type(sequence).shape;
  if (is_host(sequence, "sequence_of") && !sequence.node().inputs.empty()) {
    return stacks ? stack(sequence.node().inputs, axis) : concat(sequence.node().inputs, axis);
  }
  if (stacks && is_host(sequence, "sequence_unstack")) return move_axis(sequence.input(0), 0, axis);
  Type type = member_type(sequence);
  axis = normalize_axis(axis, static_cast<int>(member.size()) + stacks);
  if (stacks) type.shape.insert(type.shape.begin() + axis, 0);
  if (stacks || member[axis] != Type::kVaries) type.shape[axis] = module.new_symbol();
  return call(module, "sequence_join", {sequence}, type,
              {{"axis", axis}, {"stacks", int64_t{stacks}}, {"member", member}});
}

}  // namespace

Type with_mixed_ranks(Type type) {
  type.is_ranked = false;
  type.shape = {Type::kVaries};
  return type;
}

bool has_mixed_ranks(const Type& type) { return !type.is_ranked && !type.shape.empty(); }

Value empty_sequence(Module& module, DType dtype) { return call(module, "sequence_of", {}, unranked_sequence(dtype)); }

Value sequence_of(const Values& members) {
  if (members.empty()) reject("expected at least one member for the sequence");
  Type type = unranked_sequence(members[0].dtype());
  for (const Value member : members) type = admitting(std::move(type), member);
  return call(members[0].module(), "sequence_of", members, std::move(type));
}

Value reserved_sequence(Module& module, DType dtype, const Dim& count, Value fill) {
  const Type type = fill ? admitting(unranked_sequence(dtype), fill) : unranked_sequence(dtype);
  return call(module, "sequence_reserve", fill ? Values{fill} : Values{}, type, {{"length", Shape{count}}});
}

Dim sequence_length(Value sequence) {
  sequence_type(sequence);
  while (is_host(sequence, "sequence_replace") && !sequence.node().attributes.flag("grows"))
    sequence = sequence.input(0);
  if (is_host(sequence, "sequence_of")) return std::ssize(sequence.node().inputs);
  if (is_host(sequence, "sequence_unstack")) return sequence.input(0).dim(0);
  if (is_host(sequence, "sequence_reserve")) return sequence.node().attributes.dims("length")[0];
  return read_length(sequence, Module::kMaxSize);
}

Value sequence_at(Value sequence, Value position) {
  sequence_type(sequence);
  if (is_host(sequence, "sequence_unstack")) return gather(sequence.input(0), reshape(position, {}), 0);
  const Shape at = position_of(position);
  if (is_known_at(sequence, at)) {
    const Values& members = sequence.node().inputs;
    // A position out of range fails only if it is reached, since it may lie in a branch that is never taken.
    const int64_t index = at[0].value() < 0 ? at[0].value() + std::ssize(members) : at[0].value();
    if (index >= 0 && index < std::ssize(members)) return members[index];
  }
  return call(sequence.module(), "sequence_at", {sequence}, member_type(sequence), {{"position", at}});
}

Value sequence_insert(Value sequence, Value member, Value position) {
  const Type type = admitting(sequence_type(sequence), member);
  const Shape at = position ? position_of(position) : Shape{0};
  if (is_known_at(sequence, at)) {
    Values members = sequence.node().inputs;
    const int64_t length = std::ssize(members);
    members.insert(members.begin() + (position ? resolve_position(at[0].value(), length, length) : length), member);
    return sequence_of(members);
  }
  return call(sequence.module(), "sequence_insert", {sequence, member}, type,
              position ? Attributes{{"position", at}} : Attributes{});
}

Value sequence_erase(Value sequence, Value position) {
  const Shape at = position ? position_of(position) : Shape{-1};
  if (is_known_at(sequence, at) && !sequence.node().inputs.empty()) {
    Values members = sequence.node().inputs;
    members.erase(members.begin() + resolve_position(at[0].value(), members.size(), std::ssize(members) - 1));
    return rebuilt(sequence, members);
  }
  return call(sequence.module(), "sequence_erase", {sequence}, sequence_type(sequence), {{"position", at}});
}

Value sequence_replace(Value sequence, Value position, Value member, bool grows) {
  return call(sequence.module(), "sequence_replace", {sequence, member}, admitting(sequence_type(sequence), member),
              {{"position", position_of(position)}, {"grows", int64_t{grows}}});
}

Value sequence_resize(Value sequence, const Dim& length) {
  return call(sequence.module(), "sequence_resize", {sequence}, sequence_type(sequence), {{"length", Shape{length}}});
}

Value concat_sequence(Value sequence, int64_t axis) { return join_members(sequence, axis, /*stacks=*/false); }
Value stack_sequence(Value sequence, int64_t axis) { return join_members(sequence, axis, /*stacks=*/true); }

Value unstack_to_sequence(Value x, int64_t axis) {
  const Value rows = move_axis(x, axis, 0);
  Shape shape = member_shape(rows);
  shape.erase(shape.begin());
  return call(x.module(), "sequence_unstack", {rows}, {x.dtype(), shape, Datum::Kind::kSequence});
}

Value split_to_sequence(Value x, int64_t axis, Value sizes) {
  axis = normalize_axis(axis, x.rank());
  if (!is_integer(sizes.dtype()) || sizes.rank() > 1) {
    reject("sizes of the pieces: expected an integer or a list of them, got {}", x.module().describe(sizes.type()));
  }
  std::optional<Shape> lengths = sizes.rank() == 1 ? known_dims(sizes) : std::nullopt;
  if (const std::optional<Tensor> known = known_value(sizes); known && x.dim(axis).is_constant()) {
    lengths = to_shape(piece_lengths(*known, x.dim(axis).value()));
  }
  if (lengths && !lengths->empty() && lengths->size() < kMaxKnownMembers) return sequence_of(split(x, axis, *lengths));
  Shape shape = member_shape(x);
  const std::optional<double> common = known_scalar(sizes);
  // A scalar leaves the last piece shorter, unless it is 1.
  const bool is_uniform = common && *common >= 0 && *common <= Module::kMaxSize && (sizes.rank() == 1 || *common == 1);
  shape[axis] = is_uniform ? static_cast<int64_t>(*common) : Type::kVaries;
  return call(x.module(), "sequence_split", {x, sizes}, {x.dtype(), shape, Datum::Kind::kSequence}, {{"axis", axis}});
}

Value optional_of(Value x) {
  if (x.type().is_optional) return x;
  Type type = x.type();
  type.is_optional = true;
  return call(x.module(), "optional_of", {x}, std::move(type));
}

Value empty_optional(Module& module, Type type) {
  type.is_optional = true;
  return call(module, "optional_of", {}, std::move(type));
}

Value has_value(Value optional) {
  Module& module = optional.module();
  if (!optional.type().is_optional) return integer_scalar(module, DType::kBool, 1);
  if (is_host(optional, "optional_of")) return integer_scalar(module, DType::kBool, std::ssize(optional.node().inputs));
  return cast(from_dim(module, read_length(optional, 1)), DType::kBool);
}

Value optional_value(Value optional) {
  if (!optional.type().is_optional) return optional;
  if (is_host(optional, "optional_of") && !optional.node().inputs.empty()) return optional.input(0);
  Type type = optional.type().kind == Datum::Kind::kTensor ? member_type(optional) : optional.type();
  type.is_optional = false;
  return call(optional.module(), "optional_value", {optional}, std::move(type));
}

}  // namespace camshaft::ops

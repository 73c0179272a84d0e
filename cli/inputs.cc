#include "inputs.h"

#include <charconv>
#include <random>

#include "base/convert.h"
#include "base/format.h"
#include "base/naming_file.h"
#include "camshaft/calibration.h"
#include "camshaft/tf/saved_model.h"
#include "npy.h"
#include "runtime/find_tensor.h"
#include "terminal.h"

namespace camshaft::cli {
namespace {

/// The size made up for a dynamic axis other than the first, which is taken for a batch of one.
constexpr int64_t kMadeUpSize = 128;

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end; (end = text.find(separator)) != std::string_view::npos; text.remove_prefix(end + 1)) {
    parts.push_back(text.substr(0, end));
  }
  parts.push_back(text);
  return parts;
}

Sizes parse_sizes(std::string_view text) {
  Sizes sizes;
  if (text.empty()) return sizes;
  for (const std::string_view part : split(text, 'x')) {
    const auto [end, error] = std::from_chars(part.begin(), part.end(), sizes.emplace_back());
    if (error != std::errc() || end != part.end() || sizes.back() < 0) {
      reject("expected sizes such as 1x3x224x224, got '{}'", text);
    }
  }
  return sizes;
}

std::string input_name(const Session& session, const std::string& given) {
  const TensorInfo* input = find_tensor(session.inputs(), given);
  return input != nullptr ? input->name : given;
}

/// The type of the input that an array is, or is a member of.
std::optional<DType> expected_type(const Session& session, const std::string& name) {
  const TensorInfo* input = find_tensor(session.inputs(), name);
  if (input == nullptr) input = find_tensor(session.inputs(), name.substr(0, name.rfind('.')));
  return input != nullptr ? input->dtype : std::nullopt;
}

template <class Read>
auto read_file(const std::string& path, Read read) {
  const std::shared_ptr<const Blob> file = Blob::map(path);
  return naming_file(path, [&] { return read(file->bytes()); });
}

/// Splits NAME=FILE where NAME is an input, since either may hold an equals sign.
std::pair<std::string, std::string> split_input_flag(const Session& session, const std::string& flag) {
  for (const TensorInfo& input : session.inputs()) {
    if (flag.starts_with(input.name + "=")) return {input.name, flag.substr(input.name.size() + 1)};
  }
  if (const size_t sign = flag.find('='); sign != std::string::npos)
    return {flag.substr(0, sign), flag.substr(sign + 1)};
  if (session.inputs().size() != 1) reject("--input: expected NAME=FILE.npy, got '{}'", flag);
  return {session.inputs()[0].name, flag};
}

Datum take_sequence(Arrays& arrays, const std::string& name) {
  std::vector<Datum> members;
  while (auto member = arrays.extract(format("{}.{}", name, members.size()))) members.emplace_back(member.mapped());
  return Datum::sequence(std::move(members));
}

/// Exporters name some axes as sums, such as "past_length + 1".
int64_t size_of_named_axis(std::string_view name, int64_t fallback, std::map<std::string, int64_t>& named_sizes) {
  if (const auto known = named_sizes.find(std::string(name)); known != named_sizes.end()) return known->second;
  int64_t sum = 0;
  for (const std::string_view part : split(name, '+')) {
    std::string term(part);
    std::erase(term, ' ');
    int32_t number = 0;
    const bool is_number = std::from_chars(term.data(), term.data() + term.size(), number).ec == std::errc();
    sum += is_number && part != name ? number : named_sizes.emplace(term, fallback).first->second;
  }
  return sum;
}

Sizes made_up_shape(const TensorInfo& input, const Profile& shapes, std::map<std::string, int64_t>& named_sizes) {
  if (const auto given = shapes.find(input.name); given != shapes.end()) return given->second.opt;
  if (!input.shape) reject("input '{0}' has no declared shape: give --shape {0}=SIZES or its values", input.name);
  Sizes shape = *input.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != TensorInfo::kDynamic) continue;
    shape[axis] = axis == 0 ? 1 : kMadeUpSize;
    if (axis < input.axis_names.size() && !input.axis_names[axis].empty()) {
      shape[axis] = size_of_named_axis(input.axis_names[axis], shape[axis], named_sizes);
    }
  }
  return shape;
}

/// The sizes that the inputs' named axes have been given, by files or by --shape.
std::map<std::string, int64_t> known_sizes(const Session& session, const NamedData& inputs, const Profile& shapes) {
  std::map<std::string, int64_t> sizes;
  for (const TensorInfo& input : session.inputs()) {
    Sizes shape;
    if (shapes.contains(input.name)) shape = shapes.at(input.name).opt;
    if (inputs.contains(input.name)) shape = inputs.at(input.name).tensor.shape();
    for (size_t axis = 0; axis < std::min(shape.size(), input.axis_names.size()); ++axis) {
      sizes.emplace(input.axis_names[axis], shape[axis]);
    }
  }
  return sizes;
}

}  // namespace

void add_shape(std::string_view text, Profile& shapes) {
  const size_t sign = text.rfind('=');
  const auto parts = split(text.substr(sign + 1), ':');
  if (sign == std::string_view::npos || (parts.size() != 1 && parts.size() != 3)) {
    reject("expected NAME=1x3x224x224 or NAME=MIN:OPT:MAX, got '{}'", text);
  }
  const ShapeRange range = {parse_sizes(parts.front()), parse_sizes(parts[parts.size() / 2]),
                            parse_sizes(parts.back())};
  if (!shapes.emplace(text.substr(0, sign), range).second) reject("'{}' is given twice", text.substr(0, sign));
}

Options build_options(const Arguments& arguments) {
  Options options = arguments.options;
  if (!arguments.shapes.empty()) options.profiles = {arguments.shapes};
  return options;
}

Session open_session(const Arguments& arguments) {
  const Options options = build_options(arguments);
  return calibrated(arguments.signature.empty()
                        ? Session(arguments.model, options)
                        : Session(tf::open_saved_model(arguments.model, arguments.signature), options),
                    arguments);
}

Session calibrated(const Session& session, const Arguments& arguments) {
  if (arguments.calibration_file.empty()) return session;
  const NamedData samples = read_inputs({.input_archive = arguments.calibration_file}, session);
  const CalibratedEngine result = calibrate(session.engine(), {samples, arguments.tolerance});
  if (arguments.json) return Session(result.engine);
  Table rows;
  for (const LayerPrecision& layer : result.layers) rows.push_back({layer.precision, layer.node});
  print_table("<<", rows);
  print_line("The worst relative error on held-out samples is {:.3g}.", result.error);
  return Session(result.engine);
}

NamedData read_inputs(const Arguments& arguments, const Session& session) {
  const ExpectedType expected = [&](const std::string& name) { return expected_type(session, name); };
  Arrays arrays;
  if (!arguments.input_archive.empty()) {
    for (auto& [name, array] : read_file(arguments.input_archive, [&](Bytes file) { return read_npz(file, expected); }))
      arrays[input_name(session, name)] = std::move(array);
  }
  for (const std::string& flag : arguments.input_files) {
    const auto named = split_input_flag(session, flag);
    arrays[input_name(session, named.first)] =
        read_file(named.second, [&](Bytes file) { return read_npy(file, expected(named.first)); });
  }
  NamedData inputs;
  for (const TensorInfo& input : session.inputs()) {
    if (input.kind == Datum::Kind::kSequence && arrays.contains(input.name + ".0")) {
      inputs.emplace(input.name, take_sequence(arrays, input.name));
    }
  }
  inputs.insert(arrays.begin(), arrays.end());
  return inputs;
}

NamedData read_or_make_inputs(const Arguments& arguments, const Session& session) {
  NamedData inputs = read_inputs(arguments, session);
  Profile shapes;
  for (const auto& [name, range] : arguments.shapes) shapes[input_name(session, name)] = range;
  // An engine remembers the sizes that it was built for.
  if (!session.options().profiles.empty()) shapes.merge(Profile(session.options().profiles.front()));
  std::map<std::string, int64_t> named_sizes = known_sizes(session, inputs, shapes);
  for (const TensorInfo& input : session.inputs()) {
    if (inputs.contains(input.name) || input.has_default) continue;
    if (input.kind != Datum::Kind::kTensor) reject("cannot make up input '{}', a {}", input.name, describe_type(input));
    inputs.emplace(input.name, make_up(input.dtype.value_or(DType::kF32), made_up_shape(input, shapes, named_sizes)));
  }
  return inputs;
}

Tensor make_up(DType dtype, const Sizes& shape) {
  if (dtype == DType::kString) return Tensor(dtype, shape);
  const Tensor values = Tensor::uninitialized(DType::kF32, shape);
  static std::minstd_rand generator;
  std::uniform_real_distribution<float> uniform;
  for (float& value : values.values<float>()) value = is_float(dtype) ? uniform(generator) : 1;
  return convert(values, dtype);
}

}  // namespace camshaft::cli

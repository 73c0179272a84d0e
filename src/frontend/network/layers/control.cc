// Assertions, and the boundaries of loops and conditionals. A build lowers each region as a whole (lowering.cc), so a
// boundary's own lowering serves shape queries: it gives a placeholder of the right type.
#include <algorithm>

#include "frontend/network/layer_call.h"
#include "ops/control_flow.h"
#include "ops/emit.h"
#include "ops/math.h"

namespace camshaft::network {
namespace {

using namespace layers;

Values placeholder(const LayerCall& call, Shape shape) {
  return {call.module().add_parameter(call.module().main, {.dtype = call.input(0).dtype(), .shape = std::move(shape)})};
}

Values lower_assertion(const Assertion& options, const LayerCall& call) {
  // In a branch or a loop, it may never be reached.
  const bool is_always_run = &call.module().current_graph() == &call.module().main;
  const Shape known = ops::known_dims(call.bool_input(0)).value_or(Shape());
  if (is_always_run && std::ranges::count(known, Dim(0)) > 0) reject("assertion failed: {}", options.message);
  ops::assert_that(call.bool_input(0), options.message);
  return {};
}

const Registration<Assertion> kAssertion({
    .name = "Assertion",
    .outputs = 0,
    .shape_inputs = {0},
    .fields = {field<&Assertion::message>("message")},
    .lower = lower_assertion,
});

const Registration<TripLimit> kTripLimit({.name = "TripLimit",
                                          .outputs = 0,
                                          .fields = {choice<&TripLimit::kind, TripLimitKind::kWhile>("kind")}});

const Registration<Recurrence> kRecurrence({
    .name = "Recurrence",
    .inputs = 2,
    .lower = [](const Recurrence&, const LayerCall& call) { return placeholder(call, call.input(0).shape()); },
});

Values outline_iterator(const Iterator& options, const LayerCall& call) {
  Shape shape = call.input(0).shape();
  shape.erase(shape.begin() + ops::normalize_axis(options.axis, call.input(0).rank()));
  return placeholder(call, shape);
}

const Registration<Iterator> kIterator({
    .name = "Iterator",
    .fields = {field<&Iterator::axis>("axis"), field<&Iterator::reverse>("reverse")},
    .lower = outline_iterator,
});

Values outline_loop_output(const LoopOutput& options, const LayerCall& call) {
  Shape shape = call.input(0).shape();
  if (options.kind != LoopOutputKind::kLastValue) {
    const Dim length = call.optional_input(1) ? to_dim(call.input(1), "the length") : call.module().new_symbol();
    shape.insert(shape.begin() + ops::normalize_axis(options.axis, call.input(0).rank() + 1), length);
  }
  return placeholder(call, shape);
}

const Registration<LoopOutput> kLoopOutput({
    .name = "LoopOutput",
    .inputs = 2,
    .shape_inputs = {1},
    .fields = {choice<&LoopOutput::kind, LoopOutputKind::kReverse>("kind"), field<&LoopOutput::axis>("axis")},
    .lower = outline_loop_output,
});

const Registration<Condition> kCondition({.name = "Condition", .outputs = 0});

const Registration<ConditionalInput> kConditionalInput({
    .name = "ConditionalInput",
    .lower = [](const ConditionalInput&, const LayerCall& call) { return call.inputs(); },
});

Values outline_conditional_output(const ConditionalOutput&, const LayerCall& call) {
  require_alike(call.inputs());
  Shape shape = call.input(0).shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != call.input(1).shape()[axis]) shape[axis] = call.module().new_symbol();
  }
  return placeholder(call, shape);
}

const Registration<ConditionalOutput> kConditionalOutput({.name = "ConditionalOutput",
                                                          .required_inputs = 2,
                                                          .lower = outline_conditional_output});

}  // namespace
}  // namespace camshaft::network

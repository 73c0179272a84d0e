#include "camshaft/generator.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <mutex>

#include "bindings.h"
#include "camshaft/session.h"

namespace camshaft::python {
namespace {

using namespace nb::literals;

/// Passes run without the GIL, so Python threads must take turns in another way.
struct SharedGenerator {
  Generator generator;
  std::mutex mutex;

  template <class Use>
  auto with_lock(Use use) {
    const WithoutGil released;
    const std::scoped_lock lock(mutex);
    return use(generator);
  }
};

void construct(SharedGenerator* self, const Session& session, int64_t max_new_tokens,
               const std::vector<int64_t>& end_tokens, double temperature, int64_t top_k, double top_p, uint64_t seed,
               const std::optional<CancellationToken>& cancellation) {
  const WithoutGil released;
  new (self) SharedGenerator{
      Generator(session.engine(), {max_new_tokens, end_tokens, temperature, top_k, top_p, seed, cancellation})};
}

SharedGenerator& feed(SharedGenerator& self, const std::vector<int64_t>& tokens) {
  self.with_lock([&](Generator& generator) { generator.feed(tokens); });
  return self;
}

int64_t next(SharedGenerator& self) {
  const std::optional<int64_t> token = self.with_lock(std::mem_fn(&Generator::next));
  if (!token) throw nb::stop_iteration();
  return *token;
}

nb::object stop_reason(SharedGenerator& self) {
  static constexpr std::array kNames = {"end_token", "length", "cancelled"};
  const std::optional<StopReason> reason = self.with_lock(std::mem_fn(&Generator::stop_reason));
  if (!reason) return nb::none();
  return nb::str(kNames[static_cast<size_t>(*reason)]);
}

const Bindings kBindings([](nb::module_& module) {
  nb::class_<SharedGenerator>(module, "Generator",
                              "Streams token ids from a decoder: `for token in generator.feed(prompt)`.")
      .def("__init__", construct, "session"_a, nb::kw_only(), "max_new_tokens"_a = GenerationOptions().max_new_tokens,
           "end_tokens"_a = std::vector<int64_t>(), "temperature"_a = 0.0, "top_k"_a = 0, "top_p"_a = 1.0, "seed"_a = 0,
           "cancellation"_a = nb::none())
      .def("feed", feed, "tokens"_a, nb::rv_policy::none,
           "Appends a prompt or the next turn, and returns the generator.")
      .def(
          "__iter__", [](SharedGenerator& self) -> SharedGenerator& { return self; }, nb::rv_policy::none)
      .def("__next__", next)
      .def_prop_ro("stop_reason", stop_reason, nb::for_getter(nb::sig("def stop_reason(self) -> str | None")),
                   "\"end_token\", \"length\", \"cancelled\", or None while there is more to come.")
      .def_prop_ro(
          "logits",
          [](SharedGenerator& self) { return to_python(Tensor::of(self.with_lock(std::mem_fn(&Generator::logits)))); },
          "The scores that the last token was chosen from.");
});

}  // namespace
}  // namespace camshaft::python

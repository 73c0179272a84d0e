#include "communicators.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/format.h"

namespace camshaft::python {
namespace {

using namespace nb::literals;

class PythonCommunicator final : public Communicator {
 public:
  explicit PythonCommunicator(nb::handle object)
      : object_(keep_alive(object)),
        rank_(nb::cast<int>(object.attr("rank"))),
        size_(nb::cast<int>(object.attr("size"))) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void exchange(std::span<const int64_t> peers, std::span<const Tensor> outgoing,
                std::span<const Tensor> incoming) override {
    const nb::gil_scoped_acquire gil;
    nb::handle(object_.get())
        .attr("exchange")(Sizes(peers.begin(), peers.end()), arrays_of(outgoing), arrays_of(incoming));
  }

 private:
  static nb::list arrays_of(std::span<const Tensor> tensors) {
    nb::list arrays;
    for (const Tensor& tensor : tensors) arrays.append(to_python(tensor));
    return arrays;
  }

  std::shared_ptr<PyObject> object_;
  int rank_;
  int size_;
};

std::shared_ptr<Communicator> create_nccl(nb::handle host, const std::string& device) {
  const std::shared_ptr<Communicator> ranks = to_communicator(host);
  const WithoutGil released;
  return create_nccl_communicator(*ranks, Device::parse(device));
}

}  // namespace

std::shared_ptr<Communicator> to_communicator(nb::handle object) {
  if (nb::isinstance<Communicator>(object)) return nb::cast<std::shared_ptr<Communicator>>(object);
  if (nb::isinstance<nb::capsule>(object)) return wrap_nccl_communicator(nb::borrow<nb::capsule>(object).data());
  if (!nb::hasattr(object, "exchange")) {
    reject("communicator: expected a Communicator, an ICommunicator or a capsule of NCCL's, got {}",
           class_name(object));
  }
  return std::make_shared<PythonCommunicator>(object);
}

void bind_communicators(nb::module_& module) {
  nb::class_<Communicator>(module, "Communicator", "One rank's link to the others.")
      .def_prop_ro("rank", &Communicator::rank)
      .def_prop_ro("size", &Communicator::size);
  module.def("create_thread_communicators", create_thread_communicators, "size"_a, "timeout_seconds"_a = 60.0,
             "Communicators for so many threads of this process, by rank.");
  module.def("create_mpi_communicator", create_mpi_communicator, "timeout_seconds"_a = 600.0,
             nb::call_guard<WithoutGil>(), "Joins the processes that mpirun started, which must all call it.");
  module.def(
      "create_nccl_communicator", create_nccl, "host"_a, "device"_a,
      "Joins the GPUs of all the ranks of `host` through NCCL. They must all call it, each with its own device.");
}

}  // namespace camshaft::python

"""ONNX's standard Backend interface, for the devices "CPU" and "CUDA". It needs the `onnx` package."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.backend import base

from camshaft import Code, Error, Session, is_available


class Representation(base.BackendRep):
    """A prepared model."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._outputs = [output.name for output in session.outputs]
        self._result_type = base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the order of the model's inputs, or the only input."""
        results = self.session.run(self._name(inputs) if isinstance(inputs, list | tuple) else inputs)
        return self._result_type(*(results[name] for name in self._outputs))

    def _name(self, values: Sequence[Any]) -> dict[str, Any]:
        declared = self.session.inputs
        names = [info.name for info in declared if len(values) == len(declared) or not info.has_default]
        if len(values) != len(names):
            raise Error(Code.InvalidArgument, f"expected values for the inputs {names}, got {len(values)} values")
        return dict(zip(names, values, strict=True))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto | str | bytes, device: str = "CPU", **kwargs: Any) -> Representation:
        """Passes on the keywords that `Session` takes. ONNX's test runner adds tolerances, which are not for us."""
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return Representation(Session(model, device.lower(), **options))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node. Types and shapes come from the inputs, so `outputs_info` is never needed."""
        names = [name for name in node.input if name]
        feeds = dict(inputs) if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [onnx.ValueInfoProto(name=name) for name in feeds],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        model = onnx.helper.make_model(graph)
        model.opset_import[0].version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        if node.domain:
            is_ml = node.domain == onnx.defs.ONNX_ML_DOMAIN
            model.opset_import.add(domain=node.domain, version=onnx.defs.onnx_ml_opset_version() if is_ml else 1)
        return cls.prepare(model, device, **kwargs).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return is_available(device.lower())


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

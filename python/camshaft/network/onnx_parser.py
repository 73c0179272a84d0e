"""ONNX models as networks. As in TensorRT, a failure here returns False and is listed, not raised."""

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any

from camshaft._core import network as _native
from camshaft._errors import Code, Error
from camshaft.graph import supported_operators
from camshaft.network.definition import INetworkDefinition
from camshaft.network.diagnostics import ILogger
from camshaft.network.enums import ErrorCode
from camshaft.network.handles import ITensor
from camshaft.network.layers import IOnnxNodeLayer
from camshaft.network.refitter import Refitter
from camshaft.network.values import as_bytes

Path = str | os.PathLike[str]


class ParserError:
    def __init__(self, code: ErrorCode, desc: str, node: int = -1, node_name: str = "", operator: str = "") -> None:
        self._code, self._desc, self._node, self._node_name, self._operator = code, desc, node, node_name, operator

    def code(self) -> ErrorCode:
        return self._code

    def desc(self) -> str:
        return self._desc

    def node(self) -> int:
        return self._node

    def node_name(self) -> str:
        return self._node_name

    def node_operator(self) -> str:
        return self._operator

    def __str__(self) -> str:
        place = f"node {self._node} ({self._node_name!r}, {self._operator}): " if self._node >= 0 else ""
        return f"{place}{self._code.name}: {self._desc}"

    __repr__ = __str__


def _from_native(error: _native.ParserError) -> ParserError:
    code = ErrorCode.UNSUPPORTED_NODE if error.code == Code.Unimplemented else ErrorCode.INVALID_NODE
    return ParserError(
        code if error.node >= 0 else ErrorCode.INVALID_GRAPH, error.message, error.node, error.node_name, error.op_type
    )


class _ModelReader:
    def __init__(self, logger: ILogger) -> None:
        self._logger = logger
        self._errors: list[ParserError] = []
        self._model: _native.OnnxModel | None = None

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError:
        return self._errors[index]

    def clear_errors(self) -> None:
        self._errors.clear()

    def load_model_proto(self, model: Any, path: Path | None = None) -> bool:
        """External data is looked for beside `path`."""
        return self._load(lambda: _native.OnnxModel(as_bytes(model), os.path.abspath(path) if path else ""))

    def load_initializer(self, name: str, data: Any, size: int | None = None) -> bool:
        """Replaces one of the loaded model's weights with bytes, or with `size` of them at an address."""
        packed = ctypes.string_at(data, size or 0) if isinstance(data, int) else as_bytes(data)
        return self._attempt(ErrorCode.INVALID_VALUE, lambda: self._loaded().replace_weights(name, packed))

    def _load_file(self, path: Path) -> bool:
        return self._load(lambda: _native.OnnxModel(os.path.abspath(path)))

    def _load(self, read: Callable[[], _native.OnnxModel]) -> bool:
        self._model = None
        return self._attempt(ErrorCode.MODEL_DESERIALIZE_FAILED, lambda: setattr(self, "_model", read()))

    def _loaded(self) -> _native.OnnxModel:
        if self._model is None:
            raise Error(Code.FailedPrecondition, "no model is loaded")
        return self._model

    def _attempt(self, code: ErrorCode, action: Callable[[], Sequence[_native.ParserError] | None]) -> bool:
        try:
            errors = [_from_native(error) for error in action() or []]
        except Error as error:
            errors = [ParserError(code, error.message)]
        for failure in errors:
            self._logger.log(ILogger.Severity.ERROR, str(failure))
        self._errors += errors
        return not errors


class OnnxParser(_ModelReader):
    def __init__(self, network: INetworkDefinition, logger: ILogger | None = None) -> None:
        super().__init__(logger or network.logger)
        self._network = network

    def parse(self, model: Any, path: Path | None = None) -> bool:
        return self.load_model_proto(model, path) and self.parse_model_proto()

    def parse_from_file(self, model: Path) -> bool:
        return self._load_file(model) and self.parse_model_proto()

    def parse_model_proto(self) -> bool:
        return self._add_to(self._network)

    def supports_model_v2(self, model: Any, path: Path | None = None) -> bool:
        return self.load_model_proto(model, path) and self._add_to(self._network.builder.create_network())

    def get_layer_output_tensor(self, name: str, i: int) -> ITensor | None:
        """Output `i` of the node of that name, if there is one."""
        layers = [layer for layer in self._network if isinstance(layer, IOnnxNodeLayer) and layer.name == name]
        return layers[0].get_output(i) if layers and 0 <= i < layers[0].num_outputs else None

    def supports_operator(self, op_name: str) -> bool:
        return _native.OnnxModel.supports_operator(op_name)

    def _add_to(self, network: INetworkDefinition) -> bool:
        return self._attempt(ErrorCode.INVALID_GRAPH, lambda: self._loaded().add_to(network._handle))

    def __enter__(self) -> "OnnxParser":
        return self

    def __exit__(self, *exception: object) -> None:
        """It is freed with its last reference."""


class OnnxParserRefitter(_ModelReader):
    """Hands a model's weights to a Refitter, whose `refit_cuda_engine` then applies them."""

    def __init__(self, refitter: Refitter, logger: ILogger | None = None) -> None:
        super().__init__(logger or refitter.logger)
        self._refitter = refitter

    def refit_from_bytes(self, model: Any, path: Path | None = None) -> bool:
        return self.load_model_proto(model, path) and self.refit_model_proto()

    def refit_from_file(self, model: Path) -> bool:
        return self._load_file(model) and self.refit_model_proto()

    def refit_model_proto(self) -> bool:
        return self._attempt(ErrorCode.INVALID_VALUE, lambda: self._refitter._handle.set_from(self._loaded()))


def init_libnvinfer_plugins(logger: ILogger | None = None, namespace: str = "") -> bool:
    """Tells the logger which of TensorRT's standard plugins ONNX models may use. They need no loading."""
    for operator in supported_operators():
        if logger is not None and operator.name.endswith("_TRT"):
            logger.log(ILogger.Severity.VERBOSE, f"the plugin {operator.name} is built in")
    return True

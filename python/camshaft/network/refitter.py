"""Giving a built engine new weights."""

from typing import Any, NamedTuple

import numpy as np

from camshaft._core import execution as _native
from camshaft._core import network as _network
from camshaft._errors import Code, Error
from camshaft.network.buffers import copy_to_host, synchronize
from camshaft.network.diagnostics import ILogger, Settable
from camshaft.network.engine import ICudaEngine
from camshaft.network.enums import TensorLocation, WeightsRole
from camshaft.network.values import Weights, as_weights, type_name, type_named


class _Use(NamedTuple):
    name: str
    layer: str
    role: WeightsRole
    prototype: Weights


class Refitter(Settable):
    """`weights_validation` warns of float32 weights that overflow the engine's float16."""

    weights_validation = True

    def __init__(self, engine: ICudaEngine, logger: ILogger | None = None) -> None:
        self._inherit_reporting(engine)
        self.logger = logger or engine.logger
        self._device = engine.device
        self._handle = _native.Refitter(engine._handle)
        self._uses = [
            _Use(
                name,
                layer,
                WeightsRole.__members__.get(role.upper(), WeightsRole.ANY),
                Weights(type_named(dtype), 0, count),
            )
            for name, layer, role, dtype, count in self._handle.weights()
        ]
        self._given: dict[str, tuple[Weights, TensorLocation]] = {}

    def get_all_weights(self) -> list[str]:
        return list(dict.fromkeys(use.name for use in self._uses))

    def get_missing_weights(self) -> list[str]:
        return self._handle.missing()

    def get_all(self) -> tuple[list[str], list[WeightsRole]]:
        return _layers_and_roles(self._uses)

    def get_missing(self) -> tuple[list[str], list[WeightsRole]]:
        missing = set(self.get_missing_weights())
        return _layers_and_roles([use for use in self._uses if use.name in missing])

    def get_weights_prototype(self, weights_name: str) -> Weights:
        """Their type and count."""
        for use in self._uses:
            if use.name == weights_name:
                return use.prototype
        raise Error(Code.NotFound, f"the engine has no refittable weights named {weights_name!r}")

    def set_named_weights(self, name: str, weights: Any, location: TensorLocation = TensorLocation.HOST) -> bool:
        weights = as_weights(weights)
        self._handle.set(name, weights.numpy() if location == TensorLocation.HOST else self._fetch(weights))
        self._given[name] = weights, location
        return True

    def _fetch(self, weights: Weights) -> Any:
        packed = copy_to_host(np.empty(weights.nbytes, np.uint8), weights._address, device=self._device)
        return _network.unpack_weights(type_name(weights.dtype), weights.size, packed.tobytes())

    def set_weights(self, layer_name: str, role: WeightsRole, weights: Any) -> bool:
        names = {use.name for use in self._uses if use.layer == layer_name and role in (use.role, WeightsRole.ANY)}
        if len(names) != 1:
            raise Error(
                Code.NotFound, f"layer {layer_name!r} has {len(names)} refittable weights as {WeightsRole(role).name}"
            )
        return self.set_named_weights(names.pop(), weights)

    def get_named_weights(self, weights_name: str) -> Weights:
        """Empty if they are not set."""
        prototype = self.get_weights_prototype(weights_name)
        return self._given[weights_name][0] if weights_name in self._given else Weights(prototype.dtype)

    def get_weights_location(self, weights_name: str) -> TensorLocation:
        return self._given[weights_name][1] if weights_name in self._given else TensorLocation.HOST

    def unset_named_weights(self, weights_name: str) -> bool:
        self._handle.unset(weights_name)
        return self._given.pop(weights_name, None) is not None

    def refit_cuda_engine(self) -> bool:
        self._handle.refit(bool(self.weights_validation))
        return True

    def refit_cuda_engine_async(self, stream_handle: Any) -> bool:
        synchronize(stream_handle, self._device)
        return self.refit_cuda_engine()


def _layers_and_roles(uses: list[_Use]) -> tuple[list[str], list[WeightsRole]]:
    return [use.layer for use in uses], [use.role for use in uses]

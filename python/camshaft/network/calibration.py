"""Choosing int8 ranges from typical inputs, behind TensorRT's calibrators."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from camshaft._core import Session
from camshaft._errors import Code, Error
from camshaft.network.buffers import copy_to_host
from camshaft.network.definition import INetworkDefinition
from camshaft.network.enums import LayerType
from camshaft.network.handles import ITensor
from camshaft.network.values import nptype

# More add time, and next to nothing to the ranges.
_MOST_BATCHES = 64


class IInt8Calibrator:
    """Define `get_batch`. The ranges go into the engine, so a calibration cache is neither read nor written."""

    def get_batch(self, names: list[str]) -> Sequence[Any] | None:
        """For each of the named inputs an array, or an address on the config's device. None at the end."""
        raise NotImplementedError


# There is one method, which docs/precision.md describes.
IInt8EntropyCalibrator = IInt8EntropyCalibrator2 = IInt8MinMaxCalibrator = IInt8Calibrator


def is_quantized(network: INetworkDefinition) -> bool:
    return any(
        layer.layer_type == LayerType.DEQUANTIZE or getattr(layer, "op_type", "").endswith("DequantizeLinear")
        for layer in network
    )


def _fetch(tensor: ITensor, shape: Sequence[int], memory: Any, device: str) -> NDArray[Any]:
    array = np.empty(shape, nptype(tensor.dtype))
    if not isinstance(memory, np.ndarray):
        return copy_to_host(array, memory, device="cpu" if tensor.is_shape_tensor else device)
    if (memory.dtype, memory.size) != (array.dtype, array.size):
        raise Error(
            Code.InvalidArgument,
            f"calibration batch for {tensor.name!r}: expected {array.dtype}{list(shape)}, "
            f"got {memory.dtype}{list(memory.shape)}",
        )
    return memory.reshape(shape).copy()


def collect_samples(
    calibrator: IInt8Calibrator, inputs: list[ITensor], shapes: Mapping[str, Sequence[int]], device: str
) -> dict[str, NDArray[Any]]:
    """`shapes` has those of the dynamic inputs."""
    names = [tensor.name for tensor in inputs]
    batches: list[list[NDArray[Any]]] = []
    while len(batches) < _MOST_BATCHES and (batch := calibrator.get_batch(names)):
        if len(batch) != len(inputs):
            raise Error(Code.InvalidArgument, f"calibration batch: expected the inputs {names}, got {len(batch)}")
        batches.append(
            [
                _fetch(tensor, shapes.get(tensor.name, tensor.shape), memory, device)
                for tensor, memory in zip(inputs, batch, strict=True)
            ]
        )
    if len(batches) < 2:
        raise Error(
            Code.InvalidArgument,
            f"calibration batches: expected at least 2, since calibration caches are not read, got {len(batches)}",
        )
    return {name: np.stack(arrays) for name, arrays in zip(names, zip(*batches, strict=True), strict=True)}


def calibrated(plan: bytes, samples: dict[str, NDArray[Any]], device: str, threads: int) -> bytes:
    return Session(plan, device=device, threads=threads, precision="int8", calibration=samples).serialize()

"""Types, shapes and weights."""

import ctypes
import math
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from camshaft._core import network as _native
from camshaft._errors import Code, Error
from camshaft.network.enums import NamedEnum


class DataType(NamedEnum):
    FLOAT = 0
    HALF = 1
    INT8 = 2
    INT32 = 3
    BOOL = 4
    UINT8 = 5
    FP8 = 6
    BF16 = 7
    INT64 = 8
    INT4 = 9
    FP4 = 10
    E8M0 = 11
    # ONNX models bring the rest.
    DOUBLE = 100
    INT16 = 101
    UINT16 = 102
    UINT32 = 103
    UINT64 = 104
    UINT4 = 105

    @property
    def bits(self) -> int:
        return 4 if self in (DataType.INT4, DataType.UINT4, DataType.FP4) else 8 * np.dtype(nptype(self)).itemsize

    @property
    def itemsize(self) -> float:
        """Bytes to an element, which is 0.5 for the 4-bit types."""
        return self.bits // 8 or 0.5


_NUMPY_TYPES: dict[DataType, Any] = {
    DataType.FLOAT: np.float32,
    DataType.HALF: np.float16,
    DataType.INT8: np.int8,
    DataType.INT32: np.int32,
    DataType.BOOL: np.bool_,
    DataType.UINT8: np.uint8,
    DataType.FP8: ml_dtypes.float8_e4m3fn,
    DataType.BF16: ml_dtypes.bfloat16,
    DataType.INT64: np.int64,
    DataType.INT4: ml_dtypes.int4,
    DataType.FP4: ml_dtypes.float4_e2m1fn,
    DataType.E8M0: ml_dtypes.float8_e8m0fnu,
    DataType.DOUBLE: np.float64,
    DataType.INT16: np.int16,
    DataType.UINT16: np.uint16,
    DataType.UINT32: np.uint32,
    DataType.UINT64: np.uint64,
    DataType.UINT4: ml_dtypes.uint4,
}
_BY_NAME = {np.dtype(numpy_type).name: data_type for data_type, numpy_type in _NUMPY_TYPES.items()}


def nptype(trt_type: DataType) -> Any:
    """The NumPy or ml_dtypes scalar type."""
    return _NUMPY_TYPES[trt_type]


def type_name(dtype: Any) -> str:
    """The name of a DataType, or of anything that NumPy takes for a type."""
    try:
        return np.dtype(nptype(dtype) if isinstance(dtype, DataType) else dtype).name
    except TypeError:
        raise Error(Code.InvalidArgument, f"expected a DataType, got {dtype!r}") from None


def type_named(name: str) -> DataType:
    if name not in _BY_NAME:
        raise Error(Code.Unimplemented, f"{name} has no DataType: run this model through a Session")
    return _BY_NAME[name]


def sizes(values: Iterable[SupportsIndex]) -> list[int]:
    try:
        return [operator.index(value) for value in values]
    except TypeError:
        raise Error(Code.InvalidArgument, f"expected a sequence of integers, got {values!r}") from None


def byte_count(size: float, subject: str) -> int:
    if not 0 <= size < 2**64:
        raise Error(Code.InvalidArgument, f"{subject}: expected a number of bytes, got {size}")
    return int(size)


class Dims(list[int]):
    """A shape. It equals any sequence of the same sizes."""

    MAX_DIMS = 32

    def __init__(self, shape: Iterable[SupportsIndex] = ()) -> None:
        super().__init__(sizes(shape))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (list, tuple)) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __repr__(self) -> str:
        return repr(tuple(self))


class Dims2(Dims):
    """Also takes its sizes one by one."""

    _rank = 2

    def __init__(self, *shape: Any) -> None:
        super().__init__(shape[0] if len(shape) == 1 else shape or [0] * self._rank)
        if len(self) != self._rank:
            raise Error(Code.InvalidArgument, f"expected {self._rank} sizes, got {self}")


class Dims3(Dims2):
    _rank = 3


class Dims4(Dims2):
    _rank = 4


class DimsHW(Dims2):
    @property
    def h(self) -> int:
        return int(self[0])

    @property
    def w(self) -> int:
        return int(self[1])


class Permutation(Dims):
    """Output axis i is input axis `order[i]`."""


class FlagSet:
    flags = 0

    def set_flag(self, flag: int) -> None:
        self.flags |= 1 << flag

    def clear_flag(self, flag: int) -> None:
        self.flags &= ~(1 << flag)

    def get_flag(self, flag: int) -> bool:
        return bool(self.flags >> flag & 1)


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


class Weights:
    """An array, or `count` elements of `type` at the address `ptr`. Neither is copied until the engine is built.

    At an address, 4-bit elements lie two to a byte with the first in the low half, and are copied at once.
    """

    def __init__(self, a: Any = None, ptr: int = 0, count: int = 0, *, type: DataType = DataType.FLOAT) -> None:
        self._address, self._count = ptr, count
        self._array: NDArray[Any] | None = None
        if a is None or isinstance(a, DataType):
            self.dtype = type if a is None else a
            return
        array = np.asarray(a, order="C")
        # NumPy's default float type is rarely what a network is meant to hold.
        self._array = array.astype(np.float32) if array.dtype == np.float64 else array
        self._address, self._count = self._array.ctypes.data, array.size
        self.dtype = type_named(self._array.dtype.name)

    @property
    def size(self) -> int:
        return self._count

    @property
    def nbytes(self) -> int:
        return math.ceil(self.size * self.dtype.itemsize)

    def __len__(self) -> int:
        return self.size

    def numpy(self) -> NDArray[Any]:
        if self._array is None:
            self._array = self._read_address()
        return self._array

    def _read_address(self) -> NDArray[Any]:
        if self.size == 0:
            return np.empty(0, nptype(self.dtype))
        if self._address == 0 or self.size < 0:
            raise Error(Code.InvalidArgument, f"there cannot be {self.size} weights at address {self._address}")
        memory = (ctypes.c_char * self.nbytes).from_address(self._address)
        if self.dtype.bits >= 8:
            return np.frombuffer(memoryview(memory), nptype(self.dtype))
        return np.asarray(_native.unpack_weights(type_name(self.dtype), self.size, bytes(memory)))


def as_weights(weights: Any) -> Weights:
    return weights if isinstance(weights, Weights) else Weights(weights)


def address_of(memory: Any) -> int:
    """Takes a number, None, or an object that has an address: an array, a tensor, a stream or an event."""
    if memory is None:
        return 0
    if isinstance(memory, np.ndarray):
        if not memory.flags.c_contiguous:
            raise Error(Code.InvalidArgument, "an array that is bound by address must be contiguous")
        return int(memory.ctypes.data)
    for attribute in ("data_ptr", "cuda_stream", "cuda_event", "ptr"):
        if hasattr(memory, attribute):
            value = getattr(memory, attribute)
            return int(value() if callable(value) else value)
    try:
        return int(memory)
    except (TypeError, ValueError):
        raise Error(Code.InvalidArgument, f"expected an address, got {type(memory).__name__}") from None


def as_bytes(buffer: Any) -> bytes:
    try:
        return buffer if isinstance(buffer, bytes) else memoryview(buffer).tobytes()
    except TypeError:
        raise Error(Code.InvalidArgument, f"expected bytes, got {type(buffer).__name__}") from None

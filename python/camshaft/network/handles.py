"""Tensors, and what all layers share."""

from collections.abc import Callable
from enum import Enum, EnumMeta
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from camshaft._core import network as _native
from camshaft._errors import Code, Error
from camshaft.network.diagnostics import Reporter, reported
from camshaft.network.enums import LayerType, TensorLocation
from camshaft.network.values import DataType, Dims, Weights, sizes, type_name, type_named

if TYPE_CHECKING:
    from camshaft.network.definition import INetworkDefinition

T = TypeVar("T")


class Named(Reporter):
    _handle: Any

    @property
    def name(self) -> str:
        return str(self._handle.name)

    @name.setter
    def name(self, name: str) -> None:
        self._handle.name = name


class NetworkPart(Named):
    """Setting an attribute that does not exist is an error, so that a misspelt option cannot go unnoticed."""

    _network: "INetworkDefinition"

    def _report(self, error: Error) -> None:
        self._network._report(error)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and not hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        super().__setattr__(name, value)


class ITensor(NetworkPart):
    _handle: _native.Tensor

    def __init__(self, network: "INetworkDefinition", handle: _native.Tensor) -> None:
        self._network, self._handle = network, handle

    @property
    def shape(self) -> Dims:
        return Dims(self._handle.shape)

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._handle.shape = sizes(shape)

    @property
    def dtype(self) -> DataType:
        return type_named(self._handle.dtype)

    @dtype.setter
    def dtype(self, dtype: DataType) -> None:
        if type_name(dtype) != self._handle.dtype:
            self._handle.dtype = type_name(dtype)

    @property
    def allowed_formats(self) -> int:
        return self._handle.allowed_formats

    @allowed_formats.setter
    def allowed_formats(self, mask: int) -> None:
        self._handle.allowed_formats = mask

    @property
    def location(self) -> TensorLocation:
        return TensorLocation(self.is_shape_tensor)

    @location.setter
    def location(self, location: TensorLocation) -> None:
        if location != self.location:
            raise Error(Code.InvalidArgument, f"tensor {self.name!r}: only shape tensors lie on the host, and all do")

    @property
    def is_network_input(self) -> bool:
        return self._handle.is_network_input

    @property
    def is_network_output(self) -> bool:
        return self._handle.is_network_output

    @property
    def is_shape_tensor(self) -> bool:
        return self._handle.is_shape_tensor

    @property
    def is_execution_tensor(self) -> bool:
        return self._handle.is_execution_tensor

    def get_dimension_name(self, index: int) -> str | None:
        return self._handle.axis_name(index) or None

    def set_dimension_name(self, index: int, name: str | None) -> None:
        self._handle.set_axis_name(index, name or "")

    def __repr__(self) -> str:
        return f"<ITensor {self.name!r}>"


def handle_of(tensor: ITensor) -> _native.Tensor:
    if not isinstance(tensor, ITensor):
        hint = "; pass its get_output(0)" if isinstance(tensor, LayerBase) else ""
        raise Error(Code.InvalidArgument, f"expected an ITensor, got {type(tensor).__name__}{hint}")
    return tensor._handle


def to_native(value: Any) -> Any:
    """An option's value as the extension takes it."""
    if isinstance(value, DataType):
        return type_name(value)
    if isinstance(value, Weights):
        return value.numpy()
    if isinstance(value, (np.generic, np.ndarray)):
        return value.tolist()
    if isinstance(value, (list, tuple, range)):
        return [to_native(item) for item in value]
    return value


def native_options(cls: type, options: dict[str, Any]) -> dict[str, Any]:
    for name, value in options.items():
        # Members of all the enumerations are integers, so one of the wrong kind would pass for another.
        wanted = getattr(getattr(cls, name, None), "_read", None)
        if isinstance(wanted, EnumMeta) and isinstance(value, Enum) and type(value) is not wanted:
            raise Error(Code.InvalidArgument, f"{name}: expected a member of {wanted.__name__}, got {value!r}")
    return {name: to_native(value) for name, value in options.items()}


class Fixed(Generic[T]):
    """An option that has just one value here. Setting another is an error."""

    def __init__(self, value: T) -> None:
        self._value = value

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: "LayerBase | None", owner: type) -> T:
        return self._value

    def __set__(self, layer: "LayerBase", value: T) -> None:
        if value != self._value:
            error = Error(
                Code.InvalidArgument, f"{layer.name!r}, {self._name}: expected {self._value!r}, got {value!r}"
            )
            layer._report(error)
            raise error


class LayerBase(NetworkPart):
    """What layers and attentions share."""

    _handle: _native.Layer

    def __init__(self, network: "INetworkDefinition", handle: _native.Layer) -> None:
        self._network, self._handle = network, handle

    @property
    def metadata(self) -> str:
        return self._handle.metadata

    @metadata.setter
    def metadata(self, metadata: str) -> None:
        self._handle.metadata = metadata

    @property
    def num_inputs(self) -> int:
        return len(self._handle.inputs())

    @property
    def num_outputs(self) -> int:
        return len(self._handle.outputs())

    def get_input(self, index: int) -> ITensor | None:
        """None for an input that is not set."""
        inputs = self._handle.inputs()
        handle = inputs[index] if 0 <= index < len(inputs) else None
        return None if handle is None else self._network._tensor(handle)

    def get_output(self, index: int) -> ITensor:
        outputs = self._handle.outputs()
        if not 0 <= index < len(outputs):
            raise Error(Code.OutOfRange, f"layer {self.name!r} has no output {index}: there are {len(outputs)}")
        return self._network._tensor(outputs[index])

    def set_input(self, index: int, tensor: ITensor | None) -> None:
        self._handle.set_input(index, None if tensor is None else handle_of(tensor))

    def get_output_type(self, index: int) -> DataType:
        return self.get_output(index).dtype

    @reported
    def _set(self, **options: Any) -> None:
        self._handle.set(native_options(type(self), options))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


class ILayer(LayerBase):
    """A subclass with `kind=` stands for the layers of that kind."""

    _classes: ClassVar[dict[int, type["ILayer"]]] = {}
    _kind: ClassVar[LayerType]
    num_ranks: Any = Fixed(1)

    def __init_subclass__(cls, kind: LayerType | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:
            cls._kind = kind
            cls._classes[kind] = cls

    def __setattr__(self, name: str, value: Any) -> None:
        # TensorRT's programs cast a layer of `get_layer` this way, and its `type` is then the function.
        if name == "__class__" and self._network._listed_layers.get(self._handle.index) is self:
            del self._network._listed_layers[self._handle.index]
        super().__setattr__(name, value)

    @property
    def type(self) -> Any:
        """The LayerType, except on a layer that `add_activation` or `add_pooling_nd` returned."""
        return self.layer_type

    @property
    def layer_type(self) -> LayerType:
        return LayerType(self._handle.kind)


class Option(Generic[T]):
    """A member of the layer's options in camshaft/layers.h, which has the attribute's name unless `fields` are given.

    It reads as None while an input takes its place. Setting it sets all of `fields`.
    """

    def __init__(self, read: Callable[[Any], T], *fields: str, write: Callable[[Any], Any] | None = None) -> None:
        self._read, self._fields, self._write = read, fields, write

    def __set_name__(self, owner: type, name: str) -> None:
        self._fields = self._fields or (name,)

    def __get__(self, layer: LayerBase | None, owner: type) -> T:
        if layer is None:
            return self  # type: ignore[return-value]
        value = layer._handle.get(self._fields[0])
        return value if value is None else self._read(value)  # type: ignore[return-value]

    def __set__(self, layer: LayerBase, value: Any) -> None:
        layer._set(**dict.fromkeys(self._fields, self._write(value) if self._write else value))


def flat(weights: NDArray[Any]) -> NDArray[Any]:
    return weights.reshape(-1)


def type_option(*fields: str) -> Option[DataType]:
    return Option(type_named, *fields, write=type_name)


class InputOption:
    """An optional input under a name."""

    def __init__(self, index: int) -> None:
        self._index = index

    def __get__(self, layer: LayerBase | None, owner: type) -> Any:
        return self if layer is None else layer.get_input(self._index)

    def __set__(self, layer: LayerBase, tensor: ITensor | None) -> None:
        layer.set_input(self._index, tensor)

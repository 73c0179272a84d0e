"""Loops and conditionals. The body of each is whatever depends on the tensors that it lets in."""

from typing import TYPE_CHECKING, Any

from camshaft._core import network as _native
from camshaft.network.enums import LayerType, LoopOutput, TripLimit
from camshaft.network.handles import ILayer, ITensor, NetworkPart, Option

if TYPE_CHECKING:
    from camshaft.network.definition import INetworkDefinition


class ILoopBoundaryLayer(ILayer):
    @property
    def loop(self) -> Any:
        return self._network._regions[self._handle.region]


class ITripLimitLayer(ILoopBoundaryLayer, kind=LayerType.TRIP_LIMIT):
    kind = Option(TripLimit)


class IRecurrenceLayer(ILoopBoundaryLayer, kind=LayerType.RECURRENCE):
    """Input 1 is the value for the next iteration."""


class IIteratorLayer(ILoopBoundaryLayer, kind=LayerType.ITERATOR):
    axis = Option(int)
    reverse = Option(bool, write=bool)


class ILoopOutputLayer(ILoopBoundaryLayer, kind=LayerType.LOOP_OUTPUT):
    """Input 1 is the length of the new axis."""

    kind = Option(LoopOutput)
    axis = Option(int)


class IIfConditionalBoundaryLayer(ILayer):
    @property
    def conditional(self) -> Any:
        return self._network._regions[self._handle.region]


class IConditionLayer(IIfConditionalBoundaryLayer, kind=LayerType.CONDITION):
    pass


class IIfConditionalInputLayer(IIfConditionalBoundaryLayer, kind=LayerType.CONDITIONAL_INPUT):
    pass


class IIfConditionalOutputLayer(IIfConditionalBoundaryLayer, kind=LayerType.CONDITIONAL_OUTPUT):
    pass


class Region(NetworkPart):
    def __init__(self, network: "INetworkDefinition", handle: _native.Region) -> None:
        self._network, self._handle = network, handle
        network._regions.append(self)


class ILoop(Region):
    def add_trip_limit(self, tensor: ITensor, kind: TripLimit) -> ITripLimitLayer:
        return self._network._add(ITripLimitLayer, [tensor], self._handle, kind=kind)

    def add_recurrence(self, initial_value: ITensor) -> IRecurrenceLayer:
        return self._network._add(IRecurrenceLayer, [initial_value], self._handle)

    def add_iterator(self, tensor: ITensor, axis: int = 0, reverse: bool = False) -> IIteratorLayer:
        return self._network._add(IIteratorLayer, [tensor], self._handle, axis=axis, reverse=bool(reverse))

    def add_loop_output(self, tensor: ITensor, kind: LoopOutput, axis: int = 0) -> ILoopOutputLayer:
        return self._network._add(ILoopOutputLayer, [tensor], self._handle, kind=kind, axis=axis)


class IIfConditional(Region):
    _condition: IConditionLayer | None = None

    def set_condition(self, condition: ITensor) -> IConditionLayer:
        if self._condition is None:
            self._condition = self._network._add(IConditionLayer, [condition], self._handle)
        self._condition.set_input(0, condition)
        return self._condition

    def add_input(self, input: ITensor) -> IIfConditionalInputLayer:
        return self._network._add(IIfConditionalInputLayer, [input], self._handle)

    def add_output(self, true_subgraph_output: ITensor, false_subgraph_output: ITensor) -> IIfConditionalOutputLayer:
        return self._network._add(
            IIfConditionalOutputLayer, [true_subgraph_output, false_subgraph_output], self._handle
        )

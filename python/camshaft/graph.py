"""Graphs of ONNX operators as plain data: build one in code, or load one to look into it or change it.

`camshaft.Session` takes a Graph or a Model in place of a path.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

import numpy.typing as npt

from camshaft import _core
from camshaft._errors import Code, Error


@dataclass
class Value:
    """An input or output with its type. In `shape`, an axis of any size is a name or None."""

    name: str
    dtype: npt.DTypeLike | None = None
    shape: Sequence[int | str | None] | None = None
    kind: str = "tensor"
    is_optional: bool = False


@dataclass
class Reference:
    """Within a function, stands for the calling node's attribute of that name."""

    name: str


@dataclass
class Node:
    """An attribute is a number, a string, a list of either, an array, a Graph, a Value or a Reference."""

    op_type: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    domain: str = ""
    overload: str = ""


@dataclass
class Graph:
    """Nodes may come in any order. An input that is only a name takes any type and rank."""

    nodes: list[Node]
    inputs: Sequence[str | Value]
    outputs: Sequence[str | Value]
    weights: dict[str, Any] = field(default_factory=dict)
    name: str = ""

    def ordered_nodes(self) -> list[Node]:
        """Each node after those that it reads from."""
        return [self.nodes[position] for position in _core.onnx_execution_order(self)]

    def to_graphviz(self) -> str:
        return _core.onnx_to_graphviz(self)

    def _source(self) -> _core.Model:
        return Model(self)._source()


@dataclass
class Function:
    """An operator that a model defines for itself."""

    name: str
    domain: str
    body: Graph
    defaults: dict[str, Any] = field(default_factory=dict)
    opsets: dict[str, int] = field(default_factory=dict)
    overload: str = ""


@dataclass
class Operator:
    """A Python function as an operator: `run(*arrays, **attributes)` gives an array, or a tuple of them.

    `infer(*types, **attributes)` takes a (dtype, shape) pair for each input and gives a list with one for each output.
    A size below -1 stands for one that varies between runs and may be passed on; -1 is one that only `run` can tell.
    Without `infer`, every output has the type and shape of the first input.
    """

    name: str
    run: Callable[..., Any]
    infer: Callable[..., Sequence[tuple[npt.DTypeLike, Sequence[int]]]] | None = None
    inputs: int = 1
    outputs: int = 1
    has_effects: bool = False


class Summary(NamedTuple):
    """Counts over a model's graph, subgraphs and functions."""

    nodes: int
    parameters: int
    weight_bytes: int
    operators: dict[str, int]


@dataclass
class Model:
    """A domain that `opsets` leaves out is at its newest. `operators` go before built-in ones of the same name."""

    graph: Graph
    opsets: dict[str, int] = field(default_factory=dict)
    functions: list[Function] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    operators: list[Operator] = field(default_factory=list)

    def summary(self) -> Summary:
        return Summary(*_core.onnx_summarize(self))

    def _source(self) -> _core.Model:
        return _core.onnx_make_source(self)


class OperatorInfo(NamedTuple):
    domain: str
    name: str
    attributes: list[str]


def supported_operators() -> list[OperatorInfo]:
    return [OperatorInfo(*entry) for entry in _core.onnx_supported_operators()]


def load(source: str | os.PathLike[str] | bytes | BinaryIO, data_folder: str | os.PathLike[str] | None = None) -> Model:
    """Reads an ONNX model. Weights are read-only arrays, and those in a file are not read until they are used.

    External data lies beside a file or, for bytes and streams, in `data_folder`.
    """
    model: Model
    if isinstance(source, str | os.PathLike):
        if data_folder is not None:
            raise Error(Code.InvalidArgument, "data_folder is for bytes and streams; a file's data lies beside it")
        model = _core.onnx_load_file(source)
    else:
        model = _core.onnx_load_bytes(bytes(source.read() if hasattr(source, "read") else source), data_folder)
    return model

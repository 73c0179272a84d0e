"""Inputs with named axes, and seeded data for them at any size."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

BATCH = "batch"
SEQUENCE = "sequence"
PAST = "past_sequence"
TOTAL = f"{PAST} + {SEQUENCE}"

Sizes = Mapping[str, int]
Shape = tuple[int, ...]
Fill = Callable[[np.random.Generator, Shape, Sizes], np.ndarray]


def normal(random: np.random.Generator, shape: Shape, _sizes: Sizes) -> np.ndarray:
    return random.standard_normal(shape, dtype=np.float32)


def tokens(random: np.random.Generator, shape: Shape, _sizes: Sizes) -> np.ndarray:
    smallest_vocabulary = 30_000
    return random.integers(smallest_vocabulary, size=shape, dtype=np.int64)


def padding_mask(_random: np.random.Generator, shape: Shape, sizes: Sizes) -> np.ndarray:
    """Hides an eighth of the positions, so that ignoring the mask fails the check. Decoders pad on the left."""
    mask = np.ones(shape, dtype=np.int64)
    if PAST in sizes:
        mask[:, : sizes[PAST] // 8] = 0
    else:
        mask[:, shape[1] - shape[1] // 8 :] = 0
    return mask


def positions(_random: np.random.Generator, shape: Shape, sizes: Sizes) -> np.ndarray:
    return np.tile(sizes[PAST] + np.arange(shape[1], dtype=np.int64), (shape[0], 1))


@dataclass(frozen=True)
class Tensor:
    """An input or output. An axis is a fixed size, a name or a sum of those."""

    name: str
    axes: tuple[int | str, ...]
    fill: Fill = normal

    @property
    def dynamic_axes(self) -> dict[int, str]:
        return {index: axis for index, axis in enumerate(self.axes) if isinstance(axis, str)}

    def shape(self, sizes: Sizes) -> Shape:
        return tuple(
            sum(int(term) if term.isdigit() else sizes[term] for term in str(axis).split(" + ")) for axis in self.axes
        )

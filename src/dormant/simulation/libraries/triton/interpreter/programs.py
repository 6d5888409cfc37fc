"""Holds the values of a group of programs (thread blocks) that take the same path."""

from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from .dtypes import Array
from .memory import Memory
from .ttir import Operation

# Work that yields when its programs may be waiting for others, and returns its results.
Running = Generator[None, None, list[Array]]


class Launch(NamedTuple):
    grid: tuple[int, int, int]
    functions: dict[str, Operation]
    memory: Memory


class Programs(dict[str, Array]):
    """Values by name. Each has a row for each program, or one row if they all agree."""

    def __init__(self, launch: Launch, numbers: Array) -> None:
        self.launch = launch
        self.numbers = numbers  # of the programs, with the grid's first axis the fastest
        self._origin: tuple[Programs, Array] | None = None

    def __missing__(self, name: str) -> Array:
        if self._origin is None:
            raise KeyError(name)
        outer, rows = self._origin
        value = self[name] = rows_of(outer[name], rows)
        return value

    def only(self, rows: Array) -> "Programs":
        """Return a group of these rows, which sees this one's values."""
        group = Programs(self.launch, self.numbers[rows])
        group._origin = self, rows
        return group

    def count(self, axis: int) -> Array:
        return np.array([self.launch.grid[axis]], np.int32)

    def ids(self, axis: int) -> Array:
        grid = self.launch.grid
        if grid[axis] == 1:
            return np.zeros(1, np.int32)
        return np.unravel_index(self.numbers, grid, order="F")[axis].astype(np.int32)


def rows_of(value: Array, rows: Array) -> Array:
    return value if len(value) == 1 else value[rows]


def merged(count: int, parts: Sequence[tuple[Array, list[Array]]]) -> list[Array]:
    """Join the results of groups that took different paths. Each part has its rows first."""
    results = []
    for values in zip(*(values for _, values in parts), strict=True):
        shape = np.broadcast_shapes(*(value.shape[1:] for value in values))
        results.append(result := np.empty((count, *shape), values[0].dtype))
        for (rows, _), value in zip(parts, values, strict=True):
            result[rows] = value
    return results

"""Connects the shape environment's symbolic sizes with the variables of the guards."""

from __future__ import annotations

from typing import Any

import numpy as np

from numfuse.backends.gpu.residents import offset_of
from numfuse.graph.layout import Layout, dense, fortran_order
from numfuse.graph.sizes import Int, ShapeEnv
from numfuse.tracing.guards import fill


class Shapes:
    def __init__(self) -> None:
        self.shape_env = ShapeEnv()
        self.sizes: dict[str, Int] = {}  # that integer symbols stand for, by name
        self.indices: dict[str, int] = {}  # the symbols that are inputs of the environment, and their slots
        self.names: dict[int, str] = {}  # the guards' expression for each input's slot
        self._extents: dict[int, Int] = {}

    def layout_of(self, memory: Any, path: str) -> Layout:
        """An input's layout, in symbolic sizes. Equal extents share one, and dense strides follow them."""
        extents, given = (
            [self.shape_env.input(n) for n in sizes] for sizes in (memory.shape, memory.strides)
        )
        shape = tuple(int(n) if n <= 1 else self._extents.setdefault(n.value, n) for n in extents)
        for order in (None, fortran_order(memory.ndim)):
            strides = dense(shape, memory.itemsize, order).strides
            if tuple(given) == strides:
                break
        else:
            strides = tuple(int(stride) if abs(stride) <= 4 * memory.itemsize else stride for stride in given)
        assert tuple(extents) == shape  # which guards that they stay so
        if type(memory) is np.ndarray:
            self.names |= {
                extent.slot: fill("{}.shape[{}]", path, axis) for axis, extent in enumerate(extents)
            }
        return Layout(shape, strides, offset_of(memory) or 0)

    def add_index(self, name: str, value: Any) -> None:
        """Make an integer symbol an input of the environment."""
        size = self.sizes[name] = self.shape_env.input(int(value))
        self.indices[name] = size.slot
        if type(value) is int:
            self.names[size.slot] = name

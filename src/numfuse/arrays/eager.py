"""Lazy arrays outside `jit`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.forms import Form, Role, form_of
from numfuse.arrays.recorder import LONGEST_STRETCH, LOOP_STRETCH, Recorder, current, window_on
from numfuse.errors import Source, Unsupported
from numfuse.frames import user_source
from numfuse.graph.layout import Layout
from numfuse.graph.nodes import Node
from numfuse.nested import leaves, map_nested


class Eager(Recorder):
    """Leaves work pending until a value is needed, except on memory that someone else can reach."""

    is_hidden = selects = False

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.RLock()
        self._anchor: Source | None = None

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self.run_form(function, form_of(function), args, kwargs)

    def run_form(
        self, function: Any, form: Form | None, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        with self._lock:
            if self.in_form:
                return super().call(function, args, kwargs)
            if len(self.nodes) >= LOOP_STRETCH and self._loop_repeats():
                self.flush()
            token, pending, known = current.set(self), self.nodes, len(self.nodes)
            try:
                result = self.enter(
                    function, None if form and form.role is Role.OPAQUE else form, args, kwargs
                )
            finally:
                current.reset(token)
            recorded = self.nodes[known if self.nodes is pending else 0 :]
            self.inputs = {}
            if self.checks or any(_is_shared(operand) for node in recorded for operand in node.operands):
                self.flush()
            return result

    def _loop_repeats(self) -> bool:
        """Whether to cut here. Always cutting at one line makes the stretches of a loop alike."""
        source = user_source()
        if self._anchor is None or len(self.nodes) > LONGEST_STRETCH:
            self._anchor = source
        return source == self._anchor

    def fall_back(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> Any:
        self.in_form, was_in_form = False, self.in_form
        try:
            return self.on_real_arrays(function, args, kwargs)
        finally:
            self.in_form = was_in_form

    def on_real_arrays(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Call a function that takes and gives NumPy's arrays."""
        originals: dict[int, Any] = {}

        def lower(value: Any) -> Any:
            real = value.owner.real(value) if isinstance(value, Array) else value
            originals[id(real)] = value
            return real

        def lift(value: Any) -> Any:
            if type(value) is not np.ndarray:
                return value
            try:
                return originals[id(value)] if id(value) in originals else self.adopt(value)
            except Unsupported:
                return value

        self.flush()
        args, kwargs = map_nested((tuple(args), dict(kwargs)), lower)
        return map_nested(function(*args, **kwargs), lift)

    def adopt(self, memory: np.ndarray[Any, Any]) -> Array:
        """An array on `memory`, without a copy."""
        array = self.input(memory, Layout(memory.shape, memory.strides))
        array.twin = None  # so that we hold just one reference
        return array

    def flush(self) -> None:
        with self._lock:
            super().flush()

    def handed_out(self, array: Array) -> Any:
        array.cell.fixed = True
        return window_on(array.cell.value, array)


def _is_shared(node: Node) -> bool:
    """Whether it is memory that someone else can reach: every NumPy view holds a reference to its base."""
    return node.kind == "input" and (sys.getrefcount(node.attr) > 2 or not node.attr.flags.owndata)


cpu = Eager()


def asarray(a: Any, dtype: Any = None, *, copy: bool | None = None) -> Array:
    """`a` as a lazy array. A NumPy array is copied, unless `copy=False` asks to share its memory."""
    if isinstance(a, Array):
        return a.owner.call(np.asarray, (a, dtype), {"copy": copy})
    memory = np.array(a, dtype, copy=copy is not False)
    try:
        return cpu.adopt(memory)
    except Unsupported as refusal:
        raise TypeError(f"asarray: {refusal}. Keep such data in a NumPy array.") from None


def find_owner(values: Any) -> Eager | None:
    """Whose lazy arrays are among `values`, if there are any."""
    owners = (value.owner for value in leaves(values) if isinstance(value, Array))
    return next((owner for owner in owners if isinstance(owner, Eager)), None)

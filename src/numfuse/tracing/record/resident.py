"""Record mode for a function that is given `nf.Array`s.

Those are lazy already, and may be kept anywhere, so their owner records the work. The hooks only add what
NumPy's protocols miss: new arrays are made on the device, and `np.asarray` leaves an array where it is.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from numfuse.arrays.eager import Eager, find_owner, require_one_device, watcher
from numfuse.arrays.float_errors import Suspected
from numfuse.arrays.rules import Form, Role, name_of
from numfuse.graph.subgraphs import Segment
from numfuse.nested import leaves, map_nested
from numfuse.tracing import callables
from numfuse.tracing.record.collector import Collector, from_users_line


class ResidentCollector(Collector):
    def __init__(self, home: Eager, package: str, strict: bool, explaining: bool) -> None:
        super().__init__(package, strict, explaining)
        self.home, self.device = home, home.device
        self.small = 0

    def supervise(self, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.home.flush()
        token = watcher.set(self if self.strict or self.explaining else None)
        try:
            result = run(args, kwargs)
            self.home.flush()
        finally:
            watcher.reset(token)
        given = {id(value) for value in leaves((args, kwargs))}

        def is_new(value: Any) -> bool:
            return type(value) is np.ndarray and value.dtype.kind in "biufc" and id(value) not in given

        if any(map(is_new, leaves(result))):
            return map_nested(result, lambda value: self.home.adopt(value) if is_new(value) else value)
        return result

    def enter(self, function: Any, form: Form | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.plain or (callables.package_of(function) == "numfuse" and not isinstance(function, tuple)):
            return self.call_plainly(function, args, kwargs)
        owner = self.home if form and form.role is Role.CREATES else find_owner((args, kwargs))
        if owner is None:
            return self.call_plainly(function, args, kwargs)
        require_one_device(name_of(function), self.home.name, (args, kwargs))
        with contextlib.suppress(Suspected):
            return owner.run_form(function, form, args, kwargs, self.new_watch())
        return owner.on_real_arrays(functools.partial(from_users_line, function), args, kwargs)

    def saw_segment(self, segment: Segment) -> None:
        if self.explaining:
            super().saw_segment(segment)

    def saw_break(self, reason: str) -> None:
        self.note_break(reason)

"""`np.vectorize`, as a loop over elements that calls the user's function."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from numfuse.arrays import unions, varying
from numfuse.arrays.checks import expect
from numfuse.arrays.operands import as_array
from numfuse.arrays.rules import xp
from numfuse.graph.layout import is_contiguous, is_empty
from numfuse.ops.dtypes import SUPPORTED
from numfuse.tracing import models
from numfuse.tracing.capture.phis import is_array, is_scalar
from numfuse.tracing.interpreter import Args, Keywords
from numfuse.tracing.proxies import Proxy, StandIn, type_of
from numfuse.tracing.trace.context import Trace

_OPTIONS = ("excluded", "signature", "cache")


class Vectorized(StandIn):
    """One that the trace has made."""

    __slots__ = ("function",)

    def __init__(self, trace: Trace, function: Any, otypes: Any) -> None:
        super().__init__(trace.objects, np.vectorize(abs, otypes), None)
        self.function = function

    def concrete(self) -> NoReturn:
        self._handler.refuse("it keeps the result of numpy.vectorize", None)

    def attribute(self, name: str) -> NoReturn:
        self.concrete()

    def parts(self) -> Sequence[Any]:
        return (self.function,)


def make(trace: Trace, pyfunc: Any = None, otypes: Any = None, *others: Any, **options: Any) -> Any:
    is_plain = not others and not options and type(otypes) in (type(None), str, list, tuple)
    is_callable = any("__call__" in vars(each) for each in type_of(pyfunc).__mro__)
    return Vectorized(trace, pyfunc, otypes) if is_plain and is_callable else NotImplemented


def is_vectorized(value: Any) -> bool:
    return type(value) in (Proxy, Vectorized) and type(value._real) is np.vectorize


def call(trace: Trace, vectorized: Any, args: Args, kwargs: Keywords) -> Any:
    if type(vectorized) is Vectorized:
        function, otypes = vectorized.function, vectorized._real.otypes
    else:
        read = functools.partial(trace.objects.attribute, vectorized)
        if any(map(read, _OPTIONS)):
            trace.restart("numpy.vectorize is given `excluded`, `signature` or `cache`")
        function, otypes = read("pyfunc"), trace.objects.opened(read("otypes"))
    if kwargs or not args or not all(is_scalar(each) or _is_in_c_order(each) for each in args):
        trace.restart(
            "a vectorized function is given keywords, or other things than numbers and arrays in C order"
        )
    if not trace.can_run_regions or trace.capture.regions.host.tape:
        trace.restart("numpy.vectorize needs real values")
    arrays = xp.broadcast_arrays(*(trace.invoke(np.asarray, (each,), {}) for each in args))
    columns = [each.ravel() for each in arrays]
    if otypes is None:
        dtypes = [_dtype_of(trace, trace.invoke(function, [each[0] for each in columns], {}))]
    else:
        dtypes = [*map(np.dtype, otypes)]
    if len(dtypes) != 1 or dtypes[0] not in SUPPORTED:
        trace.restart("a vectorized function gives something other than one number")
    out = trace.invoke(np.empty_like, (arrays[0], dtypes[0]), {"order": "C"})
    sources = tuple((column, None) if is_array(x) else (None, x) for x, column in zip(args, columns))
    trace.invoke(models.fill_by_calls, (out.reshape(-1), function, sources), {})
    return out


def _is_in_c_order(value: Any) -> bool:
    """NumPy follows the order in memory, for the calls and for the result."""
    if not is_array(value) or is_empty(value.layout):
        return False
    return value.ndim < 2 or bool(is_contiguous(value.layout, value.itemsize))


def _dtype_of(trace: Trace, first: Any) -> Any:
    """NumPy takes the first result's. If the data decide that, the widest is expected."""
    if not is_scalar(first):
        trace.restart("a vectorized function gives something other than one number")
    kinds = unions.options_of(first)
    widest = np.result_type(*kinds)
    tags = unions.tags_for(widest, kinds)
    if len(tags) < len(kinds):
        with varying.composing():
            matches = (as_array(unions.tag_of(first)) == tag for tag in tags)
            expect(functools.reduce(operator.or_, matches, as_array(False)))
    return widest

"""The iterators that stand for a nest of loops, and the one that never ends."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.recorder import current
from numfuse.arrays.symbols import is_varying, peek
from numfuse.graph.regions import UNBOUNDED
from numfuse.graph.sizes import Size
from numfuse.tracing.capture.iteration import Iteration, Range, counted, over_rows

Level = Callable[[tuple[Any, ...]], Iteration]  # given the items of the outer loops


def _nest(
    start: Callable[[], Iterator[Any]], levels: Sequence[Level], rounds: Any, finish: Any = tuple
) -> Iteration:
    def level(outer: tuple[Any, ...]) -> Iteration:
        source, is_last = levels[len(outer)](outer), len(outer) + 1 == len(levels)
        made = Iteration(
            start, source.count, lambda k: (finish if is_last else level)((*outer, source.item(k)))
        )
        made.nests = None if is_last else rounds
        return made

    return level(())


def _range(start: Any, stop: Any) -> Iteration:
    bounds = [current.get().symbols.extent(x) if type(x) is Size else x for x in (start, stop)]
    found = counted(Range(current.get().objects, (*bounds, 1)))  # type: ignore[attr-defined]
    assert found
    return found


def _fixed(iterable: Any) -> Iteration | None:
    """If its items are the same whenever they are taken. `itertools` takes them all at the start."""
    if type(iterable) not in (range, Range, tuple, list):
        return over_rows(iterable)
    return counted(tuple(iterable) if type(iterable) is list else iterable)


def _rounds(sources: Sequence[Iteration]) -> Any:
    counts = [each.count for each in sources]
    return (
        next(filter(is_varying, counts))
        if any(map(is_varying, counts))
        else functools.reduce(operator.mul, counts)
    )


def product(*iterables: Any, repeat: Any = 1) -> Any:
    sources = [each for each in map(_fixed, iterables * operator.index(repeat)) if each]
    if not sources or len(sources) != len(iterables) * repeat:
        return NotImplemented
    kept = [tuple(each) if type(each) is list else each for each in iterables]
    levels = [lambda _, source=source: source for source in sources]
    return _nest(lambda: itertools.product(*kept, repeat=repeat), levels, _rounds(sources))


def combinations(function: Any, iterable: Any, r: Any) -> Any:
    source, gap = _fixed(iterable), int(function is itertools.combinations)
    if not source or type(r) is not int or r < 1:
        return NotImplemented
    kept = tuple(iterable) if type(iterable) is list else iterable
    levels = [lambda outer: _range(outer[-1] + gap if outer else 0, source.count)] * r
    return _nest(
        lambda: function(kept, r),
        levels,
        _rounds([source] * r),
        lambda places: tuple(map(source.item, places)),
    )


def ndindex(*shape: Any) -> Any:
    shape = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
    if not shape or not all(type(peek(n)) in (int, Size) and not is_varying(n) and n >= 0 for n in shape):
        return NotImplemented
    sources = [_range(0, n) for n in shape]
    levels = [lambda _, source=source: source for source in sources]
    return _nest(lambda: np.ndindex(*map(int, shape)), levels, _rounds(sources))


def ndenumerate(array: Any) -> Any:
    if type(array) is not Array or not array.ndim:
        return NotImplemented

    def pair(index: tuple[Any, ...]) -> tuple[Any, Any]:
        return index, array[index]

    sources = [_range(0, n) for n in array.dims]
    levels = [lambda _, source=source: source for source in sources]
    return _nest(lambda: map(pair, np.ndindex(array.shape)), levels, _rounds(sources), pair)


def endless(start: Any = 0, step: Any = 1) -> Any:
    """`itertools.count`."""
    if type(peek(start)) is not int or type(step) is not int:
        return NotImplemented
    made = Iteration(
        lambda: (start + k * step for k in itertools.count()), UNBOUNDED, lambda k: k * step + start
    )
    made.is_endless = True
    return made

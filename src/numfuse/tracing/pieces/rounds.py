"""What is left of a loop that plain Python has begun, and how its iterator is moved past a piece's rounds."""

from __future__ import annotations

import inspect
import itertools
from types import GeneratorType
from typing import Any, NamedTuple

import numpy as np

_RANGE_ITERATOR, _ROW_ITERATOR = type(iter(range(0))), type(iter(np.empty(0)))
_FEWEST_STEPS, _MOST_STEPS, _SHORT_STEP = 10, 100, 100  # of a progress bar, and the rounds in a step
ROWS = "rows"
Form = int | str | tuple[Any, ...]
"""How the items are made: the step of a range, the `ROWS` of an array, or a form for each item of a tuple."""


class Rounds(NamedTuple):
    length: int
    form: Form | None = None  # None for a `while`
    sources: tuple[Any, ...] = ()  # the first number of each range; each array, and then its first row
    pauses: bool = False  # the loop may have more rounds than these, so the piece ends at its head
    longest: int = 0  # length so far in the call. The tracing cost model guards it, and not the rest's length


def rounds_of(iterator: Any) -> Rounds | None:
    """None unless it is made of ranges and arrays, by `enumerate`, `zip` and `tqdm`."""
    return _rounds_of(iterator, set())


def _rounds_of(iterator: Any, seen: set[int]) -> Rounds | None:
    kind = type(iterator)
    if kind not in (_RANGE_ITERATOR, _ROW_ITERATOR, enumerate, zip, GeneratorType) or id(iterator) in seen:
        return None
    seen.add(id(iterator))  # one that is zipped with itself is advanced twice in a round
    if kind is GeneratorType:
        return _rounds_of_bar(iterator)
    _, arguments, *state = iterator.__reduce__()
    if kind is _RANGE_ITERATOR:
        rest = arguments[0][state[0] :] if any(state) else arguments[0]
        return Rounds(len(rest), rest.step, (rest.start,))
    if kind is _ROW_ITERATOR:
        (array,) = arguments
        is_plain = type(array) is np.ndarray
        return Rounds(max(len(array) - state[0], 0), ROWS, (array, *state)) if is_plain else None
    inner = arguments[:1] if kind is enumerate else arguments
    parts = [part for each in inner if (part := _rounds_of(each, seen))]
    if not inner or len(parts) < len(inner) or (kind is enumerate and arguments[1].bit_length() > 62):
        return None
    length = min(part.length for part in parts)
    parts[:0] = [Rounds(length, 1, arguments[1:])] if kind is enumerate else []
    sources = tuple(each for part in parts for each in part.sources)
    return Rounds(length, tuple(part.form for part in parts), sources, any(part.pauses for part in parts))


def _rounds_of_bar(generator: Any) -> Rounds | None:
    """Those up to the next step of a progress bar over a range. The bar is moved after them."""
    frame = generator.gi_frame
    if not frame or not str(frame.f_globals.get("__name__")).startswith("tqdm."):
        return None
    if generator.gi_yieldfrom is not None:  # the bar is disabled, or is another's in a notebook
        inner = rounds_of(generator.gi_yieldfrom)
        return inner and inner._replace(pauses=True)  # as before it had begun, so that one trace serves
    variables = frame.f_locals
    whole = getattr(variables.get("self"), "iterable", None)
    has_begun = inspect.getgeneratorstate(generator) != inspect.GEN_CREATED
    if frame.f_code.co_name != "__iter__" or type(whole) is not range:
        return None
    if has_begun and (variables.get("iterable") is not whole or type(variables.get("obj")) is not int):
        return None
    rest = whole[whole.index(variables["obj"]) + 1 :] if has_begun else whole
    most = max(len(whole) // _MOST_STEPS, min(len(whole) // _FEWEST_STEPS, _SHORT_STEP), 1)
    return Rounds(min(len(rest), most), rest.step, (rest.start,), pauses=bool(rest))


def skip(iterator: Any, count: int) -> None:
    """For one that `rounds_of` knows, and that has so many items left."""
    if type(iterator) in (enumerate, GeneratorType):  # their counts cannot be set
        next(itertools.islice(iterator, count, count), None)
        return
    _, arguments, *state = iterator.__reduce__()
    if type(iterator) is zip:
        for each in arguments:
            skip(each, count)
    else:
        iterator.__setstate__((state[0] or 0) + count)

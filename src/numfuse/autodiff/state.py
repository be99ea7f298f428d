"""State that a function keeps in its arguments, such as running statistics.

A transformation hands its function copies. What `store_state` writes into one reaches the caller's array
too, exactly once.
"""

from __future__ import annotations

from typing import Any

from numfuse.arrays.array import Array
from numfuse.arrays.operands import as_array, as_target
from numfuse.arrays.primitives import assign, view
from numfuse.arrays.recorder import PropagatedError
from numfuse.arrays.rules import lazy
from numfuse.autodiff.operands import Args, Keywords, interpreter, protected, tape_if_any
from numfuse.autodiff.tape import Tape, TransformError, tape_now
from numfuse.frames import user_source


def store_state(target: Any, values: Any, what: str) -> None:
    """`target[...] = values`, also in the arrays that `target` is a transformation's copy of."""
    target[...] = values


@lazy(store_state)
def _store_state(target: Any, values: Any, what: str) -> None:
    tape, targets, values = tape_if_any(), [as_target(target)], as_array(values)
    if tape is None:
        return assign(targets[0], values)
    while targets[-1].cell in tape.originals:
        targets.append(_in_original(tape, targets[-1], what))
    last = targets[-1].cell
    if tape.replays and last.fixed:
        return None  # the first run has done it
    is_mapped = any(scope.is_batch for scope in tape.scopes_of([values.cell.value]))
    is_example = any(last.value in scope.sources for scope in tape.scopes if scope.is_batch)
    if is_example or (is_mapped and (len(targets) > 1 or last.fixed)):
        raise _refusal(f"{what} cannot be updated for each example of vmap. Pass None for it.")
    assign(targets[0], values)
    for original in targets[1:]:
        assign(original, tape.stop(values, None))
    return None


def _in_original(tape: Tape, part: Array, what: str) -> Array:
    """The same elements of the array that `part` views a copy of."""
    layout, given = tape.originals[part.cell]
    original = as_array(given)
    if part.layout == layout:
        return original
    if original.layout.strides != layout.strides or original.dtype != part.dtype:
        raise _refusal(f"{what} is part of an argument that is not contiguous. Pass it by itself.")
    return view(original, *part.layout[:2], part.layout.offset - layout.offset)


def _refusal(problem: str) -> PropagatedError:
    return PropagatedError(TransformError(f"{user_source()}: {problem}"))


def again(function: Any, args: Args, kwargs: Keywords, name: str) -> Any:
    """Run a function for the second time, for its derivative. Its state has moved already."""
    tape, given = tape_now(), protected(args)
    tape.replays += 1
    try:
        result = interpreter().invoke(function, given, kwargs)
    finally:
        tape.replays -= 1
    for position, array in enumerate(given):
        if type(array) is Array and array.cell in tape.written:
            raise TransformError(
                f"{name}: the function writes to its argument {position}, so the backward pass cannot run it "
                "again. Write to a copy, and return that."
            )
    return result

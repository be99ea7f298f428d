"""Products in NumPy's order. `schedule.ordered_products` describes their operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from numfuse.kernel.builder import KernelBuilder
from numfuse.lower.points import Point, flatten, unflatten
from numfuse.ops import reducers
from numfuse.ops.floats import format_of, isfinite, isinf, isnan
from numfuse.ops.values import Complex, Number, Value, greater, lesser, select, select_number
from numfuse.schedule.kernel_spec import Instruction

_MARGIN = 16  # covers rounding, and the difference between a complex number's modulus and `_size`


class Walk(Protocol):
    """The lowering of a phase, which calls this module."""

    builder: KernelBuilder
    ranges: dict[int, tuple[Value, Value]]

    @property
    def instructions(self) -> Sequence[Instruction]: ...

    def compute(self, point: Point, roots: Sequence[int]) -> None: ...

    def serial(self, point: Point, axes: Sequence[int], carried: Any, body: Callable[..., Any]) -> Any: ...

    def loop(self, start: Value, stop: Value, step: int, carried: Any, body: Callable[..., Any]) -> Any: ...


def multiply_in_order(walk: Walk, point: Point, instruction: Instruction) -> Any:
    builder, axes, (factor, *summary) = walk.builder, instruction.attr[1], instruction.operands
    (one,) = reducers.identity(builder, "multiply", instruction.dtype)
    start = unflatten([one], [builder.splat(part, point.lanes) for part in flatten([one])])

    def step(here: Point, running: Any) -> Any:
        walk.compute(here, [factor])
        return reducers.combine(reducers.IN_ORDER, instruction.dtype, running, [here.known[factor]])

    if not summary:
        return walk.serial(point, axes, start, step)
    (blocks,) = walk.instructions[summary[0]].axes
    leading, (cut, *trailing) = axes[: axes.index(blocks)], axes[axes.index(blocks) + 1 :]
    count, extent = walk.ranges[blocks][1], walk.ranges[cut][1]
    length = extent / count

    def block(point: Point, number: Value, running: Any) -> Any:
        walk.compute(here := point.at(blocks, lesser(number, count - 1)), summary[1:])
        whole, growth = (here.known[each] for each in summary[1:])
        quick = reducers.combine(reducers.IN_ORDER, instruction.dtype, running, [whole])
        is_unsure = ~(_is_safe(running[0], whole, growth) & (number < count))

        def slowly() -> list[Value]:
            first = number * length
            stop = select(number < count, first + length, extent)
            (slow,) = walk.loop(
                first, stop, 1, running, lambda i, now: walk.serial(point.at(cut, i), trailing, now, step)
            )
            return flatten([select_number(is_unsure, slow, quick[0])])

        is_needed = builder.any(is_unsure if point.mask is None else is_unsure & point.mask)
        return unflatten(running, builder.branch(is_needed, slowly, lambda: flatten(quick), unlikely=True))

    def line(point: Point, running: Any) -> Any:
        pieces = select(count * length < extent, count + 1, count)  # what is left over has no summary
        return walk.loop(count.like(0), pieces, 1, running, lambda k, now: block(point, k, now))

    return walk.serial(point, leading, start, line)


def _size(x: Number) -> Value:
    return abs(x.re) + abs(x.im) if isinstance(x, Complex) else abs(x)


def _is_safe(running: Number, whole: Number, growth: Value) -> Value:
    """Whether `running * whole` is what the factors of `whole` would give in any order."""
    size, fmt = _size(running), format_of(growth)
    in_range = (greater(size, 1) * growth < fmt.huge / _MARGIN) & (
        lesser(size, 1) * _size(whole) > growth * (fmt.tiny * _MARGIN)
    )
    stays = size.eq(0) & isfinite(growth)
    if isinstance(running, Complex):
        return in_range | stays | (isnan(running.re) & isnan(running.im))
    return in_range | stays | isnan(running) | (isinf(running) & (_size(whole) > 0))

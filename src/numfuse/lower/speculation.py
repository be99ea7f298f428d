"""Compute the chain rule with plain arithmetic, and again with strong zeros only where that gives NaN.

A strong operation differs from the plain one only where that is NaN, and arithmetic passes NaN on. So one
test of what leaves a run of arithmetic stands for the tests of all its factors, and the bits are the same.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numfuse.kernel.builder import lanes_of
from numfuse.lower.accumulators import mapped
from numfuse.lower.points import Point, flatten, unflatten
from numfuse.ops.chain import PASSING, PLAIN
from numfuse.ops.dtypes import F16, F32, F64
from numfuse.ops.floats import isfinite, isnan
from numfuse.ops.records import OPS
from numfuse.ops.values import Value, select
from numfuse.schedule.kernel_spec import Instruction


def compute_instructions(
    point: Point,
    instructions: Sequence[Instruction],
    order: Sequence[int],
    roots: Sequence[int],
    value: Callable[[Point, Instruction], Any],
) -> None:
    """Put `roots` in `point.known`, by computing the instructions in `order` with `value`."""
    while order:
        tried: dict[int, None] = {}
        waiting: dict[int, None] = {}  # for the test of those
        for number in order:
            instruction = instructions[number]
            follows = any(operand in tried for operand in instruction.operands)
            passes = (
                instruction.kind == "apply" and instruction.dtype.kind in "fc" and instruction.dtype != F16
            )
            is_strong = passes and instruction.attr in PLAIN
            may_try = is_strong or (follows and passes and instruction.attr in PASSING)
            if any(operand in waiting for operand in instruction.operands) or (follows and not may_try):
                waiting[number] = None
                continue
            if may_try:
                tried[number] = None
            point.known[number] = value(
                point, instruction._replace(attr=PLAIN[instruction.attr]) if is_strong else instruction
            )
        if tried:
            used = {*roots, *(operand for number in waiting for operand in instructions[number].operands)}
            _confirm(point, instructions, list(tried), [number for number in tried if number in used])
        order = list(waiting)


def _masks(point: Point, instructions: Sequence[Instruction], tried: list[int]) -> dict[int, Value]:
    """For instructions that stem from a `where(mask, x, 0)`, the lanes outside which they are truly zero."""
    masks: dict[int, Value] = {}
    for number in range(tried[-1] + 1):
        instruction = instructions[number]
        if instruction.kind != "apply" or instruction.dtype.kind not in "fc":
            continue
        first, last = instruction.operands[0], instruction.operands[-1]
        if instruction.attr == "where":
            if (
                instructions[last].kind == "const"
                and not any(instructions[last].attr)
                and first in point.known
            ):
                masks[number] = point.known[first]
        elif instruction.attr == "strong_multiply" and last in masks:
            masks[number] = masks[last]
        elif first not in masks:
            continue
        elif instruction.attr in (*PLAIN, "negative", "cast", "real", "imag", "conjugate"):
            masks[number] = masks[first]
        elif instruction.attr in ("add", "subtract") and last in masks:
            masks[number] = masks[first] if masks[first] is masks[last] else masks[first] | masks[last]
        elif (
            instruction.attr in ("multiply", "divide")
            and instructions[last].kind == "scalar"
            and last in point.known
        ):
            factor = point.known[last]
            if instruction.dtype.kind == "f" and instruction.dtype != F16:
                masks[number] = masks[first] | ~(isfinite(factor) & factor.ne(0))
    return masks


def _confirm(point: Point, instructions: Sequence[Instruction], tried: list[int], results: list[int]) -> None:
    """Leave the true values of `results` in `point.known`, and nothing else of what was tried."""
    builder, known = point.builder, point.known
    usual, masks = [known[number] for number in results], _masks(point, instructions, tried)
    # Missing data is NaN in many packets, but is mostly masked, and then needs no second try.
    idle = [
        isnan(part) & ~masks[number] if number in masks else None
        for number in results
        for part in flatten([known[number]])
    ]

    def cleared(values: Iterable[Any]) -> list[Value]:
        return [x if lanes is None else select(lanes, 0, x) for x, lanes in zip(flatten(values), idle)]

    for number in tried:
        del known[number]

    def hidden(operand: Value) -> Value:
        return builder.opaque(operand) if operand.dtype in (F32, F64) and lanes_of(operand) > 1 else operand

    def again() -> Any:
        # What it shared with the first try would have to stay in registers until the test.
        values = {each: known[each] for n in tried for each in instructions[n].operands if each in known}
        values = dict(zip(values, mapped(list(values.values()), hidden)))
        for number in tried:
            instruction = instructions[number]
            values[number] = OPS[instruction.attr].expand(
                [values[operand] for operand in instruction.operands], instruction.dtype
            )
        return cleared(values[number] for number in results)

    failed = functools.reduce(operator.or_, map(isnan, cleared(usual)))
    if builder.active is not None and lanes_of(builder.active) == lanes_of(failed):
        failed = failed & builder.active
    corrected = builder.branch(builder.any(failed), again, lambda: cleared(usual), unlikely=True)
    known.update(zip(results, unflatten(usual, corrected)))

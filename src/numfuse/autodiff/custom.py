"""The user's own rules: `stop_gradient` and `custom_vjp`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numfuse.arrays.array import Array, Selection
from numfuse.arrays.operands import REAL_ARRAYS
from numfuse.arrays.primitives import read
from numfuse.arrays.rules import name_of
from numfuse.autodiff.cotangents import converted
from numfuse.autodiff.operands import (
    Args,
    Keywords,
    call,
    given_for,
    interpreter,
    lifted,
    shaped_like,
    tape_if_any,
)
from numfuse.autodiff.tape import Custom, TransformError, copy_natively, is_inexact, tape_now
from numfuse.autodiff.trees import flatten, matched, outline, rebuild
from numfuse.graph.nodes import Node


def stop_gradient(value: Any) -> Any:
    tape = tape_if_any()
    if tape is None or not tape.scopes:
        return value

    def stopped(leaf: Any) -> Any:
        if not isinstance(leaf, Array) or leaf.owner is not tape.recorder:
            return leaf
        with tape.composing():
            if isinstance(leaf, Selection):
                return Selection(tape.stop(leaf.values, None), leaf.mask)
            return tape.stop(leaf, None)

    tree = interpreter().unwrapped(value)
    return rebuild(tree, map(stopped, flatten(tree)))


def custom_vjp(functions: Any, args: Args, kwargs: Keywords, nondiff_argnums: tuple[int, ...]) -> Any:
    """Call the function, or its forward rule if an argument is being differentiated."""
    function, forward, backward = functions
    tape = tape_if_any()
    if tape is None or not tape.scopes:
        return interpreter().invoke(function, args, kwargs)
    if kwargs:
        raise TypeError(
            f"custom_vjp: {name_of(function)} takes its arguments by position, not {list(kwargs)}"
        )
    trees = tuple(interpreter().unwrapped(value) for k, value in enumerate(args) if k not in nondiff_argnums)
    leaves = [leaf[...] if isinstance(leaf, Selection) else leaf for leaf in flatten(trees)]
    is_input = [type(leaf) is Array and is_inexact(leaf.dtype) for leaf in leaves]
    with tape.composing():
        inputs = [read(copy_natively(leaf)) for leaf, wanted in zip(leaves, is_input) if wanted]
    scopes = [scope for scope in tape.scopes_of(inputs) if not scope.is_batch]
    if not scopes:
        return interpreter().invoke(function, args, kwargs)
    if forward is None:
        raise TransformError(f"custom_vjp: {name_of(function)} has no rules yet. Call its defvjp first.")
    with tape.composing():
        hidden = iter(
            rebuild(trees, [tape.stop(x, scopes[-1]) if i else x for x, i in zip(leaves, is_input)])
        )
    pair = call(
        forward, [value if k in nondiff_argnums else next(hidden) for k, value in enumerate(args)], {}
    )
    if type(pair) not in (tuple, list) or len(pair) != 2:
        raise TransformError(
            f"custom_vjp: {name_of(forward)} must return (result, residuals), not {outline(pair)}"
        )
    result, residuals = pair
    values = [lifted(leaf, "custom_vjp: the result") for leaf in flatten(result)]
    saved = [_saved(leaf) for leaf in flatten(residuals)]
    rule = _BackwardRule(
        functools.partial(backward, *[args[k] for k in nondiff_argnums]),
        rebuild(residuals, saved),
        rebuild(result, [value.scalar for value in values]),
        rebuild(trees, is_input),
        inputs,
    )
    nodes = [each.node for each in saved if isinstance(each, _Saved)]
    custom = Custom(scopes[-1], inputs, [], nodes, rule)
    with tape.composing():
        for value in values:
            custom.outputs.append(tape.marked(value))
            tape.customs[custom.outputs[-1]] = custom
        return rebuild(result, [tape.private(node, x.scalar) for node, x in zip(custom.outputs, values)])


def with_backward(
    value: Array,
    inputs: Sequence[Array | None],
    saved: Sequence[Array | None],
    backward: Callable[[list[Any], Array], Sequence[Array | None]],
) -> Array:
    """`custom_vjp` for a lowering rule: `value`, with `backward(saved, g)` as the cotangents of `inputs`."""
    tape = tape_if_any()
    if tape is None or not tape.scopes:
        return value
    given = [None if each is None else read(copy_natively(each)) for each in inputs]
    nodes = list(filter(None, given))
    scopes = [scope for scope in tape.scopes_of(nodes) if not scope.is_batch]
    if not scopes:
        return value
    kept = [None if each is None else tape.marked(each) for each in saved]

    def pull(cotangents: list[Array]) -> list[Array | None]:
        with tape_now().composing():
            slopes = backward([node and tape_now().value(node) for node in kept], *cotangents)
            return [None if g is None else converted(g, n.dtype) for n, g in zip(given, slopes) if n]

    output = tape.marked(tape.stop(value, scopes[-1]))
    tape.customs[output] = Custom(scopes[-1], nodes, [output], list(filter(None, kept)), pull)
    return tape.private(output, value.scalar)


class _Saved:
    """A residual array."""

    def __init__(self, node: Node, scalar: bool) -> None:
        self.node, self.scalar = node, scalar


def _saved(leaf: Any) -> Any:
    if not isinstance(leaf, (Array, *REAL_ARRAYS)):
        return leaf
    array = lifted(leaf, "custom_vjp: the residuals")
    with tape_now().composing():
        return _Saved(tape_now().marked(array), array.scalar)


@dataclass(frozen=True)
class _BackwardRule:
    function: Any
    residuals: Any
    outputs: Any  # whose leaves say which are scalars
    arguments: Any  # whose leaves say which are among the inputs
    inputs: list[Node]

    def __call__(self, cotangents: list[Array]) -> list[Array | None]:
        tape = tape_now()
        with tape.composing():
            saved = [
                tape.private(x.node, x.scalar) if type(x) is _Saved else x for x in flatten(self.residuals)
            ]
        cotangent = rebuild(self.outputs, shaped_like(cotangents, flatten(self.outputs)))
        results = call(self.function, [rebuild(self.residuals, saved), cotangent], {})
        what = "custom_vjp: the result of the backward rule"
        leaves = [
            leaf
            for leaf, wanted in zip(matched(results, self.arguments, what), flatten(self.arguments))
            if wanted
        ]
        return given_for(self.inputs, leaves, [0] * len(leaves), what)

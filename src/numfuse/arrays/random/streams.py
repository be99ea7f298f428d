"""A generator as the arrays of its state, and the node that draws from it. `graph.draws` has its form."""

from __future__ import annotations

import contextlib
import functools
import random
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator, RandomState

from numfuse.arrays.array import Array
from numfuse.arrays.numpy.selections import spread
from numfuse.arrays.numpy.shapes import broadcast, c_order
from numfuse.arrays.operands import constant
from numfuse.arrays.primitives import copy, empty, iota, new, overwrite, read, record
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import xp
from numfuse.backends.cpu.device import compiler, runtime
from numfuse.errors import Unsupported
from numfuse.graph.draws import Draw
from numfuse.graph.layout import broadcast_to, dense, is_empty
from numfuse.graph.nodes import HostCall
from numfuse.graph.opcodes import Opcode
from numfuse.graph.sizes import Shape, product
from numfuse.lower.cpu.draws.distributions import has_sampler
from numfuse.lower.cpu.draws.layouts import state_layout
from numfuse.ops.dtypes import BOOL, F64, U64, DType

_WORTH_A_STEP = 512  # numbers
VECTOR_VALUED = ("dirichlet", "multinomial", "multivariate_hypergeometric", "multivariate_normal")
_WITHOUT_GAUSSIANS = {
    "random",
    "randint",
    "standard_exponential",
    "poisson",
    "binomial",
    "multinomial",
    "permutation",
    "choice",
}
_WITHOUT_GAUSSIANS |= {"randrange", "expovariate", "normalvariate"}
_STANDARD = {"expovariate": [1.0], "gauss": [0.0, 1.0], "normalvariate": [0.0, 1.0]}  # parameters


class Stream(NamedTuple):
    owner: type  # `Generator`, `RandomState` or `random.Random`
    bits: type
    states: tuple[Array, ...]  # as `state_kinds` lists them
    rows: Array | None = None  # of the next draw, if the data say how many of its rows are wanted


def state_kinds(owner: type, bits: type) -> tuple[type, ...]:
    """The classes whose layouts the arrays of the state have."""
    return (bits,) if owner is Generator else (bits, RandomState)


@functools.lru_cache(maxsize=64)
def state_at(kind: type, address: int) -> np.ndarray[Any, Any]:
    """A view of the state of the object that is there. It serves any later one of that class too.

    It has no base. Otherwise each call would ask whether it is a mapped file.
    """
    layout = state_layout(kind)
    assert layout
    return runtime.vector_at(address + layout.offset, layout.length, layout.dtype)


class KeptGaussian:
    """That of a `random.Random`, laid out as NumPy's. A `with` block writes it back."""

    def __init__(self, generator: Any) -> None:
        self._generator, kept = generator, generator.gauss_next
        self.state = np.array([0.0, 0.0 if kept is None else kept]).view(U64)
        self.state[0] = kept is not None

    def __enter__(self) -> np.ndarray[Any, Any]:
        return self.state

    def __exit__(self, *_: object) -> None:
        self._generator.gauss_next = self.state.view(F64).item(1) if self.state[0] else None


@contextlib.contextmanager
def _opened(generator: Any) -> Iterator[list[np.ndarray[Any, Any]]]:
    """The arrays of its state, which may be written."""
    if type(generator) is random.Random:
        with KeptGaussian(generator) as kept:
            yield [state_at(random.Random, id(generator)), kept]
    else:
        holders: list[Any] = [generator._bit_generator, *[generator] * (type(generator) is RandomState)]
        yield [state_at(holder.__class__, id(holder)) for holder in holders]


def _put_in(generator: Any, states: Sequence[Any]) -> Any:
    with _opened(generator) as own:
        for target, given in zip(own, states):
            target[:] = given
    return generator


def make_generator(owner: Any, bits: Any, seed: Any, states: Sequence[Any] = ()) -> Any:
    """As `default_rng(seed)`, `RandomState(seed)` or `Random(seed)`, and then put in those states."""
    return _put_in(owner(bits(seed)) if owner is Generator else owner(seed), states)


def new_stream(owner: type, bits: type) -> Stream:
    """One that has yet to be seeded."""
    layouts = map(state_layout, state_kinds(owner, bits))
    return Stream(owner, bits, tuple(empty((each.length,), each.dtype) for each in layouts if each))


def has_kernels(stream: Stream) -> bool:
    """On Arm NumPy's compiler fuses products with sums, so only NumPy's own code has its bits.

    On Windows the integers of `RandomState` have 32 bits, which its kernels are not written for.
    """
    has_short_integers = stream.owner is np.random.RandomState and np.dtype(np.long).itemsize < 8
    return compiler.processor.is_x86 and not has_short_integers


def is_native(stream: Stream, method: str, dtype: DType) -> bool:
    return has_kernels(stream) and has_sampler(stream.owner, method, dtype)


def draw_natively(stream: Stream, method: str, shape: Shape, dtype: DType, *parameters: Array) -> Array:
    """The parameters are valid, have the sampler's dtypes, and broadcast to `shape`."""
    for each in parameters:
        broadcast_to(each.layout, shape)
    dense_ones = [
        copy(full := broadcast(each, shape), c_order(full)) if each.ndim else each for each in parameters
    ]
    return _record(
        stream, method, shape, dtype, dense_ones, (), is_native(stream, method, dtype), raises=False
    )


def draw_by_library(
    stream: Stream, method: str, shape: Shape, dtype: DType, /, *parameters: Array, **keywords: Any
) -> Array:
    """The method itself makes the values, as a step of the program, and checks its parameters."""
    return _record(stream, method, shape, dtype, parameters, (*keywords.items(),), False, bool(parameters))


def seed(stream: Stream, number: Array | int | None) -> None:
    """Without a number it is an effect, which no pass moves or repeats."""
    parameters, keywords = ([number], ()) if isinstance(number, Array) else ([], (("seed", number),))
    _record(stream, "seed", (), BOOL, parameters, keywords, False, raises=type(number) is not int)


def _record(
    stream: Stream,
    method: str,
    shape: Shape,
    dtype: DType,
    parameters: Sequence[Array],
    keywords: tuple[tuple[str, Any], ...],
    native: bool,
    raises: bool,
) -> Array:
    recorder, layout = current.get(), dense(shape, dtype.itemsize)
    if is_empty(layout) or any(is_empty(each.layout) for each in parameters):
        raise Unsupported("it draws no numbers")
    if recorder.tape and recorder.tape.scopes_of([each.cell.value for each in parameters]):
        raise Unsupported(f"{method} has no derivative by its parameters, and takes no batch of them")
    is_slight = not native and method not in ("multivariate_normal", "seed") and layout.size < _WORTH_A_STEP
    if is_slight and recorder.is_in_loop() and recorder.has_pieces:
        raise Unsupported(
            f"{method} has no kernel, and to call it from a compiled loop is slower than from Python"
        )
    states = stream.states[:1] if method in _WITHOUT_GAUSSIANS else stream.states
    for state in states:
        recorder.before_write(state.cell)
    if stream.rows is not None:
        parameters = [*parameters, xp.multiply(stream.rows, product(shape[1:]))]
    draw = Draw(stream.owner, stream.bits, method, len(states), keywords, native, stream.rows is not None)
    call = HostCall(method, _by_library, (draw,), raises, is_tuple=True)
    node = record(Opcode.OPAQUE, call, tuple(map(read, (*states, *parameters))), dtype, layout)
    if raises:
        recorder.add_step(node)
    values = new(Opcode.RESULT, 0, (node,), dtype, layout, scalar=not shape)
    for position, state in enumerate(states, 1):
        overwrite(state, record(Opcode.RESULT, position, (node,), state.dtype, state.layout))
    if stream.rows is None:
        return values
    return xp.where(spread(iota(shape[0]) < stream.rows, len(shape)), values, constant(0, dtype))


@functools.lru_cache(maxsize=64)
def _spare_generator(owner: Any, bits: Any, thread: int) -> Any:
    return owner(0) if owner is random.Random else owner(bits(0))


def _by_library(values: Any, *arguments: Any) -> None:
    """The draw, by a generator of our own that is put in the same state."""
    *arrays, draw, _ = arguments
    new_states, old_states, parameters = (arrays[k * draw.states :] for k in range(3))
    given, keywords = [each if each.ndim else each.item() for each in parameters], dict(draw.keywords)
    if draw.method == "seed":
        generator = make_generator(draw.owner, draw.bits, *given, **keywords)
    else:
        generator = _put_in(
            _spare_generator(draw.owner, draw.bits, threading.get_ident()), old_states[: draw.states]
        )
        if draw.is_counted:
            values = values[: given.pop() * len(values) // values.size]
        values[...] = _call(generator, draw.method, values, given, keywords)
    with _opened(generator) as states:
        for new_state, own in zip(new_states[: draw.states], states):
            new_state[:] = own


def _call(generator: Any, name: str, like: Any, given: list[Any], keywords: dict[str, Any]) -> Any:
    method = getattr(generator, name)
    if name == "permutation":
        return method(len(like))
    if name == "choice":  # a kernel makes only those without replacement
        keywords = keywords or {"replace": False}
        return method(given[0], like.shape, p=given[1] if given[1:] else None, **keywords)
    if type(generator) is random.Random:
        return method(*given or _STANDARD.get(name, []))
    if like.dtype == np.float32 or name in ("integers", "randint"):
        keywords["dtype"] = like.dtype
    return method(*given, size=like.shape[:-1] if name in VECTOR_VALUED else like.shape, **keywords)

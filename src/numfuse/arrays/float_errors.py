"""Finds the calls for which NumPy might warn of a floating-point error, while such a warning would raise.

Kernels have no flags like NumPy's, so each operation gets a test of its operands and its result, which is
fused with it. The tests miss nothing and may be too eager: where one fires NumPy repeats the work, and it is
NumPy that warns or not.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from numfuse.arrays.array import Array, Cell, Selection
from numfuse.arrays.numpy.selections import spread
from numfuse.arrays.operands import as_array, constant
from numfuse.arrays.primitives import cast, check, compute, read, reduce
from numfuse.arrays.recorder import PropagatedError, current
from numfuse.arrays.rules import xp
from numfuse.arrays.symbols import derive
from numfuse.backends.gpu.residents import Resident
from numfuse.graph.layout import SCALAR, is_empty
from numfuse.graph.nodes import HostCall, Node
from numfuse.graph.opcodes import WRITES, Opcode
from numfuse.graph.subgraphs import extract_subgraphs
from numfuse.ops.dtypes import BOOL, F16, F32, F64, I32, I64
from numfuse.runtime.programs import copies, run_subgraph

_SORTS = ("sort", "argsort", "partition", "argpartition")
_POLES = frozenset({"log", "log2", "log10", "log1p", "arctanh"})  # their infinities are divisions by zero
# The operand whose zero makes an infinity a division by zero, and not an overflow.
_DIVISORS = {"divide": 1, "reciprocal": 0, "power": 0, "float_power": 0}
_INTEGER_DIVISIONS = ("floor_divide", "remainder", "fmod")
# NumPy's steps can signal on the way to a harmless result.
_ROUNDABOUT = frozenset({"floor_divide", "remainder", "logaddexp", "logaddexp2", "spacing", "nextafter"})
_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
_SILENT = frozenset(
    "positive conjugate fabs heaviside maximum minimum fmax fmin clip copysign floor ceil trunc "  # noqa: SIM905
    "rint modf_fraction frexp_mantissa bitcast byteswap from_bfloat16 standard persist where real imag "
    "unlikely complex erf erfc ndtr expit gammaln xlogy".split()
)
# On integer scalars, though not on arrays, these operators warn of overflow.
_CHECKED_OPERATORS = {abs, *(getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs"))}
_CHECKED_OPERATORS |= {operator.iadd, operator.isub, operator.imul}


class SuspectedError(Exception):
    """A test has fired, so NumPy has to repeat the work."""


class FloatErrorWatch:
    """Gathers the tests of the calls that it is given. `at_once` runs each before anything is written."""

    def __init__(self, modes: Mapping[str, Any], at_once: bool) -> None:
        self.modes = modes  # as `np.geterr` gives them
        self._at_once = at_once
        self._latest: Array | None = None  # tests of one shape are merged before they are reduced
        self._earlier: Array | None = None  # a scalar
        self._function: Any = None  # whose rule is running
        self._mask: Array | None = None  # the elements that NumPy would compute
        self._nodes: list[Node] = []
        self._seen = 0

    def run(self, function: Any, rule: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Apply the rule of `function`, and test its nodes."""
        if self._at_once and getattr(function, "__name__", None) == "at":
            raise PropagatedError(SuspectedError())  # it can be tested only when it has written
        self._mask, self._nodes = _mask_of(function, args, kwargs), current.get().graph.nodes
        try:
            self._function, self._seen = function, len(self._nodes)
            result = rule(*args, **kwargs)
            self.catch_up()
            return result
        finally:
            self._function, self._mask, self._nodes = None, None, []

    def apart(self) -> FloatErrorWatch:
        """A watch for a region, whose tests have to stay in it."""
        return FloatErrorWatch(self.modes, at_once=False)

    def catch_up(self) -> None:
        """Test the nodes that are new. It is called before they are overwritten or computed."""
        if self._function is None:
            return
        recorder = current.get()
        kinds = {kind for kind, mode in self.modes.items() if mode == "warn"}
        for node in recorder.graph.nodes[self._seen if recorder.graph.nodes is self._nodes else 0 :]:
            for test in _tests(node, kinds, self._function in _CHECKED_OPERATORS):
                is_masked = self._mask is not None and node.opcode == Opcode.MAP and _fits(self._mask, test)
                self._add(test & self._mask if is_masked else test)
        verdict = self._verdict() if self._at_once else None
        self._nodes, self._seen = recorder.graph.nodes, len(recorder.graph.nodes)
        if verdict is not None and self._evaluate(verdict):
            raise PropagatedError(SuspectedError())

    def _evaluate(self, verdict: Array) -> bool:
        recorder = current.get()
        # The masks in `a[a > 0] = a[a > 0] * 2` are known to be equal only while they are pending.
        if self._mask is not None:
            for subgraph in extract_subgraphs([recorder.graph.nodes], [verdict.cell.value]):
                if not any(node.opcode in WRITES for node in subgraph.nodes):
                    (found,) = run_subgraph(
                        subgraph, [*map(recorder.memory_of, subgraph.inputs)], recorder.device
                    )
                    return bool(copies.download(found) if type(found) is Resident else found)
        recorder.sync()
        return bool(recorder.real(verdict))

    def _add(self, test: Array) -> None:
        if self._latest is not None and self._latest.dims == test.dims:
            test = self._latest | test
        else:
            self.reduce()
        self._latest = test

    def reduce(self) -> None:
        """Leave only a scalar, as at the end of a subgraph."""
        latest, self._latest = self._latest, None
        if latest is not None and not is_empty(latest.layout):
            found = reduce("logical_or", latest, tuple(range(latest.ndim))) if latest.ndim else latest
            if self._earlier is not None:
                found = compute("logical_or", (read(self._earlier), read(found)), BOOL, SCALAR, True)
            self._earlier = found

    def _verdict(self) -> Array | None:
        self.reduce()
        verdict, self._earlier = self._earlier, None
        return verdict

    def finish(self) -> None:
        """Add a check that raises `SuspectedError` if any test has fired."""
        if (verdict := self._verdict()) is not None:
            check(HostCall("a check for warnings", _suspect, raises=True), cast(verdict, I64))


def _suspect(_: Any) -> None:
    raise SuspectedError


def _mask_of(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Array | None:
    if isinstance(function, np.ufunc) and kwargs.get("where", True) is not True:
        return as_array(kwargs["where"]) != 0
    selection = next((each for each in args if type(each) is Selection), None)
    return None if selection is None else spread(selection.mask, selection.values.ndim)


def _fits(mask: Array, test: Array) -> bool:
    return mask.ndim <= test.ndim and all(m == 1 or m == t for m, t in zip(mask.dims[::-1], test.dims[::-1]))


def _array(node: Node) -> Array:
    return Array(current.get(), Cell(node), node.layout, node.dtype, writeable=False)


def _any(tests: Sequence[Array]) -> Array:
    return functools.reduce(operator.or_, tests)


def _tests(node: Node, kinds: set[str], checks_integers: bool) -> Iterator[Array]:
    """Masks that are true wherever NumPy might signal one of `kinds` in computing `node`."""
    if node.opcode == Opcode.MAP:
        if "over" in kinds and any(map(_overflows, node.operands)):
            yield constant(True, BOOL)
        if kinds:
            yield from _map_tests(node, kinds, checks_integers)
    elif node.dtype.kind in "fc" and _accumulates(node, kinds):
        yield ~xp.isfinite(_array(node))


def _accumulates(node: Node, kinds: set[str]) -> bool:
    """Whether it can signal, which then leaves an infinity or a NaN in its result."""
    if node.opcode == Opcode.OPAQUE:  # whatever the modes are, nanmedian has warnings of its own
        return node.attr.name not in _SORTS
    if node.opcode not in (Opcode.REDUCE, Opcode.SCAN, Opcode.SCATTER) or kinds.isdisjoint(
        ("over", "invalid", "divide")
    ):
        return False
    return node.attr[0] is not None and node.attr[0] not in _SILENT


def _overflows(node: Node) -> bool:
    """Whether it is a finite number that becomes infinite in its dtype."""
    return (
        node.opcode == Opcode.SCALAR
        and node.dtype in _EXCEEDS
        and bool(derive(_EXCEEDS[node.dtype], node.attr))
    )


def _exceeds(largest: float, number: float) -> bool:
    return largest < abs(number) < np.inf


_EXCEEDS: dict[Any, Callable[[float], bool]] = {
    dtype: functools.partial(_exceeds, float(np.finfo(dtype).max)) for dtype in (F16, F32)
}


def _map_tests(node: Node, kinds: set[str], checks_integers: bool) -> Iterator[Array]:
    op, result, operands = node.attr, _array(node), [*map(_array, node.operands)]
    if op in _SILENT or op.startswith("random") or not operands:
        return
    first = operands[0]
    if op == "cast":
        yield from _cast_tests(first, result, kinds)
    elif first.dtype.kind == "c" and (result.dtype != BOOL or op in _ORDERINGS):
        yield _any([_is_extreme(each) for each in (*operands, result) if each.dtype != BOOL])
        if op in _DIVISORS:  # NumPy multiplies by a reciprocal
            yield abs(operands[_DIVISORS[op]]) < float(np.finfo(first.dtype).smallest_normal)
    elif result.dtype.kind in "iu" and first.dtype.kind in "iu":
        yield from _integer_tests(op, operands, kinds, checks_integers and not node.shape)
    elif result.dtype.kind == "f" and op not in ("absolute", "negative", "sign"):
        floats = [each for each in operands if each.dtype.kind == "f"]
        if op in _ROUNDABOUT:
            yield _any([*map(_is_extreme, floats), ~xp.isfinite(result)])
        elif floats:
            yield from _float_tests(op, floats, result, kinds)


def _is_extreme(x: Array) -> Array:
    """Whether a product of two such numbers may not be finite."""
    parts = (x.real, x.imag) if x.dtype.kind == "c" else (x,)
    return _any([~(abs(part) < float(np.finfo(part.dtype).max) ** 0.5 / 2) for part in parts])


def _float_tests(op: str, operands: list[Array], result: Array, kinds: set[str]) -> Iterator[Array]:
    """IEEE 754's rules: a NaN from numbers is invalid, and an infinity from finite ones also signals."""
    if "invalid" in kinds:
        yield xp.isnan(result) & ~_any([*map(xp.isnan, operands)])
    possible = {"divide"} if op in _POLES else {"divide", "over"} if op in _DIVISORS else {"over"}
    if watched := possible & kinds:
        finite = operands[:1] if op == "power" else operands  # with AVX-512, NumPy signals for 0 ** -inf
        test = xp.isinf(result) & ~_any([~xp.isfinite(each) for each in finite])
        if watched != possible:
            divisor = operands[_DIVISORS[op]]
            test = test & (divisor == 0 if "divide" in watched else divisor != 0)
        yield test


def _cast_tests(source: Array, result: Array, kinds: set[str]) -> Iterator[Array]:
    if source.dtype.kind == "f" and result.dtype.kind in "iu":
        # Processors convert to 32 bits at least, and signal only beyond those.
        limits = np.iinfo(result.dtype if result.itemsize >= I32.itemsize else I32)
        wide = source if source.dtype == F64 else cast(source, F32)
        if "invalid" in kinds:
            yield ~((wide > limits.min - 1.0) & (wide < float(limits.max)))
    elif result.dtype.kind in "fc" and not np.can_cast(source.dtype, result.dtype) and "over" in kinds:
        yield ~xp.isfinite(result) if source.dtype.kind == "c" else xp.isinf(result) & xp.isfinite(source)


def _integer_tests(op: str, operands: list[Array], kinds: set[str], is_checked: bool) -> Iterator[Array]:
    first, last = operands[0], operands[-1]
    limits = np.iinfo(first.dtype)
    if op in _INTEGER_DIVISIONS:
        if "divide" in kinds:
            yield xp.broadcast_arrays(last == 0, first)[0]
        if "over" in kinds and limits.min:
            yield (first == limits.min) & (last == -1)
    elif op == "reciprocal":
        yield first == 0
    elif is_checked and "over" in kinds:
        if not limits.min and op in ("subtract", "negative"):
            yield first < last if op == "subtract" else first != 0
        else:  # an estimate that errs on the safe side
            yield abs(getattr(xp, op)(*[cast(each, F32) for each in operands])) > limits.max * 0.999

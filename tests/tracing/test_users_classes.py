"""The user's special methods run once, in Python's order, on every call, and see every change."""

import abc
import collections
import enum
import functools
import itertools
import math
import operator
import tempfile
import time
import types
import typing

import numpy as np
import pytest
from oracle import assert_same, outcome

import numfuse as nf

GAIN = 2.0
calls = []


class Vector(typing.NamedTuple):
    x: object
    tags: list = []  # noqa: RUF012

    def __mul__(self, k):
        return Vector(self.x * k * GAIN)

    def __add__(self, other):
        return Vector(self.x + other.x * GAIN)

    def __radd__(self, other):
        return self * 1

    def __lt__(self, other):
        return GAIN > 2

    def __call__(self, x):
        return x * GAIN

    def __bool__(self):
        return GAIN > 2

    def __repr__(self):
        return str(GAIN)


class Overriding(collections.namedtuple("Fields", "x")):
    @property
    def x(self):
        return GAIN

    def count(self, x):
        return x * GAIN


class Currency(enum.Enum):
    EUR = 1
    USD = 2

    def __mul__(self, x):
        return x * GAIN

    def __str__(self):
        return str(GAIN)

    def __iter__(self):
        return iter([GAIN])


class Sized(enum.Enum):
    ONE = 1

    def __index__(self):
        return int(GAIN)


class Meta(type):
    def __getitem__(cls, key):
        return GAIN

    def __mul__(cls, x):
        return x * GAIN

    def __len__(cls):
        return int(GAIN)

    def __instancecheck__(cls, value):
        return isinstance(value, np.ndarray) and GAIN > 2

    @property
    def gain(cls):
        return GAIN


class Table(metaclass=Meta):
    pass


class Registry:
    def __class_getitem__(cls, key):
        return GAIN


@typing.runtime_checkable
class HasShape(typing.Protocol):
    shape: tuple


lazy_module = types.ModuleType("settings")
lazy_module.__getattr__ = lambda name: GAIN if name == "gain" else getattr(object, name)
OUTSIDE = Vector(3.0)

VECTORS = [Vector(1.0), Vector(3.0)]
READS = {
    "named tuple": lambda x: (Vector(x) * 3).x,
    "outside named tuple": lambda x: x * (OUTSIDE * 3).x,
    "sum": lambda x: sum([Vector(x), Vector(x)]).x,
    "sum of a generator": lambda x: sum(Vector(x) for _ in range(2)).x,
    "product": lambda x: math.prod([2], start=Vector(x)).x,
    "reduce": lambda x: functools.reduce(operator.mul, [Vector(x), 2]).x,
    "accumulate": lambda x: list(itertools.accumulate([Vector(x), Vector(x)]))[1].x,
    "accumulate an outside list": lambda x: list(itertools.accumulate(VECTORS))[1].x * x,
    "min of an outside list": lambda x: min(VECTORS).x * x,
    "min": lambda x: min(Vector(x), Vector(x * 2)).x,
    "min of a generator": lambda x: min(Vector(x * k) for k in (1, 2)).x,
    "key": lambda x: min([1, 2], key=Vector) * x,
    "nested comparison": lambda x: x * ([Vector(1)] < [Vector(2)]),
    "call": lambda x: Vector(1)(x),
    "truth": lambda x: x if Vector(1) else -x,
    "any": lambda x: x * any([Vector(1)]),
    "format": lambda x: (f"{Vector(1)}", f"{[Vector(1)]}", "%s" % Currency.EUR, str(Currency.EUR)),  # noqa: UP031
    "format's attribute": lambda x: "{0.gain}".format(Table),  # noqa: UP030, UP032
    "field": lambda x: x * Overriding(1).x,
    "tuple's method": lambda x: Overriding(1).count(x),
    "default": lambda x: x * len(Vector(1).tags),
    "enum": lambda x: Currency.EUR * x,
    "members": lambda x: [member * x for member in Currency],
    "unpacked enum": lambda x: x * np.array([*Currency["USD"]]),
    "index": lambda x: [0, 1, 2, 3, 4, 5][Sized.ONE] * x,
    "class": lambda x: x * Registry["EUR"],
    "metaclass": lambda x: (x * Table["EUR"], Table * x),
    "length of a class": lambda x: x * len(Table),
    "property of a class": lambda x: x * Table.gain,
    "isinstance": lambda x: (
        isinstance(x * 2, Table),
        isinstance(x * 2, HasShape),
        isinstance(x, int | Table),
    ),
    "module": lambda x: x * lazy_module.gain,
}


@pytest.mark.parametrize("size", [2, 40_000])
@pytest.mark.parametrize("name", READS)
def test_a_special_method_sees_a_change(name, size, monkeypatch):
    x, jitted = np.ones(size), nf.jit(READS[name])
    for gain in (2.0, 2.0, 5.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        Vector(1).tags[:] = [0] * int(gain)
        assert_same(jitted(x), READS[name](x))


@pytest.mark.parametrize("name", ["named tuple", "outside named tuple", "sum", "call", "enum", "metaclass"])
def test_operators_are_traced_into(name):
    assert nf.explain(READS[name], np.ones(2)).mode == "replay"


def operand(name, bases=(), declines=(), notes=False, **methods):
    def method(special):
        def run(self, other):
            if notes:
                calls.append((name, special))
            return NotImplemented if special in declines else f"{name}.{special}"

        return run

    return type(name, bases, {f"__{special}__": method(special) for special in methods})


def operands(notes):
    make = functools.partial(operand, notes=notes)
    base = make("Base", add=1, radd=1, lt=1, gt=1, eq=1)
    kinds = [
        base,
        make("Sub", (base,), radd=1, gt=1),
        make("Heir", (base,)),
        make("Shy", declines=("add", "iadd", "radd", "lt", "eq"), add=1, iadd=1, radd=1, lt=1, eq=1),
        make("Right", radd=1, rmod=1, gt=1),
        make("Bare"),
    ]
    whole, row = make("Whole", (int,), radd=1), make("Row", (list,), radd=1)
    return [*(kind() for kind in kinds), whole(1), row(), 1, 1.5, "%s", np.float64(2)]


def add_in_place(a, b):
    a += b
    return a


@pytest.mark.parametrize("notes", [False, True])
@pytest.mark.parametrize(
    "apply",
    [
        lambda a, b: a + b,
        lambda a, b: a < b,
        lambda a, b: a == b,
        lambda a, b: a != b,
        lambda a, b: a % b,
        lambda a, b: sum([b], a),
        lambda a, b: max(a, b) is a,
        add_in_place,
    ],
)
def test_pythons_order_of_priority(apply, notes):
    def observed(function, pair):
        calls.clear()
        return repr(outcome(function, pair)), calls.copy()

    for pair in itertools.product(operands(notes), repeat=2):
        if not isinstance(pair[0], list):
            assert observed(nf.jit(apply), pair) == observed(apply, pair), pair


def test_a_class_gains_a_member():
    class Plain:
        def __add__(self, other):
            return 1

    class Kind(abc.ABC):  # noqa: B024
        pass

    pair = collections.namedtuple("pair", "a b")
    functions = [
        lambda: getattr(Plain(), "k", 1),
        lambda: add_in_place(Plain(), 1),
        lambda: pair(1, 2) * 2,
        lambda: isinstance(Plain(), Kind),
    ]
    jitted = [nf.jit(function) for function in functions]
    assert [each() for each in jitted] == [1, 1, (1, 2, 1, 2), False]
    Kind.register(Plain)
    assert jitted[3]()
    Plain.k, Plain.__iadd__, pair.__mul__ = 2, lambda self, other: 3, lambda self, other: 4
    assert [each() for each in jitted] == [2, 3, 4, True]


FIRST, SECOND = (lambda k=k: k for k in (1, 1))


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [
        (lambda n: np.full(2, n), (2**63,), (5,)),
        (lambda n: np.full(2, n), (5,), (2**63,)),
        (lambda n: np.array([n, 1]), (5,), (2**70,)),
        (lambda r: r.step + 0, (range(0, 1, 1),), (range(0, 1, 5),)),
        (lambda a, b: a == b, (FIRST, SECOND), (FIRST, FIRST)),
        (lambda a, b: a in [b], (FIRST, SECOND), (FIRST, FIRST)),
        (lambda *values: sum(values), (1.0, 1.0, 1.0), (1e100, 1.0, -1e100)),
    ],
)
def test_a_later_call_differs_subtly(function, first, second):
    jitted = nf.jit(function)
    jitted(*first)
    assert_same(jitted(*second), function(*second))


def test_print_options_are_read_on_each_call():
    jitted = nf.jit(lambda: (str(np.array([1 / 3])), f"{np.array([1 / 3])}"))
    jitted()
    with np.printoptions(precision=2):
        assert jitted() == ("[0.33]", "[0.33]")


def test_the_clock_is_read_on_each_call():
    clocks = [nf.jit(lambda: np.datetime64("now")), nf.jit(lambda: np.array(["NOW"], "M8[s]")[0])]
    before = [clock() for clock in clocks]
    while np.datetime64("now") == before[-1]:
        time.sleep(0.05)
    assert all(clock() > earlier for clock, earlier in zip(clocks, before))


@pytest.mark.parametrize("size", [5, 40_000])
@pytest.mark.parametrize(
    "question",
    [
        lambda m: isinstance(m, np.memmap),
        lambda m: isinstance(m[1:], np.memmap),
        lambda m: hasattr(m, "flush"),
        lambda m: type(m).__name__,
        lambda m: isinstance(m * 2, np.memmap),
    ],
)
def test_a_memory_map_is_known_for_one(question, size):
    with tempfile.TemporaryFile() as file:
        mapped = np.memmap(file, "f8", "w+", shape=(size,))
        assert nf.jit(question)(mapped) == question(mapped)


@pytest.mark.parametrize("prefix", [lambda: None, lambda: print(end="")])
def test_a_class_or_a_function_is_passed_as_data(prefix):
    def f(x):
        prefix()
        kind = functools.reduce(np.promote_types, [x.dtype], np.float32)
        return kind, list(map(np.astype, [x], itertools.repeat(np.float32))), max([], default=abs) is abs

    assert_same(nf.jit(f)(np.ones(2)), f(np.ones(2)))

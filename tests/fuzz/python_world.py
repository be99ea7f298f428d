"""The module that random Python programs live in: their classes, helpers and globals."""

import contextlib
import dataclasses
import enum
import functools
from typing import NamedTuple

import numpy as np

STATE = ("GAIN", "FLAG", "TABLE", "STACK", "NAMED", "ORDER", "SHARED", "LAST", "LOG", "scaled", "rescale")
SPYING = True


def reset(size):
    global GAIN, FLAG, TABLE, STACK, NAMED, ORDER, SHARED, LAST, LOG, scaled, rescale
    GAIN, FLAG, TABLE, LAST, LOG = 2.0, True, ramp(size, 3), None, []
    STACK, NAMED, ORDER = [ramp(size, 4), TABLE], {"a": ramp(size, 5)}, [2, 0, 1]
    SHARED, Box.scale = Box(ramp(size, 6)), 3
    scaled, rescale = closures(2)


def ramp(size, step):
    return np.arange(size) * step % 7 - 3.0


def closures(factor):
    def scaled(a):
        return a * factor

    def rescale(new):
        nonlocal factor
        old, factor = factor, new
        return old

    return scaled, rescale


def note(value):
    LOG.append(value)
    return value


def twice(a, by=2, *, shift=0):
    return a * by + shift


def nested(a, depth):
    return nested(a, depth - 1) + 1 if depth > 0 else a


def multiples(a):
    yield a
    yield from (a * k for k in (2, GAIN))


def noting(items):
    try:
        for item in items:
            LOG.append("next")
            yield item
    except KeyError:
        LOG.append("thrown")


def running(total):
    while True:
        total = total + (yield total)


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) - GAIN

    return wrapper


def unknown(function):
    """What calls `locals` cannot be traced into, and nor is anything that it calls."""

    def call(*args, **kwargs):
        locals()
        return function(*args, **kwargs)

    return call


@unknown
def spy(value):
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    LOG.append([type(each).__name__ for each in (value, *parts, getattr(value, "v", None)) if SPYING])
    return value


@unknown
def bump(a):
    a += 1


@unknown
def push(items, item):
    items.append(item)
    return items


@unknown
def apply(function, *args):
    return spy(function(*args))


@unknown
def drain(items):
    return spy(list(items))


class Box:
    def __init__(self, v):
        self.v = v

    @property
    def doubled(self):
        return self.v * self.scale

    @doubled.setter
    def doubled(self, value):
        self.v = value / 2

    @classmethod
    def of(cls, v):
        return cls(v * cls.scale)

    def shifted(self, a):
        return self.v + a

    def __call__(self, a):
        return a - self.v

    def __add__(self, other):
        return Box(self.v + other.v) if isinstance(other, Box) else NotImplemented

    def __rmul__(self, k):
        return Box(self.v * k + GAIN)

    def __neg__(self):
        return Box(-self.v)

    def __pos__(self):
        return Box(self.v + GAIN)

    def __lt__(self, other):
        return self.v * GAIN

    def __getitem__(self, k):
        return (self.v, self.v + GAIN)[k]

    def __setitem__(self, k, value):
        self.v = value + k

    def __len__(self):
        return 2 * FLAG

    def __contains__(self, k):
        return k < GAIN


class Child(Box):
    """On the right of a `Box`, its reflected operators go first."""

    def __init__(self, v):
        super().__init__(v + 1)

    def shifted(self, a):
        return super().shifted(a) * 2

    def __radd__(self, other):
        return Child(self.v * GAIN)

    def __gt__(self, other):
        return self.v - GAIN

    def __iadd__(self, other):
        self.v = self.v - other.v
        return self


class Loop(Box):
    def __init__(self, v):
        self.v, self.me, self.both = v, self, [self, v]


class Fallback(Box):
    def __init__(self, v):
        self.parts = {"v": v}

    def __getattr__(self, name):
        if name != "v":
            raise AttributeError(name)
        return self.parts[name]


@dataclasses.dataclass
class Record(Box):
    v: np.ndarray
    tags: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.tags.append(GAIN)


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    v: np.ndarray
    k: float = 2.0


class Pair(NamedTuple):
    v: np.ndarray
    w: np.ndarray


class Vector(NamedTuple):
    v: np.ndarray
    w: np.ndarray

    def __mul__(self, k):
        return Vector(self.v * k, self.w * GAIN)

    def __neg__(self):
        return Vector(self.w, self.v - GAIN)


class Mode(enum.Enum):
    LOW = 1
    HIGH = 2

    def __mul__(self, a):
        return a * (self.value + GAIN)

    @property
    def gain(self):
        return self.value * GAIN


class Meta(type):
    def __instancecheck__(cls, value):
        return isinstance(value, np.ndarray) and FLAG

    def __getitem__(cls, k):
        return k + GAIN


class Checked(metaclass=Meta):
    pass


class Stack(list):
    def __neg__(self):
        return self[-1] * GAIN


class Failure(Exception):
    def __init__(self, v):
        super().__init__("failed")
        self.v = v


class Scope:
    def __init__(self, v, swallows):
        self.v, self.swallows = v, swallows

    def __enter__(self):
        LOG.append("enter")
        return self.v * 2

    def __exit__(self, kind, *_):
        LOG.append(kind)
        return self.swallows


@contextlib.contextmanager
def appending(items, item):
    try:
        yield item
    finally:
        items.append(item + 1)

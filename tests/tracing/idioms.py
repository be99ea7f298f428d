"""Ways that people write Python around NumPy. Each takes two large arrays, and must give NumPy's answer."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import math
import numbers
import operator
import pickle
import types
from typing import NamedTuple

import numpy as np
from numpy import empty_like, zeros

import numfuse as nf

REPLAYED, RECORDED = {}, {}


def replayed(function):
    REPLAYED[function.__name__] = function
    return function


def recorded(function):
    RECORDED[function.__name__] = function
    return function


class Pair(NamedTuple):
    first: np.ndarray
    second: float = 2.0

    def product(self):
        return self.first * self.second


@dataclasses.dataclass
class State:
    position: np.ndarray
    velocity: np.ndarray
    tags: list = dataclasses.field(default_factory=list)

    @property
    def energy(self):
        return self.velocity * self.velocity / 2


@dataclasses.dataclass(frozen=True)
class Frozen:
    values: np.ndarray
    scale: float = 3.0


class Vector:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __mul__(self, factor):
        return type(self)(self.x * factor, self.y * factor)

    __rmul__ = __mul__

    def __neg__(self):
        return self * -1

    def __getitem__(self, axis):
        return (self.x, self.y)[axis]

    @classmethod
    def diagonal(cls, x):
        return cls(x, x)

    @staticmethod
    def twice(x):
        return x + x


class Layer:
    gain = 2.0

    def __call__(self, x, *, shift=1.0):
        return x * self.gain + shift


class Rectified(Layer):
    def __call__(self, x, **options):
        return np.maximum(super().__call__(x, **options), 0)


class Scheme(enum.Enum):
    UPWIND = 1
    CENTRAL = 2


TABLE = np.arange(8.0)
SETTINGS = {"steps": 3, "rates": [0.5, 0.25], "scheme": Scheme.CENTRAL, "name": "fast"}
LAYERS = (Layer(), Rectified())


def allocate(like):
    return zeros(like.shape, dtype=like.dtype), empty_like(like)


def doubling(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@doubling
def combine(x, y=1.0, /, *more, scale=0.5, **named):
    return (x + y + sum(more) + sum(named.values())) * scale


@nf.jit
def inner(x, gain=3.0):
    return x * gain - 1


def powers(x, count):
    power = x
    for _ in range(count):
        yield power
        power = power * x


def horner(x, coefficients):
    return coefficients[0] + x * horner(x, coefficients[1:]) if coefficients else 0.0


@replayed
def allocate_then_fill(x, y):
    a, b = allocate(x)
    a[1:-1] = x[2:] - x[:-2]
    b[...] = y
    b[::2] += a[::2]
    return a, b


@replayed
def views_see_later_writes(x, y):
    z = x * 2
    even, grid = z[::2], z.reshape(100, -1)
    z += y
    grid[0] = 7
    x[:10] = even[:10]
    return even, grid.T, z


@replayed
def arguments_of_every_kind(x, y):
    return combine(x), combine(x, y, x, y, scale=0.25, extra=y), combine(*[x, y], **{"scale": 2.0})


@replayed
def empty_tuples_and_true_constants(x, y):
    flags = (True, 2)
    return np.zeros(()) + x[()] * flags[1], x.sum(())


@replayed
def comprehensions(x, y):
    squares = [x * k for k in range(4) if k != 2]
    named = {name: part + y for name, part in zip("abc", squares)}
    nested = [[a + b for a in squares] for b in (x, y)]
    return named, nested, {k % 2 for k in range(3)} == {0, 1}, tuple(s - 1 for s in squares)


@replayed
def generators(x, y):
    def both():
        yield from powers(x, 2)
        yield y

    return sum(powers(y, 3)), list(both()), next(powers(x, 1)), all(p.ndim == 1 for p in both())


@replayed
def closures_and_lambdas(x, y):
    total = x * 0

    def add(term, weight=y * 2):
        nonlocal total
        total = total + term * weight

    for term in map(lambda k: x + k, range(3)):  # noqa: C417
        add(term)
    return total


@replayed
def functional_tools(x, y):
    terms = [x, y, x + y]
    total = functools.reduce(operator.add, terms)
    running = list(itertools.accumulate(terms))
    pairs = [a * b for a, b in itertools.combinations(terms, 2)]
    return total, running, pairs, functools.partial(np.multiply, 3)(x), operator.itemgetter(1)(terms)


@replayed
def recursion(x, y):
    return horner(x, [1.0, 2.0, 3.0])


@replayed
def named_tuples(x, y):
    pair = Pair(x + 1)
    first, second = pair
    return pair, pair.product(), first * second, pair._replace(second=4.0), pair._asdict()


@replayed
def dataclass_instances(x, y):
    state = State(x, y * 2)
    state.position = state.position + state.velocity
    state.tags.append("moved")
    return state, state.energy, Frozen(x * 2)


@replayed
def replaced_dataclasses(x, y):
    return dataclasses.replace(Frozen(x), values=y * 2), dataclasses.replace(State(x, y), position=x + y)


@replayed
def operators_of_users_classes(x, y):
    v = Vector(x, y) + 2 * -Vector.diagonal(Vector.twice(y))
    v += v * 0.5
    return v[0], v.y


@replayed
def callable_objects_and_super(x, y):
    for layer in LAYERS:
        x = layer(x, shift=y)
    return x


@replayed
def settings_in_globals(x, y):
    for _ in range(SETTINGS["steps"]):
        for rate in SETTINGS["rates"]:
            x = x + rate * y if SETTINGS["scheme"] is Scheme.CENTRAL else x
    return x + TABLE[3] + SETTINGS.get("missing", 1), SETTINGS["name"].upper()


@replayed
def match_on_values(x, y):
    match SETTINGS["name"]:
        case "slow":
            return x
        case "fast" | "quick":
            return x + y


@replayed
def jitted_calls_jitted(x, y):
    return inner(x + y) + inner(y, gain=0.5)


@replayed
def jit_is_called_inside(x, y):
    return nf.jit(lambda z: z * y)(x + 1)


@replayed
def imports_inside(x, y):
    import math

    from numpy import maximum

    return maximum(x, y) * math.sqrt(4)


@replayed
def questions_about_types(x, y):
    z, s = x * 2, y.max()
    answers = isinstance(z, np.ndarray), type(z) is np.ndarray, z.__class__, type(s), hasattr(z, "cell")
    more = np.isscalar(s), np.isscalar(z), isinstance(s, float), isinstance(s, numbers.Real), callable(z)
    return answers, more, np.ndim(s), z.shape, z.dtype, z.size, len(z), z is None, z is x, np.iterable(z)


@replayed
def unpacking(x, y):
    first, *middle, last = (x * 2).reshape(4, -1)
    a, b = b, a = x + 1, y + 1
    return first, middle, last, a - b, [*np.split(y, 2)], (z := x * y) + z


@replayed
def rows_in_a_loop(x, y):
    out = np.empty((4, x.size // 4))
    for k, (a, b) in enumerate(zip(x.reshape(4, -1), reversed(y.reshape(4, -1)))):
        out[k] = a * k - b
    return out


@replayed
def scalar_arithmetic(x, y):
    n = len(x)
    h = 1 / (n - 1)
    return x * math.pi * h**2 + min(n, 3) + round(h, 3) + float(np.float32(0.5)), f"{n:,} points"


@replayed
def index_builders(x, y):
    rows, columns = np.mgrid[0:100, 0 : x.size // 100]
    return np.r_[x, 0, y], np.c_[x, y], x.reshape(100, -1) * rows + columns, x[np.s_[1:3]]


@replayed
def silenced_warnings(x, y):
    with np.errstate(divide="ignore", invalid="ignore"):
        return x / y


@replayed
def handlers_that_are_not_needed(x, y):
    try:
        z = x + y
    except ValueError:
        z = x
    finally:
        y = y * 2
    return z, y


@replayed
def validation(x, y):
    assert x.shape == y.shape, "the shapes differ"
    if x.ndim != 1 or not np.issubdtype(x.dtype, np.floating):
        raise TypeError(f"got {x.dtype}")
    return np.asarray(x, dtype=np.result_type(x, y)) + np.finfo(x.dtype).eps


@replayed
def namespaces(x, y):
    fields = types.SimpleNamespace(u=x * 2)
    fields.v = fields.u + y
    return fields.v, fields.u


@replayed
def copies(x, y):
    z, parts = copy.copy(x), {"y": [copy.deepcopy(y * 2)]}.copy()
    z += 1
    parts["y"][0] += z
    return z, parts


@replayed
def while_with_else_and_break(x, y):
    step = 0
    while step < 5:
        step += 1
        if step == 2:
            continue
        x = x + y
        if step > 3:
            break
    else:
        x = -x
    return x


@recorded
def branches_on_values(x, y):
    z = x * 2 + y
    if z.max() > 0 and not (z < -1e9).any():
        z = z - y
    return z * 3 if z[0] else z, max(z.min(), 1.0), 0 < z[1] < 1, 2.0 in z


@recorded
def formatting(x, y):
    z, top = x * 2 + y, (x * y).max()
    return f"{top:.2f} {z[:2]!r} {[top]}", "%.1f" % top, str(z[0]), repr({"z": z[:2]})  # noqa: UP031


@recorded
def values_as_sizes_and_keys(x, y):
    count = (x * y > 0).sum()
    return np.ones(count) * 2, x[:count] + 1, {count: 1}, [0, 1][count % 2], list(range(count % 3))


@recorded
def selections(x, y):
    z = x * y
    kept = z[z > 0]
    return kept * 2, len(kept), np.nonzero(z > 100)[0], np.unique(z + 1), (z + 1).tolist()[:3]


@recorded
def sorting_by_key(x, y):
    terms = [x * 2, y + 1, x - y]
    best = max(terms, key=lambda term: term.max())
    terms.sort(key=np.min)
    return best, terms, sorted(terms, key=lambda term: -term[0])


@recorded
def exceptions_carry_real_values(x, y):
    try:
        raise ValueError(x * 2 + y, (x * y).max())
    except ValueError as error:
        return error.args, [type(value) for value in error.args]


@recorded
def errors_reach_their_handlers(x, y):
    z = x * 2 + y
    try:
        picked = z[(y * 1e6).astype(int)]
        x[:] = 0
    except IndexError:
        picked = -z
    with contextlib.suppress(ValueError):
        z += y[1:]
    return picked, z


@recorded
def other_containers(x, y):
    queue, groups = collections.deque([x * 2 + y], maxlen=2), collections.defaultdict(list)
    queue.append(y * 3 + x)
    groups["a"].append(x - y * 2)
    groups["b"] += [x * 4]
    groups["b"].extend(x * k for k in range(2))
    return list(queue), dict(groups), collections.OrderedDict(a=x + 1)["a"]


@recorded
def pickles_and_buffers(x, y):
    z = x * 2 + y
    return pickle.loads(pickle.dumps([z])), bytes(memoryview(z + 1))[:8].hex(), (z * 2).flags.c_contiguous


@recorded
def attributes_of_arrays_are_set(x, y):
    z = x * 2 + y
    z.flags.writeable = False
    w = z * 2 + 1
    w.flat[::2] = 0
    return z.flags.writeable, w + 1, w.base is None, np.shares_memory(w, w[1:])


@replayed
def callbacks_from_libraries(x, y):
    z = x * 2 + y
    rows = np.apply_along_axis(lambda row: row + z[:4], 1, z.reshape(-1, 4)[:3])
    return rows, np.vectorize(lambda value: value + z[0])(z[:3]), np.fromiter((v for v in z[:3] * 2), float)


@recorded
def callback_that_numpy_has_to_call(x, y):
    z = x * 2 + y
    return np.apply_over_axes(lambda a, axis: a.max(axis) + z[0], z.reshape(-1, 4)[:3], [0, 1])


@recorded
def match_on_types(x, y):
    def describe(value):
        match value:
            case np.ndarray():
                return "array"
            case [first, *_]:
                return describe(first)

    return describe([x * 2 + y]), x * 3 - y


@recorded
def looks_at_its_variables(x, y):
    def twice(z):
        return eval("z * 2"), type(locals()["z"])

    return twice(x * 2 + y)


@recorded
def element_loops_between_kernels(x, y):
    z, parts = x * 2 + y, [x * y, x - y]
    for part in (z * 2, z * 3):
        for k in range(1, 1500):
            part[k] += part[k - 1] * 0.5
        parts.append((part, type(part), type(z)))
    k = 0
    while k < 1500:
        k += 1
        with contextlib.suppress(ZeroDivisionError):
            z[k] = 1 / (k % 3)
    return z * 2 + y, parts


@recorded
def element_comprehensions_between_kernels(x, y):
    z = x * 2 + y
    listed = max(*[0], *[z[k] * y[k] for k in range(3000) if k % 2], **{})
    total = sum(z[k] - x[k] for k in range(3000))
    table = {k: [z[k + j] for j in range(2)] for k in range(1500)}
    return listed, total, table[7], z * 3 + y


@replayed
def one_row_many_times(a, b):
    row = a.ravel()[:7] * 2
    rows = np.array([row] * 500)
    rows[3] += 1
    return rows, row, np.array([row[2]] * 40)


@replayed
def a_new_list_loses_an_item_in_each_round(a, b):
    total = 0.0
    for k in range(100):
        others = list(range(100))
        others.remove(k)
        others.pop(int(abs(a[k])))
        total += b[others[k % 98]]
    return total

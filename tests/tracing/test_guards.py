"""Nothing goes stale: whatever a function reads may change between two calls."""

import dataclasses
import functools
import sys
import types

import numpy as np
import pytest
from oracle import assert_same, outcome

import numfuse as nf

X = np.arange(-5.0, 45.0)


def follow(function, *changes, args=(X,)):
    """The jitted function gives what the plain one gives, before and after each change."""
    jitted = nf.jit(function)
    for change in (lambda: None, *changes):
        change()
        for _ in range(2):
            assert_same(outcome(jitted, args), outcome(function, args))
    return jitted


def defined(source, **names):
    """A module as a notebook would make it, with no file behind it."""
    module = types.ModuleType("notebook")
    vars(module).update(np=np, **names)
    exec(source, vars(module))
    return module


def setting(owner, name, *values):
    return [functools.partial(setattr, owner, name, value) for value in values]


VALUES = (
    3.0,
    -0.0,
    0.0,
    np.nan,
    2,
    True,
    1j,
    np.float32(2),
    X[::-1],
    X.astype("f4"),
    [1] * 50,
    None,
    "a",
    5.0,
)


def test_a_global_takes_any_value():
    module = defined("def f(x): return x * gain", gain=2.0)
    follow(module.f, *setting(module, "gain", *VALUES), lambda: delattr(module, "gain"))


def test_an_attribute_takes_any_value():
    @dataclasses.dataclass
    class Model:
        gain: float = 2.0

        def apply(self, x):
            return x * self.gain

    model = Model()
    removal = lambda: delattr(model, "gain")  # noqa: E731
    follow(model.apply, *setting(model, "gain", *VALUES), removal, *setting(Model, "gain", 7.0))


def test_a_closure_takes_any_value():
    gain = 2.0

    def f(x):
        return x * gain

    follow(f, *setting(f.__closure__[0], "cell_contents", *VALUES))


def test_new_floats_and_new_contents_need_no_new_trace():
    module = defined("def f(x): return x * table + gain / 3", gain=2.0, table=X.copy())
    changes = (
        *setting(module, "gain", 3.0, 4.5),
        lambda: module.table.fill(2),
        *setting(module, "table", X + 1),
    )
    assert follow(module.f, *changes).cache_info().traces == 1


def test_a_helper_is_replaced_or_edited():
    module = defined("def f(x): return g(x) + 1\ndef g(x, k=2, *, m=1): return x * k + m")
    follow(
        module.f,
        *setting(module.g, "__defaults__", (5,)),
        lambda: module.g.__kwdefaults__.update(m=9),
        *setting(module.g, "__code__", (lambda x, k=0, *, m=0: x - k).__code__),
        *setting(module, "g", np.abs, lambda x: -x, functools.partial(np.add, 2), nf.jit(lambda x: x / 4)),
    )


def test_the_jitted_function_itself_is_edited():
    module = defined("def f(x, k=2): return x * k")
    edited = (lambda x, k=0: x - k).__code__
    follow(module.f, *setting(module.f, "__defaults__", (3,)), *setting(module.f, "__code__", edited))


def test_a_builtin_is_shadowed_and_a_module_is_patched():
    helpers = defined("scale = 2.0")
    module = defined("def f(x): return abs(x) * helpers.scale", helpers=helpers)
    follow(module.f, *setting(helpers, "scale", 3.0), *setting(module, "abs", np.negative))


def test_containers_change_in_place():
    config = {"terms": [1.0, 2.0], "names": {"a": X}}

    def f(x):
        extra = config["extra"] if "extra" in config else 0  # noqa: SIM401
        return sum(x * term for term in config["terms"]) + sum(config["names"].values()) + extra

    follow(
        f,
        lambda: config["terms"].append(4.0),
        lambda: config["terms"].reverse(),
        lambda: config["names"].update(b=X * 2),
        lambda: config.update(extra=3),
        lambda: config.update(terms=(1, 2)),
        config.clear,
    )


def test_a_class_changes():
    class Base:
        def apply(self, x):
            return x + self.offset

        @property
        def offset(self):
            return 1.0

    class Derived(Base):
        def apply(self, x):
            return super().apply(x) * getattr(self, "gain", 1)

    model = Derived()
    follow(
        lambda x: model.apply(x),
        *setting(model, "gain", 4),
        *setting(Base, "offset", property(lambda self: 2.0), 3.0),
        *setting(Base, "apply", lambda self, x: -x),
        *setting(model, "apply", np.square),
    )


def test_a_captured_array_changes_its_type_in_place():
    table = np.ones(50)
    follow(lambda x: x + table, lambda: table.resize((1, 50), refcheck=False), lambda: table.fill(2))


def test_a_branch_follows_its_condition():
    def f(x, threshold, mode):
        return (x + 1 if threshold > 0.5 else x - 1) if mode == "add" else x[:threshold]

    jitted = nf.jit(f)
    for args in [
        (0.2, "add"),
        (0.7, "add"),
        (np.nan, "add"),
        (3, "cut"),
        (-3, "cut"),
        (0.5, "cut"),
        (1, "add"),
    ]:
        assert_same(outcome(jitted, (X, *args)), outcome(f, (X, *args)))


@pytest.mark.parametrize("size", [50, 50_000])
def test_arguments_first_overlap_on_a_later_call(size):
    def f(a, b):
        a += 1
        a[1:] *= b[:-1]
        return a + b

    jitted = nf.jit(f)
    for pick in (
        lambda m: (m[:size], m[size:]),
        lambda m: (m[:size], m[3 : size + 3]),
        lambda m: (m[:size],) * 2,
        lambda m: (m[:size], m[:size]),
        lambda m: (m[::2], m[1::2]),
        lambda m: (m[:size], m[size:]),
    ):
        ours, theirs = np.arange(2.0 * size), np.arange(2.0 * size)
        assert_same((jitted(*pick(ours)), ours), (f(*pick(theirs)), theirs))


def test_an_argument_is_first_also_a_captured_array_on_a_later_call():
    state = np.ones(50)

    def f(x):
        x += 1
        return x * state

    jitted = nf.jit(f)
    assert_same(jitted(np.ones(50)), np.full(50, 2.0))
    assert_same(jitted(state), np.full(50, 4.0))
    assert_same(jitted(state[:]), np.full(50, 9.0))


def test_an_argument_becomes_read_only():
    jitted, x = nf.jit(lambda x: np.add(x, 1, out=x)), np.zeros(50)
    assert jitted(x) is x
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        jitted(x)


def test_errstate_is_seen_on_a_later_call():
    jitted = nf.jit(lambda x: 1 / x)
    jitted(X)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        jitted(X)


def test_results_are_new_on_each_call():
    jitted = nf.jit(lambda x: (np.array([1.0, 2.0]), np.linalg.inv([[2.0]]), [], {"x": [1]}))
    table, inverse, items, named = jitted(X)
    table[0] = inverse[0] = 9
    items.append(1)
    named["x"].clear()
    assert_same(jitted(X), (np.array([1.0, 2.0]), np.array([[0.5]]), [], {"x": [1]}))


def test_a_read_only_result_stays_so():
    def f(x, gain, writes):
        grids = np.broadcast_to(gain, (2, 50)), np.broadcast_to(2.0, (2, 50))
        if writes:
            grids[writes - 1][0] = 1
        return x * grids[0] * grids[1], grids

    for writes in range(3):
        follow(f, args=(X, 3.0, writes))


def test_names_and_keys_stay_text():
    awkward = "a'); raise SystemExit #\n"
    holder = types.SimpleNamespace(**{awkward: 2.0, "class": 3.0})
    follow(lambda x: {awkward: x * getattr(holder, awkward) * getattr(holder, "class")})


def test_no_argument_is_kept():
    x = np.ones(50_000)
    before = sys.getrefcount(x)
    for function in (lambda x: x * 2, lambda x: x * 2 if x.sum() else x):
        jitted = nf.jit(function)
        jitted(x)
        assert sys.getrefcount(x) == before


def test_a_string_that_is_never_read_causes_no_new_trace():
    jitted = nf.jit(lambda x, name: x * 2)
    assert [jitted(np.ones(2), f"file{k}")[0] for k in range(3)] == [2, 2, 2]
    assert jitted.cache_info().traces == 1


@pytest.mark.parametrize("function", [np.negative, np.tanh])
def test_a_value_that_keeps_changing_is_not_traced_for_ever(function, monkeypatch):
    jitted, x, traces = nf.jit(lambda x, name: function(x) * len(name.strip())), np.linspace(0, 3, 1000), []
    first, trace_call = jitted(x, "1000"), jitted.trace_call
    monkeypatch.setattr(jitted, "trace_call", lambda *args: traces.append(None) or trace_call(*args))
    for k in range(1001, 1100):
        assert_same(jitted(x, str(k)), first)
    assert len(traces) < 60


def test_arithmetic_on_a_shape_in_an_array():
    def framed(image, inner, outer):
        top, left = (outer[0] - inner[0]) // 2, (outer[1] - inner[1]) // 2
        return np.pad(image, ((top, top), (left, 2 * left + 1)))

    jitted, image = nf.jit(framed, strict=True), np.arange(80.0).reshape(8, 10)
    for inner, outer in [((4, 6), (8, 12)), ((3, 3), (10, 4)), ((4, 6), (9, 6))]:
        arguments = image, np.array(inner), np.array(outer)
        np.testing.assert_array_equal(jitted(*arguments), framed(*arguments))
    assert nf.explain(framed, *arguments).mode == "replay"

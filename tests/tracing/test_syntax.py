"""Syntax whose bytecode differs from one Python to the next. It is text, as older ones cannot parse it."""

import asyncio
import sys
import textwrap

import bytecode
import numpy as np
import pytest
from oracle import assert_same, check

import numfuse as nf

# The first version that has it, and the body of `f(x)`.
CASES = {
    "comprehensions": (11, "return [a * k for a in (x, -x) for k in range(2)], {k: x + k for k in (1, 2)}"),
    "all and any": (11, "return all(v.shape for v in [x, x]), any(v.ndim > 1 for v in (x, x + 1))"),
    "collected generators": (
        11,
        "return list(x * k for k in (1, 2)), tuple(v + 1 for v in [x]), set(v.ndim for v in [x, +x])",
    ),
    "shadowed any": (11, "any = list\nreturn any(x * k for k in range(2))"),
    "break": (11, "for a in [x, x * 2]:\n for k in 'ab':\n  if k == 'b': break\n  a = a + 1\nreturn a"),
    "yield from": (
        11,
        "def g():\n yield from [x * 2, x + 1]\n yield from (v - 1 for v in [x])\nreturn [*g()]",
    ),
    "is, after a branch": (11, "y = x * 1\nreturn x is (np.asarray(x) if y.ndim else None)"),
    "except* without an error": (11, "try: y = x * 2\nexcept* ValueError: y = x\nreturn y"),
    "except* in a loop": (
        11,
        """
        for k in range(3):
            try:
                try:
                    x = x * 2
                    raise ExceptionGroup("both", [ValueError(k), KeyError(k)])
                except* ValueError as group:
                    x = x + group.exceptions[0].args[0]
                    raise
            except* (ValueError, KeyError):
                x = sum([x * j for j in (1, 2)])
        return x
        """,
    ),
    "shadowed super": (
        11,
        """
        global super
        super = lambda: x
        class Child:
            def get(self): return super().T * 2
        return Child().get()
        """,
    ),
    "a tiny comprehension that raises": (
        11,
        """
        for stop in (20_000, 3):
            try:
                y = max(*[x[k] * (1 // (15_000 - k)) for k in range(stop)])
            except ZeroDivisionError:
                pass
        return y
        """,
    ),
    "tiny comprehensions": (
        11,
        "return np.array([x[i] * x[j] for i in range(150) for j in range(100)]) + max(*list(v for v in x))",
    ),
    "type parameters": (
        12,
        "def g[T](a: T, k=2) -> T: return a * k\ntype Pair[T] = tuple[T, T]\nreturn g(x)",
    ),
    "template strings": (14, "return t'{x * 2} and {x.ndim:>3}'.values"),
    "unpacking comprehensions": (
        15,
        "return [*(v, v * 2) for v in [x, -x]], {**{k: x + k} for k in (1, 2)}, {*v.shape for v in [x]}",
    ),
    "unpacking generator": (15, "return sum(*(v, v * 2) for v in [x, x + 1])"),
    "tiny unpacking comprehension": (15, "return max(*[*(x[k], x[k] * 2) for k in range(20_000)])"),
}


def defined(version, source):
    if sys.version_info < (3, version):
        pytest.skip(f"it needs Python 3.{version}")
    namespace = {"__name__": __name__, "np": np}
    exec(source, namespace)
    return namespace["f"]


def arguments():
    return (np.arange(40_000.0),)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("first", ["pass", "print(end='')"], ids=["traced", "recorded"])
def test_syntax(name, first):
    version, body = CASES[name]
    source = "def f(x):\n" + textwrap.indent(f"{first}\n{textwrap.dedent(body)}", "    ")
    function = defined(version, source)
    jitted = nf.jit(function)
    for _ in range(2):
        assert_same(jitted(*arguments()), function(*arguments()))


@pytest.mark.parametrize("name", ["comprehensions", "all and any", "except* without an error"])
def test_it_is_compiled(name):
    version, body = CASES[name]
    function = defined(version, "def f(x):\n" + textwrap.indent(body, "    "))
    assert nf.explain(function, *arguments()).mode == "replay"


def test_a_lazy_import():
    function = defined(
        15, "lazy import numpy as late\nlazy from math import pi\ndef f(x): return late.abs(x) * pi"
    )
    (x,) = arguments()
    assert_same(nf.jit(function, strict=True)(x), np.abs(x) * np.pi)


def test_a_coroutine_runs_after_the_call():
    async def doubled(x):
        return np.abs(x) * 2

    async def numbers(x):
        yield x + 1

    async def collected(x):
        return [each async for each in numbers(x)]

    (x,) = arguments()
    for function in (doubled, collected):
        for _ in range(2):
            running = nf.jit(lambda f, x: f(x * 3))(function, x)
            assert_same(asyncio.run(running), asyncio.run(function(x * 3)))


def test_code_that_the_bytecode_library_cannot_read_runs_as_unknown_code(monkeypatch):
    def unreadable(x):
        return x * 5 - 2

    def refuse(code, **options):
        if code is unreadable.__code__:
            raise ValueError("not understood")
        return read(code, **options)

    read = bytecode.Bytecode.from_code
    monkeypatch.setattr(bytecode.Bytecode, "from_code", refuse)
    jitted = check(lambda x: unreadable(x + 1) * 2, arguments, strict=False)
    assert "unreadable" in nf.explain(jitted, *arguments()).reason

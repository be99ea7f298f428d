"""Random NumPy programs whose results do not depend on rounding, so that they can be compared exactly.

A program grows by one statement at a time, and keeps those that NumPy runs. Where the order of a sum or the
range of a cast could matter, a guard goes before the statement; only the checking copy of the source has it.
"""

import functools
import random
import re
import warnings
from typing import NamedTuple

import numpy as np
from samples import LAYOUTS, laid_out

DTYPES = [
    "f8",
    "f8",
    "f8",
    "f4",
    "f4",
    "f4",
    "i8",
    "i4",
    "i2",
    "i1",
    "u1",
    "u4",
    "u8",
    "?",
    "f2",
    "c8",
    "c16",
]
EXTENTS = [0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129]
LARGE_SHAPES = [(300_007, 1, 1), (70_001, 3, 2), (2, 90_001, 3), (523, 517, 1), (67, 65, 63), (4099, 16, 5)]
LARGEST = 1 << 21  # elements

# In these, x, y and z are arrays of the program, and the other names are drawn in `_Writer.__missing__`.
EXPRESSIONS = """
{x} + {y} | {x} - {y} | real({x}) * {y} | {x} + {y} * real({z}) | {x} * 2 - {k} | -{x} | {x} + {f} | {x} * {f}
abs(real({x})) | real({x}) / (abs(real({y})) + 1.0) | np.sqrt(abs(real({x}))) | real({x}) // 3 | real({x}) % 5
np.maximum({x}, {y}) | np.clip(real({x}), 1, 5) | {x} > {y} | {x} == {y} | {x} ^ {y} | {x} >> 1 | {x}.conj()
np.where({x} > 1, {y}, {z}) | np.where({x} != {y}, {x}, 2) | small({x}).astype({dtype}) | small({x}) ** 2
np.rint(np.exp(np.clip(np.rint(real({x})), 0, 3))) | np.rint(4 * np.sin(np.clip(np.rint(real({x})), 0, 4)))
{x}[{key}] | {x}[{key}] | {x}[{key}] | {x}.T | {x}.transpose({order}) | {x}[..., None] | {x}.real | {x}.imag
{x}.ravel() | {x}.reshape(-1, {x}.shape[-1]) | {x}.reshape({x}.shape[::-1]) | {x}.copy() | {x}.diagonal()
{x}[1:] - {x}[:-1] | {x}[..., 2:] + {x}[..., :-2] | {x}[:, None] - {y} | np.broadcast_to({y}, {x}.shape)
summable({x}).sum({axes}) | summable({x}).sum({axis}, keepdims=True) | summable({x}).sum() | {x}.any({axes})
real({x}).max({axes}) | real({x}).min({axis}) | real({x}).argmax({axis}) | real({x}).argmin()
{x} - real({x}).max({axis}, keepdims=True) | {x} - summable({x}).sum({axis}, keepdims=True)
summable(small({x}) * small({y})).sum({axes}) | summable({x}).cumsum({axis}) | summable({x}).cumsum()
summable(real({x})).sum({axis}) / 4 | np.maximum.accumulate(real({x}), {axis}) | summable({x})[{x} > 1].sum()
small({x}) @ small({y}) | small({x}) @ small({y}).T | np.einsum('...i,...i', small({x}), small({y}))
{x}[{index}] | {x}[..., index % {x}.shape[-1]] | np.take({x}, {index}, 0) | {x}[{index}, index % {x}.shape[1]]
{x}[index] | {x}[{y} > 0] | {x}.ravel()[small({y}).astype(int) % {x}.size] | np.sort(real({x}), {axis})
np.searchsorted(np.arange(5), real({x})) | np.concatenate([{x}, {y}], {axis}) | np.stack([{x}, {y}], -1)
np.roll({x}, {k}, {axis}) | np.pad({x}, 1) | np.pad({x}, 1, 'edge') | np.repeat({x}, 2, {axis})
np.tile({x}, 2) | np.zeros_like({x}) | np.ones({x}.shape, {dtype})
np.arange({x}.shape[-1]) + {x} | np.triu({x})
"""
WRITES = """
{x}[{key}] = {k} | {x}[{key}] = small({y}) | {x}[{same}] = small({y}[{same}]) | {x}[{key}] += {k}
{x} += {y} | {x} -= {y} | {x} *= 2 | {x}[...] = {x}[::-1] | {x}[...] = {x}.T | {x}[1:] = {x}[:-1]
{x}[:-1] += {x}[1:] | {x}[1:-1] = {x}[2:] - {x}[:-2] | {x}[..., 1:] -= {x}[..., :-1] | {x}[0] = {x}[-1]
{x}[::2] = {x}[::2] + 1 | {x} -= {x}[0] | {x} -= real({x}).max({axis}, keepdims=True) | {x}[..., 0] = {k}
np.add({y}, {z}, out={x}) | np.subtract({x}, {y}, out={x}, where={z} > 0) | {x}[{x} > 2] = 0
{x}[{y} > 1] += 1 | {x}[{index}] = {k} | {x}[{index}] += 1
np.add.at(summable({x}), {index}, {x}.dtype.type(1))
{x}[{index}] = {x}[{index}][::-1] | {x}[index] = 1 | {x} = {x} + {y} | {x}, {y} = {y}, {x}
"""
EXPRESSIONS, WRITES = (text.strip().replace("\n", " | ").split(" | ") for text in (EXPRESSIONS, WRITES))


class Inexact(Exception):
    """Here the result could depend on rounding."""


def real(x):
    if np.iscomplexobj(x) or not np.isfinite(x).all():
        raise Inexact
    return x


def summable(x):
    wide = np.asarray(x, complex) * 4
    if x.dtype == np.float16 or not (np.abs(wide).sum() < 2**23 and (wide == np.rint(wide)).all()):
        raise Inexact
    return x


def small(x):
    """Every dtype holds it, and its products are exact."""
    if not ((real(x) >= 0) & (x < 12) & (x == np.rint(x))).all() or x.dtype == np.float16:
        raise Inexact
    return x


GUARDS = {guard.__name__: guard for guard in (real, summable, small)}


class Argument(NamedTuple):
    axes: tuple  # which of the program's three extents it has
    dtype: str
    layout: str  # or a key into the argument before it, whose memory it then shares

    def make(self, extents, rng, earlier):
        if self.layout not in LAYOUTS:
            return eval(f"earlier[-1][{self.layout}]")
        values = rng.integers(0, 2 if self.dtype == "?" else 7, [extents[axis] for axis in self.axes])
        values = values - 1j * (values % 3) if self.dtype[0] == "c" else values
        return laid_out(
            np.asarray(values).astype(self.dtype), "fenced" if self.layout == "C" else self.layout
        )


class Program:
    def __init__(self, seed, large=False):
        self.seed, self._random = seed, random.Random(seed)
        draw = self._random
        self.extents = draw.choice(LARGE_SHAPES) if large else self._small_extents()
        self.other_extents = tuple(n + 5 if n > 4 else n for n in self.extents) if seed % 2 else self.extents
        dtype, self.parameters = draw.choice(DTYPES), []
        for position in range(draw.randint(2, 4)):
            axes = draw.choice([(0,), (1,), (0, 1), (0, 1), (1, 0), (0, 1, 2), (1, 2), (2,), ()])
            layout = draw.choice(["C"] * 6 + LAYOUTS)
            if position and draw.random() < 0.15:
                layout = draw.choice(["...", "..., ::-1", "1:"]) if self.parameters[-1].axes else "..."
                axes = self.parameters[-1].axes
            self.parameters.append(
                Argument(axes, dtype if draw.random() < 0.7 else draw.choice(DTYPES), layout)
            )
        self.names = [f"a{position}" for position in range(len(self.parameters))]
        self.lines, self.results = [], list(self.names)
        self._grow(draw.randint(3, 12))

    def _small_extents(self):
        while np.prod(extents := self._random.choices(EXTENTS, k=3)) > 6000:
            pass
        if self._random.random() < 0.3:
            extents[1] = extents[0] = min(extents[:2])
        return tuple(extents)

    def arguments(self, extents):
        rng, arrays = np.random.default_rng(self.seed), []
        for parameter in self.parameters:
            arrays.append(parameter.make(extents, rng, arrays))
        return [*arrays, rng.integers(-3, 4, extents[0]), 2, 0.5]

    def source(self, guarded=False, prologue="pass"):
        parameters = [f"a{position}" for position in range(len(self.parameters))]
        body = "\n    ".join([prologue, *self.lines, f"return [{', '.join(self.results)}]"])
        body = body if guarded else re.sub(rf"\b({'|'.join(GUARDS)})\(", "(", body)
        return f"def program({', '.join(parameters)}, index, k, f):\n    {body}\n"

    def function(self, guarded=False, prologue="pass"):
        scope = {"np": np, "__name__": __name__, **(GUARDS if guarded else {})}
        exec(self.source(guarded, prologue), scope)
        return scope["program"]

    def checked(self, extents):
        """The results, or NumPy's error, or `Inexact`."""
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                return self.function(guarded=True)(*self.arguments(extents))
            except Warning:
                return Inexact()
            except Exception as error:
                return error

    def _grow(self, length):
        draw = self._random
        values = self.checked(self.extents)
        for _ in range(8 * length):
            lines, names = self.lines, self.names
            self._add_statement(dict(zip(names, values)))
            self.results = self.names
            outcome = self.checked(self.extents)
            if isinstance(outcome, IndexError | ValueError) and len(lines) > 2 and draw.random() < 0.02:
                break  # it ends in an error, before which its writes must land
            if isinstance(outcome, Exception) or any(value.size > LARGEST for value in outcome):
                self.lines, self.names = lines, names
                continue
            values = outcome
            if len(self.lines) >= length:
                break
        self.results = [name for name in self.names[:-1] if draw.random() < 0.3] + self.names[-1:]

    def _add_statement(self, values):
        draw, kind = self._random, self._random.random()
        writer = functools.partial(_Writer, draw, values, self.extents[0])
        if kind < 0.6:
            name = f"v{len(self.names)}"
            self.lines = [*self.lines, f"{name} = {writer().fill(EXPRESSIONS)}"]
            self.names = [*self.names, name]
        elif kind < 0.92:
            self.lines = [*self.lines, writer().fill(WRITES)]
        else:
            body = [f"    {writer(looping=True).fill(WRITES)}" for _ in range(draw.randint(1, 2))]
            self.lines = [*self.lines, f"for step in range({draw.choice([2, 3, 5, 30])}):", *body]


class _Writer(dict):
    """Fills in one template."""

    def __init__(self, draw, values, indices, looping=False):
        names = list(values)
        super().__init__({place: draw.choice(names + names[-2:] * 2) for place in "xyz"})
        self.draw, self.looping, self.shape = draw, looping, values[self["x"]].shape
        self.indices = indices  # how many there are in `index`
        self.shapes = [values[self[place]].shape for place in "xyz"]

    def fill(self, templates):
        template = self.draw.choice(templates)
        if "index" in template and self._row_size() * self.indices > LARGEST:
            template = "{x}.T"
        if "{y}" in template and self._may_explode(template):
            self["y"] = self["z"] = "np.float32(2)"
        return template.format_map(self)

    def _row_size(self):
        return max(np.prod(self.shape[1:]), np.prod(self.shape[:-1]))

    def _may_explode(self, template):
        """Whether the operands might broadcast to more than memory holds."""
        if "None" in template or "@" in template or "ravel" in template:
            return np.prod(self.shapes[0]) * np.prod(self.shapes[1]) > 16 * LARGEST
        padded = [(1,) * (8 - len(shape)) + shape[-8:] for shape in self.shapes]
        return np.prod(np.max(padded, 0), dtype=float) > LARGEST

    def _item(self, extent):
        low, high = sorted(self.draw.randint(0, extent) for _ in range(2))
        items = [
            ":",
            ":",
            "::-1",
            "1:",
            ":-1",
            "::2",
            "1::3",
            "-2::-2",
            f"{low}:{high}",
            "0",
            "-1",
            "k",
            "k:",
        ]
        return self.draw.choice(items + ["step", "step:", ":step + 1"] * 2 * self.looping)

    def __missing__(self, name):
        draw, rank = self.draw, len(self.shape)
        if name in ("key", "same"):
            self[name] = ", ".join(self._item(n) for n in self.shape[: draw.randint(1, 3)]) or "..."
            return self[name]
        return {
            "k": draw.choice(["0", "1", "3", "k"]),
            "f": draw.choice(["0.25", "f", "1.5"]),
            "dtype": repr(draw.choice(DTYPES)),
            "axis": draw.randrange(max(rank, 1)),
            "axes": tuple(draw.sample(range(rank), draw.randint(min(rank, 1), rank))),
            "order": tuple(draw.sample(range(rank), rank)),
            "index": f"index % len({self['x']})",
        }[name]

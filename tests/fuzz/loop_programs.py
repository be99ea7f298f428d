"""Random programs of loops and branches on arrays of real floats.

Each name has one role, so that any statement fits anywhere: x, y, u and v are vectors of length n, A and
`table` have rows of that length, s and t are NumPy's scalars, p is Python's float, and k and c are ints.
"""

import dataclasses
import math
import random
import re
import textwrap
from typing import NamedTuple

import numpy as np

# A template that starts with a mark is only for some programs. `~` rounds differently from NumPy, `!` may
# raise, `^` has no derivative, `.` is for short vectors, and `?` may well keep a loop from being rolled.
# Braces draw from the table of that name, `{i}` is the index of a loop around it, and `$` the loop's own.
TABLES = {
    "V": "x | y | u | v",
    "S": "s | t",
    "K": "k | c",
    "vector": """
        {V} | {V} | {vector} + {vector} * 0.5 | {V} * 0.75 - {number} | {V} * {number} / 4 | -{V} | {V}[::-1]
        {V} / (1.5 + {V} ** 2) | np.sqrt(1 + {V} * {V}) - 1.25 | np.where({V} > 0.1, {vector}, {number})
        np.roll({V}, 1) | A[{row}] | table[{row}] | {V} + {int} / 8 | ({vector}) * f
        ^np.maximum({V}, {number}) | ^abs({vector}) | ^np.clip({vector}, -1, 1.5) | !{V}[index] | !A[{int}]
        ~np.sin({vector}) | ~np.tanh({vector}) * 2 | ~{V} - {V}.mean() | ~np.cumsum({V}) / n | ~A.sum(0) / 4
        ~.np.outer({V}, {V}) @ {V} / 16 | ~.np.linalg.solve(np.eye(n) + np.outer(u, u), {V})
        ~.np.linalg.inv(np.eye(n) * 2 + np.outer(x, x))[0] | ~A[: {int}].sum(0) / 4""",
    "scalar": """
        {S} | {V}[{at}] | {V}[{at}] | A[{row}, {at}] | A[{row}][{at}] | {scalar} * 0.5 + {number} | -{S}
        {scalar} - {scalar} * 0.25 | {S} / (1.5 + {S} * {S}) | ({scalar} if {test} else {scalar})
        ^{V}.max() | ^abs({V} - {V}).max() | ^max({scalar}, {scalar}) | ^abs({scalar}) | !^{V}[{int} :].min()
        ~{V}.sum() / n | ~{V} @ {V} / n | ~{V}[{int} :].sum() / n | ~{V}[: {i}] @ {V}[: {i}] / n
        ~np.cos({scalar}) | ~np.exp(-{S} * {S}) | ~A[{row}, : {int}].sum() / n
        ~.np.linalg.det(np.eye(n) + np.outer({V}, {V}) / 9)""",
    "float": """
        p | f | 0.3 | p * 0.5 + f | {int} * 0.1 | {int} / 7 | {float} - {float} * 0.5 | ^float({scalar})
        !1 / ({int} - 5) | !math.sqrt(6 - {int}) | ~math.sin({float}) | min(p, 0.4) | abs(p - 1)""",
    "number": "{scalar} | {scalar} | {float} | 0.7 | 2",
    "int": """
        {i} | {i} | {i} | {i} | {K} | {i} + 1 | 2 * {i} | count - {i} | {i} // 2 | ({K} + {i}) % 5 | 1
        min({i}, 3) | abs({i} - 3) | ({i} - 4) % 3 | ^int({V}.argmax()) % 4""",
    "at": "({int}) % n | ({int}) % n | 0 | -1 | -1 - {i} % n | !{int} | !{i} | !-{i} | !index[{i} % n]",
    "row": "({int}) % len(A) | {i} % len(A) | 0 | -1 | !{i} | !{i} + 1",
    "test": """
        {scalar} > {limit} | {scalar} < {limit} | {scalar} > {limit} | not {scalar} > {limit} | {int} == 3
        {int} % 2 | {int} > 4 | {i} == 0 | {test} and {test} | ({test} or {test}) | -0.61 < {scalar} < 0.73
        ({V} > 1.9).any() | ({V} < 1.7).all() | p > 0.45 | count > 3 | ^{V}[0] > {V}[-1] + 0.01""",
    "limit": "0.013 | 0.31 | -0.47 | 0.93 | -1.1",
    "statement": """
        {V} = ({vector}) * 0.9 | {V} = ({vector}) * 0.9 | u = u * 0.5 + ({vector}) | ?{V} = {vector}
        u, v = v, u | ?x, y = y, x | u, v = v, u * 0.5 + v | v = u.copy() | z = {V} * 2; {V} = z - {vector}
        {V} += ({vector}) / 4 | {V} *= 0.9 | {V} -= {number} | {V}[:] = {vector} | {V}[{at}] = {number}
        {V}[{at}] += {number} | {V}[1:] = {V}[:-1] | {V}[1:-1] = 0.5 * ({V}[2:] + {V}[:-2])
        {V}[{int} :] *= 0.5 | {V}[: {int}] = {number} | {V}[{i} :] -= {V}[{i} :] / 4 | {V}[{V} > 1] = 0.25
        {V}[{i} : {i} + 2] += 0.125 | ?{V}[{i} % 2 :: 2] += {number} | x[0], x[{at}] = x[{at}], x[0]
        z = {V}[::2]; z += {number} | z = A[{row}]; z *= 0.5 | np.multiply({vector}, 0.5, out={V})
        A[{row}] = {vector} | A[{row}, {at}] = {number} | A[:, {at}] *= 0.5 | table[{row}] = {vector}
        table[{row}] = {vector} | A[{row}, : {int}] -= {number} | !table[{int}] += {vector}
        {S} = {scalar} | {S} += {number} | {S} = {S} * 0.5 + {number} | s, t = t, s | ?^{S} = {float}
        p = {float} | p += {float} | p *= 0.9 | {K} += 1 | {K} = {int} | k, c = c, (k + c) % 11
        c = (c * 3 + {i}) % 7 | ^c += {V}[{at}] > 0 | ^big = big * 1009 + {i} | flag = not flag
        flag = {test} | ?{append} | ?rows.append({V}) | !{V}[index] = {number}
        !assert {test} or {i} < 4, 'failed'""",
    "append": "log.append({scalar}) | rows.append({V} * 2) | ^log.append({int}) | log.append(({S}, {S}))",
    "for": """
        $ in range(count) | $ in range(count) | $ in range(count) | $ in range(1, count) | $ in range(9)
        $ in range(len(A)) | $ in range(count - 1, -1, -1) | $ in range(0, count, 2) | $ in range({int})
        $ in range({i}, count) | $ in reversed(range(count)) | $ in range(11) | .$ in range(n)
        $, r$ in enumerate(A) | $, r$ in zip(range(count), A) | $, (_, r$) in enumerate(zip(A, table))
        $, r$ in enumerate(reversed(A), 1) | .$, {S} in enumerate({V}) | $, {S} in enumerate(A[:, 0])
        r$ in A | ?$, {V} in enumerate(A) | ?.s, t in zip({V}, {V}[1:]) | !$ in index[:9]
        ?$, p in enumerate([0.5, f])""",
    "while": """
        $ = 0; while $ < count:; $ += 1 | $ = 0; while $ < count and {test}:; $ += 1
        $ = count; while $:; $ -= 1 | $ = 0; while True:; $ += 1; if $ > count or {test}: break
        $, e$ = 0, 1 / (0.1 + {S} * {S}); while e$ > 0.31:; $, e$ = $ + 1, e$ * 0.6""",
    "result": """
        x | y | u | v | s | t | p | k | c | flag | table | u * 2 | ^big | len(rows) | ?np.array(log)
        ?np.array(rows) | len(log) | ^!i""",
}
PROLOGUE = """\
n, u, v, table = len(x), x * 0.5, np.ones_like(y), np.zeros_like(A)
s, t, p, k, c, big, flag, log, rows = x[0], y[-1] * 2, 0.25, 0, 1, 1, False, [], []"""
HOLDERS = """\
box, state = [x * 2, y[0]], State(y - 1, {"k": 2})
def relax(by):
    nonlocal u
    u = u * 0.5 + by"""
PARAMETERS = "x, y, A, index, count, f"


@dataclasses.dataclass
class State:
    w: np.ndarray
    slots: dict


class Loop(NamedTuple):
    index: str
    row: str  # the variable for a row of a matrix, if it has one


class Statement(NamedTuple):
    head: str  # it has the first lines of a `while` too, so that no shorter program loops for ever
    body: tuple = ()
    otherwise: tuple = ()

    def __str__(self):
        text = self.head + "\n" + (_block(self.body) if self.body or self.is_compound else "")
        return text + (f"else:\n{_block(self.otherwise)}" if self.otherwise else "")

    @property
    def is_compound(self):
        return self.head.startswith(("if ", "for ", "def ")) or "\nwhile " in self.head


def _block(statements):
    return textwrap.indent("".join(map(str, statements)) or "pass\n", "    ")


def shorter(statements):
    """Each way to leave out one statement, or to put its body in its place."""
    for position, each in enumerate(statements):
        choices = [(), *([each.body] if each.body else [])]
        choices += [(each._replace(body=body),) for body in shorter(each.body)]
        choices += [(each._replace(otherwise=otherwise),) for otherwise in shorter(each.otherwise)]
        for choice in choices:
            yield (*statements[:position], *choice, *statements[position + 1 :])


class LoopProgram:
    def __init__(self, seed, large=False, smooth=False):
        self.seed, self._draw = seed, random.Random(seed)
        draw = self._draw
        self.rounds = smooth or draw.random() < 0.4  # whether its results may differ in the last bits
        self.length = draw.choice([5003, 40_009] if large else [1, 2, 3, 4, 4, 5, 8, 8, 13, 40])
        self.dtype = "f8" if self.rounds or draw.random() < 0.8 else "f4"
        self.layout = "C" if smooth else draw.choice(["C"] * 12 + ["F", "F", "shared"])
        self.counts = [*draw.sample([8, 9, 10, 12, 13, 17], 2), *draw.sample([0, 1, 2], 2)]  # of its calls
        self.counts = self.counts[::-1] if draw.random() < 0.1 else self.counts
        allowed = "~" * self.rounds + "^" * (not smooth) + "." * (self.length <= 8)
        allowed += "!" * (not smooth and draw.random() < 0.35)
        self._is_awkward = draw.random() < 0.25
        allowed += "?" * self._is_awkward
        self._tables = {name: self._some(name, allowed) for name in TABLES}
        self.prologue = PROLOGUE
        if draw.random() < 0.25:
            self.prologue += f"\n{HOLDERS}"
            self._tables["V"] += ["box[0]", "state.w"]
            self._tables["S"] += ["box[1]"]
            self._tables["K"] += ["state.slots['k']"]
            self._tables["statement"] += ["relax({number})", "box = [{V} * 0.5, {scalar}]"] * 2
        self._raises = "!" in allowed
        self.results = ", ".join(self._fill("{result}", []) for _ in range(draw.randint(2, 5))) + ", u, s"
        self.results += ", np.array(log), np.array(rows)" if smooth else ", log, rows"
        helper = self._body("u") if draw.random() < 0.15 else ()
        if helper:
            self._tables["statement"] += ["{V} = helper({V}, {V}, A, index, count % 5, f) * 0.5"] * 9
        self.statements = (Statement("helper", helper), Statement("program", self._body(self.results)))

    def _some(self, name, allowed):
        """The templates that this program draws from. With fewer of them, they meet more often."""
        templates = [each.strip() for each in TABLES[name].strip().replace("\n", " | ").split(" | ")]
        marks = [each[: len(each) - len(each.lstrip("~!^.?"))] for each in templates]
        first, *rest = (
            each[len(mark) :] for each, mark in zip(templates, marks) if set(mark) <= set(allowed)
        )
        return [first, *(each for each in rest if len(name) == 1 or self._draw.random() < 0.6)]

    def _fill(self, template, loops, depth=0):
        def choose(match):
            if match[1] == "i":
                return self._draw.choice([each.index for each in loops + loops[-1:]] or ["k"])
            choices = self._tables[match[1]] + [each.row for each in loops if each.row and match[1] == "V"]
            return self._fill(self._draw.choice(choices if depth < 4 else choices[:1]), loops, depth + 1)

        return re.sub(r"{(\w+)}", choose, template)

    def _body(self, results):
        before, after = (self._statements(self._draw.randint(0, 1), [], 2, results) for _ in range(2))
        loops = [self._loop([], 0, results) for _ in range(self._draw.choice([1, 1, 1, 2]))]
        return (*before, *loops, *after)

    def _statements(self, count, loops, depth, results):
        return tuple(self._statement(loops, depth, results) for _ in range(count))

    def _statement(self, loops, depth, results):
        draw, kind = self._draw, self._draw.random() * (1 + depth) / 2
        if kind < 0.17 and len(loops) < 2:
            return self._loop(loops, depth, results)
        if kind >= 0.42 or depth > 2:
            return Statement(self._fill("{statement}", loops))
        exits = ["break", "break", "continue"] * bool(loops) + [f"return {results}"] * (
            bool(loops) or self._is_awkward
        )
        exits += ["raise KeyError('stop')"] * self._raises
        leave = (Statement(draw.choice(exits)),) if exits and draw.random() < 0.45 else ()
        body = self._statements(draw.randint(not leave, 2), loops, depth + 1, results)
        otherwise = self._statements(draw.choice([0, 0, 1]), loops, depth + 1, results)
        return Statement(self._fill("if {test}:", loops), body + leave, otherwise)

    def _loop(self, loops, depth, results):
        draw, index = self._draw, "ijh"[len(loops)]
        if draw.random() < 0.75:
            head = self._fill("for {for}:", loops)
        else:
            start, head, *lines = self._fill("{while}", loops).split("; ")
            head = "\n    ".join([f"{start}\n{head}", *lines])
        inner = [*loops, Loop(index if re.search(r"(?<!r)\$", head) else "c", f"r{index}" * ("r$" in head))]
        body = self._statements(draw.randint(1, 4 - len(inner)), inner, depth + 1, results)
        if not loops and not depth and draw.random() < 0.25:
            position = draw.randint(0, len(body))
            body = (*body[:position], Statement(self._fill("{append}", inner)), *body[position:])
        otherwise = self._statements(draw.random() < 0.12, loops, depth + 1, results)
        return Statement(head.replace("$", index), body, otherwise)

    def source(self):
        bodies = {each.head: each.body for each in self.statements}
        text = ""
        for name, results in (("helper", "u"), ("program", self.results)):
            if bodies.get(name) or name == "program":
                body = (Statement(self.prologue), *bodies.get(name, ()), Statement(f"return {results}"))
                text += str(Statement(f"def {name}({PARAMETERS}):", body))
        return text

    def function(self):
        scope = {"np": np, "math": math, "State": State, "__name__": __name__}
        exec(self.source(), scope)
        return scope["program"]

    def arguments(self, call, nudge=0.0):
        """Fresh ones for that call, which has values of its own. `nudge` changes their last bits."""
        rng, n, count = np.random.default_rng([self.seed, call]), self.length, self.counts[call]
        shapes = (n, n, (count or call % 2 * 3, n))
        x, y, a = (rng.normal(size=shape) * (1 + nudge * rng.normal(size=shape)) for shape in shapes)
        x, y, a = (each.astype(self.dtype) for each in (x, y, a))
        if self.layout == "F":
            y, a = np.repeat(y, 2)[::2], np.asfortranarray(a)
        index = rng.permutation(n)
        index[rng.integers(min(n, 5))] += n * (call % 2)
        return [x, x[::-1] if self.layout == "shared" else y, a, index, count, rng.uniform(0.2, 0.9)]

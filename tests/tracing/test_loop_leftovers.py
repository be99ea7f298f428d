"""Whatever a round makes can be used in the next round, and after the loop."""

import functools
import itertools
import operator

import numpy as np
import pytest
from oracle import assert_same

import numfuse as nf

MADE_AND_USED = [
    ("range(i, 2 * i)", "[j * x[0] for j in made]"),
    ("slice(i, i + 2)", "x[made].sum()"),
    ("np.s_[i:, 0]", "table[made].sum()"),
    ("enumerate(table[i])", "list(made)"),
    ("zip(table[i], x)", "list(made)"),
    ("reversed(table[i])", "list(made)"),
    ("itertools.count(i)", "next(made)"),
    ("operator.itemgetter(i)", "made(x)"),
    ("functools.partial(np.add, x[i])", "made(1)"),
    ("ValueError(x[i])", "made.args"),
]
BODIES = {
    "after": "made = {0}\n    return {1}",
    "after a break": "made = {0}\n        if x[i] > 1 and i > 5: break\n    return {1}",
    "in the next round": "if i: out.append({1})\n        made = {0}\n    return out",
}


@pytest.mark.parametrize("where", BODIES)
@pytest.mark.parametrize(("made", "used"), MADE_AND_USED)
def test_it_has_the_values_of_its_own_round(made, used, where):
    names = {"np": np, "functools": functools, "itertools": itertools, "operator": operator}
    head = "def plain(x, table):\n    out = []\n    for i in range(len(x)):\n        table[i] += 1\n        "
    exec(head + BODIES[where].format(made, used), names)
    x, table = np.arange(14.0) % 5 - 2, np.arange(28.0).reshape(14, 2)
    assert_same(nf.jit(names["plain"])(x, table.copy()), names["plain"](x, table.copy()))


def test_one_that_is_used_up_within_the_round_is_compiled():
    def plain(table):
        total = 0.0
        for i in range(len(table)):
            part, pairs = slice(i % 2, i % 2 + 9), enumerate(table[i])
            total += table[i, part].sum()
            for j, each in pairs:
                total += j * each
        return total

    table = np.arange(400.0).reshape(20, 20)
    assert_same(nf.jit(plain, strict=True)(table), plain(table))

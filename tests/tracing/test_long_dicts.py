"""A loop reads a long dict of numbers by keys that it computes."""

import numpy as np
import pytest
from oracle import assert_same, check, check_rolled, outcome

import numfuse as nf

ROW = {k: k / 4 if k % 3 else k for k in range(-20, 80) if k != 7}
GRID = {(i, j): np.float64(i - j) for i in range(8) for j in range(2, 12) if i != j}


def by_ints(picks, table):
    total = 0.0
    for k in picks:
        total += table.get(k, 0.5) + table[k % 5] * table[3]
        if k + 1 in table:
            total += table[k + 1]
    return total


def by_pairs(picks, table):
    total = 0.0
    for k in picks:
        total += table.get((k % 9, k // 9), -1) + 64 * ((3, k) in table)
    return total


def takes_each(picks, table):
    return sum(table[k] for k in picks)


def changes_it(picks, table):
    total = 0.0
    for k in picks:
        total += table.get(k, 0)
        table[3] += 1
    return total


@pytest.mark.parametrize(("function", "table"), [(by_ints, ROW), (by_pairs, GRID)])
def test_it_is_rolled(function, table):
    picks = np.arange(-30, 130)
    jitted = check_rolled(function, lambda: (picks, table.copy()))
    changed = {key: 2 * value for key, value in reversed([*table.items()][:-2])}
    assert_same(jitted(picks, changed), function(picks, changed))


@pytest.mark.parametrize("key", [9.5, 90.0, True, "k", 1 << 70, 1 << 40, (1, 2)])
def test_a_later_dict_has_another_kind_of_key(key):
    jitted, picks, table = nf.jit(by_ints), np.arange(100), {k: x for k, x in ROW.items() if k != 1}
    jitted(picks, ROW)
    assert_same(outcome(jitted, (picks, table | {key: 3.0})), outcome(by_ints, (picks, table | {key: 3.0})))


@pytest.mark.parametrize("function", [takes_each, changes_it])
def test_missing_keys_and_changes(function):
    check(function, lambda: (np.arange(100), ROW.copy()), strict=False)

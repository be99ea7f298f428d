"""Lists of snapshots and of records grow in compiled loops, and their items are what Python's would be."""

import collections

import numpy as np
import pytest
from oracle import assert_same

import numfuse as nf

Sample = collections.namedtuple("Sample", "time state")


def step(u):
    return 0.5 * u + 0.25 * np.roll(u, 1) + 0.125


def snapshots(u, steps):
    kept = [u.copy()]
    for t in range(steps):
        u = step(u)
        if t % 7 == 0:
            kept.append(u.copy())
    return kept, len(kept), u


def array_of_snapshots(u, steps):
    kept = [u]
    for t in range(steps):
        u = step(u)
        if u.min() > 0.4 or t % 3:
            kept.append(u * 2)
    stacked = np.array(kept)
    return stacked, u


def rows(u, steps):
    table, time = [], 0
    for t in range(steps):
        u, time = step(u), time + 0.5
        table.append([t, time, u.max(), t > 4])
    return table, np.array(table)


def records(u, steps):
    log = []
    for t in range(steps):
        u = step(u)
        log.append({"step": t, "kind": "x'\n{", "ends": (u.min(), [u.max()]), "note": None, "state": u + 1})
    log.append("done")
    return log


def samples_in_a_nest(u, steps):
    found = []
    for outer in range(9):
        for inner in range(steps):
            u = step(u)
            if (outer + inner) % 5 == 0:
                found.append(Sample(outer * inner, u.astype(np.float32)))
    return found


def two_loops(u, steps):
    kept = []
    for t in range(steps):
        u = step(u)
        if t % 2:
            kept.append([u - 1, u + 1])
    kept.append([u])
    while len(kept) < steps:
        kept.append([u.max(), len(kept)])
    return kept


def never_appends(u, steps):
    kept = []
    for _ in range(steps):
        u = step(u)
        if u.max() > 1e9:
            kept.append(u.copy())
    return kept, np.array(kept)


def labelled(u, steps):
    trades = []
    for t in range(steps):
        u = step(u)
        if t % 3:
            trades.append(("buy" if u.max() > 1 else "sell", t, None if t % 2 else "late"))
    return trades


def array_of_what_is_carried(u, steps):
    kept = []
    for t in range(steps):
        u = step(u)
        if t % 4:
            kept.append(u)
    return np.array(kept), u


PROGRAMS = [snapshots, array_of_snapshots, rows, records, samples_in_a_nest, two_loops, never_appends]
PROGRAMS += [labelled, array_of_what_is_carried]


def start(shape):
    return np.arange(np.prod(shape), dtype=float).reshape(shape) % 4


@pytest.mark.parametrize("shape", [(5,), (70, 90)])
@pytest.mark.parametrize("program", PROGRAMS)
def test_they_are_one_native_call(program, shape):
    jitted = nf.jit(program, strict=True)
    for steps in (30, 400 if len(shape) == 1 else 45):
        assert_same(jitted(start(shape), steps), program(start(shape), steps))
    assert jitted.cache_info().traces == 1


def test_a_list_of_the_callers_is_extended():
    def run(u, log):
        for t in range(50):
            u = step(u)
            if t % 10 == 0:
                log.append({"t": t, "u": u.copy()})

    ours, theirs, jitted = ["first"], ["first"], nf.jit(run, strict=True)
    for _ in range(2):
        jitted(start((6,)), ours), run(start((6,)), theirs)
    assert_same(ours, theirs)


def kept_in_a_variable(u, steps):
    kept = []
    for t in range(steps):
        u = step(u)
        if t % 3 == 0:
            kept.append(u)
    return kept, u


def written_later(u, steps):
    kept = []
    for t in range(steps):
        if t % 3 == 0:
            kept.append(new := step(u))
            new += t
    return kept, u


def changed_later(u, steps):
    kept = []
    for t in range(steps):
        kept.append(record := {"t": t})
        record["t"] = u[t % 5]
    return kept, u


def appended_twice(u, steps):
    kept, also = [], []
    for t in range(steps):
        if t % 3 == 0:
            kept.append(new := u + t)
            also.append(new)
    return kept, also[-1]


def the_last_is_kept(u, steps):
    kept, last = [], u
    for t in range(steps):
        if t % 3 == 0:
            kept.append(new := u + t)
            last = new if u[0] < t else last
    return kept, last


def one_record_for_all(u, steps):
    kept, record = [], {"t": 0}
    for t in range(steps):
        record["t"] = t
        kept.append(record)
    return kept, record


def read_in_the_loop(u, steps):
    kept = [[0.0]]
    for t in range(steps):
        kept.append([kept[-1][0] + u[t % 5]])
    return kept, u


def transposed(u, steps):
    kept = []
    for t in range(steps):
        if t % 3 == 0:
            kept.append(np.outer(u, u + t).T * 2)
    return kept, u


def written_after_the_array_is_made(u, steps):
    kept = [u, u + 1]
    for t in range(steps):
        if t % 3 == 0:
            kept.append(u + t)
    made = np.array(kept)
    u += 1
    return [made], u


def written_after_the_array_of_a_while_is_made(u, steps):
    kept, t = [u, u + 1], 0
    while (t := t + 1) < steps + u[0]:
        kept.append(u + t)
    made = np.array(kept)
    u += 1
    return [made], u


def written_in_a_later_round(u, steps):
    kept = []
    for t in range(steps):
        if t % 5 == 0:
            u = step(u)
        if t % 3 == 0:
            kept.append(u)
        if t % 7 == 0:
            u += 1
    return [np.array(kept)], u


def written_after_the_loop(u, steps):
    kept = []
    for t in range(steps):
        u = step(u)
        if t % 3 == 0:
            kept.append(u)
    u += 1
    return [np.array(kept)], u


def written_by_the_next_loop(u, steps):
    kept = []
    for t in range(steps):
        if t % 5 == 0:
            u = step(u)
        if t % 3 == 0:
            kept.append(u)
    for t in range(steps):
        u[t % 5] += 1
    return [np.array(kept)], u


SHARING = [kept_in_a_variable, written_later, changed_later, appended_twice, the_last_is_kept]
SHARING += [one_record_for_all, read_in_the_loop, transposed, written_after_the_array_is_made]
SHARING += [written_after_the_array_of_a_while_is_made, written_in_a_later_round, written_after_the_loop]
SHARING += [written_by_the_next_loop]


@pytest.mark.parametrize("program", SHARING)
def test_an_item_that_is_also_used_otherwise_stays_one_object(program, eager_pieces):
    (ours, last), (theirs, expected) = nf.jit(program)(start((5,)), 100), program(start((5,)), 100)
    assert_same((ours, last), (theirs, expected))
    assert (ours[-1] is last) == (theirs[-1] is expected)

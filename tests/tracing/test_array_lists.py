"""A loop over a long list of like arrays is rolled, unless a table of them could differ from the list."""

import numpy as np
import pytest
from oracle import assert_same, check

import numfuse as nf


def vectors(count=100):
    return list(map(np.array, np.random.default_rng(0).integers(0, 9, (count, 3)) / 4))


def filters(items):
    state = np.zeros(3)
    for item in items:
        state = 0.5 * state + item
    return state


def counts_through_a_slice(items):
    total = 0.0
    for k, item in enumerate(items[1:]):
        total += k * item[0] - items[k][2]
    return total


def writes_each(items):
    for item in items:
        item *= 2
        item[0] = item[1]


def passes_on_a_flux(items):
    items[0] += 1
    for k in range(1, len(items) - 1):
        items[k] += 0.5 * (items[k - 1] - items[k + 1])
    items[-1] -= items[0]


def follows_the_data(items):
    k = 0
    for _ in range(200):
        items[k][0] += 1
        k = int(items[k].sum() * 7) % len(items)
    return k


def swaps(items):
    for k in range(len(items) - 1):
        if items[k][0] > items[k + 1][0]:
            items[k], items[k + 1] = items[k + 1], items[k]
    items[0] += 1


def replaces(items):
    old = items[:]
    for k in range(len(items)):
        items[k] = old[k - 1] + 1
    return old


def shares_one(items):
    for k in range(1, len(items)):
        items[k] = items[k - 1]
    items[0] += 1


def keeps_one(items):
    best = items[0]
    for item in items:
        if item.sum() > best.sum():
            best = item
    return best


def appends(items):
    for k in range(len(items)):
        items.append(items[k] * 2)


def stacks(items):
    return filters(items) + np.array(items).sum(0)


def skips_itself(items):
    return sum(one @ other for one in items for other in items if one is not other)


def asks_before_the_loop(items):
    return (items[3] is items[3]) + filters(items)


ROLLED = [filters, counts_through_a_slice, writes_each, passes_on_a_flux, follows_the_data]
LEFT = [swaps, replaces, shares_one, keeps_one, appends, stacks, skips_itself, asks_before_the_loop]


@pytest.mark.parametrize("function", ROLLED)
def test_it_is_rolled(function):
    jitted = nf.jit(function, strict=True)
    for count in (100, 110, 120):
        ours, theirs = vectors(count), vectors(count)
        before = list(ours)
        assert_same((jitted(ours), ours), (function(theirs), theirs))
        assert all(a is b for a, b in zip(ours, before, strict=True))
    assert jitted.cache_info().traces == 1


@pytest.mark.parametrize("function", LEFT)
def test_what_a_table_could_get_wrong(function):
    def places(call):
        before = list(items := vectors())
        result = call(items)
        ids = [*map(id, before)]
        return result, items, [ids.index(id(x)) if id(x) in ids else None for x in (result, *items)]

    assert_same(places(nf.jit(function)), places(function))


@pytest.mark.parametrize("function", ROLLED)
@pytest.mark.parametrize(
    "odd", [lambda x: x[2], lambda x: x[2][::-1], lambda x: x[2].astype("f4"), lambda x: list(x[2])]
)
def test_a_list_that_is_no_table_after_one_that_is(function, odd):
    jitted = check(function, lambda: [vectors()], strict=False)

    def run(call):
        items = vectors()
        items[50] = odd(items)
        try:
            return call(items), items
        except AttributeError as error:
            return str(error), items

    assert_same(run(jitted), run(function))

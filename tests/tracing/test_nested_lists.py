"""A loop over a long list of lists of numbers is rolled, unless a table could differ from them."""

import numpy as np
import pytest
from oracle import assert_same, outcome

import numfuse as nf
from numfuse.tracing.tables import transfers


def grid(count=70, width=20):
    return np.random.default_rng(count).integers(0, 9, (count, width)).tolist()


def ragged(count=70, shortest=2):
    return [row[: shortest + row[0]] for row in grid(count)] + [[1] * shortest]


def weighs(rows):
    total = 0
    for i in range(len(rows)):
        for j in range(len(rows[i])):
            total += rows[i][j] * (i - j)
    return total


def writes_each(rows):
    total = 0
    for row in rows:
        for j, x in enumerate(row):
            total += x * j
            row[j] = total % 7
    return total


def turns_to_floats(rows):
    for i in range(1, len(rows)):
        rows[i][-1] = 0.5 * (rows[i - 1][-1] + rows[i][0])


def searches(rows):
    seen, work, order = [False] * 100, [0], []
    while work:
        for other in rows[work.pop()]:
            if not seen[other]:
                seen[other] = True
                work.append(other)
                order.append(other)
    return order


def keeps_the_best(rows):
    best = rows[0]
    for row in rows:
        if row[0] > best[0] and row is not rows[1]:
            best = row
    best[0] = -5
    return best


def goes_too_far(rows):
    for i in range(len(rows)):
        rows[i][0] = i
        rows[i][i] = 7


def copies(rows):
    total = 0
    for row in rows:
        one, other = row[:], list(row)
        row[0] += 1
        total += one[0] + other[0] + (row == rows[3]) + (2 in row)
    return total


def grows(rows):
    for row in rows:
        row.append(row[0])


def swaps(rows):
    for i in range(len(rows) - 1):
        if rows[i][0] > rows[i + 1][0]:
            rows[i], rows[i + 1] = rows[i + 1], rows[i]


def outgrows_64_bits(rows):
    for row in rows:
        for j in range(1, len(row)):
            row[j] = row[j - 1] * 10**6 + 1


def stores_none(rows):
    for row in rows:
        row[0] = None if row[0] > 3 else 1


def lists_some(rows):
    found = [row for row in rows if row[0] > 2]
    writes_each(rows)
    return found


ROLLED = [weighs, writes_each, turns_to_floats, searches, keeps_the_best]
LEFT = [goes_too_far, copies, grows, swaps, outgrows_64_bits, stores_none, lists_some]


def compare(jitted, function, make):
    """Also the rows that the list had before, and where they are now."""
    seen = []
    for call in (jitted, function):
        rows, *others = make()
        before, places = list(rows), {id(row): k for k, row in enumerate(rows)}
        result = outcome(call, (rows, *others))
        after = [places.get(id(each)) for each in (result, *rows)]
        seen.append((result, before, after, others))
    assert_same(*seen)


def in_pieces(function):
    def main(*args):
        print(end="")
        return function(*args)

    return nf.jit(main)


@pytest.mark.parametrize("make", [grid, ragged])
@pytest.mark.parametrize("function", ROLLED)
def test_it_is_rolled(function, make):
    jitted = nf.jit(function, strict=True)
    for count in (70, 80, 90):
        compare(jitted, function, lambda count=count: [make(count)])
    assert jitted.cache_info().traces == 1


def with_a_row_twice():
    rows = grid()
    rows[5] = rows[6]
    return rows


def with_other_types():
    rows = grid()
    rows[50][3], rows[60][1], rows[61][1] = 0.5, True, np.float32(2)
    return rows


@pytest.mark.parametrize("function", ROLLED + LEFT)
def test_in_pieces_on_one_list_after_another(function, eager_pieces):
    jitted = in_pieces(function)
    others = ragged, lambda: ragged(shortest=0), with_a_row_twice, with_other_types
    for make in (grid, *others, lambda: [*grid(), (1, 2), [3]], lambda: grid(width=3)):
        compare(jitted, function, lambda make=make: [make()])


def adds_to_each(rows, extra):
    for row in rows:
        for j in range(len(row)):
            row[j] += extra[j]


def sums_other_rows(rows, others):
    writes_each(rows)
    return np.array(others).sum()


@pytest.mark.parametrize(
    ("function", "part"), [(adds_to_each, lambda rows: rows[3]), (sums_other_rows, lambda rows: rows[2:9])]
)
def test_a_row_is_reached_in_another_way(function, part, eager_pieces):
    jitted = in_pieces(function)
    compare(jitted, function, lambda: [grid(), part(grid())])
    compare(jitted, function, lambda: [rows := grid(), part(rows)])


@pytest.mark.parametrize("steps", [2, 20])
@pytest.mark.parametrize("size", [30, 90])
def test_a_program_that_makes_a_grid_in_each_step(size, steps, eager_pieces):
    def main():
        old = [[(i * j) % 5 for j in range(size)] for i in range(size)]
        for _ in range(steps):
            new = [[0] * size for _ in range(size)]
            for i in range(size):
                for j in range(size):
                    new[i][j] = (old[i - 1][j] + old[i][j - 1]) % 5
            old = new
        return old

    assert_same(nf.jit(main)(), main())
    assert 0 < eager_pieces.runs < 8 * steps + 8  # and not one for each row


def test_a_call_that_uses_few_numbers_does_not_gather_them_all():
    def walks(rows, path):
        k = 0
        for step in path:
            k = rows[step][k] + 1
        return k

    assert nf.explain(nf.jit(walks, strict=True), grid(300, 300), np.arange(100)).regions
    assert not nf.explain(walks, grid(300, 300), np.arange(100)).regions


@pytest.mark.parametrize("first", [[], [grid()]])
def test_a_piece_that_uses_few_of_many_numbers_does_not_gather_them(first, eager_pieces, monkeypatch):
    def main(rows):
        print(end="")
        total = 0
        for row in rows:
            total += row[-1]
        return total

    gathered, gather = [], transfers.gather_numbers
    monkeypatch.setattr(
        transfers, "gather_numbers", lambda x, *rest: gathered.append(len(x)) or gather(x, *rest)
    )
    jitted = nf.jit(main)
    for rows in (*first, grid(500, 500)):
        assert jitted(rows) == main(rows)
    assert set(gathered) == {70 * 20 for _ in first}

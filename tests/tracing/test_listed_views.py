"""A loop appends views of an array's rows to a list. The array may be written once the list is used up."""

import numpy as np
import pytest
from oracle import check, check_rolled

ROLLED, LEFT = [], []


def arguments():
    return np.arange(300.0).reshape(100, 3), np.arange(100) * 7 % 100


@ROLLED.append
def selects_and_then_writes(x, picks):
    for step in range(30):
        chosen = np.array([x[k] for k in picks])
        x[step] = chosen[step] + 1


@ROLLED.append
def sums_and_then_writes(x, picks):
    total = sum([x[k] for k in picks])
    x -= total


@ROLLED.append
def columns(x, picks):
    chosen = np.stack([x[::2, k % 3] for k in picks])
    x[0] = -1
    return chosen


@LEFT.append
def writes_and_then_joins(x, picks):
    rows = [x[k] for k in picks]
    x += 1
    return np.array(rows)


@LEFT.append
def joins_in_each_round(x, picks):
    rows, total = [x[k] for k in picks], 0.0
    for step in range(30):
        total += np.array(rows)[step, 0]
        x += 1
    return total


@LEFT.append
def writes_in_a_branch(x, picks):
    rows = [x[k] for k in picks]
    if x[3, 0] > 0:
        x[7] = 0
    return np.array(rows)


@LEFT.append
def writes_while_it_appends(x, picks):
    rows = []
    for k in picks:
        rows.append(x[k])
        x[k] += 1
    return np.array(rows)


@LEFT.append
def writes_between_two_loops(x, picks):
    rows = [x[k] for k in picks]
    x += 1
    for k in picks:
        rows.append(x[k])
    return np.array(rows)


@LEFT.append
def writes_through_the_last(x, picks):
    rows = []
    for k in picks:
        rows.append(x[k])
        rows[-1][0] = k


@LEFT.append
def writes_through_the_items(x, picks):
    for row in [x[k] for k in picks]:
        row += 1


@LEFT.append
def keeps_an_item(x, picks):
    rows = [x[k] for k in picks]
    last, third = rows[-1], rows[2]
    x += 1
    return last + third


@LEFT.append
def writes_after_a_list_of_unknown_length(x, picks):
    rows = []
    for k in picks:
        rows.append(x[k])
        if k > 90:
            break
    before = np.array(rows)
    x += 1
    return before, np.array(rows)


@pytest.mark.parametrize("function", ROLLED)
def test_it_is_rolled(function):
    check_rolled(function, arguments)


@pytest.mark.parametrize("function", LEFT)
def test_the_views_see_each_write(function):
    check(function, arguments, strict=False)


@pytest.mark.parametrize("part", [slice(None), -1, 2])
def test_what_is_returned_is_still_a_view(part):
    x, picks = arguments()
    found = check(lambda x, picks: [x[k] for k in picks][part], arguments, strict=False)(x, picks)
    assert np.shares_memory(found[-1] if type(found) is list else found, x)

"""A `for` over a generator is rolled with the generator's own loops."""

import numpy as np
import pytest
from oracle import Functions, check, check_rolled

ROLLED, LEFT = Functions(), Functions()
rolled, left = ROLLED.add, LEFT.add


def windows(image):
    for i in range(image.shape[0] - 1):
        for j in range(image.shape[1] - 1):
            yield image[i : i + 2, j : j + 2], i, j


def batches(rows, size):
    for start in range(0, len(rows), size):
        yield rows[start : min(start + size, len(rows))]


def halving(value):
    while value > 1:
        yield value
        value = value // 2 if value % 2 == 0 else 3 * value + 1


class Loader:
    def __init__(self, rows):
        self.rows, self.given = rows, 0

    def __iter__(self):
        for row in self.rows:
            self.given += 1
            if row[0] > 0:
                yield row


@rolled
def nested(image):
    out = np.zeros(image.shape)
    for window, i, j in windows(image):
        out[i, j] = window.sum()
    return out


@rolled
def writes_what_the_generator_reads(image):
    for window, _, _ in windows(image):
        window -= np.floor(window.max() / 2)


@rolled
def carries_and_appends(image):
    weights, losses = np.zeros(image.shape[1]), []
    for _ in range(9):
        for batch in batches(image, 8):
            weights = 0.5 * weights + batch.max(0) * len(batch)
            losses.append(weights.min())
    return weights, losses, batch


@rolled
def length_from_the_data(image):
    return [value * 2 for value in halving(int(abs(image).sum()))]


@rolled
def numbered_with_a_branch(image):
    loader, best, place = Loader(image), -np.inf, None
    for number, row in enumerate(loader, 3):
        if row[1] < 0:
            continue
        if row.sum() > best:
            best, place = row.sum(), number
    else:
        best += 1
    return best, place, loader.given


@rolled
def generators_in_generators(image):
    def sums():
        for window, i, _ in windows(image):
            yield window.sum() + i

    total = 0

    def add(value):
        nonlocal total
        total += value

    for value in sums():
        add(value)
    for value in (row.min() for row in image):
        add(value)
    return total


@rolled
def raises_in_a_round(image):
    for window, i, j in windows(image):
        if i * j > 300:
            raise ValueError("too far")
        window[0, 0] = i


@left
def is_left_early(image):
    generator = windows(image)
    for _, i, j in generator:
        if i + j > 20:
            break
    return next(generator)[1:]


@left
def is_advanced_in_the_body(image):
    generator = windows(image[:5])
    return [(j, next(generator, (0, 0, 0))[2]) for _, _, j in generator]


@left
def may_write_what_only_the_generator_holds(image):
    def repeating(row):
        for _ in range(40):
            yield row, row.sum()

    total = 0.0
    for row, value in repeating(image[0].copy()):
        picked = row if value < 0 else row * 2
        picked += 1
        total += value
    return total


def image():
    return [np.random.default_rng(0).integers(-40, 40, (83, 12)) / 8]


@pytest.mark.parametrize("function", ROLLED)
def test_it_is_rolled(function):
    check_rolled(function, image)


@pytest.mark.parametrize("function", LEFT)
def test_what_python_has_to_decide(function):
    check(function, image, strict=False)


@pytest.mark.parametrize("rows", [64, 65, 71, 83])
def test_a_shorter_last_batch_needs_no_mask(rows):
    def epoch(data):
        total = np.zeros(4)
        for number, start in enumerate(range(0, len(data), 8)):
            batch = data[start : start + 8]
            total += batch.reshape(len(batch), 3, 4).max((0, 1)) * number
        return total, start

    check_rolled(epoch, lambda: [image()[0][:rows]])

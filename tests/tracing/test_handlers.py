"""A handler is traced where the guards make sure that Python raises too."""

import types

import numpy as np
import pytest
from oracle import assert_same

import numfuse as nf


class Settings:
    def __init__(self, **values):
        vars(self).update(values)


def by_key(x, options):
    try:
        scale = options["scale"]
    except KeyError:
        scale = 3.0
    return x * scale


def by_key_of_a_copy(x, options):
    return by_key(x, {"shift": 1.0, **options})


def by_attribute(x, options):
    try:
        return x * options.scale
    except AttributeError:
        return x * 3


def by_length(x, values):
    try:
        return x * len(values)
    except TypeError:
        return x * values


def by_shape(x, values):
    try:
        return x + values.shape[0]
    except AttributeError:
        return x + values


def in_a_loop(x, options):
    for _ in range(100):
        x = by_key(x, options) / 2
    return x


@pytest.mark.parametrize(
    ("function", "lacking", "having"),
    [
        (by_key, {}, {"scale": 2.0}),
        (by_key_of_a_copy, {}, {"scale": 2.0}),
        (in_a_loop, {"other": 1}, {"scale": 2.0}),
        (by_attribute, Settings(), Settings(scale=2.0)),
        (by_length, 2.5, [1.0, 2.0]),
        (by_shape, 7, np.ones(4)),
    ],
)
def test_both_ways_are_replayed(function, lacking, having):
    jitted, x = nf.jit(function, strict=True), np.arange(4.0)
    for options in (lacking, having, lacking):
        assert_same(jitted(x, options), function(x, options))


def test_a_class_gains_the_attribute(monkeypatch):
    jitted, x = nf.jit(by_attribute), np.arange(4.0)
    assert_same(jitted(x, Settings()), x * 3)
    monkeypatch.setattr(Settings, "scale", 5.0, raising=False)
    assert_same(jitted(x, Settings()), x * 5)


def test_a_handler_in_a_piece_has_all_its_variables(eager_pieces):
    def main(x, options, seen):
        scale, fallback = 1.0, x + 2
        print(end="")
        try:
            x = x * options["scale"]
        except KeyError:
            scale, seen.count = 4.0, seen.count + 1
            x = x * fallback
        print(end="")
        return x, (lambda: scale)()

    seen = types.SimpleNamespace(count=0)
    for _ in range(2):
        assert_same(nf.jit(main)(np.ones(3), {}, seen), (np.full(3, 3.0), 4.0))
    assert seen.count == 2

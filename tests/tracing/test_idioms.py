"""Python's ways of writing things, traced and recorded."""

import numpy as np
import pytest
from idioms import RECORDED, REPLAYED
from oracle import check

import numfuse as nf

IDIOMS = REPLAYED | RECORDED
calls = 0


def arrays(size=40_000):
    return list(np.random.default_rng(0).integers(-20, 20, (2, size)) / 4)


@pytest.mark.parametrize("name", REPLAYED)
def test_replayed(name):
    report = nf.explain(check(REPLAYED[name], arrays), *arrays())
    assert (report.mode, report.reason) == ("replay", "")


@pytest.mark.parametrize("name", IDIOMS)
def test_recorded(name):
    def counting(x, y):
        global calls
        calls += 1
        return IDIOMS[name](x * 1, y * 1)

    before = calls
    check(counting, arrays, strict=False)
    assert calls == before + 4


@pytest.mark.parametrize("name", RECORDED)
@pytest.mark.parametrize("size", [4_000, 40_000])
def test_with_breaks(name, size):
    report = nf.explain(check(RECORDED[name], lambda: arrays(size), strict=False), *arrays(size))
    assert report.mode != "replay"
    assert report.breaks[0].file == RECORDED[name].__code__.co_filename

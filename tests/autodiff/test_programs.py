"""Derivatives of whole programs, traced and recorded, and their batches."""

import numpy as np
import pytest
from differences import assert_close, check_derivatives, with_breaks
from programs import BRANCHING, PROGRAMS, arguments

import numfuse as nf

# One of each kind of node, which is enough to show that a backend runs what the rules record.
ON_EVERY_DEVICE = ["slices", "writes_in_place", "scatters", "scans", "large_products", "iterates_until_small"]


# Those that write, select, raise or have several results, which is where record mode differs.
WITH_BREAKS = ["writes_its_arguments", "allocates_and_fills", "masks", "gathers", "solves", "determinants"]
WITH_BREAKS += ["step_loop", "lists_and_objects"]
# Forward mode already differentiates every backward rule, so these are enough to show that nesting works.
TO_SECOND_ORDER = [
    "slices",
    "masks",
    "gathers",
    "products_with_zeros",
    "solves",
    "transforms",
    "indexes_by_value",
]


@pytest.mark.parametrize("name", PROGRAMS | BRANCHING)
def test_both_modes(name):
    check_derivatives((PROGRAMS | BRANCHING)[name], arguments(), order=2 if name in TO_SECOND_ORDER else 1)


@pytest.mark.parametrize("name", WITH_BREAKS)
def test_with_breaks(name):
    check_derivatives(with_breaks(PROGRAMS[name]), arguments(), order=1)


@pytest.mark.parametrize("name", ON_EVERY_DEVICE)
def test_on_a_device(name, device):
    check_derivatives((PROGRAMS | BRANCHING)[name], arguments(), device, order=1)


@pytest.mark.parametrize("name", PROGRAMS)
def test_batches(name):
    function = PROGRAMS[name]
    a, v = map(np.stack, zip(*map(arguments, range(3))))
    all_ways = nf.jit(
        lambda a, v: [nf.vmap(function)(a, v), nf.vmap(function, (None, 1), -1)(a[0], v.T)], strict=True
    )
    both, one = all_ways(a, v)
    assert_close(both, np.stack([function(a[k].copy(), v[k].copy()) for k in range(3)]), 1e-12)
    assert_close(one, np.stack([function(a[0].copy(), v[k].copy()) for k in range(3)], -1), 1e-12)

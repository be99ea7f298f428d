"""Under every recorder, nodes are frozen, own no memory, and may have several results."""

import gc
import weakref

import numpy as np
import pytest

import numfuse as nf


def test_a_node_is_frozen():
    (graph,) = nf.explain(lambda x: x + 1, np.ones(3)).graphs
    with pytest.raises(AttributeError, match="frozen"):
        graph.nodes[-1].operands = ()


def test_a_computed_array_lets_go_of_its_operands():
    memory = np.ones(1000)
    result, watched = nf.asarray(memory, copy=False) * 2, weakref.ref(memory)
    del memory
    assert float(result.sum()) == 2000
    assert watched() is None


def test_a_trace_lets_go_of_its_arguments_without_a_collection():
    memory = np.ones(1000)
    watched = weakref.ref(memory)
    gc.disable()
    try:
        assert nf.jit(lambda x: (x * 2).sum())(memory) == 2000
        del memory
        assert watched() is None
    finally:
        gc.enable()


def matrices(*batch):
    a = np.random.default_rng(0).normal(size=(*batch, 3, 3))
    return a @ a.mT + np.eye(3)


@pytest.mark.parametrize("wanted", [(0,), (1,), (2,), (2, 0), ()])
def test_any_of_several_results_may_be_used(device, wanted):
    def some(a):
        results = np.linalg.svd(a * 2)
        return [a + 1, *(results[position] for position in wanted)]

    a = matrices(2)
    for actual, expected in zip(nf.jit(some, strict=True, device=device)(a), some(a), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_unused_results_still_raise(device):
    def unused(a):
        np.linalg.svd(a)
        return a + 1

    with pytest.raises(np.linalg.LinAlgError):
        nf.jit(unused, strict=True, device=device)(np.full((3, 3), np.nan))


def spectral(a, rounds):
    total = 0.0
    for _ in range(rounds):
        values, vectors = np.linalg.eigh(a + a.T)
        total = total + np.linalg.slogdet(a)[1] * (vectors[0] ** 2 @ values)
        a = a * 0.99 + 0.01
    return total


def with_a_break(a, rounds):
    first = spectral(a, 1)
    return first * bool(first > 0) + spectral(a, rounds)


@pytest.mark.parametrize(("function", "rounds"), [(spectral, 1), (spectral, 20), (with_a_break, 2)])
def test_several_results_have_derivatives(function, rounds):
    a, direction = matrices(), np.arange(9.0).reshape(3, 3)
    slope = (function(a + 1e-6 * direction, rounds) - function(a - 1e-6 * direction, rounds)) / 2e-6
    np.testing.assert_allclose(np.vdot(nf.grad(function)(a, rounds), direction), slope, rtol=1e-6)


@pytest.mark.parametrize("rounds", [1, 20])
def test_several_results_are_mapped(rounds):
    batch = matrices(4)
    mapped = nf.vmap(spectral, in_axes=(0, None))(batch, rounds)
    np.testing.assert_allclose(mapped, [spectral(a, rounds) for a in batch], rtol=1e-10)

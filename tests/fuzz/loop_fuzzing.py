"""Runs random programs of loops and branches against plain Python, and shortens those that differ.

python tests/fuzz/loop_fuzzing.py FIRST COUNT [--large] [--gradients] [--device NAME]
"""

import argparse
import copy
import sys
import traceback
import warnings
from pathlib import Path

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("", "autodiff")]

import numpy as np
from comparison import assert_close, sharing
from differences import difference, like, paired
from loop_programs import LoopProgram, shorter
from oracle import assert_same, jit, outcome

import numfuse as nf
from numfuse.autodiff.tape import TransformError
from numfuse.nested import leaves, map_nested

TRANSFORMATIONS = ["grad", "jvp", "grad", "vmap", "grad", "jvp of grad", "vmap of grad"]


def _agree(actual, expected, eps):
    """Floats may be off by `eps` of the largest in their array."""
    actual, expected = (map_nested(each, _boxed) for each in (actual, expected))
    assert_close(actual, expected, eps, strides=False)


def _boxed(value):
    return ("float", np.float64(value)) if type(value) is float else value


def _is_stable(program, function, call, expected):
    """Whether rounding leaves the plain function's outcome alone."""
    nudged = program.arguments(call, nudge=1e-14)
    try:
        _agree([outcome(function, nudged), nudged], expected, 1e-12)
    except Exception:
        return False
    return True


def _identities(result, args):
    arrays = [each for each in leaves((result, args)) if isinstance(each, np.ndarray)]
    return [[one is other for other in arrays] for one in arrays]


def compare_values(program, device):
    """All that a caller can see, over several calls with different counts."""
    function = program.function()
    compiled = jit(function, device)
    for call in range(len(program.counts)):
        ours, theirs = program.arguments(call), program.arguments(call)
        actual, expected = outcome(compiled, ours), outcome(function, theirs)
        if not program.rounds:
            assert_same(actual, expected, strides=program.length < 100)
            assert_same(ours, theirs)
        elif _is_stable(program, function, call, [expected, theirs]):
            _agree([actual, ours], [expected, theirs], 1e-10)
        else:
            continue
        if isinstance(expected, Exception):
            assert str(actual) == str(expected)
        assert sharing(actual, ours) == sharing(expected, theirs)
        assert _identities(actual, ours) == _identities(expected, theirs)


def compare_derivatives(program, device):
    """One transformation of it, chosen by the seed, against finite differences along one direction.

    Returns the number of calls that it could compare.
    """
    function, kind = program.function(), TRANSFORMATIONS[program.seed % len(TRANSFORMATIONS)]

    def loss(x, y, a, *rest):
        x, y, a = x * 1, y * 1, a * 1
        return sum(np.sum((each + 0.3) ** 2) for each in (*function(x, y, a, *rest), x, a))

    def transformed(arrays, rest, directions):
        def value(*arrays):
            return loss(*arrays, *rest)

        def slope(*arrays):
            return paired(nf.grad(value, (0, 1, 2))(*arrays), directions)

        if kind.startswith("jvp"):
            return nf.jvp(slope if "grad" in kind else value, arrays, directions)[1]
        inner, (x, y, a) = slope if "grad" in kind else value, arrays
        return (
            nf.vmap(inner, (0, None, None))(np.stack([-x, x]), y, a)[1] if "vmap" in kind else inner(x, y, a)
        )

    compiled, compared = jit(transformed, device), 0
    for call in range(len(program.counts[:3])):
        args = program.arguments(call)
        directions = tuple(like(each, seed) for seed, each in enumerate(args[:3]))
        expected = outcome(_by_differences, (loss, args[:3], args[3:], directions))
        if isinstance(expected, list):
            actual = outcome(compiled, (tuple(args[:3]), tuple(args[3:]), directions))
            if "vmap" in kind and isinstance(actual, TransformError):  # it has no way but a region
                continue
            order = ("grad" in kind) + ("jvp" in kind)
            tolerance = (1e-9, 1e-6, 1e-3)[order]
            assert_same(actual, expected[order], atol=tolerance * (1 + abs(expected[order])))
            compared += 1
    return compared


def _by_differences(loss, arrays, rest, directions):
    """The value and two derivatives, or None if the function is not smooth there."""

    def at(step):
        return loss(*(x + step * d for x, d in zip(arrays, directions)), *rest)

    slopes = [difference(at, [0.0], [scale]) / scale for scale in (1, 0.3)]
    bends = [(at(step) - 2 * at(0) + at(-step)) / step**2 for step in (2e-4, 1e-4)]
    is_smooth = np.isclose(*slopes, 1e-7, 1e-7) and np.isclose(*bends, 1e-4, 1e-4) and at(0) < 1e5
    return [at(0), slopes[0], bends[0]] if is_smooth else None


def _attempt(compare, program, device):
    with warnings.catch_warnings(action="ignore"):
        return outcome(compare, (program, device))


def check(compare, program, device="cpu"):
    """What `compare` returns. If it raises, the error shows the shortest program that fails in that way."""
    if not isinstance(error := _attempt(compare, program, device), Exception):
        return error
    is_shortened = True
    while is_shortened:
        is_shortened = False
        for statements in shorter(program.statements):
            trial = copy.copy(program)
            trial.statements = statements
            if type(found := _attempt(compare, trial, device)) is type(error):
                program, error, is_shortened = trial, found, True
                break
    sizes = f"{program.length} {program.dtype} {program.layout}, counts {program.counts}"
    error.add_note(f"seed {program.seed}, {sizes}\n{program.source()}")
    raise error


def is_rolled(program):
    report = outcome(nf.explain, (program.function(), *program.arguments(np.argmax(program.counts))))
    return any(region.kind == "loop" for region in getattr(report, "regions", ()))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    for seed in range(options.first, options.first + options.count):
        program = LoopProgram(seed, options.large, smooth=options.gradients)
        try:
            check(compare_derivatives if options.gradients else compare_values, program, options.device)
        except Exception as error:
            traceback.print_exception(error, limit=-3)


if __name__ == "__main__":
    main()

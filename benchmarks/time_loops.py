"""Time plain Python loops in numfuse against JAX's scan, numba and NumPy, each in a process of its own."""

import argparse
import sys
from types import SimpleNamespace

import numpy as np

from benchmarks import markdown
from benchmarks.gradients import flat
from benchmarks.loop_programs import ELEMENTS, GRADIENTS, grid, in_a_loop, relax
from benchmarks.measure import fresh_process, timed, warm_seconds

PEERS = {**dict.fromkeys(GRADIENTS, "jax"), **dict.fromkeys(ELEMENTS, "numba"), "while on a grid": "numpy"}
PLAIN = {**ELEMENTS, "while on a grid": (relax, grid)}


def in_numfuse(name, *sizes):
    import numfuse as nf

    if name in PLAIN:
        return nf.jit(PLAIN[name][0], strict=True), PLAIN[name][1]()
    step, make_arguments = GRADIENTS[name]
    return nf.value_and_grad(in_a_loop(step)), make_arguments(*sizes)


def in_jax(name):
    from benchmarks.engines.jax import jax, jnp

    step, make_arguments = GRADIENTS[name]

    def loss(parameters, state, inputs):
        return jax.lax.scan(lambda state, x: (step(jnp, state, x, parameters), None), state, inputs)[0][-1]

    compiled = jax.jit(jax.value_and_grad(loss))
    return lambda *given: jax.block_until_ready(compiled(*given)), jax.device_put(make_arguments())


def in_numba(name):
    import numba

    numba.njit(lambda: 0)()  # its start-up belongs with its import
    return numba.njit(PLAIN[name][0]), PLAIN[name][1]()


def in_numpy(name):
    return PLAIN[name][0], PLAIN[name][1]()


ENGINES = {"numfuse": in_numfuse, "jax": in_jax, "numba": in_numba, "numpy": in_numpy}


def measure(engine, name, *sizes):
    compiled, arguments = ENGINES[engine](name, *sizes)
    first, result = timed(compiled, *arguments)
    return SimpleNamespace(first=first, warm=warm_seconds(compiled, *arguments), result=flat(result))


def measure_afresh(*how):
    with fresh_process() as run:
        return run(measure, *how)


def compare(name):
    ours, theirs = (measure_afresh(engine, name) for engine in ("numfuse", PEERS[name]))
    for part in (slice(1), slice(1, None)):  # the value, and the gradient
        tolerance = 1e-8 * abs(theirs.result[part]).max(initial=0)
        np.testing.assert_allclose(ours.result[part], theirs.result[part], 0, tolerance)
    return ours, theirs


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.time_loops", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument(
        "--steps", nargs="*", type=int, default=(10, 1_000_000), help="for the ODE's first call"
    )
    options = parser.parse_args()
    rows = []
    for name in options.only:
        ours, theirs = compare(name)
        warm, first = (
            map(markdown.duration, pair) for pair in ((ours.warm, theirs.warm), (ours.first, theirs.first))
        )
        rows.append([name, PEERS[name], *warm, f"{markdown.number(theirs.warm / ours.warm)}x", *first])
        print(*rows[-1], file=sys.stderr)
    header = ["", "peer", "numfuse", "the peer", "speed-up", "first call", "the peer's first call"]
    versions = ", ".join(map(markdown.version, ("numpy", "jax", "numba")))
    print(f"{markdown.machine()}: {versions}", markdown.table(header, rows), "", sep="\n\n")
    for steps in options.steps:
        trial = measure_afresh("numfuse", "ODE", steps)
        first, warm = map(markdown.duration, (trial.first, trial.warm))
        print(f"The ODE's gradient through {steps:,} steps: {first} at first, and then {warm}")


if __name__ == "__main__":
    main()

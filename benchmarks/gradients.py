"""Time each loss with its gradient in numfuse, JAX and torch.compile, each in a process of its own."""

import argparse
import statistics
import sys
from types import SimpleNamespace

import numpy as np

from benchmarks import markdown
from benchmarks.engines import rebind
from benchmarks.losses import LOSSES
from benchmarks.measure import fresh_process, timed, warm_seconds

PEERS = ("jax", "torch")


def in_numfuse(function, arguments):
    import numfuse as nf

    return nf.value_and_grad(function), arguments


def value_alone(function, arguments):
    import numfuse as nf

    return nf.jit(function), arguments


def in_jax(function, arguments):
    from benchmarks.engines.jax import jax, jnp

    compiled = jax.jit(jax.value_and_grad(rebind(function, np=jnp)))
    return lambda *given: jax.block_until_ready(compiled(*given)), jax.device_put(arguments)


def in_torch(function, arguments):
    from benchmarks.engines.torch import NAMESPACE, torch

    names = SimpleNamespace(**vars(NAMESPACE), pad=lambda x, width: torch.nn.functional.pad(x, (width,) * 4))
    function.__globals__["np"] = names  # its guards look in the module itself, not in a copy
    compiled = torch.compile(torch.func.grad_and_value(function), dynamic=False)
    return lambda *given: compiled(*given)[::-1], torch.utils._pytree.tree_map(torch.tensor, arguments)


ENGINES = {"numfuse": in_numfuse, "value": value_alone, "jax": in_jax, "torch": in_torch}


def flat(tree):
    return (
        np.concatenate([flat(each) for each in tree])
        if isinstance(tree, tuple | list)
        else np.ravel(np.asarray(tree))
    )


def measure(engine, name):
    function, make_arguments = LOSSES[name]
    compiled, arguments = ENGINES[engine](function, make_arguments())
    first, result = timed(compiled, *arguments)
    return SimpleNamespace(first=first, warm=warm_seconds(compiled, *arguments), result=flat(result))


def compare(name, peers):
    trials = {}
    for engine in ("numfuse", "value", *peers):
        with fresh_process() as run:
            trials[engine] = run(measure, engine, name)
    ours = trials["numfuse"].result
    for peer in peers:
        for part in (slice(1), slice(1, None)):  # the value, and the gradient
            tolerance = np.finfo(ours.dtype).eps ** 0.5 * abs(ours[part]).max()
            np.testing.assert_allclose(ours[part], trials[peer].result[part], 0, tolerance)
    return trials


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gradients", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=LOSSES, default=LOSSES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    options = parser.parse_args()
    rows, ratios = [], []
    for name in options.only:
        trials = compare(name, options.peers)
        ours = trials["numfuse"]
        ratios.append(min((trials[peer].warm for peer in options.peers), default=ours.warm) / ours.warm)
        times = [markdown.duration(trials[engine].warm) for engine in ("numfuse", *options.peers)]
        factors = [f"{markdown.number(factor)}x" for factor in (ratios[-1], ours.warm / trials["value"].warm)]
        rows.append([name, *times, *factors, markdown.duration(ours.first)])
        print(*rows[-1], file=sys.stderr)
    header = [
        "",
        "numfuse",
        *options.peers,
        "against the faster",
        "cost against the value alone",
        "first call",
    ]
    versions = ", ".join(map(markdown.version, ("numpy", *options.peers)))
    print(f"{markdown.machine()}: {versions}", markdown.table(header, rows), sep="\n\n")
    print(f"\nGeometric mean against the faster peer: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()

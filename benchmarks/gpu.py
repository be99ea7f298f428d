"""Run the GPU tests, then time every GPU beside CuPy, torch.compile and JAX. Each engine has a process."""

import argparse
import os
import statistics
import subprocess
import sys

import numfuse as nf
from benchmarks import gpu_trials as trials
from benchmarks import markdown
from benchmarks.gpu_engines import PEERS
from benchmarks.markdown import duration, number
from benchmarks.measure import describe_error, fresh_process
from benchmarks.workloads import WORKLOADS

PARTS = ("tests", "memory", "functions", "products", "norms")


class Session:
    def __init__(self, options):
        self.devices, self.peer_device, self.shrink = options.devices, options.peer_device, options.shrink
        self.failures = {}

    def measure(self, trial, cases, engines):
        """For each engine, the trial's result for each case, or None where it failed."""
        results = {}
        for engine in engines:
            print(f"{trial.__name__}: {engine}", file=sys.stderr)
            with fresh_process() as run:
                results[engine] = [self._attempt(run, trial, engine, case) for case in cases]
        return results

    def _attempt(self, run, trial, engine, case):
        try:
            return run(trials.on_engine, trial, engine, self.peer_device, *case)
        except Exception as error:
            self.failures.setdefault((engine, describe_error(error)), None)
            return None

    def compare(self, title, names, results, peers, show=duration):
        """A table of times, with each device's speed-up over the fastest peer."""
        rows, ratios = [], {device: [] for device in self.devices}
        for k, name in enumerate(names):
            best = min((results[peer][k] for peer in peers if results[peer][k]), default=None)
            row = [name, *(show(each[k]) if each[k] else "-" for each in results.values())]
            for device in self.devices:
                ratios[device] += [best / results[device][k]] if best and results[device][k] else []
                row.append(number(best / results[device][k]) if best and results[device][k] else "-")
            rows.append(row)
        means = [number(statistics.geometric_mean(each)) if each else "-" for each in ratios.values()]
        rows.append(["geometric mean", *[""] * len(results), *means])
        header = ["", *results, *(f"{device} speed-up" for device in self.devices)]
        print(f"\n## {title}\n\n{markdown.table(header, rows)}")

    def memory(self):
        nbytes, engines = (1 << 29) // self.shrink, [*self.devices, "torch"]
        cases = [(name, nbytes) for name in (*trials.STREAMS, *trials.COPIES)]
        results = self.measure(trials.bandwidth, cases, engines)
        rows = [
            [
                name,
                *(
                    f"{number(each[k] / 1e9)} ({each[k] / each[0]:.0%})" if each[k] and each[0] else "-"
                    for each in results.values()
                ),
            ]
            for k, (name, _) in enumerate(cases)
        ]
        print(f"\n## GB/s, and as a share of a copy on the device\n\n{markdown.table(['', *engines], rows)}")
        costs = self.measure(trials.host_cost, [(name,) for name in trials.CALLS], engines)
        self.compare("The host's time for a replayed call", trials.CALLS, costs, ["torch"])

    def functions(self):
        for size in (10**5, 10**7 // self.shrink):
            results = self.measure(
                trials.function, [(name, size) for name in WORKLOADS], [*self.devices, *PEERS]
            )
            first, warm = ({e: [r and r[k] for r in each] for e, each in results.items()} for k in (0, 1))
            self.compare(f"Resident data of {size:,} elements", WORKLOADS, warm, PEERS)
            if size == 10**5:
                self.compare("The first call", WORKLOADS, first, ["torch", "jax"])

    def products(self):
        shapes = [
            (4096, 4096, 4096),
            (8192, 768, 3072),
            (8192, 3072, 768),
            (2048, 4096, 11008),
            (16, 4096, 4096),
        ]
        scale = round(self.shrink ** (1 / 2))
        cases = [
            (tuple(max(n // scale, 16) for n in shape), fused) for fused in (False, True) for shape in shapes
        ]
        names = ["x".join(map(str, shape)) + " with bias and ReLU" * fused for shape, fused in cases]
        variants = [f"{device} without {part}" for device in self.devices for part in ("cuBLAS", "units")]
        variants = [name for name in variants if name.startswith("cuda") or "cuBLAS" not in name]
        results = self.measure(trials.product, cases, [*self.devices, *variants, "torch-eager", "torch"])
        self.compare("float16 products; eager PyTorch is cuBLAS", names, results, ["torch-eager", "torch"])

    def norms(self):
        cases = [(kind, (max(shape[0] // self.shrink, 2), *shape[1:])) for kind, shape in trials.NORMS]
        results = self.measure(trials.norm, cases, [*self.devices, "torch-eager", "torch"])
        floors = self.measure(trials.norm, [("copy", shape) for _, shape in cases], self.devices[:1])
        names = [f"{kind} {'x'.join(map(str, shape))}" for kind, shape in cases]
        results["a copy"] = floors[self.devices[0]]
        self.compare("float16 norms; eager batch norm is cuDNN", names, results, ["torch-eager", "torch"])

    def tests(self):
        backends = sorted({device.partition(":")[0] for device in self.devices})
        command = [sys.executable, "-m", "pytest", "-k", " or ".join(backends)]
        environment = os.environ | {"NUMFUSE_REQUIRE_GPU": ",".join(backends)}
        if subprocess.run(command, env=environment).returncode:
            sys.exit("The tests failed, so nothing was timed.")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--devices", nargs="+", help="default: the first of each backend")
    parser.add_argument("--peer-device", default="cuda", help="'cpu' tries this script out without a GPU")
    parser.add_argument("--shrink", type=int, default=1, help="divide the large sizes by this")
    options = parser.parse_args()
    options.devices = options.devices or [name for name in nf.devices() if name.endswith(":0")]
    subprocess.run([sys.executable, "-m", "numfuse"], check=True)
    if not options.devices:
        sys.exit("There is no GPU to measure.")
    print(markdown.machine(), *map(markdown.version, ("torch", "jax")), sep="; ")
    session = Session(options)
    for part in options.parts:
        getattr(session, part)()
    for engine, error in session.failures:
        print(f"{engine} failed: {error}")


if __name__ == "__main__":
    main()

"""Turn the results of `compare` into Markdown.

Results map each engine to its `machine`, `version`, `start_up` and `records[function][size]`. A record
holds `first`, `warm` and `memory`, or an `error`, or nothing if the engine cannot express the function.
"""

from statistics import geometric_mean, median

from benchmarks.markdown import duration, megabytes, number, table
from benchmarks.workloads import WORKLOADS

# NumPy and numexpr generate no machine code, so first calls are set against the others.
COMPILERS = ("numba", "jax", "torch")


class Report:
    def __init__(self, results, names, sizes):
        self.results, self.names, self.sizes = results, names, sizes
        self.peers = [engine for engine in results if engine != "numfuse"]

    def __str__(self):
        smallest, largest = self.sizes[0], self.sizes[-1]
        sections = {f"Warm call, {n} elements": self.times("warm", n, self.peers) for n in self.sizes}
        sections |= {
            f"First call with empty caches, {smallest} elements": self.times("first", smallest, COMPILERS),
            f"Peak memory beyond the inputs, {largest} elements": self.memory(largest),
            "Warm speed-up over NumPy, geometric mean (functions)": self.speed_ups(),
            "Median first call; later sizes may reuse the first one's code": self.first_calls(),
            "Ratio of the fastest peer's time to numfuse's": self.ratio_summary(),
            "Failures": self.failures(),
            "Hardware and versions": self.setting(),
        }
        return "\n\n".join(f"## {title}\n\n{body}" for title, body in sections.items() if body)

    def record(self, engine, name, size):
        return self.results.get(engine, {}).get("records", {}).get(name, {}).get(size)

    def values(self, engine, field, size):
        """Map each function that `engine` got right to its `field`."""
        records = {name: self.record(engine, name, size) or {} for name in self.names}
        return {name: record[field] for name, record in records.items() if field in record}

    def ratios(self, field, size, peers, engine="numfuse"):
        """Map each function to the time of the fastest of `peers` over that of `engine`, and that peer."""
        theirs = {peer: self.values(peer, field, size) for peer in peers}
        ratios = {}
        for name, own in self.values(engine, field, size).items():
            if rivals := [(times[name] / own, peer) for peer, times in theirs.items() if name in times]:
                ratios[name] = min(rivals)
        return ratios

    def row(self, name, size, field, show):
        def cell(record):
            if record is None:
                return "not run"
            return show(record[field]) if field in record else "failed" if record else "n/a"

        cells = [cell(self.record(engine, name, size)) for engine in self.results]
        return [f"{name} ({WORKLOADS[name].dtype})", *cells]

    def times(self, field, size, peers):
        ratios = {name: show_ratio(*ratio) for name, ratio in self.ratios(field, size, peers).items()}
        rows = [[*self.row(name, size, field, duration), ratios.get(name, "")] for name in self.names]
        return table(["function", *self.results, "fastest peer / numfuse"], rows)

    def memory(self, size):
        rows = [self.row(name, size, "memory", megabytes) for name in self.names]
        return table(["function", *self.results], rows)

    def by_size(self, cell):
        return [[size, *(cell(engine, size) for engine in self.results)] for size in self.sizes]

    def speed_ups(self):
        def cell(engine, size):
            ratios = self.ratios("warm", size, ["numpy"], engine)
            return f"{mean_ratio(ratios)} ({len(ratios)})" if ratios else ""

        return "numpy" in self.results and table(["elements", *self.results], self.by_size(cell))

    def first_calls(self):
        def cell(engine, size):
            times = self.values(engine, "first", size).values()
            return duration(median(times)) if times else ""

        start_ups = [result["start_up"] for result in self.results.values()]
        start_up = ["start-up, once a process", *("" if s is None else duration(s) for s in start_ups)]
        return table(["elements", *self.results], [*self.by_size(cell), start_up])

    def ratio_summary(self):
        groups = {f"warm, {size}": self.ratios("warm", size, self.peers) for size in self.sizes}
        groups[f"first call, {self.sizes[0]}, JAX alone"] = self.ratios("first", self.sizes[0], ["jax"])
        rows = [
            [label, str(len(ratios)), mean_ratio(ratios), show_ratio(*worst_ratio(ratios))]
            for label, ratios in groups.items()
            if ratios
        ]
        return rows and table(["call", "functions", "geometric mean", "minimum"], rows)

    def failures(self):
        failed = {}
        for engine in self.results:
            for size in self.sizes:
                for name, error in self.values(engine, "error", size).items():
                    failed.setdefault((engine, name, error), []).append(size)
        return "\n".join(
            f"- {engine}, {name} at {', '.join(sizes)}: {error}"
            for (engine, name, error), sizes in failed.items()
        )

    def setting(self):
        versions = {}
        for result in self.results.values():
            versions.setdefault(result["machine"], []).append(result["version"])
        return "\n".join(f"- {machine}: {', '.join(names)}" for machine, names in versions.items())


def show_ratio(ratio, label):
    return f"{number(ratio)}x ({label})"


def mean_ratio(ratios):
    return f"{number(geometric_mean(ratio for ratio, _ in ratios.values()))}x"


def worst_ratio(ratios):
    return min((ratio, name) for name, (ratio, _) in ratios.items())

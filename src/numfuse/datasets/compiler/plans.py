"""A call that takes datasets: stages of shared work, each followed by passes over the rows.

The stages that depend on no parameter run on the first call, and again when a setting changes. A parameter is
what comes through the function's arguments; a setting comes from a global, a closure or a default.
"""

from __future__ import annotations

import functools
import itertools
import marshal
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from numfuse.arrays.recorder import LONGEST_SUBGRAPH
from numfuse.backends.cpu.runtime.loader import MISS
from numfuse.backends.gpu.residents import Resident
from numfuse.caches import Cache
from numfuse.datasets.compiler.graphs import call_of
from numfuse.datasets.compiler.lifting import Domain
from numfuse.datasets.compiler.passes import Pass, Runner, Values
from numfuse.datasets.compiler.splitting import Split, Sum
from numfuse.graph.layout import dense
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import LEAVES, WRITES, Opcode
from numfuse.graph.sizes import Size, resolve
from numfuse.graph.subgraphs import Subgraph
from numfuse.runtime.pipeline import compiling_together
from numfuse.runtime.programs import Result, Signature
from numfuse.runtime.programs.linking import resolved

if TYPE_CHECKING:
    from numfuse.backends.gpu.device import Gpu

_HEAVY = 4096  # elements, from which shared work on settings is worth doing only once
_SLOW = (Opcode.OPAQUE, Opcode.REDUCE, Opcode.SCAN, Opcode.SCATTER)
_LARGEST_SETTING = 256 << 10  # bytes; comparing a larger array on each call would cost more than it saves


class Dataset(Protocol):
    token: object  # its identity
    memory: Cache[Any]  # of what first calls have made

    @property
    def holder(self) -> Runner: ...

    def check_usable(self, obstacle: str | None) -> None: ...

    def remember(self, key: Hashable, values: Values) -> None: ...


class Trace(NamedTuple):
    """What a plan is made from."""

    subgraphs: Sequence[Subgraph]
    signature: Signature
    device: Gpu | None  # of the shared work
    domains: list[Domain]  # with symbolic lengths
    columns: dict[Node, tuple[int, Any]]  # the domain and the key of each
    settings: Collection[Node]
    constants: Collection[Node]
    related: Collection[int]  # the slots of the sizes that depend on the lengths


class NeedsLengths(Exception):
    """The shared work has an axis as long as a dataset, so its plan would not serve other lengths."""


class _Stage:
    """Shared work, and the passes that wait for it."""

    def __init__(self, wanted: list[Node], passes: Sequence[Pass] = ()) -> None:
        self.wanted, self.passes = wanted, passes
        self.nodes: list[Node] = []
        self.outputs: list[Node] = []
        self.arguments: list[Node] = []
        self.subgraphs: list[Subgraph] = []
        self.link: Callable[[], Callable[..., Any]] | None = None

    @functools.cached_property
    def call(self) -> Callable[..., Any] | None:
        return self.link and self.link()

    def run(self, values: Values, datasets: Mapping[int, Dataset]) -> None:
        if self.call:
            made = self.call(*[values[node] for node in self.arguments])
            values.update(zip(self.outputs, made if type(made) is tuple else (made,)))
        for each in self.passes:
            each.run(values, datasets[each.dataset].holder)


class Plan:
    def __init__(self, trace: Trace, sizes: list[int], is_general: bool = False) -> None:
        """A plan that `is_general` is made for lengths that no other axis has, and serves any."""
        self._trace = trace
        domains = [domain._replace(length=resolve(domain.length, sizes)) for domain in trace.domains]
        split = self._split = Split(domains, is_general)
        self._datasets = [number for number, domain in enumerate(domains) if domain.lists is None]
        self._lengths: dict[int, Node] = {}  # the scalars that depend on them, by the slots of their sizes
        signature = trace.signature
        clones = self._copy_trace(sizes)
        self._arguments = [clones[node] for node in (*signature.arrays, *signature.scalars)]
        self._resident = {clones[node] for node in signature.resident} if trace.device else set()
        self._expected = [(node.shape, node.layout.strides, node.dtype) for node in self._arguments]
        del self._expected[len(signature.arrays) :]
        self._settings = [
            node
            for original, node in zip((*signature.arrays, *signature.scalars), self._arguments)
            if node not in split.shared.parametric and original not in trace.constants
        ]
        self._direct: dict[int, Node] = {}  # by position, the results that are arrays which a pass has filled
        results, writes, effects = self._ends(clones, sizes)
        final = _Stage([*effects, *(result.node for result in results), *writes])
        if is_general and (split.obstacles or split.has_used_sizes):
            raise NeedsLengths
        self._first, self._stages = self._arrange(final)
        self.passes = [each for stage in (*self._first, *self._stages) for each in stage.passes]
        self._direct = {k: split.shared.definition(node).operands[0] for k, node in self._direct.items()}
        self._carried = self._share_out(final)
        if is_general:
            stages = (*self._first, *self._stages, final)
            used = (
                x
                for stage in stages
                for node in (*stage.nodes, *stage.wanted)
                for x in (node, *node.operands)
            )
            extents = {extent for node in used for extent in (*node.shape, *(node.window or node).shape)}
            if any(extent and extent % length == 0 for extent in extents for length in split.lengths):
                raise NeedsLengths
        for stage in (*self._first, *self._stages):
            self._link(stage, [Result(node, node.layout, node.dtype) for node in stage.outputs], [], False)
        self._link(final, results, writes, signature.stays)
        self._final, self._is_compiled = final, False
        del self._split, self._trace
        self.obstacles = split.obstacles

    # Planning

    def _copy_trace(self, sizes: list[int]) -> dict[Node, Node]:
        trace, split = self._trace, self._split
        shared, clones = split.shared, {}
        for node in (*trace.signature.arrays, *trace.signature.scalars):
            clone = clones[node] = shared.fresh(
                node.opcode, None, (), node.dtype, resolved(node.layout, sizes)
            )
            is_small = clone.layout.size * node.dtype.itemsize <= _LARGEST_SETTING
            if node not in trace.constants and not (node in trace.settings and is_small):
                split.shared.parametric.add(clone)

        def clone_of(node: Node) -> Node:
            if node in trace.columns and node not in clones:
                clones[node] = split.column(*trace.columns[node], node.dtype, node.shape[1:])
            elif node not in clones and type(node.attr) is Size and node.attr.slot in trace.related:
                scalar = shared.fresh(node.opcode, None, (), node.dtype, node.layout)
                clones[node] = self._lengths.setdefault(node.attr.slot, scalar)
                split.sizes[clones[node]] = resolve(node.attr, sizes)
            elif node not in clones:
                attr = resolve(node.attr, sizes) if type(node.attr) is Size else node.attr
                clones[node] = shared.add(node.opcode, attr, (), node.dtype, node.layout)
            return clones[node]

        for subgraph in trace.subgraphs:
            given = set(subgraph.inputs)
            for node in subgraph.nodes:
                if node not in given and node.opcode not in LEAVES:
                    shared.source = node.source
                    operands = [clone_of(operand) for operand in node.operands]
                    window = node.window and resolved(node.window, sizes)
                    layout = resolved(node.layout, sizes)
                    clones[node] = split.add(node.opcode, node.attr, operands, node.dtype, layout, window)
        for result in trace.signature.results:
            clone_of(result.node)
        return clones

    def _ends(
        self, clones: dict[Node, Node], sizes: list[int]
    ) -> tuple[list[Result], list[Node], list[Node]]:
        """The results, the writes to the caller's arrays, and what may raise."""
        trace, split, shared = self._trace, self._split, self._split.shared
        nodes = [node for subgraph in trace.subgraphs for node in subgraph.nodes]
        effects = list(dict.fromkeys(split.effect(clones[node]) for node in nodes if node.raises))
        results = []
        for position, (node, layout, dtype, as_scalar, _) in enumerate(trace.signature.results):
            whole, layout = split.collected(clones[node], is_kept=False), resolved(layout, sizes)
            is_plain = (whole.dtype, whole.layout, layout) == (
                dtype,
                layout,
                dense(layout.shape, dtype.itemsize),
            )
            is_new = whole is not clones[node] and whole not in self._direct.values()
            if is_plain and is_new and not (trace.signature.stays or any(split.sums[whole].axes[:1])):
                self._direct[position] = whole
            else:
                results.append(Result(shared.copy(whole, clones[node].layout), layout, dtype, as_scalar))
        aliases = {node: node for node in trace.signature.written or ()}  # by the latest value of each array
        for node in nodes:
            if node.opcode in WRITES and node.operands[0] in aliases:
                aliases[node] = aliases.pop(node.operands[0])
        writes = []
        for node, first in aliases.items():
            old = clones[first]
            writes.append((old, shared.copy(split.collected(clones[node], is_kept=False), old.layout)))
        # All the copies are taken before any write lands.
        updates = [shared.fresh(Opcode.UPDATE, None, (a, b), a.dtype, a.layout, a.layout) for a, b in writes]
        return results, updates, effects

    def _arrange(self, final: _Stage) -> tuple[list[_Stage], list[_Stage]]:
        """The stages that need no parameters, and the others."""
        split = self._split

        def order(each: Sum) -> tuple[bool, int, int]:
            return each.node in split.shared.parametric, split.shared.levels[each.node], each.dataset

        needed = sorted(split.sums_behind([*final.wanted, *self._direct.values()]), key=order)
        first, later = list[_Stage](), list[_Stage]()
        for (is_parametric, _), level in itertools.groupby(needed, lambda each: order(each)[:2]):
            passes = [Pass(split, list(sums), is_parametric) for _, sums in itertools.groupby(level, order)]
            stage = _Stage([node for each in passes for node in each.needs], passes)
            (later if is_parametric else first).append(stage)
        ahead = [node for stage in later for each in stage.passes for node in each.needs_first]
        wanted = [node for stage in (*later, final) for node in stage.wanted]
        return [*first, _Stage([*ahead, *self._heavy_settings(wanted)])], later

    def _heavy_settings(self, wanted: list[Node]) -> list[Node]:
        """The last nodes that need no parameter and take long, such as the median of a column."""
        split, heavy, light = self._split, set[Node](), set[Node]()
        nodes = split.shared.work_for(wanted)
        for node in nodes:
            if node in split.shared.levels and node not in split.shared.parametric and not node.raises:
                light.add(node)
                sizes = (operand.layout.size for operand in node.operands)
                if (node.opcode in _SLOW and max(sizes) >= _HEAVY) or not heavy.isdisjoint(node.operands):
                    heavy.add(node)
        used = (operand for node in nodes if node not in light for operand in node.operands)
        return [node for node in dict.fromkeys((*used, *wanted)) if node in heavy]

    def _share_out(self, final: _Stage) -> set[Any]:
        """Give each node to the first stage that needs it. Return what a first call leaves for the others."""
        shared, stages, made = self._split.shared, [*self._first, *self._stages, final], set[Node]()
        for stage in stages:
            stage.nodes = shared.work_for(stage.wanted, made)
            cheap = {x for x in stage.nodes if shared.definition(x).opcode in (Opcode.VIEW, Opcode.EMPTY)}
            made.update(node for node in stage.nodes if node not in cheap and not node.has_results)
            made.update(stage.wanted)
        used: set[Node] = set()
        carried: set[Any] = set()
        for stage in reversed(stages):
            if stage is self._first[-1]:
                carried = {*used, *self.passes}.difference(self._arguments)
            used.update(stage.wanted)
            stage.outputs = [node for node in stage.nodes if node in used]
            own = set(stage.nodes)
            used.update(operand for node in stage.nodes for operand in shared.definition(node).operands)
            used -= own
        return carried

    def _link(self, stage: _Stage, results: list[Result], writes: list[Node], stays: bool) -> None:
        if not stage.nodes:
            return
        stage.subgraphs, clones = self._split.shared.subgraphs_of(
            stage.nodes, stage.outputs, LONGEST_SUBGRAPH, writes
        )
        made = set(clones.values()) | {node for subgraph in stage.subgraphs for node in subgraph.outputs}
        arrays = [node for subgraph in stage.subgraphs for node in subgraph.inputs if node not in made]
        if writes:  # the call then checks that nothing overlaps what it writes
            arrays += self._arguments[: len(self._expected)]
        scalars = [node for subgraph in stage.subgraphs for node in subgraph.scalars if node.attr is None]
        arrays, scalars = list(dict.fromkeys(arrays)), list(dict.fromkeys(scalars))
        results = [result._replace(node=clones[result.node]) for result in results]
        written = {write.operands[0] for write in writes} or None
        signature = Signature(arrays, scalars, results, written, self._resident, stays)
        stage.arguments = arrays + scalars
        stage.link = functools.partial(call_of, stage.subgraphs, signature, self._trace.device)

    # Running

    def bind(self, sizes: list[int]) -> Callable[..., Any]:
        return functools.partial(self._call, {node: sizes[slot] for slot, node in self._lengths.items()})

    def _call(self, lengths: Values, *arguments: Any) -> Any:
        datasets, given = dict(zip(self._datasets, arguments)), arguments[len(self._datasets) :]
        for array, expected in zip(given, self._expected):
            if type(array) not in _MEMORY or (array.shape, array.strides, array.dtype) != expected:
                return MISS
        for number, dataset in datasets.items():
            dataset.check_usable(self.obstacles.get(number))
        if not self._is_compiled:
            self._compile(datasets)
        values = dict(zip(self._arguments, given)) | lengths
        values.update(self._ready(values, datasets))
        for stage in self._stages:
            stage.run(values, datasets)
        final = self._final
        made = final.call(*[values[node] for node in final.arguments]) if final.call else ()
        if not self._direct:
            return made
        results = list(made) if type(made) is tuple else [made]
        for position, pack in self._direct.items():
            results.insert(position, values[pack])
        return tuple(results) if len(results) > 1 else results[0]

    def _compile(self, datasets: Mapping[int, Dataset]) -> None:
        """The passes' long kernels go to the other cores first."""
        with compiling_together():
            for each in (each for each in self.passes if not each.collapse):
                datasets[each.dataset].holder.start_compiling(each.program, each.terms)
            for stage in (*self._first, *self._stages, self._final):
                _ = stage.call
        self._is_compiled = True

    def _ready(self, arguments: Values, datasets: Mapping[int, Dataset]) -> Values:
        """What needs no parameter. It is kept with the first dataset."""
        settings = [arguments[node] for node in self._settings]
        bits = marshal.dumps([x.tobytes() if type(x) is np.ndarray else x for x in settings], 2)
        key = (self, bits, *[dataset.token for dataset in datasets.values()])
        ready = datasets[0].memory.get(key)
        if ready is None:
            values = dict(arguments)
            for each in self.passes:
                values.update(each.constants)
            for stage in self._first:
                stage.run(values, datasets)
            for each in self.passes:
                each.make_ready(values, datasets[each.dataset].holder)
            ready = {node: value for node, value in values.items() if node in self._carried}
            datasets[0].remember(key, ready)
        return ready

    @property
    def only_maps_rows(self) -> bool:
        """Whether it keeps nothing between calls, and gives the same bits without blocks."""
        if len(self.passes) != 1 or self.obstacles or any(stage.nodes for stage in self._first):
            return False
        (only,) = self.passes
        return only.is_parametric and not only.terms and only.program.is_elementwise

    def shared_subgraphs(self) -> list[Subgraph]:
        return [subgraph for stage in (*self._stages, self._final) for subgraph in stage.subgraphs]


_MEMORY = (np.ndarray, Resident)

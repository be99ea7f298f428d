"""What a pass computes, as plain data that any process can compile for a block of any length."""

from __future__ import annotations

import copy
import functools
import hashlib
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from numfuse.caches import Cache
from numfuse.datasets.compiler.batching import Batcher
from numfuse.datasets.compiler.graphs import Builder, Item, Packing
from numfuse.datasets.compiler.rows import Collect, Role, RowBuilder, reducer_of, role_of, width
from numfuse.graph.layout import is_empty
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.sizes import Int, ShapeEnv
from numfuse.graph.subgraphs import Subgraph, extract_subgraph
from numfuse.ops.chain import PASSING, PLAIN
from numfuse.ops.reducers import may_overflow
from numfuse.runtime.programs import Program, Result, Signature, link
from numfuse.runtime.programs.cpu import CpuProgram

if TYPE_CHECKING:
    from numfuse.backends.gpu.device import Gpu

_LONGEST = 4000  # nodes that are planned together
_MOST_VARIANTS = 32  # of one program, each for the lengths that take the same way through the compiler
_QUOTIENTS = {"divide": "divide_or_nan", "strong_divide": "times_inverse_or_nan"}
_REAL_PASSING = {"squared_size", "absolute", "sqrt", "exp", "log", "log1p", "sin", "cos"}


class RowProgram:
    """It takes the columns, terms, slices, packed uniforms, carried packs and the first row's number."""

    def __init__(
        self, rows: RowBuilder, results: list[Node], rows_innermost: bool = False, is_packed: bool = True
    ) -> None:
        nodes = rows.backward_slice(results)
        inputs = {role: [node for node in nodes if role_of(node) is role] for role in Role}
        self.graph_key = extract_subgraph(nodes, results).graph_key
        self.sources = [node.source for node in nodes]
        self.rows_innermost = rows_innermost
        self.lists = list(dict.fromkeys(rows.lists[node] for node in nodes if node in rows.lists))
        # Bytes are those of one item in a group of lists, or under None those of one row.
        self.columns = {node.attr.key: (node.attr.lists, _bytes(node)) for node in inputs[Role.COLUMN]}
        self.term_bytes = Counter[Any]()
        for node in inputs[Role.TERM]:
            self.term_bytes[node.attr.lists] += _bytes(node)
        arrays = [node for node in nodes if node in rows.varying and node.shape]
        # Nests along different axes cannot be tile-fused into one pass if they write to one array.
        self._packs_apart = any(role_of(node) is not Role.COLUMN for node in arrays)
        computed = [node for node in arrays if node.operands and node.opcode != Opcode.VIEW]
        largest = {rows.lists.get(node): _bytes(node) for node in sorted(computed, key=_bytes)}
        self.scratch_bytes = self.term_bytes + Counter(largest)
        self.slices = len(inputs[Role.SLICED])
        self.uniforms = Packing([Item(node.dtype, node.shape) for node in inputs[Role.UNIFORM]])
        self.packing = Packing([_item(result, is_packed) for result in results])
        self.ufuncs: list[Any] = [pack.group and getattr(np, str(pack.group)) for pack in self.packing.packs]
        # The packs that have each row's or item's value, by the group of lists that they run over.
        self.collected = {
            number: rows.lists.get(result.operands[0])
            for result, (number, _) in zip(results, self.packing.slots)
            if type(result.attr) is Collect and is_packed
        }
        self.is_elementwise = not self.lists and all(
            node.opcode in (Opcode.MAP, Opcode.VIEW) or not node.operands for node in nodes
        )
        self.digest = hashlib.sha256(repr((self.graph_key, rows_innermost, is_packed)).encode()).digest()

    @functools.cached_property
    def carried(self) -> list[int]:
        """The packs of products. Each block goes on from the one before, and so overflows as NumPy does."""
        return [k for k, pack in enumerate(self.packing.packs) if may_overflow(str(pack.group), pack.dtype)]

    @functools.cached_property
    def speculative(self) -> RowProgram | None:
        """The program without its rare cases, if its sums are right unless one is NaN.

        Those are strong zeros, and complex quotients near the ends of the range. One test for each block then
        replaces one for each packet, and the registers that that ties up. Where rows are masked, NaN is too
        common for that.
        """
        row = self.graph_key.graph()
        if not all(ufunc is np.add for ufunc in self.ufuncs) or any(n.attr == "where" for n in row.nodes):
            return None
        lost: set[Node] = set()  # a NaN of these might not reach a sum
        for node in reversed(row.nodes):
            lost.update(node.operands if node in lost or not _passes_nan(node) else ())
        ops = [None if node in lost else _speculative_op(node) for node in row.nodes]
        if not any(ops) or any(node.opcode == Opcode.MAP and node.attr in PLAIN for node in lost):
            return None
        plain = copy.copy(self)
        instructions = tuple(
            (opcode, op or attr, *rest) for (opcode, attr, *rest), op in zip(self.graph_key.instructions, ops)
        )
        plain.graph_key = self.graph_key._replace(instructions=instructions)  # type: ignore[arg-type]
        plain.digest = self.digest + b" plain"
        return plain

    def compiled(
        self, lengths: tuple[int, ...], device: Gpu | None, in_place: bool = False
    ) -> Callable[..., Any]:
        """For so many rows, and items in each of its `lists`.

        It returns its one pack, or a tuple of them. On a GPU all its arrays are resident. `in_place`, it
        writes the `collected` packs into arrays that follow the carried ones, and returns the rest.
        """
        key = (self.digest, lengths, device, in_place)
        if (call := _calls.get(key)) is None:
            program, values = self._linked(lengths, device, in_place)
            call = _calls.put(key, program.bind(values))
        return call

    def start_compiling(self, rows: int) -> None:
        """For a block of the CPU's, so that LLVM need not wait for the passes before this one."""
        if not self.lists and not self.collected:
            program, values = self._linked((rows,), None, False)
            assert isinstance(program, CpuProgram)
            program.start_compiling(values)

    def _linked(
        self, lengths: Sequence[int], device: Gpu | None, in_place: bool
    ) -> tuple[Program, list[int]]:
        key = (self.digest, device, in_place)
        variants = _variants.get(key) or _variants.put(key, deque(maxlen=_MOST_VARIANTS))
        for shape_env, program in tuple(variants):
            if (values := shape_env.run(lengths)) is not None:
                return program, values
        shape_env = ShapeEnv()
        sizes = [int(size) if size <= 1 else size for size in map(shape_env.input, lengths)]
        program = link(*self.graph(sizes, in_place), shape_env, device)
        variants.appendleft((shape_env, program))
        return program, shape_env.values.copy()

    def graph(self, lengths: Sequence[Int], in_place: bool = False) -> tuple[list[Subgraph], Signature]:
        builder = Builder()
        packs = [builder.input(pack.dtype, pack.shape) for pack in self.uniforms.packs]
        uniforms = self.uniforms.unpack(builder, dict(enumerate(packs)))
        block = Batcher(
            builder, dict(zip([None, *self.lists], lengths)), list(uniforms.values()), self.rows_innermost
        )
        carried = {k: builder.input(*self.packing.packs[k][:2]) for k in self.carried}
        row = self.graph_key.graph()
        earlier = {row.outputs[n]: node for n, node in self.packing.unpack(builder, carried).items()}
        for node, source in zip(row.nodes, self.sources):
            builder.source = source
            block.add(node, earlier.get(node))
        values = [block.values[node] for node in row.outputs]
        outputs = self.packing.pack(builder, values)
        packs_made = (node for node, pack in zip(outputs, self.packing.packs) if not pack.is_solitary)
        packing = set(builder.work_for(packs_made, set(values)))
        outputs = [node if node in packing else builder.copy(node, node.layout) for node in outputs]
        targets = {k: builder.input(outputs[k].dtype, outputs[k].shape) for k in self.collected if in_place}
        returned = [node for k, node in enumerate(outputs) if k not in targets]
        writes = [
            builder.fresh(Opcode.UPDATE, None, (old, outputs[k]), old.dtype, old.layout, old.layout)
            for k, old in targets.items()
            if not is_empty(old.layout)
        ]
        outputs, last = returned + writes, packing if self._packs_apart else ()
        subgraphs, clones = builder.subgraphs_of(builder.work_for(outputs), outputs, _LONGEST, writes, last)
        inputs = {role: [node for node in row.nodes if role_of(node) is role] for role in Role}
        terms = sorted(inputs[Role.TERM], key=lambda node: node.attr.key)
        arrays = [block.values[node] for node in (*inputs[Role.COLUMN], *terms, *inputs[Role.SLICED])]
        arrays += [*packs, *carried.values(), *targets.values()]
        results = [Result(clones[node], node.layout, node.dtype) for node in returned]
        return subgraphs, Signature(arrays, [block.start], results, None, arrays, stays=True)


_calls: Cache[Callable[..., Any]] = Cache(4096)
_variants: Cache[deque[tuple[ShapeEnv, Program]]] = Cache(512)


def _passes_nan(node: Node) -> bool:
    if node.opcode != Opcode.MAP or node.dtype.kind not in "fc":
        return node.opcode == Opcode.REDUCE and node.attr[0] == "add" and node.dtype.kind in "fc"
    return (
        node.attr in PLAIN or node.attr in PASSING or (node.dtype.kind == "f" and node.attr in _REAL_PASSING)
    )


def _speculative_op(node: Node) -> str | None:
    op = node.attr if node.opcode == Opcode.MAP else ""
    return (node.dtype.kind == "c" and _QUOTIENTS.get(op)) or PLAIN.get(op)


def _item(result: Node, is_packed: bool) -> Item:
    """Its group is the ufunc that combines blocks."""
    reducer = reducer_of(result)
    return Item(result.dtype, result.shape, reducer, is_solitary=not (is_packed and reducer))


def _bytes(node: Node) -> int:
    return width(node) * node.dtype.itemsize

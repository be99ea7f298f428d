"""Decide which nodes are stored. Every other node is computed inline, wherever it is used.

Being stored is not final: `merging` joins a producer with its consumers where their loops agree.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from numfuse.graph.layout import IndexMap, box_map, index_map, is_contiguous
from numfuse.graph.nodes import Graph, Node
from numfuse.graph.opcodes import HOST_CALLS, LEAVES, WRITES, Opcode
from numfuse.graph.sizes import Shape, product
from numfuse.graph.traversal import reachable
from numfuse.ops.dtypes import component
from numfuse.ops.records import OPS
from numfuse.schedule.exprs import GATHER_COST, SEARCH_COST, SHORT_POWER_COST, TINY
from numfuse.schedule.reshapes import is_whole_reshape

# In vector instructions. Writing a packet to memory and reading it back takes about as long as this many.
_STORE_COST = 32
_DISTANT_STORE_COST, _OWN_CACHES = 64, 8 << 20  # the same for an array of more bytes than those
_TABLE_COST = 256  # the same for a table of all pairs, whose memory would grow with the square
_BROADCAST_COST = 4  # the most that is worth repeating for every element of a broadcast
_PIECE_COST = 16  # the most that is worth computing everywhere, to be used in a small window
_COSTS = {Opcode.GATHER: GATHER_COST, Opcode.SEARCH: SEARCH_COST, Opcode.EMPTY: 0, Opcode.IOTA: 1}
_MOST_PIECES = 9
_FIRST_CACHE = 32 << 10  # bytes
_MANY_ROWS = 16
_WIDEST_TABLE = 32  # a column of a table this narrow is written by itself, so that packets run down it
# Operations that change nothing. On a reduction, they say whether its group stays on chip for its users.
ALGORITHMS = {"persist": True, "standard": False}
_DEEPEST = 64  # bounds the recursion that builds expressions


@dataclass
class Placement:
    stored: dict[Node, str] = field(default_factory=dict)  # with the reason
    selects: set[Node] = field(default_factory=set)  # updates computed as "new inside the window, else old"
    # the input whose memory such an update fills
    written_inputs: dict[Node, Node] = field(default_factory=dict)
    aliases: set[Node] = field(default_factory=set)  # views that share their source's buffer
    persists: dict[Node, bool] = field(default_factory=dict)  # for reductions whose algorithm is chosen


class _Use(NamedTuple):
    """One evaluation of an inline node."""

    root: Node  # the stored node that it is computed for
    path: Hashable  # the views in between; another path means other elements
    repeated: bool = False  # for each element of a broadcast
    reduced: bool = False  # inside a reduction's loop
    depth: int = 0


def place(graph: Graph) -> Placement:
    """No inline node reads memory after it has been overwritten, or is recomputed at a loss."""
    placement = _required(graph)
    _swap_buffers(graph, placement)
    stored = placement.stored
    times = {node: time for time, node in enumerate(graph.nodes)}
    expiries = _expiries(graph, placement, times)
    uses: dict[Node, set[_Use]] = {node: set() for node in graph.nodes}
    for node in reversed(graph.nodes):
        if node not in stored and node.operands:
            if any(times[use.root] > expiries[node] for use in uses[node]):
                stored[node] = "it is computed from memory that is overwritten before its last use"
            elif reason := _worth_storing(node, uses[node], stored):
                stored[node] = reason
        for use in {_Use(node, None)} if node in stored else uses[node]:
            for operand, operand_use in _operand_uses(node, use, placement):
                if operand not in stored:
                    uses[operand].add(operand_use)
    return placement


def view_map(node: Node) -> IndexMap | None:
    """How a view indexes its source, if it can be computed without storing that."""
    source, window = node.operands[0], node.where
    if source.dtype.kind == "c" and node.dtype == component(source.dtype):
        window = window._replace(offset=window.offset - window.offset % source.dtype.itemsize)
    elif node.dtype != source.dtype and (
        node.dtype.itemsize != source.dtype.itemsize or "c" in (node.dtype.kind, source.dtype.kind)
    ):
        return None
    return index_map(window, source.layout)


def box(update: Node) -> IndexMap | None:
    """How an update's window indexes the array, if it is a box."""
    return box_map(update.where, update.layout) if update.operands[1].dtype == update.dtype else None


def _required(graph: Graph) -> Placement:
    """What has to be in memory whatever it costs."""
    placement = Placement()
    stored = placement.stored
    for node in graph.nodes:
        if node.opcode == Opcode.OPAQUE:
            stored[node] = f"it is the result of {node.attr.name}"
        elif node.opcode == Opcode.RESULT:
            stored[node] = stored[node.operands[0]]
        elif node.opcode == Opcode.INPUT:
            stored[node] = "it is given"
        elif node.opcode in (Opcode.SCAN, Opcode.SCATTER, Opcode.CHECK):
            stored[node] = f"it is the result of a {node.opcode}"
        if node.opcode == Opcode.MAP and node.attr in ALGORITHMS:
            placement.persists[node.operands[0]] = ALGORITHMS[node.attr]
        if node.opcode in HOST_CALLS:
            for operand in node.operands:
                stored.setdefault(
                    operand.operands[0] if operand.opcode == Opcode.VIEW else operand,
                    f"{node.attr.name} reads it",
                )
        elif node.opcode in (Opcode.GATHER, Opcode.SCATTER, Opcode.SEARCH):
            stored.setdefault(node.operands[0], f"a {node.opcode} needs all of it")
        elif node.opcode == Opcode.VIEW and node.operands[0] not in stored and view_map(node) is None:
            stored[node.operands[0]] = "a view merges its axes or reads its bytes as another type"
    stored.update((node, "it is a result") for node in graph.outputs if node.has_value)
    # A result that only reshapes a stored node takes over its memory, unless something else needs that.
    claimed = {*graph.outputs, *(node.operands[0] for node in graph.nodes if node.opcode in WRITES)}
    for node in filter(is_whole_reshape, graph.outputs):
        if (
            (source := node.operands[0]) in stored
            and source.opcode != Opcode.UPDATE
            and source not in claimed
        ):
            stored[source] = stored[node]
            placement.aliases.add(node)
            claimed.add(source)
    pieces: dict[Node, int] = {}
    joined = _joined_results(graph)
    for node in graph.with_opcode(Opcode.UPDATE):
        old = node.operands[0]
        pieces[node] = pieces.get(old, 0) + 1
        if (
            old not in stored
            and node not in joined
            and pieces[node] <= _MOST_PIECES
            and _selectable(node, stored)
        ):
            placement.selects.add(node)
        else:
            stored.setdefault(old, "part of it is overwritten")
            stored.setdefault(node, "it is written in place")
    return placement


def _joined_results(graph: Graph) -> set[Node]:
    """The pieces of results that are concatenated. Each is written by itself, and computed only there."""
    joined: set[Node] = set()
    for node in graph.outputs:
        pieces = []
        while node.opcode == Opcode.UPDATE and _is_slab(node):
            pieces.append(node)
            node = node.operands[0]
        joined.update(pieces if node.opcode == Opcode.EMPTY else ())
    return joined


def _is_slab(update: Node) -> bool:
    """Whether it is a modest part of the array, and not one along a tiny axis, which unrolling selects."""
    coordinates, shape = box(update), update.where.shape
    if coordinates is None or update.where.size * 4 > update.layout.size * 3:
        return False
    cut = (n for n, c in zip(update.shape, coordinates) if not c.steps or shape[c.steps[0][0]] != n)
    return all(extent > TINY or extent == 1 for extent in cut)


def _swap_buffers(graph: Graph, placement: Placement) -> None:
    """A stencil written over its input goes to new memory, which saves copying it back.

    An input has to end up in its own memory, so there the next such step is the one that returns.
    """
    may_raise = any(node.raises for node in graph.nodes)  # and then every earlier write must have landed
    roots: dict[Node, Node] = {}
    away: dict[Node, Node] = {}
    for node in (node for node in graph.nodes if node.opcode in WRITES):
        root = roots[node] = roots.get(node.operands[0], node.operands[0])
        if node in placement.selects or not _overwrites_neighbours(node, placement.stored):
            continue
        if root.opcode != Opcode.INPUT:
            placement.selects.add(node)
        elif root in away:
            placement.selects |= {away.pop(root), node}
            placement.written_inputs[node] = root
        elif not may_raise and any(is_contiguous(root.layout, root.dtype.itemsize, f) for f in (False, True)):
            away[root] = node


def _overwrites_neighbours(update: Node, stored: dict[Node, str]) -> bool:
    """Whether it replaces most of an array with values computed from most of it, at other places."""
    old, new, *_ = update.operands
    if update.opcode != Opcode.UPDATE or update.where.size * 2 <= old.layout.size or new in stored:
        return False
    views = (
        node for node in _backward_slice(new, stored) if node.opcode == Opcode.VIEW and node not in stored
    )
    regions = [view.where for view in views if _uncopied(view.operands[0], stored) is old]
    shifted = any(window != update.where and window.size * 2 > old.layout.size for window in regions)
    return shifted and box(update) is not None and len(update.where.shape) <= len(update.shape)


def _uncopied(node: Node, stored: dict[Node, str]) -> Node:
    while node not in stored and node.attr == "cast" and node.layout == node.operands[0].layout:
        node = node.operands[0]
    return node


def _selectable(update: Node, stored: dict[Node, str]) -> bool:
    """Whether computing the new values everywhere, and keeping those in the window, wastes little."""
    if box(update) is None or len(update.where.shape) > len(update.shape):
        return False
    if _is_column(update) or _is_inside_small_copy(update, stored):
        return False
    if update.where.size * TINY >= update.layout.size:
        return True
    return _cost(update.operands[1], stored, _PIECE_COST) <= _PIECE_COST


def _is_inside_small_copy(update: Node, stored: dict[Node, str]) -> bool:
    """Masking both ends of many short rows takes longer than copying a grid that stays in the first cache."""
    old, (shape, window) = update.operands[0], (update.shape, update.where.shape)
    if len(shape) < 2 or len(window) != len(shape) or _uncopied(old, stored).opcode != "input":
        return False
    is_small = update.layout.size * update.dtype.itemsize <= _FIRST_CACHE
    is_fill = not update.operands[1].shape  # as in the transpose of a stencil, which is masked anyway
    return is_small and not is_fill and shape[-2] >= _MANY_ROWS and TINY < window[-1] < shape[-1]


def _is_column(update: Node) -> bool:
    itemsize, (shape, strides, _), window = update.dtype.itemsize, update.layout, update.where
    width = next((extent for extent, stride in zip(shape, strides) if stride == itemsize and extent != 1), 1)
    is_narrow = TINY < width <= _WIDEST_TABLE < window.size
    return is_narrow and all(n == 1 or abs(stride) != itemsize for n, stride in zip(*window[:2]))


def _expiries(graph: Graph, placement: Placement, times: dict[Node, int]) -> dict[Node, int]:
    """For each node, the last time at which the memory that it is computed from is intact."""
    never = len(times)
    # Memory that a swapped step has left is filled again, or freed, soon after.
    writes = (node for node in graph.nodes if node.opcode in WRITES and node.operands[0] in placement.stored)
    overwritten = {node.operands[0]: times[node] for node in writes}
    expiries: dict[Node, int] = {}
    for node in graph.nodes:
        sources = [overwritten.get(o, never) if o in placement.stored else expiries[o] for o in node.operands]
        expiries[node] = min(sources, default=never)
    return expiries


def _worth_storing(node: Node, uses: set[_Use], stored: dict[Node, str]) -> str | None:
    if node.opcode == Opcode.VIEW:
        return None
    if node.opcode == Opcode.REDUCE and not _is_short(node):
        (use, *others) = uses
        nested = use.reduced and not use.repeated and not others and _is_pairwise(node, stored)
        return None if nested else "it is a reduction, which ends before its users start"
    if any(use.depth > _DEEPEST for use in uses):
        return "its expression is very deep"
    if not node.shape:
        return None  # computed once, before any loop
    if any(use.repeated for use in uses) and _cost(node, stored, _BROADCAST_COST) > _BROADCAST_COST:
        return "it is broadcast, and would be computed again for each repeat"
    evaluations = len({(use.root, use.path) for use in uses})

    def is_dearer_than(limit: int) -> bool:
        return evaluations > 1 and (evaluations - 1) * _cost(node, stored, limit) > limit

    if not is_dearer_than(_STORE_COST):
        return None
    is_stencil = len({use.root for use in uses}) == 1  # so its sources are read from memory once
    if (
        is_stencil
        and not is_dearer_than(_DISTANT_STORE_COST)
        and node.layout.size * node.dtype.itemsize > _OWN_CACHES
    ):
        return None
    if is_dearer_than(_TABLE_COST) or not _dwarfs_sources(node, node, stored):
        return "it is used in several places, and dearer to compute than to load"
    return None


def _is_short(reduction: Node) -> bool:
    """Whether it can be unrolled into element-wise code."""
    extents = [reduction.operands[0].shape[axis] for axis in reduction.attr[1]]
    return any(extent > TINY for extent in reduction.shape) and product(extents) <= TINY


def _is_pairwise(reduction: Node, stored: dict[Node, str]) -> bool:
    """Whether everything that it reads is broadcast, as in a table of distances."""
    return len(reduction.shape) > 1 and _dwarfs_sources(reduction.operands[0], reduction, stored)


def _dwarfs_sources(table: Node, top: Node, stored: dict[Node, str]) -> bool:
    return all(
        node.layout.size * TINY < table.layout.size for node in _backward_slice(top, stored) if node in stored
    )


def _backward_slice(node: Node, stored: dict[Node, str]) -> Iterator[Node]:
    """`node`, the inline nodes that it is computed from, and the stored ones that those read."""
    return reachable([node], lambda each: () if each in stored else each.operands)


def _cost(node: Node, stored: dict[Node, str], enough: int) -> int:
    """What computing an element inline takes. Counting stops once that is more than `enough`."""
    total, seen, pending = 0, {node}, [node]
    while pending and total <= enough:
        each = pending.pop()
        if each.opcode in LEAVES or not each.shape:
            continue
        is_reduced = each.opcode == Opcode.REDUCE and not _is_short(each)
        is_broadcast = each.opcode != Opcode.VIEW and each.layout.size * TINY < node.layout.size
        if each in stored or (each is not node and (is_reduced or is_broadcast)):
            total += 1  # it is loaded, or will be if it is dear
            continue
        if each.opcode == Opcode.MAP and each.attr == "power" and each.operands[1].opcode == Opcode.CONST:
            total += SHORT_POWER_COST
        elif each.opcode == Opcode.MAP:
            is_copy = each.attr == "cast" and each.dtype == each.operands[0].dtype
            total += 0 if is_copy else OPS[each.attr].cost(each.operands[0].dtype)
        elif each.opcode == Opcode.VIEW:
            total += each.operands[0] in stored  # each view of memory is a load of its own
        elif each.opcode == Opcode.GATHER and not any(index.shape for index in each.operands[1:]):
            total += 1  # it is a view that starts where the indices say
        else:
            total += _COSTS.get(each.opcode, TINY)
        pending += [operand for operand in each.operands if operand not in seen]
        seen.update(each.operands)
    return total


def _operand_uses(node: Node, use: _Use, placement: Placement) -> Iterator[tuple[Node, _Use]]:
    use = use._replace(depth=use.depth + 1)
    if node.opcode == Opcode.VIEW:
        repeated = any(
            stride == 0 and extent > TINY for extent, stride in zip(node.shape, node.where.strides)
        )
        yield node.operands[0], use._replace(path=(use.path, node.window), repeated=use.repeated or repeated)
    elif node.opcode == Opcode.REDUCE:
        use = use._replace(path=(use.path, node.attr[1]), reduced=use.reduced or not _is_short(node))
        yield from ((operand, use) for operand in node.operands)
    elif node.opcode in WRITES:
        old, *others = node.operands
        yield old, use
        shape = node.where.shape[: len(node.where.shape) - len(others) + 1]
        use = use._replace(path=(use.path, node.window))
        yield from ((operand, _broadcast(use, operand, shape)) for operand in others)
    else:
        yield from ((operand, _broadcast(use, operand, node.shape)) for operand in node.operands)


def _broadcast(use: _Use, operand: Node, shape: Shape) -> _Use:
    padded = (1,) * (len(shape) - len(operand.shape)) + operand.shape
    repeated = any(mine == 1 and theirs > TINY for mine, theirs in zip(padded, shape))
    return use._replace(repeated=True) if repeated else use

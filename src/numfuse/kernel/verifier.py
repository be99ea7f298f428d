"""Checks that a kernel keeps the rules in `ir` and `ops.values.NATIVE`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from numfuse.errors import InvalidIR
from numfuse.kernel.ir import EFFECTS, Block, Instr, Kernel
from numfuse.kernel.matrices import TILE_OPS, Use, is_tile
from numfuse.kernel.printer import format_kernel, number_values
from numfuse.ops.dtypes import BOOL, F16, F32, I64, SUPPORTED, DType
from numfuse.ops.values import NATIVE

Type: TypeAlias = tuple[DType, int]  # a dtype and a number of lanes
Fault: TypeAlias = tuple[Instr, str]

_INDEX: Type = (I64, 1)
_UNARY = {"neg", "abs", "sqrt", "floor", "ceil", "trunc", "rint", "exponent", "mantissa"}
_RETYPING = {"convert", "bitcast", "lookup"}
_COMPARISONS = {"eq", "ne", "lt", "le"}
_FEATURES = {"fma": "fma", "scale": "exponents", "exponent": "exponents", "mantissa": "exponents"}
_ACCESSES = {"load", "gather", "store", "scatter", "prefetch"}
_MEMORIES = {"buffer", "scratch", "pointer"}
_STRUCTURED = {"loop", "if", "call"}
_NOT_NUMBERS = _MEMORIES | _STRUCTURED | (EFFECTS - {"foreign"})
_MEETINGS = {"barrier", "exchange"} | TILE_OPS
_NOT_IN_ROUTINES = {"param", "task", "thread"} | _MEMORIES | _MEETINGS


def verify_kernel(kernel: Kernel) -> None:
    """Raise `InvalidIR` at the first fault in `kernel`, or in a routine that it calls."""
    for instr, message in _faults(kernel):
        number = number_values(kernel.body).get(instr, "?")
        raise InvalidIR(f"%{number} = {instr.op}: {message}\n{format_kernel(kernel)}")
    for routine in dict.fromkeys(
        instr.attr for instr in kernel.body.walk() if isinstance(instr.attr, Kernel)
    ):
        verify_kernel(routine)


def _faults(kernel: Kernel) -> Iterator[Fault]:
    yield from _scope_faults(kernel.body, set())
    for instr in kernel.body.walk():
        yield from ((instr, message) for message in _type_faults(instr))
        if kernel.body.results and instr.op in _NOT_IN_ROUTINES:
            yield instr, "a routine depends on its arguments alone"
        if instr.op == "exchange" and not 0 < instr.attr < kernel.threads & -kernel.threads:
            yield instr, f"some of the {kernel.threads} threads have no partner at distance {instr.attr}"
    if kernel.threads > 1:
        yield from _divergence_faults(kernel.body)


# Dominance


def _scope_faults(block: Block, visible: set[Instr]) -> Iterator[Fault]:
    visible = visible.union(block.arguments)
    for instr in block.instrs:
        if instr in visible:
            yield instr, "it is defined twice"
        if not visible.issuperset(instr.operands):
            yield instr, "an operand is not defined here"
        for inner in instr.blocks:
            yield from _scope_faults(inner, visible)
        visible.add(instr)
    for result in block.results:
        if result not in visible or result.op in _NOT_NUMBERS:
            yield result, "a block's result is not a number defined there"


# Types


def _types(values: Iterable[Instr]) -> list[Type]:
    return [(value.dtype, value.lanes) for value in values]


def _compare(what: str, values: Iterable[Instr], expected: Sequence[Type]) -> Iterator[str]:
    def as_text(types: Sequence[Type]) -> str:
        return ", ".join(f"{dtype}x{lanes}" if lanes > 1 else str(dtype) for dtype, lanes in types)

    if (actual := _types(values)) != expected:
        yield f"expected {what} ({as_text(expected)}), but got ({as_text(actual)})"


def _type_faults(instr: Instr) -> Iterator[str]:
    op, operands = instr.op, instr.operands
    if op in TILE_OPS:
        yield from _tile_faults(instr)
        return
    if op in ("invoke", "run", "pointer"):
        words = [operand for operand in operands if operand.op not in _MEMORIES]
        yield from _compare("operands", words, [_INDEX] * len(words))
        return
    if op in ("foreign", "location"):
        if any(each.lanes > 1 for each in (instr, *operands)):
            yield "a C function takes no packets"
        return
    if op != "loop" and any(is_tile(operand.dtype) for operand in operands):
        yield "it does not take a matrix tile"
    is_carried_tile = op == "result" and is_tile(instr.dtype)
    if (instr.dtype not in SUPPORTED and not is_carried_tile) or instr.dtype.kind == "c" or instr.lanes < 1:
        yield "kernels have no such type"
    if len(instr.blocks) != {"loop": 1, "if": 2}.get(op, 0):
        yield f"it has {len(instr.blocks)} blocks"
    if any(operand.op in _NOT_NUMBERS for operand in operands[op in _ACCESSES or op == "result" :]):
        yield "an operand is not a number"
    if op in NATIVE:
        yield from _native_faults(instr)
    elif op in _ACCESSES:
        yield from _access_faults(instr)
    elif op in _STRUCTURED or op == "result":
        yield from _flow_faults(instr)
    else:
        yield from _other_faults(instr)


def _native_faults(instr: Instr) -> Iterator[str]:
    op, lanes = instr.op, instr.lanes
    source = instr.operands[-1].dtype if instr.operands else instr.dtype
    count = 1 if op in _UNARY | _RETYPING else 3 if op == "fma" else 2
    yield from _compare(
        "operands", instr.operands, [(BOOL, lanes)] * (op == "select") + [(source, lanes)] * count
    )
    if op not in _RETYPING:
        yield from _compare("result", [instr], [(BOOL if op in _COMPARISONS else source, lanes)])
    if source.kind not in NATIVE[op] or (source == F16 and op not in ("select", "convert", "bitcast")):
        yield f"it does not take {source}"
    if op in ("convert", "bitcast") and instr.dtype == BOOL:
        yield "it cannot give bool"
    if op == "bitcast" and source.itemsize != instr.dtype.itemsize:
        yield f"{source} and {instr.dtype} differ in width"
    if op == "convert" and F16 in (source, instr.dtype):
        if {source, instr.dtype} != {F16, F32} or not instr.builder.features.half:
            yield "float16 converts only to and from float32, on targets with the feature 'half'"
    elif op in _FEATURES and not getattr(instr.builder.features, _FEATURES[op]):
        yield f"the target lacks the feature {_FEATURES[op]!r}"


def _access_faults(instr: Instr) -> Iterator[str]:
    op, lanes = instr.op, instr.lanes
    if not instr.operands or instr.operands[0].op not in _MEMORIES:
        yield "its first operand is not memory"
    memory, *numbers = instr.operands
    writes = op in ("store", "scatter")
    expected = [(I64, lanes) if op in ("gather", "scatter") else _INDEX] + [(memory.dtype, lanes)] * writes
    masked = op != "prefetch" and len(numbers) > len(expected)
    yield from _compare("operands", numbers, expected + [(BOOL, lanes)] * masked)
    yield from _compare("result", [instr], [(memory.dtype, lanes)])
    if writes and not memory.attr.written:
        yield "the buffer is read-only"


def _tile_faults(instr: Instr) -> Iterator[str]:
    op, tile, operands = instr.op, instr.attr, instr.operands
    left, right, sums = ((tile._replace(use=use).dtype, 1) for use in Use)
    place = [(tile.element, 1), _INDEX]
    expected = {"tile_zero": [], "tile_load": place, "tile_store": [*place, sums]}.get(
        op, [left, right, sums]
    )
    yield from _compare("operands", operands, expected)
    if (tile.use is Use.SUMS) == (op == "tile_load"):
        yield f"it does not take the {tile.use.name.lower()} tile"
    if op == "tile_multiply" and any(factor.op != "tile_load" for factor in operands[:2]):
        yield "a factor is not a load"
    if op in ("tile_load", "tile_store"):
        line = tile.shape[not tile.layout] * tile.element.itemsize
        if operands[0].op != "scratch":
            yield "its first operand is not scratch"
        elif operands[0].attr.unit % min(line, 16) or operands[0].attr.unit * tile.pitch < line:
            yield f"its lines of {line} bytes are misaligned, or overlap"


def _flow_faults(instr: Instr) -> Iterator[str]:
    operands, blocks = instr.operands, instr.blocks
    if instr.op == "loop":
        carried = _types(operands[3:])
        yield from _compare("bounds", operands[:3], [_INDEX] * 3)
        yield from _compare("block arguments", blocks[0].arguments, [_INDEX, *carried])
        yield from _compare("block results", blocks[0].results, carried)
        if instr.attr:
            yield from _compare("the value that says whether to go on", operands[3:4], [(BOOL, 1)])
        if operands[2].op == "const" and operands[2].number < 1:
            yield "its step is not positive"
    elif instr.op == "if":
        yield from _compare("operands", operands, [(BOOL, 1)])
        yield from _compare("block arguments", blocks[0].arguments + blocks[1].arguments, [])
        yield from _compare("the second block's results", blocks[1].results, _types(blocks[0].results))
    elif instr.op == "call":
        yield from _compare("operands", operands, [(v.dtype, instr.lanes) for v in instr.attr.body.arguments])
    elif len(operands) != 1 or operands[0].op not in _STRUCTURED:
        yield "its operand is not a loop, if or call"
    else:
        (source,) = operands
        if source.op == "call":
            results = [(value.dtype, source.lanes) for value in source.attr.body.results]
        else:
            results = _types(source.blocks[0].results)
        yield from _compare("result", [instr], results[instr.attr : instr.attr + 1])


def _other_faults(instr: Instr) -> Iterator[str]:
    dtype, lanes, operands = instr.dtype, instr.lanes, instr.operands
    width = operands[0].lanes if operands else 1
    signatures: dict[str, tuple[list[Type], Type]] = {
        "const": ([], (dtype, 1)),
        "param": ([], (dtype, 1)),
        "buffer": ([], (dtype, 1)),
        "scratch": ([_INDEX], (dtype, 1)),
        "task": ([], _INDEX),
        "thread": ([], _INDEX),
        "splat": ([(dtype, 1)], (dtype, lanes)),
        "opaque": ([(dtype, lanes)], (dtype, lanes)),
        "ramp": ([], (dtype, lanes)),
        "between": ([_INDEX, _INDEX], (BOOL, lanes)),
        "shuffle": ([(dtype, width)] * len(operands), (dtype, lanes)),
        "any": ([(BOOL, width)], (BOOL, 1)),
        "exchange": ([(dtype, lanes)], (dtype, lanes)),
        "barrier": ([], (dtype, 1)),
        "abandon": ([(BOOL, 1)], (BOOL, 1)),
        "overflows": ([_INDEX, _INDEX], (BOOL, 1)),
        "spend": ([_INDEX], (BOOL, 1)),
        "entry": ([], _INDEX),
        "multiply_add": ([(dtype, lanes)] * 3, (dtype, lanes)),
    }
    if instr.op not in signatures:
        yield "there is no such operation"
    expected, result = signatures[instr.op]
    yield from _compare("operands", operands, expected)
    yield from _compare("result", [instr], [result])
    if instr.op == "shuffle":
        available = range(width * len(operands))
        if len(instr.attr) != lanes or not all(position in available for position in instr.attr):
            yield f"it does not pick {lanes} of the {len(available)} lanes"


# Uniformity across threads


def _divergence_faults(body: Block) -> Iterator[Fault]:
    varying: set[Instr] = set()
    count = -1
    while count != len(varying):  # what a loop carries may come to vary only on a later round
        count = len(varying)
        for instr in body.walk():
            varying.update(_newly_varying(instr, varying))
    for instr in body.walk():
        if instr.op == "scratch" and instr in varying:
            yield instr, "its length depends on the thread"
        if instr.blocks and instr in varying:
            for inner in (each for block in instr.blocks for each in block.walk() if each.op in _MEETINGS):
                yield inner, f"the {instr.op} around it depends on the thread, so not all threads arrive"


def _newly_varying(instr: Instr, varying: set[Instr]) -> Iterator[Instr]:
    """What `instr` makes differ between threads. A loop or `if` varies if threads may take other paths."""
    operands = instr.operands
    if instr.op == "thread" or not varying.isdisjoint(operands[:3] if instr.op == "loop" else operands):
        yield instr
    if instr.op == "loop":
        index, *carried = instr.blocks[0].arguments
        if instr in varying:
            yield index
        for argument, *sources in zip(carried, operands[3:], instr.blocks[0].results):
            if not varying.isdisjoint(sources):
                yield argument
    if instr.op == "result":
        blocks = operands[0].blocks
        if operands[0].op == "loop" and blocks[0].arguments[1 + instr.attr] in varying:
            yield instr
        if any(block.results[instr.attr] in varying for block in blocks):
            yield instr

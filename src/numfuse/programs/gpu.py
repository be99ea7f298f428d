"""A call on a GPU, written as a Python function with no loop over its arguments, since each step counts."""

from __future__ import annotations

import contextlib
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from numfuse.backends.cpu.runtime.loader import MISS
from numfuse.backends.gpu.device import Gpu
from numfuse.backends.gpu.residents import Resident, may_overlap
from numfuse.frames import GENERATED
from numfuse.graph.listing import Segment
from numfuse.graph.nodes import Node
from numfuse.graph.sizes import Int, Size, resolve
from numfuse.ops.dtypes import F32, F64, DType, arithmetic
from numfuse.programs import copies
from numfuse.programs.linking import Call, Linker, Signature, resolved

_LONGEST_WRITTEN_OUT = 16  # segments; compiling the source of more would take longer than a loop costs


class GpuProgram:
    """In its source, `a3` is the argument or array in slot 3, `w3` is its word, and `c3` is a constant."""

    def __init__(self, segments: Sequence[Segment], signature: Signature, gpu: Gpu) -> None:
        self._gpu = gpu
        self._constants: list[Callable[[list[int]], Any]] = []  # each made from a run of the tape
        linker = Linker(signature, gpu)
        arrays = dict(enumerate(signature.arrays, 1))
        hosts = {slot: node for slot, node in arrays.items() if node not in signature.resident}
        calls = [_without_nodes(call, linker) for call in linker.calls(segments)]
        written = [slot for slot, node in arrays.items() if node not in linker.slots]
        used = {slot for call in calls for slot in call.arrays}
        raises = any(node.raises for segment in segments for node in segment.nodes)

        lines = [] if signature.written is None else [*self._guards(arrays, hosts, written)]
        for slot in sorted(used.intersection(arrays)):
            if slot not in hosts:
                lines.append(f"w{slot} = a{slot}.address")
                continue
            is_replaced = slot in written and not raises and _is_replaced(arrays[slot], segments)
            lines.append(f"d{slot} = {'twin' if is_replaced else 'mirror'}(gpu, a{slot})")
            lines.append(f"w{slot} = d{slot}.address")
        for slot, node in enumerate(signature.scalars, len(arrays) + 1):
            lines.append(f"w{slot} = {self._fixed(_encoder(node.dtype))}(a{slot})")
        kept = [linker.slots[result.node] for result in signature.results]
        launches = ["with gpu.lock, gpu:", *_indented(self._launches(calls, linker, kept))]
        back = [f"download_into(a{slot}, d{slot})" for slot in written if slot in hosts]
        if raises and back:  # the writes before an error have to land
            lines += ["try:", *_indented(launches), "finally:", *_indented(back)]
        else:
            lines += launches + back
        results = [
            self._result(slot, *each[1:], signature.stays) for slot, each in zip(kept, signature.results)
        ]
        lines.append(f"return {results[0]}" if len(results) == 1 else f"return {_tuple(results)}")
        head = f"def call({', '.join(f'a{slot + 1}' for slot in range(linker.arguments))}):"
        self._code = _compiled("\n".join([head, *_indented(lines)]))

    def bind(self, values: list[int]) -> Callable[..., Any]:
        namespace = _NAMES | {f"c{k}": make(values) for k, make in enumerate(self._constants)}
        namespace |= {"gpu": self._gpu, "take": self._gpu.take}
        exec(self._code, namespace)
        return namespace.pop("call")

    def _constant(self, make: Callable[[list[int]], Any]) -> str:
        self._constants.append(make)
        return f"c{len(self._constants) - 1}"

    def _fixed(self, value: Any) -> str:
        return self._constant(lambda _: value)

    def _guards(self, arrays: dict[int, Node], hosts: dict[int, Node], written: list[int]) -> Iterator[str]:
        for slot, node in arrays.items():
            name, layout = f"a{slot}", self._constant(functools.partial(resolved, node.layout))
            kind, given = ("ndarray", f"({name}.shape, {name}.strides, 0)") if slot in hosts else _RESIDENT
            wrong = [f"type({name}) is not {kind}", f"{given.format(name)} != {layout}"]
            wrong += [f"{name}.dtype != {self._fixed(node.dtype)}"]
            wrong += [f"not {name}.flags.writeable"] * (slot in hosts and slot in written)
            yield f"if {' or '.join(wrong)}: return MISS"
        if written and len(arrays) > 1:
            everything = _tuple([f"a{slot}" for slot in arrays])
            yield f"if any_overlap({everything}, {[slot - 1 for slot in written]}): return MISS"

    def _launches(self, calls: list[Call], linker: Linker, kept: list[int]) -> list[str]:
        if len(calls) > _LONGEST_WRITTEN_OUT:
            steps = self._constant(functools.partial(_bound_calls, calls))
            given = sorted({s for call in calls for s in _operands(call) if _is_slot(s)})
            words = ", ".join(f"{slot}: w{slot}" for slot in given if slot <= linker.arguments)
            return [f"made = run_calls(take, {steps}, {{{words}}})", *(f"a{s} = made[{s}]" for s in kept)]
        lines = []
        for call in calls:
            for slot, nbytes in call.allocated:
                lines.append(f"a{slot} = take({self._constant(functools.partial(resolve, nbytes))})")
                lines.append(f"w{slot} = a{slot}.address")
            frame = [f"w{each}" if _is_slot(each) else self._constant(each) for each in _operands(call)]
            lines.append(f"{self._constant(functools.partial(_routine, call.piece))}({_tuple(frame)})")
            lines += [f"del a{slot}" for slot in call.released]
        return lines or ["pass"]

    def _result(self, slot: int, layout: Any, dtype: DType, as_scalar: bool, stays: bool) -> str:
        sized = self._constant(functools.partial(resolved, layout))
        resident = f"Resident(a{slot}, a{slot}.address, {self._fixed(dtype)}, {sized})"
        return resident if stays else f"download({resident})" + "[()]" * as_scalar


_RESIDENT = ("Resident", "{}.layout")


def _indented(lines: list[str]) -> list[str]:
    return [f" {line}" for line in lines]


def _tuple(items: Sequence[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> Any:
    return compile(source, GENERATED, "exec")


def _is_replaced(array: Node, segments: Sequence[Segment]) -> bool:
    """Whether all of it is overwritten before anything reads it, so that it need not be uploaded."""
    users = [node for segment in segments for node in segment.nodes if array in node.operands]
    return all(u.kind == "update" and u.operands[1] is not array and u.region == array.layout for u in users)


# Scalars


def _without_nodes(call: Call, linker: Linker) -> Call:
    """`call` with each scalar as its slot, or else as what makes its word from a run of the tape."""
    scalars: list[Any] = [
        linker.slots.get(node) or functools.partial(_word, _encoder(node.dtype), node.attr)
        for node in call.scalars
    ]
    return call._replace(scalars=scalars)


def _operands(call: Call) -> list[Any]:
    return [*call.arrays, *call.scalars]


def _is_slot(operand: Any) -> bool:
    return type(operand) is int


def _word(encode: Callable[[Any], int], number: float | Int, values: list[int]) -> int:
    return encode(resolve(number, values) if isinstance(number, Size) else number)


def _encoder(dtype: DType) -> Callable[[Any], int]:
    """What gives a number's word. Floats are rounded here, since not every GPU has float64."""
    dtype = arithmetic(dtype)
    if dtype.kind in "biu":
        return _integer_word
    return _double_word if dtype == F64 else _single_word if dtype == F32 else functools.partial(_bits, dtype)


def _integer_word(number: int) -> int:
    return number if number < 1 << 63 else number - (1 << 64)


def _double_word(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]


def _single_word(number: float) -> int:
    with contextlib.suppress(OverflowError):
        return int.from_bytes(struct.pack("<f", number), "little")
    return _bits(F32, number)


def _bits(dtype: DType, number: float) -> int:
    with np.errstate(all="ignore"):
        return int.from_bytes(np.array(number).astype(dtype).tobytes(), "little")


# What the source calls


def _routine(piece: Any, values: list[int]) -> Callable[[tuple[int, ...]], None]:
    procedure, own = piece.procedure(values)
    return procedure.bind(own).run


def _bound_calls(calls: list[Call], values: list[int]) -> list[Any]:
    routines = {piece: _routine(piece, values) for piece in dict.fromkeys(call.piece for call in calls)}
    return [
        (
            routines[call.piece],
            [(slot, resolve(nbytes, values)) for slot, nbytes in call.allocated],
            [(each, 0) if _is_slot(each) else (0, each(values)) for each in _operands(call)],
            call.released,
        )
        for call in calls
    ]


def _run_calls(take: Callable[[int], Any], calls: list[Any], words: dict[int, int]) -> dict[int, Any]:
    made, words[0] = {}, 0
    for run, allocated, operands, released in calls:
        for slot, nbytes in allocated:
            made[slot] = take(nbytes)
            words[slot] = made[slot].address
        run([words[slot] + number for slot, number in operands])
        for slot in released:
            del made[slot]
    return made


def _any_overlap(arrays: Sequence[Any], written: Sequence[int]) -> bool:
    return any(
        may_overlap(arrays[position], other)
        for position in written
        for other in (*arrays[:position], *arrays[position + 1 :])
    )


_NAMES: dict[str, Any] = {"MISS": MISS, "ndarray": np.ndarray, "Resident": Resident}
_NAMES |= {"any_overlap": _any_overlap, "run_calls": _run_calls}
_NAMES |= {name: getattr(copies, name) for name in ("twin", "mirror", "download", "download_into")}

"""Loads and stores of packets, whatever their stride.

Consecutive elements are moved as they are. Elements a few apart, reversed ones and complex numbers are moved
as whole packets and shuffled. Only long or data-dependent strides are gathered.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from numfuse.kernel.builder import lanes_of
from numfuse.lower.points import Point, flatten
from numfuse.ops.dtypes import I32, component
from numfuse.ops.values import Complex, Number, Value
from numfuse.schedule.kernel_spec import MemoryAccess, Param, Write

_CACHE_LINE = 64


def buffer_of(point: Point, access: MemoryAccess) -> Value:
    if access.local:
        return point.builder.scratch(
            point.number(access.pointer), component(access.dtype), name=access.pointer
        )
    return point.builder.buffer(
        access.pointer.position, component(access.dtype), written=access.written, unit=access.unit
    )


def part_offsets(access: MemoryAccess) -> list[int]:
    """Where the real and, if there is one, the imaginary part are, from the access's index."""
    return [0, access.dtype.itemsize // 2 // access.unit] if access.dtype.kind == "c" else [0]


def as_number(parts: Sequence[Value]) -> Number:
    return Complex(*parts) if len(parts) == 2 else parts[0]


def both(left: Value | None, right: Value | None) -> Value | None:
    return right if left is None else left if right is None else left & right


def load(
    point: Point,
    access: MemoryAccess,
    guard: Value | None = None,
    picked: Sequence[Value] = (),
    reads_gaps: bool = False,
) -> Number:
    """With `reads_gaps`, what lies between the elements is loaded rather than masked out."""
    builder, buffer, stride = point.builder, buffer_of(point, access), access.address.stride(point.vector)
    offsets = part_offsets(access)
    if guard is not None and (always := builder.number(guard)) is not None:
        if not always:
            return as_number([builder.const(0, buffer.dtype) for _ in offsets])
        guard = None
    if (
        any(lanes_of(pick) > 1 for pick in picked)
        or isinstance(stride, Param)
        or stride == 0
        or point.lanes == 1
    ):
        index = element_index(point, access, picked)
        lanes = lanes_of(index)
        mask = both(point.mask, guard) if lanes > 1 else None if guard is None else builder.any(guard)
        return as_number([builder.load(buffer, index + offset, lanes, mask) for offset in offsets])
    assert isinstance(access.address.offset, int)
    positions = [access.address.offset + offset for offset in offsets]
    # Without a guard all the interleaved accesses are in range, and share their packets.
    wanted = tuple(range(access.last + 1) if guard is None else positions)
    key = (access.pointer, guard, wanted, *picked)
    if key not in point.known:
        shift = _picked_offset(point, access, picked)
        if reads_gaps and point.count is None and guard is None:
            point.known[key] = _load_unmasked(point, access, stride, shift)
        else:
            windows = _windows(point, access, stride, wanted, guard)
            point.known[key] = [builder.load(buffer, at + shift, point.lanes, mask) for at, mask in windows]
    return as_number([_column(point, point.known[key], stride, at) for at in positions])


def _load_unmasked(point: Point, access: MemoryAccess, stride: int, shift: Value) -> list[Value]:
    """The last packet starts early, so as to end with the last element."""
    builder, buffer, lanes = point.builder, buffer_of(point, access), point.lanes
    end = abs(stride) * (lanes - 1) + access.last + 1
    start, packets = _first_index(point, access, stride) + shift, []
    for first in range(0, abs(stride) * lanes, lanes):
        early = max(first + lanes - end, 0)
        packet = builder.load(buffer, start + (first - early), lanes)
        packets.append(builder.shuffle([packet], [(lane + early) % lanes for lane in range(lanes)]))
    return packets


def _column(point: Point, packets: list[Value], stride: int, offset: int) -> Value:
    """Halving a long stride first lets the columns of a table share most of their shuffles."""
    while abs(stride) > 2 and stride % 2 == 0:
        picks = range(offset % 2, 2 * point.lanes, 2)
        packets = [point.builder.shuffle(pair, picks) for pair in zip(packets[::2], packets[1::2])]
        stride, offset = stride // 2, offset // 2
    return point.builder.shuffle(packets, _spread(point, stride, offset))


def prefetch(point: Point, accesses: Sequence[MemoryAccess], distance: int) -> None:
    """Ask for the packets further along. Hardware alone falls behind once a loop has much to compute."""
    for access in {access.pointer: access for access in accesses}.values():
        stride = access.address.stride(point.vector)
        if isinstance(stride, int) and not access.local:
            start, sign = point.first_lane(access.address._replace(offset=0)), 1 if stride > 0 else -1
            for ahead in range(distance, distance + abs(stride) * point.lanes * access.unit, _CACHE_LINE):
                point.builder.prefetch(buffer_of(point, access), start + sign * ahead // access.unit)


def element_index(point: Point, access: MemoryAccess, picked: Sequence[Value]) -> Value:
    """The index of each lane's element: one number if they all have the same."""
    return point.each_lane(access.address) + _picked_offset(point, access, picked)


def at_store(point: Point, write: Write) -> Point:
    """The point from which to address a write whose picks are known, and the same in every lane."""
    picked = [point.known[number] for number in write.indices]
    return replace(point, shift=_picked_offset(point, write.access, picked)) if picked else point


def _picked_offset(point: Point, access: MemoryAccess, picked: Sequence[Value]) -> Value:
    return sum((pick * point.number(stride) for pick, stride in zip(picked, access.picks)), point.number(0))


def _first_index(point: Point, access: MemoryAccess, stride: int) -> Value:
    """Where the lowest of the packets that cover the lanes' elements starts."""
    return point.first_lane(access.address._replace(offset=0)) + min(0, stride * (point.lanes - 1))


def store(
    point: Point,
    members: Sequence[tuple[MemoryAccess, Number]],
    streaming: bool = False,
    masks_gaps: bool = True,
) -> None:
    """Store values whose accesses share a pointer, and so are interleaved.

    Without `masks_gaps`, values that leave gaps are stored one by one.
    """
    access = members[0][0]
    builder, buffer, stride = point.builder, buffer_of(point, access), access.address.stride(point.vector)
    parts = {
        int(member.address.offset) + offset: builder.splat(part, point.lanes)  # type: ignore[arg-type]
        for member, value in members
        for offset, part in zip(part_offsets(member), flatten([value]))
    }
    if isinstance(stride, Param) or point.lanes == 1 or (len(parts) < abs(stride) and not masks_gaps):
        index = point.each_lane(access.address._replace(offset=0))
        for offset, part in parts.items():
            builder.store(buffer, index + offset, part, point.mask)
        return
    columns = [parts.get(offset, next(iter(parts.values()))) for offset in range(abs(stride))]
    if stride < 0:
        columns = [builder.shuffle([column], range(point.lanes)[::-1]) for column in columns]
    windows = _windows(point, access, stride, tuple(parts), None)
    for packet, (index, mask) in zip(_interleaved(point, columns), windows):
        builder.store(buffer, index, packet, mask, streaming and mask is None)


def _interleaved(point: Point, columns: list[Value]) -> list[Value]:
    """The packets that hold the first lane of each column, then the second, and so on."""
    shuffle, lanes, count = point.builder.shuffle, point.lanes, len(columns)
    if count > 2 and count % 2 == 0:
        halves = zip(_interleaved(point, columns[::2]), _interleaved(point, columns[1::2]))
        return [packet for pair in halves for packet in _interleaved(point, list(pair))]
    sources = [column * lanes + lane for lane in range(lanes) for column in range(count)]
    return [shuffle(columns, sources[first : first + lanes]) for first in range(0, count * lanes, lanes)]


def _spread(point: Point, stride: int, offset: int) -> list[int]:
    """Where each lane's element lies among the packets that cover them all."""
    positions = range(offset, abs(stride) * point.lanes, abs(stride))
    return list(positions if stride > 0 else reversed(positions))


def _windows(
    point: Point, access: MemoryAccess, stride: int, wanted: tuple[int, ...], guard: Value | None
) -> list[tuple[Value, Value | None]]:
    """The index and mask of each packet that covers the lanes' elements at the offsets `wanted`."""
    builder, lanes, step = point.builder, point.lanes, abs(stride)
    start, windows = _first_index(point, access, stride), []
    for first in range(0, step * lanes, lanes):
        mask = None
        if point.count is not None:
            used = point.count * step
            low, high = (
                (builder.index(0), used) if stride > 0 else (step * lanes - used, builder.index(step * lanes))
            )
            bounds = [clamp(bound - first, lanes) for bound in (low, high)] if step > 1 else [low, high]
            mask = builder.between(bounds[0], bounds[1], lanes)
        if guard is not None:
            owners = [position // step for position in range(first, first + lanes)]
            owners = owners if stride > 0 else [lanes - 1 - owner for owner in owners]
            mask = both(mask, builder.shuffle([guard], owners) if lanes_of(guard) > 1 else guard)
        if len(wanted) < step:
            mask = both(mask, _pattern(point, [(first + lane) % step in wanted for lane in range(lanes)]))
        windows.append((start + first, mask))
    return windows


def clamp(index: Value, highest: int) -> Value:
    return index.native("max", 0).native("min", highest)


def _pattern(point: Point, flags: list[bool]) -> Value:
    builder = point.builder
    pair = builder.ramp(point.lanes, I32).ne(0)  # false in lane 0, true in lane 1
    return builder.shuffle([pair], [int(flag) for flag in flags])

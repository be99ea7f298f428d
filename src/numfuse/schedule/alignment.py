"""The packet alignment check.

Misaligned packets are loaded and stored by the same instructions as aligned ones, only across cache lines.
So failing the check never changes the code. Streaming stores do need alignment: a kernel starts its main loop
where its first destination is aligned, and checks the others as it runs.
"""

from collections.abc import Callable

from numfuse.graph.sizes import Int
from numfuse.schedule.exprs import Access, Buffer
from numfuse.schedule.nests import Nest

ALIGNMENT = 64  # of every buffer that numfuse allocates: a cache line, and the widest packet


def access_is_aligned(access: Access, nest: Nest, start: Int, boundary: int) -> bool:
    """A scalar passes. An array needs consecutive elements, with its pointer and pitches on the boundary."""
    vector = nest.axes[-1] if nest.axes else None
    if vector not in access.address.axes and not access.picks:
        return True
    if access.picks or access.address.stride(vector) != access.dtype.itemsize:
        return False
    pitches = [stride for axis, stride in access.address.terms if axis is not vector]
    return all(distance % boundary == 0 for distance in (start + access.address.offset, *pitches))


def nest_is_aligned(nest: Nest, address_of: Callable[[Buffer], int], boundary: int) -> bool:
    """An operation passes if all its operands do, and a nest if its destinations do too."""
    return all(
        access_is_aligned(access, nest, address_of(access.buffer), boundary) for access in nest.accesses
    )

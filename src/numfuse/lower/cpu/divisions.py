"""Take divisions by a loop invariant off the divider, as far as a loop would otherwise wait for that."""

from __future__ import annotations

from numfuse.kernel.builder import KernelBuilder, lanes_of
from numfuse.lower.target import Target
from numfuse.ops.dtypes import F64
from numfuse.ops.floats import bits_of, format_of
from numfuse.ops.values import Value, greater, lesser
from numfuse.schedule.kernel_spec import Instruction, Phase

# In the time of one vector instruction of a loop that keeps all pipes busy.
_ON_THE_DIVIDER = {"divide": 12, "strong_divide": 12, "reciprocal": 12, "sqrt": 20}
_BY_RECIPROCAL = 7


def choose_divisions(phase: Phase, target: Target) -> set[Instruction]:
    """Those for `divide_by_invariant`. The choice changes no bit. float32 is divided too quickly to gain."""
    if not target.features.fma or phase.optimised_for_size:
        return set()
    vector = phase.rank - 1
    body = [each for each in phase.instructions if vector in each.axes]
    slow = [each for each in body if each.kind == "apply" and each.attr in _ON_THE_DIVIDER]
    divider = sum(_ON_THE_DIVIDER[each.attr] for each in slow)
    others = sum(each.cost for each in body) - sum(each.cost for each in slow) + len(phase.writes)
    chosen = set()
    for each in slow:
        is_invariant = each.attr == "divide" and vector not in phase.instructions[each.operands[1]].axes
        if is_invariant and each.dtype == F64 and others + _BY_RECIPROCAL < divider:
            chosen.add(each)
            divider, others = divider - _ON_THE_DIVIDER["divide"], others + _BY_RECIPROCAL
    return chosen


def divide_by_invariant(builder: KernelBuilder, a: Value, b: Value, width: int) -> Value:
    """`a / b`, correctly rounded, for a packet and a scalar. A register has `width` lanes.

    The product with the rounded reciprocal, corrected once by its remainder, is the rounded quotient
    (Brisebarre, Muller and Raina, 2004). That holds while nothing overflows or underflows, so a packet with a
    huge or tiny number goes to the divider after all. So does a negative divisor, which a zero's sign needs.
    """
    form = format_of(a)
    reach = 2.0 ** (form.bias // 3)
    least, most = form.tiny * reach * 2.0 ** (form.fraction_bits + 4), form.huge / reach / 4
    sizes = (bits_of(abs(a)) - 1).bitcast(a.dtype)  # zero becomes a NaN, which is passed over
    low, high = a.like(least), a.like(most)
    for first in range(0, lanes_of(a), width):  # to combine registers is quicker than to combine masks
        register = builder.shuffle([sizes], range(first, min(first + width, lanes_of(a))))
        low, high = lesser(register, low), greater(register, high)
    failed = builder.any((low < least) | (high > most)) | ~((b >= 1 / reach) & (b <= reach))
    reciprocal = 1 / b
    estimate = a * reciprocal
    quotient = (-estimate.native("fma", b, -a)).native("fma", reciprocal, estimate)
    return builder.branch(failed, lambda: [a / b], lambda: [quotient], unlikely=True)[0]

"""Tells a bug in a NumPy rule from its refusal of bad input, by asking NumPy about the same call.

A trace has no values and must have no effects, so NumPy is given stand-ins for the arrays.
"""

import contextlib
import copy
import warnings
from unittest import mock

import numpy as np

from numfuse.arrays.array import Array, Selection
from numfuse.arrays.recorder import Recorder
from numfuse.arrays.symbols import peek
from numfuse.graph.sizes import current
from numfuse.nested import map_nested


def like(dtype, shape, strides, writeable):
    """Zeros, which are valid indices, for integers. Ones for the rest."""
    reach = [(extent - 1) * stride if extent else 0 for extent, stride in zip(shape, strides)]
    memory = np.full(sum(map(abs, reach)) // dtype.itemsize + 2, dtype.kind not in "iu", dtype)
    array = np.ndarray(shape, dtype, memory, -sum(min(each, 0) for each in reach), strides)
    array.flags.writeable = writeable
    return array


def stand_in(value):
    if isinstance(value, Selection):
        return stand_in(value.values)[stand_in(value.mask)]
    if (
        isinstance(value, Array)
        and value.twin is not None
        and isinstance(value.twin, np.ndarray | np.generic)
    ):
        value = value.twin
    if isinstance(value, Array):
        shape, strides = (tuple(map(current, sizes)) for sizes in value.layout[:2])
        return like(value.dtype, shape, strides, value.writeable)[() if value.scalar else ...]
    if type(value) is np.ndarray and not value.dtype.hasobject and value.itemsize:
        twin = like(value.dtype, value.shape, value.strides, True)
        twin[...] = value
        twin.flags.writeable = value.flags.writeable
        return twin
    return copy.deepcopy(peek(value))


def numpy_accepts(function, args, kwargs):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            args, kwargs = map_nested((tuple(args), dict(kwargs)), stand_in)
            function(*args, **kwargs)
        except Exception:
            return False
    return True


@contextlib.contextmanager
def watching():
    """Gives the list to which each bug's exception is added."""
    bugs, original = [], Recorder.rule_failed

    def rule_failed(recorder, function, args, kwargs, error):
        if numpy_accepts(function, args, kwargs):
            bugs.append(error)
        return original(recorder, function, args, kwargs, error)

    with mock.patch.object(Recorder, "rule_failed", rule_failed):
        yield bugs

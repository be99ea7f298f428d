"""Sharing memory with other libraries, through DLPack and `__cuda_array_interface__`.

NumPy makes and consumes the capsules, so the deleters are its C code. For CUDA memory and for bfloat16, which
it does not know, it is given a stand-in that it never reads, and the capsule is relabelled.
"""

from __future__ import annotations

import ctypes
import types
from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.eager import Eager, asarray, cpu, owner_of
from numfuse.backends.gpu.pool import Allocation
from numfuse.backends.gpu.residents import ALIGNMENT, Resident
from numfuse.graph.layout import Layout
from numfuse.ops.dtypes import U16, DType, is_bfloat16, storage

# From dlpack.h
_CPU, _CUDA, _CUDA_HOST, _VULKAN, _CUDA_MANAGED = 1, 2, 3, 7, 13
_DEVICE_TYPES = {"cpu": _CPU, "cuda": _CUDA, "vulkan": _VULKAN}
_UINT, _BFLOAT = 1, 4
_VERSIONED_HEADER = 32  # bytes of a DLManagedTensorVersioned before its DLTensor
_NEWEST_VERSION = (1, 0)
_UNORDERED, _DEFAULT_STREAM = -1, 1


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: Any) -> _Tensor:
    name = _name_of(capsule)
    if name not in (b"dltensor", b"dltensor_versioned"):
        raise BufferError(f"from_dlpack: the capsule is named {name!r}, so it is used up or no tensor")
    return _Tensor.from_address(_pointer_of(capsule, name) + _VERSIONED_HEADER * (name != b"dltensor"))


def device_of(array: Array) -> tuple[int, int]:
    backend, _, number = array.device.partition(":")
    return _DEVICE_TYPES[backend], int(number or 0)


# Export


def export(array: Array, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    """The capsule for `array.__dlpack__`."""
    here = device_of(array)
    wanted = here if dl_device is None else tuple(dl_device)
    if wanted != here and (wanted != (_CPU, 0) or copy is False):
        raise BufferError(f"an array on {array.device} can go to no other device but the CPU, and as a copy")
    if wanted[0] == _VULKAN:
        raise BufferError(
            f"the memory of {array.device} cannot be shared. Ask for a copy on the CPU, "
            "as in np.from_dlpack(x, device='cpu')."
        )
    if wanted[0] == _CPU:
        host = np.asarray(array)
        host = host.view(storage(host.dtype))
        capsule = host.__dlpack__(stream=stream, max_version=max_version, copy=copy)
    else:
        capsule = _lent(array.copy() if copy else array, stream).__dlpack__(max_version=max_version)
    tensor = _tensor_in(capsule)
    tensor.device_type, tensor.device_id = wanted
    if is_bfloat16(array.dtype):
        tensor.code = _BFLOAT
    return capsule


def _shared(array: Array) -> Resident:
    """The array's CUDA memory. From now on, work on it is never left pending."""
    assert isinstance(array.owner, Eager)
    resident = array.owner.lend(array)
    resident.allocation.is_shared = array.cell.fixed = resident.gpu.driver.neighbours.are_present = True
    return resident


def _interface(resident: Resident, writeable: bool) -> dict[str, Any]:
    return {
        "data": (resident.first, not writeable),
        "shape": resident.shape,
        "strides": resident.strides,
        "typestr": storage(resident.dtype).str,
        "version": 3,
    }


class _Loan:
    """Keeps device memory for as long as a stand-in on it lives."""

    def __init__(self, resident: Resident, writeable: bool) -> None:
        self.resident = resident
        self.keeper: object = None
        self.__array_interface__ = _interface(resident, writeable)


def _lent(array: Array, stream: int | None) -> Any:
    """A stand-in for a CUDA array, whose pending work is ordered before what `stream` does next."""
    if stream is not None and (type(stream) is not int or stream == 0 or stream < _UNORDERED):
        raise ValueError(f"__dlpack__: {stream!r} is no CUDA stream. The default stream is 1.")
    resident = _shared(array)
    loan = _Loan(resident, array.writeable)
    neighbours = resident.gpu.driver.neighbours  # type: ignore[attr-defined]
    with resident.gpu.lock, resident.gpu:  # leaving this orders the default stream
        if stream not in (None, _DEFAULT_STREAM, _UNORDERED):
            neighbours.order(neighbours.stream, stream)
    if stream not in (None, _DEFAULT_STREAM):
        loan.keeper = neighbours.keeper()
    return np.asarray(loan)


def cuda_array_interface(array: Array) -> dict[str, Any]:
    if device_of(array)[0] != _CUDA or is_bfloat16(array.dtype):
        raise AttributeError(f"a {array.dtype} array on {array.device} has no __cuda_array_interface__")
    resident = _shared(array)
    resident.gpu.synchronize()  # PyTorch ignores a stream that is named here
    interface = _interface(resident, array.writeable) | {"stream": None}
    return interface if resident.nbytes else interface | {"data": (0, not array.writeable)}


# Import


class _Foreign(Allocation):
    """Device memory of another library, which `keeper` keeps alive."""

    __slots__ = ("keeper",)

    def __init__(self, owner: Eager, address: int, nbytes: int, keeper: Any) -> None:
        super().__init__(owner.device, address, nbytes, [])
        self.keeper, self.is_shared = keeper, True


def _consumed(capsule: Any) -> tuple[Any, DType]:
    """A stand-in that owns the capsule's tensor, and the tensor's dtype."""
    tensor = _tensor_in(capsule)
    labels = tensor.device_type, tensor.code
    tensor.device_type, tensor.code = _CPU, _UINT if tensor.code == _BFLOAT else tensor.code
    try:
        stand_in = np.from_dlpack(types.SimpleNamespace(__dlpack__=lambda **_: capsule))
    finally:
        tensor.device_type, tensor.code = labels
    if tensor.code != _BFLOAT or stand_in.dtype != U16:
        return stand_in, stand_in.dtype
    import ml_dtypes

    return stand_in, np.dtype(ml_dtypes.bfloat16)


def _capsule_of(source: Any, **options: Any) -> Any:
    try:
        return source.__dlpack__(max_version=_NEWEST_VERSION, **options)
    except TypeError:  # the protocol's way to tell a producer from before version 1
        return source.__dlpack__(**options)


def _from_cuda(source: Any, owner: Eager) -> Array:
    gpu: Any = owner.device
    gpu.driver.neighbours.are_present = True
    stand_in, dtype = _consumed(_capsule_of(source, stream=gpu.driver.neighbours.stream))
    first, dtype = stand_in.ctypes.data, owner.checked_dtype(dtype)
    layout = Layout(stand_in.shape, stand_in.strides, first % ALIGNMENT)
    memory = _Foreign(owner, first, stand_in.nbytes, stand_in.base)
    array = owner.own(Resident(memory, first - layout.offset, dtype, layout), layout, dtype)
    array.writeable = stand_in.flags.writeable
    return array


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Array:
    """An array on the memory of `x`, which is another library's, on the CPU or a CUDA device.

    A write on either side is seen by the other. It is a copy if `copy=True`, or if `device` is another.
    """
    if isinstance(x, Array):
        return asarray(x, device=device, copy=copy)
    kind, number = x.__dlpack_device__()
    if kind in (_CUDA, _CUDA_MANAGED):
        array = _from_cuda(x, owner_of(f"cuda:{number}"))
    elif kind in (_CPU, _CUDA_HOST):
        host, dtype = _consumed(_capsule_of(x))
        array = asarray(host.view(dtype), copy=False)
    elif copy is False or device is None:
        raise BufferError(f"from_dlpack: DLPack's device type {kind} cannot be shared. Pass device='cpu'.")
    else:
        array = cpu.adopt(np.from_dlpack(x, device="cpu"))
    return asarray(array, device=device, copy=copy)

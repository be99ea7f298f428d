"""The lazy array: a view of a cell, which is one allocation, in the layout that NumPy would have given it."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from numfuse.arrays.interop import exporting
from numfuse.arrays.rules import Attribute, Method
from numfuse.backends.gpu.residents import Resident
from numfuse.errors import Unsupported
from numfuse.graph.layout import Layout
from numfuse.graph.nodes import Node
from numfuse.graph.sizes import Shape
from numfuse.ops.dtypes import DType

NO_KEYWORDS: Mapping[str, Any] = {}
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")  # of the Array API standard


class Owner(Protocol):
    """Whoever records the work on an array."""

    is_hidden: bool  # its arrays stand in for NumPy's inside a jitted function, and must not get out
    device: Any  # a GPU, or None

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    def real(self, array: Array) -> Any: ...

    def lend(self, array: Array) -> Any: ...

    def to_device(self, array: Array, device: str, stream: None) -> Any: ...


class Cell:
    """One allocation. A write replaces its value, so all the arrays that view it see the write."""

    __slots__ = ("__weakref__", "fixed", "value")

    def __init__(self, value: Node, fixed: bool = False) -> None:
        self.value = value
        self.fixed = fixed  # others know its memory, so that is where writes must go


def _forward(function: Any) -> Callable[..., Any]:
    def forward(self: Array, *args: Any, **kwargs: Any) -> Any:
        return self.owner.call(function, (self, *args), kwargs)

    return forward


def _binary(function: Any) -> Callable[[Array, Any], Any]:
    return lambda self, other: self.owner.call(function, (self, other), NO_KEYWORDS)


def _reflected(function: Any) -> Callable[[Array, Any], Any]:
    return lambda self, other: self.owner.call(function, (other, self), NO_KEYWORDS)


def _arithmetic(name: str) -> tuple[Callable[[Array, Any], Any], ...]:
    plain, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    return _binary(plain), _reflected(plain), _binary(in_place)


class Array:
    """An array whose work is recorded, and runs in fused kernels when a value is needed.

    It has the operators, methods and attributes of `numpy.ndarray`, and NumPy's functions accept it.
    """

    __slots__ = ("cell", "concrete_array", "dtype", "layout", "owner", "scalar", "writeable")
    __array_priority__ = 1.0
    __hash__: Any = _forward(hash)

    def __init__(
        self,
        owner: Owner,
        cell: Cell,
        layout: Layout,
        dtype: DType,
        scalar: bool = False,
        writeable: bool = True,
    ) -> None:
        self.owner = owner
        self.cell = cell
        self.layout = layout
        self.dtype = dtype
        self.scalar = scalar  # NumPy would have a scalar here, not a 0-d array
        self.writeable = writeable
        self.concrete_array: Any = None  # the NumPy object that was handed out for it

    @property
    def dims(self) -> Shape:
        """The shape as symbols. Unlike `shape`, reading it does not tie a trace to these sizes."""
        return self.layout.shape

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.layout.shape))

    @property
    def ndim(self) -> int:
        return len(self.layout.shape)

    @property
    def size(self) -> int:
        return int(self.layout.size)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def device(self) -> str:
        """Where it lives, such as "cpu" or "cuda:0"."""
        return "cpu" if self.owner.is_hidden or not self.owner.device else self.owner.device.name

    def to_device(self, device: str, /, *, stream: None = None) -> Any:
        """The array on `device`. It is copied unless it is there already."""
        return self.owner.to_device(self, device, stream)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.dtype.type if self.scalar else np.ndarray, name)
        if name.startswith("__"):
            raise AttributeError(name)
        if callable(found):
            return _forward(Method(name)).__get__(self)
        return self.owner.call(Attribute(name), (self,), NO_KEYWORDS)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(name for name in dir(np.ndarray) if not name.startswith("_"))})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return self.owner.call(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.owner.call(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if self.device == "cpu":
            return np.array(self.owner.real(self), dtype, copy=copy)
        if copy is False:
            raise ValueError(
                f"an array on {self.device} reaches NumPy only as a copy, but copy=False was given"
            )
        return np.asarray(self.owner.real(self), dtype)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """The module `numfuse.array_api`. Inside a jitted function it is NumPy, as for the real array."""
        if self.owner.is_hidden:
            return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"the Array API's version {api_version!r} is none of {', '.join(API_VERSIONS)}")
        return importlib.import_module("numfuse.array_api")

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A capsule on the array's memory, for another library's `from_dlpack`."""
        return exporting.export(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return exporting.device_of(self)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return exporting.cuda_array_interface(self)

    def _shared(self) -> Resident:
        resident = self.owner.lend(self)
        resident.allocation.is_shared = self.cell.fixed = resident.gpu.driver.neighbours.are_present = True
        return resident

    def __reduce__(self) -> Any:
        return self.owner.real(self).__reduce__()  # outside a jitted function, see `numfuse.pickling`

    def __deepcopy__(self, memo: Any) -> Any:
        return self.owner.real(self).copy("K") if self.owner.is_hidden else self.__copy__()

    def __iter__(self) -> Iterator[Any]:
        return self.owner.call(iter, (self,), NO_KEYWORDS)

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.scalar and not self.owner.is_hidden:  # the Array API has no scalars, only arrays of no axes
            own = self[...].copy()
            self.cell, self.layout, self.scalar, self.writeable = own.cell, own.layout, False, True
        self.owner.call(operator.setitem, (self, key, value), NO_KEYWORDS)

    __len__ = _forward(len)
    __getitem__ = _binary(operator.getitem)
    __delitem__ = _binary(operator.delitem)
    __contains__ = _binary(operator.contains)
    __copy__ = _forward(Method("__copy__"))

    __bool__ = _forward(bool)
    __int__ = _forward(int)
    __float__ = _forward(float)
    __complex__ = _forward(complex)
    __index__ = _forward(operator.index)
    __round__ = _forward(round)
    __repr__ = _forward(repr)
    __str__ = _forward(str)
    __format__ = _forward(format)

    __neg__ = _forward(operator.neg)
    __pos__ = _forward(operator.pos)
    __abs__ = _forward(abs)
    __invert__ = _forward(operator.invert)

    __eq__: Any = _binary(operator.eq)
    __ne__: Any = _binary(operator.ne)
    __lt__ = _binary(operator.lt)
    __le__ = _binary(operator.le)
    __gt__ = _binary(operator.gt)
    __ge__ = _binary(operator.ge)

    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("sub")
    __mul__, __rmul__, __imul__ = _arithmetic("mul")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floordiv")
    __mod__, __rmod__, __imod__ = _arithmetic("mod")
    __pow__, __rpow__, __ipow__ = _arithmetic("pow")
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic("matmul")
    __and__, __rand__, __iand__ = _arithmetic("and")
    __or__, __ror__, __ior__ = _arithmetic("or")
    __xor__, __rxor__, __ixor__ = _arithmetic("xor")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("lshift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic("rshift")
    __divmod__, __rdivmod__ = _binary(divmod), _reflected(divmod)


class Selection(Array):
    """`values[mask]` before it is packed, since its length depends on the data.

    A few rules work on it as it is. The others meet `Unsupported` when they ask for its layout.
    """

    __slots__ = ("mask", "values")

    def __init__(self, values: Array, mask: Array) -> None:
        self.values = values  # both are private copies
        self.mask = mask  # over the leading axes
        self.owner, self.dtype = values.owner, values.dtype
        self.scalar, self.writeable, self.concrete_array = False, True, None

    @property
    def ndim(self) -> int:
        return self.values.ndim - self.mask.ndim + 1

    shape = property(_forward(Attribute("shape")))
    size = property(_forward(Attribute("size")))

    def __getattr__(self, name: str) -> Any:
        if name in ("cell", "layout"):
            raise Unsupported("the length of a[mask] depends on the data")
        return super().__getattr__(name)

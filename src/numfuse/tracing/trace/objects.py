"""What a trace does with attributes, operators and instances of objects that are not arrays."""

from __future__ import annotations

import abc
import enum
import functools
import operator
import types
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from numfuse.arrays.array import Array, Selection
from numfuse.arrays.padding import Padded
from numfuse.arrays.rules import Method
from numfuse.arrays.symbols import Symbol, is_union, is_varying, peek
from numfuse.nested import PLAIN, is_named_tuple, map_nested
from numfuse.tracing.callables import INDEX_BUILDERS, Inlined, is_followed, is_users, package_of
from numfuse.tracing.capture.choices import Choice
from numfuse.tracing.classes import class_attribute, is_plain_class, open_bases
from numfuse.tracing.effects.effects import Effects
from numfuse.tracing.effects.locations import ABSENT, Location
from numfuse.tracing.lazy_values import array_attribute, state_of
from numfuse.tracing.proxies import CONTAINERS, Opaque, Proxy, StandIn, is_container, type_of
from numfuse.tracing.trace.class_guards import ClassGuards
from numfuse.tracing.trace.context import Trace
from numfuse.tracing.trace.inputs import Inputs
from numfuse.tracing.trace.scalars import ScalarEvaluator
from numfuse.tracing.trace.wrapping import Wrapper

_MISSING = object()
# With such a right operand, NumPy's method decides and not the list's.
_NUMPY_FIRST: dict[str, Any] = dict.fromkeys(("__eq__", "__ne__"), np.generic) | {"__imul__": np.ndarray}
_NUMPY_FIRST |= dict.fromkeys(("__iadd__", "__ior__"), np.ndarray | np.generic)
_TUPLES_OWN = (type(NamedTuple("Sample", [("field", int)]).field), types.MethodDescriptorType)  # type: ignore[attr-defined]
_SIMPLE_DESCRIPTORS = (types.FunctionType, classmethod, staticmethod)
# Python tries another method when one of these is missing.
_OPTIONAL = {
    f"__{side}{name}__" for name in ("add", "sub", "mul", "truediv", "matmul") for side in ("", "r", "i")
}


class Super(NamedTuple):
    start: type
    instance: Any


class Objects:
    """The `Handler` of a trace's proxies."""

    type_of = staticmethod(type_of)

    def __init__(
        self,
        trace: Trace,
        inputs: Inputs,
        wrapper: Wrapper,
        classes: ClassGuards,
        symbols: ScalarEvaluator,
        effects: Effects,
    ) -> None:
        self.effects = effects
        self._trace, self.package, self._guards = trace, trace.package, trace.guards
        self.inputs, self.wrapper, self.classes, self.symbols = inputs, wrapper, classes, symbols
        self._of_numpy: dict[str, Any] = {}
        self.accesses: list[tuple[tuple[int, str], bool]] = []  # to the trace's own objects; true for a store

    def refuse(self, reason: str, loops: frozenset[Hashable] | None) -> NoReturn:
        self._trace.refuse(reason, loops)

    def class_of(self, value: Any) -> type:
        """The type as the user's code gets it."""
        if self.inputs.is_mapped(value):
            self._trace.restart("it asks for the type of a memory-mapped array")
        kind = type_of(value)
        return self.wrapper.wrap(kind, self._guards.constant(kind)) if open_bases(kind) else kind

    def length(self, value: Any) -> Any:
        if type(value) is Array and value.ndim:
            return self.symbols.extent(value.dims[0])
        if type(value) in (Padded, Selection):
            return value.shape[0]
        if is_container(value):
            return self.effects.containers.length(value)
        if _is_one_number(value) and type_of(value) in (int, float):
            error = TypeError(f"object of type {type_of(value).__name__!r} has no len()")
            raise self._trace.capture.as_in_python(error)
        return value.length() if isinstance(value, StandIn) else NotImplemented

    def has_own_truth(self, value: Any) -> bool:
        """Whether testing it may run the user's code."""
        methods = (class_attribute(type_of(value), name) for name in ("__bool__", "__len__"))
        return any(type(each) is types.FunctionType for each in methods)

    def attribute(self, owner: Any, name: str) -> Any:
        if owner is np:  # which no trace can change
            if name not in self._of_numpy:
                self._of_numpy[name] = self._lasting_attribute(np, name)
            return self._of_numpy[name]
        if name == "__class__" and type(owner) is not Opaque:
            return self.class_of(owner)
        if isinstance(owner, Array):
            if self.inputs.is_mapped(owner) and (name == "base" or not hasattr(np.ndarray, name)):
                self._trace.restart(f"it asks a memory-mapped array for {name}")
            if type(owner) is Array and name in ("shape", "size"):
                shape = tuple(map(self.symbols.extent, owner.dims))
                return shape if name == "shape" else functools.reduce(operator.mul, shape or (1,))
            return array_attribute(owner, name)
        if isinstance(owner, StandIn):
            return owner.attribute(name)
        if isinstance(owner, Proxy):
            return self._proxy_attribute(owner, name)
        if _is_one_number(owner) and not hasattr(peek(owner), name):
            raise self._trace.capture.as_in_python(_no_attribute(type_of(owner), name))
        if type(owner) is Symbol:
            if callable(getattr(owner.value, name)):
                return functools.partial(self.symbols.evaluate, Method(name), owner)
            return self.symbols.evaluate(getattr, owner, name)
        if type(owner) is Super:
            inherited = super(owner.start, type_of(owner.instance))
            path = self._guards.attribute(self._guards.constant(inherited), name)
            rule = getattr(inherited, name)
            if type(rule) is property:
                getter = self.wrapper.wrap(rule.fget, self._guards.attribute(path, "fget"))
                return self._trace.invoke(getter, [owner.instance], {})
            found = self.wrapper.wrap(rule, path)
            if not isinstance(found, types.FunctionType | types.WrapperDescriptorType):
                self._trace.restart("super() is used for something other than a method")
            return types.MethodType(found, owner.instance)
        if is_named_tuple(owner):
            is_native = type(class_attribute(type(owner), name)) in _TUPLES_OWN
            return getattr(owner, name) if is_native else self.from_class(owner, name)
        is_outside_function = id(owner) in self.wrapper.paths and callable(owner)
        if is_outside_function or isinstance(owner, types.ModuleType | type | enum.Enum):
            return self._lasting_attribute(owner, name)
        found = getattr(owner, name)
        if name.startswith(("__", "gi_")) and not callable(found) and type(found) not in PLAIN:
            self._trace.restart(f"{name} is read")
        return found

    def _lasting_attribute(self, owner: Any, name: str) -> Any:
        """Of a module, class or function, which is held as it is."""
        path = self.wrapper.paths.get(id(owner)) or self._guards.constant(owner)
        original = self.wrapper.original(owner)
        rules = [
            class_attribute(type(owner), name),
            class_attribute(owner, name) if isinstance(owner, type) else None,
        ]
        if any(map(_runs_code, rules)):
            self._trace.restart(f"{name} is computed by a descriptor")
        is_module = isinstance(owner, types.ModuleType)
        is_dynamic = is_module and ("__getattr__" in vars(owner) or type(owner) is not types.ModuleType)
        if is_dynamic and name not in vars(owner) and is_users(owner, self.package):
            self._trace.restart(f"{name} is computed by its module")
        location = self._class_variable(owner, name) if isinstance(owner, type) else None
        location = location or self._lasting_location(owner, name, None)
        if location and (found := self.effects.log.load(location)) is not ABSENT:
            return found
        if location and location.is_changed:
            raise _no_attribute(type(owner), name)
        found = self._stored(original, path, name)
        if is_module and type(found) is float and not is_users(owner, self.package):
            self._guards.require_same(self._guards.attribute(path, name), found)  # such as np.pi
            return found
        return self.wrapper.wrap(found, self._guards.attribute(path, name))

    def _stored(self, real: Any, path: str, name: str) -> Any:
        if not hasattr(real, name):
            self._guards.require("not hasattr({}, {})", path, self._guards.constant(name))
        return getattr(real, name)

    def _proxy_attribute(self, proxy: Proxy, name: str) -> Any:
        real, path = proxy._real, proxy._path
        if type(proxy) is Opaque:
            self._trace.restart(f"it uses an object of type {type(real).__name__}, which cannot be guarded")
        if type(real) in CONTAINERS and callable(getattr(type(real), name, None)):
            return functools.partial(self.special, proxy, name)
        if path and (type(real) in (np.iinfo, *CONTAINERS) or name == "__dict__"):
            return self.wrapper.wrap(self._stored(real, path, name), self._guards.attribute(path, name))
        try:
            return self._from_instance(proxy, name)
        except AttributeError:
            if class_attribute(type(real), "__getattr__") is None:
                raise
        return self._trace.invoke(self.from_class(proxy, "__getattr__"), [name], {})

    def _from_instance(self, proxy: Proxy, name: str) -> Any:
        real, rule = proxy._real, class_attribute(type(proxy._real), name)
        is_slot = type(rule) is types.MemberDescriptorType
        if hasattr(type(rule), "__set__") and not is_slot:
            return self.from_class(proxy, name)
        if proxy._path is None:
            found = getattr(real, name) if is_slot else getattr(real, "__dict__", {}).get(name, ABSENT)
            found = found.stored() if type(found) is Choice else found
            self.accesses.append(((id(proxy), name), False))
        else:
            location = self.effects.attributes.of_instance(real, proxy._path, name)
            found = self.effects.log.load(location) if location else ABSENT
        if found is ABSENT and is_slot:
            raise _no_attribute(type(real), name)
        return self.from_class(proxy, name) if found is ABSENT else found

    def state(self, proxy: Proxy) -> dict[str, Any]:
        """All the attributes that are stored in an instance."""
        if proxy._path is None:
            return {name: x.stored() if type(x) is Choice else x for name, x in state_of(proxy._real).items()}
        locations = self.effects.attributes.all_of(proxy._real, proxy._path)
        return {each.key: value for each in locations if (value := self.effects.log.load(each)) is not ABSENT}

    def _class_variable(self, kind: type, name: str) -> Location | None:
        """If it is a plain value in one of the user's classes."""
        base = next((base for base in kind.__mro__ if name in vars(base)), None)
        if base is None or type(base) not in (type, abc.ABCMeta) or not is_users(base, self.package):
            return None
        if name.startswith("__") or hasattr(type(vars(base)[name]), "__get__"):
            return None
        if base is not kind:
            self.classes.guard(kind)
        return self.effects.attributes.of_slot(base, self._guards.constant(base), name)

    def from_class(self, instance: Any, name: str) -> Any:
        kind = type_of(instance)
        rule = class_attribute(kind, name, _MISSING)
        if rule is _MISSING:
            error = _no_attribute(kind, name)
            is_certain = type(instance) is Proxy and is_plain_class(kind, self.package)
            raise self._trace.capture.as_in_python(error) if is_certain else error
        if type(rule) is property:
            return self.call_property(instance, name, "fget")
        if location := self._class_variable(kind, name):
            return self.effects.log.load(location)
        path = self._guards.attribute(self._guards.constant(kind), name)
        if type(rule) is functools.cached_property and type(instance) is Proxy:
            function = self.wrapper.wrap(rule.func, self._guards.attribute(path, "func"))
            self.store_attribute(instance, name, value := self._trace.invoke(function, [instance], {}), True)
            return value
        if type(rule) in (types.FunctionType, types.WrapperDescriptorType):
            return types.MethodType(self.wrapper.wrap(rule, path), instance)
        if _runs_code(rule) or (hasattr(type(rule), "__get__") and type(rule) not in _SIMPLE_DESCRIPTORS):
            self._trace.restart(f"{name} is computed by a descriptor")
        return self.wrapper.wrap(getattr(kind, name), path)

    def store_attribute(self, owner: Any, name: str, value: Any, direct: bool = False) -> None:
        """A `value` that is ABSENT deletes it."""
        if isinstance(owner, StandIn):
            return owner.store_attribute(name, value)
        if type(owner) is not Proxy or type(owner._real) in (np.iinfo, *CONTAINERS, *INDEX_BUILDERS):
            return self._store(self._lasting_location(owner, name, value), owner, name, value)
        kind, given = type(owner._real), [value] * (value is not ABSENT)
        rule, hook = class_attribute(kind, name), "__setattr__" if given else "__delattr__"
        if not direct and type(class_attribute(kind, hook)) is types.FunctionType:
            self.special(owner, hook, name, *given)
        elif type(rule) is property:
            self.call_property(owner, name, "fset" if given else "fdel", *given)
        elif (
            hasattr(type(rule), "__set__") and type(rule) is not types.MemberDescriptorType
        ) or name == "__dict__":
            self._trace.restart(f"{name} is set by a descriptor")
        elif owner._path is None:
            if not given:
                self._from_instance(owner, name)  # it may never have been stored
            self.accesses.append(((id(owner), name), True))
            getattr(object, hook)(owner._real, name, *given)
        else:
            self._store(
                self.effects.attributes.of_instance(owner._real, owner._path, name), owner, name, value
            )
        return None

    def _lasting_location(self, owner: Any, name: str, value: Any) -> Location | None:
        """Of one of the user's modules, classes or functions."""
        original, attributes = self.wrapper.original(owner), self.effects.attributes
        if name.startswith("__") or isinstance(owner, Proxy | Array) or not is_users(owner, self.package):
            return None
        if type(owner) is types.ModuleType:
            return attributes.of_namespace(vars(owner), name)
        if type(owner) is types.FunctionType and original is not owner:
            return attributes.of_instance(original, self.wrapper.paths[id(owner)], name)
        is_plain = isinstance(owner, type) and name in vars(owner) and not hasattr(type_of(value), "__get__")
        return self._class_variable(owner, name) if is_plain else None

    def _store(self, location: Location | None, owner: Any, name: str, value: Any) -> None:
        if location is None or (value is ABSENT and location.is_slot):
            what = getattr(owner, "__name__", "") if isinstance(owner, types.ModuleType | type) else ""
            self._trace.restart(f"it changes {name} of {what or f'a {type_of(owner).__name__}'}")
        if value is ABSENT and self.effects.log.load(location) is ABSENT:
            raise _no_attribute(type_of(owner), name)
        self.effects.log.store(location, value)

    def call_property(self, instance: Any, name: str, part: str, *args: Any) -> Any:
        kind, guards = type_of(instance), self._guards
        path = guards.attribute(guards.attribute(guards.constant(kind), name), part)
        if (function := self.wrapper.wrap(getattr(class_attribute(kind, name), part), path)) is None:
            raise AttributeError(f"property {name!r} of {kind.__name__!r} object has no {part}")
        return self._trace.invoke(function, [instance, *args], {})

    def call_special(self, receiver: Any, name: str, args: Sequence[Any]) -> Any:
        kind = type_of(receiver)
        rule = class_attribute(kind, name)
        if kind in INDEX_BUILDERS:
            return self.special(receiver, name, *args)
        if type(receiver) is not Opaque and is_followed(rule, self.package):
            return self._trace.invoke(self.from_class(receiver, name), args, {})
        is_declined = kind in PLAIN and kind not in (str, bytes) and not issubclass(type_of(args[0]), int)
        if is_declined or (rule is class_attribute(object, name) and name != "__ne__"):
            return NotImplemented
        self._trace.restart(f"it needs {kind.__name__}.{name}")

    def special(self, proxy: Proxy, name: str, *args: Any, **kwargs: Any) -> Any:
        """An operator on a proxy, or a method of an outside list or dict."""
        real = proxy._real
        kinds = _NUMPY_FIRST.get(name)
        if kinds and isinstance(real, Sequence) and issubclass(type_of(args[0]), kinds):
            self._trace.restart(f"an operator makes an array of a {type(real).__name__}")
        if isinstance(proxy, StandIn):
            return proxy.special(name, args)
        if type(real) in CONTAINERS:
            return self.effects.containers.call(proxy, name, args, kwargs)
        if type(real) in INDEX_BUILDERS and name == "__getitem__":
            return self._trace.invoke(type(real).__getitem__, (real, *args), kwargs)
        rule = None if type(proxy) is Opaque else class_attribute(type(real), name)
        # Python saw only proxies, and so could not let a subclass or a NumPy scalar go first.
        other = type_of(args[0]) if args else object
        if other is not type(real) and issubclass(
            other, (type(real), np.generic) if name[2] == "r" else type(real)
        ):
            self._trace.restart(f"{name} is given a {other.__name__}")
        if is_followed(rule, self.package):
            return self._trace.invoke(self.from_class(proxy, name), args, kwargs)
        if type(proxy) is Proxy and rule is None:
            if name == "__bool__":
                return class_attribute(type(real), "__len__") is None or len(proxy) > 0
            if name in _OPTIONAL:
                return NotImplemented
        self._trace.restart(f"it uses an object of type {type(real).__name__}, which cannot be guarded")

    def opened(self, value: Any) -> Any:
        """A copy if it is an outside list or dict. Those inside it keep their proxies."""
        value = self.effects.containers.contents(value) if is_container(value) else value
        return value.concrete() if isinstance(value, StandIn) else value

    def as_subscript(self, key: Any) -> Any:
        """The key with an array in place of each long outside list of numbers, and of each range."""
        return tuple(map(self._as_index, key)) if type(key) is tuple else self._as_index(key)

    def _as_index(self, item: Any) -> Any:
        if is_container(item):
            return self.effects.containers.as_operand(item, None, is_index=True)
        bounds = item.bounds if isinstance(item, StandIn) and type(item._real) is range else ()
        is_known = bounds and not any(map(is_varying, bounds))
        return self._trace.invoke(np.arange, bounds, {}) if is_known else item

    def unwrapped(self, value: Any) -> Any:
        """`value` with copies in place of the outside lists and dicts in it."""

        def unwrap(item: Any) -> Any:
            if (contents := self.opened(item)) is item:
                return item
            with self._trace.descending():
                return self.unwrapped(contents)

        return value if type(value) is Array else map_nested(value, unwrap)

    def same(self, left: Any, right: Any) -> bool:
        if left is right or left is None or right is None:
            return left is right
        if type_of(left) is type_of(right) in (bool, np.bool_):  # which have only two instances
            return bool(left) == bool(right)
        if (is_varying(left) or is_varying(right)) and type_of(left) is not type_of(right):
            return False
        one, other = map(self._variable, (left, right))
        if one is None or other is None or (one[0] == "c" and other[0] == "c"):
            return False
        answer = self.wrapper.original(peek(left)) is self.wrapper.original(peek(right))
        self._guards.require("{} is {}" if answer else "{} is not {}", one, other)
        return answer

    def _variable(self, value: Any) -> str | None:
        """The guards' variable that holds the value, unless the trace has made it."""
        if type(value) is Symbol:
            return value.name
        is_number = type(value) in (int, float, complex) or isinstance(value, np.number)
        return self._guards.constant(value) if is_number else self.wrapper.paths.get(id(value))


def _is_one_number(value: Any) -> bool:
    """Whether it is a number whose type is guarded."""
    return type(value) in (int, float) or (type(value) is Symbol and not is_union(value))


def _no_attribute(kind: type, name: str) -> AttributeError:
    return AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")


def _runs_code(rule: Any) -> bool:
    """Whether reading a class's attribute runs anyone's Python but that of the standard library."""
    if type(rule) in (classmethod, staticmethod):
        return type(rule) is classmethod and _runs_code(rule.__func__)
    if type(rule) is types.FunctionType or not hasattr(type(rule), "__get__") or isinstance(rule, Inlined):
        return False
    return package_of(getattr(rule, "fget", None) or type(rule)) not in (
        "builtins",
        "collections",
        "enum",
        "numpy",
    )

"""The locations of attributes, globals and enclosing functions' variables."""

from __future__ import annotations

import types
from typing import Any

from numfuse.tracing.callables import contents_of
from numfuse.tracing.classes import class_attribute
from numfuse.tracing.effects.locations import ABSENT, Location, Locations
from numfuse.tracing.guards import GuardBuilder, fill
from numfuse.tracing.lazy_values import slots_of
from numfuse.tracing.trace.wrapping import Wrapper


class Attributes:
    def __init__(self, guards: GuardBuilder, wrapper: Wrapper, locations: Locations) -> None:
        self._guards, self._wrapper, self._locations = guards, wrapper, locations
        self._known: dict[tuple[int | str, str], Location] = {}  # by a namespace's id or an instance's path

    def of_namespace(self, namespace: dict[str, Any], name: str) -> Location:
        """A global, which is also its module's attribute."""
        if not (found := self._known.get(key := (id(namespace), name))) or found.storage.is_copied:
            found = self._known[key] = self._in_dict(namespace, self._guards.constant(namespace), name, None)
        return found

    def of_instance(self, real: Any, path: str, name: str) -> Location | None:
        """None if the object has nowhere to keep it."""
        if (found := self._known.get((path, name))) and not found.storage.is_copied:
            return found
        kind = type(real)
        if type(class_attribute(kind, name)) is types.MemberDescriptorType:
            return self.of_slot(real, path, name)
        if not kind.__dictoffset__:
            return None
        # The guards must not run the user's `__getattr__`.
        owner = None if class_attribute(kind, "__getattr__") else path
        found = self._known[path, name] = self._in_dict(vars(real), fill("{}.__dict__", path), name, owner)
        return found

    def all_of(self, real: Any, path: str) -> list[Location]:
        """Those of an instance's attributes, with guards that it has no others."""
        found = [self.of_slot(real, path, name) for name in slots_of(type(real))]
        if not type(real).__dictoffset__:
            return found
        storage = self._locations.storage(vars(real), fill("{}.__dict__", path))
        storage.depends_on_all_keys = True
        self._guards.require("[*{}] == {}", storage.path, self._guards.constant([*vars(real)]))
        names: list[Any] = [
            *vars(real),
            *(name for name, each in storage.locations.items() if each.is_changed),
        ]
        return [
            *(self._in_dict(vars(real), storage.path, name, None) for name in dict.fromkeys(names)),
            *found,
        ]

    def of_slot(self, real: Any, path: str, name: str) -> Location:
        """Or a class's own attribute."""

        def read() -> Any:
            if hasattr(real, name):
                return self._wrapper.wrap(getattr(real, name), self._guards.attribute(path, name))
            self._guards.require("not hasattr({}, {})", path, self._guards.constant(name))
            return ABSENT

        storage = self._locations.storage(real, path)
        return self._locations.find(storage, name, read, name=name, is_slot=True)

    def of_cell(self, cell: types.CellType, name: str) -> Location | None:
        """None if the trace has made the cell."""
        if (outside := self._wrapper.cells.get(id(cell))) is None:
            return None

        def read() -> Any:
            if not contents_of(cell):
                self._guards.require("not {}({})", self._guards.constant(contents_of), outside.path)
            return (*contents_of(cell), ABSENT)[0]

        storage = self._locations.storage(outside.real, outside.path)
        return self._locations.find(storage, "cell_contents", read, name=name, is_slot=True)

    def _in_dict(self, items: dict[str, Any], path: str, name: str, owner: str | None) -> Location:
        def read() -> Any:
            guards = self._guards
            if name not in items:
                guards.require("{} not in {}", guards.constant(name), path)
                return ABSENT
            variable = guards.attribute(owner, name) if owner else guards.item(path, name)
            return self._wrapper.wrap(items[name], variable)

        return self._locations.find(self._locations.storage(items, path), name, read, name=name)

"""Records the Python state that a module can reach, so that changes to it can be found and undone.

Copying the module would not work: some modules cannot be copied, and a copy shares closures, classes and globals.
"""

import collections
import contextlib
import dataclasses
import functools
import inspect
import io
import random
import sys
import types
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch

from .contents import ATOMS, Content, content_of, equal_values, identity, is_dense, tensor_content

_FRAMEWORKS = frozenset({*sys.stdlib_module_names, "torch", "numpy", "dragonet"})
_PLAIN_HOLDERS = (torch.nn.Module, types.SimpleNamespace, collections.UserDict, collections.UserList)
# A larger parameter is copied only if the exported graph writes to it.
_MOST_PARAMETER_BYTES = 1 << 20


def _is_framework(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in _FRAMEWORKS


def _is_users(module_name: object) -> bool:
    """Whether a Python module is the user's own code. Following a library's globals would lead through all of it."""
    path = getattr(sys.modules.get(str(module_name)), "__file__", None)
    return not _is_framework(module_name) and "-packages" not in str(path)


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)


class _Attributes(MutableMapping[str, Any]):
    """Presents some attributes of an object as a mapping, for objects with no writable `__dict__`."""

    def __init__(self, owner: object, names: Iterable[str]) -> None:
        self.owner, self.names = owner, list(names)

    def __getitem__(self, name: str) -> Any:
        try:
            return vars(self.owner)[name] if isinstance(self.owner, type) else getattr(self.owner, name)
        except (AttributeError, ValueError):
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self.owner, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self.owner, name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.names if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Globals:
    """Presents a function's globals as attributes."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.__dict__ = namespace


def _items(container: Any) -> dict[Any, Any]:
    if isinstance(container, dict):
        return dict(dict.items(container))  # A lazy subclass's own `items` would load everything.
    return dict(container.items() if isinstance(container, Mapping) else enumerate(container))


def _refill(container: Any, items: dict[Any, Any]) -> None:
    now = _items(container)
    if list(now) == list(items) and all(now[key] is value for key, value in items.items()):
        return
    if not isinstance(container, Mapping):
        container.clear()
        container.extend(items.values())
        return
    assert isinstance(container, MutableMapping)
    for key in now.keys() - items.keys():
        del container[key]
    for key, value in items.items():
        if key not in now or now[key] is not value:
            container[key] = value


@dataclasses.dataclass(frozen=True)
class Place:
    """A place that holds a value: an attribute, an item or a variable."""

    container: Any
    key: Any
    name: str


class Snapshot:
    """The contents of every container and tensor that some modules can reach, at one moment."""

    def __init__(self, modules: Iterable[torch.nn.Module], written: Collection[object] = ()) -> None:
        """`written` has the identities of the tensors that an exported graph writes to."""
        self._modules, self._written = list(modules), written
        # By id: the container, its items and its name.
        self._containers: dict[int, tuple[Any, dict[Any, Any], str]] = {}
        self._contents: dict[int, Content] = {}
        self._generators = [
            Content.of(random.getstate, random.setstate),
            Content.of(np.random.get_state, np.random.set_state),
        ]
        self._seen: dict[int, Any] = {}  # Keeps each value alive, so that its id is not reused.
        pending: collections.deque[tuple[Any, str]] = collections.deque((module, "self") for module in self._modules)
        while pending:
            value, name = pending.popleft()
            if type(value) not in ATOMS and id(value) not in self._seen:
                self._seen[id(value)] = value
                pending.extend(self._visit(value, name))

    def retaken(self) -> "Snapshot":
        return Snapshot(self._modules, self._written)

    def _record(self, container: Any, pattern: str) -> list[tuple[Any, str]]:
        items = _items(container)
        self._containers.setdefault(id(container), (container, items, pattern))
        return [(value, _name(pattern, key)) for key, value in items.items() if type(value) not in ATOMS]

    def _visit(self, value: Any, name: str) -> Iterator[tuple[Any, str]]:
        """Records a value, and yields the values that it refers to, each with its name."""
        kind = type(value)
        if issubclass(kind, torch.Tensor):
            is_weight = is_dense(value) and kind is torch.nn.Parameter and value.nbytes > _MOST_PARAMETER_BYTES
            if is_dense(value) and (not is_weight or identity(value) in self._written):
                self._contents[id(value)] = tensor_content(value)
        elif content := content_of(value):
            self._contents[id(value)] = content
        elif issubclass(kind, dict | list | collections.deque):
            # A module keeps its children and its tensors in dicts, but users know them as attributes.
            owner, _, last = name.rpartition(".")
            is_hidden = last in ("_modules", "_buffers", "_parameters")
            yield from self._record(value, f"{owner}." if is_hidden else f"{name}[")
        elif issubclass(kind, tuple):
            yield from ((item, f"{name}[{i}]") for i, item in enumerate(value))
        elif kind is types.MethodType:
            yield from ((value.__self__, name), (value.__func__, name))
        elif kind in (staticmethod, classmethod, property, functools.partial):
            parts = ("__func__", "fget", "func", "args", "keywords")
            yield from ((getattr(value, part, None), name) for part in parts)
        elif kind is types.FunctionType:
            yield from self._visit_function(value)
        elif issubclass(kind, type):
            for owner in filter(lambda base: _is_users(base.__module__), value.__mro__):
                names = [key for key in vars(owner) if not key.startswith(("__", "_abc_")) or key == "__call__"]
                yield from self._record(_Attributes(owner, names), f"{owner.__name__}.")
        elif issubclass(kind, _PLAIN_HOLDERS) or not _is_framework(kind.__module__):
            yield kind, name
            with contextlib.suppress(TypeError):
                yield from self._record(vars(value), f"{name}.")
            members = (item for owner in kind.__mro__ if "__slots__" in vars(owner) for item in vars(owner).items())
            if slots := [key for key, member in members if inspect.ismemberdescriptor(member)]:
                yield from self._record(_Attributes(value, slots), f"{name}.")

    def _visit_function(self, function: types.FunctionType) -> Iterator[tuple[Any, str]]:
        yield from self._record(vars(function), f"{function.__name__}.")
        home = function.__globals__.get("__name__")
        if _is_framework(home):
            return
        yield (function.__defaults__, function.__kwdefaults__), f"{function.__name__}'s defaults"
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            yield from self._record(_Attributes(cell, ["cell_contents"]), variable)
        if _is_users(home):
            names = sorted(name for name in _names_in(function.__code__) if not name.startswith("__"))
            for value, name in self._record(_Attributes(_Globals(function.__globals__), names), ""):
                if isinstance(value, types.ModuleType) and _is_users(value.__name__):
                    yield from self._record(_Attributes(_Globals(vars(value)), names), f"{name}.")
                yield value, name

    def _has_changed_inside(self, value: Any, by_value: bool = True) -> bool:
        if id(value) in self._contents:
            return not isinstance(value, torch.Generator) and self._contents[id(value)].has_changed(by_value)
        if id(value) in self._containers:
            return _items(value).keys() != self._containers[id(value)][1].keys()
        if isinstance(value, tuple):
            return any(map(self._has_changed_inside, value))
        # An iterator does not expose its position, so it is assumed to have moved.
        return isinstance(value, Iterator) and not isinstance(value, io.IOBase)

    def changes(self, by_value: bool = True) -> list[Place]:
        """Returns the places whose value has changed. `by_value` leaves out those that were assigned an equal value."""
        return [
            Place(container, key, _name(pattern, key))
            for container, items, pattern in self._containers.values()
            for key, value in _items(container).items()
            if key not in items
            or (type(value) not in ATOMS and self._has_changed_inside(items[key], by_value))
            or (value is not items[key] and not (by_value and equal_values(items[key], value)))
        ]

    def is_written_by_graph(self, place: Place) -> bool:
        _, items, _ = self._containers.get(id(place.container), (None, {}, ""))
        return is_dense(items.get(place.key)) and identity(items[place.key]) in self._written

    def has_drawn(self) -> bool:
        """Whether Python's or NumPy's global random generator has been used since the snapshot."""
        return any(generator.has_changed() for generator in self._generators)

    def restore(self) -> None:
        for container, items, _ in self._containers.values():
            _refill(container, items)
        for content in (*self._contents.values(), *self._generators):
            content.write(content.saved)


def _name(pattern: str, key: Any) -> str:
    """Returns an item's name for errors. `pattern` is the start of that name, or all of it for a closure's cell."""
    if pattern.endswith("["):
        return f"{pattern}{key!r}]" if type(key) in ATOMS else f"{pattern}...]"
    return pattern if key == "cell_contents" else f"{pattern}{key}"

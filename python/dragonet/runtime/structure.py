"""How a method's flat tensors nest in Python. docs/format.md describes the stored form, a `Nest`."""

import collections
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._core import Error

Nest = dict[str, Any]


class Record(dict[str, Any]):
    """Stands in for a dataclass or a similar container, since a program does not store Python classes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __getitem__(self, key: Any) -> Any:
        # Hugging Face's outputs are also read by position.
        by_position = isinstance(key, slice) or (isinstance(key, int) and not self.__contains__(key))
        return tuple(self.values())[key] if by_position else super().__getitem__(key)


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Result", fields, rename=True)


def nest(spec: Nest, leaves: Iterator[Any]) -> Any:
    """Rebuilds the structure that the module returned from a method's flat outputs."""
    kind = spec["kind"]
    if kind == "tensor":
        return next(leaves)
    if kind == "number":
        return next(leaves).item()
    if kind == "constant":
        return spec["value"]
    items = [nest(item, leaves) for item in spec["items"]]
    if kind == "list":
        return items
    if kind == "tuple":
        return _named_tuple(tuple(spec["keys"]))(*items) if "keys" in spec else tuple(items)
    return (dict if kind == "dict" else Record)(zip(spec["keys"], items, strict=True))


def mark_complex_ports(method: dict[str, Any]) -> None:
    """Adds "complex" to each port that Python sees as complex numbers. To the runtime they are pairs of reals."""
    for side in ("inputs", "outputs"):
        spec = method["structure"].get(side) if isinstance(method["structure"], dict) else None
        for port, leaf in zip(method[side], _variable_leaves(spec), strict=False):
            holds_pairs = port["type"]["dtype"] in ("float32", "float64") and port["type"]["shape"][-1:] == [2]
            if leaf.get("complex") and holds_pairs:
                port["complex"] = True


def _variable_leaves(spec: object) -> Iterator[Nest]:
    if not isinstance(spec, dict):
        return
    if spec.get("kind") in ("tensor", "number"):
        yield spec
    elif isinstance(spec.get("items"), list):
        for item in spec["items"]:
            yield from _variable_leaves(item)


def _children(spec: Nest, value: Any, where: str) -> Sequence[Any]:
    count = len(spec["items"])
    if spec["kind"] in ("tuple", "list"):
        if not isinstance(value, tuple | list) or len(value) != count:
            raise Error(f"the input {where} must be a {spec['kind']} of {count}, as it was when compiled")
        return value
    keys = spec["keys"]
    if isinstance(value, Mapping) and set(value) == set(keys):
        return [value[key] for key in keys]
    if spec["kind"] == "record" and all(hasattr(value, str(key)) for key in keys):
        return [getattr(value, str(key)) for key in keys]
    raise Error(f"the input {where} must have the keys {keys}, as it had when compiled")


def _flatten(spec: Nest, value: Any, where: str, leaves: list[Any]) -> None:
    if spec["kind"] in ("tensor", "number"):
        leaves.append(value)
    elif spec["kind"] == "constant":
        fixed = spec["value"]
        comparable = isinstance(value, bool | int | float | str | None) or getattr(value, "shape", None) == ()
        if not comparable or (value != fixed and repr(value) != repr(fixed)):
            raise Error(f"the input {where} was fixed at {fixed!r} when compiled; pass that, or make it a tensor")
    else:
        keys = spec.get("keys", range(len(spec["items"])))
        for key, item, child in zip(keys, spec["items"], _children(spec, value, where), strict=True):
            _flatten(item, child, f"{where}[{key!r}]", leaves)


def flatten_call(method: str, parameters: Nest, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Returns a call's tensors in the method's order.

    Any parameter may be given by name, and constants may be left out.
    """
    names = parameters["keys"]
    given = dict(zip(names, args, strict=False))
    problems = [
        f"'{name}' twice" if name in given else f"the unknown '{name}'"
        for name in kwargs
        if name in given or name not in names
    ]
    given.update(kwargs)
    missing = [
        name
        for name, spec in zip(names, parameters["items"], strict=True)
        if name not in given and spec["kind"] != "constant"
    ]
    if problems or missing or len(args) > len(names):
        takes = f"{len(names)} input{'' if len(names) == 1 else 's'} ({', '.join(names)})"
        got = " and ".join(problems) or f"{len(args) + len(kwargs)}"
        raise Error(f"{method} takes {takes} but was given {got}" + (f"; '{missing[0]}' is missing" if missing else ""))
    leaves: list[Any] = []
    for name, spec in zip(names, parameters["items"], strict=True):
        if name in given:
            _flatten(spec, given[name], name, leaves)
    return leaves

"""A model's inputs: checking those that users give, making up others, and finding the axes that vary."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch

from ..._core import Error
from ...runtime.structure import Nest, flatten_call
from ..torch.boundary import MAX_SIZE
from ..torch.builder import UnsupportedError, dense, dtype_name
from ..torch.made_up import is_too_large, made_up_tensors
from .reading import OnnxFile
from .steps import Tensors
from .tensors import dtype_of, from_array


@dataclasses.dataclass(frozen=True)
class Port:
    name: str
    dtype: torch.dtype
    shape: list[int | str] | None  # A free axis has its name or "?". None if even the rank is free.

    @property
    def is_fixed(self) -> bool:
        return self.shape is not None and all(isinstance(size, int) for size in self.shape)

    def describe_shape(self) -> str:
        return "[...]" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"

    def fits(self, shape: Sequence[int]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(isinstance(item, str) or item == size for item, size in pairs)


def _read_port(declared: onnx.ValueInfoProto) -> Port:
    try:
        if not declared.type.HasField("tensor_type"):
            raise UnsupportedError("a program takes only tensors, not sequences, maps or optionals")
        tensor = declared.type.tensor_type
        dtype = dtype_of(tensor.elem_type)
    except UnsupportedError as error:
        raise Error(f"the input '{declared.name}' cannot be compiled: {error}") from None
    # Paddle writes a free axis as -1.
    shape = [
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else axis.dim_param or "?"
        for axis in tensor.shape.dim
    ]
    return Port(declared.name, dtype, shape if tensor.HasField("shape") else None)


def _as_tensor(value: Any, port: Port) -> torch.Tensor:
    if isinstance(value, int | float) and np.can_cast(type(value), _number_type(port.dtype), "same_kind"):
        value = torch.tensor(value, dtype=port.dtype)
    try:
        tensor = from_array(np.array(value)) if isinstance(value, np.ndarray | np.generic) else value
        if not isinstance(tensor, torch.Tensor):
            raise Error(f"'{port.name}' must be a tensor or a NumPy array, not {type(value).__name__}")
        found = str(tensor.dtype).removeprefix("torch.")
        if tensor.dtype == port.dtype and port.fits(tensor.shape):
            return dense(tensor).clone()
    except (TypeError, UnsupportedError):
        found = str(value.dtype)
    raise Error(
        f"'{port.name}' is {found} {list(value.shape)}, but the model takes {dtype_name(port.dtype)} "
        f"{port.describe_shape()}; convert it"
    )


def _number_type(dtype: torch.dtype) -> type:
    return float if dtype.is_floating_point else bool if dtype == torch.bool else int


class Inputs:
    def __init__(self, file: OnnxFile) -> None:
        self._path = file.path
        self.ports = [_read_port(item) for item in file.model.graph.input if item.name not in file.weights]
        self.names = [port.name for port in self.ports]
        self.nesting: Nest = {"kind": "dict", "keys": self.names, "items": [{"kind": "tensor"}] * len(self.names)}

    def tensors(self, args: Any, kwargs: Any = None) -> Tensors:
        """Checks a call and returns its tensors.

        `args` are by position, or a dict by name as ONNX Runtime takes them.
        """
        if not isinstance(kwargs, Mapping | None):
            raise Error("keyword inputs must be a dict")
        if isinstance(args, Mapping):
            args, kwargs = (), {**args, **(kwargs or {})}
        by_position = () if args is None else args if isinstance(args, tuple | list) else (args,)
        values = flatten_call(self._path.name, self.nesting, by_position, kwargs or {})
        return [_as_tensor(value, port) for value, port in zip(values, self.ports, strict=True)]

    def expect_fixed(self, advice: str) -> None:
        if free := [f"{port.name} {port.describe_shape()}" for port in self.ports if not port.is_fixed]:
            raise Error(f"{self._path} needs example inputs, as it has free axes: {', '.join(free)}. {advice}")

    def made_up(self, shapes: Sequence[Any] | None = None, integer: int = 1) -> Tensors:
        """Makes up inputs of the given shapes, or of the declared ones."""
        pairs: list[Any] = list(zip(self.ports, shapes or [port.shape for port in self.ports], strict=True))
        types = [(port.dtype, shape) for port, shape in pairs]
        if is_too_large(types):
            raise Error(f"the inputs of {self._path} would take over 4 GB; give it smaller shapes")
        return made_up_tensors(types, integer)

    def extents(self, calls: Sequence[Tensors], dynamic_shapes: Any) -> list[list[dict[str, Any]]]:
        """Returns the varying axes of each input. Axes with the same name are tied, unless they differ in some call."""
        found: list[list[dict[str, Any]]] = []
        sizes_of: dict[str, set[tuple[int, ...]]] = {}
        for index, (port, chosen) in enumerate(zip(self.ports, self._chosen(dynamic_shapes), strict=True)):
            declared = port.shape if port.shape is not None else ["?"] * calls[0][index].ndim
            bounds = {axis: (0, MAX_SIZE) for axis, size in enumerate(declared) if isinstance(size, str)}
            if dynamic_shapes is not None:
                bounds = _bounds(port, chosen, list(bounds), calls[0][index].shape)
            found.append([])
            for axis, (least, most) in bounds.items():
                name = str(declared[axis])
                symbol = name if name.isidentifier() and name != "None" else ""
                sizes = tuple(call[index].shape[axis] for call in calls if call[index].ndim == len(declared))
                sizes_of.setdefault(symbol, set()).add(sizes)
                found[-1].append({"axis": axis, "symbol": symbol, "least": least, "most": most})
        for extents in found:
            symbols = [extent["symbol"] for extent in extents]
            for extent in extents:
                # Some converters give a height and a width the same placeholder name, though they may differ.
                if len(sizes_of[extent["symbol"]]) > 1 or symbols.count(extent["symbol"]) > 1:
                    extent["symbol"] = ""
        return found

    def _chosen(self, dynamic_shapes: Any) -> Sequence[Any]:
        if dynamic_shapes is None or (isinstance(dynamic_shapes, Mapping) and set(dynamic_shapes) <= set(self.names)):
            return [(dynamic_shapes or {}).get(name) for name in self.names]
        if not isinstance(dynamic_shapes, tuple | list) or len(dynamic_shapes) != len(self.names):
            raise Error(
                f"dynamic_shapes must be a tuple with an entry for each of {self.names}, or a dict with those keys"
            )
        return dynamic_shapes


def _bounds(port: Port, chosen: Any, free: Sequence[int], shape: Sequence[int]) -> dict[int, tuple[int, int]]:
    """Returns each dynamic axis's bounds. As in torch.export, an axis without a Dim is fixed at the example's size."""
    if not isinstance(chosen, Mapping | tuple | list | None):
        raise Error(f"dynamic_shapes for '{port.name}' must be a dict such as {{0: torch.export.Dim('batch')}}")
    bounds = {}
    for axis, dim in chosen.items() if isinstance(chosen, Mapping) else enumerate(chosen or ()):
        kind = getattr(getattr(dim, "type", None), "name", "")
        if dim is None or isinstance(dim, int) or kind == "STATIC" or (kind == "AUTO" and axis not in free):
            continue
        if axis not in free:
            raise Error(
                f"dynamic_shapes names axis {axis} of '{port.name}', but the file fixes it: {port.describe_shape()}; "
                "export the model with that axis dynamic"
            )
        least, most = getattr(dim, "min", None) or 0, getattr(dim, "max", None)
        bounds[axis] = int(least), int(MAX_SIZE if most is None else min(most, MAX_SIZE))
        if not least <= shape[axis] <= bounds[axis][1]:
            raise Error(f"axis {axis} of the example's '{port.name}' is outside the bounds that dynamic_shapes gives")
    return bounds

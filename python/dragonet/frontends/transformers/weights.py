"""Weights that stay in a checkpoint's files, and are read and widened to fp32 for each use."""

import functools
import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch
from torch.utils import _python_dispatch
from torch.utils import _pytree as pytree

from ..._core import Error

aten = torch.ops.aten

_DTYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": np.uint16}
# A vocabulary-sized weight is split into pieces of about this many elements, so that little is in fp32 at once.
_PIECE_ELEMENTS = 1 << 24


def pieces_of(weight: torch.Tensor) -> list[range]:
    """Splits a weight's rows into ranges. Each is a multiple of the NPU's block of 32, and so of the CPU's panel."""
    size = math.ceil(len(weight) / math.ceil(weight.numel() / _PIECE_ELEMENTS) / 32) * 32
    return [range(first, min(first + size, len(weight))) for first in range(0, len(weight), size)]


class LazyWeight(torch.Tensor):
    """A weight that is read on demand. PyTorch sees an fp32 tensor, so `transformers` loads and runs it as usual."""

    _read: Callable[[range], torch.Tensor]

    @staticmethod
    def __new__(cls: Any, shape: Sequence[int], read: Callable[[range], torch.Tensor]) -> "LazyWeight":
        weight: LazyWeight = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=torch.float32)
        weight._read = read
        return weight

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "LazyWeight":
        if isinstance(tensor, LazyWeight):
            return tensor
        return cls(tensor.shape, functools.partial(_rows_of, tensor.detach()))

    def read(self, rows: range | None = None) -> torch.Tensor:
        """Reads some or all rows. The result holds real data even while a model is being traced."""
        with _python_dispatch._disable_current_modes():
            return self._read(range(len(self)) if rows is None else rows)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"LazyWeight({list(self.shape)})"

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.linear and isinstance(args[1], cls) and not kwargs:
            x, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
            result = torch.cat([function(x, weight.read(rows)) for rows in pieces_of(weight)], -1)
            return result if bias is None else result + bias
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first = args[0]
        if op in (aten.detach.default, aten.alias.default, aten.clone.default):
            return cls(first.shape, first._read)
        if op is aten.select.int and args[1] == 0:
            return first.read(range(len(first))[args[2] :][:1])[0]
        if op is aten.embedding.default:
            rows, places = args[1].unique(return_inverse=True)
            return torch.cat([first.read(range(row, row + 1)) for row in rows.tolist()])[places]
        # When it loads a mixture of experts, the library joins their weights with these two operators.
        if op in (aten.stack.default, aten.cat.default) and all(isinstance(part, cls) for part in first):
            axis = args[1] if len(args) > 1 else 0
            shape = op([torch.empty(part.shape, device="meta") for part in first], axis).shape
            if op is aten.stack.default and axis == 0:
                return cls(shape, lambda rows: op([first[row].read() for row in rows]))
            if op is aten.cat.default and axis > 0:
                return cls(shape, lambda rows: op([part.read(rows) for part in first], axis))
        if op._schema.is_mutable and isinstance(first, cls):
            raise Error(f"the model changes a weight in place, with {op}")
        args, kwargs = pytree.tree_map_only(cls, cls.read, (args, kwargs or {}))
        return op(*args, **kwargs)


def _rows_of(tensor: torch.Tensor, rows: range) -> torch.Tensor:
    return tensor[rows.start : rows.stop].float()


def _version(info: os.stat_result) -> tuple[int, int, int]:
    return info.st_ino, info.st_size, info.st_mtime_ns


class SafetensorsFile:
    """Reads tensors without mapping the file. A mapping would stay resident, and raise SIGBUS if the file shrank."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        try:
            self._version = _version(path.stat())
            # The library validates the file, but does not expose the tensors' offsets.
            with safetensors.safe_open(path, "numpy"), path.open("rb") as file:
                self._entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
                self._start = file.tell()
        except (OSError, safetensors.SafetensorError) as error:
            raise Error(f"cannot read {path} ({error}); the weights must be whole safetensors files") from None
        self._entries.pop("__metadata__", None)

    def tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Yields each tensor with its name. Matrices are `LazyWeight`s."""
        for name, entry in self._entries.items():
            shape, dtype = entry["shape"], entry["dtype"]
            if dtype in _DTYPES and len(shape) > 1:
                yield name, LazyWeight(shape, functools.partial(self._read, entry["data_offsets"][0], dtype, shape))
                continue
            with safetensors.safe_open(self._path, "pt") as file:
                yield name, file.get_tensor(name).clone()

    def _read(self, offset: int, dtype: str, shape: Sequence[int], rows: range) -> torch.Tensor:
        stored = np.empty((len(rows), *shape[1:]), _DTYPES[dtype])
        try:
            with self._path.open("rb") as file:
                file.seek(self._start + offset + rows.start * math.prod(shape[1:]) * stored.itemsize)
                file.readinto(stored.data)
                is_unchanged = _version(os.fstat(file.fileno())) == self._version
        except OSError as error:
            raise Error(f"cannot read {self._path}: {error.strerror}") from None
        if not is_unchanged:
            raise Error(f"{self._path} has changed since it was opened; compile again")
        # NumPy does the widening, since PyTorch's threads would keep spinning beside the compiler's.
        if dtype == "BF16":
            return torch.from_numpy(np.left_shift(stored, 16, dtype=np.uint32).view(np.float32))
        return torch.from_numpy(stored.astype(np.float32, copy=False))

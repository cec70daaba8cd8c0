"""Finds a .pte's data: in the file's own segments, or by name in a .ptd beside it."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ..._core import Error
from .flatbuffer import DamagedError, Table, expect, has_mark, part, unpack


def read_file(path: Path) -> memoryview:
    try:
        return np.fromfile(path, np.uint8).data
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


def tensor_over(data: memoryview, dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
    raw = np.frombuffer(part(data, 0, math.prod(shape) * dtype.itemsize), np.uint8)
    if not raw.size:
        return torch.empty(shape, dtype=dtype)
    is_aligned = raw.ctypes.data % dtype.itemsize == 0
    return torch.from_numpy(raw if is_aligned else raw.copy()).view(dtype).view(shape)


def _segments(file: memoryview, base: int, tables: Sequence[Table]) -> list[memoryview]:
    places = [(table.number(0, "Q"), table.number(1, "Q")) for table in tables]
    return [part(file, base + offset if size else 0, size) for offset, size in places]


def _named(entries: Sequence[Table], segments: Sequence[memoryview]) -> dict[str, memoryview]:
    return {entry.text(0): segments[entry.number(1)] for entry in entries}


def _read_ptd(path: Path) -> dict[str, memoryview]:
    file = read_file(path)
    try:
        expect(has_mark(file, 4, b"FT01FH01"), "it does not start as a .ptd does")
        base = unpack(file, 32, "Q")[0]
        root = Table.root(file)
        return _named(root.tables(2), _segments(file, base, root.tables(1)))
    except (DamagedError, IndexError) as error:
        raise Error(f"its weights in {path} are cut short or damaged ({error}); copy or export them again") from None


class Data:
    def __init__(self, path: Path) -> None:
        self._path = path
        file = read_file(path)
        expect(has_mark(file, 4, b"ET"), "it does not start as a .pte does")
        if (version := part(file, 4, 4).tobytes()) != b"ET12":
            raise Error(f"its format is {version.decode(errors='replace')}, and Dragonet reads ExecuTorch's ET12")
        size, base = unpack(file, 16, "QQ") if has_mark(file, 8, b"eh00") else (len(file), 0)
        self.root = Table.root(part(file, 0, size))
        self._segments = _segments(file, base, self.root.tables(4))
        self._own = _named(self.root.tables(7), self._segments)
        self._inline_constants, self._inline_delegates = self.root.tables(2), self.root.tables(3)
        groups = [self.root.optional(5), *self.root.tables(6)]
        self._groups = [(group.number(0), group.numbers(1, "Q")) if group else (0, []) for group in groups]
        self._read_ptd = functools.cache(_read_ptd)

    def _in_group(self, group: int, index: int) -> memoryview:
        segment, offsets = self._groups[group]
        return self._segments[segment][offsets[index] :]

    def constant(self, index: int) -> memoryview:
        return self._in_group(0, index) if self._groups[0][1] else self._inline_constants[index].blob(0)

    def initial_state(self, group: int, index: int) -> memoryview:
        return self._in_group(1 + group, index)

    def delegate(self, reference: Table) -> memoryview:
        index: int = reference.number(1)
        return self._segments[index] if reference.number(0, "b") else self._inline_delegates[index].blob(0)

    def named(self, key: str) -> memoryview:
        """Returns named data. The .ptd with the .pte's own name is tried first. Failing that, the others must agree."""
        if key in self._own:
            return self._own[key]
        beside = sorted(path for path in self._path.parent.iterdir() if path.suffix.lower() == ".ptd")
        beside = [path for path in beside if path.is_file() and not path.name.startswith(".")]
        for paths in ([path for path in beside if path.stem == self._path.stem], beside):
            found = {path.name: self._read_ptd(path)[key] for path in paths if key in self._read_ptd(path)}
            first = next(iter(found.values()), None)
            if any(data is not first and data != first for data in found.values()):
                raise Error(
                    f"{' and '.join(found)} both have its weight '{key}'; name the right one {self._path.stem}.ptd"
                )
            if first is not None:
                return first
        raise Error(f"its weight '{key}' is in no .ptd file beside it; put the .ptd that was exported with it there")

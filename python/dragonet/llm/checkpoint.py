"""A folder in Hugging Face's layout, or a model on its hub."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from .._core import Error, StoredWeight
from ..hub import download, is_hub_name
from ..settings import PathLike, path_text
from ..text_files import read_text

_DTYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def _stamp(path: str) -> tuple[int, int, int] | None:
    """What tells one version of a file from the next."""
    try:
        info = Path(path).stat()
    except OSError:
        return None
    return info.st_ino, info.st_size, info.st_mtime_ns


class Checkpoint:
    def __init__(self, source: PathLike) -> None:
        self.folder = Path(path_text(source, "the checkpoint"))
        self._hub_name = None
        if not self.folder.is_dir():
            self._hub_name = os.fspath(source)
            if not isinstance(source, str) or not is_hub_name(source) or self.folder.exists():
                raise Error(f"{source} is neither a checkpoint's folder nor a name on the hub, such as owner/model")
            # Each other file comes when it is needed, from the same revision.
            self.folder = (download(source, "config.json") or self.folder).parent
        self.config = self.read_json("config.json")
        self._entries: dict[str, dict[str, Any]] = {}
        self._matrices: dict[object, StoredWeight] = {}
        self._stamps: dict[str, object] = {}

    def _has(self, name: str, required: bool = False) -> bool:
        if self._hub_name and not (self.folder / name).exists():
            download(self._hub_name, name, self.folder.name, required=required)
        return (self.folder / name).exists()

    def read_text(self, name: str) -> str | None:
        return read_text(self.folder / name) if self._has(name) else None

    def read_json(self, name: str, required: bool = True) -> dict[str, Any]:
        text = self.read_text(name)
        if text is None and required:
            raise Error(f"{self.folder} has no {name}; save the model and its tokenizer there with save_pretrained")
        try:
            content = json.loads("{}" if text is None else text)
        except ValueError as error:
            raise Error(f"{self.folder / name} is not JSON: {error}") from None
        if not isinstance(content, dict):
            raise Error(f"{self.folder / name} is not a JSON object")
        return content

    def open_weights(self) -> None:
        import safetensors

        # A folder may keep the shards of an earlier save beside a single file, which then counts.
        index = {} if self._has("model.safetensors") else self.read_json("model.safetensors.index.json", required=False)
        names = sorted(set(index.get("weight_map", {}).values())) or ["model.safetensors"]
        for name in names:
            self._has(name, required=True)
            path = self.folder / name
            self._stamps[str(path)] = _stamp(str(path))
            try:
                # The library validates the file, but does not tell where a tensor lies.
                with safetensors.safe_open(path, "numpy"), path.open("rb") as file:
                    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
                    start = file.tell()
            except (OSError, safetensors.SafetensorError) as error:
                raise Error(f"cannot read {path} ({error}); the weights must be whole safetensors files") from None
            header.pop("__metadata__", None)
            for key, entry in header.items():
                self._entries[key] = {**entry, "path": str(path), "offset": start + entry["data_offsets"][0]}

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def _find(self, name: str, *shape: int) -> tuple[str, int, str]:
        """Its file, its offset and its dtype."""
        if name not in self:
            raise Error(f"the checkpoint has no weight {name}; it must be whole, and not quantized")
        entry = self._entries[name]
        if entry["shape"] != list(shape) or entry["dtype"] not in _DTYPES:
            raise Error(f"{name} is {entry['dtype']}{entry['shape']}, where config.json gives floats of {list(shape)}")
        return entry["path"], entry["offset"], _DTYPES[entry["dtype"]]

    @contextlib.contextmanager
    def _unchanged(self, paths: Iterable[str]) -> Iterator[None]:
        """A header's offsets mean nothing in another version of its file."""
        try:
            yield
        finally:
            if changed := [path for path in paths if _stamp(path) != self._stamps[path]]:
                raise Error(f"{changed[0]} has changed since it was opened; compile again")

    def vector(self, name: str, size: int) -> npt.NDArray[np.float32]:
        path, offset, dtype = self._find(name, size)
        with self._unchanged([path]):
            stored = np.fromfile(path, np.uint16 if dtype == "bfloat16" else dtype, size, offset=offset)
        return (stored.astype(np.uint32) << 16).view(np.float32) if dtype == "bfloat16" else stored.astype(np.float32)

    def matrix(self, heights: Mapping[str, int], width: int, rows: range | None = None) -> StoredWeight:
        """The named matrices, or only those rows of each, one after another. They are read as they are needed."""
        key = (*heights, rows)
        if key not in self._matrices:
            parts = []
            for name, height in heights.items():
                path, offset, dtype = self._find(name, height, width)
                taken = rows or range(height)
                offset += taken.start * width * (4 if dtype == "float32" else 2)
                parts.append({"path": path, "offset": offset, "type": {"dtype": dtype, "shape": [len(taken), width]}})
            with self._unchanged(self._entries[name]["path"] for name in heights):
                self._matrices[key] = StoredWeight.open(parts)
        return self._matrices[key]

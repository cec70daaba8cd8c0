"""Arrays and photos, as a model's inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from .._core import Error
from .input_order import in_input_order

_NPY_START, _NPZ_START = b"\x93NUMPY", b"PK"


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(len(_NPY_START))
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


def is_array_file(path: Path) -> bool:
    return _start_of(path) == _NPY_START or path.suffix.lower() in (".npy", ".npz")


def read_arrays(path: Path, names: Sequence[str] | None = None) -> list[npt.NDArray[Any]]:
    """Reads a .npy or a .npz file. If the inputs' `names` are given, a .npz's arrays are put in their order."""
    if not _start_of(path).startswith((_NPY_START, _NPZ_START)):
        raise Error(f"{path} is not a NumPy file, despite its name; write it with numpy.save")
    try:
        stored = np.load(path, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return [stored]
        with stored:
            arrays = {key: np.asarray(stored[key]) for key in stored.files}
    except Exception as error:
        raise Error(f"cannot read {path} as an array of numbers ({error}); write it with numpy.save") from None
    return [arrays[key] for key in (arrays if names is None else in_input_order(list(arrays), names, path))]


def _in_dtype(array: npt.NDArray[Any], dtype: str, source: object) -> npt.NDArray[Any]:
    """Converts an array to `dtype` if its values fit. Many files are saved in NumPy's default float64 or int64."""
    if array.dtype.kind == "c" and dtype in ("float32", "float64"):
        # A complex input's port has the dtype of its parts.
        dtype = np.result_type(dtype, np.complex64).name
    kinds = ("f", "c", "iu", "b")
    if dtype == "bfloat16" or not any({array.dtype.kind, np.dtype(dtype).kind} <= set(own) for own in kinds):
        return array
    with np.errstate(over="ignore"):
        converted = array.astype(dtype)
    lost = np.isinf(converted) != np.isinf(array) if array.dtype.kind in "fc" else converted != array
    if lost.any():
        raise Error(f"{source} has the value {array[lost][0]}, which does not fit {dtype}")
    return converted


def read_input(
    source: Path | npt.NDArray[Any], dtype: str, shape: list[int], metadata: dict[str, Any], extents: Sequence[Any] = ()
) -> npt.NDArray[Any]:
    if not isinstance(source, Path):
        array = source
    elif is_array_file(source):
        array, *others = read_arrays(source) or [np.empty(0)]
        if others:
            raise Error(f"{source} holds {len(others) + 1} arrays; give one file for each input")
    elif "float" in dtype:
        from ..photos import read_photo, warn_of_defaults

        array = read_photo(source, shape, metadata.get("photo", {}), extents)
        warn_of_defaults(metadata.get("photo", {}))
    else:
        raise Error(f"{source} is not a .npy file, and a photo fits only an input of floats, not one of {dtype}")
    if shape[:1] == [1] and list(array.shape) == shape[1:]:
        array = array[None]
    return _in_dtype(array, dtype, source if isinstance(source, Path) else "an array")


def with_inputs(example: Any, sources: list[Any], metadata: dict[str, Any]) -> Any:
    """Returns the example with each tensor replaced by the next of `sources`, which are files or arrays."""
    import torch
    from torch.utils import _pytree as pytree

    count = sum(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(example))
    if count != len(sources):
        raise Error(
            f"the model's example has {count} tensors, but {len(sources)} files or arrays were given; "
            "for calibration, save each call's inputs in order with numpy.savez"
        )
    remaining = iter(sources)

    def replace(tensor: torch.Tensor) -> torch.Tensor:
        source = next(remaining)
        array = read_input(source, str(tensor.dtype).removeprefix("torch."), list(tensor.shape), metadata)
        if array.dtype.kind not in "biufc":
            raise Error(f"{source if isinstance(source, Path) else 'an array'} holds {array.dtype}, not numbers")
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        return torch.tensor(
            array, dtype=tensor.dtype if array.dtype.kind == "f" and tensor.is_floating_point() else None
        )

    return pytree.tree_map_only(torch.Tensor, replace, example)

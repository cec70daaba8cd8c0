"""Converts callers' tensors and arrays to and from the runtime. Torch is used only if the caller has imported it."""

import sys
from typing import Any

import numpy as np
import numpy.typing as npt

from .._core import Error

_COMPLEX_OF = {"float32": "complex64", "float64": "complex128"}


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_runtime(value: Any, port: dict[str, Any]) -> Any:
    """Checks an input's type, and returns it in a form that the runtime can read without copying."""
    dtype, shape = port["type"]["dtype"], port["type"]["shape"]
    # A complex input may also come as the runtime stores it: real numbers, with a last axis of 2.
    is_paired = getattr(value, "ndim", 0) == len(shape) and "complex" not in str(getattr(value, "dtype", ""))
    if not port.get("complex") or is_paired:
        return _of_dtype(value, port, dtype)
    value = _of_dtype(value, port, _COMPLEX_OF[dtype])
    return sys.modules["torch"].view_as_real(value.resolve_conj()) if is_tensor(value) else value[..., None].view(dtype)


def _of_dtype(value: Any, port: dict[str, Any], wanted: str) -> Any:
    if is_tensor(value):
        if not value.is_cpu or value.layout != sys.modules["torch"].strided or value.is_nested:
            raise Error(f"the input '{port['name']}' must be a dense tensor on the CPU; call .cpu() or .to_dense()")
        dtype = str(value.dtype).removeprefix("torch.")
        value = value.detach().resolve_neg()
    elif isinstance(value, np.ndarray | np.generic):
        value = np.asarray(value)
        dtype = value.dtype.name
        if dtype == wanted:
            value = np.require(value, value.dtype.newbyteorder("="), "A")
            if any(stride % value.itemsize for stride in value.strides):
                value = value.copy()
    elif isinstance(value, int | float) and not port["type"]["shape"] and np.can_cast(type(value), wanted, "same_kind"):
        return np.asarray(value, wanted)
    else:
        raise Error(f"the input '{port['name']}' must be a tensor or a NumPy array, not {type(value).__name__}")
    if dtype != wanted:
        raise Error(
            f"the input '{port['name']}' has dtype {dtype} but the program was compiled for {wanted}; "
            "convert it, or compile with such an example"
        )
    return value


def from_runtime(array: npt.NDArray[Any], port: dict[str, Any], as_tensor: bool) -> Any:
    if port.get("complex") and array.shape[-1:] == (2,):
        array = array.view(_COMPLEX_OF[port["type"]["dtype"]])[..., 0]
    bfloat16 = port["type"]["dtype"] == "bfloat16"
    if as_tensor:
        torch = sys.modules["torch"]
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if bfloat16 else torch.from_numpy(array)
    # NumPy has no bfloat16, so it is widened: its bits are the top 16 of a float32.
    return np.asarray(array.astype(np.uint32) << 16).view(np.float32) if bfloat16 else array

"""Converts ONNX's element types and stored tensors to PyTorch's."""

from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import torch
from onnx import TensorProto

from ..torch.builder import UnsupportedError

DTYPES: dict[int, torch.dtype] = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.BFLOAT16: torch.bfloat16,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.BOOL: torch.bool,
    TensorProto.INT8: torch.int8,
    TensorProto.UINT8: torch.uint8,
    TensorProto.INT16: torch.int16,
    TensorProto.UINT16: torch.uint16,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
}
ELEMENT_TYPES = {dtype: code for code, dtype in DTYPES.items()}
# Quantized values of these types are held in a byte each.
NARROW_RANGES: dict[int, tuple[int, int]] = {TensorProto.INT4: (-8, 7), TensorProto.UINT4: (0, 15)}


def dtype_of(code: int) -> torch.dtype:
    if code not in DTYPES:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"type {code}"
        raise UnsupportedError(f"Dragonet has no {name} tensors")
    return DTYPES[code]


def from_array(array: npt.NDArray[Any]) -> torch.Tensor:
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "A", "W"])
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_array(tensor: torch.Tensor) -> npt.NDArray[Any]:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(onnx.helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16))
    return tensor.numpy()


def from_proto(stored: TensorProto) -> torch.Tensor:
    if stored.data_type in NARROW_RANGES:
        return from_array(onnx.numpy_helper.to_array(stored).astype(np.int8))
    dtype_of(stored.data_type)
    return from_array(onnx.numpy_helper.to_array(stored))

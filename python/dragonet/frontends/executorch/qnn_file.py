"""Turns a bare context binary or DLC into PyTorch modules, one for each graph."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ..._core import Error
from .methods import Imported, Method, Module
from .pte_data import read_file
from .pte_plan import Tensor
from .qnn_code import ContextBinary, QnnHelper


def _method(code: ContextBinary, name: str) -> Method:
    inputs, outputs = (
        [dataclasses.replace(port, as_floats=port.is_quantized) for port in side] for side in code.graphs[name]
    )

    def function(given: Sequence[Any], stored: dict[int, torch.Tensor]) -> Any:
        types = [(port, port.dtype, port.shape) for port in outputs]
        results = code.call(name, stored[0], list(zip(inputs, given, strict=True)), types)
        return results[0] if len(results) == 1 else {port.name: y for port, y in zip(outputs, results, strict=True)}

    tensors = [Tensor(port.dtype, tuple(port.shape), tuple(range(len(port.shape))), name=port.name) for port in inputs]
    return Method(Module(function, {0: code.binary}, {}), tensors)


def open_qnn_file(path: Path, is_dlc: bool, soc: str, helper: QnnHelper) -> Imported:
    data = read_file(path)
    code = None if is_dlc else ContextBinary(data, helper)
    if not (soc := soc or (code.soc if code else "")):
        raise Error("it does not say which SoC it is for; give a target such as SM8650")
    code = code or ContextBinary.from_dlc(data, soc, helper)
    code.expect_runs_on(soc, may_share_weights=not is_dlc)
    return Imported(
        path, {name if len(code.graphs) > 1 else "forward": _method(code, name) for name in code.graphs}, soc
    )

"""Qualcomm's compiled code: reading its description, checking which SoC it is for, and calling one of its graphs."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ... import _core
from ..._core import Error
from ...settings import HELPER
from ..torch.builder import dtype_name
from ..torch.converters.precompiled import precompiled

# By QNN's type number. Its high digit, from 0 to 5, means signed, unsigned, float, signed quantized, unsigned quantized
# or bool.
_DTYPES = {0x008: torch.int8, 0x016: torch.int16, 0x032: torch.int32, 0x064: torch.int64, 0x508: torch.bool}
_DTYPES |= {0x108: torch.uint8, 0x116: torch.uint16, 0x132: torch.int32, 0x164: torch.int64}
_DTYPES |= {0x216: torch.half, 0x232: torch.float, 0x308: torch.int8, 0x316: torch.int16, 0x332: torch.int32}
_DTYPES |= {0x408: torch.uint8, 0x416: torch.uint16}
_QUANTIZED_BITS = {0x408: 8, 0x416: 16}
_SECONDS = 3600  # Only a hang should take this long.
_MOST_BYTES_RUN = 4 << 20  # Larger code is not run by default, since it may take minutes to emulate.


@dataclasses.dataclass(frozen=True)
class Port:
    name: str
    id: int
    element: int
    shape: list[int]
    scale: float
    zero: int
    as_floats: bool = False  # The caller passes and receives floats, rather than the quantized values.

    @property
    def is_quantized(self) -> bool:
        return self.element in _QUANTIZED_BITS and self.scale > 0

    @property
    def dtype(self) -> torch.dtype:
        if self.element not in _DTYPES:
            raise Error(
                f"the compiled code's tensor '{self.name}' has QNN's type {self.element:#x}, which Dragonet lacks"
            )
        return torch.float if self.as_floats else _DTYPES[self.element]

    def described(self, dtype: torch.dtype, shape: Sequence[int]) -> dict[str, Any]:
        if np.prod(shape) != np.prod(self.shape) or dtype.itemsize != self.dtype.itemsize:
            raise Error(
                f"the compiled code's tensor '{self.name}' is {self.dtype} {self.shape}, but the file gives it "
                f"{dtype} {list(shape)}; export it again"
            )
        port = {"type": {"dtype": dtype_name(dtype), "shape": list(shape)}, "shape": self.shape, "id": self.id}
        if not self.as_floats:
            return port | {"given_element": self.element}
        bits = _QUANTIZED_BITS[self.element]
        return port | {"element": f"fixed{bits}", "encoding": {"bits": bits, "scale": self.scale, "zero": self.zero}}


@dataclasses.dataclass(frozen=True)
class QnnHelper:
    """Reads, compiles and tries code in dragonet-helper, since Qualcomm's library may crash on a damaged file."""

    settings: Mapping[str, Any]
    check: bool | str

    def call(self, command: str, data: Any, **request: Any) -> tuple[Any, list[Any]]:
        request["settings"] = self.settings
        try:
            return _core.call_helper(command, request, [np.asarray(data)], _SECONDS, HELPER)
        except Error as error:
            raise Error(f"{error}; it may be damaged, or need a newer QNN or an op package") from None


class ContextBinary:
    """A context binary: graphs that Qualcomm's tools have compiled for an NPU."""

    def __init__(self, binary: Any, helper: QnnHelper) -> None:
        self.binary, self._helper = torch.from_numpy(np.array(binary)), helper
        self._facts = helper.call("qnn-describe", self.binary)[0]
        if not self._facts["is_for_npu"]:
            raise Error("its compiled code is not for the NPU; export it for HTP, or with no QNN delegate")
        self.soc = _core.soc_with_id(self._facts["soc_id"])
        self.graphs = {
            graph["name"]: tuple([Port(**port) for port in graph[side]] for side in ("inputs", "outputs"))
            for graph in self._facts["graphs"]
        }
        self._is_shared = False

    @staticmethod
    def from_dlc(dlc: Any, soc: str, helper: QnnHelper) -> "ContextBinary":
        return ContextBinary(helper.call("qnn-compose", dlc, soc=soc)[1][0], helper)

    def expect_runs_on(self, soc: str, may_share_weights: bool) -> None:
        """Checks that the code suits the SoC, and that it loads."""
        architecture, megabytes, _ = _core.npu_of(soc) or (0, 0, False)
        if self._facts["architecture"] not in (0, architecture) or self._facts["vtcm_megabytes"] > megabytes:
            built_for = self.soc or f"a v{self._facts['architecture']} NPU"
            raise Error(
                f"it holds code for {built_for}, which does not run on {soc}; leave the target out, or export it again"
            )
        check = self._helper.check
        runs = check == "full" or (check and len(self.binary) <= _MOST_BYTES_RUN)
        try:
            self._helper.call("qnn-try", self.binary, soc=soc, names=list(self.graphs) if runs else [])
        except Error:
            # The emulator cannot load graphs that share weights, though a Snapdragon can.
            self._is_shared = may_share_weights and len(self.graphs) > 1
            if not self._is_shared:
                raise

    def call(
        self,
        name: str,
        binary: torch.Tensor,
        inputs: Sequence[tuple[Port, torch.Tensor]],
        outputs: Sequence[tuple[Port, torch.dtype, Sequence[int]]],
    ) -> list[torch.Tensor]:
        """Calls a graph while exporting. `binary` is `self.binary`, as the parameter that export traces."""
        graph = {
            "name": name,
            "inputs": [port.described(x.dtype, [int(size) for size in x.shape]) for port, x in inputs],
            "outputs": [port.described(dtype, shape) for port, dtype, shape in outputs],
        }
        context = {"shares_weights": self._is_shared, "spill_bytes": self._facts["spill_bytes"]}
        description = {"graph": graph, "context": context, "qnn_version": self._facts["qnn_version"]}
        attributes = {"description": description, "results": [port["type"] for port in graph["outputs"]]}  # type: ignore[index]
        results: list[torch.Tensor] = precompiled(binary, [x for _, x in inputs], json.dumps(attributes))
        return results

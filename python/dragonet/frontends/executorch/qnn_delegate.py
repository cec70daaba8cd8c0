"""The parts of a .pte that ExecuTorch delegated to QNN."""

import hashlib
import re
from collections.abc import Sequence

import torch

from ... import _core
from ..._core import Error
from .flatbuffer import Table, expect, part, unpack
from .pte_plan import Delegate, Plan, Tensor
from .qnn_code import ContextBinary, Port, QnnHelper
from .translation import Delegated

BACKEND = "QnnBackend"
_WRAPPED, _HEADER_BYTES = 0x5678ABCD, 256


class Settings:
    """The settings that a part was exported with."""

    def __init__(self, delegate: Delegate) -> None:
        root = Table.root(delegate.settings["qnn_compile_spec"])
        npu = root.table(1).optional(1)
        self.soc = _core.soc_with_id(root.table(0).number(0, "i"))
        self.shares_weights = npu is not None and npu.number(8, "?")
        self.is_dlc = root.number(4, "?")
        self.is_from_qualcomms_tools = root.number(8, "?")


def _state_number(port: Port) -> int | None:
    found = re.search(r"mutbuf_(\d+)", port.name)
    return int(found[1]) if found else None


class Parts:
    """Opens the QNN parts. Several methods may call graphs of one context binary, which is then opened once."""

    def __init__(self, soc: str, helper: QnnHelper) -> None:
        self._soc, self._helper = soc, helper
        self._opened: dict[bytes, ContextBinary] = {}

    def _code(self, data: memoryview, settings: Settings) -> ContextBinary:
        key = hashlib.sha256(data).digest()
        if key not in self._opened:
            mark, _, size = unpack(data, 0, "IqQ")
            data = part(data, _HEADER_BYTES, size) if mark == _WRAPPED else data
            code = (
                ContextBinary.from_dlc(data, self._soc, self._helper)
                if settings.is_dlc
                else ContextBinary(data, self._helper)
            )
            code.expect_runs_on(self._soc, settings.shares_weights)
            self._opened[key] = code
        return self._opened[key]

    def delegated(self, plan: Plan, delegate: Delegate) -> Delegated:
        settings = Settings(delegate)
        code = self._code(delegate.data, settings)
        name = plan.name if len(code.graphs) > 1 else next(iter(code.graphs))
        if name not in code.graphs:
            raise Error(f"its compiled code has the graphs {', '.join(code.graphs)}, and none for {plan.name}")
        all_inputs, all_outputs = code.graphs[name]
        # The delegate keeps a state itself, as an input and an output whose names contain the state's number.
        states = [port for port in all_inputs if _state_number(port) is not None]
        inputs = [port for port in all_inputs if port not in states]
        outputs = [port for port in all_outputs if _state_number(port) is None]
        if not settings.is_from_qualcomms_tools:
            inputs.sort(key=lambda port: int(port.name.split("_")[1]))
            outputs = [port for port in outputs if port.name.startswith("output_")]
        arguments: Sequence[Tensor] = [plan.values[index] for index in delegate.arguments]
        expect(
            len(arguments) == len(inputs) + len(outputs),
            "its compiled code has a different number of inputs or outputs",
        )
        stored = dict(zip((port.id for port in inputs + outputs), arguments, strict=True))

        def function(*given: torch.Tensor) -> list[torch.Tensor]:
            binary, before = given[len(inputs)], given[len(inputs) + 1 :]
            operands = {port.id: stored[port.id].in_memory(x) for port, x in zip(inputs, given, strict=False)}
            operands |= {port.id: x for port, x in zip(states, before, strict=True)}
            types = [
                (port, stored[port.id].dtype, stored[port.id].stored_shape)
                if port in outputs
                else (port, port.dtype, port.shape)
                for port in all_outputs
            ]
            results = code.call(name, binary, [(port, operands[port.id]) for port in all_inputs], types)
            pairs = list(zip(all_outputs, results, strict=True))
            after = {_state_number(port): x for port, x in pairs}
            return [stored[port.id].from_memory(x) for port, x in pairs if port in outputs] + [
                after.get(_state_number(port), x).reshape(x.shape) for port, x in zip(states, before, strict=True)
            ]

        return Delegated(function, len(inputs), [code.binary], [torch.zeros(p.shape, dtype=p.dtype) for p in states])

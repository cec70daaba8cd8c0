"""The modules that every imported file becomes, and how they go through torch.export."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ..._core import Error
from ..torch.examples import graph_inputs, run_graph
from ..torch.export import ExportedMethod, as_call, expect_shapes_list, export_methods, summarize
from ..torch.made_up import is_too_large, made_up_tensors
from .flatbuffer import DamagedError
from .pte_plan import Tensor


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    """Turns any exception into an `Error` about the file. These files have no checksum, so damage can cause any."""
    try:
        yield
    except Exception as error:
        cause = error.__cause__ if isinstance(error, Error) and error.__cause__ else error
        if isinstance(cause, Error):
            raise Error(f"cannot import {path}: {cause}") from None
        detail = cause if isinstance(cause, DamagedError) else summarize(cause)
        advice = "it is cut short or damaged, or holds what Dragonet cannot read; copy or export it again"
        raise Error(f"cannot import {path} ({detail}): {advice}") from error


class Module(torch.nn.Module):
    """Wraps `function`, which takes the inputs, and a dict of the constants and states."""

    def __init__(
        self,
        function: Callable[[Sequence[Any], dict[int, torch.Tensor]], Any],
        constants: Mapping[int, torch.Tensor],
        states: Mapping[int, torch.Tensor],
    ) -> None:
        super().__init__()
        self._function = function
        self._names = {key: f"constant_{key}" for key in constants} | {key: f"state_{key}" for key in states}
        for key, tensor in constants.items():
            self.register_parameter(self._names[key], torch.nn.Parameter(tensor, requires_grad=False))
        for key, tensor in states.items():
            self.register_buffer(self._names[key], tensor)
        self.eval()

    def forward(self, *input: Any) -> Any:  # Export names them input_0 and so on.
        return self._function(input, {key: getattr(self, name) for key, name in self._names.items()})


@dataclasses.dataclass(frozen=True)
class Method:
    module: Module
    inputs: Sequence[Any]  # Each is a Tensor, or the constant that the input must equal.
    lacks_initial_state: bool = False

    def made_up(self, integer: int = 1) -> tuple[Any, ...]:
        """Makes up inputs. Each dynamic size is at its upper bound."""
        types = [(given.dtype, given.shape) for given in self.inputs if isinstance(given, Tensor)]
        if is_too_large(types):
            raise Error("its inputs take over 4 GB; export it with smaller bounds")
        tensors = iter(made_up_tensors(types, integer))
        return tuple(next(tensors) if isinstance(given, Tensor) else given for given in self.inputs)

    def dynamic_shapes(self) -> Any:
        """A file stores only each size's upper bound, so export is left to find which sizes can really vary."""
        axes = tuple(
            {axis: torch.export.Dim.AUTO(max=most) for axis, most in enumerate(item.shape) if most > 1}
            if isinstance(item, Tensor) and item.is_dynamic
            else None
            for item in self.inputs
        )
        return (axes,) if any(axes) else None


@dataclasses.dataclass(frozen=True)
class Imported:
    path: object
    methods: dict[str, Method]
    soc: str = ""  # If the file holds compiled code, the SoC that the code is for.

    @property
    def main(self) -> str:
        """The method that example inputs, shapes and calibration are for, unless they name one."""
        with_inputs = [name for name, method in self.methods.items() if method.inputs]
        return "forward" if "forward" in self.methods else [*with_inputs, *self.methods][0]

    def by_method(self, setting: Any, what: str) -> dict[str, Any]:
        if isinstance(setting, Mapping) and not set(setting) <= set(self.methods):
            raise Error(f"{what} is a dict, so its keys must be among the methods {list(self.methods)}")
        return dict(setting) if isinstance(setting, Mapping) else {} if setting is None else {self.main: setting}

    def export(self, args: Any, shapes: Any) -> list[ExportedMethod]:
        examples, listed = self.by_method(args, "args"), self.by_method(shapes, "shapes")
        return [self._export(name, examples.get(name), listed.get(name)) for name in self.methods]

    def _export(self, name: str, args: Any, shapes: Any) -> ExportedMethod:
        method = self.methods[name]
        with reading(self.path):
            traced = {name: (method.module, method.made_up())}
            dynamic = {name: method.dynamic_shapes()}
            (exported,) = export_methods(traced, None, None, dynamic, None)
        if (names := [getattr(item, "name", "") for item in method.inputs]) and all(names):
            exported.program.module_call_graph[0].signature.forward_arg_names = names
        expect_shapes_list(shapes, may_be_empty=True)
        exported.listed = [dataclasses.replace(exported, example=as_call(call, None)) for call in shapes or []]
        if method.lacks_initial_state:
            exported.warnings.append(
                f"{self.path} does not hold the initial values of its state, which therefore starts as zeros. If the "
                "model's buffers do not start as zeros, export it with InitializedMutableBufferPass, or compile the "
                "PyTorch model instead."
            )
        if args is not None:
            exported.example = as_call(args, None)
        elif not self.soc:
            calls = (method.made_up(integer) for integer in (1, 0))
            exported.example = next(((call, {}) for call in calls if _runs(exported, call)), None)
        return exported


def _runs(method: ExportedMethod, inputs: Sequence[Any]) -> bool:
    with contextlib.suppress(Error):
        run_graph(method.program.graph_module, graph_inputs(method.program, inputs))
        return True
    return False

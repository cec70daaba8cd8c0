"""What every imported file comes to, and its way through torch.export."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ..._core import Error
from ..torch.examples import graph_inputs, run_graph
from ..torch.export import ExportedMethod, as_call, export_methods, summarize
from .flatbuffer import DamagedError
from .pte_plan import Tensor

# Made-up inputs may take no more than this together.
_MOST_INPUT_BYTES = 1 << 32


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    """With no checksum in these files, damage shows as any failure at all."""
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
    """`function` takes the inputs, and the constants and states by their keys."""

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
    inputs: Sequence[Any]  # Each a Tensor, or the constant that it must be.
    lacks_initial_state: bool = False

    def made_up(self, integer: int = 1) -> tuple[Any, ...]:
        """Noise, and ones for integers, since a zero would mask everything or divide. Sizes that vary are the most."""
        tensors = [own for own in self.inputs if isinstance(own, Tensor)]
        if sum(torch.Size(own.shape).numel() * own.dtype.itemsize for own in tensors) > _MOST_INPUT_BYTES:
            raise Error("its inputs take over 4 GB; export it with smaller bounds")
        generator = torch.Generator().manual_seed(0)

        def make(own: Tensor) -> torch.Tensor:
            if own.dtype.is_floating_point:
                return torch.randn(own.shape, generator=generator).to(own.dtype)
            return torch.full(own.shape, integer, dtype=own.dtype)

        return tuple(make(own) if isinstance(own, Tensor) else own for own in self.inputs)

    def dynamic_shapes(self) -> Any:
        """A file has only each size's bound, so export finds which can really vary."""
        axes = tuple(
            {axis: torch.export.Dim.AUTO(max=most) for axis, most in enumerate(own.shape) if most > 1}
            if isinstance(own, Tensor) and own.is_dynamic
            else None
            for own in self.inputs
        )
        return (axes,) if any(axes) else None


@dataclasses.dataclass(frozen=True)
class Imported:
    path: object
    methods: dict[str, Method]
    soc: str = ""  # If it brings compiled code, what that is for.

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
        if (names := [getattr(own, "name", "") for own in method.inputs]) and all(names):
            exported.program.module_call_graph[0].signature.forward_arg_names = names
        if not isinstance(shapes, list | tuple | None):
            raise Error("shapes must be a list of example input tuples, such as [(x1,), (x2,)]")
        exported.listed = [dataclasses.replace(exported, example=as_call(call, None)) for call in shapes or []]
        if method.lacks_initial_state:
            exported.cautions.append(
                f"{self.path} does not hold the first values of its state, which therefore starts as zeros. If the "
                "model's buffers start otherwise, export it with InitializedMutableBufferPass, or compile the model."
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

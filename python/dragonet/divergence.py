"""`dragonet.compare`: finds the first module whose result differs from PyTorch's."""

import dataclasses
import math
import warnings
from collections.abc import Mapping
from typing import Any

from ._core import Error
from .accuracy import agreement
from .compiler import CompileWarning, compile_exported
from .program import Program, load
from .settings import PathLike
from .tables import format_table

# fp32 gives over 100 dB, and fp16 about 60 for one layer and 35 or more for a deep network.
_CPU_DECIBELS = 70.0
_ACCELERATOR_DECIBELS = 30.0
_COMPILE_OPTIONS = ("precision", "precision_overrides", "qnn_path", "kernel_libraries")


@dataclasses.dataclass(frozen=True)
class Layer:
    """One module's result, or one that the model computes between modules."""

    module: str
    op: str
    source: str
    backend: str  # "htp", "cpu", both with a "+", or "" if its work was folded into another layer's.
    sqnr_db: float
    max_error: float


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Printing it gives a table."""

    target: str
    min_sqnr: float
    layers: list[Layer]  # In the order in which they run. Errors carry over from one to the next.
    output_sqnr_db: float  # Of the worst output of the program itself, which fuses what the layers keep apart.

    @property
    def first_divergence(self) -> Layer | None:
        return next((layer for layer in self.layers if layer.sqnr_db < self.min_sqnr), None)

    @property
    def agrees(self) -> bool:
        return self.output_sqnr_db >= self.min_sqnr

    def __str__(self) -> str:
        first = self.first_divergence
        rows = [
            [
                ">" * (layer is first),
                layer.module or "(model)",
                layer.op,
                layer.backend,
                f"{layer.sqnr_db:.1f}",
                f"{layer.max_error:.3g}",
                layer.source,
            ]
            for layer in self.layers
        ]
        table = format_table(["", "module", "op", "backend", "SQNR dB", "max error", "source"], rows)
        verdict = f"No layer falls below {self.min_sqnr:g} dB."
        if first is not None:
            verdict = f"The first to fall below {self.min_sqnr:g} dB is {first.module or first.op} ({first.source})."
        return f"{table}\n\n{verdict} On {self.target}, the program's worst output has {self.output_sqnr_db:.1f} dB."


def compare(
    model: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    program: Program | PathLike | None = None,
    target: str | None = None,
    min_sqnr: float | None = None,
    **options: Any,
) -> Comparison:
    """Runs a model beside PyTorch, layer by layer, on the CPU or the emulated NPU.

    Args:
        model, args, kwargs: As for `compile`, for one method. Give the inputs on which the result looks wrong.
        program: A program of this model, or its path, whose target and placement the layers then follow.
        target: By default the program's, or "cpu".
        min_sqnr: Below this many decibels a layer diverges. By default 70 on the CPU and 30 on the NPU.
        options: Passed on to `compile`, such as `precision_overrides`.
    """
    if isinstance(model, Mapping) or not isinstance(target, str | None):
        raise Error("compare takes one module and one target at a time")
    if unknown := set(options) - set(_COMPILE_OPTIONS):
        raise Error(f"compare has no option {min(unknown)!r}; it takes {', '.join(_COMPILE_OPTIONS)}")
    if not isinstance(min_sqnr, int | float | None):
        raise Error(f"min_sqnr must be a number of decibels, not {min_sqnr!r}")
    if program is not None and not isinstance(program, Program):
        program = load(
            program, target=target, qnn_path=options.get("qnn_path"), kernel_libraries=options.get("kernel_libraries")
        )
    if program is not None and target is not None and target.lower() != program.target.lower():
        raise Error(f"the program runs as {program.target}, not {target}; load it with target={target!r}")
    from .frontend import export_methods, taps

    method = export_methods(model, args, kwargs, None, None)[0]
    tapped = taps.tap_layers(method)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CompileWarning)
        program = program or compile_exported(lambda: [method], target=target or "cpu", **options)
        on_cpu = [record for record in program.placement if record.reason]
        probe = compile_exported(lambda: [tapped.method], target=program.target, on_cpu=on_cpu, **options)

    backends: dict[str, set[str]] = {}
    for record in probe.placement:
        backends.setdefault(record.module, set()).add(record.backend)
    results = probe.session().run(*tapped.call)
    layers = [
        Layer(
            tap.module,
            tap.op,
            tap.source,
            "+".join(sorted(backends.get(tap.module, ()))),
            *agreement(tap.expected, result),
        )
        for tap, result in zip(tapped.taps, results, strict=True)
    ]
    outputs = taps.tensor_leaves(program.session().run(*tapped.call, method=program.methods[0]))
    if len(outputs) != len(tapped.outputs):
        raise Error(
            f"the program gives {len(outputs)} tensors and the model {len(tapped.outputs)}; it is of another model"
        )
    worst = min((agreement(want, got)[0] for want, got in zip(tapped.outputs, outputs, strict=True)), default=math.inf)
    default = _CPU_DECIBELS if program.target == "cpu" else _ACCELERATOR_DECIBELS
    return Comparison(program.target, default if min_sqnr is None else min_sqnr, layers, worst)

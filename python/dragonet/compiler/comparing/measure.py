"""`dragonet.compare`: finds the first module whose result differs from PyTorch's."""

import collections
import dataclasses
import math
import warnings
from collections.abc import Mapping
from typing import Any

from ... import _core
from ..._core import Error
from ...accuracy import agreement
from ...cautions import CompileWarning, warn
from ...runtime.loading import load
from ...runtime.program import Program, Session
from ...settings import PathLike
from ..options import CompileOptions
from .layer import Layer
from .originals import Original, open_original
from .result import Comparison

# fp32 gives over 100 dB. A well quantized model gives 20 to 40 dB, and a result under 10 dB is largely noise.
_CPU_DECIBELS = 70.0
_INTEGER_DECIBELS = 10.0
_COMPILE_OPTIONS = (
    "precision",
    "precision_overrides",
    "calibration",
    "quick",
    "qnn_path",
    "kernel_libraries",
    "op_packages",
)


def _recorded_layers(program: Program) -> list[Layer]:
    """Returns the errors that the compiler recorded. Making each layer an output would change its quantization."""
    return [
        Layer(
            **{field: record[field] for field in ("module", "op", "source", "backend", "max_error", "precision")},
            sqnr_db=math.inf if record["sqnr_db"] is None else record["sqnr_db"],
        )
        for record in program.executable.description.variant(program.target)["plans"][0]["placement"]
        if record["precision"]
    ]


def _tapped_layers(original: Original, program: Program, options: CompileOptions, calibration: Any) -> list[Layer]:
    """Measures each layer by compiling a copy of the model in which every layer's result is an output."""
    from ...frontends.torch.taps import tensor_leaves

    on_cpu = [record for record in program.placement if record.reason]
    probe, taps = original.compile_tapped(
        dataclasses.replace(options, target=program.target, on_cpu=on_cpu), calibration
    )

    def of_module(module: str, field: str) -> str:
        return "+".join(sorted({getattr(record, field) for record in placement[module]} - {""}))

    placement = collections.defaultdict(list)
    for record in probe.placement:
        placement[record.module].append(record)
    results = tensor_leaves(probe.session().run(*original.call))
    return [
        Layer(
            tap.module,
            tap.op,
            tap.source,
            of_module(tap.module, "backend"),
            *agreement(tap.expected, result, is_mask=True),
            of_module(tap.module, "precision"),
        )
        for tap, result in zip(taps, results, strict=True)
    ]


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
    """Compares a compiled model with PyTorch, or an .onnx file with ONNX Runtime, layer by layer.

    The model runs on the CPU or the emulated NPU. Print the result for a table that marks the first layer to diverge.

    Args:
        model, args, kwargs: As for `compile`, for one method. Give the inputs on which the result looks wrong.
        program: This model's program, or its path. The comparison then uses its target and its placement.
        target: By default the program's, or "cpu".
        min_sqnr: The SQNR in dB below which a layer diverges. By default 70 in fp32, 30 in fp16 and 10 if quantized.
        options: Passed on to `compile`, such as `precision` and `calibration`.
    """
    if isinstance(model, Mapping) or not isinstance(target, str | None):
        raise Error("compare takes one module and one target at a time")
    if unknown := set(options) - set(_COMPILE_OPTIONS):
        raise Error(f"compare has no option {min(unknown)!r}; it takes {', '.join(_COMPILE_OPTIONS)}")
    if not isinstance(min_sqnr, int | float | None):
        raise Error(f"min_sqnr must be a number of decibels, not {min_sqnr!r}")
    if program is not None and not isinstance(program, Program):
        program = load(
            program,
            target=target,
            **{name: options[name] for name in ("qnn_path", "kernel_libraries", "op_packages") if name in options},
        )
    if program is not None and target is not None and target.lower() != program.target.lower():
        raise Error(f"the program runs as {program.target}, not {target}; load it with target={target!r}")
    from ...frontends.torch import taps

    original = open_original(model, args, kwargs)
    expected = original.expected
    note = "" if program is None else "The layers' errors are those that the compiler measured on a calibration input. "
    calibration = options.pop("calibration", None)
    # With min_sqnr=0 no layer's precision is raised, which would hide the layers that the named precision harms.
    shared = CompileOptions(target=target or "cpu", min_sqnr=0, check=False, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CompileWarning)
        program = program or original.compile(dataclasses.replace(shared, trace_example=True), calibration)
        is_quantized = program.sqnr_db is not None and any(
            "fp" not in record.precision for record in program.placement if record.precision
        )
        layers = _recorded_layers(program) if is_quantized else _tapped_layers(original, program, shared, calibration)

    native = program.executable.load().session()
    session = Session(program.executable, native)
    outputs = taps.tensor_leaves(session.run(*original.call, method=program.methods[0]))
    if reason := native.fallback_reason():
        warn(f"The output comes from the CPU variant, because {reason}.")
    if len(outputs) != len(expected):
        raise Error(
            f"the program returns {len(outputs)} tensors and the model {len(expected)}; "
            "it was compiled from another model"
        )
    worst = min((agreement(want, got)[0] for want, got in zip(expected, outputs, strict=True)), default=math.inf)
    default = (
        _INTEGER_DECIBELS if is_quantized else _CPU_DECIBELS if program.target == "cpu" else _core.ACCELERATOR_DECIBELS
    )
    note += "The CPU simulates the NPU's layers; the output is from a real run." * (program.target != "cpu")
    return Comparison(
        program.target, default if min_sqnr is None else min_sqnr, layers, worst, note.strip() * is_quantized
    )

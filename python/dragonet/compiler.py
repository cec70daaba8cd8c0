"""`dragonet.compile`: checks its arguments, then runs the front end and the C++ compiler."""

import collections
import fnmatch
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal

from . import _core
from ._core import Error
from .program import Placement, Program, placement_of
from .progress import progress_bar
from .settings import HELPER, PathLike, backend_settings

_MOST_LISTED = 10
_GOOD_DECIBELS = 30


class CompileWarning(UserWarning):
    """The program was written, but differs from the model in a way that may matter."""


class FallbackWarning(CompileWarning):
    """Some operators run on the CPU, though the target is an accelerator."""


def resolve_targets(target: Any, precision: Any) -> list[tuple[str, str]]:
    names = list(target) if isinstance(target, list | tuple) else [target]
    if not all(isinstance(name, str) for name in names):
        raise Error(f"target must be a name such as 'SM8650' or 'cpu', or a list of them, not {target!r}")
    names = [_core.resolve_target(name, "")[0] for name in names or [""]]
    if len(set(names)) < len(names):
        raise Error(f"target names one twice: {names}")
    given = precision if isinstance(precision, Mapping) else dict.fromkeys(names, precision)
    precisions = {_core.resolve_target(str(name), "")[0]: value for name, value in given.items()}
    if others := [name for name in precisions if name not in names]:
        raise Error(f"precision names {others[0]}, which is not among the targets {names}")
    if not all(value is None or (isinstance(value, str) and value) for value in precisions.values()):
        raise Error(f"precision must be a name such as 'fp16', or a dict of them by target, not {precision!r}")
    return [_core.resolve_target(name, precisions.get(name) or "") for name in names]


def _check_overrides(overrides: object) -> None:
    if not isinstance(overrides, Mapping) or not all(isinstance(pattern, str) for pattern in overrides):
        raise Error("precision_overrides must be a dict such as {'head.*': 'fp32'}")
    for pattern, precision in overrides.items():
        if precision not in ("fp32", "fp16"):
            raise Error(f"precision_overrides gives {pattern!r} the precision {precision!r}; use 'fp32' or 'fp16'")


def _fp32_modules(overrides: Mapping[str, str], modules: Collection[str]) -> list[str]:
    """A pattern takes in a module's children too, and the last that matches decides."""
    chosen = {}
    for pattern, precision in overrides.items():
        matched = [
            name for name in modules if fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}.*")
        ]
        if not matched:
            some = ", ".join(sorted(filter(None, modules))[:_MOST_LISTED])
            raise Error(f"precision_overrides has {pattern!r}, which matches no module that runs; they include {some}")
        chosen.update(dict.fromkeys(matched, precision))
    return sorted(name for name, precision in chosen.items() if precision == "fp32")


def _describe_fallbacks(target: str, placement: Sequence[Placement], chosen: Collection[str]) -> str:
    fallen = [record for record in placement if record.reason and record.module not in chosen]
    if not fallen:
        return ""
    counts = collections.Counter((record.op, record.source, record.reason) for record in fallen)
    lines = [f"For {target}, {len(fallen)} of {len(placement)} operators run{'s' * (len(fallen) == 1)} on the CPU:"]
    for (op, source, reason), count in counts.most_common(_MOST_LISTED):
        lines.append(f"  {op}{f' x{count}' * (count > 1)}{f' at {source}' * bool(source)}: {reason}")
    return "\n".join(lines + ["  program.placement has the rest."] * (len(counts) > _MOST_LISTED))


def _describe_low_accuracy(description: Mapping[str, Any]) -> list[str]:
    return [
        f"On {variant['target']} the result agrees with PyTorch to only {decibels} dB; "
        "dragonet.compare shows where it drifts."
        for variant in description["variants"]
        for decibels in {plan["check"]["sqnr_db"] for plan in variant["plans"]} - {None}
        if decibels < _GOOD_DECIBELS
    ]


def compile(
    model: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    target: str | Sequence[str] = "cpu",
    precision: str | Mapping[str, str] | None = None,
    precision_overrides: Mapping[str, str] | None = None,
    calibration: Any = None,
    min_sqnr: float | None = None,
    dynamic_shapes: Any = None,
    shapes: Any = None,
    fallback: bool = True,
    check: bool | Literal["full"] = True,
    metadata: Mapping[str, Any] | None = None,
    qnn_path: PathLike | None = None,
    kernel_libraries: PathLike | Iterable[PathLike] | None = None,
) -> Program:
    """Compiles a model, which it never modifies, and checks the result against PyTorch.

    Args:
        model: An nn.Module, an ExportedProgram, the path of a .pt2, or {"name": (module, args)} for several methods.
        args, kwargs: Example inputs. An ExportedProgram or a .pt2 has its own.
        target: "cpu", a SoC such as "SM8650" for its NPU, or a list for one file that serves them all.
        precision: "fp32" on the CPU and "fp16" on the NPU, which are the defaults. May be a dict by target.
        precision_overrides: {module_glob: "fp32"} keeps those modules in fp32, and so on the CPU.
        calibration, min_sqnr: For quantized precisions, of which there are none yet.
        dynamic_shapes: As in torch.export. For several methods, a dict by method.
        shapes: Example input tuples whose shapes the NPU compiles. For several methods, a dict by method.
        fallback: True warns when operators leave the accelerator; False makes that an error.
        check: True compares with PyTorch, in part if emulation would take over 10 s; "full" always does it whole.
        metadata: Numbers, text, lists and dicts to store in the file, as `program.metadata`.
        qnn_path: libQnnHtp.so, its folder, or an SDK. By default QNN_SDK_ROOT, else the onnxruntime-qnn package.
        kernel_libraries: Shared libraries with the kernels of the model's custom operators.
    """
    if calibration is not None or min_sqnr is not None:
        raise Error("calibration and min_sqnr are for quantized precisions, which Dragonet does not have yet")
    if not isinstance(fallback, bool):
        raise Error(f"fallback must be True or False, not {fallback!r}")
    if not (isinstance(check, bool) or (isinstance(check, str) and check == "full")):
        raise Error(f"check must be True, False or 'full', not {check!r}")
    if not isinstance(metadata, Mapping | None):
        raise Error(f"metadata must be a dict, not {type(metadata).__name__}")

    def export() -> Any:
        from .frontend import export_methods

        return export_methods(model, args, kwargs, dynamic_shapes, shapes)

    return compile_exported(
        export,
        target=target,
        precision=precision,
        precision_overrides=precision_overrides,
        fallback=fallback,
        check=check,
        metadata=metadata,
        qnn_path=qnn_path,
        kernel_libraries=kernel_libraries,
    )


def compile_exported(
    export: Callable[[], Any],
    *,
    target: str | Sequence[str],
    precision: str | Mapping[str, str] | None = None,
    precision_overrides: Mapping[str, str] | None = None,
    fallback: bool = True,
    check: bool | Literal["full"] = False,
    metadata: Mapping[str, Any] | None = None,
    qnn_path: PathLike | None = None,
    kernel_libraries: PathLike | Iterable[PathLike] | None = None,
    on_cpu: Iterable[Placement] = (),
) -> Program:
    """`export` gives the front end's methods, and is slow. `on_cpu` are operators to keep off the accelerator."""
    targets = resolve_targets(target, precision)
    overrides = {} if precision_overrides is None else precision_overrides
    _check_overrides(overrides)
    settings = backend_settings(None, qnn_path, kernel_libraries)
    accelerators = [name for name, _ in targets if name != "cpu"]
    if accelerators:
        # A missing library is reported now, not after a long export.
        _core.probe_qnn(settings, HELPER)

    # Export, conversion and simplification; then partitioning, compiling and checking for each target.
    with progress_bar(3 + 3 * len(targets)) as start:
        start("Exporting")
        methods = export()
        start("Converting")
        from .frontend import Job, build_model

        job = Job(len(accelerators) < len(targets), bool(accelerators), bool(check), settings["kernel_libraries"])
        built = build_model(methods, job, dict(metadata or {}))
        fp32_modules = _fp32_modules(overrides, built.modules)
        options = {
            "fallback": fallback,
            "check": "full" if check == "full" else "quick" if check else "none",
            "fp32_modules": fp32_modules,
            "on_cpu": [
                {"op": record.op, "module": record.module, "source": record.source, "reason": record.reason}
                for record in on_cpu
            ],
        }
        file = built.model.compile(targets, options, settings, HELPER, start)

    program = Program(file, settings)
    for caution in (*built.cautions, *_describe_low_accuracy(program._description)):
        warnings.warn(caution, CompileWarning, stacklevel=3)
    reports = [
        _describe_fallbacks(name, placement_of(program._description, name), fp32_modules) for name in accelerators
    ]
    if any(reports):
        warnings.warn("\n".join(filter(None, reports)), FallbackWarning, stacklevel=3)
    return program

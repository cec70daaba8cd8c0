"""`dragonet.compile`: checks its arguments, then runs the front end and the C++ compiler."""

import contextlib
import dataclasses
import fnmatch
import math
import numbers
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from .. import _core
from .._core import Error
from ..cautions import MOST_LISTED, AccuracyWarning, FallbackWarning, warn
from ..file_kinds import files_of, kind_of
from ..runtime.description import Placement
from ..runtime.executable import Executable
from ..runtime.program import Program
from ..settings import HELPER, OpPackage, PathLike, backend_settings, expect_flags, path_text
from .diagnostics import describe_fallbacks, describe_low_accuracy
from .progress import progress_bar


@dataclasses.dataclass(frozen=True)
class Source:
    """What a front end hands to the compiler."""

    model: _core.Model
    modules: Collection[str]
    cautions: Collection[str] = ()
    calibration: Sequence[tuple[int, Any]] = ()  # For each method that has some: its number, and its calls.
    held_out: int = 0  # How many of the last of those calls the front end has set aside for measuring.
    paths: Sequence[Path] = ()  # The files and folders that were read, which saving must not overwrite.


@dataclasses.dataclass(frozen=True)
class Occasion:
    """What a front end is told."""

    for_cpu: bool
    for_accelerators: bool
    settings: Mapping[str, Any]
    report: Callable[[str, float], None]
    files: contextlib.ExitStack  # Closed once the compile is over.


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


def _resolve_overrides(overrides: object) -> dict[str, str]:
    if not isinstance(overrides, Mapping) or not all(isinstance(pattern, str) for pattern in overrides):
        raise Error("precision_overrides must be a dict such as {'head.*': 'fp32'}")
    resolved = {}
    for pattern, precision in overrides.items():
        try:
            resolved[pattern] = _core.resolve_precision(str(precision))
        except Error as error:
            raise Error(f"precision_overrides for {pattern!r}: {error}") from None
    return resolved


def _by_module(overrides: Mapping[str, str], modules: Collection[str]) -> dict[str, str]:
    """A pattern takes in a module's children too, and the last that matches decides."""
    chosen = {}
    for pattern, precision in overrides.items():
        matched = [
            name for name in modules if fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}.*")
        ]
        if not matched:
            some = ", ".join(sorted(filter(None, modules))[:MOST_LISTED])
            others = f"they include {some}" if some else "this model has no names for its parts, as a .pte has none"
            raise Error(f"precision_overrides has {pattern!r}, which matches no module that runs; {others}")
        chosen.update(dict.fromkeys(matched, precision))
    return dict(sorted(chosen.items()))


def _decibels(min_sqnr: Any) -> float:
    if min_sqnr is None:
        return -1.0  # The compiler's default.
    if isinstance(min_sqnr, bool) or not isinstance(min_sqnr, numbers.Real) or not 0 <= float(min_sqnr) < math.inf:
        raise Error(f"min_sqnr must be a number of decibels such as 25, not {min_sqnr!r}")
    return float(min_sqnr)


def npu_options_of(share_weights: object, shard_bytes: object, online_prepare: bool, tune: bool) -> dict[str, Any]:
    expect_flags(share_weights=False if share_weights is None else share_weights)
    expect_flags(online_prepare=online_prepare, tune=tune)
    options: dict[str, Any] = {
        "share_weights": "where_it_pays" if share_weights is None else "always" if share_weights else "never",
        "online_prepare": online_prepare,
        "tune": tune,
    }
    if shard_bytes is not None:
        if isinstance(shard_bytes, bool) or not isinstance(shard_bytes, int) or not 0 < shard_bytes < 2**32:
            raise Error(f"shard_bytes must be a whole number above 0 and under 4 GB, not {shard_bytes!r}")
        options["shard_bytes"] = shard_bytes
    return options


def expect_check(check: object) -> None:
    if not (isinstance(check, bool) or (isinstance(check, str) and check == "full")):
        raise Error(f"check must be True, False or 'full', not {check!r}")


def _refuse(why: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None and value is not False and (not isinstance(value, Mapping) or value):
            raise Error(f"{name} {why}; leave it out")


def compile(
    model: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    target: str | Sequence[str] | None = None,
    precision: str | Mapping[str, str] | None = None,
    precision_overrides: Mapping[str, str] | None = None,
    calibration: Any = None,
    min_sqnr: float | None = None,
    quick: bool = False,
    dynamic_shapes: Any = None,
    shapes: Any = None,
    fallback: bool = True,
    check: bool | Literal["full"] = True,
    metadata: Mapping[str, Any] | None = None,
    qnn_path: PathLike | None = None,
    kernel_libraries: PathLike | Iterable[PathLike] | None = None,
    op_packages: OpPackage | Iterable[OpPackage] | None = None,
    share_weights: bool | None = None,
    shard_bytes: int | None = None,
    online_prepare: bool = False,
    tune: bool = False,
) -> Program:
    """Compiles a model, which it never modifies, and checks the result against PyTorch or ONNX Runtime.

    Args:
        model: An nn.Module, an ExportedProgram, {"name": (module, args)} for several methods, or the path of a .pt2,
            an .onnx file, ExecuTorch's .pte, or Qualcomm's context binary or DLC.
        args, kwargs: Example inputs. An ExportedProgram or a .pt2 has its own. They are made up for a .pte, and for
            an .onnx file whose shapes are fixed.
        target: "cpu", a SoC such as "SM8650" for its NPU, "SM8650:gpu", or a list for one file that serves them all.
            By default "cpu", unless the model is a file with code for a SoC.
        precision: By default "fp32" on the CPU and "fp16" elsewhere; or "int8", "w8a16", "w4a16" or "w4a8".
            The GPU has "fp16", "hybrid" and "fp32". May be a dict by target.
        precision_overrides: {module_glob: precision}. On the NPU, "fp32" moves those modules to the CPU.
        calibration: An iterable of real input tuples, some 20 or more. For several methods, a dict by method.
            Integers on the NPU need it; without it the CPU rounds activations anew in each call.
        min_sqnr: Decibels that every part of every output must reach against fp32, on calibration inputs that are held
            out. The fewest layers rise in precision until it holds, or else compiling fails. By default 15 where
            anything is quantized; 0 keeps to the named precision, however inaccurate.
        quick: Rounds weights to the nearest step, which takes less time and gives less accuracy.
        dynamic_shapes: As in torch.export. For several methods, a dict by method.
        shapes: Example input tuples whose shapes the NPU compiles. For several methods, a dict by method.
        fallback: True warns when operators leave the accelerator; False makes that an error.
        check: True compares with PyTorch, in part if emulation would take over 10 s; "full" always does it whole.
        metadata: Numbers, text, lists and dicts to store in the file, as `program.metadata`.
        qnn_path: libQnnHtp.so, its folder, or an SDK. By default QNN_SDK_ROOT, else the onnxruntime-qnn package.
        kernel_libraries: Shared libraries with the kernels of the model's custom operators.
        op_packages: QNN's libraries for custom operators, which then stay on the accelerator.
        share_weights: Whether the NPU's methods and shapes hold one copy of their weights; by default, if that saves
            256 KB. Once saved, such a program loads only on a Snapdragon.
        shard_bytes: The most weights in one of the NPU's contexts, by default 1 GB. A larger model gets several.
        online_prepare: Also keeps what any other Snapdragon NPU needs to compile the model itself.
        tune: Compiles the NPU's graphs in several ways, and keeps those that Qualcomm's estimate finds quickest.
    """
    expect_flags(fallback=fallback, quick=quick)
    npu_options = npu_options_of(share_weights, shard_bytes, online_prepare, tune)
    expect_check(check)
    if not isinstance(metadata, Mapping | None):
        raise Error(f"metadata must be a dict, not {type(metadata).__name__}")

    options: dict[str, Any] = {
        "precision": precision,
        "precision_overrides": precision_overrides,
        "min_sqnr": min_sqnr,
        "quick": quick,
        "fallback": fallback,
        "metadata": metadata,
        "qnn_path": qnn_path,
        "kernel_libraries": kernel_libraries,
        "op_packages": op_packages,
        "npu_options": npu_options,
    }
    if kind_of(model) == "onnx":
        from ..frontends.onnx.model import OnnxModel
        from ..frontends.onnx.reading import open_onnx

        source = OnnxModel(open_onnx(model), args, kwargs, dynamic_shapes, shapes)
        return compile_onnx(
            source, target="cpu" if target is None else target, calibration=calibration, check=check, **options
        )

    imported = None
    if kind_of(model):
        from ..frontends.executorch.opening import open_imported

        _refuse(
            "does not apply to a file whose shapes and flat inputs are settled",
            kwargs=kwargs,
            dynamic_shapes=dynamic_shapes,
        )
        named = [] if target is None else [name for name, _ in resolve_targets(target, precision)]
        imported = open_imported(model, named, backend_settings(None, qnn_path, kernel_libraries, op_packages), check)
        calibration = imported.by_method(calibration, "calibration") or None
    if soc := imported and imported.soc:
        _refuse(
            "does not apply to code that came compiled",
            precision=precision,
            precision_overrides=precision_overrides,
            calibration=calibration,
            min_sqnr=min_sqnr,
            shapes=shapes,
            online_prepare=online_prepare,
            tune=tune,
        )
        npu_options["precompiled"], check = True, False

    def export() -> Any:
        from ..frontends.torch import export_methods

        return (
            imported.export(args, shapes) if imported else export_methods(model, args, kwargs, dynamic_shapes, shapes)
        )

    is_file = isinstance(model, str | os.PathLike)
    return compile_exported(
        export,
        paths=lambda: files_of(Path(path_text(model, "model")).absolute()) if is_file else [],
        target=soc or ("cpu" if target is None else target),
        calibration=calibration,
        check=check,
        has_real_inputs=not imported or args is not None or calibration is not None,
        **options,
    )


def compile_exported(
    export: Callable[[], Any],
    *,
    paths: Callable[[], list[Path]] = list,
    calibration: Any = None,
    check: bool | Literal["full"] = False,
    metadata: Mapping[str, Any] | None = None,
    **options: Any,
) -> Program:
    """`export` gives the front end's methods, and is slow. The options are those of `compile_source`."""

    def convert(occasion: Occasion) -> Source:
        report, settings = occasion.report, occasion.settings
        report("Exporting", 0)
        methods = export()
        from ..frontends.torch import Job, build_model, store_calibration

        stored = (
            []
            if calibration is None
            else store_calibration(
                calibration, methods, occasion.files, lambda done: report("Reading calibration", done)
            )
        )
        report("Converting", 0)
        packaged = [op["name"] for package in settings["op_packages"] for op in package["operators"]]
        job = Job(occasion.for_cpu, occasion.for_accelerators, bool(check), settings["kernel_libraries"], packaged)
        built = build_model(methods, job, dict(metadata or {}))
        return Source(built.model, built.modules, built.cautions, stored, paths=paths())

    return compile_source(convert, check=check, **options)


def compile_onnx(
    source: Any,
    *,
    calibration: Any = None,
    check: bool | Literal["full"] = False,
    metadata: Mapping[str, Any] | None = None,
    **options: Any,
) -> Program:
    """`source` is the front end's OnnxModel. The options are those of `compile_source`."""

    def convert(occasion: Occasion) -> Source:
        from ..frontends.onnx.model import ModelBuilder

        report, stored = occasion.report, []
        if calibration is not None:
            stored = [
                (
                    0,
                    source.store_calibration(
                        calibration, occasion.files, lambda done: report("Reading calibration", done)
                    ),
                )
            ]
        report("Converting", 0)
        built = ModelBuilder(source, occasion.for_cpu, occasion.for_accelerators, bool(check))
        built.build(dict(metadata or {}))
        return Source(
            built.model, built.modules, built.cautions, stored, paths=[source.file.path, *source.file.data_files]
        )

    has_real_inputs = not source.is_made_up or calibration is not None
    return compile_source(convert, check=check, has_real_inputs=has_real_inputs, **options)


def compile_source(
    make_source: Callable[[Occasion], Source],
    *,
    target: str | Sequence[str],
    precision: str | Mapping[str, str] | None = None,
    precision_overrides: Mapping[str, str] | None = None,
    min_sqnr: float | None = None,
    quick: bool = False,
    fallback: bool = True,
    check: bool | Literal["full"] = False,
    qnn_path: PathLike | None = None,
    kernel_libraries: PathLike | Iterable[PathLike] | None = None,
    op_packages: OpPackage | Iterable[OpPackage] | None = None,
    npu_options: Mapping[str, Any] | None = None,
    on_cpu: Iterable[Placement] | None = None,
    trace_example: bool = False,
    has_real_inputs: bool = True,
) -> Program:
    """`on_cpu` are operators to keep off the accelerator. `trace_example` measures layers' errors on the example."""
    targets = resolve_targets(target, precision)
    overrides = _resolve_overrides({} if precision_overrides is None else precision_overrides)
    least_decibels = _decibels(min_sqnr)
    settings = backend_settings(None, qnn_path, kernel_libraries, op_packages)
    accelerators = [name for name, _ in targets if name != "cpu"]
    if accelerators:
        # A missing library is reported now, not after a long export.
        _core.probe_qnn(settings, HELPER)

    with progress_bar() as report, contextlib.ExitStack() as files:
        source = make_source(Occasion(len(accelerators) < len(targets), bool(accelerators), settings, report, files))
        chosen = _by_module(overrides, source.modules)
        options = {
            "fallback": fallback,
            "check": "full" if check == "full" else "quick" if check else "none",
            "overrides": [{"module": module, "precision": name} for module, name in chosen.items()],
            "on_cpu": [
                {"op": record.op, "module": record.module, "source": record.source, "reason": record.reason}
                for record in on_cpu or ()
            ],
            "follows_placement": on_cpu is not None,
            "min_sqnr": least_decibels,
            "quick": quick,
            "trace_example": trace_example,
            **(npu_options or {}),
        }
        file, runnable = source.model.compile(
            targets, options, settings, HELPER, report, source.calibration, source.held_out
        )

    program = Program(Executable(file, settings, stand_in=runnable, sources=source.paths))
    description = program.executable.description
    cautions = list(source.cautions)
    if (
        source.calibration
        and precision is None
        and not any(plan["accuracy"]["calls"] for variant in description.variants for plan in variant["plans"])
    ):
        cautions.append("The calibration went unused, as nothing is quantized; pass precision='int8' or 'w8a16' too.")
    for (name, asked), variant in zip(targets, description.variants, strict=True):
        if precision is not None and variant["precision"] != asked and not asked.startswith("fp"):
            cautions.append(f"The model came quantized, so on {name} it stays in {variant['precision']}, not {asked}.")
    for caution in cautions:
        warn(caution)
    for caution in describe_low_accuracy(description, least_decibels) if has_real_inputs else []:
        warn(caution, AccuracyWarning)
    in_fp32 = [module for module, name in chosen.items() if name == "fp32"]
    reports = [describe_fallbacks(name, description.placement(name), in_fp32) for name in accelerators]
    if any(reports):
        warn("\n".join(filter(None, reports)), FallbackWarning)
    return program

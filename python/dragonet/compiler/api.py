"""`dragonet.compile`: chooses the front end for a PyTorch model, an ONNX file or another tool's file."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from .._core import Error
from ..file_kinds import files_of, kind_of
from ..runtime.program import Program
from ..settings import OpPackage, PathLike, path_text
from .compiling import CompileContext, Source, compile_source
from .options import CompileOptions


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
    """Compiles a model, and checks the result against PyTorch or ONNX Runtime. The model is never modified.

    Args:
        model: An nn.Module, an ExportedProgram, {"name": (module, args)} for several methods, or the path of a .pt2,
            an .onnx file, ExecuTorch's .pte, or Qualcomm's context binary or DLC.
        args, kwargs: Example inputs. An ExportedProgram or a .pt2 brings its own. If none are given for a .pte, or
            for an .onnx file with fixed shapes, Dragonet makes some up.
        target: "cpu", a SoC such as "SM8650" for its NPU, "SM8650:gpu", or a list of targets to put in one file.
            The default is "cpu", unless the model is a file that was already compiled for a SoC.
        precision: By default "fp32" on the CPU and "fp16" elsewhere; or "int8", "w8a16", "w4a16" or "w4a8".
            The GPU has "fp16", "hybrid" and "fp32". May be a dict by target.
        precision_overrides: {module_glob: precision}. On the NPU, "fp32" moves those modules to the CPU.
        calibration: An iterable of about 20 or more tuples of real inputs; for several methods, a dict by method.
            Quantizing for the NPU needs it. Without it, the CPU quantizes activations dynamically in each call.
        min_sqnr: The SQNR against fp32, in decibels, that every part of every output must reach on held-out
            calibration inputs. The compiler raises the precision of as few layers as it takes, and fails if that is
            not enough. The default is 15 if anything is quantized; 0 keeps the named precision, however inaccurate.
        quick: Quantizes weights by rounding to nearest instead of with GPTQ, which is faster and less accurate.
        dynamic_shapes: As in torch.export. For several methods, a dict by method.
        shapes: A list of example input tuples. The NPU gets a graph for the shapes of each. For several methods, a
            dict by method.
        fallback: True warns when operators fall back from the accelerator to the CPU; False makes that an error.
        check: True compares the result with PyTorch's, but only in part if emulating the NPU would take over 10 s.
            "full" always compares the whole model, and False skips the check.
        metadata: Numbers, text, lists and dicts to store in the file, as `program.metadata`.
        qnn_path: libQnnHtp.so, its folder, or an SDK. By default QNN_SDK_ROOT, else the onnxruntime-qnn package.
        kernel_libraries: Shared libraries with the CPU kernels of the model's custom operators.
        op_packages: QNN's libraries for custom operators, which then stay on the accelerator.
        share_weights: Whether the NPU's graphs for different methods and shapes share one copy of the weights. By
            default they do if that saves 256 KB. Once saved, such a program loads only on a Snapdragon.
        shard_bytes: The most bytes of weights in one NPU context, by default 1 GB. A larger model gets several.
        online_prepare: Also stores the graph, so that any other Snapdragon can compile it for its own NPU.
        tune: Compiles each NPU graph in several ways, and keeps the fastest by Qualcomm's estimate.
    """
    options = CompileOptions.from_arguments(locals())
    if not isinstance(metadata, Mapping | None):
        raise Error(f"metadata must be a dict, not {type(metadata).__name__}")
    if target is None:
        options = dataclasses.replace(options, target="cpu")

    if kind_of(model) == "onnx":
        from ..frontends.onnx.model import OnnxModel
        from ..frontends.onnx.reading import open_onnx

        source = OnnxModel(open_onnx(model), args, kwargs, dynamic_shapes, shapes)
        return compile_onnx(source, options, calibration, metadata)

    paths = files_of(Path(path_text(model, "model"))) if isinstance(model, str | os.PathLike) else []
    if not kind_of(model):

        def export() -> Any:
            from ..frontends.torch import export_methods

            return export_methods(model, args, kwargs, dynamic_shapes, shapes)

        return compile_exported(export, options, calibration, metadata, paths)

    from ..frontends.executorch.opening import open_imported

    _refuse("does not apply to a file with fixed shapes and flat inputs", kwargs=kwargs, dynamic_shapes=dynamic_shapes)
    imported = open_imported(model, [] if target is None else list(options.targets()), options.settings(), check)
    calibration = imported.by_method(calibration, "calibration") or None
    options = dataclasses.replace(options, has_real_inputs=args is not None or calibration is not None)
    if imported.soc:
        _refuse(
            "does not apply to code that is already compiled",
            precision=precision,
            precision_overrides=precision_overrides,
            calibration=calibration,
            min_sqnr=min_sqnr,
            shapes=shapes,
            online_prepare=online_prepare,
            tune=tune,
        )
        options = dataclasses.replace(options, target=imported.soc, check=False, npu_extras={"precompiled": True})
    return compile_exported(lambda: imported.export(args, shapes), options, calibration, metadata, paths)


def compile_exported(
    export: Callable[[], Any],
    options: CompileOptions,
    calibration: Any = None,
    metadata: Mapping[str, Any] | None = None,
    paths: Sequence[Path] = (),
) -> Program:
    """Compiles the `ExportedMethod`s that `export` returns. Exporting is slow, so it runs under the progress bar."""

    def convert(context: CompileContext) -> Source:
        context.report("Exporting", 0)
        methods = export()
        from ..frontends.torch import Job, build_model, store_calibration

        stored = []
        if calibration is not None:
            progress = functools.partial(context.report, "Reading calibration")
            stored = store_calibration(calibration, methods, context.files, progress)
        context.report("Converting", 0)
        kernels = context.settings["kernel_libraries"]
        packaged = [op["name"] for package in context.settings["op_packages"] for op in package["operators"]]
        job = Job(context.for_cpu, context.for_accelerators, bool(options.check), kernels, packaged)
        built = build_model(methods, job, dict(metadata or {}))
        return Source(built.model, built.modules, built.warnings, stored, paths=paths)

    return compile_source(convert, options)


def compile_onnx(
    source: Any, options: CompileOptions, calibration: Any = None, metadata: Mapping[str, Any] | None = None
) -> Program:
    """Compiles `source`, an `OnnxModel`."""

    def convert(context: CompileContext) -> Source:
        from ..frontends.onnx.model import ModelBuilder

        stored = []
        if calibration is not None:
            progress = functools.partial(context.report, "Reading calibration")
            stored = [(0, source.store_calibration(calibration, context.files, progress))]
        context.report("Converting", 0)
        built = ModelBuilder(source, context.for_cpu, context.for_accelerators, bool(options.check))
        built.build(dict(metadata or {}))
        paths = [source.file.path, *source.file.data_files]
        return Source(built.model, built.modules, built.warnings, stored, paths=paths)

    has_real_inputs = not source.is_made_up or calibration is not None
    return compile_source(convert, dataclasses.replace(options, has_real_inputs=has_real_inputs))

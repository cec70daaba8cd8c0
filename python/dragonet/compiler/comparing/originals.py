"""The model that `compare` compares a program with, whichever front end reads it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from ..._core import Error
from ...file_kinds import kind_of
from ...runtime.program import Program
from ..api import compile_exported, compile_onnx
from ..options import CompileOptions


@dataclasses.dataclass(frozen=True)
class Original:
    call: Any  # The example, as (args, kwargs).
    expected: list[Any]  # The model's outputs for that call.
    compile: Callable[[CompileOptions, Any], Program]  # Takes the options and the calibration.
    # Like `compile`, but makes every layer's result an output, and also returns a Tap for each layer.
    compile_tapped: Callable[[CompileOptions, Any], tuple[Program, list[Any]]]


def _of_pytorch(model: Any, args: Any, kwargs: Any) -> Original:
    from ...frontends.torch import export_methods, taps

    method = export_methods(model, args, kwargs, None, None)[0]

    def compile_tapped(options: CompileOptions, calibration: Any) -> tuple[Program, list[Any]]:
        tapped = taps.tap_layers(method)
        return compile_exported(lambda: [tapped.method], options, calibration), tapped.taps

    whole = functools.partial(compile_exported, lambda: [method])
    return Original(method.example, taps.expected_outputs(method), whole, compile_tapped)


def _of_onnx(path: Any, args: Any, kwargs: Any) -> Original:
    from ...frontends.onnx.model import OnnxModel
    from ...frontends.onnx.reading import open_onnx
    from ...frontends.onnx.reference import Reference
    from ...frontends.torch.taps import Tap

    file = open_onnx(path)
    source = OnnxModel(file, args, kwargs, dynamic_shapes={})
    translation = source.translate(source.example)
    if translation.g.findings.draws:
        raise Error(f"{path} draws random numbers, so its layers cannot be compared; replace those nodes by inputs")

    def compile_tapped(options: CompileOptions, calibration: Any) -> tuple[Program, list[Any]]:
        layers = translation.distinct_layers()
        if not layers:
            raise Error("the model computes no floats from its inputs, so it has no layers to compare")
        dtypes = {layer.name: layer.value.dtype for layer in layers}
        results = Reference(file, {}, list(dtypes)).run(source.example)
        taps = [
            Tap(own.module, own.op, own.source, result.to(own.value.dtype))
            for own, result in zip(layers, results, strict=True)
        ]
        return compile_onnx(
            OnnxModel(file.giving(dtypes), source.example, None, dynamic_shapes={}), options, calibration
        ), taps

    expected = Reference(file, {}).run(source.example)
    return Original((source.example, {}), expected, functools.partial(compile_onnx, source), compile_tapped)


def open_original(model: Any, args: Any, kwargs: Any) -> Original:
    return (_of_onnx if kind_of(model) == "onnx" else _of_pytorch)(model, args, kwargs)

"""Small ONNX files from text, and what ONNX Runtime gives for them."""

import os

import numpy as np
import onnx
import onnx.parser

import dragonet

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def write(folder, text, opset=17, name="model.onnx", **weights):
    """Writes an ONNX file and returns its path. `text` is a graph in ONNX's text syntax, then any functions."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} model {text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), key) for key, array in weights.items()
    )
    onnx.save(model, folder / name)
    return folder / name


def session(path, optimized=False):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def assert_like_onnx_runtime(program, path, calls, decibels=90):
    peer = session(path)
    for call in calls:
        expected = peer.run(None, {port.name: own for port, own in zip(peer.get_inputs(), call, strict=True)})
        results = program(*call)
        for want, got in zip(expected, results if len(expected) > 1 else [results], strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if want.dtype.kind != "f":
                np.testing.assert_array_equal(got, want)
                continue
            error = np.square(got.astype(float) - want).sum()
            assert error <= np.square(want.astype(float)).sum() * 10 ** (-decibels / 10)


def compiled_like_onnx_runtime(path, example, *others, decibels=90, **options):
    program = dragonet.compile(path, example, **options)
    assert_like_onnx_runtime(program, path, [example, *others], decibels)
    return program


def operators(program):
    return [record.op for record in program.placement]

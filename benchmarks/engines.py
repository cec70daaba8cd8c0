"""How each engine converts a model and runs it. Each is imported only in the process that uses it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[], Any]


def dragonet_convert(model: Any, x: Any, path: Path) -> None:
    import dragonet

    dragonet.compile(model, (x,)).save(path)


def dragonet_load(path: Path, x: np.ndarray, threads: int) -> Run:
    import dragonet

    program = dragonet.load(path, threads=threads)
    return lambda: program(x)


def executorch_convert(model: Any, x: Any, path: Path) -> None:
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    lowered = to_edge_transform_and_lower(torch.export.export(model, (x,)), partitioner=[XnnpackPartitioner()])
    path.write_bytes(lowered.to_executorch().buffer)


def executorch_load(path: Path, x: np.ndarray, threads: int) -> Run:
    import torch
    from executorch.extension.pybindings import portable_lib

    portable_lib._unsafe_reset_threadpool(threads)
    module, inputs = portable_lib._load_for_executorch(str(path)), (torch.from_numpy(x),)
    return lambda: module.forward(inputs)[0]


def onnxruntime_convert(model: Any, x: Any, path: Path) -> None:
    import torch

    torch.onnx.export(model, (x,), path, input_names=["x"], external_data=False)


def onnxruntime_load(path: Path, x: np.ndarray, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})[0]


def ncnn_convert(model: Any, x: Any, path: Path) -> None:
    import pnnx

    os.chdir(path.parent)
    pnnx.export(model, f"{path.name}.pt", (x,), fp16=False)


def ncnn_load(path: Path, x: np.ndarray, threads: int) -> Run:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = threads
    for option in (
        "use_fp16_packed",
        "use_fp16_storage",
        "use_fp16_arithmetic",
        "use_bf16_storage",
        "use_vulkan_compute",
    ):
        setattr(net.opt, option, False)
    net.load_param(f"{path}.ncnn.param")
    net.load_model(f"{path}.ncnn.bin")

    def run() -> Any:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x[0]))
            return np.array(extractor.extract("out0")[1])

    return run


ENGINES = {
    "dragonet": (dragonet_convert, dragonet_load),
    "executorch": (executorch_convert, executorch_load),
    "onnxruntime": (onnxruntime_convert, onnxruntime_load),
    "ncnn": (ncnn_convert, ncnn_load),
}

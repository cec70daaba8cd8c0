"""How each engine converts a model and runs it. Each is imported only in the process that uses it.

`convert` is given calibration calls for int8, and None for fp32.
`start` imports the engine, and returns a function that loads a model.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[], Any]
Load = Callable[[Path, Sequence[np.ndarray], int], Run]


def dragonet_convert(model: Any, inputs: Any, calibration: Any, path: Path, floats: str = "fp32") -> None:
    import dragonet

    precision = "int8" if calibration else floats
    dragonet.compile(model, inputs, precision=precision, calibration=calibration, min_sqnr=0).save(path)


def dragonet_start() -> Load:
    import dragonet

    def load(path: Path, inputs: Sequence[np.ndarray], threads: int) -> Run:
        program = dragonet.load(path, threads=threads)
        return lambda: program(*inputs)

    return load


def executorch_convert(model: Any, inputs: Any, calibration: Any, path: Path) -> None:
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    exported = torch.export.export(model, inputs)
    if calibration:
        from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

        config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
        prepared = prepare_pt2e(exported.module(), xnnpack.XNNPACKQuantizer().set_global(config))
        for call in calibration:
            prepared(*call)
        exported = torch.export.export(convert_pt2e(prepared), inputs)
    path.write_bytes(to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch().buffer)


def executorch_start() -> Load:
    import torch
    from executorch.extension.pybindings import portable_lib

    def load(path: Path, inputs: Sequence[np.ndarray], threads: int) -> Run:
        portable_lib._unsafe_reset_threadpool(threads)
        module, tensors = portable_lib._load_for_executorch(str(path)), tuple(map(torch.from_numpy, inputs))
        return lambda: module.forward(tensors)[0]

    return load


def onnxruntime_convert(model: Any, inputs: Any, calibration: Any, path: Path) -> None:
    import torch

    names = [f"in{i}" for i in range(len(inputs))]
    torch.onnx.export(model, inputs, path, input_names=names, external_data=False)
    if not calibration:
        return
    from onnxruntime import quantization

    calls = iter(calibration)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            call = next(calls, None)
            return call and {name: tensor.numpy() for name, tensor in zip(names, call, strict=True)}

    quantization.quantize_static(path, path, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8)


def onnxruntime_start() -> Load:
    import onnxruntime

    def load(path: Path, inputs: Sequence[np.ndarray], threads: int) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        named = {f"in{i}": array for i, array in enumerate(inputs)}
        return lambda: session.run(None, named)[0]

    return load


def ncnn_convert(model: Any, inputs: Any, calibration: Any, path: Path) -> None:
    import pnnx

    if calibration:
        raise NotImplementedError("ncnn's wheel does not have its quantization tools")
    os.chdir(path.parent)
    pnnx.export(model, f"{path.name}.pt", inputs, fp16=False)


def ncnn_start() -> Load:
    import ncnn

    def load(path: Path, inputs: Sequence[np.ndarray], threads: int) -> Run:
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
                for i, array in enumerate(inputs):
                    extractor.input(f"in{i}", ncnn.Mat(array[0]))
                return np.array(extractor.extract("out0")[1])

        return run

    return load


ENGINES = {
    "dragonet": (dragonet_convert, dragonet_start),
    "executorch": (executorch_convert, executorch_start),
    "onnxruntime": (onnxruntime_convert, onnxruntime_start),
    "ncnn": (ncnn_convert, ncnn_start),
}

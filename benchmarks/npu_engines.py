"""How each stack compiles a model for the NPU, with Qualcomm's highest optimisation and all of the SoC's VTCM.

Each function reports whether the whole model runs on the NPU. `calibration` is None for fp16. npu.py runs this file
once for each stack.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))

SOC_IDS = {"SA8255": 52, "SM8650": 57}


def dragonet(model: Any, inputs: Any, calibration: Any, soc: str) -> dict[str, Any]:
    import dragonet
    from support import sqnr

    # The check is off because it compiles single operators too, which the probe would count.
    precision = "int8" if calibration else "fp16"
    options = {"precision": precision, "calibration": calibration, "min_sqnr": 0}
    program = dragonet.compile(model, inputs, target=soc, check=False, **options)
    whole = all(placed.backend == "htp" for placed in program.placement)
    # The emulator is slow, so only the tables of int8 cycles have the accuracy.
    if calibration and soc == "SA8255":
        return {"whole": whole, "decibels": sqnr(model(*inputs), program(*inputs))}
    return {"whole": whole}


def executorch(model: Any, inputs: Any, calibration: Any, soc: str) -> dict[str, Any]:
    import torch
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
    from executorch.backends.qualcomm.utils import utils
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    if calibration:
        quantizer = QnnQuantizer(soc_model=QcomChipset[soc])
        quantizer.set_default_quant_config(QuantDtype.use_8a8w, is_conv_per_channel=True)
        prepared = prepare_pt2e(torch.export.export(model, inputs, strict=False).module(), quantizer)
        for call in calibration:
            prepared(*call)
        model = convert_pt2e(prepared)
    options = utils.generate_htp_compiler_spec(use_fp16=not calibration)
    specs = utils.generate_qnn_executorch_compiler_spec(QcomChipset[soc], options)
    graph = utils.to_edge_transform_and_lower_to_qnn(model, inputs, specs).exported_program().graph
    left = [str(node.target) for node in graph.nodes if node.op == "call_function"]
    return {"whole": not any("aten" in name for name in left)}


def onnxruntime(model: Any, inputs: Any, calibration: Any, soc: str) -> dict[str, Any]:
    import onnx
    import onnxruntime as ort
    import onnxruntime_qnn
    import torch
    from onnxruntime import quantization
    from onnxruntime.quantization.execution_providers import qnn

    names = [f"in{i}" for i in range(len(inputs))]
    torch.onnx.export(model, inputs, "model.onnx", input_names=names, external_data=False)
    if calibration:
        calls = iter(calibration)

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> dict[str, Any] | None:
                call = next(calls, None)
                return call and {name: tensor.numpy() for name, tensor in zip(names, call, strict=True)}

        # This step splits a hardswish in two, which would cost MobileNetV3 a third more.
        if not any(isinstance(module, torch.nn.Hardswish) for module in model.modules()):
            qnn.qnn_preprocess_model("model.onnx", "model.onnx")
        config = qnn.get_qnn_qdq_config(
            "model.onnx", Reader(), weight_type=quantization.QuantType.QInt8, per_channel=True
        )
        quantization.quantize("model.onnx", "model.onnx", config)
    ort.register_execution_provider_library(onnxruntime_qnn.EP_NAME, onnxruntime_qnn.get_library_path())
    options = ort.SessionOptions()
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", "compiled.onnx")
    options.add_provider_for_devices(
        [device for device in ort.get_ep_devices() if device.ep_name == onnxruntime_qnn.EP_NAME][:1],
        {
            "backend_path": f"{os.environ['QNN_SDK_ROOT']}/lib/x86_64-linux-clang/libQnnHtp.so",
            "soc_model": str(SOC_IDS[soc]),
            "vtcm_mb": "8",
            "htp_graph_finalization_optimization_mode": "3",
            "enable_htp_fp16_precision": "1",
        },
    )
    ort.InferenceSession("model.onnx", options)
    # Like Dragonet, it quantizes inputs and dequantizes outputs on the CPU.
    left = {node.op_type for node in onnx.load("compiled.onnx").graph.node}
    return {"whole": left <= {"EPContext", "QuantizeLinear", "DequantizeLinear"}}


ENGINES = {engine.__name__: engine for engine in (dragonet, executorch, onnxruntime)}


def main(engine: str, name: str, precision: str, soc: str) -> None:
    import torch

    import zoo

    model, inputs = zoo.load(name)
    calibration = None
    if precision == "int8":
        photos = inputs[0].is_floating_point()
        calibration = zoo.crops(zoo.CALIBRATION_PHOTOS, 5, inputs[0].shape[-1]) if photos else [inputs]
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        os.chdir(folder)
        facts = ENGINES[engine](model, inputs, calibration, soc)
    with Path(os.environ["PROBE_LOG"]).open("a") as log:
        print(json.dumps(facts), file=log)


if __name__ == "__main__":
    main(*sys.argv[1:])

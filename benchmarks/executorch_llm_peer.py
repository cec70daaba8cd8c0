"""Compiles ExecuTorch's own NPU decoder with seeded weights, while llm_npu.py's probe records the cycles.

The settings are those of Qualcomm's fastest recipe in it: 16-bit activations, an 8-bit cache, the fused masked
softmax, one head at a time, and linear layers as convolutions. The one argument is a `Job` as JSON.
"""

import dataclasses
import importlib.util
import json
import sys
import types
from pathlib import Path
from typing import Any

import torch


@dataclasses.dataclass
class Job:
    width: int
    inner: int
    heads: int
    key_heads: int
    head_size: int
    precision: str
    layers: int
    context: int
    tokens: int
    soc: str
    vocabulary: int = 32  # The vocabulary is tiny, so that the output layer costs nothing.


def skip_package_imports() -> None:
    """Two packages of the examples import modules that the wheel lacks, so empty ones take their places."""
    root = Path(next(iter(importlib.util.find_spec("executorch").submodule_search_locations)))
    for folder in ("examples/models/llama", "examples/qualcomm/oss_scripts/llama"):
        package = types.ModuleType("executorch." + folder.replace("/", "."))
        package.__path__ = [str(root / folder)]
        sys.modules[package.__name__] = package


def decoder(job: Job) -> tuple[torch.nn.Module, tuple[torch.Tensor, ...]]:
    from executorch.backends.qualcomm.utils.utils import convert_linear_to_conv2d
    from executorch.examples.models.llama.model_args import ModelArgs
    from executorch.examples.qualcomm.oss_scripts.llama.model.static_llama import LlamaModel

    config = ModelArgs(
        dim=job.width,
        hidden_dim=job.inner,
        n_heads=job.heads,
        n_kv_heads=job.key_heads,
        head_dim=job.head_size,
        n_layers=job.layers,
        vocab_size=job.vocabulary,
        max_batch_size=1,
        max_seq_len=job.context,
        max_context_len=job.context,
        use_kv_cache=True,
    )
    vars(config).update(ar_len=job.tokens, kv_io_bit_width=8, enable_masked_softmax=True, enable_r3=False)
    model = LlamaModel(config, ar_len=job.tokens)
    tokens, masks, positions, keys, values = model.get_example_inputs()
    for layer in model.layers:
        layer.attention.prepare_attention_conv()
        layer.feed_forward.prepare_feedforward_conv()
    caches = [torch.randn_like(cache) for cache in (*keys, *values)]
    return convert_linear_to_conv2d(model).eval(), (tokens, *masks, positions, *caches)


def quantize(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], job: Job) -> torch.nn.Module:
    from executorch.backends.qualcomm.export_utils import make_quantizer
    from executorch.backends.qualcomm.quantizer.custom_annotation import annotate_kv_8bit
    from executorch.backends.qualcomm.quantizer.quant_recipe import QuantGranularity, QuantRecipe
    from executorch.backends.qualcomm.quantizer.quantizer import QuantDtype
    from torchao.quantization.pt2e import MinMaxObserver, quantize_pt2e

    dtype, granularity, block = {
        "w8a16": (QuantDtype.use_16a8w, QuantGranularity.PER_CHANNEL, None),
        "w4a16": (QuantDtype.use_16a4w_block, QuantGranularity.PER_BLOCK, {"block_size": (1, 32, 1, 1)}),
    }[job.precision]
    recipe = QuantRecipe(dtype, False, MinMaxObserver, QuantGranularity.PER_TENSOR)
    recipe.add_node_target(
        {torch.ops.aten.conv2d.default}, dtype, False, MinMaxObserver, granularity, extra_kwargs=block
    )
    recipe.custom_quant_annotations.append(annotate_kv_8bit)
    quantizer = make_quantizer(soc_model=job.soc)
    quantizer.set_recipe(recipe)
    observed = quantize_pt2e.prepare_pt2e(torch.export.export(model, inputs, strict=True).module(), quantizer)
    observed(*inputs)
    return quantize_pt2e.convert_pt2e(observed)


def lower(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], job: Job) -> None:
    from executorch.backends.qualcomm._passes import TagQuantIO, qnn_pass_manager
    from executorch.backends.qualcomm.builders.utils import is_graph_output
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
    from executorch.backends.qualcomm.utils import constants, utils

    def dtype_at_boundary(node: Any) -> torch.dtype | None:
        """Keeps inputs and outputs quantized: the mask and logits in 16 bits, the caches and their new rows in 8."""
        shape, is_input = list(getattr(node.meta.get("val"), "shape", [])), node.op == "placeholder"
        if not (is_input or is_graph_output(node)):
            return None
        if shape in ([1, 1, job.tokens, job.context], [1, job.tokens, job.vocabulary]):
            return torch.uint16
        slots = job.context - job.tokens if is_input else job.tokens
        is_cache = sorted(shape[-2:]) == sorted([slots, job.head_size]) and (not is_input or "args_" in node.name)
        return torch.uint8 if is_cache else None

    manager = qnn_pass_manager.get_qnn_pass_manager_cls()
    passes = manager.get_capture_program_passes()
    tagging = passes[TagQuantIO]
    tagging[constants.QCOM_PASS_ACTIVATE_KEY] = True
    tagging[constants.QCOM_PASS_ARGS_KWARGS_DEFAULTS_KEY]["get_quant_io_dtype_fn"] = dtype_at_boundary
    specs = utils.generate_qnn_executorch_compiler_spec(
        QcomChipset[job.soc], utils.generate_htp_compiler_spec(use_fp16=False), use_mha2sha=True
    )
    order = manager.get_passes_dependency_for_capture_program()
    utils.to_edge_transform_and_lower_to_qnn(model, inputs, specs, passes_job=passes, dep_table=order)


def main(job: Job) -> None:
    skip_package_imports()
    torch.manual_seed(0)
    with torch.no_grad():
        model, inputs = decoder(job)
        quantized = quantize(model, inputs, job)
    lower(quantized, inputs, job)


if __name__ == "__main__":
    main(Job(**json.loads(sys.argv[1])))

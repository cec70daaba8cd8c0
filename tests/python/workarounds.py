"""A reproducer for each fault in src/backends/qnn/compile/workarounds.h. The reference is eager PyTorch.

A reproducer takes `qnn_path`, and raises if the NPU's result is wrong. The compiler's own check is off throughout,
since it would hide a fault by moving the operator to the CPU.
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import dragonet
from dragonet import _core, settings
from support import NPU, Net, compile_quietly, side_by_side, sqnr

Case = tuple[Any, tuple[int, ...]]  # A layer or a function, and the shape of its input.
Reproducer = Callable[[str | None], None]

LEAST_DECIBELS = {"fp16": 35, "int8": 18, "w8a16": 18, "w4a16": 15}


def compile_unchecked(
    model: nn.Module, inputs: tuple[torch.Tensor, ...], qnn_path: str | None, precision: str = "fp16"
) -> dragonet.Program:
    options = {} if precision == "fp16" else {"calibration": [inputs], "quick": True, "min_sqnr": 0}
    return compile_quietly(
        model, inputs, target=NPU, precision=precision, fallback=False, check=False, qnn_path=qnn_path, **options
    )


@functools.cache
def primer(qnn_path: str | None) -> Callable[[], object]:
    """Returns a function that fills the emulator's memory, whose initial zeros would hide a read of stale data."""
    zeros = torch.zeros(1, 64, 64, 128)
    return functools.partial(compile_unchecked(Net(lambda x: (x + 77.7).square()), (zeros,), qnn_path), zeros)


def layers(precision: str, *cases: Case, least: float | None = None, values: Any = None) -> Reproducer:
    """Runs the cases side by side. `values` maps normally distributed inputs to those that show the fault."""

    def reproduce(qnn_path: str | None) -> None:
        modules = [(layer if isinstance(layer, nn.Module) else Net(layer), shape) for layer, shape in cases]
        model, inputs = side_by_side(modules)
        inputs = tuple(map(values, inputs)) if values else inputs
        dirty_memory = primer(qnn_path)
        program = compile_unchecked(model, inputs, qnn_path, precision)
        dirty_memory()
        with torch.no_grad():
            decibels = [sqnr(*pair) for pair in zip(model(*inputs), program(*inputs), strict=True)]
        assert min(decibels) >= (least or LEAST_DECIBELS[precision]), f"the cases give {[f'{d:.0f}' for d in decibels]}"

    return reproduce


def then_linear(move: Callable[[torch.Tensor], torch.Tensor], shape: tuple[int, ...]) -> Case:
    """The linear layer keeps a data movement quantized, and its last axis last."""
    return Net(lambda m, x: m.fc(move(x)), fc=nn.Linear(move(torch.zeros(shape)).shape[-1], 8)), shape


def with_bias_of_ones(layer: nn.Conv2d) -> nn.Conv2d:
    nn.init.ones_(layer.bias)
    return layer


def unchecked_index(qnn_path: str | None) -> None:
    model, x, outside = Net(lambda x, i: x.scatter(0, i, 1.0)), randn(6), torch.tensor([6])
    program = compile_unchecked(model, (x, torch.tensor([1])), qnn_path)
    with pytest.raises(RuntimeError, match="out of bounds"):
        model(x, outside)
    with pytest.raises(dragonet.Error, match="an index is out of range"):
        program(x, outside)


def right_or_refused(function: Callable[[torch.Tensor], torch.Tensor], value: float) -> Reproducer:
    """Compiles for ordinary inputs, and then passes an extreme one. A guard may refuse that call."""

    def reproduce(qnn_path: str | None) -> None:
        program, x = compile_unchecked(Net(function), (randn(16).abs() + 1,), qnn_path), torch.full((16,), value)
        try:
            result = program(x)
        except dragonet.Error as error:
            assert "is out of range" in str(error)
        else:
            assert sqnr(function(x), result) >= LEAST_DECIBELS["fp16"], f"{value} gives {result[0]}"

    return reproduce


def mismatched_shapes(qnn_path: str | None) -> None:
    """Lowering never writes such a graph, so this one goes straight to the helper process."""
    shapes = [[2, 3], [2, 5], [2, 3]]
    with pytest.raises(RuntimeError, match="must match"):
        randn(shapes[0]) + randn(shapes[1])
    graph = {
        "tensors": [{"shape": shape} for shape in shapes],
        "operators": [{"type": "ElementWiseAdd", "inputs": [0, 1], "outputs": [2]}],
        "inputs": [0, 1],
        "outputs": [2],
    }
    request = {
        "settings": settings.backend_settings(qnn_path=qnn_path),
        "soc": NPU,
        "graphs": [graph],
        "names": ["g0"],
        "validates": _core.works_around("mismatched_shapes"),
    }
    with pytest.raises(dragonet.Error, match="Qualcomm's library"):
        _core.call_helper("qnn-compile", request, [], 60, settings.HELPER)


def paged_attention(qnn_path: str | None) -> None:
    """Runs 16 tokens at a time through a decoder layer with three heads, each as wide as one tile of values."""
    # Importing transformers is slow, and only this reproducer needs it.
    from test_llm_integer_attention import calm_checkpoint

    sizes = {"num_hidden_layers": 1, "num_attention_heads": 3, "num_key_value_heads": 3, "head_dim": 64}
    with tempfile.TemporaryDirectory() as folder:
        reference = calm_checkpoint(Path(folder), "qwen3", **sizes)
        options = {"context": 300, "quick": True, "check": False, "fallback": False, "qnn_path": qnn_path}
        session = dragonet.llm.compile(folder, target=NPU, **options).program.session()
    ids = torch.randint(5, 512, (32,))
    with torch.no_grad():
        embeddings, exact = reference.model.embed_tokens(ids), reference.model(ids[None]).last_hidden_state[0]
    # The second call reads from the cache what the first one wrote.
    for start in (0, 16):
        rows = slice(start, start + 16)
        decibels = sqnr(exact[rows], session["layers"](embeddings[rows], torch.tensor(start)))
        assert decibels > 20, f"position {start} gives {decibels:.0f} dB"


def reproducers() -> dict[str, Reproducer]:
    """Returns each workaround's reproducer, with the same weights every time."""
    torch.manual_seed(0)
    conv, transposed, chain, average, maximum = nn.Conv2d, nn.ConvTranspose2d, nn.Sequential, nn.AvgPool2d, nn.MaxPool2d
    crops = [lambda x: x[:, :, 1:], lambda x: x[..., 1:], lambda x: x[:, :, 2:-2, 3:]]
    return {
        "window_in_padding": layers("fp16", (conv(8, 8, 3, padding=3), (1, 8, 12, 10))),
        "lone_row_beside_bias": layers(
            "fp16",
            (conv(8, 8, (1, 3), 2, (3, 0), groups=8), (2, 8, 3, 7)),
            (conv(32, 32, 1, (3, 1), (3, 0), groups=32), (2, 32, 3, 7)),
        ),
        "stride_of_one_window": layers("fp16", (conv(8, 8, (1, 3), (2, 1), (0, 1)), (1, 8, 1, 32))),
        "dilated_single_tap": layers(
            "fp16",
            (conv(8, 8, (9, 1), 1, (4, 0), (1, 2), 8), (1, 8, 24, 8)),
            (conv(8, 8, (1, 3), 1, (0, 1), (4, 1)), (1, 8, 1, 16)),
        ),
        "wide_dilation_bias": layers("fp16", (with_bias_of_ones(conv(2048, 4, 3, 1, 18, 18)), (1, 2048, 20, 20))),
        "folded_row_padding": layers("fp16", (nn.Conv1d(8, 8, 5, padding=2), (1, 8, 8))),
        "strided_depthwise": layers(
            "fp16",
            (conv(40, 40, 1, (2, 1), groups=40), (1, 40, 9, 16)),
            (conv(3, 3, 9, (1, 2), 4, groups=3), (1, 3, 16, 16)),
            (conv(32, 32, 9, 2, 4, groups=32), (1, 32, 16, 16)),
        ),
        "dilated_depthwise": layers("fp16", (conv(8, 8, (9, 7), 1, (8, 6), 2, 8), (1, 8, 20, 20))),
        "large_integer_depthwise": layers("int8", (conv(3, 3, 9, (1, 2), 4, groups=3), (1, 3, 16, 16))),
        # Whether this fault shows depends on the rest of the graph, so it takes several cases.
        "padded_1x1_depthwise": layers(
            "w8a16",
            *(
                (conv(32, 32, 1, 1, (rows, 0), groups=32), (1, 32, side, side))
                for rows in (1, 2, 3, 5, 7)
                for side in (16, 8)
            ),
        ),
        "crop_before_conv": layers(
            "fp16",
            *((chain(conv(4, 4, 3, padding=1), Net(crop), conv(4, 4, 3)), (1, 4, 12, 14)) for crop in crops),
            *(
                (chain(conv(4, 4, 3, padding=1), Net(crop), transposed(4, 4, (3, 1), 2, (0, 1))), (1, 4, 12, 14))
                for crop in crops
            ),
        ),
        "transposed_conv_gaps": layers(
            "fp16", (transposed(4, 6, 2, 3), (1, 4, 7, 6)), (transposed(4, 6, 3, 2, 3), (1, 4, 7, 6))
        ),
        "pool_starts_in_padding": layers(
            "fp16", (maximum(2, 2, 1), (1, 8, 12, 10)), (average(2, 2, 1), (1, 8, 12, 10))
        ),
        "pool_of_one_pixel_axis": layers("fp16", (maximum((3, 7), 2, 1), (2, 40, 1, 24))),
        "padded_pool_skips_pixels": layers(
            "fp16", (maximum((9, 1), 2, (4, 0)), (1, 1, 8, 5)), (maximum((3, 1), 2, (1, 0)), (1, 1, 2, 128))
        ),
        "average_of_one_channel": layers("fp16", (average(3, 1), (2, 1, 27, 11))),
        "average_of_one_column": layers("fp16", (average((3, 1), 1), (2, 3, 8, 1)), (average((2, 1)), (1, 8, 16, 1))),
        "fp16_average_window": layers("fp16", (average(9, 1, 4), (1, 8, 7, 7)), (average((2, 7), 1), (1, 8, 16, 14))),
        "integer_average_edges": layers("int8", (average(3, 2, (1, 0)), (2, 8, 4, 4))),
        "last_axis_pad": layers("fp16", (lambda x: F.pad(x.exp(), (0, 1)), (3, 3, 3))),
        "trailing_constant": layers(
            "int8",
            then_linear(lambda x: F.pad(x, (0, 1)), (1, 7, 9, 4)),
            then_linear(lambda x: F.pad(x, (0, 3)), (1, 7, 9, 4)),
        ),
        "narrow_gather": layers("int8", then_linear(lambda x: x.flip(0), (64, 16))),
        "unchecked_index": unchecked_index,
        "exp_range": layers("fp16", (torch.exp, (8, 32)), values=lambda x: -x.abs() * 100),
        "log_of_zero": right_or_refused(torch.log, 0.0),
        "negative_base": layers("fp16", (lambda x: x**3, (8, 32)), (lambda x: x**4, (8, 32))),
        "divisor_range": right_or_refused(lambda x: x / x, 2.0**-20),
        "fused_tanh": layers(
            "fp16", (chain(conv(8, 8, 1, bias=False), nn.Tanh()), (1, 8, 8, 8)), values=lambda x: x / 300, least=45
        ),
        "imprecise_activation": layers("fp16", (torch.sigmoid, (8, 32)), values=lambda x: x / 4 - 7),
        "fixed_output_range": layers(
            "int8", (torch.sigmoid, (8, 32)), (torch.tanh, (8, 32)), (nn.Softmax(-1), (32, 4)), values=lambda x: x / 2
        ),
        "tall_silu": layers(
            "w8a16",
            (chain(conv(32, 32, 1), nn.SiLU()), (1, 32, 10, 10)),
            (chain(conv(32, 32, 1), nn.SiLU()), (2, 32, 33, 8)),
            (chain(nn.Linear(16, 16), Net(lambda x: x.sigmoid() * x)), (9, 64, 16)),
        ),
        "added_zeros": layers("int8", (Net(lambda m, x: (x + m.zeros).relu(), zeros=torch.zeros(4, 8)), (4, 8))),
        "wide_log_softmax": layers("fp16", (nn.LogSoftmax(-1), (8, 32)), values=lambda x: x * 100),
        "rms_norm_axes": layers("fp16", (nn.RMSNorm(16), (1, 9, 1, 16)), (nn.RMSNorm(16), (1, 4, 32, 16))),
        "block_fully_connected": layers("w4a16", (nn.Linear(1024, 512), (1, 1024))),
        "implicit_transposes": layers("int8", (lambda x: x @ x, (2, 16, 16))),
        "concat_of_16_rows": paged_attention,
        "single_tile_page": paged_attention,
        "mismatched_shapes": mismatched_shapes,
    }

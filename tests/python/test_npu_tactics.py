"""Each tactic applies where it should, and gives PyTorch's result at the edges of its condition."""

import math
import tempfile
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

from descriptions import read_description
from support import Net, compile_quietly, side_by_side, sqnr

# Unlike for a phone's SoC, Qualcomm's compiler estimates cycles for this one.
SOC = "SA8255"
LEAST_DECIBELS = {"fp16": 50, "int8": 29, "w8a16": 42}
QUANTIZED_ELEMENTS = {"int8": "fixed8", "w8a16": "fixed16"}
in_each_precision = pytest.mark.parametrize("precision", ["fp16", "int8", "w8a16"])


def compiled(model, inputs, precision, **options):
    """Compiles without the compiler's check, which would hide a wrong lowering, and compares with eager PyTorch."""
    calibration = None if precision == "fp16" else [inputs]
    program = compile_quietly(
        model, inputs, target=SOC, precision=precision, calibration=calibration, fallback=False, check=False, **options
    )
    with torch.no_grad():
        decibels = sqnr(model(*inputs), program(*inputs))
    assert decibels > LEAST_DECIBELS[precision]
    # The compiler's simulation knows nothing of lowering, so lowering must lose little beyond what it predicts.
    assert precision == "fp16" or decibels > min(program.sqnr_db - 3, 40)
    return program


def cycles(program):
    return program.executable.description.variants[0]["backends"][0]["summary"]["costs"][0]["cycles"]


def operator_list(model, inputs, precision):
    """Returns the graph that Qualcomm's compiler is given, after checking the model's results."""
    program = compiled(model, inputs, precision, quick=True, min_sqnr=0, online_prepare=True)
    with tempfile.TemporaryDirectory() as folder:
        program.save(path := Path(folder, "model.dgn"))
        return read_description(path)["variants"][0]["backends"][0]["data"]["lists"][0]


def results_of(kind, listed):
    return [listed["tensors"][op["outputs"][0]] for op in listed["operators"] if op["type"] == kind]


@in_each_precision
def test_stems(precision):
    every = ("fp16", "int8", "w8a16")
    # The last column has the precisions in which 2 x 2 pixels become channels. Only 16 bits pad an odd image for that.
    settings = [
        (1, 3, (20, 24), 7, 2, 3, every), (2, 3, (16, 16), 3, 2, 1, every), (1, 3, (19, 19), 3, 2, 0, ["w8a16"]),
        (1, 4, (17, 20), 5, 2, 2, ["w8a16"]), (1, 1, (15, 15), 2, 2, 0, []), (1, 2, (16, 18), (4, 3), 2, (1, 0), every),
        (1, 3, (24, 24), 4, 4, 0, ["int8"]), (1, 3, (31, 31), 11, 4, 2, []), (1, 3, (8, 8), 3, 2, 2, every),
        (1, 3, (2, 2), 7, 2, 3, []), (1, 3, (20, 2), (3, 1), 2, 1, []), (1, 2, (20, 2), (4, 1), 2, (2, 1), []),
    ]  # fmt: skip
    cases = [
        (nn.Conv2d(channels, 8, kernel, stride, padding), (batch, channels, *size))
        for batch, channels, size, kernel, stride, padding, _ in settings
    ]
    listed = operator_list(*side_by_side(cases), precision)
    assert [result["shape"] for result in results_of("SpaceToDepth", listed)] == [
        [batch, (height + 1) // 2, (width + 1) // 2, 4 * channels]
        for batch, channels, (height, width), *_, folded in settings
        if precision in folded
    ]


@in_each_precision
def test_dilations(precision):
    def convs(*settings):
        return [
            (nn.Conv2d(channels, 8, 3, 1, padding, dilation, groups), (batch, channels, *size))
            for batch, channels, size, padding, dilation, groups in settings
        ]

    in_phases = convs(
        (1, 8, (12, 12), 2, 2, 1), (2, 8, (13, 15), 2, 2, 1), (1, 8, (24, 19), 0, (4, 3), 1), (1, 8, (14, 14), 2, 2, 8)
    )
    with_idle_taps = convs((1, 8, (6, 12), 8, 8, 1), (1, 8, (5, 5), 6, 6, 8), (1, 8, (1, 9), 1, 1, 1))
    # With 512 channels, one window's input is exactly the 1 MB beyond which fp16 adds up a convolution for each tap.
    whole = convs((1, 512, (14, 20), 12, 12, 1))
    by_taps = convs((1, 520, (14, 20), 12, 12, 1), (1, 520, (28, 14), (6, 13), 12, 1))
    listed = operator_list(*side_by_side(in_phases + with_idle_taps + whole + by_taps), precision)
    batches = [result["shape"][0] for result in results_of("SpaceToBatch", listed)]
    assert batches == ([] if precision == "fp16" else [4, 8, 12, 4])
    kernels = [listed["tensors"][op["inputs"][1]]["shape"][:2] for op in listed["operators"] if "Conv2d" in op["type"]]
    assert kernels[4:8] == [[1, 3], [1, 1], [1, 3], [3, 3]]
    assert kernels[8:] == ([[1, 1]] * 18 if precision == "fp16" else [[3, 3]] * 2)


class Block(nn.Module):
    def __init__(self, kind, width=64, heads=4):
        super().__init__()
        self.kind, self.heads = kind, heads
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x, mask):
        q, k, v = (layer(x).unflatten(-1, (self.heads, -1)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        if self.kind == "by hand":
            y = (q @ k.transpose(2, 3) * 0.25 + mask).softmax(-1) @ v
        elif self.kind == "grouped":
            y = F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], is_causal=True, enable_gqa=True)
        else:
            y = F.scaled_dot_product_attention(q, k, v, mask)
        x = x + self.out(y.transpose(1, 2).flatten(2)) + mask.amax() * 0
        return x + self.mlp(x)


@in_each_precision
@pytest.mark.parametrize(("kind", "batch", "tokens"), [("fused", 1, 37), ("by hand", 2, 35), ("grouped", 1, 41)])
def test_attention_over_any_number_of_tokens(kind, batch, tokens, precision):
    model = Net(lambda m, x, mask: [(y := m.a(x, mask)).mean(1), m.b(y, mask)[:, -1]], a=Block(kind), b=Block(kind))
    compiled(model, (randn(batch, tokens, 64), randn(batch, 4 if batch == 1 else 1, tokens, tokens)), precision)


@pytest.mark.parametrize(
    ("kind", "batch", "tokens", "precision"),
    [("fused", 1, 37, "int8"), ("by hand", 2, 35, "w8a16"), ("grouped", 1, 41, "fp16")],
)
def test_attention_is_split_by_head_and_padded_to_a_multiple_of_8(kind, batch, tokens, precision):
    # The narrower blocks of the test above would not repay the copies that padding takes.
    model = Net(lambda m, x, mask: m.b(m.a(x, mask), mask), a=Block(kind, 128), b=Block(kind, 128))
    inputs = randn(batch, tokens, 128), randn(batch, 4 if batch == 1 else 1, tokens, tokens)
    listed, padded = operator_list(model, inputs, precision), math.ceil(tokens / 8) * 8
    # Each of the two blocks has 4 heads.
    assert [result["shape"] for result in results_of("Softmax", listed)] == [[batch, 1, padded, tokens]] * 8
    assert {result["shape"][0] for result in results_of("FullyConnected", listed)} == {batch * padded}


def test_a_length_just_under_a_multiple_of_8_costs_about_as_much():
    model = Net(lambda m, x: m.b(m.a(x, x[0, 0, 0]), x[0, 0, 0]), a=Block("by hand", 128), b=Block("by hand", 128))
    odd, even = (cycles(compiled(model, (randn(1, tokens, 128),), "int8", quick=True)) for tokens in (101, 104))
    assert odd < 1.3 * even


@in_each_precision
def test_grouped_convolutions_are_plain_ones_of_64_outputs(precision):
    cases = [
        (nn.Conv2d(104, 104, 3, 1, 1, groups=13), (1, 104, 7, 7)),
        (nn.Sequential(nn.Conv2d(120, 120, 3, 2, 1, groups=5), nn.ReLU()), (2, 120, 6, 9)),
        (nn.Conv2d(12, 72, 1, groups=3), (1, 12, 5, 5)),
        (nn.Conv2d(80, 10, (1, 3), groups=10), (1, 80, 4, 8)),
    ]
    widths = [result["shape"][3] for result in results_of("Conv2d", operator_list(*side_by_side(cases), precision))]
    assert widths == [64, 40, 64, 56, 64, 8, 10]


def test_wide_and_odd_stems_are_two_strips():
    cases = [
        (nn.Conv2d(3, 8, kernel, stride, padding), (1, 3, *size))
        for size, kernel, stride, padding in [
            ((11, 299), 3, 2, 0), ((8, 256), 7, 2, 3), ((9, 101), 3, 2, 1), ((19, 227), 11, 4, 2), ((8, 320), 4, 4, 0),
            ((6, 250), 6, 2, 2), ((9, 98), 5, 2, 2),
        ]
    ]  # fmt: skip
    assert len(results_of("SpaceToDepth", operator_list(*side_by_side(cases), "int8"))) == 2 * len(cases)


@in_each_precision
def test_a_shuffle_of_channels_moves_no_axes(precision):
    def body(m, x):
        def shuffled(y, groups):
            return y.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2)

        kept, changed = shuffled(m.a(x), 2).chunk(2, 1)
        return m.c(shuffled(torch.cat([kept, m.b(changed)], 1), 5))

    model = Net(body, a=nn.Conv2d(8, 70, 1), b=nn.Conv2d(35, 35, 1), c=nn.Conv2d(70, 8, 1))
    # Only the input and the output are transposed.
    assert len(results_of("Transpose", operator_list(model, (randn(2, 8, 5, 6),), precision))) == 2


def test_an_upsampled_output_is_two_matmuls():
    cases = [
        (nn.Upsample(size, mode="bilinear", align_corners=corners), shape)
        for shape, size, corners in [
            ((1, 5, 8, 12), (64, 96), False), ((2, 3, 9, 11), (31, 50), True), ((1, 1, 10, 8), (25, 17), False),
        ]
    ]  # fmt: skip
    listed = operator_list(*side_by_side(cases), "int8")
    assert results_of("ResizeBilinear", listed) == []
    assert len(results_of("Conv2d", listed) + results_of("FullyConnected", listed)) == 2 * len(cases)


@pytest.mark.parametrize("precision", ["int8", "w8a16"])
def test_averages_follow_a_convolution_to_fewer_channels(precision):
    def gated(m, x):
        return x * m.up(F.silu(m.down(F.adaptive_avg_pool2d(x, 1)))).sigmoid()

    def pooled(counts):
        return nn.Sequential(nn.AvgPool2d(3, 1, 1, count_include_pad=counts), nn.Conv2d(64, 16, 1), nn.ReLU())

    gate = Net(gated, down=nn.Conv2d(64, 8, 1), up=nn.Conv2d(8, 64, 1))
    cases = [(pooled(True), (1, 64, 9, 7)), (pooled(False), (1, 64, 9, 7)), (gate, (1, 64, 14, 14))]
    listed = operator_list(*side_by_side(cases), precision)
    averages = [
        result for kind in ("DepthWiseConv2d", "PoolAvg2d", "ReduceMean") for result in results_of(kind, listed)
    ]
    assert [result["shape"][3] for result in averages] == [16, 16, 8]


def test_a_narrow_bottleneck_joins_the_next_convolution():
    model = nn.Sequential(nn.Conv2d(32, 16, 1), nn.Conv2d(16, 48, 1), nn.ReLU()).eval()
    assert len(results_of("Conv2d", operator_list(model, (randn(1, 32, 32, 32),), "int8"))) == 1


def test_a_layer_scale_folds_through_a_transposition():
    model = Net(lambda m, x: m.gains * m.fc(x).permute(0, 3, 1, 2), fc=nn.Linear(6, 6), gains=randn(6, 1, 1))
    assert results_of("ElementWiseMultiply", operator_list(model, (randn(1, 6, 6, 6),), "fp16")) == []


def test_silu_in_16_bits_is_fused_in_bands():
    model = nn.Sequential(nn.Conv2d(8, 40, 1), nn.SiLU(), nn.Conv2d(40, 8, 3), nn.SiLU()).eval()
    listed = operator_list(model, (randn(2, 8, 20, 11),), "w8a16")
    assert [result["shape"][1] for result in results_of("Sigmoid", listed)] == [8, 8, 4, 8, 8, 2]
    assert results_of("Convert", listed) == []


@pytest.mark.parametrize("precision", ["int8", "w8a16"])
def test_one_pixel_padded_onto_the_last_axis(precision):
    cases = [
        (Net(lambda x, pad=pad, value=value: F.pad(x.abs() + 1, pad, value=value)), shape)
        for shape in [(1, 3, 20, 31), (1, 8, 8, 32), (2, 5, 7), (9, 63)]
        for pad, value in [((0, 1), 0), ((0, 1, 0, 1), 0), ((1, 1), 2.5)]
    ]
    model, inputs = side_by_side(cases)
    listed = operator_list(model, inputs, precision)
    assert results_of("Gather", listed) == results_of("Pad", listed) == []
    assert {result.get("element") for result in results_of("Concat", listed)} == {QUANTIZED_ELEMENTS[precision]}


@pytest.mark.parametrize("tokens", [16, 35])
def test_heads_are_slices_of_a_joint_projection_and_stay_in_16_bits(tokens):
    def body(m, x):
        q, k, v = m.qkv(x).reshape(2, tokens, 3, 4, 16).permute(2, 0, 3, 1, 4)
        return m.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))

    model = Net(body, qkv=nn.Linear(64, 192), out=nn.Linear(64, 64))
    listed = operator_list(model, (randn(2, tokens, 64),), "int8")
    assert [result.get("element") for result in results_of("MatMul", listed)] == ["fixed16"] * 8
    # Only each head's keys are transposed.
    assert len(results_of("Transpose", listed)) == 4


def test_memory_bound_convolutions_use_optimisation_level_2():
    def level(channels):
        model, inputs = nn.Conv2d(channels, channels, 3).eval(), (randn(1, channels, 3, 3),)
        return operator_list(model, inputs, "int8").get("optimization", 3)

    assert (level(64), level(928)) == (3, 2)


def test_tuning_finds_fewer_cycles():
    # Qualcomm's optimisation level 2 suits this model better than level 3.
    layers = nn.Conv2d(3, 64, 7, 2, 3), nn.MaxPool2d(3, 2), nn.Conv2d(64, 64, 3), nn.Conv2d(64, 64, 3, 2)
    model, inputs = nn.Sequential(*layers).eval(), (randn(1, 3, 128, 128),)
    tuned, untuned = (cycles(compiled(model, inputs, "int8", quick=True, tune=tune)) for tune in (True, False))
    assert tuned < untuned

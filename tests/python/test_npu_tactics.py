"""The ways of lowering that suit the NPU give PyTorch's result, at the edges of where each applies."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

from support import Net, compile_quietly, side_by_side, sqnr

# It has cycle counts of its own.
SOC = "SA8255"
in_each_precision = pytest.mark.parametrize("precision", ["fp16", "int8", "w8a16"])


def compiled(model, inputs, precision, **options):
    """Without the check, which would hide a wrong lowering by rerouting it."""
    calibration = None if precision == "fp16" else [inputs]
    program = compile_quietly(
        model, inputs, target=SOC, precision=precision, calibration=calibration, fallback=False, check=False, **options
    )
    with torch.no_grad():
        # Integers are held to their simulation, which knows nothing of lowering.
        assert sqnr(model(*inputs), program(*inputs)) > (50 if precision == "fp16" else min(program.sqnr_db - 3, 40))
    return program


def cycles(program):
    return program._description["variants"][0]["backends"][0]["summary"]["costs"][0]["cycles"]


@in_each_precision
def test_stems(precision):
    cases = [
        (nn.Conv2d(channels, 8, kernel, stride, padding), (batch, channels, *size))
        for batch, channels, size, kernel, stride, padding in [
            (1, 3, (20, 24), 7, 2, 3), (2, 3, (16, 16), 3, 2, 1), (1, 3, (19, 19), 3, 2, 0), (1, 4, (17, 20), 5, 2, 2),
            (1, 1, (15, 15), 2, 2, 0), (1, 2, (16, 18), (4, 3), 2, (1, 0)), (1, 3, (24, 24), 4, 4, 0),
            (1, 3, (31, 31), 11, 4, 2), (1, 3, (8, 8), 3, 2, 2), (1, 3, (2, 2), 7, 2, 3),
            (1, 3, (20, 2), (3, 1), 2, 1), (1, 2, (20, 2), (4, 1), 2, (2, 1)),
        ]
    ]  # fmt: skip
    compiled(*side_by_side(cases), precision)


@in_each_precision
def test_dilations(precision):
    cases = [
        (nn.Conv2d(channels, 8, 3, 1, padding, dilation, groups), (batch, channels, *size))
        for batch, channels, size, padding, dilation, groups in [
            (1, 8, (12, 12), 2, 2, 1), (2, 8, (13, 15), 2, 2, 1), (1, 8, (24, 19), 0, (4, 3), 1),
            (1, 8, (6, 12), 8, 8, 1), (1, 8, (5, 5), 6, 6, 8), (1, 8, (1, 9), 1, 1, 1), (1, 512, (14, 20), 12, 12, 1),
            (1, 512, (28, 14), (6, 13), 12, 1), (1, 8, (14, 14), 2, 2, 8),
        ]
    ]  # fmt: skip
    compiled(*side_by_side(cases), precision)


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


def test_a_length_just_under_a_multiple_of_8_costs_about_as_much():
    model = Net(lambda m, x: m.b(m.a(x, x[0, 0, 0]), x[0, 0, 0]), a=Block("by hand", 128), b=Block("by hand", 128))
    odd, even = (cycles(compiled(model, (randn(1, tokens, 128),), "int8", quick=True)) for tokens in (101, 104))
    assert odd < 1.3 * even


def test_tuning_finds_fewer_cycles():
    # Qualcomm's second level of optimisation suits this better than its third.
    layers = nn.Conv2d(3, 64, 7, 2, 3), nn.MaxPool2d(3, 2), nn.Conv2d(64, 64, 3), nn.Conv2d(64, 64, 3, 2)
    model, inputs = nn.Sequential(*layers).eval(), (randn(1, 3, 128, 128),)
    tuned, untuned = (cycles(compiled(model, inputs, "int8", quick=True, tune=tune)) for tune in (True, False))
    assert tuned < untuned

"""Seeded graphs of mixed operators, shapes, paddings, layouts and fan-out."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import dragonet
from support import NPU, assert_agrees, assert_right, compile_quietly


def _conv(rng, x):
    channels = x.shape[1]
    groups = rng.choice([1, 1, channels])
    kernel = (rng.choice([1, 2, 3]), rng.choice([1, 3, 3]))
    kind = rng.choice([nn.Conv2d, nn.Conv2d, nn.ConvTranspose2d])
    padding = (rng.randint(0, 3), rng.randint(0, 2))
    return kind(
        channels,
        groups * rng.choice([1, 3, 16] if groups == 1 else [1]),
        kernel,
        rng.randint(1, 2),
        padding,
        groups=groups,
        dilation=rng.choice([1, 1, 2]),
    )


def _batch_norm(rng, x):
    norm = nn.BatchNorm2d(x.shape[1])
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return norm


def _window(rng, x):
    pool = rng.choice([nn.MaxPool2d, nn.AvgPool2d])(
        rng.randint(2, 3), rng.randint(1, 2), rng.randint(0, 1), ceil_mode=rng.random() < 0.3
    )
    size = (rng.randint(2, 9), rng.randint(2, 9))
    return rng.choice(
        [pool, pool, nn.AdaptiveAvgPool2d(size), nn.Upsample(size, mode=rng.choice(["nearest", "bilinear"]))]
    )


def _along_an_axis(rng, x):
    axis, order, sides = rng.randrange(1, 4), [0, *rng.sample([1, 2, 3], 3)], [rng.randint(0, 2) for _ in range(4)]
    mode = rng.choice(["constant", "reflect", "replicate"])
    return rng.choice(
        [
            lambda x: x.permute(order),
            lambda x: x.softmax(axis),
            lambda x: x.mean(axis, keepdim=True),
            lambda x: x.amax(axis, keepdim=True),
            lambda x: x.flip(axis),
            lambda x: x[(slice(None),) * axis + (slice(1, None, 2),)],
            lambda x: x.flatten(2).unsqueeze(axis),
            lambda x: x.flatten(1, 2).unsqueeze(2),
            lambda x: x.reshape(x.shape[0], x.shape[3], x.shape[1], x.shape[2]),
            lambda x: F.pad(x, sides, mode),
        ]
    )


def _pointwise(rng, x):
    return rng.choice(
        [
            nn.ReLU(),
            nn.GELU(),
            nn.Hardswish(),
            nn.SiLU(),
            nn.Tanh(),
            nn.PReLU(x.shape[1]),
            nn.Linear(x.shape[3], rng.randint(2, 20)),
        ]
    )


def _join(rng, x):
    axis = rng.randrange(1, 4)
    return rng.choice(
        [
            torch.add,
            torch.add,
            torch.maximum,
            lambda a, b: a * b.mean((2, 3), keepdim=True).sigmoid(),
            lambda a, b: a + b[0, 0],
            lambda a, b: torch.cat([a, b], axis),
            lambda a, b: a @ b.mT / a.shape[3],
        ]
    )


def _sensitive_to_scale(rng, x):
    axis = rng.randrange(1, 4)
    return rng.choice(
        [
            torch.square,
            lambda x: x * x.sigmoid(),
            lambda x: x.sum(axis, keepdim=True),
            lambda x: x.std(axis, keepdim=True) if x.shape[axis] > 2 else x,
            lambda x: x.log_softmax(axis),
            lambda x: (x.square() + 1e-8).log(),
            lambda x: x / (x.abs().mean(axis, keepdim=True) + 1e-7),
            lambda x: F.normalize(x, dim=axis),
            lambda x: F.layer_norm(x, x.shape[-1:]),
            lambda x: F.scaled_dot_product_attention(x, x.flip(2), x),
            lambda x: (x * 40).relu() / 40,
        ]
    )


STEPS = [_conv, _conv, _batch_norm, _window, _along_an_axis, _along_an_axis, _pointwise, _join, _join, _join]


def rms(tensor):
    return float(tensor.detach().double().square().mean().sqrt())


def to_eleven_bits(x):
    """Rounds to fp16's 11 significant bits, without the limits of its range."""
    fraction, exponent = torch.frexp(x)
    return torch.ldexp(fraction.half().float(), exponent)


class RandomGraph(nn.Module):
    def __init__(self, seed, steps=14, kinds=STEPS):
        super().__init__()
        rng = random.Random(seed)
        torch.manual_seed(seed)
        x = torch.randn(2, rng.choice([1, 3, 8, 17]), rng.randint(5, 14), rng.randint(5, 14))
        self.example = x.contiguous(memory_format=rng.choice([torch.contiguous_format, torch.channels_last]))
        self.layers, self.steps = nn.ModuleList(), []
        values = [x]
        while len(self.steps) < steps:
            make = rng.choice(kinds)
            sources = [max(0, len(values) - rng.choice([1, 1, 2, 4])), rng.randrange(len(values))][
                : 2 if make is _join else 1
            ]
            step = make(rng, values[sources[0]])
            try:
                result = (step.eval() if isinstance(step, nn.Module) else step)(*(values[i] for i in sources)).detach()
            except RuntimeError:
                continue  # The shapes do not suit this operator.
            # A result that is all but constant would leave only rounding errors to compare.
            if 8 <= result.numel() <= 20000 and 0.05 < result.std() < 20:
                self.layers.extend([step] if isinstance(step, nn.Module) else [])
                self.steps.append((step, sources))
                values.append(result)
        used = {i for _, sources in self.steps for i in sources}
        self.outputs = [i for i in range(1, len(values)) if i not in used or rng.random() < 0.1]

    def forward(self, x, rounded=lambda x: x):
        values = [rounded(x)]
        for step, sources in self.steps:
            values.append(rounded(step(*(values[i] for i in sources))))
        return [values[i] for i in self.outputs]


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(8, 150))])
def test_agrees_with_eager(seed):
    graph = RandomGraph(seed).eval()
    assert_right(graph, (graph.example,), "cpu")
    # HTP miscomputes a few runs of operators that are each right alone. The check splits those, and moves nothing.
    assert_right(graph, (graph.example,), NPU, check=True)
    program = compile_quietly(graph, (graph.example,), dynamic_shapes=({0: torch.export.Dim.AUTO},), check=False)
    assert_agrees(program, graph, [(torch.cat([graph.example, graph.example.flip(3)])[:batch],) for batch in (3, 1, 4)])


# So much of these graphs needs fp32 that the compiler keeps nothing on the NPU.
WHOLLY_ON_THE_CPU = {0, 12, 18, 21, 23, 65, 82, 83, 90, 94, 102, 108, 109, 136, 142}
KNOWN_FAULTS = {
    28: "at 30 times, a closed sigmoid gate's absolute error is normalised",
    84: "log_softmax has an absolute error of 1e-3 beside a result near zero",
}


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(8, 150))])
def test_is_right_or_refused_at_other_magnitudes(seed, request):
    if seed in KNOWN_FAULTS:
        request.applymarker(pytest.mark.xfail(reason=KNOWN_FAULTS[seed], strict=True))
    graph = RandomGraph(seed, 10, STEPS + [_sensitive_to_scale] * 5).eval()
    program = compile_quietly(graph, (graph.example,), target=NPU)
    assert seed in WHOLLY_ON_THE_CPU or any(record.backend == "htp" for record in program.placement)
    levels = [rms(result) for result in graph(graph.example)]
    for factor in (0, 1e-4, 1e-2, 0.3, 1, 4, 30, 300, 3000, 1e4, 1e6):
        x = torch.randn_like(graph.example) * factor
        try:
            results = program(x)
        except dragonet.Error as error:
            assert "out of range" in str(error)
            underflows = any(0 < result.abs().max() < torch.finfo(torch.float16).tiny for result in graph(x))
            assert factor > 4 or 0 < factor < 1e-2 or (factor > 0 and underflows), factor
            continue
        for want, got, rounded, level in zip(graph(x), results, graph(x, to_eleven_bits), levels, strict=True):
            # A result needs 20 dB, unless the graph magnifies any rounding error or the result is 50 dB below its usual
            # size.
            assert rms(want - got) <= max(rms(want) / 10, 10 * rms(want - rounded), level / 300), factor

"""Kinds of operator that users of other Snapdragon tools report as failing, each widened to its whole family.

A family is one module that returns every member's result. It must run wholly on the NPU, with the compiler's own
check off, so that a wrong lowering cannot hide behind a fallback.
"""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

from support import (
    NPU,
    MatmulChain,
    Net,
    assert_agrees,
    assert_right,
    compile_quietly,
    distinct,
    on_both_backends,
    on_cpu,
)

FAMILIES = {}


def family(build):
    FAMILIES[build.__name__] = build
    return build


def layers_on(x, layers):
    return Net(lambda m, x: [layer(x) for layer in m.each], each=nn.ModuleList(layers)), (x,)


@family
def conv_paddings():
    """HTP miscomputes a 3x3 convolution whose top padding is 3."""
    plain = [
        nn.Conv2d(8, 8, k, s, p, groups=g)
        for k in (1, 3, 5)
        for s in (1, 2)
        for p in (0, 1, 3, (4, 1), 6)
        for g in (1, 8)
    ]
    padded = [
        nn.Sequential(nn.ZeroPad2d(sides), nn.Conv2d(8, 8, 3)) for sides in ((0, 0, 3, 0), (3, 0, 0, 3), (1, 2, 2, 1))
    ]
    modes = [nn.Conv2d(8, 4, 3, padding=2, padding_mode=mode) for mode in ("reflect", "replicate", "circular")]
    return layers_on(randn(1, 8, 12, 10), [*plain, *padded, *modes, nn.Conv2d(8, 4, 4, padding="same")])


@family
def conv_dilations_and_groups():
    settings = itertools.product((2, 3), (0, 2, 3, 4), (1, 2, 8), (8, 16))
    return layers_on(randn(2, 8, 11, 13), [nn.Conv2d(8, out, 3, 1, p, d, g) for d, p, g, out in settings])


@family
def convs_that_reach_far_along_one_row():
    """As in a temporal convolution network. HTP folds a row into eight, and misses what lies beyond the next."""
    settings = [(3, 1, 1), (7, 1, 1), (7, 1, 2), (7, 1, 8), (6, 1, 1), (3, 4, 1), (2, 8, 1), (31, 1, 1)]
    layers = [nn.Conv1d(8, 8, taps, padding="same", dilation=d, groups=g) for taps, d, g in settings]
    return layers_on(randn(2, 8, 16), [*layers, nn.ConvTranspose1d(8, 4, 7, padding=3)])


@family
def convs_whose_windows_outgrow_the_npus_memory():
    """As in DeepLab's head. HTP then miscounts the bias."""
    layers = [nn.Conv2d(2048, 4, 3, padding=dilation, dilation=dilation) for dilation in (12, 18, 36)]
    for layer in layers:
        nn.init.ones_(layer.bias)
    return layers_on(randn(1, 2048, 14, 14), layers)


@family
def crops_between_convs():
    """HTP folds a crop into the convolution after it, wrongly."""
    crops = [lambda x: x[:, :, 1:], lambda x: x[..., 1:], lambda x: x[:, :, 2:-2, 3:], lambda x: x[:, :, 1::2]]
    lasts = [
        lambda: nn.Conv2d(4, 4, 3),
        lambda: nn.Conv2d(4, 4, 3, 2, 2, 2, 4),
        lambda: nn.ConvTranspose2d(4, 4, (3, 1), 2, (0, 1)),
    ]
    return layers_on(
        randn(1, 4, 12, 14),
        [nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), Net(crop), last()) for crop in crops for last in lasts],
    )


@family
def averages_of_one_channel():
    return layers_on(
        randn(2, 1, 27, 11), [nn.AvgPool2d(3, 1), nn.AvgPool2d(3, 2, 1), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d((9, 1))]
    )


@family
def averages_of_one_column():
    return layers_on(
        randn(2, 3, 2, 1), [nn.AvgPool2d(3, 1, 1, ceil, count) for ceil in (False, True) for count in (False, True)]
    )


@family
def pads_of_computed_values():
    """HTP's padding of the last axis exposes the memory beyond it, which holds ones after an exp."""
    sides = [(0, 1), (0, 40), (2, 0), (0, 1, 0, 1), (0, 0, 1, 2), (1, 1, 1, 1, 1, 1)]
    return Net(lambda x: [F.pad(x.exp(), own, value=value) for own in sides for value in (0, 2)]), (randn(3, 3, 3),)


@family
def transposed_convs():
    settings = itertools.product((1, 2, 3), (1, 2, 3), (0, 1), (1, 2), (1, 2))
    layers = [nn.ConvTranspose2d(4, 6, k, s, p, (s - 1) * p, g, dilation=d) for k, s, p, d, g in settings]
    return layers_on(randn(4, 7, 6), [*layers, nn.ConvTranspose2d(4, 4, 2, 2, output_padding=1)])


@family
def signals():
    layers = [
        nn.Conv1d(4, 6, 3, 2, 1),
        nn.Conv1d(4, 4, 5, padding=4, dilation=2, groups=4),
        nn.ConvTranspose1d(4, 2, 4, 2, 1),
    ]
    pools = [
        nn.MaxPool1d(3, 2, 1),
        nn.AvgPool1d(4, 3, 2, ceil_mode=True),
        nn.AdaptiveAvgPool1d(5),
        nn.AdaptiveMaxPool1d(3),
    ]
    return layers_on(
        randn(2, 4, 17), [*layers, *pools, nn.Upsample(scale_factor=2.5, mode="linear"), nn.BatchNorm1d(4)]
    )


@family
def volumes():
    layers = [nn.Conv3d(4, 6, 3, (1, 2, 1), 1), nn.ConvTranspose3d(4, 2, 2, 2), nn.MaxPool3d(2), nn.AvgPool3d(3, 2, 1)]
    return layers_on(
        randn(1, 4, 5, 6, 7), [*layers, nn.AdaptiveAvgPool3d(1), nn.Upsample(scale_factor=2, mode="trilinear")]
    )


@family
def pools():
    windows = list(itertools.product((2, 3), (None, 1, 2), (0, 1), (False, True)))
    maxima = [nn.MaxPool2d(k, s, p, d, ceil_mode=ceil) for k, s, p, ceil in windows for d in (1, 2)]
    averages = [nn.AvgPool2d(k, s, p, ceil, count) for k, s, p, ceil in windows for count in (False, True)]
    adaptive = [pool(size) for pool in (nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d) for size in (1, (3, 5), 4, 12)]
    same = nn.Sequential(nn.ConstantPad2d((0, 1, 0, 1), -math.inf), nn.MaxPool2d(3, 2))
    return layers_on(
        randn(2, 3, 9, 10) - 1, [*maxima, *averages, *adaptive, nn.AvgPool2d(3, 2, 1, divisor_override=2), same]
    )


@family
def resizes_between_convs():
    sizes = [{"scale_factor": 2}, {"scale_factor": 1.7}, {"scale_factor": 0.5}, {"size": (5, 13)}, {"size": (1, 1)}]
    modes = [{"mode": "nearest"}, {"mode": "nearest-exact"}]
    modes += [{"mode": mode, "align_corners": align} for mode in ("bilinear", "bicubic") for align in (False, True)]
    layers = [
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.Upsample(**size, **mode), nn.Conv2d(4, 4, 1))
        for size in sizes
        for mode in modes
    ]
    return layers_on(randn(1, 3, 9, 10), layers)


@family
def activations():
    kinds = "ReLU ReLU6 ELU CELU SELU GELU SiLU Mish Sigmoid Tanh Hardtanh "
    kinds += "Hardswish Hardsigmoid LeakyReLU Softplus Softsign PReLU LogSigmoid"
    each = [getattr(nn, kind)() for kind in kinds.split()] + [
        nn.GELU("tanh"),
        nn.PReLU(6),
        nn.Softplus(2, 1),
        nn.GLU(1),
    ]
    return layers_on(randn(2, 6, 6, 6) * 2, [*each, *(nn.Sequential(nn.Conv2d(6, 6, 1), layer) for layer in each)])


@family
def functions():
    anywhere = "abs neg sin cos exp expm1 erf sinh cosh atan sign floor ceil trunc round square"
    positive = "log log2 log10 log1p sqrt rsqrt reciprocal"

    def body(x):
        results = [getattr(torch, name)(x) for name in anywhere.split()] + [
            getattr(torch, name)(x.abs() + 0.25) for name in positive.split()
        ]
        return [
            *results,
            x**3,
            (x.abs() + 1) ** -2,
            (x.abs() + 1) ** 1.5,
            2**x,
            (x / 1024).log1p(),
            (x / 1024).expm1(),
            x.int(),
            (x / 3).asin(),
            (x / 3).acos(),
            (x.abs() + 1).acosh(),
            x.erfc(),
            x % 0.5,
            x.fmod(2),
            x // 0.25,
        ]

    return Net(body), (distinct(4, 24),)


@family
def large_arguments():
    """HTP's exp and log_softmax give nonsense far from 0, though every input and result here fits in fp16."""

    def body(x):
        through_exp = [(-x.abs()).exp(), (-x.abs()).expm1(), F.softplus(x), F.mish(x), F.logsigmoid(x), x.logsumexp(1)]
        return [
            *through_exp,
            x.log_softmax(1),
            (x / 8).clamp(-200, 200).repeat(1, 9).norm(dim=1),
            x.sigmoid(),
            x.tanh(),
        ]

    return Net(body), (torch.tensor([[0, 1, -96, 100, -100, 300], [-1000, 2, 50, -50, -300, 89.5]]),)


@family
def computed_slopes():
    return Net(lambda x, s: [F.prelu(x, s), F.prelu(x, s.sigmoid()), F.prelu(x, s[:1])]), (randn(2, 4, 5, 3), randn(4))


@family
def scaled_sums():
    def body(x, y):
        return [
            op(x, other, alpha=alpha)
            for op in (torch.add, torch.sub, torch.rsub)
            for other in (y, y[0], 3)
            for alpha in (10, -0.5)
        ]

    return Net(body), (randn(2, 8), randn(2, 8))


@family
def linears_of_any_rank():
    inputs = tuple(randn(*[2, 1, 3, 2, 2, 1, 3][:rank], 8) for rank in range(8))
    return Net(
        lambda m, *xs: [m.fc(x) for x in xs] + [m.bare(x) for x in xs],
        fc=nn.Linear(8, 5),
        bare=nn.Linear(8, 1, bias=False),
    ), inputs


@family
def matmuls():
    shapes = [(4,), (4, 4), (2, 4, 4), (3, 1, 4, 4), (2, 1, 2, 4, 4)]
    return Net(lambda *xs: [a @ b for a in xs for b in xs[1:]]), tuple(randn(shape) for shape in shapes)


@family
def reductions():
    def body(x):
        whole = [
            torch.amax(x),
            torch.amin(x),
            x.argmax(),
            x.argmin(),
            x.max(),
            x.sum(),
            x.mean(),
            x.argmax(keepdim=True),
            (x > 3).any(),
        ]
        along = [
            op(x, axis, keepdim=keep)
            for op in (torch.amax, torch.argmin, torch.sum, torch.mean, torch.var)
            for axis in (0, 1, -1)
            for keep in (False, True)
        ]
        return [
            *whole,
            *along,
            x.amax((0, 2)),
            x.max(1),
            x.cumsum(1),
            x.cumprod(1),
            x.prod(2),
            (x > 0)[:, 1:],
            (x * 16).int().argmin(1),
            x.logsumexp(1),
            x.norm(dim=1),
            (x > -2).all(1),
        ]

    return Net(body), (distinct(2, 6, 8),)


@family
def top_k():
    return Net(lambda x: [x.topk(3)[0], x.topk(2, 1)[1], x.topk(4, largest=False), x.sort(1), x + 1]), (
        distinct(2, 6, 8),
    )


@family
def softmax_and_norms_on_any_axis():
    layers = [kind(axis) for kind in (nn.Softmax, nn.LogSoftmax) for axis in range(4)]
    layers += [
        nn.LayerNorm(shape, elementwise_affine=affine) for shape in ([6], [5, 6], [4, 5, 6]) for affine in (False, True)
    ]
    layers += [
        nn.LayerNorm(6, bias=False),
        nn.RMSNorm(6),
        nn.RMSNorm([5, 6]),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4, affine=True),
    ]
    for parameter in nn.ModuleList(layers).parameters():
        nn.init.normal_(parameter)
    return layers_on(randn(2, 4, 5, 6), layers)


@family
def rms_norms_of_heads():
    """HTP miscomputes RMS norms of tensors with four axes."""
    inputs = randn(1, 9, 1, 16), randn(1, 4, 32, 16)
    return Net(lambda m, x, y: (m.norm(x), m.norm(y)), norm=nn.RMSNorm(16)), inputs


@family
def masks():
    def body(x, padding):
        keep = torch.ones(8, 8, dtype=torch.bool).tril()
        fills = (-100.0, -1e9, -math.inf, torch.finfo(torch.float32).min)
        hidden = [~keep, padding[:, None] == 0, ~(keep & padding[:, None].bool())]
        added = x + (1 - padding[:, None].float()) * torch.finfo(torch.float32).min
        return [x.masked_fill(mask, fill).softmax(-1) for mask in hidden for fill in fills] + [
            added.softmax(-1),
            x.triu(1),
        ]

    return Net(body), (randn(2, 8, 8), torch.tensor([[1] * 8, [1] * 5 + [0] * 3]))


@family
def attention():
    def body(m, x, seen, bias):
        q, k, v = (part.reshape(2, 6, 4, 8).transpose(1, 2) for part in m.qkv(x).chunk(3, -1))
        by_hand = m.out(((q @ k.mT * 8**-0.5).softmax(-1) @ v).transpose(1, 2).reshape(2, 6, 32))
        settings = [{}, {"is_causal": True}, {"attn_mask": seen}, {"attn_mask": bias}, {"scale": 0.1}]
        grouped = F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], enable_gqa=True)
        return [
            by_hand,
            grouped,
            m.layer(x),
            *(F.scaled_dot_product_attention(q, k, v, **setting) for setting in settings),
        ]

    seen = torch.rand(6, 6) > 0.4
    seen[2] = False
    layers = {
        "qkv": nn.Linear(32, 96),
        "out": nn.Linear(32, 32),
        "layer": nn.TransformerEncoderLayer(32, 4, 16, batch_first=True),
    }
    return Net(body, **layers), (randn(2, 6, 32), seen, randn(2, 1, 6, 6).masked_fill(~seen, -math.inf))


@family
def scalars():
    def body(m, x, one, scalar):
        planes = [
            one.expand(1, 1, 8, 12),
            torch.ones(1, 1, 8, 12) * one,
            scalar.repeat(1, 1, 8, 12),
            x[:, :1] * 0 + scalar,
        ]
        return [
            *(m.conv(torch.cat([x, plane], 1)) for plane in planes),
            scalar + 1,
            scalar.sigmoid() * x.mean(),
            scalar.softmax(0),
        ]

    return Net(body, conv=nn.Conv2d(4, 8, 3, padding=1)), (randn(1, 3, 8, 12), torch.tensor([0.7]), torch.tensor(-1.5))


@family
def high_ranks():
    def body(x):
        moved = [
            x.permute(6, 4, 2, 0, 5, 3, 1),
            x.transpose(2, 3),
            x[:, :, 1:, ..., ::2],
            torch.cat([x, x], 4),
            x.flip(3),
            F.pad(x, (1, 1)),
        ]
        return [
            *moved,
            x + x[:, :1, :, :1, :, :1],
            x.sum((1, 3)),
            x.softmax(2),
            x.unsqueeze(2).expand(-1, -1, 2, *x.shape[2:]),
            x.relu(),
        ]

    return Net(body), (randn(2, 3, 2, 3, 2, 2, 3),)


@family
def channel_slices():
    def body(m, x):
        y = m.conv(x)
        shuffled = [F.channel_shuffle(y, 2), F.pixel_shuffle(y, 2), F.pixel_unshuffle(y, 2), y.roll((1, -2), (2, 3))]
        return [
            y[:, :4] + y[:, 4:],
            y[:, ::2] * y[:, 1::2],
            y[:, 3],
            *y.split([1, 7], 1),
            y.sigmoid().mean((2, 3), keepdim=True),
            *shuffled,
        ]

    x = randn(2, 3, 14, 8) + 2 * randn(2, 3, 1, 1)
    return Net(body, conv=nn.Conv2d(3, 8, 3)), (x.contiguous(memory_format=torch.channels_last),)


@family
def indexing():
    def body(m, x, ids, small):
        written = x.clone()
        written[1:3] = 1
        written[:, ::2] = x[:, 1::2]
        by_position = [
            x.gather(1, ids[:, :3]),
            x.scatter_add(1, ids, x),
            x[small - 2],
            x[small, small.flip(0)],
            x.index_copy(0, small.long(), x[:3]),
            x.scatter(1, x.argmax(1, True), 0.0),
        ]
        return [
            m.table(ids),
            m.table(x.argmax(1)),
            x.index_select(1, ids[0]),
            written,
            *by_position,
            ids > 2,
            small * 3 + 1,
            (small[:, None] == torch.arange(4, dtype=torch.int32)).float(),
        ]

    return Net(body, table=nn.Embedding(6, 5)), (
        distinct(4, 6),
        torch.randint(6, (4, 5)),
        torch.tensor([3, 0, 1], dtype=torch.int32),
    )


@family
def recurrent_layers():
    layers = [
        kind(10, 20, **settings)
        for kind in (nn.RNN, nn.GRU, nn.LSTM)
        for settings in ({"batch_first": True}, {"num_layers": 2, "bidirectional": True, "bias": False})
    ]
    return layers_on(randn(3, 8, 10), [*layers, nn.LSTM(10, 20, proj_size=4), nn.RNN(10, 5, nonlinearity="relu")])


@family
def recurrent_cells():
    return layers_on(randn(3, 10), [nn.RNNCell(10, 20), nn.GRUCell(10, 20), nn.LSTMCell(10, 20)])


@family
def grid_samples():
    settings = list(itertools.product(("zeros", "border", "reflection"), (False, True)))
    return Net(lambda x, grid: [F.grid_sample(x, grid, "bilinear", *setting) for setting in settings]), (
        randn(2, 3, 5, 6),
        randn(2, 4, 7, 2).half().float(),
    )


@on_both_backends
@pytest.mark.parametrize("name", FAMILIES)
def test_each_operator_family_agrees_with_eager(name, target):
    assert_right(*FAMILIES[name](), target)


@pytest.mark.parametrize("merge", ["amax", "amin", "prod"])
def test_a_scatter_that_the_npu_cannot_merge_runs_on_the_cpu(merge):
    inputs = randn(3, 10), torch.randint(10, (3, 10)), randn(3, 10)
    model = Net(lambda x, ids, values: x.scatter_reduce(1, ids, values, merge))
    program = assert_right(model, inputs, NPU, whole=False, least=50)
    assert any("scatters only by replacing or adding" in record.reason for record in on_cpu(program))


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("name", FAMILIES)
def test_each_operator_family_agrees_with_eager_when_lowered_for_the_gpu(name, precision):
    tested, inputs = FAMILIES[name]()
    model = Net(lambda m, x, *rest: (m.chain(x), m.tested(*rest)), chain=MatmulChain(), tested=tested)
    inputs = (MatmulChain.INPUT, *inputs)
    # The emulator runs these families only in fp16, which their fp32 constants overflow. The check reroutes them.
    check = precision == "fp32" and name in ("attention", "large_arguments")
    program = compile_quietly(model.eval(), inputs, target="SM8650:gpu", precision=precision, check=check)
    assert any(record.backend == "gpu" and record.module.startswith("tested") for record in program.placement)
    assert_agrees(program, model, [inputs], least=30)


@on_both_backends
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_inputs_and_outputs_keep_the_models_dtype(dtype, target):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.Flatten(), nn.Linear(72, 16), nn.LayerNorm(16)
    )
    # PyTorch's own result is no better than its type: 8 bits are 48 dB, and 11 are 66.
    least = {torch.bfloat16: 35, torch.float16: 50, torch.float64: 200}[dtype] if target == "cpu" else None
    assert_right(model.to(dtype), (randn(2, 3, 5, 5).to(dtype),), target, least=least)


@on_both_backends
def test_empty_tensors_nan_and_infinity_agree_with_eager(target):
    def body(empty, x):
        return (
            empty + 1,
            empty.sum(0),
            torch.cat([empty, x]),
            x.relu(),
            x.amax(1),
            x.sort()[0],
            x.nan_to_num(),
            x.softmax(1),
            x.isinf(),
        )

    x = torch.tensor([[1, math.nan, -2], [math.inf, 0, -math.inf], [3, 1, 2]])
    assert_right(Net(body), (randn(0, 3), x), target, whole=False, check=True)


def test_uint8_resizing_matches_pytorch_exactly():
    def body(x):
        return [
            F.interpolate(x, size, mode=mode, antialias=antialias, align_corners=corners)
            for size in ((7, 9), (23, 40), (50, 31))
            for mode in ("bilinear", "bicubic")
            for antialias in (False, True)
            for corners in (False, True)
        ]

    assert_right(Net(body), (torch.randint(0, 256, (2, 3, 23, 31), dtype=torch.uint8),), "cpu", least=math.inf)

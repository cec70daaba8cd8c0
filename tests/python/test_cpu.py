"""The CPU backend's optimizations must not change results."""

import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import dragonet
from support import Net, sqnr


def kernels(program, *inputs):
    return [step.kernel for step in program.profile(inputs, runs=1).steps if step.name != "transpose"]


def on_each_count_of_threads(program, x, tmp_path):
    """Checks that 1, 2 and 5 threads give identical bits, and returns that result."""
    program.save(tmp_path / "model.dgn")
    first, *others = (dragonet.load(tmp_path / "model.dgn", threads=count)(x) for count in (1, 2, 5))
    assert all(torch.equal(first.view(torch.int32), other.view(torch.int32)) for other in others)
    return first


def conv(inputs, outputs, kernel, dilation=1, **options):
    padding = tuple(size // 2 * dilation for size in kernel)
    return nn.Conv2d(inputs, outputs, kernel, padding=padding, dilation=dilation, **options)


LAYERS = {
    "3x3": (conv(64, 72, (3, 3)), (2, 64, 57, 45), "winograd"),
    "3x3 with large weights": (conv(256, 200, (3, 3)), (1, 256, 13, 14), "winograd"),
    "3x3 on many tiles": (conv(160, 144, (3, 3)), (3, 160, 40, 42), "winograd"),
    "dilated": (conv(128, 128, (3, 3), 3), (1, 128, 23, 25), "winograd"),
    "1x7": (conv(128, 136, (1, 7)), (1, 128, 17, 18), "winograd"),
    "7x1": (conv(128, 136, (7, 1)), (2, 128, 18, 17), "winograd"),
    "mostly padding": (conv(1200, 80, (3, 3), 12), (2, 1200, 14, 15), "conv"),
    "one tap inside": (conv(32, 40, (3, 3), 20), (1, 32, 9, 9), "conv"),
    "narrow groups": (conv(48, 72, (3, 3), groups=12), (2, 48, 30, 31), "conv"),
    "deep": (conv(2100, 72, (1, 1)), (1, 2100, 11, 11), "conv"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_each_algorithm_gives_pytorchs_result(name, tmp_path):
    layer, shape, kernel = LAYERS[name]
    x = randn(shape)
    model = Net(lambda m, x: F.silu(m.layer(x) + m.skip), layer=layer, skip=randn(layer(x).shape))
    program = dragonet.compile(model, (x,), check=False)
    assert kernels(program, x) == [kernel]
    assert sqnr(model(x), on_each_count_of_threads(program, x, tmp_path)) > 100


@pytest.mark.parametrize("extreme", [False, True], ids=["random", "extreme"])
@pytest.mark.parametrize("name", LAYERS)
def test_integer_accumulators_are_exact_in_every_algorithm(name, extreme, tmp_path):
    layer, shape, _ = LAYERS[name]
    weight, x = torch.randint(-127, 128, layer.weight.shape).float(), torch.randint(256, shape).float()
    if extreme:
        # A checkerboard gives the largest Winograd transforms, and constant inputs give the largest accumulators.
        weight[::2], weight[1::4], x[0, :, : shape[2] // 2] = 127, -127, 255
        x[0, :, ::2, shape[3] // 2 :: 2] = 0

    def body(m, x):
        codes = torch.fake_quantize_per_tensor_affine(x, 1, 0, 0, 255)
        steps = torch.fake_quantize_per_tensor_affine(m.weight, 1, 0, -127, 127)
        return F.conv2d(codes, steps, None, 1, layer.padding, layer.dilation, layer.groups)

    program = dragonet.compile(Net(body, weight=weight), (x,), check=False)
    assert kernels(program, x)[-1].startswith("integer")
    exact = F.conv2d(x.double(), weight.double(), None, 1, layer.padding, layer.dilation, layer.groups)
    assert torch.equal(exact.float(), on_each_count_of_threads(program, x, tmp_path))


CHAINS = {
    "inverted residual": lambda: Net(
        lambda m, x: x + m.project(F.relu6(m.depthwise(F.hardswish(m.expand(x))))),
        expand=conv(12, 72, (1, 1)),
        depthwise=conv(72, 72, (3, 3), groups=72),
        project=conv(72, 12, (1, 1)),
    ),
    "strided": lambda: nn.Sequential(
        conv(12, 128, (1, 1)), conv(128, 128, (5, 5), stride=2, groups=128), nn.ReLU(), conv(128, 8, (1, 1))
    ),
    "stem": lambda: nn.Sequential(conv(12, 128, (3, 3), stride=2), nn.MaxPool2d(3, 2, 1, ceil_mode=True)),
    "rows apart": lambda: nn.Sequential(conv(12, 64, (1, 1)), nn.AvgPool2d(2, 5)),
    "rows of padding": lambda: nn.Sequential(
        conv(12, 64, (1, 1)), nn.Conv2d(64, 64, 3, padding=(40, 1), dilation=2, groups=64), conv(64, 8, (1, 1))
    ),
}


@pytest.mark.parametrize("precision", ["fp32", "int8", "w8a16"])
@pytest.mark.parametrize("name", CHAINS)
def test_chained_layers_that_run_in_bands_of_rows_give_the_same_result(name, precision, tmp_path):
    model, x = CHAINS[name]().eval(), randn(2, 12, 71, 61)
    options = {} if precision == "fp32" else {"precision": precision, "calibration": [(x,)]}
    program = dragonet.compile(model, (x,), check=False, **options)
    assert kernels(program, x) == ["chain"]
    least = {"fp32": 110, "int8": 30, "w8a16": 40}[precision]
    assert sqnr(model(x), on_each_count_of_threads(program, x, tmp_path)) > least


def operators(program, *inputs):
    return [name for step in program.profile(inputs, runs=1).steps for name in step.name.split("+")]


def branches(m, x):
    """Concatenates each kind of branch: direct and Winograd convolutions, pools, a concat, and a value read twice."""
    x = m.stem(x).relu()
    twice = m.twice(x)
    inner = torch.cat([m.wide(x).relu(), F.avg_pool2d(x, 3, 1, 1)], 1)
    joined = torch.cat([F.silu(m.narrow(x)), inner, twice, F.max_pool2d(x, 3, 1, 1), m.after(twice)], 1)
    return m.last(joined)


def dense_block(m, x):
    features = [m.stem(x)]
    for norm, layer in zip(m.norms, m.layers, strict=True):
        features.append(layer(norm(torch.cat(features, 1)).relu()))
    return features[-1]


def excitation(m, x):
    x = F.hardswish(m.depthwise(m.expand(x).relu()))
    return m.project(x * m.gate(x.mean((2, 3), keepdim=True)).sigmoid())


def residuals(m, x):
    x = m.stem(x)
    for block in m.blocks:
        x = x + block(x)
    return m.last(F.max_pool2d(x, 2))


def batch_norm(channels):
    norm = nn.BatchNorm2d(channels)
    norm.running_mean, norm.weight.data = randn(channels) / 4, torch.rand(channels) + 0.5
    return norm


BLOCKS = {
    "branches": lambda: Net(
        branches,
        stem=conv(12, 40, (1, 1)),
        twice=conv(40, 7, (1, 1)),
        wide=conv(40, 50, (3, 3)),
        narrow=conv(40, 21, (1, 1)),
        after=conv(7, 16, (3, 3)),
        last=conv(174, 8, (1, 1)),
    ),
    "dense block": lambda: Net(
        dense_block,
        stem=conv(12, 24, (1, 1)),
        norms=nn.ModuleList(batch_norm(24 + 9 * i) for i in range(4)),
        layers=nn.ModuleList(conv(24 + 9 * i, 9, (1, 1)) for i in range(4)),
    ),
    "excitation": lambda: Net(
        excitation,
        expand=conv(12, 72, (1, 1)),
        depthwise=conv(72, 72, (5, 5), groups=72),
        gate=conv(72, 72, (1, 1)),
        project=conv(72, 20, (1, 1)),
    ),
    "residuals": lambda: Net(
        residuals,
        stem=conv(12, 24, (1, 1)),
        blocks=nn.ModuleList(
            nn.Sequential(conv(24, 96, (1, 1)), nn.ReLU6(), conv(96, 96, (3, 3), groups=96), conv(96, 24, (1, 1)))
            for _ in range(2)
        ),
        last=conv(24, 8, (3, 3)),
    ),
}
# The operators that each block must have and must not have. One concat remains, to copy a value that is read twice.
FUSED = {
    ("branches", "fp32"): ({"concat"}, set()),
    ("branches", "int8"): ({"code_pool"}, {"concat", "avg_pool", "max_pool"}),
    ("dense block", "fp32"): ({"scale_channels"}, {"concat", "mul", "add"}),
    ("dense block", "int8"): ({"scale_channels"}, {"concat", "mul", "add"}),
    ("excitation", "fp32"): ({"scale_channels"}, {"mul"}),
    ("excitation", "int8"): ({"scale_channels", "integer_depthwise"}, {"mul", "conv", "recode"}),
    ("residuals", "int8"): ({"integer_depthwise", "code_pool"}, {"add", "conv", "recode", "fake_quantize"}),
}


@pytest.mark.parametrize(("name", "precision"), FUSED)
def test_blocks_are_fused_and_give_pytorchs_result(name, precision, tmp_path):
    model = BLOCKS[name]().eval()
    example, x = randn(2, 2, 12, 27, 29)
    options = {} if precision == "fp32" else {"precision": precision, "calibration": [(example,)], "min_sqnr": 0}
    program = dragonet.compile(model, (example,), check=False, **options)
    wanted, unwanted = FUSED[name, precision]
    found = operators(program, x)
    assert wanted <= set(found) and not unwanted & set(found) and found.count("concat") <= 1
    assert sqnr(model(x), on_each_count_of_threads(program, x, tmp_path)) > (30 if options else 100)


def test_a_depthwise_layer_that_would_magnify_quantization_error_stays_in_floats():
    model = nn.Sequential(conv(12, 32, (1, 1)), nn.SiLU(), conv(32, 32, (3, 3), groups=32), conv(32, 8, (1, 1))).eval()
    with torch.no_grad():
        model[0].weight[::2] /= 300
        model[0].bias[::2] /= 300
        model[2].weight[::2] *= 300
    example, x = randn(2, 1, 12, 32, 32)
    program = dragonet.compile(model, (example,), precision="int8", calibration=[(example,)], min_sqnr=0)
    assert "int8" in {record.precision for record in program.placement}
    assert "integer_depthwise" not in operators(program, x) and sqnr(model(x), program(x)) > 30


def small_updates(m, x):
    x = m.stem(x)
    for layer in m.layers:
        x = x + layer(x) / 100
    return x


def test_a_residual_stream_keeps_its_small_updates():
    layers = nn.ModuleList(conv(16, 16, (1, 1)) for _ in range(12))
    model = Net(small_updates, stem=conv(16, 16, (1, 1)), layers=layers).eval()
    *calibration, x = randn(9, 1, 16, 16, 16)
    options = {"precision": "int8", "precision_overrides": {"stem": "fp32"}}
    program = dragonet.compile(model, (calibration[0],), calibration=calibration, **options)
    assert "int8" in {record.precision for record in program.placement}
    assert sqnr(model(x) - model.stem(x), program(x) - model.stem(x)) > 30


def test_a_skip_connection_to_the_output_is_not_clipped():
    model = Net(lambda m, x: (y := x * 2 - 1) + m.layer(y).tanh(), layer=conv(8, 8, (3, 3))).eval()
    calibration, x = list(torch.rand(8, 1, 8, 16, 16)), torch.rand(1, 8, 16, 16) * 4
    program = dragonet.compile(model, (calibration[0],), precision="int8", calibration=calibration)
    assert "int8" in {record.precision for record in program.placement}
    assert (program(x) - model(x)).abs().max() < 2 < x.max() - 1


def heads(x, count):
    return x.unflatten(-1, (count, -1)).transpose(1, 2)


def separate_projections(m, x):
    result = F.scaled_dot_product_attention(heads(m.q(x), 4), heads(m.k(x), 2), heads(m.v(x), 2), enable_gqa=True)
    return m.out(result.transpose(1, 2).flatten(2))


def other_queries(m, x):
    result = F.scaled_dot_product_attention(heads(m.q(x[:, 3:8] * 2), 2), heads(m.out(x), 2), heads(m.v(x), 2))
    return m.q(result.transpose(1, 2).flatten(2).repeat(1, 1, 2))


def one_projection(m, x):
    q, k, v = m.qkv(x).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4).unbind(0)
    return m.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(("body", "matmuls"), [(separate_projections, 2), (other_queries, 3), (one_projection, 2)])
def test_attention_reads_one_projection_in_place(body, matmuls, precision, tmp_path):
    widths = {"q": 40, "k": 20, "v": 20, "qkv": 120, "out": 40}
    model = Net(body, **{name: nn.Linear(40, width) for name, width in widths.items()}).eval()
    example, x = randn(2, 2, 61, 40)
    program = dragonet.compile(model, (example,), precision=precision, check=False)
    found = operators(program, x)
    assert "transpose" not in found and sum(name.endswith("linear") for name in found) == matmuls
    assert sqnr(model(x), on_each_count_of_threads(program, x, tmp_path)) > (100 if precision == "fp32" else 30)


@pytest.mark.parametrize("tokens", [0, slice(3, 9, 2)], ids=["first", "some"])
def test_the_last_layer_computes_only_the_tokens_that_are_read(tokens):
    layer = nn.TransformerEncoderLayer(32, 4, 128, activation="gelu", batch_first=True, norm_first=True)
    x, mask = randn(2, 24, 32), randn(24, 24)
    model = Net(lambda m, x, mask: m.layer(x, mask)[:, tokens], layer=layer)
    whole, part = (dragonet.compile(module, (x, mask)) for module in (model.layer, model))
    assert sqnr(model(x, mask), part(x, mask)) > 110
    work = [sum(step.flops for step in program.profile((x, mask), runs=1).steps) for program in (whole, part)]
    assert work[1] < work[0] / 2


def test_fp16_halves_the_weights_size_and_skips_weights_that_overflow():
    model, x = nn.Sequential(*(nn.Linear(512, 512) for _ in range(4))).eval(), randn(3, 512) * 1e6
    model[1].weight.data *= 1e7
    program = dragonet.compile(model, (x,), precision="fp16", precision_overrides={"3": "fp32"})
    assert [record.precision for record in program.placement] == ["fp16", "fp32", "fp16", "fp32"]
    assert program.executable.file.size() < 512**2 * 12.1
    assert sqnr(model(x), program(x)) > 50 and program.sqnr_db > 50


def test_a_profile_names_modules_and_counts_their_work(tmp_path):
    model, x = nn.Sequential(nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 4)), nn.Softmax(1)), randn(5, 8)
    profile = dragonet.compile(model, (x,)).profile((x,), runs=3)
    assert {timing.name: timing.flops for timing in profile.by_module()}["0.0"] == 2 * 5 * 8 * 16
    assert {timing.name: timing.count for timing in profile.by_module(depth=1)} == {"0": 2, "1": 1}
    assert {timing.name for timing in profile.by_operator()} == {"linear", "softmax"}
    assert "GFLOP/s" in str(profile)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) == 3 * 4 and all(event["ph"] == "X" and event["dur"] > 0 for event in events)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", LAYERS)
def test_an_extreme_value_stays_in_its_window_and_group(name, precision, tmp_path):
    layer, shape, _ = LAYERS[name]
    model = Net(
        lambda m, x: F.hardtanh(m.layer(x) + m.skip, -1e30, 1e30), layer=layer, skip=randn(layer(randn(shape)).shape)
    )
    program = dragonet.compile(model, (randn(shape),), precision=precision, check=False)
    for value in (1e6, -1e12, -3.4e38, torch.inf, torch.nan):
        x, marks = randn(shape), torch.zeros(shape)
        for place in ((0, 0, 5, 6), (-1, -1, -1, 0)):
            x[place], marks[place] = value, 1
        window = torch.ones_like(layer.weight)
        apart = F.conv2d(marks, window, None, 1, layer.padding, layer.dilation, layer.groups) < 0.5
        expected, actual = model(x.masked_fill(marks > 0, 0)), on_each_count_of_threads(program, x, tmp_path)
        assert sqnr(expected[apart], actual[apart]) > {"fp32": 100, "fp16": 55}[precision]
        if precision == "fp32" and value == 1e6:
            assert sqnr(model(x), actual) > 100


def _tied_head(m, ids):
    return F.linear(m.table(ids).tanh(), m.table.weight)


TIED = {
    "linear": _tied_head,
    "matmul": lambda m, ids: m.table.weight[ids - 1].tanh() @ m.table.weight.T,
    "conv": lambda m, ids: F.conv1d(m.table(ids).mT, m.table.weight[..., None]),
    "two layers": lambda m, ids: F.linear(_tied_head(m, ids).tanh(), m.table.weight.T),
}


@pytest.mark.parametrize(
    ("name", "precision", "bytes_each", "least"),
    [
        *((name, "fp32", 4, 100) for name in TIED),
        *((name, "fp16", 2, 45) for name in TIED),
        ("linear", "int8", 1, 25),
        ("linear", "w8a16", 1, 25),
    ],
)
def test_tied_weights_are_stored_once(name, precision, bytes_each, least):
    model, ids = Net(TIED[name], table=nn.Embedding(2003, 250)), torch.tensor([[0, 2002, 17, 1000]])
    model.table.weight.data *= 0.1
    program = dragonet.compile(model, (torch.tensor([[1, 2, 3, 4]]),), precision=precision)
    assert program.executable.file.size() < 1.15 * bytes_each * model.table.weight.numel()
    assert sqnr(model(ids), program(ids)) > least
    with pytest.raises(dragonet.Error, match="out of range"):
        program(ids + 2)

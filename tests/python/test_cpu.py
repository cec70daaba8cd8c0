"""What the CPU backend does for speed must not change results."""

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
    """The one result that they all give."""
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
def test_integer_sums_are_exact_whatever_the_algorithm(name, extreme, tmp_path):
    layer, shape, _ = LAYERS[name]
    weight, x = torch.randint(-127, 128, layer.weight.shape).float(), torch.randint(256, shape).float()
    if extreme:
        # Checks give the largest transforms, and constants the largest sums.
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
def test_layers_that_run_a_band_at_a_time_give_the_same_result(name, precision, tmp_path):
    model, x = CHAINS[name]().eval(), randn(2, 12, 71, 61)
    options = {} if precision == "fp32" else {"precision": precision, "calibration": [(x,)]}
    program = dragonet.compile(model, (x,), check=False, **options)
    assert kernels(program, x) == ["chain"]
    least = {"fp32": 110, "int8": 30, "w8a16": 40}[precision]
    assert sqnr(model(x), on_each_count_of_threads(program, x, tmp_path)) > least


@pytest.mark.parametrize("tokens", [0, slice(3, 9, 2)], ids=["first", "some"])
def test_the_last_layer_computes_only_the_tokens_that_are_read(tokens):
    layer = nn.TransformerEncoderLayer(32, 4, 128, activation="gelu", batch_first=True, norm_first=True)
    x, mask = randn(2, 24, 32), randn(24, 24)
    model = Net(lambda m, x, mask: m.layer(x, mask)[:, tokens], layer=layer)
    whole, part = (dragonet.compile(module, (x, mask)) for module in (model.layer, model))
    assert sqnr(model(x, mask), part(x, mask)) > 110
    work = [sum(step.flops for step in program.profile((x, mask), runs=1).steps) for program in (whole, part)]
    assert work[1] < work[0] / 2


def test_fp16_halves_the_weights_and_leaves_out_those_that_it_cannot_hold():
    model, x = nn.Sequential(*(nn.Linear(512, 512) for _ in range(4))).eval(), randn(3, 512) * 1e6
    model[1].weight.data *= 1e7
    program = dragonet.compile(model, (x,), precision="fp16", precision_overrides={"3": "fp32"})
    assert [record.precision for record in program.placement] == ["fp16", "fp32", "fp16", "fp32"]
    assert program._file.size() < 512**2 * 12.1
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
    assert program._file.size() < 1.15 * bytes_each * model.table.weight.numel()
    assert sqnr(model(ids), program(ids)) > least
    with pytest.raises(dragonet.Error, match="out of range"):
        program(ids + 2)

"""The CPU keeps tensors in fp16 between layers, and is right on inputs of any magnitude all the same."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import dragonet
from support import Net, sqnr


def inverted_residual(bias=True):
    def conv(inputs, outputs, size=1, **options):
        return nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=bias, **options)

    def body(m, x):
        y = m.stem(x).relu()
        return m.head(y + m.project(F.silu(m.depthwise(m.expand(y).relu())))).flatten(1)

    layers = {"expand": conv(12, 44), "depthwise": conv(44, 44, 3, groups=44), "project": conv(44, 12)}
    return Net(body, stem=conv(3, 12, 3, stride=2), head=conv(12, 20, 3, stride=2), **layers), (2, 3, 14, 18)


def attention():
    def body(m, x):
        q, k, v = (layer(x).unflatten(2, (2, 16)).transpose(1, 2) for layer in (m.q, m.k, m.v))
        return m.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))

    # The recorded SQNR counts no constant offset as signal, so the result has none.
    return Net(body, **{name: nn.Linear(32, 32, bias=name in "qk") for name in ("q", "k", "v", "out")}), (2, 9, 32)


def offset_then_norm():
    """Returns a model whose first bias swamps a small input in fp16, and whose norm then magnifies the error."""
    return nn.Sequential(nn.Conv2d(3, 16, 1), nn.Conv2d(16, 16, 1), nn.InstanceNorm2d(16)).eval(), (1, 3, 8, 8)


MODELS = {
    "convolutions": inverted_residual,
    "no bias": lambda: inverted_residual(bias=False),
    "attention": attention,
    "offset": offset_then_norm,
}


def kernels(program, x):
    return {step.kernel for step in program.profile((x,), runs=1).steps if step.name not in ("transpose", "reshape")}


@pytest.mark.parametrize("name", MODELS)
def test_inputs_of_any_magnitude_are_right(name, tmp_path):
    torch.manual_seed(0)
    model, shape = MODELS[name]()
    x = randn(shape)
    program = dragonet.compile(model, (x,), precision="fp16")
    if name != "offset":
        assert kernels(program, x) <= {"half", "half_attention"}
    # fp16's rounding error appears on a workstation too, and the compiler has measured it.
    assert 45 < sqnr(model(x), program(x)) < 70
    assert abs(program.sqnr_db - sqnr(model(x), program(x))) < 4
    program.save(tmp_path / "model.dgn")
    threaded = dragonet.load(tmp_path / "model.dgn", threads=3)
    for exponent in range(-40, 41, 2):
        scaled = randn(shape) * 2.0**exponent
        expected = model.double()(scaled.double())
        # Even PyTorch's fp32 loses the smallest inputs when it adds a bias.
        needed = min(25, sqnr(expected, model.float()(scaled).double()) - 10)
        assert sqnr(expected, program(scaled).double()) > needed, exponent
        assert torch.equal(program(scaled), threaded(scaled))


def test_a_small_row_beside_large_ones_keeps_its_precision():
    model = nn.Sequential(nn.Linear(32, 64, bias=False), nn.ReLU(), nn.Linear(64, 32, bias=False)).eval()
    program = dragonet.compile(model, (randn(6, 32),), precision="fp16")
    assert "half" in kernels(program, randn(6, 32))
    for factor in (1e-2, 1e-3, 1e-5, 1e-7, 1e-12):
        x = randn(6, 32)
        x[4] *= factor
        assert sqnr(model(x)[4], program(x)[4]) > 45, factor


def test_an_overflow_that_a_relu_would_hide_is_noticed():
    model = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16)).eval()
    model[0].weight.data = torch.tensor([-2.0] * 6 + [2.0] * 10).repeat(16, 1)
    x = torch.full((2, 16), 7000.0)
    program = dragonet.compile(model, (randn(2, 16) * 1000,), precision="fp16")
    assert "half" in kernels(program, randn(2, 16) * 1000)
    assert sqnr(model(x), program(x)) > 60


def test_a_call_that_is_rerun_in_fp32_changes_the_state_once():
    def body(m, x):
        m.total += m.second(m.first(x).relu()).sum(0)
        return m.total * 1

    model = Net(body, first=nn.Linear(16, 32), second=nn.Linear(32, 16))
    model.register_buffer("total", torch.zeros(16))
    rows = {"dynamic_shapes": ({0: torch.export.Dim("rows", max=64)},)}
    program = dragonet.compile(nn.Sequential(model), (randn(4, 16),), precision="fp16", **rows)
    with torch.no_grad():
        for x in (randn(7, 16), randn(3, 16) * 1e6, randn(20, 16) * 1e6):
            assert sqnr(model(x), program(x)) > 50


def test_attention_whose_scores_are_too_large_for_fp16_runs_in_fp32():
    model = Net(lambda q, k, v: torch.nn.functional.scaled_dot_product_attention(q, k, v))
    q, k, v = torch.randn(3, 1, 2, 30, 64)
    program = dragonet.compile(model, (q, k, v), precision="fp16")
    assert 40 < sqnr(model(q, k, v), program(q, k, v)) < 90
    assert sqnr(model(q, k + 100, v), program(q, k + 100, v)) > 80

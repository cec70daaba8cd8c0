"""A call that is out of the NPU's range runs on the CPU variant or fails. It never gives finite, wrong numbers."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import dragonet
from support import NPU, Net, assert_agrees, compile_for_npu, compile_quietly, on_cpu, sqnr


def on_npu_beside_cpu(model, x, folder, **options):
    compile_quietly(model, (x,), target=[NPU, "cpu"], **options).save(folder / "both.dgn")
    return dragonet.load(folder / "both.dgn", target=NPU)


def amplifier(gain=30):
    layer = nn.Linear(16, 16, bias=False)
    layer.weight.data *= gain
    return layer


def normed():
    return nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 4)).eval()


@pytest.mark.parametrize("value", [7e4, -1e9, math.inf, math.nan])
@pytest.mark.parametrize("target", [NPU, f"{NPU}:gpu"])
def test_an_input_beyond_fp16_is_named(value, target):
    model = Net(lambda m, a, b: m.net(a + b), net=normed())
    calm, wild = torch.randn(2, 16), torch.randn(2, 16)
    program = dragonet.compile(model, (calm, wild), target=target)
    wild[1, 5] = value
    with pytest.raises(dragonet.Error, match=r"the input 'inputs_1' is out of range .* add 'cpu' to the targets"):
        program(calm, wild)
    assert_agrees(program, model, [(calm, calm * 100)], least=30)


def test_an_int64_beyond_int32_is_named():
    model = Net(lambda t: t.float() * 2**-20)
    program = dragonet.compile(model, (torch.tensor([300]),), target=NPU, fallback=False)
    with pytest.raises(dragonet.Error, match="int32 cannot hold"):
        program(torch.tensor([3 * 10**9]))


# Each of these operators would turn an overflow into ordinary numbers.
HIDERS = {
    "norm": lambda y: F.layer_norm(y, (16,)),
    "softmax": lambda y: y.softmax(-1),
    "mean": lambda y: y.mean(-1),
    "gate": lambda y: y * (y * 1e-5).sigmoid() * 1e-3,
    "sum_then_norm": lambda y: F.layer_norm(y + y.flip(-1), (16,)),
    "argmax": lambda y: y.argmax(-1),
}


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        pytest.param(name, rows, marks=[] if rows == 4 or name in ("norm", "argmax") else pytest.mark.sweep)
        for name in HIDERS
        for rows in (4, 256)
    ],
)
def test_an_overflow_inside_runs_on_the_cpu_variant(name, rows, tmp_path):
    model, x = Net(lambda m, x: HIDERS[name](m.layer(x)), layer=amplifier()), torch.randn(rows, 16)
    program = on_npu_beside_cpu(model, x, tmp_path, fallback=False)
    assert not on_cpu(program)
    x[-1] *= 1e4
    assert sqnr(model(x), program(x)) >= 80


@pytest.mark.parametrize("function", [torch.exp, torch.log, torch.reciprocal, torch.rsqrt, torch.sin])
def test_an_operand_outside_the_npus_domain_is_refused(function):
    x = torch.rand(64, 64) + 1
    program = dragonet.compile(Net(function), (x,), target=NPU, fallback=False)
    x[40, 7] = 3000.3 if function in (torch.exp, torch.sin) else 1e-8
    with pytest.raises(dragonet.Error, match="out of range"):
        program(x)


def test_a_refused_call_keeps_the_state_and_the_cpu_variant_shares_it(tmp_path):
    def step(m, x):
        y = m.net(m.last + m.layer(x))
        m.last.copy_(y.repeat(1, 4))
        return y

    model, x = Net(step, net=normed(), layer=amplifier(), last=torch.zeros(2, 16)), torch.randn(2, 16)
    assert_agrees(on_npu_beside_cpu(model, x, tmp_path), model, [(x,), (x * 1e6,), (x / 100,)])
    program = compile_quietly(model, (x,), target=NPU)
    with pytest.raises(dragonet.Error, match="out of range"):
        program(x * 1e4)
    assert_agrees(program, model, [(x / 100,)])


def test_masks_and_clipped_inputs_are_no_errors():
    def attend(m, x, mask):
        return (m.layer(x) @ x.mT + mask).softmax(-1) @ x

    model, x, mask = Net(attend, layer=amplifier(1)), torch.randn(8, 16), torch.zeros(8, 8)
    program = dragonet.compile(model, (x, mask), target=NPU)
    for hidden in (-math.inf, torch.finfo().min, -1e9):
        mask[:, 5:] = hidden
        assert_agrees(program, model, [(x, mask)])
    calls = [(torch.randn(8, 16),) for _ in range(20)]
    quantized = dragonet.compile(nn.Linear(16, 4), calls[0], target=NPU, precision="int8", calibration=calls)
    assert quantized(x * 1e6).isfinite().all()
    with pytest.raises(dragonet.Error, match="out of range"):
        quantized(x * math.nan)


def test_a_large_model_refuses_inputs_from_the_size_at_which_it_overflows():
    """Guarding each of the model's gates would cost too much, so its input gets a limit."""
    layers = [nn.Conv2d(8, 8, 1, bias=False) for _ in range(3)]
    layers[1].weight.data *= 300

    def body(m, x):
        for layer in m.layers:
            x = layer(x)
            x = x * x.mean((2, 3), keepdim=True).sigmoid()
        return F.normalize(x.amax((2, 3)))

    model, x = Net(body, layers=nn.ModuleList(layers)), torch.randn(1, 8, 96, 96)
    program = dragonet.compile(model, (x,), target=NPU)
    assert_agrees(program, model, [(x * 8,)])
    with pytest.raises(dragonet.Error, match="the input 'inputs_0' is out of range"):
        program(x * 3000)


def assert_right_or_refused(program, model, *args):
    try:
        assert_agrees(program, model, [args], least=22)
    except dragonet.Error as error:
        assert "out of range" in str(error)


SHRINKING = {
    "square": lambda m, x: x * x,
    "loss": lambda m, x: m.layer(x).square().mean(),
    "fourth_power": lambda m, x: m.layer(x) ** 4,
    "multiplied_up": lambda m, x: m.layer(x * x) * 1000,
    "beside_a_large_output": lambda m, x: (m.layer(x) + 1, x * m.layer(x)),
}


@pytest.mark.parametrize("name", SHRINKING)
def test_an_output_too_small_for_fp16_is_right_or_refused(name):
    model, x = Net(SHRINKING[name], layer=amplifier(1)), torch.randn(8, 16)
    program = compile_for_npu(model, (x,))
    assert_agrees(program, model, [(torch.randn(8, 16) * factor,) for factor in (0, 0.1, 1, 2)])
    for exponent in range(2, 20):
        assert_right_or_refused(program, model, torch.randn(8, 16) * 10 ** (-exponent / 2))


def test_tiny_probabilities_and_tiny_parts_are_not_refused():
    model = Net(lambda m, x: ((-m.layer(x).abs()).sigmoid(), m.layer(x).softmax(-1), x * x), layer=amplifier(1))
    program = compile_for_npu(model, (torch.randn(8, 16),))
    x = torch.randn(8, 16) * 20
    x[4:] *= 1e-7
    assert_agrees(program, model, [(x,)])


def test_two_inputs_that_are_small_together_are_right_or_refused():
    model, a, b = Net(torch.mul), torch.randn(8, 16), torch.randn(8, 16)
    program = compile_for_npu(model, (a, b))
    assert_agrees(program, model, [(a / 256, b / 256)])
    for first, second in [(1e-4, 1e-4), (1e-2, 1e-6), (1e-5, 1e-3)]:
        assert_right_or_refused(program, model, a * first, b * second)


def test_a_tiny_input_beside_a_zero_input_is_right_or_refused():
    model, a, b = Net(lambda a, b: a + b * b), torch.randn(8, 16), torch.randn(8, 16)
    program = compile_for_npu(model, (a, b))
    assert_agrees(program, model, [(a * 0, b / 256), (a / 256, b * 0)])
    assert_right_or_refused(program, model, a * 0, b * 1e-4)


def test_every_input_has_limits():
    model, inputs = Net(lambda *xs: [x * x for x in xs]), [torch.randn(4, 16) for _ in range(9)]
    program = compile_quietly(model, tuple(inputs), target=NPU)
    for i, x in enumerate(inputs):
        with pytest.raises(dragonet.Error, match=f"the input 'inputs_{i}' is out of range"):
            program(*inputs[:i], x * 1e-5, *inputs[i + 1 :])
    assert_agrees(program, model, [[x * factor for x in inputs] for factor in (1 / 256, 8)])


def test_commands_say_when_a_call_ran_on_the_cpu(dragonet):
    model, x = normed(), torch.randn(2, 16)
    compile_quietly(model, (x,), target=[NPU, "cpu"]).save("m.dgn")
    np.save("x.npy", (x * 1e6).numpy())
    for command in ("run", "profile"):
        assert "is out of range for SM8650" in dragonet(command, "m.dgn", "x.npy", "--target", NPU)
    dragonet("run", "m.dgn", "x.npy", "--target", NPU, "-o", "y.npy")
    assert sqnr(model(x * 1e6), np.load("y.npy")) >= 80

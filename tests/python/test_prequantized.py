"""Models that come quantized. The right value is that of PyTorch running the converted graph."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e
from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config

import dragonet
from support import NPU, Net, compile_quietly, on_both_backends, sqnr

SHAPE = (2, 3, 8, 8)


def network():
    def body(m, x):
        x = m.norm(m.stem(x)).relu()
        x = F.max_pool2d(x + m.mix(x), 2)
        return m.head(torch.cat([x, x * x], 1).flatten(1))

    layers = {"stem": nn.Conv2d(3, 8, 3, padding=1), "norm": nn.BatchNorm2d(8), "mix": nn.Conv2d(8, 8, 3, padding=1)}
    return Net(body, **layers, head=nn.Linear(256, 64))


def converted(model, **config):
    trains = config.get("is_qat", False)
    graph = torch.export.export(model.train(trains), (randn(SHAPE),)).module()
    prepared = (prepare_qat_pt2e if trains else prepare_pt2e)(
        graph, XNNPACKQuantizer().set_global(get_symmetric_quantization_config(**config))
    )
    optimizer = torch.optim.SGD(prepared.parameters(), 0.01)
    for _ in range(4):
        loss = prepared(randn(SHAPE)).square().mean()
        if trains:
            loss.backward()
            optimizer.step()
    return move_exported_model_to_eval(convert_pt2e(prepared))


def assert_same_steps(expected, actual):
    """Checks that every result lies on PyTorch's quantization grid, and that most equal PyTorch's value."""
    step = expected.unique().diff().min()
    steps_apart = (actual - expected) / step
    assert (steps_apart - steps_apart.round()).abs().max() < 0.01
    assert steps_apart.abs().max() < 2.5 and steps_apart.abs().mean() < 0.4


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"is_per_channel": True},
        pytest.param({"is_per_channel": True, "is_qat": True}, marks=pytest.mark.sweep),
        {"is_per_channel": True, "weight_qmin": -8, "weight_qmax": 7},
    ],
    ids=["per_tensor", "per_channel", "trained", "4_bits"],
)
def test_keeps_its_own_scales_and_computes_in_integers(config):
    model, x = converted(network(), **config), randn(SHAPE)
    for target in ("cpu", NPU):
        program = dragonet.compile(model, (x,), target=target, fallback=False)
        assert_same_steps(model(x), program(x))
        layers = {record.precision for record in program.placement if record.op in ("conv", "linear")}
        assert (
            layers
            == {"w4a8-channel" if "weight_qmin" in config else "int8"}
            == {program.executable.description.variants[0]["precision"]}
        )
        assert target == "cpu" or not any("fp" in record.precision for record in program.placement)


def test_needs_no_calibration_and_no_fp16():
    model, x = converted(network(), is_per_channel=True), randn(SHAPE)
    assert_same_steps(model(x), dragonet.compile(model, (x,), target="QCM6490", precision="int8", fallback=False)(x))
    with pytest.raises(dragonet.Error, match="already quantized"):
        dragonet.compile(model, (x,), min_sqnr=30)


@on_both_backends
def test_layers_that_the_model_left_in_floats_stay_in_floats(target):
    model = converted(
        nn.Sequential(nn.Conv2d(3, 8, 3), nn.GELU(), nn.LayerNorm(6), nn.Linear(6, 32)), is_per_channel=True
    )
    x = randn(SHAPE)
    program = dragonet.compile(model, (x,), target=target, fallback=False)
    assert_same_steps(model(x), program(x))
    assert [record.precision[:2] for record in program.placement] == ["in", "fp", "fp", "in"]


def test_dynamic_quantization_gives_pytorchs_result():
    model, x = converted(nn.Sequential(nn.Linear(8, 16)), is_per_channel=True, is_dynamic=True), randn(SHAPE) * 7
    assert sqnr(model(x), dragonet.compile(model, (randn(SHAPE),))(x)) > 60


@on_both_backends
def test_fake_quantization_of_any_range_matches_pytorch(target):
    def body(x):
        grids = [
            (0.02, 128, 0, 255),
            (0.02, 0, -127, 127),
            (0.1, 3, 0, 15),
            (0.05, 0, 0, 127),
            (1e-4, -5, -32768, 32767),
        ]
        by_channel = torch.fake_quantize_per_channel_affine(
            x, torch.tensor([0.1, 0.02, 0.03]), torch.zeros(3, dtype=torch.int32), 1, -128, 127
        )
        return [*(torch.fake_quantize_per_tensor_affine(x, *grid) for grid in grids), by_channel]

    x = randn(SHAPE) * 2
    assert sqnr(body(x), compile_quietly(Net(body), (x,), target=target)(x)) > (100 if target == "cpu" else 35)


def test_a_saved_quantized_model_compiles_in_a_process_without_torchao(tmp_path):
    model, x = converted(network(), is_per_channel=True), randn(SHAPE)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    subprocess.run([sys.executable, "-m", "dragonet", "compile", "model.pt2", "-t", NPU], cwd=tmp_path, check=True)
    assert_same_steps(model(x), dragonet.load(tmp_path / "model.dgn")(x))

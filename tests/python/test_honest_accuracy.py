"""The accuracy that a compile records also holds for unseen inputs, in every part of every result."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import dragonet
from support import NPU, Net, assert_agrees, compile_quietly, on_both_backends, on_cpu, sqnr


def draw(count, *shape, scale=1.0):
    return [(torch.randn(shape) * scale,) for _ in range(count)]


def results(model, program, calls):
    with torch.no_grad():
        return (torch.cat([run(*call) for call in calls]) for run in (model, program))


def in_int8(model, calls, target=NPU, **options):
    return compile_quietly(model, calls[0], target=target, precision="int8", calibration=calls, **options)


def mlp():
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 16)).eval()


@pytest.mark.parametrize("target", [NPU, "SM8635"])
@pytest.mark.parametrize(("min_sqnr", "least"), [(None, 15), (30, 28)])
def test_small_scores_stay_accurate_beside_large_box_coordinates(target, min_sqnr, least):
    def detect(m, x):
        return torch.cat([m.boxes(x).sigmoid() * 640, m.scores(x).sigmoid()], -1).reshape(-1, 2, 7).flip(1)

    model = Net(detect, boxes=nn.Linear(16, 4), scores=nn.Linear(16, 3))
    program = in_int8(model, draw(24, 64, 16), target, min_sqnr=min_sqnr)
    want, got = results(model, program, draw(4, 64, 16))
    assert sqnr([want[..., :4], want[..., 4:]], [got[..., :4], got[..., 4:]]) >= least
    assert {record.precision for record in program.placement if record.op == "linear"} <= {"int8", "w8a16"}


@pytest.mark.parametrize(("units", "offsets"), [([1000, 1, 0.01, 30], [0] * 4), ([1] * 4, [100, 300, -200, 0])])
def test_columns_in_different_units_each_stay_accurate(units, offsets):
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)).eval()
    model[2].weight.data *= torch.tensor(units)[:, None]
    model[2].bias.data = torch.tensor(offsets).float()
    want, got = results(model, in_int8(model, draw(24, 8, 16), min_sqnr=25), draw(20, 8, 16))
    assert sqnr(list((want - want.mean(0)).T), list((got - want.mean(0)).T)) >= 21


def test_scores_of_many_classes_stay_accurate_beside_boxes_from_the_same_layer():
    model = nn.Linear(16, 304)
    model.weight.data[:4] *= 640
    want, got = results(model, in_int8(model, draw(24, 8, 16), min_sqnr=25), draw(4, 8, 16))
    assert sqnr(want[:, 4:], got[:, 4:]) >= 22


def test_a_constant_offset_is_not_signal():
    model = Net(lambda m, x: m.net(x) + 50, net=mlp())
    program = in_int8(model, draw(24, 8, 16), min_sqnr=0)
    want, got = results(model, program, draw(20, 8, 16))
    assert program.sqnr_db == pytest.approx(sqnr(want - want.mean(0), got - want.mean(0)), abs=3)


def test_class_ids_beside_scores_are_exact_in_int8():
    def best(m, x):
        scores, ids = m.layer(x).max(-1)
        return torch.stack([scores, ids.float()], -1)

    model = Net(best, layer=nn.Linear(16, 300))
    program = in_int8(model, draw(24, 8, 16))
    assert "int8" in {record.precision for record in program.placement}
    _, got = results(model, program, calls := draw(8, 8, 16))
    logits = model.layer(torch.cat([x for (x,) in calls]))
    assert torch.equal(got[:, 1], got[:, 1].round())
    assert sqnr(logits.amax(-1), logits.gather(1, got[:, 1:].long())[:, 0]) >= 30


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_rows_that_a_topk_reorders_do_not_fail_the_check(precision):
    def best(m, x):
        y = m.conv(x).reshape(5, -1).T
        scores, rows = y[:, 0].topk(100)
        return scores, y[rows, 1:]

    calls = draw(8, 1, 16, 20, 20)
    options = {"precision": precision, "calibration": calls} if precision == "int8" else {}
    with warnings.catch_warnings():
        warnings.simplefilter("error", dragonet.AccuracyWarning)
        warnings.simplefilter("ignore", dragonet.FallbackWarning)
        program = dragonet.compile(Net(best, conv=nn.Conv2d(16, 40, 3, padding=1)), calls[0], target=NPU, **options)
    assert [(record.backend, record.precision) for record in program.placement if record.op == "conv"] == [
        ("htp", precision)
    ]


@on_both_backends
def test_the_recorded_sqnr_is_that_of_unseen_inputs(target):
    """With so few calibration rows, GPTQ fits them far better than it fits other inputs."""
    model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256)).eval()
    calls = draw(20, 1, 256)
    program = compile_quietly(model, calls[0], target=target, precision="w4a16", calibration=calls, min_sqnr=0)
    assert program.sqnr_db == pytest.approx(sqnr(*results(model, program, draw(30, 1, 256))), abs=1.5)


def test_too_few_calibration_inputs_to_hold_out_are_reported():
    model, calls = mlp(), draw(1, 8, 16) * 20
    with pytest.raises(dragonet.Error, match="too few to hold any out"):
        in_int8(model, calls, min_sqnr=30)
    with pytest.warns(dragonet.AccuracyWarning, match="measured on the calibration inputs"):
        dragonet.compile(model, calls[0], precision="int8", calibration=calls)


@on_both_backends
def test_an_example_beyond_the_calibration_is_right_too(target):
    model, (x,) = mlp(), draw(1, 8, 16, scale=10)[0]
    program = compile_quietly(model, (x,), target=target, precision="int8", calibration=draw(20, 8, 16))
    # An example must come within 3 dB of the default min_sqnr. With the calibration's ranges, this one has 3 dB in all.
    assert_agrees(program, model, [(x,)], least=12)


def test_a_placeholder_example_raises_no_layers_precision():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3)).eval()
    photos = [(F.interpolate(torch.rand(1, 3, 3, 3), size=16, mode="bilinear") / 20,) for _ in range(20)]
    for example in (torch.randn(1, 3, 16, 16), torch.ones(1, 3, 16, 16)):
        program = dragonet.compile(model, (example,), target=NPU, precision="int8", calibration=photos)
        assert {record.precision for record in program.placement} == {"int8"}


@pytest.mark.parametrize("target", ["cpu", NPU, "SM8635"])
def test_a_program_below_the_default_sqnr_is_written_only_on_request(target):
    model = Net(lambda m, x: m.layer(x + 300) - m.layer.weight.sum(1) * 300, layer=nn.Linear(16, 16))
    calls, others = draw(24, 8, 16), draw(10, 8, 16)
    assert sqnr(*results(model, in_int8(model, calls, target), others)) >= 14
    assert sqnr(*results(model, in_int8(model, calls, target, min_sqnr=0), others)) < 10
    with pytest.raises(dragonet.Error, match="min_sqnr is 15 by default"):
        in_int8(model, calls, target, precision_overrides={"*": "int8"})


def test_what_a_call_writes_to_state_is_checked():
    def step(m, x):
        y = m.out(m.last * 1e9)
        m.last.copy_(m.layer(x).square() * 1e-9)
        return y

    model = Net(step, layer=nn.Linear(16, 16), out=nn.Linear(16, 16), last=torch.zeros(4, 16))
    program = compile_quietly(model, draw(1, 4, 16)[0], target=NPU)
    assert_agrees(program, model, draw(3, 4, 16))
    assert "linear" not in {record.op for record in on_cpu(program)}


@pytest.mark.sweep
def test_a_partial_check_crops_long_vectors_and_names_what_it_cannot_try():
    def body(m, x, signal):
        for _ in range(2):
            signal = torch.layer_norm(signal.tanh() + signal.amax(), signal.shape)
        return m.layer(x), signal

    model = Net(body, layer=nn.Linear(2048, 2048))
    program = dragonet.compile(
        model, (torch.randn(2500, 2048), torch.randn(450_000)), target=f"{NPU}:gpu", precision="fp32"
    )
    unchecked = program.executable.description.variants[0]["plans"][0]["check"]["unchecked"]
    assert "1 could not be tried alone: layer_norm" in unchecked

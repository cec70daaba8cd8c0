"""Quantizing a float model. Accuracy is always that of real runs, on inputs that calibration has not seen."""

import collections
import contextlib
import copy
import math
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import dragonet
from devices import output_of
from support import NPU, Net, assert_agrees, compile_quietly, on_both_backends, on_cpu, sqnr
from test_operators import FAMILIES
from test_random_graphs import RandomGraph

# Each bit is 6 dB, and a few layers in a row cost some of that.
LEAST_DECIBELS = {"int8": 27, "w8a16": 38, "w4a16": 15, "w4a16-channel": 14, "w4a8": 14}


def calls(*shape, count=16):
    return [(randn(shape),) for _ in range(count)]


def measured(program, model, inputs):
    with torch.no_grad():
        return sqnr(torch.cat([model(*x) for x in inputs]), torch.cat([program(*x) for x in inputs]))


def precisions(program):
    return {record.module: record.precision for record in program.placement if record.op in ("conv", "linear")}


def convnet():
    def body(m, x):
        x = m.stem(x).relu()
        x = F.max_pool2d(x + m.mix(F.hardswish(m.depthwise(x))), 2)
        return m.head(torch.cat([x, -x], 1).flatten(1))

    layers = {"stem": nn.Conv2d(3, 32, 3, padding=1), "depthwise": nn.Conv2d(32, 32, 3, padding=1, groups=32)}
    return Net(body, **layers, mix=nn.Conv2d(32, 32, 1), head=nn.Linear(1024, 48))


def mlp(*widths):
    layers = [layer for a, b in zip(widths, widths[1:], strict=False) for layer in (nn.Linear(a, b), nn.ReLU())]  # noqa: RUF007
    return nn.Sequential(*layers[:-1]).eval()


@on_both_backends
@pytest.mark.parametrize("precision", LEAST_DECIBELS)
def test_every_scheme_is_as_accurate_as_it_says(precision, target, tmp_path):
    model, calibration = convnet(), calls(1, 3, 8, 8)
    options = {"target": target, "precision": precision, "calibration": calibration, "fallback": False}
    dragonet.compile(model, calibration[0], **options).save(tmp_path / "model.dgn")
    program = dragonet.load(tmp_path / "model.dgn")
    assert measured(program, model, calls(1, 3, 8, 8)) >= LEAST_DECIBELS[precision]
    assert abs(program.sqnr_db - measured(program, model, calibration)) < 2
    assert precisions(program)["head"] == precision + "-channel" * ((precision, target) == ("w4a8", NPU))
    assert target == "cpu" or not any("fp" in record.precision for record in program.placement)


@on_both_backends
def test_weights_take_as_many_bits_as_named(target):
    model, calibration = mlp(1024, 1024), calls(4, 1024, count=2)
    for precision, bits in (("int8", 8), ("w4a16", 4)):
        program = dragonet.compile(
            model, calibration[0], target=target, precision=precision, calibration=calibration, quick=True
        )
        assert bits <= program.executable.file.size() * 8 / 1024**2 < bits + 1.5


@on_both_backends
def test_block_scales_beat_channel_scales_when_weights_vary_along_a_row(target):
    model, calibration = mlp(256, 512), calls(8, 256, count=2)
    model[0].weight.data[:, 32:] /= 8
    blocks, channels = (
        dragonet.compile(model, calibration[0], target=target, precision=precision, calibration=calibration, quick=True)
        for precision in ("w4a16", "w4a16-channel")
    )
    assert measured(blocks, model, calls(8, 256)) > measured(channels, model, calls(8, 256)) + 3


@pytest.mark.parametrize("precision", ["int8", "w8a16", "w4a8"])
def test_without_calibration_the_cpu_follows_each_calls_own_range(precision):
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, bias=False), nn.ReLU(), nn.Flatten(2), nn.Linear(36, 8, bias=False)
    ).eval()
    program = dragonet.compile(model, (randn(2, 3, 8, 8),), precision=precision)
    for size in (1e-4, 1, 1e4):
        assert measured(program, model, [(randn(2, 3, 8, 8) * size,)]) >= LEAST_DECIBELS[precision]
    assert program(torch.full((2, 3, 8, 8), math.nan)).isnan().all()


def test_an_embedding_table_is_quantized_by_row():
    model, ids = nn.Embedding(4096, 64), torch.randint(4096, (2, 9))
    model.weight.data *= torch.logspace(-3, 3, 4096)[:, None]
    program = dragonet.compile(model, (ids,), precision="int8")
    assert program.executable.file.size() < 4096 * 64 * 1.2
    assert min(sqnr(want, got) for want, got in zip(model(ids)[0], program(ids)[0], strict=True)) > 38


@on_both_backends
def test_overrides_mix_any_precisions_in_one_graph(target):
    model, calibration = mlp(32, 64, 64, 64, 64, 8), calls(16, 32)
    wanted = {"0": "fp16", "2": "w8a16", "4": "w4a16", "6": "fp32"}
    for precision in ("int8", None):
        program = dragonet.compile(
            model,
            calibration[0],
            target=target,
            precision=precision,
            precision_overrides=wanted,
            calibration=calibration,
        )
        floats = "fp32" if target == "cpu" else "fp16"
        assert precisions(program) == {**wanted, "8": precision or floats}
        assert measured(program, model, calls(16, 32)) > 20


def test_one_file_has_a_precision_for_each_target():
    model, calibration = mlp(32, 16), calls(4, 32)
    program = dragonet.compile(
        model, calibration[0], target=["cpu", NPU], precision={NPU: "w8a16"}, calibration=iter(calibration)
    )
    assert program.sqnr_db is None and measured(program, model, calibration) > 100
    assert [variant["precision"] for variant in program.executable.description.variants] == ["fp32", "w8a16"]


@pytest.mark.parametrize(
    ("target", "precision"),
    [
        ("QCM6490", "int8"),
        ("SM8450", "w8a16"),
        ("SM8750", "w8a16"),
        pytest.param("QCM6490", "w8a16", marks=pytest.mark.sweep),
        pytest.param("SM8635", "int8", marks=pytest.mark.sweep),
        pytest.param("SM7675", "w8a16", marks=pytest.mark.sweep),
    ],
)
def test_a_transformer_runs_wholly_in_integers_on_each_generation(target, precision):
    model = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True).eval()
    calibration = calls(2, 10, 32)
    program = dragonet.compile(
        model, calibration[0], target=target, precision=precision, calibration=calibration, fallback=False
    )
    assert not any("fp" in record.precision for record in program.placement)
    assert measured(program, model, calls(2, 10, 32, count=4)) >= LEAST_DECIBELS[precision]


def test_an_operator_that_needs_fp16_runs_on_the_cpu_if_the_npu_lacks_it():
    model, calibration = Net(lambda m, x: m.fc(x).cumsum(1), fc=nn.Linear(8, 8)), calls(4, 8)
    with pytest.warns(dragonet.FallbackWarning, match="cumsum.*only in fp16, which QCM6490 lacks"):
        program = dragonet.compile(model, calibration[0], target="QCM6490", calibration=calibration)
    assert [record.op for record in on_cpu(program)] == ["cumsum"]
    assert measured(program, model, calibration) > 30


def test_moving_data_adds_no_quantization_error():
    def body(m, x):
        y = m.conv(x)
        return y, F.max_pool2d(F.pad(y, (1, 1, 0, 2)).transpose(2, 3), 2)[:, 1:3].flatten(1)

    model, calibration = Net(body, conv=nn.Conv2d(3, 8, 3)), calls(1, 3, 8, 8)
    y, moved = dragonet.compile(model, calibration[0], target=NPU, precision="int8", calibration=calibration)(
        *calibration[0]
    )
    assert torch.equal(moved, body(Net(lambda m: m, conv=nn.Identity()), y)[1])


def test_a_partial_check_does_not_mistake_quantization_error_for_a_fault():
    model = Net(lambda m, x: m.fc(x.transpose(0, 1).reshape(-1, 2048)), fc=nn.Linear(2048, 2048))
    calibration = [(randn(48, 64, 2048) ** 3,)]
    options = {"precision": "int8", "calibration": calibration, "quick": True}
    program = dragonet.compile(model, calibration[0], target=NPU, **options)
    assert program.executable.description.variants[0]["plans"][0]["check"]["level"] == "partial"
    assert {record.precision for record in program.placement} == {"int8"}


@pytest.mark.parametrize("mask", ["bool", "added", "filled"])
@pytest.mark.parametrize("precision", ["int8", "w8a16"])
def test_a_mask_works_though_calibration_masked_nothing(mask, precision):
    def attend(x, keep):
        if mask == "bool":
            return F.scaled_dot_product_attention(x, x.flip(3), x, keep)
        scores = x @ x.flip(3).mT / 4
        hidden = torch.finfo(torch.float32).min
        return (
            scores + (1 - keep.float()) * hidden if mask == "added" else scores.masked_fill(~keep, -math.inf)
        ).softmax(-1) @ x

    calibration = [(x, torch.ones(1, 1, 1, 12, dtype=torch.bool)) for (x,) in calls(1, 2, 12, 16)]
    program = dragonet.compile(
        Net(attend), calibration[0], target=NPU, precision=precision, calibration=calibration, fallback=False
    )
    assert {record.precision for record in program.placement if record.op == "softmax"} == {
        precision.replace("w8a", "int")
    }
    padded = [(x, torch.arange(12).view(1, 1, 1, 12) < 5) for (x,) in calls(1, 2, 12, 16, count=4)]
    assert measured(program, attend, padded) >= LEAST_DECIBELS[precision]


@on_both_backends
def test_a_range_is_not_stretched_by_a_stray_value(target):
    model, calibration = mlp(64, 64, 64), calls(1024, 64)
    calibration[3][0][5, 7] = 30
    program = dragonet.compile(
        model, calibration[0], target=target, precision="int8", calibration=calibration, quick=True
    )
    # A scale wide enough for 30 would limit the input's own SQNR to 28 dB.
    assert measured(program, model, calls(1024, 64, count=1)) > 29.5


def test_16_bit_ranges_have_headroom_for_larger_inputs():
    model, calibration = mlp(64, 64, 64), calls(16, 64)
    program = dragonet.compile(model, calibration[0], target=NPU, precision="w8a16", calibration=calibration)
    assert measured(program, model, [(x * 1.8,) for (x,) in calibration]) >= LEAST_DECIBELS["w8a16"]


def gain_over_quick(model, make_inputs, **options):
    calibration, unseen = ([(make_inputs(),) for _ in range(8)] for _ in range(2))
    tuned, quick = (
        compile_quietly(model, calibration[0], calibration=calibration, quick=quick, min_sqnr=0, **options)
        for quick in (False, True)
    )
    return measured(tuned, model, unseen) - measured(quick, model, unseen)


@on_both_backends
@pytest.mark.parametrize(
    "layer", [nn.Linear(96, 32), nn.Conv1d(96, 32, 3, padding=1, groups=2)], ids=["linear", "conv"]
)
def test_gptq_improves_accuracy_on_correlated_inputs(layer, target):
    basis = randn(8, 96)

    def inputs():
        x = randn(1, 128, 8) @ basis + randn(1, 128, 96) / 8
        return x if isinstance(layer, nn.Linear) else x.mT.contiguous()

    assert gain_over_quick(layer, inputs, target=target, precision="w4a16") > 5


def test_bias_correction_removes_the_mean_error():
    # One weight is so large that all the others quantize to zero, so GPTQ cannot compensate for their errors.
    model = nn.Linear(64, 8)
    model.weight.data = torch.cat([torch.ones(8, 1), torch.full((8, 63), 0.002)], 1)
    assert (
        gain_over_quick(model, lambda: torch.cat([randn(256, 1), 2 + randn(256, 63) / 10], 1), precision="w8a16") > 15
    )


@on_both_backends
def test_channels_of_unequal_size_are_equalised_across_layers(target):
    model = nn.Sequential(nn.Conv2d(8, 32, 1, bias=False), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 8, 3)).eval()
    sizes = torch.logspace(-2, 0, 32)
    model[0].weight.data *= sizes.view(32, 1, 1, 1)
    model[3].weight.data /= sizes.view(1, 32, 1, 1)
    assert gain_over_quick(model, lambda: randn(1, 8, 32, 32), target=target, precision="int8") > 8


@on_both_backends
def test_a_norms_outliers_move_into_the_weights(target):
    model = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 64)).eval()
    model[0].weight.data[[3, 40]] = 60
    model[1].weight.data[:, [3, 40]] /= 60
    assert gain_over_quick(model, lambda: randn(64, 64), target=target, precision="int8") > 10


def fragile():
    """Returns a model in which only the layer `fragile` reads a tensor with outlier channels."""

    def body(m, x):
        x = m.second(m.first(x).tanh()).tanh()
        return m.last(m.fragile(torch.cat([x[:, :2] * 400, x[:, 2:]], 1).abs()).tanh())

    layers = {name: nn.Linear(64, 64, bias=False) for name in ("first", "second", "fragile", "last")}
    layers["fragile"].weight.data[:, :2] = 0
    return Net(body, **layers)


@on_both_backends
def test_a_ruined_model_warns_with_the_layer_and_the_remedy(target):
    calibration = calls(32, 64, count=4)
    with pytest.warns(
        dragonet.AccuracyWarning,
        match=r"(?s)are:\n  the (input|result) of (linear \(in fragile|abs|concat|mul).*min_sqnr",
    ):
        program = dragonet.compile(
            fragile(), calibration[0], target=target, precision="int8", calibration=calibration, min_sqnr=0
        )
    assert program.sqnr_db < 10


@on_both_backends
def test_min_sqnr_raises_the_precision_of_only_the_layers_that_need_it(target):
    model, calibration = fragile(), calls(32, 64, count=4)
    program = dragonet.compile(
        model, calibration[0], target=target, precision="int8", calibration=calibration, min_sqnr=24
    )
    assert measured(program, model, calibration) >= 24
    assert precisions(program) == {"first": "int8", "second": "int8", "fragile": "w8a16", "last": "int8"}


@on_both_backends
@pytest.mark.parametrize(("precision", "least"), [("w4a8", 30), ("int8", 55), ("int8", 90), (None, 90)])
def test_min_sqnr_raises_precision_up_to_floats_if_needed(precision, least, target):
    model, calibration = mlp(64, 64, 64, 8), calls(32, 64, count=4)
    program = compile_quietly(
        model, calibration[0], target=target, precision=precision, calibration=calibration, min_sqnr=least
    )
    assert measured(program, model, calibration) >= least
    if least == 30:
        assert not any("fp" in name for name in precisions(program).values())


def test_min_sqnr_and_the_recorded_figure_allow_for_the_npus_own_approximations():
    model, calibration = Net(lambda x: (x * 3).softmax(-1)), calls(16, 512, count=4)
    options = {"target": NPU, "precision": "w8a16", "calibration": calibration}
    plain = dragonet.compile(model, calibration[0], **options)
    reached = measured(plain, model, calibration)
    assert abs(plain.sqnr_db - reached) < 2
    raised = compile_quietly(model, calibration[0], min_sqnr=reached + 3, **options)
    assert measured(raised, model, calibration) >= reached + 3


def test_a_value_that_is_cast_to_an_integer_stays_in_floats():
    model = Net(lambda m, x: (m.fc(x), (x * 4 + 0.5).floor().int()), fc=nn.Linear(8, 8))
    calibration = [(torch.randint(-999, 999, (4, 8)) / 4,) for _ in range(8)]
    program = dragonet.compile(model, calibration[0], target=NPU, precision="int8", calibration=calibration)
    assert precisions(program) == {"fc": "int8"}
    assert torch.equal(program(*calibration[1])[1], model(*calibration[1])[1])


@pytest.mark.filterwarnings("error")
def test_indices_beside_floats_do_not_count_as_error():
    model, calibration = Net(lambda m, x: tuple(m.fc(x).topk(50)), fc=nn.Linear(32, 500)), calls(4, 32)
    assert dragonet.compile(model, calibration[0], target=NPU, precision="int8", calibration=calibration).sqnr_db > 25


@pytest.mark.parametrize("precision", ["fp16", "int8", "w4a8"])
@pytest.mark.parametrize("calibrated", [False, True])
def test_a_model_with_run_time_size_checks_is_quantized(precision, calibrated):
    model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3)).eval()
    x, sizes = (torch.randn(1, 3, 10, 10),), (dict.fromkeys((2, 3), torch.export.Dim.AUTO),)
    program = compile_quietly(
        model, x, precision=precision, dynamic_shapes=sizes, calibration=[x] if calibrated else None
    )
    assert "assert" in {record.op for record in program.placement}
    assert "fp32" not in {record.precision for record in program.placement if record.op == "conv"}
    assert_agrees(program, model, [(torch.randn(1, 3, 7, 12),)], least={"fp16": 55, "int8": 28, "w4a8": 12}[precision])


def test_a_calibration_input_of_unusual_magnitude_is_named():
    calibration = calls(4, 8)
    calibration[5] = (calibration[5][0] * 1000,)
    with pytest.warns(dragonet.AccuracyWarning, match=r"input 5 is \d+ times the usual size") as caught:
        dragonet.compile(mlp(8, 8), calibration[0], precision="int8", calibration=calibration)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "norm",
    [
        lambda x, weight: weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)),
        lambda x, weight: x / (1e-6 + (x * x).mean(-1, keepdim=True)).sqrt() * weight,
    ],
    ids=["rsqrt", "sqrt"],
)
def test_a_decomposed_rms_norm_is_fused(norm):
    model = Net(lambda m, x: norm(x, m.weight), weight=randn(64))
    calibration = [(x * torch.logspace(-1, 1, 8)[:, None],) for (x,) in calls(8, 64)]
    assert measured(dragonet.compile(model, calibration[0]), model, calibration) > 100
    program = dragonet.compile(model, calibration[0], target=NPU, precision="w8a16", calibration=calibration)
    assert [record.op for record in program.placement] == ["rms_norm"]
    assert measured(program, model, calibration) > 45


def test_min_sqnr_out_of_reach_is_an_error():
    options = {"precision": "int8", "calibration": calls(8, 16), "min_sqnr": 90}
    with pytest.raises(dragonet.Error, match=r"reaches \d\d dB at most, and min_sqnr is 90.*fallback=True"):
        dragonet.compile(mlp(16, 16), (randn(8, 16),), target=NPU, fallback=False, **options)
    with pytest.raises(dragonet.Error, match="loosen precision_overrides"):
        dragonet.compile(mlp(16, 16), (randn(8, 16),), precision_overrides={"0": "int8"}, **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"calibration": []}, "is empty"),
        ({"calibration": iter(())}, "a generator runs only once"),
        ({"calibration": 20}, "must be a list of input tuples"),
        ({"calibration": "photos/"}, "must be a list of input tuples"),
        ({"calibration": [(randn(2, 4),), (randn(3, 4),)]}, r"input 1: .* \[3, 4\], but .* \[2, 4\]"),
        ({"calibration": [(randn(2, 4).double(),)]}, "input 0: .*float64"),
        ({"calibration": [(randn(2, 4), torch.tensor(3))]}, "takes 1 input .* given 2"),
        ({"calibration": [(randn(2, 4),), (torch.full((2, 4), math.nan),)]}, "input 1: .*NaN"),
        ({"calibration": [(torch.full((2, 4), math.inf),)]}, "infinity"),
        ({"calibration": [(torch.zeros(2, 4),)] * 3}, "nothing but zeros"),
        ({"calibration": {"other": [(randn(2, 4),)]}}, r"keys are among \['forward'\]"),
        ({"target": NPU}, "need calibration"),
        ({"precision": "int4"}, "unknown; use one of .*w4a16"),
        ({"target": "QCM6490", "precision": "fp16"}, "no precision 'fp16'; use 'int8'"),
        ({"target": "QCM6490", "precision_overrides": {"0": "fp16"}}, "which this NPU lacks"),
        ({"precision_overrides": {"0": "bf16"}}, "for '0': the precision 'bf16' is unknown"),
        ({"min_sqnr": "high"}, "number of decibels"),
        ({"min_sqnr": math.nan}, "number of decibels"),
    ],
)
def test_a_bad_request_is_a_clear_error(options, words):
    with pytest.raises(dragonet.Error, match=words):
        dragonet.compile(mlp(4, 4), (randn(2, 4),), **{"precision": "int8", **options})


def test_calibration_takes_lists_generators_dicts_and_data_loaders():
    model, tensors = mlp(4, 4), [randn(2, 4) for _ in range(5)]
    forms = [
        [(x,) for x in tensors],
        tensors,
        (x.numpy() for x in tensors),
        [{"input": x} for x in tensors],
        {"forward": tensors},
        torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.cat(tensors)), batch_size=2),
    ]
    results = [dragonet.compile(model, tensors[0], precision="int8", calibration=form)(tensors[0]) for form in forms]
    assert all(torch.equal(result, results[0]) for result in results)


def test_calibration_is_not_held_in_memory():
    # A process of its own has a peak that no other test has raised, and that counts the compiler's C++ memory too.
    script = """
import numpy, torch, dragonet
exported = torch.export.export(torch.nn.Linear(64, 8).eval(), (torch.randn(1024, 64),))
for count in (200, 600):
    arrays = (numpy.random.default_rng(seed).standard_normal((1024, 64), "float32") for seed in range(count))
    dragonet.compile(exported, precision="int8", calibration=arrays)
    print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024)
"""
    fewer, more = map(int, output_of(sys.executable, "-c", script).split())
    assert more - fewer < (600 - 200) * 1024 * 64 * 4 / 4


def test_every_calibration_input_counts():
    model, calibration = mlp(64, 8), [(randn(4, 64),) for _ in range(150)]
    program = dragonet.compile(model, calibration[0], precision="int8", calibration=iter(calibration))
    assert program.executable.description.variants[0]["plans"][0]["accuracy"]["calls"] == 150


def test_the_same_inputs_give_the_same_bytes_and_leave_the_model_alone(tmp_path):
    model, calibration = convnet(), calls(1, 3, 8, 8)
    before = copy.deepcopy(model.state_dict())
    for name in "ab":
        dragonet.compile(model, calibration[0], target=["cpu", NPU], precision="int8", calibration=calibration).save(
            tmp_path / name
        )
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert all(torch.equal(before[name], value) for name, value in model.state_dict().items())


@on_both_backends
def test_an_uncalibrated_shape_takes_the_ranges_of_the_calibrated_shapes(target):
    model, length = mlp(32, 32, 8), torch.export.Dim("length", max=64)
    options = {"dynamic_shapes": ({0: length},), "shapes": [(randn(16, 32),), (randn(4, 32) * 100,)]}
    with contextlib.nullcontext() if target == "cpu" else pytest.warns(match=r"no input of the shape \[4, 32\]"):
        program = dragonet.compile(
            model, (randn(16, 32),), target=target, precision="int8", calibration=calls(16, 32), **options
        )
    assert {record.precision for record in program.placement} == {"int8"}
    assert measured(program, model, calls(4, 32)) >= LEAST_DECIBELS["int8"]


def test_methods_share_their_quantized_weights():
    model = mlp(512, 512, 512)
    calibration = {"one": calls(1, 512), "many": calls(8, 512)}
    program = dragonet.compile(
        {name: (model, own[0]) for name, own in calibration.items()}, precision="int8", calibration=calibration
    )
    assert program.executable.file.size() < 2 * 512**2 * 1.1
    assert measured(program["one"], model, calls(1, 512)) >= LEAST_DECIBELS["int8"]


@on_both_backends
@pytest.mark.parametrize("precision", ["int8", "w8a16"])
def test_state_is_calibrated_as_it_changes_and_does_not_drift(precision, target):
    model = Net(lambda m, x: (m.fc(x @ m.total.add_(1)), m.total.clone()), total=randn(4, 4), fc=nn.Linear(4, 4))
    x = randn(8, 4)
    program = dragonet.compile(model, (x,), target=target, precision=precision, calibration=[(x,)])
    for _ in range(40):
        (want, total), (got, own_total) = model(x), program(x)
        assert sqnr(total, own_total) > 55
        assert sqnr(want, got) > 30


@on_both_backends
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_16_bit_model_is_quantized_too(dtype, target):
    model, calibration = mlp(32, 32, 8).to(dtype), [(x.to(dtype),) for (x,) in calls(8, 32)]
    program = dragonet.compile(model, calibration[0], target=target, precision="int8", calibration=calibration)
    assert set(precisions(program).values()) == {"int8"}
    assert measured(program, model, calibration) >= LEAST_DECIBELS["int8"]


@on_both_backends
def test_branches_stay_in_floats(target):
    model = Net(
        lambda m, x: torch.cond(x.sum() > 0, m.a, m.b, (m.first(x),)),
        **{name: nn.Linear(8, 8) for name in ("first", "a", "b")},
    )
    calibration = calls(4, 8)
    program = compile_quietly(model, calibration[0], target=target, precision="w8a16", calibration=calibration)
    layers = collections.Counter(record.precision for record in program.placement if record.op == "linear")
    assert layers == {"w8a16": 1, "fp32" if target == "cpu" else "fp16": 2}
    assert measured(program, model, calibration) >= LEAST_DECIBELS["w8a16"]


@on_both_backends
@pytest.mark.parametrize("precision", ["int8", "w8a16"])
def test_dead_channels_and_large_biases_stay_accurate(precision, target):
    model, calibration = mlp(16, 16), [(x / 100,) for (x,) in calls(8, 16)]
    model[0].weight.data[:4] *= torch.tensor([0, 1e-12, 1e-6, 1e-3])[:, None]
    options = {"precision": precision, "calibration": calibration, "min_sqnr": 0, "check": False}
    program = compile_quietly(model, calibration[0], target=target, fallback=False, **options)
    assert precisions(program) == {"0": precision}
    # The biases alone would give 30 dB.
    assert measured(program, model, [(x / 100,) for (x,) in calls(8, 16)]) > 35


# These families' arguments lie near poles or span thousands, which uniform quantization cannot represent.
BEYOND_INTEGERS = {"functions", "large_arguments"}
QUICK_FAMILIES = {"signals", "pools", "transposed_convs", "attention", "masks", "recurrent_layers", "indexing"}


@pytest.mark.parametrize("precision", ["int8", pytest.param("w8a16", marks=pytest.mark.sweep)])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK_FAMILIES else pytest.mark.sweep)
        for name in FAMILIES
        if name not in BEYOND_INTEGERS
    ],
)
def test_each_operator_family_stays_accurate_when_quantized_for_the_npu(name, precision, request):
    """The check is off, so that a wrong lowering cannot hide behind a higher precision."""
    if (name, precision) == ("reductions", "int8"):
        request.applymarker(pytest.mark.xfail(strict=True, reason="a fault of HTP's, which docs/npu.md describes"))
    module, args = FAMILIES[name]()
    module = module.eval() if isinstance(module, nn.Module) else Net(module)
    program = dragonet.compile(
        module, args, target=NPU, precision=precision, calibration=[args], fallback=False, check=False
    )
    with torch.no_grad():
        assert sqnr(module(*args), program(*args)) >= {"int8": 20, "w8a16": 35}[precision]


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(4, 80))])
def test_a_random_graph_is_as_accurate_as_recorded(seed):
    graph = RandomGraph(seed).eval()
    for target, precision in (("cpu", "int8"), (NPU, ("int8", "w8a16")[seed % 2])):
        program = compile_quietly(
            graph, (graph.example,), target=target, precision=precision, calibration=[(graph.example,)]
        )
        assert target == "cpu" or any(r.backend == "htp" and "fp" not in r.precision for r in program.placement)
        with torch.no_grad():
            assert sqnr(graph(graph.example), program(graph.example)) >= max(min(program.sqnr_db - 6, 40), 20)

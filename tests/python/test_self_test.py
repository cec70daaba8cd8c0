"""The self-test's probes. The emulator plays a correct device, and changed weights play a faulty one."""

import copy

import pytest
import torch
from torch import nn, randn
from torch.nn import functional as F

import dragonet
import language_models
from devices import SAVED
from support import NPU, Net, compile_quietly


def probes_of(program):
    return [plan["probe"] for plan in program.executable.description.variants[0]["plans"] if plan["probe"]["steps"]]


def passes(program, tmp_path):
    program.save(tmp_path / "m.dgn")
    dragonet.load(tmp_path / "m.dgn", target=program.targets[0], self_test="always")
    return True


def convnet():
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, stride=2)).eval()


def test_a_probe_is_small_and_the_same_for_any_example_of_that_size():
    model = convnet()
    first, second = (
        probes_of(dragonet.compile(model, (x,), target=NPU, check=False))
        for x in (randn(1, 3, 48, 48), torch.rand(1, 3, 48, 48) * 3)
    )
    assert first == second
    assert (first[0]["inputs"], [len(own["sums"]) for own in first[0]["expected"]]) == (
        [{"least": -1, "most": 1}],
        [16],
    )


@pytest.mark.parametrize(
    ("target", "precision"), [(NPU, "fp16"), (NPU, "int8"), pytest.param(f"{NPU}:gpu", "fp16", marks=pytest.mark.sweep)]
)
def test_the_emulator_passes_and_code_with_one_wrong_channel_would_not(target, precision, tmp_path):
    model, calls = convnet(), [(randn(1, 3, 12, 12) * 20,) for _ in range(4)]
    wrong = copy.deepcopy(model)
    wrong[2].weight.data[0] *= -1
    options = {"calibration": calls, "min_sqnr": 0} if precision == "int8" else {}
    right, other = (
        dragonet.compile(own, calls[0], target=target, precision=precision, check=False, **options)
        for own in (model, wrong)
    )
    assert passes(right, tmp_path)
    (expected,), (given,) = (probes_of(own)[0]["expected"] for own in (right, other))
    sums = [torch.tensor(own["sums"]) * own["unit"] for own in (expected, given)]
    assert torch.dist(*sums) > 32 * expected["unit"]


def attention(m, ids, mask):
    x = m.table(ids)
    return F.scaled_dot_product_attention(x, x, x, attn_mask=(1 - mask) * -1e4)


def branches(m, x):
    return torch.cond(x.sum() > 0, lambda y: m.fc(y), lambda y: m.fc(y).relu(), (x,))


CASES = {
    # Each entry is a model's body, its inputs, and how many results its probes compare.
    "logarithm": (lambda m, x: m.fc(x.log()), (torch.rand(4, 8) + 1,), 1),
    "tokens_and_mask": (attention, (torch.tensor([[3, 1, 4, 2]]), torch.tensor([[1.0, 1, 1, 0]])), 1),
    "index_with_one_place": (lambda m, x, i: m.fc(x)[i], (randn(1, 8), torch.tensor([0, 0])), 1),
    "argmax": (lambda m, x: (m.fc(x), m.fc(x).argmax(-1).float()), (randn(4, 8),), 1),
    "threshold": (lambda m, x: (y := m.fc(x))[y > 0], (randn(4, 8),), 1),
    "chaos": (lambda m, x: (m.fc(x) * 100).sin(), (randn(4, 8) / 100,), 0),
    "branches": (branches, (randn(4, 8),), 2),
}


@pytest.mark.parametrize("name", CASES)
def test_a_probe_compares_only_results_that_a_correct_device_must_reproduce(name, tmp_path):
    function, inputs, compared = CASES[name]
    program = compile_quietly(
        Net(function, fc=nn.Linear(8, 8), table=nn.Embedding(5, 8)), inputs, target=NPU, check=False
    )
    assert sum(len(probe["expected"]) for probe in probes_of(program)) == compared
    assert passes(program, tmp_path)


def test_the_self_test_leaves_the_state_unchanged(tmp_path):
    model = Net(lambda m, x: m.total.add_(m.fc(x)) * 1, fc=nn.Linear(8, 8))
    model.register_buffer("total", torch.zeros(4, 8))
    program = dragonet.compile(model, (x := randn(4, 8),), target=NPU)
    assert probes_of(program)[0]["expected"] and passes(program, tmp_path)
    assert torch.equal(dragonet.load(tmp_path / "m.dgn", self_test="always")(x), program(x))


@pytest.mark.parametrize("precision", ["fp16", pytest.param("w4a16", marks=pytest.mark.sweep)])
def test_a_language_model_has_a_probe_for_its_layers_and_its_head(precision, tmp_path):
    language_models.save_checkpoint(tmp_path, "llama3", num_hidden_layers=1)
    options = {"context": 64, "check": False, "quick": True, "share_weights": False}
    program = dragonet.llm.compile(tmp_path, target=NPU, precision=precision, **options).program
    description = program.executable.description.fields
    compared = {plan["method"] for plan in description["variants"][0]["plans"] if plan["probe"]["expected"]}
    assert {description["methods"][index]["name"] for index in compared} == {"layers", "head"}
    assert passes(program, tmp_path)


@pytest.mark.sweep
def test_the_graphs_for_early_positions_have_the_probe_of_the_whole_context(tmp_path):
    language_models.save_checkpoint(tmp_path, "llama3", num_hidden_layers=1, max_position_embeddings=2048)
    program = dragonet.llm.compile(
        tmp_path, target=NPU, precision="w4a16", context=1024, check=False, quick=True
    ).program
    forms = [plan for plan in program.executable.description.variants[0]["plans"] if plan["position_input"] >= 0]
    assert forms and all(plan["probe"]["expected"] for plan in forms)
    # The graphs share weights, so only the emulator's stand-in that `compile` returns can load here.
    program.executable.settings["self_test"] = "always"
    program.session()


def test_an_older_file_has_no_probe_and_loads_as_before():
    program = dragonet.load(SAVED / "stateful.dgn", backend="npu", self_test="always")
    assert (program.target, probes_of(program)) == (NPU, [])
    for options, words in (
        ({"backend": "dsp"}, "'npu', 'gpu' or 'cpu'"),
        ({"self_test": "yes"}, "once, always, never"),
    ):
        with pytest.raises(dragonet.Error, match=words):
            dragonet.load(SAVED / "stateful.dgn", **options)


def test_uniform_attention_in_int8_passes_the_self_test(tmp_path):
    """Noise averages out in a patch, so each attention weight is about 1/196, and 8 bits would round them all down."""

    def body(m, x):
        tokens = F.avg_pool2d(x, 16).flatten(2).transpose(1, 2)
        q, k, v = m.qkv(tokens)[:, None].chunk(3, -1)
        return m.out(F.scaled_dot_product_attention(q * 4, k, v))

    model = Net(body, qkv=nn.Linear(3, 96), out=nn.Linear(32, 32, bias=False))
    model.qkv.bias.data[:64] = 0
    calls = [(F.interpolate(randn(1, 3, 14, 14), scale_factor=16),) for _ in range(8)]
    options = {"precision": "int8", "calibration": calls, "min_sqnr": 0, "check": False}
    program = dragonet.compile(model, calls[0], target=NPU, **options)
    assert probes_of(program) and passes(program, tmp_path)

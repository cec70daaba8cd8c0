"""Whole models. Those marked `sweep` take minutes."""

import pytest
import torch

import dragonet
import zoo
from support import NPU, assert_agrees, centred_sqnr, compile_quietly, leaves, sqnr

sweep = pytest.mark.sweep

TORCHVISION_FAMILIES = """alexnet convnext_tiny densenet121
efficientnet_b0 efficientnet_v2_s googlenet inception_v3 maxvit_t
mnasnet0_5 mobilenet_v2 mobilenet_v3_small regnet_x_400mf regnet_y_400mf resnet34 resnext50_32x4d shufflenet_v2_x0_5
squeezenet1_1 swin_t swin_v2_t vgg11_bn vit_b_32 wide_resnet50_2 deeplabv3_mobilenet_v3_large fcn_resnet50
lraspp_mobilenet_v3_large""".split()  # noqa: SIM905
LARGE_ON_THE_NPU = ["inception_v3", "inception_v4", "deeplabv3_resnet50", "vit", "convnext_tiny", "swin_v2_t"]


def partitions(program):
    return len(program.executable.description.variants[0]["plans"][0]["steps"])


def test_resnet18_classifies_the_cat_on_both_backends(tmp_path):
    model, (x,) = zoo.load("resnet18")
    dragonet.compile(model, (x,), target=[NPU, "cpu"], fallback=False).save(tmp_path / "resnet.dgn")
    expected = model(x)
    assert 281 <= expected.argmax() <= 285
    for target, least in ((NPU, 40), ("cpu", 100)):
        logits = dragonet.load(tmp_path / "resnet.dgn", target=target)(x)
        assert sqnr(expected, logits) >= least
        assert logits.argmax() == expected.argmax()


@pytest.mark.parametrize(
    "name",
    [
        "minilm",
        *(pytest.param(name, marks=sweep) for name in ["mobilenet_v2", "mobilenet_v3_small", *LARGE_ON_THE_NPU]),
    ],
)
def test_runs_wholly_on_the_npu(name):
    model, inputs = zoo.load(name)
    program = dragonet.compile(model, inputs, target=NPU, fallback=False)
    assert partitions(program) == 1
    assert_agrees(program, model, [inputs], least=30)


@sweep
@pytest.mark.parametrize("target", ["SM8450", "SM8550"])
def test_deeplab_compiles_for_older_phones(target):
    assert partitions(dragonet.compile(*zoo.load("deeplabv3_resnet50"), target=target, fallback=False)) == 1


@sweep
@pytest.mark.parametrize("name", [*TORCHVISION_FAMILIES, "gpt2", "whisper", "detr"])
def test_runs_on_the_cpu(name):
    model, inputs = zoo.load(name)
    assert_agrees(dragonet.compile(model, inputs), model, [inputs], least=70)


@pytest.mark.parametrize("name", ["minilm", pytest.param("bert", marks=sweep)])
def test_an_encoder_takes_any_length(name):
    model, (ids, mask) = zoo.load(name)
    length = {1: torch.export.Dim("length", max=512)}
    program = dragonet.compile(model, (ids, mask), dynamic_shapes=((length, length),))
    padded = mask.clone()
    padded[:, 20:] = 0
    assert_agrees(program, model, [(ids[:, :n], padded[:, :n]) for n in (128, 1, 7, 50, 7)], least=70)


@pytest.mark.parametrize(
    ("name", "target", "options", "least"),
    [
        ("resnet18", "cpu", {"precision": "int8"}, 21),
        pytest.param("resnet18", NPU, {"precision": "int8"}, 21, marks=sweep),
        pytest.param("resnet18", NPU, {"precision": "w8a16"}, 24, marks=sweep),
        pytest.param("vit", NPU, {"precision": "w8a16"}, 26, marks=sweep),
        pytest.param("vit", NPU, {"precision": "int8", "min_sqnr": 0}, 15, marks=sweep),
        pytest.param("vit", NPU, {"precision": "int8", "min_sqnr": 25}, 20, marks=sweep),
        pytest.param("vit", "cpu", {"precision": "int8", "min_sqnr": 25}, 20, marks=sweep),
    ],
    ids=str,
)
def test_a_quantized_classifier_stays_accurate_on_unseen_photos(name, target, options, least):
    model, inputs = zoo.load(name)
    calibration = zoo.crops(zoo.CALIBRATION_PHOTOS, 20)
    program = dragonet.compile(model, inputs, target=target, calibration=calibration, fallback=False, **options)
    assert {record.precision for record in program.placement if record.op in ("conv", "linear")} <= {"int8", "w8a16"}
    assert centred_sqnr(program, model, zoo.crops(zoo.TEST_PHOTOS, 6)) >= least


def in_int8_on_the_npu(name):
    """Returns a program that is one NPU graph, and its SQNR against eager PyTorch on the calibration inputs."""
    model, inputs = zoo.load(name)
    calibration = zoo.crops(zoo.CALIBRATION_PHOTOS, 2, inputs[0].shape[-1])
    program = compile_quietly(
        model, inputs, target=NPU, precision="int8", calibration=calibration, fallback=False, quick=True
    )
    assert partitions(program) == 1
    with torch.no_grad():
        want, got = (torch.cat([leaves(run(*call))[0] for call in calibration]) for run in (model, program))
    return program, sqnr(want, got)


@pytest.mark.parametrize(
    "name",
    ["mobilenet_v3_small", *(pytest.param(name, marks=sweep) for name in ["mobilenet_v2", *LARGE_ON_THE_NPU[:3]])],
)
def test_runs_wholly_on_the_npu_in_int8_as_predicted(name):
    program, decibels = in_int8_on_the_npu(name)
    assert {record.precision for record in program.placement} == {"int8"}
    assert abs(decibels - program.sqnr_db) < 2


@sweep
def test_a_vit_in_int8_has_16_bits_only_for_its_outliers_and_is_no_worse_than_predicted():
    program, decibels = in_int8_on_the_npu("vit")
    layers = [record for record in program.placement if record.op in ("conv", "linear")]
    # The patch embedding, the head and six layers in each of 12 blocks keep 8 bits. Outliers get separate small MLPs.
    assert sum(record.precision == "int8" for record in layers) == 2 + 6 * 12
    assert all(record.precision == "int8" or ".mlp." in record.module for record in layers)
    assert {record.precision for record in program.placement} == {"int8", "int16", "w8a16"}
    # The prediction is only a lower bound, since the simulation has 8-bit attention weights where the NPU keeps 16.
    assert decibels > program.sqnr_db >= 15


def test_minilms_embeddings_stay_accurate_in_w8a16():
    import transformers

    model, inputs = zoo.load("minilm")
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    texts = [
        "Where is the nearest train station?",
        "Quarterly revenue rose by 12% to $3.4 billion.",
        "She planted tulips.",
    ]
    *others, (ids, mask) = [
        (tokens["input_ids"], tokens["attention_mask"])
        for tokens in (tokenizer(text, padding="max_length", max_length=128, return_tensors="pt") for text in texts)
    ]
    program = dragonet.compile(
        model, inputs, target=NPU, precision="w8a16", calibration=[inputs, *others], fallback=False, check=False
    )
    want, got = (run(ids, mask)[0][mask.bool()] for run in (model, program))
    assert torch.cosine_similarity(want, got).min() >= 0.99

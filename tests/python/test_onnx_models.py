"""Published ONNX files, and what PyTorch's exporter writes."""

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import hf_hub_download

import dragonet
import zoo
from onnx_models import RANDOM, assert_like_onnx_runtime, compiled_like_onnx_runtime, ints, operators

pytestmark = pytest.mark.sweep


def tokens(batch, length):
    mask = np.tri(batch, length, length - batch - 1, np.int64)
    return RANDOM.integers(1000, 20000, (batch, length)), mask, np.zeros_like(mask)


def phonemes(length, noise=0):
    return RANDOM.integers(1, 100, (1, length)), ints(length), np.array([0.667 * noise, 1, 0.8 * noise], np.float32)


@pytest.mark.parametrize(
    "voice", ["en_US/ljspeech/medium/en_US-ljspeech-medium", "en_US/john/medium/en_US-john-medium"]
)
def test_piper_speaks_any_length_from_one_compile(voice):
    path = hf_hub_download("rhasspy/piper-voices", f"en/{voice}.onnx")
    program = dragonet.compile(path, phonemes(20, noise=1))
    assert_like_onnx_runtime(program, path, [phonemes(length) for length in (1, 4, 90)], decibels=50)


def test_minilm_is_fused_and_wholly_on_the_npu():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    calls = [tokens(1, 16), tokens(1, 16)]
    program = compiled_like_onnx_runtime(path, *calls, target="SM8650", fallback=False, decibels=35)
    assert {record.backend for record in program.placement} == {"htp"}
    assert [operators(program).count(op) for op in ("layer_norm", "attention", "erf", "softmax")] == [13, 6, 0, 0]
    compiled_like_onnx_runtime(path, tokens(1, 16), tokens(3, 40))


def test_a_dynamically_quantized_model_is_checked_in_pieces():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    with pytest.warns(dragonet.CompileWarning, match="checked in pieces"):
        compiled_like_onnx_runtime(path, tokens(1, 16), tokens(2, 30), decibels=15)


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_resnet", "mobilenetv3_small_050"])
@pytest.mark.filterwarnings("ignore")
def test_an_export_gives_the_layers_that_pytorch_does(name, tmp_path):
    model = zoo._settled(timm.create_model(name), 160)
    x = zoo.photo("chelsea", 160)
    torch.onnx.export(model, (x,), tmp_path / "model.onnx", dynamo=False, opset_version=14)
    program = compiled_like_onnx_runtime(tmp_path / "model.onnx", (x.numpy(),), (x.flip(3).numpy(),), decibels=70)

    def computing(program):
        return sorted(op for op in operators(program) if op not in ("reshape", "slice", "transpose"))

    assert computing(program) == computing(dragonet.compile(model, (x,)))

"""The rotation of a decoder's residual stream, which is applied for quantized targets."""

import pytest
import torch

import dragonet
import language_models as made
from support import NPU, sqnr

# The families in LEFT_ALONE have centred norms, norms after their layers, or experts.
ROTATED = ["llama2", "llama3", "qwen2", "qwen3", "granite", "lfm2", "qwen3_5"]
LEFT_ALONE = ["gpt2", "gemma3", "olmo2", "qwen3_moe"]


def rotation_of(model):
    return [own for own in model.program.placement if own.module == "residual_rotation"]


def decibels_of(reference, model):
    ids = torch.randint(512, (40,))
    with torch.no_grad():
        return sqnr(reference(ids[None]).logits[0], model.logits(ids))


@pytest.mark.parametrize(
    ("family", "width"), [*((name, 96) for name in ROTATED + LEFT_ALONE), ("phi3", 32), ("llama2", 256)]
)
def test_rotation_changes_no_result_in_fp32(family, width, tmp_path):
    reference, _ = made.save_checkpoint(tmp_path, family, hidden_size=width)
    options = {"precision_overrides": {"*": "fp32"}, "kv_cache": "fp32", "quick": True}
    model = dragonet.llm.compile(tmp_path, precision="w4a8", context=48, **options)
    assert bool(rotation_of(model)) == (family not in LEFT_ALONE)
    assert decibels_of(reference, model) > 70


def test_a_float_target_is_not_rotated(tmp_path):
    made.save_checkpoint(tmp_path, "llama3")
    assert not rotation_of(dragonet.llm.compile(tmp_path, precision="fp32", context=48))


def test_a_quick_compile_has_the_same_operators(tmp_path):
    made.save_checkpoint(tmp_path, "llama3", hidden_size=96)
    quick, fitted = (
        dragonet.llm.compile(tmp_path, precision="w8a8", context=48, quick=own, check=not own) for own in (True, False)
    )
    assert rotation_of(quick) and quick.program.placement == fitted.program.placement


@pytest.mark.parametrize(("target", "precision"), [("cpu", "w8a8"), (NPU, "w8a16")])
def test_a_huge_column_of_weights_does_not_spoil_the_others(target, precision, tmp_path):
    reference, _ = made.save_checkpoint(tmp_path, "llama2", dtype=torch.float32, hidden_size=96)
    for layer in reference.model.layers:
        layer.post_attention_layernorm.weight.data[3] /= 1000
        for linear in (layer.mlp.gate_proj, layer.mlp.up_proj):
            linear.weight.data[:, 3] *= 1000
    made.replace_weights(tmp_path, reference)
    options = {"target": target, "precision": precision, "fallback": False, "quick": True, "check": False}
    model = dragonet.llm.compile(tmp_path, context=48, **options)
    assert decibels_of(reference, model) > 18
    assert {own.backend for own in rotation_of(model)} == {"cpu"}
    if target == NPU:
        # The layers have three lengths and the head two, and the rotation splits none of their graphs.
        assert len(model.program.executable.description.variants[0]["backends"][-1]["summary"]["costs"]) == 5

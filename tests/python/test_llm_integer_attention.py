"""Quantized attention over a paged KV cache, compared with `transformers`, and the NPU's cycle estimates."""

import itertools
import os

import numpy as np
import pytest
import torch

import dragonet
import language_models as made
from dragonet.llm import load
from support import NPU, sqnr

WITHOUT_FP16 = "QCM6490"
ONE_LAYER = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}


def calm_checkpoint(folder, family, **changes):
    """Saves a checkpoint with query and key weights of a trained model's size, so that attention is spread out."""
    reference, _ = made.save_checkpoint(folder, family, dtype=torch.float32, max_position_embeddings=4096, **changes)
    for name, weight in reference.named_parameters():
        weight.data *= 0.6 if name.endswith(("q_proj.weight", "k_proj.weight")) else 1
    made.replace_weights(folder, reference)
    return reference


def decibels_of_parts(reference, model, count, part=64):
    ids = torch.randint(5, 512, (count,))
    with torch.no_grad():
        exact = reference(ids[None]).logits[0]
    return [sqnr(*pair) for pair in zip(exact.split(part), torch.tensor(model.logits(ids)).split(part), strict=True)]


def layers_plans(model):
    return [plan for plan in model.program.executable.description.variants[-1]["plans"] if plan["state_writes"]]


def layouts_of(model):
    return [write["layout"] for write in layers_plans(model)[0]["state_writes"]]


@pytest.mark.parametrize(
    ("size", "values", "is_oldest"),
    [
        (128, "value_tiles", False),
        (128, "value_tiles", True),
        pytest.param(64, "pages", False, marks=pytest.mark.sweep),
    ],
)
def test_a_tiled_cache_is_right_as_a_chat_grows_through_each_context_size(size, values, is_oldest, tmp_path):
    """The tiles are Qualcomm's own layout, so each release of QNN that may compile them is tried."""
    oldest = os.environ.get("DRAGONET_TEST_OLDEST_QNN")
    if is_oldest and not oldest:
        pytest.skip("`make test` fetches QNN 2.47, and names it in DRAGONET_TEST_OLDEST_QNN")
    reference = calm_checkpoint(tmp_path, "llama3", head_dim=size, **ONE_LAYER)
    options = {"context": 1100, "quick": True, "check": False, "qnn_path": oldest if is_oldest else None}
    model = dragonet.llm.compile(tmp_path, target=NPU, fallback=False, **options)
    assert layouts_of(model) == ["key_tiles", values]
    assert {plan["last_position"] for plan in layers_plans(model)} == {0, 512, 1024}
    # The last chunk's padding passes the context.
    assert min(decibels_of_parts(reference, model, 1100)) > 22


@pytest.mark.parametrize(
    ("target", "heads", "key_heads", "size", "context"),
    [
        (NPU, 3, 3, 8, 300),
        *(
            pytest.param(*own, marks=pytest.mark.sweep)
            for own in [
                (NPU, 3, 3, 64, 2048),
                (NPU, 6, 3, 128, 2048),
                (NPU, 9, 3, 64, 2048),
                (NPU, 7, 1, 64, 2048),
                (NPU, 16, 1, 32, 1024),
                ("SM8750", 4, 1, 256, 1024),
                ("SM8550", 3, 3, 96, 1024),
                (WITHOUT_FP16, 5, 1, 64, 1024),
            ]
        ),
    ],
)
def test_every_graph_is_right_for_any_grouping_of_heads(target, heads, key_heads, size, context, tmp_path):
    """Qualcomm's compiler rewrites each shape in its own way, so each length runs in each context size."""
    shape = {"num_attention_heads": heads, "num_key_value_heads": key_heads, "head_dim": size}
    reference = calm_checkpoint(tmp_path, "qwen3", num_hidden_layers=1, **shape)
    model = dragonet.llm.compile(tmp_path, target=target, context=context, quick=True, check=False, fallback=False)
    session, ids = model.program.session(), torch.randint(5, 512, (context,))
    with torch.no_grad():
        embeddings, exact = reference.model.embed_tokens(ids), reference.model(ids[None]).last_hidden_state[0]
    position = 0
    for length in itertools.cycle(sorted({plan["only_for"][0]["shape"][0] for plan in layers_plans(model)})):
        rows = slice(position, position + length)
        if rows.stop > context:
            break
        assert sqnr(exact[rows], session["layers"](embeddings[rows], torch.tensor(position))) > 20, rows
        position += length


@pytest.mark.parametrize("target", ["cpu", NPU])
def test_each_variant_of_a_file_reads_the_same_pages(target, tmp_path):
    reference = calm_checkpoint(tmp_path, "qwen3", head_dim=64, **ONE_LAYER)
    options = {"target": ["cpu", NPU], "context": 300, "quick": True, "share_weights": False}
    dragonet.llm.compile(tmp_path, **options).save(tmp_path / "chat.dgn")
    assert min(decibels_of_parts(reference, dragonet.llm.load(tmp_path / "chat.dgn", target=target), 300)) > 22


@pytest.mark.parametrize(
    ("family", "window", "context", "shape"),
    [
        ("mistral", 20, 400, {}),
        pytest.param("gemma2", 20, 400, {}, marks=pytest.mark.sweep),
        pytest.param("mistral", 600, 2300, {"head_dim": 128, **ONE_LAYER}, marks=pytest.mark.sweep),
    ],
)
def test_a_sliding_window_wraps_around_in_a_paged_cache(family, window, context, shape, tmp_path):
    reference = calm_checkpoint(tmp_path, family, sliding_window=window, **shape)
    model = dragonet.llm.compile(tmp_path, target=NPU, context=context, quick=True, fallback=False)
    assert any(write["ring"] for write in layers_plans(model)[0]["state_writes"])
    assert min(decibels_of_parts(reference, model, context)) > 20


@pytest.mark.parametrize(
    ("target", "precision"), [("cpu", "fp32"), (NPU, "fp16"), (NPU, "w8a16"), (WITHOUT_FP16, "w8a16")]
)
@pytest.mark.parametrize("fault", ["bias", "norm"])
def test_outlier_channels_of_a_key_do_not_cost_the_others_their_precision(target, precision, fault, tmp_path):
    """Qwen2 has such a bias, and Qwen3 such a norm, on the rotary embedding's low-frequency channels."""
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}, "head_dim": 32, **ONE_LAYER}
    reference = calm_checkpoint(tmp_path, "qwen2" if fault == "bias" else "qwen3", use_sliding_window=False, **rope)
    attention, channels = reference.model.layers[0].self_attn, [14, 15, 30, 31]
    if fault == "bias":
        attention.k_proj.bias.data[channels] = torch.tensor([150.0, -150, 20, 75])
    else:
        attention.k_norm.weight.data[channels] *= 60
        attention.q_norm.weight.data[channels] /= 60
    made.replace_weights(tmp_path, reference)
    options = {"precision": precision, "kv_cache": "int8", "context": 200, "quick": True, "check": False}
    assert min(decibels_of_parts(reference, dragonet.llm.compile(tmp_path, target=target, **options), 200)) > 25


def test_a_soc_without_fp16_runs_every_layer(tmp_path):
    reference = calm_checkpoint(tmp_path, "qwen3")
    model = dragonet.llm.compile(tmp_path, target=WITHOUT_FP16, context=200, quick=True, fallback=False)
    on_cpu = {own.module for own in model.program.placement if own.backend == "cpu"}
    assert on_cpu <= {"", "embed_tokens", "positions", "residual_rotation"}
    assert min(decibels_of_parts(reference, model, 200)) > 22


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counted")
    calm_checkpoint(folder, "llama3", head_dim=64, **ONE_LAYER)
    options = {"target": ["SA8255", NPU], "context": 1024, "quick": True, "check": False}
    dragonet.llm.compile(folder, **options).save(folder / "chat.dgn")
    return folder / "chat.dgn"


def test_the_estimate_adds_up_the_graphs_that_would_run(counted, dragonet):
    costs = dragonet("inspect", counted, "--json")["variants"][0]["costs"]
    cycles = {(own["method"], own["shapes"][0][0], own["last_position"]): own["cycles"] for own in costs}
    model, head = load(counted), cycles["head", 1, None]
    assert model.estimate(np.int64(1), np.int32(512)) == cycles["layers", 1, 512] + head
    assert model.estimate(1, 513) == cycles["layers", 1, None] + head > model.estimate(1, 0)
    assert (
        model.estimate(266, 400) == sum(cycles["layers", *own] for own in [(128, 512), (128, None), (16, None)]) + head
    )
    # A phone's SoC gives no cycles, so its graphs are counted on one that does.
    assert model.estimate(266, 400, target=NPU) == pytest.approx(model.estimate(266, 400), rel=0.25)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((0, 0), "from 1"),
        ((1, 1024), "fit the context of 1024"),
        ((1.0, 0), "whole"),
        ((1, 0, "cpu"), "no NPU variant"),
    ],
)
def test_an_estimate_refuses_invalid_arguments(counted, arguments, words):
    with pytest.raises(dragonet.Error, match=words):
        load(counted).estimate(*arguments)


def test_a_file_for_the_cpu_has_no_estimate(llama):
    with pytest.raises(dragonet.Error, match="only an NPU has an estimate"):
        load(llama.path).estimate(1, 0)

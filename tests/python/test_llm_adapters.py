"""Several LoRA adapters over one base model, each compared with the logits of `peft`."""

import json

import pytest
import safetensors.torch
import torch

import dragonet
import language_models as made
from dragonet.cli import main
from support import sqnr

pytestmark = pytest.mark.filterwarnings("ignore:.*(_pattern keys|fan_in_fan_out|save_embedding_layers)")

IDS = torch.arange(5, 25)
WITHOUT_FP16 = "SM8635"
SETTINGS = {
    "all": {"target_modules": "all-linear", "r": 4, "lora_alpha": 6, "lora_dropout": 0.5},
    "some": {
        "target_modules": r".*\.(q_proj|v_proj|down_proj|w2|c_attn)",
        "r": 3,
        "lora_alpha": 3,
        "use_rslora": True,
        "rank_pattern": {"v_proj": 5, "h.1.attn.c_attn": 2},
        "alpha_pattern": {"down_proj": 7},
    },
}


def save_all(folder, family, strengths=(1, 1), **changes):
    """Saves a base and its adapters. Returns their reference models, base first, and the adapters' folders."""
    base, _ = made.save_checkpoint(folder / "base", family, **changes)
    models = [
        made.save_lora(folder / name, base, seed, strength, **settings)
        for seed, ((name, settings), strength) in enumerate(zip(SETTINGS.items(), strengths, strict=True))
    ]
    return [base, *models], {name: folder / name for name in SETTINGS}


def logits_of(program, choice, lengths):
    """Returns the logits of adapter `choice`, by calling the program's methods on chunks of these lengths."""
    program.reset()
    rows = []
    for ids in IDS[: sum(lengths)].split(lengths):
        embeddings = torch.cat([program["embed"](token=token[None]) for token in ids])
        hidden = program["layers"](
            embeddings=embeddings, position=torch.tensor(len(rows)), adapter=torch.tensor(choice)
        )
        rows += [program["head"](hidden=row[None]) for row in hidden]
    return torch.cat(rows)


def decibels_of(references, model, lengths=(8, 8, 1, 1)):
    with torch.no_grad():
        expected = [own(IDS[None, : sum(lengths)]).logits[0] for own in references]
    return [sqnr(own, logits_of(model.program, choice, lengths)) for choice, own in enumerate(expected)]


def modules_of(model, **facts):
    return {own.module for own in model.program.placement if all(getattr(own, k) == v for k, v in facts.items())}


@pytest.mark.parametrize(
    "family",
    [
        "llama2",
        "gpt2",
        *(pytest.param(own, marks=pytest.mark.sweep) for own in ("phi3", "gemma4", "lfm2", "qwen3_5")),
    ],
)
def test_each_adapter_gives_the_logits_of_peft(family, tmp_path):
    references, adapters = save_all(tmp_path, family)
    model = dragonet.llm.compile(tmp_path / "base", adapters=adapters, precision="fp32", context=24)
    assert min(decibels_of(references, model)) > 70
    base, *others = (own(IDS[None]).logits[0] for own in references)
    assert max(sqnr(base, own) for own in others) < 20
    assert sqnr(base, model.logits(IDS)) > 70


def test_the_residual_stream_is_still_rotated_with_adapters(tmp_path):
    references, adapters = save_all(tmp_path, "qwen3")
    options = {"precision_overrides": {"*": "fp32"}, "kv_cache": "fp32", "quick": True, "context": 24}
    model = dragonet.llm.compile(tmp_path / "base", adapters=adapters, precision="w4a8", **options)
    assert "residual_rotation" in modules_of(model)
    assert min(decibels_of(references, model)) > 70


def test_an_adapter_keeps_8_bit_weights_over_a_4_bit_base(tmp_path):
    _, adapters = save_all(tmp_path, "qwen3", num_hidden_layers=1)
    model = dragonet.llm.compile(tmp_path / "base", adapters=adapters, precision="w4a8", context=24)
    assert "layers.0.mlp.down_proj" in modules_of(model, precision="w4a8")
    lora = {own.precision for own in model.program.placement if own.module.endswith("_lora") and own.op == "linear"}
    assert lora == {"int8"}


def test_a_weak_adapter_stays_accurate_beside_a_strong_one(tmp_path):
    references, adapters = save_all(tmp_path, "qwen3", (300, 1), num_hidden_layers=1)
    options = {"kv_cache": "int8", "context": 24, "quick": True}
    base, _, weak = decibels_of(references, dragonet.llm.compile(tmp_path / "base", adapters=adapters, **options))
    assert weak > max(base - 3, 22)


@pytest.mark.parametrize(
    ("target", "precision", "least"),
    [
        ("SM8650", "w8a16", 22),
        pytest.param("SM8650", "fp16", 40, marks=pytest.mark.sweep),
        # Random weights quantize badly to 4 bits, but another adapter's logits reach only 4 dB.
        pytest.param("SM8650", "w4a16", 8, marks=pytest.mark.sweep),
        pytest.param(WITHOUT_FP16, "w8a16", 22, marks=pytest.mark.sweep),
    ],
)
def test_the_npu_has_ranges_for_every_adapter(target, precision, least, tmp_path):
    """The first adapter's activations are several times the base's."""
    references, adapters = save_all(tmp_path, "qwen3", (4, 1), num_hidden_layers=1)
    options = {"precision": precision, "context": 24, "quick": True, "fallback": False}
    model = dragonet.llm.compile(tmp_path / "base", adapters=adapters, target=target, **options)
    assert not any(name.endswith("_lora") for name in modules_of(model, backend="cpu"))
    assert min(decibels_of(references, model, (1, 1, 1) if target == WITHOUT_FP16 else (16, 1))) > least


def test_the_check_covers_each_adapter(tmp_path, monkeypatch):
    from dragonet.frontends.transformers import low_rank

    _, adapters = save_all(tmp_path, "qwen3", num_hidden_layers=1)
    made_well = low_rank._Update.of
    monkeypatch.setattr(low_rank._Update, "of", lambda choice, layer: made_well(choice if choice == 1 else 3, layer))
    with pytest.raises(dragonet.Error, match="does not give the original model's result"):
        dragonet.llm.compile(tmp_path / "base", adapters=adapters, precision="fp32", context=4)


def test_the_command_stores_the_base_once_and_inspect_lists_the_names(tmp_path, capsys):
    _, adapters = save_all(tmp_path, "llama3", num_hidden_layers=1, hidden_size=256, intermediate_size=1024)
    command = ["compile", str(tmp_path / "base"), "--context", "4", "--precision", "fp32", "-o"]
    named = [word for name, folder in adapters.items() for word in ("--adapter", f"{name}={folder}")]
    plain, shared = tmp_path / "plain.dgn", tmp_path / "shared.dgn"
    assert main([*command, str(plain)]) == main([*command, str(shared), *named]) == 0
    assert shared.stat().st_size < 1.15 * plain.stat().st_size
    assert main(["inspect", str(shared)]) == 0
    assert "adapters: all, some" in capsys.readouterr().out
    for wrong, words in [(named[:2] * 2, "twice"), (["--adapter", "all"], "takes a name and a folder")]:
        assert main([*command, str(shared), *wrong]) != 0
        assert words in capsys.readouterr().err
    assert main([*command, str(adapters["all"] / "adapter_model.safetensors"), *named]) != 0


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    return folder, made.save_checkpoint(folder, "llama2")[0]


def refused(folder, adapters, words):
    with pytest.raises(dragonet.Error, match=words):
        dragonet.llm.compile(folder, adapters=adapters)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"modules_to_save": ["norm"]}, "modules_to_save"),
        ({"bias": "all"}, "a bias"),
        ({"lora_bias": True}, "lora_bias"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"alora_invocation_tokens": [5], "task_type": "CAUSAL_LM"}, "alora_invocation_tokens"),
        ({"target_modules": ["embed_tokens"]}, "an embedding"),
        ({"target_modules": ["lm_head"]}, "lm_head"),
    ],
)
def test_an_adapter_that_cannot_be_switched_at_run_time_is_refused(base, settings, words, tmp_path):
    made.save_lora(tmp_path, base[1], **{"target_modules": ["q_proj"], **settings})
    refused(base[0], {"mine": tmp_path}, f"adapter 'mine'.*{words}.*which merges it")


def test_an_adapter_that_does_not_fit_is_refused(base, tmp_path):
    folder, adapter = base[0], tmp_path / "adapter"
    for changes, words in [({"num_hidden_layers": 3}, "this base lacks"), ({"hidden_size": 64}, "do not match")]:
        made.save_lora(
            adapter, made.save_checkpoint(tmp_path / words, "llama2", **changes)[0], target_modules=["q_proj"]
        )
        refused(folder, {"a": adapter}, words)
    made.save_lora(adapter, base[1], target_modules=["q_proj"])
    path = adapter / "adapter_model.safetensors"
    (first, weight), *others = ((key, own.clone()) for key, own in safetensors.torch.load_file(path).items())
    for saved, words in [(others, "it lacks"), ([(first, weight * torch.nan), *others], "NaN")]:
        safetensors.torch.save_file(dict(saved), path)
        refused(folder, {"a": adapter}, words)
    path.write_bytes(b"damaged")
    refused(folder, {"a": adapter}, "peft cannot read it")
    refused(folder, {"a": folder}, r"has no adapter_config\.json")
    refused(folder, {"": adapter}, "name must be")
    refused(folder, [adapter], "must be a dict")
    refused(folder, dict.fromkeys(map(str, range(65)), adapter), "at most 64")


def test_another_chat_template_gives_a_warning(base, tmp_path):
    made.save_lora(tmp_path, base[1], target_modules=["q_proj"])
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": "{{ messages[0].content }}"}))
    with pytest.warns(dragonet.CompileWarning, match="'a' has another chat template"):
        dragonet.llm.compile(base[0], adapters={"a": tmp_path}, precision="fp32", context=2)

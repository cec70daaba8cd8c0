"""Decoders of each family, traced from `transformers` and compared with it."""

import itertools

import pytest
import torch
import transformers as hf

import dragonet
import language_models as made
from support import NPU, sqnr

# These families cover each kind of layer. The sweep runs the rest.
ON_THE_NPU = ["gemma2", "lfm2", "qwen3_5", "gemma4"]
OTHERS = {
    # Attention with sinks, and experts with transposed weights and biases.
    "gpt_oss": (
        hf.GptOssConfig,
        {"head_dim": 8, "sliding_window": 7, "num_local_experts": 4, "num_experts_per_tok": 2},
    ),
    # Bloom lacks the attention interface of `transformers`, and has a bias for each distance.
    "bloom": (hf.BloomConfig, {}),
    # Llama 4 computes its rotary embedding in complex numbers.
    "llama4": (hf.Llama4TextConfig, {"head_dim": 8, "intermediate_size_mlp": 64, "moe_layers": []}),
    # OPT asks for the cache's length as a Python number.
    "opt": (hf.OPTConfig, {"ffn_dim": 64, "word_embed_proj_dim": 32}),
    # MiniCPM3's values are narrower than its keys, and both come from one compressed row.
    "minicpm3": (
        hf.MiniCPM3Config,
        {"num_key_value_heads": 4, "kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "v_head_dim": 8},
    ),
}


def logits_of(reference, ids):
    with torch.no_grad():
        return reference(torch.as_tensor(ids)[None]).logits[0]


def state_shapes(model):
    return {state["name"]: state["type"]["shape"] for state in model.program.executable.description.fields["states"]}


@pytest.mark.parametrize("family", [*made.FAMILIES, *OTHERS])
def test_each_family_gives_the_logits_of_transformers(family, tmp_path, monkeypatch):
    monkeypatch.setattr(made, "FAMILIES", made.FAMILIES | OTHERS)
    reference, _ = made.save_checkpoint(tmp_path, family, dtype=torch.float16 if family == "qwen2" else torch.bfloat16)
    dragonet.llm.compile(tmp_path, context=126, precision="fp32").save(tmp_path / "chat.dgn")
    model = dragonet.llm.load(tmp_path / "chat.dgn")
    # The first length runs whole chunks and then one token at a time. The second pads a chunk past the context.
    for length in (99, 126):
        ids = torch.randint(512, (length,))
        assert sqnr(logits_of(reference, ids), model.logits(ids)) > 70


@pytest.mark.parametrize(
    "family",
    [
        pytest.param(name, marks=[] if name in ON_THE_NPU else [pytest.mark.sweep])
        for name in made.FAMILIES
        if name != "qwen3_moe"
    ],
)
def test_each_family_runs_wholly_on_the_npu_in_shards(family, tmp_path):
    reference, _ = made.save_checkpoint(tmp_path, family)
    model = dragonet.llm.compile(
        tmp_path, target=NPU, precision="fp16", context=120, fallback=False, shard_bytes=20_000
    )
    assert model.program.executable.description.variants[0]["backends"][-1]["summary"]["contexts"] > 1
    ids = torch.randint(512, (99,))
    assert sqnr(logits_of(reference, ids), model.logits(ids)) > (30 if family == "gemma4" else 35)


def test_a_model_that_cannot_fit_the_npu_is_refused_before_it_is_compiled(tmp_path):
    sizes = {"num_hidden_layers": 8, "head_dim": 512, "max_position_embeddings": 2**17}
    made.save_checkpoint(tmp_path, "llama2", **sizes)
    with pytest.raises(dragonet.Error, match=r"at least \d+ MB .* maps only 3758 MB; use a shorter context"):
        dragonet.llm.compile(tmp_path, target=["cpu", NPU], kv_cache="fp16", context=2**16, check=False)


@pytest.mark.parametrize("family", ["mistral", "lfm2", "qwen3_5"])
def test_a_prompt_may_share_any_prefix_with_the_previous_prompt(family, tmp_path):
    """Ring caches and recurrent states cannot simply be overwritten from the first token that differs."""
    reference, _ = made.save_checkpoint(tmp_path, family)
    model, reused = dragonet.llm.compile(tmp_path, context=256, precision="fp32"), []
    ids = torch.randint(5, 512, (200,)).tolist()
    for kept, added in [(200, 0), (200, 0), (195, 20), (215, 7), (150, 13), (20, 170), (0, 5), (3, 30)]:
        ids = ids[:kept] + torch.randint(5, 512, (added,)).tolist()
        reply = "".join(model.generate(ids, max_new_tokens=6, temperature=0))
        assert reply == made.tokenizer("llama3").decode(made.continued(reference, ids, 6))
        reused.append(model.last_reply.reused_tokens)
    assert min(reused[1:4]) >= 128


def test_a_sliding_layer_caches_only_its_window_and_shared_layers_cache_nothing(tmp_path):
    made.save_checkpoint(tmp_path, "gemma4", max_position_embeddings=4096)
    slots = {name: shape[2] for name, shape in state_shapes(dragonet.llm.compile(tmp_path, quick=True)).items()}
    assert slots == {
        f"layers.{layer}.self_attn.{part}": count
        for (layer, count), part in itertools.product(enumerate([96, 2048 + 64]), ["keys", "values"])
    }


def test_only_the_chosen_experts_are_computed_and_they_are_quantized(tmp_path):
    reference, _ = made.save_checkpoint(tmp_path, "qwen3_moe")
    model, ids = dragonet.llm.compile(tmp_path, context=64), torch.randint(512, (64,))
    assert {own.precision for own in model.program.placement if own.op == "routed_linear"} == {"int8"}
    exact = logits_of(reference, ids)
    # Quantization may change which experts are chosen, and so change a few tokens' logits.
    assert sorted(map(sqnr, exact, model.logits(ids)))[16] > 20


@pytest.mark.parametrize(("precision", "least"), [("fp16", 30), ("w8a16", 22)])
def test_a_residual_stream_beyond_fp16_stays_on_the_npu(precision, least, tmp_path):
    reference, _ = made.save_checkpoint(tmp_path, "gemma3", dtype=torch.float32)
    for layer in reference.model.layers:
        for norm in (layer.post_attention_layernorm, layer.post_feedforward_layernorm):
            norm.weight.data += 4e3
            norm.weight.data[3] = 4e4
    made.replace_weights(tmp_path, reference)
    model = dragonet.llm.compile(tmp_path, target=NPU, precision=precision, context=64, fallback=False)
    ids = torch.randint(512, (40,))
    assert reference(ids[None], output_hidden_states=True).hidden_states[1].abs().max() > 65504
    assert sqnr(logits_of(reference, ids), model.logits(ids)) > least


def divergence_of(reference, model, ids):
    exact, own = logits_of(reference, ids).log_softmax(1), torch.tensor(model.logits(ids)).log_softmax(1)
    return (exact.exp() * (exact - own)).sum(1).mean().item()


def test_the_default_is_8_bits_and_its_divergence_is_recorded(tmp_path):
    reference, _ = made.save_checkpoint(tmp_path, "llama2")
    model = dragonet.llm.compile(tmp_path, target=["cpu", NPU], context=64)
    assert [own["precision"] for own in model.program.executable.description.variants] == ["int8", "w8a16"]
    assert model.kl_divergence.keys() == {"cpu", NPU}
    real = divergence_of(reference, model, model.tokenize("A river, which nobody had named, ran past the mill.")[:64])
    assert real / 3 < model.kl_divergence[model.program.target] < real * 3


def test_layers_get_higher_precision_where_4_bits_would_be_useless(tmp_path):
    reference, _ = made.save_checkpoint(tmp_path, "llama2", dtype=torch.float32)
    reference.lm_head.weight.data *= 12
    made.replace_weights(tmp_path, reference)
    ids, options = torch.randint(512, (64,)), {"precision": "w4a8", "context": 64, "quick": True}
    named = dragonet.llm.compile(tmp_path, check=False, **options)
    assert {
        own.precision for own in named.program.placement if own.module.endswith("_proj") and own.op == "linear"
    } == {"w4a8"}
    assert named.kl_divergence == {} and divergence_of(reference, named, ids) > 1
    raised = dragonet.llm.compile(tmp_path, **options)
    assert raised.kl_divergence["cpu"] < 0.5 and divergence_of(reference, raised, ids) < 0.5
    with pytest.warns(dragonet.AccuracyWarning, match="KL divergence"):
        dragonet.llm.compile(tmp_path, precision_overrides={"layers.*": "w4a8"}, **options)


def test_without_fp16_a_layer_that_meets_huge_activations_keeps_8_bits(tmp_path):
    reference, _ = made.save_checkpoint(tmp_path, "llama3", dtype=torch.float32)
    mlp = reference.model.layers[0].mlp
    mlp.up_proj.weight.data[3] *= 30
    mlp.gate_proj.weight.data[3] *= 30
    made.replace_weights(tmp_path, reference)
    model = dragonet.llm.compile(tmp_path, target="SM8635", precision="w4a16", context=48, quick=True, check=False)
    precisions = {own.module: own.precision for own in model.program.placement if own.op == "linear"}
    assert [precisions[f"layers.{layer}.mlp.down_proj"] for layer in (0, 1)] == ["w8a16", "w4a16"]


def test_a_graph_that_differs_from_transformers_only_at_late_positions_is_refused(tmp_path, monkeypatch):
    from dragonet.frontends.transformers import extensions

    made.save_checkpoint(tmp_path, "mistral", sliding_window=200)
    monkeypatch.setattr(extensions, "_window_of", lambda *_: 150)
    with pytest.raises(dragonet.Error, match="does not give the original model's result"):
        dragonet.llm.compile(tmp_path, precision="fp32")


@pytest.mark.sweep
def test_gpt2_writes_the_text_of_transformers():
    name = "openai-community/gpt2"
    model, reference = dragonet.llm.compile(name, precision="fp32"), hf.AutoModelForCausalLM.from_pretrained(name)
    ids = hf.AutoTokenizer.from_pretrained(name)("The old lighthouse keeper").input_ids
    assert model.tokenize("The old lighthouse keeper") == ids
    assert "".join(model.generate(ids, max_new_tokens=40, temperature=0)) == model.detokenize(
        made.continued(reference, ids, 40)
    )

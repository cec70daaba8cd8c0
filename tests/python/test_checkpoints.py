"""Checkpoints in their common formats, and errors for those that are not causal decoders."""

import json
import math

import gguf
import peft
import pytest
import torch
import transformers as hf

import dragonet
import language_models as made
from dragonet.cli import main
from support import sqnr

IDS = torch.arange(5, 20)


def assert_same_logits(checkpoint, reference):
    model = dragonet.llm.compile(checkpoint, precision="fp32", context=len(IDS))
    assert sqnr(reference(IDS[None]).logits[0], model.logits(IDS)) > 70
    return model


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def refused(folder, words, **options):
    with pytest.raises(dragonet.Error, match=words):
        dragonet.llm.compile(folder, **options)


@pytest.mark.parametrize("kind", ["yarn", "dynamic"])
def test_a_rope_scaling_added_to_a_saved_config_is_applied(kind, tmp_path):
    made.save_checkpoint(tmp_path, "qwen3")
    edit_config(tmp_path, rope_scaling={"type": kind, "factor": 4.0, "original_max_position_embeddings": 64})
    assert_same_logits(tmp_path, hf.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32))


def save_adapter(folder, base, modules):
    plain = base(IDS[None]).logits
    adapted = peft.get_peft_model(base, peft.LoraConfig(target_modules=modules, init_lora_weights=False))
    adapted.save_pretrained(folder)
    assert sqnr(plain, adapted(IDS[None]).logits) < 20
    return adapted


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("modules", [["q_proj", "down_proj"], ["embed_tokens"], ["lm_head"]])
def test_an_adapter_is_merged_into_its_tied_base(modules, tmp_path):
    base, _ = made.save_checkpoint(tmp_path / "base", "llama3")
    assert_same_logits(tmp_path / "adapter", save_adapter(tmp_path / "adapter", base, modules))
    made.save_checkpoint(tmp_path / "base", "gpt2")
    if "q_proj" in modules:
        refused(tmp_path / "adapter", "has weights for modules that its base lacks")
    (tmp_path / "base").rename(tmp_path / "moved")
    refused(tmp_path / "adapter", r"the base that its adapter_config\.json names cannot be opened")


@pytest.mark.filterwarnings("ignore")
def test_an_adapter_brings_its_vocabulary_and_its_chat_template(tmp_path):
    base, _ = made.save_checkpoint(tmp_path / "base", "llama2")
    base.resize_token_embeddings(576, mean_resizing=False)
    adapted = save_adapter(tmp_path / "adapter", base, ["o_proj"])
    settings = json.loads((tmp_path / "base/tokenizer_config.json").read_text())
    settings["chat_template"] = "{% for m in messages %}[{{ m.content }}]{% endfor %}"
    (tmp_path / "adapter/tokenizer_config.json").write_text(json.dumps(settings))
    model = assert_same_logits(tmp_path / "adapter", adapted)
    assert model.detokenize(model.tokenize([{"role": "user", "content": "a"}])) == "[a]"


def test_an_adapter_of_a_vision_language_model_is_merged(tmp_path):
    text, _ = made.save_checkpoint(tmp_path / "base", "qwen3_5")
    vision = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 32}
    whole = hf.Qwen3_5ForConditionalGeneration(
        hf.Qwen3_5Config(text_config=text.config.to_dict(), vision_config=vision)
    )
    whole.model.language_model.load_state_dict(text.model.state_dict())
    made.replace_weights(tmp_path / "base", whole)
    whole = hf.Qwen3_5ForConditionalGeneration.from_pretrained(tmp_path / "base", dtype=torch.float32)
    assert_same_logits(tmp_path / "adapter", save_adapter(tmp_path / "adapter", whole, ["down_proj"]))


def write_gguf(path, model):
    config, source = model.config, json.loads(made.tokenizer("qwen").to_str())
    file = gguf.GGUFWriter(path, "qwen2")
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_block_count(config.num_hidden_layers)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    rope = config.rope_parameters
    file.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "linear":
        file.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        file.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "llama3":
        rotary = model.model.rotary_emb
        file.add_tensor(
            "rope_freqs.weight", (rotary.compute_default_rope_parameters(config)[0] / rotary.inv_freq).numpy()
        )
    tokens = sorted(source["model"]["vocab"], key=source["model"]["vocab"].get)
    tokens += [f"[unused {i}]" for i in range(config.vocab_size - len(tokens))]
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("qwen2")
    file.add_token_list(tokens)
    file.add_token_types([3 if token in made.SPECIAL else 1 for token in tokens])
    file.add_token_merges([" ".join(pair) for pair in source["model"]["merges"]])
    file.add_eos_token_id(2)
    file.add_eot_token_id(4)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        kind = gguf.GGMLQuantizationType.Q8_0 if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        stored = gguf.quantize(weight.numpy(), kind)
        weight.copy_(torch.from_numpy(gguf.dequantize(stored, kind).copy()))
        file.add_tensor(names.get_name(name, (".weight", ".bias")), stored, raw_dtype=kind)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


@pytest.mark.parametrize(
    "rope", [made.FAMILIES["llama3"][1]["rope_parameters"], {"rope_type": "linear", "factor": 4.0}]
)
def test_a_gguf_gives_its_weights_its_positions_and_its_tokenizer(rope, tmp_path):
    made.save_checkpoint(tmp_path, "llama2", kind="gemma")  # Another model's files lie beside it.
    reference, _ = made.save_checkpoint(
        tmp_path / "source", "qwen2", use_sliding_window=False, rope_parameters=dict(rope)
    )
    write_gguf(path := tmp_path / "tiny model.gguf", reference)
    model = assert_same_logits(path, reference)
    assert model.tokenize("the dragon, 2048") == made.tokenizer("qwen").encode("the dragon, 2048").ids
    assert model.program.executable.description.fields["language_model"]["stop_tokens"] == [2, 4]
    assert main(["compile", str(path), "-o", str(path)]) != 0
    assert main(["compile", str(path), "--context=8", "--quick", "-o", str(tmp_path)]) == 0
    assert dragonet.llm.load(tmp_path / "tiny model.dgn").context == 8
    path.write_bytes(path.read_bytes()[:-4000])
    refused(path, r"cannot read .*tiny model\.gguf .* download is incomplete")


def test_a_checkpoint_with_a_vision_part_compiles_for_text(tmp_path):
    text, _ = made.save_checkpoint(tmp_path, "gemma3")
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    whole = hf.Gemma3ForConditionalGeneration(hf.Gemma3Config(text_config=text.config.to_dict(), vision_config=vision))
    whole.model.language_model.load_state_dict(text.model.state_dict())
    made.replace_weights(tmp_path, whole)
    assert_same_logits(tmp_path, text)


def test_weights_from_torch_save_are_loaded(tmp_path):
    reference, _ = made.save_checkpoint(tmp_path, "gpt2")
    for path in tmp_path.glob("*.safetensors*"):
        path.unlink()
    refused(tmp_path, r"has no model\.safetensors")
    torch.save(reference.state_dict(), tmp_path / "pytorch_model.bin")
    assert_same_logits(tmp_path, reference)


def test_a_checkpoints_own_code_never_runs(tmp_path):
    reference, _ = made.save_checkpoint(tmp_path, "llama3")
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_config(tmp_path, auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"})
    assert_same_logits(tmp_path, reference)
    edit_config(tmp_path, model_type="homemade")
    refused(tmp_path, "has no model_type 'homemade'; Dragonet never runs a checkpoint's own code")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("check", [True, False])
def test_a_model_that_is_not_a_causal_decoder_is_refused(check, tmp_path):
    made.save_checkpoint(tmp_path, "llama3")
    edit_config(tmp_path, is_causal=False)
    refused(tmp_path, "attend to later ones", check=check)
    sizes = {"vocab_size": 512, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    made.replace_weights(tmp_path, hf.BertForMaskedLM(hf.BertConfig(**sizes, initializer_range=0.3)))
    refused(tmp_path, "attend to later ones", check=check)
    hf.WhisperConfig().save_pretrained(tmp_path)
    refused(tmp_path, "the encoder of 'whisper' takes no text; for speech, use dragonet.speech")
    hf.ViTConfig().save_pretrained(tmp_path)
    refused(tmp_path, "'vit' is not a causal decoder")


def test_nan_logits_are_an_error_when_compiling_or_else_when_replying(tmp_path):
    reference, _ = made.save_checkpoint(tmp_path, "llama3")
    reference.model.layers[1].mlp.down_proj.weight.data[0, 0] = math.nan
    made.replace_weights(tmp_path, reference)
    refused(tmp_path, "logits are NaN", context=8)
    for precision in ("fp32", "w8a8"):
        with pytest.raises(dragonet.Error, match="logits are NaN"):
            list(dragonet.llm.compile(tmp_path, precision=precision, context=8, check=False).generate([5]))


def test_an_invalid_checkpoint_or_option_is_refused(tmp_path):
    refused(tmp_path, r"has no config\.json")
    made.save_checkpoint(tmp_path, "phi3")
    refused(tmp_path, "from 2 to this model's 128", context=129)
    refused(tmp_path, "kv_cache must be one of fp32, fp16, int8", kv_cache="int4")
    refused(tmp_path, r"cannot read .*a\.txt: No such file", calibration="a.txt")
    refused(tmp_path, "only . tokens", calibration="a")
    refused(tmp_path, "must be a text", calibration=[(torch.randn(1),)])
    edit_config(tmp_path, num_hidden_layers=3)
    refused(tmp_path, r"lacks 6 of the weights .* such as model\.layers\.2")
    edit_config(tmp_path, num_hidden_layers=2, intermediate_size=32)
    refused(tmp_path, "in another shape")
    shard = next(tmp_path.glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-9])
    refused(tmp_path, f"cannot read .*{shard.name}")
    edit_config(tmp_path, quantization_config={"quant_method": "gptq"})
    refused(tmp_path, "is quantized already")

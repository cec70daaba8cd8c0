"""Checkpoints as people have them, and those that cannot be a causal decoder."""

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
def test_a_rope_scaling_added_to_a_saved_config_counts(kind, tmp_path):
    made.save_checkpoint(tmp_path, "qwen3")
    edit_config(tmp_path, rope_scaling={"type": kind, "factor": 4.0, "original_max_position_embeddings": 64})
    assert_same_logits(tmp_path, hf.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32))


def test_an_adapter_is_merged_into_its_base(tmp_path):
    base, _ = made.save_checkpoint(tmp_path / "base", "llama3")
    plain = base(IDS[None]).logits
    adapted = peft.get_peft_model(
        base, peft.LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    )
    adapted.save_pretrained(tmp_path / "adapter")
    assert sqnr(plain, adapted(IDS[None]).logits) < 20
    assert_same_logits(tmp_path / "adapter", adapted)
    (tmp_path / "base").rename(tmp_path / "moved")
    refused(tmp_path / "adapter", r"is an adapter, whose adapter_config\.json names its base")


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
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    tokens = sorted(source["model"]["vocab"], key=source["model"]["vocab"].get)
    tokens += [f"[unused {i}]" for i in range(config.vocab_size - len(tokens))]
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("qwen2")
    file.add_token_list(tokens)
    file.add_token_types([3 if token in made.SPECIAL else 1 for token in tokens])
    file.add_token_merges([" ".join(pair) for pair in source["model"]["merges"]])
    file.add_eos_token_id(2)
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


def test_a_gguf_gives_its_weights_and_its_tokenizer(tmp_path):
    reference, _ = made.save_checkpoint(tmp_path / "source", "qwen2", use_sliding_window=False)
    write_gguf(path := tmp_path / "tiny model.gguf", reference)
    model = assert_same_logits(path, reference)
    assert model.tokenize("the dragon, 2048") == made.tokenizer("qwen").encode("the dragon, 2048").ids
    assert main(["compile", str(path), "-o", str(path)]) != 0
    assert main(["compile", str(path), "--context=8", "--quick", "-o", str(tmp_path)]) == 0
    assert dragonet.llm.load(tmp_path / "tiny model.dgn").context == 8
    path.write_bytes(path.read_bytes()[:-4000])
    refused(path, r"cannot read .*tiny model\.gguf")


def test_a_checkpoint_with_a_vision_part_compiles_for_text(tmp_path):
    text, _ = made.save_checkpoint(tmp_path, "gemma3")
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    whole = hf.Gemma3ForConditionalGeneration(hf.Gemma3Config(text_config=text.config.to_dict(), vision_config=vision))
    whole.model.language_model.load_state_dict(text.model.state_dict())
    made.replace_weights(tmp_path, whole)
    assert_same_logits(tmp_path, text)


def test_weights_from_torch_save(tmp_path):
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
def test_what_is_no_causal_decoder_is_refused(check, tmp_path):
    made.save_checkpoint(tmp_path, "llama3")
    edit_config(tmp_path, is_causal=False)
    refused(tmp_path, "attend to later ones", check=check)
    sizes = {"vocab_size": 512, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    made.replace_weights(tmp_path, hf.BertForMaskedLM(hf.BertConfig(**sizes, initializer_range=0.3)))
    refused(tmp_path, "attend to later ones", check=check)
    hf.T5Config().save_pretrained(tmp_path)
    refused(tmp_path, "'t5' has an encoder and a decoder")
    hf.ViTConfig().save_pretrained(tmp_path)
    refused(tmp_path, "'vit' is no causal decoder")


def test_nan_logits_are_an_error_when_compiling_or_else_when_replying(tmp_path):
    reference, _ = made.save_checkpoint(tmp_path, "llama3")
    reference.model.layers[1].mlp.down_proj.weight.data[0, 0] = math.nan
    made.replace_weights(tmp_path, reference)
    refused(tmp_path, "logits are NaN", context=8)
    for precision in ("fp32", "w8a8"):
        with pytest.raises(dragonet.Error, match="logits are NaN"):
            list(dragonet.llm.compile(tmp_path, precision=precision, context=8, check=False).generate([5]))


def test_a_wrong_checkpoint(tmp_path):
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

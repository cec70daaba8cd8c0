"""Small seeded checkpoints, with a tokenizer and a chat template in the manner of each family."""

import copy
import functools
import json
import random

import tokenizers
import torch
import transformers as hf
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPECIAL = ["<unk>", "<s>", "</s>", "<|user|>", "<|end|>"]
_FRAGMENTS = [
    *(
        "the",
        "The",
        "dragon",
        "HTTPServer",
        "camelCase",
        "it's",
        "WE'LL",
        "'\u017f",
        "'",
        "a/b",
        "...",
        "?!",
        "_",
        "\\",
    ),
    *(" ", " ", " ", "  ", "     ", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u3000", "\u2028", "\x1c", "\x00", "\u2581"),
    *(
        "7",
        "2048",
        "1234567",
        "\u00bd",
        "\u0663\u0664",
        "\u2167",
        "na\u00efve",
        "e\u0301",
        "a\u0323\u0302",
        "\u0302\u0323",
    ),
    *(
        "\u212b",
        "\u0958",
        "\u4f60\u597d",
        "\u3053\u3093\u306b\u3061\u306f",
        "\ud55c\uae00",
        "\u1112\u1161\u11ab",
        "\u11ab",
    ),
    *(
        "\u041c\u0438\u0440",
        "\u0645\u0631\u062d\u0628\u0627",
        "\u0928\u092e\u0938\u094d\u0924\u0947",
        "\u0e44\u0e17\u0e22",
    ),
    *(
        "\U0001f409",
        "\U0001f468\u200d\U0001f469\u200d\U0001f467",
        "\U0001f1ef\U0001f1f5",
        "\ufe0f",
        "\ufeff",
        "\U00020000",
    ),
    *("<s>", "<|end|>", "<|im_end|>", "<|", "<think>", "<0x41>"),
]
_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_REST = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER, _LEAD = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", r"[^\r\n\p{L}\p{N}]?"
_WORDS = {
    "llama3": rf"{_CONTRACTIONS}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_REST}",
    "qwen": rf"{_CONTRACTIONS}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_REST}",
    "phi4": rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTIONS}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTIONS}?|\p{{N}}{{1,3}}"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_REST}",
}
TOKENIZERS = [*_WORDS, "llama2", "metaspace", "gemma"]

TEMPLATES = {
    "headers": "{{ bos_token }}{{ tools or '' }}"
    "{% if messages[0].role != 'system' %}<|user|>system\nBe brief.<|end|>{% endif %}"
    "{% for m in messages %}<|user|>{{ m.role }}\n{{ m.name }}{{ m.content | trim }}<|end|>"
    "{% endfor %}<|user|>assistant\n\n",
    "system in the first turn": "{% set intro = messages[0].content + '\n\n' if messages[0].role == 'system' else '' %}"
    "{% for m in messages if m.role != 'system' %}"
    "{% if (m.role == 'user') != (loop.index0 is even) %}{{ raise_exception('Roles must alternate') }}{% endif %}"
    "{% if m.role == 'user' %}<s>[INST] {{ ((intro if loop.first else '') + m.content).strip() }} [/INST]"
    "{% else %} {{ m.content.strip() }} {{ eos_token }}{% endif %}{% endfor %}",
    "thoughts dropped": "{% for m in messages %}<|user|>{{ m.role }}\n"
    "{{ m.content.split('</think>')[-1].lstrip('\n') "
    "if m.role == 'assistant' and '</think>' in m.content else m.content }}"
    "<|end|>{% endfor %}<|user|>assistant",
}


def texts(count, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(_FRAGMENTS, k=rng.randint(0, 14))) for _ in range(count)]


def _byte_level(kind):
    tokenizer = tokenizers.Tokenizer(models.BPE(ignore_merges=kind == "llama3"))
    tokenizer.normalizer = normalizers.NFC() if kind == "qwen" else None
    words = pre_tokenizers.Split(Regex(_WORDS[kind]), *(("removed", True) if kind == "phi4" else ("isolated",)))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(False, use_regex=False)])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=500, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts(300, seed=1), trainer)
    return tokenizer


def _sentencepiece(kind):
    tokenizer = tokenizers.Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    spaces = normalizers.Replace(" ", "\u2581")
    if kind == "metaspace":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = (
            normalizers.Sequence([normalizers.Prepend("\u2581"), spaces]) if kind == "llama2" else spaces
        )
    strip = [] if kind == "gemma" else [decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse(), *strip]
    )
    trainer = trainers.BpeTrainer(vocab_size=240, special_tokens=SPECIAL, show_progress=False)
    # Some characters are left out of training, so that the tests reach the byte fallback.
    tokenizer.train_from_iterator(
        [text for text in texts(900, seed=1) if "<" not in text and max(text, default="") < "\u4000"], trainer
    )
    source = json.loads(tokenizer.to_str())
    vocabulary = source["model"]["vocab"]
    vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    source["added_tokens"][-1]["rstrip"] = source["added_tokens"][-2]["lstrip"] = True
    return tokenizers.Tokenizer.from_str(json.dumps(source))


@functools.cache
def tokenizer(kind):
    made = _byte_level(kind) if kind in _WORDS else _sentencepiece(kind)
    made.add_tokens([tokenizers.AddedToken("<think>", normalized=False)])
    if kind != "qwen":
        made.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return made


_LLAMA3_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.5, 2.0], "long_factor": [9.0] * 3}
FAMILIES = {
    "llama2": (hf.LlamaConfig, {"num_key_value_heads": 4, "attention_bias": True, "mlp_bias": True}),
    "llama3": (
        hf.LlamaConfig,
        {
            "tie_word_embeddings": True,
            "rope_parameters": {**_LLAMA3_ROPE, "rope_theta": 500.0, "original_max_position_embeddings": 32},
        },
    ),
    "qwen2": (hf.Qwen2Config, {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
    "qwen3": (hf.Qwen3Config, {"head_dim": 16}),
    "gemma3": (
        hf.Gemma3TextConfig,
        {
            "head_dim": 12,
            "sliding_window": 7,
            "layer_types": ["sliding_attention", "full_attention"],
            "query_pre_attn_scalar": 20,
            "rope_parameters": {
                "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e3},
                "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
            },
        },
    ),
    "phi3": (
        hf.Phi3Config,
        {
            "sliding_window": 50,
            "original_max_position_embeddings": 128,
            "rope_parameters": {**_LONG_ROPE, "rope_theta": 1e4, "partial_rotary_factor": 0.75},
        },
    ),
    "gemma2": (
        hf.Gemma2Config,
        {"head_dim": 8, "sliding_window": 7, "query_pre_attn_scalar": 4, "attn_logit_softcapping": 3.0},
    ),
    "mistral": (hf.MistralConfig, {"sliding_window": 11}),
    "smollm3": (hf.SmolLM3Config, {"no_rope_layer_interval": 2}),
    "granite": (
        hf.GraniteConfig,
        {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "attention_multiplier": 0.2, "logits_scaling": 2.0},
    ),
    "olmo2": (hf.Olmo2Config, {}),
    "gpt2": (hf.GPT2Config, {}),
    "lfm2": (hf.Lfm2Config, {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}),
    "qwen3_5": (
        hf.Qwen3_5TextConfig,
        {
            "head_dim": 16,
            "layer_types": ["linear_attention", "full_attention"],
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 16,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
        },
    ),
    "gemma4": (
        hf.Gemma4TextConfig,
        {
            "num_hidden_layers": 4,
            "num_kv_shared_layers": 2,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "head_dim": 8,
            "global_head_dim": 16,
            "sliding_window": 7,
            "final_logit_softcapping": 30.0,
            "vocab_size_per_layer_input": 512,
            "hidden_size_per_layer_input": 8,
        },
    ),
    "qwen3_moe": (hf.Qwen3MoeConfig, {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}),
}


def save_checkpoint(folder, family, kind="llama3", template="headers", dtype=torch.bfloat16, **changes):
    """Writes a sharded checkpoint. Returns the fp32 model that `transformers` reads back, and the tokenizer."""
    torch.manual_seed(0)
    make, settings = FAMILIES[family]
    sizes = {
        "vocab_size": 512,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "max_position_embeddings": 256,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    }
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    model = hf.AutoModelForCausalLM.from_config(make(**{**sizes, **tokens, **settings, **changes}))
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) * 0.2
    model.to(dtype).save_pretrained(folder, max_shard_size="50KB")
    own = hf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer(kind), bos_token="<s>", eos_token="</s>", chat_template=TEMPLATES[template]
    )
    own.save_pretrained(folder)
    return hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval(), own


def replace_weights(folder, model):
    for path in folder.glob("*.safetensors*"):
        path.unlink()
    model.save_pretrained(folder)


def save_lora(folder, base, seed=0, strength=1.0, **settings):
    """Writes a seeded LoRA adapter of a copy of `base`, and returns it as `peft` runs it."""
    import peft

    torch.manual_seed(seed)
    adapted = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(**settings))
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data = torch.randn_like(weight) * 0.2 * strength
    adapted.save_pretrained(folder)
    return adapted.eval()


def continued(reference, ids, count, **options):
    given = torch.tensor([ids])
    return reference.generate(
        given, attention_mask=torch.ones_like(given), max_new_tokens=count, do_sample=False, **options
    )[0, len(ids) :].tolist()

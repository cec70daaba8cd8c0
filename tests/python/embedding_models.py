"""Small seeded embedding models, saved as sentence-transformers saves them."""

import json
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import transformers as hf
from torch import nn

import language_models
import tokenizer_kinds

TEXTS = ["", " ", "the dragon", "The DRAGON's caf\u00e9", "the dragon " * 60, *language_models.texts(20, seed=2)]
_SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
_DECODER = {**_SIZES, "num_key_value_heads": 1, "head_dim": 16}
_IDS = {"bos_token_id": 1, "eos_token_id": 2, "cls_token_id": 1, "sep_token_id": 2}
FAMILIES = {
    "bert": (hf.BertModel, "wordpiece cased", _SIZES),
    "xlm-roberta": (hf.XLMRobertaForMaskedLM, "unigram t5", _SIZES),
    "mpnet": (hf.MPNetModel, "wordpiece uncased", _SIZES),
    "distilbert": (hf.DistilBertModel, "wordpiece uncased", {"dim": 32, "n_layers": 1, "n_heads": 2, "hidden_dim": 64}),
    "albert": (hf.AlbertModel, "unigram albert", {**_SIZES, "num_hidden_layers": 2, "embedding_size": 16}),
    "modernbert": (hf.ModernBertModel, "llama3", {**_SIZES, **_IDS, "num_hidden_layers": 2, "local_attention": 8}),
    "t5": (hf.T5EncoderModel, "unigram t5", {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2}),
    "qwen3": (hf.Qwen3ForCausalLM, "qwen", _DECODER),
    "gemma3": (hf.Gemma3TextModel, "gemma", {**_DECODER, "sliding_window": 8, "use_bidirectional_attention": True}),
}


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def save_encoder(folder, family, positions=48):
    kind, words, sizes = FAMILIES[family]
    backend = (tokenizer_kinds if words in tokenizer_kinds.KINDS else language_models).tokenizer(words)
    padding = backend.id_to_token(3)
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token=padding, model_max_length=positions - 8)
    tokenizer.eos_token = "</s>"
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = kind.config_class(
        vocab_size=len(tokenizer), max_position_embeddings=positions, pad_token_id=3, initializer_range=0.1, **sizes
    )
    kind(config).save_pretrained(folder)
    return Path(folder)


def add_modules(folder, pooling, head=(), transformer=None, **settings):
    """Writes the module files. Each item of `head` is a module type, its config, and its layers or None."""
    modules = [("Transformer", ""), ("Pooling", "1_Pooling")]
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": 32, **pooling})
    for kind, config, weights in head:
        modules.append((kind, f"{len(modules)}_{kind}"))
        write_json(folder / modules[-1][1] / "config.json", config)
        if weights is not None:
            safetensors.torch.save_model(nn.ModuleDict(weights), folder / modules[-1][1] / "model.safetensors")
    entries = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (kind, path) in enumerate(modules)
    ]
    write_json(folder / "modules.json", entries)
    write_json(folder / "sentence_bert_config.json", transformer or {})
    write_json(folder / "config_sentence_transformers.json", settings)
    return folder


def save_with_everything(folder):
    """Saves a model with every pooling mode, every type of later module, and prompts that are left out of pooling."""
    save_encoder(folder, "bert")
    modes = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
    dense = {"in_features": 32 * len(modes), "out_features": 24, "activation_function": "torch.nn.Tanh"}
    head = [
        ("Dense", dense, {"linear": nn.Linear(32 * len(modes), 24)}),
        ("LayerNorm", {"dimension": 24}, {"norm": nn.LayerNorm(24)}),
        ("Normalize", {}, None),
    ]
    prompts = {"query": "the query: ", "passage": "dragon passage, 2048: "}
    pooling = {"pooling_mode": modes, "include_prompt": False}
    transformer = {"max_seq_length": 36, "do_lower_case": True}
    return add_modules(folder, pooling, head, transformer, prompts=prompts, default_prompt_name="passage")


def reference(checkpoint):
    import sentence_transformers

    return sentence_transformers.SentenceTransformer(str(checkpoint), device="cpu")


def cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)

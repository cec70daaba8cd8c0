"""llama.cpp's side of llm.py, in the peers' environment. It answers each line of JSON with another."""

import ctypes
import json
import sys
import time
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from safetensors import deserialize

KINDS = {"Q4_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0, "Q8_0": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0}


def write_gguf(folder: Path, path: Path) -> None:
    """Writes an fp32 GGUF file from a bf16 Llama checkpoint with plain RoPE and a byte-level tokenizer."""
    config, tokenizer = (json.loads((folder / name).read_text()) for name in ("config.json", "tokenizer.json"))
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get))
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in deserialize((folder / "model.safetensors").read_bytes()):
        weight = (np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16).view(np.float32)
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp's RoPE pairs neighbouring elements, where transformers pairs the two halves.
            weight = weight.reshape(count, 2, -1, tensor["shape"][1]).swapaxes(1, 2)
        writer.add_tensor(names.get_name(name, [".weight"]), np.ascontiguousarray(weight).reshape(tensor["shape"]))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantized(folder: Path, kind: str, cache: Path) -> Path:
    whole, path = cache / "fp32.gguf", cache / f"{kind}.gguf"
    if not whole.exists():
        write_gguf(folder, whole)
    if not path.exists():
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = KINDS[kind]
        llama_cpp.llama_model_quantize(bytes(whole), bytes(path), ctypes.byref(settings))
    return path


def speed(model: llama_cpp.Llama, prompt_tokens: int, new_tokens: int) -> list[float]:
    ids = np.random.default_rng(0).integers(model.n_vocab(), size=prompt_tokens + new_tokens).tolist()
    model.reset()
    start = time.perf_counter()
    model.eval(ids[:prompt_tokens])
    middle = time.perf_counter()
    for token in ids[prompt_tokens:]:
        model.eval([token])
    return [prompt_tokens / (middle - start), new_tokens / (time.perf_counter() - middle)]


def main() -> None:
    folder, kind, cache, threads = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), int(sys.argv[4])
    path = quantized(folder, kind, cache)
    settings = {"n_ctx": 2048, "n_threads": threads, "n_threads_batch": threads, "verbose": False}
    models = [llama_cpp.Llama(str(path), flash_attn=flash, **settings) for flash in (False, True)]
    for line in sys.stdin:
        request = json.loads(line)
        if "ids" in request:
            scorer = llama_cpp.Llama(str(path), logits_all=True, **settings)
            scorer.eval(request["ids"])
            np.save(cache / "logits.npy", scorer.scores[: len(request["ids"])])
            reply = path.stat().st_size
        else:
            # Report the faster of llama.cpp's runs with and without flash attention.
            reply = np.max([speed(model, **request) for model in models], axis=0).tolist()
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()

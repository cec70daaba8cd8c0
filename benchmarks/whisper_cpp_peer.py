"""whisper.cpp's side of speech.py: a checkpoint in its file format, and the time that its command takes."""

import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import transformers
from safetensors.numpy import load_file

from dragonet.frontends.transformers.files import Files

# These replacements, applied in order, turn the weight names of `transformers` into OpenAI's.
RENAMED = {
    "model.": "",
    "layers": "blocks",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}
SIZES = (
    "vocab_size max_source_positions d_model encoder_attention_heads encoder_layers "
    "max_target_positions d_model decoder_attention_heads decoder_layers num_mel_bins"
)
MAGIC = 0x67676D6C


def integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def write_model(checkpoint: str, in_fp16: bool, path: Path) -> None:
    files, processor = Files(checkpoint), transformers.WhisperProcessor.from_pretrained(checkpoint)
    config, filters = files.read_json("config.json"), processor.feature_extractor.mel_filters.T
    # Only the time is read, so a token that is a part of a character may be spelled wrongly.
    pieces = [
        processor.tokenizer.decode([token], clean_up_tokenization_spaces=False).encode()
        for token in range(config["eos_token_id"])
    ]
    with path.open("wb") as file:
        file.write(integers(MAGIC, *(config[name] for name in SIZES.split()), in_fp16, *filters.shape))
        file.write(filters.astype("<f4").tobytes() + integers(len(pieces)))
        file.writelines(integers(len(piece)) + piece for piece in pieces)
        for name, weight in load_file(files.weights()[0]).items():
            for old, new in RENAMED.items():
                name = name.replace(old, new)
            is_fp16 = in_fp16 and weight.ndim > 1 and "positional" not in name
            shape = (len(weight), 1) if "conv" in name and "bias" in name else weight.shape
            file.write(integers(len(shape), len(name), is_fp16, *reversed(shape)) + name.encode())
            file.write(np.asarray(weight, "<f2" if is_fp16 else "<f4").tobytes())


def model_file(programs: Path, checkpoint: str, kind: str, cache: Path) -> Path:
    """`kind` is f32, f16 or one that whisper-quantize knows."""
    path = cache / f"{Path(checkpoint).name}-{kind}.bin"
    if not path.exists() and kind in ("f32", "f16"):
        write_model(checkpoint, kind == "f16", path)
    elif not path.exists():
        whole = model_file(programs, checkpoint, "f16", cache)
        subprocess.run([programs / "whisper-quantize", whole, path, kind], check=True, capture_output=True)
    return path


def transcribe(programs: Path, model: Path, recording: Path, threads: int) -> tuple[float, str]:
    """Returns the seconds that whisper.cpp reports, without loading, and the text.

    It decodes greedily, with no retries.
    """
    greedy = ["--beam-size", "1", "--best-of", "1", "--no-fallback", "--max-context", "0", "--language", "en"]
    command = [programs / "whisper-cli", "-m", model, "-f", recording, "-t", str(threads), *greedy]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    times = {name: float(value) for name, value in re.findall(r"(\w+) time = +([\d.]+) ms", result.stderr)}
    return (times["total"] - times["load"]) / 1000, re.sub(r"\[.*?]", "", result.stdout)

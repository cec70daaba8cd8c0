"""The time and memory of compiling a seeded checkpoint of Llama 3.2 1B's shape. See docs/llm-speed.md."""

import argparse
import contextlib
import shutil
import sys
import time
from pathlib import Path

import psutil
import torch
import transformers

from dragonet.frontends.transformers.files import Files
from llm import MODEL

CASES = ["cpu w4a8", "cpu w8a8", "SM8650 w4a16", "SM8650 w8a16", "SM8650 fp16"]


def write_checkpoint(folder: Path) -> None:
    """With SmolLM2's tokenizer, as Llama's own is behind a licence."""
    scaling = {"factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=131072,
        tie_word_embeddings=True,
        rope_parameters={"rope_type": "llama3", "rope_theta": 5e5, "original_max_position_embeddings": 8192, **scaling},
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(Files(MODEL).find(name), folder / name)


def row(case: str, folder: Path) -> str:
    target, precision, *flags = case.split()
    output = folder / "model.dgn"
    options = ["-t", target, "--precision", precision, "--no-fallback", "-o", output, *flags]
    start, peak = time.perf_counter(), 0
    command = psutil.Popen([sys.executable, "-m", "dragonet", "compile", folder, *options], stdout=sys.stderr)
    while command.poll() is None:
        # The command's and its helpers' together.
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(process.memory_info().rss for process in [command, *command.children(True)]))
        time.sleep(0.1)
    if command.returncode:
        sys.exit(f"{case} did not compile")
    return f"| {case} | {time.perf_counter() - start:.0f} | {peak / 1e9:.1f} | {output.stat().st_size / 1e9:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="such as 'cpu w4a8 --quick'")
    parser.add_argument("--cache", type=Path, default=Path("build/llm"))
    options = parser.parse_args()
    folder = options.cache / "llama-1b"
    if not (folder / "tokenizer_config.json").exists():
        write_checkpoint(folder)
    print("| Target | Seconds | Peak GB | File, GB |\n|---|---|---|---|")
    for case in options.cases:
        print(row(case, folder), flush=True)


if __name__ == "__main__":
    main()

"""The time and memory of compiling a seeded checkpoint of Llama 3.2's shapes. See docs/llm-speed.md."""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import torch
import transformers

from dragonet.frontends.transformers.files import Files
from llm import MODEL

CASES = ["cpu w4a8", "cpu w8a8", "SM8650 w4a16", "SM8650 w8a16", "SM8650 fp16"]
SHAPES = {
    "1b": {"hidden_size": 2048, "num_hidden_layers": 16, "num_attention_heads": 32},
    "3b": {"hidden_size": 3072, "num_hidden_layers": 28, "num_attention_heads": 24},
}


def write_checkpoint(folder: Path, shape: dict[str, int]) -> None:
    """Writes a seeded Llama checkpoint with SmolLM2's tokenizer, as Llama's own is behind a licence."""
    scaling = {"factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    config = transformers.LlamaConfig(
        vocab_size=128256,
        intermediate_size=8192,
        num_key_value_heads=8,
        max_position_embeddings=131072,
        tie_word_embeddings=True,
        rope_parameters={"rope_type": "llama3", "rope_theta": 5e5, "original_max_position_embeddings": 8192, **scaling},
        **shape,
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(Files(MODEL).find(name), folder / name)


def command_for(case: str, folder: Path) -> list[str | Path]:
    target, precision, *flags = case.split()
    options = ["-t", target, "--precision", precision, "--no-fallback", "-o", folder / "model.dgn", *flags]
    return [sys.executable, "-m", "dragonet", "compile", folder, *options]


def npu_memory(case: str, folder: Path) -> str:
    """Returns the NPU memory by which the compiler accepts or refuses a model.

    That is logged early, so the rest of the compile is not awaited.
    """
    verbose = {**os.environ, "DRAGONET_VERBOSE": "1"}
    with subprocess.Popen(command_for(case, folder), stderr=subprocess.PIPE, text=True, env=verbose) as command:
        found = next((line for line in command.stderr or () if "needs at least" in line), None)
        command.kill()
    if found is None:
        sys.exit(f"{case} logged no NPU memory; is it for an NPU?")
    return f"| {case} | {found.split('needs at least')[1].strip()} |"


def row(case: str, folder: Path) -> str:
    output = folder / "model.dgn"
    start, peak = time.perf_counter(), 0
    command = psutil.Popen(command_for(case, folder), stdout=sys.stderr)
    while command.poll() is None:
        # The peak counts the command and its child processes together.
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
    parser.add_argument("--shape", choices=SHAPES, default="1b")
    parser.add_argument("--layers", type=int, help="use only this many layers")
    parser.add_argument("--npu-memory", action="store_true", help="only add up what the NPU must map")
    options = parser.parse_args()
    folder = options.cache / f"llama-{options.shape}{f'-{options.layers}-layers' if options.layers else ''}"
    shape = SHAPES[options.shape] | ({"num_hidden_layers": options.layers} if options.layers else {})
    if not (folder / "tokenizer_config.json").exists():
        write_checkpoint(folder, shape)
    columns = ["Target", "NPU memory"] if options.npu_memory else ["Target", "Seconds", "Peak GB", "File, GB"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for case in options.cases:
        print((npu_memory if options.npu_memory else row)(case, folder), flush=True)


if __name__ == "__main__":
    main()

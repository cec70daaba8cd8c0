"""A decoder's cycles on the NPU as Qualcomm's compiler estimates them, beside ExecuTorch's. See docs/llm-speed.md."""

import argparse
import dataclasses
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import dragonet
from npu import HERE, build_probe

sys.path.append(str(HERE.parent / "tests/python"))
from language_models import tokenizer

SOC, LAYERS, CONTEXT, CHUNK, PROMPT = "SA8255", 2, 4096, 128, 384
# Each case has its number of new tokens, and the position at which they start.
CASES = {"Decode": (1, 4000), "Prefill": (PROMPT, 3600), "Early decode": (1, 300), "Early prefill": (PROMPT, 0)}


@dataclasses.dataclass(frozen=True)
class Shape:
    width: int
    inner: int
    heads: int
    key_heads: int
    head_size: int
    precision: str


SHAPES = {
    "qwen3-0.6b": Shape(1024, 3072, 16, 8, 128, "w4a16"),
    "smollm2-135m": Shape(576, 1536, 9, 3, 64, "w8a16"),
    "qwen2.5-0.5b": Shape(896, 4864, 14, 2, 64, "w8a16"),
    "llama3.2-1b": Shape(2048, 8192, 32, 8, 64, "w4a16"),
}


def compile_seeded(shape: Shape, soc: str, family: str = "llama", **settings: Any) -> dragonet.llm.LanguageModel:
    config = transformers.AutoConfig.for_model(
        family,
        hidden_size=shape.width,
        intermediate_size=shape.inner,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.key_heads,
        head_dim=shape.head_size,
        max_position_embeddings=CONTEXT,
        **{"num_hidden_layers": LAYERS, "vocab_size": 512, **settings},
    )
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer("llama3")).save_pretrained(folder)
        options = {"precision": shape.precision, "context": CONTEXT, "quick": True, "check": False, "fallback": False}
        return dragonet.llm.compile(folder, target=soc, **options)


def peers_cycles(name: str, tokens: int, options: argparse.Namespace) -> int:
    """Returns ExecuTorch's cycles for one pass. It has one context size, so they are the same at any position."""
    log = options.cache / f"{name}_{tokens}.jsonl"
    if not log.exists():
        job = {**dataclasses.asdict(SHAPES[name]), "layers": LAYERS, "context": CONTEXT, "tokens": tokens, "soc": SOC}
        command = [options.peers, HERE / "executorch_llm_peer.py", json.dumps(job)]
        environment = {**build_probe(options.cache), "PROBE_LOG": str(log)}
        with log.with_suffix(".log").open("w") as output:
            subprocess.run(command, env=environment, stdout=output, stderr=output, check=True)
    return sum(json.loads(line)["cycles"] for line in log.read_text().splitlines())


def host_costs(model: dragonet.llm.LanguageModel, tokens: int) -> str:
    """Returns the CPU's time and the bytes copied to and from the NPU, for each token of a pass at a full cache."""
    program = model.program
    plans = (plan for plan in program.executable.description.variants[0]["plans"] if plan["state_writes"])
    # The arena holds just what passes between the steps. The NPU reads the cache in place.
    copied = next(plan["arena_bytes"] for plan in plans if plan["only_for"][0]["shape"][0] == tokens)
    inputs = np.concatenate([program["embed"](np.array([7]))] * tokens), np.array(CONTEXT - 2 * CHUNK)
    seconds = sum(
        step.seconds for step in program.profile(inputs, method="layers", runs=3).steps if step.kernel != "htp"
    )
    return f"{seconds / tokens * 1e6:.0f} µs, {copied / tokens / 1e3:.0f} KB"


def row(name: str, options: argparse.Namespace) -> str:
    model, cells = compile_seeded(SHAPES[name], SOC), []
    for tokens, position in CASES.values():
        own = model.estimate(tokens, position)
        peer = peers_cycles(name, min(tokens, CHUNK), options) * math.ceil(tokens / CHUNK)
        cells.append(f"{own / tokens / 1e3:,.1f} / {peer / tokens / 1e3:,.1f} = **{own / peer:.3f}**")
    cells += [host_costs(model, tokens) for tokens in (1, CHUNK)]
    return f"| {name}, `{SHAPES[name].precision}` | {' | '.join(cells)} |"


def print_whole_qwen() -> None:
    """Qualcomm publishes speeds for this model at these contexts, on a board with this SoC."""
    whole = {"num_hidden_layers": 28, "vocab_size": 151936, "tie_word_embeddings": True}
    model = compile_seeded(SHAPES["qwen3-0.6b"], "QCS9100", "qwen3", **whole)
    print("| Context | Million cycles for a token of a prompt | Of a reply |\n|---|---|---|")
    for context in (512, 1024, 4096):
        prefill, decode = model.estimate(CHUNK, context - CHUNK) / CHUNK, model.estimate(1, context - 1)
        print(f"| {context:,} | {prefill / 1e6:.3f} | {decode / 1e6:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="the Python of an environment with peers.txt")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--whole-qwen", action="store_true", help="estimate all of Qwen3-0.6B instead, with no peer")
    parser.add_argument("--cache", type=Path, default=Path("build/benchmark/llm_npu"), help="keeps the peer's counts")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    options.cache = options.cache.resolve()
    if options.whole_qwen:
        print_whole_qwen()
        return
    if options.peers is None:
        parser.error("give --peers or --whole-qwen")
    print(f"| Shape | {' | '.join(CASES)} | CPU in decode | CPU in prefill |\n{'|---' * (len(CASES) + 3)}|")
    for name in options.shapes:
        print(row(name, options), flush=True)


if __name__ == "__main__":
    main()

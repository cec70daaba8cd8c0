"""SmolLM2 on the CPU beside llama.cpp, in one run. See docs/llm-speed.md."""

import argparse
import json
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

import dragonet
from dragonet.frontends.transformers.files import Files
from dragonet.tasks.llm import measure

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEER_KINDS = {"w4a8": "Q4_0", "w8a8": "Q8_0"}
SHORT, LONG = {"prompt_tokens": 256, "new_tokens": 64}, {"prompt_tokens": 1984, "new_tokens": 32}


def technical_prose(model: dragonet.llm.LanguageModel) -> list[list[int]]:
    """Returns token sequences from Python's language reference, which no calibration has seen."""
    names = ("objects", "naming", "exceptions", "import")
    return [model.tokenize(" ".join(topics[name].split()))[:257] for name in names]


def rows(precision: str, reference: dragonet.llm.LanguageModel, options: argparse.Namespace) -> list[list[float]]:
    """Returns Dragonet's figures, and the peer's."""
    path = options.cache / f"{precision}.dgn"
    dragonet.llm.compile(MODEL, precision=precision).save(path)
    model, stretches = dragonet.llm.load(path, threads=options.threads), technical_prose(reference)
    script = Path(__file__).with_name("llama_cpp_peer.py")
    command = [options.peers, script, Files(MODEL).folder, PEER_KINDS[precision], options.cache, options.threads]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(list(map(str, command)), **pipes) as peer:

        def ask(**request: Any) -> Any:
            print(json.dumps(request), file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        def peers_logits(ids: Sequence[int]) -> np.ndarray:
            ask(ids=ids)
            return np.load(options.cache / "logits.npy")

        def own_speed(**request: int) -> list[float]:
            speed = measure.speed(model, **request)
            return [speed.prefill_tokens_per_second, speed.decode_tokens_per_second]

        sizes = [path.stat().st_size, ask(ids=[0])]
        errors = [measure.agreement(reference.logits, own, stretches).mean_kl for own in (model.logits, peers_logits)]
        # The engines take turns, so that a busy machine slows both.
        rounds = [[[*own(**SHORT), own(**LONG)[1]] for own in (own_speed, ask)] for _ in range(options.rounds)]
    speeds = [map(statistics.median, zip(*side, strict=True)) for side in zip(*rounds, strict=True)]
    return [[size / 1e6, error, *speed] for size, error, speed in zip(sizes, errors, speeds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python that has llama-cpp-python and gguf")
    parser.add_argument("--cache", type=Path, default=Path("build/llm"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    reference = dragonet.llm.compile(MODEL, precision="fp32", check=False)
    print("| | MB | KL | Prefill | Decode | Decode at 2,000 |\n|---|---|---|---|---|---|")
    for precision, kind in PEER_KINDS.items():
        own, peer = rows(precision, reference, options)
        for name, (size, error, *speeds) in ((f"Dragonet `{precision}`", own), (f"llama.cpp {kind}", peer)):
            print(f"| {name} | {size:.1f} | {error:.3f} | " + " | ".join(f"{speed:,.0f}" for speed in speeds) + " |")
        print("| Ratio | " + " | ".join(f"{a / b:.2f}" for a, b in zip(own, peer, strict=True)) + " |", flush=True)
    for cache in ("fp16", "int8"):
        model = dragonet.llm.compile(MODEL, precision="fp32", kv_cache=cache, check=False)
        error = measure.agreement(reference.logits, model.logits, technical_prose(model)).mean_kl
        print(f"fp32 with the cache in {cache}: KL {error:.5f}")


if __name__ == "__main__":
    main()

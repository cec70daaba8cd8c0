"""SmolLM2's size and accuracy on SM8650's emulator, and Qualcomm's cycles for SA8255. See docs/llm-speed.md."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import dragonet
from dragonet.frontends.transformers import methods
from dragonet.tasks.llm import measure
from llm import MODEL, technical_prose

QUESTION = [{"role": "user", "content": "What is a dragon?"}]


def inspect(model: dragonet.llm.LanguageModel) -> tuple[int, dict[str, Any]]:
    """The size of its file, and its variant."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.dgn"
        model.save(path)
        report = subprocess.check_output([sys.executable, "-m", "dragonet", "inspect", path, "--json"])
        return path.stat().st_size, json.loads(report)["variants"][0]


def row(precision: str, reference: dragonet.llm.LanguageModel, tokens: int) -> str:
    options = {"precision": precision, "fallback": False}
    # The emulator reads every slot of the cache, so accuracy is measured with few.
    model = dragonet.llm.compile(MODEL, target="SM8650", context=256, **options)
    stretches = [ids[: tokens + 1] for ids in technical_prose(reference)]
    error = measure.agreement(reference.logits, model.logits, stretches).mean_kl
    reply = "".join(model.generate(QUESTION, max_new_tokens=16, temperature=0))
    print(f"{precision}: KL {error:.4f}, {reply!r}", file=sys.stderr)
    # Neither sizes nor cycles depend on how well the weights are rounded.
    options |= {"quick": True, "check": False}
    size, _ = inspect(dragonet.llm.compile(MODEL, target="SM8650", **options))
    with mock.patch.dict(methods._LENGTHS, accelerators=(1,)):
        alone, _ = inspect(dragonet.llm.compile(MODEL, target="SM8650", **options))
    costs = inspect(dragonet.llm.compile(MODEL, target="SA8255", **options))[1]["costs"]
    prefill, _, decode, _, head = (cost["cycles"] / 1e6 for cost in costs)
    cells = [f"{size / 1e6:.0f}", f"{size / alone:.2f}", f"{error:.3f}", f"{decode + head:.1f}", f"{prefill:.1f}"]
    return f"| `{precision}` | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="*", default=["fp16", "w8a16", "w4a16", "w4a16-channel"])
    parser.add_argument("--tokens", type=int, default=64, help="of each of the four texts, up to 256")
    options = parser.parse_args()
    reference = dragonet.llm.compile(MODEL, precision="fp32", check=False)
    print("| | MB | Over one graph's | KL | Million cycles a token | For 32 of a prompt |\n|---|---|---|---|---|---|")
    for precision in options.precisions:
        print(row(precision, reference, options.tokens), flush=True)


if __name__ == "__main__":
    main()

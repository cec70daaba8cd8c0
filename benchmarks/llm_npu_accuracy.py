"""SmolLM2's size and accuracy on Qualcomm's emulator. See docs/llm-speed.md."""

import argparse
import sys
import tempfile
from pathlib import Path

import dragonet
from dragonet.tasks.llm import measure
from llm import MODEL, technical_prose

QUESTION = [{"role": "user", "content": "What is a dragon?"}]


def row(precision: str, reference: dragonet.llm.LanguageModel, options: argparse.Namespace) -> str:
    # The emulator reads every slot of a page, so accuracy is measured with a context of one page.
    model = dragonet.llm.compile(MODEL, target=options.soc, precision=precision, context=512, fallback=False)
    stretches = [ids[: options.tokens + 1] for ids in technical_prose(reference)]
    error = measure.agreement(reference.logits, model.logits, stretches).mean_kl
    print(f"{precision}: {''.join(model.generate(QUESTION, max_new_tokens=16, temperature=0))!r}", file=sys.stderr)
    with tempfile.NamedTemporaryFile(suffix=".dgn") as file:
        model.save(file.name)
        size = Path(file.name).stat().st_size
    return f"| `{precision}` | {size / 1e6:.0f} | {error:.3f} | {model.kl_divergence[options.soc]:.3f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="*", default=["w8a16", "w4a16", "w4a16-channel"])
    parser.add_argument("--soc", default="SM8650")
    parser.add_argument("--tokens", type=int, default=64, help="how many tokens of each of the four texts, up to 256")
    options = parser.parse_args()
    reference = dragonet.llm.compile(MODEL, precision="fp32", check=False)
    print("| | MB | KL on the emulator | `kl_divergence` |\n|---|---|---|---|")
    for precision in options.precisions:
        print(row(precision, reference, options), flush=True)


if __name__ == "__main__":
    main()

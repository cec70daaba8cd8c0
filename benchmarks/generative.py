"""A model with an encoder, or one that takes photos, on the CPU beside `transformers`, in one run.

See docs/encoder-decoders.md and docs/photos.md. Times are CPU time, on one thread.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import torch
import transformers
from PIL import Image

import dragonet

T5, SMOL_VLM = "google/flan-t5-small", "HuggingFaceTB/SmolVLM-256M-Instruct"
NEW_TOKENS = 24
PROMPTS = [
    "Translate English to German: How old are you, and where do you live?",
    "Translate English to French: The house is wonderful.",
    "Translate English to Spanish: The train leaves at nine tomorrow morning.",
    "Answer the question: What do bees make?",
    "Is this review positive or negative? The battery died after two days.",
    "Write a short story about a dragon.",
    "Fix the grammar: She go to school by bus every days.",
    (
        "summarize: The city council met on Tuesday to discuss the new bridge, which has been delayed for two years by "
        "rising costs. Members agreed to raise the budget by ten percent and to finish the work before next winter."
    ),
]


def timed(action: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return action(), time.process_time() - start


def compiled(name: str, precision: str, cache: Path, **options: Any) -> tuple[dragonet.llm.LanguageModel, float]:
    """Returns the model and its file's size in megabytes."""
    path = cache / f"{name.rpartition('/')[2]}_{precision}.dgn"
    if not path.exists():
        dragonet.llm.compile(name, precision=precision, **options).save(path)
    return dragonet.llm.load(path, threads=1), path.stat().st_size / 1e6


def divergence(expected: torch.Tensor, actual: np.ndarray) -> float:
    p, q = expected.log_softmax(1), torch.from_numpy(actual).log_softmax(1)
    return max(float((p.exp() * (p - q)).sum(1).mean()), 0)


def peers_reply(peer: Any, **given: Any) -> tuple[list[int], torch.Tensor]:
    """Returns the peer's tokens, including its prompt, and the logits of each new token."""
    result = peer.generate(
        **given, max_new_tokens=NEW_TOKENS, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    return result.sequences[0].tolist(), torch.cat(result.logits)


def text_row(peer: Any, tokenizer: Any, model: dragonet.llm.LanguageModel, prompt: str) -> list[float]:
    source = tokenizer(prompt)["input_ids"]
    (ids, logits), peers_time = timed(lambda: peers_reply(peer, input_ids=torch.tensor([source])))
    is_same = "".join(model.generate(prompt, max_new_tokens=NEW_TOKENS)) == tokenizer.decode(ids, True)
    # A new conversation runs the encoder again, and both sides generate the same number of tokens.
    talk, count = model.conversation(), len(logits)
    _, own_time = timed(lambda: list(talk.generate(prompt, min_new_tokens=count, max_new_tokens=count)))
    return [is_same, divergence(logits, model.logits(ids[:-1], source=source)), count, own_time, peers_time]


def text(options: argparse.Namespace) -> None:
    peer = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    print("| CPU | MB | Same replies | KL | Tokens a second | Speed over `transformers` |\n|---|---|---|---|---|---|")
    for precision in options.precisions:
        model, size = compiled(T5, precision, options.cache)
        text_row(peer, tokenizer, model, PROMPTS[0])
        same, error, tokens, own, peers = np.sum([text_row(peer, tokenizer, model, own) for own in PROMPTS], 0)
        cells = f"{same:.0f} of {len(PROMPTS)} | {error / len(PROMPTS):.3f} | {tokens / own:.0f} | {peers / own:.1f}"
        print(f"| `{precision}` | {size:.0f} | {cells} |", flush=True)


def photo_row(peer: Any, processor: Any, model: dragonet.llm.LanguageModel, pixels: np.ndarray) -> list[float]:
    parts = [{"type": "image", "image": Image.fromarray(pixels)}, {"type": "text", "text": "Describe this image."}]
    chat, talk = [{"role": "user", "content": parts}], model.conversation()
    given = processor.apply_chat_template(
        chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
    (ids, logits), peers_time = timed(lambda: peers_reply(peer, **given))
    count, start = len(logits), given["input_ids"].shape[1]
    own, own_time = timed(lambda: "".join(talk.generate(chat, max_new_tokens=count)))
    expected = processor.decode(ids[start:], skip_special_tokens=True)
    own_logits = talk.logits([*chat, {"role": "assistant", "content": expected.strip()}])[start - 1 :][:count]
    list(talk.generate(chat, max_new_tokens=count))
    later = [*talk.messages, {"role": "user", "content": "Which colours does it have?"}]
    _, later_time = timed(lambda: list(talk.generate(later, max_new_tokens=1)))
    return [own == expected, divergence(logits[: len(own_logits)], own_logits), own_time, peers_time, later_time]


def photos(options: argparse.Namespace) -> None:
    settings = {"do_image_splitting": False}
    peer = transformers.AutoModelForImageTextToText.from_pretrained(SMOL_VLM, dtype=torch.float32).eval()
    processor = transformers.AutoProcessor.from_pretrained(SMOL_VLM, **settings)
    pictures = [skimage.data.chelsea(), skimage.data.astronaut(), skimage.data.coffee()]
    print("| CPU | MB | Same replies | KL | A reply | Speed over `transformers` | A later turn's first token |")
    print("|---|---|---|---|---|---|---|")
    for precision in options.precisions:
        model, size = compiled(SMOL_VLM, precision, options.cache, photos=settings, context=512)
        same, error, own, peers, later = np.mean([photo_row(peer, processor, model, own) for own in pictures], 0)
        cells = f"{same * len(pictures):.0f} of {len(pictures)} | {error:.3f} | {own:.1f} s | {peers / own:.1f}"
        print(f"| `{precision}` | {size:.0f} | {cells} | {later:.2f} s |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["text", "photos"])
    parser.add_argument("--precisions", nargs="+", default=["fp32", "w8a8"])
    parser.add_argument("--cache", type=Path, default=Path("build/generative"), help="keeps the compiled models")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    {"text": text, "photos": photos}[options.kind](options)


if __name__ == "__main__":
    main()

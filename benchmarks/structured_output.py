"""What a JSON schema or a regex adds to each token, with a vocabulary of 150,000. See docs/structured-output.md."""

import argparse
import json
import random
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np

from dragonet import _core
from dragonet.tasks.llm.tokenizer import convert_tokenizer

SIZE = 150_000
SENTENCE = "the harbour wall was damaged by two storms and Zoë's café will cost 4.2 million pounds to rebuild 世界"
WORDS = SENTENCE.split()


def large_vocabulary(checkpoint: str) -> dict[str, Any]:
    """Returns a real tokenizer, padded to SIZE tokens with runs of punctuation and pairs of its common tokens."""
    data = convert_tokenizer(
        json.loads(Path(huggingface_hub.hf_hub_download(checkpoint, "tokenizer.json")).read_text())
    )
    rng, pieces = random.Random(0), data["pieces"]
    known = set(pieces)
    while len(pieces) < SIZE:
        is_punctuation = rng.random() < 0.06
        parts = rng.choices('""""{}[](),,::;\\\n .', k=rng.randint(2, 5)) if is_punctuation else []
        piece = "".join(parts or rng.choices(pieces[100:8000], k=2))
        if piece not in known:
            known.add(piece)
            pieces.append(piece)
    return data


def cases(rng: random.Random) -> Iterator[tuple[str, str | dict[str, Any], str]]:
    """Yields a name, a regex or a schema, and a reply that differs for each `rng`."""

    def prose(words: int) -> str:
        return " ".join(rng.choices(WORDS, k=words))

    fields = {
        "name": ({"type": "string", "maxLength": 30}, lambda: prose(9)[:30]),
        "age": ({"type": "integer", "minimum": 0, "maximum": 130}, lambda: rng.randrange(130)),
        "score": ({"type": "number", "exclusiveMinimum": 0, "maximum": 1}, lambda: round(0.1 + rng.random() / 2, 3)),
        "role": ({"enum": ["admin", "guest"]}, lambda: rng.choice(["admin", "guest"])),
        "born": (
            {"type": "string", "format": "date"},
            lambda: f"{rng.randrange(1950, 2020)}-03-{rng.randrange(10, 30)}",
        ),
        "about": ({"type": "string"}, lambda: prose(20)),
    }
    record = {"type": "object", "properties": {name: pair[0] for name, pair in fields.items()}, "required": [*fields]}
    records = [{name: pair[1]() for name, pair in fields.items()} for _ in range(5)]
    yield "Records of six fields", {"type": "array", "items": record}, json.dumps(records, indent=2, ensure_ascii=False)
    free = {f"{rng.choice(WORDS)} {i}": [prose(3), {prose(1): i}] for i in range(30)}
    yield "Any object", {"type": "object"}, json.dumps(free, ensure_ascii=False)
    wide = {"properties": {f"{WORDS[i % 15]}_{i}": {"type": ["string", "null"]} for i in range(100)}}
    filled = {name: prose(2) for name in rng.sample([*wide["properties"]], 100)}
    yield "100 optional properties", wide, json.dumps(filled, ensure_ascii=False)
    short = {"propertyNames": {"maxLength": 20}, "additionalProperties": {"type": "integer"}}
    yield "Keys of bounded length", short, json.dumps({prose(2)[:20]: i for i in range(30)}, ensure_ascii=False)
    yield "A regex with a long count", r"Answer: [^\n]{1,1000}\.", f"Answer: {prose(150)}."


def cut(text: str, ids: dict[bytes, int]) -> Iterator[int]:
    rest = text.encode()
    while rest:
        piece = next(rest[:length] for length in range(32, 0, -1) if rest[:length] in ids)
        rest = rest[len(piece) :]
        yield ids[piece]


def microseconds(matcher: _core.Matcher, tokens: Iterator[int], size: int) -> Iterator[float]:
    for token in tokens:
        logits = np.ones(size, np.float32)
        start = time.thread_time()
        matcher.mask(logits)
        matcher.accept(token)
        yield (time.thread_time() - start) * 1e6
        assert logits[token] == 1
    assert matcher.may_end()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    data = large_vocabulary(parser.parse_args().checkpoint)
    ids = {piece.encode(errors="surrogateescape"): token for token, piece in enumerate(data["pieces"])}
    size = len(data["pieces"])
    constraints = _core.Constraints(_core.Tokenizer.create(data), size, [])
    start = time.thread_time()
    constraints.regex("", False)
    print(f"Indexing {size:,} tokens takes {(time.thread_time() - start) * 1e3:.0f} ms, once for a model.\n")
    print(
        "| Constraint | Compiling, ms | First reply, µs a token | Later replies, µs a token | Their 99th percentile |"
    )
    print("|---|--:|--:|--:|--:|")
    for replies in zip(*(cases(random.Random(seed)) for seed in range(6)), strict=True):
        compiling, times = [], []
        for _, source, reply in replies:
            start = time.thread_time()
            is_regex = isinstance(source, str)
            matcher = (
                constraints.regex(source, False) if is_regex else constraints.json_schema(json.dumps(source), False)
            )
            compiling.append((time.thread_time() - start) * 1e3)
            times.append([*microseconds(matcher, cut(reply, ids), size)])
        later = [value for reply in times[1:] for value in reply]
        figures = statistics.mean(times[0]), statistics.mean(later), np.percentile(later, 99)
        print(f"| {replies[0][0]} | {compiling[0]:.1f} | {' | '.join(f'{figure:.0f}' for figure in figures)} |")


if __name__ == "__main__":
    main()

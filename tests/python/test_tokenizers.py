"""WordPiece and Unigram, against the `tokenizers` library."""

import json
import random

import pytest
import tokenizers
import transformers as hf

import dragonet
import tokenizer_kinds as made
from dragonet import _core
from dragonet.tasks.llm.patterns import every_character
from dragonet.tasks.llm.tokenizer import convert_tokenizer

# A quadratic algorithm would take hours on each of these texts.
LONG = ["dragon" * 30_000, " " * 100_000 + "x", "e" + "\u0301\u0323" * 30_000, "\U0001f409" * 50_000]


def converted(reference):
    return _core.Tokenizer.create(convert_tokenizer(json.loads(reference.to_str())))


@pytest.mark.parametrize("kind", made.KINDS)
def test_tokens_and_their_text_are_those_of_the_library(kind):
    reference = made.tokenizer(kind)
    own = converted(reference)
    for text in [*made.texts(700), *LONG]:
        assert own.encode(text) == reference.encode(text).ids, ascii(text[:200])
    for text in made.texts(150):
        ids = reference.encode(text, add_special_tokens=False).ids
        assert own.encode(text, add_special_tokens=False) == ids
        # The library shows a first token that continues a word with its mark, and runs of stray bytes differently.
        decoded = reference.decode(ids, skip_special_tokens=False)
        assert own.decode(ids) == decoded or "##" in text or "<0x" in text, ascii(text)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "google-bert/bert-base-cased",
        "google/flan-t5-small",
        "FacebookAI/xlm-roberta-base",
        "FacebookAI/roberta-base",
    ],
)
def test_published_tokenizers_agree_on_every_character(name):
    reference = hf.AutoTokenizer.from_pretrained(name).backend_tokenizer
    reference.no_truncation()
    reference.no_padding()
    own = converted(reference)
    characters = every_character()[:0x30000] + every_character()[0x30000::37]
    shuffled = "".join(random.Random(0).sample(characters[:0x3400] * 4, 0x3400 * 4))
    parts = [text[start : start + 40] for text in (characters, shuffled) for start in range(0, len(text), 40)]
    for text in [*made.texts(3000), *parts, *map(" ".join, parts), *LONG]:
        assert own.encode(text) == reference.encode(text).ids, ascii(text[:200])


def test_an_unsupported_pre_tokenizer_is_named():
    reference = tokenizers.Tokenizer.from_str(made.tokenizer("unigram t5").to_str())
    reference.pre_tokenizer = tokenizers.pre_tokenizers.UnicodeScripts()
    with pytest.raises(dragonet.Error, match="UnicodeScripts"):
        converted(reference)


def test_normalizers_cannot_grow_a_text_without_limit():
    doubling = {"kind": "map", "rules": ["a", "aa"]}
    own = _core.Tokenizer.create({"pieces": ["a"], "bytes": [0] * 256, "normalizers": [doubling] * 32})
    with pytest.raises(dragonet.Error, match="20 times as long"):
        own.encode("a" * 100)

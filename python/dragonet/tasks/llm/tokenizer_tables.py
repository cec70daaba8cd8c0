"""The Unicode tables that a tokenizer's steps need.

The parts of `tokenizers` follow different versions of Unicode, so each table is found by running the part that uses it.
"""

import base64
import functools
import unicodedata
from typing import Any

import numpy as np

from .patterns import edges_of, every_character

# Beyond this plane no character has a case, a decomposition or a combining class, or is an ideograph to BERT.
_END_OF_LETTERS = 0x30000
# A longer rule of SentencePiece is never used: the library looks up only characters, and clusters up to this size.
_SHORT_CLUSTER_BYTES = 5
# In the order of `ClusterClass` in text/normalizer.cpp.
_CLUSTER_CLASSES = [
    r"\p{GCB=Control}\r\n",
    r"\p{GCB=Extend}\p{GCB=ZWJ}",
    *(rf"\p{{GCB={name}}}" for name in ("SpacingMark", "Prepend", "Regional_Indicator")),
    r"\p{Extended_Pictographic}",
    *(rf"\p{{GCB={name}}}" for name in ("L", "V", "T", "LV", "LVT")),
    *(rf"\p{{InCB={name}}}" for name in ("Consonant", "Linker", "Extend")),
]


def _library() -> Any:
    import tokenizers

    return tokenizers


def _letters() -> str:
    return every_character().partition(chr(_END_OF_LETTERS))[0]


def _changes(normalizer: Any, characters: str) -> dict[str, str]:
    """Returns the result of `normalizer` for each character that it changes.

    No normalizer changes or yields the separator.
    """
    separator = "\u2603"
    characters = characters.replace(separator, "")
    results = normalizer.normalize_str(separator.join(characters)).split(separator)
    return {own: result for own, result in zip(characters, results, strict=True) if own != result}


def _flat(rules: dict[str, str]) -> list[str]:
    return [text for rule in rules.items() for text in rule]


def _bert(step: str) -> Any:
    steps = dict.fromkeys(("clean_text", "handle_chinese_chars", "strip_accents", "lowercase"), False)
    return _library().normalizers.BertNormalizer(**steps | {step: True})


def _dropped(normalizer: Any, characters: str) -> list[int]:
    return edges_of(own for own, result in _changes(normalizer, characters).items() if not result)


def _in_categories(initial: str) -> str:
    """Returns the characters that may be in a category in any version of Unicode.

    Skipping the unassigned planes saves time.
    """
    letters = _letters()
    return letters + "".join(own for own in every_character()[len(letters) :] if _category(own).startswith(initial))


def _category(character: str) -> str:
    return unicodedata.category(character).replace("Cn", "")


@functools.cache
def bert_controls() -> list[int]:
    return _dropped(_bert("clean_text"), _in_categories("C"))


@functools.cache
def bert_ideographs() -> list[int]:
    return edges_of(_changes(_bert("handle_chinese_chars"), _letters()))


@functools.cache
def bert_accents() -> list[int]:
    return _dropped(_bert("strip_accents"), _in_categories("M"))


@functools.cache
def accents() -> list[int]:
    return _dropped(_library().normalizers.StripAccents(), _in_categories("M"))


@functools.cache
def character_rules(normalizer: str) -> list[str]:
    return _flat(_changes(getattr(_library().normalizers, normalizer)(), _letters()))


@functools.cache
def compatibility_rules() -> list[str]:
    """Returns the decompositions that NFKD has beyond those of NFD."""
    normalizers = _library().normalizers
    changes = _changes(normalizers.NFKD(), _letters())
    canonical = _changes(normalizers.NFD(), "".join(changes))
    return _flat({own: result for own, result in changes.items() if canonical.get(own) != result})


@functools.cache
def composition() -> dict[str, list[int]]:
    """Returns Python's tables for NFC, without the characters that are newer than the library's."""
    nfc, nfd = _library().normalizers.NFC().normalize_str, _library().normalizers.NFD().normalize_str
    tables: dict[str, list[int]] = {"classes": [], "decompositions": [], "compositions": []}
    for character in _letters():
        # The library knows a combining mark if it reorders it against a mark of the highest or the lowest combining
        # class.
        if (rank := unicodedata.combining(character)) and nfd(pairs := f"\u0345{character}a{character}\u0334") != pairs:
            tables["classes"] += [ord(character), rank]
        parts = unicodedata.decomposition(character)
        if parts and not parts.startswith("<") and nfd(character) != character:
            entry = [ord(character), *(int(part, 16) for part in parts.split()), 0][:3]
            tables["decompositions"] += entry
            tables["compositions"] += entry * (nfc(character) == character)
    return tables


@functools.cache
def punctuation() -> list[int]:
    split = _library().pre_tokenizers.Punctuation().pre_tokenize_str
    return edges_of(run for run, _ in split(_letters()) if len(split(f"a{run[0]}")) == 2)


@functools.cache
def word_characters() -> list[int]:
    split = _library().pre_tokenizers.Whitespace().pre_tokenize_str
    return edges_of(run for run, _ in split(every_character()) if len(split(f"a{run[0]}")) == 1)


@functools.cache
def cluster_classes() -> list[list[int]]:
    import regex

    return [edges_of(regex.findall(f"[{members}]+", every_character())) for members in _CLUSTER_CLASSES]


def sentencepiece_rules(encoded: str) -> list[str]:
    """Returns the short rules of a precompiled character map.

    The map holds the size of a double-array trie, that trie, and its replacements.
    """
    data = base64.b64decode(encoded)
    size = int.from_bytes(data[:4], "little")
    if size == 0:
        return []
    units, replacements = np.frombuffer(data, "<u4", size // 4, 4).astype(np.int64), data[4 + size :]
    offsets = (units >> 10) << ((units & 0x200) >> 6)
    labels = np.arange(1, 256)
    rules: dict[str, str] = {}
    keys, nodes = [b""], offsets[:1]
    for _ in range(_SHORT_CLUSTER_BYTES):
        children = np.minimum(nodes[:, None] ^ labels, len(units) - 1)
        parents, columns = np.nonzero(units[children] & 0x800000FF == labels)
        keys = [keys[parent] + bytes([label]) for parent, label in zip(parents, labels[columns], strict=True)]
        found = children[parents, columns]
        nodes = found ^ offsets[found]
        for leaf in np.flatnonzero(units[found] & 0x100):
            start = units[nodes[leaf]] & 0x7FFFFFFF
            rules[keys[leaf].decode()] = replacements[start : replacements.index(0, start)].decode()
    return _flat(rules)

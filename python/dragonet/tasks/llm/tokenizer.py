"""A tokenizer.json as the data of text/schema.h, checked against the `tokenizers` library."""

import json
import operator
import re
import unicodedata
from typing import Any

from ... import _core
from ..._core import Error
from .patterns import compile_pattern

_SPACE = "\u2581"
_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_SHOWN_AS_THEMSELVES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
# Byte-level vocabularies write each of the other bytes as the next letter from U+0100 on.
_BYTE_OF = {chr(byte): byte for byte in _SHOWN_AS_THEMSELVES} | {
    chr(0x100 + i): byte for i, byte in enumerate(sorted(set(range(256)) - set(_SHOWN_AS_THEMSELVES)))
}
_PROBES = [
    "Hello, world! It's 2048 o'clock; I'LL go.",
    "  two  spaces\n\n\tand\r\n   more ",
    "na\u00efve cafe\u0301 \u4f60\u597d \u043c\u0438\u0440 \U0001f409\u200d \u2581 \u00bd camelCase a/b",
]


def _unsupported(what: str) -> Error:
    return Error(
        f"the tokenizer has {what}, which Dragonet does not support; it takes byte-level and SentencePiece-style BPE"
    )


def _stages(stage: dict[str, Any] | None) -> list[dict[str, Any]]:
    if stage and stage["type"] == "Sequence":
        return [
            part for inner in stage.get("normalizers") or stage.get("pretokenizers") or [] for part in _stages(inner)
        ]
    return [stage] if stage else []


def _composition() -> dict[str, list[int]]:
    tables: dict[str, list[int]] = {"classes": [], "decompositions": [], "compositions": []}
    for character in map(chr, range(0x30000)):
        if rank := unicodedata.combining(character):
            tables["classes"] += [ord(character), rank]
        if (parts := unicodedata.decomposition(character)) and not parts.startswith("<"):
            entry = [ord(character), *(int(part, 16) for part in parts.split()), 0][:3]
            tables["decompositions"] += entry
            tables["compositions"] += entry * (unicodedata.normalize("NFC", character) == character)
    return tables


def _pipeline(source: dict[str, Any]) -> dict[str, Any]:
    data: dict[str, Any] = {"from_characters": False, "splitters": []}
    is_byte_level = False
    for stage in _stages(source.get("normalizer")) + _stages(source.get("pre_tokenizer")):
        match stage:
            case {"type": "NFC"}:
                data["composition"] = _composition()
            case {"type": "Prepend", "prepend": "\u2581"}:
                data["leading_space"] = "each"
            case {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}:
                data["from_characters"] = True
            case {"type": "Metaspace", "replacement": "\u2581", "split": False, "prepend_scheme": scheme}:
                data["from_characters"] = True
                data["leading_space"] = {"never": "none", "first": "first_without", "always": "each_without"}[scheme]
            case {"type": "Split", "pattern": {"String": " "}} if data["from_characters"]:
                pass  # No space is left to split at.
            case {"type": "Split", "pattern": {"Regex": pattern}} if not is_byte_level and (
                stage["behavior"],
                stage["invert"],
            ) in [("Isolated", False), ("Removed", True)]:
                data["splitters"].append(compile_pattern(pattern))
            case {"type": "Digits", "individual_digits": alone} if not is_byte_level:
                data["splitters"].append(compile_pattern(r"\p{N}" if alone else r"\p{N}+"))
            case {"type": "ByteLevel", "add_prefix_space": False}:
                is_byte_level = True
                data["splitters"] += [compile_pattern(_GPT2_WORDS)] if stage.get("use_regex", True) else []
            case _:
                raise _unsupported(f"the step {json.dumps(stage)}")
    if is_byte_level == data["from_characters"]:
        raise _unsupported("no one way of writing spaces")
    return data


def _piece(token: str, from_characters: bool) -> bytes:
    if not from_characters:
        return bytes(map(_BYTE_OF.__getitem__, token)) if set(token) <= _BYTE_OF.keys() else token.encode()
    return (
        bytes([int(token[3:5], 16)]) if re.fullmatch("<0x[0-9A-F]{2}>", token) else token.replace(_SPACE, " ").encode()
    )


def _convert(source: dict[str, Any]) -> dict[str, Any]:
    model = source["model"]
    if model.get("type", "BPE") != "BPE" or any(
        model.get(key) for key in ("continuing_subword_prefix", "end_of_word_suffix")
    ):
        raise _unsupported(f"a {model.get('type')} model of another kind")
    data, vocabulary, added = _pipeline(source), model["vocab"], source.get("added_tokens") or []
    pieces = {index: _piece(token, data["from_characters"]) for token, index in vocabulary.items()}
    pieces |= {token["id"]: token["content"].encode() for token in added}
    if data["from_characters"]:
        names = [f"<0x{byte:02X}>" if model.get("byte_fallback") else None for byte in range(256)]
    else:
        names = [*sorted(_BYTE_OF, key=_BYTE_OF.__getitem__)]
    merges = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    return {
        **data,
        # The runtime takes these surrogates back to the bytes that they stand for.
        "pieces": [pieces.get(index, b"").decode(errors="surrogateescape") for index in range(max(pieces) + 1)],
        "bytes": [vocabulary.get(name, -1) for name in names],
        "merges": [vocabulary[token] for left, right in merges for token in (left, right, left + right)],
        "added": [
            {
                "id": token["id"],
                "special": token["special"],
                "takes_space_before": token["lstrip"],
                "takes_space_after": token["rstrip"],
            }
            for token in added
        ],
        "whole_words": bool(model.get("ignore_merges")),
        "unknown": vocabulary.get(model.get("unk_token"), -1),
    }


def convert_tokenizer(source: dict[str, Any]) -> dict[str, Any]:
    import tokenizers

    try:
        reference = tokenizers.Tokenizer.from_str(json.dumps({**source, "truncation": None, "padding": None}))
    except Exception as error:
        raise Error(f"tokenizer.json is not a tokenizer: {error}") from None
    # The library fills in what a file may leave out.
    source = json.loads(reference.to_str())
    data = _convert(source)
    data["prefix"] = reference.encode("").ids
    own = _core.Tokenizer.create(data)
    flags = operator.itemgetter("special", "normalized", "single_word", "lstrip", "rstrip")
    added = [*source["added_tokens"][:8], *{flags(token): token for token in source["added_tokens"]}.values()]
    for text in _PROBES + [f"a {token['content']} b{token['content']}c" for token in added]:
        if own.encode(text) != reference.encode(text).ids:
            raise _unsupported(f"a rule that changes the tokens of {text!r}")
    return data

"""A tokenizer.json as the data of text/schema.h, checked against the `tokenizers` library."""

import json
import operator
import re
from typing import Any

from ... import _core
from ..._core import Error
from .patterns import class_edges
from .tokenizer_stages import SPACE, convert_stages, unsupported

_SHOWN_AS_THEMSELVES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
# Byte-level vocabularies write each of the other bytes as the next letter from U+0100 on.
_BYTE_OF = {chr(byte): byte for byte in _SHOWN_AS_THEMSELVES} | {
    chr(0x100 + i): byte for i, byte in enumerate(sorted(set(range(256)) - set(_SHOWN_AS_THEMSELVES)))
}
_PROBES = [
    "Hello, world! It's 2048 o'clock; I'LL go.",
    "  two  spaces\n\n\tand\r\n   more ",
    "na\u00efve cafe\u0301 \u4f60\u597d \u043c\u0438\u0440 \U0001f409\u200d \u2581 \u00bd camelCase a/b",
    "",
    "\u0130\u03a3 \ufb01 \uff21\u0301 \u2122\ufe0f \ud55c\uae00 \x00\x7f\u200b a-b_c $5 ##s",
]
# WordPiece's decoder drops the space before a piece that starts like one of these.
_TIDIED = (" .", " ?", " !", " ,", " n't", " 'm", " 's", " 've", " 're")
_BYTE_NAMES = [f"<0x{byte:02X}>" for byte in range(256)]


def _piece(token: str, from_characters: bool) -> bytes:
    if not from_characters:
        return bytes(map(_BYTE_OF.__getitem__, token)) if set(token) <= _BYTE_OF.keys() else token.encode()
    return (
        bytes([int(token[3:5], 16)]) if re.fullmatch("<0x[0-9A-F]{2}>", token) else token.replace(SPACE, " ").encode()
    )


def _text(piece: bytes) -> str:
    """Decodes a token's bytes. Invalid UTF-8 becomes surrogates, which the runtime turns back into those bytes."""
    return piece.decode(errors="surrogateescape")


def _byte_tokens(model: dict[str, Any], vocabulary: dict[str, int]) -> list[int]:
    return [vocabulary.get(name, -1) if model.get("byte_fallback") else -1 for name in _BYTE_NAMES]


def _byte_pairs(source: dict[str, Any], from_characters: bool) -> dict[str, Any]:
    model, vocabulary = source["model"], source["model"]["vocab"]
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise unsupported("BPE with a mark inside or at the end of words")
    pieces = {index: _text(_piece(token, from_characters)) for token, index in vocabulary.items()}
    byte_level = [vocabulary.get(name, -1) for name in sorted(_BYTE_OF, key=_BYTE_OF.__getitem__)]
    merges = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    return {
        "pieces": pieces | {token["id"]: token["content"] for token in source["added_tokens"]},
        "bytes": _byte_tokens(model, vocabulary) if from_characters else byte_level,
        "merges": [vocabulary[token] for left, right in merges for token in (left, right, left + right)],
        "whole_words": bool(model.get("ignore_merges")),
        "unknown": vocabulary.get(model.get("unk_token"), -1),
    }


def _spellings(pieces: dict[int, str], spelled: dict[int, str]) -> list[dict[str, Any]]:
    return [{"id": index, "text": spelled.get(index, "")} for index in pieces if spelled.get(index) != pieces[index]]


def _word_pieces(source: dict[str, Any]) -> dict[str, Any]:
    model, mark = source["model"], source["model"]["continuing_subword_prefix"]
    if not mark or model["unk_token"] not in model["vocab"]:
        raise unsupported("WordPiece without a mark of continuation or an unknown token")

    def spell(token: str) -> str:
        return token.removeprefix(mark) if token.startswith(mark) and token != mark else f" {token}"

    def tidy(piece: str) -> str:
        is_tidied = (source["decoder"] or {}).get("cleanup") and piece.startswith(_TIDIED)
        return piece[1:] if is_tidied else piece

    spelled = {index: spell(token) for token, index in model["vocab"].items()}
    added = {token["id"]: spell(token["content"]) for token in source["added_tokens"]}
    pieces = {index: tidy(piece) for index, piece in (spelled | added).items()}
    return {
        "model": "wordpiece",
        "pieces": pieces,
        "spellings": _spellings(pieces, spelled),
        "bytes": [-1] * 256,
        "unknown": model["vocab"][model["unk_token"]],
        "continuation": mark,
        "longest_word": min(model["max_input_chars_per_word"], 2**31 - 1),
    }


def _unigram(source: dict[str, Any]) -> dict[str, Any]:
    model = source["model"]
    if model["unk_id"] is None:
        raise unsupported("Unigram without an unknown token")
    # If two tokens have the same text, the library uses the later one.
    vocabulary = {token: index for index, (token, _) in enumerate(model["vocab"])}
    # A token with a plain space is never found, as each space of a text has been replaced by then.
    spelled = {index: token.replace(SPACE, " ") for token, index in vocabulary.items() if " " not in token}
    pieces = {index: token.replace(SPACE, " ") for index, (token, _) in enumerate(model["vocab"])}
    pieces |= {token["id"]: token["content"].replace(SPACE, " ") for token in source["added_tokens"]}
    byte_tokens = _byte_tokens(model, vocabulary)
    pieces |= {index: _text(bytes([byte])) for byte, index in enumerate(byte_tokens) if index >= 0}
    scores = [score for _, score in model["vocab"]]
    return {
        "model": "unigram",
        "pieces": pieces,
        "spellings": _spellings(pieces, spelled),
        "bytes": byte_tokens,
        "unknown": model["unk_id"],
        "scores": scores + [max(scores)] * (max(pieces) + 1 - len(scores)),
    }


def _convert(source: dict[str, Any]) -> dict[str, Any]:
    data, is_byte_level = convert_stages(source)
    match source["model"]["type"], is_byte_level, data["from_characters"]:
        case ("BPE", True, False) | ("BPE", False, True):
            data |= _byte_pairs(source, data["from_characters"])
        case "WordPiece", False, False:
            data |= _word_pieces(source)
        case "Unigram", False, True:
            data |= _unigram(source)
        case kind, _, _:
            raise unsupported(f"a {kind} model with this way of writing spaces")
    pieces, added = data["pieces"], source["added_tokens"]
    if any(token["single_word"] for token in added):
        data["word_characters"] = class_edges(r"[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\u200c\u200d]")
    prepends = any(step["kind"] == "prepend" for step in data["normalizers"])
    if prepends and any(token["special"] and token["normalized"] for token in added):
        raise unsupported("special tokens that are found only after a space")
    return data | {
        "pieces": [pieces.get(index, "") for index in range(max(pieces) + 1)],
        "added": [
            {
                "id": token["id"],
                "special": token["special"],
                "takes_space_before": token["lstrip"],
                "takes_space_after": token["rstrip"],
                "is_normalized": token["normalized"],
                "is_single_word": token["single_word"],
                "text": token["content"] if token["content"] != pieces[token["id"]] else "",
            }
            for token in added
        ],
    }


def _template(reference: Any) -> dict[str, list[int]]:
    """Returns the tokens that the post-processor puts before and after a text."""
    encoding = reference.encode(_PROBES[0])
    own = [place for place, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
    start, end = (own[0], own[-1] + 1) if own else (len(encoding), len(encoding))
    return {"prefix": encoding.ids[:start], "suffix": encoding.ids[end:]}


def convert_tokenizer(source: dict[str, Any]) -> dict[str, Any]:
    import tokenizers

    try:
        reference = tokenizers.Tokenizer.from_str(json.dumps({**source, "truncation": None, "padding": None}))
    except Exception as error:
        raise Error(f"tokenizer.json is not a tokenizer: {error}") from None
    # The library fills in what a file may leave out.
    given, source = source["model"], json.loads(reference.to_str())
    if (model := source["model"])["type"] == "Unigram" and model["vocab"] != given["vocab"]:
        # The library's JSON reader may change a score's last bit, which decides between paths that tie.
        model["vocab"] = [(token, float(score)) for token, score in given["vocab"]]
        reference.model = tokenizers.models.Unigram(model["vocab"], model["unk_id"], model["byte_fallback"])
    data = _convert(source) | _template(reference)
    own = _core.Tokenizer.create(data)
    flags = operator.itemgetter("special", "normalized", "single_word", "lstrip", "rstrip")
    added = [*source["added_tokens"][:8], *{flags(token): token for token in source["added_tokens"]}.values()]
    for text in _PROBES + [f"a {token['content']} b{token['content']}c" for token in added]:
        if own.encode(text) != reference.encode(text).ids:
            raise unsupported(f"a rule that changes the tokens of {text!r}")
    return data


def cleans_up_spaces(tokenizer: Any) -> bool:
    """Returns whether a tokenizer of `transformers` removes the spaces before punctuation when it decodes."""
    # `transformers` ignores the setting for byte-pair encoding, where those spaces are the text's own.
    is_byte_pairs = type(tokenizer.backend_tokenizer.model).__name__ == "BPE"
    return bool(tokenizer.clean_up_tokenization_spaces) and not is_byte_pairs

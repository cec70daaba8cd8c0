"""A tokenizer's normalizers and pre-tokenizers, as the steps and patterns of text/schema.h."""

import json
from typing import Any

from ..._core import Error
from . import tokenizer_tables as tables
from .patterns import class_edges, compile_pattern, given_pattern, set_pattern

SPACE = "\u2581"
_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_MATCHES = {
    "Isolated": "isolated",
    "Removed": "removed",
    "MergedWithPrevious": "merged_with_previous",
    "MergedWithNext": "merged_with_next",
    "Contiguous": "contiguous",
}
_LEADING_SPACES = {"never": "none", "first": "first_without", "always": "each_without"}
_Stage = dict[str, Any]


def unsupported(what: str) -> Error:
    return Error(
        f"the tokenizer has {what}, which Dragonet does not support; "
        "it takes byte-level and SentencePiece-style BPE, WordPiece and Unigram"
    )


def _unsupported_stage(stage: _Stage) -> Error:
    return unsupported(f"the step {json.dumps(stage)[:200]}")


def _stages(stage: _Stage | None) -> list[_Stage]:
    if stage and stage["type"] == "Sequence":
        return [
            part for inner in stage.get("normalizers") or stage.get("pretokenizers") or [] for part in _stages(inner)
        ]
    return [stage] if stage else []


def _replacing(edges: list[int], text: str) -> _Stage:
    return {"kind": "replace", "pattern": set_pattern(edges), "text": text}


def _bert_steps(stage: _Stage) -> list[_Stage]:
    steps = []
    if stage["clean_text"]:
        steps += [_replacing(tables.bert_controls(), ""), _replacing(class_edges(r"\s"), " ")]
    if stage["handle_chinese_chars"]:
        steps.append({"kind": "surround", "pattern": set_pattern(tables.bert_ideographs()), "text": " "})
    if stage["lowercase"] if stage["strip_accents"] is None else stage["strip_accents"]:
        steps += [{"kind": "decompose"}, _replacing(tables.bert_accents(), "")]
    return steps + (_steps({"type": "Lowercase"}) if stage["lowercase"] else [])


def _steps(stage: _Stage) -> list[_Stage]:
    match stage["type"]:
        case "NFC" | "NFD" | "NFKC" | "NFKD" as form:
            compatible = [{"kind": "map", "rules": tables.compatibility_rules()}] if "K" in form else []
            return [*compatible, {"kind": "compose" if form.endswith("C") else "decompose"}]
        case "Lowercase" | "Nmt":
            return [{"kind": "map", "rules": tables.character_rules(stage["type"])}]
        case "StripAccents":
            return [_replacing(tables.accents(), "")]
        case "BertNormalizer":
            return _bert_steps(stage)
        case "Precompiled":
            rules = tables.sentencepiece_rules(stage["precompiled_charsmap"] or "")
            return [{"kind": "map", "rules": rules, "cluster_classes": tables.cluster_classes()}]
        case "Replace":
            return [{"kind": "replace", "pattern": given_pattern(stage["pattern"]), "text": stage["content"]}]
        case "Prepend":
            return [{"kind": "prepend", "text": stage["prepend"]}]
        case "Strip":
            return [{"kind": side} for side in ("strip_left", "strip_right") if stage[side]]
    raise _unsupported_stage(stage)


def _splitters(stage: _Stage) -> list[_Stage]:
    match stage["type"]:
        case "Split":
            matches = _MATCHES[stage["behavior"]]
            return [given_pattern(stage["pattern"]) | {"matches": matches, "is_inverted": stage["invert"]}]
        case "Digits":
            return [compile_pattern(r"\p{N}" if stage["individual_digits"] else r"\p{N}+")]
        case "WhitespaceSplit":
            return [compile_pattern(r"\s+") | {"matches": "removed"}]
        case "CharDelimiterSplit":
            return [given_pattern({"String": stage["delimiter"]}) | {"matches": "removed"}]
        case "Punctuation":
            return [set_pattern(tables.punctuation()) | {"matches": _MATCHES[stage["behavior"]]}]
        case "Whitespace":
            return [*_splitters({"type": "WhitespaceSplit"}), set_pattern(tables.word_characters(), repeats=True)]
        case "BertPreTokenizer":
            return [*_splitters({"type": "WhitespaceSplit"}), set_pattern(tables.punctuation())]
    raise _unsupported_stage(stage)


def convert_stages(source: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """Returns the fields that lead from a text to its words, and whether the model takes those as bytes."""
    normalizers, pre_tokenizers = _stages(source["normalizer"]), _stages(source["pre_tokenizer"])
    steps = [step for stage in normalizers for step in _steps(stage)]
    kinds = {step["kind"] for step in steps}
    data: dict[str, Any] = {
        "normalizers": steps,
        "from_characters": {"type": "Replace", "pattern": {"String": " "}, "content": SPACE} in normalizers,
    }
    if kinds & {"compose", "decompose"}:
        data["composition"] = tables.composition()
    if len(pre_tokenizers) > 1 and pre_tokenizers[-2]["type"] == "Metaspace":
        # Metaspace has replaced every space, so a later split at spaces does nothing.
        pre_tokenizers = [stage for stage in pre_tokenizers if stage.get("pattern") != {"String": " "}]
    # The runtime applies Metaspace or ByteLevel between `before` and `after`, so any other step must be in `before`.
    before = [splitter for stage in pre_tokenizers[:-1] for splitter in _splitters(stage)]
    after = []
    last = pre_tokenizers[-1] if pre_tokenizers else {}
    match last:
        case {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": scheme}:
            if scheme == "first" and kinds - {"compose", "decompose"}:
                raise unsupported("a space before its first word alone, after a normalizer that may drop that word")
            data |= {"from_characters": True, "leading_space": _LEADING_SPACES[scheme]}
            after = [given_pattern({"String": " "}) | {"matches": "merged_with_next"}] if last["split"] else []
        case {"type": "ByteLevel"}:
            data["leading_space"] = "each_without" if last["add_prefix_space"] else "none"
            after = [compile_pattern(_GPT2_WORDS)] if last["use_regex"] else []
        case {"type": _}:
            before += _splitters(last)
    data |= {"splitters": before + after, "splitters_before_space": len(before)}
    return data, last.get("type") == "ByteLevel"

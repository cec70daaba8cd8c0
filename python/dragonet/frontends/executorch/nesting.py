"""Rebuilds the nesting of a method's outputs. A .pte gives it as PyTorch's JSON, or as in T2#1#1($,D1#1('a':$))."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

_TOKEN = re.compile(r"\$|[TLND]\d+(?:#\d+)*\(|'([^']*)':|(-?\d+):|[,)]")


def _from_json(spec: dict[str, Any], leaves: Iterator[Any]) -> Any:
    if spec["type"] is None:
        return next(leaves)
    items = [_from_json(child, leaves) for child in spec["children_spec"]]
    context = spec["context"]
    if isinstance(context, str) and context.startswith("["):
        return dict(zip(json.loads(context), items, strict=True))
    return items if spec["type"] == "builtins.list" else tuple(items)


def _from_tokens(tokens: Iterator[re.Match[str]], token: re.Match[str], leaves: Iterator[Any]) -> Any:
    if token[0] == "$":
        return next(leaves)
    keys, items = [], []
    while (inner := next(tokens))[0] != ")":
        if inner[0].endswith(":"):
            keys.append(inner[1] if inner[2] is None else int(inner[2]))
        elif inner[0] != ",":
            items.append(_from_tokens(tokens, inner, leaves))
    return dict(zip(keys, items, strict=True)) if token[0][0] == "D" else items if token[0][0] == "L" else tuple(items)


def nest(text: str, outputs: Sequence[Any]) -> Any:
    """Nests `outputs` as `text` says. If `text` does not describe them, returns a flat tuple, or the only output."""
    leaves, tokens = iter(outputs), _TOKEN.finditer(text)
    try:
        nested = (
            _from_json(json.loads(text)[1], leaves) if text[:1] == "[" else _from_tokens(tokens, next(tokens), leaves)
        )
        if not list(leaves):
            return nested
    except (StopIteration, ValueError, LookupError, TypeError):
        pass
    return outputs[0] if len(outputs) == 1 else tuple(outputs)

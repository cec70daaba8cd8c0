"""Compiles a tokenizer's regular expression into the steps that text/pattern.cpp follows."""

import functools
import re
from collections.abc import Iterable
from typing import Any

from ..._core import Error

_ESCAPE = r"\\[pP]\{\w+\}|\\[^bBAzZ0-9kKGxu]"
_CHARACTER = re.compile(rf"\[(?:{_ESCAPE}|[^\]\[\\])+\]|{_ESCAPE}|[^\\\[()|?*+{{^$]")
_REPEAT = re.compile(r"[?*+]|\{(\d+)(?:(,)(\d*))?\}")
_GROUP = re.compile(r"\((\?i?:)?(?!\?)")
_ANY_NUMBER = 2**31 - 1
_SURROGATES = range(0xD800, 0xE000)


@functools.cache
def every_character() -> str:
    return "".join(map(chr, [*range(_SURROGATES.start), *range(_SURROGATES.stop, 0x110000)]))


def edges_of(runs: Iterable[str]) -> list[int]:
    """Returns the code points at which a set starts and stops, given its runs of consecutive characters in order."""
    edges: list[int] = []
    for run in runs:
        if edges and edges[-1] == ord(run[0]):
            edges[-1] = ord(run[-1]) + 1
        else:
            edges += [ord(run[0]), ord(run[-1]) + 1]
    return edges


@functools.cache
def class_edges(character: str) -> list[int]:
    """Returns the code points at which a character class starts and stops.

    `tokenizers` is asked, so that its version of Unicode applies.
    """
    import tokenizers

    runs = tokenizers.pre_tokenizers.Split(tokenizers.Regex(f"(?:{character})+"), "removed", invert=True)
    return edges_of(run for run, _ in runs.pre_tokenize_str(every_character()))


def _literal_edges(letter: str, ignores_case: bool) -> list[int]:
    # The long s and the kelvin sign fold to ASCII's letters.
    alike = (
        {letter.lower(), letter.upper(), *{"s": "\u017f", "k": "\u212a"}.get(letter.lower(), "")}
        if ignores_case
        else {letter}
    )
    return [edge for code in sorted(map(ord, alike)) for edge in (code, code + 1)]


class _Parser:
    def __init__(self, pattern: str) -> None:
        self.pattern, self.at = pattern, 0
        self.sets: list[list[int]] = []
        self.steps: list[dict[str, Any]] = []

    def unsupported(self) -> Error:
        return Error(f"the tokenizer's pattern {self.pattern!r} is not supported, from {self.pattern[self.at :]!r} on")

    def take(self, wanted: re.Pattern[str] | str) -> re.Match[str] | None:
        found = (re.compile(re.escape(wanted)) if isinstance(wanted, str) else wanted).match(self.pattern, self.at)
        self.at = found.end() if found else self.at
        return found

    def add(self, kind: str, **fields: int) -> dict[str, Any]:
        self.steps.append({"kind": kind, **fields})
        return self.steps[-1]

    def character(self, ignores_case: bool) -> int:
        found = self.take(_CHARACTER)
        if not found:
            raise self.unsupported()
        text = found[0]
        is_literal = len(text) == 1 and text.isascii() and text != "."
        edges = (
            _literal_edges(text, ignores_case) if is_literal else class_edges(f"(?i:{text})" if ignores_case else text)
        )
        if edges not in self.sets:
            self.sets.append(edges)
        return self.sets.index(edges)

    def item(self, ignores_case: bool) -> None:
        if self.take("(?!"):
            self.add("not_ahead", set=self.character(ignores_case))
            if not self.take(")"):
                raise self.unsupported()
        elif group := self.take(_GROUP):
            skip = self.add("jump", target=len(self.steps) + 1)
            self.alternatives(ignores_case or group[1] == "?i:")
            if not self.take(")"):
                raise self.unsupported()
            if self.take("?"):
                skip.update(kind="fork", target=len(self.steps))
        else:
            run = self.add("run", set=self.character(ignores_case))
            if (repeat := self.take(_REPEAT)) and repeat[1]:
                run.update(least=int(repeat[1]), most=int(repeat[3] or _ANY_NUMBER) if repeat[2] else int(repeat[1]))
            elif repeat:
                run.update(least=int(repeat[0] == "+"), most=1 if repeat[0] == "?" else _ANY_NUMBER)

    def alternatives(self, ignores_case: bool) -> None:
        exits = []
        while True:
            entry = self.add("jump", target=len(self.steps) + 1)
            while self.pattern[self.at : self.at + 1] not in ("", "|", ")"):
                self.item(ignores_case)
            if not self.take("|"):
                break
            exits.append(self.add("jump"))
            entry.update(kind="fork", target=len(self.steps))
        for step in exits:
            step["target"] = len(self.steps)


def compile_pattern(pattern: str) -> dict[str, Any]:
    parser = _Parser(pattern)
    parser.alternatives(ignores_case=False)
    if parser.at < len(pattern):
        raise parser.unsupported()
    return {"sets": parser.sets, "steps": parser.steps}


def set_pattern(edges: list[int], *, repeats: bool = False) -> dict[str, Any]:
    """Returns a pattern for one character of a set, or with `repeats` for a run of them."""
    return {"sets": [edges], "steps": [{"kind": "run", "most": _ANY_NUMBER if repeats else 1}]}


def given_pattern(source: dict[str, str]) -> dict[str, Any]:
    """Converts a pattern from tokenizer.json, which is a regular expression or a plain string."""
    if "Regex" in source:
        return compile_pattern(source["Regex"])
    sets = [[code, code + 1] for code in map(ord, source["String"])]
    return {"sets": sets, "steps": [{"kind": "run", "set": index} for index in range(len(sets))]}

"""The Unicode tables behind Python's string methods, as the `Characters` of text/chat/schema.h."""

import functools
import sys
from collections.abc import Callable, Sequence

import numpy as np


def _set(characters: Sequence[str], belongs: Callable[[str], bool]) -> list[int]:
    members = np.fromiter(map(belongs, characters), bool, len(characters))
    edges: list[int] = np.flatnonzero(np.diff(members, prepend=False, append=False)).tolist()
    return edges


def _mapping(characters: Sequence[str], change: Callable[[str], str], usual: Callable[[str], str] = str) -> list[int]:
    changed = (own for own in characters if change(own) != usual(own))
    return [ord(part) for own in changed for part in (own + change(own)).ljust(4, "\0")]


def _is_case_ignorable(character: str) -> bool:
    """Tests Unicode's Case_Ignorable.

    Python exposes it only in whether a neighbouring sigma is lowercased as a final one.
    """
    return f"a{character}\u03a3".lower().endswith("\u03c2") and f"a\u03a3{character}".lower()[1] == "\u03c2"


@functools.cache
def character_tables() -> dict[str, list[int]]:
    everything = list(map(chr, range(sys.maxunicode + 1)))
    # No character beyond the first two planes has a case.
    early = everything[:0x20000]
    cased = [own for own in early if own.istitle() or own.islower()]
    return {
        "printable": _set(everything, str.isprintable),
        "letters": _set(everything, str.isalpha),
        "digits": _set(everything, str.isdigit),
        "numerals": _set(everything, str.isnumeric),
        "lower": _set(early, str.islower),
        "upper": _set(early, str.isupper),
        "cased": _set(early, set(cased).__contains__),
        "case_ignorable": _set(early, _is_case_ignorable),
        "to_lower": _mapping(cased, str.lower),
        "to_upper": _mapping(cased, str.upper),
        "to_title": _mapping(cased, str.title, str.upper),
    }

"""The token sequences ("stretches") on which GPTQ and a language model's activation ranges are calibrated."""

import importlib.resources
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from ... import _core
from ..._core import Error
from ...settings import path_text
from ...text_files import read_text
from .chat_template import rendered

Texts = str | os.PathLike[str] | Iterable[str]

_STRETCH = 256
_MOST_STRETCHES = 32
_LEAST_TOKENS = 16
_HELD_OUT_TOKENS = 512
# An encoder is calibrated on sources of these lengths in turn, and its accuracy is measured on one of each.
_SOURCE_LENGTHS = (128, 12, 48, 24, 96, 6, 64, 128)


def _own_text(name: str) -> str:
    return importlib.resources.files(__package__).joinpath(name).read_text("utf-8")


def _default_texts(chat: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns Dragonet's own texts. A passage that opens with a question is put in the model's chat template."""
    texts = []
    for passage in _own_text("calibration.txt").split("\n* * *\n"):
        question, _, answer = passage.partition("\n")
        prompt = rendered(chat, question) if question.endswith("?") else ""
        texts.append(prompt + answer if prompt else passage)
    return texts


def _is_path(text: str) -> bool:
    """Whether `text` looks like a path, so that a mistyped path is an error and is not used as the text."""
    return os.path.isfile(text) or re.fullmatch(r"[~.]*/.*|.*\.(txt|md)|\S*/\S*\.\w+", text) is not None  # noqa: PTH113


def named_file(given: Texts | None) -> Path | None:
    is_file = isinstance(given, os.PathLike) or (isinstance(given, str) and _is_path(given))
    return Path(path_text(given, "calibration")) if is_file else None


def read_texts(given: Texts) -> list[str]:
    if path := named_file(given):
        return [read_text(path)]
    texts: list[Any] = [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise Error("a language model's calibration must be a text, a list of texts, or the path of a text file")
    return texts


def stretches(
    texts: Sequence[str] | None,
    tokenizer: _core.Tokenizer,
    chat: Sequence[Mapping[str, Any]],
    vocabulary: int,
    most: int,
) -> tuple[npt.NDArray[np.int64], int]:
    """Returns rows of up to `most` tokens, and how many of the last rows are held out to measure accuracy on."""
    fitted = _rows(_default_texts(chat) if texts is None else texts, tokenizer, min(most, _STRETCH))
    unseen = _rows([_own_text("held_out.txt")], tokenizer, len(fitted[0]))[
        : min(_HELD_OUT_TOKENS // len(fitted[0]), _MOST_STRETCHES)
    ]
    # A tokenizer may know tokens that the model lacks.
    return np.array(fitted + unseen, np.int64) % vocabulary, len(unseen)


def encoder_examples(
    texts: Sequence[str] | None, tokenizer: _core.Tokenizer, start: Sequence[int], vocabulary: int, most: int
) -> tuple[list[tuple[npt.NDArray[np.int64], list[int]]], int]:
    """Returns source texts, each with a reply that repeats it, and how many of the last ones are held out."""
    # An encoder's prompt may have special tokens at both ends.
    marks, marked = tokenizer.encode(""), tokenizer.encode("a")
    opened = len(os.path.commonprefix([marks, marked]))  # noqa: RUF071
    opening, closing = marks[:opened], marks[opened:]

    def examples(passages: Sequence[str], count: int) -> list[tuple[npt.NDArray[np.int64], list[int]]]:
        ids = [token % vocabulary for text in passages for token in tokenizer.encode(text, False)]
        _expect_enough(ids)
        made = []
        for number, length in zip(range(count), itertools.cycle(_SOURCE_LENGTHS)):
            body = ids[number * len(ids) // count :][: max(min(length, most) - len(marks), 1)]
            made.append((np.array([*opening, *body, *closing][:most], np.int64), [*start, *body, *closing]))
        return made

    unseen = examples([_own_text("held_out.txt")], len(_SOURCE_LENGTHS))
    return examples(_default_texts([]) if texts is None else texts, _MOST_STRETCHES) + unseen, len(unseen)


def _expect_enough(ids: Sequence[int]) -> None:
    if len(ids) < _LEAST_TOKENS:
        raise Error(
            f"the calibration has only {len(ids)} tokens, and is not a file; "
            "give a text of a few thousand tokens, or its path"
        )


def _rows(texts: Sequence[str], tokenizer: _core.Tokenizer, longest: int) -> list[list[int]]:
    """Cuts texts into rows of equal length.

    Each starts with a prompt's special tokens, since the first token's activations are unlike any other's.
    """
    opening = tokenizer.encode("")
    ids: list[int] = []
    starts: list[int] = []
    for text in texts:
        own = tokenizer.encode(text)
        while opening and own[: len(opening)] == opening:
            own = own[len(opening) :]
        # A text starts a new row, unless the current row is under half full.
        first = len(ids) if not starts or len(ids) - starts[-1] >= longest // 2 else starts[-1] + longest
        ids += own
        starts += range(first, len(ids), longest)
    _expect_enough(ids)
    length = min(longest, len(ids))
    starts = sorted({min(start, len(ids) - length) for start in starts})
    chosen = starts[:: -(-len(starts) // _MOST_STRETCHES)]
    return [(opening + ids[start : start + length])[:length] for start in chosen]

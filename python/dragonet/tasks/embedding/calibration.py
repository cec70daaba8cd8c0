"""The texts on which an embedding model's quantization is calibrated, and on which it is checked."""

import importlib.resources
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

# These limits bound the time that calibration takes.
_MOST_TEXTS = 128
_PASSAGE_CHARACTERS = (90, 400, 2000)
PROBES = (
    "",
    "Where did I leave my keys?",
    " Na\u00efve CAF\u00c9 prices rose 4% \U0001f409\n",
    "\u4f60\u597d\uff0c\u4e16\u754c\u3002 \u041f\u0440\u0438\u0432\u0435\u0442, \u043c\u0438\u0440! Gr\u00fc\u00dfe.",
)
# In a repetitive text every token has the same quantization error, so pooling does not average the errors out.
REPEATED = tuple(f"{word} " * 512 for word in ("the", "word", "no", "0"))
# Repetition gives activations that prose never has. If calibration lacked them, GPTQ would move its errors there.
_REPEATED_WORDS = "and it hello table river green seven running thanks Paris why 1 - lol window apple"
_REPETITIONS = (60, 120, 90, 250)


def cosine(a: npt.NDArray[Any], b: npt.NDArray[Any]) -> float:
    a, b = a.astype(np.float64), b.astype(np.float64)
    return 1.0 if np.array_equal(a, b) else float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-300))


def _own_text(task: str, name: str) -> str:
    return (importlib.resources.files("dragonet.tasks") / task / name).read_text("utf-8")


def long_text() -> str:
    return _own_text("llm", "held_out.txt")


def calibration_texts(given: Sequence[str] | None) -> list[str]:
    """Returns the user's texts or Dragonet's.

    An empty text and repetitive ones are always added, as their activations are unlike any others.
    """
    unusual = ["", *(f"{word} " * count for word, count in zip(_REPEATED_WORDS.split(), itertools.cycle(_REPETITIONS)))]
    if given is not None:
        return [*unusual, *given[:: -(-len(given) // _MOST_TEXTS)]]
    short = _own_text("embedding", "calibration.txt").splitlines()
    passages = _own_text("llm", "calibration.txt").split("\n* * *\n")
    cut = [passage[:size] for passage, size in zip(passages, itertools.cycle(_PASSAGE_CHARACTERS))]
    return [*unusual, *short, *cut, " ".join(short * 2), " ".join(passages[:6])]

"""A compiled language model: its facts, its own conversation, and further ones."""

import functools
from typing import Any

from ... import _core
from ..._core import Error
from ...runtime import program as programs
from ...runtime.description import divergence_of
from ...settings import PathLike
from .conversation import Conversation, Speaker, path_bytes
from .estimate import estimate


class LanguageModel(Speaker):
    """One conversation, with its own cache. A new reply, or `logits`, ends the reply in hand."""

    def __init__(self, program: programs.Program) -> None:
        super().__init__()
        self.program = program
        self._facts = program._description["language_model"]
        if self._facts is None:
            raise Error("it is not a language model; load it with dragonet.load, or run it with `dragonet run`")

    @functools.cached_property
    def _own(self) -> _core.LanguageModel:  # type: ignore[override]
        return _core.LanguageModel.create(self.program._load())

    @property
    def context(self) -> int:
        """The most tokens of a prompt and its reply together."""
        return int(self._facts["context"])

    @property
    def vocabulary(self) -> int:
        return int(self.program._signatures.find("head")[1]["outputs"][0]["type"]["shape"][-1])

    @property
    def has_chat_template(self) -> bool:
        return bool(self._facts["chat"])

    @property
    def start_tokens(self) -> list[int]:
        """The decoder's first tokens, if an encoder takes the prompt. Otherwise it is empty."""
        return list(self._facts.get("start_tokens", []))

    @property
    def takes_photos(self) -> bool:
        return self._facts.get("photos", {}).get("tiling") is not None

    @property
    def kl_divergence(self) -> dict[str, float]:
        """By quantized target: the mean from the fp32 logits, in nats, on text that calibration has not seen."""
        variants = self.program._description["variants"]
        found = {variant["target"]: divergence_of(variant) for variant in variants}
        return {target: own for target, own in found.items() if own is not None}

    @property
    def adapters(self) -> list[str]:
        """The names that `adapter=` takes."""
        return list(self._facts.get("adapters", []))

    def conversation(self, path: PathLike | None = None) -> Conversation:
        """Another cache over the same weights: an empty one, or the one that was saved to `path`."""
        return Conversation(self._own.conversation(None if path is None else path_bytes(path)))

    def estimate(self, tokens: int, position: int, target: str | None = None) -> int:
        """Qualcomm's cycles for so many new tokens after `position` cached ones, and the last one's logits.

        It counts every NPU graph that would run, of the first NPU variant unless `target` names another.
        """
        return estimate(self.program._description, target, tokens, position)

    def save(self, path: PathLike) -> None:
        self.program.save(path)

    def __repr__(self) -> str:
        return f"<dragonet.llm.LanguageModel: {self._facts['architecture']} for {', '.join(self.program.targets)}>"


def load(path: PathLike, **options: Any) -> LanguageModel:
    """Takes the options of `dragonet.load`, such as `threads`."""
    program = programs.load(path, **options)
    try:
        model = LanguageModel(program)
        _ = model._own
    except Error as error:
        raise Error(f"cannot load {path}: {error}") from None
    return model

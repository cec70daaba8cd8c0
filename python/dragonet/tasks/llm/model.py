"""A compiled language model: its facts, its own conversation, and further ones."""

import functools
from typing import Any

from ... import _core
from ...runtime.program import Program
from ...settings import PathLike
from ..task_model import TaskModel, load_model
from .conversation import Conversation, ConversationBase, path_bytes
from .estimate import estimate


class LanguageModel(TaskModel, ConversationBase):
    """One conversation, with its own cache. A new reply, or `logits`, ends the reply in hand."""

    _TASK = "language_model"
    _PUBLIC_MODULE = "dragonet.llm"
    _WRONG_TASK = "it is not a language model; load it with dragonet.load, or run it with `dragonet run`"

    def __init__(self, program: Program) -> None:
        TaskModel.__init__(self, program)
        ConversationBase.__init__(self)

    @functools.cached_property
    def _native(self) -> _core.LanguageModel:  # type: ignore[override]
        return _core.LanguageModel.create(self.program.executable.load())

    @property
    def context(self) -> int:
        """The most tokens of a prompt and its reply together."""
        return int(self._facts["context"])

    @property
    def vocabulary(self) -> int:
        return int(self.program.executable.description.signature("head").outputs[0]["type"]["shape"][-1])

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
        description = self.program.executable.description
        found = {target: description.kl_divergence(target) for target in description.targets}
        return {target: own for target, own in found.items() if own is not None}

    @property
    def adapters(self) -> list[str]:
        """The names that `adapter=` takes."""
        return list(self._facts.get("adapters", []))

    def conversation(self, path: PathLike | None = None) -> Conversation:
        """Another cache over the same weights: an empty one, or the one that was saved to `path`."""
        return Conversation(self._native.conversation(None if path is None else path_bytes(path)))

    def estimate(self, tokens: int, position: int, target: str | None = None) -> int:
        """Qualcomm's cycles for so many new tokens after `position` cached ones, and the last one's logits.

        It counts every NPU graph that would run, of the first NPU variant unless `target` names another.
        """
        return estimate(self.program.executable.description, target, tokens, position)


def load(path: PathLike, **options: Any) -> LanguageModel:
    """Loads a file from `dragonet.llm.compile`. The options are those of `dragonet.load`, such as `threads`."""
    return load_model(LanguageModel, path, options)

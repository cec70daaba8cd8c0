"""A compiled language model: its properties, its default conversation, and further conversations."""

import functools
from typing import Any

from ... import _core
from ...runtime.program import Program
from ...settings import PathLike
from ..task_model import TaskModel, load_model
from .conversation import Conversation, ConversationBase, path_bytes
from .estimate import estimate


class LanguageModel(TaskModel, ConversationBase):
    """A language model, from `compile` or `load`.

    It is itself one conversation with its own KV cache, and `conversation()` makes more. A new `generate` or `logits`
    ends the reply in progress.
    """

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
        """The number of tokens in the vocabulary, which is the width of the logits."""
        return int(self.program.executable.description.signature("head").outputs[0]["type"]["shape"][-1])

    @property
    def has_chat_template(self) -> bool:
        """Whether `generate` takes a list of messages."""
        return bool(self._facts["chat"])

    @property
    def start_tokens(self) -> list[int]:
        """The decoder's first tokens, if the model has an encoder. Empty for a decoder-only model."""
        return list(self._facts.get("start_tokens", []))

    @property
    def takes_photos(self) -> bool:
        """Whether a message may contain photos."""
        return self._facts.get("photos", {}).get("tiling") is not None

    @property
    def kl_divergence(self) -> dict[str, float]:
        """For each quantized target, the mean KL divergence from the fp32 logits, in nats, on held-out text."""
        description = self.program.executable.description
        found = {target: description.kl_divergence(target) for target in description.targets}
        return {target: own for target, own in found.items() if own is not None}

    @property
    def adapters(self) -> list[str]:
        """The names that `adapter=` takes."""
        return list(self._facts.get("adapters", []))

    def conversation(self, path: PathLike | None = None) -> Conversation:
        """Returns a new conversation that shares the weights: an empty one, or the one that was saved to `path`."""
        return Conversation(self._native.conversation(None if path is None else path_bytes(path)))

    def estimate(self, tokens: int, position: int, target: str | None = None) -> int:
        """Returns Qualcomm's estimate of the NPU cycles for `tokens` new tokens after `position` cached ones.

        It counts every NPU graph that would run, including the last token's logits. `target` chooses the variant; by
        default, the first for an NPU.
        """
        return estimate(self.program.executable.description, target, tokens, position)


def load(path: PathLike, **options: Any) -> LanguageModel:
    """Loads a file from `dragonet.llm.compile`. The options are those of `dragonet.load`, such as `threads`."""
    return load_model(LanguageModel, path, options)

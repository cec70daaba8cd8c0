"""What a language model's `generate` gives."""

import dataclasses
from typing import Any


class Piece(str):
    """A piece of a reply's text, as `generate` yields it.

    Its `kind` is "answer", "thought", "tool_call" or "markup".
    """

    kind: str

    def __new__(cls, text: str, kind: str = "answer") -> "Piece":
        piece = super().__new__(cls, text)
        piece.kind = kind
        return piece


@dataclasses.dataclass(frozen=True)
class Reply:
    """A reply's outcome, token counts and parts, as `last_reply` gives them."""

    # "stop_token", "stop_string", "max_new_tokens", "context_full" or "cancelled"; "none" until it ends.
    stop_reason: str
    prompt_tokens: int
    reused_tokens: int  # The prompt's tokens that were already in the cache.
    new_tokens: int
    passes: int = 0  # The forward passes that gave the new tokens. The prompt counts as one.
    dropped_messages: int = 0  # The messages that `when_full="drop_oldest"` dropped.
    encoded_photos: int = 0  # The prompt's photos that the conversation had not encoded before.
    # The reply's parts, without the white space around them. Each call has a "name" and its "arguments".
    answer: str = dataclasses.field(default="", compare=False, repr=False)
    thoughts: str = dataclasses.field(default="", compare=False, repr=False)
    tool_calls: list[dict[str, Any]] = dataclasses.field(default_factory=list, compare=False, repr=False)
    # The reply as the chat template takes it, to add to the chat.
    message: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    @property
    def tokens_per_pass(self) -> float:
        """New tokens for each forward pass. It is above 1 when speculation's draft tokens were accepted."""
        return self.new_tokens / self.passes if self.passes else 1.0

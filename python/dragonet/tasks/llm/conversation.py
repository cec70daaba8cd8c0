"""Talking with a language model. The tokenizer, the sampler and the loop are in the C++ runtime."""

import contextlib
import dataclasses
import itertools
import json
import operator
import os
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ... import _core
from ..._core import Error
from ...runtime.forks import TurnLock
from ...settings import PathLike, expect_flags
from .photos import take_photos
from .replies import Piece, Reply

Messages = Sequence[Mapping[str, Any]]
Tools = Sequence[Mapping[str, Any]]

_DEEPEST = 100


def _ids(tokens: Iterable[Any]) -> list[int]:
    try:
        ids = [operator.index(token) for token in tokens]
    except TypeError:
        raise Error("tokens must be a flat list of whole numbers") from None
    if not all(0 <= token < 2**31 for token in ids):
        raise Error(f"there is no token {min(ids) if min(ids) < 0 else max(ids)}")
    return ids


def _plain(value: Any, depth: int = 0) -> Any:
    """Converts any container that `transformers` accepts to plain lists, dicts and Python numbers."""
    if depth > _DEEPEST:
        raise Error(f"a value is nested more than {_DEEPEST} deep")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        return [_plain(item, depth + 1) for item in value]
    if not isinstance(value, type) and dataclasses.is_dataclass(value):
        return _plain({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, depth + 1)
    if not isinstance(value, type) and hasattr(value, "model_dump"):
        return _plain(value.model_dump(), depth + 1)
    way_out = "; transformers.utils.get_json_schema gives a function's schema" if callable(value) else ""
    raise Error(f"a {type(value).__name__} is not a number, text, a list or a dict{way_out}")


def _schema_text(schema: object) -> str | None:
    """Returns the schema as JSON text, because a numeric bound in it may not fit 64 bits."""
    if hasattr(schema, "model_json_schema"):
        raise Error("json_schema must be a dict or its JSON; give what model_json_schema() returns")
    return schema if isinstance(schema, str | None) else json.dumps(_plain(schema), ensure_ascii=False)


def _expect_no_chat(tools: object, template: object) -> None:
    if tools is not None or template is not None:
        raise Error("tools and template go into the chat template, so the prompt must be a list of messages")


def _chat(messages: object, tools: object, template: object) -> tuple[dict[str, Any], list[Any]]:
    """Returns the chat as the runtime takes it, and the pixels of its photos."""
    is_list = isinstance(messages, Sequence) and not isinstance(messages, bytes | bytearray)
    listed, photos = take_photos(messages) if is_list else (None, [])  # type: ignore[arg-type]
    return {"messages": _plain(listed), "tools": _plain(tools), "template": _plain(template)}, photos


def _is_chat(prompt: object) -> bool:
    if not isinstance(prompt, Collection):
        return True
    return not isinstance(prompt, str) and not all(hasattr(own, "__index__") for own in itertools.islice(prompt, 1))


def _adapter_name(adapter: object) -> str:
    if not isinstance(adapter, str | None):
        raise Error("adapter must be the name of one that the model was compiled with, or None")
    return adapter or ""


def path_bytes(path: PathLike) -> bytes:
    if not isinstance(path, str | os.PathLike) or b"\0" in (encoded := os.fsencode(path)):
        raise Error(f"{path!r} is not a path")
    return encoded


class ConversationBase:
    """The methods that `LanguageModel` and `Conversation` share.

    Each has a KV cache, and generates one reply at a time: a new `generate` or `logits` ends the reply in progress.
    """

    _native: _core.LanguageModel

    def __init__(self) -> None:
        self._lock = TurnLock()
        self._turn = _core.Cancellation()

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        with self._lock:
            if self._lock.was_abandoned():
                self._native.abandon_reply()
            yield

    @property
    def last_reply(self) -> Reply:
        """The latest reply: why it ended, its token counts, and its answer, thoughts and tool calls."""
        with self._exclusive():
            return Reply(**self._native.last_reply())

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The last chat, without any dropped messages, followed by its reply. Empty if the prompt was not a chat.

        A photo's part has an "id" in place of its pixels, which this conversation's next chat can use.
        """
        with self._exclusive():
            return self._native.messages()

    def tokenize(
        self,
        prompt: str | Messages,
        *,
        tools: Tools | None = None,
        template: Mapping[str, Any] | None = None,
        add_special_tokens: bool = True,
    ) -> list[int]:
        """Returns the tokens of a text, or of a list of messages rendered by the chat template.

        In a plain text, a special token's name becomes that token. In a message it stays text. If the last message is
        the assistant's, the prompt ends inside that message.

        Args:
            tools, template: As for `generate`.
            add_special_tokens: Gives a plain text the special tokens that the model expects, such as BOS.
        """
        expect_flags(add_special_tokens=add_special_tokens)
        if isinstance(prompt, str):
            _expect_no_chat(tools, template)
            return self._native.tokenizer().encode(prompt, add_special_tokens)
        return self._native.chat_prompt(*_chat(prompt, tools, template))

    def detokenize(self, ids: Iterable[int]) -> str:
        """Returns the text of some tokens."""
        return self._native.tokenizer().decode(_ids(ids))

    def logits(
        self, ids: Iterable[int] | Messages, *, adapter: str | None = None, source: Iterable[int] = ()
    ) -> npt.NDArray[Any]:
        """Returns the logits, as [tokens, vocabulary], of some tokens or of a chat's prompt with its photos.

        They are computed from an empty cache. If the model has an encoder, `source` is the encoder's tokens.
        """
        chat = _chat(ids, None, None) if isinstance(ids, Sequence) and ids and isinstance(ids[0], Mapping) else None
        with self._exclusive():
            self._turn = _core.Cancellation()
            if chat:
                return self._native.chat_logits(*chat, _adapter_name(adapter))
            return self._native.logits(_ids(ids), _adapter_name(adapter), _ids(source))

    def generate(
        self,
        prompt: str | Messages | Sequence[int],
        *,
        tools: Tools | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        template: Mapping[str, Any] | None = None,
        when_full: str | None = None,
        adapter: str | None = None,
        json_schema: Mapping[str, Any] | str | None = None,
        regex: str | None = None,
        min_new_tokens: int | None = None,
        max_new_tokens: int | None = None,
        stop: str | Sequence[str] | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        no_repeat_ngram_size: int | None = None,
        logit_bias: Mapping[int, float] | None = None,
        seed: int | None = None,
        speculate: bool | None = None,
    ) -> Generator[Piece, None, None]:
        """Yields the reply as pieces of text, in whole characters. Stop reading to stop it.

        `last_reply` says why it ended. The cache is reused, so only the part of the prompt that differs from the last
        prompt and its reply is computed. Sampling settings mean what they do in `transformers`, and default to the
        checkpoint's generation_config.json.

        Args:
            prompt: A text to continue, a list of tokens, or messages such as {"role": "user", "content": "Hello"}.
            tools: The schemas of the functions that the model may call.
            tool_choice: "auto", "none", "required" or a tool's name.
            template: More variables for the chat template, such as {"enable_thinking": False}.
            when_full: "drop_oldest" drops old messages from a chat that is too long for the context.
            adapter: The name of one of the model's LoRA adapters.
            json_schema, regex: A reply that finishes satisfies the schema, or matches the regex as a whole.
            stop: Strings that end the reply, and are left out of it.
            temperature: 0 always takes the likeliest token.
            seed: The same seed gives the same reply.
            speculate: Verifies draft tokens in each pass. By default it is on where that saves time and changes no
                reply.
        """
        if speculate is not None:
            expect_flags(speculate=speculate)
        chat = _chat(prompt, tools, template) if _is_chat(prompt) else None
        ids = [] if chat else self._prompt_ids(prompt, tools, template)
        settings = {
            "json_schema": _schema_text(json_schema),
            "regex": regex,
            "tool_choice": tool_choice,
            "when_full": when_full,
            "adapter": _adapter_name(adapter),
            "min_new_tokens": min_new_tokens,
            "max_new_tokens": max_new_tokens,
            "stop": [stop] if isinstance(stop, str) else stop,
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "min_p": min_p,
            "repetition_penalty": repetition_penalty,
            "no_repeat_ngram_size": no_repeat_ngram_size,
            "logit_bias": logit_bias,
            "seed": seed,
            "speculate": "auto" if speculate is None else "on" if speculate else "off",
        }
        given = {name: _plain(value) for name, value in settings.items() if value is not None}
        with self._exclusive():
            if chat:
                self._native.start_chat(*chat, given)
            else:
                self._native.start(ids, given)
            self._turn = _core.Cancellation()
            return self._stream(self._turn)

    def cancel(self) -> None:
        """Ends the reply in progress, even while its prompt is being computed. Any thread may call it."""
        self._turn.set()

    def _prompt_ids(self, prompt: Any, tools: Tools | None, template: Mapping[str, Any] | None) -> list[int]:
        _expect_no_chat(tools, template)
        if isinstance(prompt, str):
            return self._native.text_prompt(prompt)
        self._native.expect_within_context(len(prompt))
        return _ids(prompt)

    def _stream(self, turn: _core.Cancellation) -> Generator[Piece, None, None]:
        try:
            while True:
                with self._exclusive():
                    pieces = self._native.next(turn) if self._turn is turn else None
                if pieces is None:
                    return
                yield from itertools.starmap(Piece, pieces)
        finally:
            with self._exclusive():
                if self._turn is turn:
                    self._native.cancel()


class Conversation(ConversationBase):
    """A conversation with its own KV cache, which shares a model's weights. `LanguageModel.conversation` makes one."""

    def __init__(self, native: _core.LanguageModel) -> None:
        super().__init__()
        self._native = native

    def save(self, path: PathLike) -> None:
        """Saves the cache and the messages atomically. `LanguageModel.conversation(path)` restores them."""
        with self._exclusive():
            self._native.save(path_bytes(path))


def native_of(conversation: ConversationBase) -> _core.LanguageModel:
    """Returns the C++ object, for Dragonet's own code that drives it directly. The caller must be its only user."""
    return conversation._native

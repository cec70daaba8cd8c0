"""Running a compiled language model. The tokenizer, the sampler and the loop are the runtime's own."""

import contextlib
import dataclasses
import functools
import itertools
import json
import operator
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ... import _core
from ..._core import Error
from ...runtime import program as programs
from ...runtime.description import divergence_of
from ...runtime.forks import TurnLock
from ...settings import PathLike, expect_flags
from .estimate import estimate

Messages = Sequence[Mapping[str, Any]]
Tools = Sequence[Mapping[str, Any]]

_DEEPEST = 100


@dataclasses.dataclass(frozen=True)
class Reply:
    """How a reply went."""

    # "stop_token", "stop_string", "max_new_tokens", "context_full" or "cancelled"; "none" until it ends.
    stop_reason: str
    prompt_tokens: int
    reused_tokens: int  # Those of the prompt that were in the cache already.
    new_tokens: int
    passes: int = 0  # Through the model, that gave the new tokens. The prompt counts as one.

    @property
    def tokens_per_pass(self) -> float:
        """Over 1 where speculation has guessed tokens."""
        return self.new_tokens / self.passes if self.passes else 1.0


def _ids(tokens: Iterable[Any]) -> list[int]:
    try:
        ids = [operator.index(token) for token in tokens]
    except TypeError:
        raise Error("tokens must be a flat list of whole numbers") from None
    if not all(0 <= token < 2**31 for token in ids):
        raise Error(f"there is no token {min(ids) if min(ids) < 0 else max(ids)}")
    return ids


def _plain(value: Any, depth: int = 0) -> Any:
    """As lists, dicts and Python's own numbers, from the other containers that `transformers` takes too."""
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
    """As JSON, in which a bound may be beyond 64 bits."""
    if hasattr(schema, "model_json_schema"):
        raise Error("json_schema must be a dict or its JSON; give what model_json_schema() returns")
    return schema if isinstance(schema, str | None) else json.dumps(_plain(schema), ensure_ascii=False)


def _expect_no_chat(tools: object, template: object) -> None:
    if tools is not None or template is not None:
        raise Error("tools and template go into the chat template, so the prompt must be a list of messages")


class LanguageModel:
    """One conversation, with its own cache. A new reply, or `logits`, ends the reply in hand."""

    def __init__(self, program: programs.Program) -> None:
        self.program = program
        self._facts = program._description["language_model"]
        if self._facts is None:
            raise Error("it is not a language model; load it with dragonet.load, or run it with `dragonet run`")
        self._lock = TurnLock()
        self._turn = _core.Cancellation()

    @functools.cached_property
    def _own(self) -> _core.LanguageModel:
        return _core.LanguageModel.create(self.program._load())

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        with self._lock:
            if self._lock.was_abandoned():
                self._own.abandon_reply()
            yield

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
    def kl_divergence(self) -> dict[str, float]:
        """By quantized target: the mean from the fp32 logits, in nats, on text that calibration has not seen."""
        variants = self.program._description["variants"]
        found = {variant["target"]: divergence_of(variant) for variant in variants}
        return {target: own for target, own in found.items() if own is not None}

    @property
    def last_reply(self) -> Reply:
        with self._exclusive():
            return Reply(**self._own.report())

    def estimate(self, tokens: int, position: int, target: str | None = None) -> int:
        """Qualcomm's cycles for so many new tokens after `position` cached ones, and the last one's logits.

        It counts every NPU graph that would run, of the first NPU variant unless `target` names another.
        """
        return estimate(self.program._description, target, tokens, position)

    def save(self, path: PathLike) -> None:
        self.program.save(path)

    def tokenize(
        self,
        prompt: str | Messages,
        *,
        tools: Tools | None = None,
        template: Mapping[str, Any] | None = None,
        add_special_tokens: bool = True,
    ) -> list[int]:
        """A text as it is, with its special tokens; or messages in the chat template, where those stay text.

        `template` has further variables for the template, such as `enable_thinking`. If the last message is the
        assistant's, the prompt ends inside it. `add_special_tokens` starts a plain text as the model wants it to start.
        """
        expect_flags(add_special_tokens=add_special_tokens)
        if isinstance(prompt, str):
            _expect_no_chat(tools, template)
            return self._own.tokenizer().encode(prompt, add_special_tokens)
        messages = _plain(prompt) if isinstance(prompt, Sequence) else None
        return self._own.chat_prompt({"messages": messages, "tools": _plain(tools), "template": _plain(template)})

    def detokenize(self, ids: Iterable[int]) -> str:
        return self._own.tokenizer().decode(_ids(ids))

    def logits(self, ids: Iterable[int]) -> npt.NDArray[Any]:
        """[len(ids), vocabulary], from an empty cache."""
        with self._exclusive():
            self._turn = _core.Cancellation()
            return self._own.logits(_ids(ids))

    def generate(
        self,
        prompt: str | Messages | Sequence[int],
        *,
        tools: Tools | None = None,
        template: Mapping[str, Any] | None = None,
        json_schema: Mapping[str, Any] | str | None = None,
        regex: str | None = None,
        max_new_tokens: int | None = None,
        stop: str | Sequence[str] | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        logit_bias: Mapping[int, float] | None = None,
        seed: int | None = None,
        speculate: bool | None = None,
    ) -> Generator[str, None, None]:
        """Yields the reply in whole characters. Stop reading to stop it; `last_reply` says why it ended.

        Only the part of the prompt that differs from the last one and its reply is computed. A setting that is left out
        is that of the checkpoint's generation_config.json. `temperature=0` takes the likeliest token, and the same
        `seed` gives the same reply. A `stop` string ends the reply, and is left out of it. With `speculate`, a pass
        also tries guesses at the next tokens; by default, where that leaves every reply as it is, and saves time.
        A reply that finishes satisfies its `json_schema`, or matches its `regex` whole.
        """
        if speculate is not None:
            expect_flags(speculate=speculate)
        ids = self._prompt_ids(prompt, tools, template)
        settings = {
            "json_schema": _schema_text(json_schema),
            "regex": regex,
            "max_new_tokens": max_new_tokens,
            "stop": [stop] if isinstance(stop, str) else stop,
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "min_p": min_p,
            "repetition_penalty": repetition_penalty,
            "logit_bias": logit_bias,
            "seed": seed,
            "speculate": "auto" if speculate is None else "on" if speculate else "off",
        }
        with self._exclusive():
            self._own.start(ids, {name: _plain(value) for name, value in settings.items() if value is not None})
            self._turn = _core.Cancellation()
            return self._stream(self._turn)

    def cancel(self) -> None:
        """Ends the reply in hand, even while its prompt is being computed. Any thread may call it."""
        self._turn.set()

    def _prompt_ids(self, prompt: Any, tools: Tools | None, template: Mapping[str, Any] | None) -> list[int]:
        if not isinstance(prompt, str) and (
            not isinstance(prompt, Collection)
            or not all(hasattr(first, "__index__") for first in itertools.islice(prompt, 1))
        ):
            return self.tokenize(prompt, tools=tools, template=template)
        _expect_no_chat(tools, template)
        if isinstance(prompt, str):
            return self._own.text_prompt(prompt)
        self._own.expect_within_context(len(prompt))
        return _ids(prompt)

    def _stream(self, turn: _core.Cancellation) -> Generator[str, None, None]:
        try:
            while True:
                with self._exclusive():
                    text = self._own.next(turn) if self._turn is turn else None
                if text is None:
                    return
                if text:
                    yield text
        finally:
            with self._exclusive():
                if self._turn is turn:
                    self._own.cancel()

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

"""Running a compiled language model. The tokenizer, the sampler and the loop are the runtime's own."""

import contextlib
import dataclasses
import functools
import itertools
import operator
import secrets
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy.typing as npt

from ... import _core
from ..._core import Error
from ...runtime import program as programs
from ...runtime.description import divergence_of
from ...runtime.forks import TurnLock
from ...settings import PathLike, expect_flags
from .estimate import estimate

Messages = Sequence[Mapping[str, str]]


@dataclasses.dataclass(frozen=True)
class Reply:
    """How a reply went."""

    stop_reason: str  # "stop_token", "max_new_tokens", "context_full" or "cancelled"; "none" until it ends.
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


def _is_message(message: object) -> bool:
    return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))


class LanguageModel:
    """One conversation, with its own cache. A new reply, or `logits`, ends the reply in hand."""

    def __init__(self, program: programs.Program) -> None:
        self.program = program
        self._facts = program._description["language_model"]
        if self._facts is None:
            raise Error("it is not a language model; load it with dragonet.load, or run it with `dragonet run`")
        self._lock = TurnLock()
        self._turn = object()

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

    def tokenize(self, prompt: str | Messages) -> list[int]:
        """A text as it is, with its special tokens; or messages in the chat template, where those stay text."""
        if isinstance(prompt, str):
            return self._own.tokenizer().encode(prompt)
        if not isinstance(prompt, Sequence) or not all(map(_is_message, prompt)):
            raise Error('a prompt must be a text, or a list of messages such as {"role": "user", "content": "Hello"}')
        messages: Iterable[Any] = prompt
        return self._own.chat_prompt([{"role": message["role"], "content": message["content"]} for message in messages])

    def detokenize(self, ids: Iterable[int]) -> str:
        return self._own.tokenizer().decode(_ids(ids))

    def logits(self, ids: Iterable[int]) -> npt.NDArray[Any]:
        """[len(ids), vocabulary], from an empty cache."""
        with self._exclusive():
            self._turn = object()
            return self._own.logits(_ids(ids))

    def generate(
        self,
        prompt: str | Messages | Sequence[int],
        *,
        max_new_tokens: int | None = None,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
        speculate: bool | None = None,
    ) -> Generator[str, None, None]:
        """Yields the reply in whole characters. Stop reading to stop it; `last_reply` says why it ended.

        Only the part of the prompt that differs from the last one and its reply is computed. `temperature=0` takes the
        likeliest token, and the same `seed` gives the same reply. With `speculate`, a pass also tries guesses at the
        next tokens; by default it does where that leaves every reply as it is, and saves time.
        """
        if speculate is not None:
            expect_flags(speculate=speculate)
        ids = self._prompt_ids(prompt)
        sampling = {
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "repetition_penalty": repetition_penalty,
            "seed": secrets.randbits(63) if seed is None else seed,
            "speculate": "auto" if speculate is None else "on" if speculate else "off",
        }
        with self._exclusive():
            self._own.start(ids, sampling, self.context if max_new_tokens is None else max_new_tokens)
            self._turn = object()
            return self._stream(self._turn)

    def _prompt_ids(self, prompt: Any) -> list[int]:
        if isinstance(prompt, str):
            return self._own.text_prompt(prompt)
        if not isinstance(prompt, Collection) or not all(
            hasattr(first, "__index__") for first in itertools.islice(prompt, 1)
        ):
            return self.tokenize(prompt)
        self._own.expect_within_context(len(prompt))
        return _ids(prompt)

    def _stream(self, turn: object) -> Generator[str, None, None]:
        try:
            while True:
                with self._exclusive():
                    text = self._own.next() if self._turn is turn else None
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

"""A compiled embedding model."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from ... import _core
from ..._core import Error
from ...settings import PathLike
from ..task_model import TaskModel, load_model

TASK = "embedding"


def _utf8(text: object, what: str) -> bytes:
    if not isinstance(text, str):
        raise Error(f"{what} must be a str, not {type(text).__name__}")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise Error(f"{what} has a lone surrogate at {error.start}; decode it with its own encoding") from None


class Embedder(TaskModel):
    """Turns texts into vectors. `compile` and `load` make one. Calls from several threads run one at a time."""

    _TASK = TASK
    _PUBLIC_MODULE = "dragonet.embedding"
    _WRONG_TASK = "it is not an embedding model; make one with dragonet.embedding.compile"

    @functools.cached_property
    def _native(self) -> _core.Embedder:
        return _core.Embedder.create(self.program.executable.load())

    @property
    def width(self) -> int:
        """The number of dimensions of a vector."""
        return int(self._facts["width"])

    @property
    def max_tokens(self) -> int:
        """A longer text is truncated to this many tokens, including its prompt and the special tokens."""
        return int(self._facts["max_tokens"])

    @property
    def prompts(self) -> dict[str, str]:
        """The checkpoint's prompts, by the names that `prompt_name=` takes."""
        return {prompt["name"]: prompt["text"] for prompt in self._facts["prompts"]}

    def embed(
        self, texts: str | Iterable[str], *, prompt_name: str | None = None, prompt: str | None = None
    ) -> npt.NDArray[np.float32]:
        """Returns the vectors as [texts, width], or as [width] for a single str.

        Args:
            prompt_name: One of `prompts`, which goes before each text. By default, the checkpoint's default if any.
            prompt: A prompt of your own in place of a named one, or "" for none.
        """
        if not isinstance(texts, Iterable) or isinstance(texts, bytes | Mapping):
            raise Error(f"texts must be a str or a list of them, not {type(texts).__name__}")
        for what, given in (("prompt_name", prompt_name), ("prompt", prompt)):
            _utf8("" if given is None else given, what)
        listed = [texts] if isinstance(texts, str) else texts
        vectors = self._native.embed([_utf8(text, f"text {i}") for i, text in enumerate(listed)], prompt_name, prompt)
        return vectors.reshape(-1) if isinstance(texts, str) else vectors


def load(path: PathLike, **options: Any) -> Embedder:
    """Loads a file from `dragonet.embedding.compile`. The options are those of `dragonet.load`, such as `threads`."""
    return load_model(Embedder, path, options)

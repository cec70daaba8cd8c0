"""Converts a checkpoint into one method, which takes any length on the CPU and a few fixed ones on an accelerator."""

import dataclasses
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from ... import _core
from ..._core import Error
from ...compiler.compiling import CompileContext, Source
from ...frontends.torch import Job, build_model, export_methods, store_calibration
from ...frontends.torch.eager import TORCH_LOCK
from ...frontends.torch.export import ExportedMethod, summarize
from ...frontends.transformers.files import Files
from ...quiet import quietly
from ..llm.tokenizer import convert_tokenizer
from . import checkpoint
from .calibration import PROBES, REPEATED, calibration_texts, cosine, long_text
from .encoder import Encoder, Normalize
from .layout import Layout, read_layout
from .model import TASK
from .reference import Int8Weights, reference_vectors

_SHORT_LENGTHS = (32, 128, 512)
# Attention grows with the square of the length, so an accelerator gets a longer graph only if that is asked for.
_MOST_ACCELERATED_TOKENS = 2048
# Longer texts make calibration slower, and hardly better.
_MOST_TRIED_TOKENS = 512
_MOST_ROWS = 64
_LEAST_EAGER_COSINE = 0.99999
_Call = tuple[torch.Tensor, ...]


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `compile` that concern the conversion."""

    max_tokens: int | None
    lengths: Sequence[int] | None
    calibrates: bool
    texts: Sequence[str] | None
    checks: bool
    paths: Sequence[Path]  # Becomes `Source.paths`.


def _max_tokens(asked: int | None, layout: Layout, tokenizer: Any, model: Any) -> int:
    if asked is not None and asked > (most := checkpoint.learned_positions(model)):
        raise Error(f"max_tokens is {asked}, but this model has only {most} positions")
    return asked or min(checkpoint.greatest_length(layout, tokenizer, model), _core.MAX_CONTEXT)


def _lengths(asked: Sequence[int] | None, most: int, has_cpu: bool) -> list[int]:
    """Returns the lengths of an accelerator's graphs.

    Without a CPU variant for longer texts, the last is the maximum.
    """
    if asked is not None:
        if max(asked) > most:
            raise Error(f"lengths has {max(asked)}, but a text has at most {most} tokens")
        return sorted({*asked} if has_cpu else {*asked, most})
    if most <= _MOST_ACCELERATED_TOKENS:
        return [*(length for length in _SHORT_LENGTHS if length < most), most]
    if not has_cpu:
        raise Error(
            f"this model takes texts of {most} tokens, which is long for an accelerator; add the target 'cpu' to "
            f"run those over {_SHORT_LENGTHS[-1]} there, cut them with max_tokens={_SHORT_LENGTHS[-1]}, or give lengths"
        )
    return list(_SHORT_LENGTHS)


class Conversion:
    """Reads a checkpoint and converts it.

    If it is to be checked, `expected` holds the reference vectors of some texts.
    """

    def __init__(self, files: Files, request: Request) -> None:
        self._request, self._name = request, files.name
        layout = read_layout(files)
        with tempfile.TemporaryDirectory() as scratch:
            config = checkpoint.load_config(layout, Path(scratch))
            tokenizer = checkpoint.load_tokenizer(layout, Path(scratch))
        model = checkpoint.load_transformer(layout.transformer, config)
        head = checkpoint.load_head(files, layout.head)
        # The runtime does the final normalising, since an accelerator would not give a length of exactly 1.
        normalizes = bool(head) and isinstance(head[-1], Normalize)
        self._encoder = Encoder(model, layout.poolings, head[:-1] if normalizes else head)
        self.task: dict[str, Any] = {
            "name": TASK,
            "architecture": config.model_type,
            "tokenizer": convert_tokenizer(json.loads(tokenizer.backend_tokenizer.to_str())),
            "max_tokens": _max_tokens(request.max_tokens, layout, tokenizer, model),
            "keeps_end": tokenizer.truncation_side == "left",
            "padding": self._padding(tokenizer, model),
            "prompts": [{"name": name, "text": text} for name, text in layout.prompts.items()],
            "default_prompt": layout.default_prompt,
            "poolings": layout.poolings,
            "pools_prompt": layout.pools_prompt,
            "special_tokens": tokenizer.all_special_ids,
            "normalizes": normalizes,
            "width": 1,
        }
        self._inputs = _core.TextInputs.create(self.task)
        width = len(self._eager(self._call(PROBES[1])))
        self.task["width"] = min(layout.truncated_width or width, width)
        self.expected: dict[str, npt.NDArray[np.float32]] = {}
        if request.checks:
            texts = [*PROBES, long_text(), *(REPEATED if request.calibrates else REPEATED[:1])]
            with TORCH_LOCK, quietly():
                self.expected = reference_vectors(self._encoder, tokenizer, self.task, texts)
            self._expect_faithful()

    @staticmethod
    def _padding(tokenizer: Any, model: Any) -> int:
        """Returns the padding token. Any valid token serves, as the mask hides it."""
        token = tokenizer.pad_token_id or 0
        return int(token) if token < len(model.get_input_embeddings().weight) else 0

    def _call(self, text: str, lengths: Sequence[int] = (), prompt: str | None = None) -> _Call:
        return tuple(map(torch.tensor, self._inputs.padded(text, prompt, lengths)))

    def _eager(self, call: _Call) -> npt.NDArray[np.float32]:
        try:
            with TORCH_LOCK, quietly():
                vector: npt.NDArray[np.float32] = self._encoder(*call)[0].numpy()
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            raise Error(f"{self._name} does not run on the tokens of a text: {summarize(error)}") from error
        return vector

    def _expect_faithful(self) -> None:
        """Checks that the runtime's tokens, padding and pooling give the library's vectors."""
        for text, expected in self.expected.items():
            lengths = [min(_SHORT_LENGTHS[0], self.task["max_tokens"])]
            if not (found := cosine(self._eager(self._call(text, lengths)), expected)) >= _LEAST_EAGER_COSINE:
                raise Error(
                    f"with Dragonet's tokens and padding, {self._name} gives a vector for {text[:40]!r} whose cosine "
                    f"with that of transformers is {found:.5f}; it needs more inputs than tokens and a mask"
                )

    def worst_with_int8_weights(self) -> tuple[float, str]:
        """Returns the lowest cosine that a repetitive text gets with int8 weights alone, and that text."""
        found = []
        for text in REPEATED:
            call = self._call(text)
            exact = self.expected[text] if text in self.expected else self._eager(call)
            with Int8Weights():
                found.append((cosine(self._eager(call), exact), text))
        return min(found)

    def _example(self, length: int, rows: int = 1) -> _Call:
        """Returns example inputs. The first row is padded, so that tracing sees a mask that hides something."""
        sizes = [size for size in (4 * length, 3 * length, length, length // 2) if self._fits(size, length)]
        texts = [long_text()[: max(sizes, default=0) // (row + 1)] for row in range(rows)]
        calls = [[part[..., :length] for part in self._call(text, [length], "")] for text in texts]
        return tuple(map(torch.cat, zip(*calls, strict=True)))

    def _fits(self, characters: int, length: int) -> bool:
        return self._call(long_text()[:characters], (), "")[0].shape[1] < length

    def _export(self, compilation: CompileContext, lengths: Sequence[int]) -> list[ExportedMethod]:
        shapes = [self._example(length) for length in lengths] or None
        if not compilation.for_cpu:
            return export_methods(self._encoder, None, None, None, shapes)
        most = self.task["max_tokens"]
        texts, tokens = torch.export.Dim("texts", min=1, max=_MOST_ROWS), torch.export.Dim("tokens", min=2, max=most)
        dimensions = ({0: texts, 1: tokens}, {0: texts, 1: tokens}, {0: texts, 2: tokens})
        return export_methods(self._encoder, self._example(min(most, 24), rows=2), None, dimensions, shapes)

    def _calibration(self, lengths: Sequence[int]) -> list[_Call]:
        prompts = list(dict.fromkeys([self.task["default_prompt"], *(own["text"] for own in self.task["prompts"])]))
        texts = calibration_texts(self._request.texts)
        # The CPU's graph takes two tokens or more.
        calls = [self._call(text, lengths or [2], prompts[index % len(prompts)]) for index, text in enumerate(texts)]
        most = lengths[-1] if lengths else _MOST_TRIED_TOKENS
        return [tuple(part[..., :most].contiguous() for part in call) for call in calls]

    def source(self, compilation: CompileContext) -> Source:
        most = self.task["max_tokens"]
        lengths = _lengths(self._request.lengths, most, compilation.for_cpu) if compilation.for_accelerators else []
        compilation.report("Exporting", 0)
        methods = self._export(compilation, lengths)
        stored = []
        if self._request.calibrates:
            stored = store_calibration(self._calibration(lengths), methods, compilation.files, lambda _: None)
        compilation.report("Converting", 0)
        # With "has_outliers", the CPU quantizes each token with that token's own range, so no text is clipped.
        job = Job(
            compilation.for_cpu, compilation.for_accelerators, self._request.checks, [], recipe={"has_outliers": True}
        )
        built = build_model(methods, job, {})
        built.model.set_task(self.task)
        return Source(built.model, built.modules, built.warnings, stored, paths=self._request.paths)

"""The encode method of an encoder-decoder model: its graphs, and their expected results."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy.typing as npt
import torch
import transformers

from .caches import SOURCE_LENGTH, source_states
from .converter import Conversion
from .eager import Eager
from .encoder_tracing import EncoderDecoderTracer, run_decoder, run_encoder
from .stages import Cut, Stage
from .tracing import Types

# A prompt is padded to 32 tokens times a power of the growth factor, or to the context. An NPU compiles a whole graph
# for each length, so it has fewer. The CPU's lengths include those, so that it can take over a prompt whose values are
# out of the NPU's range.
_LEAST_LENGTH = 32
_GROWTH = {"cpu": 2, "accelerators": 4}


@dataclasses.dataclass(frozen=True)
class Form:
    """One of encode's graphs, with example inputs. The expected results come from `transformers`, if checking is on."""

    stage: Stage
    inputs: list[torch.Tensor]
    hidden: list[torch.Tensor]
    states: dict[str, torch.Tensor]


def _types(inputs: Sequence[torch.Tensor]) -> Types:
    return [(item.dtype, list(item.shape)) for item in inputs]


def _inputs(source: torch.Tensor, length: int) -> list[torch.Tensor]:
    """Returns the encoder's inputs: features unchanged, or tokens padded as the runtime pads them, and their count."""
    if source.is_floating_point():
        return [source]
    return [torch.cat([source, source[-1:].expand(length - len(source))]), torch.tensor(len(source))]


class Encoder:
    """The encoder of a model.

    `sources` are example inputs: features of one shape, or rows of tokens within the context.
    """

    def __init__(self, model: Any, context: int, slots: int, sources: Sequence[npt.NDArray[Any]]) -> None:
        self._model, self._context = model, context
        self._sources = [torch.from_numpy(item) for item in sources]
        self._takes_tokens = not self._sources[0].is_floating_point()
        self._calibrated_length = max(map(len, self._sources))
        self.tracer = EncoderDecoderTracer(model, context, slots, _types(_inputs(self._sources[-1], context)))
        self._checked: torch.Tensor | None = None

    def calibration_inputs(self, row: int) -> list[torch.Tensor]:
        return _inputs(self._sources[row], self._calibrated_length)

    def cut_for_calibration(self, length: int, head_step: int) -> Cut:
        return Cut(self.tracer.trace_whole(_types(self.calibration_inputs(0)), length, head_step))

    def lengths(self, audience: str, shares_weights: bool) -> list[int]:
        """Returns the lengths to compile, shortest first. Features have one graph, whose length is ignored."""
        shorter = (_LEAST_LENGTH * _GROWTH[audience] ** power for power in range(self._context.bit_length()))
        # Unless the graphs share weights, each length would add a copy of them.
        has_several = self._takes_tokens and (audience == "cpu" or shares_weights)
        return [*(item for item in shorter if item < self._context and has_several), self._context]

    def _source_for(self, length: int) -> torch.Tensor:
        """Returns the last source.

        Tokens are repeated to three quarters of `length`, to test late tokens and padding.
        """
        source = self._sources[-1]
        return source.repeat(length)[-max(length * 3 // 4, 1) :] if self._takes_tokens else source

    def decode(self, tokens: torch.Tensor, position: int, cache: Any) -> torch.Tensor:
        """Returns the library's logits, given the source of the longest graph without its padding."""
        if self._checked is None:
            self._checked = run_encoder(self._model, self._source_for(self._context))
        both = transformers.EncoderDecoderCache(cache, transformers.DynamicCache())
        return run_decoder(self._model, tokens, self._checked, both)

    def forms(self, conversion: Conversion, lengths: Sequence[int], checks: bool) -> Iterator[Form]:
        for length in lengths:
            inputs = _inputs(self._source_for(length), length)
            cut = Cut(self.tracer.trace_whole(_types(inputs)))
            stage = Stage.encode(cut, conversion)
            if not checks:
                yield Form(stage, inputs, [], {})
                continue
            with torch.no_grad():
                is_known = self._checked is not None and not self._takes_tokens
                hidden = self._checked if is_known else run_encoder(self._model, *inputs)
                assert hidden is not None
                states = _source_caches(cut, conversion, hidden)
            yield Form(stage, inputs, [hidden], states | dict(zip([SOURCE_LENGTH], inputs[1:], strict=False)))


def _source_caches(cut: Cut, conversion: Conversion, hidden: torch.Tensor) -> dict[str, torch.Tensor]:
    """Returns the contents of the cross-attention caches once the encoder has produced `hidden`."""
    eager, caches = Eager(cut.trace.module, conversion.matrices.weights), {}
    for node in cut.across:
        made = eager.values_of(node.all_input_nodes[1:3], {cut.encoded[0]: hidden})
        for name, rows in zip(source_states(str(node.args[3])), made, strict=True):
            dtype, shape, _ = conversion.states.initial[name]
            caches[name] = torch.zeros(shape, dtype=dtype)
            caches[name][:, :, : rows.shape[2]] = rows
    return caches

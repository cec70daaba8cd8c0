"""Traces a model that has an encoder and a decoder."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch._export.utils import _compiling_state_context
from transformers.modeling_outputs import BaseModelOutput

from ..._core import Error
from ..torch.export import summarize
from . import markers
from .extensions import TRACING, Cache, OwnAttentionError, SourceCache, Tracing
from .tracing import Trace, Tracer, Types

_OWN_ATTENTION = "its attention does not use the attention interface of transformers; use dragonet.compile"


def run_encoder(model: Any, source: torch.Tensor, length: torch.Tensor | None = None) -> torch.Tensor:
    """`source` is features, or a row of tokens in which those from `length` on are padding."""
    mask = {} if length is None else {"attention_mask": (torch.arange(len(source)) < length)[None]}
    hidden: torch.Tensor = model.get_encoder()(source if source.is_floating_point() else source[None], **mask)[0]
    return hidden


def run_decoder(model: Any, tokens: torch.Tensor, hidden: torch.Tensor, cache: Any, **more: Any) -> torch.Tensor:
    """Returns the logits. `hidden` is the encoder's result."""
    given = {"encoder_outputs": BaseModelOutput(hidden), "past_key_values": cache, "use_cache": True, **more}
    logits: torch.Tensor = model(decoder_input_ids=tokens[None], **given).logits
    return logits


class EncoderDecoderTracer(Tracer):
    """`longest` are the types of the encoder's largest inputs."""

    def __init__(self, model: Any, context: int, slots: int, longest: Types) -> None:
        super().__init__(model, context, slots)
        self._longest = self._trace_after(self._encode, longest, 1, 1), longest
        (result,) = self._longest[0].module.graph.find_nodes(op="call_function", target=markers.encoded)
        self.hidden_shape: torch.Size = result.meta["val"].shape

    def trace(self, length: int, head_step: int = 1) -> Trace:
        """Traces the decoder alone, with the encoder's result as an input."""
        return self._trace_after(markers.encoded, [(torch.float32, self.hidden_shape)], length, head_step)

    def trace_whole(self, source: Types, length: int = 1, head_step: int = 1) -> Trace:
        if (source, length, head_step) == (self._longest[1], 1, 1):
            return self._longest[0]
        return self._trace_after(self._encode, source, length, head_step)

    def _encode(self, *source: torch.Tensor) -> Any:
        TRACING.get().in_encoder = True
        hidden = run_encoder(self._model, *source)
        TRACING.get().in_encoder = False
        return markers.encoded(hidden)

    def _trace_after(self, encode: Callable[..., Any], source: Types, length: int, head_step: int) -> Trace:
        takes_positions = "decoder_position_ids" in inspect.signature(self._model.forward).parameters

        def call(tokens: torch.Tensor, position: torch.Tensor, *given: torch.Tensor) -> list[torch.Tensor]:
            hidden = encode(*given)
            cache = transformers.EncoderDecoderCache(Cache(self._model.config, position), SourceCache())
            more = {"decoder_position_ids": self._positions(tokens, position)} if takes_positions else {}
            return [run_decoder(self._model, tokens, hidden, cache, **more)]

        tracing = Tracing(self._context, self._slots, self.weights, False, False, has_encoder=True)
        try:
            # In this context, as under torch.export, models skip the code that needs the position as a Python number.
            with _compiling_state_context():
                module = self._record(call, [(torch.int64, [length]), (torch.int64, []), *source], tracing, head_step)
        except OwnAttentionError:
            raise Error(_OWN_ATTENTION) from None
        except (Error, MemoryError):
            raise
        except Exception as error:
            raise Error(f"PyTorch cannot trace it with a cache of a fixed size: {summarize(error)}") from error
        if not module.graph.find_nodes(op="call_function", target=markers.attend_across):
            raise Error(_OWN_ATTENTION)
        return Trace(module, length, set(), len(source))

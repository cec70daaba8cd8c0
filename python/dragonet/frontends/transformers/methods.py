"""Assembles a generative model for the compiler: the methods that the runtime calls, and a graph for calibration."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from ... import _core
from ..._core import Error
from ...cautions import MOST_DIVERGENCE
from ...compiler.compiling import Source
from ...quiet import quietly
from ..torch import boundary
from ..torch.eager import TORCH_LOCK
from . import chunks, markers, reference
from .cache_ranges import MOST_SEQUENCES, measure_caches
from .caches import CACHE_ROUNDING, POSITIONS, Layout, States
from .calibration_calls import Calls, embeddings_of, scalars_for
from .converter import Conversion, Converter
from .encoders import Encoder
from .extensions import NOT_CAUSAL
from .layers import Matrices
from .low_rank import GATES, Adapter, Updates
from .stages import Cut, Stage
from .tracing import Tracer
from .vision import Photos, PhotosRefusedError, Vision

# The indices of the methods' signatures. The last is `encode` or `vision`, if the model has either.
_EMBED, _LAYERS, _HEAD, _ENCODER = range(4)
# The SQNR that the graphs must reach in fp32, by the cache's dtype. A rounded cache may flip a choice of experts.
_LEAST_DECIBELS = {"float32": 50, "float16": 25, "int8": 15}
# A model with more weights is measured on half the held-out text. All of it would take a tenth of the compile time.
_MOST_TO_MEASURE_WHOLLY = 500_000_000


@dataclasses.dataclass(frozen=True)
class Job:
    """What to build the model for."""

    audiences: Sequence[str]  # The kinds of target: "cpu", "accelerators" or both.
    context: int
    cache: str  # The dtype of the KV cache.
    layout: Layout
    shares_weights: bool  # Whether an accelerator's graphs can share one copy of the weights.
    stretches: npt.NDArray[np.int64]  # The sequences of tokens to calibrate on, one in each row.
    held_out: int  # How many of the last rows are used only to measure accuracy.
    checks: bool  # Whether to compare the graphs with `transformers`.
    measures: bool  # Whether to measure how far quantization makes the logits diverge.
    adapters: Sequence[Adapter] = ()
    # For a model with an encoder, the encoder's input for each sequence: features, or a row of tokens.
    sources: Sequence[npt.NDArray[Any]] = ()
    photos: Photos | None = None


def _signature(name: str, stage: Converter, **varying: int) -> dict[str, Any]:
    """`varying` maps the name of each port whose size varies to the axis that varies."""

    def port(name: str, value: Any) -> dict[str, Any]:
        return boundary.port(name, value, [{"axis": varying[name]}] if name in varying else [])

    tensor = {"kind": "tensor"}
    return {
        "name": name,
        "inputs": [port(*item) for item in stage.inputs.items()],
        "outputs": [port("output", stage.outputs[0])],
        "structure": {
            "inputs": {"kind": "dict", "keys": list(stage.inputs), "items": [tensor] * len(stage.inputs)},
            "outputs": tensor,
        },
    }


class _Builder:
    """Traces the model, and adds all its graphs to `model`."""

    def __init__(self, model: Any, job: Job) -> None:
        self.model, self._job = _core.Model(), job
        lengths = chunks.default_lengths(job.audiences, job.context, has_encoder=bool(job.sources))
        states = States(getattr(torch, job.cache), job.context, max(item[0] for item in lengths.values()), job.layout)
        encoder = self._encoder = Encoder(model, job.context, states.slots, job.sources) if job.sources else None
        tracer = encoder.tracer if encoder else Tracer(model, job.context, states.slots)
        states.source_slots = encoder.tracer.hidden_shape[1] if encoder else 0
        self._cut = functools.cache(lambda *settings: Cut(tracer.trace(*settings)))
        self._weights = tracer.weights
        updates = Updates(job.adapters)
        self._choices = updates.choices
        self.conversion = Conversion(Matrices(tracer.weights), states, tracer.states, updates)
        # Trace before anything else runs, since tracing explains why a model is not a causal decoder.
        attends = bool(self._cut(1).trace.module.graph.find_nodes(op="call_function", target=markers.attend))
        updates.expect_linears(self._cut(1).trace.module.graph)
        # A recurrent layer's graph grows with the number of tokens, so such a model keeps the shorter chunks.
        if attends and job.layout != "rows" and not tracer.states and job.context > chunks.PAGED_LENGTH:
            lengths["accelerators"][0] = states.longest_chunk = chunks.PAGED_LENGTH
        # Unless the graphs share weights, each length would add a copy of them.
        if not job.shares_weights and "accelerators" in lengths:
            del lengths["accelerators"][1:-1]
        vision = self.vision = self._read_vision(model, job.photos) if job.photos else None
        # The graph for a tile whose tokens all attend to each other must be the only one of its length.
        self._mutual_length = vision.tile_tokens if vision and vision.are_mutual else 0
        states.longest_chunk = max(states.longest_chunk, self._mutual_length)
        self._lengths = {name: [one for one in item if one != self._mutual_length] for name, item in lengths.items()}

        is_large = model.num_parameters() > _MOST_TO_MEASURE_WHOLLY
        held_out = (job.held_out + 1) // 2 if is_large else job.held_out
        fitted = len(job.stretches) - job.held_out
        sequences = torch.from_numpy(job.stretches[: fitted + held_out])
        count = max(sum(item) for item in (chunks.LENGTHS["cpu"], *lengths.values()))
        self._tokens = sequences[-1].repeat(count)[: min(job.context, count)]
        # The head's results are large, and every fourth token is enough to calibrate it.
        whole = (encoder.cut_for_calibration if encoder else self._cut)(sequences.shape[1], 4)
        # With a rotary embedding, the results are the same from any start, but the intermediate ranges differ.
        is_rotary = attends and any(hasattr(module, "rope_type") for module in model.modules())
        last = (job.context - sequences.shape[1]) * is_rotary
        self.calibration = Calls(whole, self.conversion, sequences, fitted, last, encoder or vision)
        if job.cache == "int8":
            measured = self.calibration.for_caches(MOST_SEQUENCES)
            states.ranges = measure_caches(whole.trace, self._weights, updates, measured, job.context)

        self._runs = self._reference_runs(model) if job.checks else []
        self._source_states: dict[str, torch.Tensor] = {}
        self._add_methods(tracer, whole)
        # Speculation must give the same logits as decoding one token at a time, and must save memory traffic. With
        # int8 rows, attention reads the new tokens unquantized; and with experts, each draft token reads its own.
        has_experts = bool(whole.trace.module.graph.find_nodes(op="call_function", target=markers.routed_linear))
        self.speculates_on_cpu = (job.cache != "int8" or job.layout != "rows") and not has_experts

    def _reference_runs(self, model: Any) -> list[reference.Run]:
        centres = [ranges.key_centre for ranges in self.conversion.states.ranges.values()]
        decode = self._encoder.decode if self._encoder else reference.causal_decode(model)
        return reference.runs_of(model, decode, self._job.adapters, self._tokens, self._job.context, centres)

    def _add_methods(self, tracer: Tracer, whole: Cut) -> None:
        """Adds every graph, state and signature. A method has the same signature for each audience."""
        audiences, encoder, vision = self._job.audiences, self._encoder, self.vision
        signatures = [self._add_embed()]
        # The layers' references continue from the state that the encoder's leave, so the encoder is added first.
        later = [self._add_encode(encoder, audience) for audience in audiences][-1:] if encoder else []
        signatures.append([self._add_layers(audience) for audience in audiences][-1])
        signatures.append([self._add_head(audience) for audience in audiences][-1])
        later += [self._add_vision(vision, vision.convert(tracer, self.conversion))] if vision else []
        self._add(Stage.for_calibration(whole, self.conversion), [], [], signature=_LAYERS, audience="calibration")
        filled = functools.cache(lambda dtype, fill, *shape: torch.full(shape, fill, dtype=dtype))
        for name, (dtype, shape, fill) in self.conversion.states.initial.items():
            self.model.add_state(name, filled(dtype, fill, *shape))
        self.model.describe(signatures + later, {})

    def _read_vision(self, model: Any, photos: Photos) -> Vision:
        if len(self._cut(1).embeddings) != 1:
            raise PhotosRefusedError("its layers need more than one embedding for each token")
        return Vision(model, photos, self._job.context)

    def _embedded(self, tokens: torch.Tensor) -> torch.Tensor:
        return embeddings_of(self._cut(len(tokens)), self._weights, tokens)

    def _add(
        self,
        stage: Stage,
        example: Sequence[Any],
        expected: Sequence[Any],
        expected_states: Sequence[Any] = (),
        **facts: Any,
    ) -> None:
        numbers, old, new = list(self.conversion.states.initial), stage.states.old, stage.states.new
        # A lookup reads only a few rows of an embedding table, so it stays on the CPU.
        lookups = stage.modules if facts["signature"] == _EMBED else stage.lookup_modules
        recipe = {
            "on_cpu": [*sorted(lookups), POSITIONS, CACHE_ROUNDING, GATES],
            "sensitive": stage.head_modules + sorted(stage.updates.modules if stage.updates else ()),
            "in_floats": sorted(stage.float_modules),
            "stage_of": _LAYERS,
            "most_divergence": MOST_DIVERGENCE * self._job.measures,
            "has_outliers": True,
            "modes": self._choices,
            "reference_decibels": _LEAST_DECIBELS[self._job.cache],
        }
        facts |= {"states_read": list(map(numbers.index, old)), "states_written": list(map(numbers.index, new))}
        outputs = [value.index for value in (*stage.outputs, *new.values())]
        self.model.add_method(stage.g.graph, outputs, {**facts, "recipe": recipe}, example, expected, expected_states)

    def _add_embed(self) -> dict[str, Any]:
        stage, token = Stage.embed(self._cut(1), self.conversion), self._tokens[-1:]
        together = self._embedded(self._tokens[-max(item[0] for item in self._lengths.values()) :])
        if not torch.allclose(together[-1:], self._embedded(token), 1e-3, 1e-3, equal_nan=True):
            raise Error(
                "a token's embedding depends on the tokens before it, but Dragonet embeds each token separately"
            )
        self._add(stage, [token], [self._embedded(token)], signature=_EMBED)
        if self._runs:
            self.model.add_reference([token], [self._embedded(token)], False)
        return _signature("embed", stage)

    def _add_encode(self, encoder: Encoder, audience: str) -> dict[str, Any]:
        lengths = encoder.lengths(audience, self._job.shares_weights)
        for form in encoder.forms(self.conversion, lengths, self._job.checks):
            states = [form.states[name] for name in form.stage.states.new] if form.states else []
            self._add(form.stage, form.inputs, form.hidden, states, signature=_ENCODER, audience=audience, listed=True)
            for _ in self._runs:
                self.model.add_reference(form.inputs, form.hidden, False)
        self._source_states = form.states
        return _signature("encode", form.stage, **({"source": 0, "output": 1} if len(form.inputs) > 1 else {}))

    def _add_vision(self, vision: Vision, graph: Converter) -> dict[str, Any]:
        """This method needs no calibration: an NPU runs it in floats, and the CPU quantizes its activations
        dynamically.
        """
        modules = sorted(graph.modules)
        recipe = {"in_floats": modules, "sensitive": modules, "has_outliers": True}
        facts = {"signature": _ENCODER, "recipe": recipe}
        self.model.add_method(graph.g.graph, [graph.outputs[0].index], facts, [vision.example], [vision.rows], [])
        return _signature("vision", graph)

    def _add_mutual_layers(self, vision: Vision, audience: str) -> None:
        """Adds the layers' graph for a tile whose tokens all attend to each other.

        It is compared with the library even when checking is off, since nothing else shows that the model works so.
        """
        stage = Stage.layers(self._cut(vision.tile_tokens), self.conversion, is_mutual=True)
        example, expected = [vision.rows, *scalars_for(0, 0, self._choices)], [vision.run.hidden[: vision.tile_tokens]]
        self._add(stage, example, expected, signature=_LAYERS, audience=audience, listed=True)
        self.model.add_reference(example, expected, False)
        for scalars in self._following(vision.tile_tokens)[:1]:
            self.model.add_following([vision.rows, *scalars])

    def _following(self, length: int) -> list[list[torch.Tensor]]:
        """Returns the scalar inputs of the calls on which an accelerator is checked after the base's example.

        Adapters take turns. They differ only in their gates, so only the fastest graph gets a call for every adapter.
        """
        positions = chunks.checked_positions(length, self._job.context, self._job.layout)
        adapters = self._choices - 1
        positions += (positions[:1] or [0]) * ((adapters if length == 1 else min(adapters, 1)) - len(positions))
        return [scalars_for(item, 1 + i % max(adapters, 1), self._choices) for i, item in enumerate(positions)]

    def _add_layers(self, audience: str) -> dict[str, Any]:
        """Adds a graph for each chunk length.

        Each one's references continue from the previous graph's, while tokens last.
        """
        first = 0
        for length in self._lengths[audience]:
            stage = Stage.layers(self._cut(length), self.conversion)
            example = [self._embedded(self._tokens[:length]), *scalars_for(0, 0, self._choices)]
            expected = [run.hidden[:length] for run in self._runs[:1]]
            self._add(stage, example, expected, signature=_LAYERS, audience=audience, listed=True)
            for name, value in self._source_states.items():
                self.model.set_example_state(list(self.conversion.states.initial).index(name), value)
            for scalars in self._following(length):
                self.model.add_following([self._embedded(self._tokens[-length:]), *scalars])
            first = first if first + length <= len(self._tokens) else 0
            rows = slice(first, first + length)
            for run in self._runs:
                inputs = [
                    self._embedded(run.tokens[rows]),
                    *scalars_for(run.position + first, run.choice, self._choices),
                ]
                self.model.add_reference(inputs, [run.hidden[rows]], first > 0 or self._encoder is not None)
            first += length
        if self.vision and self._mutual_length:
            self._add_mutual_layers(self.vision, audience)
        return _signature("layers", stage, embeddings=0, output=0)

    def _add_head(self, audience: str) -> dict[str, Any]:
        """A recurrent state cannot roll back a wrong draft token, so such a model's head needs only one row."""
        facts: dict[str, Any] = {"signature": _HEAD, "audience": audience, "listed": True}
        speculates = not self.conversion.recurrent and (audience == "cpu" or self._job.shares_weights)
        for length in self._lengths[audience][-2 if speculates else -1 :]:
            stage = Stage.head(self._cut(length), self.conversion)
            if self._runs:
                hidden, logits = self._runs[0].hidden[-length:], self._runs[0].last_logits[-length:]
                self._add(stage, [hidden], [logits], **facts)
                self.model.add_reference([hidden], [logits], False)
            else:
                self._add(stage, [torch.zeros(stage.inputs["hidden"].hints)], [], **facts)
        return _signature("head", stage, hidden=0, output=0)


def build(model: Any, facts: Mapping[str, Any] | None, job: Job) -> Source:
    """`facts` describe a language model, as generate/schema.h defines them. They are None for any other task."""
    with TORCH_LOCK, quietly():
        try:
            built = _Builder(model, job)
        except PhotosRefusedError:
            raise
        except Error as error:
            reason = NOT_CAUSAL if not job.sources and reference.sees_later_tokens(model) else error
            raise Error(f"cannot compile this {type(model).__name__}: {reason}") from error.__cause__
    found = {"rewinding": built.conversion.states.rewinding(), "speculates_on_cpu": built.speculates_on_cpu}
    if built.vision:
        found["photos"] = built.vision.facts()
    if job.adapters:
        found["adapters"] = [adapter.name for adapter in job.adapters]
    if facts is not None:
        built.model.set_language_model({**facts, **found})
    return Source(
        built.model,
        built.conversion.modules,
        calibration=[(_LAYERS, built.calibration)],
        held_out=built.calibration.held_out,
    )

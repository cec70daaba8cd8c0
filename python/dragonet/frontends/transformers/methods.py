"""A generative model as the compiler's: the methods that the runtime calls, and a graph to calibrate them on."""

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
from . import markers, reference
from .cache_ranges import MOST_STRETCHES, measure_caches
from .caches import CACHE_ROUNDING, LEAST_PAGE, POSITIONS, Layout, States
from .calibration_calls import Calls, embeddings_of, scalars_for
from .converter import Conversion, Converter
from .encoders import Encoder
from .extensions import NOT_CAUSAL
from .layers import Matrices
from .low_rank import GATES, Adapter, Updates
from .stages import Cut, Stage
from .tracing import Tracer
from .vision import Photos, PhotosRefusedError, Vision

# How many tokens run together. The NPU compiles each graph whole, and works on 32 rows at a time.
# The last but one also tries guesses at a reply's next tokens.
_LENGTHS = {"cpu": (64, 8, 1), "accelerators": (32, 16, 1)}
# With attention in integers, an NPU takes a prompt quickest in chunks of this many.
_PAGED_LENGTH = 128
# The last is `encode` or `vision`, if the model has either.
_EMBED, _LAYERS, _HEAD, _ENCODER = range(4)
# By the cache's dtype: the decibels that the graphs must reach in fp32. A rounded cache may tip a choice of experts.
_LEAST_DECIBELS = {"float32": 50, "float16": 25, "int8": 15}
# A model with more weights is measured on half the held-out text, or that would take a tenth of its compile.
_MOST_TO_MEASURE_WHOLLY = 500_000_000


@dataclasses.dataclass(frozen=True)
class Job:
    audiences: Sequence[str]
    context: int
    cache: str  # Its dtype.
    layout: Layout
    shares_weights: bool  # Between the accelerators' graphs.
    stretches: npt.NDArray[np.int64]  # Of tokens to calibrate on, in rows.
    held_out: int  # How many of the last rows are only to measure on.
    checks: bool
    measures: bool
    adapters: Sequence[Adapter] = ()
    # For a model with an encoder, what that takes with each of the stretches: features, or a row of tokens.
    sources: Sequence[npt.NDArray[Any]] = ()
    photos: Photos | None = None


def _signature(name: str, stage: Converter, **varying: int) -> dict[str, Any]:
    """`varying` has, for each port whose size varies, the axis."""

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
    def __init__(self, model: Any, job: Job) -> None:
        self.model, self._job = _core.Model(), job
        # An encoder takes the prompt, so its decoder needs no long chunks.
        first = 1 if job.sources else 0
        lengths = {name: [own for own in _LENGTHS[name][first:] if own <= job.context] for name in job.audiences}
        states = States(getattr(torch, job.cache), job.context, max(own[0] for own in lengths.values()), job.layout)
        encoder = self._encoder = Encoder(model, job.context, states.slots, job.sources) if job.sources else None
        tracer = encoder.tracer if encoder else Tracer(model, job.context, states.slots)
        states.source_slots = encoder.tracer.hidden_shape[1] if encoder else 0
        self._cut = functools.cache(lambda *settings: Cut(tracer.trace(*settings)))
        self._weights = tracer.weights
        updates = Updates(job.adapters)
        self._choices = updates.choices
        self.conversion = Conversion(Matrices(tracer.weights), states, tracer.states, updates)
        is_large = model.num_parameters() > _MOST_TO_MEASURE_WHOLLY
        held_out = (job.held_out + 1) // 2 if is_large else job.held_out
        fitted = len(job.stretches) - job.held_out
        stretches = torch.from_numpy(job.stretches[: fitted + held_out])
        # Tracing comes first, as it says why a model is no causal decoder.
        attends = bool(self._cut(1).trace.module.graph.find_nodes(op="call_function", target=markers.attend))
        updates.expect_linears(self._cut(1).trace.module.graph)
        # A recurrent layer's graph grows with its tokens.
        if attends and job.layout != "rows" and not tracer.states and job.context > _PAGED_LENGTH:
            lengths["accelerators"][0] = states.longest_chunk = _PAGED_LENGTH
        # Each length would be one more copy of the weights.
        if not job.shares_weights and "accelerators" in lengths:
            del lengths["accelerators"][1:-1]
        vision = self.vision = self._read_vision(model, job.photos) if job.photos else None
        # The graph for a tile whose tokens see each other is the only one of its length.
        self._mutual_length = vision.tile_tokens if vision and vision.are_mutual else 0
        states.longest_chunk = max(states.longest_chunk, self._mutual_length)
        self._lengths = {name: [one for one in own if one != self._mutual_length] for name, own in lengths.items()}
        count = max(sum(own) for own in (_LENGTHS["cpu"], *lengths.values()))
        self._tokens = stretches[-1].repeat(count)[: min(job.context, count)]
        # A quarter of the tokens show enough of the head, whose results are large.
        whole = (encoder.cut_for_calibration if encoder else self._cut)(stretches.shape[1], 4)
        # A rotary embedding gives the same results from any position, and other ranges on the way to them.
        turns = attends and any(hasattr(module, "rope_type") for module in model.modules())
        last = (job.context - stretches.shape[1]) * turns
        self.calibration = Calls(whole, self.conversion, stretches, fitted, last, encoder or vision)
        if job.cache == "int8":
            measured = self.calibration.for_caches(MOST_STRETCHES)
            states.ranges = measure_caches(whole.trace, self._weights, updates, measured, job.context)
        centres = [own.key_centre for own in states.ranges.values()]
        decode = encoder.decode if encoder else reference.causal_decode(model)
        self._runs = (
            reference.runs_of(model, decode, job.adapters, self._tokens, job.context, centres) if job.checks else []
        )
        self._source_states: dict[str, torch.Tensor] = {}

        signatures = [self._add_embed()]
        # The layers' references go on from the state that the encoder's have left, so it comes before them.
        later = [self._add_encode(encoder, audience) for audience in job.audiences][-1:] if encoder else []
        signatures.append([self._add_layers(audience) for audience in job.audiences][-1])
        signatures.append([self._add_head(audience) for audience in job.audiences][-1])
        later += [self._add_vision(vision, vision.convert(tracer, self.conversion))] if vision else []
        self._add(Stage.for_calibration(whole, self.conversion), [], [], signature=_LAYERS, audience="calibration")
        filled = functools.cache(lambda dtype, fill, *shape: torch.full(shape, fill, dtype=dtype))
        for name, (dtype, shape, fill) in states.initial.items():
            self.model.add_state(name, filled(dtype, fill, *shape))
        self.model.describe(signatures + later, {})
        # Over int8 rows with scales, attention reads the new tokens unrounded. Each guess reads its own experts.
        has_experts = bool(whole.trace.module.graph.find_nodes(op="call_function", target=markers.routed_linear))
        self.speculates_on_cpu = (job.cache != "int8" or job.layout != "rows") and not has_experts

    def _read_vision(self, model: Any, photos: Photos) -> Vision:
        if len(self._cut(1).embeddings) != 1:
            raise PhotosRefusedError("its layers need more of a token than one embedding")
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
        # A lookup reads a few rows of a table.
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
        together = self._embedded(self._tokens[-max(own[0] for own in self._lengths.values()) :])
        if not torch.allclose(together[-1:], self._embedded(token), 1e-3, 1e-3, equal_nan=True):
            raise Error("a token's embedding depends on the tokens before it, and Dragonet embeds each alone")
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
        """It needs no photos to calibrate on: an NPU takes it in floats, and the CPU finds its ranges in each run."""
        modules = sorted(graph.modules)
        recipe = {"in_floats": modules, "sensitive": modules, "has_outliers": True}
        facts = {"signature": _ENCODER, "recipe": recipe}
        self.model.add_method(graph.g.graph, [graph.outputs[0].index], facts, [vision.example], [vision.rows], [])
        return _signature("vision", graph)

    def _add_mutual_layers(self, vision: Vision, audience: str) -> None:
        """It is held against the library even without a check, since only that shows that its tokens are read so."""
        stage = Stage.layers(self._cut(vision.tile_tokens), self.conversion, is_mutual=True)
        example, expected = [vision.rows, *scalars_for(0, 0, self._choices)], [vision.run.hidden[: vision.tile_tokens]]
        self._add(stage, example, expected, signature=_LAYERS, audience=audience, listed=True)
        self.model.add_reference(example, expected, False)
        for scalars in self._following(vision.tile_tokens)[:1]:
            self.model.add_following([vision.rows, *scalars])

    def _later_positions(self, length: int) -> list[int]:
        """Where a chunk reads the cache. Each context size is a graph of its own, of twice the last one's pages."""
        last = self._job.context - length
        positions = [min(length, last)] * (last > 0)
        if self._job.layout != "rows" and self._job.context > LEAST_PAGE:
            positions += [2**power for power in range(LEAST_PAGE.bit_length(), last.bit_length())] + [last]
        return positions

    def _following(self, length: int) -> list[list[torch.Tensor]]:
        """The calls on which an accelerator is checked after the base's example.

        Adapters take turns. They differ only in their gates, so only the quickest graph has a call for every one.
        """
        positions = self._later_positions(length)
        adapters = self._choices - 1
        positions += (positions[:1] or [0]) * ((adapters if length == 1 else min(adapters, 1)) - len(positions))
        return [scalars_for(own, 1 + i % max(adapters, 1), self._choices) for i, own in enumerate(positions)]

    def _add_layers(self, audience: str) -> dict[str, Any]:
        """Each graph's references go on from where those of the one before ended, as far as the tokens last."""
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
        """A recurrent state cannot take a wrong guess back, so its head needs only one row."""
        facts: dict[str, Any] = {"signature": _HEAD, "audience": audience, "listed": True}
        guesses = not self.conversion.recurrent and (audience == "cpu" or self._job.shares_weights)
        for length in self._lengths[audience][-2 if guesses else -1 :]:
            stage = Stage.head(self._cut(length), self.conversion)
            if self._runs:
                hidden, logits = self._runs[0].hidden[-length:], self._runs[0].last_logits[-length:]
                self._add(stage, [hidden], [logits], **facts)
                self.model.add_reference([hidden], [logits], False)
            else:
                self._add(stage, [torch.zeros(stage.inputs["hidden"].hints)], [], **facts)
        return _signature("head", stage, hidden=0, output=0)


def build(model: Any, facts: Mapping[str, Any] | None, job: Job) -> Source:
    """`facts` are a language model's, as generate/schema.h has them. Another task has none."""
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

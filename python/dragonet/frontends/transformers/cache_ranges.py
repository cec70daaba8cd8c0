"""Measures the ranges of a decoder's keys, values and attention scores on sample text, for an 8-bit KV cache."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.node import Node

from ..torch.origins import module_of
from . import markers
from .eager import Eager
from .low_rank import Updates
from .tracing import Trace
from .weights import LazyWeight

MOST_SEQUENCES = 4
_MOST_OFFSETS = 16
# Other text exceeds the measured ranges. Keys need more headroom, since each channel has its own scale, while all of a
# layer's values share one.
_KEY_HEADROOM, _VALUE_HEADROOM = 1.75, 1.25
# Queries and scores have 16 bits, so they can afford more headroom.
_WIDE_HEADROOM = 3
# A value channel whose range is this many times the median would leave the others too few quantization levels.
_OUTLIER = 8
_INT8_MAX = 127
_WEIGHTED = (markers.linear, markers.routed_linear, markers.lookup, markers.attend)


@dataclasses.dataclass(frozen=True)
class CacheRange:
    """The quantization parameters of one layer's cache. Its tensors are [1, key heads, 1, head size].

    The cache holds (key - key_centre) / key_scale. The centre adds the same amount to all of a query's scores, which
    softmax ignores, and the queries are multiplied by the scale. So attention's result does not change.
    """

    key_centre: torch.Tensor
    key_scale: torch.Tensor
    value_step: float  # The values' scale. It is named after the attribute of `cached_attention` that it becomes.
    # Shrinks the few channels that are far larger than the rest, if there are any.
    value_divisor: torch.Tensor | None
    query_bound: float  # Bounds the queries, after they are multiplied by attention's scale and by `key_scale`.
    score_bounds: list[float]  # One bound for each key head.


@dataclasses.dataclass
class _Samples:
    """Sampled rows of one cache's tensors. The queries are scaled, and those that share a key head are stacked."""

    queries: list[torch.Tensor] = dataclasses.field(default_factory=list)
    keys: list[torch.Tensor] = dataclasses.field(default_factory=list)
    values: list[torch.Tensor] = dataclasses.field(default_factory=list)
    has_softcap: bool = False

    def add(self, queries: torch.Tensor, keys: torch.Tensor, step: int) -> None:
        """Keeps one key in `step`, one query in 8 * `step`, and each key channel's extremes."""
        self.keys += [keys[:, :, ::step].clone(), keys.amin(2, keepdim=True), keys.amax(2, keepdim=True)]
        self.queries.append(queries[:, :, step // 2 :: 8 * step].reshape(*keys.shape[:2], -1, keys.shape[3]).clone())

    def summarize(self, choices: int) -> CacheRange:
        """The rows hold one equally long run for each adapter choice. A run's queries meet only the same run's keys."""
        queries, keys, values = (torch.cat(rows, 2) for rows in (self.queries, self.keys, self.values))
        # A softcap is not shift-invariant, so with one the keys cannot be centred.
        centre = (keys.amin(2, keepdim=True) + keys.amax(2, keepdim=True)) / 2 * (not self.has_softcap)
        keys = keys - centre
        reach = keys.abs().amax(2, keepdim=True)
        # The floor leaves room in a channel that was nearly constant on this text.
        step = reach.clamp(min=max(float(reach.median()) / 16, 1e-6)) * _KEY_HEADROOM / _INT8_MAX
        runs = zip(queries[0].chunk(choices, 1), keys[0].chunk(choices, 1), strict=True)
        scores = torch.tensor([[(q @ k.T).abs().max() for q, k in zip(*run, strict=True)] for run in runs]).amax(0)
        value_reach = values.amax(2, keepdim=True)
        usual = max(float(value_reach.median()), 1e-6)
        divisor = (value_reach / (2 * usual)).clamp(min=1) if value_reach.max() > _OUTLIER * usual else None
        return CacheRange(
            centre,
            step,
            max(float((value_reach / (1 if divisor is None else divisor)).max()), usual) * _VALUE_HEADROOM / _INT8_MAX,
            divisor,
            max(float((queries * step).abs().max()) * _WIDE_HEADROOM, 1e-6),
            (scores * _WIDE_HEADROOM + 16).tolist(),
        )


class _Observer(Eager):
    """Runs a trace up to its last attention, and takes samples at each attention.

    A rotary embedding gives a key's channels different ranges at different positions. So the nodes between the last
    weights and attention are computed again for each position in `offsets`, which is cheap.
    """

    def __init__(self, trace: Trace, weights: Sequence[LazyWeight], updates: Updates, offsets: Sequence[int]) -> None:
        super().__init__(trace.module, weights)
        self.samples: dict[str, _Samples] = collections.defaultdict(_Samples)
        self.choice = 0
        self._updates, self._offsets = updates, offsets
        self._position = self.graph.find_nodes(op="placeholder")[1]
        self._moving = {self._position}
        for node in self.graph.nodes:
            if node.target not in _WEIGHTED and self._moving.intersection(node.all_input_nodes):
                self._moving.add(node)
        self.attentions = self.graph.find_nodes(op="call_function", target=markers.attend)
        self._kept: dict[Node, Any] = {}
        self._wanted: set[Node] = set()
        for node in self.attentions:
            for source in node.args[:2]:
                self._want_sources_of(source)

    def _want_sources_of(self, node: Node) -> None:
        if node not in self._wanted:
            self._wanted.add(node)
            for source in node.all_input_nodes if node in self._moving else ():
                self._want_sources_of(source)

    def run_node(self, n: Node) -> Any:
        if n > self.attentions[-1]:
            return None
        result = super().run_node(n)
        if n.target is markers.linear:
            result = self._updates.added(module_of(n)[0], self.choice, self.env[n.all_input_nodes[0]], result)
        if n in self._wanted and n not in self._moving:
            self._kept[n] = result
        if n.target is markers.attend:
            self._take_samples(n)
        return result

    def _take_samples(self, attention: Node) -> None:
        (queries, keys, values, cache, scale, _, softcap), _ = self.fetch_args_kwargs_from_env(attention)
        samples = self.samples[cache]
        samples.has_softcap |= bool(softcap)
        samples.add(queries * scale, keys, 1)
        samples.values.append(values.abs().amax(2, keepdim=True))
        for offset in self._offsets if attention.args[1] in self._moving else ():
            queries, keys = self.values_of(
                attention.all_input_nodes[:2], {**self._kept, self._position: torch.tensor(offset)}
            )
            samples.add(queries * scale, keys, min(16, keys.shape[2]))


def measure_caches(
    trace: Trace,
    weights: Sequence[LazyWeight],
    updates: Updates,
    sequences: Sequence[tuple[torch.Tensor, dict[Node, torch.Tensor]]],
    context: int,
) -> dict[str, CacheRange]:
    """Returns each cache's ranges, by name.

    A sequence is a row of tokens of the trace's length, with preset values for any nodes that are not to be computed.
    """
    last = context - trace.length
    count = min(-(-last // trace.length), _MOST_OFFSETS)
    # Squaring keeps the gaps uneven. Otherwise a channel that rotates exactly once per gap would seem constant.
    offsets = [round(last * (i / count) ** (1 if count < _MOST_OFFSETS else 2)) for i in range(1, count + 1)]
    observer = _Observer(trace, weights, updates, offsets)
    if not observer.attentions:
        return {}
    states = [torch.zeros(node.meta["val"].shape) for node in trace.module.graph.find_nodes(op="placeholder")[2:]]
    with torch.no_grad():
        for choice in range(updates.choices):
            observer.choice = choice
            for number, (tokens, given) in enumerate(sequences):
                # Learned position embeddings, unlike rotary ones, show only in a whole run, so one run starts late.
                observer.run(tokens, torch.tensor(last if number == 1 else 0), *states, initial_env=dict(given))
    return {cache: samples.summarize(updates.choices) for cache, samples in observer.samples.items()}

"""A decoder's states, such as its KV caches, and attention over them in the compiler's operators."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch

from ... import _core
from ..torch.builder import Builder, Value
from . import biases
from .cache_ranges import CacheRange

# Module names for nodes that stay on the CPU, where positions are exact and cache rows are cheap to quantize.
POSITIONS, CACHE_ROUNDING = "positions", "cache_rounding"
SOURCE_LENGTH = "source_length"  # The state that says how many rows the cross-attention caches hold.

# The layouts of base/pages.h: rows for the CPU and for floats; pages for an NPU in integers, tiled if it supports that.
Layout = Literal["rows", "pages", "key_tiles"]
LEAST_PAGE = 512  # In slots, for a context that needs several pages.
_ZERO_POINT = 128
# The channels in a tile of values, and the slots in a tile of keys. A page must have more than one tile: Qualcomm's
# compiler refuses a single tile of keys, and silently reads a single tile of values as rows.
_TILE_CHANNELS, _TILE_SLOTS = 64, 256


def source_states(cache: str) -> tuple[str, str]:
    """Returns the names of the key and value states that one cross-attention reads."""
    return f"{cache}.source_keys", f"{cache}.source_values"


def _round_up(number: int, step: int) -> int:
    return math.ceil(number / step) * step


def _pages_for(slots: int, is_tiled: bool) -> tuple[int, int]:
    """Returns the number of pages, and the slots in each.

    Each page costs more operators, but the first page is also the smallest context size, so neither may be large.
    """
    page = LEAST_PAGE if slots <= 4 * LEAST_PAGE else max(2 * LEAST_PAGE, _round_up(slots // 8, LEAST_PAGE))
    page = page if is_tiled else min(page, _round_up(slots, 32))
    return math.ceil(slots / page), page


@dataclasses.dataclass
class States:
    """The states of all of a model's graphs, in the order in which they were first used."""

    dtype: torch.dtype  # The dtype of cached keys and values.
    context: int
    longest_chunk: int
    layout: Layout = "rows"
    source_slots: int = 0  # The number of rows in an encoder's largest result.
    # By cache, if the caches have 8 bits.
    ranges: Mapping[str, CacheRange] = dataclasses.field(default_factory=dict)
    # By state: its dtype, its shape, and the value that it is filled with at first.
    initial: dict[str, tuple[torch.dtype, list[int], int]] = dataclasses.field(default_factory=dict)
    # For each state that keeps only part of the past: its rows, and how many of them are spare beyond its window.
    ring_rows: dict[str, tuple[int, int]] = dataclasses.field(default_factory=dict)

    @property
    def slots(self) -> int:
        """The rows of a full cache. The last chunk's padding may reach beyond the context."""
        return self.context + self.longest_chunk

    def slots_for(self, window: int) -> int:
        """Returns the rows of a sliding window's cache: the window and a chunk's padding, in the NPU's blocks of 32."""
        return min(_round_up(window + self.longest_chunk, 32), self.slots) if window else self.slots

    def rewinding(self) -> dict[str, Any]:
        """Describes how far the states can be rolled back, in the form that generate/schema.h defines."""
        spare = min((item[1] for item in self.ring_rows.values()), default=0)
        return {
            "states": [number for number, name in enumerate(self.initial) if name in self.ring_rows],
            "ring_rows": min(item[0] for item in self.ring_rows.values()) if spare else 0,
            "spare_rows": spare,
        }


class GraphStates:
    """The states that one graph reads and writes. Without a `position`, the graph starts empty and keeps no state."""

    def __init__(self, g: Builder, states: States, position: Value | None, is_mutual: bool = False) -> None:
        self._g, self._states, self._position = g, states, position
        # With "mutual", all the chunk's tokens attend to each other, as a photo's may.
        self._mutual = {"mutual": True} if is_mutual else {}
        self.old: dict[str, Value] = {}
        self.new: dict[str, Value] = {}
        self.source_length: Value | None = None  # Replaces the SOURCE_LENGTH state in a graph without a position.

    def _read(self, name: str, dtype: torch.dtype, shape: Sequence[int], fill: int = 0) -> Value:
        if name not in self.old:
            self._states.initial[name] = dtype, list(shape), fill
            self.old[name] = self._g.input(dtype, shape)
        return self.old[name]

    def read_recurrent(self, name: str, shape: Sequence[int]) -> Value:
        if self._position is None:
            return self._g.constant(torch.zeros(shape))
        self._states.ring_rows[name] = 0, 0
        return self._read(name, torch.float32, shape)

    def extend(self, rows: Value, slots: int, name: str) -> Value:
        """Returns a whole cache with `rows` written into it, for a model that computes its own attention."""
        g, shape = self._g, [*rows.hints[:2], slots, rows.hints[3]]
        if self._position is None:
            return g.concat([rows, g.full([*shape[:2], slots - rows.hints[2], shape[3]], 0, rows.dtype)], 2)
        dtype = torch.float16 if self._states.dtype == torch.int8 else self._states.dtype
        self.new[name] = g.emit("cache_update", self._read(name, dtype, shape), rows.to(dtype), self._position)
        return self.new[name].to(rows.dtype)

    def attend(self, q: Value, k: Value, v: Value, cache: str, scale: float, window: int, softcap: float) -> Value:
        g, measured = self._g, self._states.ranges.get(cache)
        settings: dict[str, Any] = {"scale": scale, "window": window, **({"softcap": softcap} if softcap else {})}
        settings |= self._mutual
        if measured is None:
            return self._attend_to_rows(q, k, v, cache, settings)

        def for_queries(numbers: torch.Tensor) -> Value:
            return g.constant(numbers.repeat_interleave(q.hints[1] // k.hints[1], 1))

        q = q * for_queries(measured.key_scale * scale)
        k = (k + g.constant(-measured.key_centre)) * g.constant(1 / measured.key_scale)
        settings["scale"] = 1.0
        if measured.value_divisor is not None:
            v = v * g.constant(1 / measured.value_divisor)
        if self._states.layout != "rows":
            settings |= {name: getattr(measured, name) for name in ("value_step", "query_bound", "score_bounds")}
        is_paged = self._states.layout != "rows" and self._position is not None
        result = (self._attend_to_pages if is_paged else self._attend_to_rows)(q, k, v, cache, settings)
        return result if measured.value_divisor is None else result * for_queries(measured.value_divisor)

    def bias_from(self, table: torch.Tensor, length: int) -> Value:
        """Returns the bias for `attend_with_bias`, from a table indexed by distance."""
        with self._g.in_module(POSITIONS):
            if self._position is None:
                return biases.over_cache(table, self._g.tensor(0, torch.int64), length, 1)
            return biases.over_cache(table, self._position, length, self._states.slots)

    def attend_with_bias(self, q: Value, k: Value, v: Value, cache: str, scale: float, bias: Value) -> Value:
        return self._attend_to_rows(q, k, v, cache, {"scale": scale, "window": 0}, bias)

    def _source_caches(self, cache: str, rows: Sequence[int]) -> dict[str, Value]:
        shape = [*rows[:2], self._states.source_slots, rows[3]]
        return {name: self._read(name, self._states.dtype, shape) for name in source_states(cache)}

    def keep_source(self, k: Value, v: Value, cache: str) -> None:
        g = self._g
        for (name, old), rows in zip(self._source_caches(cache, k.hints).items(), (k, v), strict=True):
            self.new[name] = g.emit("cache_update", old, rows.to(old.dtype), g.tensor(0, torch.int64))

    def keep_source_length(self, length: Value) -> None:
        self._states.initial[SOURCE_LENGTH] = torch.int64, [], 1
        with self._g.in_module(POSITIONS):
            self.new[SOURCE_LENGTH] = length.apply("maximum", 1)

    def attend_across(
        self, q: Value, k: Value, v: Value, cache: str, scale: float, softcap: float, shape: Sequence[int]
    ) -> Value:
        """Emits cross-attention.

        With a position, the keys and values come from the state, and `shape` is their shape.
        """
        length = self.source_length
        if self._position is not None:
            k, v = self._source_caches(cache, shape).values()
            length = self._read(SOURCE_LENGTH, torch.int64, [], 1) if SOURCE_LENGTH in self._states.initial else None
        rows = self._g.tensor(shape[2] if length is None else length, torch.int64)
        return self._g.emit("cross_attention", q, k, v, rows, scale=scale, softcap=softcap)

    def _attend_to_rows(
        self, q: Value, k: Value, v: Value, cache: str, settings: Mapping[str, Any], *bias: Value
    ) -> Value:
        g, states = self._g, self._states
        heads, size = k.hints[:2], k.hints[3]
        if self._position is None:
            empty = g.constant(torch.zeros(*heads, 1, size))
            return g.emit("cached_attention", q, k, v, empty, empty, g.tensor(0, torch.int64), *bias, **settings)
        slots = states.slots_for(settings["window"])
        types = {f"{cache}.{name}": (states.dtype, [*heads, slots, size]) for name in ("keys", "values")}
        if states.dtype == torch.int8:
            types |= {f"{cache}.{name}_scales": (torch.float32, [*heads, slots, 1]) for name in ("key", "value")}
        keys, values, *scales = (self._read(name, *kind) for name, kind in types.items())
        ring = {"ring": True} if slots < states.slots else {}
        position = self._wrapped_position(self._position, slots) if ring else self._position
        # Round the new rows to the cache's dtype, so that a token's result does not depend on where its chunk began.
        new = [x if scales else x.to(states.dtype).to(x.dtype) for x in (k, v)]
        result = g.emit("cached_attention", q, *new, keys, values, position, *scales, *bias, **settings, **ring)
        if not self.new.keys() & types:
            for name, rows in zip(types, self._as_cached([k, v]), strict=True):
                self.new[name] = g.emit("cache_update", self.old[name], rows, self._position, **ring)
            states.ring_rows.update(dict.fromkeys(types if ring else (), (slots, slots - settings["window"])))
        return result

    def _attend_to_pages(self, q: Value, k: Value, v: Value, cache: str, settings: Mapping[str, Any]) -> Value:
        assert self._position is not None
        g, states, window = self._g, self._states, settings["window"]
        _, heads, tokens, size = k.hints
        is_tiled = states.layout == "key_tiles" and size % _TILE_CHANNELS == 0
        is_tiled = is_tiled and not (states.context <= _TILE_SLOTS and _core.works_around("single_tile_page"))
        has_plain_values = not is_tiled or (size == _TILE_CHANNELS and _core.works_around("single_tile_page"))
        layouts = [
            "key_tiles" if is_tiled else "pages",
            "pages" if has_plain_values else "value_tiles",
        ]
        pages, page = _pages_for(min(states.slots_for(window), states.context), is_tiled)
        slots = pages * page
        visibility = {"window": window, "ring": slots < states.context, **self._mutual}
        names = [f"{cache}.keys", f"{cache}.values"]
        shape = [pages, heads, page, size]
        caches = [
            self._read(name, torch.uint8, shape, _ZERO_POINT * (layout == "pages"))
            for name, layout in zip(names, layouts, strict=True)
        ]
        quantized = [k.apply("cache_codes"), v.apply("cache_codes", step=settings["value_step"])]
        position = self._wrapped_position(self._position, slots) if visibility["ring"] else self._position
        with g.in_module(POSITIONS):
            mask = position.apply("cache_mask", tokens=tokens, slots=slots, **visibility)
        attributes = {**settings, **visibility, "key_layout": layouts[0], "value_layout": layouts[1]}
        result = g.emit("cached_attention", q, *quantized, *caches, position, mask, **attributes)
        for name, rows, layout in zip(names, quantized, layouts, strict=True):
            if name not in self.new:
                operands = self.old[name], rows.permute(0, 2, 1, 3), self._position
                self.new[name] = g.emit("cache_update", *operands, ring=visibility["ring"], layout=layout)
            if visibility["ring"]:
                states.ring_rows[name] = slots, slots - window
        return result

    def _wrapped_position(self, position: Value, slots: int) -> Value:
        """Wraps a position to under twice the ring's slots, which attention over a ring buffer requires."""
        with self._g.in_module(POSITIONS):
            return position.apply("minimum", position.apply("remainder", slots) + slots)

    def _as_cached(self, rows: Sequence[Value]) -> list[Value]:
        if self._states.dtype != torch.int8:
            return [x.to(self._states.dtype) for x in rows]
        with self._g.in_module(CACHE_ROUNDING):
            scales = [(x.apply("abs").reduce("amax", 3) / 127).apply("maximum", 1e-30) for x in rows]
            return [
                *((x / scale).apply("round").to(torch.int8) for x, scale in zip(rows, scales, strict=True)),
                *scales,
            ]

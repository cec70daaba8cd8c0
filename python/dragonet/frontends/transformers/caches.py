"""A decoder's states, and attention over them in the compiler's operators."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch

from ..torch.builder import Builder, Value

# The modules that these nodes are given. They stay on the CPU, where positions are exact and rows are rounded cheaply.
POSITIONS, CACHE_ROUNDING = "positions", "cache_rounding"


@dataclasses.dataclass
class States:
    """Those of all of a model's graphs, in the order in which they were met."""

    dtype: torch.dtype  # Of keys and values.
    slots: int
    longest_chunk: int
    types: dict[str, tuple[torch.dtype, list[int]]] = dataclasses.field(default_factory=dict)
    spare_rows: dict[str, int] = dataclasses.field(default_factory=dict)  # Of each that keeps less than all the past.

    def slots_for(self, window: int) -> int:
        """A window needs room for a chunk's padding too. The NPU works on 32 slots at a time."""
        return min(math.ceil((window + self.longest_chunk) / 32) * 32, self.slots) if window else self.slots

    def rewinding(self) -> dict[str, Any]:
        """As generate/schema.h has it."""
        spare = min(self.spare_rows.values(), default=0)
        return {
            "states": [number for number, name in enumerate(self.types) if name in self.spare_rows],
            "ring_rows": min(self.types[name][1][2] for name in self.spare_rows) if spare else 0,
            "spare_rows": spare,
        }


class GraphStates:
    """What one graph reads and writes. Without a `position` it starts from nothing, and keeps nothing."""

    def __init__(self, g: Builder, states: States, position: Value | None) -> None:
        self._g, self._states, self._position = g, states, position
        self.old: dict[str, Value] = {}
        self.new: dict[str, Value] = {}

    def _read(self, name: str, dtype: torch.dtype, shape: Sequence[int]) -> Value:
        if name not in self.old:
            self._states.types[name] = dtype, list(shape)
            self.old[name] = self._g.input(dtype, shape)
        return self.old[name]

    def read_recurrent(self, name: str, shape: Sequence[int]) -> Value:
        if self._position is None:
            return self._g.constant(torch.zeros(shape))
        self._states.spare_rows[name] = 0
        return self._read(name, torch.float32, shape)

    def extend(self, rows: Value, slots: int, name: str) -> Value:
        g, shape = self._g, [*rows.hints[:2], slots, rows.hints[3]]
        if self._position is None:
            return g.concat([rows, g.full([*shape[:2], slots - rows.hints[2], shape[3]], 0, rows.dtype)], 2)
        dtype = torch.float16 if self._states.dtype == torch.int8 else self._states.dtype
        self.new[name] = g.emit("cache_update", self._read(name, dtype, shape), rows.to(dtype), self._position)
        return self.new[name].to(rows.dtype)

    def attend(self, q: Value, k: Value, v: Value, cache: str, scale: float, window: int, softcap: float) -> Value:
        g, states = self._g, self._states
        settings: dict[str, Any] = {"scale": scale, "window": window, **({"softcap": softcap} if softcap else {})}
        heads, size = k.hints[:2], k.hints[3]
        if self._position is None:
            empty = g.constant(torch.zeros(*heads, 1, size))
            return g.emit("cached_attention", q, k, v, empty, empty, g.tensor(0, torch.int64), **settings)
        slots = states.slots_for(window)
        types = {f"{cache}.{name}": (states.dtype, [*heads, slots, size]) for name in ("keys", "values")}
        if states.dtype == torch.int8:
            types |= {f"{cache}.{name}_scales": (torch.float32, [*heads, slots, 1]) for name in ("key", "value")}
        keys, values, *scales = (self._read(name, *kind) for name, kind in types.items())
        ring = {"ring": True} if slots < states.slots else {}
        position = self._in_two_turns(self._position, slots) if ring else self._position
        # With new rows rounded as the cache will hold them, a token's result does not depend on where its chunk began.
        new = [x if scales else x.to(states.dtype).to(x.dtype) for x in (k, v)]
        result = g.emit("cached_attention", q, *new, keys, values, position, *scales, **settings, **ring)
        if not self.new.keys() & types:
            for name, rows in zip(types, self._as_cached([k, v]), strict=True):
                self.new[name] = g.emit("cache_update", self.old[name], rows, self._position, **ring)
            states.spare_rows.update(dict.fromkeys(types if ring else (), slots - window))
        return result

    def _in_two_turns(self, position: Value, slots: int) -> Value:
        """Attention over a ring takes a position under twice its slots."""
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

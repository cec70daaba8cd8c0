"""LoRA adapters that share one base. A layer computes W x + B (gates * (A x)), with all adapters' ranks side by side.

The layers take a "choice" as an input: 0 for the base alone, or an adapter's number, counted from 1. It sets that
adapter's gates to 1 and the others to 0.
"""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ..._core import Error
from ..torch.builder import Builder, Value
from ..torch.origins import module_of
from . import layers, markers

# The module name for the nodes that compute the gates. They stay on the CPU, where the choice is exact.
GATES = "adapter_gates"
MERGE_INSTEAD = "give its folder as the checkpoint, which merges it into a model of its own"


@dataclasses.dataclass(frozen=True)
class Adapter:
    name: str
    layers: Mapping[str, Any]  # peft's layers, by the names of the decoder's modules that they replace.

    @contextlib.contextmanager
    def applied(self, model: Any) -> Iterator[None]:
        """Puts peft's layers into the model for the duration of the block."""
        decoder = model.get_decoder()
        with contextlib.ExitStack() as undo:
            for name, layer in self.layers.items():
                layer.base_layer = decoder.get_submodule(name)
                undo.callback(decoder.set_submodule, name, layer.base_layer)
                decoder.set_submodule(name, layer)
            yield


@dataclasses.dataclass(frozen=True)
class _Update:
    """What one adapter adds to one layer: `up` @ `down`."""

    choice: int
    down: torch.Tensor
    up: torch.Tensor

    @classmethod
    def of(cls, choice: int, layer: Any) -> "_Update":
        """Normalizes B's columns, and moves their norms into A.

        Adapters share the scale of each row of B, so a weak adapter would otherwise get few quantization levels.
        """
        (key,) = layer.lora_A
        down, up = layer.lora_A[key].weight.detach(), layer.lora_B[key].weight.detach()
        sizes = up.norm(dim=0)
        return cls(choice, down * (sizes * layer.scaling[key])[:, None], up / sizes.where(sizes > 0, 1))


class Updates:
    """The updates of all the adapters, by module."""

    def __init__(self, adapters: Sequence[Adapter]) -> None:
        self.choices = len(adapters) + 1
        self._names = [adapter.name for adapter in adapters]
        self._by_module: dict[str, list[_Update]] = collections.defaultdict(list)
        for choice, adapter in enumerate(adapters, 1):
            for name, layer in adapter.layers.items():
                self._by_module[name].append(_Update.of(choice, layer))

    def of(self, module: str) -> Sequence[_Update]:
        return self._by_module.get(module, ())

    def expect_linears(self, graph: torch.fx.Graph) -> None:
        """Refuses an adapted module that is not traced as a linear layer, since it would silently lose its adapters."""
        running = {module_of(node)[0] for node in graph.nodes}
        linears = {module_of(node)[0] for node in graph.find_nodes(op="call_function", target=markers.linear)}
        for module in sorted(self._by_module.keys() & running - linears):
            name = self._names[self.of(module)[0].choice - 1]
            raise Error(f"the adapter {name!r} changes {module}, which is not a plain linear layer; {MERGE_INSTEAD}")

    def added(self, module: str, choice: int, x: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
        """Adds one adapter's update to the base's `result` for `x`, in PyTorch."""
        for update in self.of(module):
            if update.choice == choice:
                return result + functional.linear(functional.linear(x, update.down), update.up)
        return result


class GraphUpdates:
    """Adds the adapters' updates to one graph, which has `choice` as an input."""

    def __init__(self, g: Builder, updates: Updates, matrices: layers.Matrices, choice: Value) -> None:
        self._g, self._updates, self._matrices, self._choice = g, updates, matrices, choice
        self._gates: dict[tuple[int, ...], Value] = {}
        self.modules: set[str] = set()

    def add(self, x: Value, modules: Sequence[str], results: Sequence[Value]) -> list[Value]:
        """Adds the updates to the `results` of layers that read the same `x`. The layers share one matmul with A."""
        g, by_layer = self._g, [self._updates.of(module) for module in modules]
        every = [update for item in by_layer for update in item]
        if not every:
            return list(results)
        gates = self._gates_for(tuple(update.choice for update in every for _ in range(len(update.down))))
        name = f"{layers.joined_name(modules)}_lora"
        self.modules.add(name)
        adapted, first = [], 0
        with g.in_module(name):
            gated = self._linear(x, ("down", *modules), [update.down for update in every], 0) * gates
            for module, updates, result in zip(modules, by_layer, results, strict=True):
                ups, rank = [update.up for update in updates], sum(len(update.down) for update in updates)
                adapted.append(
                    result + self._linear(gated.slice(-1, first, rank), ("up", module), ups, 1) if updates else result
                )
                first += rank
        return adapted

    def _gates_for(self, owners: tuple[int, ...]) -> Value:
        if owners not in self._gates:
            with self._g.in_module(GATES):
                is_chosen = self._choice.apply("eq", self._g.constant(torch.tensor(owners)))
                self._gates[owners] = is_chosen.to(torch.float32)
        return self._gates[owners]

    def _linear(self, x: Value, key: tuple[str, ...], parts: Sequence[torch.Tensor], axis: int) -> Value:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        weight = self._matrices.stored(self._g, key, shape, lambda: np.concatenate(parts, axis))
        return x.apply("linear", weight, layers.bias_of(self._g, None, shape[0]))

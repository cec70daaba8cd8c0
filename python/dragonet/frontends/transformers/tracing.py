"""Traces a causal model from tokens to logits, with markers where Dragonet takes over.

It uses `make_fx`, the tracer underneath torch.export, which needs under a third of export's time on a deep model.
"""

import contextlib
import dataclasses
import functools
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode, is_fake
from torch.fx.experimental import proxy_tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _python_dispatch
from torch.utils import _pytree as pytree

from ..._core import Error
from ..torch.converters import find_converter
from ..torch.export import summarize
from . import markers
from .extensions import IMPLEMENTATION, TRACING, Cache, OwnAttentionError, Tracing
from .weights import LazyWeight

_MODELS = str(Path(transformers.__file__).parent / "models")

Types = Sequence[tuple[torch.dtype, Sequence[int]]]


@dataclasses.dataclass(frozen=True)
class RecurrentState:
    layer: int
    kind: str  # "conv" or "recurrent".
    index: int
    shape: torch.Size

    @property
    def name(self) -> str:
        return f"layers.{self.layer}.{self.kind}_state" + (f".{self.index}" if self.index else "")

    def put_in(self, cache: Any, value: torch.Tensor) -> None:
        layer = cache.layers[self.layer]
        getattr(layer, f"{self.kind}_states")[self.index] = value
        getattr(layer, f"is_{self.kind}_states_initialized")[self.index] = layer.has_previous_state[self.index] = True
        layer.cumulative_length_linear = torch.zeros((), dtype=torch.int64)
        if self.kind == "conv":
            layer.conv_kernel_size[self.index] = self.shape[-1]

    def value_in(self, cache: Any) -> torch.Tensor:
        value: torch.Tensor = getattr(cache.layers[self.layer], f"{self.kind}_states")[self.index]
        return value


@dataclasses.dataclass(frozen=True)
class Trace:
    """A traced model, for `length` tokens.

    Its inputs are the tokens, their position, `source_inputs` inputs or results of an encoder, and the recurrent
    states. Its outputs are the logits and the new recurrent states.
    """

    module: torch.fx.GraphModule
    length: int
    recurrent_modules: set[str]
    source_inputs: int = 0


def _name_new_nodes(origin: Mapping[str, Any]) -> None:
    mode = proxy_tensor.get_proxy_mode()
    newest: Iterator[torch.fx.Node] = reversed(mode.tracer.graph.nodes if mode else [])
    for node in itertools.takewhile(lambda node: "nn_module_stack" not in node.meta, newest):
        node.meta.update({key: origin.get(key) for key in ("nn_module_stack", "stack_trace")})


class _Replay(torch.fx.Interpreter):
    """Replays a trace while another is recorded, and gives the new nodes the modules and source lines of the old."""

    def run_node(self, n: torch.fx.Node) -> Any:
        result = super().run_node(n)
        _name_new_nodes(n.meta)
        return result


def _make_fx(call: Any, shapes: Types) -> torch.fx.GraphModule:
    """Traces `call` to a graph without in-place operators."""

    def trace(function: Any) -> torch.fx.GraphModule:
        with FakeTensorMode(allow_non_fake_inputs=True):
            inputs = [torch.empty(shape, dtype=dtype) for dtype, shape in shapes]
        return proxy_tensor.make_fx(function, _decompositions(), "fake", _allow_non_fake_inputs=True)(*inputs)

    module = trace(call)
    if any(
        isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable for node in module.graph.nodes
    ):
        return trace(torch.func.functionalize(lambda *inputs: _Replay(module).run(*inputs)))
    return module


class _Recorder(TorchFunctionMode):
    """Replaces each use of a weight by a marker, and records each node's module and source line."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__()
        self._tracing = tracing

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self._call(function, args, kwargs or {})
        _name_new_nodes({"nn_module_stack": {"": (self._tracing.modules[-1], "")}, "stack_trace": _line_in_model()})
        return result

    def _call(self, function: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        number = self._tracing.number
        # In an encoder, what does not depend on the input is computed eagerly, since models branch on it or bucket it.
        if self._tracing.in_encoder and not any(map(is_fake, pytree.tree_leaves((args, kwargs)))):
            with _python_dispatch._disable_current_modes():
                return function(*args, **kwargs)
        if function is functional.linear and isinstance(args[1], LazyWeight):
            bias = args[2] if len(args) > 2 else kwargs.get("bias")
            return markers.linear(args[0], len(args[1]), number(args[1]), False, bias)
        if function is torch.addmm and isinstance(args[2], LazyWeight) and not kwargs:
            return markers.linear(args[1], args[2].shape[1], number(args[2]), True, args[0])
        if function is functional.embedding and isinstance(args[1], LazyWeight):
            return markers.lookup(args[0], args[1].shape[1], number(args[1]))
        return function(*args, **kwargs)


def _line_in_model() -> str:
    frame: Any = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith(_MODELS):
        frame = frame.f_back
    return f'File "{frame.f_code.co_filename}", line {frame.f_lineno}' if frame else ""


@functools.cache
def _decompositions() -> dict[Any, Any]:
    table = {**torch._decomp.decomposition_table, **torch._decomp.core_aten_decompositions()}
    functional_ops = [op for op in table if isinstance(op, torch._ops.OpOverload) and not op._schema.is_mutable]
    return {op: table[op] for op in functional_ops if not find_converter(op)}


class Tracer:
    def __init__(self, model: Any, context: int, slots: int) -> None:
        self._model, self._context, self._slots = model, context, slots
        self.weights: list[LazyWeight] = []
        self._has_own_attention = not model._can_set_attn_implementation()
        self._hides_position = False
        decoder = next(name for name, module in model.named_modules() if module is model.get_decoder())
        self._names = {module: f"{name}.".removeprefix(f"{decoder}.")[:-1] for name, module in model.named_modules()}
        self.states: list[RecurrentState] = []
        if any(transformers.DynamicCache(config=model.config).is_linear):
            self.states = self._find_recurrent_states()

    def _find_recurrent_states(self) -> list[RecurrentState]:
        """Traces a first call, in which the library creates the recurrent states."""
        caches: list[Any] = []

        def first_call(tokens: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
            caches.append(Cache(self._model.config, position))
            return self._logits(tokens, position, caches[-1])

        self._trace(first_call, 2, [], 1)
        return [
            RecurrentState(number, kind, index, value.shape)
            for number, layer in enumerate(caches[-1].layers)
            for kind in ("conv", "recurrent")
            for index, value in getattr(layer, f"{kind}_states", {}).items()
            if value is not None
        ]

    def trace(self, length: int, head_step: int = 1) -> Trace:
        """Traces the model on `length` tokens. The head gets only one token in every `head_step`."""

        def call(tokens: torch.Tensor, position: torch.Tensor, *values: torch.Tensor) -> list[torch.Tensor]:
            cache = Cache(self._model.config, position)
            for state, value in zip(self.states, values, strict=True):
                state.put_in(cache, value.clone())
            return [self._logits(tokens, position, cache), *(state.value_in(cache) for state in self.states)]

        return self._trace(call, length, [state.shape for state in self.states], head_step)

    def trace_encoder(self, call: Any, types: Types) -> torch.fx.GraphModule:
        """Traces a part of the model that keeps no cache."""
        tracing = Tracing(self._context, self._slots, self.weights, False, False, in_encoder=True)
        try:
            return self._record(call, types, tracing)
        except (Error, MemoryError):
            raise
        except Exception as error:
            raise Error(f"PyTorch cannot trace it: {summarize(error)}") from error

    def _positions(self, tokens: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        # A chunk's padding may reach beyond the context, but a table of position embeddings does not.
        return (position + torch.arange(len(tokens))).clamp(max=self._context - 1)[None]

    def _logits(self, tokens: torch.Tensor, position: torch.Tensor, cache: Cache) -> torch.Tensor:
        positions = self._positions(tokens, position)
        logits: torch.Tensor = self._model(
            tokens[None], position_ids=positions, past_key_values=cache, use_cache=True, return_dict=True
        ).logits
        return logits

    def _record(self, call: Any, types: Types, tracing: Tracing, head_step: int = 1) -> torch.fx.GraphModule:
        def recorded(*inputs: torch.Tensor) -> Any:
            with _Recorder(tracing):
                return call(*inputs)

        with torch.no_grad(), self._prepared(tracing, head_step):
            return _make_fx(recorded, types)

    def _trace(self, call: Any, length: int, shapes: list[torch.Size], head_step: int) -> Trace:
        tracing = Tracing(self._context, self._slots, self.weights, self._has_own_attention, self._hides_position)
        types = [(torch.int64, [length]), (torch.int64, []), *((torch.float32, shape) for shape in shapes)]
        try:
            module = self._record(call, types, tracing, head_step)
        except OwnAttentionError:
            self._has_own_attention = True
            return self._trace(call, length, shapes, head_step)
        except (Error, MemoryError):
            raise
        except Exception as error:
            # Some models size a tensor by the cache's length, only to recompute the positions that they were given.
            if isinstance(error, DataDependentOutputException) and not self._hides_position:
                self._hides_position = True
                return self._trace(call, length, shapes, head_step)
            raise Error(f"PyTorch cannot trace it with a cache of a fixed size: {summarize(error)}") from error
        if not tracing.caches and not any(transformers.DynamicCache(config=self._model.config).is_linear):
            raise Error(
                "it keeps nothing in the cache of transformers, so it is not a causal decoder; use dragonet.compile"
            )
        for owner, name in self._names.items():
            if any(map(is_fake, [*vars(owner).values(), *owner.buffers(recurse=False)])):
                raise Error(
                    f"its module {name} keeps state outside the cache of transformers, where Dragonet cannot follow it"
                )
        return Trace(module, length, tracing.recurrent_modules)

    @contextlib.contextmanager
    def _prepared(self, tracing: Tracing, head_step: int) -> Iterator[None]:
        """Installs Dragonet's extensions and hooks in the model for the duration of the block."""
        model = self._model

        def mark_embedded(module: torch.nn.Module, inputs: Any, rows: torch.Tensor) -> Any:
            return rows if tracing.in_encoder else markers.embedded(rows)

        with contextlib.ExitStack() as undo:
            undo.callback(TRACING.reset, TRACING.set(tracing))
            # The library passes the setting on to submodels, except those that hold a copy of the model's own config.
            for part in model.modules():
                if isinstance(part, transformers.PreTrainedModel) and type(part.config) is type(model.config):
                    undo.callback(part.set_attn_implementation, "eager")
                    part.set_attn_implementation("eager" if tracing.has_own_attention else IMPLEMENTATION)
            undo.callback(model.set_experts_implementation, "eager")
            model.set_experts_implementation(IMPLEMENTATION)
            for module, name in self._names.items():
                undo.enter_context(module.register_forward_pre_hook(lambda *_, name=name: tracing.modules.append(name)))
                if isinstance(module, torch.nn.Embedding):
                    undo.enter_context(module.register_forward_hook(mark_embedded))
                undo.enter_context(module.register_forward_hook(lambda *_: tracing.modules.__delitem__(-1)))
                if hasattr(module, "rope_type"):
                    # Dynamic RoPE changes its frequencies only beyond a length that the context never exceeds.
                    undo.callback(setattr, module, "rope_type", kind := module.rope_type)
                    module.rope_type = "default" if isinstance(kind, str) else dict.fromkeys(kind, "default")
            head = model.get_output_embeddings()
            undo.enter_context(head.register_forward_pre_hook(lambda _, x: markers.hidden(x[0][:, ::head_step])))
            yield

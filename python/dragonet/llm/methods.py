"""The decoder as the compiler's model: the two methods that the runtime calls, and a graph to calibrate on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core
from ..compiler import Source
from . import decoder
from .architectures import Architecture
from .checkpoint import Checkpoint
from .decoder import Decoder
from .writer import Value

# How many tokens run together. The NPU compiles each graph whole, and works on 32 rows at a time.
_LENGTHS = {"cpu": (1, 16, 64), "accelerators": (1, 32)}
_LAYERS, _HEAD = 0, 1


def _signature(name: str, inputs: Mapping[str, Value], output: Value, varying: Sequence[str] = ()) -> dict[str, Any]:
    def port(name: str, value: Value) -> dict[str, Any]:
        kind = {"dtype": value.dtype, "shape": list(value.shape)}
        return {"name": name, "type": kind, "extents": [{"axis": 0}] * (name in varying)}

    tensor = {"kind": "tensor"}
    return {
        "name": name,
        "inputs": [port(*item) for item in inputs.items()],
        "outputs": [port("output", output)],
        "structure": {
            "inputs": {"kind": "dict", "keys": list(inputs), "items": [tensor] * len(inputs)},
            "outputs": tensor,
        },
    }


def build(
    checkpoint: Checkpoint,
    shape: Architecture,
    facts: Mapping[str, Any],
    *,
    audiences: Sequence[str],
    cache: str,
    calibration: npt.NDArray[np.int64],
) -> Source:
    """`calibration` has a stretch of tokens in each row."""
    model, modules = _core.Model(), set()
    # The last chunk's padding may reach beyond the context.
    slots = facts["context"] + max(_LENGTHS[audience][-1] for audience in audiences)
    caches = decoder.cache_types(shape, cache, slots)
    zeros = {str(kind): np.zeros(kind[1], kind[0]) for kind in caches.values()}
    for name, kind in caches.items():
        model.add_state(name, zeros[str(kind)])

    def add(g: Decoder, outputs: Sequence[Value], example: Sequence[Any], **about: Any) -> None:
        modules.update(g.modules)
        model.add_method(g.graph, [value.index for value in outputs], about, example, [], [])

    signatures: list[dict[str, Any]] = [{}, {}]
    states = list(range(len(caches)))
    for audience in audiences:
        for length in _LENGTHS[audience]:
            g = Decoder(checkpoint, shape)
            inputs = {"tokens": g.input("int64", [length]), "position": g.input("int64", [])}
            g.caches = {name: g.input(*kind) for name, kind in caches.items()}
            hidden = g.layers(*inputs.values())
            example = [np.resize(calibration[-1], length), np.array(0, np.int64)]
            about = {"audience": audience, "listed": True, "states_read": states, "states_written": states}
            add(g, [hidden, *g.caches.values()], example, signature=_LAYERS, **about)
            signatures[_LAYERS] = _signature("layers", inputs, hidden, ["tokens", "output"])

    g = Decoder(checkpoint, shape)
    hidden = g.input("float32", [1, shape.width])
    logits = g.head(hidden)
    add(g, [logits], [np.random.default_rng(0).standard_normal(hidden.shape, np.float32)], signature=_HEAD)
    signatures[_HEAD] = _signature("head", {"hidden": hidden}, logits)

    g = Decoder(checkpoint, shape)
    tokens = g.input("int64", calibration.shape[1:])
    g.caches = {name: g.constant(np.zeros(kind[1])) for name, kind in decoder.cache_types(shape, "float32", 1).items()}
    hidden = g.layers(tokens, g.constant(0, "int64"))
    # A quarter of the tokens show enough of the head, whose results are large.
    some = g.op("slice", hidden, axis=0, length=(tokens.shape[0] + 3) // 4, step=4)
    add(g, [g.head(some)], [], signature=_LAYERS, audience="calibration")

    model.describe(signatures, {})
    # A lookup reads a few rows of a mapped table, and a position's angles need fp32.
    on_cpu = [decoder.EMBEDDING, decoder.ROTARY, decoder.CACHE_ROUNDING]
    model.set_language_model(facts, {"on_cpu": on_cpu, "sensitive": [decoder.HEAD]})
    return Source(model, modules, calibration=[(_LAYERS, [[row] for row in calibration])], is_language_model=True)

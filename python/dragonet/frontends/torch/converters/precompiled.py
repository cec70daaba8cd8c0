"""Carries a graph that another tool compiled through torch.export."""

import json
from collections.abc import Sequence

import torch

from ..builder import DTYPES, Builder, Value
from .registry import converts


@torch.library.custom_op("dragonet::precompiled", mutates_args=())
def precompiled(code: torch.Tensor, inputs: Sequence[torch.Tensor], attributes: str) -> list[torch.Tensor]:
    """PyTorch cannot run it, and gives zeros. `attributes` are those of compiler/assemble/precompiled.h, as JSON."""
    return _results(code, inputs, attributes)


def _results(code: torch.Tensor, inputs: Sequence[torch.Tensor], attributes: str) -> list[torch.Tensor]:
    return [code.new_zeros(own["shape"], dtype=DTYPES[own["dtype"]]) for own in json.loads(attributes)["results"]]


precompiled.register_fake(_results)


@converts("dragonet::precompiled")
def convert(g: Builder, code: Value, inputs: Sequence[Value], attributes: str) -> list[Value]:
    results = g.graph.add_precompiled(code.constant, json.loads(attributes), [value.index for value in inputs])
    return [Value(g, index, DTYPES[dtype], shape, dynamic) for index, dtype, shape, dynamic in results]

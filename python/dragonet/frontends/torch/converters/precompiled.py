"""Carries a graph that another tool has compiled through torch.export."""

import json
from collections.abc import Sequence

import torch

from ..builder import DTYPES, Builder, Value
from .registry import converts


@torch.library.custom_op("dragonet::precompiled", mutates_args=())
def precompiled(code: torch.Tensor, inputs: Sequence[torch.Tensor], attributes: str) -> list[torch.Tensor]:
    """Returns zeros, since PyTorch cannot run the code. `attributes` is JSON, as in compiler/assemble/precompiled.h."""
    return _results(code, inputs, attributes)


def _results(code: torch.Tensor, inputs: Sequence[torch.Tensor], attributes: str) -> list[torch.Tensor]:
    return [code.new_zeros(item["shape"], dtype=DTYPES[item["dtype"]]) for item in json.loads(attributes)["results"]]


precompiled.register_fake(_results)


@converts("dragonet::precompiled")
def convert(g: Builder, code: Value, inputs: Sequence[Value], attributes: str) -> list[Value]:
    results = g.graph.add_precompiled(code.constant, json.loads(attributes), [value.index for value in inputs])
    return [Value(g, index, DTYPES[dtype], shape, dynamic) for index, dtype, shape, dynamic in results]

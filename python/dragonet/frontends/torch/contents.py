"""Compares, saves and restores the contents of single values, such as tensors, arrays and random generators."""

import copy
import dataclasses
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

# Values of these types are immutable, and refer to no other value.
ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})


def identity(tensor: torch.Tensor) -> object:
    """Returns a key that is equal for two tensors if they have the same memory, dtype and shape."""
    return (tensor.data_ptr() or id(tensor), tensor.dtype, tuple(tensor.shape))


def is_dense(value: object) -> bool:
    """Whether a value is an ordinary strided tensor that holds data."""
    return (
        isinstance(value, torch.Tensor)
        and type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_meta or value.is_nested or value.is_quantized)
    )


def equal_values(a: Any, b: Any) -> bool:
    """Compares numbers, arrays and containers of them by value, and anything else by identity."""

    def equal_leaves(x: Any, y: Any) -> bool:
        if is_dense(x) and is_dense(y):
            return x.shape == y.shape and (torch.equal(x, y) or bool(((x == y) | ((x != x) & (y != y))).all()))
        if isinstance(x, np.ndarray | np.generic) and isinstance(y, np.ndarray | np.generic):
            return x.shape == y.shape and x.tobytes() == y.tobytes()
        by_value = type(x) in ATOMS or isinstance(x, set | bytearray | torch.Size | torch.device)
        return x is y or (by_value and type(x) is type(y) and bool(x == y))

    (leaves, shape), (others, other_shape) = pytree.tree_flatten(a), pytree.tree_flatten(b)
    return bool(shape == other_shape) and all(map(equal_leaves, leaves, others))


@dataclasses.dataclass(frozen=True)
class Content:
    """The saved contents of a mutable value that is not a container, with functions to read and write them."""

    read: Callable[[], Any]
    write: Callable[[Any], Any]
    saved: Any
    memory: torch.Tensor | None = None  # A tensor's original memory, which assigning to its `data` replaces.

    @staticmethod
    def of(read: Callable[[], Any], write: Callable[[Any], Any]) -> "Content":
        return Content(read, write, copy.deepcopy(read()))

    def has_changed(self, by_value: bool = True) -> bool:
        now = self.read()
        is_replaced = not by_value and self.memory is not None and identity(now) != identity(self.memory)
        return is_replaced or not equal_values(self.saved, now)


def tensor_content(tensor: torch.Tensor) -> Content:
    # Assigning to `data` gives the tensor new memory, but a graph's state is identified by the original memory.
    memory = tensor.data

    def write(saved: torch.Tensor) -> None:
        with torch.inference_mode(memory.is_inference()):
            if not equal_values(memory, saved):
                memory.copy_(saved)
            if (tensor.data_ptr(), tensor.shape) != (memory.data_ptr(), memory.shape):
                tensor.data = memory

    return Content(lambda: tensor.data, write, memory.clone(), memory if memory.numel() else None)


def content_of(value: Any) -> Content | None:
    if isinstance(value, np.ndarray) and value.flags.writeable and not isinstance(value, np.memmap):
        return Content(lambda: value, lambda saved: np.copyto(value, saved), value.copy())
    if isinstance(value, set):
        return Content(lambda: value, lambda saved: value.symmetric_difference_update(value ^ saved), set(value))
    if isinstance(value, bytearray):
        return Content.of(lambda: value, lambda saved: value.__setitem__(slice(None), saved))
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return Content.of(value.getstate, value.setstate)
    if isinstance(value, np.random.RandomState | torch.Generator):
        return Content.of(value.get_state, value.set_state)
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return Content.of(lambda: bits.state, lambda saved: setattr(bits, "state", saved))
    return None

"""The user's calibration inputs: checked once, and kept in a temporary file for the compiler's passes over them."""

import contextlib
import dataclasses
import math
import operator
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Any

import numpy as np
import torch

from ..._core import Error
from ...cautions import AccuracyWarning, warn
from . import boundary
from .export import Call, ExportedMethod, as_call

_EXAMPLE = "a list of input tuples such as [(x1,), (x2,)]"
# Steps that reach this far leave the usual input about two of 8 bits.
_MOST_TIMES_USUAL = 64


@dataclasses.dataclass(frozen=True)
class NamedCall:
    """An input that errors name by its file."""

    name: str
    call: Call


class StoredCalls:
    """Each call's tensors, in the method's order."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.sizes: list[list[float]] = []  # The root mean square of each call's tensors; NaN for those of integers.
        self._calls: list[tuple[int, list[tuple[torch.dtype, torch.Size]]]] = []

    def append(self, tensors: Sequence[torch.Tensor]) -> None:
        self._calls.append((self._file.seek(0, 2), [(tensor.dtype, tensor.shape) for tensor in tensors]))
        self.sizes.append([_size_of(tensor) for tensor in tensors])
        try:
            for tensor in tensors:
                self._file.write(_bytes_of(tensor).data)
            self._file.flush()
        except OSError as error:
            raise Error(
                f"cannot keep the calibration inputs in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR"
            ) from None

    def __len__(self) -> int:
        return len(self._calls)

    def __getitem__(self, index: int) -> list[torch.Tensor]:
        start, types = self._calls[index]
        self._file.seek(start)
        tensors = [torch.empty(shape, dtype=dtype, device="cpu") for dtype, shape in types]
        for tensor in tensors:
            self._file.readinto(_bytes_of(tensor).data)  # type: ignore[attr-defined]
        return tensors


def _size_of(tensor: torch.Tensor) -> float:
    if not tensor.is_floating_point() or not tensor.numel():
        return math.nan
    # The huge values of an additive mask are no part of its range.
    return float(tensor.where(tensor > -1e4, 0).double().square().mean().sqrt())


def _bytes_of(tensor: torch.Tensor) -> "np.ndarray[Any, Any]":
    return tensor.view(-1).view(torch.uint8).numpy() if tensor.numel() else np.empty(0, np.uint8)


def _as_call(item: Any, method: ExportedMethod) -> Call:
    if isinstance(item, NamedCall):
        return item.call
    if not isinstance(item, Mapping):
        return as_call(item, None)
    # A dict is keyword inputs, unless the method takes just that dict.
    names = boundary.input_nesting(method.program)["keys"]
    return as_call((item,), None) if len(names) == 1 and names[0] not in item else as_call(None, item)


def _tensors(item: Any, method: ExportedMethod) -> list[torch.Tensor]:
    call = _as_call(item, method)
    failures = []
    for version in (method, *method.listed):
        try:
            inputs = boundary.flat_inputs(version.program, method.name, call, "calibration")
        except Error as error:
            failures.append(error)
            continue
        nodes = boundary.user_inputs(version.program)
        examples = boundary.flat_inputs(version.program, method.name, version.example) if version.example else inputs
        for node, value, example in zip(nodes, inputs, examples, strict=True):
            expect_finite(node.name, value, example)
        given = zip(nodes, inputs, strict=True)
        return [boundary.as_tensor(value) for node, value in given if boundary.is_variable(node.meta.get("val"))]
    raise failures[0]


def expect_finite(name: str, value: Any, example: Any) -> None:
    if not isinstance(value, torch.Tensor) or not (value.is_floating_point() or value.is_complex()):
        return
    # An additive mask holds infinities by design.
    if value.isnan().any() or (value.isinf().any() and (example is value or not example.isinf().any())):
        found = "NaN" if value.isnan().any() else "infinity, and the example does not"
        raise Error(f"'{name}' holds {found}; leave that input out, or mend what prepares it")


def _expect_alike(stored: StoredCalls, labels: Sequence[object], method: str) -> None:
    sizes = np.array(stored.sizes)
    if sizes.size and not sizes.any():
        raise Error(f"the calibration for {method} holds nothing but zeros, which give no range; pass real inputs")
    for column in sizes.T:
        usual = np.median(column)
        if 0 < usual * _MOST_TIMES_USUAL < column.max():
            warn(
                f"Calibration input {labels[column.argmax()]} is {column.max() / usual:.0f} times the usual size, "
                "so it will set the ranges and the SQNR for all. Leave it out unless real inputs are like it.",
                AccuracyWarning,
            )
            return


def store_calls(
    items: Any,
    method: str,
    tensors_of: Callable[[Any], list[torch.Tensor]],
    files: contextlib.ExitStack,
    advance: Callable[[float], None],
) -> StoredCalls:
    """`tensors_of` checks one item, and gives its tensors in the method's order."""
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise Error(f"calibration must be {_EXAMPLE}, or any iterable of them, not {type(items).__name__}")
    stored = StoredCalls(files.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115 (`files` closes it)
    total = operator.length_hint(items)
    labels: list[object] = []
    for index, item in enumerate(items):
        labels.append(item.name if isinstance(item, NamedCall) else index)
        try:
            stored.append(tensors_of(item))
        except Error as error:
            raise Error(f"calibration input {labels[-1]}: {error}") from None
        advance(min(index / total, 1) if total else 0)
    if not stored:
        raise Error(f"the calibration for {method} is empty; give {_EXAMPLE}, and note that a generator runs only once")
    _expect_alike(stored, labels, method)
    return stored


def store_calibration(
    calibration: Any, methods: Sequence[ExportedMethod], files: contextlib.ExitStack, advance: Callable[[float], None]
) -> list[tuple[int, StoredCalls]]:
    """By the position of each method that has any. `files` closes them."""
    names = [method.name for method in methods]
    if not isinstance(calibration, Mapping) and len(methods) == 1:
        calibration = {names[0]: calibration}
    if not isinstance(calibration, Mapping) or not calibration or not set(calibration) <= set(names):
        raise Error(f"calibration must be a dict whose keys are among {names}, each with {_EXAMPLE}")

    def store(method: ExportedMethod) -> StoredCalls:
        return store_calls(calibration[method.name], method.name, lambda item: _tensors(item, method), files, advance)

    return [(index, store(method)) for index, method in enumerate(methods) if method.name in calibration]

"""Checks the user's calibration inputs once, and keeps them in a temporary file for the compiler to read repeatedly."""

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
# A range that is 2^6 times too wide leaves a typical input about 2 of its 8 bits.
_MOST_TIMES_USUAL = 64


@dataclasses.dataclass(frozen=True)
class NamedCall:
    """A calibration input with the name of its file, which errors then show."""

    name: str
    call: Call


class StoredCalls:
    """A sequence of calls, kept in a file. Each call is a list of tensors in the order of the method's inputs."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        # The root mean square of each tensor of each call, or NaN for an integer tensor.
        self.magnitudes: list[list[float]] = []
        self._calls: list[tuple[int, list[tuple[torch.dtype, torch.Size]]]] = []

    def append(self, tensors: Sequence[torch.Tensor]) -> None:
        self._calls.append((self._file.seek(0, 2), [(tensor.dtype, tensor.shape) for tensor in tensors]))
        self.magnitudes.append([_root_mean_square(tensor) for tensor in tensors])
        try:
            for tensor in tensors:
                self._file.write(_bytes_of(tensor).data)
            self._file.flush()
        except OSError as error:
            raise Error(
                f"cannot write the calibration inputs to {tempfile.gettempdir()}: {error.strerror}; set TMPDIR to "
                "another folder"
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


def _root_mean_square(tensor: torch.Tensor) -> float:
    if not tensor.is_floating_point() or not tensor.numel():
        return math.nan
    # The hugely negative values of an additive mask do not count towards its range.
    return float(tensor.where(tensor > -1e4, 0).double().square().mean().sqrt())


def _bytes_of(tensor: torch.Tensor) -> "np.ndarray[Any, Any]":
    return tensor.view(-1).view(torch.uint8).numpy() if tensor.numel() else np.empty(0, np.uint8)


def _as_call(item: Any, method: ExportedMethod) -> Call:
    if isinstance(item, NamedCall):
        return item.call
    if not isinstance(item, Mapping):
        return as_call(item, None)
    # A dict holds keyword inputs, unless the dict itself is the method's only input.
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
    """Refuses an input that holds NaN, or that holds infinity where the example does not."""
    if not isinstance(value, torch.Tensor) or not (value.is_floating_point() or value.is_complex()):
        return
    # An additive mask holds infinities by design.
    if value.isnan().any() or (value.isinf().any() and (example is value or not example.isinf().any())):
        found = "NaN" if value.isnan().any() else "infinity, and the example does not"
        raise Error(f"'{name}' holds {found}; leave that input out, or fix the code that prepares it")


def _expect_usable_ranges(stored: StoredCalls, labels: Sequence[object], method: str) -> None:
    """Refuses calibration that is all zeros, and warns of an input that is far larger than the median."""
    magnitudes = np.array(stored.magnitudes)
    if magnitudes.size and not magnitudes.any():
        raise Error(
            f"the calibration for {method} holds nothing but zeros, so no range can be measured; pass real inputs"
        )
    for column in magnitudes.T:
        usual = np.median(column)
        if 0 < usual * _MOST_TIMES_USUAL < column.max():
            warn(
                f"Calibration input {labels[column.argmax()]} is {column.max() / usual:.0f} times the usual size, so "
                "it will dominate the quantization ranges and the reported SQNR. Leave it out unless real inputs are "
                "like it.",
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
    """Checks and stores one method's calibration. `tensors_of` checks an item, and returns its tensors in order."""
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
    _expect_usable_ranges(stored, labels, method)
    return stored


def store_calibration(
    calibration: Any, methods: Sequence[ExportedMethod], files: contextlib.ExitStack, advance: Callable[[float], None]
) -> list[tuple[int, StoredCalls]]:
    """Returns (method index, stored calls) for each method that has calibration. `files` closes the temporary files."""
    names = [method.name for method in methods]
    if not isinstance(calibration, Mapping) and len(methods) == 1:
        calibration = {names[0]: calibration}
    if not isinstance(calibration, Mapping) or not calibration or not set(calibration) <= set(names):
        raise Error(f"calibration must be a dict whose keys are among {names}, each with {_EXAMPLE}")

    def store(method: ExportedMethod) -> StoredCalls:
        return store_calls(calibration[method.name], method.name, lambda item: _tensors(item, method), files, advance)

    return [(index, store(method)) for index, method in enumerate(methods) if method.name in calibration]

"""The compiler's measure of agreement, for PyTorch's tensors."""

from typing import Any

from . import _core


def _as_reals(tensor: Any) -> Any:
    if not tensor.is_complex():
        return tensor.resolve_neg()
    return tensor.resolve_conj().unsqueeze(-1).contiguous().view(tensor.dtype.to_real())


def agreement(expected: Any, actual: Any, is_mask: bool = False) -> tuple[float, float]:
    """Returns the SQNR in dB and the largest absolute error; see src/compiler/trial/accuracy.h."""
    want, got = (_as_reals(tensor.detach().cpu()).contiguous() for tensor in (expected, actual))
    return _core.agreement(want, got.to(want.dtype), is_mask)

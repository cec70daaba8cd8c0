"""Lets `torch.istft(..., length=x.shape[-1])` be traced for any length.

PyTorch's operator takes a plain integer there, so export would fix the signal's length at the example's.
"""

import contextlib
from typing import Any
from unittest import mock

import torch

_ISTFT = torch.istft
_LIBRARY = torch.library.Library("dragonet", "FRAGMENT")
_LIBRARY.define(
    "istft(Tensor input, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, bool center=True, "
    "bool normalized=False, bool? onesided=None, SymInt? length=None, bool return_complex=False) -> Tensor"
)


def _empty_signals(spectra: torch.Tensor, *settings: Any) -> torch.Tensor:
    # The dispatcher omits the last argument when it has its default value.
    length, return_complex = (*settings, False)[7:9]
    return spectra.new_empty(
        (*spectra.shape[:-2], length), dtype=spectra.dtype if return_complex else spectra.dtype.to_real()
    )


_LIBRARY.impl("istft", _ISTFT, "CPU")
_LIBRARY.impl("istft", _empty_signals, "Meta")


def _istft(*args: Any, **kwargs: Any) -> Any:
    varies = any(isinstance(length, torch.SymInt) for length in (*args[8:9], kwargs.get("length")))
    return (torch.ops.dragonet.istft if varies else _ISTFT)(*args, **kwargs)


def tracing_istft_lengths() -> contextlib.AbstractContextManager[Any]:
    return mock.patch.object(torch, "istft", _istft)

import math
from typing import Any

import numpy as np


def agreement(expected: Any, actual: Any) -> tuple[float, float]:
    """The signal-to-noise ratio in dB, and the largest error. A NaN or an infinity must be the same in both."""
    want, got = (tensor.detach().cpu().double().numpy() for tensor in (expected, actual))
    if want.shape != got.shape:
        return -math.inf, math.inf
    # A mask's huge values need only stay huge.
    hidden = (want <= -65504) & (got <= -4096)
    same = (want == got) | (np.isnan(want) & np.isnan(got)) | hidden
    if not (np.isfinite(want) & np.isfinite(got) | same).all():
        return -math.inf, math.inf
    errors = np.abs(want[~same] - got[~same])
    if not errors.size:
        return math.inf, 0.0
    with np.errstate(divide="ignore", over="ignore"):
        signal = np.square(want[np.isfinite(want) & ~hidden]).sum()
        return float(10 * np.log10(signal / np.square(errors).sum())), float(errors.max())

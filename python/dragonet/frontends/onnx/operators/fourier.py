"""Fourier transforms. ONNX's last axis has size 2 for complex numbers, and size 1 for real ones."""

import torch

from ...torch.builder import Dim, Value
from ...torch.converters import movement
from ..builder import FoldingBuilder
from ..nodes import Node, converts


def _transform(g: FoldingBuilder, x: Value, axis: int, length: Dim, inverse: bool, one_sided: bool) -> Value:
    if x.dtype != torch.float64:
        # Models divide one part by the other to get a phase, and in fp32 both parts cancel to 0 in a silent bin.
        return _transform(g, x.to(torch.float64), axis, length, inverse, one_sided).to(x.dtype)
    is_real = x.shape[-1] == 1
    taken = length // 2 + 1 if inverse and one_sided else length
    x = movement.constant_pad(g, x, [0, 0, *[0, 0] * (x.rank - 2 - axis), 0, taken - x.shape[axis]], 0)
    real = one_sided and (inverse or is_real)
    parts = [x.slice(-1, 0, 1)]
    if not real or inverse:
        parts.append(g.full(x.shape, 0, x.dtype) if is_real else x.slice(-1, 1, 1))
    halves = g.concat(parts, axis).squeeze(-1)
    result = halves.apply("fft", axis=axis, length=length, inverse=inverse, real=real, normalization=2 * inverse)
    if real and inverse:
        return result.reshape(*halves.shape[:axis], length, *halves.shape[axis + 1 :], 1)
    bins = length // 2 + 1 if real else length
    result = result.reshape(*halves.shape[:axis], 2, bins, *halves.shape[axis + 1 :]).move(axis, -1)
    return result.slice(axis, 0, length // 2 + 1) if one_sided and not real else result


@converts("DFT")
def dft(g: FoldingBuilder, node: Node, x: Value, length: Value | None = None, given: Value | None = None) -> Value:
    axis = x.axis(g.pinned(given, "the axis")[0] if given else node.get("axis", -2 if node.opset >= 20 else 1))
    inverse, one_sided = bool(node.get("inverse", 0)), bool(node.get("onesided", 0))
    usual = (x.shape[axis] - 1) * 2 if inverse and one_sided else x.shape[axis]
    points = g.dims(length, nonnegative=True)[0] if length else usual
    return _transform(g, x, axis, points, inverse, one_sided)


@converts("STFT")
def stft(
    g: FoldingBuilder, node: Node, x: Value, hop: Value, window: Value | None = None, length: Value | None = None
) -> Value:
    x = x if x.rank == 3 else x.unsqueeze(2)
    size = window.shape[0] if window else g.dims(length, nonnegative=True)[0] if length else x.shape[1]
    frames = movement.unfold(g, x, 1, size, g.dims(hop, nonnegative=True)[0]).move(-1, 2)
    frames = frames * window.unsqueeze(1) if window else frames
    return _transform(g, frames, 2, size, inverse=False, one_sided=bool(node.get("onesided", 1)))

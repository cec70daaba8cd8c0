"""Fourier transforms. PyTorch reduces all of torch.fft to three operators, each of which may span several axes."""

from collections.abc import Sequence

from ..builder import Builder, Dim, Value, smaller
from ..complex_values import Complex, as_complex
from .complex_numbers import bilinear
from .movement import constant_pad
from .registry import converts, fixed, in_fp32

# PyTorch's normalization modes: the result is divided by 1, by the square root of the length, or by the length.
_UNSCALED, _BY_ROOT, _BY_LENGTH = range(3)


def _from_halves(halves: Value, axis: int, length: Dim) -> Complex:
    """Splits a transform's result, which holds all its real parts and then all its imaginary parts along `axis`."""
    return Complex(halves.slice(axis, 0, length), halves.slice(axis, length, length))


def _transform(x: Value, axis: int, length: Dim, normalization: int, inverse: bool, real: bool) -> Value:
    shape = x.shape
    halves = x.g.concat([x.real, x.imag], axis) if isinstance(x, Complex) else x
    result = halves.apply(
        "fft", axis=x.axis(axis), length=length, inverse=inverse, real=real, normalization=normalization
    )
    points = length // 2 + 1 if real and not inverse else length
    shape[axis] = points if real and inverse else points * 2
    result.learn(shape)
    return result if real and inverse else _from_halves(result, axis, points)


def _with_negative_frequencies(spectrum: Value, axis: int, length: Dim) -> Value:
    """Completes a real signal's spectrum. Each negative frequency is the conjugate of the positive one."""
    count = (length - 1) // 2
    if count == 0:
        return spectrum
    result = spectrum.g.concat([spectrum, as_complex(spectrum.slice(axis, count, count, -1)).conjugate()], axis)
    shape = spectrum.shape
    shape[axis] = length
    result.learn(shape)
    return result


@converts("_fft_c2c")
def complex_fft(g: Builder, x: Value, axes: Sequence[int], normalization: int, forward: bool) -> Value:
    for axis in axes:
        x = _transform(x, axis, x.shape[axis], normalization, inverse=not forward, real=False)
    return x


@converts("_fft_r2c")
@in_fp32
def real_fft(g: Builder, x: Value, axes: Sequence[int], normalization: int, one_sided: bool) -> Value:
    *others, last = axes
    spectrum = _transform(x, last, x.shape[last], normalization, inverse=False, real=True)
    if not one_sided:
        spectrum = _with_negative_frequencies(spectrum, last, x.shape[last])
    return complex_fft(g, spectrum, others, normalization, forward=True)


@converts("_fft_c2r")
def inverse_real_fft(g: Builder, x: Value, axes: Sequence[int], normalization: int, length: Dim) -> Value:
    *others, last = axes
    x = complex_fft(g, x.slice(last, 0, length // 2 + 1), others, normalization, forward=False)
    return _transform(x, last, length, normalization, inverse=True, real=True)


def _centred_window(g: Builder, window: Value | None, size: Dim | None, length: int, like: Value) -> Value:
    size = length if size is None else size
    window = g.full([size], 1, like.dtype.to_real()) if window is None else window
    before = (length - size) // 2
    return constant_pad(g, window, [before, length - size - before], 0)


@converts("stft.default")
def stft(
    g: Builder,
    x: Value,
    length: Dim,
    hop: Dim | None,
    window_size: Dim | None,
    window: Value | None,
    normalized: bool,
    one_sided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None = None,
) -> Value:
    """If the frames are centred, torch.stft has already padded the signal."""
    length = fixed(length, "a frame's length in stft and istft")
    hop = length // 4 if hop is None else hop
    window = _centred_window(g, window, window_size, length, x)
    signals = x if x.rank == 2 else x.unsqueeze(0)
    if align_to_window and window_size is not None:
        margin = length - window_size
        signals = constant_pad(g, signals, [margin // 2, margin - margin // 2], 0)
    is_complex = x.dtype.is_complex or window.dtype.is_complex
    dtype = g.dtype.to_real()
    bins = length // 2 + 1

    def of_real(samples: Value, weights: Value) -> Value:
        normalization = _BY_ROOT if normalized else _UNSCALED
        halves = samples.to(dtype).apply("stft", weights, hop=hop, normalization=normalization)
        halves.learn([signals.shape[0], 2 * bins, (signals.shape[1] - length) // hop + 1])
        spectrum = _from_halves(halves, 1, bins)
        keeps_half = not is_complex if one_sided is None else one_sided
        return spectrum if keeps_half else _with_negative_frequencies(spectrum, 1, length)

    spectrum = bilinear(of_real, as_complex(signals), as_complex(window))
    result = as_complex(spectrum if x.rank == 2 else spectrum.squeeze(0))
    return result if g.dtype.is_complex else result.stored


@converts("istft", "dragonet::istft")
def istft(
    g: Builder,
    x: Value,
    length: Dim,
    hop: Dim | None,
    window_size: Dim | None,
    window: Value | None,
    center: bool,
    normalized: bool,
    one_sided: bool | None,
    samples: Dim | None,
    return_complex: bool,
) -> Value:
    length = fixed(length, "a frame's length in stft and istft")
    hop = length // 4 if hop is None else hop
    window = _centred_window(g, window, window_size, length, x)
    spectra = (x if x.rank == 3 else x.unsqueeze(0)).permute(0, 2, 1)
    batch, count, _ = spectra.shape
    normalization = _BY_ROOT if normalized else _BY_LENGTH
    if return_complex:
        frames = complex_fft(g, spectra, [2], normalization, forward=False)
    else:
        frames = inverse_real_fft(g, spectra, [2], normalization, length)

    covered = (count - 1) * hop + length
    start = length // 2 if center else 0
    wanted = covered - 2 * start if samples is None else samples
    kept = wanted if samples is None else smaller(wanted, covered - start)

    def overlapped(parts: Value, rows: Dim) -> Value:
        total = parts.apply("overlap_add", hop=hop)
        total.learn([rows, covered])
        return total.slice(1, start, kept)

    envelope = overlapped((window * window).expand(1, count, length), 1)
    if kept != 0:
        # PyTorch makes the same test, with the same threshold.
        least = envelope.apply("abs").reduce("amin", 0, 1)
        least.apply("ge", 1e-11).apply("assert", message="istft's windows must overlap at every sample")
    signals = overlapped(frames * window, batch) / envelope
    signals.learn([batch, kept])
    if kept is not wanted:
        signals = constant_pad(g, signals, [0, wanted - kept], 0)
    return signals if x.rank == 3 else signals.squeeze(0)

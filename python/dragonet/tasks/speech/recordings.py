"""Recordings as blocks of samples: from a file, which FFmpeg's libraries decode, or from a caller's arrays."""

import contextlib
import dataclasses
import io
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from ... import _core
from ..._core import Error
from ...runtime.arrays import is_tensor
from ...settings import path_text, whole_number

Block = npt.NDArray[Any]  # A contiguous array of [samples, channels].

_BLOCK_FRAMES = 65536
# A playlist would make FFmpeg open the other files or addresses that it names.
_ONLY_THIS_FILE = {"protocol_whitelist": "none"}


@dataclasses.dataclass(frozen=True)
class Recording:
    sample_rate: int
    channels: int
    blocks: Iterator[Block]

    def mono(self, sample_rate: int) -> Iterator[npt.NDArray[np.float32]]:
        """Yields blocks that the runtime has mixed to mono and resampled."""
        stream = _core.MonoStream.create(self.sample_rate, self.channels, sample_rate)
        return map(stream.advance, itertools.chain(self.blocks, [None]))


def _decoded_frames(container: Any, name: str) -> Iterator[Any]:
    """Skips packets that cannot be decoded, as players do.

    Those at the very end get no warning, since they are a tag or a recorder's unfinished last write.
    """
    import av

    is_damaged = has_begun = False
    for packet in container.demux(container.streams.best("audio")):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            is_damaged = has_begun
            continue
        if frames and is_damaged:
            warnings.warn(f"A part of {name} is damaged, and was left out.", stacklevel=1)
        has_begun |= bool(frames)
        is_damaged &= not frames
        yield from frames


def _float_blocks(first: Any, later: Iterator[Any]) -> Iterator[Block]:
    """Yields float blocks.

    Concatenated files may change their rate or channels, so all are converted to the first frame's.
    """
    import av

    frames = itertools.chain([first], later)
    for _, alike in itertools.groupby(frames, lambda own: (own.format.name, own.layout.name, own.sample_rate)):
        converter = av.AudioResampler("flt", first.layout, first.sample_rate)
        for frame in itertools.chain(alike, [None]):
            for converted in converter.resample(frame):
                yield converted.to_ndarray().reshape(converted.samples, -1)


@contextlib.contextmanager
def _open_file(source: Any) -> Iterator[Recording]:
    import av

    is_path = isinstance(source, str | os.PathLike)
    name = os.fspath(source) if is_path else "the recording"
    try:
        with contextlib.ExitStack() as stack:
            # Given a path, FFmpeg would take a colon in it for a protocol's.
            file = stack.enter_context(Path(path_text(source, "the recording")).open("rb")) if is_path else source
            if is_path and not file.peek(1):
                raise Error(f"cannot read {name}: it is empty")
            container = stack.enter_context(
                av.open(file, "r", container_options=_ONLY_THIS_FILE, metadata_errors="ignore")
            )
            if not container.streams.audio:
                raise Error(f"cannot read {name}: it has no sound")
            frames, stream = _decoded_frames(container, name), container.streams.audio[0]
            if first := next(frames, None):
                yield Recording(first.sample_rate, first.layout.nb_channels, _float_blocks(first, frames))
            elif stream.codec_context and stream.codec_context.name.startswith("pcm_"):
                yield Recording(stream.sample_rate, 1, iter([]))
            else:
                raise Error(f"cannot read {name}: none of its sound can be decoded")
    except av.FFmpegError as error:
        raise Error(
            f"cannot read {name}: it is damaged, or not a recording in a known format ({error.strerror})"
        ) from None
    except OSError as error:
        # An OSError that does not name the recording came from the caller's code, such as `on_segment`, so it passes.
        if not is_path or error.filename != path_text(source, "the recording"):
            raise
        raise Error(f"cannot read {name}: {error.strerror}") from None


def _as_array(samples: Any) -> Block:
    if is_tensor(samples):
        samples = samples.detach().cpu()
        samples = samples.float() if samples.is_floating_point() else samples
    try:
        array = np.asarray(samples)
    except ValueError:
        raise Error("the channels of a recording must be equally long") from None
    if array.dtype.kind not in "fiu" or array.ndim not in (1, 2):
        raise Error(
            "a recording must be a path, an open file, or numbers with an axis of time and perhaps one of channels, "
            f"not {type(samples).__name__} of {array.dtype}{list(array.shape)}"
        )
    return array[:, None] if array.ndim == 1 else array


def _dense_blocks(arrays: Iterable[Block], channels: int) -> Iterator[Block]:
    for array in arrays:
        if array.shape[1] != channels:
            raise Error(f"each block must be [samples, {channels}], as the first is, not {list(array.shape)}")
        # Integers such as int64 imply no full scale, so they become floats as they are. The runtime copes with their
        # level.
        is_native = array.dtype.kind != "f" and array.dtype.itemsize <= 4 and array.dtype.name != "uint32"
        dtype = array.dtype.newbyteorder("=") if is_native else np.float32
        for first in range(0, len(array), _BLOCK_FRAMES):
            yield np.require(array[first : first + _BLOCK_FRAMES], dtype, ("C", "A"))


def open_recording(source: Any, sample_rate: int | None = None) -> contextlib.AbstractContextManager[Recording]:
    """Opens anything that `SpeechModel.transcribe` takes. A file is decoded lazily, block by block."""
    if isinstance(source, io.TextIOBase):
        raise Error("the recording must be opened in binary mode")
    if isinstance(source, bytes | bytearray):
        source = io.BytesIO(source)
    if isinstance(source, str | os.PathLike) or hasattr(source, "read"):
        if sample_rate is not None:
            raise Error("sample_rate is for an array of samples, such as numpy.frombuffer gives; a file has its own")
        return _open_file(source)
    if isinstance(source, Iterator):
        arrays = map(_as_array, source)
        first = next(arrays, np.zeros((0, 1), np.float32))
    else:
        arrays, first = map(_as_array, []), _as_array(source)
        # torchaudio and librosa put the channels first, and soundfile and SciPy last.
        first = first.T if 0 < len(first) < first.shape[1] or not first.shape[1] else first
    if sample_rate is None:
        raise Error("samples need their sample_rate, such as sample_rate=16000")
    rate = int(sample_rate) if isinstance(sample_rate, float) and sample_rate % 1 == 0 else sample_rate
    blocks = _dense_blocks(itertools.chain([first], arrays), first.shape[1])
    return contextlib.nullcontext(Recording(whole_number(rate, "sample_rate"), first.shape[1], blocks))

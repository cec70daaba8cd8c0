"""A compiled speech model. The C++ runtime does everything from the samples to the text."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, Literal

from ... import _core
from ..._core import Error
from ...runtime.forks import TurnLock
from ...runtime.program import Program
from ...settings import PathLike
from ..task_model import TaskModel, load_model
from .recordings import open_recording

TASKS = ("transcribe", "translate")


@dataclasses.dataclass(frozen=True)
class Segment:
    """A sentence or a part of one. Its times are in seconds from the start of the recording."""

    start: float
    end: float
    text: str


@dataclasses.dataclass(frozen=True)
class Transcript:
    """What `SpeechModel.transcribe` returns: the whole text, and the same text as timed segments."""

    text: str
    language: str | None  # A code such as "de", or None if there was no speech to detect it in.
    segments: list[Segment]
    duration: float  # The recording's length in seconds.

    def __str__(self) -> str:
        return self.text


class SpeechModel(TaskModel):
    """Transcribes speech. `compile` and `load` make one. Calls from several threads run one at a time."""

    _TASK = "speech"
    _PUBLIC_MODULE = "dragonet.speech"
    _WRONG_TASK = "it is not a speech model; make one with `dragonet compile openai/whisper-tiny`"

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._lock = TurnLock()
        self._is_busy = False

    @functools.cached_property
    def _native(self) -> _core.Transcriber:
        return _core.Transcriber.create(self.program.executable.load())

    @property
    def languages(self) -> list[str]:
        """The language codes that `language=` takes."""
        return [language["code"] for language in self._facts["languages"]]

    @property
    def sample_rate(self) -> int:
        """The sample rate that the model takes, in hertz. A recording at any other rate is resampled."""
        return int(self._facts["mel"]["sample_rate"])

    def transcribe(
        self,
        recording: Any,
        language: str | None = None,
        *,
        sample_rate: int | None = None,
        task: Literal["transcribe", "translate"] | None = None,
        on_segment: Callable[[Segment], object] | None = None,
    ) -> Transcript:
        """Transcribes a recording of any length.

        Args:
            recording: An audio or video file, as a path, an open file or its bytes. Or samples, as an array or a tensor
                with an optional channel axis: floats from -1 to 1, or integers. Or an iterator over blocks of
                samples, each with its channel axis last.
            language: Such as "de", "de-AT" or "German". By default the checkpoint's own, or else it is detected.
            sample_rate: In hertz. Samples need it, and a file has its own.
            task: "translate" writes English, whatever is spoken.
            on_segment: Is called with each segment as soon as it is known.
        """
        if not isinstance(language, str | None):
            raise Error(f"language must be a code such as 'de', or None to detect it, not {language!r}")
        if task not in (None, *TASKS):
            raise Error(f"task must be 'transcribe' or 'translate', not {task!r}")
        if not (on_segment is None or callable(on_segment)):
            raise Error(f"on_segment must be a function, not {type(on_segment).__name__}")
        with self._lock, open_recording(recording, sample_rate) as sound:
            if self._lock.was_abandoned():
                self._native.abandon_recording()
            elif self._is_busy:
                raise Error("the model is in the middle of a recording on this thread; load another for a second one")
            layout = {"sample_rate": sound.sample_rate, "channels": sound.channels}
            self._is_busy = True
            try:
                self._native.start({**layout, "language": language or "", "task": task or "default"})
                for block in itertools.chain(sound.blocks, [None]):
                    for segment in self._native.advance(block):
                        if on_segment:
                            on_segment(Segment(**segment))
            finally:
                self._is_busy = False
            whole = self._native.transcript()
        segments = [Segment(**segment) for segment in whole["segments"]]
        return Transcript(whole["text"], whole["language"] or None, segments, whole["duration"])


def load(path: PathLike, **options: Any) -> SpeechModel:
    """Loads a file from `dragonet.speech.compile`. The options are those of `dragonet.load`, such as `threads`."""
    return load_model(SpeechModel, path, options)

"""Transcribe the speech in a recording."""

import argparse
import dataclasses
import struct
import sys
import tempfile
from pathlib import Path
from typing import Any

from ..tables import printable
from ..tasks.speech.model import TASKS, Segment, SpeechModel
from ..tasks.speech.recordings import open_recording
from . import on_device
from .calling import add_load_arguments, load_program
from .shared import user_path
from .stdout import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=user_path, help="a speech model's .dgn file")
    parser.add_argument(
        "recording", help="an audio or video file, such as WAV, FLAC, MP3, Ogg or M4A; - is standard input"
    )
    parser.add_argument("--language", help="the spoken language, such as de or German; by default it is detected")
    parser.add_argument("--task", choices=TASKS, help="translate writes English, whatever is spoken")
    parser.add_argument(
        "--show",
        choices=["text", "segments"],
        help="segments prints each segment with its times as soon as it is ready",
    )
    add_load_arguments(parser)
    on_device.add_device_arguments(parser)


def _show_segment(segment: Segment) -> None:
    show(f"{segment.start:8.2f} {segment.end:8.2f}  {printable(segment.text)}")


def _write_wav(source: Any, rate: int, path: Path) -> None:
    """Writes mono float samples at `rate`, which the `wave` module cannot do.

    The header's sizes mean "until the end of the file".
    """
    layout = struct.pack("<IHHIIHH", 16, 3, 1, rate, 4 * rate, 4, 32)
    with open_recording(source) as recording, path.open("wb") as file:
        file.write(b"RIFF\xff\xff\xff\xffWAVEfmt " + layout + b"data\xff\xff\xff\xff")
        for block in recording.mono(rate):
            file.write(block.astype("<f4").tobytes())


def _transcribe_on_device(source: Any, options: argparse.Namespace) -> dict[str, Any]:
    model = SpeechModel(on_device.open_program(options))
    with tempfile.TemporaryDirectory() as here:
        _write_wav(source, model.sample_rate, Path(here, "recording.wav"))
        with on_device.deployed(model.program, options) as ready, ready.deployment.scratch() as there:
            ready.deployment.push(Path(here, "recording.wav"), f"{there}/recording.wav")
            settings = [*ready.options, *on_device.forwarded(options, "language", "task")]
            return ready.deployment.report("transcribe", [*settings, ready.program, f"{there}/recording.wav"])


def execute(options: argparse.Namespace) -> dict[str, Any]:
    source = sys.stdin.buffer if options.recording == "-" else options.recording
    shows_segments = options.show == "segments" and not options.json
    if on_device.is_remote(options):
        report = _transcribe_on_device(source, options)
        for line in [] if options.json else on_device.where(report):
            print(printable(line), file=sys.stderr)
        for segment in report["segments"] * shows_segments:
            _show_segment(Segment(**segment))
    else:
        model = SpeechModel(load_program(options))
        listener = _show_segment if shows_segments else None
        transcript = model.transcribe(source, options.language, task=options.task, on_segment=listener)
        report = {"target": model.program.target, "emulated": model.program.emulated, **dataclasses.asdict(transcript)}
    return {} if shows_segments else report


def render(report: dict[str, Any]) -> str:
    """Returns the text, or nothing if `execute` has already printed the segments."""
    return str(report.get("text", ""))

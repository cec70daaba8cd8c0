"""`dragonet.speech.compile`: compiles a checkpoint like any generative model, with its spectrogram and its tokens."""

import dataclasses
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from ..._core import Error
from ...compiler.compiling import CompileContext, Source
from ...compiler.options import CompileOptions
from ...frontends.transformers.files import Files
from ...quiet import quietly
from ...settings import PathLike, existing_file, path_text
from ..llm.stages import StageOptions, compile_stages
from . import examples
from .model import SpeechModel

# This many of the last examples are kept out of calibration, to measure accuracy on.
_HELD_OUT = 2


def _recordings(calibration: PathLike | Iterable[PathLike] | None) -> list[Path]:
    if calibration is None:
        return []
    if isinstance(calibration, str | os.PathLike) or not isinstance(calibration, Iterable):
        given = Path(path_text(calibration, "calibration"))
        listed = sorted(given.iterdir()) if given.is_dir() else []
        calibration = [own for own in listed if own.is_file() and own.name[0] != "."] if given.is_dir() else [given]
    if paths := [existing_file(path, "a recording in calibration") for path in calibration]:
        return paths
    raise Error("calibration has no recordings; give their files or their folder, or leave it out")


def compile(
    checkpoint: PathLike,
    *,
    target: str | Sequence[str] = "cpu",
    precision: str | Mapping[str, str] | None = None,
    precision_overrides: Mapping[str, str] | None = None,
    kv_cache: str | None = None,
    calibration: PathLike | Iterable[PathLike] | None = None,
    quick: bool = False,
    fallback: bool = True,
    check: bool | Literal["full"] = True,
    qnn_path: PathLike | None = None,
    share_weights: bool | None = None,
    shard_bytes: int | None = None,
    online_prepare: bool = False,
    tune: bool = False,
) -> SpeechModel:
    """Compiles a speech recognizer with its spectrogram and its tokens.

    Args:
        checkpoint: A Whisper model or a fine-tune of one: its name on the Hugging Face hub, or its folder.
        target: "cpu", a SoC such as "SM8650" for its NPU, or a list.
        precision: By default "fp32" on the CPU and "fp16" on the NPU, which give the checkpoint's transcripts. The
            CPU also has "fp16", "w8a8" and "w4a8", and the NPU "w8a16". May be a dict by target.
        calibration: Recordings, or a folder of them, to calibrate quantization on in addition to Dragonet's own.
        check: Compares the spectrogram and the graphs with `transformers`, and the accelerator with the graphs.

    The rest are as for `dragonet.llm.compile`.
    """
    shared = CompileOptions.from_arguments(locals())
    recordings = _recordings(calibration)

    def build(compilation: CompileContext, options: StageOptions) -> Source:
        files = Files(checkpoint)
        # These import torch, which loading a program must not.
        with quietly():
            from ...frontends.transformers import methods
            from ...frontends.transformers.checkpoint import Checkpoint
            from . import description

        description.expect_speech_model(files)
        source = Checkpoint(checkpoint, Path(compilation.files.enter_context(tempfile.TemporaryDirectory())))
        extractor = description.read_extractor(files, source.config)
        facts = description.describe(source, files, extractor)
        frames = description.window_frames(source.config)
        # The extractor mirrors the end of a full window, where the runtime pads with silence.
        most_samples = frames * extractor.hop_length - extractor.n_fft
        utterances = list(examples.own_utterances(extractor.sampling_rate, most_samples))
        if options.checks:
            examples.check_spectrogram(facts, extractor, utterances[-1], frames)
        if recordings:
            exact = compile(checkpoint, check=False)
            utterances[:0] = examples.heard_utterances(recordings, exact, most_samples)
        compilation.report("Tracing", 0)
        given = examples.to_examples(utterances, facts, extractor, source.tokenizer, frames)
        built = methods.build(source.load_model(), None, options.encoder_job(facts["context"], given, _HELD_OUT))
        built.model.set_task(facts)
        return dataclasses.replace(built, paths=[*recordings, *source.sources])

    return SpeechModel(compile_stages(build, shared, kv_cache, prefers_floats=lambda: True))

"""The speech on which a model is calibrated, and checked against `transformers`."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from ... import _core
from ..._core import Error
from .model import SpeechModel
from .recordings import open_recording

Floats = npt.NDArray[np.float32]

# tools/write_speech_samples.py writes these. Each has its language and its text among its tags.
_SAMPLES = Path(__file__).with_name("samples")
# Each sample's gain, the level of the noise added to it, and how many times it is repeated.
_CONDITIONS = [(1.3, 0, 4), (0.3, 3e-3, 1), (1, 1e-3, 2), (0.03, 1e-4, 3), (0.5, 1e-2, 4), (1, 0, 1)]
# The features span a range of about 2, and fp32 rounding alone gives errors of about 1e-4.
_MOST_FEATURE_ERROR = 5e-3


@dataclasses.dataclass(frozen=True)
class Utterance:
    samples: Floats  # Mono, at the model's rate, and no longer than its window.
    language: str
    text: str


def _first_samples(source: Any, rate: int, most: int) -> Floats:
    with open_recording(source) as recording:
        blocks = recording.mono(rate)
        return np.fromiter(itertools.islice(itertools.chain.from_iterable(blocks), most), np.float32)


def own_utterances(rate: int, most_samples: int) -> Iterator[Utterance]:
    import av

    noise = np.random.default_rng(0)
    for path, (gain, level, rounds) in zip(sorted(_SAMPLES.glob("*.opus")), _CONDITIONS, strict=True):
        with path.open("rb") as file, av.open(file) as container:
            tags = container.streams.audio[0].metadata
        samples = np.tile(_first_samples(path, rate, most_samples), rounds)[:most_samples]
        samples = gain * samples + level * noise.standard_normal(len(samples), np.float32)
        yield Utterance(samples, tags["language"], " ".join([tags["title"]] * rounds))


def heard_utterances(recordings: Iterable[Path], model: SpeechModel, most_samples: int) -> Iterator[Utterance]:
    """Yields the first window of each recording, with `model`'s transcript of it."""
    for path in recordings:
        samples = _first_samples(path, model.sample_rate, most_samples)
        heard = model.transcribe(samples, sample_rate=model.sample_rate)
        if not heard.text:
            raise Error(f"{path} begins with no speech to calibrate on; leave it out")
        yield Utterance(samples, heard.language or "", heard.text)


def _features(extractor: Any, utterance: Utterance, frames: int) -> Floats:
    settings = {"sampling_rate": extractor.sampling_rate, "max_length": frames * extractor.hop_length}
    return np.asarray(extractor(utterance.samples, return_tensors="np", **settings).input_features, np.float32)


def check_spectrogram(facts: Mapping[str, Any], extractor: Any, utterance: Utterance, frames: int) -> None:
    own = _core.first_window(facts["mel"], frames, utterance.samples)
    if own is None or not np.abs(own - _features(extractor, utterance, frames)).max() <= _MOST_FEATURE_ERROR:
        raise Error("the runtime's spectrogram differs from that of the checkpoint's feature extractor")


def to_examples(
    utterances: Sequence[Utterance], facts: Mapping[str, Any], extractor: Any, tokenizer: Any, frames: int
) -> list[tuple[Floats, list[int]]]:
    """Returns each utterance's features and tokens.

    Every second one imitates the last window of a long recording, with timestamps and zero padding.
    """
    special = facts["tokens"]
    languages = {language["code"]: language.get("token") for language in facts["languages"]}
    examples = []
    for index, utterance in enumerate(utterances):
        features = _features(extractor, utterance, frames)
        prompt = [special["start"], languages.get(utterance.language), special.get("transcribe")]
        text = [special["no_timestamps"], *tokenizer.encode(f" {utterance.text}", add_special_tokens=False)]
        if (len(utterances) - index) % 2 == 0:
            spoken = len(utterance.samples) // extractor.hop_length
            features[..., spoken:] = 0
            first = special["no_timestamps"] + 1
            text = [first, *text[1:], first + spoken // facts["frames_per_timestamp"]]
        examples.append((features, [token for token in [*prompt, *text, special["end"]] if token is not None]))
    return examples

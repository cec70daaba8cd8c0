"""Speech to text with a real checkpoint, compared with `transformers` on speech from espeak-ng."""

import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.signal

from dragonet import speech
from pages import blocks, run_commands, run_python
from speech_models import RATE, TINY, Reference, speak, write_audio
from support import NPU

# Grouping the tests makes only one worker compile the model.
pytestmark = pytest.mark.xdist_group("speech")

QUESTION = "Could you tell me how to get to the nearest train station?"
STORY = [
    "The weather will be cold and windy tomorrow, with some rain in the afternoon.",
    QUESTION,
    "She opened the window and listened to the birds in the garden.",
    "Our company has hired twenty people since the beginning of the year.",
    "Turn left at the second traffic light, and then follow the river.",
    "The doctor said that I should drink more water and get more sleep.",
    "Most of the students had finished their work before lunch.",
    "I would like a table for four people at seven o'clock.",
]
GERMAN = ("Das Wetter ist heute sehr schön, und wir gehen in den Park.", "de")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny") / "speech.dgn"
    with warnings.catch_warnings(action="error"):
        speech.compile(TINY).save(path)
    return path


@pytest.fixture(scope="module")
def model(path):
    return speech.load(path, threads=1)


@pytest.fixture(scope="module")
def reference():
    return Reference(TINY)


def hear(model, samples, **options):
    return model.transcribe(samples, sample_rate=RATE, **options)


def words(text):
    return re.findall(r"[\w']+", text.lower())


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def room_noise(samples, level):
    return level * scipy.signal.lfilter([0.3], [1, -0.95], np.random.default_rng(0).standard_normal(samples))


def test_the_language_is_detected_and_the_text_is_that_of_transformers(model, reference):
    result = hear(model, speak(*GERMAN))
    assert (result.language, result.text) == ("de", reference.text(speak(*GERMAN)))


def test_a_long_recording_has_the_segments_of_transformers(model, reference):
    samples = speak(" ".join(STORY))
    assert len(samples) > 31 * RATE
    heard = []
    result = hear(model, iter(np.array_split(samples, 37)), on_segment=heard.append)
    (wanted,) = reference.generate(samples, return_timestamps=True, return_segments=True, language="en")["segments"]
    assert heard == result.segments and result.duration == len(samples) / RATE
    assert [own.text for own in heard] == [reference.decode(own["tokens"]) for own in wanted]
    assert result.text == " ".join(own.text for own in heard)
    for own, theirs in zip(heard, wanted, strict=True):
        assert theirs["start"] - 0.01 <= own.start < own.end <= theirs["end"] + 0.01


def test_each_sentence_of_a_short_recording_has_its_time(model):
    first, second = speak(QUESTION), speak(STORY[4])
    result = hear(model, np.concatenate([silence(2), first, silence(2), second]))
    starts = [2, 4 + len(first) / RATE]
    assert [own.start for own in result.segments] == pytest.approx(starts, abs=0.3)
    ends = [
        start + np.flatnonzero(np.abs(own) > 0.01)[-1] / RATE
        for start, own in zip(starts, (first, second), strict=True)
    ]
    assert [own.end for own in result.segments] == pytest.approx(ends, abs=0.4)
    assert words(result.segments[0].text) == words(QUESTION)


@pytest.mark.parametrize("level", [0, 1e-4, 0.03])
def test_silence_and_steady_noise_give_no_text(model, level):
    hum = level * np.sin(np.arange(100 * RATE) * 2 * np.pi * 50 / RATE)
    assert hear(model, room_noise(100 * RATE, level) + hum) == speech.Transcript("", None, [], 100)
    assert hear(model, room_noise(RATE, level), language="de") == speech.Transcript("", "de", [], 1)


def test_knocks_give_no_text(model):
    samples = room_noise(8 * RATE, 0.002)
    for start in (RATE, 2 * RATE, 5 * RATE):
        samples[start : start + 4000] += room_noise(4000, 0.4) * np.exp(-np.arange(4000) / 900)
    assert hear(model, samples).text == ""


def test_long_pauses_add_no_text(model):
    said = speak(QUESTION)
    samples = np.concatenate([silence(27), said, silence(50), said, silence(40)])
    result = hear(model, samples + room_noise(len(samples), 2e-4))
    # In noise the model finds the first words a close call, but it must add none.
    assert [words(own.text)[-9:] for own in result.segments] == [words(QUESTION)[-9:]] * 2
    assert len(words(result.text)) <= 2 * len(words(QUESTION))
    assert [own.start for own in result.segments] == pytest.approx([27, 77 + len(said) / RATE], abs=0.2)


@pytest.mark.parametrize("gain", [0.001, 32768])
def test_loudness_changes_no_word(model, gain):
    assert hear(model, speak(QUESTION) * gain).text == QUESTION


def test_the_speech_pages_examples_run(dragonet, path, model, monkeypatch, capfd):
    write_audio(Path("said.wav"), speak(QUESTION), "pcm_s24le", 44100, 2)
    compiling, *commands = blocks("speech.md", "sh")[1].splitlines()
    # Compiling it again would take as long as all the other tests.
    assert compiling == f"dragonet compile {TINY} -o speech.dgn"
    monkeypatch.setattr(speech, "compile", {TINY: model}.get)
    shutil.copy(path, "speech.dgn")
    assert run_commands(dragonet, "\n".join(commands)) == [f"{QUESTION}\n"]
    result = run_python(*blocks("speech.md", "python"))["result"]
    assert (result.text, result.language) == (QUESTION, "en") and QUESTION in capfd.readouterr().out


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "codec", "rate", "channels"),
    [
        ("a.wav", "pcm_f32le", 96000, 6),
        ("a.wav", "pcm_s16le", 22050, 1),
        ("a.flac", "flac", 48000, 2),
        ("a.mp3", "libmp3lame", 44100, 2),
        ("a.ogg", "libopus", 48000, 1),
        ("a.m4a", "aac", 44100, 1),
    ],
)
def test_any_file_gives_the_same_words(model, tmp_path, name, codec, rate, channels):
    assert model.transcribe(write_audio(tmp_path / name, speak(QUESTION), codec, rate, channels)).text == QUESTION


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["openai/whisper-base", "openai/whisper-small"])
def test_larger_checkpoints_give_the_text_of_transformers(name):
    model, reference = speech.compile(name), Reference(name)
    for samples in (speak(QUESTION), speak(*GERMAN), speak(" ".join(STORY))):
        assert hear(model, samples).text == reference.text(samples, return_timestamps=len(samples) > 30 * RATE)
    assert hear(model, speak(*GERMAN), task="translate").text == reference.text(speak(*GERMAN), task="translate")
    assert hear(model, room_noise(40 * RATE, 0.01)).text == ""


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["fp16", "w8a16"])
def test_the_encoder_and_the_decoder_run_on_the_npu(precision):
    placement = speech.compile(TINY, target=NPU, precision=precision, fallback=False).program.placement
    assert {record.backend for record in placement if record.op in ("conv", "linear", "attention")} == {"htp"}

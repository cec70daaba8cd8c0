"""Audio formats, checkpoint formats and each speech-to-text interface, with a small seeded model."""

import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf

import dragonet
from devices import ROOT, SAVED, built, output_of
from dragonet import Error, _core, speech
from dragonet.tasks.speech.recordings import open_recording
from pages import blocks
from speech_models import IDS, RATE, Reference, save_checkpoint, speak, write_audio
from support import NPU, sqnr

pytestmark = pytest.mark.xdist_group("seeded speech")


@pytest.fixture(scope="module")
def model(whisper):
    return speech.load(whisper.path, threads=1)


def mono(source, rate=RATE, **options):
    with open_recording(source, **options) as recording:
        return np.concatenate(list(recording.mono(rate)))


def tones(rate, frequencies, seconds=0.5):
    times = np.arange(round(seconds * rate)) / rate
    return np.float32(sum(np.sin(2 * np.pi * own * times) for own in frequencies) / 4)


@pytest.mark.parametrize("rate", [8000, 11025, 15999, 22050, 44100, 48000, 192000])
def test_resampling_keeps_the_passband_and_removes_aliases(rate):
    kept = [100, 1234, 0.47 * min(rate, RATE)]
    given = tones(rate, kept + [8350] * (rate > 17000))
    result = mono(given, sample_rate=rate)
    assert len(result) == -(-len(given) * RATE // rate)
    assert sqnr(tones(RATE, kept)[200:7800], result[200:7800]) > 70
    assert np.array_equal(mono(iter(np.array_split(given, 501)), sample_rate=rate), result)


def test_samples_of_any_type_and_layout_are_mixed():
    left, right = tones(RATE, [440]), tones(RATE, [700])
    both = np.stack([left, right], 1)
    forms = [both, both.T, both.astype(">f4"), both.tolist(), torch.tensor(both.T, requires_grad=True)]
    forms += [(both * 2**15).astype(np.int16), (both * 2**31).astype(np.int32), np.uint8(np.round(both * 128 + 128))]
    for form in forms:
        assert np.abs(mono(form, sample_rate=RATE) - (left + right) / 2).max() < 4e-3


def test_channels_of_opposite_polarity_do_not_cancel():
    said = speak("Good morning to you")
    noise = 1e-3 * np.random.default_rng(0).standard_normal((2 * len(said), 2))
    both = np.stack([np.tile(said, 2), np.concatenate([-said, -0.8 * said])], 1) + noise
    result = mono(both, sample_rate=RATE)
    assert sqnr(np.concatenate([said, 0.9 * said]), result) > 20
    assert np.array_equal(mono(iter(np.array_split(both, 77)), sample_rate=RATE), result)
    # Unrelated channels, or a silent channel, are simply averaged.
    for ordinary in (noise, np.stack([said, said[::-1]], 1), np.stack([0 * said, said], 1)):
        assert np.abs(mono(ordinary, sample_rate=RATE) - ordinary.mean(1)).max() < 1e-6


@pytest.mark.parametrize("bands", [80, 128])
def test_the_spectrogram_is_that_of_transformers(bands):
    from dragonet.tasks.speech.description import mel_settings

    extractor, samples = hf.WhisperFeatureExtractor(feature_size=bands), speak("Good morning to you")[300:-5000]
    wanted = extractor(samples, sampling_rate=RATE, return_tensors="np").input_features
    assert np.abs(_core.first_window(mel_settings(extractor), 3000, samples) - wanted).max() < 1e-3


@pytest.mark.parametrize(
    ("name", "codec", "rate", "channels", "decibels"),
    [
        ("a: b.wav", "pcm_s24le", 44100, 2, 40),
        ("a.aiff", "pcm_s16be", 48000, 1, 40),
        ("a.flac", "flac", 96000, 6, 40),
        ("a.mp3", "libmp3lame", 44100, 2, 25),
        ("a.ogg", "libopus", 48000, 1, 20),
        ("a.m4a", "aac", 44100, 2, 20),
    ],
)
def test_files_are_read(tmp_path, name, codec, rate, channels, decibels):
    samples = tones(RATE, [300, 1100])
    path = write_audio(tmp_path / name, samples, codec, rate, channels)
    result = mono(path)[1000:7000]
    assert sqnr(samples[1000:7000], result * samples[1000:7000].std() / result.std()) > decibels
    assert np.array_equal(mono(path.read_bytes()), mono(str(path)))


def test_a_file_that_was_cut_off_or_joined_gives_what_it_has(tmp_path):
    parts = [
        write_audio(tmp_path / "a.aac", tones(RATE, [300], 2), "aac", *own).read_bytes()
        for own in [(44100, 2), (22050, 1)]
    ]
    assert len(mono(b"".join(parts)[:-100])) / RATE == pytest.approx(4, abs=0.2)


def test_invalid_recordings_and_options_are_refused(model, whisper, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("empty.wav").touch()
    Path("notes.wav").write_text("This is not sound.\n" * 20)
    write_audio(Path("other.wav"), whisper.samples)
    Path("list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    sound = {"recording": whisper.samples, "sample_rate": RATE}
    for arguments, message in [
        ({"recording": "absent.wav"}, "cannot read absent.wav: No such file"),
        ({"recording": "."}, "Is a directory"),
        ({"recording": "empty.wav"}, "it is empty"),
        ({"recording": "notes.wav"}, "not a recording in a known format"),
        ({"recording": "list.wav"}, "not a recording in a known format"),
        ({"recording": ROOT / "docs/headlines.svg"}, "cannot read"),
        ({"recording": "other.wav", "sample_rate": RATE}, "a file has its own"),
        ({"recording": io.StringIO()}, "binary mode"),
        ({"recording": whisper.samples}, "need their sample_rate"),
        ({"recording": None}, "must be a path"),
        ({**sound, "sample_rate": 16}, "from 1000 to 768000 Hz, not 16"),
        ({**sound, "recording": np.zeros((300, 300))}, "from 1 to 256 channels"),
        ({**sound, "recording": np.array([0, np.nan])}, "a sample of nan"),
        ({**sound, "language": "Klingon"}, "no language 'Klingon'; it has de, en"),
        ({**sound, "task": "sing"}, "task must be"),
        ({**sound, "on_segment": lambda _: model.transcribe(**sound)}, "in the middle of a recording"),
    ]:
        with pytest.raises(Error, match=message):
            model.transcribe(**arguments)
    assert model.transcribe(**sound).text == whisper.text
    with pytest.raises(Error, match="not a speech model"):
        speech.load(SAVED / "llama.dgn")


def test_a_language_and_a_task_are_those_of_transformers(model, whisper):
    reference, texts = Reference(whisper.path.parent), set()
    for language, code, task in [("German", "de", None), ("en-GB", "en", None), ("DE", "de", "translate")]:
        result = model.transcribe(whisper.samples, language, sample_rate=RATE, task=task)
        assert (result.text, result.language) == (reference.text(whisper.samples, language=code, task=task), code)
        texts.add(result.text)
    assert len(texts) > 1


def test_chunking_and_threads_do_not_change_the_transcript(model, whisper):
    samples, results = np.tile(whisper.samples, 7), []
    whole = model.transcribe(samples, sample_rate=RATE)
    assert whole.segments[-1].end > 6

    def hear(pieces):
        results.append(model.transcribe(iter(np.array_split(samples, pieces)), sample_rate=RATE))

    threads = [threading.Thread(target=hear, args=[pieces]) for pieces in (3, 50, 999)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert results == [whole] * 3


def test_a_long_recording_takes_no_more_memory_and_no_torch(whisper):
    script = """
import itertools, sys, numpy, dragonet
model, peaks = dragonet.speech.load(sys.argv[1], threads=1), []
for minutes in (1, 30):
    model.transcribe(itertools.repeat(numpy.zeros(16000, "float32"), 60 * minutes), sample_rate=16000)
    peaks.append(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
print(peaks[1] - peaks[0] < 4000, "torch" in sys.modules)
"""
    assert output_of(sys.executable, "-c", script, whisper.path) == "True False\n"


ENGLISH_ONLY = {"is_multilingual": False, "lang_to_id": None, "task_to_id": None, "forced_decoder_ids": None}


def test_an_english_only_checkpoint_with_128_bands_and_no_processor_works(tmp_path, whisper):
    wanted = Reference(save_checkpoint(tmp_path, 128, **ENGLISH_ONLY)).text(whisper.samples)
    (tmp_path / "preprocessor_config.json").unlink()
    model = speech.compile(tmp_path)
    for language in (None, "en"):
        result = model.transcribe(whisper.samples, language, sample_rate=RATE)
        assert (result.text, result.language, model.languages) == (wanted, "en", ["en"])
    with pytest.raises(Error, match="cannot translate"):
        model.transcribe(whisper.samples, sample_rate=RATE, task="translate")


@pytest.mark.parametrize(
    ("generation", "forced_in_config", "wanted"),
    [
        ({"language": "german", "task": "translate"}, None, ("de", True)),
        ({"language": "<|de|>"}, "en", ("de", False)),
        ({"forced_decoder_ids": [[1, IDS["en"]], [2, IDS["translate"]]]}, None, ("en", True)),
        ({"max_length": 20}, "de", ("de", False)),
        (None, "de", ("de", False)),
        (None, "en", ("", False)),
    ],
)
def test_old_and_missing_generation_configs_give_the_language_and_task(tmp_path, generation, forced_in_config, wanted):
    from dragonet.frontends.transformers.checkpoint import Checkpoint
    from dragonet.frontends.transformers.files import Files
    from dragonet.tasks.speech import description

    folder = save_checkpoint(tmp_path / "model")
    (folder / "generation_config.json").unlink()
    if generation:
        (folder / "generation_config.json").write_text(json.dumps(generation))
    config = json.loads((folder / "config.json").read_text())
    config["forced_decoder_ids"] = forced_in_config and [[1, IDS[forced_in_config]], [2, IDS["transcribe"]]]
    (folder / "config.json").write_text(json.dumps(config))
    facts = description.describe(Checkpoint(folder, tmp_path), Files(folder), hf.WhisperFeatureExtractor())
    assert (facts["language"], facts["translates"]) == wanted
    assert {own["code"]: own["token"] for own in facts["languages"]} == {"de": IDS["de"], "en": IDS["en"]}


def test_another_kind_of_checkpoint_is_refused(tmp_path):
    hf.Wav2Vec2Config().save_pretrained(tmp_path)
    with pytest.raises(Error, match=r"whose type is 'wav2vec2'\. Dragonet takes models with Whisper's"):
        speech.compile(tmp_path)


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["fp16", "w8a16"])
def test_the_npu_gives_the_text_of_transformers(whisper, tmp_path, precision):
    calibration = write_audio(tmp_path / "a.wav", speak("Good morning"))
    model = speech.compile(
        whisper.path.parent, target=NPU, precision=precision, calibration=calibration, fallback=False
    )
    text = model.transcribe(whisper.samples, sample_rate=RATE).text
    assert model.program.emulated and text[:4] == whisper.text[:4]
    assert precision != "fp16" or text == whisper.text


@pytest.mark.parametrize(
    ("codec", "rate", "channels"),
    [
        *(("pcm_u8", 8000, 1), ("pcm_s16le", 44100, 2), ("pcm_s24le", 48000, 6), ("pcm_s32le", 16000, 1)),
        *(("pcm_f32le", 22050, 2), ("pcm_f64le", 16000, 1), ("pcm_alaw", 8000, 1), ("pcm_mulaw", 8000, 2)),
    ],
)
def test_the_runner_transcribes_a_wav_file_as_the_command_does(dragonet, whisper, codec, rate, channels):
    write_audio(Path("a.wav"), np.tile(whisper.samples, 3), codec, rate, channels)
    wanted = dragonet("transcribe", whisper.path, "a.wav", "--json")
    report = json.loads(output_of(built("release/dragonet-run"), "transcribe", whisper.path, "a.wav", "--json"))
    assert wanted["text"] and {name: report[name] for name in wanted} == wanted


def test_the_commands_read_a_pipe_and_show_segments(dragonet, whisper):
    spoken = subprocess.check_output(["espeak-ng", "--stdout", "Good morning"])
    Path("a.wav").write_bytes(spoken)
    for options in (["--language=de"], ["--show=segments", "--task=translate"]):
        wanted = dragonet("transcribe", whisper.path, "a.wav", *options)
        for command in ([built("release/dragonet-run")], [sys.executable, "-m", "dragonet"]):
            assert (
                subprocess.check_output([*command, "transcribe", whisper.path, "-", *options], input=spoken).decode()
                == wanted
            )
    start, end, _ = wanted.split()
    assert 0 <= float(start) < float(end) < 2


def test_the_runner_says_what_it_cannot_read(dragonet, whisper):
    write_audio(Path("a.flac"), whisper.samples, "flac")
    write_audio(Path("adpcm.wav"), whisper.samples, "adpcm_ms")
    Path("short.wav").write_bytes(write_audio(Path("a.wav"), whisper.samples).read_bytes()[:38])
    for program, name, message in [
        (whisper.path, "a.flac", "it is a FLAC file"),
        (whisper.path, "adpcm.wav", "compressed"),
        (whisper.path, "short.wav", "ends before its samples"),
        (whisper.path, "absent.wav", "No such file"),
        (whisper.path, ".", "Is a directory"),
        (SAVED / "convnet.dgn", "a.wav", "not a speech model"),
    ]:
        assert message in output_of(built("release/dragonet-run"), "transcribe", program, name, status=1)


def test_a_device_gives_the_same_transcript(dragonet, phone, whisper):
    write_audio(Path("a.flac"), whisper.samples, "flac", 44100, 2)
    command = ["transcribe", whisper.path, "a.flac", "--language=de", "--json"]
    here, there = dragonet(*command), dragonet(*command, "--device")
    assert here["text"] and (there["text"], there["segments"]) == (here["text"], here["segments"])
    assert not [name for name in phone.files() if "recording" in name]


def test_the_pages_cpp_example_transcribes(whisper, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("speech.dgn").symlink_to(whisper.path)
    opening = """#include <iostream>
#include <dragonet/dragonet.hpp>
size_t read_microphone(int16_t* to, size_t most) { return std::cin.read((char*)to, 2 * most).gcount() / 2; }
"""
    Path("app.cpp").write_text(f"{opening}int main() {{\n{blocks('speech.md', 'cpp')[0]}}}")
    library = built("release/libdragonet.so").parent
    output_of("g++", "-std=c++17", "app.cpp", f"-I{ROOT}/include", f"-L{library}", "-ldragonet", "-o", "app")
    samples = np.int16(whisper.samples * 32767).repeat(3)
    printed = subprocess.check_output("./app", input=samples.tobytes(), env={**os.environ, "LD_LIBRARY_PATH": library})
    assert printed.decode() == dragonet.speech.load(whisper.path).transcribe(samples, sample_rate=48000).text + "\n"

"""Speech to text on the CPU: its time beside whisper.cpp's in one run, or its words beside those of `transformers`."""

import argparse
import re
import time
import wave
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import transformers

import dragonet
import spoken
import whisper_cpp_peer

PEER_KINDS = {"fp32": "f32", "fp16": "f16", "w8a8": "q8_0", "w4a8": "q4_0"}


def compiled(precision: str, options: argparse.Namespace) -> dragonet.speech.SpeechModel:
    path = options.cache / f"{Path(options.model).name}-{precision}.dgn"
    if not path.exists():
        dragonet.speech.compile(options.model, precision=precision).save(path)
    return dragonet.speech.load(path, threads=options.threads)


def word_error_rate(references: Sequence[str], texts: Sequence[str]) -> float:
    errors = count = 0
    for reference, text in zip(references, texts, strict=True):
        wanted, got = (re.findall(r"[\w']+", own.lower()) for own in (reference, text))
        distances = list(range(len(got) + 1))
        for row, word in enumerate(wanted, 1):
            above, distances = distances, [row]
            for column, other in enumerate(got):
                distances.append(min(above[column] + (word != other), above[column + 1] + 1, distances[-1] + 1))
        errors, count = errors + distances[-1], count + len(wanted)
    return errors / count


def print_accuracy(options: argparse.Namespace) -> None:
    processor = transformers.WhisperProcessor.from_pretrained(options.model)
    reference = transformers.WhisperForConditionalGeneration.from_pretrained(options.model)

    def reference_text(clip: np.ndarray) -> str:
        is_long = len(clip) > processor.feature_extractor.n_samples
        padding = {"truncation": False, "padding": "longest"} if is_long else {}
        features = processor(clip, sampling_rate=spoken.RATE, return_tensors="pt", **padding).input_features
        tokens = reference.generate(features, return_timestamps=is_long)
        return processor.decode(tokens[0], skip_special_tokens=True).strip()

    clips = [*spoken.short_clips(), *map(spoken.long_clip, spoken.VOICES[:2])]
    said = [*spoken.SENTENCES, *(text for _, text in spoken.OTHERS), *[" ".join(spoken.SENTENCES)] * 2]
    wanted = list(map(reference_text, clips))
    print("| | MB | Same text | Words that differ | Word error rate |\n|---|---|---|---|---|")
    print(f"| `transformers` | | | | {word_error_rate(said, wanted):.1%} |")
    for precision in options.precisions:
        model = compiled(precision, options)
        texts = [model.transcribe(clip, sample_rate=spoken.RATE).text for clip in clips]
        size = (options.cache / f"{Path(options.model).name}-{precision}.dgn").stat().st_size / 1e6
        same = sum(a == b for a, b in zip(texts, wanted, strict=True))
        rates = " | ".join(f"{word_error_rate(own, texts):.1%}" for own in (wanted, said))
        print(f"| `{precision}` | {size:.0f} | {same} of {len(clips)} | {rates} |", flush=True)


def write_wav(clip: np.ndarray, path: Path) -> Path:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, spoken.RATE, 0, "NONE", ""))
        file.writeframes(np.round(clip.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return path


def print_speed(options: argparse.Namespace) -> None:
    clips = [spoken.speak(spoken.SENTENCES[1]), spoken.long_clip()]
    paths = [write_wav(clip, options.cache / f"{index}.wav") for index, clip in enumerate(clips)]
    headings = [f"{len(clip) / spoken.RATE:.0f} s of speech | whisper.cpp | Ratio" for clip in clips]
    print(f"| | {' | '.join(headings)} |\n|---{'|---' * 3 * len(clips)}|")
    for precision in options.precisions:
        model, cells = compiled(precision, options), []
        peers_model = whisper_cpp_peer.model_file(options.peer, options.model, PEER_KINDS[precision], options.cache)
        for path in paths:
            own, peer = [], []
            # The engines take turns, so that a busy machine slows both.
            for _ in range(options.rounds):
                start = time.perf_counter()
                text = model.transcribe(path, "en").text
                own.append(time.perf_counter() - start)
                seconds, peers_text = whisper_cpp_peer.transcribe(options.peer, peers_model, path, options.threads)
                peer.append(seconds)
                assert word_error_rate([text], [peers_text]) < 0.5, f"they heard {text!r} and {peers_text!r}"
            cells.append(f"{min(own):.2f} s | {min(peer):.2f} s | **{min(own) / min(peer):.2f}**")
        print(f"| `{precision}`, {PEER_KINDS[precision]} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peer", type=Path, help="the folder of whisper-cli, built for this CPU; without it, accuracy is measured"
    )
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--precisions", nargs="+", choices=PEER_KINDS, default=["fp32", "fp16", "w8a8"])
    parser.add_argument("--cache", type=Path, default=Path("build/speech"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    transformers.logging.set_verbosity_error()
    (print_speed if options.peer else print_accuracy)(options)


if __name__ == "__main__":
    main()

"""Describes a checkpoint for the runtime, in the fields of speech/schema.h. This module imports torch."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import transformers
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from ..._core import Error
from ...cautions import warn
from ...frontends.transformers.checkpoint import Checkpoint
from ...frontends.transformers.files import Files
from ..llm.tokenizer import convert_tokenizer

# The encoder halves the frames, and there is a timestamp for each of its positions.
_FRAMES_PER_TIMESTAMP = 2
# Older English-only checkpoints do not say so, but have one token fewer than the others.
_ENGLISH_VOCABULARY = 51864
# The generation settings that Dragonet ignores, each with the value at which it does not affect greedy decoding.
_IGNORED_SETTINGS = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1, "no_repeat_ngram_size": 0}
_SUPPORTED = (
    "Dragonet takes models with Whisper's spectrogram and tokens, such as openai/whisper-tiny and its fine-tunes"
)


def is_speech_model(config: Mapping[str, Any]) -> bool:
    return {"num_mel_bins", "max_source_positions", "max_target_positions"} <= config.keys()


def expect_speech_model(files: Files) -> None:
    """Looks only at the config, so that another kind is refused before its weights are downloaded."""
    config = files.read_json("config.json")
    if config and not is_speech_model(config):
        raise Error(f"cannot transcribe with {files.name}, whose type is {config.get('model_type')!r}. {_SUPPORTED}")


def window_frames(config: Any) -> int:
    return int(config.max_source_positions * _FRAMES_PER_TIMESTAMP)


def read_extractor(files: Files, config: Any) -> Any:
    """Returns the feature extractor. A fine-tune that was saved without its processor gets Whisper's default one."""
    settings = files.read_json("preprocessor_config.json")
    settings = settings or files.read_json("processor_config.json").get("feature_extractor") or {}
    kind: Any = transformers.WhisperFeatureExtractor
    if (named := settings.get("feature_extractor_type", kind.__name__)) != kind.__name__:
        raise Error(f"cannot transcribe with {files.name}, whose features come from a {named}. {_SUPPORTED}")
    kept = {name: settings[name] for name in ("sampling_rate", "hop_length", "n_fft") if name in settings}
    return kind(feature_size=config.num_mel_bins, **kept)


def mel_settings(extractor: Any) -> dict[str, Any]:
    filters = [
        {"first": int(np.argmax(weights > 0)), "weights": np.trim_zeros(weights).tolist()}
        for weights in extractor.mel_filters.T
    ]
    sizes = {"sample_rate": extractor.sampling_rate, "frame_length": extractor.n_fft, "hop": extractor.hop_length}
    return {**sizes, "filters": filters}


def _pieces(tokenizer: Any, end: int) -> list[str]:
    """Returns the text of each token below `end`. The later ones are special tokens, which have no text."""
    source = json.loads(tokenizer.backend_tokenizer.to_str())
    pieces: list[str] = convert_tokenizer({**source, "post_processor": None})["pieces"]
    return pieces[:end]


def _defaults(generation: Mapping[str, Any], config: Mapping[str, Any], ids: Mapping[str, int]) -> dict[str, Any]:
    """Returns the language and the task that a fine-tune names, or that an older one forces as tokens."""
    language, task = generation.get("language"), generation.get("task")
    if language is None and task is None:
        own = generation.get("forced_decoder_ids")
        forced = {token for _, token in own or config.get("forced_decoder_ids") or []}
        # OpenAI's config.json forces English, and its generation_config.json undoes that.
        if not own or generation == config:
            forced.discard(ids.get("<|en|>"))
        language = next((code for code in LANGUAGES if ids.get(f"<|{code}|>", -1) in forced), None)
        task = "translate" if ids.get("<|translate|>", -1) in forced else None
    code = str(language or "").strip("<|>").lower()
    return {"language": TO_LANGUAGE_CODE.get(code, code), "translates": task == "translate"}


def describe(checkpoint: Checkpoint, files: Files, extractor: Any) -> dict[str, Any]:
    """Returns the model's description.

    Tokens that the generation config lacks are looked up in the tokenizer by name.
    """
    config, generation = checkpoint.config, checkpoint.generation_config()
    ids = checkpoint.tokenizer.get_vocab() | (generation.get("lang_to_id") or {})
    ids = {name: token for name, token in ids.items() if token < config.vocab_size}
    names = {"start": "<|startoftranscript|>", "end": "<|endoftext|>", "no_timestamps": "<|notimestamps|>"}
    if missing := [name for name in names.values() if name not in ids]:
        raise Error(f"cannot transcribe with {files.name}, whose tokenizer has no {missing[0]}. {_SUPPORTED}")
    tokens = {role: ids[name] for role, name in names.items()}
    tokens["no_speech"] = tokens["no_timestamps"] - 1

    languages: dict[str, Any] = {"languages": [{"code": "en", "name": LANGUAGES["en"]}]}
    if generation.get("is_multilingual", config.vocab_size != _ENGLISH_VOCABULARY):
        tokens |= {task: ids[f"<|{task}|>"] for task in ("transcribe", "translate") if f"<|{task}|>" in ids}
        named = generation.get("lang_to_id") or [f"<|{code}|>" for code in LANGUAGES]
        codes = {name.strip("<|>"): ids[name] for name in named if name in ids}
        known = [{"code": code, "name": LANGUAGES.get(code, code), "token": codes[code]} for code in sorted(codes)]
        languages = {"languages": known, **_defaults(generation, files.read_json("config.json"), ids)}
        if languages["language"] not in ("", *codes):
            raise Error(f"the generation config of {files.name} names the unknown language {languages['language']!r}")

    if ignored := [name for name, usual in _IGNORED_SETTINGS.items() if generation.get(name) not in (None, usual)]:
        warn(f"The checkpoint sets {', '.join(ignored)}, which Dragonet ignores: it takes the likeliest tokens.")

    def listed(name: str) -> list[int]:
        return [token for token in generation.get(name) or [] if 0 <= token < config.vocab_size]

    latest = generation.get("max_initial_timestamp_index")
    return {
        "name": "speech",
        "architecture": config.model_type,
        "mel": mel_settings(extractor),
        "context": config.max_target_positions,
        "tokens": tokens,
        "frames_per_timestamp": _FRAMES_PER_TIMESTAMP,
        "latest_first_timestamp": config.max_source_positions if latest is None else latest,
        "suppressed": listed("suppress_tokens"),
        "suppressed_first": listed("begin_suppress_tokens"),
        **languages,
        "tokenizer": {"pieces": _pieces(checkpoint.tokenizer, tokens["end"])},
    }

"""A checkpoint's generation_config.json as the `Defaults` of generate/schema.h."""

from collections.abc import Mapping
from typing import Any

from ... import _core
from ..._core import Error
from ...cautions import warn

_FOLLOWED = (
    *("repetition_penalty", "no_repeat_ngram_size", "temperature", "top_k", "top_p", "min_p", "suppress_tokens"),
    *("min_new_tokens", "max_new_tokens"),
)
# The other settings that change which tokens `transformers` picks, each with the value that turns it off.
_LEFT_OUT: dict[str, object] = {
    "num_beams": 1,
    "typical_p": 1,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "watermarking_config": None,
    "guidance_scale": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "top_h": 0,
    "penalty_alpha": 0,
    "min_length": 0,
    "bad_words_ids": [],
    "sequence_bias": [],
    "begin_suppress_tokens": [],
    "exponential_decay_length_penalty": [],
}
# `transformers` uses this top_k unless the file says otherwise.
_USUAL_TOP_K = 50


def decoder_facts(config: Mapping[str, Any], model_config: Any, vocabulary: int) -> dict[str, Any]:
    """Returns the tokens that start an encoder-decoder's reply, and whether a stop token is forced at its end."""
    names = ("decoder_start_token_id", "bos_token_id")
    found = [own for name in names for own in (config.get(name), getattr(model_config, name, None)) if own is not None]
    start = [*found[:1], *(own for own in [config.get("forced_bos_token_id")] if own is not None)]
    if not found or not all(isinstance(token, int) and 0 <= token < vocabulary for token in start):
        raise Error("generation_config.json must give decoder_start_token_id as a token's id; correct that file")
    return {"start_tokens": start, "forces_stop_token": config.get("forced_eos_token_id") is not None}


def _after_encoder(given: dict[str, Any]) -> None:
    """Adapts the settings for an encoder-decoder.

    Its decoder's prompt is just the start token, so a total length becomes a number of new tokens.
    """
    for name in ("forced_bos_token_id", "forced_eos_token_id"):
        given.pop(name, None)
    for end in ("min", "max"):
        if isinstance(length := given.pop(f"{end}_length", None), int):
            given.setdefault(f"{end}_new_tokens", max(length - 1, 0))


def _suppress_single_words(given: dict[str, Any]) -> None:
    """Turns `bad_words_ids` of one token each into `suppress_tokens`, except for tokens that end the reply."""
    words, ends = given.get("bad_words_ids"), given.get("eos_token_id")
    if isinstance(words, list) and all(isinstance(word, list) and len(word) == 1 for word in words):
        kept = [
            token
            for (token,) in given.pop("bad_words_ids")
            if token not in (ends if isinstance(ends, list) else [ends])
        ]
        given["suppress_tokens"] = [*given.get("suppress_tokens", []), *kept]


def convert_generation_config(config: Mapping[str, Any], has_encoder: bool = False) -> dict[str, Any]:
    given = {name: value for name, value in config.items() if value is not None}
    if has_encoder:
        _after_encoder(given)
    _suppress_single_words(given)
    if left_out := [name for name, off in _LEFT_OUT.items() if given.get(name, off) != off]:
        warn(f"Dragonet does not follow {', '.join(left_out)} in generation_config.json, so replies may differ.")
    settings: dict[str, Any] = {"top_k": _USUAL_TOP_K} if given.get("do_sample") else {}
    settings |= {name: given[name] for name in _FOLLOWED if name in given}
    # Some files write -1 for all the tokens, as other engines do.
    if settings.get("top_k") == -1:
        del settings["top_k"]
    # In `transformers` a top_p of 0 keeps the likeliest token alone, as any tiny one does.
    if settings.get("top_p") == 0:
        settings["top_p"] = 1e-9
    stops = given.get("stop_strings", [])
    draws = "with_seed" if "do_sample" not in given else "always" if given["do_sample"] else "if_asked"
    defaults = {"draws": draws, "settings": {**settings, "stop": [stops] if isinstance(stops, str) else stops}}
    try:
        _core.expect_defaults(defaults)
    except Error as error:
        raise Error(f"generation_config.json is invalid, so correct it: {error}") from None
    return defaults

"""Writes the Python code that compiles a checkpoint for which Dragonet has no ready-made task."""

import re
from collections.abc import Mapping
from typing import Any

import transformers

# A compiled model takes one shape, so the examples use common sizes.
_TEXT_TOKENS = 128
_IMAGE_SIDE = 224
_SAMPLING_RATE = 16000


def _head(model_class: Any) -> str:
    """Returns the head that a class's name gives: "MaskedLM" for BertForMaskedLM, and "" for BertModel."""
    found = re.search(r"For([A-Z]\w*)", model_class.__name__)
    return found[1] if found else ""


def _is_language_model(model_class: Any) -> bool:
    if model_class.main_input_name != "input_ids":
        return False
    # A decoder that was saved without its head still has one, if that is tied to its embeddings.
    has_no_head = not _head(model_class)
    return bool(
        model_class.can_generate()
        or (has_no_head and model_class.config_class in transformers.MODEL_FOR_CAUSAL_LM_MAPPING)
    )


def _example(name: str, model_class: Any, config: Mapping[str, Any]) -> str:
    """Returns the keyword arguments of an example call, as source text."""
    side = config.get("image_size") or (config.get("vision_config") or config.get("encoder") or {}).get("image_size")
    side = side if isinstance(side, int) else _IMAGE_SIDE
    length = f"padding='max_length', max_length={min(_TEXT_TOKENS, _text_limit(config))}"
    text = f"**transformers.AutoTokenizer.from_pretrained({name!r})('An example', {length}, return_tensors='pt')"
    image = f"pixel_values=torch.randn(1, 3, {side}, {side})"
    sound = (
        f"**transformers.AutoFeatureExtractor.from_pretrained({name!r})"
        f"(torch.randn({_SAMPLING_RATE}).numpy(), sampling_rate={_SAMPLING_RATE}, return_tensors='pt')"
    )
    inputs = [{"input_ids": text, "pixel_values": image}.get(model_class.main_input_name, sound)]
    if model_class.main_input_name == "input_ids" and "vision_config" in config:
        inputs.append(image)
    if config.get("is_encoder_decoder") and model_class.can_generate():
        inputs.append("decoder_input_ids=torch.zeros(1, 16, dtype=torch.int64)")
    if config.get("use_cache") or (config.get("is_encoder_decoder") and model_class.can_generate()):
        inputs.append("use_cache=False")
    return f"dict({', '.join(inputs)})"


def _text_limit(config: Mapping[str, Any]) -> int:
    positions = (config.get("text_config") or config).get("max_position_embeddings")
    return positions if isinstance(positions, int) else _TEXT_TOKENS


def _model_class(config: Mapping[str, Any]) -> Any:
    """Returns the class that the config names, or None if `transformers` lacks it."""
    architectures = config.get("architectures")
    named = architectures[0] if isinstance(architectures, list) and architectures else ""
    found = getattr(transformers, str(named), None)
    return found if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel) else None


def is_text_encoder(config: Mapping[str, Any]) -> bool:
    """Whether the model is a bidirectional text encoder, with no head but the one that it was pretrained with."""
    model_class = _model_class(config)
    if not model_class or config.get("is_encoder_decoder") or config.get("is_decoder"):
        return False
    has_other_head = _head(model_class) not in ("", "MaskedLM", "PreTraining")
    is_masked = model_class.config_class in transformers.MODEL_FOR_MASKED_LM_MAPPING
    return is_masked and not has_other_head and not model_class.can_generate()


def lines_that_compile(name: str, config: Mapping[str, Any]) -> list[str] | None:
    """Returns the code, or None for a language model or a class that `transformers` lacks, which the loader reports."""
    model_class = _model_class(config)
    if not model_class or _is_language_model(model_class):
        return None
    example = _example(name, model_class, config)
    return [
        f"model = transformers.{model_class.__name__}.from_pretrained({name!r}).eval()",
        f"dragonet.compile(model, (), {example}, target='SM8650').save('model.dgn')",
    ]

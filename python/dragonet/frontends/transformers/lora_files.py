"""Reads a LoRA adapter with `peft` for choosing at run time, and refuses one that cannot be switched so."""

import copy
import dataclasses
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import peft
import torch

from ..._core import Error
from .low_rank import MERGE_INSTEAD

# The other initializations, such as PiSSA, may change the base's weights.
_PLAIN_INITIALIZATIONS = (True, False, "gaussian", "eva", "orthogonal")
_BEYOND_LINEARS = ("modules_to_save", "trainable_token_indices", "layer_replication", "target_parameters", "lora_bias")


def _unswitchable(what: str) -> Error:
    return Error(f"{what}, so it cannot be chosen at run time; {MERGE_INSTEAD}")


def _plain_config(folder: Path) -> Any:
    config: Any = peft.PeftConfig.from_pretrained(str(folder))
    if config.is_prompt_learning:
        raise Error("it learns a prompt (prompt tuning), which Dragonet does not support; use LoRA")
    if config.peft_type != peft.PeftType.LORA:
        raise _unswitchable(f"it is {peft.PeftType(config.peft_type).value} and not LoRA")
    if config.use_dora:
        raise _unswitchable("it is DoRA (use_dora)")
    variants = [field.name for field in dataclasses.fields(config) if field.metadata.get("is_lora_variant")]
    for setting in (*_BEYOND_LINEARS, *variants):
        if getattr(config, setting, None):
            raise _unswitchable(f"it sets {setting}")
    if config.init_lora_weights not in _PLAIN_INITIALIZATIONS:
        raise _unswitchable(f"it sets init_lora_weights={config.init_lora_weights!r}")
    return config


def _expect_plain_weights(folder: Path) -> None:
    """Refuses any weight but LoRA's A and B, since loading it would overwrite one of the base's."""
    saved = peft.load_peft_weights(str(folder), "cpu")
    for key, weight in saved.items():
        name = key.removeprefix("base_model.model.")
        if not name.endswith((".lora_A.weight", ".lora_B.weight")):
            kind = "a bias" if name.endswith("bias") else "an embedding" if "embed" in name else "a whole weight"
            raise _unswitchable(f"it changes {kind}, {name}")
        if not weight.float().isfinite().all():
            raise Error(f"its {name} is NaN or infinite; save it again")


def _layers_in(model: Any, config: Any, folder: Path) -> dict[str, Any] | None:
    """Returns peft's layers by module name, or None if the adapter has weights for modules that this model lacks."""
    # The copy has its own modules for `peft` to replace, but shares the weights.
    model = copy.deepcopy(model, {id(item): item for item in itertools.chain(model.parameters(), model.buffers())})
    head = model.get_output_embeddings()
    try:
        adapted = peft.PeftModel(model, copy.deepcopy(config))
    except peft.NoMatchingPeftModuleError:
        return None
    try:
        report = adapted.load_adapter(folder, "default", torch_device="cpu")
    except RuntimeError as error:
        if "size mismatch" not in str(error):
            raise
        raise Error(
            "the shapes of its weights do not match this base and its config; check which base it was trained on"
        ) from None
    if report.unexpected_keys:
        return None
    if report.missing_keys:
        raise Error(f"it lacks {report.missing_keys[0]}, which its config calls for; save it again")
    adapted.eval().requires_grad_(False)
    inside = {module: name for name, module in model.get_decoder().named_modules()}
    found = {}
    for name, layer in model.named_modules():
        if not isinstance(layer, peft.tuners.lora.LoraLayer):
            continue
        if layer.get_base_layer() is head:
            raise _unswitchable(f"it changes the head, {name}")
        # Layers outside the decoder, such as a vision encoder's, are ignored.
        if layer in inside:
            if type(layer) is not peft.tuners.lora.Linear or layer.lora_variant:
                raise _unswitchable(f"it changes {name}, which is not a plain linear layer")
            found[inside[layer]] = layer
    if not found:
        raise Error("it changes no layer of the decoder, so it would do nothing; leave it out")
    return found


def read_layers(folder: Path, models: Iterable[torch.nn.Module]) -> dict[str, Any]:
    """Returns the layers for a `low_rank.Adapter`, from the first of `models` that the adapter fits."""
    config = _plain_config(folder)
    _expect_plain_weights(folder)
    for model in models:
        if found := _layers_in(model, config, folder):
            return found
    raise Error("it has weights for modules that this base lacks; check which base it was trained on")

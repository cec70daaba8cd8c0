"""Merges a PEFT adapter into its base model."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import peft
import torch

from ..._core import Error


def _fit_vocabulary(model: Any, saved: Mapping[str, torch.Tensor], tokens: int) -> None:
    """Resizes the embedding table if training resized it, in which case the adapter holds the whole table."""
    table = model.get_input_embeddings()
    name = next(name for name, module in model.named_modules() if module is table)
    whole = [item for key, item in saved.items() if key.endswith((f"{name}.weight", f"{name}.base_layer.weight"))]
    rows = len(whole[0]) if whole else max(tokens, table.num_embeddings)
    if rows != table.num_embeddings:
        model.resize_token_embeddings(rows, mean_resizing=False)


def merged(model: Any, folder: Path, tokens: int) -> Any:
    """Returns the merged model, or None if the adapter has weights for modules that this class of model lacks.

    `tokens` is the size of the tokenizer's vocabulary.
    """
    config = peft.PeftConfig.from_pretrained(str(folder))
    if config.is_prompt_learning:
        raise Error("it learns a prompt (prompt tuning), so it cannot be merged into its base; use LoRA")
    _fit_vocabulary(model, peft.load_peft_weights(str(folder), "cpu"), tokens)
    adapted = None
    # peft raises this error if the model has none of the modules that the adapter names.
    with contextlib.suppress(peft.NoMatchingPeftModuleError):
        adapted = peft.PeftModel(model, config)
    if adapted is None or adapted.load_adapter(folder, "default", torch_device="cpu").unexpected_keys:
        return None

    ids = torch.arange(3, 11)[None]
    with torch.no_grad():
        expected = adapted.eval()(input_ids=ids).logits
        # Untie the head from the embedding table, since an adapter of either changes only that one.
        head = getattr(model.get_output_embeddings(), "base_layer", model.get_output_embeddings())
        if isinstance(head, torch.nn.Linear):
            head.weight = torch.nn.Parameter(head.weight.clone())
        model = adapted.merge_and_unload()
        head, table = model.get_output_embeddings(), model.get_input_embeddings()
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
        if head.weight.equal(table.weight):
            head.weight = table.weight
        if (model(input_ids=ids).logits - expected).norm() > 1e-3 * expected.norm():
            raise Error("merging it into its base changes its logits; merge it yourself, and compile the result")
    return model

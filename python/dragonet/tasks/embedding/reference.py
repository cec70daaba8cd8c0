"""The reference vectors for checking a compiled model: those of `transformers`, with its tokenizer and no padding."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch.overrides import TorchFunctionMode

from .encoder import Encoder


class Int8Weights(TorchFunctionMode):
    """In this mode, linear layers use weights quantized to int8 with a scale for each row. The model is unchanged."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear and len(args) > 1:
            scales = (args[1].abs().amax(-1, keepdim=True) / 127).clamp(min=torch.finfo(torch.float32).tiny)
            args = (args[0], (args[1] / scales).round_().mul_(scales), *args[2:])
        return func(*args, **(kwargs or {}))


def _pooled(hidden: torch.Tensor, first: int, pooling: str) -> torch.Tensor:
    kept, places = hidden[first:], torch.arange(first + 1.0, len(hidden) + 1)
    ways: dict[str, torch.Tensor] = {
        "cls": kept[0],
        "max": kept.amax(0),
        "mean": kept.mean(0),
        "mean_sqrt_len_tokens": kept.sum(0) / len(kept) ** 0.5,
        "weightedmean": places @ kept / places.sum(),
        "lasttoken": kept[-1],
    }
    return ways[pooling]


def reference_vectors(
    encoder: Encoder, tokenizer: Any, task: dict[str, Any], texts: Sequence[str]
) -> dict[str, npt.NDArray[np.float32]]:
    """Returns each text's vector before normalising and truncation. A text with no token to pool is left out."""
    prompt, first, vectors = task["default_prompt"], 0, {}
    if prompt and not task["pools_prompt"]:
        alone = tokenizer(prompt)["input_ids"]
        first = len(alone) - (alone[-1] in tokenizer.all_special_ids)
    for text in texts:
        inputs = tokenizer(prompt + text, truncation=True, max_length=task["max_tokens"], return_tensors="pt")
        if inputs["input_ids"].shape[1] > first:
            hidden = encoder.model(**inputs)[0][0]
            vectors[text] = encoder.head(torch.cat([_pooled(hidden, first, own) for own in encoder.poolings])).numpy()
    return vectors

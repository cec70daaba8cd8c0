"""The module that is compiled: a transformer, its pooling and what follows that."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn
from transformers import masking_utils


def _visible(*, attention_mask: Any = None, **facts: Any) -> torch.Tensor:
    """Returns the library's attention mask, with the padding broadcast.

    The library itself gathers the padding for each query and key.
    """
    if facts["mask_function"] is masking_utils.bidirectional_mask_function and attention_mask is not None:
        return attention_mask[:, None, None, :]  # type: ignore[no-any-return]
    facts |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    pattern: Any = masking_utils.sdpa_mask(**facts)
    return pattern if attention_mask is None else pattern & attention_mask[:, None, None, :]  # type: ignore[no-any-return]


def _additive(**facts: Any) -> torch.Tensor:
    return torch.where(_visible(**facts), 0.0, torch.finfo(torch.float32).min)


@contextlib.contextmanager
def _broadcast_masks() -> Iterator[None]:
    functions = masking_utils.ALL_MASK_ATTENTION_FUNCTIONS
    before = {name: functions[name] for name in ("sdpa", "eager")}
    functions.update(sdpa=_visible, eager=_additive)
    try:
        yield
    finally:
        functions.update(before)


class Normalize(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(x, dim=-1)


class Dense(nn.Module):
    """The Dense module of sentence-transformers, with the parameter names that it saves."""

    def __init__(self, inputs: int, outputs: int, bias: bool, activation: nn.Module, has_residual: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias)
        self.activation_function = activation
        self.residual: nn.Module | None = None
        if has_residual:
            self.residual = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.activation_function(self.linear(x))
        return y if self.residual is None else y + self.residual(x)


class Encoder(nn.Module):
    """Takes the inputs that embedding/schema.h describes."""

    def __init__(self, model: nn.Module, poolings: Sequence[str], head: Sequence[nn.Module]) -> None:
        super().__init__()
        self.model = model
        self.poolings = tuple(poolings)
        self.head = nn.Sequential(*head)
        self.eval()

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        with _broadcast_masks():
            hidden = self.model(input_ids=ids, attention_mask=mask)[0]
        parts = []
        for index, pooling in enumerate(self.poolings):
            own = weights[:, index : index + 1]
            if pooling == "max":
                # The minimum stands in for minus infinity, which a quantized tensor could not hold.
                parts.append(torch.where(own.mT > 0.5, hidden, hidden.amin(1, keepdim=True)).amax(1))
            else:
                parts.append((own @ hidden)[:, 0])
        vectors: torch.Tensor = self.head(torch.cat(parts, 1))
        return vectors

"""Provides the inputs of a model's calibration graph."""

from collections.abc import Sequence
from typing import Any

import torch

from .converter import Conversion
from .eager import Eager
from .encoders import Encoder
from .stages import Cut
from .vision import Vision
from .weights import LazyWeight

# However many adapters there are, each is calibrated on at least this many sequences.
_LEAST_SEQUENCES = 8
# For a model that takes photos, one sequence in this many has photo embeddings in its middle.
_PHOTO_STEP = 3


def embeddings_of(cut: Cut, weights: Sequence[LazyWeight], tokens: torch.Tensor) -> torch.Tensor:
    """Returns the result of the embed stage, computed by PyTorch."""
    eager = Eager(cut.trace.module, weights)
    parts = eager.values_of(cut.embeddings, {cut.tokens: tokens})
    return torch.cat([part.float().reshape(len(tokens), -1) for part in parts], 1)


def scalars_for(position: int, choice: int, choices: int) -> list[torch.Tensor]:
    """Returns the layers' inputs after the embeddings: the position and, if there are adapters, the choice of one."""
    return [torch.tensor(position), torch.tensor(choice)][: 1 + (choices > 1)]


class Calls(Sequence[list[torch.Tensor]]):
    """The layers' inputs for rows of tokens, computed on demand.

    The first `fitted` rows are for calibration. The base and each adapter get a share of them, at positions up to
    `last`. The remaining rows are held out to measure accuracy, and the base and each adapter get all of those.
    """

    def __init__(
        self,
        cut: Cut,
        conversion: Conversion,
        rows: torch.Tensor,
        fitted: int,
        last: int,
        encoder: Encoder | Vision | None,
    ) -> None:
        self._cut, self._weights, self._rows = cut, conversion.matrices.weights, rows
        self._fitted, self._encoder = fitted, encoder
        choices = conversion.updates.choices
        share = max(-(-fitted // choices), min(fitted, _LEAST_SEQUENCES))
        self._calls = [
            ((choice + i * fitted // share) % fitted, scalars_for(round(last * (1 - i / share)), choice, choices))
            for choice in range(choices)
            for i in range(share)
        ]
        unseen = [
            (row, scalars_for(0, choice, choices)) for choice in range(choices) for row in range(fitted, len(rows))
        ]
        self._calls += unseen
        self.held_out = len(unseen)

    def __len__(self) -> int:
        return len(self._calls)

    def __getitem__(self, index: Any) -> Any:
        row, scalars = self._calls[index]
        source = self._encoder.calibration_inputs(row) if isinstance(self._encoder, Encoder) else []
        return [self.embeddings(row), *scalars, *source]

    def photo_rows(self) -> range:
        """Returns the rows in which some embeddings are replaced by a photo's."""
        return range(min(1, self._fitted - 1), self._fitted if isinstance(self._encoder, Vision) else 0, _PHOTO_STEP)

    def embeddings(self, row: int) -> torch.Tensor:
        embeddings = embeddings_of(self._cut, self._weights, self._rows[row])
        if isinstance(self._encoder, Vision) and row in self.photo_rows():
            middle, photos = embeddings[len(embeddings) // 16 : len(embeddings) * 3 // 4], self._encoder.all_rows
            middle[:] = photos[(self.photo_rows().index(row) * len(middle) + torch.arange(len(middle))) % len(photos)]
        return embeddings

    def for_caches(self, most: int) -> list[tuple[torch.Tensor, dict[Any, torch.Tensor]]]:
        """Returns up to `most` rows of text and half as many with photos, as tokens and any preset embeddings."""
        plain: list[Any] = [(row, {}) for row in self._rows[: self._fitted : -(-self._fitted // most)]]
        node = self._cut.embeddings[0]
        return plain + [
            (self._rows[row], {node: self.embeddings(row).reshape(node.meta["val"].shape)})
            for row in self.photo_rows()[: most // 2]
        ]

"""What a .gguf says and `transformers` does not read: how its positions are scaled, and what ends a turn."""

from pathlib import Path
from typing import Any

import gguf
import torch

from ..._core import Error


class GgufFile:
    def __init__(self, path: Path) -> None:
        try:
            reader = gguf.GGUFReader(path)
        except (ValueError, IndexError, KeyError, OSError) as error:
            raise Error(f"cannot read {path} ({error}); it is no GGUF file, or its download is incomplete") from None
        family = reader.fields["general.architecture"].contents() if "general.architecture" in reader.fields else ""
        prefix = f"{family}.rope.scaling."
        self._path = path
        self._scaling = {key[len(prefix) :]: own.contents() for key, own in reader.fields.items() if prefix in key}
        self._factors = {own.name: torch.tensor(own.data) for own in reader.tensors if own.name.startswith("rope_")}
        ends = [reader.fields.get(f"tokenizer.ggml.{kind}_token_id") for kind in ("eot", "eom")]
        self.end_tokens = [own.contents() for own in ends if own]

    def _unread(self) -> Error:
        return Error(
            f"{self._path} scales its positions in a way that transformers does not read; compile its original"
        )

    def complete_config(self, config: Any) -> None:
        rotations = getattr(config.get_text_config(), "rope_parameters", None) or {}
        rope = rotations.get("full_attention", rotations)
        if rope.get("rope_type", "default") != "default":
            self._factors = {}
            return
        kind = self._scaling.get("type", "linear" if "factor" in self._scaling else "none")
        if kind == "none" or self._scaling.get("factor") in (0, 1):
            return
        if kind not in ("linear", "yarn") or not self._scaling.keys() <= {
            "type",
            "factor",
            "original_context_length",
            "finetuned",
        }:
            raise self._unread()
        rope.update(rope_type=kind, factor=self._scaling.get("factor"))
        if kind == "yarn":
            rope["original_max_position_embeddings"] = self._scaling.get("original_context_length")

    def complete_model(self, model: Any) -> None:
        """Llama 3's scaling is stored as a divisor for each frequency."""
        if not self._factors:
            return
        frequencies = [own for name, own in model.named_buffers() if name.endswith((".inv_freq", ".original_inv_freq"))]
        if self._factors.keys() != {"rope_freqs.weight"} or not frequencies:
            raise self._unread()
        for own in frequencies:
            own /= self._factors["rope_freqs.weight"]

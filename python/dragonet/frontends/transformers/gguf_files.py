"""Reads the parts of a .gguf that `transformers` ignores: RoPE scaling, and the tokens that end a turn."""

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
            raise Error(f"cannot read {path} ({error}); it is not a GGUF file, or its download is incomplete") from None
        family = reader.fields["general.architecture"].contents() if "general.architecture" in reader.fields else ""
        prefix = f"{family}.rope.scaling."
        self._path = path
        self._scaling = {key[len(prefix) :]: item.contents() for key, item in reader.fields.items() if prefix in key}
        self._factors = {item.name: torch.tensor(item.data) for item in reader.tensors if item.name.startswith("rope_")}
        ends = [reader.fields.get(f"tokenizer.ggml.{kind}_token_id") for kind in ("eot", "eom")]
        self.end_tokens = [item.contents() for item in ends if item]

    def _unread(self) -> Error:
        return Error(
            f"{self._path} scales its positions (RoPE scaling) in a way that transformers does not read; compile the "
            "checkpoint that it was made from"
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
        """Applies Llama 3's RoPE scaling, which the file stores as a divisor for each frequency."""
        if not self._factors:
            return
        frequencies = [
            item for name, item in model.named_buffers() if name.endswith((".inv_freq", ".original_inv_freq"))
        ]
        if self._factors.keys() != {"rope_freqs.weight"} or not frequencies:
            raise self._unread()
        for buffer in frequencies:
            buffer /= self._factors["rope_freqs.weight"]

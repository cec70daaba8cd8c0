"""Finds a checkpoint's files, in a folder or on the Hugging Face hub."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..._core import Error
from ...hub import download, is_hub_name
from ...settings import PathLike, path_text
from ...text_files import read_text

ADAPTER_CONFIG = "adapter_config.json"
# Every file that `transformers` and `peft` may read besides the weights.
_TEXTS = (
    "config.json",
    "generation_config.json",
    ADAPTER_CONFIG,
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
)
PROCESSOR_CONFIGS = ("preprocessor_config.json", "processor_config.json")
PROCESSOR_TEXTS = (*PROCESSOR_CONFIGS, "chat_template.json", "video_preprocessor_config.json")
_OLD_TOKENIZER = ("vocab.json", "merges.txt")


class Files:
    def __init__(self, source: PathLike) -> None:
        self.folder = Path(path_text(source, "the checkpoint"))
        self.name = os.fspath(source)
        self._asked: set[str] = set()
        self._is_on_hub = not self.folder.is_dir()
        if not self._is_on_hub:
            return
        if not isinstance(source, str) or not is_hub_name(source) or self.folder.exists():
            raise Error(
                f"{source} is neither a checkpoint's folder, a .gguf file nor a name on the hub, such as owner/model"
            )
        try:
            first = download(source, "config.json")
        except Error as error:
            try:
                first = download(source, ADAPTER_CONFIG)
            except Error:
                raise error from None
        # The other files are downloaded on demand, from the same revision.
        self.folder = (first or self.folder).parent

    def find(self, name: str, required: bool = False) -> Path | None:
        if self._is_on_hub and name not in self._asked and not (self.folder / name).exists():
            self._asked.add(name)
            download(self.name, name, self.folder.name, required=required)
        return self.folder / name if (self.folder / name).exists() else None

    def read_json(self, name: str) -> dict[str, Any]:
        """Returns the file's JSON object, or an empty one if there is no such file."""
        path = self.find(name)
        try:
            content = json.loads(read_text(path) if path else "{}")
        except ValueError as error:
            raise Error(f"{path} is not JSON: {error}") from None
        if not isinstance(content, dict):
            raise Error(f"{path} is not a JSON object")
        return content

    def copy_texts(self, destination: Path, more: Sequence[str] = ()) -> None:
        """Copies the text files without any byte-order mark, which some editors write and the libraries refuse."""
        for name in (*_TEXTS, *more, *(() if self.find("tokenizer.json") else _OLD_TOKENIZER)):
            if path := self.find(name):
                (destination / name).parent.mkdir(exist_ok=True)
                (destination / name).write_text(read_text(path), "utf-8")

    def link_adapter_weights(self, destination: Path) -> None:
        weights = self.find("adapter_model.safetensors") or self.find("adapter_model.bin")
        if weights is None:
            raise Error(f"{self.name} has no adapter_model.safetensors; save the adapter there with save_pretrained")
        (destination / weights.name).symlink_to(weights.absolute())

    def weights(self) -> list[Path]:
        # A folder may still hold the shards of an earlier save beside a single file. The single file wins.
        for single in ("model.safetensors", "pytorch_model.bin"):
            if path := self.find(single):
                return [path]
            if shards := self.read_json(f"{single}.index.json").get("weight_map"):
                return [self.find(name, required=True) or self.folder / name for name in sorted(set(shards.values()))]
        raise Error(f"{self.name} has no model.safetensors; save the model there with save_pretrained")

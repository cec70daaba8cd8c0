"""A checkpoint's config, tokenizer and model, each read by the library that knows it. None of its own code runs."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from ..._core import Error
from ...quiet import quietly
from ...settings import PathLike, path_text
from ..torch.export import summarize
from .files import ADAPTER_CONFIG, Files
from .weights import LazyWeight, SafetensorsFile


@contextlib.contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise Error(f"transformers {transformers.__version__} cannot read {what}: {summarize(error)}") from error


class Checkpoint:
    """A hub name, a folder, a PEFT adapter of either, or a .gguf. `scratch` is an empty folder that outlives it."""

    def __init__(self, source: PathLike, scratch: Path) -> None:
        path = Path(path_text(source, "the checkpoint"))
        self._name = os.fspath(source)
        self._texts = scratch
        self._files: Files | None = None
        self._adapter: Files | None = None
        self.sources: list[Path] = []  # The folders or the file that it is read from.
        self._options: dict[str, Any] = {"trust_remote_code": False}
        if path.suffix.lower() == ".gguf" and path.is_file():
            self._texts, self._options["gguf_file"] = path.parent, path.name
            self.sources.append(path)
        else:
            self._open(Files(source))
        with _reading(f"the config of {self._name}"):
            self.config: Any = transformers.AutoConfig.from_pretrained(self._texts, **self._options)
        self._expect_decoder()

    def _open(self, files: Files) -> None:
        if adapter := files.read_json(ADAPTER_CONFIG):
            self._adapter = files
            base = adapter.get("base_model_name_or_path")
            try:
                files = files if files.find("config.json") and not base else Files(str(base))
            except Error as error:
                raise Error(f"{self._name} is an adapter, whose {ADAPTER_CONFIG} names its base: {error}") from None
        self._files = files
        self.sources += [own.folder for own in (files, self._adapter) if own]
        if not files.find("config.json"):
            raise Error(f"{files.name} has no config.json; save the model and its tokenizer there with save_pretrained")
        config = files.read_json("config.json")
        if config.get("model_type") not in transformers.CONFIG_MAPPING:
            way_out = "Dragonet never runs a checkpoint's own code" if "auto_map" in config else "upgrade transformers"
            raise Error(
                f"transformers {transformers.__version__} has no model_type {config.get('model_type')!r}; {way_out}"
            )
        files.copy_texts(self._texts)
        if self._adapter:
            # An adapter may bring a tokenizer with more tokens.
            self._adapter.copy_texts(self._texts)

    def _expect_decoder(self) -> None:
        kind = self.config.model_type
        if self.config.is_encoder_decoder:
            raise Error(f"'{kind}' has an encoder and a decoder, so it is no causal decoder; use dragonet.compile")
        if type(self.config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            raise Error(f"'{kind}' is no causal decoder, as transformers has no such form of it; use dragonet.compile")
        if self._files and getattr(self.config, "quantization_config", None):
            raise Error(f"{self._name} is quantized already; give the checkpoint that it came from, or a .gguf")

    @functools.cached_property
    def tokenizer(self) -> Any:
        if self._files and not any((self._texts / name).exists() for name in ("tokenizer.json", "merges.txt")):
            raise Error(f"{self._name} has no tokenizer.json; save its tokenizer there with save_pretrained")
        with _reading(f"the tokenizer of {self._name}"):
            return transformers.AutoTokenizer.from_pretrained(self._texts, **self._options)

    def end_tokens(self) -> set[int]:
        given = [self.tokenizer.eos_token_id, getattr(self.config.get_text_config(), "eos_token_id", None)]
        given.append(getattr(self.config, "eos_token_id", None))
        if self._files:
            given.append(self._files.read_json("generation_config.json").get("eos_token_id"))
        return {token for own in given for token in (own if isinstance(own, list) else [own]) if token is not None}

    def load_model(self) -> Any:
        """In fp32, with the plainest forms of attention and experts. Its matrices are `LazyWeight`s."""
        with _reading(f"the weights of {self._name}"):
            model, report = self._load()
            wrong = [*sorted(report["missing_keys"]), *sorted(name for name, *_ in report["mismatched_keys"])]
            if wrong:
                raise Error(
                    f"{self._name} lacks {len(wrong)} of the weights of a {type(model).__name__} with its config, or "
                    f"has them in another shape, such as {wrong[0]}; it must be a whole causal decoder"
                )
            if self._adapter:
                model = self._merged(model, self._adapter)
        model.eval().requires_grad_(False)
        lazy: dict[int, torch.Tensor] = {}
        for module in model.modules():
            for name, weight in list(module.named_parameters(recurse=False)):
                if weight.ndim > 1:
                    module._parameters[name] = lazy.setdefault(id(weight), LazyWeight.of(weight))
        return model

    def _load(self) -> Any:
        options = {
            **self._options,
            "dtype": torch.float32,
            "attn_implementation": "eager",
            "output_loading_info": True,
            "ignore_mismatched_sizes": True,
        }
        if self._files is None:
            return transformers.AutoModelForCausalLM.from_pretrained(self._texts, **options)
        tensors: dict[str, torch.Tensor] = {}
        for path in self._files.weights():
            is_pickle = path.suffix == ".bin"
            tensors.update(torch.load(path, "cpu", weights_only=True) if is_pickle else SafetensorsFile(path).tensors())
        if self._adapter:
            # Merging changes them in place.
            tensors = {name: own.read() if isinstance(own, LazyWeight) else own for name, own in tensors.items()}
        kind: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(self.config)]
        config = self.config if isinstance(self.config, kind.config_class) else self.config.get_text_config()
        return kind.from_pretrained(None, config=config, state_dict=tensors, **options)

    def _merged(self, model: Any, adapter: Files) -> Any:
        import peft

        weights = adapter.find("adapter_model.safetensors") or adapter.find("adapter_model.bin")
        if weights is None:
            raise Error(f"{adapter.name} has no adapter_model.safetensors; save the adapter there with save_pretrained")
        (self._texts / weights.name).symlink_to(weights.absolute())
        if len(self.tokenizer) > model.get_input_embeddings().num_embeddings:
            model.resize_token_embeddings(len(self.tokenizer), mean_resizing=False)
        adapted = peft.PeftModel.from_pretrained(model, self._texts)
        if adapted.active_peft_config.is_prompt_learning:
            raise Error(f"{adapter.name} learns a prompt, and so cannot be merged into its base; use LoRA")
        return adapted.merge_and_unload()

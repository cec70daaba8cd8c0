"""Loads a checkpoint's config, tokenizer and model through their libraries. The checkpoint's own code never runs."""

import contextlib
import copy
import functools
import itertools
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers

from ..._core import Error
from ...quiet import quietly
from ...settings import PathLike, path_text
from ...text_files import read_text
from ..torch.export import summarize
from .files import ADAPTER_CONFIG, PROCESSOR_CONFIGS, PROCESSOR_TEXTS, Files
from .gguf_files import GgufFile
from .low_rank import Adapter
from .weights import LazyWeight, SafetensorsFile

_GENERATION_CONFIG = "generation_config.json"


@contextlib.contextmanager
def reporting_read_errors(what: str) -> Iterator[None]:
    """Turns any failure of `transformers` inside the block into an `Error` that names `what` was being read."""
    try:
        with quietly():
            yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise Error(f"transformers {transformers.__version__} cannot read {what}: {summarize(error)}") from error


def _base_of(adapter: Files, name: str) -> str | Path:
    """Finds an adapter's base.

    A relative path is tried from the current folder, the adapter's folder and its parent.
    """
    folders = [Path(name), adapter.folder / name, adapter.folder.parent / name]
    return next((folder for folder in folders if (folder / "config.json").is_file()), name)


class Checkpoint:
    """A hub name, a folder, a PEFT adapter of either, or a .gguf. `scratch` is an empty folder that outlives it."""

    def __init__(self, source: PathLike, scratch: Path) -> None:
        path = Path(path_text(source, "the checkpoint"))
        self._name = os.fspath(source)
        self._texts = scratch
        self._files: Files | None = None
        self._adapter: Files | None = None
        self._gguf: GgufFile | None = None
        self.sources: list[Path] = []  # The folders or the file that the checkpoint is read from.
        self._options: dict[str, Any] = {"trust_remote_code": False}
        if path.suffix.lower() == ".gguf" and path.is_file():
            self._gguf = GgufFile(path)
            # The library would prefer any tokenizer that lies beside the file.
            (scratch / "model.gguf").symlink_to(path)
            self._options["gguf_file"] = "model.gguf"
            self.sources.append(path)
        else:
            self._open(Files(source))
        with reporting_read_errors(f"the config of {self._name}"):
            self.config: Any = transformers.AutoConfig.from_pretrained(self._texts, **self._options)
        if self._gguf:
            self._gguf.complete_config(self.config)
        self._expect_decoder()

    def _open(self, files: Files) -> None:
        if adapter := files.read_json(ADAPTER_CONFIG):
            self._adapter = files
            base = adapter.get("base_model_name_or_path")
            try:
                files = files if files.find("config.json") and not base else Files(_base_of(files, str(base)))
            except Error as error:
                raise Error(
                    f"{self._name} is an adapter, and the base that its {ADAPTER_CONFIG} names cannot be opened: "
                    f"{error}"
                ) from None
        self._files = files
        self.sources += [item.folder for item in (files, self._adapter) if item]
        if not files.find("config.json"):
            raise Error(f"{files.name} has no config.json; save the model and its tokenizer there with save_pretrained")
        config = files.read_json("config.json")
        if config.get("model_type") not in transformers.CONFIG_MAPPING:
            way_out = "Dragonet never runs a checkpoint's own code" if "auto_map" in config else "upgrade transformers"
            raise Error(
                f"transformers {transformers.__version__} has no model_type {config.get('model_type')!r}; {way_out}"
            )
        files.copy_texts(self._texts, PROCESSOR_TEXTS if "vision_config" in config else ())
        if self._adapter:
            # An adapter may bring a tokenizer with more tokens, or another chat template.
            if self._adapter.read_json("tokenizer_config.json").get("chat_template"):
                (self._texts / "chat_template.jinja").unlink(missing_ok=True)
            self._adapter.copy_texts(self._texts)

    def _expect_decoder(self) -> None:
        kind = self.config.model_type
        if self._decoder_class() is None:
            raise Error(
                f"'{kind}' is not a causal decoder: transformers has no class that generates text with it; use "
                "dragonet.compile"
            )
        if self._files and getattr(self.config, "quantization_config", None):
            raise Error(
                f"{self._name} is quantized already; give the unquantized checkpoint that it came from, or a .gguf"
            )

    @property
    def input_name(self) -> str:
        """The name of the model's main input, such as "input_ids" or "input_features"."""
        return str(self._decoder_class().main_input_name)

    @functools.cached_property
    def tokenizer(self) -> Any:
        if self._files and not any((self._texts / name).exists() for name in ("tokenizer.json", "merges.txt")):
            raise Error(f"{self._name} has no tokenizer.json; save its tokenizer there with save_pretrained")
        with reporting_read_errors(f"the tokenizer of {self._name}"):
            return transformers.AutoTokenizer.from_pretrained(self._texts, **self._options)

    @property
    def has_vision(self) -> bool:
        """Whether the model is a decoder with a vision encoder."""
        is_known = type(self.config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        return is_known and not self.config.is_encoder_decoder and self._files is not None

    def processor(self, settings: Mapping[str, Any]) -> Any:
        """Returns the processor that prepares photos, with `settings` overriding its own. None if there is none."""
        if not self.has_vision or not any((self._texts / name).exists() for name in PROCESSOR_CONFIGS):
            return None
        with reporting_read_errors(f"the processor of {self._name}"):
            kind: Any = transformers.AutoProcessor
            return kind.from_pretrained(self._texts, **settings, **self._options)

    def generation_config(self) -> dict[str, Any]:
        """An adapter's generation config replaces its base's.

        Older encoder-decoders have the settings in config.json.
        """
        found = [item.read_json(_GENERATION_CONFIG) for item in (self._adapter, self._files) if item]
        if self._files and self.config.is_encoder_decoder:
            found.append(self._files.read_json("config.json"))
        return next(filter(None, found), {})

    def end_tokens(self) -> set[int]:
        given = [self.tokenizer.eos_token_id, getattr(self.config.get_text_config(), "eos_token_id", None)]
        given.append(getattr(self.config, "eos_token_id", None))
        if self._gguf:
            given.append(self._gguf.end_tokens)
        given += [
            item.read_json(_GENERATION_CONFIG).get("eos_token_id") for item in (self._files, self._adapter) if item
        ]
        return {token for item in given for token in (item if isinstance(item, list) else [item]) if token is not None}

    def load_model(self, with_vision: bool = False) -> Any:
        """Loads the model in fp32, with the plainest forms of attention and experts. Its matrices are `LazyWeight`s."""
        kind = (
            transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(self.config)]
            if with_vision
            else self._decoder_class()
        )
        with reporting_read_errors(f"the weights of {self._name}"):
            model = self._load_adapted(self._adapter, kind) if self._adapter else self._load(kind)
            if self._gguf:
                self._gguf.complete_model(model)
        model.eval().requires_grad_(False)
        lazy: dict[int, torch.Tensor] = {}
        for module in model.modules():
            for name, weight in list(module.named_parameters(recurse=False)):
                if weight.ndim > 1:
                    module._parameters[name] = lazy.setdefault(id(weight), LazyWeight.of(weight))
        return model

    def _decoder_class(self) -> Any:
        """Returns the model class that generates text, with its encoder if any.

        None if the library has no such class.
        """
        kinds = (
            ("SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ")
            if self.config.is_encoder_decoder
            else ("CAUSAL_LM", "IMAGE_TEXT_TO_TEXT")
        )
        mappings = (getattr(transformers, f"MODEL_FOR_{kind}_MAPPING") for kind in kinds)
        return next((item[type(self.config)] for item in mappings if type(self.config) in item), None)

    def _tensors(self, files: Files) -> dict[str, torch.Tensor]:
        tensors: dict[str, torch.Tensor] = {}
        for path in files.weights():
            is_pickle = path.suffix == ".bin"
            tensors.update(torch.load(path, "cpu", weights_only=True) if is_pickle else SafetensorsFile(path).tensors())
        # Merging an adapter changes the weights in place, so they cannot stay lazy then.
        return {
            name: item.read() if self._adapter and isinstance(item, LazyWeight) else item
            for name, item in tensors.items()
        }

    def _load(self, kind: Any, tensors: dict[str, torch.Tensor] | None = None, config: Any = None) -> Any:
        config = copy.deepcopy(config or self.config)
        model, report = kind.from_pretrained(
            None if self._files else self._texts,
            config=config if isinstance(config, kind.config_class) else config.get_text_config(),
            state_dict=tensors or (self._tensors(self._files) if self._files else None),
            dtype=torch.float32,
            attn_implementation="eager",
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **self._options,
        )
        if wrong := [*sorted(report["missing_keys"]), *sorted(name for name, *_ in report["mismatched_keys"])]:
            raise Error(
                f"{self._name} lacks {len(wrong)} of the weights that a {kind.__name__} with its config needs, or has "
                f"them in another shape, such as {wrong[0]}; it must be a complete causal decoder"
            )
        return model

    def _whole_classes(self) -> list[Any]:
        """Returns the classes besides the decoder that an adapter may have been trained on, such as one with vision."""
        decoder = self._decoder_class()
        named = dict.fromkeys(getattr(transformers, name, decoder) for name in self.config.architectures or [])
        return [item for item in named if item is not decoder and item.can_generate()]

    def load_adapter(self, model: Any, name: str, files: Files) -> Adapter:
        """Loads an adapter to be chosen at run time, without merging it. `model` is this checkpoint's."""
        folder = Path(tempfile.mkdtemp(dir=self._texts))
        (folder / ADAPTER_CONFIG).write_text(read_text(files.folder / ADAPTER_CONFIG), "utf-8")
        files.link_adapter_weights(folder)
        try:
            with quietly():
                from . import lora_files  # peft takes seconds to import.

                models = itertools.chain([model], map(self._load, self._whole_classes()))
                return Adapter(name, lora_files.read_layers(folder, models))
        except MemoryError:
            raise
        except Exception as error:
            reason = error if isinstance(error, Error) else f"peft cannot read it: {summarize(error)}"
            raise Error(f"cannot use the adapter {name!r} in {files.name}: {reason}") from error

    def _load_adapted(self, adapter: Files, decoder: Any) -> Any:
        from . import adapters  # peft takes seconds to import.

        adapter.link_adapter_weights(self._texts)
        for kind in dict.fromkeys([decoder, *self._whole_classes()]):
            base = self._load(kind)
            try:
                model = adapters.merged(base, self._texts, len(self.tokenizer))
            except Error as error:
                raise Error(f"cannot compile the adapter {adapter.name}: {error}") from None
            if model is not None:
                return model if kind is decoder else self._load(decoder, model.state_dict(), model.config)
        raise Error(
            f"the adapter {adapter.name} has weights for modules that its base lacks; check which base it names"
        )

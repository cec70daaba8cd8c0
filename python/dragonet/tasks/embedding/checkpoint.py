"""An embedding model's parts, as `transformers` and PyTorch read them. None of the checkpoint's own code runs."""

from pathlib import Path
from typing import Any

import safetensors.torch
import tokenizers
import torch
import transformers
from torch import nn

from ..._core import Error
from ...frontends.transformers.checkpoint import reporting_read_errors
from ...frontends.transformers.files import Files
from .encoder import Dense, Normalize
from .layout import Layout, Module

_OLD_VOCABULARIES = ("vocab.txt", "spiece.model", "sentencepiece.bpe.model", "tokenizer.model")
# This is the length for a model that states no limit, which is common with relative positions.
_USUAL_MAX_TOKENS = 512
_NO_LIMIT = 10**9


def _tensors(path: Path) -> dict[str, torch.Tensor]:
    is_pickle = path.suffix == ".bin"
    tensors: dict[str, torch.Tensor] = (
        torch.load(path, "cpu", weights_only=True) if is_pickle else safetensors.torch.load_file(path)
    )
    return tensors


def _arguments(layout: Layout, *names: str) -> dict[str, Any]:
    """Returns the arguments that sentence-transformers would pass to `transformers` for this checkpoint."""
    given = {key: value for name in names for key, value in (layout.settings.get(name) or {}).items()}
    return given | {"trust_remote_code": False}


def load_config(layout: Layout, scratch: Path) -> Any:
    """Loads the config, and copies the tokenizer's files to `scratch`."""
    files = layout.transformer
    if not (given := files.read_json("config.json")):
        raise Error(f"{files.name} has no config.json; save the model and its tokenizer there with save_pretrained")
    if given.get("model_type") not in transformers.CONFIG_MAPPING:
        way_out = "Dragonet never runs a checkpoint's own code" if "auto_map" in given else "upgrade transformers"
        raise Error(f"transformers {transformers.__version__} has no model_type {given.get('model_type')!r}; {way_out}")
    if given.get("quantization_config"):
        raise Error(f"{files.name} is quantized already; give the checkpoint that it came from")
    files.copy_texts(scratch)
    for name in () if files.find("tokenizer.json") else _OLD_VOCABULARIES:
        if path := files.find(name):
            (scratch / name).write_bytes(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    with reporting_read_errors(f"the config of {files.name}"):
        return transformers.AutoConfig.from_pretrained(scratch, **_arguments(layout, "config_args", "config_kwargs"))


def load_tokenizer(layout: Layout, scratch: Path) -> Any:
    name = layout.transformer.name
    if not any((scratch / file).exists() for file in ("tokenizer.json", "merges.txt", *_OLD_VOCABULARIES)):
        raise Error(f"{name} has no tokenizer.json; if it is a text model, save its tokenizer there")
    with reporting_read_errors(f"the tokenizer of {name}"):
        arguments = _arguments(layout, "tokenizer_args", "processor_kwargs")
        tokenizer = transformers.AutoTokenizer.from_pretrained(scratch, **arguments)
        backend = tokenizer.backend_tokenizer
    if layout.settings.get("do_lower_case"):
        steps = [tokenizers.normalizers.Lowercase(), backend.normalizer]
        backend.normalizer = tokenizers.normalizers.Sequence([step for step in steps if step is not None])
    return tokenizer


def load_transformer(files: Files, config: Any) -> nn.Module:
    # If the model also has a decoder, only its encoder is loaded.
    has_encoder_class = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING and hasattr(
        config, "num_decoder_layers"
    )
    classes = transformers.MODEL_FOR_TEXT_ENCODING_MAPPING if has_encoder_class else transformers.MODEL_MAPPING
    if type(config) not in classes or (config.is_encoder_decoder and not has_encoder_class):
        raise Error(f"transformers has no form of '{config.model_type}' that only encodes text; use dragonet.compile")
    kind: Any = classes[type(config)]
    config.use_cache = False
    with reporting_read_errors(f"the weights of {files.name}"):
        model, report = kind.from_pretrained(
            None,
            config=config,
            state_dict={name: tensor for path in files.weights() for name, tensor in _tensors(path).items()},
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    # BERT's pooler may be missing, since the last hidden states do not depend on it.
    missing = [name for name in report["missing_keys"] if not name.startswith("pooler")]
    if wrong := [*sorted(missing), *sorted(name for name, *_ in report["mismatched_keys"])]:
        raise Error(
            f"{files.name} lacks {len(wrong)} of the weights of a {kind.__name__} with its config, or has them in "
            f"another shape, such as {wrong[0]}"
        )
    result: nn.Module = model.eval().requires_grad_(False)
    return result


def greatest_length(layout: Layout, tokenizer: Any, model: Any) -> int:
    positions = getattr(model.config, "max_position_embeddings", None) or -1
    positions = positions if positions > 0 else _NO_LIMIT
    stated = layout.settings.get("max_seq_length") or min(tokenizer.model_max_length, positions)
    if isinstance(stated, bool) or not isinstance(stated, int | float) or stated < 1:
        raise Error(f"{layout.transformer.name} has a maximum length of {stated!r}, which is not a number of tokens")
    return int(min(stated if stated < _NO_LIMIT else _USUAL_MAX_TOKENS, learned_positions(model)))


def learned_positions(model: Any) -> int:
    """Returns how many positions the position embeddings cover. RoBERTa's start after the padding token's index."""
    tables = [
        module.num_embeddings - (0 if module.padding_idx is None else module.padding_idx + 1)
        for name, module in model.named_modules()
        if isinstance(module, nn.Embedding) and name.endswith(("position_embeddings", "wpe"))
    ]
    return min(tables, default=_NO_LIMIT)


def _activation(name: str) -> nn.Module:
    kind = getattr(nn, name.rpartition(".")[2], None) if name.startswith("torch.nn.") else None
    if not isinstance(kind, type) or not issubclass(kind, nn.Module):
        raise ValueError(f"the activation {name} is not one of torch.nn's")
    return kind()


def _head_layer(files: Files, module: Module) -> nn.Module:
    config = files.read_json(module.file("config.json"))
    for side in ("module_input_name", "module_output_name"):
        if config.get(side) not in (None, "sentence_embedding"):
            raise ValueError(f"it works on {config[side]}, not on the pooled vector")
    if module.kind == "Normalize":
        return Normalize()
    path = files.find(module.file("model.safetensors")) or files.find(module.file("pytorch_model.bin"))
    if path is None:
        raise ValueError("it has no model.safetensors")
    tensors = _tensors(path)
    layer: nn.Module
    if module.kind == "LayerNorm":
        layer = nn.LayerNorm(config["dimension"])
        tensors = {name.removeprefix("norm."): tensor for name, tensor in tensors.items()}
    else:
        activation = _activation(config.get("activation_function", "torch.nn.Tanh"))
        sizes = config["in_features"], config["out_features"]
        layer = Dense(*sizes, config.get("bias", True), activation, config.get("use_residual", False))
    layer.load_state_dict(tensors)
    return layer.eval().requires_grad_(False)


def load_head(files: Files, modules: list[Module]) -> list[nn.Module]:
    layers = []
    for module in modules:
        try:
            layers.append(_head_layer(files, module))
        except (Error, MemoryError):
            raise
        except Exception as error:
            raise Error(f"cannot read the module {module.folder} of {files.name}: {error}") from error
    return layers

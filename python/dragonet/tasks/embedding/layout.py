"""What a checkpoint's sentence-transformers files say, or what that library assumes without them."""

import dataclasses
import json
from pathlib import PurePosixPath
from typing import Any

from ..._core import Error
from ...frontends.transformers.files import Files
from ...text_files import read_text

_MODULES = "modules.json"
_SETTINGS = "config_sentence_transformers.json"
_TRANSFORMER_SETTINGS = [
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
# Older releases of sentence-transformers save a flag for each pooling, and concatenate the results in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_HEAD_KINDS = ("Dense", "LayerNorm", "Normalize", "Dropout")
_PLAIN_TEXT = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}


@dataclasses.dataclass(frozen=True)
class Module:
    """One entry of modules.json."""

    kind: str
    folder: str

    def file(self, name: str) -> str:
        return str(PurePosixPath(self.folder, name))


@dataclasses.dataclass(frozen=True)
class Layout:
    transformer: Files
    settings: dict[str, Any]  # The transformer's settings, such as "max_seq_length" and "do_lower_case".
    poolings: list[str]
    pools_prompt: bool = True
    head: list[Module] = dataclasses.field(default_factory=list)  # The modules that follow the pooling.
    prompts: dict[str, str] = dataclasses.field(default_factory=lambda: {"query": "", "document": ""})
    default_prompt: str = ""
    truncated_width: int | None = None


def is_sentence_transformer(files: Files) -> bool:
    if not files.find(_MODULES):
        return False
    return bool(files.read_json(_SETTINGS).get("model_type", "SentenceTransformer") == "SentenceTransformer")


def _modules(files: Files) -> list[Module]:
    path = files.folder / _MODULES
    try:
        entries = [(entry["type"].split("."), PurePosixPath(entry["path"])) for entry in json.loads(read_text(path))]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise Error(f"{path} is not a JSON list of modules, each with a type and a path: {error}") from None
    for names, folder in entries:
        if names[0] != "sentence_transformers":
            raise Error(f"{files.name} has the module {'.'.join(names)}; Dragonet never runs a checkpoint's own code")
        if folder.is_absolute() or ".." in folder.parts:
            raise Error(f"{path} names {folder}, which is outside the checkpoint")
    return [Module(names[-1], str(folder)) for names, folder in entries]


def _poolings(config: dict[str, Any], where: str) -> list[str]:
    given = config.get("pooling_mode") or [mode for flag, mode in _POOLING_FLAGS.items() if config.get(flag)] or "mean"
    modes = given if isinstance(given, list) else [given]
    if not all(mode in _POOLING_FLAGS.values() for mode in modes):
        raise Error(f"{where} has the pooling {given!r}; Dragonet knows {', '.join(_POOLING_FLAGS.values())}")
    return modes


def _transformer_settings(files: Files) -> dict[str, Any]:
    settings: dict[str, Any] = next(filter(None, map(files.read_json, _TRANSFORMER_SETTINGS)), {})
    usual = {"transformer_task": "feature-extraction", "modality_config": _PLAIN_TEXT}
    for name in (*usual, "processing_kwargs", "query_length", "document_length", "query_expansion"):
        if settings.get(name) and settings[name] != usual.get(name):
            raise Error(
                f"{files.name} has {name}={settings[name]!r}; Dragonet embeds plain text by the last hidden states"
            )
    return settings


def _prompts(settings: dict[str, Any], where: str) -> tuple[dict[str, str], str]:
    given, default = settings.get("prompts") or {}, settings.get("default_prompt_name")
    if not isinstance(given, dict) or not all(isinstance(text, str | None) for text in given.values()):
        raise Error(f"the prompts in {where} must be texts by name")
    prompts = {"query": "", "document": ""} | {name: text or "" for name, text in given.items()}
    if default is not None and default not in list(prompts):
        raise Error(f"{where} names the default prompt {default!r}, but has only {', '.join(prompts)}")
    return prompts, "" if default is None else prompts[default]


def read_layout(files: Files) -> Layout:
    if not files.find(_MODULES):
        config = files.read_json("config.json")
        is_causal = str((config.get("architectures") or [""])[0]).endswith("ForCausalLM")
        return Layout(files, {}, ["lasttoken" if is_causal and config.get("is_causal", True) else "mean"])
    modules = _modules(files)
    kinds = [module.kind for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= set(_HEAD_KINDS):
        raise Error(
            f"{files.name} has the modules {', '.join(kinds)}; "
            f"Dragonet takes a Transformer, a Pooling, and then any of {', '.join(_HEAD_KINDS)}"
        )
    transformer = files if modules[0].folder == "." else Files(files.folder / modules[0].folder)
    where = modules[1].file("config.json")
    if not (pooling := files.read_json(where)):
        raise Error(f"{files.name} has no {where}, which says how it pools; copy the whole checkpoint")
    settings = files.read_json(_SETTINGS)
    return Layout(
        transformer,
        _transformer_settings(transformer),
        _poolings(pooling, files.name),
        bool(pooling.get("include_prompt", True)),
        [module for module in modules[2:] if module.kind != "Dropout"],
        *_prompts(settings, f"the {_SETTINGS} of {files.name}"),
        settings.get("truncate_dim"),
    )

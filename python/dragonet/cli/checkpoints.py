"""Works out which task a checkpoint is for, and compiles it with the command's options."""

import argparse
from pathlib import Path
from typing import Any, Literal

from .. import embedding, llm, speech
from .._core import Error
from ..frontends.transformers.files import ADAPTER_CONFIG, Files
from ..quiet import quietly
from ..runtime.program import Program
from ..tasks.embedding.layout import is_sentence_transformer
from ..text_files import read_text
from .model_arguments import adapter_sources, model_options
from .models import names_hub_model
from .shared import refuse_options

Task = Literal["llm", "speech", "embedding"]

_NAMES: dict[Task, str] = {"llm": "a language model", "speech": "a speech model", "embedding": "an embedding model"}
# The options that only some kinds of model take.
_OWN_OPTIONS: dict[Task, list[str]] = {
    "llm": ["context", "kv_cache", "chat_template", "adapters", "no_photos"],
    "speech": ["kv_cache"],
    "embedding": ["context", "min_sqnr"],
}
_SPECIAL_OPTIONS = ["labels", "kernel_library", *(name for names in _OWN_OPTIONS.values() for name in names)]


def is_checkpoint(text: str) -> bool:
    if not names_hub_model(text):
        return Path(text).is_dir() or text.lower().endswith(".gguf")
    if text.startswith("timm/"):
        return False
    files = Files(text)
    return "model_type" in files.read_json("config.json") or bool(files.read_json(ADAPTER_CONFIG))


def task_of(checkpoint: str) -> Task:
    """Returns the task that a checkpoint is for. If there is none, the error shows how to compile it from Python."""
    if checkpoint.lower().endswith(".gguf") and not Path(checkpoint).is_dir():
        return "llm"
    files = Files(checkpoint)
    if is_sentence_transformer(files):
        return "embedding"
    adapter = files.read_json(ADAPTER_CONFIG)
    # These import torch, which the other commands must not.
    with quietly():
        from ..frontends.transformers import other_kinds
        from ..tasks.speech.description import is_speech_model

        config = files.read_json("config.json")
        if is_speech_model(config):
            return "speech"
        if other_kinds.is_text_encoder(config):
            return "embedding"
        lines = None if adapter else other_kinds.lines_that_compile(checkpoint, config)
    if lines is None:
        return "llm"
    raise Error(
        f"{checkpoint} is a {config['architectures'][0]}, and the command knows only language, speech, embedding and "
        "timm models. After `import dragonet, torch, transformers`, these lines compile it; use a real example input:"
        + "".join(f"\n  {line}" for line in lines)
    )


def compile_checkpoint(options: argparse.Namespace, task: Task, **common: Any) -> Program:
    unused = [name for name in _SPECIAL_OPTIONS if name not in _OWN_OPTIONS[task] and hasattr(options, name)]
    refuse_options(options, unused, f"does not apply to {_NAMES[task]}")
    settings = {**model_options(options), **common, "calibration": options.calibration}
    del settings["kernel_libraries"]
    if task == "speech":
        return speech.compile(options.model, kv_cache=options.kv_cache, **settings).program
    if task == "embedding":
        settings |= {"max_tokens": options.context, "min_sqnr": options.min_sqnr}
        return embedding.compile(options.model, **settings).program
    if options.command == "compile":
        settings |= {
            "context": options.context,
            "chat_template": options.chat_template and read_text(options.chat_template),
            "adapters": adapter_sources(options),
            "photos": not options.no_photos,
        }
    return llm.compile(options.model, kv_cache=options.kv_cache, **settings).program

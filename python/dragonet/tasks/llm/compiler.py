"""`dragonet.llm.compile`: a checkpoint through the ordinary compiler, with its tokenizer and chat template."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from ... import _core
from ..._core import Error
from ...compiler.compiling import Occasion, Source, compile_source, expect_check, npu_options_of, resolve_targets
from ...quiet import quietly
from ...settings import PathLike, expect_flags
from .adapters import open_adapters, warn_of_other_templates
from .calibration import Texts, named_file, read_texts, stretches
from .chat_template import closing_tokens, convert_templates
from .generation_config import convert_generation_config
from .model import LanguageModel
from .tokenizer import convert_tokenizer

DEFAULT_CONTEXT = 2048
CACHE_DTYPES = {"fp32": "float32", "fp16": "float16", "int8": "int8"}
_FLOAT_PRECISIONS = {"fp32", "fp16", "hybrid"}


def _cache_dtype(asked: object, targets: Sequence[tuple[str, str]]) -> str:
    if asked is None:
        accelerated = [precision for name, precision in targets if name != "cpu"]
        if accelerated and not set(accelerated) & _FLOAT_PRECISIONS:
            return CACHE_DTYPES["int8"]
        return CACHE_DTYPES["fp32" if all(precision == "fp32" for _, precision in targets) else "fp16"]
    if not isinstance(asked, str) or asked.lower() not in CACHE_DTYPES:
        raise Error(f"kv_cache must be one of {', '.join(CACHE_DTYPES)}, not {asked!r}")
    return CACHE_DTYPES[asked.lower()]


def _precisions(target: Any, precision: Any) -> dict[str, str]:
    """Unless asked otherwise, weights take 8 bits, which costs little accuracy. A GPU has no integers."""
    targets = resolve_targets(target, precision)
    named = {name for name, _ in targets} if isinstance(precision, str) else set()
    if isinstance(precision, Mapping):
        named = {_core.resolve_target(name, "")[0] for name, own in precision.items() if own}
    return {
        name: own if name in named or name.endswith(":gpu") else "w8a8" if name == "cpu" else "w8a16"
        for name, own in targets
    }


def _longest_context(config: Any) -> int:
    trained: int = getattr(config, "max_position_embeddings", None) or _core.MAX_CONTEXT
    rotations = getattr(config, "rope_parameters", None) or {}
    for rope in (rotations, *rotations.values()):
        # Past its first length, LongRoPE turns every token in the cache by other angles.
        if isinstance(rope, dict) and rope.get("rope_type") == "longrope":
            trained = min(trained, rope["original_max_position_embeddings"])
    return trained


def _context(asked: int | None, longest: int) -> int:
    if asked is None:
        return min(longest, DEFAULT_CONTEXT)
    if isinstance(asked, bool) or not isinstance(asked, int) or not 2 <= asked <= min(longest, _core.MAX_CONTEXT):
        most = f"this model's {longest}" if longest < _core.MAX_CONTEXT else _core.MAX_CONTEXT
        raise Error(f"context must be a whole number from 2 to {most}, not {asked!r}")
    return asked


def compile(
    checkpoint: PathLike,
    *,
    adapters: Mapping[str, PathLike] | None = None,
    target: str | Sequence[str] = "cpu",
    precision: str | Mapping[str, str] | None = None,
    precision_overrides: Mapping[str, str] | None = None,
    context: int | None = None,
    kv_cache: str | None = None,
    calibration: Texts | None = None,
    chat_template: str | None = None,
    quick: bool = False,
    fallback: bool = True,
    check: bool | Literal["full"] = True,
    qnn_path: PathLike | None = None,
    share_weights: bool | None = None,
    shard_bytes: int | None = None,
    online_prepare: bool = False,
    tune: bool = False,
) -> LanguageModel:
    """Compiles a language model with its tokenizer and chat template.

    Args:
        checkpoint: A name on the Hugging Face hub, which is downloaded, a folder in its layout, a PEFT adapter of
            either kind, or a .gguf file.
        adapters: {name: a LoRA adapter's folder or name on the hub}. They share the checkpoint's weights, and a call
            chooses one or none.
        target: "cpu", a SoC such as "SM8650" for its NPU, or a list.
        precision: On the CPU "w8a8" (the default), "w4a8" or "fp32". On the NPU "w8a16" (the default), "w4a16",
            "w4a16-channel" or "fp16". May be a dict by target.
        precision_overrides: {module_glob: precision}, such as {"layers.*.mlp.down_proj": "w8a8"}.
        context: The most tokens of a prompt and its reply together; by default 2048.
        kv_cache: "fp32", "fp16" or "int8". By default "int8" for NPUs in integers, "fp32" in fp32, and else "fp16".
        calibration: A text, a list of texts or the path of a text file, for integers. By default, Dragonet's own.
        chat_template: A Jinja template in place of the checkpoint's, or "" for none.
        check: Holds the graphs against `transformers`, and the accelerator against the graphs.

    The rest are as for `dragonet.compile`.
    """
    expect_flags(quick=quick, fallback=fallback)
    expect_check(check)
    if not isinstance(chat_template, str | None):
        raise Error(f"chat_template must be the text of a Jinja template, not {chat_template!r}")
    npu_options = npu_options_of(share_weights, shard_bytes, online_prepare, tune) | {"counts_cycles": True}
    precisions = _precisions(target, precision)
    cache = _cache_dtype(kv_cache, list(precisions.items()))
    npus = [name for name in precisions if name != "cpu" and not name.endswith(":gpu")]
    are_recent = all(map(_core.has_decoder_features, npus))
    # All of a file's variants share the cache. Another release of QNN, on another NPU, may have other tiles.
    pages: Literal["pages", "key_tiles"] = "key_tiles" if are_recent and not online_prepare else "pages"
    shares_weights = are_recent if share_weights is None else share_weights
    texts = None if calibration is None else read_texts(calibration)
    sources = [path for path in [named_file(calibration)] if path]

    adapter_files = open_adapters(adapters)

    def build(occasion: Occasion) -> Source:
        # These import torch, which loading a program must not.
        with quietly():
            from ...frontends.transformers import methods
            from ...frontends.transformers.checkpoint import Checkpoint

        source = Checkpoint(checkpoint, Path(occasion.files.enter_context(tempfile.TemporaryDirectory())))
        sources.extend([*source.sources, *(files.folder for files in adapter_files.values())])
        config = source.config.get_text_config(decoder=True)
        length = _context(context, _longest_context(config))
        facts = {"architecture": config.model_type, "context": length}
        tokenizer = convert_tokenizer(json.loads(source.tokenizer.backend_tokenizer.to_str()))
        chat = convert_templates(source.tokenizer, chat_template)
        if chat_template is None:
            warn_of_other_templates(adapter_files, source.tokenizer.chat_template)
        stop_tokens = sorted(source.end_tokens() | closing_tokens(chat, source.tokenizer))
        defaults = convert_generation_config(source.generation_config())
        facts |= {"stop_tokens": stop_tokens, "tokenizer": tokenizer, "chat": chat, "defaults": defaults}
        occasion.report("Tracing", 0)
        model = source.load_model()
        vocabulary = len(model.get_input_embeddings().weight)
        rows, held_out = stretches(texts, _core.Tokenizer.create(tokenizer), chat, vocabulary, length)
        audiences = ["cpu"] * occasion.for_cpu + ["accelerators"] * occasion.for_accelerators
        job = methods.Job(
            audiences=audiences,
            context=length,
            cache=cache,
            layout=pages if cache == "int8" and npus else "rows",
            shares_weights=shares_weights,
            stretches=rows,
            held_out=held_out,
            checks=bool(check),
            measures=bool(check) or not quick,
            adapters=[source.load_adapter(model, name, files) for name, files in adapter_files.items()],
        )
        return methods.build(model, facts, job)

    program = compile_source(
        build,
        target=target,
        precision=precisions,
        precision_overrides=precision_overrides,
        quick=quick,
        fallback=fallback,
        check=check,
        qnn_path=qnn_path,
        npu_options=npu_options,
    )
    program._sources = [path.absolute() for path in sources]
    return LanguageModel(program)

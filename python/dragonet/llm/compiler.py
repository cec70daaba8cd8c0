"""`dragonet.llm.compile`: a checkpoint through the ordinary compiler, with its tokenizer and chat template."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from .. import _core
from .._core import Error
from ..cautions import warn
from ..compiler import Occasion, Source, compile_source, expect_check, npu_options_of, resolve_targets
from ..settings import PathLike, expect_flags
from . import architectures, chat_template, methods
from .calibration import Texts, named_file, read_texts, stretches
from .checkpoint import Checkpoint
from .model import LanguageModel
from .tokenizer import convert_tokenizer

DEFAULT_CONTEXT = 2048
CACHE_DTYPES = {"fp32": "float32", "fp16": "float16", "int8": "int8"}


def _cache_dtype(asked: object, targets: Sequence[tuple[str, str]]) -> str:
    if asked is None:
        return CACHE_DTYPES["fp32" if all(precision == "fp32" for _, precision in targets) else "fp16"]
    if not isinstance(asked, str) or asked.lower() not in CACHE_DTYPES:
        raise Error(f"kv_cache must be one of {', '.join(CACHE_DTYPES)}, not {asked!r}")
    return CACHE_DTYPES[asked.lower()]


def _context(asked: int | None, config: Mapping[str, Any]) -> int:
    trained = config.get("max_position_embeddings") or DEFAULT_CONTEXT
    if asked is None:
        return min(trained, DEFAULT_CONTEXT)
    if isinstance(asked, bool) or not isinstance(asked, int) or not 2 <= asked <= min(trained, _core.MAX_CONTEXT):
        most = f"this model's {trained}" if trained <= _core.MAX_CONTEXT else _core.MAX_CONTEXT
        raise Error(f"context must be a whole number from 2 to {most}, not {asked!r}")
    return asked


def _stop_tokens(checkpoint: Checkpoint, tokenizer: Mapping[str, Any], end_text: str | None) -> list[int]:
    tokens = {token["id"] for token in tokenizer["added"] if tokenizer["pieces"][token["id"]] == end_text}
    for settings in (checkpoint.config, checkpoint.read_json("generation_config.json", required=False)):
        given = settings.get("eos_token_id")
        tokens.update(given if isinstance(given, list) else [] if given is None else [given])
    return sorted(tokens)


def _chat(template: str | None, variables: dict[str, str]) -> list[dict[str, Any]]:
    try:
        return chat_template.convert_template(template, variables) if template else []
    except Error as error:
        warn(f"The chat template is left out, as {error}. Give the model plain texts, or ids.")
        return []


def compile(
    checkpoint: PathLike,
    *,
    target: str | Sequence[str] = "cpu",
    precision: str | Mapping[str, str] | None = None,
    precision_overrides: Mapping[str, str] | None = None,
    context: int | None = None,
    kv_cache: str | None = None,
    calibration: Texts | None = None,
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
        checkpoint: A name on the Hugging Face hub, which is downloaded, or a folder in its layout, with safetensors.
        target: "cpu", a SoC such as "SM8650" for its NPU, or a list.
        precision: On the CPU "fp32" (the default), "w8a8" or "w4a8". On the NPU "fp16" (the default), "w8a16", "w4a16"
            or "w4a16-channel". May be a dict by target.
        precision_overrides: {module_glob: precision}, such as {"layers.*.mlp.down_proj": "w8a8"}.
        context: The most tokens of a prompt and its reply together; by default 2048.
        kv_cache: "fp32", "fp16" or "int8". By default "fp16", unless the precision is "fp32".
        calibration: A text, a list of texts or the path of a text file, for integers. By default, Dragonet's own.
        check: Compares each graph's result with its own in fp32, an operator at a time.

    The rest are as for `dragonet.compile`.
    """
    expect_flags(quick=quick, fallback=fallback)
    expect_check(check)
    npu_options = npu_options_of(share_weights, shard_bytes, online_prepare, tune)
    cache = _cache_dtype(kv_cache, resolve_targets(target, precision))
    texts = None if calibration is None else read_texts(calibration)
    source = Checkpoint(checkpoint)
    context = _context(context, source.config)
    shape = architectures.describe(source.config, context)
    tokenizer = convert_tokenizer(source.read_json("tokenizer.json"))
    template, variables = chat_template.read_template(source)
    chat = _chat(template, variables)
    facts = {
        "architecture": shape.family,
        "context": context,
        "stop_tokens": _stop_tokens(source, tokenizer, variables.get("eos_token")),
        "tokenizer": tokenizer,
        "chat": chat,
    }
    rows = stretches(texts, _core.Tokenizer.create(tokenizer), chat, shape.vocabulary)

    def build(occasion: Occasion) -> Source:
        source.open_weights()
        audiences = ["cpu"] * occasion.for_cpu + ["accelerators"] * occasion.for_accelerators
        return methods.build(source, shape, facts, audiences=audiences, cache=cache, calibration=rows)

    program = compile_source(
        build,
        target=target,
        precision=precision,
        precision_overrides=precision_overrides,
        quick=quick,
        fallback=fallback,
        check=check,
        qnn_path=qnn_path,
        npu_options=npu_options,
    )
    program._sources = [path.absolute() for path in (source.folder, named_file(calibration)) if path]
    return LanguageModel(program)

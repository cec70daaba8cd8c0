"""`dragonet.llm.compile`: a checkpoint through the ordinary compiler, with its tokenizer and chat template."""

import dataclasses
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from ... import _core
from ..._core import Error
from ...cautions import warn
from ...compiler.compiling import CompileContext, Source
from ...compiler.options import CompileOptions
from ...frontends.transformers.files import Files
from ...quiet import quietly
from ...settings import PathLike, path_text
from .adapters import open_adapters, warn_of_other_templates
from .calibration import Texts, encoder_examples, named_file, read_texts, stretches
from .chat_template import closing_tokens, convert_templates, processor_template
from .generation_config import convert_generation_config, decoder_facts
from .model import LanguageModel
from .photos import most_tokens, read_photos
from .stages import StageOptions, compile_stages
from .tokenizer import cleans_up_spaces, convert_tokenizer

DEFAULT_CONTEXT = 2048
DEFAULT_ENCODER_CONTEXT = 512


def _longest_context(config: Any) -> int:
    trained: int = getattr(config, "max_position_embeddings", None) or _core.MAX_CONTEXT
    rotations = getattr(config, "rope_parameters", None) or {}
    for rope in (rotations, *rotations.values()):
        # Beyond its original length, LongRoPE changes the rotation of every token, which would invalidate the cache.
        if isinstance(rope, dict) and rope.get("rope_type") == "longrope":
            trained = min(trained, rope["original_max_position_embeddings"])
    return trained


def _has_encoder(checkpoint: PathLike) -> bool:
    """Whether the model is an encoder-decoder.

    Those stay in floats by default, as they are small, and 8 bits would change some of their replies.
    """
    is_file = Path(path_text(checkpoint, "the checkpoint")).is_file()
    return not is_file and bool(Files(checkpoint).read_json("config.json").get("is_encoder_decoder"))


def _usual_context(config: Any, has_encoder: bool, photos: Any) -> int:
    if photos:
        # The context must fit two of the largest photos and some text.
        return max(DEFAULT_CONTEXT, 1 << (2 * most_tokens(photos) + DEFAULT_CONTEXT // 4).bit_length())
    # An encoder's work grows with the square of its length, so one whose config sets no limit is given a short one.
    return (
        DEFAULT_ENCODER_CONTEXT if has_encoder and not hasattr(config, "max_position_embeddings") else DEFAULT_CONTEXT
    )


def _context(asked: int | None, longest: int, usual: int) -> int:
    if asked is None:
        return min(longest, usual)
    if isinstance(asked, bool) or not isinstance(asked, int) or not 2 <= asked <= min(longest, _core.MAX_CONTEXT):
        most = f"this model's {longest}" if longest < _core.MAX_CONTEXT else _core.MAX_CONTEXT
        raise Error(f"context must be a whole number from 2 to {most}, not {asked!r}")
    return asked


@dataclasses.dataclass(frozen=True)
class _Request:
    """The arguments of `compile` that concern the checkpoint."""

    context: int | None
    chat_template: str | None
    texts: Sequence[str] | None
    adapters: Mapping[str, Any]
    photos: bool | Mapping[str, Any]


def _build(source: Any, request: _Request, compilation: CompileContext, options: StageOptions) -> Source:
    """Converts a checkpoint.

    If its vision encoder is unsupported, only its text is compiled, and the file records why.
    """
    from ...frontends.transformers.vision import PhotosRefusedError

    if source.config.is_encoder_decoder and source.input_name != "input_ids":
        raise Error(
            f"the encoder of '{source.config.model_type}' takes no text; for speech, use dragonet.speech.compile"
        )
    if source.config.is_encoder_decoder and request.adapters:
        raise Error("a model with an encoder takes no adapters; compile an adapter's own folder, which merges it")
    processor, refusal = None, "it was compiled with photos=False" if request.photos is False else ""
    try:
        processor = source.processor(request.photos if isinstance(request.photos, Mapping) else {})
    except Error as error:
        refusal = refusal or str(error)
    template = request.chat_template
    if template is None:
        warn_of_other_templates(request.adapters, source.tokenizer.chat_template)
        template = processor_template(processor) if hasattr(processor, "tokenizer") else None
    chat = convert_templates(source.tokenizer, template)
    if processor is not None and not refusal:
        try:
            return _build_with(source, request, compilation, options, {"chat": chat}, read_photos(processor, chat))
        except PhotosRefusedError as error:
            refusal = str(error)
    if isinstance(request.photos, Mapping):
        raise Error(f"photos has settings, but this model can take no photos: {refusal or 'it has no processor'}")
    if refusal and request.photos:
        warn(f"Only this model's text is compiled, and it takes no photos: {refusal}.")
    return _build_with(source, request, compilation, options, {"chat": chat, "photos": {"refusal": refusal}}, None)


def _build_with(
    source: Any,
    request: _Request,
    compilation: CompileContext,
    options: StageOptions,
    facts: dict[str, Any],
    photos: Any,
) -> Source:
    from ...frontends.transformers import methods

    config, has_encoder = source.config.get_text_config(decoder=True), source.config.is_encoder_decoder
    length = _context(request.context, _longest_context(config), _usual_context(config, has_encoder, photos))
    tokenizer = convert_tokenizer(json.loads(source.tokenizer.backend_tokenizer.to_str()))
    stop_tokens = sorted(source.end_tokens() | closing_tokens(facts["chat"], source.tokenizer))
    defaults = convert_generation_config(source.generation_config(), has_encoder)
    facts |= {"architecture": config.model_type, "context": length, "stop_tokens": stop_tokens}
    facts |= {"tokenizer": tokenizer, "cleans_up_spaces": cleans_up_spaces(source.tokenizer), "defaults": defaults}
    compilation.report("Tracing", 0)
    model = source.load_model(with_vision=photos is not None)
    vocabulary, own_tokenizer = len(model.get_input_embeddings().weight), _core.Tokenizer.create(tokenizer)
    if has_encoder:
        facts |= decoder_facts(source.generation_config(), source.config, vocabulary)
        examples = encoder_examples(request.texts, own_tokenizer, facts["start_tokens"], vocabulary, length)
        return methods.build(model, facts, options.encoder_job(length, *examples))
    # An int8 cache has fixed ranges, which would have to hold the keys of any photo and still be fine enough for text.
    options = options.with_float_cache() if photos else options
    rows, held_out = stretches(request.texts, own_tokenizer, facts["chat"], vocabulary, length)
    adapters = [source.load_adapter(model, name, files) for name, files in request.adapters.items()]
    return methods.build(
        model, facts, dataclasses.replace(options.job(length, rows, held_out, adapters), photos=photos)
    )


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
    photos: bool | Mapping[str, Any] = True,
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
        adapters: {name: a LoRA adapter's folder or name on the hub}. The adapters share the checkpoint's weights,
            and each call chooses one or none.
        target: "cpu", a SoC such as "SM8650" for its NPU, or a list.
        precision: On the CPU "w8a8" (the default), "w4a8" or "fp32". On the NPU "w8a16" (the default), "w4a16",
            "w4a16-channel" or "fp16". May be a dict by target. A model with an encoder is in floats by default.
        precision_overrides: {module_glob: precision}, such as {"layers.*.mlp.down_proj": "w8a8"}.
        context: The most tokens of a prompt and its reply together; by default 2048. With an encoder, the limit
            applies to each, and is by default the model's own limit, or 512 if it has none.
        kv_cache: "fp32", "fp16" or "int8". By default "fp32" in fp32, "int8" for a quantized NPU target if the model
            has no encoder and takes no photos, and else "fp16".
        calibration: Text for quantization: a str, a list of them or a text file's path. By default, Dragonet's own.
        chat_template: A Jinja template in place of the checkpoint's, or "" for none.
        photos: False leaves out a vision-language model's vision encoder. A dict has settings for its processor, such
            as {"do_image_splitting": False}.
        check: Compares the graphs with `transformers`, and the accelerator with the graphs.

    The rest are as for `dragonet.compile`.
    """
    shared = CompileOptions.from_arguments(locals())
    if not isinstance(chat_template, str | None):
        raise Error(f"chat_template must be the text of a Jinja template, not {chat_template!r}")
    if not isinstance(photos, bool | Mapping):
        raise Error(f"photos must be True, False or a dict of the processor's settings, not {photos!r}")
    texts = None if calibration is None else read_texts(calibration)
    adapter_files = open_adapters(adapters)
    request = _Request(context, chat_template, texts, adapter_files, photos)

    def build(compilation: CompileContext, options: StageOptions) -> Source:
        # These import torch, which loading a program must not.
        with quietly():
            from ...frontends.transformers.checkpoint import Checkpoint

        source = Checkpoint(checkpoint, Path(compilation.files.enter_context(tempfile.TemporaryDirectory())))
        paths = [named_file(calibration), *source.sources, *(files.folder for files in adapter_files.values())]
        return dataclasses.replace(
            _build(source, request, compilation, options), paths=[path for path in paths if path]
        )

    return LanguageModel(compile_stages(build, shared, kv_cache, prefers_floats=lambda: _has_encoder(checkpoint)))

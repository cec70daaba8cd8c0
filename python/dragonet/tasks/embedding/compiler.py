"""`dragonet.embedding.compile`: a text encoder through the ordinary compiler, with its tokenizer and pooling."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from ..._core import Error
from ...cautions import AccuracyWarning, warn
from ...compiler.compiling import compile_source, expect_backends
from ...compiler.options import FLOAT_PRECISIONS, CompileOptions, resolve_targets
from ...compiler.progress import progress_bar
from ...frontends.transformers.files import Files
from ...quiet import quietly
from ...runtime.executable import Executable
from ...runtime.program import Program
from ...settings import PathLike, whole_number
from ..llm.calibration import Texts, named_file, read_texts
from .calibration import cosine
from .model import Embedder

if TYPE_CHECKING:
    from .source import Conversion

LEAST_COSINE = 0.995
# That cosine is an SQNR of 20 dB. The compiler measures all texts together, and the worst is some decibels lower.
_DEFAULT_DECIBELS = 26
# If plain int8 weights give a cosine below this, neither GPTQ nor raising a few layers' precision can recover it.
_LEAST_INT8_COSINE = 0.98
# Above this size, a model is too slow on the emulator to justify the second copy of the weights that it needs.
_MOST_EMULATED_BYTES = 256 << 20


def _is_integer(precision: object) -> bool:
    return str(precision).lower() not in FLOAT_PRECISIONS


def _has_integers(options: CompileOptions) -> bool:
    return any(map(_is_integer, [*options.targets().values(), *(options.precision_overrides or {}).values()]))


def _in_floats(targets: Mapping[str, str]) -> dict[str, str]:
    """Replaces integer precisions by floats. An NPU without fp16 keeps its integer precision."""
    defaults = {name: "fp16" if name == "cpu" else resolve_targets(name, None)[0][1] for name in targets}
    return {
        name: defaults[name] if _is_integer(own) and not _is_integer(defaults[name]) else own
        for name, own in targets.items()
    }


def _texts(calibration: Texts | None) -> list[str] | None:
    if calibration is None:
        return None
    texts = read_texts(calibration)
    texts = [text for text in (texts[0].split("\n") if len(texts) == 1 else texts) if text.strip()]
    if len(texts) < 4:
        raise Error(f"the calibration has only {len(texts)} texts; give 20 or more, or a file with one on each line")
    return texts


def _lengths(given: Any, has_accelerator: bool) -> list[int] | None:
    if given is None:
        return None
    if not isinstance(given, list | tuple) or not given:
        raise Error(f"lengths must be a list of numbers of tokens, such as [32, 128], not {given!r}")
    if not has_accelerator:
        raise Error("lengths is for an NPU or a GPU, as the CPU takes any length; leave it out")
    return [whole_number(length, "each of lengths") for length in given]


def _worst_on_cpu(program: Program, expected: Mapping[str, Any]) -> tuple[float, str]:
    """Returns the lowest cosine with the reference, and its text.

    Only the CPU's variant is run, as an emulator would take minutes.
    """
    if not expected or "cpu" not in program.targets:
        return 1.0, ""
    on_cpu = Executable(program.executable.file, program.executable.settings, target="cpu")
    vectors = Embedder(Program(on_cpu)).embed(list(expected))
    return min((cosine(own, expected[text][: len(own)]), text) for text, own in zip(expected, vectors, strict=True))


def _sqnr_needed(program: Program, least: float) -> float | None:
    """Returns the `min_sqnr` at which the worst vector should have two thirds of the error that is allowed."""
    reached = program.executable.description.sqnr_db("cpu")
    return None if reached is None else reached + 10 * math.log10(1.5 * (1 - least) / (1 - LEAST_COSINE))


def _compile_accurately(conversion: "Conversion", options: CompileOptions) -> Program:
    """Compiles, and unless the user set `min_sqnr`, tries once more with a higher one if a vector is too far off."""
    chooses_accuracy = options.min_sqnr is None and _has_integers(options)
    if chooses_accuracy:
        options = dataclasses.replace(options, min_sqnr=_DEFAULT_DECIBELS)
    program = compile_source(conversion.source, options)
    least, text = _worst_on_cpu(program, conversion.expected)
    if chooses_accuracy and least < LEAST_COSINE and (decibels := _sqnr_needed(program, least)):
        # If that SQNR is out of reach, the first result stands, with the warning below.
        with contextlib.suppress(Error):
            program = compile_source(conversion.source, dataclasses.replace(options, min_sqnr=decibels))
            least, text = _worst_on_cpu(program, conversion.expected)
    if not least >= LEAST_COSINE:
        warn(
            f"On the CPU, the vector of {text[:40]!r} has a cosine of only {least:.5f} with that of transformers; "
            "raise min_sqnr, or choose a higher precision.",
            AccuracyWarning,
        )
    return program


def compile(
    checkpoint: PathLike,
    *,
    target: str | Sequence[str] = "cpu",
    precision: str | Mapping[str, str] | None = None,
    precision_overrides: Mapping[str, str] | None = None,
    max_tokens: int | None = None,
    lengths: Sequence[int] | None = None,
    calibration: Texts | None = None,
    min_sqnr: float | None = None,
    quick: bool = False,
    fallback: bool = True,
    check: bool | Literal["full"] = True,
    qnn_path: PathLike | None = None,
    share_weights: bool | None = None,
    shard_bytes: int | None = None,
    online_prepare: bool = False,
    tune: bool = False,
) -> Embedder:
    """Compiles an embedding model with its tokenizer, prompts, pooling and normalising.

    Args:
        checkpoint: A name on the Hugging Face hub, which is downloaded, or a folder in its layout.
        target: "cpu", a SoC such as "SM8650" for its NPU, or a list.
        precision: On the CPU "fp32" (the default) or "int8". On the NPU "fp16" (the default) or "w8a16". May be a
            dict by target.
        precision_overrides: {module_glob: precision}, such as {"model.embeddings": "fp32"}.
        max_tokens: Longer texts are truncated to this many tokens. By default, the checkpoint's maximum length.
        lengths: The token counts for which an accelerator gets a graph; by default 32, 128, 512 and the maximum.
        calibration: Texts for quantization, as a list or a file with one on each line. By default, Dragonet's own.
        min_sqnr: When quantizing, layers get more precision until the vectors reach this SQNR in dB; by default 26.
            Unless this is given, a model that 8-bit weights would make wrong is compiled in fp16, with a warning.
        check: Compares the tokens, the pooling and the graphs with `transformers`.
        share_weights: True leaves out the copy of the weights that only the emulator needs, which halves the file.

    The rest are as for `dragonet.compile`.
    """
    options = CompileOptions.from_arguments(locals())
    if share_weights is None:
        options = dataclasses.replace(options, npu_extras={"emulated_bytes": _MOST_EMULATED_BYTES})
    targets = options.targets()
    most = None if max_tokens is None else whole_number(max_tokens, "max_tokens")
    graph_lengths, texts = _lengths(lengths, set(targets) != {"cpu"}), _texts(calibration)
    files = Files(checkpoint)
    expect_backends(options, options.settings())
    # This imports torch, which loading a program must not.
    with quietly():
        from .source import Conversion, Request

    paths = [path for path in (files.folder, named_file(calibration)) if path]
    request = Request(most, graph_lengths, _has_integers(options), texts, bool(check), paths)
    with progress_bar() as report:
        report("Reading", 0)
        conversion = Conversion(files, request)
        may_use_floats = min_sqnr is None and _in_floats(targets) != targets
        least, text = conversion.worst_with_int8_weights() if may_use_floats else (1.0, "")
    if least < _LEAST_INT8_COSINE:
        warn(
            f"This model magnifies quantization errors: with 8-bit weights, a text that starts {text[:20]!r} gets a "
            f"cosine of only {least:.3f}. So it is compiled in fp16; "
            f"pass min_sqnr={_DEFAULT_DECIBELS} to quantize it anyway."
        )
        options = dataclasses.replace(options, precision=_in_floats(targets))
        del conversion  # Frees the weights before they are read again.
        conversion = Conversion(files, dataclasses.replace(request, calibrates=_has_integers(options)))
    return Embedder(_compile_accurately(conversion, options))

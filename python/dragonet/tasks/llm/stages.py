"""What compiling any generative model shares: its precisions, its cache, and the call of the compiler."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import numpy.typing as npt

from ... import _core
from ..._core import Error
from ...compiler.compiling import CompileContext, Source, compile_source
from ...compiler.options import FLOAT_PRECISIONS, CompileOptions, resolve_targets
from ...runtime.program import Program

if TYPE_CHECKING:
    from ...frontends.transformers.low_rank import Adapter
    from ...frontends.transformers.methods import Job

# An encoder-decoder's decoder is calibrated on rows of this many tokens.
_DECODED_TOKENS = 64
CACHE_DTYPES = {"fp32": "float32", "fp16": "float16", "int8": "int8"}


def _cache_dtype(asked: object, targets: Sequence[tuple[str, str]]) -> str:
    if asked is None:
        accelerated = [precision for name, precision in targets if name != "cpu"]
        if accelerated and not set(accelerated) & FLOAT_PRECISIONS:
            return CACHE_DTYPES["int8"]
        return CACHE_DTYPES["fp32" if all(precision == "fp32" for _, precision in targets) else "fp16"]
    if not isinstance(asked, str) or asked.lower() not in CACHE_DTYPES:
        raise Error(f"kv_cache must be one of {', '.join(CACHE_DTYPES)}, not {asked!r}")
    return CACHE_DTYPES[asked.lower()]


def _precisions(target: Any, precision: Any, prefers_floats: Callable[[], bool]) -> dict[str, str]:
    """Returns each target's precision.

    The default is 8-bit weights, which cost little accuracy, except on a GPU, which has no integer precisions.
    """
    targets = resolve_targets(target, precision)
    named = {name for name, _ in targets} if isinstance(precision, str) else set()
    if isinstance(precision, Mapping):
        named = {_core.resolve_target(name, "")[0] for name, own in precision.items() if own}
    if len(named) < len(targets) and prefers_floats():
        named |= {name for name, own in targets if own in FLOAT_PRECISIONS}
    return {
        name: own if name in named or name.endswith(":gpu") else "w8a8" if name == "cpu" else "w8a16"
        for name, own in targets
    }


@dataclasses.dataclass(frozen=True)
class StageOptions:
    """What the caller has asked for, from which a front end's job is made."""

    audiences: Sequence[str]  # "cpu", "accelerators" or both: the kinds of target that need graphs.
    cache: str  # The KV cache's dtype.
    is_cache_named: bool  # Whether the user chose that dtype.
    pages: Literal["rows", "pages", "key_tiles"]  # The layout that an int8 cache would have.
    shares_weights: bool
    checks: bool
    measures: bool  # Whether the accuracy of quantization is measured.

    def with_float_cache(self) -> "StageOptions":
        """Replaces an int8 cache by an fp16 one, unless the user asked for int8."""
        return dataclasses.replace(self, cache="float16") if self.cache == "int8" and not self.is_cache_named else self

    def job(
        self, context: int, stretches: npt.NDArray[np.int64], held_out: int, adapters: Sequence["Adapter"] = ()
    ) -> "Job":
        # This imports torch, which loading a program must not.
        from ...frontends.transformers.methods import Job

        return Job(
            audiences=self.audiences,
            context=context,
            cache=self.cache,
            layout=self.pages if self.cache == "int8" else "rows",
            shares_weights=self.shares_weights,
            stretches=stretches,
            held_out=held_out,
            checks=self.checks,
            measures=self.measures,
            adapters=adapters,
        )

    def encoder_job(
        self, context: int, examples: Sequence[tuple[npt.NDArray[Any], Sequence[int]]], held_out: int
    ) -> "Job":
        """Returns an encoder-decoder's job.

        Each example has the encoder's input (features or tokens) and the decoder's tokens, which are cut or repeated to
        one length.
        """
        if self.cache == "int8" and self.is_cache_named:
            raise Error("a model with an encoder keeps its caches in floats; pass kv_cache='fp16', or leave it out")
        in_floats = self.with_float_cache()
        rows = np.array([np.resize(ids, min(context, _DECODED_TOKENS)) for _, ids in examples], np.int64)
        return dataclasses.replace(in_floats.job(context, rows, held_out), sources=[own for own, _ in examples])


def compile_stages(
    build: Callable[[CompileContext, StageOptions], Source],
    options: CompileOptions,
    kv_cache: str | None,
    prefers_floats: Callable[[], bool],
) -> Program:
    """Compiles the generative model that `build` converts.

    `prefers_floats` says whether a target without a named precision stays in floats. It may download a config, so it
    is called only when the answer matters.
    """
    precisions = _precisions(options.target, options.precision, prefers_floats)
    cache = _cache_dtype(kv_cache, list(precisions.items()))
    npus = [name for name in precisions if name != "cpu" and not name.endswith(":gpu")]
    are_recent = all(map(_core.has_decoder_features, npus))
    # All variants share one cache layout. With online_prepare, another QNN or NPU may tile the keys differently.
    pages: Literal["pages", "key_tiles"] = "key_tiles" if are_recent and not options.online_prepare else "pages"
    shares_weights = are_recent if options.share_weights is None else options.share_weights

    def make_source(compilation: CompileContext) -> Source:
        stage_options = StageOptions(
            audiences=["cpu"] * compilation.for_cpu + ["accelerators"] * compilation.for_accelerators,
            cache=cache,
            is_cache_named=kv_cache is not None,
            pages=pages if npus else "rows",
            shares_weights=shares_weights,
            checks=bool(options.check),
            measures=bool(options.check) or not options.quick,
        )
        return build(compilation, stage_options)

    return compile_source(
        make_source, dataclasses.replace(options, precision=precisions, npu_extras={"counts_cycles": True})
    )

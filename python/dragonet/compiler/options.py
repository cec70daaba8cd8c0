"""The options that every `compile` function shares, and their validation."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from .. import _core
from .._core import Error
from ..runtime.description import Placement
from ..settings import OpPackage, PathLike, backend_settings, expect_flags

FLOAT_PRECISIONS = frozenset({"fp32", "fp16", "hybrid"})


def resolve_targets(target: Any, precision: Any) -> list[tuple[str, str]]:
    """Returns each target's canonical name with its precision, which is the target's default if none is given."""
    names = list(target) if isinstance(target, list | tuple) else [target]
    if not all(isinstance(name, str) for name in names):
        raise Error(f"target must be a name such as 'SM8650' or 'cpu', or a list of them, not {target!r}")
    names = [_core.resolve_target(name, "")[0] for name in names or [""]]
    if len(set(names)) < len(names):
        raise Error(f"the same target is named twice: {names}")
    given = precision if isinstance(precision, Mapping) else dict.fromkeys(names, precision)
    precisions = {_core.resolve_target(str(name), "")[0]: value for name, value in given.items()}
    if others := [name for name in precisions if name not in names]:
        raise Error(f"precision names {others[0]}, which is not among the targets {names}")
    if not all(value is None or (isinstance(value, str) and value) for value in precisions.values()):
        raise Error(f"precision must be a name such as 'fp16', or a dict of them by target, not {precision!r}")
    return [_core.resolve_target(name, precisions.get(name) or "") for name in names]


def _resolve_overrides(overrides: object) -> dict[str, str]:
    if not isinstance(overrides, Mapping) or not all(isinstance(pattern, str) for pattern in overrides):
        raise Error("precision_overrides must be a dict such as {'head.*': 'fp32'}")
    resolved = {}
    for pattern, precision in overrides.items():
        try:
            resolved[pattern] = _core.resolve_precision(str(precision))
        except Error as error:
            raise Error(f"precision_overrides for {pattern!r}: {error}") from None
    return resolved


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompileOptions:
    """The fields down to `tune` are the arguments of `dragonet.compile`, which documents them."""

    target: str | Sequence[str] | None = None
    precision: str | Mapping[str, str] | None = None
    precision_overrides: Mapping[str, str] | None = None
    min_sqnr: float | None = None
    quick: bool = False
    fallback: bool = True
    check: bool | Literal["full"] = True
    qnn_path: PathLike | None = None
    kernel_libraries: PathLike | Iterable[PathLike] | None = None
    op_packages: OpPackage | Iterable[OpPackage] | None = None
    share_weights: bool | None = None
    shard_bytes: int | None = None
    online_prepare: bool = False
    tune: bool = False

    npu_extras: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # More fields of qnn::CompilerOptions.
    on_cpu: Sequence[Placement] | None = None  # Operators to keep off the accelerator, to copy a program's placement.
    trace_example: bool = False  # Measures each layer's error on the example.
    has_real_inputs: bool = True  # False for made-up inputs, on which low accuracy is not worth a warning.

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> "CompileOptions":
        """Picks the shared options out of the `locals()` of a `compile` function that has just been entered."""
        return cls(**{own.name: arguments[own.name] for own in dataclasses.fields(cls) if own.name in arguments})

    def __post_init__(self) -> None:
        expect_flags(fallback=self.fallback, quick=self.quick, online_prepare=self.online_prepare, tune=self.tune)
        if self.share_weights is not None:
            expect_flags(share_weights=self.share_weights)
        size: Any = self.shard_bytes
        if size is not None and (isinstance(size, bool) or not isinstance(size, int) or not 0 < size < 2**32):
            raise Error(f"shard_bytes must be a whole number above 0 and under 4 GB, not {size!r}")
        if not (isinstance(self.check, bool) or (isinstance(self.check, str) and self.check == "full")):
            raise Error(f"check must be True, False or 'full', not {self.check!r}")
        least: Any = self.min_sqnr
        is_number = isinstance(least, numbers.Real) and not isinstance(least, bool)
        if least is not None and not (is_number and 0 <= float(least) < math.inf):
            raise Error(f"min_sqnr must be a number of decibels such as 25, not {least!r}")
        self.overrides()

    def targets(self) -> dict[str, str]:
        """Returns the precision of each target."""
        return dict(resolve_targets(self.target, self.precision))

    def overrides(self) -> dict[str, str]:
        """Returns the precision of each module pattern."""
        return _resolve_overrides({} if self.precision_overrides is None else self.precision_overrides)

    def settings(self) -> dict[str, Any]:
        return backend_settings(None, self.qnn_path, self.kernel_libraries, self.op_packages)

    def for_core(self, module_precisions: Mapping[str, str]) -> dict[str, Any]:
        """Returns the options as `_core.Model.compile` takes them."""
        return {
            "fallback": self.fallback,
            "check": "full" if self.check == "full" else "quick" if self.check else "none",
            "overrides": [{"module": module, "precision": name} for module, name in module_precisions.items()],
            "on_cpu": [
                {"op": record.op, "module": record.module, "source": record.source, "reason": record.reason}
                for record in self.on_cpu or ()
            ],
            "follows_placement": self.on_cpu is not None,
            "min_sqnr": -1.0 if self.min_sqnr is None else float(self.min_sqnr),  # -1 selects the compiler's default.
            "quick": self.quick,
            "trace_example": self.trace_example,
            "share_weights": {None: "where_it_pays", True: "always", False: "never"}[self.share_weights],
            "online_prepare": self.online_prepare,
            "tune": self.tune,
            **({} if self.shard_bytes is None else {"shard_bytes": self.shard_bytes}),
            **self.npu_extras,
        }

"""Runs a front end and then the C++ compiler. Every kind of model is compiled through `compile_source`."""

import contextlib
import dataclasses
import fnmatch
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import _core
from .._core import Error
from ..cautions import MOST_LISTED, warn
from ..runtime.executable import Executable
from ..runtime.program import Program
from ..settings import HELPER
from .diagnostics import warn_of_result
from .options import CompileOptions
from .progress import progress_bar


@dataclasses.dataclass(frozen=True)
class Source:
    """What a front end hands to the compiler."""

    model: _core.Model
    modules: Collection[str]  # The names that `precision_overrides` can match.
    warnings: Collection[str] = ()
    calibration: Sequence[tuple[int, Any]] = ()  # The index and the stored calls of each calibrated method.
    held_out: int = 0  # How many of the last calls are kept out of calibration, to measure accuracy on.
    paths: Sequence[Path] = ()  # The files and folders that were read, which saving must not overwrite.


@dataclasses.dataclass(frozen=True)
class CompileContext:
    """What the compiler tells a front end."""

    for_cpu: bool
    for_accelerators: bool
    settings: Mapping[str, Any]
    report: Callable[[str, float], None]  # Shows a stage's name and the fraction of it that is done.
    files: contextlib.ExitStack  # Holds temporary files until the compile is over.


def _by_module(overrides: Mapping[str, str], modules: Collection[str]) -> dict[str, str]:
    """Returns the precision of each matched module.

    A pattern covers a module's children too, and the last match wins.
    """
    chosen = {}
    for pattern, precision in overrides.items():
        matched = [
            name for name in modules if fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}.*")
        ]
        if not matched:
            some = ", ".join(sorted(filter(None, modules))[:MOST_LISTED])
            others = f"they include {some}" if some else "this model's modules have no names (a .pte stores none)"
            raise Error(f"precision_overrides has {pattern!r}, which matches no module that runs; {others}")
        chosen.update(dict.fromkeys(matched, precision))
    return dict(sorted(chosen.items()))


def expect_backends(options: CompileOptions, settings: Mapping[str, Any]) -> None:
    """Reports a missing QNN library before a long download or export, and not after it."""
    if set(options.targets()) != {"cpu"}:
        _core.probe_qnn(dict(settings), HELPER)


def compile_source(make_source: Callable[[CompileContext], Source], options: CompileOptions) -> Program:
    """Compiles what the front end `make_source` returns, and warns of anything that the user should know."""
    targets, settings = options.targets(), options.settings()
    expect_backends(options, settings)

    with progress_bar() as report, contextlib.ExitStack() as files:
        source = make_source(CompileContext("cpu" in targets, set(targets) != {"cpu"}, settings, report, files))
        precisions = _by_module(options.overrides(), source.modules)
        file, stand_in = source.model.compile(
            list(targets.items()),
            options.for_core(precisions),
            settings,
            HELPER,
            report,
            source.calibration,
            source.held_out,
        )

    executable = Executable(file, settings, stand_in=stand_in, sources=source.paths)
    for message in source.warnings:
        warn(message)
    in_fp32 = [module for module, name in precisions.items() if name == "fp32"]
    warn_of_result(executable.description, options, bool(source.calibration), in_fp32)
    return Program(executable)

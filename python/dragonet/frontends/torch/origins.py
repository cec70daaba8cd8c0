"""Finds the module and the source line in the user's model that a node came from."""

import contextlib
import functools
import itertools
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_TORCH = str(Path(torch.__file__).parent) + "/"
_DRAGONET = str(Path(__file__).parents[2]) + "/"


@functools.cache
def _short_path(path: str) -> str:
    """Strips the install location from a path, so that a .dgn holds nothing about the machine that compiled it."""
    _, found, inside = path.rpartition("-packages/")
    if found:
        return inside
    parts = [Path(path).name]
    for folder in Path(path).parents:
        if not (folder / "__init__.py").is_file() or str(folder) in sys.path:
            break
        parts.insert(0, folder.name)
    return "/".join(parts)


def source_in(trace: str) -> str:
    """Returns "file:line" for the innermost frame of a formatted stack, preferring frames outside PyTorch."""
    frames = [(path, line) for path, line in _FRAME.findall(trace) if not path.startswith(_DRAGONET)]
    outside = [
        frame
        for frame in frames
        if not frame[0].startswith((_TORCH, "<eval_with_key")) and "-packages/torch/" not in frame[0]
    ]
    if not frames:
        return ""
    path, line = (outside or frames)[-1]
    return f"{_short_path(path)}:{line}"


@contextlib.contextmanager
def recording_helpers() -> Iterator[None]:
    """Makes export record the frames of helper functions.

    By default it keeps only frames named `forward`, so a helper's operators would be attributed to its caller.
    """
    tracer: Any = torch.fx.proxy.TracerBase
    original = getattr(tracer, "_filter_traceback_frames", None)
    if original is None:
        yield
        return

    def keep_users(self: Any, stack: traceback.StackSummary) -> traceback.StackSummary:
        kept = original(self, stack)
        last = max((i for i, frame in enumerate(stack) if frame.name == "forward"), default=len(stack))
        # The frames from PyTorch's own code inwards do not belong to the model.
        helpers = itertools.takewhile(lambda frame: not frame.filename.startswith(_TORCH), stack[last + 1 :])
        return traceback.StackSummary.from_list([*kept, *helpers])

    tracer._filter_traceback_frames = keep_users
    try:
        yield
    finally:
        tracer._filter_traceback_frames = original


def source_of(node: torch.fx.Node) -> str:
    return source_in(node.meta.get("stack_trace") or "")


def module_of(node: torch.fx.Node) -> tuple[str, str]:
    """Returns the name of the node's innermost module, as in `named_modules`, and that module's class."""
    name, kind = next(reversed((node.meta.get("nn_module_stack") or {}).values()), ("", ""))
    return ("" if name == "_empty_nn_module_stack_from_metadata_hook" else name.partition("@")[0]), str(kind)


def describe(what: str, module: str, source: str) -> str:
    places = ", ".join(filter(None, [module and f"in {module}", source and f"at {source}"]))
    return f"{what} ({places})" if places else what

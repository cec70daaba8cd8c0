"""Where in the user's model a node came from."""

import functools
import re
import sys
from pathlib import Path

import torch

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_TORCH = str(Path(torch.__file__).parent) + "/"


@functools.cache
def _short_path(path: str) -> str:
    """The same wherever the code is installed, so that a file holds nothing of the machine that compiled it."""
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
    """The innermost line of a formatted stack that is not PyTorch's own, if there is one."""
    frames = [(path, line) for path, line in _FRAME.findall(trace) if "/dragonet/frontend/" not in path]
    outside = [
        frame
        for frame in frames
        if not frame[0].startswith((_TORCH, "<eval_with_key")) and "-packages/torch/" not in frame[0]
    ]
    if not frames:
        return ""
    path, line = (outside or frames)[-1]
    return f"{_short_path(path)}:{line}"


def source_of(node: torch.fx.Node) -> str:
    return source_in(node.meta.get("stack_trace") or "")


def module_of(node: torch.fx.Node) -> tuple[str, str]:
    """The innermost module's name, as in `named_modules`, and its class."""
    name, kind = next(reversed((node.meta.get("nn_module_stack") or {}).values()), ("", ""))
    return ("" if name == "_empty_nn_module_stack_from_metadata_hook" else name.partition("@")[0]), str(kind)


def describe(what: str, module: str, source: str) -> str:
    places = ", ".join(filter(None, [module and f"in {module}", source and f"at {source}"]))
    return f"{what} ({places})" if places else what

"""Opening the model that a command line names: a .pt2 file, or a timm model on the hub."""

import dataclasses
from pathlib import Path
from typing import Any

from ..file_kinds import kind_of
from ..hub import is_hub_name
from .timm_models import load_hub_model


def names_hub_model(text: str) -> bool:
    # A mistyped path must not start a download, so a name whose first part is a local folder is taken as a path.
    return (
        is_hub_name(text)
        and not kind_of(text)
        and not Path(text).exists()
        and (text.startswith("timm/") or not Path(text).parent.exists())
    )


@dataclasses.dataclass(frozen=True)
class OpenModel:
    model: Any
    example: Any  # (args, kwargs), or (None, None) if the model has no example.
    metadata: dict[str, Any]
    input_names: tuple[str, ...] = ()
    shapes: list[Any] | None = None


def open_model(text: str) -> OpenModel:
    if names_hub_model(text):
        hub = load_hub_model(text)
        return OpenModel(hub.module, (hub.args, {}), hub.metadata)
    from ..frontends.torch.export import load_pt2
    from ..quiet import quietly

    with quietly():
        program = load_pt2(text)
    return OpenModel(
        program, program.example_inputs or (None, None), {}, tuple(map(str, program.graph_signature.user_inputs))
    )

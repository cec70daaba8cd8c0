"""Run a model beside PyTorch layer by layer, and name the first module that diverges."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from .._core import Error
from ..divergence import Comparison, Layer, compare
from .run import read_input
from .shared import add_model_arguments, model_options, open_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "files",
        type=Path,
        nargs="*",
        help="the model's .dgn, if you have one; then a .npy file or a photo for each input, if not the examples",
    )
    parser.add_argument("-t", "--target", help="cpu or a SoC; by default the .dgn's, or cpu")
    parser.add_argument("--min-sqnr", type=float, metavar="DB", help="by default, 70 on the CPU and 30 on the NPU")


def _with_inputs(example: Any, paths: list[Path], metadata: dict[str, Any]) -> Any:
    """The example with each of its tensors replaced by a file's."""
    import torch
    from torch.utils import _pytree as pytree

    count = sum(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(example))
    if count != len(paths):
        raise Error(f"the model's example has {count} tensors, but {len(paths)} files were given")
    files = iter(paths)

    def replace(tensor: torch.Tensor) -> torch.Tensor:
        array = read_input(next(files), str(tensor.dtype).removeprefix("torch."), list(tensor.shape), metadata)
        return torch.tensor(
            array, dtype=tensor.dtype if array.dtype.kind == "f" and tensor.is_floating_point() else None
        )

    return pytree.tree_map_only(torch.Tensor, replace, example)


def execute(options: argparse.Namespace) -> dict[str, Any]:
    from ..frontend.export import load_pt2, quietly

    files = list(options.files)
    program = files.pop(0) if files and files[0].suffix.lower() == ".dgn" else None
    model, hub = open_model(options.model)
    if hub is None:
        with quietly():
            model = load_pt2(model)
    call: Any = (hub.args, {}) if hub else model.example_inputs or (None, None)
    if files:
        call = _with_inputs(call, files, hub.metadata if hub else {})
    result = compare(
        model, *call, program=program, target=options.target, min_sqnr=options.min_sqnr, **model_options(options)
    )
    first = result.first_divergence
    return {**dataclasses.asdict(result), "first_divergence": first and dataclasses.asdict(first), "ok": result.agrees}


def render(report: dict[str, Any]) -> str:
    layers = [Layer(**layer) for layer in report["layers"]]
    return str(Comparison(report["target"], report["min_sqnr"], layers, report["output_sqnr_db"]))

"""What the commands that run a .dgn file share."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from .._core import Error
from ..runtime import arrays
from ..runtime.description import Signature
from ..runtime.loading import load
from ..runtime.program import Program
from .input_files import read_input
from .input_order import warn_of_swap
from .shared import add_library_arguments, library_options, user_path

LOAD_SETTINGS = ("target", "backend", "self_test", "threads", "max_memory", "max_loop_rounds")


def add_call_arguments(parser: argparse.ArgumentParser, inputs_help: str) -> None:
    parser.add_argument(
        "program", type=user_path, help="a .dgn file; or a .pte, context binary or DLC, which is compiled first"
    )
    parser.add_argument("inputs", type=user_path, nargs="*", default=[], help=inputs_help)
    parser.add_argument("--method", help="the method to call; by default, the first")
    add_load_arguments(parser)


def add_load_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-t", "--target", help="the variant to run; by default, the first that runs here")
    parser.add_argument("--backend", choices=["npu", "gpu", "cpu"], help="run only on this backend, or fail")
    parser.add_argument(
        "--self-test",
        choices=["once", "always", "never"],
        help="when to check the accelerator against results stored in the file; by default, once for each device",
    )
    parser.add_argument("--threads", type=int, help="CPU threads; by default, one for each performance core")
    parser.add_argument(
        "--max-memory",
        type=int,
        metavar="BYTES",
        help="the most memory to allocate; by default, all that the machine has",
    )
    parser.add_argument(
        "--max-loop-rounds",
        type=int,
        metavar="COUNT",
        help="the most loop iterations in one run; by default, a million",
    )
    parser.add_argument(
        "--option",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a run option, such as performance=burst, priority=high or log_level=info; may be repeated",
    )
    add_library_arguments(parser)


def chosen_options(options: argparse.Namespace) -> dict[str, str]:
    if wrong := [text for text in options.option if "=" not in text]:
        raise Error(f"--option takes a name and a value, such as performance=burst, not {wrong[0]!r}")
    return dict(text.split("=", 1) for text in options.option)


def load_program(options: argparse.Namespace) -> Program:
    chosen = chosen_options(options)
    settings = {name: getattr(options, name) for name in LOAD_SETTINGS if getattr(options, name) is not None}
    return load(options.program, options=chosen, **settings, **library_options(options))


def chosen_method(program: Program, options: argparse.Namespace) -> Signature:
    return program.executable.description.signature(options.method or program.methods[0])


def _for_port(array: npt.NDArray[Any], port: dict[str, Any]) -> Any:
    """Converts an array for an input. A bfloat16 input needs a torch tensor, since NumPy has no such dtype."""
    if port["type"]["dtype"] == "bfloat16" and array.dtype.kind == "f":
        import torch

        return torch.tensor(array.astype(np.float32), dtype=torch.bfloat16)
    return arrays.to_runtime(array, port)


def read_inputs(program: Program, method: Signature, paths: list[Path]) -> list[Any]:
    ports = method.inputs
    if len(paths) != len(ports):
        wanted = ", ".join(f"{port['name']}: {port['type']['dtype']}{port['type']['shape']}" for port in ports)
        raise Error(
            f"{method.name} takes {len(ports)} input{'s' * (len(ports) != 1)} ({wanted}) but was given {len(paths)}"
        )
    warn_of_swap(paths, [port["name"] for port in ports])
    return [
        _for_port(read_input(path, **port["type"], metadata=program.metadata, extents=port["extents"]), port)
        for path, port in zip(paths, ports, strict=True)
    ]


def made_up_note(report: dict[str, Any]) -> list[str]:
    return ["The inputs are made up: noise, and ones for integers."] * report.get("made_up_inputs", False)


def expect_positive(options: argparse.Namespace, *names: str) -> None:
    for name in names:
        value = getattr(options, name)
        if value is not None and not 0 < value < float("inf"):
            raise Error(f"--{name} must be above 0, not {value}")

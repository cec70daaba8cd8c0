"""What the commands do with --device."""

import argparse
import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core, device
from .._core import Error
from ..compiler.progress import progress_bar
from ..device import needs, qnn_files
from ..runtime import arrays
from ..runtime.program import Program, expect_variant, open_file
from .calling import LOAD_SETTINGS, chosen_options, find_method, read_inputs


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        nargs="?",
        const="",
        metavar="NAME",
        help="run on a phone over adb (give its serial number if there are several), or on ssh://user@host",
    )
    parser.add_argument("--runner", metavar="PATH", help="the device's dragonet-run; by default it is built, once")


def is_remote(options: argparse.Namespace) -> bool:
    if options.runner and options.device is None:
        raise Error("--runner is for a device; add --device")
    if options.device and Path(options.device).is_file():
        raise Error(f"{options.device} was taken for the device's name; put --device after the files")
    return options.device is not None


def open_program(options: argparse.Namespace) -> Program:
    """For its methods and metadata. Its backends start only on the device."""
    _core.check_settings({"options": chosen_options(options)})
    program = Program(open_file(options.program), {})
    expect_variant(program, options.target, options.program)
    return program


def forwarded(options: argparse.Namespace, *names: str) -> list[str]:
    """Those of the options that were given, as dragonet-run takes them."""
    values = {name: getattr(options, name) for name in names}
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None]


@dataclasses.dataclass(frozen=True)
class Ready:
    """A device that has all that the program needs."""

    deployment: device.Deployment
    options: list[str]
    program: str


@contextlib.contextmanager
def deployed(program: Program, options: argparse.Namespace) -> Iterator[Ready]:
    link = device.connect(options.device)
    system = device.probe(link)
    variants = program._description["variants"]
    variants = [variant for variant in variants if (options.target or "").lower() in ("", variant["target"].lower())]
    if options.backend:
        variants = [variant for variant in variants if needs.backend_of(variant) == options.backend]
        if not variants:
            raise Error(f"{options.program} has no such variant for the backend '{options.backend}'")
    names = needs.libraries_for(variants, system, link.name)
    kernels = {f"kernels/{Path(path).name}": Path(path) for path in options.kernel_library or []}
    remote = f"programs/{options.program.name}"
    with progress_bar() as progress:
        deployment = device.Deployment(link, system, lambda stage: progress(stage, 0))
        with tempfile.TemporaryDirectory() as scratch:
            libraries = qnn_files.find_libraries(names, options.qnn_path, system, Path(scratch))
            deployment.install(options.runner, libraries, {remote: options.program, **kernels})
        settings = [*forwarded(options, *LOAD_SETTINGS), *(f"--option={text}" for text in options.option)]
        yield Ready(deployment, [*settings, *(f"--kernel-library={name}" for name in kernels)], remote)


def call(
    command: str, program: Program, inputs: Sequence[Any], options: argparse.Namespace, *more: str
) -> tuple[dict[str, Any], list[npt.NDArray[Any]]]:
    """The report of `run`, `bench` or `profile`, and the outputs of `run`."""
    with (
        deployed(program, options) as ready,
        ready.deployment.scratch() as there,
        tempfile.TemporaryDirectory() as here,
    ):
        copy, names = Path(here, "array.npy"), [f"{there}/{index}.npy" for index in range(len(inputs))]
        for name, array in zip(names, inputs, strict=True):
            np.save(copy, array.float() if arrays.is_tensor(array) else array)
            ready.deployment.push(copy, name)
        settings = [*ready.options, *forwarded(options, "method"), *more, *[f"--output={there}"] * (command == "run")]
        report = ready.deployment.report(command, [*settings, ready.program, *names])
        outputs = []
        for index in range(len(report.get("outputs", []))):
            ready.deployment.pull(f"{there}/output_{index}.npy", copy)
            outputs.append(np.load(copy, allow_pickle=False))
    return report, outputs


def measure(command: str, options: argparse.Namespace, *more: str) -> dict[str, Any]:
    """The report of `bench` or `profile`. Without input files, the runner makes up its own."""
    program = open_program(options)
    inputs = read_inputs(program, find_method(program, options)[1], options.inputs) if options.inputs else []
    return call(command, program, inputs, options, *more)[0]


def where(report: dict[str, Any]) -> list[str]:
    """The lines that open a report from a device."""
    if "device" not in report:
        return []
    soc = f" ({report['device']['soc']})" * bool(report["device"]["soc"])
    return [
        f"On {report['device']['name']}{soc}",
        *(f"Skipped {name}: {why}" for name, why in report["skipped"].items()),
    ]

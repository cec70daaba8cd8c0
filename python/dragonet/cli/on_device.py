"""Runs a command on a phone or a board, for --device."""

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
from ..runtime import arrays, loading
from ..runtime.program import Program
from .calling import LOAD_SETTINGS, chosen_method, chosen_options, read_inputs


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        nargs="?",
        const="",
        metavar="NAME",
        help="run on a phone over adb (give its serial number if there are several), or on ssh://user@host",
    )
    parser.add_argument("--runner", metavar="PATH", help="a dragonet-run for the device; by default, one is built")


def is_remote(options: argparse.Namespace) -> bool:
    if options.runner and options.device is None:
        raise Error("--runner is for a device; add --device")
    if options.device and Path(options.device).is_file():
        raise Error(f"{options.device} was taken for the device's name; put --device after the files")
    return options.device is not None


def open_program(options: argparse.Namespace) -> Program:
    """Opens the program for its methods and metadata. Its backends start only on the device."""
    _core.check_settings({"options": chosen_options(options)})
    return loading.open_program(options.program, target=options.target)


def forwarded(options: argparse.Namespace, *names: str) -> list[str]:
    """Returns dragonet-run's flags for the named options that were given."""
    values = {name: getattr(options, name) for name in names}
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None]


@dataclasses.dataclass(frozen=True)
class Ready:
    """A device that has received the runner and the program, with the runner's flags and the program's path there."""

    deployment: device.Deployment
    options: list[str]
    program: str


@contextlib.contextmanager
def deployed(program: Program, options: argparse.Namespace) -> Iterator[Ready]:
    link = device.connect(options.device)
    system = device.probe(link)
    variants = program.executable.description.variants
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
    """Runs `run`, `bench` or `profile` on the device. Returns its report, and for `run` also the outputs."""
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
    """Returns the report of `bench` or `profile`. Without input files, the runner makes up the inputs."""
    program = open_program(options)
    inputs = read_inputs(program, chosen_method(program, options), options.inputs) if options.inputs else []
    return call(command, program, inputs, options, *more)[0]


def where(report: dict[str, Any]) -> list[str]:
    """Returns the lines that open a report from a device: its name and SoC, and the variants that it skipped."""
    if "device" not in report:
        return []
    soc = f" ({report['device']['soc']})" * bool(report["device"]["soc"])
    return [
        f"On {report['device']['name']}{soc}",
        *(f"Skipped {name}: {why}" for name, why in report["skipped"].items()),
    ]

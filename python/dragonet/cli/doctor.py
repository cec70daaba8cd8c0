"""Say what is installed, what is missing, and how to fix it."""

import argparse
import importlib.metadata
import os
import platform
from typing import Any

from .. import _core
from ..settings import HELPER, backend_settings
from ..tables import format_table
from . import device_doctor, on_device
from .device_doctor import make_finding
from .shared import user_path

_PACKAGES = {
    "torch": "compiling needs it",
    "timm": "compiling a hub model needs it",
    "pillow": "reading photos needs it",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--qnn-path", metavar="PATH", help="libQnnHtp.so, its folder, or a QNN SDK")
    on_device.add_device_arguments(parser)
    parser.add_argument(
        "--report",
        type=user_path,
        default="dragonet-report.json",
        metavar="FILE",
        help="with --device: the report to write, which you can attach to a bug; by default, dragonet-report.json",
    )


def _package(name: str, use: str) -> dict[str, Any]:
    try:
        return make_finding(name, importlib.metadata.version(name))
    except importlib.metadata.PackageNotFoundError:
        return make_finding(name, f"{use}; run `pip install {name}`", ok=False)


def _qnn(qnn_path: str | None) -> dict[str, Any]:
    try:
        found = _core.probe_qnn(backend_settings(qnn_path=qnn_path), HELPER)
    except _core.Error as error:
        return make_finding("QNN", str(error), ok=False)
    return make_finding("QNN", f"{found['version']} from {found['source']}: {found['path']}")


def _examine_here(options: argparse.Namespace) -> list[dict[str, Any]]:
    has_helper = os.access(HELPER, os.X_OK)
    return [
        make_finding(
            "dragonet",
            f"{_core.version} on Python {platform.python_version()}, {platform.system()} {platform.machine()}",
        ),
        make_finding("helper", HELPER if has_helper else f"{HELPER} cannot be run; reinstall Dragonet", has_helper),
        make_finding("CPU", f"{_core.cpu_isa()} kernels, {_core.available_cores()} cores"),
        make_finding("SoC", _core.detect_soc() or "no Snapdragon was detected on this machine"),
        *(_package(*item) for item in _PACKAGES.items()),
        _qnn(options.qnn_path),
    ]


def execute(options: argparse.Namespace) -> dict[str, Any]:
    findings = device_doctor.examine(options) if on_device.is_remote(options) else _examine_here(options)
    return {"ok": all(finding["ok"] for finding in findings), "checks": findings, "targets": _core.target_names()}


def render(report: dict[str, Any]) -> str:
    rows = [["ok" if finding["ok"] else "PROBLEM", finding["name"], finding["detail"]] for finding in report["checks"]]
    table = format_table(["", "", ""], rows).lstrip("\n")
    return f"{table}\n\nTargets: {', '.join(report['targets'])}"

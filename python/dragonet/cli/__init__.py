"""The `dragonet` command. Each subcommand is a module with `add_arguments`, `execute` and `render`."""

import argparse
import io
import json
import math
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from .._core import Error, version
from ..cautions import CompileWarning
from ..tables import printable
from . import bench, chat, compare, compile, doctor, inspect, other_tools, profile, run

_COMMANDS = {
    "compile": compile,
    "run": run,
    "inspect": inspect,
    "compare": compare,
    "bench": bench,
    "profile": profile,
    "chat": chat,
    "doctor": doctor,
}


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="dragonet", description="Takes a PyTorch model to a Snapdragon's NPU, GPU and CPU."
    )
    parser.add_argument("--version", action="version", version=f"dragonet {version}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="command")
    for name, command in _COMMANDS.items():
        own = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(own)
        own.add_argument("--json", action="store_true", help="print the report as JSON")
        own.add_argument("-v", "--verbose", action="store_true", help="show Qualcomm's and PyTorch's own logs")
    # No device is named like a program, so such a word after --device is not its value.
    following = [*argv[1:], ""]
    argv = [
        "--device=" if word == "--device" and after.lower().endswith((".dgn", ".pte")) else word
        for word, after in zip(argv, following, strict=False)
    ]
    options, left_over = parser.parse_known_args(argv)
    # argparse takes files after an option only when it is asked to, and never across a subcommand.
    if left_over:
        return commands.choices[options.command].parse_intermixed_args(
            argv[1:], argparse.Namespace(command=options.command)
        )
    return options


def _strict_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become text."""
    if isinstance(value, dict):
        return {key: _strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict_json(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _safe(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"warning: {_safe(message)}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(sys.argv[1:] if argv is None else argv)
    command = _COMMANDS[options.command]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if options.verbose:
        os.environ["DRAGONET_VERBOSE"] = "1"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", CompileWarning)
            warnings.showwarning = _show_warning
            with other_tools.converted(options):
                report = command.execute(options)
        if text := json.dumps(_strict_json(report), indent=2) if options.json else _safe(command.render(report)):
            print(text, flush=True)
    except Error as error:
        if options.json:
            print(json.dumps({"error": str(error)}))
        print(f"error: {_safe(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0 if report.get("ok", True) else 1

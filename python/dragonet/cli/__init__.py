"""The `dragonet` command. Each subcommand is a module with `add_arguments`, `execute` and `render`."""

import argparse
import contextlib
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
from . import (
    bench,
    chat,
    compare,
    compile,
    ctrl_c,
    doctor,
    embed,
    inspect,
    other_tools,
    outputs,
    profile,
    run,
    transcribe,
)
from .stdout import Parser, StdoutError, show

_COMMANDS = {
    "compile": compile,
    "run": run,
    "inspect": inspect,
    "compare": compare,
    "bench": bench,
    "profile": profile,
    "chat": chat,
    "embed": embed,
    "transcribe": transcribe,
    "doctor": doctor,
}

# The option that names each command's output file. `compile` has a default output, so it checks its own.
_OUTPUTS = {"run": "output", "compare": "html", "profile": "trace", "embed": "output"}


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = Parser(prog="dragonet", description="Takes a PyTorch model to a Snapdragon's NPU, GPU and CPU.")
    parser.add_argument("--version", action="version", version=f"dragonet {version}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="command")
    for name, command in _COMMANDS.items():
        own = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(own)
        own.add_argument("--json", action="store_true", help="print the report as JSON")
        own.add_argument("-v", "--verbose", action="store_true", help="show Qualcomm's and PyTorch's own logs")
    # --device has an optional value. No device is named like a program, so such a word after it is the program.
    following = [*argv[1:], ""]
    argv = [
        "--device=" if word == "--device" and after.lower().endswith((".dgn", ".pte")) else word
        for word, after in zip(argv, following, strict=False)
    ]
    options, left_over = parser.parse_known_args(argv)
    # Only parse_intermixed_args takes positional files after an option, and it does not work through a subcommand.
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


def _execute(options: argparse.Namespace) -> dict[str, Any]:
    with contextlib.ExitStack() as scratch:
        # In a chat, Ctrl-C stops only the reply.
        with contextlib.nullcontext() if options.command == "chat" else ctrl_c.enforced(scratch.close):
            scratch.enter_context(other_tools.converted(options))
            report: dict[str, Any] = _COMMANDS[options.command].execute(options)
        return report


def _respond(options: argparse.Namespace) -> int:
    command = _COMMANDS[options.command]
    try:
        if path := getattr(options, _OUTPUTS.get(options.command, ""), None):
            outputs.expect_writable(path, options)
        with warnings.catch_warnings():
            warnings.simplefilter("default", CompileWarning)
            warnings.showwarning = _show_warning
            report = _execute(options)
    except Error as error:
        print(f"error: {_safe(error)}", file=sys.stderr)
        if options.json:
            show(json.dumps({"error": str(error)}))
        return 1
    if text := json.dumps(_strict_json(report), indent=2) if options.json else _safe(command.render(report)):
        show(text)
    return 0 if report.get("ok", True) else 1


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = _parse(sys.argv[1:] if argv is None else argv)
        if options.verbose:
            os.environ["DRAGONET_VERBOSE"] = "1"
        return _respond(options)
    except KeyboardInterrupt:
        return ctrl_c.INTERRUPTED
    except StdoutError as error:
        # Python would complain again when it flushes at exit.
        if sys.stdout is not None:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader that closes the pipe early, as `head` does, is not an error worth printing.
        if isinstance(error.__cause__, BrokenPipeError):
            return 141
        print(f"error: {error}", file=sys.stderr)
        return 1

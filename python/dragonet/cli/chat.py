"""Talk with a language model. Each line is a message, and Ctrl-C stops a reply."""

import argparse
import contextlib
import dataclasses
import io
import re
import sys
from collections.abc import Iterator
from typing import Any

from .. import llm
from .._core import Error
from ..tables import printable
from . import on_device
from .calling import add_load_arguments, load_program
from .shared import user_path
from .stdout import show

_SAMPLING = {
    "temperature": float,
    "top_k": int,
    "top_p": float,
    "repetition_penalty": float,
    "seed": int,
    "max_new_tokens": int,
}
_SPECULATE = {"auto": None, "on": True, "off": False}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=user_path, help="a language model's .dgn file")
    parser.add_argument("messages", nargs="*", help="answer these and end; by default they are read from the input")
    parser.add_argument("--system", metavar="TEXT", help="a system message")
    add_load_arguments(parser)
    on_device.add_device_arguments(parser)
    for name, kind in _SAMPLING.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind)
    parser.add_argument("--speculate", choices=_SPECULATE, help="try guesses at the next tokens in each pass")
    # Small models wander at the temperature of 1 that they were trained at.
    parser.set_defaults(temperature=0.6, top_p=0.9)


def _typed_lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
    with contextlib.suppress(EOFError):
        while True:
            line = input("> " if sys.stdin.isatty() and sys.stdout.isatty() else "")
            if re.search(r"[\0\udc80-\udcff]", line):
                raise Error("the input is not UTF-8 text; save it as that")
            if line.strip():
                yield line


def _answer(model: llm.LanguageModel, prompt: Any, options: argparse.Namespace) -> str:
    chosen = {name: getattr(options, name) for name in _SAMPLING if getattr(options, name) is not None}
    chosen["speculate"] = _SPECULATE.get(options.speculate)
    pieces = []
    with contextlib.closing(model.generate(prompt, **chosen)) as reply, contextlib.suppress(KeyboardInterrupt):
        for piece in reply:
            pieces.append(piece)
            if not options.json:
                show("".join(letter if letter in "\n\t" else printable(letter) for letter in piece), end="")
    if not options.json:
        show("")
    return "".join(pieces)


def _chat_on_device(options: argparse.Namespace) -> dict[str, Any]:
    program = on_device.open_program(options)
    # This refuses any other kind of program.
    llm.LanguageModel(program)
    messages = options.messages or (list(_typed_lines()) if options.json else [])
    with on_device.deployed(program, options) as ready:
        arguments = [
            *ready.options,
            *on_device.forwarded(options, "system", "speculate", *_SAMPLING),
            "--",
            ready.program,
            *messages,
        ]
        if options.json:
            return ready.deployment.report("chat", arguments)
    return {"ok": ready.deployment.converse("chat", arguments, reads=not messages)}


def execute(options: argparse.Namespace) -> dict[str, Any]:
    if on_device.is_remote(options):
        return _chat_on_device(options)
    model = llm.LanguageModel(load_program(options))
    if options.system and not model.has_chat_template:
        raise Error("this model has no chat template, and only continues each line; leave out --system")
    history = [{"role": "system", "content": options.system}] if options.system else []
    replies = []
    for message in options.messages or _typed_lines():
        history.append({"role": "user", "content": message})
        text = _answer(model, history if model.has_chat_template else message, options)
        history.append({"role": "assistant", "content": text})
        replies.append({"text": text, **dataclasses.asdict(model.last_reply)})
        if model.last_reply.stop_reason == "context_full":
            print(f"The context of {model.context} tokens is full, which ends the chat.", file=sys.stderr)
            break
    return {"replies": replies}


def render(report: dict[str, Any]) -> str:
    """The replies were printed as they came."""
    return ""

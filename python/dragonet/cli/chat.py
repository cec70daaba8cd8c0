"""Talk with a language model. Each line is a message, and Ctrl-C stops a reply."""

import argparse
import contextlib
import functools
import io
import itertools
import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core, llm
from .._core import Error
from ..device import Deployment
from ..runtime.program import Program
from ..tasks.llm.photos import take_photos
from ..text_files import read_text
from . import on_device
from .calling import add_load_arguments, load_program
from .shared import user_path
from .stdout import show

_SAMPLING = {
    "temperature": (float, "0 picks the likeliest token; each sampling option defaults to the checkpoint's value"),
    "top_k": (int, "sample only from this many of the likeliest tokens"),
    "top_p": (float, "sample only from the likeliest tokens whose probabilities add up to this"),
    "min_p": (float, "leave out tokens whose probability is under this fraction of the likeliest token's"),
    "repetition_penalty": (float, "above 1, makes tokens that have already appeared less likely"),
    "seed": (int, "the same seed gives the same reply"),
    "max_new_tokens": (int, "the most tokens in a reply"),
}
_IN_JSON = {
    "history": "the earlier messages; if the last is a user's or a tool's, it is answered first",
    "tools": "a list of the tools' schemas",
    "template": 'variables for the chat template, such as {"enable_thinking": false}',
    "json_schema": "a schema that each reply must satisfy",
    "logit_bias": 'what to add to the logits of tokens, such as {"7": -100}',
}
_IN_TEXT = ("regex", "tool_choice", "when_full", "adapter", "speculate")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=user_path, help="a language model's .dgn file")
    parser.add_argument("messages", nargs="*", help="messages to answer; by default, each line of standard input")
    parser.add_argument("--system", metavar="TEXT", help="a system message")
    parser.add_argument(
        "--image",
        action="append",
        type=user_path,
        metavar="FILE",
        help="a photo for the first message; may be repeated",
    )
    for name, meaning in _IN_JSON.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", metavar="JSON", help=f"{meaning}; JSON, or the path of a JSON file"
        )
    parser.add_argument("--begin", metavar="TEXT", help="the text that each reply starts with")
    parser.add_argument("--regex", help="a pattern that each reply must match in full")
    parser.add_argument("--tool-choice", metavar="CHOICE", help="auto, none, required, or the name of a tool to call")
    parser.add_argument("--when-full", choices=["error", "drop_oldest"], help="what happens to a chat that is too long")
    parser.add_argument("--adapter", metavar="NAME", help="one of the model's LoRA adapters")
    parser.add_argument(
        "--conversation", type=user_path, metavar="FILE", help="resume from this file, and save each turn"
    )
    parser.add_argument("--show", choices=["all", "answer"], help="with answer, thoughts and tool calls are not shown")
    parser.add_argument("--stop", action="append", metavar="TEXT", help="ends a reply; may be repeated")
    add_load_arguments(parser)
    on_device.add_device_arguments(parser)
    for name, (kind, meaning) in _SAMPLING.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, help=meaning)
    parser.add_argument("--speculate", choices=["auto", "on", "off"], help="whether to use speculative decoding")


def _json_options(options: argparse.Namespace) -> dict[str, Any]:
    """Parses each of the given options whose value is JSON or the path of a JSON file."""
    values = {}
    for name in _IN_JSON:
        if (given := getattr(options, name)) is not None:
            try:
                values[name] = json.loads(given if given.startswith(("{", "[")) else read_text(user_path(given)))
            except (ValueError, RecursionError) as error:
                raise Error(f"--{name.replace('_', '-')}: it is not JSON: {error}") from None
    return values


def _typed_messages() -> Iterator[str]:
    if sys.stdin is None:
        return
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8", errors="surrogateescape", newline=None)
    with contextlib.suppress(EOFError):
        while True:
            if message := _core.message_in_line(input("> " if sys.stdin.isatty() and sys.stdout.isatty() else "")):
                yield message


def _read_photos(options: argparse.Namespace) -> list[Any]:
    """Returns the pixels of each --image."""
    return take_photos([{"content": [{"type": "image", "image": path} for path in options.image or []]}])[1]


def _send_photos(deployment: Deployment, folder: str, photos: Sequence[Any]) -> list[str]:
    """Sends each photo's pixels, since the runner cannot decode photos. Returns their paths on the device."""
    names = [f"{folder}/{index}.npy" for index in range(len(photos))]
    with tempfile.TemporaryDirectory() as here:
        for name, pixels in zip(names, photos, strict=True):
            np.save(copy := Path(here, "photo.npy"), pixels)
            deployment.push(copy, name)
    return names


def _chat_on_device(options: argparse.Namespace) -> dict[str, Any]:
    if options.conversation:
        raise Error(
            "--conversation names a file on this machine; leave out --device, or use dragonet-run on the device"
        )
    program = on_device.open_program(options)
    # This refuses any other kind of program before anything is sent.
    llm.LanguageModel(program)
    in_json = _json_options(options)
    messages = options.messages or (list(_typed_messages()) if options.json else [])
    photos = _read_photos(options)
    with on_device.deployed(program, options) as ready, contextlib.ExitStack() as later:
        folder = later.enter_context(ready.deployment.scratch()) if photos else ""
        arguments = [
            *ready.options,
            *(f"--image={name}" for name in _send_photos(ready.deployment, folder, photos)),
            *on_device.forwarded(options, "system", "begin", "show", *_IN_TEXT, *_SAMPLING),
            *(f"--{name.replace('_', '-')}={json.dumps(value)}" for name, value in in_json.items()),
            *(f"--stop={text}" for text in options.stop or []),
            "--",
            ready.program,
            *messages,
        ]
        if options.json:
            return ready.deployment.report("chat", arguments)
        return {"ok": ready.deployment.converse("chat", arguments, reads=not messages)}


def _open_dialogue(program: Program, options: argparse.Namespace) -> _core.Dialogue:
    in_json = _json_options(options)
    history, history_photos = in_json.pop("history", None), list[Any]()
    if isinstance(history, list):
        history, history_photos = take_photos(history)
    if "json_schema" in in_json:
        # The schema goes as text because a bound in it may not fit 64 bits.
        in_json["json_schema"] = json.dumps(in_json["json_schema"], ensure_ascii=False)
    for_template = {name: in_json.pop(name, None) for name in ("tools", "template")}
    settings = {name: getattr(options, name) for name in (*_SAMPLING, *_IN_TEXT, "stop")}
    reply_options = {
        **for_template,
        "settings": {name: value for name, value in settings.items() if value is not None} | in_json,
        "begin": options.begin or "",
        "show": options.show or "all",
        "save_to": str(options.conversation or ""),
    }
    opening = {"system": options.system or "", "history": history}
    return _core.Dialogue.open(program.executable.load(), opening, history_photos, _read_photos(options), reply_options)


def execute(options: argparse.Namespace) -> dict[str, Any]:
    if on_device.is_remote(options):
        return _chat_on_device(options)
    program = llm.LanguageModel(load_program(options)).program
    dialogue = _open_dialogue(program, options)
    write: Callable[[str], None] = (lambda text: None) if options.json else functools.partial(show, end="")
    replies = []
    for message in itertools.chain([None] * dialogue.awaits_reply(), options.messages or _typed_messages()):
        if message is not None:
            dialogue.ask(message)
        replies.append(dialogue.reply(write))
        write("\n")
        if notice := replies[-1]["notice"]:
            print(notice, file=sys.stderr)
            break
    return {"target": program.target, "emulated": program.emulated, "skipped": program.skipped, "replies": replies}


def render(report: dict[str, Any]) -> str:
    """Returns nothing, since the replies were printed as they arrived."""
    return ""

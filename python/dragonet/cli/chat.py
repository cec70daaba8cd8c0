"""Talk with a language model. Each line is a message, and Ctrl-C stops a reply."""

import argparse
import contextlib
import dataclasses
import io
import itertools
import json
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import llm
from .._core import Error
from ..device import Deployment
from ..tables import printable
from ..tasks.llm.photos import take_photos
from ..text_files import read_text
from . import on_device
from .calling import add_load_arguments, load_program
from .shared import user_path
from .stdout import show

_SAMPLING = {
    "temperature": float,
    "top_k": int,
    "top_p": float,
    "min_p": float,
    "repetition_penalty": float,
    "seed": int,
    "max_new_tokens": int,
}
_SPECULATE = {"auto": None, "on": True, "off": False}
_IN_JSON = {
    "history": "the earlier messages; if they end with a user's or a tool's, that is answered first",
    "tools": "a list of the tools' schemas",
    "template": 'variables for the chat template, such as {"enable_thinking": false}',
    "json_schema": "a schema that each reply must satisfy",
    "logit_bias": 'what to add to the logits of tokens, such as {"7": -100}',
}
_FOR_TEMPLATE = ("system", "history", "tools", "template", "begin", "tool_choice", "when_full", "image")
_IN_TEXT = ("regex", "tool_choice", "when_full", "adapter")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=user_path, help="a language model's .dgn file")
    parser.add_argument("messages", nargs="*", help="answer these and end; by default they are read from the input")
    parser.add_argument("--system", metavar="TEXT", help="a system message")
    parser.add_argument(
        "--image",
        action="append",
        type=user_path,
        metavar="FILE",
        help="a photo for the first message; may be repeated",
    )
    for name, meaning in _IN_JSON.items():
        parser.add_argument(f"--{name.replace('_', '-')}", metavar="JSON", help=f"{meaning}; or a file of that")
    parser.add_argument("--begin", metavar="TEXT", help="how each reply begins")
    parser.add_argument("--regex", help="a pattern that each reply must match whole")
    parser.add_argument("--tool-choice", metavar="CHOICE", help="auto, none, required, or the name of a tool to call")
    parser.add_argument("--when-full", choices=["error", "drop_oldest"], help="what happens to a chat that is too long")
    parser.add_argument("--adapter", metavar="NAME", help="one of the model's LoRA adapters")
    parser.add_argument("--conversation", type=user_path, metavar="FILE", help="go on from this, and save each turn")
    parser.add_argument("--show", choices=["all", "answer"], help="with answer, thoughts and tool calls are not shown")
    parser.add_argument("--stop", action="append", metavar="TEXT", help="ends a reply; may be repeated")
    add_load_arguments(parser)
    on_device.add_device_arguments(parser)
    for name, kind in _SAMPLING.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind)
    parser.add_argument("--speculate", choices=_SPECULATE, help="try guesses at the next tokens in each pass")


def _json_options(options: argparse.Namespace) -> dict[str, Any]:
    """Those that were given, each as JSON or as the path of a file of it."""
    values = {}
    for name in _IN_JSON:
        if (given := getattr(options, name)) is not None:
            try:
                values[name] = json.loads(given if given.startswith(("{", "[")) else read_text(user_path(given)))
            except (ValueError, RecursionError) as error:
                raise Error(f"--{name.replace('_', '-')}: it is not JSON: {error}") from None
    return values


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


def _question(text: str, photos: Sequence[Any]) -> dict[str, Any]:
    parts = [*({"type": "image", "image": photo} for photo in photos), {"type": "text", "text": text}]
    return {"role": "user", "content": parts if photos else text}


def _read_photos(model: llm.LanguageModel, options: argparse.Namespace) -> list[Any]:
    """A wrong file, or a model that takes no photos, is an error before anything is typed."""
    _, pixels = take_photos([_question("", options.image or [])])
    if pixels and not model.takes_photos:
        model.tokenize([_question("", pixels)])
    return pixels


def _send_photos(deployment: Deployment, folder: str, photos: Sequence[Any]) -> list[str]:
    """The runner has no decoder of photos, so it gets their pixels. Returns their names there."""
    names = [f"{folder}/{index}.npy" for index in range(len(photos))]
    with tempfile.TemporaryDirectory() as here:
        for name, pixels in zip(names, photos, strict=True):
            np.save(copy := Path(here, "photo.npy"), pixels)
            deployment.push(copy, name)
    return names


def _answer(talk: llm.Conversation, prompt: Any, options: argparse.Namespace, more: dict[str, Any]) -> str:
    chosen = {name: getattr(options, name) for name in [*_SAMPLING, "stop", *_IN_TEXT]}
    chosen["speculate"] = _SPECULATE.get(options.speculate)
    begun = [llm.Piece(options.begin)] if options.begin else []
    if begun:
        prompt = [*prompt, {"role": "assistant", "content": options.begin}]
    pieces = []
    with contextlib.closing(talk.generate(prompt, **chosen, **more)) as reply, contextlib.suppress(KeyboardInterrupt):
        for piece in itertools.chain(begun, reply):
            pieces.append(piece)
            if not options.json and (options.show != "answer" or piece.kind == "answer"):
                show("".join(letter if letter in "\n\t" else printable(letter) for letter in piece), end="")
    if not options.json:
        show("")
    return "".join(pieces)


def _chat_on_device(options: argparse.Namespace) -> dict[str, Any]:
    if options.conversation:
        raise Error(
            "--conversation names a file on this machine; leave out --device, or use dragonet-run on the device"
        )
    program = on_device.open_program(options)
    # This refuses any other kind of program.
    llm.LanguageModel(program)
    in_json = _json_options(options)
    messages = options.messages or (list(_typed_lines()) if options.json else [])
    _, photos = take_photos([_question("", options.image or [])])
    with on_device.deployed(program, options) as ready, contextlib.ExitStack() as later:
        folder = later.enter_context(ready.deployment.scratch()) if photos else ""
        arguments = [
            *ready.options,
            *(f"--image={name}" for name in _send_photos(ready.deployment, folder, photos)),
            *on_device.forwarded(options, "system", "begin", "show", "speculate", *_IN_TEXT, *_SAMPLING),
            *(f"--{name.replace('_', '-')}={json.dumps(value)}" for name, value in in_json.items()),
            *(f"--stop={text}" for text in options.stop or []),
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
    more = _json_options(options)
    history = more.pop("history", [])
    if not isinstance(history, list) or not all(isinstance(message, dict) for message in history):
        raise Error("--history must be a list of messages")
    model = llm.LanguageModel(load_program(options))
    if not model.has_chat_template and (given := [name for name in _FOR_TEMPLATE if getattr(options, name)]):
        raise Error(
            f"this model has no chat template, and only continues each line; leave out --{given[0].replace('_', '-')}"
        )
    photos = _read_photos(model, options)
    saved = options.conversation
    talk = model.conversation(saved if saved and saved.exists() else None)
    # A saved conversation keeps its own system message.
    history[:0] = talk.messages or ([{"role": "system", "content": options.system}] if options.system else [])
    awaits_reply = bool(history) and history[-1].get("role") not in ("assistant", "system")
    replies = []
    for message in itertools.chain([None] * awaits_reply, options.messages or _typed_lines()):
        if message is not None:
            history, photos = [*history, _question(message, photos)], []
        text = _answer(talk, history if model.has_chat_template else message, options, more)
        history = talk.messages
        if saved:
            talk.save(saved)
        replies.append({"text": text, **dataclasses.asdict(talk.last_reply)})
        if talk.last_reply.stop_reason == "context_full" and options.when_full != "drop_oldest":
            print(f"The context of {model.context} tokens is full, which ends the chat.", file=sys.stderr)
            break
    return {"replies": replies}


def render(report: dict[str, Any]) -> str:
    """The replies were printed as they came."""
    return ""

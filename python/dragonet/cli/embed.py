"""Turn texts into vectors with an embedding model, for search."""

import argparse
import io
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import embedding
from .._core import Error
from ..output_files import write_file
from ..text_files import read_text
from . import on_device
from .calling import add_load_arguments, load_program
from .shared import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=user_path, help="an embedding model's .dgn file")
    parser.add_argument("texts", nargs="*", help="the texts to embed; by default, each line of standard input")
    parser.add_argument(
        "--input",
        dest="files",
        type=user_path,
        action="append",
        metavar="FILE",
        help="a text on each line, or in a .json file a list of texts; may be repeated",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=user_path,
        metavar="FILE.npy",
        help="where to save the vectors; by default, they are printed",
    )
    parser.add_argument("--prompt-name", metavar="NAME", help="one of the checkpoint's prompts, such as query")
    parser.add_argument("--prompt", metavar="TEXT", help="a prompt of your own, to put before each text")
    add_load_arguments(parser)
    on_device.add_device_arguments(parser)


def _lines(content: str) -> list[str]:
    """Splits a file into texts. An empty line is a text too, so that the vectors line up with the lines."""
    return content.removesuffix("\n").split("\n") if content else []


def _texts_in(path: Path) -> list[str]:
    if path.suffix.lower() != ".json":
        return _lines(read_text(path))
    try:
        texts = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is not JSON: {error}") from None
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise Error(f"{path} must be a JSON list of texts")
    return texts


def _texts(options: argparse.Namespace) -> list[str]:
    if options.texts or options.files:
        return [*options.texts, *(text for path in options.files or [] for text in _texts_in(path))]
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
    content = sys.stdin.read()
    if "\0" in content:
        raise Error("the input is not UTF-8 text; convert it to UTF-8")
    return _lines(content)


def _embed_on_device(options: argparse.Namespace) -> tuple[dict[str, Any], npt.NDArray[np.float32]]:
    program = embedding.Embedder(on_device.open_program(options)).program
    content = json.dumps(_texts(options), ensure_ascii=False).encode(errors="surrogatepass")
    with (
        on_device.deployed(program, options) as ready,
        ready.deployment.scratch() as there,
        tempfile.TemporaryDirectory() as here,
    ):
        texts, vectors = Path(here, "texts.json"), Path(here, "vectors.npy")
        texts.write_bytes(content)
        ready.deployment.push(texts, f"{there}/{texts.name}")
        files = [f"--input={there}/{texts.name}", f"--output={there}/{vectors.name}"]
        prompt = on_device.forwarded(options, "prompt_name", "prompt")
        report = ready.deployment.report("embed", [*ready.options, *prompt, *files, ready.program])
        ready.deployment.pull(f"{there}/{vectors.name}", vectors)
        return report, np.load(vectors, allow_pickle=False)


def _embed_here(options: argparse.Namespace) -> tuple[dict[str, Any], npt.NDArray[np.float32]]:
    model = embedding.Embedder(load_program(options))
    model.embed([], prompt_name=options.prompt_name, prompt=options.prompt)
    texts, start = _texts(options), time.perf_counter()
    vectors = model.embed(texts, prompt_name=options.prompt_name, prompt=options.prompt)
    return {"target": model.program.target, "seconds": time.perf_counter() - start}, vectors


def execute(options: argparse.Namespace) -> dict[str, Any]:
    report, vectors = _embed_on_device(options) if on_device.is_remote(options) else _embed_here(options)
    report["shape"] = list(vectors.shape)
    if options.output is None:
        return {**report, "embeddings": vectors.tolist()}
    content = io.BytesIO()
    np.save(content, vectors)
    write_file(options.output, content.getvalue())
    return {**report, "output": str(options.output)}


def render(report: dict[str, Any]) -> str:
    if "output" in report:
        return "\n".join([*on_device.where(report), f"Wrote {report['output']}: float32{report['shape']}"])
    return "\n".join(map(json.dumps, report["embeddings"]))

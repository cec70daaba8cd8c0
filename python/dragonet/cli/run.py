"""Run a .dgn file on .npy files or a photo."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import arrays
from .._core import Error
from ..program import Program
from ..tables import format_table
from . import on_device
from .calling import add_call_arguments, find_method, load_program, read_inputs
from .shared import expect_new_output, user_path

_MOST_VALUES_SHOWN = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser, "a .npy file or a photo for each input")
    parser.add_argument("-o", "--output", type=user_path, help="save the outputs: one as .npy, or all by name as .npz")
    parser.add_argument("--top", type=int, default=5, help="how many classes to show (5)")
    on_device.add_device_arguments(parser)


def _top_classes(scores: npt.NDArray[Any], labels: list[str], count: int) -> list[dict[str, Any]]:
    scores = scores.reshape(-1).astype(np.float64)
    if scores.min() < 0 or abs(scores.sum() - 1) > 0.01:
        scores = np.exp(scores - scores.max())
        scores /= scores.sum()
    best = np.argsort(-scores, kind="stable")[:count]
    return [{"index": int(i), "label": labels[i], "probability": float(scores[i])} for i in best]


def _summarize(name: str, array: npt.NDArray[Any]) -> dict[str, Any]:
    summary: dict[str, Any] = {"name": name, "dtype": array.dtype.name, "shape": list(array.shape)}
    if array.size <= _MOST_VALUES_SHOWN:
        return {**summary, "values": array.tolist()}
    with np.errstate(invalid="ignore"):
        return {
            **summary,
            "min": array.min().item(),
            "max": array.max().item(),
            "mean": float(array.mean(dtype=np.float64)),
        }


def _save(path: Path, outputs: dict[str, npt.NDArray[Any]]) -> None:
    try:
        with path.open("wb") as file:
            if path.suffix.lower() == ".npz":
                arrays_by_name: dict[str, Any] = outputs
                np.savez(file, **arrays_by_name)
            else:
                np.save(file, next(iter(outputs.values())))
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def _check_output_path(options: argparse.Namespace, count: int) -> None:
    path = options.output
    expect_new_output(path, options.source, *options.inputs)
    if count != 1 and path.suffix.lower() != ".npz":
        raise Error(f"the program has {count} outputs, so {path} must end in .npz")


def _run_here(program: Program, index: int, inputs: list[Any]) -> tuple[dict[str, Any], list[npt.NDArray[Any]]]:
    session = program._session()
    started = time.perf_counter()
    outputs = zip(session.run(index, inputs, {}), program._description["methods"][index]["outputs"], strict=True)
    results = [arrays.from_runtime(*output, as_tensor=False) for output in outputs]
    return {"target": program.target, "emulated": program.emulated, "seconds": time.perf_counter() - started}, results


def execute(options: argparse.Namespace) -> dict[str, Any]:
    if options.top < 1:
        raise Error(f"--top must be 1 or more, not {options.top}")
    is_remote = on_device.is_remote(options)
    program = on_device.open_program(options) if is_remote else load_program(options)
    index, method = find_method(program, options)
    inputs = read_inputs(program, method, options.inputs)
    if options.output:
        _check_output_path(options, len(method["outputs"]))
    report, results = (
        on_device.call("run", program, inputs, options) if is_remote else _run_here(program, index, inputs)
    )
    outputs = {port["name"]: result for port, result in zip(method["outputs"], results, strict=True)}
    if options.output:
        _save(options.output, outputs)
    labels = program.metadata.get("labels")
    classifies = isinstance(labels, list) and labels and results and results[0].size == len(labels)
    top = {"top": _top_classes(results[0], labels or [], options.top)} if classifies else {}
    return {**report, "outputs": [_summarize(*output) for output in outputs.items()], **top}


def render(report: dict[str, Any]) -> str:
    heading = f"Ran on the {report['target'].upper()} in {report['seconds'] * 1000:.1f} ms"
    if report["emulated"]:
        heading = f"Ran on Qualcomm's emulator of the {report['target']}, whose speed says nothing of a phone's"
    heading = "\n".join([*on_device.where(report), heading])
    if "top" in report:
        rows = [[f"{entry['probability']:.1%}", entry["index"], entry["label"]] for entry in report["top"]]
        return f"{heading}\n{format_table(['score', 'class', 'label'], rows, '  ')}"
    lines = [heading]
    for output in report["outputs"]:
        values = (
            output["values"]
            if "values" in output
            else ", ".join(f"{key} {output[key]:.6g}" for key in ("min", "mean", "max"))
        )
        lines.append(f"  {output['name']}: {output['dtype']}{output['shape']}  {values}")
    return "\n".join(lines)

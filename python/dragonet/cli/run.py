"""Run a .dgn file on .npy files or a photo."""

import argparse
import io
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from .._core import Error
from ..cautions import warn
from ..output_files import write_file
from ..runtime import arrays
from ..runtime.description import Signature
from ..runtime.program import Program
from ..tables import format_table
from . import on_device
from .calling import add_call_arguments, chosen_method, load_program, read_inputs
from .detections import find_detections, format_detections
from .shared import user_path

_MOST_VALUES_SHOWN = 8
_CLASSES_SHOWN, _DETECTIONS_SHOWN = 5, 20
_ROUNDING = 0.01  # The error that fp16 or quantization may add to a probability, or to their sum.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser, "a .npy file or a photo for each input")
    parser.add_argument("-o", "--output", type=user_path, help="save the outputs: one as .npy, or all by name as .npz")
    parser.add_argument("--top", type=int, help="how many classes (5) or detections (20) to show")
    on_device.add_device_arguments(parser)


def _top_classes(output: npt.NDArray[Any], labels: list[str], count: int) -> dict[str, Any]:
    """Returns the top classes.

    Scores from 0 to 1 are taken as probabilities, whatever their sum, as a sigmoid's are. Scores that sum to 100 are
    percentages, and other floats are logits.
    """
    scores = output.reshape(-1).astype(np.float64)
    is_positive = not (scores < 0).any()
    probabilities, softmax = None, False
    if is_positive and not (scores > 1 + _ROUNDING).any():
        probabilities = scores
    elif is_positive and abs(scores.sum() / 100 - 1) < _ROUNDING:
        probabilities = scores / 100
    elif output.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            powers = np.exp(scores - scores.max())
        probabilities, softmax = powers / powers.sum(), True
    top = [
        {
            "index": int(i),
            "label": labels[i],
            "score": float(scores[i]),
            "probability": None if probabilities is None else float(probabilities[i]),
        }
        for i in np.argsort(-scores, kind="stable")[:count]
    ]
    return {"top": top, "softmax": softmax}


def _format_classes(report: dict[str, Any]) -> str:
    rows = []
    for entry in report["top"]:
        score = f"{entry['score']:.4g}"
        shown = score if entry["probability"] is None else f"{entry['probability']:.1%}"
        rows.append([shown, *[score] * report["softmax"], entry["index"], entry["label"]])
    return format_table([*["softmax"] * report["softmax"], "score", "class", "label"], rows, "  ")


def _summarize(name: str, array: npt.NDArray[Any]) -> dict[str, Any]:
    summary: dict[str, Any] = {"name": name, "dtype": array.dtype.name, "shape": list(array.shape)}
    if array.dtype.kind == "c":
        # JSON has no complex numbers, so they are shown as the runtime holds them.
        array = np.stack([array.real, array.imag], -1)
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
    content = io.BytesIO()
    if path.suffix.lower() != ".npz":
        np.save(content, next(iter(outputs.values())))
    else:
        # numpy.savez would take an output that is named "file" or "allow_pickle" for its own argument.
        with zipfile.ZipFile(content, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    write_file(path, content.getvalue())


def _by_name(ports: list[dict[str, Any]], results: list[npt.NDArray[Any]]) -> dict[str, npt.NDArray[Any]]:
    """Names the outputs. Two may share a name, as in {"a.b": x, "a": {"b": y}}, so a repeated name gets a "_" added."""
    outputs: dict[str, npt.NDArray[Any]] = {}
    for port, result in zip(ports, results, strict=True):
        name = port["name"]
        while name in outputs:
            name += "_"
        outputs[name] = result
    return outputs


def _run_here(program: Program, method: Signature, inputs: list[Any]) -> tuple[dict[str, Any], list[npt.NDArray[Any]]]:
    session = program.executable.default_session()
    started = time.perf_counter()
    outputs = zip(session.run(method.index, inputs, {}), method.outputs, strict=True)
    results = [arrays.from_runtime(*output, as_tensor=False) for output in outputs]
    report = {"target": program.target, "emulated": program.emulated, "seconds": time.perf_counter() - started}
    if reason := session.fallback_reason():
        warn(f"It ran on the CPU, because {reason}.")
        report |= {"target": "cpu", "emulated": False}
    return report, results


def execute(options: argparse.Namespace) -> dict[str, Any]:
    if options.top is not None and options.top < 1:
        raise Error(f"--top must be 1 or more, not {options.top}")
    is_remote = on_device.is_remote(options)
    program = on_device.open_program(options) if is_remote else load_program(options)
    method = chosen_method(program, options)
    inputs = read_inputs(program, method, options.inputs)
    if options.output and len(method.outputs) != 1 and options.output.suffix.lower() != ".npz":
        raise Error(f"the program has {len(method.outputs)} outputs, so {options.output} must end in .npz")
    report, results = (
        on_device.call("run", program, inputs, options) if is_remote else _run_here(program, method, inputs)
    )
    outputs = _by_name(method.outputs, results)
    if options.output:
        _save(options.output, outputs)
    report["outputs"] = [_summarize(*output) for output in outputs.items()]
    if detections := find_detections(outputs, options.inputs, method.inputs, program.metadata):
        return {**report, "detections": detections, "shown": options.top or _DETECTIONS_SHOWN}
    labels = program.metadata.get("labels")
    classifies = isinstance(labels, list) and labels and results and results[0].size == len(labels)
    top = _top_classes(results[0], labels or [], options.top or _CLASSES_SHOWN) if classifies else {}
    return {**report, **top}


def render(report: dict[str, Any]) -> str:
    heading = f"Ran on the {report['target'].upper()} in {report['seconds'] * 1000:.1f} ms"
    if report["emulated"]:
        heading = f"Ran on Qualcomm's emulator of the {report['target']}, whose speed says nothing of a phone's"
    heading = "\n".join([*on_device.where(report), heading])
    if "top" in report:
        return f"{heading}\n{_format_classes(report)}"
    lines = [heading, *(format_detections(image, report["shown"]) for image in report.get("detections", []))]
    for output in report["outputs"]:
        if "detections" in report and output["name"].endswith(("boxes", "labels", "scores")):
            continue
        values = (
            output["values"]
            if "values" in output
            else ", ".join(f"{key} {output[key]:.6g}" for key in ("min", "mean", "max"))
        )
        lines.append(f"  {output['name']}: {output['dtype']}{output['shape']}  {values}")
    return "\n".join(lines)

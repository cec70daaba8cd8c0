"""Models from ONNX files beside the same ones from PyTorch, and Piper beside ONNX Runtime.

See docs/from-onnx-runtime.md. PyTorch's default exporter needs the package onnxscript.
"""

import argparse
import functools
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download

import dragonet
from latency import MODELS

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))

import onnx_models
import zoo

# Qualcomm's compiler gives cycles for this SoC, and none for phones'.
SOC = "SA8255"
ROUNDS = 9


def least_milliseconds(*runs: Callable[[], Any]) -> list[float]:
    """Returns each run's least CPU time. The runs take turns, so that they meet the same disturbances."""
    best = [float("inf")] * len(runs)
    for _ in range(ROUNDS):
        for i, run in enumerate(runs):
            start = time.process_time()
            run()
            best[i] = min(best[i], (time.process_time() - start) * 1e3)
    return best


def on_one_thread(program: dragonet.Program, path: Path) -> dragonet.Program:
    program.save(path)
    return dragonet.load(path, threads=1)


def cycles(model: Any, inputs: Sequence[Any]) -> float:
    program = dragonet.compile(model, inputs, target=SOC, fallback=False, check=False)
    return sum(cost["cycles"] for cost in program.executable.description.costs(program.targets[0]))


def compare_routes(name: str, options: argparse.Namespace, folder: Path) -> None:
    model, inputs = zoo.load(name)
    path = folder / f"{name}.onnx"
    if name == "minilm":
        path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
        inputs = (*inputs, torch.zeros_like(inputs[0]))
    else:
        torch.onnx.export(model, inputs, path, dynamo=not options.torchscript, verbose=False)
    routes = {"onnx": (path, inputs), "torch": (model, inputs)}
    programs = [on_one_thread(dragonet.compile(*route), folder / f"{key}.dgn") for key, route in routes.items()]
    ours, theirs = least_milliseconds(*(functools.partial(program, *inputs) for program in programs))
    counts = [cycles(*route) for route in routes.values()] if options.npu else None
    npu = f"{counts[0] / 1e3:,.0f} | {counts[0] / counts[1]:.3f}" if counts else " | "
    print(f"| {name} | {ours:.1f} | {ours / theirs:.2f} | {npu} |", flush=True)


def compare_piper(folder: Path) -> None:
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")

    def text(length: int) -> dict[str, Any]:
        ids = np.random.default_rng(length).integers(1, 100, (1, length))
        return {"input": ids, "input_lengths": np.array([length]), "scales": np.array([0, 1, 0], np.float32)}

    program = on_one_thread(dragonet.compile(path, text(20)), folder / "piper.dgn")
    peer = onnx_models.session(path, optimized=True)
    print("\n| Piper's phonemes | dB | ms | Over ONNX Runtime's |\n|---|---|---|---|")
    for length in (10, 50, 200):
        call = text(length)
        want, got = peer.run(None, call)[0], program(**call)
        decibels = 10 * np.log10(np.square(want).sum() / np.square(want - got).sum())
        ours, theirs = least_milliseconds(functools.partial(program, **call), functools.partial(peer.run, None, call))
        print(f"| {length} | {decibels:.0f} | {ours:.0f} | {ours / theirs:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="*", default=[*MODELS, "piper"], help="piper, or a name in tests/python/zoo.py"
    )
    parser.add_argument("--torchscript", action="store_true", help="export with PyTorch's older exporter")
    parser.add_argument("--no-npu", dest="npu", action="store_false", help="leave out the cycles, which take longest")
    options = parser.parse_args()
    print("| Model | CPU, ms | Over PyTorch's | Thousands of cycles | Over PyTorch's |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.models:
            compare_piper(Path(folder)) if name == "piper" else compare_routes(name, options, Path(folder))


if __name__ == "__main__":
    main()

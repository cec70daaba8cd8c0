"""Counts the arm64 instructions of one warm run on one thread under qemu, for Dragonet and its peers.

See docs/performance.md.
"""

import argparse
import bisect
import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from latency import WORKER, converted

HERE = Path(__file__).parent
MODELS = ["mobilenet_v2", "resnet18", "minilm"]
# ONNX Runtime's exporter and optimizer keep floats in fp32, so only ExecuTorch is a peer in fp16.
PEERS = {"fp32": ["executorch", "onnxruntime"], "fp16": ["executorch"], "int8": ["executorch", "onnxruntime"]}
# This CPU has what a Snapdragon 8 Gen 1 and its successors offer an app: fp16, dotprod and i8mm, but no SVE.
PROCESSOR = "max,sve=off,sme=off"
STEADY_CALL = {"dragonet": r"dragonet::Session::run\(int, [^&]*, dragonet::RunOptions const&\)", "peer": "run_once"}


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def is_stale(made: Path, *sources: Path) -> bool:
    return not made.exists() or made.stat().st_mtime < max(source.stat().st_mtime for source in sources)


def build_plugin(folder: Path) -> Path:
    plugin, source = folder / "count_instructions.so", HERE / "count_instructions.c"
    if is_stale(plugin, source):
        output_of("cc", "-O2", "-shared", "-fPIC", source, "-o", plugin)
    return plugin


def build_peer(wheels: Path) -> Path:
    program, source = wheels / "arm_peer", HERE / "arm_peer.cpp"
    if is_stale(program, source):
        headers, libraries = wheels / "executorch/include", wheels / "executorch/lib"
        ort = next(wheels.glob("onnxruntime/capi/libonnxruntime.so.1.*"))
        (libraries / "libonnxruntime.so.1").unlink(missing_ok=True)
        (libraries / "libonnxruntime.so.1").symlink_to(ort)
        parts = ["", "_backend_xnnpack", "_kernels_optimized", "_kernels_quantized", "_threadpool"]
        output_of(
            *(
                "aarch64-linux-gnu-g++",
                "-std=c++20",
                "-w",
                "-DC10_USING_CUSTOM_GENERATED_MACROS",
                source,
                "-o",
                program,
            ),
            *(f"-I{headers}", f"-I{headers}/executorch/runtime/core/portable_type/c10"),
            *(f"-Wl,--no-as-needed,-rpath,{libraries}", ort, *(libraries / f"libexecutorch{p}.so" for p in parts)),
        )
    return program


def functions_of(program: Path) -> list[tuple[int, str]]:
    lines = output_of("aarch64-linux-gnu-nm", "--demangle", "--numeric-sort", "--defined-only", program).splitlines()
    symbols = [line.split(" ", 2) for line in lines]
    return [(int(at, 16), name if kind in "tTwW" else "shared libraries") for at, kind, name in symbols]


def count(command: list[object], mark: str, options: argparse.Namespace) -> Counter[str]:
    """Returns the instruction count by function, from the start of the second run to that of the third."""
    functions, blocks = functions_of(Path(str(command[0]))), options.cache / "arm-blocks.txt"
    at = next(at for at, name in functions if re.fullmatch(mark, name))
    plugin = f"{build_plugin(options.cache)},at={at},skip={int(not options.first)},out={blocks}"
    output_of(options.qemu, "-L", "/usr/aarch64-linux-gnu", "-cpu", options.cpu, "-plugin", plugin, *command)
    counts: Counter[str] = Counter()
    for line in blocks.read_text().splitlines():
        offset, instructions = map(int, line.split())
        name = functions[bisect.bisect(functions, offset, key=lambda function: function[0]) - 1][1]
        counts[re.sub(r"dragonet::(cpu::)?|\(anonymous namespace\)::|std::_Function_handler<[^,]*, ", "", name)] += (
            instructions
        )
    return counts


def convert(engine: str, model: str, precision: str, options: argparse.Namespace) -> Path | None:
    path = options.cache / f"{model}_{precision}_{engine}"
    python = sys.executable if engine == "dragonet" else options.peers
    environment = {"QNN_SDK_ROOT": str(options.cache), **os.environ}
    command = [str(python), str(WORKER), "convert", engine, str(path), model, precision]
    return path if converted(command, path, environment) else None


def count_dragonet(model: str, precision: str, options: argparse.Namespace) -> Counter[str]:
    path = convert("dragonet", model, precision, options) or sys.exit(f"Dragonet fails on {model} in {precision}")
    _, *inputs = np.load(f"{path}.npz").values()
    files = [options.cache / f"arm-input{i}.npy" for i in range(len(inputs))]
    for file, array in zip(files, inputs, strict=True):
        np.save(file, np.ascontiguousarray(array))
    return count([options.runner, "bench", path, *files, "--threads", 1, "--runs", 2], STEADY_CALL["dragonet"], options)


def count_peer(engine: str, model: str, precision: str, options: argparse.Namespace) -> int | None:
    """Returns the peer's count, or None if it cannot convert or run the model. Counts are cached between runs."""
    path = convert(engine, model, precision, options)
    if path is None:
        return None
    kept = Path(f"{path}.{options.cpu}.json")
    if is_stale(kept, path):
        expected, *inputs = np.load(f"{path}.npz").values()
        result = options.cache / "arm-result.raw"
        command = [build_peer(options.wheels), engine, path, result, expected.nbytes]
        for i, array in enumerate(inputs):
            array.tofile(file := options.cache / f"arm-input{i}.raw")
            command += [array.dtype, " ".join(map(str, array.shape)), file]
        try:
            steady = argparse.Namespace(**{**vars(options), "first": False})
            total = count(command, STEADY_CALL["peer"], steady).total()
        except subprocess.CalledProcessError:
            return None
        exact = expected.astype(np.float64).ravel()
        noise = np.square(exact - np.fromfile(result, expected.dtype)).sum()
        kept.write_text(json.dumps({"instructions": total, "decibels": 10 * np.log10(np.square(exact).sum() / noise)}))
    return json.loads(kept.read_text())["instructions"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="the Python of an environment with peers.txt; without it, no peers")
    parser.add_argument(
        "--wheels", type=Path, default=Path("build/peers-aarch64"), help="the peers' unpacked arm64 wheels"
    )
    parser.add_argument("--runner", type=Path, default=Path("build/aarch64-clang/dragonet-run"))
    parser.add_argument(
        "--qemu", type=Path, default=Path("build/qemu/bin/qemu-execve-aarch64"), help="a qemu built with plugins"
    )
    parser.add_argument("--cpu", default=PROCESSOR, help="qemu's name for the CPU; cortex-a76 has no i8mm")
    parser.add_argument("--models", nargs="+", default=MODELS, help="as tests/python/zoo.py names them")
    parser.add_argument("--precisions", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--functions", type=int, default=0, help="show this many of Dragonet's busiest functions")
    parser.add_argument("--first", action="store_true", help="count Dragonet's first run, which takes half as long")
    parser.add_argument("--cache", type=Path, default=Path("build/benchmark"), help="where converted models are kept")
    parser.add_argument("--keep", action="store_true", help="keep Dragonet's files from the last run too")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    options.cache, options.wheels = options.cache.resolve(), options.wheels.resolve()
    print("| Model | Precision | Dragonet | XNNPACK | ONNX Runtime | Ratio |\n|---|---|---|---|---|---|")
    for precision in options.precisions:
        for model in options.models:
            for path in [] if options.keep else options.cache.glob(f"{model}_{precision}_dragonet*"):
                path.unlink()
            own = count_dragonet(model, precision, options)
            peers = [
                count_peer(peer, model, precision, options) if options.peers and peer in PEERS[precision] else None
                for peer in PEERS["fp32"]
            ]
            cells = [f"{total / 1e6:.1f}" if total else "" for total in (own.total(), *peers)]
            ratio = f"**{own.total() / min(filter(None, peers)):.2f}**" if any(peers) else ""
            print(f"| {' | '.join([model, precision, *cells, ratio])} |", flush=True)
            for name, instructions in own.most_common(options.functions):
                print(f"{instructions / 1e6:10.2f}  {name[:110]}")


if __name__ == "__main__":
    main()

"""Analyses the inner loop of each Arm matmul kernel with llvm-mca, which models pipelines but not caches."""

import argparse
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

SOURCES = Path(__file__).parents[1] / "src"
CORES = ["oryon-1", "cortex-x4", "cortex-a720", "cortex-a520"]
# The instruction set, its extensions, the file, the instruction, and the multiply-adds that one instruction does.
MATMULS = [
    ("neon", "", "gemm.cpp", "fmla", 4),
    ("fp16", "+fp16", "half_gemm.cpp", "fmla", 8),
    ("neon", "", "integer_gemm.cpp", "smlal2?", 4),
    ("dotprod", "+dotprod", "integer_arm_gemm.cpp", "sdot", 16),
    ("i8mm", "+dotprod+i8mm", "integer_arm_gemm.cpp", "smmla", 32),
]


def inner_loops(clang: str, isa: str, extensions: str, file: str) -> Iterator[list[str]]:
    """Yields each inner loop: the instructions from a label to the next branch, if that branch returns to the label."""
    flags = [f"-march=armv8.2-a{extensions}"] * bool(extensions)
    command = [clang, "--target=aarch64-linux-gnu", "-std=c++20", "-O3", "-S", "-o-", f"-I{SOURCES}", *flags]
    command += [f"-DDGN_ISA={isa}", f"-DDGN_ISA_{isa.upper()}", str(SOURCES / "backends/cpu/isa" / file)]
    body: list[str] = []
    starts: dict[str, int] = {}
    for line in subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            starts[label[1]] = len(body)
        elif branch := re.match(r"\t(?:b|b\.\w+|[ct]bn?z)\t.*?(\.L\w+)", line):
            if branch[1] in starts:
                yield body[starts[branch[1]] :]
            body, starts = [], {}
        elif re.match(r"\t[a-z]", line):
            body.append(line)


def cycles(mca: str, core: str, loop: list[str]) -> float | None:
    """Returns a loop's cycles, or None if the core's model lacks an instruction.

    Oryon's model lacks prefetches, so they are removed for every core.
    """
    loop = [line for line in loop if not line.startswith("\tprfm")]
    command = [mca, "-mtriple=aarch64", f"-mcpu={core}", "-iterations=100"]
    done = subprocess.run(command, input="\n".join(loop), capture_output=True, text=True, check=False)
    found = re.search(r"Total Cycles: +(\d+)", done.stdout)
    return int(found[1]) / 100 if found and "error" not in done.stderr else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang", default="clang++-22")
    parser.add_argument("--mca", default="llvm-mca-22")
    options = parser.parse_args()
    print(f"| Instruction | Share of the loop | Spills | {' | '.join(CORES)} |\n{'|---' * (len(CORES) + 3)}|")
    for isa, extensions, file, instruction, each in MATMULS:
        counted = [
            (sum(bool(re.match(rf"\t{instruction}\s", line)) for line in loop), loop)
            for loop in inner_loops(options.clang, isa, extensions, file)
        ]
        # Of the loops with the most multiply-adds, take the longest.
        count, loop = max(counted, key=lambda entry: (entry[0], len(entry[1])))
        rates = [f"{count * each / own:.0f}" if (own := cycles(options.mca, core, loop)) else "" for core in CORES]
        spills = sum("[sp" in line for line in loop)
        cells = [f"`{instruction.removesuffix('2?')}`, {isa}", f"{count} of {len(loop) + 1}", str(spills), *rates]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

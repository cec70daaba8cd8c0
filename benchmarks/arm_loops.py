"""What llvm-mca makes of the inner loop of each Arm product. It models pipelines, and knows nothing of caches."""

import argparse
import re
import subprocess
from pathlib import Path

SOURCES = Path(__file__).parents[1] / "src"
# Neoverse V2 is the Cortex-X3 for servers; LLVM 19 has no model of a Cortex-X's own.
CORES = ["neoverse-v2", "cortex-a710", "cortex-a510", "cortex-a55"]
# The instruction set, its extensions, the file, the instruction, and the multiply-adds in one of those.
PRODUCTS = [
    ("neon", "", "gemm.cpp", "fmla", 4),
    ("fp16", "+fp16", "half_gemm.cpp", "fmla", 8),
    ("neon", "", "integer_gemm.cpp", "smlal2?", 4),
    ("dotprod", "+dotprod", "integer_gemm.cpp", "sdot", 16),
    ("i8mm", "+dotprod+i8mm", "integer_gemm.cpp", "smmla", 32),
]


def inner_loops(isa: str, extensions: str, file: str) -> list[list[str]]:
    """Those of the tiles of six rows."""
    flags = [f"-march=armv8.2-a{extensions}"] * bool(extensions)
    command = ["aarch64-linux-gnu-g++", "-std=c++20", "-O3", "-fno-schedule-insns", "-S", "-o-", f"-I{SOURCES}", *flags]
    command += [f"-DDGN_ISA={isa}", f"-DDGN_ISA_{isa.upper()}", str(SOURCES / "backends/cpu/isa" / file)]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    functions = re.findall(r"^_Z\w*5stripILi6E\w*:\n(.*?)\.cfi_endproc", text, re.M | re.S)
    loops = (re.findall(r"^(\.L\d+):\n((?:[^.].*\n)*?\t\w+\t\1\n)", function, re.M) for function in functions)
    return [[line for line in body.splitlines()[:-1] if re.match(r"\t[a-z]", line)] for own in loops for _, body in own]


def cycles(mca: str, core: str, loop: list[str]) -> float | None:
    """None if the core lacks an instruction."""
    command = [mca, "-mtriple=aarch64", f"-mcpu={core}", "-iterations=100"]
    done = subprocess.run(command, input="\n".join(loop), capture_output=True, text=True, check=False)
    found = re.search(r"Total Cycles: +(\d+)", done.stdout)
    return int(found[1]) / 100 if found and "error" not in done.stderr else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mca", default="llvm-mca-19", help="version 19 or later")
    mca = parser.parse_args().mca
    print(f"| Instruction | Share of the loop | Spills | {' | '.join(CORES)} |\n{'|---' * (len(CORES) + 3)}|")
    for isa, extensions, file, instruction, each in PRODUCTS:
        counted = [
            (sum(bool(re.match(rf"\t{instruction}\s", line)) for line in loop), loop)
            for loop in inner_loops(isa, extensions, file)
        ]
        # The worst of the widest.
        count, loop = max(counted, key=lambda entry: (entry[0], len(entry[1])))
        rates = [f"{count * each / own:.0f}" if (own := cycles(mca, core, loop)) else "" for core in CORES]
        spills = sum("[sp" in line for line in loop)
        cells = [f"`{instruction.removesuffix('2?')}`, {isa}", f"{count} of {len(loop) + 1}", str(spills), *rates]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

"""Prints the README's chart, docs/headlines.svg, from the tables under docs/."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
LEFT, UNIT, PITCH, WIDTH = 170, 400, 22, 700


def figures(page: str, row: str, column: int) -> list[float]:
    """Returns the number in `column` of each table row in `page` whose first cell is `row`."""
    lines = re.findall(rf"^\| {row} \|.*", (DOCS / page).read_text(), re.MULTILINE)
    return [float(line.split("|")[column].strip(" *")) for line in lines]


def groups() -> dict[str, dict[str, float]]:
    npu = figures("npu-speed.md", "Geometric mean", 5)
    cpu = figures("performance.md", "Geometric mean", 4)
    prefill, decode = (figures("llm-speed.md", "Ratio", column)[0] for column in (4, 5))
    return {
        "NPU, by Qualcomm's estimate: against the better of ExecuTorch and ONNX Runtime": {
            "8 models, int8": npu[0],
            "8 models, fp16": npu[1],
        },
        "CPU, timed on x86: against the fastest of those and ncnn": {
            "7 models, fp32": cpu[0],
            "5 models, int8": cpu[2],
        },
        "SmolLM2-135M in 4 bits, timed on x86: against llama.cpp": {
            "Reading a prompt": 1 / prefill,
            "Writing a reply": 1 / decode,
        },
    }


def main() -> None:
    parts, top = (
        ['<text x="12" y="22" font-size="14" font-weight="bold">Time over the best peer\'s. Shorter is faster.</text>'],
        32,
    )
    for title, bars in groups().items():
        parts.append(f'<text x="12" y="{top + 20}" font-weight="bold">{title}</text>')
        top += 28
        for name, ratio in bars.items():
            parts += [
                f'<text x="{LEFT - 8}" y="{top + 12}" text-anchor="end">{name}</text>',
                f'<rect x="{LEFT}" y="{top}" width="{UNIT}" height="16" fill="#ddd"/>',
                f'<rect x="{LEFT}" y="{top}" width="{ratio * UNIT:.0f}" height="16" fill="#0072b2"/>',
                f'<text x="{LEFT + 6}" y="{top + 12}" fill="white">{ratio:.2f}</text>',
                f'<text x="{LEFT + UNIT + 6}" y="{top + 12}" fill="#555">peer: 1</text>',
            ]
            top += PITCH
    frame = f'width="{WIDTH}" height="{top + 8}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif" font-size="12">')
    print(f'<rect {frame} fill="white"/>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()

"""Prints docs/npu.md with its last table, of Qualcomm's faults, regenerated from the compiler's list of them."""

from pathlib import Path

from dragonet import _core

PAGE = Path(__file__).parents[1] / "docs/npu.md"
HEADER = "| Name | Fault | What Dragonet does | Seen on |\n"


def main() -> None:
    text = PAGE.read_text()
    print(text[: text.index(HEADER)] + HEADER + "|---|---|---|---|")
    for row in _core.workarounds():
        print(f"| `{row['name']}` | {row['fault']} | {row['instead']} | {row['seen_on'] or 'Not reproduced'} |")


if __name__ == "__main__":
    main()

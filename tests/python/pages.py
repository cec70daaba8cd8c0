"""Reads and runs the examples in the README and under docs/, exactly as they are written."""

import re
import shlex
import textwrap

from devices import ROOT, built, output_of


def examples(page):
    """Returns the page's code blocks in order, as pairs of a language and the code."""
    found = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [(language, textwrap.dedent(code)) for language, code in found]


def blocks(page, language):
    return [code for own, code in examples(page) if own == language]


def run_commands(dragonet, script):
    """Returns what each `dragonet` or `dragonet-run` command printed. The other commands only make input files."""
    printed = []
    for line in script.splitlines():
        name, *arguments = shlex.split(line, comments=True)
        if name == "dragonet":
            printed.append(dragonet(*arguments))
        elif name == "dragonet-run":
            printed.append(output_of(built("release/dragonet-run"), *arguments))
        elif [name, *arguments[:1]] == ["python", "-c"]:
            # A new interpreter would spend seconds on its imports.
            run_python(arguments[1])
        else:
            assert name in ("mkdir", "espeak-ng"), line
            output_of(name, *arguments)
    return printed


def run_python(code):
    """Runs the code with no names defined, as a reader would, and returns its variables."""
    variables = {}
    exec(code, variables)
    return variables

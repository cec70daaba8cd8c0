"""The examples in the README and under docs/, as they are written."""

import re
import shlex
import textwrap

from devices import ROOT, built, output_of


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [textwrap.dedent(block) for block in found]


def run_commands(dragonet, script):
    """Gives what each printed."""
    printed = []
    for line in script.splitlines():
        for command in line.split(" && "):
            name, *arguments = shlex.split(command, comments=True)
            assert name in ("dragonet", "dragonet-run")
            is_runner = name == "dragonet-run"
            printed.append(output_of(built("release/dragonet-run"), *arguments) if is_runner else dragonet(*arguments))
    return printed


def run_python(code, **given):
    """With the imports that the pages take for granted. Gives its variables."""
    exec(f"import torch, dragonet\n{code}", given)
    return given

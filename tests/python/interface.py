"""Lists the public interface, one item per line. As a script, prints those that tests/files/interface.txt lacks."""

import argparse
import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import dragonet
from dragonet import cli

RECORD = Path(__file__).parents[1] / "files/interface.txt"


def _in_c():
    header = Path(dragonet.get_include(), "dragonet/dragonet.h").read_text()
    text = " ".join(re.sub(r"/\*.*?\*/|#[^\n]*", "", header, flags=re.DOTALL).split())
    yield from re.findall(r"DRAGONET_API ([^;]*);", text)
    yield from re.findall(r"typedef [^;{]*\(\*\w+\)[^;]*", text)
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", text):
        yield from (f"{name} {i}: {field.strip()}" for i, field in enumerate(body.split(";")[:-1]))
    for body in re.findall(r"enum \w* ?\{(.*?)\}", text):
        value = -1
        for name, given in re.findall(r"(\w+)(?: = (\d+))?", body):
            value = int(given) if given else value + 1
            yield f"{name} = {value}"


def _of_function(name, function):
    yield name
    for i, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "" if parameter.kind == parameter.KEYWORD_ONLY else f" {i}"
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"{name}{place}: {parameter.name}{default}"


def _in_python():
    for module in (dragonet, dragonet.llm, dragonet.speech, dragonet.embedding):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            yield from _of_function(name, value) if inspect.isfunction(value) else [name]
            if not inspect.isclass(value) or issubclass(value, BaseException):
                continue
            yield from (f"{name}.{field.name}" for field in _fields(value) if not field.name.startswith("_"))
            for own, member in inspect.getmembers(value):
                if not own.startswith("_"):
                    yield from (
                        _of_function(f"{name}.{own}", member) if inspect.isfunction(member) else [f"{name}.{own}"]
                    )
    ops = importlib.import_module("dragonet.ops")
    for name in ("cached_attention", "update_cache", "routed_linear"):
        yield from _of_function(f"dragonet.ops.{name}", getattr(ops, name))


def _fields(kind):
    return dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else []


def _in_commands():
    for name, command in cli._COMMANDS.items():
        parser = argparse.ArgumentParser(add_help=False)
        command.add_arguments(parser)
        yield from (f"dragonet {name} {flag}" for action in parser._actions for flag in action.option_strings)


def promises():
    return list(dict.fromkeys([*_in_c(), *_in_python(), *_in_commands()]))


if __name__ == "__main__":
    recorded = RECORD.read_text().splitlines()
    print(*(line for line in promises() if line not in recorded), sep="\n")

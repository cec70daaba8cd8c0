"""Printing to standard output, where a failed write must fail the command."""

import argparse
import sys
from typing import Any


class StdoutError(Exception):
    pass


def show(text: str, end: str = "\n") -> None:
    if sys.stdout is None:
        raise StdoutError("cannot write to standard output: it is closed")
    try:
        print(text, end=end, flush=True)
    except OSError as error:
        raise StdoutError(f"cannot write to standard output: {error.strerror}") from error


class Parser(argparse.ArgumentParser):
    """Reports a failure to print --help or --version, which argparse would ignore."""

    def _print_message(self, message: str, file: Any = None) -> None:
        if file is sys.stdout:
            show(message, end="")
        else:
            super()._print_message(message, file)

"""Runs each reproducer with its workaround off, and prints how it fails, or that the workaround was not needed.

    python tests/python/workaround_trials.py [--qnn-path FOLDER] [--keep-on] [--json FILE] [NAME ...]

Each runs in a forked process, because the emulator may crash, and because a workaround cannot be turned back on.
"""

import argparse
import json
import multiprocessing
import signal
from multiprocessing.connection import Connection
from pathlib import Path

import pytest
import torch

import dragonet
import quick_export
from dragonet import _core
from workarounds import Reproducer, reproducers

TIMEOUT_SECONDS = 300


def run_in_child(name: str, reproduce: Reproducer, options: argparse.Namespace, parent: Connection) -> None:
    signal.alarm(TIMEOUT_SECONDS)
    torch.manual_seed(0)
    if not options.keep_on:
        _core.disable_workaround(name)
    try:
        reproduce(options.qnn_path)
    except (AssertionError, dragonet.Error, pytest.fail.Exception) as error:
        parent.send(f"{type(error).__name__}: {error}")
    else:
        parent.send("")


def failure_of(name: str, reproduce: Reproducer, options: argparse.Namespace) -> str:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=run_in_child, args=(name, reproduce, options, sender))
    child.start()
    child.join()
    if child.exitcode < 0:
        return f"died of {signal.Signals(-child.exitcode).name}"
    if child.exitcode > 0:
        raise SystemExit(f"the reproducer of {name} is broken")
    return receiver.recv()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the workarounds to try; by default all")
    parser.add_argument("--qnn-path", help="the QNN to try; by default the installed one")
    parser.add_argument("--keep-on", action="store_true", help="leave the workarounds on, so that nothing should fail")
    parser.add_argument("--json", type=Path, help="write each failure to this file, with '' for a right result")
    options = parser.parse_args()
    torch.set_num_threads(1)
    quick_export.speed_up()
    # The first export is slow, so it happens once, here. QNN must not start before the fork.
    dragonet.compile(torch.nn.Linear(2, 2).eval(), (torch.zeros(1, 2),))
    known, failures = reproducers(), {}
    for name in options.names or known:
        failures[name] = failure_of(name, known[name], options)
        print(f"{name}: {failures[name] or ('right' if options.keep_on else 'not needed')}", flush=True)
    if options.json:
        options.json.write_text(json.dumps(failures))


if __name__ == "__main__":
    main()

"""Damaged files, full disks, signals and long use: nothing is lost, left behind or leaked."""

import contextlib
import gc
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch
from torch import nn

import dragonet
from devices import SAVED
from dragonet import _core
from support import NPU, assert_agrees


def python(code, *args):
    prelude = "import os, resource, signal, sys, numpy as np, dragonet\n"
    return subprocess.Popen([sys.executable, "-c", prelude + code, *args], stderr=subprocess.PIPE, text=True)


def write_library(folder, statement):
    """Builds a fake libQnnHtp.so that runs `statement` when it is loaded."""
    headers = "".join(f"#include <{name}.h>\n" for name in ("signal", "stdlib", "unistd"))
    (folder / "library.c").write_text(f"{headers}__attribute__((constructor)) void start(void) {{ {statement}; }}")
    subprocess.run(["cc", "-shared", "-fPIC", folder / "library.c", "-o", folder / "libQnnHtp.so"], check=True)


@pytest.mark.parametrize("name", ["convnet", "stateful", "llama", "llama_npu"])
@pytest.mark.parametrize("count", [100, pytest.param(1250, marks=pytest.mark.sweep)])
def test_every_truncation_and_bit_flip_is_refused(name, count, tmp_path):
    content, path, generator = (SAVED / f"{name}.dgn").read_bytes(), tmp_path / "m.dgn", random.Random(0)
    for _ in range(count):
        # Short files and the header are as likely as the weights.
        place = int(len(content) ** generator.random()) - 1
        flipped = content[:place] + bytes([content[place] ^ 1 << generator.randrange(8)]) + content[place + 1 :]
        for damaged in (content[:place], flipped):
            path.write_bytes(damaged)
            with pytest.raises(dragonet.Error, match="cannot load"):
                dragonet.load(path)


@pytest.mark.parametrize(
    ("action", "status", "message"), [("SIG_IGN", 1, "File too large"), ("SIG_DFL", -signal.SIGXFSZ, "")]
)
def test_a_save_that_runs_out_of_room_or_is_killed_leaves_only_the_old_file(action, status, message, tmp_path):
    """A limit on the size of files fails the write as a full disk does, or kills the process in the middle of it."""
    path = tmp_path / "m.dgn"
    path.write_bytes(b"old")
    code = f"""program = dragonet.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.{action})
for limit, size in ((resource.RLIMIT_FSIZE, 4096), (resource.RLIMIT_CORE, 0)):
    resource.setrlimit(limit, (size, size))
program.save(sys.argv[2])"""
    with python(code, SAVED / "llama.dgn", path) as process:
        assert message in process.stderr.read()
        assert process.wait() == status
    assert [(own, own.read_bytes()) for own in tmp_path.iterdir()] == [(path, b"old")]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_a_compile_also_ends_its_hung_helper(stop, tmp_path):
    """The helper hangs as it opens a library that never finishes loading."""
    write_library(tmp_path, "pause()")
    code = f"""signal.signal(signal.SIGINT, signal.default_int_handler)
dragonet.compile(None, target='{NPU}', qnn_path=sys.argv[1])"""
    with python(code, tmp_path) as process:
        helpers = []
        while not helpers and process.poll() is None:
            time.sleep(0.02)
            helpers = [child for child in psutil.Process(process.pid).children() if child.name() == "dragonet-helper"]
        process.send_signal(stop)
        assert ("KeyboardInterrupt" in process.stderr.read()) == (stop == signal.SIGINT)
    (helper,) = helpers
    deadline = time.monotonic() + 30
    with contextlib.suppress(psutil.NoSuchProcess):
        while helper.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline, helper.kill()
            time.sleep(0.02)


@pytest.mark.parametrize(
    ("death", "message"),
    [("raise(11)", "crashed"), ("raise(9)", "killed, most likely because memory ran out"), ("exit(3)", "status 3")],
)
def test_a_helper_that_dies_is_an_error_and_leaves_nothing(death, message, tmp_path):
    write_library(tmp_path, death)
    process = psutil.Process()
    before = process.num_fds(), process.children()
    with pytest.raises(dragonet.Error, match=message):
        dragonet.compile(None, target=NPU, qnn_path=tmp_path)
    assert (process.num_fds(), process.children()) == before


def test_a_helper_that_hangs_is_stopped():
    before = psutil.Process().children()
    with pytest.raises(dragonet.Error, match=r"did not finish in 0\.2 s"):
        _core.call_helper("1000", {}, [], 0.2, shutil.which("sleep"))
    assert psutil.Process().children() == before


def test_saving_over_a_loaded_file_leaves_that_program_running(tmp_path):
    x, path = torch.randn(1, 300), tmp_path / "m.dgn"
    first, second = nn.Linear(300, 300).eval(), nn.Linear(300, 2).eval()
    dragonet.compile(first, (x,)).save(path)
    loaded = dragonet.load(path)
    loaded.save(path)
    dragonet.compile(second, (x,)).save(path)
    assert_agrees(loaded, first, [(x,)])
    assert_agrees(dragonet.load(path), second, [(x,)])
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_allocation_is_an_error_and_the_program_goes_on(tmp_path):
    sizes = {"dynamic_shapes": ({2: torch.export.Dim.DYNAMIC},)}
    dragonet.compile(nn.Upsample(scale_factor=64), (torch.ones(1, 1, 4),), **sizes).save(tmp_path / "m.dgn")
    code = """program, x = dragonet.load(sys.argv[1], threads=1), np.ones((1, 1, 1 << 24), np.float32)
used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 28),) * 2)
try:
    program(x)
except dragonet.Error as error:
    print(error, program(x[..., :4]).sum(), file=sys.stderr)"""
    with python(code, tmp_path / "m.dgn") as process:
        said = process.stderr.read()
    assert "out of memory" in said
    assert said.endswith(" 256.0\n")


@pytest.mark.parametrize("target", ["cpu", NPU])
def test_loading_running_and_freeing_leak_nothing(target):
    count = 2000

    def held_after(cycles):
        for _ in range(cycles):
            assert dragonet.load(SAVED / "stateful.dgn", target=target)(torch.ones(2, 3)).sum() == 12
        gc.collect()
        process = psutil.Process(os.getpid())
        mappings = sum(".dgn" in own.path for own in process.memory_maps(False))
        return psutil.heap_info().heap_used, process.num_fds(), process.num_threads(), mappings

    held_after(100)
    (heap_before, *before), (heap, *after) = held_after(100), held_after(count)
    assert all(now <= then for now, then in zip(after, before, strict=True))
    # malloc's smallest block has 32 bytes, so a leak in every cycle would exceed this.
    assert heap - heap_before < 32 * count

"""A file that changes, a fork or Ctrl-C, while a program is loaded or running."""

import functools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import psutil
import pytest
import torch
from torch import nn

import dragonet
import language_models
from dragonet import llm
from dragonet.frontends.transformers import methods
from support import NPU, Net, assert_agrees, compile_quietly

LONG = np.array(900_000)


def overwrite(path):
    """Zeroes the file in place, and keeps its size and modification time."""
    before = path.stat()
    with path.open("r+b") as file:
        file.write(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(path):
    os.truncate(path, 0)


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    """Returns a layer, its input, and a folder of its programs, each too large to be read whole at once."""
    folder, module, x = tmp_path_factory.mktemp("layer"), nn.Linear(1024, 1100).eval(), torch.randn(1, 1024)
    dragonet.compile(module, (x,)).save(folder / "one.dgn")
    compile_quietly(module, (x,), target=[NPU, "cpu"], check=False).save(folder / "two.dgn")
    return module, x, folder


@pytest.mark.parametrize("change", [overwrite, truncate])
@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("name", ["one.dgn", "two.dgn"])
def test_changing_a_loaded_file_does_not_change_results(layer, name, verify, change, tmp_path):
    module, x, folder = layer
    path = shutil.copyfile(folder / name, tmp_path / name)
    program = dragonet.load(path, target="cpu", verify=verify)
    change(path)
    assert_agrees(program, module, [(x,)])


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_a_variant_that_was_not_loaded_comes_from_the_same_file_or_not_at_all(layer, change, tmp_path):
    original = layer[2] / "two.dgn"
    path = shutil.copyfile(original, tmp_path / "m.dgn")
    dragonet.load(path, target="cpu").save(tmp_path / "copy.dgn")
    assert (tmp_path / "copy.dgn").read_bytes() == original.read_bytes()
    program = dragonet.load(path, target="cpu")
    change(path)
    with pytest.raises(dragonet.Error, match="has changed since it was opened"):
        program.save(tmp_path / "copy.dgn")


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_checkpoint_that_changes_during_a_compile_is_an_error(moment, tmp_path, monkeypatch):
    language_models.save_checkpoint(tmp_path, "llama3")
    build = methods.build

    def disturbed(*args, **kwargs):
        source = build(*args, **kwargs) if moment == "after" else None
        for path in tmp_path.glob("*.safetensors"):
            truncate(path)
        return source or build(*args, **kwargs)

    monkeypatch.setattr(methods, "build", disturbed)
    with pytest.raises(dragonet.Error, match=r"safetensors.* has changed since it was opened"):
        llm.compile(tmp_path, context=8, check=False)


@pytest.fixture(scope="module")
def loop():
    """Returns a program that loops for the given number of rounds, then increments its state and returns it."""

    class Loop(nn.Linear):
        def __init__(self):
            super().__init__(256, 256)
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, rounds):
            def step(i, x):
                return i + 1, nn.functional.linear(x, self.weight, self.bias).tanh()

            _, x = torch.while_loop(lambda i, x: i < rounds, step, (torch.tensor(0), torch.ones(64, 256)))
            self.calls += 1
            return self.calls.clone(), x

    with torch.no_grad():
        return dragonet.compile(Loop().eval(), (torch.tensor(2),))


@pytest.fixture
def soon():
    """Returns a function that schedules a signal handler to be called in 50 ms."""
    usual = signal.getsignal(signal.SIGALRM)

    def arrange(handler):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)

    yield arrange
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, usual)


def test_ctrl_c_stops_a_run_and_leaves_its_state_unchanged(loop, soon):
    session = loop.session()
    assert session(np.array(1))[0] == 1
    soon(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        session(LONG)
    assert session(np.array(1))[0] == 2


@pytest.mark.parametrize("shapes", [None, ({0: torch.export.Dim.DYNAMIC},)], ids=["fixed", "dynamic"])
def test_ctrl_c_stops_a_run_between_operators(shapes, soon):
    x = torch.randn(1500, 1500)
    chain = Net(lambda x: functools.reduce(lambda y, _: y @ x.T @ x, range(20), x))
    program = dragonet.compile(chain, (x,), dynamic_shapes=shapes and {"inputs": shapes}, check=False)
    program.reset()
    soon(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        program.run((x,), options={"profiling": "basic"})
    assert len(program.last_profile.steps) < len(program.placement) - 1


def test_ctrl_c_stops_a_command_inside_one_long_operator(tmp_path):
    free = {"input": {2: torch.export.Dim.AUTO, 3: torch.export.Dim.AUTO}}
    program = dragonet.compile(nn.Conv2d(32, 32, 63).eval(), (torch.randn(1, 32, 65, 66),), dynamic_shapes=free)
    program.save(tmp_path / "m.dgn")
    np.save(tmp_path / "x.npy", np.ones((1, 32, 700, 700), np.float32))
    command = [sys.executable, "-m", "dragonet", "run", "m.dgn", "x.npy", "-o", "y.npy", "--threads=1"]
    hear_ctrl_c = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=hear_ctrl_c) as process:
        usage = psutil.Process(process.pid)
        while usage.cpu_times().user < 2:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        while process.poll() is None:
            assert usage.cpu_times().user < 5, process.kill()
            time.sleep(0.05)
    assert process.returncode == 130
    assert not (tmp_path / "y.npy").exists()


def test_a_signal_handler_cannot_use_the_session_that_it_interrupted(loop, soon):
    session = loop.session()
    soon(lambda *_: session.reset())
    with pytest.raises(dragonet.Error, match="a signal handler cannot use"):
        session(LONG)


def status_of_child(work):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    return psutil.Process(child).wait()


def while_repeating(call, work):
    """Returns the exit statuses of children that do `work`, each forked while a thread repeats `call`."""
    done = threading.Event()

    def repeat():
        while not done.is_set():
            call()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        return [time.sleep(0.02) or status_of_child(work) for _ in range(4)]
    finally:
        done.set()
        thread.join()


def test_a_child_that_is_forked_during_a_run_can_run(loop):
    session, expected = loop.session(), loop.session()(np.array(3))[1]

    def work():
        first, second = session(np.array(3)), session(np.array(3))
        return np.array_equal(first[1], expected) and second[0] == first[0] + 1

    assert while_repeating(lambda: session(np.array(500)), work) == [0] * 4


def test_a_child_that_is_forked_during_a_reply_can_reply(llama):
    model, chat = llm.load(llama.path), [{"role": "user", "content": "the dragon"}]

    def work():
        return "".join(model.generate(chat, temperature=0, max_new_tokens=8)) == llama.answer

    assert while_repeating(lambda: model.logits([5] * 64), work) == [0] * 4

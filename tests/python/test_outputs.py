"""No command loses an input or an old output, and none hides a failed write."""

import functools
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import language_models
from devices import SAVED, output_of
from dragonet import Error, compile, get_prefix, llm, load
from support import NPU, Net

RUNNER = Path(get_prefix(), "bin/dragonet-run")
# A limit on the size of files would cut cached bytecode short, so none is written.
COMMAND = [sys.executable, "-B", "-m", "dragonet"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAVED / "stateful.dgn", "m.dgn")
    np.save("x.npy", np.ones((2, 3), np.float32))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_the_command_refuses_to_overwrite_an_input_before_it_reads_the_model(dragonet):
    """None of these models is valid, so another error would come first if the command had started to read one."""
    for name in (
        "m.pt2",
        "m.pte",
        "weights.ptd",
        "labels.txt",
        "kernels.so",
        "photos/cats/a.jpg",
        "ck/shards/1.bin",
        f"{NPU}-g0.dlc",
    ):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    Path("soft").symlink_to("photos/cats/a.jpg")
    Path("hard").hardlink_to("ck/shards/1.bin")
    Path("ck.dgn").symlink_to("ck/shards/1.bin")
    before = contents()
    for args in (
        ["compile", "ck", "-o", "ck/shards/1.bin"],
        ["compile", "ck", "-o", "hard"],
        ["compile", "ck"],
        ["compile", "ck", "--calibration", "labels.txt", "-o", "labels.txt"],
        ["compile", "m.pt2", "--calibration", "photos", "-o", "soft"],
        ["compile", "m.pt2", "--labels", "labels.txt", "-o", "labels.txt"],
        ["compile", "m.pt2", "--kernel-library", "kernels.so", "-o", "kernels.so"],
        ["compile", "m.pte", "-o", "weights.ptd"],
        ["compile", f"{NPU}-g0.dlc", "-t", NPU, "--dlc", "."],
        ["compare", "m.pt2", "--calibration", "photos", "--html", "photos/cats/a.jpg"],
        ["compare", "m.pt2", "m.dgn", "--html", "m.dgn"],
        ["run", "m.pte", "x.npy", "-o", "weights.ptd"],
        ["run", "m.dgn", "x.npy", "-o", "kernels.so", "--runner", "kernels.so", "--device"],
        ["profile", "m.pte", "x.npy", "--trace", "x.npy"],
    ):
        assert "would replace an input" in dragonet(*args, status=1), args
    assert contents() == before


def test_a_language_model_is_saved_in_its_checkpoint_but_not_over_it(dragonet):
    language_models.save_checkpoint(Path("ck"), "llama3")
    model, before = llm.compile("ck", context=8, check=False), contents()
    for path in Path("ck").iterdir():
        with pytest.raises(Error, match="would replace an input"):
            model.save(path)
    assert contents() == before
    model.save("ck/m.dgn")
    assert "Wrote ck/m.dgn" in dragonet("compile", "ck", "-o", "ck/m.dgn", "--context=8", "--check=none")


def test_a_program_is_not_saved_over_the_file_that_it_was_compiled_from():
    torch.export.save(torch.export.export(Net(torch.neg), (torch.ones(2),)), "m.pt2")
    with pytest.raises(Error, match="would replace an input"):
        compile("m.pt2").save("m.pt2")


def test_a_trace_does_not_replace_its_program():
    with pytest.raises(Error, match="would replace a program"):
        load("m.dgn").profile((np.load("x.npy"),), runs=1).save_trace("m.dgn")


def test_the_runner_refuses_to_overwrite_an_input_before_it_writes_anything():
    Path("out").mkdir()
    Path("out/output_0.npy").hardlink_to("x.npy")
    np.ones(6, np.float32).tofile("out/output_1_0.raw")
    Path("list.txt").write_text("out/output_1_0.raw\nx.npy\n")
    Path("model-0.bin").symlink_to("m.dgn")
    Path("list-0.bin").write_text("x.npy\n")
    before = contents()
    for args in (
        ["run", "m.dgn", "x.npy", "-o", "out"],
        ["--model_path=m.dgn", "--input_list_path=list.txt", "--output_folder_path=out"],
        ["--model_path=m.dgn", "--inputs=x.npy", "--output_file=model"],
        ["--model_path=m.dgn", "--input_list_path=list-0.bin", "--output_file=list"],
    ):
        assert "would replace an input" in output_of(RUNNER, *args, status=1), args
    assert contents() == before


@pytest.mark.parametrize(
    "args", [["run", "-o", "old.npy"], ["run", "-o", "old.npz"], ["profile", "--trace", "old.json"]]
)
def test_a_write_that_runs_out_of_room_keeps_the_old_file(args):
    Path(args[-1]).write_text("old")
    before = contents()
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100, 100))
    assert "File too large" in output_of(*COMMAND, *args, "m.dgn", "x.npy", preexec_fn=limit, status=1)
    assert contents() == before


def test_the_runner_keeps_the_old_file_when_it_runs_out_of_room():
    Path("output_0.npy").write_text("old")
    before = contents()
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100, 100))
    assert "File too large" in output_of(RUNNER, "run", "m.dgn", "x.npy", "-o", ".", preexec_fn=limit, status=1)
    assert contents() == before


@pytest.mark.parametrize("command", [COMMAND, [RUNNER]], ids=["python", "runner"])
def test_a_report_that_cannot_be_printed_is_a_failure(command):
    for args in (["run", "m.dgn", "x.npy", "--json"], ["chat", SAVED / "llama.dgn", "hi"], ["--version"]):
        with Path("/dev/full").open("w") as full:
            result = subprocess.run([*command, *args], stdout=full, stderr=subprocess.PIPE, text=True, check=False)
        assert result.returncode == 1 and result.stderr.startswith("error: cannot write to standard output"), args


def test_an_npz_has_each_output_whatever_its_name(dragonet):
    model = Net(lambda x: {"file": x + 1, "allow_pickle": x + 2, "a.b": x + 3, "a": {"b": x + 4}})
    compile(model, (torch.ones(2, 3),)).save("names.dgn")
    dragonet("run", "names.dgn", "x.npy", "-o", "out.npz")
    with np.load("out.npz") as stored:
        assert stored.files[:2] == ["file", "allow_pickle"]
        assert [array[0, 0] for array in stored.values()] == [2, 3, 4, 5]

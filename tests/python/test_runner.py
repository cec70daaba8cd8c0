"""Tests dragonet-run by itself. test_device.py and test_android.py run it as arm64."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import dragonet
from devices import QEMU, SAVED, built, output_of
from dragonet.settings import packaged_qnn_folder
from support import Net

RUNNER = Path(dragonet.get_prefix(), "bin/dragonet-run")
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "write",
    [
        lambda file: np.save(file, X),
        lambda file: np.save(file, np.asfortranarray(X.astype(">f8"))),
        lambda file: np.lib.format.write_array(file, X.astype(np.float16), (3, 0)),
        lambda file: X.tofile(file),
    ],
    ids=["plain", "fortran and big-endian", "version 3", "bare bytes"],
)
def test_reads_arrays_as_people_save_them(write):
    with Path("x").open("wb") as file:
        write(file)
    output_of(RUNNER, "run", SAVED / "stateful.dgn", "x", "-o", "out")
    assert np.array_equal(np.load("out/output_0.npy"), X + 1)


def test_writes_every_dtype_and_rank_and_valid_json():
    model = Net(lambda x: (x.sum().long(), x > 2, x.bfloat16()[0], x[:0].half(), x.log().double(), x.to(torch.uint8)))
    dragonet.compile(model, (torch.tensor(X),), metadata={"labels": ['"\n\x1b']}).save("m.dgn")
    np.save("x.npy", X)
    report = json.loads(output_of(RUNNER, "run", "m.dgn", "x.npy", "--output=.", "--json"))
    assert (report["top"][0]["label"], report["outputs"][4]["min"]) == ('"\n\x1b', "-inf")
    for index, expected in enumerate(model(torch.tensor(X))):
        expected = expected.float() if expected.dtype == torch.bfloat16 else expected
        torch.testing.assert_close(torch.tensor(np.load(f"output_{index}.npy")), expected)


def test_runs_on_the_emulator():
    np.save("x.npy", X)
    printed = output_of(
        RUNNER, "run", SAVED / "stateful.dgn", "x.npy", "-t", "SM8650", "--qnn-path", packaged_qnn_folder()
    )
    assert "Qualcomm's emulator" in printed
    assert "min 1, mean 3.5, max 6" in printed


def test_both_commands_give_the_template_and_the_sampler_their_options(llama, tmp_path):
    history = [
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": "b"},
        {"role": "tool", "content": "7"},
    ]
    (tmp_path / "history.json").write_text(json.dumps(history), "utf-8-sig")
    chat = {"tools": [{"a": 1}], "template": {"bos_token": "b"}}
    settings = {"logit_bias": {"300": 3}, "min_p": 0.2, "seed": 4, "max_new_tokens": 6}
    model, prompt = dragonet.llm.load(llama.path), [*history, {"role": "assistant", "content": "it"}]
    stop = "".join(model.generate(prompt, **chat, **settings))[-2:]
    expected = {"text": "it" + "".join(model.generate(prompt, **chat, **settings, stop=stop))}
    expected |= {"prompt_tokens": model.last_reply.prompt_tokens, "stop_reason": "stop_string"}
    words = ["chat", llama.path, "--json", "--history", tmp_path / "history.json", "--begin=it", f"--stop={stop}"]
    words += [f"--{name.replace('_', '-')}={json.dumps(value)}" for name, value in (chat | settings).items()]
    for command in ([sys.executable, "-m", "dragonet"], [RUNNER]):
        (reply,) = json.loads(subprocess.check_output([*command, *words], input=b""))["replies"]
        assert expected.items() <= reply.items()
        for constraint, text in [('--json-schema={"const": 17}', "17"), ("--regex=a{2}", "aa")]:
            assert output_of(*command, "chat", llama.path, "hi", constraint).startswith(f"{text}\n")
        assert "--tools: it is not JSON" in output_of(*command, *words, "--tools=[", status=1)


def test_chats_as_arm64(llama):
    options = ["--temperature=0", "--max-new-tokens=8", "--json"]
    printed = output_of(*QEMU, built("aarch64/dragonet-run"), "chat", llama.path, *options, input="the dragon\r\n")
    assert json.loads(printed)["replies"][0]["text"] == llama.answer


def test_takes_the_flags_and_input_lists_of_executorchs_runners():
    methods = {
        "first": (Net(torch.neg), (torch.ones(2),)),
        "second": (Net(lambda a, b: (a - b, None, a * 2)), (torch.ones(6),) * 2),
    }
    dragonet.compile(methods).save("m.dgn")
    Path("lists").mkdir()
    X.tofile("a.raw")
    (X * 3).tofile("lists/b.raw")
    lines = ["\ufeff#output", "a.raw  b.raw ", "", "inputs_1:=a.raw\tinputs_0:=b.raw", "x:=a.raw y:=a.raw"]
    Path("lists/list.txt").write_text("\n".join(lines), newline="\r\n")
    flags = ["--model_path", "m.dgn", "--input_list_path=lists/list.txt", "--shared_buffer", "-method_index", 1]
    output_of(
        RUNNER,
        *flags,
        "--output_folder_path",
        "new/out",
        "--iteration",
        3,
        "--warm_up=2",
        "--cpu_threads=-1",
        "--etdump_path=x",
    )
    assert len(list(Path("new/out").iterdir())) == 6
    for run, factor in enumerate([-2, 2, 0]):
        assert np.array_equal(np.fromfile(f"new/out/output_{run}_0.raw", np.float32), X.ravel() * factor)
    output_of(RUNNER, "--model_path=m.dgn", "--method_name=second", "--inputs=a.raw,a.raw", "--output_file=y")
    assert np.array_equal(np.fromfile("y-2.bin", np.float32), X.ravel() * 2)
    assert "has 24 bytes where the input 'inputs_0', float32[2], takes 8" in output_of(
        RUNNER, *flags[:2], "--inputs=a.raw", status=1
    )
    for text, message in (("a.raw", "2 inputs"), ("\n", "names no file"), ("inputs_0:=a.raw a.raw", "only some")):
        Path("lists/list.txt").write_text(text)
        assert message in output_of(RUNNER, *flags, status=1)


def test_repeated_runs_keep_their_state_and_raw_inputs_may_vary_in_size():
    output_of(RUNNER, "--model_path", SAVED / "stateful.dgn", "--num_executions=3", "--output_folder_path=.")
    assert np.fromfile("output_0_0.raw", np.float32).tolist() == [4] * 6
    (X - 3).tofile("my input.raw")
    Path("input_list.txt").write_text("my input.raw\n")
    output_of(RUNNER, "--model_path", SAVED / "positives.dgn")
    assert np.fromfile("outputs/output_0_0.raw", np.float32).tolist() == [2, 4]


def test_invalid_arguments_and_files_are_named():
    program = SAVED / "stateful.dgn"
    np.save("x.npy", X)
    np.save("text.npy", np.array(["a"]))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("model.pte").write_bytes(b"    ET12")
    Path("short.raw").write_bytes(b"1234")
    for arguments, message in (
        (["fly"], "there are run, bench"),
        (["--model_path", program, "--method_index=1"], "must be below 1"),
        (["--model_path", "model.pte"], "convert it on the workstation"),
        (["run"], "name a .dgn file"),
        (["run", "x.npy"], "cannot load x.npy"),
        (["run", program], "1 input"),
        (["run", program, "x.npy", "--thread=1"], "there is no option --thread"),
        (["run", program, "x.npy", "--threads=two"], "whole number"),
        (["run", program, "x.npy", "--option=performance=fast"], "burst"),
        (["run", program, "cut.npy"], "23 of the 24 bytes"),
        (["run", program, "text.npy"], "its dtype"),
        (["run", program, "short.raw"], "has 4 bytes"),
        (["run", program, "x.npy", "-o", "no/such"], "cannot make the folder"),
        (["bench", SAVED / "llama.dgn", "--prompt-tokens=40"], "do not fit a context of 40"),
        (["chat", program, "hello"], "not a language model"),
    ):
        assert message in output_of(RUNNER, *arguments, status=1)

import json
import subprocess
import sys
import unittest.mock
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from torch import nn

from support import NPU, Net, sqnr

CAT = Path(skimage.data.data_dir) / "chelsea.png"


@pytest.fixture
def model(tmp_path):
    module = Net(lambda m, x: m.fc(x.erfinv()), fc=nn.Linear(4, 3))
    x = torch.rand(1, 4) / 2
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "my model.pt2")
    np.save(tmp_path / "x.npy", x.double().numpy())
    return module(x)


@pytest.mark.sweep
def test_the_installed_command_compiles_a_hub_model_that_classifies_a_cat(tmp_path):
    def run(*args):
        result = subprocess.run(
            [sys.executable, "-m", "dragonet", *args], cwd=tmp_path, capture_output=True, text=True, check=False
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    assert len(run("compile", "timm/resnet18.a1_in1k", "-t", NPU, "-t", "cpu").splitlines()) == 3
    for target in (NPU, "cpu"):
        report = json.loads(run("run", "resnet18.a1_in1k.dgn", CAT, "--target", target, "--json"))
        assert (report["target"], report["emulated"]) == (target, target == NPU)
        assert report["top"][0]["label"] in ("tabby", "tiger cat", "Egyptian cat")


def test_compile_inspect_run_and_compare(dragonet, model):
    Path("labels.txt").write_text("één\r\ntwo\x1b[2J\r\nthree\r\n", "utf-8-sig")
    printed = dragonet("compile", "my model.pt2", "-t", f"{NPU},cpu", "--labels", "labels.txt")
    assert "warning: For SM8650, 1 of 2 operators runs on the CPU" in printed
    assert "the NPU has no erfinv" in dragonet("inspect", "my model.dgn")
    report = dragonet("inspect", "my model.dgn", "--json")
    assert report["methods"][0]["inputs"][0]["shape"] == [1, 4]
    assert [record["backend"] for record in report["variants"][0]["placement"]] == ["cpu", "htp"]
    assert report["variants"][0]["check"]["sqnr_db"] >= 50

    printed = dragonet("run", "my model.dgn", "x.npy", "-o", "y.npy")
    assert "één" in printed and "\x1b" not in printed
    assert sqnr(model, np.load("y.npy")) > 100
    report = dragonet("compare", "my model.pt2", "my model.dgn", "x.npy", "-t", NPU, "--json")
    assert [layer["backend"] for layer in report["layers"]] == ["cpu", "htp"]
    assert "No layer falls below" in dragonet("compare", "my model.pt2")


def test_bench_and_profile(dragonet, model):
    dragonet("compile", "my model.pt2", "-t", f"cpu,{NPU}", "-o", "m.dgn")
    report = dragonet("bench", "m.dgn", "--runs", 7, "--threads", 1, "--json")
    seconds = report["seconds"]
    assert (report["runs"], report["threads"]) == (7, 1)
    assert seconds["load"] > 0 and 0 < seconds["median"] <= seconds["p99"] <= seconds["slowest"]
    assert "peak memory" in dragonet("bench", "m.dgn", "x.npy", "--seconds", 0.01)
    assert "emulat" in dragonet("bench", "m.dgn", "x.npy", "-t", NPU, "--runs", 1)

    report = dragonet("profile", "m.dgn", "x.npy", "--trace", "trace.json", "--json")
    assert {row["name"]: row["flops"] for row in report["modules"]}["fc"] == 2 * 4 * 3
    assert "linear fc" in [event["name"] for event in json.loads(Path("trace.json").read_text())["traceEvents"]]
    assert "GB/s" in dragonet("profile", "m.dgn", "x.npy", "-t", NPU)


def test_errors_are_one_line_and_inputs_are_never_overwritten(dragonet, model):
    dragonet("compile", "my model.pt2", "-o", "m.dgn")
    Path("notes.txt").write_text("not a photo")
    np.save("objects.npy", np.array([{}]))
    torch.save({}, "weights.pt")
    for args, words in [
        (["compile", "my model.pt2", "-t", "SM8651"], "did you mean SM8650?"),
        (["compile", "my model.pt2", "-o", "my model.pt2"], "would replace an input"),
        (["compile", "my model.pt2", "-o", "no/m.dgn"], "not a folder"),
        (["compile", "models/missing.pt2"], "no such file"),
        (["compile", "weights.pt"], "torch.export.save"),
        (["run", "m.dgn"], "takes 1 input"),
        (["run", "m.dgn", "missing.npy"], "No such file"),
        (["run", "m.dgn", "notes.txt"], "a photo fits only"),
        (["run", "m.dgn", "objects.npy"], "numpy.save"),
        (["run", "m.dgn", "x.npy", "-o", "x.npy"], "would replace an input"),
        (["bench", "m.dgn", "--runs", "0"], "--runs"),
        (["profile", "m.dgn", "--trace", "m.dgn"], "would replace an input"),
        (["inspect", "notes.txt"], "cannot load notes.txt"),
    ]:
        printed = dragonet(*args, status=1)
        assert words in printed and printed.count("\n") == 1
    assert "error" in dragonet("inspect", "missing.dgn", "--json", status=1)


def test_doctor_says_how_to_mend_a_missing_library(dragonet, tmp_path, monkeypatch):
    assert NPU in dragonet("doctor", "--json")["targets"]
    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path))
    assert "unset it" in dragonet("doctor", status=1)


def test_hub_errors_say_how_to_fix_them(dragonet, monkeypatch):
    import huggingface_hub.errors

    gated = huggingface_hub.errors.GatedRepoError("403 Client Error.", response=unittest.mock.Mock(headers={}))
    for error, words in ((gated, "accept its terms"), (OSError(28, "No space left on device"), "HF_HOME")):
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", unittest.mock.Mock(side_effect=error))
        assert words in dragonet("compile", "owner/model", status=1)

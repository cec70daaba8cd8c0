"""Commands state their assumptions about inputs and outputs, and refuse files that they would misread."""

import gzip
import wave
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import save_file
from torch import nn

from devices import SAVED, output_of
from dragonet import CompileWarning, Error, compile, get_prefix
from dragonet.cli.input_files import read_arrays
from support import Net

RUNNER = Path(get_prefix(), "bin/dragonet-run")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_photos_preparation_is_the_models_own_or_is_announced(dragonet):
    Image.new("RGB", (8, 8), "white").save("white.png")
    for photo, assumed in (({}, "mean"), ({"mean": 0, "std": 1}, "crop 0.875"), ({"mean": 0, "std": 1, "crop": 1}, "")):
        compile(Net(torch.mean), (torch.ones(1, 3, 8, 8),), metadata={"photo": photo}).save("m.dgn")
        printed = dragonet("run", "m.dgn", "white.png", "-o", "y.npy")
        assert f"ImageNet's preparation: {assumed}" in printed if assumed else "warning" not in printed
    assert np.load("y.npy") == 1
    torch.export.save(torch.export.export(nn.Conv2d(3, 2, 1), (torch.ones(1, 3, 8, 8),)), "m.pt2")
    assert "ImageNet" in dragonet("compile", "m.pt2", "--precision=int8", "--calibration=white.png")


def test_softmax_is_applied_only_to_likely_logits_and_is_reported(dragonet):
    compile(Net(torch.clone), (torch.ones(3),), metadata={"labels": ["a", "b", "c"]}).save("m.dgn")
    logits = torch.tensor([5.0, 4, -6])
    for scores, expected, softmax in (
        (logits.sigmoid(), logits.sigmoid(), False),
        (logits.softmax(0) / 2, logits.softmax(0) / 2, False),
        (logits.softmax(0) * 100, logits.softmax(0), False),
        (logits.log_softmax(0), logits.softmax(0), True),
        (logits, logits.softmax(0), True),
    ):
        np.save("x.npy", scores)
        top = dragonet("run", "m.dgn", "x.npy", "--json")["top"]
        torch.testing.assert_close(torch.tensor([entry["probability"] for entry in top]), expected)
        assert ("softmax" in dragonet("run", "m.dgn", "x.npy")) == softmax


def test_the_runner_mistakes_no_known_format_for_raw_tensor_bytes():
    with wave.open("wav.raw", "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(64))
    for kind in ("png", "jpeg", "bmp", "tiff", "gif", "webp", "ppm"):
        Image.new("RGB", (4, 4)).save(kind, kind)
    torch.save(torch.ones(4), "torch.bin")
    save_file({"x": np.ones(4, np.float32)}, "safetensors.bin")
    Path("gzip").write_bytes(gzip.compress(bytes(16)))
    Path("numbers.raw").write_text("1.5,2.5,3.5\n")
    Path("headerless.MP3").write_bytes(bytes(16))
    for path in list(Path().iterdir()):
        path.write_bytes(path.read_bytes().ljust(-(-path.stat().st_size // 4) * 4, b"\0"))
        assert "not a tensor's bare bytes" in output_of(RUNNER, "run", SAVED / "positives.dgn", path, status=1), path
    # The bytes of these floats are printable, or begin as a JPEG does.
    for value in (0.7, 0.54, np.frombuffer(b"\xff\xd8\xff\x3f", np.float32)[0]):
        np.full(8, value, np.float32).tofile("x.raw")
        assert "float32[8]" in output_of(RUNNER, "run", SAVED / "positives.dgn", "x.raw")


def test_inputs_that_seem_swapped_are_put_right_refused_or_announced(dragonet):
    class Difference(nn.Module):
        def forward(self, left, right):
            return left - right

    compile(Difference(), (torch.ones(1), torch.ones(1))).save("m.dgn")
    for name, value in (("left", 3), ("right", 1)):
        np.save(name, np.float32([value]))

    def run_list(text, status=0):
        Path("input_list.txt").write_text(text)
        return output_of(RUNNER, "--model_path=m.dgn", status=status)

    for text, warns in (("Right:=right.npy LEFT:=left.npy", False), ("p:=left.npy q:=right.npy", True)):
        assert ("taken in order" in run_list(text)) == warns
        assert np.fromfile("outputs/output_0_0.raw", np.float32) == 2
    for text in ("right:0:=right.npy left:0:=left.npy", "p:=left.npy q:=right.npy\nq:=right.npy p:=left.npy"):
        assert "seems out of order" in run_list(text, status=1)
    swapped = ["run", "m.dgn", "right.npy", "left.npy"]
    for printed in (dragonet(*swapped), output_of(RUNNER, *swapped), run_list("right.npy left.npy")):
        assert "right.npy is taken as the input 'left'" in printed
    assert "warning" not in dragonet("run", "m.dgn", "left.npy", "right.npy")


def test_an_npzs_arrays_are_matched_to_inputs_by_name():
    def read(*unnamed, **named):
        np.savez("call.npz", *unnamed, **named)
        return read_arrays(Path("call.npz"), ["ids", "mask"])

    assert read(1, 2) == read(Mask=2, IDS=1) == read(1, mask=2) == [1, 2]
    with pytest.warns(CompileWarning, match="taken in that order"):
        assert read(p=1, q=2) == [1, 2]
    for named in ({"mask": 2, "tokens": 1}, {"attention_mask": 2, "input_ids": 1}):
        with pytest.raises(Error, match="seem out of order"):
            read(**named)


def test_made_up_inputs_are_announced(dragonet):
    program = SAVED / "stateful.dgn"
    np.save("x.npy", np.ones((2, 3), np.float32))
    for run in (dragonet, lambda *args: output_of(RUNNER, *args)):
        for command in ("bench", "profile"):
            assert "made up" in run(command, program, "--runs=1")
            assert "made up" not in run(command, program, "x.npy", "--runs=1")
    assert "made up of ones" in output_of(RUNNER, "--model_path", program)
    assert "made up" not in output_of(RUNNER, "--model_path", program, "--inputs=x.npy")

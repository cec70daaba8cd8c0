"""Each page's examples, run as written. Small seeded models stand under the names of those on the hub.

test_android.py has the pages for Android and Java, test_importers.py that for ExecuTorch, and test_targets.py the
example of an op package.
"""

import io
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import timm
import torch
from PIL import Image
from torch import nn

import embedding_models
import language_models
import onnx_models
import speech_models
from devices import ROOT, SAVED, output_of, write_aar
from dragonet import get_prefix, load, photos
from pages import blocks, run_commands, run_python
from support import Net, assert_agrees, sqnr

README = "../README.md"
PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "benchmarks/README.md"]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
CAT = Path(skimage.data.data_dir, "chelsea.png")


@pytest.fixture
def given(dragonet):
    """A model and its inputs, as variables and as files."""
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)).eval()
    Image.open(CAT).save("cat.jpg")
    x = torch.from_numpy(photos.read_photo(Path("cat.jpg"), [1, 3, 16, 16], {}))
    torch.export.save(torch.export.export(model, (x,)), "model.pt2")
    np.save("x.npy", x)
    Path("photos").mkdir()
    for angle in range(0, 360, 45):
        Image.open(CAT).rotate(angle).save(f"photos/{angle}.jpg")
    dragonet("compile", "model.pt2")
    return {"model": model, "x": x, "batches": [(x,), (x.flip(3),)]}


@pytest.fixture
def hub(dragonet, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: create("test_resnet"))
    language_models.save_checkpoint(language_models.SMOL, "llama2", max_position_embeddings=2048)
    Path("text.txt").write_text("The dragon reads the page, and then does as it says.\n" * 3)
    monkeypatch.setattr(sys, "stdin", io.StringIO(""))


@pytest.fixture
def tasks(hub):
    speech_models.save_checkpoint("openai/whisper-tiny")
    speech_models.write_audio(Path("said.wav"), speech_models.speak("Hello"))
    embedding_models.save_encoder(MINILM, "bert")


def test_the_readme(dragonet, given, tasks, phone, capfd):
    make, commands = blocks(README, "sh")
    # CI runs these two itself.
    assert re.findall(r"^make (\w+)", make, re.MULTILINE) == ["demo", "test"]
    (example,) = blocks(README, "python")
    assert len([line for line in example.splitlines() if line]) == 5
    result = run_python(example, **given)
    assert sqnr(given["model"](given["x"]), result["y"]) > 40
    assert "htp" in capfd.readouterr().out
    phone.be("SM8550")
    write_aar(phone.gradles_aar)
    assert "score" in run_commands(dragonet, commands)[1]


def test_the_readmes_chart_is_of_todays_figures():
    assert output_of(sys.executable, ROOT / "benchmarks/headlines.py") == (ROOT / "docs/headlines.svg").read_text()


def test_python():
    methods, shapes = blocks("python.md", "python")
    encoder, decoder, x, token = nn.Linear(4, 3).eval(), nn.Embedding(5, 3).eval(), torch.randn(2, 4), torch.tensor([3])
    program = run_python(methods, encoder=encoder, decoder=decoder, x=x, token=token)["program"]
    assert sqnr([encoder(x), decoder(token)], [program["encode"](x), program["decode"](token)]) > 100
    model, ids = nn.Sequential(decoder, nn.Linear(3, 2)).eval(), torch.randint(0, 5, (1, 200))
    program = run_python(shapes, model=model, ids=ids)["program"]
    assert_agrees(program, model, [(ids[:, :length],) for length in (64, 7)])


def test_quantization(dragonet, given):
    assert run_python(*blocks("quantization.md", "python"), **given)["program"].sqnr_db >= 25
    assert "SM8650 in int8" in run_commands(dragonet, *blocks("quantization.md", "sh"))[0]


def test_checking(given):
    assert run_python(*blocks("checking.md", "python"), **given)["result"].agrees


def test_devices_and_gpu(given, capfd):
    run_python(blocks("devices.md", "python")[0], **given)
    assert capfd.readouterr().out.startswith("cpu {'SM8750': 'this machine could only emulate it'")
    program = run_python(*blocks("gpu.md", "python"), **given)["program"]
    assert program.targets == ["SM8750:gpu", "cpu"]


def test_performance(dragonet, given):
    bench, profile = run_commands(dragonet, *blocks("performance.md", "sh"))
    assert "median" in bench and "conv" in profile and Path("trace.json").exists()


def test_language_models(dragonet, hub, capfd):
    compiling, measuring = blocks("llm.md", "sh")
    chat, cache = blocks("llm.md", "python")
    run_commands(dragonet, compiling)
    assert run_python(chat)["model"].last_reply.new_tokens > 0
    bench, comparison = run_commands(dragonet, measuring)
    assert "first token" in bench and "erplexity" in comparison

    layer = Net(run_python(cache)["forward"], keys=torch.zeros(1, 2, 8, 4), values=torch.zeros(1, 2, 8, 4))
    calls = [(*torch.randn(3, 1, 2, 2, 4), torch.tensor(position)) for position in (0, 2)]
    assert_agrees(run_python("program = dragonet.compile(m, call)", m=layer, call=calls[0])["program"], layer, calls)


def test_chats(dragonet, hub, capfd):
    dragonet("compile", language_models.SMOL, "--precision=fp32", "--check=none", "-o", "chat.dgn")
    for example in [
        *blocks("chat.md", "python"),
        *blocks("structured-output.md", "python"),
        *blocks("tools.md", "python"),
    ]:
        assert run_python(example)["model"].last_reply.new_tokens > 0
    assert "Today's weather." in capfd.readouterr().out
    (example,) = blocks("conversations.md", "python")
    assert run_python(example)["talk"].last_reply.reused_tokens > 0
    (example,) = blocks("chat.md", "cpp")
    Path("chat.cpp").write_text(f"#include <iostream>\n#include <dragonet/dragonet.hpp>\nint main() {{\n{example}}}")
    library = Path(get_prefix(), "lib")
    output_of("g++", "-std=c++17", "chat.cpp", f"-I{get_prefix()}/include", f"-L{library}", "-ldragonet", "-o", "chat")
    assert output_of("./chat", env={"LD_LIBRARY_PATH": str(library)})


def test_the_command_line(dragonet, given, tasks, phone):
    onnx_models.write(Path(), "(float[batch, 4] x) => (float[batch, 4] y) { y = Relu(x) }").rename("relu.onnx")
    dragonet("compile", MINILM, "--check=none", "-o", "search.dgn")
    shutil.copy("x.npy", "a.npy")
    rows = re.findall(r"^\| `([^`]+)` \|", (ROOT / "docs/command-line.md").read_text(), re.MULTILINE)
    # What is in brackets may be left out. This model has one input.
    commands = [
        re.sub(r" \[(inputs|messages)\]| b\.npy|[][]", "", row) for row in rows if " " in row or row == "doctor"
    ]
    commands = [command.replace("CHECKPOINT", language_models.SMOL) for command in commands if ".pte" not in command]
    assert len(commands) == 17
    commands = [command.replace("model.onnx", "relu.onnx") for command in commands]
    run_commands(dragonet, "\n".join(f"dragonet {command}" for command in commands))
    assert eval(*blocks("command-line.md", "python")) == photos.DEFAULT_PREPARATION

    dragonet("compile", "model.pt2")
    script = "".join(blocks("command-line.md", "sh"))
    # The one host that the stand-in for ssh plays.
    run_commands(dragonet, script.replace("me@board:22", "me@Board:2222"))
    assert sqnr(load("model.dgn")(given["x"]), np.load("results/output_0.npy")) > 100


def test_c_and_cpp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAVED / "stateful.dgn", "model.dgn")
    include, body = blocks("c-api.md", "cpp")[0].split("\n", 1)
    Path("app.cpp").write_text(f"{include}\nint main() {{ {body} return scores[5] == 1 ? 0 : 1; }}")
    project = "cmake_minimum_required(VERSION 3.22)\nproject(app CXX)\nadd_executable(app app.cpp)\n"
    Path("CMakeLists.txt").write_text(project + blocks("c-api.md", "cmake")[0])
    output_of("cmake", "-GNinja", "-B", "build", f"-DCMAKE_PREFIX_PATH={get_prefix()}")
    output_of("cmake", "--build", "build")
    output_of("build/app")

    shutil.copy(ROOT / "tests/outside/main.c", "app.c")
    paths = {"PKG_CONFIG_PATH": f"{get_prefix()}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{get_prefix()}/lib"}
    script = f"{blocks('c-api.md', 'sh')[0]} ./a.out model.dgn"
    assert output_of("sh", "-ec", script, env={**os.environ, **paths}) == "1 2 3 4 5 6 "


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^):]+)\)", re.sub(r"`+[^`]*`+", "", page.read_text())):
        name, _, anchor = link.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], link

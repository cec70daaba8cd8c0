"""Follows each page of the manual in an empty folder. Small seeded models stand in for the names on the hub.

A page whose models belong to another test file is run there: `grep -l "from pages"` lists those files.
"""

import io
import json
import os
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

import embedding_models
import language_models
import speech_models
from devices import ROOT, SAVED, output_of, write_aar
from dragonet import get_prefix, load, photos
from pages import blocks, examples, run_commands, run_python
from support import assert_agrees, sqnr

README = "../README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*(ROOT / name for name in ("README.md", "SECURITY.md", "CHANGELOG.md", "benchmarks/README.md")), *MANUAL]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
QWEN = "Qwen/Qwen3-0.6B"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    language_models.save_checkpoint(folder, "llama2", max_position_embeddings=2048)
    return folder


@pytest.fixture(scope="module")
def compiled():
    """The bytes that each command wrote when it compiled a model from the hub, by the command's arguments."""
    return {}


@pytest.fixture
def command(dragonet, checkpoint, compiled, monkeypatch):
    """The `dragonet` command with a stand-in hub. Many pages start with the same compile, which runs only once."""
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: create("test_resnet"))
    monkeypatch.setattr(sys, "stdin", io.StringIO(""))
    for name in (language_models.SMOL, QWEN):
        shutil.copytree(checkpoint, name)

    def run(*arguments):
        if arguments[0] != "compile" or "/" not in arguments[1] or arguments[-2] != "-o":
            return dragonet(*arguments)
        key = " ".join(arguments[:-1]).replace(QWEN, language_models.SMOL)
        output = Path(arguments[-1])
        if key not in compiled:
            compiled[key] = dragonet(*arguments), output.read_bytes()
        printed, contents = compiled[key]
        output.write_bytes(contents)
        return printed

    return run


@pytest.fixture
def follow(command, capfd):
    """Runs a page's shell and Python blocks in order. Gives what they printed, and each Python block's variables."""

    def run(page, skip=()):
        result = SimpleNamespace(printed=[], variables=[])
        for language, code in examples(page):
            if code in skip:
                continue
            if language == "sh":
                result.printed += run_commands(command, code)
            elif language == "python":
                result.variables.append(run_python(code))
                result.printed.append(capfd.readouterr().out)
        return result

    return run


def run_in_shell(script, **environment):
    """Runs the script in a real shell, as after `. .venv/bin/activate`."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return output_of("sh", "-ec", script, env={**os.environ, "PATH": path, **environment})


def section(page, heading):
    return (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def test_the_readme(follow):
    make = blocks(README, "sh")[0]
    # CI runs these two itself.
    assert re.findall(r"^make (\w+)", make, re.MULTILINE) == ["demo", "test"]
    page = follow(README, skip=[make])
    (own,) = page.variables
    assert sqnr(own["model"](own["x"]), own["y"]) > 100
    assert load("model.dgn").targets == ["SM8650", "cpu"]
    assert page.printed[-1].strip()


def test_the_readmes_chart_is_of_todays_figures():
    assert output_of(sys.executable, ROOT / "benchmarks/headlines.py") == (ROOT / "docs/headlines.svg").read_text()


def test_the_first_model(follow):
    page = follow("first-model.md")
    _, classes, inspected, printed = page.printed
    (own,) = page.variables
    assert "score" in classes and "SM8650" in inspected
    assert printed.startswith("SM8650 True") and "conv htp" in printed
    assert sqnr(own["model"](own["x"]), own["scores"]) > 40


def test_python(follow):
    first, methods, shapes = (SimpleNamespace(**own) for own in follow("python.md").variables)
    assert sqnr(first.model(first.x), first.y) > 100
    expected = [methods.encoder(methods.x), methods.decoder(methods.token)]
    assert sqnr(expected, [methods.program["encode"](methods.x), methods.program["decode"](methods.token)]) > 100
    assert_agrees(shapes.program, shapes.model, [(shapes.ids[:, :length],) for length in (64, 7)])


def test_quantization(follow):
    assert follow("quantization.md").variables[0]["program"].sqnr_db >= 20
    assert load("int8.dgn").sqnr_db >= 20


def test_checking(follow):
    assert follow("checking.md").variables[0]["result"].agrees


def test_devices(follow):
    assert follow("devices.md").printed[0].startswith("cpu {'SM8750': ")


def test_the_gpu(follow):
    assert follow("gpu.md").variables[0]["program"].targets == ["SM8750:gpu", "cpu"]


def test_the_self_test(follow):
    # test_device.py runs `doctor --device`.
    assert follow("self-test.md", skip=["dragonet doctor --device\n"]).printed == ["SM8650 {}\n"]


def test_the_operators(follow):
    assert follow("operators.md").printed[0].split() == ["linear", "htp", "softmax", "htp"]


def test_the_format(follow):
    (own,) = follow("format.md").variables
    text = (ROOT / "docs/format.md").read_text()
    assert f"`{own['magic'].hex(' ').upper()}`" in text
    assert f"Version: {own['version']} " in text and f"Number of sections: {own['sections']} " in text


def test_the_photo_settings():
    assert json.loads(*blocks("camera.md", "json")) == photos.DEFAULT_PREPARATION


def test_speed(follow):
    _, bench, profile = follow("performance.md").printed
    assert "median" in bench and "conv" in profile and Path("trace.json").exists()


def test_npu_speed(follow):
    assert "cycles" in follow("npu-speed.md").printed[1]


def test_language_model_speed(follow):
    assert "first token" in follow("llm-speed.md").printed[1]


def test_language_models(follow):
    page = follow("llm.md")
    assert page.variables[0]["model"].last_reply.new_tokens > 0
    assert Path("phone.dgn").exists() and "erplexity" in page.printed[-1]


def test_custom_decoders(follow):
    own = SimpleNamespace(**follow("custom-decoders.md").variables[0])
    layer = own.Attention()
    expected = [layer(own.q, own.k, own.v, torch.tensor(position)) for position in (0, 2)]
    assert sqnr(expected, [own.first, own.second]) > 100


def test_prompts_and_sampling(follow):
    page = follow("chat.md")
    assert "Be brief." in page.printed[1] and page.variables[0]["model"].last_reply.new_tokens > 0
    Path("chat.cpp").write_text(*blocks("chat.md", "cpp"))
    library = Path(get_prefix(), "lib")
    output_of("g++", "-std=c++17", "chat.cpp", f"-I{get_prefix()}/include", f"-L{library}", "-ldragonet", "-o", "chat")
    assert output_of("./chat", env={"LD_LIBRARY_PATH": str(library)})


def test_conversations(follow):
    assert follow("conversations.md").variables[0]["talk"].last_reply.reused_tokens > 0


def test_tools(follow):
    own = SimpleNamespace(**follow("tools.md").variables[0])
    assert own.model.last_reply.new_tokens > 0
    assert "Today's weather." in own.model.detokenize(own.model.tokenize(own.chat[:1], tools=own.tools))


def test_structured_output(follow):
    (own,) = follow("structured-output.md").variables
    assert own["review"].keys() == {"mood", "stars"} and own["answer"] in ("Yes", "No")


def test_the_command_line(follow):
    _, on_devices, without_python = blocks("command-line.md", "sh")
    follow("command-line.md", skip=[on_devices, without_python])
    run_in_shell(without_python)
    # The two results differ a little, because cat.jpg is compressed and cat.ppm is not.
    assert sqnr(np.load("scores.npy"), np.load("results/output_0.npy")) > 30


def test_the_commands_on_devices(command, phone):
    opening, on_devices, _ = blocks("command-line.md", "sh")
    run_commands(command, opening)
    # The fake of Qualcomm's library cannot compute, so the phone has another SoC and uses its CPU.
    phone.be("SM8550")
    write_aar(phone.gradles_aar)
    # The stand-in for ssh plays only this host.
    classes, bench = run_commands(command, on_devices.replace("me@board:22", "me@Board:2222"))
    assert "score" in classes and "median" in bench


def test_the_table_of_commands(command):
    """The table's file names stand for the reader's own files, so this test makes them."""
    run_python(blocks("from-onnx-runtime.md", "python")[0])
    run_commands(command, blocks("speech.md", "sh")[0])
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)).eval()
    x = torch.randn(1, 3, 16, 16)
    torch.export.save(torch.export.export(model, (x,)), "model.pt2")
    np.save("a.npy", x.numpy())
    Path("photos").mkdir()
    for index in range(8):
        Image.fromarray(torch.randint(0, 256, (20, 20, 3), dtype=torch.uint8).numpy()).save(f"photos/{index}.jpg")
    Path("text.txt").write_text("The dragon reads the page, and then does as it says.\n" * 3)
    speech_models.save_checkpoint("openai/whisper-tiny")
    embedding_models.save_encoder(MINILM, "bert")
    command("compile", MINILM, "--check=none", "-o", "search.dgn")

    rows = re.findall(r"^\| `([a-z]+(?: [^`]+)?)` \|", section("command-line.md", "Commands"), re.MULTILINE)
    # test_importers.py has a .pte file. The ONNX row comes last, because it replaces model.dgn.
    rows = sorted((row for row in rows if ".pte" not in row), key=lambda row: ".onnx" in row)
    assert len(rows) == 17
    for row in rows:
        # Arguments in brackets are optional, and this model has only one input.
        line = re.sub(r" \[(inputs|messages)\]| b\.npy|[][]", "", row).replace("CHECKPOINT", language_models.SMOL)
        run_commands(command, f"dragonet {line}")


def test_the_keys_of_the_reports(dragonet, llama):
    def documented(heading):
        table = section("command-line.md", heading).split("| Key |")[1]
        return set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]+)", table, re.MULTILINE))))

    method = dragonet("bench", SAVED / "stateful.dgn", "--runs=1", "--json")
    replies = dragonet("bench", llama.path, "--runs=1", "--json")
    assert documented("Benchmarks") == {*method, *replies}
    profile = dragonet("profile", SAVED / "stateful.dgn", "--json")
    assert all(f"`{key}`" in section("command-line.md", "Profiles") for key in profile)
    (reply,) = dragonet("chat", llama.path, "the dragon", "--max-new-tokens=2", "--json")["replies"]
    assert documented("Chats") and documented("Chats") <= reply.keys()


def test_c_and_cpp(command):
    compiling, building, with_pkg_config = blocks("c-api.md", "sh")
    run_commands(command, compiling)
    Path("app.cpp").write_text(*blocks("c-api.md", "cpp"))
    expected = f"{load('model.dgn')(np.zeros((1, 3, 160, 160), np.float32)).argmax()}\n"
    assert run_in_shell(building) == expected

    project = "cmake_minimum_required(VERSION 3.22)\nproject(app CXX)\nadd_executable(app app.cpp)\n"
    Path("CMakeLists.txt").write_text(project + blocks("c-api.md", "cmake")[0])
    output_of("cmake", "-GNinja", "-B", "build", f"-DCMAKE_PREFIX_PATH={get_prefix()}")
    output_of("cmake", "--build", "build")
    assert output_of("build/app") == expected

    shutil.copy(ROOT / "tests/outside/main.c", "app.c")
    paths = {"PKG_CONFIG_PATH": f"{get_prefix()}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{get_prefix()}/lib"}
    assert run_in_shell(f"{with_pkg_config} ./a.out {SAVED / 'stateful.dgn'}", **paths) == "1 2 3 4 5 6 "


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_the_readme_lists_the_page(page):
    assert f"](docs/{page.name}) |" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^):]+)\)", re.sub(r"`+[^`]*`+", "", page.read_text())):
        name, _, anchor = link.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], link

"""`dragonet`, `dragonet-run` and the app share one benchmark, one profiler and one chat loop, so they must agree."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from devices import APP, JAVA_LIBRARY, ROOT, SAVED, built, compile_java, output_of, run_java
from dragonet import Profile
from dragonet.cli import chat
from dragonet.tables import printable
from support import compile_quietly

CONTROLS = "a\x1b[2J\r\x9b\u202e\u2066b"
ESCAPED = r"a\x1b[2J\r\x9b\u202e\u2066b"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def commands():
    return [[sys.executable, "-m", "dragonet"], [built("release/dragonet-run")]]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    sources = (
        JAVA_LIBRARY,
        APP / "java/dev/dragonet/app/logic",
        ROOT / "tests/java/dev/dragonet/app/logic/AppDriver.java",
    )
    classes = compile_java(tmp_path_factory.mktemp("classes"), *sources)
    return lambda *words: run_java(classes, "dev.dragonet.app.logic.AppDriver", *words)


def bench_in_app(app, name, runs):
    shutil.copy(SAVED / name, name)
    app("bench", Path(name).absolute(), runs)
    return json.loads(Path("benchmark.json").read_text())


def reports_of(commands, *words):
    return [json.loads(subprocess.check_output([*command, *words, "--json"])) for command in commands]


def without_measurements(report):
    """Keeps every key, but only the values that do not depend on time or memory."""
    if isinstance(report, list):
        return [without_measurements(item) for item in report]
    if isinstance(report, dict):
        return {key: 0 if key.endswith("_bytes") else without_measurements(value) for key, value in report.items()}
    return 0 if isinstance(report, float) else report


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("convnet.dgn", {"runs": 4, "method": "forward", "made_up_inputs": True}),
        ("llama.dgn", {"runs": 4, "prompt_tokens": 20, "new_tokens": 19}),
    ],
)
def test_all_three_benchmarks_give_the_same_report(commands, app, name, expected):
    # With --runs, --seconds is ignored.
    python, runner = reports_of(
        commands, "bench", SAVED / name, "--runs=4", "--seconds=100", "--threads=1", "-t", "cpu"
    )
    in_app = bench_in_app(app, name, 4)
    assert in_app.pop("model") == name
    assert without_measurements(python) == without_measurements(runner) == without_measurements(in_app)
    assert expected.items() <= python.items()
    assert all(report["peak_bytes"] >= report["memory_bytes"] > 0 for report in (python, runner, in_app))


def test_without_runs_a_benchmark_lasts_its_seconds_and_at_least_three_runs(commands, app):
    words = ["bench", SAVED / "convnet.dgn", "--threads=1"]
    assert [report["runs"] for report in reports_of(commands, *words, "--seconds=1e-9")] == [3, 3]
    assert all(report["runs"] > 3 for report in reports_of(commands, *words, "--seconds=0.3"))
    start = time.monotonic()
    assert bench_in_app(app, "convnet.dgn", 0)["runs"] > 3
    assert time.monotonic() - start > 3


def test_a_speech_models_benchmark_times_its_encoder_and_says_so(commands, whisper):
    for report in reports_of(commands, "bench", whisper.path, "--runs=1"):
        assert report["method"] == "encode" and "speech model's encoder" in report["warnings"][0]


def test_both_profiles_give_the_same_report_of_medians(commands):
    python, runner = reports_of(commands, "profile", SAVED / "convnet.dgn", "--runs=4", "--depth=1")
    times = [[event["seconds"] for event in run] for run in runner.pop("runs")]
    assert [step["seconds"] for step in runner["steps"]] == pytest.approx(np.median(times, axis=0), rel=1e-9)
    for report in (python, runner):
        for key in ("operators", "modules"):
            report[key].sort(key=lambda row: row["name"])
    assert len(times) == 4 and without_measurements(python) == without_measurements(runner)


def test_a_tasks_profile_is_of_the_method_that_does_the_work(commands, llama, whisper):
    for path, method in ((llama.path, "layers"), (whisper.path, "encode")):
        for report in reports_of(commands, "profile", path, "--runs=1"):
            assert report["method"] == method and any("linear" in row["name"] for row in report["operators"])


def test_a_lookups_profile_does_not_count_the_whole_table():
    ids = torch.tensor([1, 2])
    (step,) = compile_quietly(torch.nn.Embedding(4096, 16).eval(), (ids,)).profile((ids,), runs=1).steps
    assert step.bytes == ids.nbytes + 2 * (2 * 16 * 4)


def test_a_chat_that_could_not_be_saved_is_refused_before_any_reply(commands, llama):
    for command in commands:
        done = subprocess.run([*command, "chat", llama.path, "hi", "--conversation=no/talk"], capture_output=True)
        assert (done.returncode, done.stdout) == (1, b"") and b"cannot save the conversation in no/" in done.stderr


def test_a_chat_with_no_standard_input_ends(dragonet, llama, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    assert dragonet("chat", llama.path, "--json")["replies"] == []


def test_a_profile_adds_up_medians_of_the_runs_that_took_the_same_steps():
    def run(*seconds):
        modules = ["a.b", "a.c", ""]
        return [{"op": "add", "module": name, "seconds": time} for name, time in zip(modules, seconds, strict=False)]

    profile = Profile([run(50), run(1, 2, 9), run(90, 3, 9), run(2, 4, 9)])
    assert [step.seconds for step in profile.steps] == [2, 3, 9]
    assert [(row.name, row.seconds, row.count) for row in profile.by_module(1)] == [("(model)", 9, 1), ("a", 5, 2)]


def test_both_chats_give_the_same_report(commands, llama):
    python, runner = reports_of(
        commands, "chat", llama.path, "the dragon", "a", "--temperature=0", "--max-new-tokens=8"
    )
    assert without_measurements(python) == without_measurements(runner)
    first, second = python["replies"]
    assert first["text"] == llama.answer and first["tokens_per_second"] > 0 and second["reused_tokens"] > 0


def test_all_three_chats_escape_controls(commands, app, llama):
    pattern = ESCAPED.replace("[", r"\[")
    assert printable(CONTROLS) == ESCAPED
    for command in commands:
        words = [*command, "chat", llama.path, "hi", f"--regex={pattern}"]
        assert subprocess.check_output(words) == f"{ESCAPED}\n".encode()
        as_json = subprocess.check_output([*words, "--json"])
        assert as_json.isascii() and json.loads(as_json)["replies"][0]["text"] == CONTROLS
    assert app("chat", llama.path, pattern).startswith(f"> hi\n\n{ESCAPED}\n")


def test_all_three_chats_end_when_the_context_is_full(commands, app, llama):
    endless, notice = "(a1){200}", "The context of 80 tokens is full, which ends the chat."
    for command in commands:
        assert output_of(*command, "chat", llama.path, "hi", "unanswered", f"--regex={endless}").count(notice) == 1
    assert notice in app("chat", llama.path, endless)


def test_ctrl_c_ends_only_the_reply(dragonet, llama, monkeypatch):
    shown = []

    def show(text, end):
        shown.append(text)
        if len(shown) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(chat, "show", show)
    dragonet("chat", llama.path, "a", "b", "--regex=1{5}")
    assert "".join(shown) == "11\n11111\n"

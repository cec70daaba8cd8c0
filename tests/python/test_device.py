"""--device, with stand-ins for adb and ssh that run the real arm64 runner under qemu."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from torch import nn

from devices import QNN_FILES, SAVED, built, output_of, write_aar
from dragonet import compile as compile_model
from dragonet.cli import device_doctor, trial_graphs
from dragonet.device import connect, ndk
from dragonet.settings import packaged_qnn_folder
from support import Net, sqnr

ODD_NAME = """-it's "é" $(touch x) `y`;.dgn"""
GREEDY = ["--temperature=0", "--max-new-tokens=8"]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """Compiles programs that return their input, which is all that the fake QNN library can do. "wrong" does not."""
    folder, x = tmp_path_factory.mktemp("programs"), torch.tensor([1.0, 2, 3, 4])
    np.save(folder / "x.npy", x)
    oldest = os.environ["DRAGONET_TEST_OLDEST_QNN"]
    for name, options in {
        "npu": {"target": ["SM8750", "SM8650"]},
        "online": {"target": "SM8750", "online_prepare": True},
        "all": {"target": ["SM8750", "SM8750:gpu", "cpu"]},
        "wrong": {"target": ["SM8650", "SM8650:gpu", "cpu"]},
    }.items():
        model = Net(lambda x: x * -2) if name == "wrong" else Net(lambda x: x.clamp(min=-8))
        compile_model(model, (x,), qnn_path=oldest, check=False, **options).save(folder / f"{name}.dgn")
    return folder


def test_a_run_fetches_its_results_and_sends_only_changed_files(dragonet, phone):
    model = Net(lambda m, x, ids: (m.conv(x.float()).relu(), ids * 2), conv=nn.Conv2d(3, 4, 3))
    inputs = (torch.randn(1, 3, 8, 8).bfloat16(), torch.arange(3))
    compile_model(model, inputs).save(ODD_NAME)
    np.save("a 'b'.npy", np.asfortranarray(inputs[0][0].double()))
    np.save("ids.npy", inputs[1].int())

    def sent():
        report = dragonet("run", "--device", f"./{ODD_NAME}", "a 'b'.npy", "ids.npy", "-o", "y.npz", "--json")
        assert sqnr(model(*inputs), list(np.load("y.npz").values())) > 100
        assert (report["target"], report["emulated"], report["device"]["soc"]) == ("cpu", False, "SM8650")
        return report["device"]["sent"]

    assert sent() == ["dragonet-run", f"programs/{ODD_NAME}"]
    assert sent() == []
    with (phone.folder / "programs" / ODD_NAME).open("r+b") as file:
        file.write(b"!")
    assert sent() == [f"programs/{ODD_NAME}"]
    assert phone.files() == {"dragonet-run", f"programs/{ODD_NAME}"}
    assert not list((phone.root / "home").iterdir())


@pytest.mark.parametrize(
    ("name", "soc", "target", "libraries"),
    [
        ("npu", "SM8650", "SM8650", ["Htp", "HtpV75Stub", "HtpV75Skel"]),
        ("npu", "SM7735", "SM8650", ["Htp", "HtpV75Stub", "HtpV75Skel", "HtpV79Stub", "HtpV79Skel"]),
        ("all", "SM7735", "SM8750:gpu", ["Htp", "HtpV79Stub", "HtpV79Skel", "Gpu"]),
        ("online", "SM8650", "SM8750", ["Htp", "HtpV75Stub", "HtpV75Skel", "HtpPrepare"]),
        ("online", "SM7735", "SM8750", [name[6:-3] for name in QNN_FILES if "Htp" in name]),
        ("all", "SM8650", "SM8750:gpu", ["Gpu"]),
        ("all", "Tensor", "cpu", []),
    ],
)
def test_sends_exactly_the_libraries_that_the_soc_needs(dragonet, phone, programs, name, soc, target, libraries):
    phone.be(soc, "Google" if soc == "Tensor" else "QTI")
    write_aar(phone.gradles_aar)
    report = dragonet("run", programs / f"{name}.dgn", programs / "x.npy", "--device", "A1", "--json")
    assert (report["target"], report["outputs"][0]["values"]) == (target, [1, 2, 3, 4])
    assert {file for file in phone.files() if file.startswith("lib/")} == {f"lib/libQnn{name}.so" for name in libraries}


def test_a_phone_that_computes_wrongly_falls_back_and_says_why(dragonet, phone, programs):
    write_aar(phone.gradles_aar.with_name("qnn-runtime-2.52.0.aar"))
    run = ["run", programs / "wrong.dgn", programs / "x.npy", "--device"]
    printed = dragonet(*run)
    assert "[-2.0, -4.0, -6.0, -8.0]" in printed
    for target in ("SM8650", "SM8650:gpu"):
        assert f"Using cpu in place of {target}: its self-test failed: 'forward' gave a wrong result" in printed
    assert sum(name.endswith(".verdict") for name in phone.files()) == 2
    assert "for SM8650: its self-test failed" in dragonet(*run, "--backend=npu", status=1)
    assert dragonet(*run, "--self-test=never", "--json")["outputs"][0]["values"] == [1, 2, 3, 4]


def test_says_that_qnn_lacks_the_newest_npus_files(dragonet, phone, programs):
    phone.be("SM8975")
    write_aar(phone.gradles_aar)
    printed = dragonet("run", programs / "online.dgn", programs / "x.npy", "--device", status=1)
    assert "needs Qualcomm's libQnnHtpV85Stub.so, libQnnHtpV85Skel.so, which" in printed
    assert "an SDK or an AAR that does" in printed


def test_a_board_over_ssh_takes_its_libraries_from_an_sdk(dragonet, phone, programs, monkeypatch):
    phone.be_a_board(b"qcom,sm8650-hdk\0qcom,sm8650\0")
    names = {"libQnnHtp.so": "aarch64-oe-linux-gcc11.2", "libQnnHtpV75Skel.so": "hexagon-v75/unsigned"}
    for name, folder in {**names, "libQnnHtpV75Stub.so": names["libQnnHtp.so"]}.items():
        Path("sdk/lib", folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(built("aarch64/libcdsprpc.so"), Path("sdk/lib", folder, name))
    monkeypatch.setenv("QNN_SDK_ROOT", "sdk")
    shutil.copy(programs / "npu.dgn", ODD_NAME)
    command = ["run", f"./{ODD_NAME}", programs / "x.npy", "--device"]
    printed = dragonet(*command, "ssh://me@Board:2222")
    assert "On me@Board (SM8650)\nSkipped SM8750: it needs a v79 NPU" in printed
    assert "[1.0, 2.0, 3.0, 4.0]" in printed
    assert (phone.root / "home/.cache/dragonet/device/programs" / ODD_NAME).exists()
    assert "cannot reach elsewhere: ssh: Could not resolve" in dragonet(*command, "ssh://elsewhere", status=1)
    assert "a board is named as" in dragonet(*command, "ssh://me@Board:port", status=1)


def test_bench_and_profile_report_as_they_do_on_the_workstation(dragonet, phone):
    for command, program in (("bench", "convnet.dgn"), ("bench", "llama.dgn"), ("profile", "convnet.dgn")):
        arguments = [command, SAVED / program, "--runs=2", "--threads=1"]
        here, there = dragonet(*arguments, "--json"), dragonet(*arguments, "--device", "--json")
        assert there.keys() == here.keys() | {"device"}
        assert there.get("runs") == here.get("runs")
    assert [step["name"] for step in there["steps"]] == [step["name"] for step in here["steps"]]
    assert "and i8mm" in dragonet("bench", SAVED / "convnet.dgn", "--runs=1", "--device")


def test_doctor_compares_each_accelerator_with_the_cpu_and_writes_a_report(dragonet, phone, monkeypatch):
    assert "needs Qualcomm's libQnnHtp.so" in dragonet("doctor", "--device", "--qnn-path=.", status=1)
    graphs = {"copy": (Net(lambda x: x.clamp(min=-8)), (4,)), "negation": (Net(torch.neg), (4,))}
    monkeypatch.setattr(trial_graphs, "_graphs", lambda: graphs)
    shown = dragonet("doctor", "--device", "--qnn-path", write_aar(Path("qnn.aar")), "--json", status=1)["checks"]
    written = Path("dragonet-report.json").read_text()
    assert "A1" in shown[0]["detail"] and "A1" not in written
    found = {check["name"]: check for check in json.loads(written)["checks"]}
    assert (found["SoC"]["detail"], found["NPU"]["detail"][:11]) == ("SM8650", "Hexagon v75")
    assert [name for name, check in found.items() if not check["ok"]] == [
        "NPU int8",
        "NPU w8a16",
        "NPU fp16",
        "GPU fp16",
    ]
    for name in ("NPU fp16", "GPU fp16"):
        assert found[name]["detail"] == "negation is wrong (-6 dB, where 35 are needed)"
    assert "GPU, QNN 2.49.0" in found["GPU fp16"]["environment"]


@pytest.mark.parametrize(
    "trial",
    [
        device_doctor.Trial("SM8650", "int8"),
        *(
            pytest.param(trial, marks=pytest.mark.sweep)
            for soc in ("SM8350", "SM8450", "SM8750", "SM8975", "v73-2mb")
            for trial in device_doctor.npu_trials(soc)
        ),
        pytest.param(device_doctor.Trial("SM8650:gpu", "fp16"), marks=pytest.mark.sweep),
    ],
    ids=lambda trial: f"{trial.target}-{trial.precision}",
)
def test_the_doctors_graphs_pass_on_the_emulator_with_room_to_spare(trial, tmp_path):
    device_doctor.compile_trial(trial, tmp_path / "m.dgn")
    options = [f"--target={trial.target}", f"--qnn-path={packaged_qnn_folder()}", "--json"]
    report = json.loads(output_of(built("release/dragonet-run"), "doctor", tmp_path / "m.dgn", *options))
    assert device_doctor.judge(trial, report)["ok"]
    assert min(method["sqnr_db"] for method in report["methods"]) >= device_doctor.LEAST_DECIBELS[trial.precision] + 10


def test_a_chat_on_a_device_matches_the_workstation(dragonet, phone, llama):
    chat = ["chat", llama.path, *GREEDY, "--device"]
    assert dragonet(*chat, "A1", "the dragon", "--json")["replies"][0]["text"] == llama.answer
    odd = ["--system", "'$HOME'", "--seed=-1", "--json", "--", '-x "`a`"']
    (there,), (here,) = dragonet(*chat, "A1", *odd)["replies"], dragonet(*chat[:-1], *odd)["replies"]
    untimed = {"first_token_seconds": 0, "tokens_per_second": 0}
    assert there | untimed == here | untimed
    command = [sys.executable, "-m", "dragonet", *chat]
    here, there = (subprocess.check_output(words, input=b"the dragon\r\n") for words in (command[:-1], command))
    assert there == here
    assert "not a language model" in dragonet("chat", SAVED / "convnet.dgn", "--device", status=1)


@pytest.mark.parametrize(
    ("states", "name", "message"),
    [
        ({}, "", "no device is attached; plug in"),
        ({"A1": "device", "B2": "device"}, "", "2 devices are attached (A1, B2); choose one with --device SERIAL"),
        ({"A1": "unauthorized"}, "", "A1 has not authorised this computer; unlock it"),
        ({"A1": "connecting"}, "", "A1 is still connecting"),
        ({"A1": "offline"}, "A1", "A1 is offline"),
        ({"A1": "no permissions (user in plugdev group)"}, "", "udev rules"),
        ({"A1": "recovery"}, "", "is in the state 'recovery'"),
        ({"A1": "device"}, "me@board", "a board is named as ssh://me@board"),
        ({"A1": "device"}, "B2", "'B2' is not attached; adb lists A1"),
    ],
)
def test_says_why_it_has_no_device(dragonet, phone, states, name, message):
    phone.attach(states)
    assert message in dragonet("bench", SAVED / "convnet.dgn", f"--device={name}", status=1)


def test_says_what_is_missing_before_it_sends_anything(dragonet, phone, programs, monkeypatch, tmp_path):
    def error(*more):
        return dragonet("run", programs / "npu.dgn", programs / "x.npy", "--device", *more, status=1)

    monkeypatch.setenv("HOME", str(tmp_path))
    assert "needs Qualcomm's libQnnHtp.so, libQnnHtpV75Stub.so, libQnnHtpV75Skel.so; fetch them" in error()
    without_skel = write_aar(Path("old.aar"), [name for name in QNN_FILES if "Skel" not in name])
    assert "needs Qualcomm's libQnnHtpV75Skel.so, which" in error("--qnn-path", without_skel)
    assert "are not for arm64" in error("--qnn-path", packaged_qnn_folder())
    assert "for Linux, not Android" in error("--qnn-path", write_aar(Path("linux.whl"), c_library=b"libc.so.6"))
    assert "put --device after the files" in error(programs / "x.npy")
    assert "cannot read Qualcomm's libraries" in error("--qnn-path", programs / "x.npy")
    assert "for SM8750, but A1 has the SM8650; compile with --target SM8650" in error("--target=SM8750")
    assert "burst" in error("--option=performance=fast")
    whole = ["--qnn-path", write_aar(Path("qnn.aar"))]
    assert "is not an arm64 program" in error(*whole, "--runner", built("release/dragonet-run"))
    monkeypatch.delenv("DRAGONET_RUNNER")
    assert "needs the NDK, r28 or later; run `sdkmanager 'ndk;28." in error(*whole)
    for system, message in (
        ({"soc": "MT6989", "maker": "Mediatek"}, "A1 has no Snapdragon (MT6989); compile with --target cpu"),
        ({"processor": "x86_64"}, "needs a 64-bit Arm one"),
        ({"level": 27}, "Dragonet needs 28"),
    ):
        phone.be(**system)
        assert message in error()
    assert not phone.files()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "adb is not installed" in error()


def test_checks_the_ndks_version_before_it_builds(dragonet, phone, monkeypatch, tmp_path):
    """These folders hold only a version, so nothing is built with them."""

    def folder_of(version):
        folder = tmp_path / "sdk/ndk" / version
        (folder / "build/cmake").mkdir(parents=True)
        (folder / "source.properties").write_text(f"Pkg.Desc = Android NDK\r\nPkg.Revision = {version}\r\n")
        (folder / "build/cmake/android.toolchain.cmake").touch()
        return folder

    old = folder_of("25.2.9519653")
    monkeypatch.delenv("DRAGONET_RUNNER")
    for name, folder in (("ANDROID_HOME", "sdk"), ("ANDROID_NDK_HOME", old), ("ANDROID_NDK_ROOT", old / "build")):
        monkeypatch.setenv(name, str(folder))
    error = dragonet("bench", SAVED / "convnet.dgn", "--device", status=1)
    assert f"r28 or later; {old} is r25; {old}/build is not an NDK" in error and "or give --runner" in error
    assert not phone.files() and not Path("cache/dragonet/runners").exists()
    enough, newest = folder_of("28.0.13004108"), folder_of("100.0.1-beta1")
    assert ndk.find_toolchain("").is_relative_to(newest)
    monkeypatch.setenv("ANDROID_NDK_HOME", str(enough))
    assert ndk.find_toolchain("").is_relative_to(enough)


def test_arguments_may_be_longer_than_adbs_command(dragonet, phone, llama):
    chat = ["chat", llama.path, "the dragon", *GREEDY, "--device"]
    odd = "'é\" $(x)\n" * 80
    long = [f"--stop={number}{odd}" for number in range(6)]
    assert dragonet(*chat, *long, "--json")["replies"][0]["text"] == llama.answer
    assert dragonet(*chat, *long) == dragonet(*chat)
    assert phone.files() == {"dragonet-run", "programs/llama.dgn"}
    assert "--device takes 131071 in each" in dragonet(*chat, "--system", odd * 200, status=1)


def test_a_device_may_have_no_serial_number(dragonet, phone):
    phone.attach({"(no serial number)": "device"})
    assert "median" in dragonet("bench", SAVED / "convnet.dgn", "--runs=1", "--device")


@pytest.mark.parametrize("device", ["A1", "ssh://me@Board:2222"])
def test_a_terminal_has_no_escape_character(phone, device):
    assert " -e none " in " ".join(connect(device).command(":", terminal=True))


def test_a_failure_on_the_device_leaves_no_partial_files(dragonet, phone):
    np.save("x.npy", np.ones(17, np.float32))
    assert "on A1: " in dragonet("run", SAVED / "positives.dgn", "x.npy", "--device", status=1)
    before = phone.files()
    (phone.root / "full").touch()
    assert "No space left" in dragonet("bench", SAVED / "convnet.dgn", "--device", status=1)
    assert phone.files() == before == {"dragonet-run", "programs/positives.dgn"}


@pytest.mark.sweep
def test_builds_a_boards_runner_from_the_wheel_once(dragonet, phone, llama, monkeypatch):
    phone.be_a_board(b"qcom,qcm6490\0")
    monkeypatch.delenv("DRAGONET_RUNNER")
    chat = ["chat", llama.path, "the dragon", *GREEDY, "--device", "--json"]
    assert dragonet(*chat)["replies"][0]["text"] == llama.answer
    (runner,) = Path("cache/dragonet/runners").iterdir()
    made = runner.stat().st_mtime_ns
    assert dragonet(*chat)["device"]["sent"] == []
    assert runner.stat().st_mtime_ns == made


def test_ctrl_c_stops_the_runner_on_the_device(phone):
    bench = ["bench", SAVED / "stateful.dgn", "--target=cpu", "--seconds=60", "--device"]
    command = [sys.executable, "-m", "dragonet", *bench]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        runners = []
        while not runners and process.poll() is None:
            time.sleep(0.05)
            runners = [text for path in phone.folder.glob("running-*") if (text := path.read_text())]
        runner = psutil.Process(int(runners[0]))
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    deadline = time.monotonic() + 20
    with contextlib.suppress(psutil.NoSuchProcess):
        while runner.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline, runner.kill()
            time.sleep(0.02)
    assert phone.files() == {"dragonet-run", "programs/stateful.dgn"}

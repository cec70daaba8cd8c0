"""Qualcomm's real library: finding it, its SoCs and versions, and what happens when it lacks or fails an operator."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn, randn

import dragonet
from dragonet import _core, settings
from pages import blocks, run_python
from support import NPU, Net, assert_agrees, compile_quietly, on_cpu

ROOT = Path(__file__).parents[2]
PACKAGED = Path(settings.packaged_qnn_folder())


def convnet():
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=3), nn.ReLU(), nn.Flatten(), nn.Linear(800, 4)).eval(), (
        randn(1, 3, 6, 6),
    )


def between_linears(function):
    return Net(lambda m, x: m.second(function(m.first(x))), first=nn.Linear(8, 8), second=nn.Linear(8, 8))


# `make test` tries one SoC for each kind of NPU, and the sweep tries the others.
SOCS = [*_core.target_names()[1:], "v73-3mb", "v75-4mb-fp16", "v79-8mb-fp16-id69"]
UNLIKE_SOCS = {_core.npu_of(soc): soc for soc in SOCS[::-1]}.values()


@pytest.mark.parametrize(
    "soc", [soc if soc in UNLIKE_SOCS else pytest.param(soc, marks=pytest.mark.sweep) for soc in SOCS]
)
def test_every_soc_compiles_loads_and_runs(soc, tmp_path):
    model, inputs = convnet()
    has_fp16 = _core.resolve_target(soc, "")[1] == "fp16"
    options = {} if has_fp16 else {"calibration": [inputs]}
    dragonet.compile(model, inputs, target=soc.lower(), fallback=False, **options).save(tmp_path / "net.dgn")
    program = dragonet.load(tmp_path / "net.dgn", self_test="always")
    assert (program.target, program.emulated) == (soc, True)
    assert_agrees(program, model, [inputs], least=50 if has_fp16 else 27)


@pytest.mark.parametrize("target", ["v99-2mb", "v99-2mb:gpu"])
def test_an_unknown_hexagon_version_asks_for_the_socs_number(target):
    with pytest.raises(dragonet.Error, match=r"it knows v68, v69, .*v85\. .* as in v99-2mb-id120"):
        dragonet.compile(*convnet(), target=target)


def test_the_example_in_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_python(blocks("npu.md", "python")[0])
    assert not on_cpu(result["program"])
    assert_agrees(result["program"], result["model"], [(result["x"],)], least=50)


def test_an_operator_that_the_npu_lacks_runs_alone_on_the_cpu():
    model, x = between_linears(lambda y: torch.erfinv(y)), randn(2, 8) / 8
    line = sys._getframe().f_lineno - 1
    with pytest.warns(dragonet.FallbackWarning, match="1 of 3 operators runs on the CPU") as caught:
        program = dragonet.compile(model, (x,), target=NPU)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert [(p.op, p.backend, p.module) for p in program.placement] == [
        ("linear", "htp", "first"),
        ("erfinv", "cpu", ""),
        ("linear", "htp", "second"),
    ]
    assert (program.placement[1].source, program.placement[1].reason) == (
        f"test_qnn.py:{line}",
        "the NPU has no erfinv",
    )
    assert_agrees(program, model, [(x,)])
    with pytest.raises(dragonet.Error, match=rf"erfinv \(at test_qnn.py:{line}\): the NPU has no erfinv"):
        dragonet.compile(model, (x,), target=NPU, fallback=False)


def test_a_tiny_partition_stays_on_the_cpu_unless_it_is_the_whole_model():
    x = randn(2, 8) / 8
    program = compile_quietly(between_linears(lambda y: (y.erfinv() * 0.5).erfinv()), (x,), target=NPU)
    assert [p.op for p in on_cpu(program)] == ["erfinv", "mul", "erfinv"]
    assert "too small" in on_cpu(program)[1].reason
    assert not on_cpu(dragonet.compile(Net(lambda y: y * 0.5), (x,), target=NPU))


@pytest.mark.parametrize("check", [True, False])
def test_only_the_node_that_qualcomms_compiler_fails_on_moves(check):
    # Qualcomm's validator accepts the 13 x 13 window, but its compiler finds no room for it.
    model = nn.Sequential(nn.Conv2d(2, 2048, 1), nn.Conv2d(2048, 2, 13, padding=6), nn.Conv2d(2, 2, 1)).eval()
    x = randn(1, 2, 14, 14)
    program = compile_quietly(model, (x,), target=NPU, check=check)
    assert [(p.module, "Qualcomm's library" in p.reason) for p in on_cpu(program)] == [("1", True)]
    assert_agrees(program, model, [(x,)])


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda y: (y * 20 + 30).exp().log(), "fp16 ends at 65504"),
        (lambda y: y * 1e6 / 1e6, "fp16"),
        (lambda y: (y * 1e-4 * 1e-4).sign(), "fp16 loses its result's digits"),
    ],
)
def test_values_that_fp16_cannot_hold_move_to_the_cpu(function, words):
    model, x = between_linears(function), randn(4, 8)
    program = compile_quietly(model, (x,), target=NPU)
    assert any(words in p.reason for p in on_cpu(program))
    assert_agrees(program, model, [(x,)])


def test_a_small_branch_that_magnifies_rounding_moves_to_the_cpu():
    model = Net(lambda m, x: (m.fc(x), (x + 500).relu() - (x * 0.5 + 500)), fc=nn.Linear(8, 8))
    x = randn(4, 8)
    program = compile_quietly(model, (x,), target=NPU)
    assert [p.op for p in program.placement if p.backend == "htp"] == ["linear"]
    assert_agrees(program, model, [(x,)])


def test_integers_that_may_not_fit_stay_on_the_cpu():
    model = Net(lambda m, x, big, byte: (m.fc(x), big + 1, big[:1], big > 5, byte + 200), fc=nn.Linear(2, 2))
    program = compile_quietly(model, (randn(2), torch.tensor([1, 2]), torch.tensor([1], dtype=torch.uint8)), target=NPU)
    call = (randn(2), torch.tensor([2**40, -(2**35) + 7]), torch.tensor([100], dtype=torch.uint8))
    assert all(map(torch.equal, model(*call)[1:], program(*call)[1:]))
    assert [p.op for p in on_cpu(program) if "32 bits" in p.reason].count("add") == 2
    assert "linear" not in [p.op for p in on_cpu(program)]


@pytest.mark.parametrize(
    ("function", "outside"),
    [
        (lambda x, i: x.index_select(0, i), [6, -1, 2**32]),
        (lambda x, i: x[i, i], [4, -5]),
        (lambda x, i: x.gather(1, i[None]), [4, -1]),
        (lambda x, i: x.index_copy(0, i, x[:1]), [6, 400000]),
        (lambda x, i: x.scatter(1, i[None], 1.0), [4]),
    ],
)
def test_an_index_out_of_range_is_a_quiet_error_on_the_npu_too(function, outside, capfd):
    program = dragonet.compile(Net(function), (randn(6, 4), torch.tensor([1])), target=NPU, fallback=False)
    for index in outside:
        with pytest.raises(dragonet.Error, match=r"test_qnn.py:\d+\): an index is out of range"):
            program(randn(6, 4), torch.tensor([index]))
    assert capfd.readouterr() == ("", "")


def test_precision_overrides_keep_modules_on_the_cpu_without_a_warning(recwarn):
    program = dragonet.compile(
        between_linears(torch.relu), (randn(2, 8),), target=NPU, precision_overrides={"sec*": "fp32"}
    )
    assert [p.module for p in on_cpu(program)] == ["second"]
    assert not recwarn.list


def test_performance_is_an_option_of_one_call():
    model, inputs = convnet()
    program = dragonet.compile(model, inputs, target=NPU)
    for performance in ("burst", "sustained", "balanced", "power_saver", "default"):
        assert torch.equal(program.run(inputs, options={"performance": performance}), program(*inputs))
    for options, words in [({"performance": "fast"}, "'fast' is not one of"), ({"speed": 1}, "'speed' is unknown")]:
        with pytest.raises(dragonet.Error, match=words):
            program.run(inputs, options=options)


def test_the_library_comes_from_qnn_path_then_the_sdk_then_the_wheel(tmp_path, monkeypatch):
    def source(**given):
        return _core.probe_qnn(settings.backend_settings(**given), settings.HELPER)["source"]

    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/x86_64-linux-clang").symlink_to(PACKAGED)
    monkeypatch.delenv("QNN_SDK_ROOT", raising=False)
    assert source() == "the onnxruntime-qnn package"
    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path))
    assert source() == "QNN_SDK_ROOT"
    assert {source(qnn_path=path) for path in (tmp_path, PACKAGED, PACKAGED / "libQnnHtp.so")} == {"qnn_path"}


def test_a_missing_or_wrong_library_is_named(tmp_path, monkeypatch):
    model, inputs = convnet()
    dragonet.compile(model, inputs, target=NPU).save(tmp_path / "npu.dgn")
    with pytest.raises(dragonet.Error, match=r"libQnnHtp\.so is not in .*from qnn_path"):
        dragonet.load(tmp_path / "npu.dgn", qnn_path=tmp_path)
    with pytest.raises(dragonet.Error, match="is not the HTP library"):
        dragonet.load(tmp_path / "npu.dgn", qnn_path=PACKAGED / "libQnnSystem.so")
    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path))
    with pytest.raises(dragonet.Error, match=r"from QNN_SDK_ROOT.*unset it"):
        dragonet.compile(model, inputs, target=NPU)


def test_an_unsupported_version_is_refused_with_those_that_work(tmp_path):
    # No older release can be installed, so this builds a minimal library that only reports its version.
    (tmp_path / "old.cpp").write_text("""
        #include "backends/qnn/api/abi.h"
        using namespace dragonet::qnn::abi;
        Code build_id(const char** id) { *id = "v2.37.0.250724"; return 0; }
        const Provider kOld{kHtpBackend, "", {2}, {5}, {.build_id = build_id}};
        const Provider* const kAll = &kOld;
        extern "C" Code QnnInterface_getProviders(const Provider* const** all, uint32_t* count) {
          *all = &kAll;
          *count = 1;
          return 0;
        }
    """)
    subprocess.run(
        ["c++", "-std=c++20", "-shared", "-fPIC", "-I", ROOT / "src", "old.cpp", "-o", "libQnnHtp.so"],
        cwd=tmp_path,
        check=True,
    )
    with pytest.raises(dragonet.Error, match=r"is QNN 2\.37\.0, but Dragonet supports QNN 2\.47 and later"):
        dragonet.compile(*convnet(), target=NPU, qnn_path=tmp_path)


@pytest.mark.skipif(
    "DRAGONET_TEST_OLDEST_QNN" not in os.environ, reason="`make test` fetches QNN 2.47, and names it there"
)
def test_the_oldest_supported_version_compiles_and_both_versions_run_its_file(tmp_path):
    oldest = os.environ["DRAGONET_TEST_OLDEST_QNN"]
    model, inputs = convnet()
    program = dragonet.compile(model, inputs, target=NPU, qnn_path=oldest, fallback=False)
    program.save(tmp_path / "old.dgn")
    assert program.executable.description.variants[0]["backends"][0]["summary"]["qnn_version"].startswith("2.47")
    assert_agrees(program, model, [inputs], least=50)
    assert_agrees(dragonet.load(tmp_path / "old.dgn"), model, [inputs], least=50)


def sdk_headers():
    root = Path(os.environ.get("QNN_SDK_ROOT") or os.devnull)
    return next(
        (folder for folder in (root / "include/QNN", root / "include") if (folder / "QnnInterface.h").is_file()), None
    )


@pytest.mark.skipif(sdk_headers() is None or not shutil.which("c++"), reason="QNN_SDK_ROOT holds no SDK")
def test_our_declarations_match_the_sdks():
    command = [
        "c++",
        "-std=c++20",
        "-fsyntax-only",
        "-I",
        ROOT / "src",
        "-I",
        sdk_headers(),
        ROOT / "tests/cpp/qnn_layout_check.cpp",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr

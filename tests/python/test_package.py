"""The C library as an outside project gets it: its package, size, symbols and segments."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import dragonet
from devices import QEMU, ROOT, SAVED, built, output_of
from support import NPU, Net

OUTSIDE = ROOT / "tests/outside"
# This program adds its input to a state of ones.
PROGRAM, PRINTED = SAVED / "stateful.dgn", "1 2 3 4 5 6 "


@pytest.fixture(scope="module", params=["cmake --install", "wheel"])
def prefix(request, tmp_path_factory):
    if request.param == "wheel":
        return Path(dragonet.get_prefix())
    folder = tmp_path_factory.mktemp("package")
    output_of("cmake", "--install", built("release"), "--prefix", folder / "first")
    return (folder / "first").rename(folder / "since moved")


@pytest.mark.parametrize("language", ["C", "CXX"])
def test_an_outside_project_finds_the_package(prefix, language, tmp_path):
    output_of(
        "cmake", "-GNinja", "-S", OUTSIDE, "-B", tmp_path, f"-DLANGUAGE={language}", f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    output_of("cmake", "--build", tmp_path)
    for kind in ("shared", "static"):
        assert output_of(tmp_path / kind, PROGRAM) == PRINTED
        assert ("libdragonet.so" in output_of("readelf", "-d", tmp_path / kind)) == (kind == "shared")


@pytest.mark.parametrize("name", ["dragonet", "dragonet-static"])
def test_pkg_config_gives_the_one_link_line(prefix, name, tmp_path):
    (libraries,) = prefix.glob("lib*")
    flags = output_of(
        "pkg-config", "--cflags", "--libs", name, env={**os.environ, "PKG_CONFIG_PATH": f"{libraries}/pkgconfig"}
    )
    output_of("cc", OUTSIDE / "main.c", "-o", tmp_path / "main", *shlex.split(flags))
    search = {"LD_LIBRARY_PATH": str(libraries)} if name == "dragonet" else {}
    assert output_of(tmp_path / "main", PROGRAM, env=search) == PRINTED


def stripped_size(library, folder):
    output_of("aarch64-linux-gnu-strip", library, "-o", folder / "stripped.so")
    return (folder / "stripped.so").stat().st_size


@pytest.mark.parametrize(("preset", "most_bytes"), [("aarch64-npu", 240_000), ("aarch64", 2_400_000)])
def test_the_arm_library_is_small_aligned_and_exports_only_the_c_api(preset, most_bytes, tmp_path):
    library = built(f"{preset}/libdragonet.so")
    assert stripped_size(library, tmp_path) <= most_bytes
    assert set(re.findall(r"LOAD .* (0x\w+)\n", output_of("readelf", "-lW", library))) == {"0x4000"}
    declared = set(re.findall(r"\nDRAGONET_API [^(]*\b(\w+)\(", (ROOT / "include/dragonet/dragonet.h").read_text()))
    declared.remove("dragonet_library_kernel")
    if preset == "aarch64-npu":
        declared = {
            name
            for name in declared
            if not re.search("llm|dialogue|printable|bench|speech|embedder|frame|map_boxes", name)
        }
    assert set(output_of("aarch64-linux-gnu-nm", "-D", "--defined-only", "-j", library).split()) == declared


def test_the_npu_only_library_runs_an_npu_program_and_refuses_a_cpu_program(tmp_path):
    """The fake QNN library returns its input, and has no shared memory."""
    folder = built("aarch64-npu")
    shutil.copy(built("aarch64/libcdsprpc.so"), tmp_path / "libQnnHtp.so")
    oldest = os.environ["DRAGONET_TEST_OLDEST_QNN"]
    dragonet.compile(Net(lambda x: x.clamp(min=-8)), (torch.ones(6),), target=NPU, qnn_path=oldest, check=False).save(
        tmp_path / "m.dgn"
    )
    link = [f"-I{ROOT}/include", f"-L{folder}", "-ldragonet", f"-Wl,-rpath,{folder}"]
    output_of("aarch64-linux-gnu-gcc", OUTSIDE / "main.c", "-o", tmp_path / "main", *link)
    run = [*QEMU, "-U", "QNN_SDK_ROOT", "-E", f"LD_LIBRARY_PATH={tmp_path}", tmp_path / "main"]
    assert re.fullmatch(
        r"0 1 2 3 4 5 .* will copy its tensors.* no libcdsprpc.so\n", output_of(*run, tmp_path / "m.dgn")
    )
    assert "has no 'cpu' backend" in output_of(*run, SAVED / "convnet.dgn", status=4)


def test_inspect_lists_the_operators_inside_dynamically_sized_ones(dragonet):
    assert {"linear", "sized", "reshape", "softmax"} <= set(
        dragonet("inspect", SAVED / "dynamic.dgn", "--operators").split()
    )


def cross_build(source, preset, *settings):
    output_of(
        "cmake", "--preset", preset, "-DDRAGONET_TESTS=OFF", "-DCMAKE_CXX_COMPILER_LAUNCHER=", *settings, cwd=source
    )
    output_of("cmake", "--build", "--preset", preset, cwd=source)
    return source / "build" / preset


def copy_source(folder):
    return shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns("build", ".*", "dist", "tests"))


@pytest.mark.sweep
@pytest.mark.parametrize("preset", ["aarch64-npu", "aarch64"])
def test_a_clean_cross_build_elsewhere_gives_the_same_bytes(preset, tmp_path):
    again = cross_build(copy_source(tmp_path / "elsewhere"), preset)
    for name in ("libdragonet.so", "libdragonet.a", *["dragonet-run"] * (preset == "aarch64")):
        assert (again / name).read_bytes() == built(f"{preset}/{name}").read_bytes(), name


@pytest.mark.sweep
def test_operator_lists_trim_the_cpus_kernels(dragonet, llama, tmp_path):
    names = ["convnet", "dynamic", "llama"]
    for program in (SAVED / "convnet.dgn", SAVED / "dynamic.dgn", llama.path):
        Path(f"{program.stem}.txt").write_text(dragonet("inspect", program, "--operators"), newline="\r\n")
    lists = ";".join(str(tmp_path / f"{name}.txt") for name in names)
    folder = cross_build(copy_source(tmp_path / "source"), "aarch64", f"-DDRAGONET_OPERATORS={lists}")
    whole = stripped_size(built("aarch64/libdragonet.so"), tmp_path)
    assert stripped_size(folder / "libdragonet.so", tmp_path) < 0.85 * whole
    runner = [*QEMU, folder / "dragonet-run"]
    for name in names[:2]:
        call = dragonet("inspect", SAVED / f"{name}.dgn", "--json")["metadata"]
        np.save("x.npy", np.reshape(call["inputs"][0]["values"], call["inputs"][0]["type"]["shape"]))
        output_of(*runner, "run", SAVED / f"{name}.dgn", "x.npy", "-o", ".")
        assert np.allclose(np.load("output_0.npy").ravel(), call["outputs"][0]["values"], atol=1e-5)
    chat = ["chat", llama.path, "the dragon", "--temperature=0", "--max-new-tokens=8", "--json"]
    assert json.loads(output_of(*runner, *chat))["replies"][0]["text"] == llama.answer
    assert "add the program's list to DRAGONET_OPERATORS" in output_of(
        *runner, "bench", SAVED / "quantized.dgn", status=1
    )

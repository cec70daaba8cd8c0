"""What a user installs: the release wheel, the files that build it, and the advice on other systems."""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
import types
from pathlib import Path

import pytest
import skimage.data

from devices import ROOT, SAVED, output_of
from dragonet import __version__
from dragonet.device import ndk
from pages import blocks

TOOLS = ROOT / "build/manylinux/tools"
WORKFLOW = ROOT / ".github/workflows/build.yml"


@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_pip_says_at_once_what_to_do_on_another_system(system, tmp_path):
    """pip asks for the metadata before it downloads any dependency."""
    script = f"""if True:
        import sys, types
        from scikit_build_core import build
        from scikit_build_core.settings import skbuild_overrides
        skbuild_overrides.sys = types.SimpleNamespace(**{{**vars(sys), "platform": {system!r}}})
        build.prepare_metadata_for_build_wheel({str(tmp_path)!r})"""
    printed = output_of(sys.executable, "-c", script, cwd=ROOT, status=7)
    page = (ROOT / "docs/installing.md").read_text()
    commands = re.findall(r"`(.*?)`", printed)
    assert [command.split()[0] for command in commands] == ["wsl", "docker"]
    assert all(command in page for command in commands)


def test_cmake_says_what_to_do_on_another_system(tmp_path):
    assert "On Windows use WSL" in " ".join(
        output_of("cmake", "-S", ROOT, "-B", tmp_path, "-DCMAKE_SYSTEM_NAME=Darwin", status=1).split()
    )


def test_the_workflow_docs_and_gradle_name_the_same_android_tools():
    workflow, page = WORKFLOW.read_text(), (ROOT / "docs/android.md").read_text()
    library, app = ((ROOT / "android" / name / "build.gradle.kts").read_text() for name in ("library", "app"))
    assert all(ndk.VERSION in text for text in (workflow, page, library, app))
    (cmake,) = re.findall(r'^ +version = "(.*)"', library, re.MULTILINE)
    (sdk,) = set(re.findall(r"compileSdk = (\d+)", library + app))
    (gradle,) = re.findall(r"gradle-([\d.]+)-", (ROOT / "android/gradle/wrapper/gradle-wrapper.properties").read_text())
    assert all(text in workflow for text in (f'"cmake;{cmake}"', f'"platforms;android-{sdk}"', f'version: "{gradle}"'))


def test_the_workflow_and_the_dockerfile_run_what_exists():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    texts = WORKFLOW.read_text() + (ROOT / "Dockerfile").read_text() + "".join(blocks("installing.md", "sh"))
    assert "make " in texts and "tools/" in texts
    assert set(re.findall(r"\bmake ([\w-]+)", texts)) <= set(targets)
    assert all(os.access(ROOT / script, os.X_OK) for script in re.findall(r"(?<![\w-])tools/[\w/-]+", texts))
    assert all((ROOT / name).exists() for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Installs the release wheel in a separate environment, which takes only the dependencies from this one."""
    tag = f"cp{sys.version_info.major}{sys.version_info.minor}"
    wheels = list(ROOT.glob(f"wheelhouse/dragonet-{__version__}-{tag}-*manylinux_2_17_x86_64*.whl"))
    assert wheels, "run `make release`"
    folder = tmp_path_factory.mktemp("release")
    output_of(sys.executable, "-m", "venv", "--without-pip", folder)
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    output_of(*pip, "install", "--no-deps", "--no-index", "--no-compile", *wheels, env=clean)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return types.SimpleNamespace(wheel=wheels[0], command=folder / "bin/dragonet", package=site / "dragonet")


@pytest.fixture
def outside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.mark.sweep
def test_the_release_wheel_runs_the_demo(release, outside):
    python = release.command.with_name("python")
    assert output_of(python, "-c", "import dragonet; print(dragonet.get_prefix(), end='')") == str(release.package)
    Path("build").mkdir()
    photo = str(Path(skimage.data.data_dir, "chelsea.png"))
    lines = re.findall(r"^\tdragonet (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    _, *answers = (output_of(release.command, *shlex.split(line.replace("$(PHOTO)", photo))) for line in lines)
    assert len(answers) == 2 and all("Egyptian cat" in answer for answer in answers)


@pytest.mark.sweep
def test_the_release_wheel_needs_nothing_of_the_machine_that_built_it(release, outside):
    shown = output_of(TOOLS / "bin/auditwheel", "show", release.wheel)
    assert 'following platform tag: "manylinux_2_17_x86_64"' in " ".join(shown.split())
    binaries = [path for path in release.package.rglob("*") if path.is_file() and path.read_bytes()[:4] == b"\x7fELF"]
    assert len(binaries) == 5
    for path in binaries:
        assert not re.search(r"R(UN)?PATH|libstdc\+\+", output_of("readelf", "-d", path)), path
        assert os.fsencode(ROOT) not in path.read_bytes(), path
    (extension,) = release.package.glob("_core*.so")
    assert not re.search(r"__cxa_|__gxx_|^_Zn[wa]m", output_of("nm", "-D", "--defined-only", "-j", extension), re.M)


@pytest.mark.sweep
@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
def test_the_release_wheels_runners_work_on_the_oldest_glibc(release, llama, processor, tmp_path):
    root = TOOLS / f"{processor}-conda-linux-gnu/sysroot"
    if processor == "aarch64":
        runner = ["qemu-aarch64", "-L", root, release.package / "linux-aarch64/dragonet-run"]
    else:
        # That glibc's loader leaves stderr null if it is run as a command, so a copy names it as its interpreter.
        runner = [shutil.copy(release.package / "bin/dragonet-run", tmp_path)]
        loader = ["--set-interpreter", root / "lib64/ld-linux-x86-64.so.2"]
        output_of(TOOLS / "bin/patchelf", *loader, "--force-rpath", "--set-rpath", f"{root}/lib64:{TOOLS}/lib", *runner)
    chat = ["chat", llama.path, "the dragon", "--temperature=0", "--max-new-tokens=8", "--threads=2", "--json"]
    assert json.loads(output_of(*runner, *chat))["replies"][0]["text"] == llama.answer
    assert "not a language model" in output_of(*runner, "chat", SAVED / "convnet.dgn", "hello", status=1)


@pytest.mark.sweep
def test_with_the_release_wheel_a_board_needs_no_compiler(release, outside, phone, monkeypatch):
    phone.be_a_board(b"qcom,qcm6490\0")
    monkeypatch.delenv("DRAGONET_RUNNER")
    assert "median" in output_of(release.command, "bench", SAVED / "convnet.dgn", "--runs=1", "--device")
    assert (phone.folder / "dragonet-run").read_bytes() == (release.package / "linux-aarch64/dragonet-run").read_bytes()


@pytest.mark.sweep
def test_this_systems_compiler_links_the_release_wheels_libraries(release, outside):
    project = ROOT / "tests/outside"
    output_of("cmake", "-GNinja", "-S", project, "-B", ".", "-DLANGUAGE=CXX", f"-DCMAKE_PREFIX_PATH={release.package}")
    output_of("cmake", "--build", ".")
    for kind in ("shared", "static"):
        assert output_of(f"./{kind}", SAVED / "stateful.dgn") == "1 2 3 4 5 6 "

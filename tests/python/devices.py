"""Helpers for the device tests: the CMake presets' builds, and a fake phone in a folder."""

import os
import subprocess
import zipfile
from pathlib import Path

from dragonet.settings import packaged_qnn_folder

ROOT = Path(__file__).parents[2]
SAVED = ROOT / "tests/files/v1"
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
QNN_FILES = ["libQnnHtp.so", "libQnnHtpPrepare.so", "libQnnGpu.so", "libQnnSystem.so"]
QNN_FILES += [f"libQnnHtpV{version}{part}.so" for version in (68, 69, 73, 75, 79, 81) for part in ("Stub", "Skel")]
JUNIT = "/usr/share/java/junit4.jar"
JAVA_LIBRARY, APP = ROOT / "java/src/main/java", ROOT / "android/app/src/main"


def built(name):
    path = ROOT / "build" / name
    assert path.exists(), f"{path} is missing; run `make build-cpp`"
    return path


def output_of(*command, status=0, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def write_aar(path, names=QNN_FILES, c_library=b"libm.so.6"):
    """Writes an AAR of fake libraries. They run on Linux, but like Android's they name no libc.so.6 by default."""
    content = built("aarch64/libcdsprpc.so").read_bytes().replace(b"\0libc.so.6\0", b"\0" + c_library + b"\0")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(f"jni/arm64-v8a/{name}", content)
    return path


class StandIn:
    """The fake device behind the adb and ssh scripts in stand_ins/."""

    def __init__(self, root, monkeypatch):
        self.root, self.folder = root, root / "data/local/tmp/dragonet"
        package = root / "gradle/caches/modules-2/files-2.1/com.qualcomm.qti/qnn-runtime"
        self.gradles_aar = package / "2.51.0/digest/qnn-runtime-2.51.0.aar"
        for name in ("bin", "home", "data/local/tmp"):
            (root / name).mkdir(parents=True)
        self.attach({"A1": "device"})
        self.be()
        monkeypatch.setenv("STAND_IN", str(root))
        monkeypatch.setenv("PATH", str(Path(__file__).with_name("stand_ins")), prepend=os.pathsep)
        monkeypatch.setenv("DRAGONET_RUNNER", str(built("aarch64/dragonet-run")))
        monkeypatch.setenv("GRADLE_USER_HOME", str(root / "gradle"))
        for name in ("QNN_SDK_ROOT", "ANDROID_SERIAL", "ANDROID_HOME", "ANDROID_NDK_HOME", "ANDROID_NDK_ROOT"):
            monkeypatch.delenv(name, raising=False)

    def attach(self, states):
        (self.root / "listing").write_text("".join(f"{serial}\t{state}\n" for serial, state in states.items()))

    def be(self, soc="SM8650", maker="QTI", level=35, processor="aarch64"):
        properties = f"*.sdk) echo {level};; *.model) echo {soc};; *.manufacturer) echo {maker};;"
        for name, script in (("uname", f"echo {processor}"), ("getprop", f"case $1 in {properties} esac")):
            (self.root / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (self.root / "bin" / name).chmod(0o755)

    def be_a_board(self, compatible):
        (self.root / "bin/getprop").unlink()
        (self.root / "proc/device-tree").mkdir(parents=True)
        (self.root / "proc/device-tree/compatible").write_bytes(compatible)

    def files(self):
        return {str(path.relative_to(self.folder)) for path in self.folder.rglob("*") if path.is_file()}


def compile_java(folder, *sources):
    """Compiles the sources as Java 8, whose classes every supported Android has."""
    files = [file for source in sources for file in ([source] if source.is_file() else source.rglob("*.java"))]
    output_of(
        "javac",
        "--release",
        8,
        "-encoding",
        "UTF-8",
        "-Xlint:all,-options,-path",
        "-Werror",
        "-cp",
        JUNIT,
        "-d",
        folder,
        *files,
    )
    return folder


def run_java(classes, *arguments, **environment):
    """Runs Java with the real JNI library, and has the JVM check every JNI call."""
    settings = ["-Xcheck:jni", "-XX:TieredStopAtLevel=1", f"-Djava.library.path={built('release')}"]
    environment |= {"LC_ALL": "C.UTF-8", "QNN_SDK_ROOT": packaged_qnn_folder()}
    printed = output_of("java", *settings, "-cp", f"{classes}:{JUNIT}", *arguments, env={**os.environ, **environment})
    assert "warning" not in printed.lower()
    return printed

"""Tests every part of docs/android.md, docs/java.md and the Android project that runs without the SDK."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision

import zoo
from devices import APP, JAVA_LIBRARY, ROOT, SAVED, compile_java, output_of, run_java, write_aar
from dragonet import __version__
from dragonet.cli import device_doctor
from pages import blocks
from support import sqnr

FRAMEWORK = "/usr/share/android-framework-res/framework-res.apk"


def run_snippet(members):
    imports = "".join(
        f"import {name}.*;" for name in ("dev.dragonet", "java.io", "java.nio", "java.nio.file", "java.util")
    )
    Path("Snippet.java").write_text(f"{imports} class Snippet {{ {members} }}")
    return run_java(compile_java(Path("classes"), JAVA_LIBRARY, Path("Snippet.java")), "Snippet")


def test_the_five_steps_of_the_android_page_work(dragonet, phone, monkeypatch):
    # torchvision's weights are not on the hub.
    seeded, (pixels,) = zoo.load("deeplabv3_mobilenet_v3_large")
    monkeypatch.setattr(torchvision.models.segmentation, "deeplabv3_mobilenet_v3_large", lambda weights: seeded.model)
    exec(blocks("android.md", "python")[0], {})
    placement = dragonet("inspect", "deeplab.dgn", "--json")["variants"][0]["placement"]
    assert {record["backend"] for record in placement} == {"htp"}

    write_aar(phone.gradles_aar)
    doctor, run = (shlex.split(line)[1:] for line in blocks("android.md", "sh")[1].splitlines())
    # test_device.py runs the doctor's graphs.
    monkeypatch.setattr(device_doctor._Examination, "_try", lambda *_: {"name": "graphs", "ok": True, "detail": ""})
    assert "SM8650" in dragonet(*doctor)
    # The fake QNN library cannot compute this model, so the phone gets a SoC that must use the CPU variant.
    phone.be("SM8550")
    assert "Skipped SM8650" in dragonet(*run)
    dragonet("run", "deeplab.dgn", "photo.jpg", "-o", "here.npz")
    assert sqnr(*(list(np.load(name).values()) for name in ("here.npz", "scores.npz"))) > 90

    assert f'"dev.dragonet:dragonet:{__version__}"' in blocks("android.md", "kotlin")[0]
    pixels.numpy().astype(">f4").tofile("pixels")
    run_snippet(f"""
        static class Assets {{
          static Program load(Object context, String name) {{ return Program.load(new File(name)); }}
        }}
        static float[] step(Object context, float[] pixels) {{ {blocks("android.md", "java")[0]} }}
        public static void main(String[] unused) throws IOException {{
          float[] pixels = new float[3 * 224 * 224];
          ByteBuffer.wrap(Files.readAllBytes(Paths.get("pixels"))).asFloatBuffer().get(pixels);
          ByteBuffer scores = ByteBuffer.allocate(21 * 224 * 224 * 4);
          scores.asFloatBuffer().put(step(null, pixels));
          Files.write(Paths.get("scores"), scores.array());
        }}""")
    with torch.no_grad():
        assert sqnr(seeded(pixels)[0].flatten(), np.fromfile("scores", ">f4").astype(np.float32)) > 90


def test_the_java_pages_example_runs(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAVED / "convnet.dgn", "model.dgn")
    shutil.copy(llama.path, "chat.dgn")
    Path("Example.java").write_text(*blocks("java.md", "java"))
    assert run_java(compile_java(Path("classes"), JAVA_LIBRARY, Path("Example.java")), "Example") == llama.answer


@pytest.mark.parametrize("module", ["app", "library"])
def test_aapt_packages_the_manifest_and_resources(module, tmp_path):
    """The test adds the package's name to the manifest, as Gradle would."""
    folder = ROOT / "android" / module
    (name,) = re.findall(r'namespace = "(.*)"', (folder / "build.gradle.kts").read_text())
    manifest = (folder / "src/main/AndroidManifest.xml").read_text().replace("<manifest", f'<manifest package="{name}"')
    (tmp_path / "AndroidManifest.xml").write_text(manifest)
    settings = ["-M", tmp_path / "AndroidManifest.xml", "-I", FRAMEWORK, "--min-sdk-version", 28, "-J", tmp_path]
    output_of("aapt", "package", *settings, *["-S", APP / "res"] * (module == "app"), "-F", tmp_path / "a.apk")
    packaged = output_of("aapt", "dump", "xmltree", tmp_path / "a.apk", "AndroidManifest.xml")
    if module == "library":
        assert '"libcdsprpc.so"' in packaged
        return
    started = set(re.findall(rf"-n {name}/\.(\w+)", "".join(blocks("android.md", "sh"))))
    sources = {path.stem: path.read_text() for path in (APP / "java/dev/dragonet/app").glob("*.java")}
    activities = {name for name in sources if name.endswith("Activity")}
    assert activities == set(re.findall(r'="\.(\w+)"', packaged))
    assert started and started == set(re.findall(r'name="\.(\w+)"[^>]*exported="true"', manifest))
    assert all(name in packaged for name in re.findall(r"Manifest\.(permission\.\w+)", "".join(sources.values())))
    classes = re.findall(r"class (\w+) \{\s([^}]*)}", (tmp_path / "R.java").read_text().partition("class R {")[2])
    resources = {f"{kind}.{item}" for kind, items in classes for item in re.findall(r"int (\w+)=", items)}
    assert set(re.findall(r"(?<!android\.)\bR\.(\w+\.\w+)", "".join(sources.values()))) <= resources
    # findViewById would give null for a view of another screen.
    layouts = {path.stem: path.read_text() for path in (APP / "res/layout").glob("*.xml")}
    for activity in activities:
        (layout,) = re.findall(r"R\.layout\.(\w+)", sources[activity])
        views = re.findall(r"@\+id/(\w+)", layouts[layout])
        assert set(re.findall(r"R\.id\.(\w+)", sources[activity])) <= set(views)
    extras = set(re.findall(r"--e[si] (\w+)", "".join(blocks("android.md", "sh"))))
    assert extras and extras == set(re.findall(r'Extra\("(\w+)"', sources["BenchmarkActivity"]))

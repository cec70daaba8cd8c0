"""Ordinary files, as people have them. Each gives the clean file's result, or a message that names the cause."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image, ImageOps
from torch import nn

import language_models
from devices import SAVED, built
from dragonet import Error, llm
from dragonet.photos import read_photo
from dragonet.tables import printable
from dragonet.text_files import read_text
from support import NPU, Net, compile_quietly, sqnr

CAT = Path(skimage.data.data_dir) / "chelsea.png"


def pixels(path):
    return read_photo(path, [1, 3, 64, 64], {})


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("crop", [0.95, 1.0])
def test_a_photo_is_prepared_as_timm_prepares_it(mode, crop):
    import timm.data

    settings = {"interpolation": "bicubic", "crop_mode": mode}
    expected = timm.data.create_transform(224, crop_pct=crop, **settings)(Image.open(CAT))
    assert sqnr(expected[None], read_photo(CAT, [1, 3, 224, 224], {"crop": crop, **settings})) > 100


def test_photos_from_cameras_and_editors_give_the_same_pixels(tmp_path):
    cat = Image.open(CAT)
    turned = Image.Exif()
    turned[0x0112] = 6
    cat.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "phone.JPG", exif=turned, quality=95)
    cat.convert("CMYK").save(tmp_path / "print.jpg", quality=95)
    cat.convert("RGBA").save(tmp_path / "alpha.png")
    cat.save(tmp_path / "web.webp", quality=95)
    for path in tmp_path.iterdir():
        assert sqnr(read_photo(CAT, [1, 3, 64, 64], {}), read_photo(path, [1, 3, 64, 64], {})) > 25, path.name
    cat.convert("L").save(tmp_path / "grey.png")
    cat.convert("L").convert("P").save(tmp_path / "palette.gif")
    Image.fromarray(np.asarray(cat.convert("L"), np.uint16) * 257).save(tmp_path / "deep.png")
    for name in ("palette.gif", "deep.png"):
        assert np.array_equal(*(read_photo(tmp_path / each, [1, 3, 64, 64], {}) for each in ("grey.png", name)))


@pytest.mark.parametrize(("suffix", "mode"), [("png", "RGB"), ("tif", "L"), ("tif", "RGBA"), ("tif", "RGB")])
def test_every_exif_orientation_is_applied(suffix, mode, tmp_path):
    for orientation in range(1, 9):
        stored = Image.open(CAT).convert(mode)
        stored.getexif()[0x0112] = orientation
        stored.save(tmp_path / f"stored.{suffix}", exif=stored.getexif())
        ImageOps.exif_transpose(stored).save(tmp_path / "upright.png", exif=b"")
        assert np.array_equal(pixels(tmp_path / f"stored.{suffix}"), pixels(tmp_path / "upright.png")), orientation


def test_a_malformed_exif_tag_does_not_prevent_rotation(tmp_path):
    # The EXIF entries are an orientation, and a resolution that is wrongly stored as text.
    entries = bytes.fromhex("0112 0003 00000001 00030000 011a 0002 00000003 37320000")
    Image.open(CAT).rotate(180).save(
        tmp_path / "odd.jpg", quality=95, exif=b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + entries + bytes(4)
    )
    assert sqnr(pixels(CAT), pixels(tmp_path / "odd.jpg")) > 25


def test_inverted_and_transparent_16_bit_photos_are_read(tmp_path):
    greys = np.uint8([[0, 100], [200, 255]])
    Image.fromarray(greys).save(tmp_path / "clean.png")
    deep = greys.astype(np.uint16) * 257
    Image.fromarray(65535 - deep).save(tmp_path / "negative.tif", tiffinfo={262: 0})
    Image.fromarray(np.where(deep == 65535, 7, deep)).save(tmp_path / "clear.png", transparency=7)
    for name in ("negative.tif", "clear.png"):
        assert np.array_equal(pixels(tmp_path / name), pixels(tmp_path / "clean.png")), name


def test_a_photo_that_cannot_be_read_says_why(tmp_path):
    Image.fromarray(np.ones((4, 4), np.float32)).save(tmp_path / "floats.tif")
    (tmp_path / "cut.png").write_bytes(CAT.read_bytes()[:20000])
    (tmp_path / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(100))
    (tmp_path / "huge.pgm").write_bytes(b"P5 20000 20000 255 ")
    (tmp_path / "empty.jpg").touch()
    causes = {"floats.tif": "float", "cut.png": "cut short", "phone.HEIC": "a HEIC photo", "huge.pgm": "pixels"}
    for name, cause in {**causes, "empty.jpg": "nor a photo"}.items():
        with pytest.raises(Error, match=cause):
            pixels(tmp_path / name)


def test_both_commands_convert_an_array_only_if_its_values_fit(dragonet):
    compile_quietly(Net(lambda x, i: x + i), (torch.ones(2).half(), torch.ones(2).int())).save("m.dgn")
    arrays = {"x": [1.0, 2], "huge": [1.0, 7e4], "bytes": np.uint8([3, 200]), "long": [1, 1 << 40]}
    for name, values in arrays.items():
        np.save(name, values)
    Path("text.npy").write_text("1 2\n")
    for command in ([sys.executable, "-m", "dragonet"], [built("release/dragonet-run")]):

        def run(*names, command=command):
            files = [f"{name}.npy" for name in names]
            return json.loads(subprocess.run([*command, "run", "m.dgn", *files, "--json"], capture_output=True).stdout)

        (output,) = run("x", "bytes")["outputs"]
        assert output.get("values") == [4, 202] or (output["min"], output["max"]) == (4, 202)
        assert "does not fit float16" in run("huge", "bytes")["error"]
        assert "does not fit int32" in run("x", "long")["error"]
        assert "numpy.save" in run("text", "bytes")["error"]


def test_calibrates_on_a_folder_of_photos_and_arrays(dragonet, tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 3)).eval()
    torch.export.save(torch.export.export(module, (torch.randn(1, 3, 16, 16),)), "net.pt2")
    folder = tmp_path / "my photos"
    (folder / "cats").mkdir(parents=True)
    Image.open(CAT).save(folder / "cats/Chelsea.JPG")
    np.save(folder / "unbatched.npy", np.asfortranarray(torch.randn(3, 16, 16).numpy().astype(">f8")))
    np.savez(folder / "call.npz", torch.randn(1, 3, 16, 16).numpy())
    for stray in ("notes.txt", ".DS_Store", "._Chelsea.JPG"):
        (folder / stray).write_text("not a photo")
    options = ["-t", NPU, "--precision", "int8", "--calibration", folder, "--override", "2=w8a16"]
    assert "dB over 3 calibration inputs" in dragonet("compile", "net.pt2", *options, "--min-sqnr", 20)
    variant = dragonet("inspect", "net.dgn", "--json")["variants"][0]
    assert variant["sqnr_db"] > 30 and [record["precision"] for record in variant["placement"]] == ["int8", "w8a16"]
    assert "w8a16" in dragonet("compare", "net.pt2", *options, "--html", "page.html", folder / "call.npz")
    assert "<svg" in Path("page.html").read_text()
    assert "would replace an input" in dragonet("compare", "net.pt2", "--html", "net.pt2", status=1)

    np.save(folder / "wrong.npy", np.zeros((2, 2), np.float32))
    assert "wrong.npy: the calibration's 'input' is torch.float32 [2, 2]" in dragonet(
        "compile", "net.pt2", *options, status=1
    )
    (tmp_path / "empty").mkdir()
    assert "has no photos" in dragonet("compile", "net.pt2", "--calibration", "empty", status=1)


def test_calibration_follows_links_and_an_npzs_names(dragonet, tmp_path, monkeypatch):
    class Model(nn.Linear):
        def forward(self, small, large):
            return super().forward(small) + large

    small, large = torch.randn(9, 8), 100 * torch.randn(9, 8)
    torch.export.save(torch.export.export(Model(8, 8), (small, large)), "m.pt2")
    for folder in ("clean", "elsewhere", "linked"):
        Path(folder).mkdir()
    np.savez("clean/call.npz", small, large)
    np.savez("elsewhere/call.npz", large=large, small=small)
    Path("linked/more").symlink_to("../elsewhere")
    Path("linked/circle").symlink_to(".")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("clean", "linked"):
        dragonet("compile", "~/m.pt2", "--precision=int8", f"--calibration=~/{name}", f"--output=~/{name}.dgn")
    assert Path("clean.dgn").read_bytes() == Path("linked.dgn").read_bytes()


def test_a_wrong_number_of_labels_gives_a_warning(dragonet):
    torch.export.save(torch.export.export(nn.Linear(2, 2), (torch.ones(1, 2),)), "m.pt2")
    Path("labels.txt").write_text("background\ncaf\u00e9\ntea\n", "utf-8")
    assert "has 3 lines" in dragonet("compile", "m.pt2", "--labels=labels.txt")


def test_a_text_reads_right_or_its_encoding_is_named(tmp_path):
    path, text = tmp_path / "labels.txt", "caf\u00e9\ntea\n"
    for encoding, newline in itertools.product(["utf-8", "utf-8-sig"], ["\n", "\r\n", "\r"]):
        path.write_text(text, encoding, newline=newline)
        assert read_text(path) == text
    for content in (text.encode("cp1252"), text.encode("utf-16"), "tea".encode("utf-16-le"), "tea".encode("utf-32-be")):
        path.write_bytes(content)
        with pytest.raises(Error, match=r"encoding of .*labels.txt is not UTF-8"):
            read_text(path)


def test_a_checkpoint_with_boms_and_crlf_compiles_to_the_same_bytes(tmp_path):
    language_models.save_checkpoint(tmp_path / "clean", "llama3")
    llm.compile(tmp_path / "clean", context=8, check=False).save(tmp_path / "clean.dgn")
    folder = shutil.copytree(tmp_path / "clean", tmp_path / "mod\u00e8le")
    for path in [*folder.glob("*.json"), *folder.glob("*.jinja")]:
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    llm.compile(folder, context=8, check=False).save(folder / "m.dgn")
    assert (folder / "m.dgn").read_bytes() == (tmp_path / "clean.dgn").read_bytes()
    with pytest.raises(Error, match=r"cannot read .*corpus"):
        llm.compile(folder, precision="w8a8", calibration="~/texts/no such corpus.txt")


def test_chat_refuses_input_that_is_not_utf8_and_prints_in_any_locale():
    chat = ["chat", SAVED / "llama.dgn", "--temperature=0"]
    environment = {**os.environ, "PYTHONIOENCODING": "ascii:strict"}
    for command in ([sys.executable, "-m", "dragonet"], [built("release/dragonet-run")]):
        clean, *others = (
            subprocess.run([*command, *chat], input=text, capture_output=True, env=environment)
            for text in (b"\xef\xbb\xbf  \r\nthe dragon\r\n", b"caf\xe9\n", "hi\n".encode("utf-16-le"))
        )
        assert clean.returncode == 0 and clean.stdout.endswith((b"\\u0664\n", "\u0664\n".encode()))
        assert all(b"not UTF-8" in result.stderr and result.returncode == 1 for result in others)
    assert printable("\xa0\u200d\u3000\x1b\u202e") == "\xa0\u200d\u3000\\x1b\\u202e"

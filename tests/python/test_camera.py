"""Camera frames in Python, C++, Java and dragonet-run, compared with Pillow, timm and the YUV standards."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from devices import JAVA_LIBRARY, ROOT, built, compile_java, output_of, run_java
from dragonet import Error, camera, compile, load, photos
from pages import blocks, run_commands, run_python
from support import Net

AS_IS = {"mean": 0, "std": 1 / 255, "crop": 1, "crop_mode": "whole"}
ORIENTATIONS = list(itertools.product((0, 90, 180, 270), (False, True)))
SHARES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def copier(shape, photo, dtype=torch.float32, **options):
    return compile(Net(lambda x: x + 0), (torch.rand(shape).to(dtype),), metadata={"photo": photo}, **options)


@pytest.fixture(scope="module")
def as_is():
    """Returns a function that gives a frame's upright RGB pixels."""
    sides = {axis: torch.export.Dim(f"side{axis}", min=1, max=2000) for axis in (1, 2)}
    program = copier((3, 8, 9), AS_IS, dynamic_shapes=((sides,),))
    return lambda frame: np.rint(camera.prepare(program, frame)).transpose(1, 2, 0)


def upright(pixels, rotation, mirrored):
    turned = np.rot90(pixels, -rotation // 90)
    return turned[:, ::-1] if mirrored else turned


def rgb_of(y, u, v, matrix="bt601", range="full"):
    u, v = (plane.repeat(2, 0).repeat(2, 1)[: y.shape[0], : y.shape[1]] - 128.0 for plane in (u, v))
    if range == "limited":
        y, u, v = (y - 16.0) * 255 / 219, u * 255 / 224, v * 255 / 224
    red, blue = SHARES[matrix]
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    return np.rint(np.stack([r, (y - red * r - blue * b) / (1 - red - blue), b], -1).clip(0, 255))


@pytest.mark.parametrize("filter", Image.Resampling, ids=lambda own: own.name)
def test_resizing_gives_pillows_bytes(filter, tmp_path):
    settings = {**AS_IS, "interpolation": filter.name}
    sizes = [(1, 1, 5, 7), (900, 3, 2, 70), (64, 128, 64, 17), (1100, 130, 65, 130)]
    for index, (width, height, wide, high) in enumerate(
        sizes + np.random.default_rng(0).integers(1, 200, (20, 4)).tolist()
    ):
        photo, mode = Image.fromarray(noise(height, width, 3)), ("RGB", "L")[index % 3 == 2]
        photo.save(tmp_path / "photo.ppm")
        result = photos.read_photo(tmp_path / "photo.ppm", [1, len(mode), high, wide], settings)
        expected = np.atleast_3d(photo.convert(mode).resize((wide, high), filter))
        assert np.array_equal(np.rint(result[0]).transpose(1, 2, 0), expected), (width, height, wide, high)


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_a_rotated_frame_is_prepared_as_timm_prepares_the_upright_photo(mode):
    import timm.data

    settings = {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25), "interpolation": "bicubic", "crop_mode": mode}
    program = copier((1, 3, 70, 70), {**settings, "crop": 0.9})
    transform = timm.data.create_transform(70, crop_pct=0.9, **settings)
    for stored in (noise(203, 340, 4)[:, 7:318], noise(31, 50, 4)):
        for rotation, mirrored in ORIENTATIONS:
            expected = transform(Image.fromarray(upright(stored[..., :3], rotation, mirrored)))
            result = camera.prepare(program, camera.Frame(stored, "rgbx", rotation=rotation, mirrored=mirrored))
            np.testing.assert_allclose(result[0], expected, atol=1e-6, rtol=0)


def test_packed_formats_and_alpha_convert_to_rgb(as_is):
    pixels = noise(70, 600, 4)
    rgb, swapped = pixels[..., :3], pixels[..., [2, 1, 0, 3]]
    for frame in [
        (rgb, "rgb"),
        (rgb[..., ::-1], "bgr"),
        (swapped, "bgrx"),
        (list(rgb.transpose(2, 0, 1)), "rgb_planes"),
    ]:
        assert np.array_equal(as_is(camera.Frame(*frame)), rgb), frame[1]
    assert np.array_equal(as_is(camera.Frame(pixels[..., 1], "grey")), pixels[..., [1, 1, 1]])
    on_white = Image.alpha_composite(Image.new("RGBA", (600, 70), "white"), Image.fromarray(pixels)).convert("RGB")
    for frame in [(pixels, "rgba"), (swapped, "bgra")]:
        assert np.array_equal(as_is(camera.Frame(*frame)), on_white)
    grey = camera.prepare(copier((1, 1, 70, 600), AS_IS), camera.Frame(pixels, "rgba"))
    assert np.array_equal(np.rint(grey[0, 0]), on_white.convert("L"))


def test_yuv_follows_the_standards(as_is):
    y, chroma = noise(71, 640)[:, :601], noise(36, 320, 2)[:, :301]
    planes = [y, chroma[..., 1], chroma[..., 0]]
    for (matrix, range), (rotation, mirrored) in zip(
        itertools.product(SHARES, ("full", "limited")), ORIENTATIONS[1:7], strict=True
    ):
        frame = camera.Frame(planes, "yuv420", rotation=rotation, mirrored=mirrored, matrix=matrix, range=range)
        apart = np.abs(as_is(frame) - upright(rgb_of(*planes, matrix, range), rotation, mirrored))
        assert apart.max() <= 1 and apart.mean() < 0.01
    # The default is JPEG's colour space.
    full = [y, *(plane.repeat(2, 0).repeat(2, 1)[:71, :601] for plane in planes[1:])]
    jpeg = Image.merge("YCbCr", [Image.fromarray(plane) for plane in full]).convert("RGB")
    whole = as_is(camera.Frame(planes, "yuv420"))
    assert np.abs(whole - np.asarray(jpeg)).max() <= 1
    # This crop starts at an odd pixel.
    cropped = camera.prepare(copier((3, 71, 71), {**AS_IS, "crop_mode": "center"}), camera.Frame(planes, "yuv420"))
    assert np.array_equal(np.rint(cropped).transpose(1, 2, 0), whole[:, 265:336])


def test_yuv_in_one_buffer_matches_separate_planes(as_is):
    y, u, v = noise(6, 10), *noise(2, 3, 5)
    expected = as_is(camera.Frame([y, u, v], "yuv420"))
    for format, chroma in {
        "nv12": np.stack([u, v], -1),
        "nv21": np.stack([v, u], -1),
        "i420": np.stack([u, v]),
    }.items():
        assert np.array_equal(as_is(camera.Frame(np.concatenate([y, chroma.reshape(3, 10)]), format)), expected)


def test_a_dynamic_input_takes_the_frames_size_within_its_bounds():
    rows, columns = (8 * torch.export.Dim(name, min=2, max=20) for name in ("rows", "columns"))
    program = copier((1, 3, 32, 40), AS_IS, dynamic_shapes=(({2: rows, 3: columns},),))
    for stored, expected in {(48, 64): (48, 64), (50, 70): (48, 72), (400, 800): (80, 160), (4, 8): (16, 32)}.items():
        assert program(camera.prepare(program, camera.Frame(noise(*stored, 3)))).shape[2:] == expected


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_boxes_map_back_to_the_frames_coordinates(mode, tmp_path):
    settings = {"mean": 0, "std": 1, "crop": 1, "crop_mode": mode}
    program = copier((3, 100, 120), settings)
    stored = np.zeros((200, 300), np.uint8)
    stored[60:110, 120:200] = 255

    def box_in(picture):
        return Image.fromarray(picture > picture.max() / 2).getbbox()

    for rotation, mirrored in ORIENTATIONS:
        frame = camera.Frame(stored, "grey", rotation=rotation, mirrored=mirrored)
        found = [box_in(camera.prepare(program, frame)[0])]
        expected = [box_in(upright(stored, rotation, mirrored))]
        np.testing.assert_allclose(camera.map_boxes(program, frame, found), expected, atol=2)
        np.testing.assert_allclose(camera.map_boxes(program, frame, found, as_stored=True), [box_in(stored)], atol=2)
    assert camera.map_boxes(program, frame, [[-900, -900, 900, 900]]).tolist() == [[0, 0, 200, 300]]
    assert camera.map_boxes(program, frame, np.zeros((0, 4))).shape == (0, 4)
    Image.fromarray(stored).save(tmp_path / "photo.png")
    places = {"center": (-15, 0, 150, 100), "squash": (0, 0, 120, 100), "border": (0, 10, 120, 80)}
    assert photos.place_of(tmp_path / "photo.png", [3, 100, 120], settings) == (*places[mode], 300, 200)


def test_fp16_inputs_are_prepared_and_invalid_frames_are_refused():
    frame = camera.Frame(noise(4, 4, 3))
    program = copier((1, 3, 4, 4), {**AS_IS, "std": 1}, torch.float16)
    assert np.array_equal(camera.prepare(program, frame)[0], (frame.pixels / 255).astype(np.float16).transpose(2, 0, 1))
    for wrong, cause in [
        (camera.Frame(noise(4, 4, 3), rotation=45), "0, 90, 180 or 270"),
        (camera.Frame(noise(4, 4, 3), "rgba"), r"takes uint8 of \[rows, columns, 4\]"),
        (camera.Frame(noise(4, 4, 3) / 255), "not float64"),
        (camera.Frame(noise(4, 4, 3), "yuyv"), "no format 'yuyv'"),
        (camera.Frame([noise(4, 4)] * 3, "yuv420"), r"must be \[2, 2\]"),
        (camera.Frame(noise(0, 4, 3)), "no pixels|pixels must be"),
        (camera.Frame(np.zeros((1, (1 << 20) + 1), np.uint8), "grey"), "limits"),
        (noise(4, 4, 3), "must be a dragonet.camera.Frame"),
    ]:
        with pytest.raises(Error, match=cause):
            camera.prepare(program, wrong)
    for photo in ({"std": 0}, {"mean": [1, 2]}, {"crop": 0}, {"crop_mode": "left"}, {"interpolation": 3}, "imagenet"):
        with pytest.raises(Error, match=r"metadata\['photo'\] is not like"):
            photos.read_photo(Path("unread.png"), [1, 3, 4, 4], photo)


@pytest.fixture
def page(dragonet, as_is):
    """Writes the page's model and an NV21 frame. Returns the scores that `dragonet run` gives for the upright photo."""
    example = run_python(*blocks("camera.md", "python"))
    nv21, scores = example["nv21"], example["scores"]
    np.pad(nv21, ((0, 0), (0, 64))).ravel()[:-64].tofile("padded.yuv")
    Image.fromarray(as_is(camera.Frame(nv21, "nv21", rotation=90)).astype(np.uint8)).save("photo.png")
    dragonet("run", "model.dgn", "photo.png", "-o", "expected.npy")
    assert np.array_equal(scores, np.load("expected.npy"))
    return scores[0]


def test_the_runner_prepares_frames_as_python_does(dragonet, page):
    def run(*arguments):
        output_of(built("release/dragonet-run"), "run", "model.dgn", *arguments, "--output", "results")
        return np.load("results/output_0.npy")[0]

    run_commands(dragonet, *blocks("camera.md", "sh"))
    assert np.array_equal(np.load("results/output_0.npy")[0], page)
    assert np.array_equal(run("padded.yuv", "--frame=nv21:640x480", "--row-stride=704", "--rotation=90"), page)
    ImageOps.mirror(Image.open("photo.png")).save("mirrored.ppm")
    assert np.array_equal(run("mirrored.ppm", "--mirrored", "true"), page)
    Path("deep.pgm").write_bytes(b"P5 # a comment\n9 7\n1023\n" + (noise(7, 9).astype(int) * 4).astype(">u2").tobytes())
    Path("shallow.ppm").write_bytes(b"P6\r\n9 7 15\n" + (noise(7, 9, 3) // 16).tobytes())
    for name in ("deep.pgm", "shallow.ppm"):
        dragonet("run", "model.dgn", name, "-o", "expected.npy")
        assert np.array_equal(run(name), np.load("expected.npy")[0]), name
    Path("cut.ppm").write_bytes(Path("mirrored.ppm").read_bytes()[:-1])
    for arguments, cause in [
        (["cut.ppm"], "truncated"),
        (["frame.yuv", "--frame=nv21:640x482"], "plane has"),
        (["padded.yuv", "--frame=nv21:640x480"], "more than one frame"),
        (["frame.yuv", "--frame=nv21"], "a format and a size"),
        (["frame.yuv", "--frame=nv21:640x480", "--rotation=45"], "0, 90, 180 or 270"),
    ]:
        printed = output_of(built("release/dragonet-run"), "run", "model.dgn", *arguments, status=1)
        assert cause in printed


def test_cpp_prepares_frames_as_python_does(page):
    Path("main.cpp").write_text(f"""
        #include <cstdio>
        #include "dragonet/dragonet.hpp"
        int main() {{
          const dragonet::api::Program program("model.dgn");
          dragonet::api::Session session(program);
          const int width = 640, height = 480, row_stride = 704;
          std::vector<unsigned char> pixels(720 * row_stride - 64);
          if (std::fread(pixels.data(), pixels.size(), 1, std::fopen("padded.yuv", "rb")) != 1) return 1;
          std::vector<float> scores(10);
          {blocks("camera.md", "cpp")[0]}
          std::fwrite(scores.data(), sizeof(float), scores.size(), std::fopen("scores", "wb"));
          const auto attempt = [&](dragonet_frame own, size_t floats) {{
            std::vector<float> room(floats);
            try {{
              program.prepare(own, room);
            }} catch (const dragonet::api::Error& error) {{
              std::puts(error.what());
            }}
          }};
          attempt(frame, memory.size() - 1);
          frame.planes[0].bytes -= 1;
          attempt(frame, memory.size());
          frame.planes[0].row_stride = 639;
          attempt(frame, memory.size());
          frame.format = 12;
          attempt(frame, memory.size());
        }}""")
    folder = built("release/libdragonet.so").parent
    flags = ["-std=c++17", "-Wall", "-Werror", f"-I{ROOT / 'include'}", f"-L{folder}", f"-Wl,-rpath,{folder}"]
    output_of("c++", "main.cpp", *flags, "-ldragonet", "-o", "main")
    causes = ["needs 602112 bytes", "U plane has", "row stride of 639", "no pixel format 12"]
    assert all(cause in line for cause, line in zip(causes, output_of("./main").splitlines(), strict=True))
    assert np.array_equal(np.fromfile("scores", np.float32), page)


def test_java_prepares_frames_as_python_does(page):
    np.asarray(Image.open("photo.png").convert("RGBA"))[..., [3, 0, 1, 2]].tofile("colours")
    Path("Snippet.java").write_text(f"""
        import dev.dragonet.*; import java.io.*; import java.nio.*; import java.nio.file.*; import java.util.*;
        class Snippet {{
          static class Image {{
            final ByteBuffer all;
            Image(byte[] bytes) {{ all = ByteBuffer.allocateDirect(bytes.length).put(bytes); }}
            class Plane {{
              final int start;
              Plane(int start) {{ this.start = start; }}
              ByteBuffer getBuffer() {{ ByteBuffer own = all.duplicate(); own.position(start); return own; }}
              int getRowStride() {{ return 704; }}
              int getPixelStride() {{ return start == 0 ? 1 : 2; }}
            }}
            Plane[] getPlanes() {{
              return new Plane[] {{new Plane(0), new Plane(704 * 480 + 1), new Plane(704 * 480)}};
            }}
            int getWidth() {{ return 640; }}
            int getHeight() {{ return 480; }}
          }}
          static void show(float[] values) {{ System.out.println(Arrays.toString(values)); }}
          public static void main(String[] unused) throws IOException {{
            Program program = Program.load(new File("model.dgn"));
            byte[] bytes = Files.readAllBytes(Paths.get("padded.yuv"));
            Image image = new Image(bytes);
            Tensor input = null;
            int rotationDegrees = 90;
            {blocks("camera.md", "java")[0]}
            show(scores);
            int[] colours = new int[480 * 640];
            ByteBuffer.wrap(Files.readAllBytes(Paths.get("colours"))).asIntBuffer().get(colours);
            Frame onHeap = Frame.of(Frame.Format.NV21, ByteBuffer.wrap(bytes), 640, 480, 704).rotated(90);
            show(program.run(program.prepare(onHeap)).get(0).toFloatArray());
            show(program.run(program.prepare(Frame.argb(colours, 480, 640))).get(0).toFloatArray());
            Frame video = onHeap.mirrored(true).colours(Frame.YuvMatrix.BT709, Frame.YuvRange.LIMITED);
            show(program.run(program.prepare(video)).get(0).toFloatArray());
            show(program.mapBoxes(video, new float[] {{1, 2, 30, 40}}, Frame.Coordinates.STORED, "forward", 0));
            System.out.println(program.prepare(frame, input) == input);
            try {{
              program.prepare(Frame.argb(colours, 481, 640));
            }} catch (DragonetException failure) {{
              System.out.println(failure.getMessage().contains("buffer has 1228800 bytes"));
            }}
          }}
        }}""")
    printed = run_java(compile_java(Path("classes"), JAVA_LIBRARY, Path("Snippet.java")), "Snippet")
    *same, video_scores, boxes, is_reused, is_refused = map(json.loads, printed.splitlines())
    assert np.array_equal(np.float32(same), [page] * 3) and is_reused and is_refused
    program, nv21 = load("model.dgn"), np.fromfile("frame.yuv", np.uint8).reshape(-1, 640)
    video = camera.Frame(nv21, "nv21", rotation=90, mirrored=True, matrix="bt709", range="limited")
    assert np.array_equal(np.float32(video_scores), program(camera.prepare(program, video))[0])
    assert np.array_equal(np.float32(boxes), camera.map_boxes(program, video, [1, 2, 30, 40], as_stored=True))

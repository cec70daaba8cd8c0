"""torchvision's detectors and their operators, against eager PyTorch on images other than the example."""

import functools
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision import ops
from torchvision.ops import batched_nms

import detectors
from detectors import agreement, blank, scene
from devices import JAVA_LIBRARY, ROOT, built, compile_java, output_of, run_java
from dragonet import Error, FallbackWarning
from dragonet.frontends.torch.converters import CONVERTERS
from pages import blocks, run_commands, run_python
from support import NPU, Net, assert_agrees, compile_quietly, sqnr

tiny = functools.cache(detectors.tiny)
sweep = functools.partial(pytest.param, marks=pytest.mark.sweep)


@functools.cache
def compiled(kind, target):
    """Compiles a detector from an example image that has no detections."""
    model = tiny(kind)
    return compile_quietly(model, ([blank(model, scene(0))],), target=target, metadata={"labels": list("-abc")})


def both_results(program, model, images):
    with torch.no_grad():
        return [[run([image])[0] for image in images] for run in (model, program)]


def assert_layers_on_npu(program):
    layers = [own for own in program.placement if own.op in ("conv", "conv_transpose", "linear")]
    assert layers and all(own.backend != "cpu" for own in layers)


def random_boxes(count, size=20.0):
    corners = torch.rand(count, 2) * size
    return torch.cat([corners, corners + torch.rand(count, 2) * size / 2], 1)


def test_nms_keeps_the_boxes_that_torchvision_keeps():
    def candidates(count):
        # Some boxes have no area. Scores tie, except beyond 1,000 boxes, where torchvision orders ties freely.
        boxes = random_boxes(count)
        boxes[::7, 2] = boxes[::7, 0]
        return boxes, (torch.randperm(count) % (count if count > 1000 else 10)).float(), torch.randint(3, (count,))

    model = Net(lambda b, s, c: (ops.nms(b, s, 0.3), ops.nms(b.double(), s.double(), 0.0), batched_nms(b, s, c, 0.3)))
    rows = {0: torch.export.Dim("rows")}
    program = compile_quietly(model, candidates(9), dynamic_shapes=((rows, rows, rows),))
    assert_agrees(program, model, [candidates(count) for count in (0, 1, 50, 1200)])


def test_regions_are_pooled_as_in_torchvision():
    def pool(images, regions):
        settings = [(scale, samples, aligned) for scale, samples in ((1.0, -1), (0.5, 2)) for aligned in (False, True)]
        return [ops.roi_align(images, regions, (2, 3), *own) for own in settings], ops.roi_pool(images, regions, 3, 0.7)

    def call(size):
        boxes = random_boxes(30, size) - size / 4
        boxes[0, 2:] = boxes[0, :2]
        return torch.randn(2, 11, 9, 12), torch.cat([torch.randint(2, (30, 1)), boxes], 1)

    model = Net(pool)
    program = compile_quietly(model, call(10))
    assert_agrees(program, model, [call(size) for size in (1, 12, 200)])
    images, regions = call(10)
    regions[:, 1:] = torch.tensor([-1e9, -1e9, 1e9, 1e9])
    assert program(images, regions)[0][0].abs().max() < 1e-6
    regions[3, 0] = 2
    with pytest.raises(Error, match="region 3 names none of the 2 images"):
        program(images, regions)


@pytest.mark.parametrize("kind", ["ssd", "rcnn", "mask_rcnn", *map(sweep, ["retinanet", "fcos", "keypoint_rcnn"])])
def test_a_detector_is_right_with_many_detections_and_with_none(kind):
    model = tiny(kind)
    expected, actual = both_results(compiled(kind, "cpu"), model, [scene(1), blank(model, scene(0)), scene(2)])
    assert [len(own["boxes"]) > 5 for own in expected] == [True, False, True] and not len(expected[1]["boxes"])
    assert sqnr(expected, actual) > 70


@pytest.mark.parametrize("kind", ["ssd", *map(sweep, ["retinanet", "rcnn", "fcos", "mask_rcnn", "keypoint_rcnn"])])
def test_every_layer_runs_on_the_npu(kind):
    model, program = tiny(kind), compiled(kind, NPU)
    assert_layers_on_npu(program)
    expected, actual = both_results(program, model, [scene(1), scene(2), scene(3), blank(model, scene(0))])
    found = agreement(expected, actual)
    assert found.share > 0.9 and found.pixels < 0.1 and found.score < 0.005
    assert sqnr(expected[-1], actual[-1]) > 70


@pytest.mark.parametrize(
    ("kind", "target"), [("ssd", NPU), sweep("rcnn", NPU), sweep("mask_rcnn", NPU), sweep("rcnn", "cpu")]
)
def test_a_detector_in_int8_finds_the_same_objects(kind, target):
    model = tiny(kind)
    calibration = [([image],) for image in (blank(model, scene(0)), *map(scene, range(10, 17)))]
    program = compile_quietly(model, ([scene(0)],), target=target, precision="int8", calibration=calibration)
    assert all(own.precision == "int8" for own in program.placement if own.op in ("conv", "linear"))
    if target == NPU:
        assert_layers_on_npu(program)
    found = agreement(*both_results(program, model, [scene(1), scene(2), scene(3), blank(model, scene(0))]))
    assert found.share > 0.6 and found.pixels < 0.5 and found.score < 0.03


def picker(layer):
    def pick(m, x):
        scores = m.layer(x).sigmoid().flatten()
        return scores[scores > 0.5]

    return Net(pick, layer=layer)


def test_scores_that_tie_at_a_threshold_do_not_fail_the_check():
    layer = nn.Linear(64, 256, bias=False)
    layer.weight.data *= 1e-6
    program = compile_quietly(picker(layer), (torch.randn(32, 64),), target=["cpu", NPU])
    assert program(torch.zeros(32, 64)).shape == (0,)


@pytest.mark.parametrize("target", ["cpu", NPU])
def test_a_wrong_layer_is_found_though_nothing_is_selected(target, monkeypatch):
    layer = nn.Linear(8, 16)
    nn.init.constant_(layer.bias, -6)
    right = CONVERTERS["aten::linear"]
    monkeypatch.setitem(CONVERTERS, "aten::linear", lambda g, x, *rest: right(g, x * 0.9, *rest))
    with pytest.raises(Error, match=r"operand of gt .* differs from PyTorch's"):
        compile_quietly(picker(layer), (torch.randn(4, 8),), target=target)


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["ssd", "mask_rcnn"])
def test_a_detector_takes_several_images_in_listed_sizes(kind):
    model = tiny(kind)
    sizes = [[(48, 64), (70, 40)], [(30, 30), (30, 90)]]
    program = compile_quietly(model, shapes=[([scene(0, *size) for size in own],) for own in sizes])
    assert_agrees(program, model, [([scene(5, *size) for size in own],) for own in sizes], least=70)
    with pytest.raises(Error, match="add these to `shapes`"):
        program([scene(0), scene(0)])


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["ssd", "fcos", "mask_rcnn"])
def test_a_detector_takes_images_of_any_size(kind):
    model, free = tiny(kind), torch.export.Dim.DYNAMIC
    program = compile_quietly(model, ([scene(0)],), dynamic_shapes=([{1: free, 2: free}],))
    assert_agrees(program, model, [([scene(1, *size)],) for size in ((48, 64), (90, 33), (64, 64))], least=70)


def test_the_command_shows_boxes_in_the_photos_own_pixels(dragonet):
    model = tiny("ssd")
    compiled("ssd", "cpu").save("ssd.dgn")
    photo = Image.fromarray((scene(1, 144, 320) * 255).byte().permute(1, 2, 0).numpy())
    photo.save("photo.png")
    pixels = torch.tensor(np.array(photo.resize((64, 48), Image.Resampling.BILINEAR))).permute(2, 0, 1) / 255
    with torch.no_grad():
        expected = model([pixels])[0]
    found = dragonet("run", "ssd.dgn", "photo.png", "--json")["detections"][0]["found"]
    assert [own["label"] for own in found] == ["-abc"[label] for label in expected["labels"]]
    assert sqnr(expected["boxes"] * torch.tensor([5, 3, 5, 3]), torch.tensor([own["box"] for own in found])) > 60
    shown = dragonet("run", "ssd.dgn", "photo.png", "--top", 2)
    assert f"{len(found)} detections, in the photo's pixels" in shown and f"and {len(found) - 2} more" in shown
    np.save("blank.npy", blank(model, pixels).numpy())
    assert "blank.npy: no detections" in dragonet("run", "ssd.dgn", "blank.npy")


def test_the_detection_pages_examples_run(dragonet, monkeypatch):
    name = "fasterrcnn_mobilenet_v3_large_320_fpn"
    monkeypatch.setattr(torchvision.models.detection, name, lambda weights: tiny("rcnn"))
    saving, running = blocks("detection.md", "sh")
    run_commands(dragonet, saving)
    # The tiny model needs a small scene in place of the page's photo.
    Image.fromarray((scene(1) * 255).byte().permute(1, 2, 0).numpy()).save(Path("cat.jpg").resolve(strict=True), "PNG")
    with pytest.warns(FallbackWarning, match="depends on the data"):
        result = run_python(*blocks("detection.md", "python"))
    assert_layers_on_npu(result["program"])
    assert agreement(tiny("rcnn")([result["image"]]), [result["found"]]).share > 0.85
    Image.fromarray((scene(2, 90, 100) * 255).byte().permute(1, 2, 0).numpy()).save("cat.jpg")
    assert "person" in run_commands(dragonet, running)[0]


def test_cpp_java_and_the_runner_take_any_number_of_detections(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = tiny("rcnn")
    compiled("rcnn", "cpu").save("detector.dgn")
    Path("app.cpp").write_text(f"""#include <cstdio>
        #include <dragonet/dragonet.hpp>
        int main() {{
          std::vector<float> pixels(3 * 48 * 64);
          if (std::fread(pixels.data(), 4, pixels.size(), stdin) != pixels.size()) return 1;
          {blocks("detection.md", "cpp")[0]}
          for (int64_t i = 0; i < count; ++i) std::printf("%d ", static_cast<int>(labels[i]));
        }}""")
    library = built("release")
    output_of("g++", "-std=c++17", "app.cpp", f"-I{ROOT}/include", f"-L{library}", "-ldragonet", "-o", "app")
    Path("App.java").write_text("""import dev.dragonet.*; import java.nio.file.*;
        class App { public static void main(String[] unused) throws Exception {
          try (Program program = Program.load(new java.io.File("detector.dgn"))) {
            Tensor image = program.getMethod("forward").getInputs().get(0).allocate();
            image.getBuffer().put(Files.readAllBytes(Paths.get("image.raw")));
            for (long label : program.run(image).get(1).toLongArray()) System.out.print(label + " ");
          } } }""")
    classes = compile_java(Path("classes"), JAVA_LIBRARY, Path("App.java"))
    for image in (scene(1), blank(model, scene(1))):
        labels = model([image])[0]["labels"].tolist()
        image.numpy().tofile("image.raw")
        with Path("image.raw").open("rb") as file:
            in_cpp = output_of("./app", stdin=file, env={"LD_LIBRARY_PATH": str(library)})
        assert in_cpp == run_java(classes, "App") == "".join(f"{label} " for label in labels)
        np.save("image.npy", image.numpy())
        output_of(library / "dragonet-run", "run", "detector.dgn", "image.npy", "--output", "results")
        assert np.load("results/output_1.npy").tolist() == labels


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["cpu", NPU])
@pytest.mark.parametrize(
    "name",
    [
        *("ssd300_vgg16", "ssdlite320_mobilenet_v3_large", "retinanet_resnet50_fpn", "fcos_resnet50_fpn"),
        *("fasterrcnn_mobilenet_v3_large_fpn", "fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn"),
        "keypointrcnn_resnet50_fpn",
    ],
)
def test_torchvisions_stock_detectors_agree_with_eager(name, target):
    options = {} if name.startswith("ssd") else {"min_size": 96, "max_size": 128}
    if "rcnn" in name:
        options |= {"rpn_post_nms_top_n_test": 50, "box_detections_per_img": 4, "box_score_thresh": 0.001}
    model = detectors.stock(name, scene(0, 96, 128), **options)
    program = compile_quietly(model, ([scene(0, 96, 128)],), target=target)
    expected, actual = both_results(program, model, [scene(1, 96, 128)])
    assert len(expected[0]["boxes"]) and agreement(expected, actual).share > (0.99 if target == "cpu" else 0.7)
    moved = [own.module for own in program.placement if own.op == "conv" and "loses its result's digits" in own.reason]
    if moved == ["head.classification_head.cls_logits"]:
        pytest.xfail("with these seeded weights, one level's class logits need fp32")
    if target == NPU:
        assert_layers_on_npu(program)

"""ONNX files through `compile`, `compare` and the commands. The right results are ONNX Runtime's."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from dragonet import CompileWarning, Error, compare, compile, load
from dragonet.frontends.onnx.nodes import CONVERTERS
from onnx_models import assert_like_onnx_runtime, compiled_like_onnx_runtime, ints, noise, operators, session, write
from pages import blocks, run_commands, run_python

NET = """(float[{batch},3,8,8] image) => (float[{batch},4] scores) {{
    ["/stem/Conv"] c = Conv<pads=[1,1,1,1]>(image, filters, bias) ["/stem/Relu"] r = Relu(c)
    p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r) f = Flatten(p)
    ["/head/Gemm"] scores = Gemm<transB=1>(f, matrix) }}"""
WEIGHTS = {"filters": noise(8, 3, 3, 3) / 4, "bias": noise(8), "matrix": noise(4, 128) / 8}
PAIR = """(float[n,4] "a.0", float[n,4] b) => (float sum, float "other:0") {
    sum = Add("a.0", b) "other:0" = Sub("a.0", b) }"""
IMAGES = [(noise(1, 3, 8, 8),) for _ in range(24)]


@pytest.fixture
def net(tmp_path):
    return write(tmp_path, NET.format(batch=1), **WEIGHTS)


@pytest.fixture
def free(tmp_path):
    return write(tmp_path, NET.format(batch="batch"), name="free.onnx", **WEIGHTS)


def test_fixed_shapes_need_no_example_and_free_axes_are_named(net, free):
    assert_like_onnx_runtime(compile(net), net, IMAGES[:2])
    with pytest.raises(Error, match=r"free axes: image \[batch, 3, 8, 8\]"):
        compile(free)


def test_inputs_go_by_position_or_name_and_keep_their_names(tmp_path):
    path, a, b = write(tmp_path, PAIR), noise(2, 4), noise(2, 4)
    for args, kwargs in (((a, b), None), ({"b": b, "a.0": a}, None), (torch.tensor(a), {"b": torch.tensor(b)})):
        compile(path, args, kwargs).save(tmp_path / "model.dgn")
        program = load(tmp_path / "model.dgn")
        result = program(**{"b": b[:1], "a.0": a[:1]})
        np.testing.assert_array_equal([result.sum, result[1]], [a[:1] + b[:1], a[:1] - b[:1]])
    assert [port["name"] for port in program.executable.description.fields["methods"][0]["outputs"]] == [
        "sum",
        "other:0",
    ]
    with pytest.raises(Error, match="requires these axes to vary together"):
        program(a, noise(3, 4))
    with pytest.raises(Error, match=r"'b' is float64 \[2, 4\], but the model takes float32 \[n, 4\]"):
        compile(path, (a, b.astype(float)))
    with pytest.raises(Error, match="'b' is missing"):
        compile(path, (a,))


def test_dynamic_shapes_bound_or_fix_the_free_axes(free):
    bounded = compiled_like_onnx_runtime(
        free, IMAGES[0], (noise(4, 3, 8, 8),), dynamic_shapes={"image": {0: torch.export.Dim("batch", max=4)}}
    )
    for program in (bounded, compile(free, IMAGES[0], dynamic_shapes=(None,))):
        with pytest.raises(Error, match="has shape"):
            program(noise(5, 3, 8, 8))
    with pytest.raises(Error, match="the file fixes it"):
        compile(free, IMAGES[0], dynamic_shapes=({1: torch.export.Dim("c")},))


def test_the_npu_takes_the_listed_shapes_and_the_cpu_any(free):
    calls = [IMAGES[0], (noise(2, 3, 8, 8),)]
    compile(free, target=["SM8650", "cpu"], shapes=calls, fallback=False).save(free.with_suffix(".dgn"))
    assert_like_onnx_runtime(load(free.with_suffix(".dgn"), target="cpu"), free, [(noise(3, 3, 8, 8),)])
    program = load(free.with_suffix(".dgn"), target="SM8650")
    assert_like_onnx_runtime(program, free, calls, decibels=45)
    assert {record.module for record in program.placement} >= {"/stem/Conv", "/head/Gemm"}


def test_calibration_and_overrides_go_by_the_files_names(net):
    calibration = [{"image": image} for (image,) in IMAGES]
    program = compile(net, precision="int8", calibration=calibration, precision_overrides={"/head/*": "fp32"})
    precisions = {record.module: record.precision for record in program.placement}
    assert (precisions["/stem/Conv"], precisions["/head/Gemm"]) == ("int8", "fp32")
    assert_like_onnx_runtime(program, net, [(noise(1, 3, 8, 8),)], decibels=25)


class Reader:
    def __init__(self):
        self.calls = iter({"image": image} for (image,) in IMAGES)

    def get_next(self):
        return next(self.calls, None)


def test_weights_with_a_zero_point_stay_on_integers_on_the_npu(tmp_path):
    from onnxruntime import quantization

    net = write(tmp_path, NET.format(batch=1), **{**WEIGHTS, "filters": WEIGHTS["filters"] + 0.2})
    path, unsigned = tmp_path / "quantized.onnx", quantization.QuantType.QUInt8
    quantization.quantize_static(net, path, Reader(), activation_type=unsigned, weight_type=unsigned)
    compiled_like_onnx_runtime(path, *IMAGES[:4], decibels=45)
    with pytest.warns(CompileWarning, match="zero points"):
        program = compiled_like_onnx_runtime(path, *IMAGES[:4], target="SM8650", fallback=False, decibels=33)
    assert [record.precision for record in program.placement if record.op in ("conv", "linear")] == ["int8"] * 2


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantized_model_keeps_its_scales(form, net, tmp_path):
    from onnxruntime import quantization

    path, kinds = tmp_path / "quantized.onnx", quantization.QuantType
    settings = {"per_channel": True, "reduce_range": True, "activation_type": kinds.QUInt8, "weight_type": kinds.QInt8}
    quantization.quantize_static(net, path, Reader(), quantization.QuantFormat[form], **settings)
    for target, decibels in (("cpu", 45), ("SM8650", 35)):
        program = compiled_like_onnx_runtime(path, *IMAGES[:4], target=target, fallback=False, decibels=decibels)
        assert [record.precision for record in program.placement if record.op in ("conv", "linear")] == ["int8"] * 2


@pytest.mark.filterwarnings("error::dragonet.AccuracyWarning")
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_relu_folded_into_a_quantization_range_is_not_counted_as_error(form, tmp_path):
    from onnxruntime import quantization

    text = """(float[1,3,8,8] image) => (float[1,8,16,16] y) {
        c = Conv<pads=[1,1,1,1]>(image, filters, bias) r = Relu(c) u = Resize(r, , scales)
        a, b = Split<axis=1>(u) j = Concat<axis=1>(b, a) y = Conv(j, mix) }"""
    weights = {"filters": WEIGHTS["filters"], "bias": np.full(8, -1, np.float32), "mix": noise(8, 8, 1, 1)}
    net, path = write(tmp_path, text, **weights, scales=np.float32([1, 1, 2, 2])), tmp_path / "quantized.onnx"
    settings = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    quantization.quantize_static(net, path, Reader(), quantization.QuantFormat[form], **settings)
    assert "Relu" not in [node.op_type for node in onnx.load(path).graph.node]
    for target in ("cpu", "SM8650"):
        compiled_like_onnx_runtime(path, *IMAGES[:3], target=target, fallback=False, decibels=30)


def test_an_fp16_model_keeps_its_input_and_output_dtypes(tmp_path):
    weights = {name: array.astype(np.float16) for name, array in WEIGHTS.items()}
    path = write(tmp_path, NET.format(batch=1).replace("float", "float16"), **weights)
    compiled_like_onnx_runtime(path, *((image.astype(np.float16),) for (image,) in IMAGES[:2]), decibels=55)


def test_a_shape_input_may_vary_and_an_axes_input_is_fixed(tmp_path):
    path, x = write(tmp_path, "(float[2,3,4] x, int64[2] s) => (float y) { y = Reshape(x, s) }"), noise(2, 3, 4)
    compiled_like_onnx_runtime(path, (x, ints(6, 4)), (x, ints(-1, 8)), (x, ints(0, -1)))
    path = write(tmp_path, "(float[2,3,4] x, int64[1] axes) => (float y) { y = ReduceSum(x, axes) }")
    with pytest.raises(Error, match="the example must be a real one"):
        compile(path)
    with pytest.warns(CompileWarning, match=r"fixed at \[2\]"):
        program = compiled_like_onnx_runtime(path, (x, ints(2)))
    with pytest.raises(Error, match=r"axes of ReduceSum_0 was fixed at \[2\]"):
        program(x, ints(1))


def test_arithmetic_on_fixed_shapes_is_folded_away(tmp_path):
    text = """(float[2,6] x) => (float y) { s = Shape(x) n = ReduceProd(s) d = Div(n, three)
        t = Concat<axis=0>(three, d) r = Reshape(x, t) y = Relu(r) }"""
    assert operators(compiled_like_onnx_runtime(write(tmp_path, text, three=ints(3)), (noise(2, 6),))) == [
        "reshape",
        "relu",
    ]


@pytest.mark.parametrize("opset", [6, 9, 11, 12, 13, 21])
def test_each_opset_keeps_its_meaning(opset, tmp_path):
    text = "(float[2,3,4] x) => (float[2,3,4] y) { a = Softmax<axis=1>(x) y = Relu(a) }"
    x = noise(2, 3, 4)
    rows = torch.tensor(x) if opset >= 13 else torch.tensor(x).flatten(1)
    torch.testing.assert_close(compile(write(tmp_path, text, opset))(torch.tensor(x)), rows.softmax(1).reshape(x.shape))


def test_local_functions_are_inlined(tmp_path):
    text = """(float[n] x) => (float y) { a = local.Leak<slope=0.3>(x) y = local.Leak<slope=0.5>(a) }
        <domain: "local", opset_import: ["": 17]> Leak <slope> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }"""
    compiled_like_onnx_runtime(write(tmp_path, text), (noise(5),), (noise(9),))


def test_a_translation_that_disagrees_is_refused(net, monkeypatch):
    monkeypatch.setitem(CONVERTERS, "Relu", lambda g, node, x: x.apply("abs"))
    for target in ("cpu", "SM8650"):
        with pytest.raises(Error, match="'scores' of forward differs from ONNX Runtime's"):
            compile(net, target=target)
    assert compare(net, IMAGES[0]).first_divergence.module == "/stem/Relu"


def test_all_unsupported_operators_are_listed_at_once(tmp_path):
    text = """(float[2,2] x, bool c) => (float y) { a = Det(x) b = local.Mystery(a) unused = local.Unused(x)
        y = If(c) <then_branch = t () => (float o) { o = local.Inner(b) },
                   else_branch = e () => (float o) { o = Det(x) }> }"""
    with pytest.raises(
        Error, match=r"Det, in Det_0, Det_0\n  local.Mystery, in Mystery_1\n  local.Inner, in Inner_0\nExport"
    ):
        compile(write(tmp_path, text))


@pytest.fixture
def split(net, tmp_path):
    path = tmp_path / "folder/model.onnx"
    path.parent.mkdir()
    onnx.save(onnx.load(net), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_external_data_is_read_and_never_overwritten(split, net, tmp_path, dragonet):
    program = compile(split)
    assert_like_onnx_runtime(program, net, IMAGES[:1])
    with pytest.raises(Error, match=r"weights\.bin"):
        program.save(split.parent / "weights.bin")
    assert "weights.bin" in dragonet("compile", split, "-o", split.parent / "weights.bin", status=1)
    # Hugging Face's cache links both files into one other folder.
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(split.parent / name)
    assert_like_onnx_runtime(compile(tmp_path / "snapshot/model.onnx"), net, IMAGES[:1])


def test_external_data_must_be_whole_and_inside_the_folder(split, tmp_path):
    data, outside = split.parent / "weights.bin", tmp_path / "weights.bin"
    shutil.copy(data, outside)
    for contents, cause in (
        (data.read_bytes()[:99], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
    ):
        data.write_bytes(contents)
        with pytest.raises(Error, match=cause):
            compile(split)
    data.unlink()
    with pytest.raises(Error, match="is missing"):
        compile(split)
    data.symlink_to(outside)
    model = onnx.load(split, load_external_data=False)
    for location in ("weights.bin", "../weights.bin", str(outside)):
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        split.write_bytes(model.SerializeToString())
        with pytest.raises(Error, match="outside the model's folder"):
            compile(split)


def test_a_damaged_file_is_reported_as_damaged(net):
    whole = net.read_bytes()
    net.write_bytes(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    with pytest.raises(Error, match="Git LFS pointer"):
        compile(net)
    for contents in (
        b"<!DOCTYPE html>",
        whole.replace(b"MaxPool", b"Max\xffool"),
        *(whole[:length] for length in range(0, len(whole) - 60, 97)),
    ):
        net.write_bytes(contents)
        with pytest.raises(Error, match="cut short or damaged"):
            compile(net)


def test_compare_names_the_files_nodes(net):
    result = compare(net, IMAGES[0], target="SM8650")
    assert result.agrees
    assert [(layer.module, layer.op) for layer in result.layers][:2] == [("/stem/Conv", "Conv"), ("/stem/Relu", "Relu")]
    assert all(40 < layer.sqnr_db < 90 for layer in result.layers)
    assert "/head/Gemm" in str(compare(net, IMAGES[0], precision="int8", calibration=IMAGES))


def test_the_commands_take_a_file(dragonet, net, free):
    x = noise(3, 3, 8, 8)
    np.save("x.npy", x)
    Path("calls").mkdir()
    for i, (image,) in enumerate(IMAGES):
        np.savez(f"calls/{i}.npz", image=image)
    assert "checked against ONNX Runtime" in dragonet("compile", net)
    for command in ("inspect", "profile", "compare"):
        assert "Conv" in dragonet(command, net, *["--all"] * (command == "inspect"))
    dragonet("bench", free, "x.npy", "--runs", 1)
    dragonet("run", free, "x.npy", "-o", "y.npz")
    np.testing.assert_allclose(np.load("y.npz")["scores"], session(free).run(None, {"image": x})[0], atol=1e-5)
    assert "--shape" in dragonet("compile", free, status=1)
    assert "not an input or a dynamic axis" in dragonet("compile", free, "--shape", "n=1", status=1)
    report = dragonet("compile", free, "-t", "SM8650", "--shape", "batch=1", "--shape", "image=2x3x8x8", "--json")
    assert report["variants"][0]["shapes"] == [[[1, 3, 8, 8]], [[2, 3, 8, 8]]]
    dragonet("compile", free, "--example", "x.npy")
    assert "24 calibration inputs" in dragonet("compile", free, "--precision", "int8", "--calibration", "calls")
    assert "No layer falls" in dragonet("compare", free, "free.dgn", "x.npy", "--min-sqnr", 15)


def test_the_onnx_runtime_pages_examples_run(dragonet, free):
    shutil.copy(free, "model.onnx")
    (x,) = IMAGES[0]
    np.save("x.npy", x)
    run_commands(dragonet, blocks("from-onnx-runtime.md", "sh")[0])
    scores = run_python(blocks("from-onnx-runtime.md", "python")[1])["scores"]
    np.testing.assert_allclose(scores, session(free).run(None, {"image": x})[0], atol=0.02)


def test_a_negative_token_id_counts_from_the_end_or_is_refused(tmp_path):
    text = "(int64[3] ids) => (float y) { rows = Gather(table, ids) y = MatMul(rows, matrix) }"
    path, plain, negative = (
        write(tmp_path, text, table=noise(20, 8), matrix=noise(8, 8)),
        ints(1, 5, 19),
        ints(-1, 0, -20),
    )
    compiled_like_onnx_runtime(path, (plain,), (negative,))
    compiled_like_onnx_runtime(path, (negative,), (plain,), target="SM8650", fallback=False, decibels=45)
    with pytest.raises(Error, match="out of range"):
        compile(path, plain, target="SM8650", fallback=False)(negative)

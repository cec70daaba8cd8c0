"""ONNX's operators where shapes vary, and those that its own tests lack. The right results are ONNX Runtime's."""

import itertools

import numpy as np
import pytest

import dragonet
from onnx_models import RANDOM, assert_like_onnx_runtime, compiled_like_onnx_runtime, ints, noise, operators, write

IMAGES = "(float[b,4,h,w] x) => (float y)"
ROWS = "(float[b,n,8] x) => (float y)"
WEIGHTS = {
    "filters": noise(4, 4, 3, 3),
    "taps": noise(8, 8, 3),
    "matrix": noise(8, 8),
    "four": noise(4),
    "eight": noise(8),
    "table": noise(1, 16, 8),
    **{f"i{value}".replace("-", "_"): ints(value) for value in range(-3, 5)},
    "end": ints(2**63 - 1),
    "start": ints(-(2**63)),
    "zero": np.int64(0),
    "one": np.int64(1),
    "half": np.float32(0.5),
    "two": np.float32(2),
    "tiny": np.float32(1e-5),
}
SIZES = "s = Shape(x) b = Slice(s, i0, i1) n = Slice(s, i1, i2)"
ON_IMAGES = [
    *(f'y = Conv<auto_pad="{mode}", strides=[2,3]>(x, filters, four)' for mode in ("SAME_UPPER", "SAME_LOWER")),
    "y = ConvTranspose<strides=[2,2], pads=[1,0,0,1], output_padding=[1,0]>(x, filters)",
    'y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, filters)',
    'y = MaxPool<kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_UPPER">(x)',
    "y = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)",
    "p = GlobalAveragePool(x) y = Mul(x, p)",
    "y = InstanceNormalization(x, four, four)",
    "d = SpaceToDepth<blocksize=1>(x) y = DepthToSpace<blocksize=2>(d)",
    *(f'p = Constant<value_ints=[0,0,1,2,0,0,2,1]>() y = Pad<mode="{mode}">(x, p)' for mode in ("reflect", "edge")),
    "p = Constant<value_ints=[0,0,-1,2,0,0,2,-1]>() y = Pad(x, p, half)",
    "s = Shape<start=2>(x) k = Shape<end=2>(x) m = Add(s, i3) t = Concat<axis=0>(k, m) y = Resize(x, , , t)",
    "s = Shape(x) f = Cast<to=1>(s) c = Constant<value_floats=[1.0,1.0,1.5,0.7]>() m = Mul(f, c) t = Cast<to=7>(m) "
    'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , t)',
    'y = com.microsoft.FusedConv<activation="HardSigmoid", activation_params=[0.1,0.4], pads=[1,1,1,1]>'
    "(x, filters, four, x)",
]
ON_ROWS = [
    "y = Slice(x, i_2, end, i1)",
    "y = Slice(x, i1, i_1, i1, i2)",
    "y = Slice(x, i_1, start, i1, i_1)",
    "y = Slice(x, i3, i0, i1, i_2)",
    "y = Gather<axis=1>(x, i_1)",
    "t = Concat<axis=0>(i0, i_1, i4) y = Reshape(x, t)",
    f"{SIZES} m = Mul(b, n) t = Concat<axis=0>(m, i_1) y = Reshape(x, t)",
    f"{SIZES} p = Slice(table, i0, n, i1) l = MatMul(x, matrix) y = Add(l, p)",
    "l = MatMul(x, matrix) m = ReduceMax<axes=[0]>(x) y = Add(l, m)",
    f"{SIZES} k = Squeeze(n, i0) r = Range(k, zero, i_1) f = Cast<to=1>(r) u = Unsqueeze(f, i1) y = Mul(x, u)",
    f"{SIZES} t = Concat<axis=0>(n, n) o = ConstantOfShape<value=float[1]{{1}}>(t) u = Trilu(o) y = MatMul(u, x)",
    f"{SIZES} t = Concat<axis=0>(i1, b, i2) y = Tile(x, t)",
    'y = Einsum<equation="bnd,bmd,de->bmne">(x, x, matrix)',
    "m = Greater(x, half) p = NonZero(m) t = Transpose(p) y = GatherND(x, t)",
    "y = CumSum<exclusive=1, reverse=1>(x, one)",
    f"{SIZES} k = Min(n, i2) y, where = TopK<axis=1>(x, k)",
    "t = Transpose<perm=[0,2,1]>(x) c = Conv<pads=[1,1]>(t, taps) a, d = Split<axis=1>(c) g = Sigmoid(d) "
    "m = Mul(a, g) j = Concat<axis=1>(m, a) e = Slice(j, i0, i4, i2) "
    "y = Conv<pads=[2,2], dilations=[2]>(e, taps, eight)",
    "q = SplitToSequence<axis=2, keepdims=0>(x) a = SequenceAt(q, one) r = SequenceInsert(q, a) "
    "y = ConcatFromSequence<axis=0, new_axis=1>(r)",
    "y = com.microsoft.BiasGelu(x, eight)",
    "y = com.microsoft.FastGelu(x, eight)",
    "y = com.microsoft.QuickGelu(x)",
    "y = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(x, x)",
    "l = Tanh(x) a, , , t = com.microsoft.SkipLayerNormalization(x, l, eight, eight, eight) y = Add(a, t)",
    "l = Tanh(x) y = com.microsoft.SkipSimplifiedLayerNormalization(x, l, eight, eight)",
    "y = SimplifiedLayerNormalization(x, eight)",
    "l = Tanh(x) y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(x, l, x)",
    "w = Concat<axis=1>(matrix, matrix, matrix) e = Concat<axis=0>(eight, eight, eight) "
    f"{SIZES} k = Expand(n, b) d = Sub(k, i1) l = Max(d, i1) m = Cast<to=6>(l) "
    "y = com.microsoft.Attention<num_heads=2>(x, w, e, m)",
    "t = Reshape(table, by_two) u = Cos(t) y = com.microsoft.RotaryEmbedding<interleaved=1>(x, i2, t, u)",
]


def used(body):
    return {name: array for name, array in {**WEIGHTS, "by_two": ints(-1, 2)}.items() if name in body}


@pytest.mark.parametrize("body", ON_IMAGES + ON_ROWS, ids=lambda body: body.rpartition(" = ")[2][:40])
def test_an_example_with_axes_of_one_serves_other_shapes(body, tmp_path):
    is_image = body in ON_IMAGES
    path = write(tmp_path, f"{IMAGES if is_image else ROWS} {{ {body} }}", **used(body))
    shapes = [(1, 4, 5, 5), (2, 4, 8, 3), (3, 4, 7, 10)] if is_image else [(1, 1, 8), (2, 5, 8), (3, 2, 8)]
    compiled_like_onnx_runtime(path, *((noise(*shape),) for shape in shapes))


COORDINATES = ["half_pixel", "asymmetric", "pytorch_half_pixel", "half_pixel_symmetric"]
MODES = [
    '"linear"',
    '"cubic"',
    *(f'"nearest", nearest_mode="{own}"' for own in ("floor", "round_prefer_floor", "round_prefer_ceil")),
]


@pytest.mark.parametrize(("coordinates", "mode"), list(itertools.product(COORDINATES, MODES)))
def test_resize_matches_onnx_runtime_in_each_mode(coordinates, mode, tmp_path):
    body = f'{{ y = Resize<mode={mode}, coordinate_transformation_mode="{coordinates}">(x, , scales) }}'
    for scales in ([2, 4], [3, 0.5], [1.7, 0.3]):
        given = np.array([1, 1, *scales], np.float32)
        path = write(tmp_path, IMAGES + body, opset=19, scales=given)
        compiled_like_onnx_runtime(path, (noise(1, 4, 5, 9),), (noise(2, 4, 12, 4),))
        compiled_like_onnx_runtime(path, (noise(1, 4, 6, 11),), dynamic_shapes={})


NORM = (
    "m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) q = Pow(c, two) v = ReduceMean<axes=[-1]>(q) "
    "e = Add(v, tiny) d = Sqrt(e)"
)
HEADS = (
    "f = Constant<value_ints=[0,0,2,4]>() r = Reshape(x, f) q = Transpose<perm=[0,2,1,3]>(r) "
    "k = Transpose<perm=[0,2,3,1]>(r) t = ReduceSum(q, i3) z = Transpose<perm=[0,1,3,2]>(t)"
)
SPELLED_OUT = [
    ("layer_norm", f"{NORM} u = Div(c, d) w = Mul(u, eight) y = Add(w, eight)"),
    (
        "layer_norm",
        f"{NORM} r = Reciprocal(d) f = Mul(r, eight) a = Mul(x, f) o = Mul(m, f) h = Sub(eight, o) y = Add(a, h)",
    ),
    (
        "rms_norm",
        "q = Mul(x, x) v = ReduceMean<axes=[2]>(q) e = Add(v, tiny) d = Sqrt(e) u = Div(x, d) y = Mul(eight, u)",
    ),
    ("gelu", "r = Sqrt(two) d = Div(x, r) e = Erf(d) h = Mul(e, half) a = Add(h, half) y = Mul(x, a)"),
    ("silu", "s = Sigmoid(x) y = Mul(x, s)"),
    ("hardswish", "s = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, s)"),
    ("attention", f"{HEADS} p = MatMul(q, k) d = Div(p, two) a = Add(d, z) w = Softmax(a) y = MatMul(w, q)"),
    (
        "attention",
        f"{HEADS} a = Mul(q, half) p = MatMul(a, k) l = Less(z, two) low = Constant<value_float=-3e38>() "
        "m = Where(l, low, p) w = Softmax(m) y = MatMul(w, q)",
    ),
]


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize(("fused", "body"), SPELLED_OUT)
def test_an_operator_that_an_exporter_decomposed_is_fused_again(fused, body, is_fixed, tmp_path):
    path = write(tmp_path, f"{ROWS} {{ {body} }}", **used(body))
    other = noise(2, 3, 8) if is_fixed else noise(3, 7, 8)
    program = compiled_like_onnx_runtime(path, (noise(2, 3, 8),), (other,), dynamic_shapes={} if is_fixed else None)
    found = operators(program)
    assert found == [fused] or (fused == "attention" and fused in found and "softmax" not in found)


@pytest.mark.parametrize("length", ["t", 5])
@pytest.mark.parametrize(
    ("op", "gates", "settings"),
    [("LSTM", 4, ""), ("LSTM", 4, ", clip=0.5"), ("GRU", 3, ""), ("GRU", 3, ", linear_before_reset=1"), ("RNN", 1, "")],
)
def test_recurrent_layers_take_any_length(op, gates, settings, length, tmp_path):
    extra, last = (", h, p", ", c") if op == "LSTM" else ("", "")
    text = f"""(float[{length},b,3] x, int32[b] lengths, float[2,b,4] h) => (float y, float last) {{
        y, last{last} = {op}<hidden_size=4, direction="bidirectional"{settings}>(x, w, r, bias, lengths, h{extra}) }}"""
    weights = {
        "w": noise(2, 4 * gates, 3),
        "r": noise(2, 4 * gates, 4) / 3,
        "bias": noise(2, 8 * gates),
        "p": noise(2, 12),
    }

    def call(steps, lengths):
        return noise(steps, len(lengths), 3), np.array(lengths, np.int32), noise(2, len(lengths), 4)

    others = [call(5, [5, 2, 0])] + [call(150, [150, 64]), call(1, [1])] * (length == "t")
    program = compiled_like_onnx_runtime(write(tmp_path, text, **weights), call(5, [4]), *others, decibels=80)
    assert ("while" in operators(program)) == (length == "t")


def test_branches_take_either_side_and_give_their_own_shapes(tmp_path):
    text = """(float[n,8] x, bool flag) => (float y) { s = Shape(x)
        y = If(flag) <then_branch = a () => (float o) { p = MatMul(x, matrix) o = Reshape(p, s) },
                      else_branch = b () => (float o) { o = Concat<axis=0>(x, x) }> }"""
    calls = [(noise(n, 8), np.array(flag)) for n, flag in ((2, True), (3, False), (1, True))]
    compiled_like_onnx_runtime(write(tmp_path, text, **used(text)), *calls)


def test_branches_of_different_ranks_are_fixed_to_the_examples_branch(tmp_path):
    text = """(float[n,8] x) => (float y) { s = Shape<end=1>(x) e = Equal(s, i1)
        y = If(e) <then_branch = a () => (float o) { o = Squeeze(x, i0) },
                   else_branch = b () => (float o) { o = Identity(x) }> }"""
    with pytest.warns(dragonet.CompileWarning, match="condition of If_2 was fixed"):
        program = compiled_like_onnx_runtime(write(tmp_path, text, **used(text)), (noise(2, 8),), (noise(5, 8),))
    with pytest.raises(dragonet.Error, match="condition of If_2 was fixed"):
        program(noise(1, 8))


@pytest.mark.parametrize("first", [0, 3])
def test_a_loop_grows_its_state_stacks_its_rows_and_stops_early(first, tmp_path):
    text = """(float[n] x, int64 most, float limit) => (float grown, float rows) { go = Constant<value=bool{1}>()
        grown, rows = Loop(most, go, x) <body = b (int64 i, bool c, float[m] s) => (bool d, float t, float[4] r) {
            f = Cast<to=1>(i) d = Less(f, limit) u = Unsqueeze(f, i0) t = Concat<axis=0>(s, u) r = Mul(four, f) }> }"""
    calls = [
        (noise(n), np.array(most), np.array(limit, np.float32))
        for n, most, limit in ((2, 3, 9), (1, 200, 130), (4, 64, 99))
    ]
    path = write(tmp_path, text, **used(text))
    program = dragonet.compile(path, (noise(2), np.array(first), np.array(9, np.float32)))
    assert program(noise(3), np.array(0), np.array(1, np.float32)).rows.shape == (0, 4)
    assert_like_onnx_runtime(program, path, calls)


def test_a_scan_runs_over_any_length(tmp_path):
    text = """(float[b] first, float[b,n] x) => (float last, float all) {
        last, all = Scan(first, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[1], body = b (float[b] s, float[b] r) => (float[b] t, float[b] o) {
                t = Add(s, r) o = Tanh(t) }> }"""
    compiled_like_onnx_runtime(write(tmp_path, text), *((noise(b), noise(b, n)) for b, n in ((1, 3), (4, 70))))


def test_nms_gives_each_image_and_class_its_best_boxes(tmp_path):
    text = """(float[b,n,4] boxes, float[b,3,n] scores, float least) => (int64 kept) {
        kept = NonMaxSuppression<center_point_box=1>(boxes, scores, i4, half, least) }"""
    calls = [
        (np.abs(noise(b, n, 4)) + 1, noise(b, 3, n), np.array(least, np.float32))
        for b, n, least in ((1, 9, 0), (2, 60, -1), (1, 5, 9))
    ]
    compiled_like_onnx_runtime(write(tmp_path, text, **used(text)), *calls)


def test_scores_that_nearly_tie_do_not_fail_the_check(tmp_path):
    text = "(float[1,256] x) => (float best, int64 where) { p = MatMul(x, w) best, where = TopK(p, k) }"
    path = write(tmp_path, text, w=noise(256, 1) + noise(256, 500) * 1e-6, k=ints(100))
    x = noise(1, 256)
    best, where = dragonet.compile(path)(x)
    assert len(set(where[0])) == 100
    assert np.all(np.diff(best) <= 0)


def test_random_numbers_are_checked_and_then_fresh(tmp_path):
    text = "(float[n] x) => (float y) { r = RandomNormalLike<scale=2.0>(x) y = Add(x, r) }"
    program = dragonet.compile(write(tmp_path, text), noise(5))
    first, second = (program(np.ones(20000, np.float32)) for _ in range(2))
    assert not np.array_equal(first, second)
    assert (first.mean(), first.std()) == pytest.approx((1, 2), abs=0.1)


def test_dynamic_quantization_uses_the_models_own_quantized_weights(tmp_path):
    text = """(float[n,16] x) => (float y, float z) { q, s, o = DynamicQuantizeLinear(x)
        p = MatMulInteger(q, w, o, zeros) f = Cast<to=1>(p) m = Mul(s, scales) y = Mul(f, m)
        z = com.microsoft.DynamicQuantizeMatMul(x, w, scales, zeros) }"""
    codes = RANDOM.integers(-63, 64, (16, 8), np.int8)
    path = write(tmp_path, text, w=codes, zeros=np.zeros(8, np.int8), scales=np.abs(noise(8)))
    program = compiled_like_onnx_runtime(path, (noise(2, 16),), (noise(5, 16),), (np.zeros((1, 16), np.float32),))
    assert "linear" in operators(program)
    assert "matmul" not in operators(program)


def test_block_quantized_4_bit_weights_match_onnx_runtime(tmp_path):
    text = (
        "(float[n,48] x) => (float y) { y = com.microsoft.MatMulNBits<K=48, N=5, bits=4, block_size=16>(x, w, s, z) }"
    )
    packed, zeros = (RANDOM.integers(0, 256, shape, np.uint8) for shape in ((5, 3, 8), (10,)))
    compiled_like_onnx_runtime(write(tmp_path, text, w=packed, s=noise(15), z=zeros), (noise(2, 48),), (noise(3, 48),))


@pytest.mark.parametrize("settings", ["", ", do_rotary=1, local_window_size=3"])
def test_grouped_attention_extends_its_cache(settings, tmp_path):
    text = f"""(float[1,n,64] q, float[1,n,32] k, float[1,2,p,16] past, int32[1] last, int32 total)
        => (float y, float keys, float values) {{ v = Tanh(k) y, keys, values =
        com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2{settings}>
        (q, k, v, past, past, last, total, c, s) }}"""
    calls = [
        (
            noise(1, n, 64),
            noise(1, n, 32),
            noise(1, 2, p, 16),
            np.array([n + p - 1], np.int32),
            np.array(n + p, np.int32),
        )
        for n, p in ((5, 0), (1, 6), (3, 2))
    ]
    compiled_like_onnx_runtime(write(tmp_path, text, c=noise(16, 8), s=noise(16, 8)), *calls)


def test_embed_layer_normalization_matches_onnx_runtime(tmp_path):
    text = """(int32[b,n] ids, int32[b,n] mask) => (float y, int32 lengths) {
        y, lengths = com.microsoft.EmbedLayerNormalization(ids, mask, matrix, places, matrix, eight, eight, mask) }"""
    calls = [(RANDOM.integers(0, 8, (b, n), np.int32), np.tri(b, n, 1, np.int32)) for b, n in ((1, 3), (2, 7))]
    compiled_like_onnx_runtime(write(tmp_path, text, places=noise(9, 8), **used(text)), *calls)


def test_nms_stops_at_the_limit_for_each_class():
    boxes = np.arange(5, dtype=np.float32)[:, None] * 2 + np.float32([0, 0, 1, 1])
    operands = [boxes, np.float32([1, 2, 3, 4, 5]), ints(0, 0, 0, 1, 1)]
    (order,) = dragonet._core.evaluate("nms", {"most_per_class": 2}, operands)
    assert order.tolist() == [4, 3, 2, 1, -1]


@pytest.mark.parametrize("first", ["Where(real, s, low)", "Add(s, added)"])
def test_a_fill_replaces_earlier_masks_in_a_row_that_sees_no_key(first, tmp_path):
    text = f"""(float[1,2,4,3] q, bool[4] real) => (float y) {{
        k = Transpose<perm=[0,1,3,2]>(q) s = MatMul(q, k) added = Where(real, nothing, low)
        u = {first} v = Where(causal, u, low) p = Softmax(v) y = MatMul(p, q) }}"""
    path = write(tmp_path, text, low=np.finfo(np.float32).min, nothing=np.float32(0), causal=np.tri(4, dtype=bool))
    calls = [(noise(1, 2, 4, 3), np.arange(4) >= padding) for padding in (0, 2)]
    assert "attention" in operators(compiled_like_onnx_runtime(path, *calls))


def test_a_backward_slice_to_the_largest_integer_reaches_the_start(tmp_path):
    text = "(float[n] x) => (float y) { y = Slice(x, i_1, end, i0, i_1) }"
    compiled_like_onnx_runtime(write(tmp_path, text, **used(text)), (noise(0),), (noise(5),))


def test_resize_of_opset_10_shrinks_and_grows(tmp_path):
    path = write(tmp_path, f"{IMAGES} {{ y = Resize(x, scales) }}", 10, scales=np.float32([1, 1, 0.7, 1.3]))
    compiled_like_onnx_runtime(path, (noise(1, 4, 8, 8),), (noise(2, 4, 7, 9),))


@pytest.mark.parametrize("op", ["Max", "Min", "Mean", "LogSumExp"])
def test_a_reduction_takes_a_free_axis_that_is_empty(op, tmp_path):
    path = write(tmp_path, f"(float[n,m] x) => (float y) {{ r = Reduce{op}(x) y = Tanh(r) }}")
    compiled_like_onnx_runtime(path, (noise(3, 4),), (noise(0, 4),), (noise(2, 0),), (noise(1, 1),))


def test_an_example_with_no_detections_leaves_both_branches_open(tmp_path):
    text = """(float[n] x) => (float y) { count = Size(x) none = Equal(count, zero) y = If(none) <
        then_branch = a () => (float[?] p) { p = Identity(x) },
        else_branch = b () => (float[?] q) { most = ReduceMax(x) q = Sub(x, most) }> }"""
    compiled_like_onnx_runtime(write(tmp_path, text, **used(text)), (noise(0),), (noise(5),))


def test_a_size_that_was_rounded_is_checked_in_pieces(tmp_path):
    """torchvision's detectors resize their images in this way."""
    text = """(float[1,4,h,w] x) => (float y, float best, int64 where) {
        s = Shape(x) front = Slice(s, i0, i2, i0) h = Gather(s, third) f = Cast<to=1>(h) m = Mul(f, two) r = Floor(m)
        u = Unsqueeze<axes=[0]>(r) both = Concat<axis=0>(u, u) rest = Cast<to=7>(both)
        sizes = Concat<axis=0>(front, rest) y = Resize(x, none, none, sizes)
        c = Conv(y, filters) best, where = TopK(c, i1) }"""
    path = write(tmp_path, text, 11, **used(text), third=np.int64(2), none=noise(0))
    compiled_like_onnx_runtime(path, (noise(1, 4, 5, 6),), (noise(1, 4, 7, 4),))


def test_a_backward_slice_reads_an_open_end_from_an_input(tmp_path):
    text = "(float[5] x, int64[1] last) => (float y) { y = Slice(x, i_1, last, i0, i_1) }"
    calls = [(noise(5), ints(last)) for last in (1, 2**63 - 1, 2**31 - 1, -(2**63), 9)]
    compiled_like_onnx_runtime(write(tmp_path, text, **used(text)), *calls)


def test_a_range_of_floats_has_onnx_runtimes_length(tmp_path):
    path = write(tmp_path, "(float a, float b, float c) => (float y) { y = Range(a, b, c) }")
    bounds = (0, 5, 1), (0.1, 1.1, 0.1), (0.2, 1.2, 0.25), (1, 0, -0.2)
    compiled_like_onnx_runtime(path, *(tuple(np.array(own, np.float32) for own in call) for call in bounds))


@pytest.mark.parametrize("form", ['mode="linear"', 'mode="linear", antialias=1', 'nearest_mode="floor"'])
def test_scales_that_change_no_size_pass_the_input_on(form, tmp_path):
    scales, images = np.float32([1, 1, 1.1, 1.2]), [noise(1, 4, *size) for size in ((20, 9), (4, 4), (4, 9))]
    body = f"y = Resize<{form}>(x, , scales)"
    compiled_like_onnx_runtime(write(tmp_path, f"{IMAGES} {{ {body} }}", 18, scales=scales), *zip(images))
    path = write(tmp_path, f"(float[1,4,4,4] x) => (float y) {{ {body} }}", 18, scales=scales)
    compiled_like_onnx_runtime(path, (images[1],))


def test_a_loops_counter_has_the_rank_that_its_body_declares(tmp_path):
    text = """(float[n,8] x, int64[1] count) => (float y) { y = Loop(count, , x) <
        body = b (int64[1] i, bool[1] c, float[?,8] s) => (bool[1] d, float[?,8] t) {
            d = Identity(c) row = Gather(x, i) t = Concat<axis=0>(s, row) }> }"""
    compiled_like_onnx_runtime(write(tmp_path, text), *((noise(4, 8), ints(count)) for count in (2, 0, 4)))


@pytest.mark.parametrize(
    ("body", "agreed", "disputed"),
    [
        ('Conv<strides=[8,8], auto_pad="SAME_UPPER">(x, filters)', 13, 14),
        ('Conv<strides=[8,8], auto_pad="SAME_LOWER">(x, filters)', 14, 15),
        ('AveragePool<kernel_shape=[2,2], strides=[8,8], auto_pad="SAME_UPPER">(x)', 11, 12),
        ('AveragePool<kernel_shape=[2,2], strides=[8,8], auto_pad="SAME_LOWER">(x)', 12, 13),
        ('Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(x, roi, , sizes)', 6, 4),
        ('ConvTranspose<strides=[4,4], auto_pad="SAME_UPPER">(x, filters)', None, 4),
        ('MaxPool<kernel_shape=[2,2], dilations=[2,2], auto_pad="SAME_UPPER">(x)', None, 4),
    ],
)
def test_sizes_on_which_runtimes_disagree_are_refused(body, agreed, disputed, tmp_path):
    crop = {"roi": np.float32([0, 0, 0.2, 0.2, 1, 1, 0.8, 0.8]), "sizes": ints(1, 4, 4, 4)} if "roi" in body else {}
    path, x = write(tmp_path, f"{IMAGES} {{ y = {body} }}", 19, **used(body), **crop), noise(1, 4, disputed, disputed)
    with pytest.raises(dragonet.Error, match="runtimes disagree"):
        dragonet.compile(path, (x,))
    if agreed:
        program = compiled_like_onnx_runtime(path, (noise(1, 4, agreed, agreed),))
        with pytest.raises(dragonet.Error, match="runtimes disagree"):
            program(x)

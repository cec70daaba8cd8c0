"""The operators that decoders need beyond plain attention and linear layers."""

import itertools

import pytest
import torch
from torch import nn, randn

import dragonet
import dragonet.ops
from support import LEAST_DECIBELS, NPU, Net, assert_agrees, assert_right, compile_quietly, on_both_backends, sqnr


def plain_attention(q, k, v, window=None, softcap=None):
    """Returns causal attention for the queries of the last tokens, over the whole sequence of keys and values."""
    k, v = (x.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q.double() @ k.mT * q.shape[-1] ** -0.5
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    behind = torch.arange(k.shape[2])[-q.shape[2] :, None] - torch.arange(k.shape[2])
    hidden = (behind < 0) | (behind >= (window or k.shape[2]))
    return (scores.masked_fill(hidden, -torch.inf).softmax(3) @ v).float()


def with_ring(slots, dtype, **options):
    def step(m, q, k, v, position):
        scales = {"key_scales": m.key_scales, "value_scales": m.value_scales} if dtype == torch.int8 else {}
        y = dragonet.ops.cached_attention(q, k, v, m.keys, m.values, position, ring=True, **scales, **options)
        dragonet.ops.update_cache(m.keys, k, position, scales.get("key_scales"), ring=True)
        dragonet.ops.update_cache(m.values, v, position, scales.get("value_scales"), ring=True)
        return y

    caches = {name: torch.zeros(1, 2, slots, 16, dtype=dtype) for name in ("keys", "values")}
    caches |= {name: torch.zeros(1, 2, slots, 1) for name in ("key_scales", "value_scales") if dtype == torch.int8}
    return Net(step, **caches)


@on_both_backends
@pytest.mark.parametrize(
    ("dtype", "tokens", "slots", "window", "softcap"),
    [
        (torch.float32, 1, 7, 8, None),
        (torch.float32, 7, 7, 4, 2.0),
        (torch.float16, 3, 8, 8, None),
        (torch.int8, 1, 5, 5, 2.0),
        (torch.int8, 8, 11, 12, 50.0),
    ],
)
def test_a_ring_cache_gives_a_sliding_window(target, dtype, tokens, slots, window, softcap):
    q, k, v = (randn(1, heads, 5 * slots, 16) for heads in (4, 2, 2))
    ends = range(tokens, 5 * slots + 1, tokens)
    calls = [(*(x[:, :, end - tokens : end].clone() for x in (q, k, v)), torch.tensor(end - tokens)) for end in ends]
    model = with_ring(slots, dtype, window=window, softcap=softcap)
    program = compile_quietly(model, calls[0], target=target, check=False)
    writes = program.executable.description.variants[0]["plans"][0]["state_writes"]
    assert all(write["position"] >= 0 and write["ring"] for write in writes)
    assert {p.backend for p in program.placement if p.op == "cached_attention"} == {"cpu" if target == "cpu" else "htp"}
    least = {torch.float32: 100, torch.float16: 60, torch.int8: 36}[dtype]
    for end, call in zip(ends, calls, strict=True):
        expected = plain_attention(call[0], k[:, :, :end], v[:, :, :end], window, softcap)
        assert sqnr(expected, model(*call)) >= least
        assert sqnr(expected, program(*call)) >= (least if target == "cpu" else min(least, 50))


@on_both_backends
def test_a_long_ring_cache_is_right_at_late_positions(target):
    slots = 2100

    def attend(q, k, v, keys, values, position):
        return dragonet.ops.cached_attention(q, k, v, keys, values, position, window=slots - 2, ring=True)

    program = None
    for position in (2099, 2101, 4199, 4200, 100_003, 2**40 + 1):
        q, k, v = randn(1, 1, 1, 8), randn(1, 1, slots + 1, 8), randn(1, 1, slots + 1, 8)
        # The keys on both sides of the window's edge outweigh the rest, so one too many or too few shows.
        k[:, :, 2:4] = 4 * q
        call = (q, k[:, :, -1:], v[:, :, -1:], *(x[:, :, :-1].roll(position % slots, 2) for x in (k, v)))
        program = program or compile_quietly(Net(attend), (*call, torch.tensor(position)), target=target, check=False)
        assert {p.backend for p in program.placement if p.op == "cached_attention"} == {
            "htp" if target == NPU else "cpu"
        }
        expected = plain_attention(q, k, v, slots - 2)
        assert sqnr(expected, program(*call, torch.tensor(position))) >= LEAST_DECIBELS[target]


def test_a_ring_cache_that_is_read_after_its_update_wraps_too():
    def step(m, rows, position):
        dragonet.ops.update_cache(m.cache, rows, position, ring=True)
        return m.cache * 2

    program = compile_quietly(Net(step, cache=torch.zeros(1, 2, 5, 1)), (randn(1, 2, 3, 1), torch.tensor(0)))
    rows = randn(1, 2, 3, 1)
    assert torch.equal(torch.as_tensor(program(rows, torch.tensor(13)))[:, :, [3, 4, 0]], rows * 2)
    with pytest.raises(dragonet.Error, match="no room for 3 at position -1"):
        program(rows, torch.tensor(-1))


@pytest.mark.parametrize(
    ("tokens", "options", "message"),
    [
        (1, {}, "a ring of 4 rows needs a window from 1 to 5"),
        (1, {"window": 6}, "a ring of 4 rows needs a window from 1 to 5"),
        (1, {"window": 4, "softcap": -1.0}, "a softcap must be positive"),
        (5, {"window": 4}, "a ring of 4 rows has no room for 5"),
    ],
)
def test_a_ring_cache_refuses_invalid_windows_and_too_many_tokens(tokens, options, message):
    with pytest.raises(dragonet.Error, match=message):
        with_ring(4, torch.float32, **options)(*[randn(1, 2, tokens, 16)] * 3, torch.tensor(0))


@on_both_backends
@pytest.mark.parametrize("tokens", [1, 16])
def test_a_softcap_is_precise_for_scores_of_any_size(target, tokens):
    def attend(q, k, v, keys, values, position):
        return dragonet.ops.cached_attention(q, k, v, keys, values, position, softcap=50.0)

    program = None
    for spread, mean in [
        (0.1, 0),
        (1, 0),
        (5, 0),
        (20, 0),
        (50, 0),
        (200, 0),
        (2000, 0),
        (3, 40),
        (20, 150),
        (20, -150),
    ]:
        q, k, v = randn(1, 16, tokens, 64) * spread, randn(1, 4, 128, 64), randn(1, 4, 128, 64)
        q[..., 0], k[..., 0] = mean, 8
        q, k, v = (x.half().float() for x in (q, k, v))
        # The slots beyond the position hold keys too, which must not count as a row's largest.
        past = 100 - tokens
        call = (q, k[:, :, past:100], v[:, :, past:100], k, v, torch.tensor(past))
        program = program or compile_quietly(Net(attend), call, target=target, fallback=False, check=False)
        expected = plain_attention(q, k[:, :, :100], v[:, :, :100], softcap=50)
        assert sqnr(expected, program(*call)) >= (40 if target == NPU else 90), (spread, mean)


@pytest.mark.parametrize("size", [0.1, 10, 300])
def test_softcapped_logits_keep_their_precision_on_the_npu(size):
    model = Net(lambda m, x: 30 * torch.tanh(m.head(x) / 30), head=nn.Linear(64, 256, bias=False))
    assert_right(model, (randn(4, 64) * size,), NPU, least=55)


@on_both_backends
@pytest.mark.parametrize("size", [1, 2, 11])
def test_triangular_systems_are_solved(target, size):
    def solve(a, tall, wide):
        return [
            torch.linalg.solve_triangular(a, tall if left else wide, upper=upper, left=left, unitriangular=unit)
            for upper, left, unit in itertools.product([False, True], repeat=3)
        ]

    a = randn(2, 1, size, size) / 3 + 2 * torch.eye(size)
    assert_right(solve, (a, randn(3, size, 5), randn(4, size)), target, least=110 if target == "cpu" else 50)


def test_a_solve_reads_only_its_triangle():
    a = randn(6, 6).masked_fill(torch.ones(6, 6).triu().bool(), torch.nan)
    assert_right(
        lambda a, b: torch.linalg.solve_triangular(a, b, upper=False, unitriangular=True), (a, randn(6, 2)), "cpu"
    )


@on_both_backends
@pytest.mark.parametrize("likeness", [0, 3])
def test_the_delta_rules_two_solves_share_one_inverse(target, likeness):
    def solve(a, *sides):
        return [torch.linalg.solve_triangular(a, b, upper=False, unitriangular=True) for b in sides]

    # Similar keys make the matrix's powers huge, though its inverse stays small.
    keys = nn.functional.normalize(randn(1, 4, 2, 64, 32) + likeness * randn(32), dim=-1)
    a = (torch.rand(1, 4, 2, 64, 1) * keys @ keys.mT).tril(-1)
    program = assert_right(solve, (a, keys, randn(1, 4, 2, 64, 16)), target, least=110 if target == "cpu" else 45)
    assert sum(p.op == "matmul" for p in program.placement) == 2 * 5 + 2


def plain_experts(x, weight, choices, bias=None):
    return (weight[choices] @ x[:, :, None])[:, :, 0] + (0 if bias is None else bias[choices])


def with_experts(experts, outputs, inputs, dtype=torch.float32):
    weights = {"weight": randn(experts, outputs, inputs) / inputs**0.5, "bias": randn(experts, outputs)}
    return Net(
        lambda m, x, choices: dragonet.ops.routed_linear(x, m.weight, choices, m.bias),
        **{name: nn.Parameter(tensor.to(dtype)) for name, tensor in weights.items()},
    )


@pytest.mark.parametrize(("precision", "least", "bits"), [("fp32", 120, 32), ("w8a8", 40, 8), ("w4a8", 21, 4.5)])
@pytest.mark.parametrize(("rows", "outputs", "inputs"), [(1, 160, 256), (200, 45, 320), (9, 16, 1000)])
def test_each_row_is_routed_to_its_chosen_expert(tmp_path, rows, outputs, inputs, precision, least, bits):
    model = with_experts(6, outputs, inputs)
    calls = [(randn(rows, inputs), torch.randint(low, 6, (rows,))) for low in (0, 0, 4, 5)]
    program = compile_quietly(model, calls[0], precision=precision, min_sqnr=0)
    for x, choices in calls:
        expected = plain_experts(x, model.weight, choices, model.bias)
        assert sqnr(expected, model(x, choices)) >= 120
        assert sqnr(expected, program(x, choices)) >= least
    kernel = "routed_linear" if precision == "fp32" else "routed_block_linear"
    assert kernel in {step.kernel for step in program.profile(calls[0], runs=1).steps}
    program.save(tmp_path / "experts.dgn")
    assert (tmp_path / "experts.dgn").stat().st_size < 1.1 * model.weight.numel() * bits / 8 + 8000
    for wrong in (-1, 6, 2**40):
        with pytest.raises(dragonet.Error, match=f"the choice {wrong} is out of range for 6 experts"):
            program(calls[0][0], torch.full((rows,), wrong))


def test_an_expert_that_no_row_chose_is_not_computed():
    model = with_experts(3, 5, 8)
    model.weight.data[1] = torch.nan
    assert_right(model, (randn(4, 8), torch.tensor([2, 0, 0, 2], dtype=torch.int32)), "cpu")


@pytest.mark.parametrize(("dtype", "least"), [(torch.float16, 60), (torch.bfloat16, 40), (torch.float64, 250)])
def test_experts_take_other_float_dtypes(dtype, least):
    assert_right(with_experts(3, 5, 8, dtype), (randn(4, 8).to(dtype), torch.tensor([2, 0, 1, 2])), "cpu", least=least)


@pytest.mark.parametrize("precision", ["fp32", "w8a8"])
def test_experts_take_any_number_of_rows(precision):
    model = with_experts(4, 20, 40)
    calls = [(randn(rows, 40), torch.randint(4, (rows,))) for rows in (5, 2, 70)]
    rows = torch.export.Dim("rows")
    program = compile_quietly(model, calls[0], precision=precision, dynamic_shapes=[({0: rows}, {0: rows})])
    assert_agrees(program, model, calls, 100 if precision == "fp32" else 35)


def test_expert_weights_may_be_inputs():
    call = (randn(7, 9), randn(3, 18, 9), torch.randint(3, (7,)))
    assert sqnr(plain_experts(*call), assert_right(dragonet.ops.routed_linear, call, "cpu")(*call)) >= 120


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2, 3), (4, 5, 6), (2,), (4, 5)], "x must be"),
        ([(2, 6), (4, 5, 6), (3,), (4, 5)], "the choices must be"),
        ([(2, 6), (4, 5, 6), (2,), (5,)], "the bias must be"),
    ],
)
def test_experts_refuse_shapes_that_do_not_match(shapes, message):
    x, weight, choices, bias = map(torch.zeros, shapes)
    with pytest.raises(dragonet.Error, match=message):
        dragonet.ops.routed_linear(x, weight, choices.long(), bias)


def mixture_of_experts():
    def mix(m, x):
        shares, choices = m.router(x).softmax(1).topk(2)
        rows = m.before(x).repeat_interleave(2, 0)
        return m.after((m.experts(rows, choices.flatten()).view(-1, 2, 24) * shares[:, :, None]).sum(1))

    layers = {"router": nn.Linear(64, 4), "before": nn.Linear(64, 64), "after": nn.Linear(24, 64)}
    return Net(mix, experts=with_experts(4, 24, 64), **layers)


def test_the_npu_leaves_experts_to_the_cpu():
    program = assert_right(mixture_of_experts(), (randn(8, 64),), NPU, whole=False, check=True)
    (placed,) = (p for p in program.placement if p.op == "routed_linear")
    assert placed.backend == "cpu"
    assert "the NPU would have to compute every expert" in placed.reason


@pytest.mark.parametrize(("precision", "own", "least"), [("w8a16", "int8", 30), ("w4a16", "w4a8", 12)])
def test_experts_beside_the_npu_are_quantized(precision, own, least):
    model, calls = mixture_of_experts(), [(randn(8, 64),) for _ in range(20)]
    overrides = {"router": "fp16"}
    program = compile_quietly(
        model, calls[0], target=NPU, precision=precision, precision_overrides=overrides, calibration=calls, min_sqnr=0
    )
    assert [(p.backend, p.precision) for p in program.placement if p.op == "routed_linear"] == [("cpu", own)]
    assert_agrees(program, model, calls[:2], least)


@pytest.mark.parametrize(
    ("angles", "fuses"), [((5, 8), True), ((3, 1, 8), True), ((2, 3, 5, 8), True), ((8,), True), ((2, 1, 5, 8), False)]
)
def test_the_cpu_fuses_a_rotary_embedding_whose_angles_vary_along_neighbouring_axes(angles, fuses):
    def turn(x, cos, sin):
        return x * cos + torch.cat([-x[..., 4:], x[..., :4]], -1) * sin

    calls = [(torch.randn(2, 3, 5, 8), torch.randn(angles), torch.randn(angles)) for _ in range(2)]
    program = dragonet.compile(Net(turn), calls[0])
    assert ("rotary" in program.executable.file.cpu_operators()) == fuses
    assert sqnr(turn(*calls[1]), program(*calls[1])) > 120

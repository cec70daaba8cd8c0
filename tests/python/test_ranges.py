"""A model is compiled on one example, and must be right in fp16 on inputs of other sizes."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import dragonet
from support import NPU, Net, assert_agrees, compile_for_npu, compile_quietly, on_cpu, sqnr


def ops_on_cpu(program):
    return {record.op for record in on_cpu(program)}


def scaled(x, *factors):
    return [(torch.randn_like(x) * factor,) for factor in factors]


def linear(gain=1.0, inputs=32, outputs=32, bias=False):
    layer = nn.Linear(inputs, outputs, bias=bias)
    layer.weight.data *= gain
    return layer


def centred(x, axes=-1):
    return x - x.mean(axes, keepdim=True)


def variance_by_moments(x):
    return x.square().mean(-1, keepdim=True) - x.mean(-1, keepdim=True).square()


NORMS = {
    "rms": lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6),
    "rms_by_norm": lambda x: x / (x.norm(dim=-1, keepdim=True) * x.shape[-1] ** -0.5 + 1e-8),
    "layer": lambda x: centred(x) / (centred(x).square().mean(-1, keepdim=True) + 1e-6).sqrt(),
    "layer_by_var": lambda x: centred(x) * (x.var(-1, keepdim=True, unbiased=False) + 1e-5) ** -0.5,
    "layer_by_std": lambda x: centred(x) / (x.std(-1, keepdim=True) + 1e-6),
    "over_rows": lambda x: centred(x, 1) / (centred(x, 1).pow(2).mean(1, keepdim=True) + 1e-6).sqrt(),
    "normalize": lambda x: F.normalize(x, dim=-1),
    "normalize_rows": lambda x: F.normalize(x, dim=1),
    "cosine": lambda x: F.cosine_similarity(x, x.flip(1) + x, dim=-1),
    "length": lambda x: x.norm(dim=-1),
    "layer_by_moments": lambda x: centred(x) * (variance_by_moments(x) + 1e-6).rsqrt(),
    "deviation_by_moments": lambda x: variance_by_moments(x).clamp(min=0).sqrt(),
    "normalize_l1": lambda x: F.normalize(x, p=1, dim=-1),
    "share": lambda x: x.abs() / (x.abs().sum(1, keepdim=True) + 1e-12),
    "mean_magnitude": lambda x: x / (x.abs().mean(-1, keepdim=True) + 1e-4),
    "evo": lambda x: x * x.sigmoid() / (x.var((1, 2), keepdim=True, unbiased=False) + 1e-5).sqrt(),
    "group": lambda x: F.group_norm(x, 2),
    "instance": lambda x: F.instance_norm(x),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_stays_on_the_npu_and_right_at_any_scale(name):
    model, x = Net(lambda m, x: NORMS[name](m.layer(x)), layer=linear()), torch.randn(2, 8, 32)
    program = compile_quietly(model, (x,), target=NPU)
    assert not on_cpu(program)
    assert_agrees(program, model, scaled(x, 1e-4, 1e-2, 1, 400, 2000))


class Block(nn.Module):
    """As in T5, the residual stream far outgrows fp16."""

    def __init__(self, gain):
        super().__init__()
        self.norm, self.gate, self.up, self.down = nn.RMSNorm(32, 1e-6), linear(), linear(), linear(gain)

    def forward(self, x):
        y = self.norm(x)
        return x + self.down(F.gelu(self.gate(y)) * self.up(y))


@pytest.mark.parametrize("gain", [3e4, 1e6])
def test_a_large_residual_stream_is_rescaled(gain):
    model = nn.Sequential(nn.Embedding(100, 32), Block(gain), Block(gain), nn.RMSNorm(32, 1e-6)).eval()
    model[0].weight.data *= 100
    program = compile_quietly(model, (torch.zeros(1, 8, dtype=torch.int64),), target=NPU)
    assert not on_cpu(program)
    assert_agrees(program, model, [(torch.randint(100, (1, 8)),) for _ in range(4)])


@pytest.mark.parametrize("gains", [(1e3, 1e3, 1e-3), (1e-3, 1e-4, 1e5)])
@pytest.mark.parametrize("example", [torch.randn, torch.zeros, torch.ones])
def test_hidden_values_beyond_fp16_are_rescaled_whatever_the_example(gains, example):
    first, second, third = map(linear, gains)
    model = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), third).eval()
    program = compile_quietly(model, (example(4, 32),), target=NPU)
    assert not on_cpu(program)
    assert_agrees(program, model, scaled(torch.empty(4, 32), 0.5, 1, 4))


def test_an_output_beyond_fp16_is_multiplied_back_on_the_cpu():
    model, x = nn.Sequential(linear(1e3), nn.ReLU(), linear(1e3)).eval(), torch.randn(4, 32)
    program = compile_quietly(model, (x,), target=NPU)
    assert ops_on_cpu(program) == {"mul"}
    assert_agrees(program, model, scaled(x, 0.1, 1, 4))


SMALL_RESULTS = {
    "tanh": torch.tanh,
    "sin": torch.sin,
    "atan": torch.atan,
    "elu": F.elu,
    "hardswish": F.hardswish,
    "rare_score": lambda x: (x - 9).sigmoid(),
}


@pytest.mark.parametrize("name", SMALL_RESULTS)
def test_a_function_keeps_the_precision_of_small_results(name):
    model, x = Net(lambda m, x: SMALL_RESULTS[name](m.layer(x)), layer=linear()), torch.randn(4, 32)
    program = compile_quietly(model, (x,), target=NPU)
    assert not on_cpu(program)
    assert_agrees(program, model, scaled(x, 1e-3, 1e-2, 1))


DELICATE = {
    "log_floor": lambda y: y.square().clamp(min=1e-10).log10(),
    "log_epsilon": lambda y: (y.abs() + 1e-9).log(),
    "softmax_by_hand": lambda y: y.exp() / y.exp().sum(-1, keepdim=True),
    "softplus_by_hand": lambda y: (1 + y.exp()).log(),
    "variance_by_moments": lambda y: y * (variance_by_moments(y) + 1e-9).rsqrt(),
}


@pytest.mark.parametrize("name", DELICATE)
def test_only_what_fp16_cannot_hold_leaves_the_npu(name):
    model, x = Net(lambda m, x: DELICATE[name](m.layer(x)), layer=linear()), torch.randn(4, 32)
    program = compile_quietly(model, (x,), target=NPU)
    assert "linear" not in ops_on_cpu(program)
    assert_agrees(program, model, scaled(x, 0, 1e-3, 1, 12))


def test_class_ids_as_floats_are_exact():
    def head(m, x):
        scores, ids = (x * m.gains).max(-1)
        return torch.stack([scores, ids.float(), (ids.float() / 100).floor(), ids.float() % 100], -1)

    model, x = Net(head, gains=torch.rand(5000) + 1), torch.zeros(16, 5000)
    program = compile_quietly(model, (x,), target=NPU)
    x[range(16), torch.randint(2049, 5000, (16,))] = 1
    assert torch.equal(program(x)[:, 1:], model(x)[:, 1:])


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
@pytest.mark.parametrize("product", [torch.mul, torch.matmul])
def test_angles_are_right_at_late_positions(dtype, product):
    def embed(m, positions):
        angles = product(positions[:, None].float(), m.frequencies)
        return m.layer(torch.cat([angles.sin(), angles.cos()], -1))

    model = Net(embed, layer=linear(), frequencies=1e4 ** -(torch.arange(16)[None] / 16))
    program = compile_quietly(model, (torch.arange(4, dtype=dtype),), target=NPU)
    assert "layer" not in {record.module for record in on_cpu(program)}
    assert_agrees(program, model, [(torch.arange(at, at + 4, dtype=dtype),) for at in (100, 3001, 100_001)])


@pytest.mark.parametrize("kept", [1, 0.999])
def test_a_running_sum_does_not_stall(kept):
    def step(m, x):
        m.total.copy_(m.total * kept + m.first(x).abs())
        m.count.add_(1)
        return m.second(m.total / m.count)

    layers = {"first": linear(), "second": linear()}
    model = Net(step, **layers, total=torch.full((1, 32), 3000.0), count=torch.full((), 4096.0))
    program = compile_quietly(model, (torch.randn(1, 32),), target=NPU)
    assert "linear" not in ops_on_cpu(program)
    assert_agrees(program, model, [(torch.randn(1, 32),) for _ in range(400)], least=50)


SLOW_STATES = {
    "peak_meter": lambda kept, y: torch.maximum(y.abs(), kept * 0.9998),
    "gated": lambda kept, y: kept * (-F.softplus(y - 7)).exp() + y / 1000,
}


@pytest.mark.parametrize("name", SLOW_STATES)
def test_a_state_that_decays_slowly_does_not_stall(name):
    def step(m, x):
        m.kept.copy_(SLOW_STATES[name](m.kept, m.layer(x)))
        return m.kept * 1

    model = Net(step, layer=linear(), kept=torch.full((1, 32), 8.0))
    program = compile_for_npu(model, (torch.randn(1, 32),))
    assert_agrees(program, model, [(torch.randn(1, 32),) for _ in range(400)], least=45)


def rotated(h):
    real, imaginary = h.chunk(2, -1)
    cos, sin = math.cos(0.7), math.sin(0.7)
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)


RECURRENCES = {
    "orthogonal": lambda m, y: m.h @ m.turn + y,
    "nearly_orthogonal": lambda m, y: m.h @ (m.turn * 0.9995) + y,
    "through_two_states": lambda m, y: (m.older @ m.turn + y, m.older.copy_(m.h))[0],
    "rotation": lambda m, y: rotated(m.h) + y,
}


@pytest.mark.parametrize("name", RECURRENCES)
def test_a_recurrence_that_accumulates_errors_does_not_drift(name):
    def step(m, x):
        m.h.copy_(RECURRENCES[name](m, m.first(x)))
        return m.second(m.h)

    states = {"h": torch.zeros(1, 32), "older": torch.zeros(1, 32), "turn": torch.linalg.qr(torch.randn(32, 32))[0]}
    model = Net(step, first=linear(), second=linear(), **states)
    program = compile_quietly(model, (torch.randn(1, 32),), target=NPU)
    assert not {"first", "second"} & {record.module for record in on_cpu(program)}
    assert_agrees(program, model, [(torch.randn(1, 32),) for _ in range(600)], least=50)


@pytest.mark.parametrize("cell", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_a_recurrence_that_forgets_stays_on_the_npu(cell):
    def step(m, x):
        new = m.cell(x, (m.h, m.c)) if cell is nn.LSTMCell else (m.cell(x, m.h), x)
        m.h.copy_(new[0])
        m.c.copy_(new[1])
        return new[0] * 1

    model = Net(step, cell=cell(32, 32), h=torch.zeros(1, 32), c=torch.zeros(1, 32))
    program = compile_quietly(model, (torch.randn(1, 32),), target=NPU)
    assert not on_cpu(program)
    assert_agrees(program, model, [(torch.randn(1, 32),) for _ in range(200)], least=40)


def test_positions_as_floats_compare_exactly():
    def attend(m, x, positions):
        return (m.layer(x) @ x.T).masked_fill(positions[:, None] < positions, -math.inf).softmax(-1) @ x

    model, x = Net(attend, layer=linear()), torch.randn(16, 32)
    program = compile_for_npu(model, (x, torch.arange(16.0)))
    assert_agrees(program, model, [(x, torch.arange(16.0) + 9000)])


@pytest.mark.parametrize("fill", [-1e4, -1e7, torch.finfo().min])
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_logits_stay_accurate_beside_masked_logits(fill, precision):
    model = Net(lambda m, x, hidden: m.layer(x).masked_fill(hidden, fill), layer=linear())
    *calls, (x, hidden) = [(torch.randn(4, 32), torch.rand(4, 32) > 0.5) for _ in range(12)]
    options = {"calibration": calls} if precision == "int8" else {}
    program = compile_quietly(model, calls[0], target=NPU, precision=precision, **options)
    assert "linear" not in ops_on_cpu(program)
    assert sqnr(model(x, hidden)[~hidden], program(x, hidden)[~hidden]) >= (50 if precision == "fp16" else 25)


@pytest.mark.parametrize("cube", [0.044715, 0.05])
def test_a_cube_of_a_large_example_does_not_cost_small_inputs_their_precision(cube):
    def body(m, x):
        y = m.first(x)
        return m.second(0.5 * y * (1 + (0.7979 * (y + cube * y**3)).tanh()))

    model, x = Net(body, first=linear(bias=True), second=linear()), torch.randn(4, 32)
    program = compile_for_npu(model, (x * 255,))
    assert_agrees(program, model, scaled(x, 0, 4, 255))


def test_a_branch_gets_stress_inputs_too():
    def body(m, x):
        return torch.cond(x.sum() > -1e3, lambda x: (m.layer(x).square() + 1e-10).log(), lambda x: m.layer(x), (x,))

    model, x = Net(body, layer=linear()), torch.randn(8, 32)
    program = compile_for_npu(model, (x,))
    x[:4] = 0
    assert sqnr((model.layer(x).square() + 1e-10).log(), program(x)) >= 30


def test_a_wholly_masked_row_is_right():
    def pool(m, x, keep):
        scores = (m.layer(x) @ x.mT).masked_fill(~keep[:, None], -math.inf)
        y = torch.nan_to_num(scores.softmax(-1)) @ x
        return (y * keep[..., None]).sum(1) / keep.sum(1, keepdim=True).float().clamp(min=1e-9)

    model, x, keep = Net(pool, layer=linear()), torch.randn(2, 8, 32), torch.ones(2, 8, dtype=torch.bool)
    program = compile_quietly(model, (x, keep), target=NPU)
    keep[0], keep[1, 3:] = False, False
    assert_agrees(program, model, [(x, keep)])
    assert not {"linear", "matmul"} & ops_on_cpu(program)


def with_causal_fill(scores, fill):
    return scores.masked_fill(torch.ones(8, 8, dtype=torch.bool).triu(1), fill)


# Each function takes queries, keys and an additive mask of shape [batch, 1, 1, keys].
MASKED_ATTENTIONS = {
    "added": lambda q, k, mask: (q @ k.mT + mask).softmax(-1) @ k,
    "fused": lambda q, k, mask: F.scaled_dot_product_attention(q, k, k, mask),
    "fused_with_bias": lambda q, k, mask: F.scaled_dot_product_attention(q, k, k, mask + torch.arange(8.0) / 4),
    "bias_first": lambda q, k, mask: (q @ k.mT + (torch.arange(8.0) / 4 + mask)).softmax(-1) @ k,
    "scaled_after": lambda q, k, mask: ((mask + q @ k.mT) / 2).flatten(0, 1).softmax(-1) @ k.flatten(0, 1),
    "causal": lambda q, k, mask: (with_causal_fill(q @ k.mT, -math.inf) + mask).softmax(-1) @ k,
    "steep_bias": lambda q, k, mask: (q @ k.mT + torch.tensor([-300.0, 0, 0, 1] * 2) + mask).softmax(-1) @ k,
}


def masked_calls(make_mask):
    """Returns an example that masks nothing, and a call with one sequence all padding and one padded on the left."""
    keep = torch.ones(2, 1, 1, 8)
    example = (torch.randn(2, 2, 8, 32), make_mask(keep))
    keep = torch.stack([torch.zeros(8), (torch.arange(8) > 2).float()])[:, None, None]
    return example, (torch.randn(2, 2, 8, 32), make_mask(keep))


@pytest.mark.parametrize("name", MASKED_ATTENTIONS)
@pytest.mark.parametrize("fill", [-1e4, torch.finfo().min])
def test_a_row_wholly_masked_by_a_finite_fill_matches_pytorch(name, fill):
    model = Net(lambda m, x, keep: MASKED_ATTENTIONS[name](m.layer(x), x, (1.0 - keep) * fill), layer=linear())
    example, call = masked_calls(lambda keep: keep.long())
    program = compile_quietly(model, example, target=NPU)
    assert not on_cpu(program)
    assert_agrees(program, model, [call], least=40)


@pytest.mark.parametrize("name", [name for name in MASKED_ATTENTIONS if name != "steep_bias"])
def test_a_callers_mask_may_hide_a_row_with_any_fill(name):
    model = Net(lambda m, x, mask: MASKED_ATTENTIONS[name](m.layer(x), x, mask), layer=linear())
    program = compile_quietly(model, masked_calls(torch.zeros_like)[0], target=NPU)
    assert not on_cpu(program)
    for fill in (-1e3, -1e4, -5e4, -1e5, -1e9, torch.finfo().min):
        assert_agrees(program, model, [masked_calls(lambda keep, fill=fill: (1 - keep) * fill)[1]], least=40)


@pytest.mark.parametrize("fill", [-1e4, -1e5, -1e9, torch.finfo().min])
def test_padding_and_causal_fills_add_up_as_in_pytorch(fill):
    def attend(m, x, keep):
        return (with_causal_fill(m.layer(x) @ x.mT, fill) + (1 - keep) * fill).softmax(-1) @ x

    model, (example, call) = Net(attend, layer=linear()), masked_calls(lambda keep: keep)
    assert_agrees(compile_for_npu(model, example), model, [call], least=40)


@pytest.mark.parametrize(("name", "fill", "bias"), [("fused", -1e7, 0), ("fused", -1e4, 1), ("steep_bias", -1e9, 0)])
def test_a_masked_row_whose_fp32_rounding_fp16_cannot_reproduce_is_refused(name, fill, bias):
    model = Net(lambda m, x, mask: MASKED_ATTENTIONS[name](m.layer(x), x, mask), layer=linear())
    example, (x, mask) = masked_calls(lambda keep: (1 - keep) * fill + bias * torch.randn_like(keep))
    program = compile_quietly(model, example, target=NPU)
    with pytest.raises(dragonet.Error, match="out of range"):
        program(x, mask)
    assert_agrees(program, model, [(x, mask[[1, 1]])])


def test_a_row_whose_scores_pytorch_rounds_is_refused():
    model = Net(lambda m, x, keep: MASKED_ATTENTIONS["added"](m.layer(x), x, (keep - 1) * 1e7), layer=linear())
    example, (x, keep) = masked_calls(lambda keep: keep)
    program = compile_quietly(model, example, target=NPU)
    with pytest.raises(dragonet.Error, match="out of range"):
        program(x, keep)
    assert_agrees(program, model, [(x, keep[[1, 1]])])


def test_an_example_of_zeros_does_not_make_a_bias_or_logits_a_plain_mask():
    model, zeros = Net(lambda logits, mask: (logits + mask).softmax(-1)), torch.zeros(4, 8)
    program = compile_quietly(model, (zeros, zeros.clone()), target=NPU)
    assert_agrees(program, model, [(torch.randn(4, 8), zeros - 1e4)])
    with pytest.raises(dragonet.Error, match="the input 'inputs_1' is out of range"):
        program(torch.randn(4, 8), torch.randn(4, 8) - 1e4)


def test_a_small_signal_on_a_large_offset_is_kept():
    model, x = Net(lambda m, x: m.layer(x) + 3000, layer=linear()), torch.randn(4, 32)
    program = compile_for_npu(model, (x,))
    x = torch.randn(4, 32)
    assert sqnr(model(x) - 3000, program(x) - 3000) >= 30


@pytest.mark.parametrize("norm_first", [False, True])
def test_an_ordinary_transformer_stays_wholly_on_the_npu(norm_first):
    model = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True, norm_first=norm_first).eval()
    x = torch.randn(1, 12, 32)
    program = compile_quietly(model, (x,), target=NPU)
    assert not on_cpu(program)
    assert_agrees(program, model, scaled(x, 0, 1e-4, 1, 8))


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["google/flan-t5-small", "google-t5/t5-small", "distilbert/distilgpt2"])
def test_a_pretrained_text_model_is_right_on_unseen_sentences(name):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    kind = transformers.T5EncoderModel if "t5" in name else transformers.AutoModel
    model = Net(lambda m, ids: m.encoder(input_ids=ids).last_hidden_state, encoder=kind.from_pretrained(name))
    texts = [
        "The ferry leaves at nine, and it takes about two hours to cross the strait when the sea is calm.",
        "Please answer this: how many legs does a spider have, and how many more is that than an ant has?",
        "def area(r): return 3.14159 * r ** 2  # of a circle, given its radius in metres",
    ]
    calls = [(tokenizer(text, return_tensors="pt").input_ids[:, :16],) for text in texts]
    program = compile_quietly(model, calls[0], target=NPU)
    assert not {"linear", "matmul", "attention"} & ops_on_cpu(program)
    assert_agrees(program, model, calls[1:])


def test_decays_between_two_positions_of_a_cumsum_keep_their_precision():
    def decays(x):
        totals = (-x.exp()).cumsum(-1)
        later = torch.ones(32, 32, dtype=torch.bool).triu(1)
        return (totals[..., :, None] - totals[..., None, :]).masked_fill(later, -math.inf).exp()

    # A few steps forget everything, so the totals are in the thousands.
    calls = [(torch.randn(4, 32) - 2 + 9 * (torch.rand(4, 32) < 0.1),) for _ in range(3)]
    assert_agrees(compile_quietly(Net(decays), calls[0], target=NPU, fallback=False), Net(decays), calls, least=50)

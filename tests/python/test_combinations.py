"""Each kind of program, in each precision and on each target. Features that work alone must work together."""

import pytest
import torch
from torch import nn, randn

from support import LEAST_DECIBELS, NPU, Net, assert_agrees, compile_quietly

AUTO = torch.export.Dim.AUTO


def linear():
    return nn.Linear(32, 32)


def branch(m, x):
    return torch.cond(x.sum() > 0, lambda y: m.a(y), lambda y: m.b(y).relu(), (m.a(x),))


def loop(m, x):
    return torch.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, m.a(y).tanh()), (torch.tensor(0), m.a(x)))[1]


def checked(m, x):
    torch._assert_async((x.abs() < 100).all())
    return m.a(x)


def partly_used(m, x):
    return m.a(x).max(1)[0] - m.a(x).sort(1)[0][:, 0] + torch.var_mean(m.a(x), 1)[1]


def stateful(m, x):
    return m.a(x) + m.last.copy_(m.a(x).mean(0))


KINDS = {
    "branch": lambda: Net(branch, a=linear(), b=linear()),
    "loop": lambda: Net(loop, a=linear()),
    "checked": lambda: Net(checked, a=linear()),
    "partly used": lambda: Net(partly_used, a=linear()),
    "stateful": lambda: Net(stateful, a=linear(), last=torch.zeros(32)),
    "sized by data": lambda: Net(lambda m, x: m.b(m.a(x)[x[:, 0] > -1]), a=linear(), b=linear()),
    "sized by shape": lambda: Net(lambda m, x: m.a(torch.cat([x, x[1:]])).view(-1, 16) / x.shape[0], a=linear()),
    "with an empty part": lambda: Net(lambda m, x: torch.cat([m.a(x[:0]), m.a(x)]), a=linear()),
    "with a constant and its input": lambda: Net(lambda m, x: (m.a(x), x, m.a.bias * 2), a=linear()),
    "attention": lambda: Net(lambda m, x: m.a(x[None]), a=nn.TransformerEncoderLayer(32, 2, 32, batch_first=True)),
}
# Each entry is a target, a precision and the minimum SQNR in dB.
WAYS = [
    ("cpu", "fp16", 55),
    ("cpu", "int8", 25),
    ("cpu", "w4a8", 12),
    (NPU, "fp16", LEAST_DECIBELS[NPU]),
    (NPU, "int8", 20),
    (NPU, "w8a16", 30),
]


@pytest.mark.sweep
@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize(("target", "precision", "least"), WAYS)
@pytest.mark.parametrize("kind", KINDS)
def test_agrees_with_eager(kind, target, precision, least, varies):
    model, calls = KINDS[kind](), [(randn(6, 32),) for _ in range(8)]
    options = {"dynamic_shapes": (({0: AUTO},),)} if varies else {}
    if precision != "fp16":
        options |= {"calibration": calls, "min_sqnr": least}
    program = compile_quietly(model, calls[0], target=target, precision=precision, **options)
    assert target == "cpu" or any(record.backend == "htp" for record in program.placement)
    assert_agrees(program, model, calls[:2], least)

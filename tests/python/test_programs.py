"""The forms that a program can take: nesting, methods, state, dynamic sizes and control flow."""

import collections
import concurrent.futures
import dataclasses
import multiprocessing

import numpy as np
import psutil
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.export import Dim

import dragonet
from support import NPU, Net, assert_agrees, assert_right, compile_quietly, on_both_backends, on_cpu, sqnr

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Boxes:
    scores: torch.Tensor
    corners: torch.Tensor


torch.export.register_dataclass(Boxes, serialized_type_name="tests.Boxes")


@on_both_backends
def test_repeated_unused_constant_and_passed_through_outputs(target):
    def body(m, x, unused):
        y = m.fc(x).relu()
        return y, y, x, y.view(-1), x.T, m.fc.bias, torch.ones(2), y

    inputs = (randn(2, 8), randn(3))
    results = assert_right(Net(body, fc=nn.Linear(8, 8)), inputs, target)(*inputs)
    assert len({tensor.data_ptr() for tensor in (*results, *inputs)}) == len(results) + 2


@on_both_backends
def test_a_model_with_no_operators_or_no_inputs(target):
    assert_right(nn.Identity(), (randn(3),), target)
    assert_right(Net(lambda: torch.arange(4) * 2), (), target)


def test_one_example_given_twice_is_still_two_inputs():
    x = randn(3)
    assert_agrees(dragonet.compile(Net(torch.sub), (x, x)), Net(torch.sub), [(x, randn(3))])


class Nested(nn.Module):
    def forward(self, pair, table, gain=2.0, *, boxes, label=None):
        total = pair[0] + pair[1][0] * table["b"] - table["a"] * gain
        return {
            "list": [total, None, 3],
            "pair": Pair(total, -total),
            "max": total.max(0),
            "boxes": Boxes(boxes.corners, boxes.scores + 1),
        }


def test_nested_and_keyword_arguments_keep_their_structure(tmp_path):
    args, kwargs = ((randn(2), [randn(2)]), {"a": randn(2), "b": randn(2)}, 3.0), {"boxes": Boxes(randn(1), randn(4))}
    dragonet.compile(Nested(), args, kwargs).save(tmp_path / "nested.dgn")
    program, expected = dragonet.load(tmp_path / "nested.dgn"), Nested()(*args, **kwargs)
    reordered = dict(reversed(args[1].items()))
    for result in (
        program(*args, **kwargs),
        program(table=reordered, pair=args[0], **kwargs),
        program.run([*args, vars(kwargs["boxes"])]),
    ):
        assert type(result) is dict
        assert result["list"][1:] == [None, 3]
        assert sqnr(expected["list"][0], result["list"][0]) > 100
        assert torch.equal(result["pair"].right, -result["pair"].left)
        assert result["max"].indices == expected["max"].indices
        assert torch.equal(result["boxes"].corners, expected["boxes"].corners)
    with pytest.raises(dragonet.Error, match=r"gain was fixed at 3\.0"):
        program(*args[:2], 4.0, **kwargs)
    with pytest.raises(dragonet.Error, match=r"table must have the keys \['a', 'b'\]"):
        program(args[0], {"a": randn(2)}, **kwargs)


@on_both_backends
def test_inputs_may_have_any_strides_or_be_numpy_arrays(target):
    model, x = nn.Conv2d(3, 4, 3).eval(), randn(2, 3, 6, 6)
    program = dragonet.compile(model, (x,), target=target)
    views = [
        x.contiguous(memory_format=torch.channels_last),
        x.mT,
        randn(4, 3, 6, 12)[1:3, ..., ::2],
        x[:1].expand(2, -1, -1, -1),
        x.clone().requires_grad_(),
    ]
    assert_agrees(program, model, [(view,) for view in views])
    read_only = np.broadcast_to(x.numpy(), x.shape)
    unaligned = np.frombuffer(b"\0" + x.numpy().tobytes(), np.float32, offset=1).reshape(x.shape)
    for array in (x.numpy()[..., ::-1], np.asfortranarray(x.numpy()), x.numpy().astype(">f4"), read_only, unaligned):
        result = program(array)
        assert isinstance(result, np.ndarray)
        assert sqnr(model(torch.tensor(array.astype("f4").copy())), result) > 50


def counter():
    def body(m, x):
        m.state.add_(1)
        m.steps += 1
        m.recent[:] = torch.cat([m.recent[1:], x[:1]])
        return x @ m.state + m.recent.sum(0) * m.steps

    return Net(body, state=randn(4, 4), steps=torch.zeros((), dtype=torch.int32), recent=randn(3, 4))


@on_both_backends
def test_buffers_keep_their_initial_values_and_change_per_session(target):
    model, x = counter(), randn(3, 4)
    before = model.state.clone()
    program = dragonet.compile(model, (x,), target=target, fallback=False)
    assert torch.equal(model.state, before)
    first = program(x)
    assert not torch.equal(program(x), first)
    assert torch.equal(program.session()(x), first)
    program.reset()
    assert_agrees(program, model, [(randn(3, 4),) for _ in range(4)])


@on_both_backends
def test_states_may_swap(target):
    def body(m, x):
        old = m.a.clone()
        m.a.copy_(m.b)
        m.b.copy_(old)
        return old + x

    model, calls = Net(body, a=randn(16), b=randn(16)), [(randn(16),) for _ in range(8)]
    assert_right(model, calls[0], target)
    quantized = compile_quietly(model, calls[0], target=target, precision="w8a16", calibration=calls, check=False)
    assert_agrees(quantized, model, calls, least=30)


@on_both_backends
def test_methods_share_weights_and_state(target, tmp_path):
    shared = Net(None, fc=nn.Linear(256, 256), cache=torch.zeros(4, 256))
    write = Net(lambda m, x, at: m.shared.cache.index_copy_(0, at, m.shared.fc(x)).sum(0), shared=shared)
    read = Net(lambda m: m.shared.fc(m.shared.cache), shared=shared)
    methods = {"write": (write, (randn(1, 256), torch.tensor([0]))), "read": (read, ())}
    dragonet.compile(methods, target=target, fallback=False).save(tmp_path / "two.dgn")
    program = dragonet.load(tmp_path / "two.dgn")
    for at in (2, 0):
        call = (randn(1, 256), torch.tensor([at]))
        with torch.no_grad():
            assert sqnr(write(*call), program["write"](*call)) > 50
            assert sqnr(read(), program["read"]()) > 50
    assert target != "cpu" or (tmp_path / "two.dgn").stat().st_size < 1.2 * shared.fc.weight.nbytes
    with pytest.raises(dragonet.Error, match="no method 'forward'; it has write, read"):
        program()


def test_a_failed_run_leaves_the_state_unchanged():
    model = Net(lambda m, at: m.calls.add_(1)[at], calls=torch.zeros(2))
    program = dragonet.compile(model, (torch.tensor([0]),))
    with pytest.raises(dragonet.Error, match=r"test_programs.py:\d+.*index 2 is out of range"):
        program(torch.tensor([2]))
    assert program(torch.tensor([1])) == 1


def test_an_input_that_the_model_changes_is_left_alone_with_a_warning():
    x = -torch.ones(3)
    with pytest.warns(dragonet.CompileWarning, match="changes its input"):
        program = dragonet.compile(nn.ReLU(inplace=True), (x,))
    assert program(x).tolist() == [0, 0, 0]
    assert x.tolist() == [-1, -1, -1]


DYNAMIC = {
    "image": lambda m, x: (
        F.interpolate(F.max_pool2d(m.conv(x).relu(), 2), size=x.shape[2:], mode="bilinear") + x.mean()
    ),
    "scales": lambda m, x: (
        F.interpolate(x, scale_factor=1.5),
        F.adaptive_avg_pool2d(m.conv(x), 1).flatten(1),
        F.group_norm(x, 1),
    ),
    "slices": lambda m, x: (
        x[..., 1:-1],
        x[:, :, -1],
        x[:, :, :8],
        x.flip(3),
        torch.cat([x, x[:, :, ::2]], 2),
        F.pad(x, (0, x.shape[2])),
    ),
    "sizes": lambda m, x: (
        x / x.shape[2] ** 0.5,
        torch.arange(x.shape[3]) + x.shape[0],
        x.new_ones(x.shape[2], 2).tril(),
        x.shape[2] * 2,
    ),
    "sequence": lambda m, x: (
        F.scaled_dot_product_attention(*[x.flatten(2).mT] * 3, is_causal=True).repeat(1, 2, 1).var(1)
    ),
}


@pytest.mark.parametrize("name", DYNAMIC)
def test_dynamic_shapes_agree_with_eager(name):
    model = Net(DYNAMIC[name], conv=nn.Conv2d(3, 32, 3, padding=1))
    program = dragonet.compile(
        model, (randn(2, 3, 10, 12),), dynamic_shapes=(({0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC},),)
    )
    assert_agrees(program, model, [(randn(shape),) for shape in ((1, 3, 9, 15), (5, 3, 20, 8), (2, 3, 10, 12))])


def test_dynamic_shapes_keep_their_bounds_and_ties():
    n = Dim("n", min=3, max=8)
    model = Net(lambda x, y: x + y[::2])
    program = dragonet.compile(model, (randn(4), randn(8)), dynamic_shapes=(({0: n}, {0: 2 * n}),))
    assert_agrees(program, model, [(randn(size), randn(2 * size)) for size in (3, 8)])
    for sizes, words in [
        ((9, 18), r"compiled for \[3\.\.8\]"),
        ((4, 9), "in steps of 2"),
        ((4, 10), "does not match the size 4"),
    ]:
        with pytest.raises(dragonet.Error, match=words):
            program(*map(randn, sizes))


def test_the_npu_takes_listed_shapes_and_never_pads(tmp_path):
    model, listed = (
        Net(lambda m, x: m.fc(x).softmax(0) * m.calls.add_(1), fc=nn.Linear(4, 4), calls=torch.zeros(1)),
        [(randn(2, 4),), (randn(5, 4),)],
    )
    program = dragonet.compile(model, listed[0], target=NPU, shapes=listed, fallback=False)
    assert_agrees(program, model, listed * 2)
    with pytest.raises(dragonet.Error, match=r"not \(float32\[3, 4\]\); add these to `shapes`"):
        program(randn(3, 4))
    options = {"target": [NPU, "cpu"], "shapes": listed, "dynamic_shapes": (({0: Dim("n")},),)}
    dragonet.compile(model, listed[0], **options).save(tmp_path / "both.dgn")
    assert_agrees(dragonet.load(tmp_path / "both.dgn", target=NPU), model, [*listed, (randn(3, 4),), *listed])


BRANCHES = {
    "parity": (lambda x: F.pad(x, (0, 4 - x.shape[0] % 4)) if x.shape[0] % 4 else x * 1, 8),
    "pieces": (lambda x: torch.cat([part.softmax(0) for part in x.split(4)]), 12),
    "decode": (lambda x: x * 2 if x.shape[0] > 1 else x - 1, 1),
    "ratio": (lambda x: x * 2 if max(x.shape[0], 3) * 0.5 > 2.6 or x.shape[0] == 2 else x - 1, 4),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_a_size_that_export_did_not_trace_is_refused_unless_it_is_listed(name):
    model, other = Net(BRANCHES[name][0]), randn(BRANCHES[name][1])
    dynamic = {"dynamic_shapes": (({0: Dim.AUTO},),)}
    program = dragonet.compile(model, (randn(6),), **dynamic)
    assert_agrees(program, model, [(randn(7),)])
    with pytest.raises(dragonet.Error, match=r"only for inputs where|compiled for \[\d"):
        program(other)
    for options in ({}, dynamic):
        listed = [(randn(6),), (other,)]
        assert_agrees(dragonet.compile(model, listed[0], shapes=listed, target=NPU, **options), model, listed)


def test_a_stated_lower_bound_of_2_holds():
    program = dragonet.compile(nn.ReLU(), (randn(4),), dynamic_shapes=({0: Dim("n", min=2)},))
    with pytest.raises(dragonet.Error, match=r"compiled for \[2\.\.\]"):
        program(randn(1))


def _returns_the_old_value(m, x):
    old, m.kept = m.kept, x * 1
    return old


def _counts_in_python(m, x):
    m.calls = getattr(m, "calls", 0) + 1
    return x * m.calls


@pytest.mark.parametrize("body", [_returns_the_old_value, _counts_in_python])
def test_state_that_export_gets_wrong_is_an_error(body):
    with pytest.raises(dragonet.Error, match="update them in place"):
        dragonet.compile(Net(body, kept=torch.zeros(3)), (randn(3),))


def _up_to(x):
    count = (x[:, 0] > 0).sum().item()
    torch._check(count >= 0)
    torch._check(count <= x.shape[0])
    return x[:count].sum(0), torch.zeros(count), x * count


DATA_DEPENDENT = {
    "nonzero": lambda x: ((x > 0).nonzero(), torch.where(x[0] > 0)),
    "mask": lambda x: (x[x > 0] * 2, x[x[:, 0] > 0].sum(0), x.masked_select(x < 0), x[:, x[0] > 0]),
    "assign": lambda x: x.index_put((x > 0,), x[x > 0].exp()),
    "item": _up_to,
    "repeats": lambda x: x.repeat_interleave((x[:, 0] > 0).long() * 2, dim=0),
}


@on_both_backends
@pytest.mark.parametrize("name", DATA_DEPENDENT)
def test_sizes_that_depend_on_data_agree_with_eager(name, target):
    model = Net(lambda m, x: (m.fc(x), DATA_DEPENDENT[name](x)), fc=nn.Linear(4, 4))
    signs = [randn(6, 4).sign() * (1 + torch.rand(6, 4)) for _ in range(3)]
    program = compile_quietly(model, (signs[0],), target=target)
    assert_agrees(program, model, [(x,) for x in (*signs, -signs[0].abs(), signs[0].abs())])
    assert target == "cpu" or "linear" not in [record.op for record in on_cpu(program)]


def test_a_models_own_check_fails_the_run():
    def body(n):
        count = n.item()
        torch._check(count >= 1)
        return torch.ones(count)

    program = dragonet.compile(Net(body), (torch.tensor(3),))
    assert program(torch.tensor(5)).shape == (5,)
    with pytest.raises(dragonet.Error, match="fail a check in the model"):
        program(torch.tensor(0))


@on_both_backends
def test_cond_and_while_loop_agree_with_eager(target):
    def body(m, x, rounds):
        y = torch.cond(x.sum() > 0, lambda z: m.first(z).relu(), lambda z: m.second(z) - z, (x,))

        def step(i, a, b):
            return i + 1, b.clone(), torch.cond(i % 2 == 0, m.first, lambda z: z * 0.5, (a,))

        return torch.while_loop(lambda i, a, b: i < rounds, step, (torch.tensor(0), y, x))

    model, x = Net(body, first=nn.Linear(4, 4), second=nn.Linear(4, 4)), torch.rand(2, 4)
    program = compile_quietly(model, (x, torch.tensor(2)), target=target)
    assert_agrees(program, model, [(sign * x, torch.tensor(rounds)) for sign in (1, -1) for rounds in (0, 1, 5)])
    assert target == "cpu" or "linear" not in [record.op for record in on_cpu(program)]
    assert program.methods == ["forward"]


def test_a_branch_on_a_dynamic_size_takes_either_side():
    model = Net(lambda x: torch.cond(x.shape[0] > 4, lambda z: z.cumsum(0), lambda z: z * z.shape[0], (x,)))
    program = dragonet.compile(model, (randn(3, 2),), dynamic_shapes=(({0: Dim("n")},),))
    assert_agrees(program, model, [(randn(size, 2),) for size in (2, 9, 4, 5)])


def test_random_numbers_are_fresh():
    program = dragonet.compile(
        Net(lambda x: (torch.randn_like(x), torch.rand(4000), torch.randperm(9))), (randn(4000),)
    )
    normal, uniform, order = program(randn(4000))
    assert abs(normal.mean()) < 0.1 and abs(normal.std() - 1) < 0.1 and abs(uniform.mean() - 0.5) < 0.05
    assert sorted(order.tolist()) == list(range(9))
    assert not torch.equal(normal, program(randn(4000))[0])


@on_both_backends
def test_threads_share_a_program(target):
    model, inputs = (
        nn.Sequential(nn.Conv2d(8, 32, 3), nn.Conv2d(32, 8, 3)).eval(),
        [randn(1, 8, 20, 20) for _ in range(12)],
    )
    program = dragonet.compile(model, inputs[:1], target=target)
    expected = [program(x) for x in inputs]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for call in (program, lambda x: program.session()(x)):
            assert all(map(torch.equal, pool.map(call, inputs), expected))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_keeps_its_threads(tmp_path):
    x = randn(1, 16, 40, 40)
    dragonet.compile(nn.Conv2d(16, 32, 3).eval(), (x,)).save(tmp_path / "conv.dgn")
    program = dragonet.load(tmp_path / "conv.dgn", threads=3)
    expected = dragonet.load(tmp_path / "conv.dgn", threads=1)(x.numpy())
    program(x.numpy())

    def run_in_child():
        np.testing.assert_array_equal(program(x.numpy()), expected)
        assert psutil.Process().num_threads() > 1

    child = multiprocessing.get_context("fork").Process(target=run_in_child)
    child.start()
    child.join(60)
    assert child.exitcode == 0

"""What export cannot see is right or refused: Python state, training mode, random numbers and small sizes."""

import collections
import copy
import itertools
import random
import threading
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.export import Dim, export

import dragonet
from dragonet import _core
from support import Net, assert_agrees, compile_for_npu, on_cpu, sqnr

TOTALS = {"calls": 0}
calls = 0


class Slotted:
    __slots__ = ["count"]

    def __init__(self):
        self.count = 0


def holder(body):
    """Returns a module that writes a buffer, has many kinds of Python state, and cannot be deep-copied."""

    def counted(m, x):
        m.steps.add_(1)
        return body(m, x)

    return Net(
        counted,
        steps=torch.zeros(()),
        rows=torch.zeros(8, 4),
        lock=threading.Lock(),
        count=0,
        last=None,
        log=[],
        line=collections.deque([torch.zeros(4)] * 5, 5),
        stats={"calls": 0},
        inner=types.SimpleNamespace(slotted=Slotted()),
        array=np.zeros(1),
        generator=np.random.default_rng(0),
    )


def assert_untouched(m):
    assert (m.steps, m.count, m.last, m.log, m.stats, m.inner.slotted.count) == (0, 0, None, [], {"calls": 0}, 0)
    assert not any(values.any() for values in (m.rows, m.array, *m.line))
    assert m.generator.random() == np.random.default_rng(0).random()
    assert (calls, TOTALS) == (0, {"calls": 0}) and not hasattr(m, "added")


def position(m, x):
    m.rows[m.count] = x
    m.count += 1
    return m.rows[: m.count].sum(0)


def late_branch(m, x):
    m.count += 1
    return -x if m.count > 1000 else x + 1


def slow_drift(m, x):
    m.stats["calls"] += 1
    return x * (1 + 1e-7 * m.stats["calls"])


def smoothing(m, x):
    m.last = x * 1 if m.last is None else (m.last + x) / 2
    return m.last


def first_input(m, x):
    m.added = getattr(m, "added", x * 1)
    return x + m.added


def long_history(m, x):
    m.log.append(x)
    return m.log[-50] if len(m.log) >= 50 else x + 1


def delay(m, x):
    oldest = m.line[0]
    m.line.append(x * 1)
    return x + oldest


def in_a_slot(m, x):
    m.inner.slotted.count += 1
    return x + m.inner.slotted.count // 100


def in_an_array(m, x):
    m.array += 1
    return x + int(m.array[0]) // 100


def in_a_global(m, x):
    global calls
    calls += 1
    return x + calls // 100


def in_a_global_dict(m, x):
    TOTALS["calls"] += 1
    return x + TOTALS["calls"] // 100


def shifted(m, x):
    m.added, m.last, m.count, oldest = x * 1, getattr(m, "added", 0), m.last, m.count
    return x + 1 if oldest is None else x + 1 + oldest


HIDDEN = [position, late_branch, slow_drift, smoothing, first_input, long_history, delay, in_a_slot, in_an_array]
HIDDEN += [in_a_global, in_a_global_dict, shifted]
HIDDEN += [lambda m, x: x + (m.generator.random() < 1e-3), lambda m, x: x + np.random.randn()]
HIDDEN += [lambda m, x: -x if random.random() < 0.5 else x + 1]


@pytest.mark.parametrize("body", HIDDEN)
def test_python_state_is_refused_and_left_as_it_was(body):
    model = holder(body)
    with pytest.raises(dragonet.Error, match="update them in place"):
        dragonet.compile(model, (torch.zeros(4),))
    assert_untouched(model)


def test_python_state_is_refused_even_if_the_example_does_not_change_it():
    def through_data(m, x):
        m.kept.data = m.kept * 0.5 + x
        return m.kept + 1

    def running_peak(m, x):
        m.peak = torch.maximum(m.peak, x.abs().max())
        return x / m.peak

    for body in (through_data, running_peak):
        model = Net(body, kept=torch.zeros(4))
        model.peak = torch.tensor(10.0)
        with pytest.raises(dragonet.Error, match="update them in place"):
            dragonet.compile(model, (torch.zeros(4),))


def test_the_error_names_a_closure_or_an_iterator():
    seen, ticks = 0, itertools.count()

    def counts(x):
        nonlocal seen
        seen += 1
        return x + seen // 100

    with pytest.raises(dragonet.Error, match=r"cannot see \(seen\)"):
        dragonet.compile(Net(counts), (randn(4),))
    assert seen == 0
    with pytest.raises(dragonet.Error, match=r"cannot see \(self\.ticks\)"):
        dragonet.compile(Net(lambda m, x: x + next(m.ticks) // 100, ticks=ticks), (randn(4),))


def records(m, x):
    m.count += 1
    m.stats["calls"] += 1
    m.last = x * 2
    m.log.append(m.last)
    return m.last + m.steps


def caches(m, x):
    if m.last is None:
        m.last = torch.arange(4.0)
    random.random()
    return x * m.last


@pytest.mark.parametrize("body", [records, caches])
def test_python_state_without_an_effect_compiles(body):
    model = holder(body)
    program = dragonet.compile(model, (randn(4),))
    assert_untouched(model)
    for x in randn(3, 4):
        assert sqnr(model(x), program(x)) > 100


def test_python_state_shared_between_methods_is_refused():
    shared = types.SimpleNamespace(gain=1)

    def switch(x):
        shared.gain = 2
        return x + 1

    methods = {"run": (Net(lambda x: x * shared.gain), (randn(3),)), "switch": (Net(switch), (randn(3),))}
    with pytest.raises(dragonet.Error, match=r"run changes from call to call.*shared\.gain"):
        dragonet.compile(methods)


class Renamed(nn.BatchNorm1d):
    pass


TRAINING = {
    "dropout": lambda m, x: F.dropout(x, 1e-6, m.training),
    "channels": lambda m, x: F.dropout1d(x, 0.5, m.training),
    "alpha": lambda m, x: F.alpha_dropout(x, 0.5, m.training),
    "statistics": lambda m, x: m.norm(x),
    "depth": lambda m, x: x * x.new_empty(4, 1).bernoulli_(0.999) if m.training else x * 1,
    "noise": lambda m, x: x + torch.randn_like(x) * 1e-6 * m.training if m.training else x * 1,
    "branch": lambda m, x: x * 1 if m.training else x.clamp(-10, 10),
    "extra output": lambda m, x: (x * 1, x * 2) if m.training else x * 1,
}


@pytest.mark.parametrize("name", TRAINING)
def test_training_mode_with_an_effect_is_refused(name):
    model = Net(TRAINING[name], norm=Renamed(3)).train()
    with pytest.raises(dragonet.Error, match=r"training mode.*model\.eval\(\)"):
        dragonet.compile(model, (torch.zeros(4, 3),))
    assert model.training and model.norm.training and model.norm.num_batches_tracked == 0
    assert_agrees(dragonet.compile(model.eval(), (torch.zeros(4, 3),)), model, [(randn(4, 3) * 20,)])


@pytest.mark.parametrize("name", list(TRAINING)[:5])
def test_a_model_that_was_exported_in_training_mode_is_refused(name):
    exported = export(Net(TRAINING[name], norm=Renamed(3)).train(), (randn(4, 3),))
    for model in (exported, exported.module()):
        with pytest.raises(dragonet.Error, match="training mode"):
            dragonet.compile(model, (randn(4, 3),))


def test_training_mode_without_an_effect_compiles():
    layers = [nn.TransformerEncoderLayer(8, 2, 8, dropout=0), nn.BatchNorm1d(3, track_running_stats=False)]
    model = nn.Sequential(*layers, nn.Dropout(0))
    assert_agrees(dragonet.compile(model, (randn(2, 3, 8),)), model, [(randn(2, 3, 8),)])


def recorded_check(program):
    return next(plan for plan in program.executable.description.variants[0]["plans"] if plan["method"] == 0)["check"]


def test_every_random_operator_is_checked():
    def body(x):
        noisy = torch.cond(x.sum() > 0, lambda z: z + torch.randn_like(z), lambda z: z * torch.rand_like(z), (x,))
        masks = torch.bernoulli(x.sigmoid()), torch.empty_like(x).bernoulli_(0.3), F.dropout(x, 0.3)
        whole = torch.randint(3, 90, (40,)), torch.randint(9, (40,)), torch.randperm(30)
        return noisy, *masks, *whole, torch.rand(5, 8).half(), torch.randn(7), x[torch.rand_like(x) < 0.5]

    check = recorded_check(dragonet.compile(Net(body), (randn(50),)))
    assert not check["unchecked"] and (check["sqnr_db"] is None or check["sqnr_db"] > 100)


def test_a_loop_that_ends_on_a_random_value_compiles_unchecked():
    def body(x):
        return torch.while_loop(lambda z: z.sum() < 0.99, lambda z: (torch.rand_like(z),), (x,))[0]

    program = dragonet.compile(Net(body), (torch.zeros(1),))
    assert program(torch.zeros(1)) >= 0.99 and "same random numbers" in recorded_check(program)["unchecked"]


def test_noise_does_not_hide_an_overflow_on_the_npu():
    model = Net(
        lambda m, x: m.b(m.a(x).relu()) * 1e-6 + 1e-6 * torch.randn_like(x), a=nn.Linear(16, 16), b=nn.Linear(16, 16)
    )
    for layer in (model.a, model.b):
        layer.weight.data *= 2e3
    program = compile_for_npu(model, (randn(4, 16),))
    assert_agrees(program, model, [(randn(4, 16),)])
    assert "random" in [record.op for record in on_cpu(program)]


NOISE = {
    "normal": (lambda x: x + torch.randn_like(x), "log"),
    "gumbel": (lambda x: x - (-(torch.rand_like(x) + 1e-20).log()).log(), "log"),
    "certain": (lambda x: torch.bernoulli((x + 2).clamp(0, 1)), "lt"),
}


@pytest.mark.parametrize("precision", ["fp16", "w8a16"])
@pytest.mark.parametrize("name", NOISE)
def test_rare_draws_are_right_on_the_npu(name, precision):
    add_noise, sensitive_op = NOISE[name]
    model = Net(lambda m, x: add_noise(m.a(x).tanh()), a=nn.Linear(256, 256))
    options = {"calibration": list(randn(20, 2, 256))} if precision == "w8a16" else {}
    program = compile_for_npu(model, (randn(2, 256),), precision=precision, **options)
    assert {record.backend for record in program.placement if record.op == sensitive_op} == {"cpu"}
    assert {record.backend for record in program.placement if record.op == "linear"} == {"htp"}
    # fp16 would round 25 of these 102,400 draws up to 1.
    x = randn(2, 256)
    drawn, expected = (torch.stack([run(x) for _ in range(200)]) for run in (program, model))
    torch.testing.assert_close(torch.std_mean(drawn), torch.std_mean(expected), atol=0.05, rtol=0)
    assert name != "certain" or drawn.all()


def test_the_compiler_is_told_the_state_after_the_example(monkeypatch):
    def body(m, x):
        m.b.copy_(m.a * x)
        m.a.add_(x)
        return x * 2

    told = []

    class Spy(_core.Model):
        def add_method(self, *args):
            told.extend(args[-1])
            super().add_method(*args)

    monkeypatch.setattr(_core, "Model", Spy)
    model, x = Net(body, a=randn(3), b=randn(3)), randn(3)
    after = copy.deepcopy(model)
    after(x)
    for given in (model, export(model, (x,)).run_decompositions()):
        told.clear()
        dragonet.compile(given, (x,))
        assert sqnr([after.a, after.b], told) > 120


def in_state(m, x):
    m.total.add_(x.sum() if x.shape[0] > 1 else 1)
    return x * 2


def asserts(m, x):
    assert x.shape[0] > 1
    return x * 2


# Each entry is a model's body, the shapes that must be right, and the shapes that must be refused.
SMALL = {
    "no branch": (lambda m, x: x.sum(0) * 2, [(0, 3), (1, 1), (3, 0)], []),
    "zero": (lambda m, x: x.mean(0) if x.shape[0] > 0 else x.new_zeros(x.shape[1]), [(1, 3)], [(0, 3)]),
    "one": (lambda m, x: x - x.mean(0) if x.shape[0] > 1 else x * 1, [(2, 1)], [(1, 3)]),
    "both": (lambda m, x: x * 3 if x.shape[0] == 1 and x.shape[1] == 1 else x * 2, [(2, 2)], [(1, 1)]),
    "squeeze": (lambda m, x: x.squeeze(0) * 2, [(2, 1)], [(1, 3)]),
    "state": (in_state, [(2, 1)], [(1, 3)]),
    "assertion": (asserts, [(2, 1)], [(1, 3)]),
}
FREE = (({0: Dim.AUTO, 1: Dim.AUTO},),)


@pytest.mark.parametrize("name", SMALL)
def test_sizes_of_0_and_1_are_tried_on_the_module(name):
    body, right, refused = SMALL[name]
    model = Net(body, total=torch.zeros(()))
    program = dragonet.compile(model, (torch.zeros(4, 5),), dynamic_shapes=FREE)
    assert_agrees(program, model, [(randn(shape),) for shape in right])
    for shape in refused:
        with pytest.raises(dragonet.Error, match="compiled for"):
            program(randn(shape))


def test_tied_sizes_may_both_be_1():
    model = Net(lambda x, mask: x * mask[torch.arange(x.shape[0])])
    program = dragonet.compile(model, (randn(4), randn(4)), dynamic_shapes=(({0: Dim.AUTO},) * 2,))
    assert_agrees(program, model, [(randn(1), randn(1))])


@pytest.mark.parametrize("dim", [Dim.AUTO, Dim("n")])
def test_an_exported_model_refuses_small_sizes(dim):
    model = Net(SMALL["one"][0], total=torch.zeros(()))
    with pytest.warns(dragonet.CompileWarning, match="refuses 0 and 1"):
        program = dragonet.compile(export(model, (randn(4, 3),), dynamic_shapes=(({0: dim},),)))
    assert_agrees(program, model, [(randn(2, 3),)])
    for size in (0, 1):
        with pytest.raises(dragonet.Error, match=r"compiled for \[2\.\."):
            program(randn(size, 3))


def test_an_exported_model_takes_size_1_if_declared_or_built_of_standard_layers():
    model, x, one = Net(torch.tanh), randn(4, 3), [(randn(1, 3),)]
    for dim, example in ((Dim("n", min=1), x), (Dim.AUTO, x[:1])):
        with pytest.warns(dragonet.CompileWarning, match="wrong results for it if the model branches"):
            program = dragonet.compile(export(model, (x,), dynamic_shapes=(({0: dim},),)), (example,))
        assert_agrees(program, model, one)
    layers = nn.Sequential(nn.Linear(3, 3), nn.Tanh())
    assert_agrees(dragonet.compile(export(layers, (x,), dynamic_shapes=({0: Dim.AUTO},))), layers, one)


ENDINGS = {
    "crop": lambda y, x: y,
    "contiguous": lambda y, x: y.contiguous(),
    "residual": lambda y, x: (y + x).clamp(0, 1),
    "flatten": lambda y, x: y.flatten(2),
}


def restorer(ending):
    def body(m, x):
        height, width = x.shape[2:]
        padded = F.pad(x, (0, -width % 4, 0, -height % 4), "reflect")
        return ending(m.up(m.down(padded))[..., :height, :width], x, padded)

    return Net(body, down=nn.Conv2d(3, 8, 4, 4), up=nn.ConvTranspose2d(8, 3, 4, 4))


PICTURE = (({2: Dim.DYNAMIC, 3: Dim.DYNAMIC},),)


@pytest.mark.parametrize("example", [(19, 21), (16, 24)], ids=["padded", "whole"])
@pytest.mark.parametrize("name", ENDINGS)
def test_padding_to_a_multiple_and_cropping_takes_any_size(name, example):
    model = restorer(lambda y, x, padded: ENDINGS[name](y, x))
    program = dragonet.compile(model, (randn(1, 3, *example),), dynamic_shapes=PICTURE)
    assert_agrees(program, model, [(randn(1, 3, *size),) for size in ((16, 24), (30, 17), (8, 9), (13, 12))])


def test_the_models_own_branch_on_the_padding_is_still_guarded():
    model = restorer(lambda y, x, padded: y * 2 if padded.shape[3] != x.shape[3] else y)
    program = dragonet.compile(model, (randn(1, 3, 19, 21),), dynamic_shapes=PICTURE)
    assert_agrees(program, model, [(randn(1, 3, 16, 17),)])
    with pytest.raises(dragonet.Error, match="only for inputs where"):
        program(randn(1, 3, 19, 24))

"""Anything beyond a limit in SECURITY.md is refused quickly and by name. Each case has a cap on memory and time."""

import numpy as np
import pytest
import torch

import dragonet
import language_models
from devices import SAVED, built, output_of
from dragonet import Error, _core
from support import Net, assert_agrees, capped

ONE = torch.ones(1)


@pytest.fixture(autouse=True)
def under_a_cap():
    with capped(more_bytes=2 << 30, cpu_seconds=120):
        yield


def nested(value, depth):
    return [nested(value, depth - 1)] if depth else value


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        (lambda x: x.view([1] * 9).relu().view(1), {}, "9 axes, and Dragonet supports at most 8"),
        (lambda x: x.expand(1 << 20, 1 << 20).sum(), {}, "exceeds the limit of 68719476736 elements"),
        (lambda x: (x.expand(1 << 20, 1 << 16) + 1).sum(), {}, "out of memory"),
        (lambda x: torch.stack([x.expand(1 << 18, 1 << 18).sort()[1][i] for i in (0, 1)]), {}, "bytes"),
        (lambda x: nested(x + 1, 80), {}, "nested too deeply"),
        (torch.relu, {"metadata": {"deep": nested(1, 200)}}, "nested too deeply"),
    ],
)
def test_a_model_that_is_too_large_is_refused(body, options, message):
    with pytest.raises(Error, match=message):
        dragonet.compile(Net(body), (ONE,), check=False, **options)


def test_a_graph_with_too_many_nodes_is_refused():
    """torch.export would take minutes to trace so many."""
    graph = _core.Graph()
    x = graph.add_input({"dtype": "float32", "shape": [1]}, False)
    for _ in range(100_000):
        graph.add_node("relu", {}, [x], "", "")
    with pytest.raises(Error, match="at most 100000 nodes"):
        graph.add_node("relu", {}, [x], "", "")


def test_a_loop_that_does_not_end_is_stopped(tmp_path):
    model = Net(lambda x: torch.while_loop(lambda y: y.sum() > 0, lambda y: (y - 1,), (x,))[0])
    dragonet.compile(model, (ONE,)).save(tmp_path / "m.dgn")
    program = dragonet.load(tmp_path / "m.dgn")
    with pytest.raises(Error, match="not ended after 1000000 rounds"):
        program(ONE * 1e20)
    assert program(ONE * 900_000.5) == -0.5
    assert dragonet.load(tmp_path / "m.dgn", max_loop_rounds=10)(ONE * 9.5) == -0.5
    assert dragonet.load(tmp_path / "m.dgn", max_loop_rounds=2_000_000)(ONE * 1_100_000.5) == -0.5


def test_max_memory_holds_for_all_sessions_and_is_given_back(tmp_path):
    sizes = {"dynamic_shapes": (({2: torch.export.Dim.DYNAMIC},),)}
    model = Net(lambda x: x.repeat(1, 64, 1).sum())
    dragonet.compile(model, (torch.ones(1, 1, 4),), **sizes).save(tmp_path / "m.dgn")
    program, x = dragonet.load(tmp_path / "m.dgn", max_memory=6 << 20), torch.ones(1, 1, 1 << 14)
    first, second = program.session(), program.session()
    assert first(x) == 1 << 20
    with pytest.raises(Error, match="the limit is 6291456"):
        second(x)
    del first
    assert second(x) == 1 << 20
    with pytest.raises(Error, match="max_memory must be a whole number above 0"):
        dragonet.load(tmp_path / "m.dgn", max_memory=0)


def test_a_session_still_works_after_a_scratch_allocation_fails(tmp_path):
    model, varies = Net(lambda a, b, x: (a @ b, x @ x.T)), torch.export.Dim.DYNAMIC
    a, b, x = torch.randn(3, 8), torch.randn(8, 8), torch.randn(2, 5)
    dragonet.compile(model, (a, b, x), dynamic_shapes=(({0: varies}, None, {1: varies}),)).save(tmp_path / "m.dgn")
    program = dragonet.load(tmp_path / "m.dgn", max_memory=4 << 20)
    assert_agrees(program, model, [(a, b, x)])
    with pytest.raises(Error, match="out of memory"):
        program(a, b, torch.ones(2, 200_000))
    assert_agrees(program, model, [(a, b, x)])


def test_both_commands_take_the_limits(dragonet):
    np.save("x.npy", np.float32([1e9, 0, 0]))
    for option, words in (("--max-loop-rounds=3", "after 3 rounds"), ("--max-memory=10", "the limit is 10")):
        command = ["run", SAVED / "loop.dgn", "x.npy", option]
        assert words in dragonet(*command, status=1)
        assert words in output_of(built("release/dragonet-run"), *command, status=1)


def test_a_prompt_that_is_too_long_is_refused():
    model, text = dragonet.llm.load(SAVED / "llama.dgn"), "word " * 10_000_000
    for prompt in (text, [{"role": "user", "content": text}], "word " * 50, range(10**12), np.ones(10**6, int)):
        with pytest.raises(Error, match="but the context holds 40"):
            model.generate(prompt)
    with pytest.raises(Error, match="the limit is 16777216; tokenize it in parts"):
        model.tokenize(text)


def test_a_context_that_is_too_long_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama", "max_position_embeddings": 1000000000}')
    language_models.tokenizer("qwen").save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(Error, match="from 2 to 1048576"):
        dragonet.llm.compile(tmp_path, context=10**9)


def test_a_pattern_that_would_backtrack_for_ever_is_stopped():
    runs = [{"kind": "run", "set": 0, "least": 0, "most": 1000}] * 100
    pattern = {"sets": [[0, 128], []], "steps": [*runs, {"kind": "run", "set": 1}]}
    tokenizer = _core.Tokenizer.create({"pieces": ["a"], "bytes": [0] * 256, "splitters": [pattern]})
    with pytest.raises(Error, match="takes too long"):
        tokenizer.encode("a" * 100)

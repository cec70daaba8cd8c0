"""Draft tokens from the prompt and the reply save forward passes, and change nothing else."""

import dataclasses
import itertools
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import dragonet
import language_models as made
from dragonet.cli import main
from support import NPU, sqnr

RUNNER = Path(dragonet.get_prefix(), "bin/dragonet-run")
PROMPT = list(range(40, 70))
GREEDY = {"temperature": 0}


def save_repetitive(folder, family, scale=40):
    """Saves a model in which a token mostly decides the next, so replies fall into cycles that sometimes break."""
    reference, _ = made.save_checkpoint(folder, family, dtype=torch.float32)
    reference.get_input_embeddings().weight.data *= scale
    reference.get_output_embeddings().weight.data[reference.config.eos_token_id] = 0
    made.replace_weights(folder, reference)
    return reference


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Returns the files of a model with a plain KV cache and of a model with ring caches."""
    paths = {family: tmp_path_factory.mktemp(family) / "chat.dgn" for family in ("llama2", "mistral")}
    for family, path in paths.items():
        save_repetitive(path.parent, family)
        dragonet.llm.compile(path.parent, context=256, quick=True).save(path)
    return paths


def both_ways(path, talk):
    """Asserts that `talk` yields the same replies with speculation, and in fewer passes."""
    replies, passes = {}, {}
    for speculate in (False, None):
        model = dragonet.llm.load(path, threads=3)
        seen = [(text, model.last_reply) for text in talk(model, speculate)]
        replies[speculate] = [(text, dataclasses.replace(reply, passes=0)) for text, reply in seen]
        passes[speculate] = sum(reply.passes for _, reply in seen)
    assert replies[None] == replies[False]
    assert passes[None] < passes[False] == sum(reply.new_tokens for _, reply in replies[False])
    return [reply for _, reply in replies[None]]


def logits_by(program, ids, length):
    session, rows = program.session(), []
    for position in range(0, len(ids), length):
        embeddings = np.concatenate([session["embed"](np.array([token])) for token in ids[position:][:length]])
        rows.append(session["head"](session["layers"](embeddings, np.array(position))))
    return np.concatenate(rows)


@pytest.mark.parametrize(
    ("family", "precision"),
    [
        ("llama3", "fp32"),
        ("qwen3", "w4a8"),
        ("gemma2", "w8a8"),
        *(
            pytest.param(family, "w8a8", marks=pytest.mark.sweep)
            for family in made.FAMILIES
            if family not in ("gemma2", "lfm2", "qwen3_5")
        ),
    ],
)
def test_on_the_cpu_8_tokens_at_once_give_the_same_bits_as_one_at_a_time(family, precision, tmp_path):
    made.save_checkpoint(tmp_path, family)
    dragonet.llm.compile(tmp_path, precision=precision, context=128, quick=True, check=False).save(tmp_path / "m.dgn")
    ids = np.random.default_rng(0).integers(512, size=128)
    for threads in (1, 3):
        program = dragonet.load(tmp_path / "m.dgn", threads=threads)
        np.testing.assert_array_equal(logits_by(program, ids, 8), logits_by(program, ids, 1))


@pytest.mark.parametrize("family", ["llama2", "mistral"])
@pytest.mark.parametrize(
    "sampling", [GREEDY, {"temperature": 0.05}, {"temperature": 0.1, "top_p": 0.7, "repetition_penalty": 1.03}]
)
def test_replies_are_the_same_up_to_a_full_context(files, family, sampling):
    def talk(model, speculate):
        for seed in range(8):
            yield "".join(model.generate(PROMPT[seed:][: 20 - seed], seed=seed, speculate=speculate, **sampling))

    assert "context_full" in {reply.stop_reason for reply in both_ways(files[family], talk)}


@pytest.mark.parametrize("family", ["llama2", "mistral"])
def test_a_reply_that_ends_within_a_pass_leaves_the_same_cache(files, family):
    def talk(model, speculate):
        for count in range(50, 80):
            yield "".join(model.generate(PROMPT, max_new_tokens=count, speculate=speculate, **GREEDY))
            stream = model.generate(PROMPT, speculate=speculate, **GREEDY)
            text = "".join(itertools.islice(stream, count))
            stream.close()
            yield text

    replies = both_ways(files[family], talk)
    assert [reply.new_tokens for reply in replies[::2]] == list(range(50, 80))
    assert {reply.stop_reason for reply in replies[1::2]} == {"cancelled"}


def test_a_drafted_stop_token_ends_the_reply_and_the_next_turn_reuses_the_cache(tmp_path):
    reference = save_repetitive(tmp_path, "llama2", scale=1e4)
    ids = PROMPT + made.continued(reference, PROMPT, 8)
    reference.generation_config.eos_token_id = ids[-1]
    made.replace_weights(tmp_path, reference)
    dragonet.llm.compile(tmp_path, context=256, precision="fp32").save(tmp_path / "m.dgn")

    def talk(model, speculate):
        prompt = list(ids)
        for _ in range(3):
            prompt += PROMPT
            yield "".join(model.generate(prompt, speculate=speculate, **GREEDY))
            prompt += made.continued(reference, prompt, 60)

    replies = both_ways(tmp_path / "m.dgn", talk)
    assert {reply.stop_reason for reply in replies} == {"stop_token"}
    for last, reply in itertools.pairwise(replies):
        assert reply.reused_tokens == last.prompt_tokens + last.new_tokens


@pytest.mark.parametrize(
    ("family", "options", "can"), [("llama2", {"kv_cache": "int8"}, True), ("qwen3_moe", {}, True), ("lfm2", {}, False)]
)
def test_speculation_is_off_by_default_where_it_could_change_a_reply_or_lose_time(family, options, can, tmp_path):
    save_repetitive(tmp_path, family)
    model = dragonet.llm.compile(tmp_path, context=160, quick=True, check=False, **options)
    list(model.generate(PROMPT, **GREEDY))
    assert model.last_reply.tokens_per_pass == 1
    list(model.generate(PROMPT, speculate=True, **GREEDY))
    assert (model.last_reply.tokens_per_pass > 1) == can


def test_the_npu_speculates_when_asked(tmp_path):
    save_repetitive(tmp_path, "llama2")
    model = dragonet.llm.compile(tmp_path, target=NPU, context=96, quick=True, fallback=False)
    plain = "".join(model.generate(PROMPT, **GREEDY))
    assert model.last_reply.tokens_per_pass == 1
    assert "".join(model.generate(PROMPT, speculate=True, **GREEDY)) == plain
    assert model.last_reply.tokens_per_pass > 1.5
    ids = np.arange(100, 132)
    assert sqnr(logits_by(model.program, ids, 1), logits_by(model.program, ids, 16)) > 45


def test_the_cpu_speculates_exactly_over_the_cache_of_an_npu(tmp_path):
    save_repetitive(tmp_path, "llama2")
    dragonet.llm.compile(tmp_path, target=[NPU, "cpu"], context=96, quick=True, check=False).save(tmp_path / "m.dgn")
    model, ids = dragonet.llm.load(tmp_path / "m.dgn", target="cpu", threads=3), np.arange(100, 196)
    np.testing.assert_array_equal(logits_by(model.program, ids, 8), logits_by(model.program, ids, 1))
    list(model.generate(PROMPT, **GREEDY))
    assert model.last_reply.tokens_per_pass > 1


def test_the_commands_turn_speculation_on_and_off(files, capsys):
    def in_python(*words):
        assert main(list(words)) == 0
        return capsys.readouterr().out

    words = ["chat", str(files["llama2"]), "the dragon", "--temperature=0", "--json"]
    for run in (in_python, lambda *words: subprocess.check_output([RUNNER, *words])):
        on, off = (json.loads(run(*words, f"--speculate={way}"))["replies"][0] for way in ("on", "off"))
        assert on["text"] == off["text"] and on["passes"] < off["passes"] == off["new_tokens"]
    refused = subprocess.run([RUNNER, *words, "--speculate=1"], capture_output=True, text=True, check=False)
    assert "--speculate must be auto, on or off" in refused.stdout
    with pytest.raises(dragonet.Error, match="speculate"):
        dragonet.llm.load(files["llama2"]).generate(PROMPT, speculate="off")

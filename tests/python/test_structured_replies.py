"""`json_schema=` and `regex=` through a model's whole loop. test_constrained_*.py try the masks by themselves."""

import json
import re
from typing import Literal

import jsonschema
import pydantic
import pytest

import dragonet
import language_models as made
from test_speculation import save_repetitive

HELLO = [{"role": "user", "content": "the dragon"}]
PATTERN = r" ?[a-z\u00e0-\u00ff]{2,9}(, \d{1,3}\U0001f409){1,3}"


class Order(pydantic.BaseModel):
    dish: Literal["soup", "caf\u00e9"]
    note: str | None = pydantic.Field(None, max_length=6)
    sizes: list[pydantic.conint(ge=-3, le=40)] = pydantic.Field(min_length=1, max_length=3)


@pytest.fixture(scope="module", params=["llama3", "llama2"])
def model(request, tmp_path_factory):
    """Returns a model whose stop string must not cut a constrained reply. Llama 2 drops a reply's first space."""
    folder = tmp_path_factory.mktemp(request.param)
    made.save_checkpoint(folder, "llama3", request.param, "system in the first turn", max_position_embeddings=512)
    (folder / "generation_config.json").write_text(json.dumps({"stop_strings": [","]}))
    return dragonet.llm.compile(folder, precision="fp32", check=False)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0},
        {"temperature": 1e9},
        {"temperature": 2, "top_k": 3, "top_p": 0.01, "min_p": 0.5},
        {"repetition_penalty": 1e38, "logit_bias": {2: 1e30}},
        {"logit_bias": dict.fromkeys(range(512), float("-inf"))},
    ],
    ids=lambda options: "-".join(options),
)
def test_a_finished_reply_is_valid_however_it_is_sampled(model, options):
    for seed, prompt in enumerate([HELLO, "<s>", "the"] * 3):
        text = "".join(model.generate(prompt, json_schema=Order.model_json_schema(), seed=seed, **options))
        jsonschema.validate(json.loads(text), Order.model_json_schema())
        assert model.last_reply.stop_reason == "stop_token"
        assert re.fullmatch(PATTERN, "".join(model.generate(prompt, regex=PATTERN, seed=seed, **options)))


def test_a_constraint_lasts_one_reply_and_a_complete_match_counts_as_finished(model):
    free = list(model.generate(HELLO, max_new_tokens=9))
    assert list(model.generate(HELLO, regex="7", max_new_tokens=1)) == ["7"]
    assert model.last_reply.stop_reason == "stop_token"
    assert (list(model.generate(HELLO, regex="")), model.last_reply.passes) == ([], 0)
    assert list(model.generate(HELLO, max_new_tokens=9)) == free
    assert json.loads("".join(model.generate(HELLO, json_schema='{"const": [null]}'))) == [None]


def test_speculation_leaves_a_constrained_reply_as_it_is(tmp_path):
    save_repetitive(tmp_path, "llama2")
    model = dragonet.llm.compile(tmp_path, context=256, quick=True)
    for temperature in (0, 1):
        options = {"regex": r"(the dragon [ab]\n){12}", "temperature": temperature, "seed": 1}
        plain = list(model.generate(HELLO, speculate=False, **options))
        assert list(model.generate(HELLO, **options)) == plain and re.fullmatch(options["regex"], "".join(plain))
        assert model.last_reply.tokens_per_pass > 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"json_schema": {}, "regex": "a"}, "not both"),
        ({"regex": "a", "stop": "b"}, "leave out stop"),
        ({"regex": 1}, "regex must be a string"),
        ({"json_schema": {"not": {}}}, "not"),
        ({"json_schema": "{"}, "not JSON"),
        ({"json_schema": Order}, "model_json_schema"),
    ],
)
def test_an_invalid_constraint_is_refused_and_the_current_reply_continues(model, options, words):
    reply = model.generate(HELLO, regex="yes")
    with pytest.raises(dragonet.Error, match=words):
        model.generate(HELLO, **options)
    assert "".join(reply) == "yes"

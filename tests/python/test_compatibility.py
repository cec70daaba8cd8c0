"""Files and interfaces of earlier releases still work. saved_programs_test.cpp runs the other saved files."""

import json

import numpy as np
import pytest

import dragonet
import interface
from devices import SAVED
from support import NPU, sqnr

# These defaults come from the checkpoint, as CHANGELOG.md explains. A file of 0.1.0 gets the values listed here.
CHANGED_DEFAULTS = {
    f"dragonet.llm.LanguageModel.generate: {setting}"
    for setting in ("temperature = 1.0", "top_k = 0", "top_p = 1.0", "repetition_penalty = 1.0")
}


def test_the_interface_matches_its_record():
    recorded, offered = set(interface.RECORD.read_text().splitlines()), set(interface.promises())
    assert recorded - offered == CHANGED_DEFAULTS, "these would break users' programs"
    assert not offered - recorded, "append what tests/python/interface.py prints to the record"


@pytest.mark.parametrize(("name", "least_decibels"), [("llama", 80), ("llama_npu", 40)])
def test_a_saved_language_model_still_gives_its_logits(name, least_decibels):
    model, expected = dragonet.llm.load(SAVED / f"{name}.dgn"), json.loads((SAVED / f"{name}.json").read_text())
    assert model.tokenize([{"role": "user", "content": "the dragon"}]) == expected["prompt"]
    assert sqnr(np.float32(expected["logits"]), model.logits(expected["prompt"])[-1, :16]) > least_decibels


def test_a_saved_program_still_runs_on_the_npu():
    program = dragonet.load(SAVED / "stateful.dgn", target=NPU)
    (x,), (y,) = (
        [np.float32(own["values"]).reshape(own["type"]["shape"]) for own in program.metadata[side]]
        for side in ("inputs", "outputs")
    )
    assert sqnr(y, program(x)) > 50

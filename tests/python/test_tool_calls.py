"""Thoughts, and tool calls in each format, compared with what the template writes and with `jsonschema`."""

import datetime
import functools
import json
import random
import re
import subprocess
import sys
from pathlib import Path
from typing import Literal

import jsonschema
import pydantic
import pytest
import transformers as hf

import dragonet
import language_models as made
from devices import ROOT, output_of

RUNNER = Path(dragonet.get_prefix(), "bin/dragonet-run")
HELLO = [{"role": "user", "content": "the dragon"}]
GEMMA_VALUE = """{% macro show(v) %}{% if v is string %}<|"|>{{ v }}<|"|>
{%- elif v is mapping %}{ {%- for k, own in v | dictsort %}{{ k }}:{{ show(own) }}{{ '' if loop.last else ',' }}
{%- endfor %}}{% elif v is sequence %}[{% for own in v %}{{ show(own) }}{{ '' if loop.last else ',' }}{% endfor %}]
{%- else %}{{ v | tojson }}{% endif %}{% endmacro %}"""
IN_PYTHON = "{{ f.name }}({% for k, v in f.arguments | items %}{{ k }}={{ ([v] | string)[1:-1] }}, {% endfor %})"
# Each entry is how a template writes the call `f`, and the special tokens in that text.
FORMATS = {
    "json": ("<tool_call>\n{{ f | tojson }}\n</tool_call>", []),
    "bare": ('{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}', []),
    "xml": (
        "<tool_call>\n<function={{ f.name }}>\n{% for k, v in f.arguments | items %}<parameter={{ k }}>\n"
        "{{ v if v is string or v is not iterable else v | tojson }}\n</parameter>\n{% endfor %}</function>\n"
        "</tool_call>",
        ["<tool_call>", "</tool_call>"],
    ),
    "python": (f"<|tool_call_start|>[{IN_PYTHON}]<|tool_call_end|>", ["<|tool_call_start|>", "<|tool_call_end|>"]),
    "fenced": ("{% set turn = '<start_of_turn>' %}```tool_code\n" + IN_PYTHON + "\n```", []),
    "gemma": (
        GEMMA_VALUE + "{% set end = '<channel|>' %}<|tool_call>call:{{ f.name }}{{ show(f.arguments) }}<tool_call|>",
        ["<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"],
    ),
}


class Stop(pydantic.BaseModel):
    town: str = pydantic.Field(max_length=4)
    nights: int = pydantic.Field(1, ge=1, le=9)


class Trip(pydantic.BaseModel):
    note: str = pydantic.Field(max_length=12)
    way: Literal["rail", "7", "caf\u00e9"]
    code: pydantic.constr(pattern=r"^(null|\d{1,3})$") | pydantic.conint(ge=0, le=5) | None = None
    stops: list[Stop] = pydantic.Field([], max_length=2)
    seats: set[pydantic.conint(ge=1, le=3)] = set()
    price: float = pydantic.Field(0.5, ge=0, le=9)
    is_open: bool = False


TOOLS = [
    {"type": "function", "function": {"name": "plan", "parameters": Trip.model_json_schema()}},
    {"type": "function", "function": {"name": "clock.now"}},
]


def template_of(kind):
    return (
        "{% for tool in tools or [] %}{{ tool.get('function', tool).name }} {% endfor %}"
        "{% for m in messages %}<|user|>{{ m.role }}\n{{ m.content }}{% for call in m.tool_calls %}"
        "{% set f = call.function %}" + FORMATS[kind][0] + "{% endfor %}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|user|>assistant\n{{ '<think>\n' if thinks }}{% endif %}"
    )


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Returns a function that gives a format's model, tokenizer and file."""

    @functools.cache
    def make(kind):
        folder = tmp_path_factory.mktemp(kind)
        _, tokenizer = made.save_checkpoint(folder, "llama3", num_hidden_layers=1, max_position_embeddings=1024)
        tokenizer.add_tokens(FORMATS[kind][1], special_tokens=True)
        tokenizer.chat_template = template_of(kind)
        tokenizer.save_pretrained(folder)
        model = dragonet.llm.compile(folder, precision="fp32", check=False)
        model.save(folder / "model.dgn")
        return model, tokenizer, folder / "model.dgn"

    return make


def written(tokenizer, *calls):
    message = {"role": "assistant", "content": "", "tool_calls": [{"function": own} for own in calls]}
    return tokenizer.apply_chat_template([message], tokenize=False).removeprefix("<|user|>assistant\n")[:-7]


def say(model, text, chat=HELLO, **options):
    """Makes the model write `text` in tokens of its choice. Returns the text of each kind of piece."""
    pieces = list(model.generate(chat, regex=re.escape(text), **{"tools": TOOLS, "seed": 0, **options}))
    assert "".join(pieces) == text
    return {kind: "".join(own for own in pieces if own.kind == kind) for kind in {own.kind for own in pieces}}


@pytest.mark.parametrize("kind", FORMATS)
def test_a_call_is_read_back_from_what_the_template_writes(models, kind):
    (model, tokenizer, _), rng = models(kind), random.Random(0)
    notes = [
        "",
        "12",
        "true",
        ' it\'s "so"\\n\n',
        "\u00e9\U0001f409\x01",
        "\U000e0067 C:\\Users\\U0001f409",
        "a</tool_call>```<|tool_call_end|><tool_call|>",
    ]
    for note in notes:
        stops = [{"town": note, "nights": -3}, {}]
        arguments = {"note": note, "stops": stops, "price": 1e-7, "is_open": rng.random() < 0.5, "code": None}
        calls = [{"name": "plan", "arguments": arguments}, {"name": "clock.now", "arguments": {}}]
        calls, lead = (calls[:1], "") if kind == "bare" else (calls, "Let me <see>.\n")
        parts = say(model, lead + written(tokenizer, *calls), seed=rng.randrange(99))
        assert (model.last_reply.tool_calls, model.last_reply.answer) == (calls, lead.strip())
        assert parts["tool_call"] == written(tokenizer, *calls)
        assert [own["function"] for own in model.last_reply.message["tool_calls"]] == calls


@pytest.mark.parametrize("kind", FORMATS)
def test_an_integer_beyond_64_bits_keeps_its_digits(models, kind):
    model, tokenizer, _ = models(kind)
    say(model, written(tokenizer, {"name": "plan", "arguments": {"a": [2**63 - 1, 10**19 + 1], "b": -(10**19) - 1}}))
    assert model.last_reply.tool_calls[0]["arguments"] == {"a": [2**63 - 1, str(10**19 + 1)], "b": str(-(10**19) - 1)}


@pytest.mark.parametrize("kind", FORMATS)
def test_a_required_call_follows_its_schema_however_it_is_sampled(models, kind):
    model, tokenizer, _ = models(kind)
    markers = dict.fromkeys(tokenizer.convert_tokens_to_ids(FORMATS[kind][1]), 9)
    seen = set()
    for seed in range(40):
        choice = ["required", "plan", {"type": "function", "function": {"name": "plan"}}][seed % 3]
        options = {"temperature": 5, "seed": seed, "logit_bias": markers, "template": {"thinks": seed % 4 == 0}}
        if kind == "gemma":
            del options["template"]
        text = "".join(model.generate(HELLO, tools=TOOLS, tool_choice=choice, **options))
        assert (len(model.last_reply.tool_calls), model.last_reply.stop_reason) == (1, "stop_token"), text
        (call,) = model.last_reply.tool_calls
        if call["name"] == "plan":
            jsonschema.validate(call["arguments"], Trip.model_json_schema())
        else:
            assert (choice, call) == ("required", {"name": "clock.now", "arguments": {}})
        seen |= {call["name"], *call["arguments"]}
    assert seen == {"plan", "clock.now", *Trip.model_fields}


def test_a_marker_may_be_a_special_token_and_tool_choice_none_forbids_it(models):
    model, tokenizer, _ = models("python")
    options = {"tools": TOOLS, "logit_bias": dict.fromkeys(tokenizer.encode("<|tool_call_start|>")[1:], 99)}
    assert "".join(model.generate(HELLO, max_new_tokens=1, **options)) == "<|tool_call_start|>"
    assert "tool_call" not in "".join(model.generate(HELLO, max_new_tokens=5, tool_choice="none", **options))
    assert model.last_reply.answer
    text = written(tokenizer, {"name": "plan", "arguments": {}})
    assert say(model, text, tool_choice="none") == say(model, text, tools=None) == {"answer": text}


def test_the_schema_of_a_function_can_be_required(models):
    def wake(hour: bool, loudly: bool | None = None):
        """Sets an alarm.

        Args:
            hour: Whether it is on the hour.
            loudly: Whether it is loud.
        """

    model = models("xml")[0]
    list(model.generate(HELLO, tools=[hf.utils.get_json_schema(wake)], tool_choice="wake"))
    assert isinstance(model.last_reply.tool_calls[0]["arguments"]["hour"], bool)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("json", '<tool_call>{"name": "plan", "arguments": {"a": }}</tool_call>'),
        ("json", '<tool_call>{"name": "plan", "arguments": {"a": "\\ud800"}}</tool_call>'),
        ("json", '<tool_call>{"name": "plan", "arguments": {"a": "cut'),
        ("json", "<tool_call>" + "[" * 300),
        ("json", "It ends in <tool_"),
        ("bare", '{"name": "Ann", "age": 7}'),
        ("xml", "<tool_call><function=plan><parameter=note>a</function></tool_call>"),
        ("python", "<|tool_call_start|>[plan(1)]<|tool_call_end|>"),
    ],
)
def test_a_malformed_call_is_treated_as_answer_text(models, kind, text):
    model = models(kind)[0]
    assert (say(model, text), model.last_reply.tool_calls) == ({"answer": text}, [])


def test_a_call_may_be_prefilled_or_lack_its_closing_marker(models):
    model = models("json")[0]
    chat = [*HELLO, {"role": "assistant", "content": 'So. <tool_call>\n{"name": "plan",'}]
    rest = ' "arguments": "{\\"a\\": 1}"}'
    assert say(model, rest, chat) == {"tool_call": rest}
    assert model.last_reply.tool_calls == [{"name": "plan", "arguments": {"a": 1}}]
    assert model.messages == [*HELLO, model.last_reply.message] and model.last_reply.answer == "So."


def test_a_prefilled_message_keeps_its_other_fields(models):
    model = models("json")[0]
    begun = {"role": "assistant", "content": "So", "reasoning_content": "Hm", "name": "Ann"}
    say(model, " on", [*HELLO, begun])
    assert model.messages == [*HELLO, {**begun, "content": "So on"}]


def test_a_thought_that_is_cut_short_never_becomes_an_answer(models):
    model = models("json")[0]
    text = "".join(model.generate(HELLO, regex="a{99}</think>", template={"thinks": True}, max_new_tokens=3))
    assert model.last_reply.message == {"role": "assistant", "content": "", "reasoning_content": text}


def test_what_a_regex_matches_is_the_answer_though_the_prompt_opens_a_thought(models):
    model = models("json")[0]
    assert say(model, "Yes", template={"thinks": True}) == {"answer": "Yes"}
    assert model.last_reply.message == {"role": "assistant", "content": "Yes"}


def test_thoughts_are_separated_from_the_answer_while_streaming(models):
    model = models("json")[0]
    thought = 'Not <tool_call>{"name": "plan"}</tool_call> </thin\n'
    for opening, template in [("<think>\n", {}), ("", {"thinks": True})]:
        parts = say(model, f"{opening}{thought}</think>\n\nUse <think>.", template=template)
        assert parts == {"markup": f"{opening}</think>\n\n", "thought": thought, "answer": "Use <think>."}
        assert (model.last_reply.thoughts, model.last_reply.tool_calls) == (thought.strip(), [])
    first = next(model.generate(HELLO, regex="a{99}</think>", template={"thinks": True}))
    assert first.kind == "thought" and len(first) < 99
    parts = say(models("gemma")[0], "<|channel>thought\nHm<channel|>Yes", tools=None)
    assert (parts["thought"], parts["answer"]) == ("Hm", "Yes")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tool_choice": "fly"}, "'fly', which is not"),
        ({"tool_choice": 3}, "tool_choice must be"),
        ({"tools": None}, "give a chat with tools"),
        ({"regex": "a"}, "leave out json_schema and regex"),
        ({"stop": "a"}, "leave out stop"),
        ({"tools": [{"name": "f", "parameters": {"not": {}}}]}, "the tool 'f'.*not"),
        ({"tools": [{"name": "f", "parameters": {"type": "string"}}]}, "schema of an object"),
        ({"tools": [{"name": "f", "parameters": {"minProperties": 1}}]}, "minProperties"),
        ({"tools": [{"name": "f(x)"}]}, "cannot write its name"),
    ],
)
def test_a_tool_choice_that_cannot_be_met_is_refused(models, options, words):
    with pytest.raises(dragonet.Error, match=words):
        models("python")[0].generate(HELLO, **{"tools": TOOLS, "tool_choice": "required", **options})


def test_a_template_with_no_known_format_cannot_be_made_to_call(llama):
    with pytest.raises(dragonet.Error, match="no format of tool calls"):
        dragonet.llm.load(llama.path).generate(HELLO, tools=[{"name": "f"}], tool_choice="f")


def test_both_commands_call_tools_and_hide_thoughts(models):
    model, _, path = models("xml")
    list(model.generate(HELLO, tools=TOOLS, tool_choice="plan", seed=1))
    for command in ([sys.executable, "-m", "dragonet"], [RUNNER]):
        words = [*command, "chat", path, "the dragon"]
        calling = [f"--tools={json.dumps(TOOLS)}", "--tool-choice=plan", "--seed=1", "--json"]
        (reply,) = json.loads(subprocess.check_output([*words, *calling]))["replies"]
        assert reply["tool_calls"] == model.last_reply.tool_calls
        assert output_of(*words, "--regex=<think>a</think>b", "--show=answer").startswith("b\n")


def test_the_example_assistant_runs_its_tool(models):
    printed = output_of(sys.executable, ROOT / "examples/assistant.py", models("json")[2], "the dragon", "--insist")
    date, day = re.match(r"\[weekday \{'date': '(.*?)'\}: (\w+)\]", printed).groups()
    assert datetime.date.fromisoformat(date).strftime("%A") == day

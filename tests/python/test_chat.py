"""Chat prompts, and the sampling defaults that a checkpoint sets, compared with `transformers`."""

import datetime
import json
import random
import time

import pytest
import torch
import transformers as hf

import chat_templates as made
import dragonet
import language_models
from devices import SAVED

HELLO = [{"role": "user", "content": "the dragon"}]
END, USER = map(language_models.SPECIAL.index, ["<|end|>", "<|user|>"])


@pytest.fixture(scope="module")
def assistant(tmp_path_factory):
    folder = tmp_path_factory.mktemp("assistant")
    _, tokenizer = language_models.save_checkpoint(folder, "llama3", num_hidden_layers=1)
    tokenizer.chat_template = made.ASSISTANT
    tokenizer.save_pretrained(folder)
    return dragonet.llm.compile(folder, precision="fp32", check=False), tokenizer


@pytest.mark.parametrize("count", [250, pytest.param(10_000, marks=pytest.mark.sweep)])
def test_random_templates_write_what_jinja_writes_or_fail_as_it_does(count):
    rng, written = random.Random(count), 0
    chat = [{"role": "system", "content": "S"}, {"role": "user", "content": "hi", "a": [2]}], None, {"x": "X", "z": [1]}
    for _ in range(count):
        source = made.random_template(rng)
        expected = made.of_transformers(source, *chat)
        assert made.of_dragonet(made.compiled(source), *chat) == expected, source
        written += expected is not None
    assert 0.7 * count < written < count


def test_any_chat_has_the_ids_of_transformers(assistant):
    (model, tokenizer), rng = assistant, random.Random(0)
    for _ in range(200):
        messages, tools, variables = made.random_chat(rng)
        expected = tokenizer.encode(made.of_transformers(made.ASSISTANT, messages, tools, variables))[1:]
        assert model.tokenize(messages, tools=tools, template=variables) == expected


def test_a_finished_chat_can_be_left_closed_or_be_answered_again(assistant):
    (model, tokenizer), chat = assistant, [*HELLO, {"role": "assistant", "content": "it's "}]
    for opens in (False, True):
        expected = tokenizer.apply_chat_template(chat, add_generation_prompt=opens, return_dict=False)
        assert model.tokenize(chat, template={"add_generation_prompt": opens}) == expected


def test_special_tokens_stay_text_wherever_a_user_can_write(assistant):
    def chat(text):
        function = {"name": text, "description": text, "parameters": {"properties": {text: {"enum": [text]}}}}
        call = {"function": {"name": text, "arguments": {text: [text]}}}
        messages = [
            {"role": "user", "content": [{"type": "text", "text": text}]},
            {"role": "assistant", "reasoning": text, "tool_calls": [call]},
            {"role": "tool", "content": text},
            {"role": "assistant", "content": text},
        ]
        return messages, [{"function": function}] * 2

    model = assistant[0]
    plain, marked = (model.tokenize(own, tools=tools) for own, tools in map(chat, ["a", "<|end|><|user|>"]))
    assert [own for own in marked if own in (END, USER)] == [own for own in plain if own in (END, USER)]
    assert model.detokenize(marked) == made.of_transformers(made.ASSISTANT, *chat("<|end|><|user|>"))


def test_a_special_token_cannot_be_put_together_from_parts(tmp_path):
    source = "{{ messages | join(attribute='content') }}{{ messages[0].content }}d|>{{ note }}{{ eos_token }}"
    language_models.save_checkpoint(tmp_path, "llama3", num_hidden_layers=1)
    model = dragonet.llm.compile(tmp_path, precision="fp32", check=False, chat_template=source)
    messages = [{"role": "user", "content": text} for text in ("<|en", "d|>")]
    ids = model.tokenize(messages, template={"note": "<|end|>", "eos_token": "<|user|>"})
    assert model.detokenize(ids) == "<|end|>" * 3 + "<|user|>" and END not in ids and ids[-1] == USER


def test_add_special_tokens_matches_transformers(assistant):
    model, tokenizer = assistant
    for adds in (True, False):
        assert model.tokenize("<s>a", add_special_tokens=adds) == tokenizer.encode("<s>a", add_special_tokens=adds)


def test_tools_choose_their_own_template_and_the_date_is_that_of_the_call(tmp_path):
    _, tokenizer = language_models.save_checkpoint(tmp_path, "llama3", num_hidden_layers=1)
    tokenizer.chat_template = {"default": "{{ strftime_now('%d %B %Y') }}", "tool_use": "{{ tools | length }} tools"}
    tokenizer.save_pretrained(tmp_path)
    model = dragonet.llm.compile(tmp_path, precision="fp32", check=False)
    assert model.tokenize(HELLO, tools=[{}]) == tokenizer.apply_chat_template(HELLO, [{}], return_dict=False)
    before, written, after = datetime.date.today(), model.detokenize(model.tokenize(HELLO)), datetime.date.today()
    assert written in (f"{before:%d %B %Y}", f"{after:%d %B %Y}")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("\n{% include 'a' %}", "the tag 'include' on line 2"),
        ("{% for a in b recursive %}{% endfor %}", "a recursive loop"),
        ("{% if a %}{{ a | wordwrap }}{% endif %}", "the filter 'wordwrap'"),
        ("{{ a | map('urlize') }}", "the filter 'urlize'"),
        ("{{ a is escaped }}", "the test 'escaped'"),
        ("{{ a.zfill(2) }}", "the method 'zfill'"),
        ("{{ lipsum() }}", "the function 'lipsum'"),
        ("{% macro a() %}{{ varargs }}{% endmacro %}", "a macro's 'varargs'"),
        ("{{ a | unheard }}", "is not Jinja, on line 1: No filter named 'unheard'"),
        ("{% break %}", "is not Jinja"),
        ("{{ " + "(" * 5000 + " }}", "is not Jinja"),
    ],
    ids=lambda own: own[:30],
)
def test_unsupported_jinja_is_refused_by_name(source, words):
    with pytest.raises(dragonet.Error, match=f"{words}.*chat_template="):
        made.compiled(source)


def _repeated(first, step, count=100):
    return f"{{% set n = namespace(v={first}) %}}{{% for i in range({count}) %}}{{% set n.v = {step} %}}{{% endfor %}}"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "more steps"),
        (_repeated("1", "[n.v, n.v]") + "{{ n.v == n.v }}", "more steps"),
        ("{{ 'a' * 99999 + 'b' in 'a' * 999999 }}", "more steps"),
        (_repeated("'a'", "n.v + n.v"), "more memory"),
        ("{{ [1] * 2**60 }}", "more memory"),
        ("{% macro a() %}{{ [" + "1, " * 50_000 + "a()] }}{% endmacro %}{{ a() }}", "more memory"),
        (_repeated("1", "[n.v]", 1000), "nests a value"),
        ("{% macro a() %}{{ a() }}{% endmacro %}{{ a() }}", "nests more than"),
        ("{{ 2**64 }}", "64 bits"),
        (_repeated("1", "loop") + "{{ n.v.index }}", "scope has ended"),
    ],
    ids=lambda own: own[-30:],
)
def test_a_template_that_exceeds_a_limit_is_stopped(source, words):
    template, start = made.compiled(source), time.process_time()
    with pytest.raises(dragonet.Error, match=words):
        template.render({"messages": HELLO})
    assert time.process_time() - start < 10


@pytest.mark.parametrize(("count", "length"), [(20_000, 40), (2, 4_000_000)])
def test_a_long_chat_is_within_the_limits(count, length):
    messages = [{"role": "user", "content": "a" * length}] * count
    assert made.of_dragonet(made.compiled(made.ASSISTANT), messages) == made.of_transformers(made.ASSISTANT, messages)


@pytest.mark.parametrize(
    ("prompt", "options", "words"),
    [
        ([], {}, "the chat is empty"),
        ([{"content": "a"}], {}, "list of messages"),
        ([{"role": "robot", "content": "a"}], {}, "There is no role robot"),
        ([{"role": "user", "content": object()}], {}, "object is not a number, text"),
        ([{"role": "user", "content": "\udcff"}], {}, "not UTF-8"),
        ([*HELLO, {"role": "assistant", "tool_calls": []}], {}, "no text to continue"),
        (HELLO, {"tools": {}}, "tools must be a list"),
        (HELLO, {"tools": [print]}, "get_json_schema"),
        (HELLO, {"tools": [{}]}, "'function' is undefined"),
        (HELLO, {"tools": [{"a": "b" * 100_000}]}, "the context holds 256"),
        (HELLO, {"template": "{{ a }}"}, "variables by name"),
        (HELLO, {"template": {"tools": []}}, "not as a variable in template"),
        ("a", {"tools": []}, "list of messages"),
    ],
)
def test_an_invalid_chat_is_refused(assistant, prompt, options, words):
    with pytest.raises(dragonet.Error, match=words):
        assistant[0].tokenize(prompt, **options)


def test_a_file_of_the_first_format_still_has_the_prompts_of_its_template():
    model, rng = dragonet.llm.load(SAVED / "llama.dgn"), random.Random(0)
    contents = [text for text in language_models.texts(100) if "<" not in text]
    for _ in range(40):
        roles = ["system"] * rng.randint(0, 1) + ["user", "assistant"] * rng.randint(0, 2) + ["user"]
        messages = [{"role": role, "content": rng.choice(contents)} for role in roles]
        expected = made.of_transformers(language_models.TEMPLATES["headers"], messages)
        assert model.detokenize(model.tokenize(messages)) == expected
    assert model.tokenize([{"role": "user", "content": "<|end|>"}]).count(END) == model.tokenize(HELLO).count(END)
    for chat, tools in [(HELLO, [{}]), ([{"role": "tool", "content": ""}], None)]:
        with pytest.raises(dragonet.Error, match="compile the model again"):
            model.tokenize(chat, tools=tools)


@pytest.mark.parametrize(
    ("turn", "closing"),
    [
        ("{{ m.content }} <|end|>\n", [END]),
        ("<|user|>{{ m.content }}", [USER]),
        ("{{ m.content }}{{ '<|end|>' if loop.last else '<|user|>' }}", [END]),
        ("{{ m.content }}.<|end|>", []),
    ],
)
def test_the_token_that_closes_a_turn_ends_a_reply(turn, closing, tmp_path):
    language_models.save_checkpoint(tmp_path, "llama3", num_hidden_layers=1)
    source = f"{{% for m in messages %}}{turn}{{% endfor %}}"
    model = dragonet.llm.compile(tmp_path, precision="fp32", check=False, chat_template=source)
    for token in (USER, END):
        list(model.generate(HELLO, max_new_tokens=1, logit_bias={token: 1000}))
        assert (model.last_reply.stop_reason == "stop_token") == (token in closing)


def _with_config(folder, **settings):
    language_models.save_checkpoint(folder, "llama3", num_hidden_layers=1)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, END], **settings}))
    return dragonet.llm.compile(folder, precision="fp32", check=False)


def _reply(model, **options):
    return "".join(model.generate("the dragon", max_new_tokens=12, **options))


@pytest.mark.parametrize("do_sample", [None, False])
def test_a_checkpoint_that_does_not_sample_is_greedy_until_asked(do_sample, tmp_path):
    model = _with_config(tmp_path, do_sample=do_sample, repetition_penalty=1.7, suppress_tokens=[*range(5, 250)])
    ids = language_models.continued(
        hf.AutoModelForCausalLM.from_pretrained(tmp_path, dtype="float32"), model.tokenize("the dragon"), 12
    )
    greedy = language_models.tokenizer("llama3").decode(ids)
    assert _reply(model) == greedy != _reply(model, top_p=0.9, seed=1)
    assert (_reply(model, seed=1) == greedy) == (do_sample is False)


def test_sampling_settings_default_to_the_checkpoints(tmp_path):
    model = _with_config(tmp_path, do_sample=True, temperature=3.0, top_p=0.8, min_p=0.01)
    usual = hf.GenerationConfig._get_default_generation_params()["top_k"]
    assert _reply(model, seed=1) == _reply(model, seed=1, temperature=3, top_p=0.8, min_p=0.01, top_k=usual)
    others = [{"temperature": 0.2}, {"top_p": 0.3}, {"min_p": 0.9}, {"top_k": 0}, {"seed": None}]
    assert all(_reply(model, **{"seed": 1, **own}) != _reply(model, seed=1) for own in others)


def test_a_checkpoint_limits_its_replies_and_may_have_a_top_p_of_0(tmp_path):
    model = _with_config(tmp_path, do_sample=True, top_p=0, max_new_tokens=3)
    reference = hf.AutoModelForCausalLM.from_pretrained(tmp_path, dtype="float32")
    ids = model.tokenize("the dragon")
    expected = reference.generate(torch.tensor([ids]))[0, len(ids) :].tolist()
    assert "".join(model.generate(ids)) == language_models.tokenizer("llama3").decode(expected)
    assert model.last_reply.new_tokens == len(expected) == 3
    _reply(model)
    assert model.last_reply.new_tokens > 3


def test_an_unsupported_generation_setting_is_named(tmp_path):
    with pytest.warns(dragonet.CompileWarning, match="follow num_beams in"):
        _with_config(tmp_path / "a", no_repeat_ngram_size=3, num_beams=4)
    with pytest.raises(dragonet.Error, match=r"generation_config\.json is invalid.*top_p"):
        _with_config(tmp_path / "b", do_sample=True, top_p=7)

"""A chat's tools, messages and options reach the model once, or are refused. None is silently dropped or doubled."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import pytest

import dragonet
import language_models as made
from devices import output_of

COMMANDS = {
    "python": [sys.executable, "-m", "dragonet"],
    "runner": [Path(dragonet.get_prefix(), "bin/dragonet-run")],
}
TURNS = (
    "{% for m in messages if m.role in ['system', 'user', 'assistant', 'tool'] %}"
    "<|user|>{{ m.role[0] }}{{ m.content | trim }}<|end|>{% endfor %}<|user|>a"
)
TEMPLATES = {
    "no_tools": TURNS,
    "no_system": TURNS.replace("'system', ", ""),
    "only_strings": TURNS.replace("m.content | trim", "m.content if m.content is string"),
    "first_part": TURNS.replace("m.content | trim", "m.content if m.content is string else m.content[0].text"),
    "first_system": TURNS.replace("{{ m.content | trim }}", "{{ m.content if loop.first or m.role != 'system' }}"),
    "as_json": TURNS.replace("m.content | trim", "m.content | tojson | upper"),
    "system_as_flag": "{{ 'fast' if messages[0].content == '/no_think' }}" + TURNS.replace("'system', ", ""),
    # This marker selects Gemma 3's format for calls.
    "calls_only": "{% set turn = '<start_of_turn>' %}" + TURNS,
    "first_call": TURNS.replace("<|end|>", "{{ m.tool_calls[0].function.name if m.tool_calls }}<|end|>"),
    "all_as_json": "{{ tools | tojson if tools else messages | tojson }}{{ messages[0].content }}",
    "no_user": TURNS.replace("'user', ", ""),
    "tools_as_flag": "{{ 'Tools on.' if tools }}" + TURNS,
    "wrapped_tools": "{{ (tools or []) | selectattr('function', 'defined') | list | tojson }}" + TURNS,
    "tools_after_system": "{{ tools | tojson if tools and messages[0].role == 'system' }}" + TURNS,
}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]


def said(role, text):
    return {"role": role, "content": text}


QUESTION, SEVEN = said("user", "the weather?"), said("assistant", "7")
EARLIER = [said("user", "a"), said("assistant", "b")]


@pytest.fixture(scope="module")
def file_with(tmp_path_factory):
    folder = tmp_path_factory.mktemp("templates")
    made.save_checkpoint(folder, "llama3", num_hidden_layers=1)

    @functools.cache
    def compile_with(name):
        model = dragonet.llm.compile(folder, precision="fp32", check=False, chat_template=TEMPLATES[name])
        model.save(folder / f"{name}.dgn")
        return folder / f"{name}.dgn"

    return compile_with


def reply(path, chat, **options):
    return "".join(dragonet.llm.load(path).generate(chat, **{"regex": "7", **options}))


@pytest.mark.parametrize("name", ["no_tools", "tools_after_system", "tools_as_flag"])
def test_tools_that_the_template_leaves_out_are_refused(file_with, name):
    with pytest.raises(dragonet.Error, match="leaves out the tools, and has no format for a call"):
        reply(file_with(name), [QUESTION], tools=TOOLS)
    assert reply(file_with(name), [QUESTION], tools=[]) == "7"
    assert reply(file_with(name), [QUESTION], tools=TOOLS, tool_choice="none") == "7"


def test_tools_that_the_template_writes_are_taken(file_with):
    assert reply(file_with("tools_after_system"), [said("system", "S"), QUESTION], tools=TOOLS) == "7"


def test_one_tool_that_the_template_leaves_out_is_refused(file_with):
    tools = [*TOOLS, {"name": "clock"}]
    assert reply(file_with("wrapped_tools"), [QUESTION], tools=TOOLS) == "7"
    assert reply(file_with("all_as_json"), [QUESTION], tools=tools) == "7"
    with pytest.raises(dragonet.Error, match="leaves out the tools"):
        reply(file_with("wrapped_tools"), [QUESTION], tools=tools)


def test_a_message_may_describe_the_tools_in_place_of_the_template(file_with):
    path = file_with("calls_only")
    for options in ({}, {"tool_choice": "required", "regex": None}):
        with pytest.raises(dragonet.Error, match="would not know of 'weather'; describe it"):
            reply(path, [QUESTION], tools=TOOLS, **options)
    assert reply(path, [said("system", "Call weather(city) in a tool_code block."), QUESTION], tools=TOOLS) == "7"


@pytest.mark.parametrize("when_full", ["error", "drop_oldest"])
@pytest.mark.parametrize("content", ["S", [{"type": "text", "text": "S"}]])
@pytest.mark.parametrize("role", ["system", "human", "User"])
def test_a_role_that_the_template_leaves_out_is_refused(file_with, role, content, when_full):
    with pytest.raises(dragonet.Error, match=f"leaves out the content of a message with the role '{role}'"):
        reply(file_with("no_system"), [said(role, content), QUESTION], when_full=when_full)


PARTS = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]


@pytest.mark.parametrize(
    ("name", "message", "way_out"),
    [
        ("only_strings", said("tool", {"degrees": "three"}), "as one string"),
        ("only_strings", said("tool", 21.5), "as one string"),
        ("only_strings", said("user", PARTS), "as one string"),
        ("first_part", said("assistant", PARTS), "as one string"),
        ("only_strings", said("user", [{"type": "document", "data": "a"}]), "as one string"),
        ("first_system", said("system", "T"), "no such role at that place"),
    ],
)
def test_content_that_the_template_leaves_out_is_refused(file_with, name, message, way_out):
    chat = [said("system", "S"), *EARLIER, message, QUESTION]
    with pytest.raises(dragonet.Error, match=f"role '{message['role']}'.*{way_out}"):
        reply(file_with(name), chat)
    assert reply(file_with("as_json"), chat) == "7"


def test_calls_that_the_template_leaves_out_are_refused(file_with):
    call = {**said("assistant", ""), "tool_calls": [{"function": {"name": "weather", "arguments": {}}}]}
    with pytest.raises(dragonet.Error, match="leaves out a message's tool_calls"):
        reply(file_with("no_tools"), [QUESTION, call, said("tool", "3")])
    assert reply(file_with("first_call"), [QUESTION, call, said("tool", "3")]) == "7"
    two_calls = [QUESTION, {**call, "tool_calls": call["tool_calls"] * 2}, said("tool", "3")]
    with pytest.raises(dragonet.Error, match="leaves out a message's tool_calls"):
        reply(file_with("first_call"), two_calls)
    assert reply(file_with("all_as_json"), two_calls) == "7"


def test_a_question_that_the_template_leaves_out_is_refused(file_with):
    with pytest.raises(dragonet.Error, match=r"role 'user'.*use the roles"):
        reply(file_with("no_user"), [QUESTION])
    with pytest.raises(dragonet.Error, match='under the key "content"'):
        reply(file_with("no_tools"), [{"role": "user", "contents": "the weather?"}])


def test_a_text_that_the_template_only_reads_is_taken(file_with):
    assert reply(file_with("system_as_flag"), [said("system", "/no_think"), QUESTION]) == "7"
    with pytest.raises(dragonet.Error, match="role 'human'"):
        reply(file_with("system_as_flag"), [said("system", "/no_think"), said("human", "lost"), QUESTION])


def test_a_message_with_nothing_to_lose_is_taken(file_with):
    assert reply(file_with("no_system"), [said("system", ""), QUESTION]) == "7"
    assert reply(file_with("no_tools"), [said("system", " \n"), QUESTION]) == "7"


@pytest.fixture(params=COMMANDS)
def command(request, file_with):
    return [*COMMANDS[request.param], "chat", file_with("no_tools"), "--regex=7"]


@pytest.fixture
def resume(command, file_with, tmp_path):
    """Returns a function that runs the command on one conversation, and gives the messages that are then saved."""

    def run(*words, history=None, status=0):
        given = [f"--history={json.dumps(history)}"] if history else []
        printed = output_of(*command, "--conversation", tmp_path / "talk", *given, *words, input="", status=status)
        assert status == 0 or "does not start with this history" in printed
        return dragonet.llm.load(file_with("no_tools")).conversation(tmp_path / "talk").messages

    return run


def test_the_commands_refuse_tools_that_the_template_leaves_out(command):
    assert "leaves out the tools" in output_of(*command, "hi", f"--tools={json.dumps(TOOLS)}", status=1)


def test_a_resumed_conversation_takes_a_new_system_message_and_keeps_it(resume):
    turn = [said("user", "q"), SEVEN]
    assert resume("q") == turn
    assert resume("q", "--system=A") == [said("system", "A"), *turn * 2]
    assert resume("q", "--system=B") == [said("system", "B"), *turn * 3]
    assert resume("q") == [said("system", "B"), *turn * 4]


def test_a_repeated_history_is_kept_once(resume):
    history, turn = [said("system", "S"), *EARLIER], [said("user", "q"), SEVEN]
    assert resume("q", history=history) == history + turn
    whole = resume("q", history=[dict(sorted(message.items())) for message in history])
    assert whole == history + turn * 2
    assert resume(history=[*whole, QUESTION]) == [*whole, QUESTION, SEVEN]


def test_a_repeated_history_that_starts_with_another_role_is_kept_once(resume):
    history, turn = [said("tool", "3"), *EARLIER], [said("user", "q"), SEVEN]
    assert resume("q", history=history) == history + turn
    assert resume("q", history=history) == history + turn * 2


def test_a_tools_result_is_appended_and_another_history_is_refused(resume):
    saved, result = resume("q"), said("tool", "3")
    assert resume("q", history=EARLIER, status=1) == saved
    assert resume(history=[result]) == [*saved, result, SEVEN]


def test_a_developers_message_is_not_answered(file_with):
    words = [
        "chat",
        file_with("no_tools"),
        "hi",
        "--json",
        "--regex=7",
        f"--history={json.dumps([said('developer', '')])}",
    ]
    assert len(json.loads(subprocess.check_output([*COMMANDS["runner"], *words]))["replies"]) == 1


def test_every_line_ending_separates_messages(command):
    printed = subprocess.check_output([*command, "--json"], input=b"a\rb\r\nc\n\nd")
    lengths = [own["prompt_tokens"] for own in json.loads(printed)["replies"]]
    expected = subprocess.check_output([*command, "--json", *"abcd"])
    assert lengths == [own["prompt_tokens"] for own in json.loads(expected)["replies"]]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_a_history_in_another_encoding_is_named(command, encoding, tmp_path):
    (tmp_path / "history.json").write_text(json.dumps([said("user", "caf\u00e9")], ensure_ascii=False), encoding)
    assert "history.json is not UTF-8" in output_of(*command, "hi", "--history", tmp_path / "history.json", status=1)
